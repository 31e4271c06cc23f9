"""The singular values of wide data, which serve every penalty."""

import numpy as np

from blm._backend.blas import call_blas
from blm._backend.linalg import EPSILON, eigh, matmul
from blm._common.typing import Array, Matrix
from blm._stats.row_products import Design

#: The Gram matrix squares the condition number. Up to this, it keeps about ten digits.
GRAM_CONDITION = 1e6


class Spectrum:
    """A `Design` turned so that its rows are orthogonal. It multiplies as a design does.

    Parameters
    ----------
    design : Design
    least_penalty : float
        The least number that will be added to `values`. Smaller ones need less accuracy.

    Attributes
    ----------
    values : array of shape (r,)
        The squared norms of the rows.
    largest : float
        The scale of the rounding in products with the design.
    """

    def __init__(self, design: Design, least_penalty: float) -> None:
        values, vectors = eigh(design.gram)
        self.largest = values.max(initial=design.mean_squares)
        seen = np.ones(len(values), bool)
        if self.largest / GRAM_CONDITION > values.min(initial=np.inf) + least_penalty:
            _, singular, transposed = call_blas(np.linalg.svd, design.root())
            seen = singular > 4 * EPSILON * np.sqrt(design.n) * np.sqrt(self.largest)
            values, vectors = singular**2, transposed.T
        # Repeated rows leave directions that hold only rounding, which must not be fitted.
        self.values: Array = np.maximum(values, 0) * seen
        self._design, self._vectors, self._seen = design, vectors, seen

    def coordinates(self, values: Array) -> Array:
        return matmul(self._design.coordinates(values), self._vectors)

    def project(self, vectors: Matrix) -> Array:
        return matmul(self._design.project(vectors), self._vectors) * self._seen

    def combine(self, amounts: Array) -> Array:
        return self._design.combine(matmul(amounts * self._seen, self._vectors.T))
