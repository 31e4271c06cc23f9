"""Priors that the data tune, beside scikit-learn's.

The peers maximise over the noise variance, which blm integrates out, and have hyperpriors of their
own. So the answers agree only roughly.
"""

import numpy as np
import pytest
from harness import shape_of
from sklearn.linear_model import ARDRegression, BayesianRidge

import blm


def slopes(X, y, prior):
    post = blm.fit(X, y, prior)
    return post.coef.mean[1:], post.noise_var.mean


@pytest.mark.parametrize(
    ("n", "p", "target"),
    [(100, 5, 20), (1_000, 20, 20), (100_000, 50, 20), (20_000, 200, 20), (5_000, 1_000, 5)],
)
def test_ridge(race, problem, n, p, target):
    X, y = problem(n, p)
    race(
        f"fit, Ridge(), {shape_of(X)}",
        target,
        blm=lambda: slopes(X, y, blm.Ridge())[0],
        peers={"BayesianRidge": lambda: BayesianRidge().fit(X, y).coef_},
        rtol=0.02,
    )


@pytest.mark.parametrize(("n", "p"), [(200, 2_000), (500, 5_000)])
def test_wide_ridge(race, problem, n, p):
    X, y = problem(n, p)
    race(
        f"fit, Ridge(), wide, {shape_of(X)}",
        2,
        # Wide data barely settles the penalty, so only the slopes' direction is compared.
        blm=lambda: _direction(slopes(X, y, blm.Ridge())[0]),
        peers={"BayesianRidge": lambda: _direction(BayesianRidge().fit(X, y).coef_)},
        rtol=0.3,
    )


def _direction(vector):
    return vector / (vector @ vector) ** 0.5


@pytest.mark.parametrize(("n", "p"), [(100, 10), (1_000, 50), (100_000, 50), (2_000, 300)])
def test_ard(race, problem, n, p):
    X, y = problem(n, p, nonzero=p // 5)
    # The peer keeps weak slopes that blm prunes, so the fits are compared along the other columns.
    plain = blm.fit(X, y).coef
    clear = (abs(plain.mean) > 5 * plain.std)[1:]

    def along_clear(coef):
        return lambda: np.linalg.lstsq(X[:, clear], X @ coef)[0]

    race(
        f"fit, ARD(), {shape_of(X)}",
        10,
        blm=lambda: along_clear(slopes(X, y, blm.ARD())[0]),
        peers={"ARDRegression": lambda: along_clear(ARDRegression().fit(X, y).coef_)},
        rtol=0.02,
    )


def test_wide_ard(race, problem):
    X, y = problem(200, 1_000, nonzero=5)
    race(
        f"fit, ARD(), wide, {shape_of(X)}",
        10,
        blm=lambda: slopes(X, y, blm.ARD())[0],
        peers={"ARDRegression": lambda: ARDRegression().fit(X, y).coef_},
        rtol=0.3,  # the peer also keeps many columns that have no effect
    )
