"""Many models in one call under `Flat()`, and how the cost grows with the input."""

import tracemalloc
from functools import cache

import numpy as np
import polars as pl
import pytest
from harness import shape_of
from machine import Work
from scipy.linalg import solve_triangular

import blm

GROUP_SIZE = 100


@pytest.fixture
def stack(pytestconfig):
    """Make B seeded models, each centred, so that a peer needs no intercept."""

    def make(B, n, p):
        rng = np.random.default_rng(0)
        X = rng.uniform(-2, 2, (min(B, 20) if pytestconfig.option.tiny else B, n, p))
        X -= X.mean(axis=1, keepdims=True)
        y = X @ rng.standard_normal(p) + rng.standard_normal(X.shape[:2])
        return X, y - y.mean(axis=1, keepdims=True)

    return make


def shuffled(X, y):
    """Return the rows of a stack in random order, and their labels."""
    order = np.random.default_rng(1).permutation(y.size)
    return X.reshape(y.size, -1)[order], y.ravel()[order], order // y.shape[1]


def blm_fit(X, y, groups=None):
    post = blm.fit(X, y, groups=groups)
    return post.coef.mean[..., 1:], post.noise_var.mean


def noise_mean(squares, n, p):
    return squares / (n - p - 3)


STACKS = [(100_000, 36, 3), (20_000, 90, 9), (5_000, 200, 21)]


@pytest.mark.parametrize(
    ("B", "n", "p"), [*STACKS, (100_000, 30, 4), (20_000, 100, 10), (5_000, 250, 24)]
)
def test_stack(race, stack, B, n, p):
    X, y = stack(B, n, p)

    def with_numpy():
        lower = np.linalg.cholesky(X.mT @ X)
        half = np.linalg.solve(lower, X.mT @ y[..., None])
        squares = np.vecdot(y, y) - np.vecdot(half[..., 0], half[..., 0])
        return np.linalg.solve(lower.mT, half)[..., 0], noise_mean(squares, n, p)

    race(
        f"fit, a stack of {shape_of(X)}",
        8,
        blm=lambda: blm_fit(X, y),
        peers={"NumPy": with_numpy},
        per=len(X),
        work=Work(bytes=X.nbytes + y.nbytes, flops=X.size * (p + 3)),
    )


