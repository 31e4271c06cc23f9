"""The mean and standard deviation from `Posterior.predict`, beside NumPy on a stored covariance."""

import numpy as np
import pytest
from harness import shape_of
from machine import Work

import blm

# Rows, columns and the target ratio.
MAIN_SHAPES = [(1_000_000, 10, 6), (200_000, 50, 4), (20_000, 500, 1.5)]
OTHER_SHAPES = [(1_000, 10, 3), (300_000, 23, 4), (50_000, 131, 1.5)]


def dense_posterior(X, y):
    """The slopes, their covariance and the predictive variance at zero, for centred rows."""
    n, p = X.shape
    inverse = np.linalg.inv(X.T @ X)
    slopes = inverse @ (X.T @ y)
    noise_var = np.sum((y - X @ slopes) ** 2) / (n - p - 3)
    return slopes, noise_var * inverse, noise_var * (1 + 1 / n)


def race_numpy(race, variant, target, training, X):
    post = blm.fit(*training)
    slopes, cov, base_var = dense_posterior(*training)
    n, p = X.shape

    def with_blm():
        predictive = post.predict(X)
        return predictive.mean, predictive.std

    def with_numpy():
        return X @ slopes, np.sqrt(base_var + np.einsum("ij,ij->i", X @ cov, X))

    race(
        f"predict, {shape_of(X)}{variant}",
        target,
        blm=with_blm,
        peers={"NumPy": with_numpy},
        work=Work(X.nbytes + 2 * 8 * n, flops=n * p * (p + 5)),  # a triangular product, two dots
    )


@pytest.mark.parametrize(("n", "p", "target"), MAIN_SHAPES)
def test_main_shapes(race, problem, n, p, target):
    race_numpy(race, "", target, problem(4 * p, p), problem(n, p)[0])


@pytest.mark.parametrize(("n", "p", "target"), OTHER_SHAPES)
def test_other_shapes(race, problem, n, p, target):
    race_numpy(race, "", target, problem(4 * p, p), problem(n, p)[0])


@pytest.mark.parametrize(("n", "p", "target"), MAIN_SHAPES[:2])
def test_fortran(race, problem, n, p, target):
    X = np.asfortranarray(problem(n, p)[0])
    race_numpy(race, ", Fortran order", target, problem(4 * p, p), X)


@pytest.mark.parametrize(("n", "p", "target"), MAIN_SHAPES[:2])
def test_float32(race, problem, n, p, target):
    X = problem(n, p)[0].astype(np.float32)
    race_numpy(race, ", float32", target, problem(4 * p, p), X)


@pytest.mark.parametrize("p", [10, 50])
def test_one_row(race, problem, p):
    X, y = problem(4 * p, p)
    race_numpy(race, "", 3, (X, y), X[:1])


@pytest.mark.parametrize("n", [2_000, 20_000])
def test_mean_alone(race, problem, n):
    training, X = problem(2_048, 512), problem(n, 512)[0]
    post, slopes = blm.fit(*training), dense_posterior(*training)[0]
    race(
        f"predict, {shape_of(X)}, the mean alone",
        1,
        blm=lambda: post.predict(X).mean,
        peers={"NumPy": lambda: X @ slopes},
        work=Work(X.nbytes, flops=2 * X.size),
    )
