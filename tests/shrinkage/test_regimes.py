"""Priors whose scale the data choose, from wide data to tall, and on rows that are repeated."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import blm
from blm.sklearn import BayesianRegressor

pytestmark = pytest.mark.filterwarnings("ignore::blm.ConvergenceWarning")

P = 24
ROWS = [P // 4, P // 2, P, P + 1, P + 2, 2 * P, 20 * P]
SAMPLED = [blm.BayesianLasso(), blm.Horseshoe()]


def problem(n, p, seed):
    """Return n rows to fit and 100 to predict, with three real slopes and unit noise."""
    rng = np.random.default_rng(seed)
    X, slopes = rng.normal(size=(n + 100, p)), np.r_[2, -1.5, 1, np.zeros(p - 3)]
    y = X @ slopes + rng.normal(size=n + 100)
    return X[:n], y[:n], X[n:], y[n:], slopes


def solve(X, y, prior, **options):
    if prior in SAMPLED:
        return blm.sample(X, y, prior, draws=200, warmup=100, chains=1, rng=0, **options)
    return blm.fit(X, y, prior, **options)


def score(post, X, y):
    """Return the coverage of the 95% intervals, and the mean squared error."""
    forecast = post.predict(X)
    return np.mean(abs(forecast.cdf(y) - 0.5) < 0.475), np.mean((forecast.mean - y) ** 2)


@pytest.mark.parametrize("prior", [blm.Ridge(), blm.ARD(), *SAMPLED], ids=repr)
def test_no_ratio_of_rows_to_columns_is_a_cliff_even_with_a_repeated_row(prior):
    scores = np.empty((len(ROWS), 12 if prior in SAMPLED else 40, 2, 2))
    for i, seed in np.ndindex(scores.shape[:2]):
        X, y, X_new, y_new, _ = problem(ROWS[i], P, seed)
        for j, rows in enumerate([np.r_[: len(y)], np.r_[: len(y), 0]]):
            scores[i, seed, j] = score(solve(X[rows], y[rows], prior), X_new, y_new)
    coverage, error = scores[..., 0].mean(axis=1), np.sqrt(np.median(scores[..., 1], axis=1))
    assert (coverage[:, 0] > 0.9).all()
    assert_allclose(coverage[:, 1], coverage[:, 0], atol=0.06)
    assert_allclose(error[:, 1], error[:, 0], rtol=0.15)
    assert (error[1:] < 1.15 * error[:-1]).all()


@pytest.mark.parametrize("n", [24, 48, 49, 50, 96, 960])
def test_ard_covers_new_rows_and_the_slopes_that_it_keeps(n):
    rows, kept = [], []
    for seed in range(40):
        X, y, X_new, y_new, slopes = problem(n, 48, seed)
        post = blm.fit(X, y, blm.ARD())
        lower, upper = np.array(post.coef.interval())[:, 1:]
        rows.append(score(post, X_new, y_new)[0])
        kept.extend(((lower < slopes) & (slopes < upper))[~post.prior.pruned])
    assert np.mean(rows) > 0.9
    assert np.mean(kept) > 0.8


@pytest.mark.parametrize("prior", SAMPLED, ids=repr)
def test_sampled_priors_find_the_noise_in_wide_data(prior):
    fits = [solve(*problem(30, 100, seed)[:2], prior) for seed in range(8)]
    sigmas = np.sqrt([post.noise_var.quantile(0.5) for post in fits])
    assert np.count_nonzero((sigmas > 0.5) & (sigmas < 2)) >= 7


@pytest.mark.parametrize("prior", [blm.Ridge(), blm.ARD(), *SAMPLED], ids=repr)
@pytest.mark.parametrize(("n", "p"), [(40, 39), (30, 300)])
def test_bootstrap_samples_keep_their_noise(prior, n, p):
    coverage, sigmas = [], []
    for seed in range(6):
        X, y, X_new, y_new, _ = problem(n, p, seed)
        rows = np.random.default_rng(seed).integers(n, size=n)
        post = solve(X[rows], y[rows], prior)
        coverage.append(score(post, X_new, y_new)[0])
        sigmas.append(post.noise_var.quantile(0.5) ** 0.5)
    assert np.mean(coverage) > 0.8
    assert np.median(sigmas) > 0.5


CASES = [
    *((blm.Ridge(standardize=s), p) for s in (True, False) for p in (19, 30, 300)),
    *((blm.GPrior(g), 19) for g in ("hyper-g", "hyper-g/n", "zellner-siow")),
]


@pytest.mark.parametrize(("prior", "p"), CASES, ids=repr)
@pytest.mark.parametrize("count", [1.1, 3, 1000])
def test_rows_that_the_columns_fit_exactly_count_once(prior, p, count, intercept):
    X, y, X_new, _, _ = problem(19 + intercept, p, 0)
    once = blm.fit(X, y, prior, intercept=intercept)
    post = blm.fit(X, y, prior, intercept=intercept, counts=count)
    assert_allclose(post.coef.mean, once.coef.mean, rtol=1e-6, atol=1e-9)
    assert_allclose(post.coef.cov, once.coef.cov, rtol=1e-6, atol=1e-9)
    assert_allclose(post.noise_var.interval(), once.noise_var.interval(), rtol=1e-6)
    assert_allclose(post.sample(3, rng=0).coef.std(), once.sample(3, rng=0).coef.std(), rtol=0.5)
    for rows in [X_new, sparse.csr_array(X_new[:3])]:
        assert_allclose(post.predict(rows).std, once.predict(rows).std, rtol=1e-6)
        assert_allclose(post.predict(rows).interval(), once.predict(rows).interval(), atol=1e-5)


@pytest.mark.parametrize(
    ("prior", "p"), [(blm.Ridge(), 29), (blm.Ridge(), 50), CASES[-1]], ids=repr
)
def test_rounding_in_correlated_columns_does_not_hide_an_exact_fit(prior, p):
    for seed in range(10):
        X, y, X_new, _, _ = problem(min(p + 1, 30), p, seed)
        X += 300 * X_new[: len(X), :1]
        twice = blm.fit(np.r_[X, X], np.r_[y, y], prior)
        assert_allclose(twice.noise_var.interval(), blm.fit(X, y, prior).noise_var.interval(), 1e-4)


@pytest.mark.parametrize("prior", [blm.ARD(), *SAMPLED], ids=repr)
@pytest.mark.parametrize("p", [40, 300])
def test_counts_leave_a_sparse_fit_of_wide_rows_alone(prior, p):
    X, y, X_new, y_new, _ = problem(25, p, 1)
    errors = [score(solve(X, y, prior, counts=count), X_new, y_new)[1] for count in (1, 3)]
    assert_allclose(*np.sqrt(errors), rtol=0.25)


@pytest.mark.parametrize("prior", [blm.Ridge(), blm.ARD()], ids=repr)
def test_every_verb_treats_a_repeat_alike(prior):
    X, y, X_new, _, _ = problem(16, 20, 0)
    rows, counts = np.r_[:16, :8], np.r_[np.full(8, 2), np.ones(8)]
    X, y = X[rows], y[rows]
    expected = blm.fit(X, y, prior)
    assert expected.noise_var.quantile(0.5) > 0.25
    stream = blm.Stream(20, prior, window=24)
    stream.update(X_new[:5], np.arange(5.0))
    for row, response in zip(X, y, strict=True):
        stream.update(row, response)
    for post in [
        stream.posterior,
        blm.fit(X[:16], y[:16], prior, counts=counts),
        blm.fit(X[:16], y[:16], prior).update(X[16:], y[16:]),
        blm.fit(X, np.c_[np.arange(24), y], prior)[1],
        blm.fit(np.array([X_new[:24], X]), np.array([y, y]), prior)[1],
    ]:
        assert_allclose(post.predict(X_new).interval(), expected.predict(X_new).interval(), 1e-5)
    rolled = blm.rolling(np.r_[X_new[:9], X], np.r_[:9, y], prior, window=24)
    assert_allclose(rolled.coef.std[-1], expected.coef.std, rtol=1e-5)
    responses = blm.fit(X, np.c_[np.arange(24), y], prior)
    assert_allclose(responses.predict(X_new).std[:, 1], expected.predict(X_new).std, rtol=1e-5)
    model = BayesianRegressor(prior).fit(X[:16], y[:16], sample_weight=counts)
    assert_allclose(model.predict(X_new), expected.predict(X_new).mean, rtol=1e-5)


@pytest.mark.parametrize("prior", [blm.Ridge(), blm.GPrior("hyper-g"), *SAMPLED], ids=repr)
def test_many_rows_prove_that_there_is_no_noise(prior):
    X, _, _, _, slopes = problem(60, 10, 0)
    post = solve(X, X @ slopes, prior)
    assert post.noise_var.mean == 0
    assert_allclose(post.coef.mean[1:], slopes, atol=1e-10)


@pytest.mark.parametrize("prior", [blm.Ridge(), blm.GPrior("hyper-g"), *SAMPLED], ids=repr)
@pytest.mark.parametrize("n", [12, 40])
@pytest.mark.parametrize("count", [1, 2])
def test_one_spare_distinct_row_proves_that_there_is_no_noise(prior, n, count):
    X = problem(n, 10, 0)[0]
    post = solve(X, 1 + X.sum(axis=1), prior, counts=count)
    assert_allclose(post.coef.mean, 1, rtol=1e-8)


def test_few_noise_free_rows_keep_their_slopes_in_every_verb():
    X = problem(40, 3, 0)[0]
    y = 1 + X @ [1, 2, 3]
    assert (blm.average_models(X[:19], y[:19]).inclusion > 0.9).all()
    assert_allclose(blm.rolling(X, y, blm.Ridge(), window=15).coef.mean[-1], [1, 1, 2, 3])
    model = BayesianRegressor().fit([[1, 1], [1, 2], [2, 2], [2, 3]], [6, 8, 9, 11])
    assert_allclose(model.predict([[3, 5]]), 16)


@pytest.mark.parametrize("prior", [blm.Ridge(), blm.ARD(), blm.BayesianLasso()], ids=repr)
@pytest.mark.parametrize("n", [P + 1, P + 2, P + 6, 40])
def test_copies_of_little_more_than_enough_rows_keep_their_noise(prior, n):
    coverage = []
    for seed in range(8):
        X, y, X_new, y_new, _ = problem(n, P, seed)
        counts = np.random.default_rng(seed).uniform(1, 10, n)
        coverage.append(score(solve(X, y, prior, counts=counts), X_new, y_new)[0])
    assert np.mean(coverage) > 0.8


@pytest.mark.parametrize(("n", "p"), [(6, 4), (22, 20), (45, 20), (30, 300)])
@pytest.mark.parametrize("binary", [False, True])
def test_copies_are_known_by_whichever_way_they_come(n, p, binary, tmp_path):
    X, y, X_new, _, _ = problem(n, p, 0)
    y = 1.0 * (y > np.median(y)) if binary else y
    expected = blm.fit(X, y, blm.Ridge(), counts=20).predict(X_new).std
    once, rows = blm.SufficientStats.from_data(X, y), np.arange(n).repeat(20)
    blm.save(once, tmp_path / "once.npz")
    frame = pd.DataFrame(X).add_prefix("x")
    named = blm.SufficientStats.from_data(frame, y)
    padded = np.r_[X, X_new[:50], X[:1] * np.nan], np.r_[y, :51], None, np.r_[[20] * n, [0] * 50, 1]
    for stats in [
        blm.SufficientStats.from_data(X[rows], y[rows]),
        blm.SufficientStats.from_data(sparse.csr_array(X[rows]), y[rows]),
        blm.SufficientStats.from_data(*padded, missing="drop"),
        blm.SufficientStats.from_data(X, np.c_[np.arange(n), y], counts=20).select(1),
        blm.SufficientStats.from_data(
            X[[*range(n), 0]], [*y, 0], None, 20, groups=[1] * n + [0]
        ).select(1),
        blm.load(tmp_path / "once.npz") + sum([pickle.loads(pickle.dumps(once))] * 19),
        named + blm.SufficientStats.from_data(frame.iloc[:, ::-1], y, counts=19),
    ]:
        assert_allclose(blm.fit(stats, blm.Ridge()).predict(X_new).std, expected, rtol=1e-5)


def test_long_runs_of_copies_count_as_their_counts_say(rng):
    X, y, X_new, _, _ = problem(10, 4, 0)  # so few rows that the copies count in part
    rows = np.arange(10).repeat(rng.integers(1000, 3000, 10))
    counts = rng.integers(3, size=len(rows)).repeat(7)[: len(rows)]
    by_run = blm.fit(X[rows], y[rows], blm.Ridge(), counts=counts)
    by_count = blm.fit(X, y, blm.Ridge(), counts=np.bincount(rows, counts))
    assert_allclose(by_run.predict(X_new).std, by_count.predict(X_new).std, rtol=1e-5)


def test_rows_may_change_after_their_statistics_are_taken():
    X, y, _, _, _ = problem(6, 4, 0)
    X, y = np.r_[X, X], np.r_[y, y]
    expected, stats = blm.fit(X, y, blm.Ridge()), blm.SufficientStats.from_data(X, y)
    y[:] = np.arange(12)
    assert_allclose(blm.fit(stats, blm.Ridge()).coef.std, expected.coef.std)


def test_rows_that_recur_by_design_count_in_full(rng):
    level = rng.integers(12, size=3000)
    X, rare = np.eye(12)[level, 1:], (rng.random(3000) < 0.1) & (level < 3)
    assert_allclose(blm.fit(X, level, blm.Ridge()).coef.mean, np.arange(12), atol=1e-8)
    tuned, flat = blm.fit(X, rare, blm.Ridge()), blm.fit(X, rare)
    assert_allclose(tuned.coef.std, flat.coef.std, rtol=0.2)


def test_a_tuned_ridge_reads_many_groups_in_bounded_memory(rng):
    groups, p = 300, 130
    X, y = rng.normal(size=(8 * groups, p)), rng.normal(size=8 * groups)
    post = blm.fit(X, y, blm.Ridge(), groups=np.arange(len(y)) % groups)
    tracemalloc.start()
    try:
        lower, _ = post.predict(X[:groups] + 1, groups=np.arange(groups)).interval()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3e8
    last = blm.fit(X[groups - 1 :: groups], y[groups - 1 :: groups], blm.Ridge())
    assert_allclose(lower[-1], last.predict(X[groups - 1] + 1).interval()[0], rtol=1e-6)
