"""One interface to dense and sparse rows from which a centre is taken."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from blm._backend.blas import dot, vecdot
from blm._common.typing import Array, Indices, Matrix
from blm._data.sparse import dense, is_sparse


class ShiftedRows(NamedTuple):
    """The rows of ``matrix - outer(ones, centre)``, where ``ones`` multiplies an intercept.

    Subtracting would fill a sparse matrix in, so its centre is carried through each product. A
    dense one has lost its centre already, and has None.
    """

    matrix: Matrix
    ones: Array
    centre: Array | None

    @classmethod
    def of(cls, matrix: Matrix, ones: Array, origin: Array, offset: Array) -> "ShiftedRows":
        """Return the rows about ``origin + offset``. A dense ``matrix`` is overwritten."""
        if not ones.any():
            return cls(matrix, ones, None)
        if is_sparse(matrix):
            return cls(matrix, ones, origin + offset)
        are_ones = (ones == 1).all()
        for shift in origin, offset:  # one at a time, since their sum would lose digits
            matrix -= shift if are_ones else ones[:, None] * shift
        return cls(matrix, ones, None)

    def scaled(self, scales: Array, *, overwrite: bool = False) -> "ShiftedRows":
        """Return the rows with each column times its scale. ``overwrite`` gives these up."""
        if is_sparse(self.matrix):
            matrix = self.matrix.tocsr(copy=True)
            matrix.data *= scales[matrix.indices]
        else:
            matrix = np.multiply(self.matrix, scales, out=self.matrix if overwrite else None)
        return ShiftedRows(matrix, self.ones, None if self.centre is None else self.centre * scales)

    def mapped(self, linear: Callable[[Matrix], Array]) -> Array:
        """Return ``linear(rows)``, for a linear map of rows that may be dense or sparse."""
        values = linear(self.matrix)
        if self.centre is None:
            return values
        return values - self.ones[:, None] * linear(self.centre[None])

    def combined(self, amounts: Array) -> Array:
        """Return ``rows.T @ amounts``."""
        values = dot(self.matrix.T, amounts)
        if self.centre is None:
            return values
        return values - np.outer(self.centre, dot(self.ones, amounts))

    def squares(self) -> tuple[Array, Array]:
        """Return each row's sum of squares, and the size of the terms that cancelled in it."""
        matrix, ones, centre = self
        size = matrix.power(2).sum(axis=1) if is_sparse(matrix) else vecdot(matrix, matrix)
        if centre is None:
            return size, size
        size = size + ones**2 * dot(centre, centre)
        return size - 2 * ones * dot(matrix, centre), size

    def rows(self, which: Indices | slice) -> Array:
        """Return some rows as an array, which must not be changed."""
        values = dense(self.matrix[which])
        return values if self.centre is None else values - np.outer(self.ones[which], self.centre)

    def columns(self, which: Indices) -> Array:
        """Return some columns as a new array."""
        return self.mapped(lambda matrix: dense(matrix[:, which]))
