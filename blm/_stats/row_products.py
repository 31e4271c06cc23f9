"""Wide rows, centred, scaled and weighted, as a matrix that is formed only if a read needs it."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from scipy.linalg import blas

from blm._backend.blas import call_blas, dot
from blm._backend.linalg import matmul
from blm._backend.memory import check_memory
from blm._backend.range import out_of_range
from blm._backend.threads import GRAIN
from blm._common.lazy import lazy
from blm._common.typing import Array, Matrix
from blm._core import (
    add_row_products,
    centre_columns,
    dot_columns,
    row_products,
    sparse_row_products,
)
from blm._data.sparse import dense, is_sparse
from blm._stats.centring import Centred, compressed
from blm._stats.reduce import BLAS_COLUMNS
from blm._stats.rows import READ_COST, by_columns

#: Values in a dense block of columns or of functions.
BLOCK = 2**20
#: From this many rows, BLAS forms their products.
_BLAS_ROWS = min(450, BLAS_COLUMNS)
#: The columns that it takes in one call. Other threads, and an interrupt, get in between calls.
_BLAS_STEP = 1024
#: A task fills an n × n matrix of its own, which takes about this many columns to pay for.
_TASK_COLUMNS = 1024
#: Sparse columns with a larger share of their entries stored are faster as dense blocks.
_MOST_DENSITY = 0.15


def check_room_for_products(n: int) -> None:
    """Raise unless there is room to decompose ``n`` rows."""
    check_memory(6 * n * n, f"the products of {n:,} rows with each other", "use fewer rows")


class WideMatrix:
    """The matrix A whose cross products are those of the weighted, centred and scaled columns.

    Let Z, (n, p), be ``columns`` times ``scales``. A is Z with each row times the root of its
    weight. If ``centred``, a Householder reflection then gathers the weighted mean into the first
    row, which is left out. So A has r = n - 1 rows, and a sparse Z is centred without being filled
    in. `coordinates` does the same to any other vector, such as y.

    Attributes
    ----------
    gram : array of shape (r, r)
        ``A @ A.T``, on its lower triangle alone.
    mean_squares : float
        The squares of the mean that a sparse Z still holds, which add to the rounding in ``gram``.
    """

    def __init__(self, columns: Centred, scales: Array, weights: Array, centred: bool) -> None:
        self.n = len(weights)
        check_room_for_products(self.n)
        self._columns, self._scales, self._first = columns, scales, int(centred)
        self._sparse, self._roots = is_sparse(columns.source), np.sqrt(weights)
        self._mirror = np.zeros(self.n)  # the reflection is I - outer(mirror, mirror)
        self.gram, self.mean_squares = np.zeros((0, 0)), 0.0
        if not self.n:
            return

        with np.errstate(over="ignore", invalid="ignore"):
            gram = np.asfortranarray(self._row_products().T)
            if (weights != 1).any():
                gram *= self._roots
                gram *= self._roots[:, None]
            if not gram.trace() < 1e300:  # which leaves room for the sums in a reflection
                raise out_of_range("overflow")
        if centred:
            mean = self._roots / np.sqrt(weights.sum())
            self._mirror = mirror = (mean + np.eye(1, self.n)[0]) / np.sqrt(1 + mean[0])
            along = call_blas(blas.dsymv, 1.0, gram, mirror, lower=True)
            along -= dot(along, mirror) / 2 * mirror
            gram = call_blas(blas.dsyr2, -1.0, mirror, along, lower=True, a=gram, overwrite_a=True)
            self.mean_squares = gram[0, 0]
        self.gram = gram[self._first :, self._first :]

    @lazy
    def _matrix(self) -> Matrix:
        return self._columns.scaled(self._scales)

    @property
    def _parts(self) -> tuple[Array, Array, Array, Array]:
        """A dense Z, as the core reads it."""
        return self._columns.source.T, self._columns.origin, self._columns.offset, self._scales

    def _row_products(self) -> Array:
        """Return ``Z @ Z.T``, on its upper triangle alone."""
        if not self._sparse:
            return _dense_products(*self._parts)
        if self._matrix.nnz <= _MOST_DENSITY * self.n * len(self._scales):
            return sparse_row_products(*compressed(self._matrix), self.n)
        total = np.zeros((self.n, self.n))
        for block in self._blocks():
            zeros = np.zeros(len(block))
            total += _dense_products(block, zeros, zeros, zeros + 1)
        return total

    def _blocks(self) -> Iterator[Array]:
        """Yield the rows of Z.T in dense blocks. Those that store nothing are left out."""
        columns, step = self._matrix.T, max(4 * self.n, BLOCK // (4 * self.n))
        if self._sparse:
            columns = columns[np.diff(columns.indptr) > 0]
        for start in range(0, columns.shape[0], step):
            yield dense(columns[start : start + step])

    def _reflect(self, values: Array) -> Array:
        """Reflect vectors in place."""
        along = np.einsum("...j,j->...", values, self._mirror)
        values -= np.multiply(along[..., None], self._mirror, out=np.empty_like(values))
        return values

    def coordinates(self, values: Array) -> Array:
        """Return the coordinates, (..., r), of vectors that have a value for each row, (..., n)."""
        return self._reflect(values * self._roots)[..., self._first :]

    def project(self, vectors: Matrix) -> Array:
        """Return ``vectors @ A.T``."""
        return self.coordinates(dense(matmul(vectors, self._matrix.T)))

    def combine(self, amounts: Array) -> Array:
        """Return ``amounts @ A``."""
        padded = np.zeros((len(amounts), self.n))
        padded[:, self._first :] = amounts
        values = self._reflect(padded) * self._roots
        if self._sparse or len(values) != 1 or not self.n:
            return matmul(values, self._matrix)
        out = np.empty(len(self._scales))  # the means of one response need no copy of Z
        by_columns(dot_columns, *self._parts, out, cost=READ_COST, rest=[values[0]])
        return out[None]

    def root(self) -> Array:
        """Return a matrix R, (n, r), whose ``R.T @ R`` is `gram`, without forming that."""
        triangle = np.zeros((self.n, self.n))
        for block in self._blocks():
            triangle = call_blas(np.linalg.qr, np.vstack([triangle, block]), "r")
        return self.coordinates(triangle)


def _dense_products(columns: Array, origin: Array, offset: Array, scales: Array) -> Array:
    parts, n = (columns, origin, offset, scales), columns.shape[1]
    if n < _BLAS_ROWS:
        cost = min((n + 40) / 2, GRAIN / (_TASK_COLUMNS * n))
        return reduce(np.add, by_columns(row_products, *parts, cost=cost))
    total, room = np.zeros((n, n)), np.empty((min(_BLAS_STEP, len(columns)), n))
    for start in range(0, len(columns), _BLAS_STEP):
        own, block = slice(start, start + _BLAS_STEP), room[: len(columns) - start]
        centre_columns(columns[own], origin[own], offset[own], scales[own], block)
        call_blas(add_row_products, block, total)
    return total
