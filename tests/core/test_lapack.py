"""Widths at which LAPACK takes over from the kernels: the answers and their digits must hold."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blm
from blm import SufficientStats

# Past every threshold but that for AVX-512's merges. The sweeps run under each instruction set.
P = 410


def correlated(n, p=P, spread=1e-5):
    rng = np.random.default_rng([n, p])
    X = rng.normal(1, 1, (n, 1)) + spread * rng.normal(size=(n, p))
    return X, 2 + X @ rng.uniform(1, 2, p) / p + rng.normal(size=n)


def merged(X, y, cut, weights):
    first, second = (
        SufficientStats.from_data(X[part], y[part], weights[part])
        for part in (np.s_[:cut], np.s_[cut:])
    )
    return first + second


def assert_fit(post, exact, tol):
    oracle.assert_within(post.coef.mean, exact.mean, np.abs(exact.mean) + exact.scale, tol)
    assert_allclose(post.coef.scale, exact.scale, rtol=tol)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("p", [135, 305])
def test_sweep_ill_conditioned_rows_in_several_blocks(p, weighted):
    X, y = correlated(2200, p)
    weights = np.arange(len(y)) % 7 / 3 if weighted else None
    assert_fit(blm.fit(X, y, weights=weights), oracle.conjugate(X, y, weights=weights), 1e-8)


def test_ill_conditioned_rows_with_several_responses():
    X, y = correlated(900)
    Y = np.c_[y, y[::-1], X[:, 3] + y]
    post = blm.fit(X, Y)
    for i in range(3):
        assert_fit(post[i], oracle.conjugate(X, Y[:, i]), 1e-8)


@pytest.mark.parametrize("route", ["at once", "heavy first", "heavy last"])
def test_sweep_heavy_rows_leave_the_light_ones_their_digits(route):
    X, y = correlated(1500, spread=1)
    weights = np.where(np.arange(1500) < 300, 1e20, 1.0)
    # Rows this heavy are constraints, so the others fit the directions that they leave free.
    D = oracle.design(X)
    start = np.linalg.lstsq(D[:300], y[:300])[0]
    free = np.linalg.svd(D[:300])[2][300:].T
    expected = start + free @ np.linalg.lstsq(D[300:] @ free, y[300:] - D[300:] @ start)[0]
    if route == "at once":
        stats = SufficientStats.from_data(X[::-1], y[::-1], weights[::-1])
    elif route == "heavy first":
        stats = merged(X, y, 500, weights)
    else:
        stats = merged(X[::-1], y[::-1], 1000, weights[::-1])
    assert_allclose(blm.fit(stats).coef.mean, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("ratio", [1, 1e-12, 1e12])
@pytest.mark.parametrize("p", [165, P])
def test_sweep_merge_of_parts_with_distant_means(p, ratio):
    X, y = correlated(1200, p, spread=1)
    X[:600, 0] += 1e3
    weights = np.where(np.arange(1200) < 600, 1.0, ratio)
    post = blm.fit(merged(X, y, 600, weights))
    assert_fit(post, oracle.conjugate(X, y, weights=weights), 1e-8)


def test_merge_of_very_many_columns():
    X, y = correlated(3400, 1500, spread=1)
    factor = merged(X, y, 1700, np.ones(3400)).factor()
    assert_allclose(factor.T @ factor, oracle.scatter(np.c_[X, y])[0], rtol=1e-11)


def test_sweep_merge_with_several_responses_and_a_constant_column():
    X, y = correlated(1200, spread=1)
    X[:, 7], Y = 3.0, np.c_[y, y[::-1]]
    post = blm.fit(merged(X, Y, 600, np.ones(1200)), prior=blm.Ridge(2.0))
    for i in range(2):
        assert_fit(post[i], oracle.ridge(X, Y[:, i], 2.0), 1e-9)


@pytest.mark.parametrize("cut", [None, 2000])
def test_sweep_collinear_constant_and_repeated_columns(cut):
    rng = np.random.default_rng(0)
    dummies = [np.eye(40)[np.minimum(rng.zipf(1.5, 4000), 40) - 1] for _ in range(9)]
    X = np.hstack([np.tile(dummies[0][:, :1], 45), np.full((4000, 5), 2.0), *dummies])
    y = X @ rng.normal(size=P) + rng.normal(size=4000)
    stats = merged(X, y, cut, np.ones(4000)) if cut else SufficientStats.from_data(X, y)
    assert_fit(blm.fit(stats, prior=blm.Ridge(0.5)), oracle.ridge(X, y, 0.5), 1e-9)
    with pytest.raises(blm.ImproperPosteriorError):
        blm.fit(stats)


def test_column_too_small_to_square_is_still_refused():
    X, y = correlated(900)
    X[:, 5] *= 1e-170
    with pytest.raises(ValueError, match="underflow"):
        blm.fit(X, y)


@pytest.mark.parametrize(("n", "spread"), [(3000, 1e-5), (40_000, 1)])
def test_sweep_results_do_not_depend_on_workers(n, spread):
    X, y = correlated(n, spread=spread)
    one, three = (SufficientStats.from_data(X, y, workers=w).factor() for w in (1, 3))
    assert_array_equal(one, three)


@pytest.mark.parametrize("p", [135, 205])
def test_sweep_tuned_ridge_matches_a_dense_fit_at_its_penalty(p):
    X, y = correlated(600, p, spread=1)
    post = blm.fit(X, y, prior=blm.Ridge(tune="evidence"))
    assert_fit(post, oracle.ridge(X, y, post.prior.penalty), 1e-9)
