"""Checked rows, for the methods that work on rows and not on a triangle."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use

from blm._backend.memory import check_memory
from blm._backend.threads import run_ranges
from blm._common.typing import Array, Matrix
from blm._core import copy_columns
from blm._data.arrays import as_columns
from blm._data.data import Data
from blm._data.sparse import is_sparse, to_scipy

T = TypeVar("T")

#: With fewer columns than this, a triangle is cheap however few the rows.
WIDE_COLUMNS = 256
#: The time of a pass that reads or copies the columns, in multiply-adds for each value.
READ_COST, COPY_COST = 4, 16


class KeptRows(NamedTuple):
    """The rows that count, in float64.

    Attributes
    ----------
    X : array of shape (n, p), in Fortran order, or CSC array
    Y : array of shape (n, k)
    weights : array of shape (n,)
        Each row's weight times its count, which is positive.
    tally : array of shape (3,)
        The rows counted, the sum of count * log(weight), and the rows dropped as missing.
    """

    X: Matrix
    Y: Array
    weights: Array
    tally: Array


def rows_are_cheaper(n: int, p: int) -> bool:
    """Return whether a fit from rows beats one from their triangle, which the core makes fast."""
    return p > n and p >= WIDE_COLUMNS


def is_wide(data: Data) -> bool:
    """Return whether the data is one design whose rows are cheaper to keep than their triangle."""
    if not rows_are_cheaper(data.n, data.p) or data.stacked or data.groups is not None:
        return False
    return data.y.ndim == 1 or (data.k > 0 and not data.responses_differ_in_rows())


def keep_rows(data: Data, *, copy: bool = True) -> KeptRows:
    """Return the rows of one design, or raise at a bad value. Its responses must share them.

    Without ``copy`` the result may share the memory of X.
    """
    (Y, _), sparse = _gather((data.y,), data.n, data.k, True), data.sparse
    if sparse is None:
        X, finite = _gather(data.X, data.n, data.p, copy)
    else:
        X, finite = to_scipy(sparse).tocsc(), False
    factors = np.ones((data.n, 2), order="F")
    for column, given in zip(factors.T, (data.weights, data.counts), strict=True):
        if given is not None:
            column[:] = given
    complete = _finite_rows(Y) & _finite_rows(factors) & (finite or _finite_rows(X))
    if (factors < 0).any():
        data.reject()
    if not complete.all() and (
        not data.drop_missing or any(np.isinf(_values(part)).any() for part in (X, Y, factors))
    ):
        data.reject()

    with np.errstate(over="ignore", invalid="ignore"):
        weights = factors[:, 0] * factors[:, 1]
        if not (kept := complete & (weights > 0)).all():
            X, Y, weights, factors = X.T[:, kept].T, Y[kept], weights[kept], factors[kept]
        precisions, counts = factors.T
        logs = 0 if data.weights is None else (counts * np.log(precisions)).sum()
        tally = np.array([counts.sum(), logs, np.count_nonzero(~complete)])
        if not np.isfinite([*tally, weights.sum()]).all():
            data.reject()
    return KeptRows(X if is_sparse(X) else np.asfortranarray(X), Y, weights, tally)


def rows_state(rows: KeptRows, *, responses: bool) -> dict[str, Any]:
    """Return the rows as a file holds them. y has two axes if it is several ``responses``."""
    X, Y, weights, tally = rows
    if not len(Y):  # an empty array in a file could claim any shape, so save a weightless row
        X, Y, weights = np.zeros((1, X.shape[1])), np.zeros((1, Y.shape[1])), np.zeros(1)
    if is_sparse(X):
        X = {"data": X.data, "indices": X.indices, "indptr": X.indptr}
    return {"X": X, "y": Y if responses else Y[:, 0], "weights": weights, "tally": tally}


def saved_rows(state: dict[str, Any]) -> KeptRows:
    """Return the rows of a `rows_state`, or raise if it is damaged."""
    X, y, weights, tally = (state[key] for key in ("X", "y", "weights", "tally"))
    if isinstance(X, dict):
        parts = X["data"], X["indices"], X["indptr"]
        X = scipy.sparse.csc_array(parts, shape=(len(y), len(X["indptr"]) - 1))
    data, tally = Data(X, y, weights), np.array(tally, np.float64)
    if data.stacked or not (data.n and data.k) or np.ndim(weights) != 1:
        raise ValueError("expected at least one row of X and y, and a weight for each")
    if tally.shape != (3,) or not np.isfinite(tally).all() or tally[0] < 0:
        raise ValueError("expected a finite tally with no negative count")
    return keep_rows(data)._replace(tally=tally)


def new_matrix(n: int, p: int) -> Array:
    """Return room for rows, if there is also room to work on them."""
    check_memory(3 * n * p, f"working copies of the {n:,} × {p:,} rows", "use fewer columns")
    return np.empty((n, p), order="F")


def _gather(arrays: tuple[Any, ...], n: int, p: int, copy: bool) -> tuple[Array, bool]:
    """Return arrays side by side, as `KeptRows` holds them, and whether every value is finite."""
    parts = list(map(as_columns, arrays))
    source = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1, out=new_matrix(n, p))
    ready = source.dtype == np.float64 and source.flags.f_contiguous and source.flags.aligned
    if ready and (len(parts) > 1 or not copy):
        finite = by_columns(lambda part: np.isfinite(part).all(), source.T, cost=READ_COST)
        return source, all(finite)
    out = new_matrix(n, p)
    return out, all(by_columns(copy_columns, source.T, out.T, cost=COPY_COST))


def by_columns(kernel: Callable[..., T], *arrays: Any, cost: float, rest: Any = ()) -> list[T]:
    """Call a kernel on the pool, with matching parts of ``arrays`` and then all of ``rest``.

    The first array is X.T, and the kernel spends ``cost`` multiply-adds on each of its values.
    """

    def run(first: int, last: int) -> T:
        return kernel(*[array[first:last] for array in arrays], *rest)

    return run_ranges(run, len(arrays[0]), cost * arrays[0].shape[1], None)


def _values(matrix: Matrix) -> Array:
    return matrix.data if is_sparse(matrix) else matrix


def _finite_rows(matrix: Matrix) -> Any:
    if is_sparse(matrix):
        bad = matrix.indices[~np.isfinite(matrix.data)]
        return np.bincount(bad, minlength=matrix.shape[0]) == 0
    return np.isfinite(matrix).all(axis=1)
