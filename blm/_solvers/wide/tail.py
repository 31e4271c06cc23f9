"""Ridge regression on wide rows, at a penalty of one.

The *tail* is the many columns that the prior shrinks, each scaled by its prior standard deviation.
`split.py` parts them from the *head*, the few that are solved on a triangle.
"""

import numpy as np
from scipy.linalg import blas, lapack

from blm._backend.blas import call_blas
from blm._backend.linalg import matmul
from blm._common.lazy import lazy
from blm._common.typing import Array, Matrix
from blm._solvers.wide.spectrum import GRAM_CONDITION, Spectrum
from blm._stats.row_products import WideMatrix

#: Under this condition number a solve needs no refinement.
_PLAIN_CONDITION = 1e3
#: This many columns of the products are copied and measured while they are in the cache.
_PANEL = 128


class Tail:
    """Rows B with a matrix's cross products, and a triangular L with ``L @ L.T = B @ B.T + I``.

    Where a Cholesky factor keeps enough digits, B is that matrix. Otherwise it is the matrix's
    spectrum, and L is diagonal. Arguments and results are stacks of row vectors.

    Attributes
    ----------
    rows : WideMatrix or Spectrum
        B.
    condition : float
        About how many times a solve can multiply the rounding in B's products.
    """

    def __init__(self, wide: WideMatrix) -> None:
        self.rows: WideMatrix | Spectrum = wide
        self._lower, self.condition = _cholesky(wide)
        if not self.condition <= GRAM_CONDITION:
            self.rows = spectrum = Spectrum(wide, 1.0)
            self._lower = np.diag(np.sqrt(spectrum.values + 1)).T  # in LAPACK's order
            self.condition = spectrum.largest / (spectrum.values.min(initial=np.inf) + 1)

    def log_determinant(self) -> float:
        """Return log |L|."""
        return np.log(self._lower.diagonal()).sum()

    def whiten(self, vectors: Array) -> Array:
        """Return L⁻¹v for each vector v."""
        return _divide(self._lower, vectors)

    def whitened_products(self, vectors: Matrix, *, many: bool = False) -> Array:
        """Return L⁻¹Bv for each vector v. ``many`` says that it pays to form L⁻¹B."""
        if many:
            return matmul(vectors, self._whitened_rows.T)
        return self.whiten(self.rows.project(vectors))

    @lazy
    def _whitened_rows(self) -> Array:
        return self.rows.combine(self.whiten(np.eye(len(self._lower))).T)

    def finish_solve(self, whitened: Array) -> Array:
        """Return L⁻ᵀv for each vector v."""
        return _divide(self._lower, whitened, transposed=True)

    def solve(self, vectors: Array) -> Array:
        """Return (BBᵀ + I)⁻¹v for each vector v."""
        return self.finish_solve(self.whiten(vectors))

    def ridge(self, targets: Array) -> Array:
        """Return for each target t the u that minimises ‖t - Bu‖² + ‖u‖²."""
        amounts = self.solve(targets)
        solution = self.rows.combine(amounts)
        # Going through B costs the square of its condition number, which refinement wins back.
        for _ in range(2 * int(self.condition > _PLAIN_CONDITION)):
            step = self.solve(targets - amounts - self.rows.project(solution))
            amounts += step
            solution += self.rows.combine(step)
        return solution

    def excess(self, draws: Array) -> Array:
        """Return targets t for which u - `ridge`(t) has the posterior's covariance.

        Here u is a draw from the prior, and t is L(L + I)⁻¹Bu, as in Andrews's square-root
        form of the Kalman filter.
        """
        fitted = self.rows.project(draws)
        return fitted - _divide(self._raised, fitted)

    @lazy
    def _raised(self) -> Array:
        return np.add(self._lower, np.eye(len(self._lower)), order="F")


def _cholesky(wide: WideMatrix) -> tuple[Array, float]:
    """Return L, and an estimate of the factor by which it multiplies the products' rounding."""
    if not len(wide.gram):
        return np.empty((0, 0)), 1.0
    matrix, sums = _copy_lower(wide.gram)
    norm = (1 + sums).max(initial=wide.mean_squares)
    matrix.flat[:: len(matrix) + 1] += 1
    lower, failed = call_blas(lapack.dpotrf, matrix, lower=True, overwrite_a=True, clean=False)
    if not failed and norm <= _PLAIN_CONDITION:  # a bound, since no eigenvalue is under 1
        return lower, norm
    reciprocal = 0 if failed else call_blas(lapack.dpocon, lower, norm, "L")[0]
    return lower, 1 / reciprocal if reciprocal > 0 else np.inf


def _copy_lower(gram: Array) -> tuple[Array, Array]:
    """Return a copy of a symmetric matrix's lower triangle, and the sum of each row's sizes."""
    copied, sums = np.zeros(gram.shape, order="F"), np.zeros(len(gram))
    for start in range(0, len(gram), _PANEL):
        own, below = slice(start, start + _PANEL), slice(start + _PANEL, None)
        copied[start:, own] = gram[start:, own]
        square, rest = np.abs(copied[own, own]), np.abs(copied[below, own])
        sums[own] += call_blas(blas.dsymv, 1.0, square, np.ones(len(square)), lower=True)
        sums[own] += rest.sum(axis=0)
        sums[below] += rest.sum(axis=1)
    return copied, sums


def _divide(lower: Array, vectors: Array, *, transposed: bool = False) -> Array:
    if not vectors.size:
        return vectors.copy()
    return call_blas(lapack.dtrtrs, lower, vectors.T, lower=True, trans=transposed)[0].T
