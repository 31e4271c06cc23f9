"""`blm.fit` beside the normal equations in NumPy, and beside `lstsq` where those would fail."""

import numpy as np
import pytest
import scipy.linalg
from harness import shape_of
from machine import Work

import blm

# Rows, columns and the target ratio.
MAIN_SHAPES = [
    (100, 5, 2),
    (1_000, 20, 2),
    (1_000_000, 10, 5),
    (1_000_000, 50, 4),
    (100_000, 200, 2),
    (20_000, 1_000, 1),
]
# Awkward widths between the main shapes, each held to the lower of its neighbours' targets.
OTHER_SHAPES = [
    (20_000, 13, 2),
    (2_000_000, 3, 5),
    (500_000, 23, 4),
    (200_000, 97, 2),
    (30_000, 411, 1),
]
VARIANT_SHAPES = [(1_000, 20, 2), (1_000_000, 10, 5), (300_000, 50, 4)]


def fit_slopes(X, y, weights=None):
    post = blm.fit(X, y, weights=weights)
    coef, _ = post.coef.mean, post.noise_var.mean  # read both: they are computed on demand
    return lambda: coef[1:]


def normal_equations(X, y, weights=None):
    """The fastest that a user would write: no checks, no centring and no intercept."""
    if weights is not None:
        root = np.sqrt(weights)
        X, y = X * root[:, None], y * root
    lower = np.linalg.cholesky(X.T @ X)
    return scipy.linalg.cho_solve((lower, True), X.T @ y, check_finite=False)


def race_numpy(race, variant, target, X, y, weights=None, **options):
    n, p = X.shape
    input_bytes = sum(array.nbytes for array in (X, y, weights) if array is not None)
    race(
        f"fit, {shape_of(X)}{variant}",
        target,
        blm=lambda: fit_slopes(X, y, weights),
        peers={"NumPy": lambda: normal_equations(X, y, weights)},
        work=Work(input_bytes, flops=n * (p + 1) * (p + 2)),  # half the Gram matrix of [X y]
        **options,
    )


@pytest.mark.parametrize(("n", "p", "target"), MAIN_SHAPES)
def test_main_shapes(race, problem, n, p, target):
    race_numpy(race, "", target, *problem(n, p))


@pytest.mark.parametrize(("n", "p", "target"), OTHER_SHAPES)
def test_other_shapes(race, problem, n, p, target):
    race_numpy(race, "", target, *problem(n, p))


@pytest.mark.parametrize(("n", "p", "target"), VARIANT_SHAPES)
def test_fortran(race, problem, n, p, target):
    X, y = problem(n, p)
    race_numpy(race, ", Fortran order", target, np.asfortranarray(X), y)


@pytest.mark.parametrize(("n", "p", "target"), VARIANT_SHAPES)
def test_float32(race, problem, n, p, target):
    X, y = (array.astype(np.float32) for array in problem(n, p))
    # NumPy sums in float32 and blm in float64, so they agree only as far as NumPy is right.
    race_numpy(race, ", float32", target, X, y, rtol=1e-3)


@pytest.mark.parametrize(("n", "p", "target"), VARIANT_SHAPES)
def test_weights(race, problem, n, p, target):
    X, y = problem(n, p)
    weights = np.random.default_rng(1).uniform(0.5, 2, size=len(y))
    X -= weights @ X / weights.sum()
    race_numpy(race, ", weights", target, X, y, weights)


@pytest.mark.parametrize(("n", "p"), [(100, 5), (1_000, 20), (100_000, 50), (5_000, 1_000)])
def test_fixed_ridge(race, problem, n, p):
    race_ridge(race, "", *problem(n, p))


@pytest.mark.parametrize(("n", "p"), [(200_000, 12), (50_000, 100)])
def test_collinear_dummies(race, problem, n, p):
    X, y = problem(n, p)
    X = np.hstack([half == half.max(axis=1, keepdims=True) for half in np.hsplit(X, 2)])
    race_ridge(race, ", collinear dummies", X.astype(float), y)


def race_ridge(race, variant, X, y):
    prior, penalty = blm.Ridge(1.0, standardize=False), np.eye(X.shape[1])

    def with_numpy():
        lower = np.linalg.cholesky(X.T @ X + penalty)
        return scipy.linalg.cho_solve((lower, True), X.T @ y, check_finite=False)

    race(
        f"fit, {shape_of(X)}{variant}, Ridge(1.0)",
        2,
        blm=lambda: blm.fit(X, y, prior, intercept=False).coef.mean,
        peers={"NumPy": with_numpy},
        work=Work(X.nbytes + y.nbytes, flops=X.size * (X.shape[1] + 3)),
    )


def test_ill_conditioned(race, problem):
    X, y = problem(200_000, 30)
    n, p = X.shape
    rotation, _ = np.linalg.qr(np.random.default_rng(1).standard_normal((p, p)))
    X = (X * np.geomspace(1, 1e-8, p)) @ rotation  # no scaling of the columns undoes this
    race(
        f"fit, {shape_of(X)}, condition 1e8",
        3,
        blm=lambda: fit_slopes(X, y),
        peers={"SciPy lstsq": lambda: scipy.linalg.lstsq(X, y, check_finite=False)[0]},
        rtol=1e-6,
        work=Work(X.nbytes + y.nbytes, flops=2 * n * (p + 1) ** 2),  # Householder QR of [X y]
    )
