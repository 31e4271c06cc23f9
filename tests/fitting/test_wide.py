"""More columns than rows: the same posterior, with no p × p matrix."""

import pickle
import tracemalloc
from pathlib import Path

import mpmath
import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_distribution, assert_posterior, assert_same_posterior

import blm
from blm._data.sparse import dense
from blm._solvers.wide import solution as wide
from blm._stats import rows as held
from blm._stats.forms import WideForm

N, P = 12, 30
MEAN = np.linspace(-1, 1, P)
MIXED = np.r_[np.inf, 0, 1e8, np.inf, 0, np.geomspace(0.01, 10, P - 5)]
KNOWN = {"noise_var": 0.6}
PRIORS = {
    "ridge": (blm.Ridge, oracle.ridge, {"penalty": 2.5}),
    "ridge-raw": (blm.Ridge, oracle.ridge, {"penalty": 0.1, "standardize": False}),
    "gaussian": (blm.Gaussian, oracle.conjugate, {"mean": MEAN, "cov": 0.3, **KNOWN}),
    "mixed": (blm.NormalInverseGamma, oracle.conjugate, {"mean": MEAN, "cov": MIXED, "nu": 3.0}),
    "whole": (
        blm.NormalInverseGamma,
        oracle.conjugate,
        {"mean": 0.5, "cov": 2.0, "nu": 4.0, "s": 2.0, "include_intercept": True},
    ),
    "correlated": (blm.Gaussian, oracle.conjugate, {"cov": np.eye(P) + 0.2, **KNOWN}),
}
LAYOUTS = {"dense": np.asarray, "sparse": scipy.sparse.csr_array}


@pytest.fixture(autouse=True)
def _few_columns_are_wide(monkeypatch):
    monkeypatch.setattr(held, "WIDE_COLUMNS", 0)


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


def make_data(n=N, p=P, seed=0):
    """Draw columns that run from full to empty."""
    X, y = oracle.make_data(n, p, seed)
    return X * (np.random.default_rng(seed).random((n, p)) < np.linspace(1.2, 0, p)), y


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", PRIORS)
def test_matches_the_dense_posterior(name, weighted, intercept, layout, rng):
    (X, y), (prior, solve, fields) = make_data(), PRIORS[name]
    options = {"intercept": intercept}
    if weighted:
        weights, counts = rng.uniform(0.5, 3, (2, N))
        weights[0] = counts[5] = 0
        options |= {"weights": weights, "counts": counts}
    post, exact = (
        blm.fit(layout(X), y, prior(**fields), **options),
        solve(X, y, **fields, **options),
    )
    assert isinstance(post.stats.form, WideForm)
    assert_posterior(post, exact)
    new = np.vstack([X[1:4], make_data(4, seed=1)[0]])
    predictive = post.predict(layout(new), noise=False)
    assert_distribution(predictive, exact.predict(new, noise=False))
    design = oracle.design(new, intercept)
    root = design @ exact.root
    assert_allclose(predictive.cov, exact.expected_noise_var * root @ root.T, rtol=1e-7, atol=1e-9)
    assert_distribution(post.predict(new[-1]), exact.contrast(design[-1], noise=1.0))
    many = np.vstack([X, make_data(2 * P, seed=2)[0]])
    assert_distribution(post.predict(layout(many), noise=False), exact.predict(many, noise=False))
    L = rng.normal(size=(3, P + intercept))
    assert_distribution(post.contrast(L), exact.contrast(L))


@pytest.mark.parametrize("name", PRIORS)
def test_only_many_predictions_build_the_triangle(name, intercept, layout, monkeypatch):
    monkeypatch.setattr(wide, "_SINGLE_ROWS", 5)
    (X, y), (prior, solve, fields) = make_data(20), PRIORS[name]
    exact, new = solve(X, y, **fields, intercept=intercept), make_data(12 * P, seed=1)[0]
    for calls in [new], new[:10, None]:
        post = blm.fit(layout(X), y, prior(**fields), intercept=intercept)
        post.predict(new[0])
        assert ("triangles" in vars(post.stats.form)) == (name == "correlated")
        for rows in calls:
            assert_distribution(post.predict(rows), exact.predict(rows))
        assert "triangles" in vars(post.stats.form)


