"""`blm.fit` on more columns than rows, beside scikit-learn's ridge, which gives only the means."""

import numpy as np
import pytest
import scipy.sparse
from harness import shape_of
from sklearn.linear_model import Ridge

import blm

PENALTY = 10.0
PRIOR = blm.Ridge(PENALTY, standardize=False)


def ridge(X, y, **options):
    model = Ridge(alpha=PENALTY, **options).fit(X, y)
    return np.append(model.intercept_, model.coef_)


@pytest.mark.parametrize(("n", "p"), [(100, 10_000), (100, 100_000), (500, 900), (1_000, 10_000)])
def test_dense(race, problem, n, p):
    X, y = problem(n, p)
    race(
        f"fit, wide, {shape_of(X)}",
        2,
        blm=lambda: blm.fit(X, y, PRIOR).coef.mean,
        peers={"scikit-learn": lambda: ridge(X, y)},
    )


def test_sparse(race, pytestconfig):
    n, p = (20, 2_000) if pytestconfig.option.tiny else (500, 500_000)
    rng = np.random.default_rng(0)
    X, y = scipy.sparse.random_array((n, p), density=2e-3, rng=rng).tocsr(), rng.normal(size=n)
    race(
        f"fit, wide and sparse, {shape_of(X)}",
        2,
        blm=lambda: blm.fit(X, y, PRIOR).coef.mean,
        peers={"scikit-learn": lambda: ridge(X, y, tol=1e-10)},
    )
