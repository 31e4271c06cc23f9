"""`Sandwich` against the same standard errors and predictions in NumPy."""

import numpy as np
import pytest

import blm


def hc3(X, y):
    design = np.column_stack([np.ones(len(X)), X])
    shares = design @ np.linalg.inv(design.T @ design)
    mean = y @ shares
    shares *= ((y - design @ mean) / (1 - np.einsum("ij,ij->i", shares, design)))[:, None]
    return mean, np.sqrt(np.diag(shares.T @ shares))


@pytest.mark.parametrize(("n", "p", "target"), [(1_000_000, 10, 6), (100_000, 100, None)])
def test_unequal_variance(race, pytestconfig, n, p, target):
    rng, n = np.random.default_rng(0), 1000 if pytestconfig.option.tiny else n
    X = rng.standard_normal((n, p))
    y = X.sum(axis=1) + X[:, 0] * rng.standard_normal(n)

    def with_blm():
        coef = blm.fit(X, y, noise=blm.Sandwich()).coef
        return coef.mean, coef.std * np.sqrt(1 - 2 / coef.df)

    race(
        f"fit {n:,} × {p} with Sandwich()", target, blm=with_blm, peers={"NumPy": lambda: hc3(X, y)}
    )


@pytest.mark.parametrize(("n", "p"), [(200_000, 10), (20_000, 100)])
def test_predict(race, problem, n, p):
    X, y = problem(n, p)
    post = blm.fit(X, y, noise=blm.Sandwich())
    mean, cov = post.coef.mean, post.coef.cov

    def with_blm():
        new = post.predict(X, noise=False)
        return new.mean, new.std

    def with_numpy():
        design = np.column_stack([np.ones(len(X)), X])
        return design @ mean, np.sqrt(np.einsum("ij,ij->i", design @ cov, design))

    job = f"predict {len(X):,} × {X.shape[1]} under Sandwich()"
    race(job, 2, blm=with_blm, peers={"NumPy": with_numpy})