def test_many_predictions_keep_their_digits_when_rows_repeat(rng):
    X, y, new = rng.normal(size=(10, P)), rng.normal(size=(2, 10)), rng.normal(size=(12 * P, P))
    prior = blm.Ridge(1e-12, standardize=False)
    post = blm.fit(np.vstack([X, X]), y.ravel(), prior, intercept=False)
    slopes = X.T @ np.linalg.solve(X @ X.T + 0.5e-12 * np.eye(10), y.mean(axis=0))
    assert_allclose(post.predict(new).mean, new @ slopes, rtol=0, atol=1e-10)


def test_a_prior_too_faint_for_the_triangle_still_predicts_many_rows():
    (X, y), new = make_data(20), make_data(12 * P, seed=1)[0]
    post = blm.fit(X, y, blm.Gaussian(cov=1e30, noise_var=1.0))
    assert_allclose(post.predict(new).mean, oracle.design(new) @ post.coef.mean, rtol=1e-9)


@pytest.mark.parametrize("name", PRIORS)
def test_draws_have_the_exact_covariance(name, intercept, layout):
    (X, y), (prior, solve, fields) = make_data(), PRIORS[name]
    post = blm.fit(layout(X), y, prior(**fields), intercept=intercept)
    exact, q = solve(X, y, **fields, intercept=intercept), P + intercept
    root = post.solved.solution.perturb(np.eye(q)[:, None].copy())[:, 0] - post.coef.mean
    std = np.linalg.norm(exact.root, axis=1)
    oracle.assert_within(root.T @ root, exact.root @ exact.root.T, np.outer(std, std))
    draws = post.sample(4000, rng=0).coef
    oracle.assert_within(draws.mean(axis=0), exact.mean, post.coef.std, tol=5 / 4000**0.5)


def _hard_cases():
    X, y = make_data(8, 20)
    graded = X * np.random.default_rng(0).permutation(np.geomspace(1e-8, 1e8, 20))
    repeated, near = X[[0, 1, 2, 3, 4, 0, 0, 1]], X.copy()
    near[-1] = near[0] * (1 + 1e-6 * np.cos(np.arange(20)))
    return y, {
        "graded": (graded, 1.0),
        "one-huge": (X * np.r_[1e9, np.ones(19)], 1.0),
        "repeated": (repeated, 1e12),
        "repeated-graded": (graded[[0, 1, 2, 3, 4, 0, 0, 1]] / 1e3, 1.0),
        "nearly-repeated": (near, 1e8),
        "diffuse": (X, 1e14),
        "offset": (np.round(X * 64) + 1.7e9, 1.0),
    }


@pytest.mark.parametrize("name", _hard_cases()[1])
def test_matches_mpmath_on_hard_data(name, layout):
    y, cases = _hard_cases()
    X, cov = cases[name]
    (n, p), design = X.shape, oracle.design(X)
    post = blm.fit(layout(X), y, blm.Gaussian(cov=cov, noise_var=1.0))
    with mpmath.workdps(80):
        D, Y = mpmath.matrix(design.tolist()), mpmath.matrix(y.tolist())
        precision = D.T * D + mpmath.diag([0] + [1 / mpmath.mpf(cov)] * p)
        B = precision**-1
        b = B * D.T * Y
        volume = mpmath.log(mpmath.det(precision)) + p * mpmath.log(cov)
        evidence = -(volume + (n - 1) * mpmath.log(2 * mpmath.pi) + (Y.T * (Y - D * b))[0]) / 2
        moments = [(b, B), (D * b, D * B * D.T)]
    for actual, pair in zip([post.coef, post.predict(X, noise=False)], moments, strict=True):
        mean, exact_cov = (np.array(part.tolist(), float) for part in pair)
        std = np.sqrt(np.diag(exact_cov))
        oracle.assert_within(actual.mean, mean[:, 0], np.abs(mean[:, 0]) + std)
        assert_allclose(actual.std, std, rtol=1e-9)
        oracle.assert_within(actual.cov, exact_cov, np.outer(std, std))
    assert_allclose(post.predict(np.tile(X, (4, 1)), noise=False).std, np.tile(std, 4), rtol=1e-9)
    assert_allclose(post.log_evidence, float(evidence), rtol=1e-9)


