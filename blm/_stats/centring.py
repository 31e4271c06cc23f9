"""Columns about their means, and scaled. Sparse ones stay sparse."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use

from blm._backend.blas import dot
from blm._backend.linalg import EPSILON
from blm._backend.range import check_underflow, out_of_range
from blm._common.typing import Array, Indices, Matrix
from blm._core import centre_columns, columns_of_entries, measure_columns, measure_sparse
from blm._data.shifted import ShiftedRows
from blm._data.sparse import is_sparse
from blm._stats.rows import COPY_COST, READ_COST, KeptRows, by_columns


class Centred(NamedTuple):
    """Columns and their weighted means, which are ``origin + offset``.

    A dense ``source`` is the columns themselves, in Fortran order. A sparse one has lost
    ``origin``, which is zero in the columns that are mostly zero, and never loses ``offset``.
    ``squares`` holds each column's weighted sum of squares about its mean.
    """

    source: Matrix
    origin: Array
    offset: Array
    squares: Array

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    def take(self, which: Indices) -> "Centred":
        """Return some of the columns."""
        source = self.source.T[which].T
        return Centred(source, self.origin[which], self.offset[which], self.squares[which])

    def scaled(self, scales: Array | None = None, *, overwrite: bool = False) -> Matrix:
        """Return the columns centred and times a scale each: a new matrix, unless ``overwrite``."""
        source, origin, offset, _ = self
        scales = np.ones(len(origin)) if scales is None else scales
        if is_sparse(source):
            values = scales.take(columns_of_entries(np.asarray(source.indptr, np.intp)))
            with np.errstate(over="ignore"):
                values *= source.data
            return scipy.sparse.csc_array((values, source.indices, source.indptr), source.shape)
        out = source if overwrite else np.empty(source.shape, order="F")
        by_columns(centre_columns, source.T, origin, offset, scales, out.T, cost=COPY_COST)
        return out

    def shifted(self, scales: Array) -> ShiftedRows:
        """Return `scaled`, with the offset that a sparse matrix has yet to lose."""
        centre = self.offset * scales if is_sparse(self.source) else None
        return ShiftedRows(self.scaled(scales), np.ones(self.source.shape[0]), centre)


def compressed(matrix: Any) -> tuple[Array, Indices, Indices]:
    """Return the values, rows and starts of a CSC array, as the core reads them."""
    return matrix.data, np.asarray(matrix.indices, np.intp), np.asarray(matrix.indptr, np.intp)


def centre(matrix: Matrix, weights: Array, intercept: bool = True) -> Centred:
    """Return the columns about their means, or about zero without ``intercept``."""
    (n, p), sparse = matrix.shape, is_sparse(matrix)
    matrix = matrix.tocsc() if sparse else np.asfortranarray(matrix)
    origin, offset, squares = np.zeros((3, p))
    if not (n and p):
        return Centred(matrix, origin, offset, squares)
    # Shifting by a row first keeps the digits of a large offset, and zeroes a constant.
    anchor, shares = weights.argmax(), weights / weights.sum() * intercept
    if not sparse:
        if intercept:
            origin[:] = matrix[anchor]
        arrays = matrix.T, origin, offset, squares
        by_columns(measure_columns, *arrays, cost=READ_COST, rest=(shares, weights))
        return Centred(matrix, origin, offset, squares)
    # Only a column that is mostly filled can have a mean that dwarfs its variation.
    if intercept and (filled := np.diff(matrix.indptr) > n // 2).any():
        origin = matrix[[anchor]].toarray()[0] * filled
        ones, shifts = (scipy.sparse.csc_array(a) for a in (np.ones((n, 1)), origin[None]))
        with np.errstate(over="ignore"):
            matrix = matrix - dot(ones, shifts)
    return Centred(matrix, origin, *measure_sparse(*compressed(matrix), shares, weights))


def centre_rows(rows: KeptRows, intercept: bool) -> tuple[Centred, Centred]:
    """Return X and Y as `centre` does, or raise if their squares overflow."""
    columns, responses = (centre(part, rows.weights, intercept) for part in (rows.X, rows.Y))
    if not (np.isfinite(columns.squares).all() and np.isfinite(responses.squares).all()):
        raise out_of_range("overflow")
    return columns, responses


def column_variances(columns: Centred, weight: float, n: float) -> Array:
    """Return the variances that standardise the columns: 1 for a column that has none."""
    squares = columns.squares
    check_underflow(squares)
    return np.where(
        np.sqrt(squares) > np.sqrt(weight) * EPSILON * abs(columns.mean), squares / n, 1
    )
