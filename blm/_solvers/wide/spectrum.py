"""The singular values of wide data, which serve every penalty."""

import numpy as np

from blm._backend.blas import call_blas
from blm._backend.linalg import EPSILON, eigh, matmul
from blm._common.typing import Array, Matrix
from blm._stats.row_products import WideMatrix

#: The Gram matrix squares the condition number. Up to this, it keeps about ten digits.
GRAM_CONDITION = 1e6


class Spectrum:
    """A `WideMatrix` turned so that its rows are orthogonal. It has the same methods.

    Parameters
    ----------
    matrix : WideMatrix
    least_penalty : float
        The least number that will be added to `values`. Smaller ones need less accuracy.

    Attributes
    ----------
    values : array of shape (r,)
        The squared norms of the rows.
    largest : float
        The scale of the rounding in products with the matrix.
    """

    def __init__(self, matrix: WideMatrix, least_penalty: float) -> None:
        values, vectors = eigh(matrix.gram)
        self.largest = values.max(initial=matrix.mean_squares)
        seen = np.ones(len(values), bool)
        if self.largest / GRAM_CONDITION > values.min(initial=np.inf) + least_penalty:
            _, singular, transposed = call_blas(np.linalg.svd, matrix.root())
            seen = singular > 4 * EPSILON * np.sqrt(matrix.n) * np.sqrt(self.largest)
            values, vectors = singular**2, transposed.T
        # Repeated rows leave directions that hold only rounding, which must not be fitted.
        self.values: Array = np.maximum(values, 0) * seen
        self._matrix, self._vectors, self._seen = matrix, vectors, seen

    def coordinates(self, values: Array) -> Array:
        return matmul(self._matrix.coordinates(values), self._vectors)

    def project(self, vectors: Matrix) -> Array:
        return matmul(self._matrix.project(vectors), self._vectors) * self._seen

    def combine(self, amounts: Array) -> Array:
        return self._matrix.combine(matmul(amounts * self._seen, self._vectors.T))