@pytest.mark.parametrize("penalty", [1e-4, 1.0, 1e4])
def test_a_column_far_larger_than_the_rest(penalty, intercept):
    X, y = make_data()
    X[:, 0] *= 1e4
    post = blm.fit(X, y, blm.Ridge(penalty, standardize=False), intercept=intercept)
    exact = oracle.ridge(X, y, penalty, standardize=False, intercept=intercept)
    assert_posterior(post, exact)


@pytest.mark.parametrize("tune", ["integrate", "evidence"])
def test_tuned_ridge_predicts_many_rows_as_it_does_few(tune, intercept, layout):
    X, y = make_data()
    post = blm.fit(layout(X), y, blm.Ridge(tune=tune), intercept=intercept)
    new = np.vstack([X, make_data(20 * P, seed=1)[0]])
    few, many = post.predict(new[:20], noise=False), post.predict(new, noise=False)
    assert_allclose(many.mean[:20], few.mean, rtol=1e-9)
    assert_allclose(many.std[:20], few.std, rtol=1e-9)


def test_responses_share_the_decomposition(layout, rng):
    X, Y = make_data()[0], rng.normal(size=(N, 3))
    post = blm.fit(layout(X), Y, blm.Ridge(2.0))
    for j, y in enumerate(Y.T):
        exact = oracle.ridge(X, y, 2.0)
        assert_posterior(post[j], exact)
        assert_allclose(post.coef.cov[j], exact.cov, atol=1e-12)
        assert_allclose(post.log_evidence[j], exact.log_evidence)
        assert_allclose(post.predict(X).std[:, j], exact.predict(X).std())
    assert_allclose(post.stats.mean[1], np.c_[X, Y[:, 1]].mean(axis=0), atol=1e-14)
    draws = post.sample(2000, rng=0).coef
    oracle.assert_within(draws.mean(axis=0), post.coef.mean, post.coef.std, tol=5 / 2000**0.5)


def test_missing_and_bad_values(layout):
    X, y = make_data()
    X[3, 7] = y[5] = np.nan
    with pytest.raises(ValueError, match="row 3, column 7"):
        blm.fit(layout(X), y, blm.Ridge(1.0))
    post = blm.fit(layout(X), y, blm.Ridge(1.0), missing="drop")
    assert post.stats.dropped == 2
    assert_posterior(post, oracle.ridge(np.delete(X, [3, 5], 0), np.delete(y, [3, 5]), 1.0))
    predictive = post.predict(layout(X))
    assert_array_equal(np.isnan([predictive.mean, predictive.std]), [np.arange(N) == 3] * 2)
    X[4, 1] = np.inf
    with pytest.raises(ValueError, match=r"infinity.*row 4, column 1"):
        blm.fit(layout(X), y, blm.Ridge(1.0), missing="drop")
    with pytest.raises(ValueError, match=r"infinity.*row 4, column 1"):
        post.predict(layout(X))
    with pytest.raises(ValueError, match="overflow"):
        blm.fit(layout(make_data()[0] * 1e200), np.arange(N), blm.Ridge(1.0))


def test_no_rows_give_the_prior_and_one_row_settles_the_intercept(tmp_path):
    prior = blm.Gaussian(mean=1.0, cov=4.0, noise_var=1.0, include_intercept=True)
    blm.save(blm.fit(np.empty((0, P)), [], prior), tmp_path / "empty")
    coef = blm.load(tmp_path / "empty").coef
    assert_allclose([coef.mean, coef.std], np.full((2, P + 1), [[1], [2]]))
    X, y = make_data(1)
    one = blm.fit(X, y, blm.Gaussian(cov=4.0, **KNOWN))
    assert_posterior(one, oracle.conjugate(X, y, cov=4.0, **KNOWN))
    with pytest.raises(blm.ImproperPosteriorError, match="too few rows"):
        blm.fit(X, y, blm.Ridge(1.0))
    with pytest.warns(UserWarning, match="2 of 2 responses"):
        both = blm.fit(X, np.c_[y, y], blm.Ridge(1.0))
    assert np.isnan([both.coef.mean, both.coef.std]).all()


