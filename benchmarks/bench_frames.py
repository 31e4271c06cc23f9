"""`fit` and `predict` on a frame, beside NumPy on ``np.asarray`` of the same frame."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from bench_fit import fit_slopes, normal_equations
from bench_predict import dense_posterior
from harness import shape_of
from machine import Work

import blm


def by_name(X):
    return {f"x{j}": X[:, j].copy() for j in range(X.shape[1])}


FRAMES = {
    "pandas, one block": lambda X: pd.DataFrame(by_name(X)),
    "pandas, by column": lambda X: pd.DataFrame(by_name(X), copy=False),
    "Polars": lambda X: pl.DataFrame(by_name(X)),
    "Arrow": lambda X: pa.table(by_name(X)),
    "Arrow, chunked": lambda X: pa.Table.from_batches(pa.table(by_name(X)).to_batches(2**16)),
}


def race_fit(race, layout, X, y, rtol=1e-8):
    """Race a fit on rows that are held in any way."""
    n, p = X.shape
    race(
        f"fit, {shape_of(X)}, {layout}",
        2,
        blm=lambda: fit_slopes(X, y),
        peers={"NumPy": lambda: normal_equations(np.asarray(X), y)},
        rtol=rtol,
        work=Work(y.nbytes * (p + 1), flops=n * (p + 1) * (p + 2)),
    )


def race_predict(race, layout, X, y, rtol=1e-8):
    """Race predictions at rows that are held in any way, after a fit to the same rows."""
    post, (slopes, cov, base_var) = blm.fit(X, y), dense_posterior(np.asarray(X, float), y)
    n, p = X.shape

    def with_blm():
        predictive = post.predict(X)
        return predictive.mean, predictive.std

    def with_numpy():
        rows = np.asarray(X)
        return rows @ slopes, np.sqrt(base_var + np.einsum("ij,ij->i", rows @ cov, rows))

    race(
        f"predict, {shape_of(X)}, {layout}",
        2,
        blm=with_blm,
        peers={"NumPy": with_numpy},
        rtol=rtol,
        work=Work(np.asarray(X).nbytes + 16 * n, flops=n * p * (p + 5)),
    )


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize(("n", "p"), [(200, 10), (100_000, 10), (1_000_000, 10), (200_000, 50)])
def test_fit(race, problem, kind, n, p):
    X, y = problem(n, p)
    race_fit(race, kind, FRAMES[kind](X), y)


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize(("n", "p"), [(200, 10), (1_000_000, 10)])
def test_predict(race, problem, kind, n, p):
    X, y = problem(n, p)
    race_predict(race, kind, FRAMES[kind](X), y)
