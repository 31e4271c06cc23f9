"""Columns that depend on each other, exactly or nearly: the rank and the digits must both hold."""

import mpmath
import numpy as np
import oracle
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import blm
from blm._stats import reduce

N = 400


@pytest.fixture(params=["dense", "sparse"])
def layout(request, monkeypatch):
    if request.param == "dense":
        return np.asarray
    monkeypatch.setattr(reduce, "is_sparse_enough", lambda X: True)
    monkeypatch.setattr(reduce, "GRAIN", 1)
    return scipy.sparse.csr_array


def dummies(levels, n=N):
    rng = np.random.default_rng(0)
    return np.hstack([np.eye(count)[rng.permutation(n) % count] for count in levels])


def make_rows(offset=0.0):
    """Draw two factors with all their levels, then a start, a duration and an end."""
    rng = np.random.default_rng(1)
    start, duration = rng.integers(0, 1024, (2, N)) / 256
    X = np.c_[dummies([3, 2]), offset + start, duration, offset + start + duration]
    return X, X[:, 0] + duration + rng.normal(size=N)


def exact_ridge(X, y, weights, penalty):
    """Return the slopes' means and standard deviations, at a noise variance of one."""
    with mpmath.workdps(80):
        columns = [
            [mpmath.mpf(value) for value in column] for column in np.c_[oracle.design(X), y].T
        ]
        weighted = [
            [w * value for w, value in zip(weights.tolist(), c, strict=True)] for c in columns
        ]
        sums = mpmath.matrix([[mpmath.fdot(a, b) for b in columns] for a in weighted[:-1]])
        q = sums.rows
        cov = (sums[:, :q] + mpmath.diag([0] + [penalty] * (q - 1))) ** -1
        mean, cov = (np.array(part.tolist(), float) for part in (cov * sums[:, q], cov))
    return mean[1:, 0], np.sqrt(cov.diagonal()[1:])


def assert_keeps_digits(stats, X, y, weights, penalty, tol):
    coef = blm.fit(stats, blm.Gaussian(precision=penalty, noise_var=1.0)).coef
    mean, std = exact_ridge(X, y, weights, penalty)
    oracle.assert_within(coef.mean[1:], mean, std, tol)
    assert_allclose(coef.std[1:], std, rtol=tol)


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("weighted", [False, True])
def test_exact_dependences_serve_a_faint_prior(offset, weighted, layout, rng):
    X, y = make_rows(offset)
    weights = 10 ** rng.uniform(-3, 0, N) * (np.arange(N) % 7 > 0) if weighted else np.ones(N)
    X[weights == 0, 0] = 5  # rows that do not count need not obey
    stats = blm.SufficientStats.from_data(layout(X), y, weights if weighted else None)
    assert np.count_nonzero(stats.form.triangles.pivots == 0) == 3  # rotations leave rounding
    assert_keeps_digits(stats, X, y, weights, 1e-12, 1e-8)
    with pytest.raises(blm.ImproperPosteriorError):
        blm.fit(stats)


@pytest.mark.parametrize("rows", [np.s_[:], np.s_[-1:]], ids=["all", "last"])
@pytest.mark.parametrize("size", [1e-7, 1e-10, 1e-12, 1e-15])
def test_what_is_left_of_a_dependence_is_kept(size, rows, layout, rng):
    X, y = make_rows()
    X, left = X[:, [0, 1, 3, 5, 6, 7]], np.zeros(N)
    left[rows] = rng.choice([-size, size], N)[rows]
    X[:, -1] += left * np.sqrt(N / np.count_nonzero(left))
    stats = blm.SufficientStats.from_data(layout(X), y)
    if size < 1e-14:
        with pytest.raises(blm.ImproperPosteriorError):
            blm.fit(stats)
        return
    std = exact_ridge(X, y, np.ones(N), 0)[1]
    assert_allclose(
        blm.fit(stats, blm.Gaussian(cov=np.inf, noise_var=1.0)).coef.std[1:], std, rtol=1e-15 / size
    )


@pytest.mark.parametrize("weight", [1e-8, 1e-16])
def test_one_light_row_can_break_a_dependence(weight, layout):
    (X, y), weights = make_rows(), np.ones(N)
    X[-1, 0] += 1
    weights[-1] = weight
    stats = blm.SufficientStats.from_data(layout(X), y, weights)
    assert_keeps_digits(stats, X, y, weights, weight, 1e-6)


@pytest.mark.parametrize("noise", [1, 1e-5])
@pytest.mark.parametrize("levels", [(5, 3), (90, 7, 40), (200, 3, 110)])
def test_sweep_dummies_across_panels(levels, noise, layout, rng):
    X = np.c_[dummies(levels, 1500), np.zeros(1500)]
    Y = X @ rng.normal(size=(X.shape[1], 2)) + noise * rng.normal(size=(1500, 2))
    post = blm.fit(layout(X), Y, blm.Ridge(noise**2, standardize=False))
    exact = oracle.conjugate(X, Y[:, 1], cov=noise**-2)
    oracle.assert_within(post.coef.mean[1], exact.mean, exact.scale, 1e-6)
    assert_allclose(post.noise_var.mean[1], exact.expected_noise_var, rtol=1e-7)