def test_collinear_flat_columns_are_named():
    X, y = make_data()
    X[:, 3] = 1 - X[:, 0]
    with pytest.raises(blm.ImproperPosteriorError, match="'Intercept', 'x0', 'x3' are collinear"):
        blm.fit(X, y, blm.NormalInverseGamma(cov=MIXED * 1e12))


@pytest.mark.parametrize(
    "prior", [blm.Flat(), blm.GPrior(), blm.Gaussian(cov=MIXED, **KNOWN)], ids=type
)
def test_responses_with_undetermined_columns_are_flagged(prior, layout):
    X, y = make_data()
    X[:, 3] = 1 - X[:, 0]
    with pytest.warns(UserWarning, match="2 of 2 responses"):
        post = blm.fit(layout(X), np.c_[y, -y], prior)
    assert_array_equal(post.ok, [False, False])
    new = post.predict(X[:3])
    for result, shape in [
        (post.coef.interval(), (2, 2, P + 1)),
        (post.coef.cov, (2, P + 1, P + 1)),
        (post.sample(4).coef, (4, 2, P + 1)),
        (post.noise_var.mean, (2,)),
        ([new.mean, new.std, new.sample()], (3, 3, 2)),
        (post.to_pandas(), (2 * P + 2, 4)),
    ]:
        assert_array_equal(np.asarray(result), np.full(shape, np.nan), strict=True)
    with pytest.raises(blm.ImproperPosteriorError, match=r"too few rows|collinear"):
        post[1]
    more = make_data(2 * P, seed=1)[0] + np.eye(2 * P, P)
    assert post.update(more, np.random.default_rng(0).normal(size=(2 * P, 2))).ok.all()


def test_a_mask_may_pick_no_response():
    X, y = make_data()
    post = blm.fit(X, np.c_[y, -y], blm.Ridge(1.0))
    assert post[~post.ok].coef.std.shape == (0, P + 1)


def test_merging_turns_to_a_triangle_once_that_is_cheaper(layout):
    X, y = make_data(40)
    post = blm.fit(layout(X[:5]), y[:5], blm.Ridge(1.0))
    for n in range(10, 41, 5):
        post = post.update(X[n - 5 : n], y[n - 5 : n])
        assert isinstance(post.stats.form, WideForm) == (n < P)
        assert_posterior(post, oracle.ridge(X[:n], y[:n], 1.0))


def test_named_columns_and_responses_are_kept_and_matched():
    X, y = make_data()
    frame, Y = pd.DataFrame(X).add_prefix("c"), pd.DataFrame({"up": y, "down": -y})
    post = blm.fit(frame[:5], Y[:5], blm.Ridge(1.0))
    post = pickle.loads(pickle.dumps(post)).update(frame[5:9], Y[5:9])
    post = blm.fit(
        post.stats + blm.SufficientStats.from_data(frame.iloc[9:, ::-1], Y.iloc[9:, ::-1]),
        post.prior,
    )
    assert_posterior(post[1], oracle.ridge(X, -y, 1.0))
    assert post[1:].to_pandas().index[1] == ("down", "c0")


def test_streams_and_the_lasso_take_wide_statistics(layout):
    X, y = make_data()
    post = blm.fit(layout(X[:-1]), y[:-1], blm.Ridge(1.0), weights=2.0)
    stream = post.stream()
    stream.update(X[-1], y[-1], weight=2.0)
    assert_posterior(stream.posterior, oracle.ridge(X, y, 1.0, weights=np.full(N, 2.0)))
    prior, stats = blm.Laplace(3.0, noise_var=1.0), blm.SufficientStats.from_data(layout(X), y)
    assert_allclose(blm.map_estimate(stats, prior).coef, blm.map_estimate(X, y, prior).coef)


def test_the_input_is_neither_changed_nor_shared(layout):
    X, y = make_data()
    given = layout(np.asfortranarray(X))
    post = blm.fit(given, y, blm.Ridge(1.0), intercept=False)
    assert_array_equal(dense(given), X)
    exact = oracle.ridge(X, y, 1.0, intercept=False)
    given *= 0
    y *= 0
    assert_posterior(blm.fit(post.stats, post.prior, intercept=False), exact)


