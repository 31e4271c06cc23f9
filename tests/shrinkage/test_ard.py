"""`ARD` against the dense evidence, maximised directly."""

import _thread
import pickle
import threading

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import blm
from blm._core import Ascent
from blm._solvers.tuned import relevance
from blm.priors.flat import flat_rows

pytestmark = pytest.mark.filterwarnings("error::blm.ConvergenceWarning")


def problem(n, p, seed=0, *, shared=0.5, effects=(3.0, -2.0, 1.0)):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + shared * rng.normal(size=(n, 1)) + rng.normal(size=p)
    return X, 1 + X[:, : len(effects)] @ effects + rng.normal(size=n)


def dense_evidence(X, y, variances, intercept=True):
    """Return the log evidence, its gradient over S / 2, and S, the diagonal of XᵀC⁻¹X."""
    n = len(y)
    df = n - intercept
    if intercept:
        X, y = X - X.mean(axis=0), y - y.mean()
    X = X / np.sqrt((X**2).mean(axis=0))
    C = np.eye(n) + (X * variances) @ X.T
    r, S = np.linalg.solve(C, y), (X * np.linalg.solve(C, X)).sum(axis=0)
    value = special.gammaln(df / 2) - df / 2 * np.log(np.pi * y @ r) - intercept * np.log(n) / 2
    return value - np.linalg.slogdet(C)[1] / 2, df * (X.T @ r) ** 2 / (y @ r) / S - 1, S


def assert_stationary(X, y, post):
    """Kept slopes are at their peaks, and no pruned one could add its price to the evidence."""
    value, slope, _ = dense_evidence(X, y, 1 / post.prior.precision, post.intercept)
    pruned = post.prior.pruned
    assert_allclose(post.log_evidence, value, rtol=1e-9)
    assert_allclose(slope[~pruned], 0, atol=1e-7)
    df, rows_left = len(y) - post.intercept, len(y) - post.intercept - (~pruned).sum() - 1
    explained = (1 + slope[pruned & (slope > 0)]) / df  # the squared partial correlations
    gains = -((df - 1) * np.log((1 - explained) / (1 - 1 / df)) + np.log(df * explained)) / 2
    assert (gains * rows_left <= df * np.log(X.shape[1]) + 1e-6).all()


def assert_same(post, expected, X, rtol=1e-6):
    assert_allclose(post.coef.mean, expected.coef.mean, rtol=rtol)
    assert_allclose(post.coef.std, expected.coef.std, rtol=rtol)
    assert_allclose(post.predict(X).std, expected.predict(X).std, rtol=rtol)
    assert_allclose(post.log_evidence, expected.log_evidence, rtol=rtol)


