"""The eigenvectors of many rows' cross products, left as LAPACK finds them: in two factors."""

import numpy as np
from scipy.linalg import blas, eigh_tridiagonal, lapack

from blm._backend.blas import call_blas
from blm._backend.linalg import blas_for, matmul
from blm._common.typing import Array

#: Columns of workspace for LAPACK's blocked routines, and the room that they add to that.
_BLOCK, _SPARE = 64, 4160


class Eigenvectors:
    """The orthogonal U for which the rows of ``U.T @ rows`` are orthogonal.

    U is the reflections that make the cross products tridiagonal, times that matrix's eigenvectors.
    Multiplying it out would take half as long again as finding both, and a few vectors need less.

    Attributes
    ----------
    values : array of shape (len(rows),)
        The squared norms of the new rows, descending.
    condition : float
        The first of those over the last, by which rounding is multiplied.
    """

    def __init__(self, rows: Array) -> None:
        with blas_for(rows.size):
            gram = call_blas(blas.dsyrk, 1.0, rows.T, trans=True, lower=True)
            reduced, diagonal, beside, self._scales, _ = call_blas(
                lapack.dsytrd, gram, lower=True, lwork=_BLOCK * len(rows), overwrite_a=True
            )
            values, vectors = call_blas(eigh_tridiagonal, diagonal, beside, check_finite=False)
        self._reflections = np.asfortranarray(reduced[1:, :-1])
        self.values, self._vectors = values[::-1], np.asfortranarray(vectors[:, ::-1])
        self.condition = float(values[-1]) / float(values[0]) if values[0] > 0 else np.inf

    def turn(self, matrix: Array) -> Array:
        """Return ``U.T @ matrix``."""
        with blas_for(self._vectors.size):
            return matmul(self._vectors.T, self._reflect(matrix, "T"))

    def turn_back(self, matrix: Array) -> Array:
        """Return ``U @ matrix``."""
        with blas_for(self._vectors.size):
            return self._reflect(matmul(self._vectors, matrix), "N")

    def _reflect(self, matrix: Array, trans: str) -> Array:
        room = _BLOCK * matrix.shape[1] + _SPARE
        rest = call_blas(
            lapack.dormqr, "L", trans, self._reflections, self._scales, matrix[1:], room
        )[0]
        return np.vstack([matrix[:1], rest])
