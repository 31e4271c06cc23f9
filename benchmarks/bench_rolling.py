"""`rolling` under `Flat()`, beside polars-ols and statsmodels.

Every side fits an intercept, and gets its input in its own format. The answers are compared on the
second half of the rows, since each library starts up in its own way. The times are per row.
"""

import numpy as np
import polars as pl
import pytest
from statsmodels.regression.rolling import RollingOLS

import blm

SPAN = 250  # the window, or the half-life


def span_for(y):
    return min(SPAN, len(y) // 4)  # shorter under --tiny


def second_half(*arrays):
    return tuple(array[len(array) // 2 :] for array in arrays)


def blm_means(X, y, **options):
    def fit():
        means = blm.rolling(X, y, **options).coef.mean
        return lambda: second_half(means)

    return fit


def polars_means(X, y, method, **options):
    pytest.importorskip("polars_ols")
    features = pl.DataFrame(np.asfortranarray(X), orient="row")
    frame = features.with_columns(y=y)
    query = getattr(pl.col("y").least_squares, method)(
        *features.columns, add_intercept=True, mode="coefficients", **options
    )

    def fit():
        result = frame.select(query)
        return lambda: second_half(
            result.unnest("coefficients").select("const", *features.columns).to_numpy()
        )

    return fit


@pytest.mark.parametrize(("n", "p", "target"), [(200_000, 4, 20), (10_000, 5, 3), (10_000, 32, 3)])
def test_window(race, problem, n, p, target):
    X, y = problem(n, p)
    window = span_for(y)
    race(
        f"rolling, window {window}, p = {X.shape[1]}",
        target,
        blm=blm_means(X, y, window=window),
        peers={
            name: polars_means(X, y, "rolling_ols", window_size=window, use_woodbury=woodbury)
            for name, woodbury in [("polars-ols", False), ("polars-ols, Woodbury", True)]
        },
        per=len(y),
    )


@pytest.mark.parametrize(("n", "p", "target"), [(200_000, 4, 20), (10_000, 5, 2), (10_000, 32, 2)])
def test_forgetting(race, problem, n, p, target):
    X, y = problem(n, p)
    half_life = span_for(y)
    race(
        f"rolling, half-life {half_life}, p = {X.shape[1]}",
        target,
        blm=blm_means(X, y, forget=0.5 ** (1 / half_life)),
        peers={
            "polars-ols rls": polars_means(
                X, y, "rls", half_life=half_life, initial_state_covariance=1e6
            )
        },
        rtol=1e-6,  # rls has no flat prior, only a very wide one
        per=len(y),
    )


@pytest.mark.parametrize("p", [5, 32])
def test_standard_errors(race, problem, p):
    X, y = problem(2_500, p)
    window = span_for(y)
    with_ones = np.column_stack([np.ones(len(y)), X])

    def with_blm():
        coef = blm.rolling(X, y, window=window).coef
        return second_half(coef.mean, coef.scale)

    def with_statsmodels():
        result = RollingOLS(y, with_ones, window=window).fit()
        return second_half(result.params, result.bse)

    race(
        f"rolling with standard errors, window {window}, p = {X.shape[1]}",
        50,
        blm=with_blm,
        peers={"statsmodels RollingOLS": with_statsmodels},
        per=len(y),
    )
