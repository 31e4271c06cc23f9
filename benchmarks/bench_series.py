"""`Stream.run` and `Stream.update` on a long block, beside a Sherman-Morrison loop in Numba.

Both sides have a standard normal prior on the slopes, no intercept and unit noise variance. Only
blm checks its input. The times are per row.
"""

from functools import cache

import numpy as np
import pytest
from harness import shape_of

import blm

PRIOR = blm.Gaussian(cov=1.0, noise_var=1.0)
SHAPES = [(200_000, 4), (200_000, 8), (100_000, 32), (30_000, 128), (10_000, 6), (10_000, 64)]


def sherman_morrison(X, y):
    n, p = X.shape
    cov, coef, cov_x = np.eye(p), np.zeros(p), np.empty(p)
    means, stds = np.empty(n), np.empty(n)
    for row in range(n):
        mean, variance = 0.0, 1.0
        for i in range(p):
            total = 0.0
            for j in range(p):
                total += cov[i, j] * X[row, j]
            cov_x[i] = total
            mean += coef[i] * X[row, i]
            variance += total * X[row, i]
        means[row], stds[row] = mean, np.sqrt(variance)
        for i in range(p):
            gain = cov_x[i] / variance
            coef[i] += gain * (y[row] - mean)
            for j in range(p):
                cov[i, j] -= gain * cov_x[j]
    return coef, means, stds


@cache
def compiled():
    return pytest.importorskip("numba").njit(sherman_morrison, fastmath=True)


def new_stream(X):
    return blm.Stream(X.shape[1], PRIOR, intercept=False)


@pytest.mark.parametrize(("n", "p"), SHAPES)
def test_run(race, problem, n, p):
    X, y = problem(n, p)
    loop = compiled()

    def with_blm():
        forecast = new_stream(X).run(X, y)
        return forecast.mean, forecast.std

    race(
        f"Stream.run, mean and std, {shape_of(X)}",
        2,
        blm=with_blm,
        peers={"Numba Sherman-Morrison": lambda: loop(X, y)[1:]},
        per=len(y),
    )


@pytest.mark.parametrize(("n", "p"), SHAPES)
def test_block(race, problem, n, p):
    X, y = problem(n, p)
    loop = compiled()

    def with_blm():
        stream = new_stream(X)
        stream.update(X, y)
        return lambda: stream.posterior.coef.mean

    race(
        f"Stream.update with a block, {shape_of(X)}",
        4,
        blm=with_blm,
        peers={"Numba Sherman-Morrison": lambda: loop(X, y)[0]},
        per=len(y),
    )


@pytest.mark.parametrize("p", [4, 8])
def test_rolling(race, problem, p):
    X, y = problem(200_000, p)
    loop = compiled()

    def with_blm():
        forecast = blm.rolling(X, y, PRIOR, intercept=False).forecast
        return forecast.mean, forecast.std

    race(
        f"rolling, mean and std, p = {X.shape[1]}",
        2,
        blm=with_blm,
        peers={"Numba Sherman-Morrison": lambda: loop(X, y)[1:]},
        per=len(y),
    )


@pytest.mark.parametrize("p", [4, 16])
def test_responses(race, problem, p):
    X, y = problem(50_000, p)
    length, loop = min(250, len(y)), compiled()
    X, responses = X[:length], np.resize(y, (len(y) // length, length))
    Y = responses.T.copy()
    race(
        f"rolling, {len(responses)} responses of {length} rows, p = {X.shape[1]}",
        2,
        blm=lambda: blm.rolling(X, Y, PRIOR, intercept=False).forecast.mean,
        peers={"Numba Sherman-Morrison": lambda: np.array([loop(X, y)[1] for y in responses]).T},
        per=Y.size,
    )
