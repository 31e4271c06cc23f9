"""`blm.fit` on more columns than rows. scikit-learn's ridge gives only the means."""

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


@pytest.mark.parametrize("m", [1, 10_000])
@pytest.mark.parametrize(("n", "p"), [(300, 500), (100, 2_000)])
def test_predict(race, problem, n, p, m):
    X, y = problem(n, p)
    post = blm.fit(X, y, PRIOR, intercept=False)
    new = problem(m + 1, p)[0][1:]  # since one row alone would be centred to zeros
    mean, cov = post.coef.mean, post.coef.cov

    def with_blm():
        result = post.predict(new, noise=False)
        return result.mean, result.std

    race(
        f"predict, {shape_of(new)}, from a wide fit of {len(y):,} rows",
        2,
        blm=with_blm,
        peers={"NumPy": lambda: (new @ mean, np.sqrt(np.einsum("ij,ij->i", new @ cov, new)))},
    )


@pytest.mark.parametrize("n", [500, 2_000])
def test_sparse(race, pytestconfig, n):
    n, p = (20, 2_000) if pytestconfig.option.tiny else (n, 500_000)
    rng = np.random.default_rng(0)
    X, y = scipy.sparse.random_array((n, p), density=2e-3, rng=rng).tocsr(), rng.normal(size=n)
    race(
        f"fit, wide and sparse, {shape_of(X)}",
        2,
        blm=lambda: blm.fit(X, y, PRIOR).coef.mean,
        peers={"scikit-learn": lambda: ridge(X, y, tol=1e-10)},
    )