def test_saving_and_pickling(layout, tmp_path):
    X, y = make_data()
    post = blm.fit(layout(X), np.c_[y, -y], blm.Ridge(1.0), weights=1 + np.arange(N), counts=2)
    blm.save(post, tmp_path / "wide")
    for copy in blm.load(tmp_path / "wide"), pickle.loads(pickle.dumps(post)):
        assert_same_posterior(copy[1], post[1], tol=0)
        assert_array_equal(copy.log_evidence, post.log_evidence)


@pytest.mark.parametrize(
    "damage",
    [{"weights": -np.ones(N)}, {"y": np.ones(3)}, {"tally": np.ones(2)}, {"X": np.ones((0, 9))}],
)
def test_a_damaged_state_is_refused(damage):
    state = blm.SufficientStats.from_data(*make_data()).state()
    state["rows"] |= damage
    with pytest.raises(ValueError, match=r"must|expected"):
        blm.SufficientStats.from_state(state)


def test_a_file_of_version_1_is_read():
    X, y = np.arange(60).reshape(6, 10) ** 2 % 13 / 4, np.arange(6) ** 3 % 7
    post = blm.load(Path(__file__).parents[1] / "saved" / "v1-wide.npz")
    assert_posterior(post, oracle.ridge(X, y, 0.5, weights=1 + np.arange(6)))


def test_many_columns_take_memory_in_proportion(rng):
    X, y = rng.normal(size=(20, 100_000)), rng.normal(size=20)
    tracemalloc.start()
    post = blm.fit(X[:15], y[:15], blm.Gaussian(cov=1e-5, noise_var=1.0), intercept=False)
    post = post.update(X[15:], y[15:])
    std, fitted = post.coef.std, post.predict(X).mean
    assert post.sample(3, rng=0).coef.shape == (3, 100_000)
    assert "x99999" in str(post.summary())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.nbytes
    kernel = np.eye(20) + 1e-5 * X @ X.T
    assert_allclose(fitted, y - np.linalg.solve(kernel, y))
    assert_allclose(std**2, 1e-5 - 1e-10 * (X * np.linalg.solve(kernel, X)).sum(axis=0))


def test_what_needs_a_square_matrix_is_refused_at_once(rng):
    X, y = rng.normal(size=(4, 500_000)), rng.normal(size=4)
    post = blm.fit(X, y, blm.Ridge(1.0))
    with pytest.raises(MemoryError, match=r"GiB.*read std"):
        _ = post.coef.cov
    with pytest.raises(MemoryError, match="GiB"):
        post.stream()
    for prior in blm.Flat(), blm.GPrior(), blm.Gaussian(precision=0.0, noise_var=1.0):
        with pytest.raises(blm.ImproperPosteriorError, match=r"too few rows.*Ridge"):
            blm.fit(post.stats, prior)


def test_too_many_sparse_rows_are_refused_at_once():
    n = 200_000
    with pytest.raises(MemoryError, match=r"200,000 rows.*GiB.*use fewer rows"):
        blm.fit(scipy.sparse.eye_array(n, 500_000, format="csr"), np.ones(n), blm.Ridge(1.0))


