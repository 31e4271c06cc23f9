"""`blm.lasso_path` and `blm.lasso_cv` beside scikit-learn and celer, at the same duality gap."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse
from celer import celer_path
from harness import shape_of
from sklearn.linear_model import LassoCV, enet_path
from sklearn.model_selection import PredefinedSplit

import blm

TOL = 1e-6
AGREEMENT = 10 * TOL**0.5  # a gap bounds the square of the fitted values' error


def race_paths(race, label, target, X, y, *, l1_ratio=1.0, with_celer=True, intercept=True):
    options = {"l1_ratio": l1_ratio, "standardize": False, "intercept": intercept, "tol": TOL}
    ours = partial(blm.lasso_path, X, y, **options)
    shared = {"alphas": ours().alphas, "l1_ratio": l1_ratio, "tol": TOL}

    def fitted(trace):
        slopes = trace()
        return lambda: X @ slopes

    peers = {"scikit-learn": lambda: enet_path(X, y, max_iter=10**6, **shared)[1]}
    if with_celer:
        peers["celer"] = lambda: celer_path(X, y, "lasso", max_iter=1000, **shared)[1]
    race(
        f"lasso_path, {label}, {shape_of(X)}",
        target,
        blm=partial(fitted, lambda: ours().coef[:, int(intercept) :].T),
        peers={name: partial(fitted, trace) for name, trace in peers.items()},
        rtol=AGREEMENT,
    )


@pytest.mark.parametrize(
    ("n", "p", "target"),
    [
        (442, 10, None),
        (20_000, 300, 2),
        *[(n, p, 3) for n, p in [(500, 10_000), (2_000, 900), (1_500, 1_500), (2_000, 2_000)]],
    ],
)
def test_independent(race, problem, n, p, target):
    X, y = problem(n, p, nonzero=20)
    race_paths(race, "independent", target, np.asfortranarray(X), y, with_celer=n <= p)


def test_correlated(race, problem):
    X, y = problem(200, 2_000, nonzero=20)
    race_paths(race, "correlation 0.5", None, np.asfortranarray(X + X[:, -1:]), y)


def test_elastic_net(race, problem):
    X, y = problem(500, 10_000, nonzero=20)
    race_paths(race, "elastic net", None, np.asfortranarray(X), y, l1_ratio=0.5)


@pytest.mark.parametrize(("n", "p"), [(1_000, 8_000), (5_000, 50_000)])
def test_sparse(race, pytestconfig, n, p):
    n, p = (100, 200) if pytestconfig.option.tiny else (n, p)
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((n, p), density=10 / n, format="csc", rng=rng)
    y = X[:, : n // 20] @ rng.standard_normal(n // 20) + rng.standard_normal(n) / 10
    race_paths(race, "10 entries a column", 2, X, y, intercept=False)


@pytest.mark.parametrize(("n", "p"), [(442, 10), (20_000, 300), (200, 2_000)])
def test_cross_validation(race, problem, n, p):
    X, y = problem(n, p, nonzero=20)
    labels = np.arange(len(y)) % 5
    ours = partial(blm.lasso_cv, X, y, folds=labels, standardize=False, tol=TOL)
    peer = LassoCV(alphas=ours().alphas, cv=PredefinedSplit(labels), tol=TOL, max_iter=10**6)
    race(
        f"lasso_cv, 5 folds, {shape_of(X)}",
        None,
        blm=lambda: ours().fold_error,
        peers={"scikit-learn": lambda: peer.fit(X, y).mse_path_.T},
        rtol=AGREEMENT,
    )
