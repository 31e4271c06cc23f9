"""The estimators of `blm.sklearn` beside scikit-learn's own, from arrays to predictions."""

import pytest
from harness import shape_of
from sklearn import clone, linear_model
from sklearn.model_selection import cross_val_score

from blm.sklearn import BayesianRegressor, Lasso, LassoCV

TOL = 1e-6
AGREEMENT = 10 * TOL**0.5  # a gap bounds the square of the fitted values' error
#: Ours, scikit-learn's, and how far they may differ. The two ridges have different hyperpriors.
PAIRS = {
    "BayesianRegressor": (BayesianRegressor(), linear_model.BayesianRidge(), 0.02),
    "Lasso": (Lasso(0.1, tol=TOL), linear_model.Lasso(0.1, tol=TOL, max_iter=10**6), AGREEMENT),
    "LassoCV": (LassoCV(tol=TOL), linear_model.LassoCV(tol=TOL, max_iter=10**6), AGREEMENT),
}


def fit(estimator, X, y):
    estimator.fit(X, y)
    return lambda: estimator.predict(X)


CALLS = {
    "fit": fit,
    "predict": lambda estimator, X, y: estimator.predict(X),
    "predict with std": lambda estimator, X, y: estimator.predict(X, return_std=True),
    "score": lambda estimator, X, y: estimator.score(X, y),
    "cross_val_score": cross_val_score,
}


def race_estimators(race, name, call, X, y, rtol=None):
    *estimators, usual = PAIRS[name]
    ours, peer = (clone(e) if call == "fit" else clone(e).fit(X, y) for e in estimators)
    race(
        f"sklearn.{name}, {call}, {shape_of(X)}",
        2,
        blm=lambda: CALLS[call](ours, X, y),
        peers={type(peer).__name__: lambda: CALLS[call](peer, X, y)},
        rtol=rtol or usual,
    )


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("n", "p"), [(1_000, 20), (100_000, 50)])
def test_bayesian_regressor(race, problem, n, p, call):
    race_estimators(race, "BayesianRegressor", call, *problem(n, p))


@pytest.mark.parametrize(("n", "p"), [(442, 10), (100_000, 50), (500, 5_000)])
def test_lasso(race, problem, n, p):
    race_estimators(race, "Lasso", "fit", *problem(n, p, nonzero=20))


@pytest.mark.parametrize(("n", "p"), [(442, 10), (100_000, 50)])
def test_lasso_cv(race, problem, n, p):
    race_estimators(race, "LassoCV", "fit", *problem(n, p, nonzero=20))
