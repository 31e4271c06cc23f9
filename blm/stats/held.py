"""Checked rows in memory of their own, for the methods that work on rows and not on a triangle."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use

from blm._memory import check_memory
from blm._typing import Array, Matrix
from blm.inputs.arrays import as_columns
from blm.inputs.data import Data
from blm.inputs.sparse import is_sparse, to_scipy

#: With fewer columns than this, a triangle is cheap however few the rows.
WIDE_COLUMNS = 256


class HeldRows(NamedTuple):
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
    return p > 2 * n and p >= WIDE_COLUMNS


def is_wide(data: Data) -> bool:
    """Return whether the data is one design whose rows are cheaper to keep than their triangle."""
    if not rows_are_cheaper(data.n, data.p) or data.stacked or data.groups is not None:
        return False
    return data.y.ndim == 1 or (data.k > 0 and not data.responses_differ_in_rows())


def hold(data: Data) -> HeldRows:
    """Return the rows of one design, or raise at a bad value. Its responses must share them."""
    Y, sparse = _copy_columns((data.y,), data.n, data.k), data.sparse
    X = _copy_columns(data.X, data.n, data.p) if sparse is None else to_scipy(sparse).tocsc()
    factors = np.ones((data.n, 2))
    for column, given in zip(factors.T, (data.weights, data.counts), strict=True):
        if given is not None:
            column[:] = given
    complete = _finite_rows(X) & _finite_rows(Y) & _finite_rows(factors)
    if (factors < 0).any():
        data.reject()
    if not complete.all() and (
        not data.drop_missing or any(np.isinf(_values(part)).any() for part in (X, Y, factors))
    ):
        data.reject()

    with np.errstate(over="ignore", invalid="ignore"):
        weights = factors.prod(axis=1)
        if not (kept := complete & (weights > 0)).all():
            X, Y, weights, factors = X.T[:, kept].T, Y[kept], weights[kept], factors[kept]
        precisions, counts = factors.T
        tally = np.array([counts.sum(), (counts * np.log(precisions)).sum(), (~complete).sum()])
        if not np.isfinite([*tally, weights.sum()]).all():
            data.reject()
    return HeldRows(X if is_sparse(X) else np.asfortranarray(X), Y, weights, tally)


def rows_state(rows: HeldRows, *, responses: bool) -> dict[str, Any]:
    """Return the rows as a file holds them. y has two axes if it is several ``responses``."""
    X, Y, weights, tally = rows
    if not len(Y):  # a row of no weight, so that bytes back the shapes
        X, Y, weights = np.zeros((1, X.shape[1])), np.zeros((1, Y.shape[1])), np.zeros(1)
    if is_sparse(X):
        X = {"data": X.data, "indices": X.indices, "indptr": X.indptr}
    return {"X": X, "y": Y if responses else Y[:, 0], "weights": weights, "tally": tally}


def saved_rows(state: dict[str, Any]) -> HeldRows:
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
    return hold(data)._replace(tally=tally)


def new_matrix(n: int, p: int) -> Array:
    """Return room for rows, if there is also room to work on them."""
    check_memory(3 * n * p, f"working copies of the {n:,} × {p:,} rows", "use fewer columns")
    return np.empty((n, p), order="F")


def _copy_columns(arrays: tuple[Any, ...], n: int, p: int) -> Array:
    parts = list(map(as_columns, arrays))
    return np.concatenate(parts, axis=1, out=new_matrix(n, p))


def _values(matrix: Matrix) -> Array:
    return matrix.data if is_sparse(matrix) else matrix


def _finite_rows(matrix: Matrix) -> Any:
    if is_sparse(matrix):
        bad = matrix.indices[~np.isfinite(matrix.data)]
        return np.bincount(bad, minlength=matrix.shape[0]) == 0
    return np.isfinite(matrix).all(axis=1)
