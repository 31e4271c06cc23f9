"""`blm.map_estimate` beside scikit-learn's lasso and ridge. Both sides fit an intercept."""

from functools import partial

import numpy as np
import pytest
from harness import shape_of
from sklearn.linear_model import Lasso, Ridge

import blm

TOL = 1e-8  # both libraries stop at this duality gap over the sum of squares of y


def coefficients(model, X, y):
    model.fit(X, y)
    return np.append(model.intercept_, model.coef_)


@pytest.mark.parametrize(
    ("n", "p", "share"),
    [
        *[(n, p, 0.05) for n, p in [(400, 10), (100_000, 50), (20_000, 300), (500, 2_000)]],
        *[(2_000, 900, share) for share in (0.05, 0.005, 0.0003)],
    ],
)
def test_lasso(race, problem, n, p, share):
    X, y = problem(n, p, nonzero=20)
    X = np.asfortranarray(X)  # as scikit-learn advises
    rate = share * np.abs(X.T @ y).max()  # a share of the rate that zeroes every slope
    prior = blm.Laplace(rate, noise_var=1.0)
    lasso = partial(Lasso, alpha=rate / len(y), tol=TOL)
    peers = {"scikit-learn": partial(coefficients, lasso(), X, y)}
    if n > p:
        peers["scikit-learn, Gram"] = partial(coefficients, lasso(precompute=True), X, y)
    race(
        f"map_estimate, lasso at {share} of the top rate, {shape_of(X)}",
        2,
        blm=lambda: blm.map_estimate(X, y, prior, tol=TOL).coef,
        peers=peers,
        rtol=TOL**0.5,  # a gap bounds the square of the coefficients' error
    )


@pytest.mark.parametrize(("n", "p"), [(400, 10), (100_000, 50)])
def test_ridge(race, problem, n, p):
    X, y = problem(n, p)
    prior = blm.Gaussian(precision=10.0, noise_var=1.0)
    race(
        f"map_estimate, ridge, {shape_of(X)}",
        2,
        blm=lambda: blm.map_estimate(X, y, prior).coef,
        peers={"scikit-learn": partial(coefficients, Ridge(alpha=10.0), X, y)},
    )