@pytest.mark.parametrize("unit", [1, 1e6, 1e-6])
def test_one_slope_has_its_known_value(unit):
    x = np.arange(8.0)
    y = 3 * x + (7 * x % 11 - 5) / 5
    assert_allclose(blm.fit(x, y * unit, blm.ARD()).coef.mean[1] / unit, 3.08663, atol=5e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shared", [0, 1, 10])
@pytest.mark.parametrize(("n", "p"), [(8, 3), (30, 7), (30, 25), (60, 16), (200, 127)])
def test_the_precisions_are_stationary(n, p, shared, intercept):
    for seed in range(3):
        X, y = problem(n, p, seed, shared=shared)
        assert_stationary(X, y, blm.fit(X, y, blm.ARD(), intercept=intercept))


@pytest.mark.parametrize("seed", range(5))
def test_direct_maximisation_finds_the_same_peak(seed):
    X, y = problem(40, 6, seed)
    post = blm.fit(X, y, blm.ARD())
    kept = ~post.prior.pruned
    assert kept[:3].all()

    def loss(roots):
        value, slope, S = dense_evidence(X[:, kept], y, roots**2)
        return -value, -slope * S * roots

    best = scipy.optimize.minimize(loss, np.ones(kept.sum()), jac=True, tol=1e-9)
    assert_allclose(post.log_evidence, -best.fun, rtol=1e-9)
    assert_allclose(1 / post.prior.precision[kept], best.x**2, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("shape", [(50, 12), (40, 60), (40, 400)])
def test_the_tuned_prior_reports_and_reproduces_the_fit(shape):
    X, y = problem(*shape)
    post = blm.fit(X, y, blm.ARD())
    pruned = post.prior.pruned
    assert pruned.any()
    assert not pruned[:2].any()
    assert_array_equal(post.coef.mean[1:] == 0, pruned)
    assert_array_equal(post.coef.std[1:] == 0, pruned)
    assert not post.sample(5, rng=0).coef[:, 1:][:, pruned].any()
    assert f"Pruned: {pruned.sum()} of {shape[1]} slopes (" in str(post.summary())
    assert_same(blm.fit(X, y, post.prior), post, X, rtol=1e-9)
    assert pickle.loads(pickle.dumps(post.prior)) == post.prior

    precision = post.prior.precision[~pruned] * X.var(axis=0)[~pruned]
    small = blm.fit(X[:, ~pruned], y, blm.NormalInverseGamma(precision=precision))
    assert_allclose(post.predict(X[:5]).cov, small.predict(X[:5, ~pruned]).cov, rtol=1e-9)
    kept = np.r_[True, ~pruned]
    assert_allclose(post.coef.cov[np.ix_(kept, kept)], small.coef.cov, rtol=1e-9)


@pytest.mark.parametrize("shape", [(50, 12), (40, 60), (40, 400)])
def test_units_do_not_matter(shape):
    X, y = problem(*shape)
    rng = np.random.default_rng(1)
    w, units = rng.uniform(0.5, 2, len(y)), 10 ** rng.uniform(-60, 60, shape[1])
    post = blm.fit(X, y, blm.ARD(), weights=w)
    other = blm.fit((X + 1e4) * units, y * 1e-30, blm.ARD(), weights=w * 1e20)
    assert_allclose(other.coef.mean[1:] * units * 1e30, post.coef.mean[1:], rtol=1e-6)
    assert_allclose(other.prior.precision, post.prior.precision, rtol=1e-5)


def test_counts_repeat_rows():
    X, y = problem(20, 5)
    counts = np.arange(20) % 3
    repeated = blm.fit(X.repeat(counts, axis=0), y.repeat(counts), blm.ARD())
    assert_same(blm.fit(X, y, blm.ARD(), counts=counts), repeated, X)


@pytest.mark.parametrize("p", [5, 300])
def test_constant_zero_and_duplicate_columns_are_pruned(p):
    X, y = problem(50, p)
    post = blm.fit(np.c_[X, np.full(50, 0.1), np.zeros(50), X[:, 0], -7 * X[:, 1]], y, blm.ARD())
    kept, alone = np.flatnonzero(~post.prior.pruned), blm.fit(X, y, blm.ARD())
    assert_array_equal(kept, np.flatnonzero(~alone.prior.pruned))
    assert_allclose(post.coef.mean[:-4], alone.coef.mean, rtol=1e-6)


@pytest.mark.parametrize("distance", [1e-2, 1e-4, 1e-6, 1e-8, 1e-12])
def test_near_twins_converge(distance):
    for seed in range(20):
        X, y = problem(40, 4, seed)
        X = np.c_[X, X + distance * np.random.default_rng(seed + 99).normal(size=X.shape)]
        assert_stationary(X, y, blm.fit(X, y, blm.ARD()))


@pytest.mark.parametrize("p", [8, 60, 400])
@pytest.mark.parametrize("noise", [0, 1e-12, 1e-7])
def test_exact_and_precise_fits_give_least_squares(p, noise):
    X, _ = problem(40, p)
    y = 1 + X[:, :3] @ [3.0, -2.0, 1.0] + noise * np.random.default_rng(1).normal(size=40)
    post = blm.fit(X, y, blm.ARD())
    assert_allclose(post.coef.mean, np.r_[1, 3, -2, 1, np.zeros(p - 3)], atol=1e-13 + 3 * noise)
    assert np.sqrt(post.noise_var.mean) < 1e-13 + 2 * noise
    assert noise or post.prior.pruned[3:].all()


@pytest.mark.parametrize("seed", range(10))
def test_residuals_near_rounding_still_converge(seed):
    X, y = problem(200, 30, seed)
    signal, powers = 1 + X[:, :3] @ [3.0, -2.0, 1.0], np.vander(np.linspace(0, 1, 200), 31)
    for design, response in [(X, signal + 1e-9 * (y - signal)), (powers, powers @ X[:31, 0])]:
        fitted = blm.fit(design, response, blm.ARD()).predict(design).mean
        assert_allclose(fitted, response, rtol=0, atol=1e-8)


def test_an_exact_fit_by_collinear_columns():
    level = np.arange(30) % 3
    X = np.eye(3)[level]
    assert_allclose(blm.fit(X, level**2, blm.ARD()).predict(X).mean, level**2, atol=1e-12)


@pytest.mark.parametrize("p", [0, 3, 300])
def test_nothing_to_explain_leaves_the_intercept(p):
    X = np.random.default_rng(0).normal(size=(10, p))
    post = blm.fit(X, np.full(10, 0.1), blm.ARD())
    assert_allclose(post.coef.mean, np.r_[0.1, np.zeros(p)])
    assert blm.fit(X[:2], [1.0, 2.0], blm.ARD()).prior.pruned.all()
    assert not blm.fit(X, np.zeros(10), blm.ARD(), intercept=False).predict(X).std.any()
    with pytest.raises(blm.ImproperPosteriorError, match="too few rows"):
        blm.fit(X[:1], [1.0], blm.ARD())


@pytest.mark.parametrize(("n", "p"), [(20, 19), (30, 60), (50, 1000)])
def test_wide_noise_is_not_interpolated(n, p):
    rng, covered = np.random.default_rng(0), []
    for _ in range(40):
        X, y = rng.normal(size=(2 * n, p)), rng.normal(size=2 * n)
        lower, upper = blm.fit(X[:n], y[:n], blm.ARD()).predict(X[n:]).interval()
        covered.append((lower < y[n:]) & (y[n:] < upper))
    assert np.mean(covered) > 0.9


def test_wide_data_finds_effects_that_pay_only_together():
    X, y = problem(100, 2000, shared=0, effects=[3.0, -3.0] * 4)
    post = blm.fit(X, y, blm.ARD())
    assert_array_equal(np.flatnonzero(~post.prior.pruned), np.arange(8))
    assert_stationary(X, y, post)


def test_wide_rows_sparse_rows_and_their_triangle_agree():
    X, _ = problem(60, 300)
    X *= np.random.default_rng(2).random(X.shape) < 0.4
    y = X[:, :3] @ [3.0, -2.0, 2.0] + np.random.default_rng(3).normal(size=60)
    post = blm.fit(X, y, blm.ARD())
    assert_same(blm.fit(scipy.sparse.csr_array(X), y, blm.ARD()), post, X)
    assert_same(blm.fit(X[None], y[None], blm.ARD())[0], post, X)
    assert_allclose(post.predict(scipy.sparse.csr_array(X)).std, post.predict(X).std)
    assert np.isnan(post.predict(np.r_[X[0, :-1], np.nan]).std)


def test_very_wide_data_needs_no_square_matrix():
    X, y = problem(40, 100_000, shared=0, effects=[9.0])
    assert np.count_nonzero(blm.fit(X, y, blm.ARD()).coef.std) == 2


@pytest.mark.parametrize("p", [6, 300])
def test_each_response_is_tuned_alone(p):
    X, y = problem(40, p)
    Y = np.c_[y, 5 * X[:, 4] + np.sin(np.arange(40)), np.cos(np.arange(40))]
    post = blm.fit(X, Y, blm.ARD())
    assert post.prior.pruned.shape == (3, p)
    assert "Pruned: " in str(post.summary())
    for i in range(3):
        alone = blm.fit(X, Y[:, i], blm.ARD())
        assert_allclose(post.prior.precision[i], alone.prior.precision, rtol=1e-6)
        assert_allclose(post.coef.std[i], alone.coef.std, rtol=1e-6)
        assert_allclose(post.predict(X).std[:, i], alone.predict(X).std, rtol=1e-6)
        assert_allclose(post.log_evidence[i], alone.log_evidence)


def test_groups_are_tuned_alone_and_a_bad_one_is_flagged():
    X, y = problem(6001, 5)
    groups = np.arange(6001) // 15
    with pytest.warns(UserWarning, match="1 of 401 groups"):
        post = blm.fit(X, y, blm.ARD(), groups=groups, workers=2)
    assert np.isnan(post.prior.precision[-1]).all()
    for g in (0, 7, 399):
        alone = blm.fit(X[groups == g], y[groups == g], blm.ARD())
        assert_allclose(post.coef.mean[g], alone.coef.mean, rtol=1e-6)
        assert_allclose(post.log_evidence[g], alone.log_evidence)


def test_streams_updates_and_files_match_the_fit(tmp_path):
    X, y = problem(40, 5)
    post = blm.fit(X, y, blm.ARD())
    stream = blm.Stream(5, blm.ARD())
    stream.update(X, y)
    blm.save(post, tmp_path / "tuned")
    blm.save(blm.fit(X, y, post.prior), tmp_path / "fixed")
    for other in (
        stream.posterior,
        blm.fit(X[:9], y[:9], blm.ARD()).update(X[9:], y[9:]),
        blm.load(tmp_path / "tuned"),
        blm.load(tmp_path / "fixed"),
        pickle.loads(pickle.dumps(post)),
    ):
        assert_same(other, post, X)
    rolled, last = blm.rolling(X, y, blm.ARD(), window=20), blm.fit(X[20:], y[20:], blm.ARD())
    assert_allclose(rolled.coef.mean[-1], last.coef.mean, rtol=1e-6)
    before = blm.fit(X[19:-1], y[19:-1], blm.ARD())
    assert_allclose(rolled.forecast.std[-1], before.predict(X[-1]).std, rtol=1e-6)


def test_a_miss_warns(monkeypatch):
    monkeypatch.setattr(relevance, "MOST_ROUNDS", 1)
    with pytest.warns(blm.ConvergenceWarning, match="tolerance of 1e-08") as caught:
        blm.fit(*problem(60, 40, shared=10), blm.ARD())
    assert caught[0].filename == __file__


def test_tuning_can_be_interrupted():
    X, y = problem(700, 600)
    triangles = blm.SufficientStats.from_data(X, y).form.triangles
    variances, left = np.zeros((1, 600)), np.full(1, np.nan)
    ascent = Ascent(flat_rows(600, True), 1e-8, 1000, 0)

    def interrupt_once_started():
        while not variances.any():
            pass
        _thread.interrupt_main()

    watcher = threading.Thread(target=interrupt_once_started, daemon=True)
    watcher.start()
    with pytest.raises(KeyboardInterrupt):
        ascent.run(triangles, variances, left, 0, 1)
    assert np.isnan(left[0])  # it stopped part of the way


def test_bad_precisions_are_refused():
    with pytest.raises(ValueError, match="not negative"):
        blm.ARD([1.0, -1.0])
    with pytest.raises(ValueError, match="a number for each slope"):
        blm.ARD(1.0)
    with pytest.raises(ValueError, match="must have length 3"):
        blm.fit(*problem(9, 3), blm.ARD([1.0]))
    with pytest.raises(AttributeError, match=r"post\.prior\.pruned"):
        _ = blm.ARD().pruned