@cache
def compiled_normal_equations():
    """Return what an expert would compile: a model a thread, with no checks and no intercept."""
    numba = pytest.importorskip("numba")

    @numba.njit(parallel=True, fastmath=True)
    def solve(X, y):
        B, n, p = X.shape
        slopes, squares = np.empty((B, p)), np.empty(B)
        for part in numba.prange(64):
            row, sums = np.empty(p + 1), np.empty((p + 1, p + 1))
            for model in range(B * part // 64, B * (part + 1) // 64):
                sums[:] = 0
                for i in range(n):
                    for j in range(p):
                        row[j] = X[model, i, j]
                    row[p] = y[model, i]
                    for j in range(p + 1):
                        for k in range(j + 1):
                            sums[j, k] += row[j] * row[k]
                for j in range(p):
                    for k in range(p, j, -1):
                        ratio = sums[k, j] / sums[j, j]
                        for m in range(j + 1, k + 1):
                            sums[k, m] -= ratio * sums[m, j]
                        sums[k, j] = ratio
                for j in range(p - 1, -1, -1):
                    slope = sums[p, j]
                    for k in range(j + 1, p):
                        slope -= sums[k, j] * slopes[model, k]
                    slopes[model, j] = slope
                squares[model] = sums[p, p]
        return slopes, squares

    return solve


@pytest.mark.parametrize(("B", "n", "p"), STACKS)
def test_stack_beside_numba(race, stack, B, n, p):
    X, y = stack(B, n, p)
    solve = compiled_normal_equations()

    def with_numba():
        slopes, squares = solve(X, y)
        return slopes, noise_mean(squares, n, p)

    race(
        f"fit, a stack of {shape_of(X)}, beside compiled code",
        2,
        blm=lambda: blm_fit(X, y),
        peers={"Numba": with_numba},
        per=len(X),
    )


def race_groups(race, job, target, X, y, groups, per=1):
    """Race a model for each label. Each side takes the rows as it likes them held."""
    pytest.importorskip("polars_ols")
    features = pl.DataFrame(np.asfortranarray(X), orient="row")
    frame = features.with_columns(y=y, group=np.asarray(groups))
    query = pl.col("y").least_squares.ols(
        *features.columns, add_intercept=True, mode="coefficients"
    )

    def with_polars():
        result = frame.group_by("group").agg(query)
        return lambda: (
            result.sort("group").unnest("coefficients").select(features.columns).to_numpy()
        )

    ours, peers = lambda: blm_fit(X, y, groups)[0], {"polars-ols": with_polars}
    race(job, target, blm=ours, peers=peers, per=per)


@pytest.mark.parametrize("m", [1, 100])
def test_stack_predict(race, stack, m):
    X, y = stack(10_000, 100, 10)
    post, rows, (n, p) = blm.fit(X, y), X[:, :m].copy(), X.shape[1:]
    inverse = np.linalg.inv(X.mT @ X)
    slopes = inverse @ (X.mT @ y[..., None])
    noise = noise_mean(np.sum((y - (X @ slopes)[..., 0]) ** 2, axis=1, keepdims=True), n, p)

    def with_blm():
        predictive = post.predict(rows)
        return predictive.mean, predictive.std

    def with_numpy():
        spread = np.einsum("bij,bij->bi", rows @ inverse, rows)
        return (rows @ slopes)[..., 0], np.sqrt(noise * (1 + 1 / n + spread))

    race(
        f"predict, a stack of {shape_of(rows)}",
        2,
        blm=with_blm,
        peers={"NumPy": with_numpy},
        per=len(X),
    )


@pytest.mark.parametrize("count", [1_000, 10_000])
def test_groups(race, stack, count):
    X, y, groups = shuffled(*stack(count, GROUP_SIZE, 5))
    job = f"fit, {len(y) // GROUP_SIZE:,} shuffled groups of {GROUP_SIZE} × 5"
    race_groups(race, job, 20, X, y, groups, per=len(y))


def test_responses(race, problem, stack):
    X, _ = problem(1_000, 20)
    n, p = X.shape
    Y = np.ascontiguousarray(stack(20_000, n, 1)[1].T)

    def with_numpy():
        lower = np.linalg.cholesky(X.T @ X)
        half = solve_triangular(lower, X.T @ Y, lower=True, check_finite=False)
        squares = np.einsum("ij,ij->j", Y, Y) - np.einsum("ij,ij->j", half, half)
        slopes = solve_triangular(lower.T, half, check_finite=False)
        return slopes.T, noise_mean(squares, n, p)

    race(
        f"fit, {Y.shape[1]:,} responses on {shape_of(X)}",
        2,
        blm=lambda: blm_fit(X, Y),
        peers={"NumPy": with_numpy},
        work=Work(bytes=Y.nbytes, flops=2 * Y.size * (p + 2)),
    )


@pytest.mark.parametrize(("gaps", "columns"), [("one", [7]), ("a third", slice(1, None, 3))])
def test_responses_with_gaps(race, problem, stack, gaps, columns):
    X, _ = problem(1_000, 20)
    Y = np.ascontiguousarray(stack(20_000, len(X), 1)[1].T)
    gappy = Y.copy()
    gappy[5, columns] = np.nan
    race(
        f"fit, {Y.shape[1]:,} responses on {shape_of(X)}, {gaps} with a gap",
        0.5,
        blm=lambda: blm.fit(X, gappy, missing="drop").coef.mean[0],
        peers={"blm with no gap": lambda: blm.fit(X, Y).coef.mean[0]},
    )


#: The arguments of a fit, from a stack whose length sets the size of the input.
GROWING = {
    "rows": lambda X, y: shuffled(X, y)[:2],
    "models": lambda X, y: (X, y),
    "groups": shuffled,
    "responses": lambda X, y: (X[0], np.ascontiguousarray(y.T)),
}


def peak_bytes(arguments):
    tracemalloc.start()
    try:
        blm_fit(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("what", GROWING)
def test_ten_times(race, stack, what):
    X, y = stack(4_000, GROUP_SIZE, 5)
    small = GROWING[what](X, y)
    large = GROWING[what](np.tile(X, (10, 1, 1)), np.tile(y, (10, 1)))

    def slopes(arguments):  # repeating the rows or the models leaves the first fit as it was
        return blm_fit(*arguments)[0].ravel()[:5]

    race(
        f"fit, ten times the {what}, in {peak_bytes(large) / peak_bytes(small):.1f}× the memory",
        None,
        blm=lambda: slopes(large),
        peers={"a tenth, ten times": lambda: [slopes(small) for _ in range(10)][-1]},
    )