def test_sparse_columns_stay_sparse(rng):
    n, p = 300, 100_000
    X, y = scipy.sparse.random_array((n, p), density=1e-3, rng=rng).tocsr(), rng.normal(size=n)
    tracemalloc.start()
    post = blm.fit(X, y, blm.Gaussian(cov=0.1, noise_var=1.0))
    std, fitted = post.coef.std, post.predict(X, noise=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * p / 4
    centring = np.eye(n) - 1 / n
    inverse = np.linalg.inv(np.eye(n) + 0.1 * centring @ (X @ X.T).toarray() @ centring)
    assert_allclose(fitted.mean, y - inverse @ centring @ y)
    assert_allclose(fitted.var, 1 + 1 / n - inverse.diagonal())
    some = centring @ X[:, :500].toarray()
    assert_allclose(std[1:501] ** 2, 0.1 - 0.01 * (some * (inverse @ some)).sum(axis=0))


@pytest.mark.parametrize("density", [0.05, 0.4])
def test_sparse_rows_by_entries_and_by_blocks(density, intercept, rng):
    X, y = scipy.sparse.random_array((70, 9000), density=density, rng=rng), rng.normal(size=70)
    options = {"weights": rng.uniform(0, 2, 70).round(), "intercept": intercept}
    post, expected = (blm.fit(A, y, blm.Ridge(9e3), **options) for A in (X, X.toarray()))
    assert_allclose(post.coef.mean, expected.coef.mean, atol=1e-13)
    assert_allclose(post.log_evidence, expected.log_evidence, rtol=1e-12)


def test_a_saved_sparse_matrix_is_checked():
    X, y = make_data()
    state = blm.SufficientStats.from_data(scipy.sparse.csr_array(X), y).state()
    state["rows"]["X"]["indices"] = state["rows"]["X"]["indices"] + 1
    with pytest.raises(ValueError, match="indices"):
        blm.SufficientStats.from_state(state)


@pytest.mark.parametrize(
    ("n", "p"), [*((n, 37 + 41 * n) for n in range(2, 19)), (128, 700), (257, 9000), (451, 1700)]
)
def test_sizes_across_vectors_tiles_and_tasks(n, p, rng):
    X, y = rng.normal(3, 1, (n, p)).astype(np.float32), rng.normal(size=n)
    weights, prior = rng.uniform(0.5, 2, n), blm.Ridge(30.0, standardize=False)
    root = np.sqrt(weights)
    Z = root[:, None] * (X - np.average(X, 0, weights))
    slopes = Z.T @ np.linalg.solve(Z @ Z.T + 30 * np.eye(n), root * (y - np.average(y, 0, weights)))
    means = blm.fit(X, y, prior, weights=weights).coef.mean
    assert_allclose(means[1:], slopes, atol=1e-12)
    for workers in 1, 3:
        same = blm.fit(np.asfortranarray(X, float), y, prior, weights=weights, workers=workers)
        assert_array_equal(same.coef.mean, means)
    X[-1, -1] = np.inf
    with pytest.raises(ValueError, match=f"row {n - 1}, column {p - 1}"):
        blm.fit(X, y, prior)


def test_variances_at_weighted_rows_with_large_offsets_and_no_flat_intercept(layout):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, P)) + rng.uniform(1e8, 1e9, P)
    weights, prior = 10 ** rng.uniform(-2, 2, N), blm.Gaussian(cov=1.0, noise_var=1.0)
    post = blm.fit(layout(X), rng.normal(size=N), prior, intercept=False, weights=weights)
    with mpmath.workdps(60):
        gram = mpmath.matrix(X) * mpmath.matrix(X.T)
        exact = (gram**-1 + mpmath.diag(weights)) ** -1
    expected = [float(exact[i, i]) for i in range(N)]
    assert_allclose(post.predict(X, noise=False).var, expected, rtol=1e-3)  # condition near 1e12


def graded_rows(p, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(14, 3)) @ rng.normal(size=(3, p)) + 1e-6 * rng.normal(size=(14, p))
    return X, X[:, 0] + 0.1 * rng.normal(size=14), 10 ** rng.uniform(-6, 6, 14)


def test_tuned_ridge_refuses_graded_rows_that_are_too_wide_for_the_triangle():
    X, y, weights = graded_rows(5000, 0)
    with pytest.raises(ValueError, match="weights differ widely"):
        blm.fit(X, y, blm.Ridge(), weights=weights)
    independent = np.random.default_rng(0).normal(size=X.shape)
    for rows, each in [(X, None), (independent, weights**2)]:
        assert np.isfinite(blm.fit(rows, y, blm.Ridge(), weights=each).coef.mean).all()


@pytest.mark.parametrize(("p", "seed"), [(17, 1), (60, 5), (60, 7), (400, 5)])
def test_tuned_ridge_keeps_its_digits_on_graded_rows(monkeypatch, p, seed):
    X, y, weights = graded_rows(p, seed)
    post = blm.fit(X, y, blm.Ridge(tune="evidence"), weights=weights)
    assert isinstance(post.stats.form, WideForm)
    monkeypatch.setattr(held, "WIDE_COLUMNS", p + 1)
    fixed = blm.fit(X, y, blm.Ridge(post.prior.penalty), weights=weights)
    assert_allclose(*(each.predict(X, noise=False).std for each in (post, fixed)), rtol=1e-5)
