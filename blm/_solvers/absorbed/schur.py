"""The normal equations of the smaller factors' levels, once the largest factor is eliminated."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use
import scipy.linalg

from blm._backend.blas import call_blas, dot
from blm._backend.linalg import blas_for
from blm._backend.memory import check_memory
from blm._backend.threads import GRAIN, even_share, run_tasks
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Matrix
from blm._core import square_table, square_times

#: Up to this many levels are solved for directly.
_MOST_DIRECT = 1500
#: The most values in the partial sums of all the threads' tasks.
_MOST_PARTIAL = 2**22
#: Well-connected levels converge within this many steps. The others get a sparse factor.
_QUICK_STEPS = 150
#: The most values in the matrix or its band, for a sparse factor to be tried.
_MOST_FILL = 10**8
#: The share of a column's length that may be left unabsorbed.
_TOLERANCE = 1e-13
#: The share of the diagonal that is added so that a matrix with redundant levels can be factored.
_NUDGE = 1e-13


class Schur:
    """The matrix S = Z'WZ - B'T⁻¹B, where B = D'WZ and T = D'WD is diagonal.

    D and Z are the sparse dummies of the largest factor and of the others, and W is the weights.

    Attributes
    ----------
    cross : sparse array of shape (levels of D, levels of Z)
        B. The other arguments are the diagonal of T, and the sparse Z'WZ.
    """

    def __init__(self, largest: Array, cross: Matrix, gram: Matrix) -> None:
        self._largest, self.cross, self._gram = largest, cross, gram
        self.size, self._totals = gram.shape[0], gram.diagonal()
        self._lines = cross.indices.astype(np.intc, copy=False), cross.indptr.astype(np.intp)
        self._is_direct, self._is_slow = self.size <= _MOST_DIRECT, False

    @lazy
    def shares(self) -> Matrix:
        """T⁻¹B, the mean row of Z in each level of D."""
        shares = self.cross.copy()
        shares.data /= self._largest.repeat(np.diff(shares.indptr))
        return shares

    def _subtract(self, out: Array, kernel: Callable[..., Array], last: Any, cost: float) -> Array:
        """Take from ``out`` what a kernel sums over the lines of B, at ``cost`` multiply-adds."""
        (indices, indptr), height = self._lines, len(self._largest)
        count = even_share(int(min(cost / max(GRAIN, 64 * out.size), _MOST_PARTIAL / out.size)))

        def task(i: int) -> Array:
            start, stop = height * i // count, height * (i + 1) // count
            bounds, totals = indptr[start : stop + 1], self._largest[start:stop]
            return kernel(self.cross.data, indices, bounds, totals, last)

        for part in run_tasks(task, count, None):
            out -= part
        return out

    def _dense(self, nudge: float = 0.0) -> Array:
        cost = 2.0 * (np.diff(self._lines[1]) ** 2).sum()
        matrix = self._subtract(self._gram.toarray(), square_table, self.size, cost)
        matrix.flat[:: self.size + 1] += nudge * self._totals
        return matrix

    def independent(self) -> Indices:
        """Return a largest set of levels whose dummies are independent, given those of D."""
        roots = np.sqrt(self._totals)
        scaled = self._dense() / roots / roots[:, None]
        if not scaled.max(initial=0) > 1e-10:  # LAPACK takes any positive first pivot
            return np.empty(0, np.intp)
        _, order, rank, _ = call_blas(scipy.linalg.lapack.dpstrf, scaled, 1e-10, cost=self.size**3)
        return np.sort(order[:rank] - 1)

    @lazy
    def _cholesky(self) -> tuple[Array, bool]:
        check_memory(
            3 * self.size**2,
            f"the covariance of {self.size:,} absorbed levels",
            "predict fewer rows at a time; loo and log_evidence need all of it",
        )
        matrix = self._dense(0 if self._is_direct else _NUDGE)
        try:
            return call_blas(scipy.linalg.cho_factor, matrix, cost=self.size**3)
        except np.linalg.LinAlgError:
            raise _barely_connected() from None

    @lazy
    def _inverse(self) -> Array:
        inverse = call_blas(scipy.linalg.lapack.dpotri, self._cholesky[0])[0].T
        for i in range(self.size):  # only one half has been filled
            inverse[i, i:] = inverse[i:, i]
        return inverse

    def log_determinant(self) -> float:
        """Return log det S."""
        return 2 * float(np.log(self._cholesky[0].diagonal()).sum())

    def times_inverse(self, rows: Matrix, total: int) -> Array:
        """Return ``rows @ S⁻¹``, for some sparse rows among the ``total`` that will be asked."""
        if self._inverts_for(total):
            return dot(rows, self._inverse)
        right = rows.T.toarray()
        return self.solve(right, (right**2 / self._totals[:, None]).sum(axis=0)).T

    def _inverts_for(self, total: int) -> bool:
        return self._is_direct or 20 * total > self.size

    def quadratic_forms(self, rows: Matrix, total: int) -> Array:
        """Return the diagonal of ``rows @ S⁻¹ @ rows.T``, with the arguments of `times_inverse`."""
        counts = np.diff(rows.indptr)
        if not self._inverts_for(total) or 30 * counts.max() > self.size:
            return rows.multiply(self.times_inverse(rows, total)).sum(axis=1)
        # Rows with few entries, padded to one length, need only those entries of the inverse.
        is_entry = np.arange(counts.max()) < counts[:, None]
        places, values = np.zeros(is_entry.shape, np.intp), np.zeros(is_entry.shape)
        places[is_entry], values[is_entry] = rows.indices, rows.data
        forms = np.zeros(len(counts))
        for place, value in zip(places.T, values.T, strict=True):
            forms += value * (self._inverse[place[:, None], places] * values).sum(axis=1)
        return forms

    def solve(self, right: Array, squares: Array) -> Array:
        """Return ``S⁻¹ @ right``, for columns of data that have these sums of ``squares``."""
        if self._is_direct:
            cost = self.size * right.size
            return call_blas(scipy.linalg.cho_solve, self._cholesky, right, cost=cost)
        with blas_for(self.size, share=0.1):  # it only takes products of two vectors
            return np.column_stack(list(map(self._iterate, right.T, squares)))

    def _iterate(self, right: Array, squares: float) -> Array:
        """Run conjugate gradients on the levels scaled to unit weight, without forming S."""
        iterative, roots, shape = scipy.sparse.linalg, np.sqrt(self._totals), (self.size, self.size)

        def times(x: Array) -> Array:
            x = x / roots
            return self._subtract(dot(self._gram, x), square_times, x, 16 * self.cross.nnz) / roots

        def run(precondition: object, start: Array, steps: int) -> tuple[Array, int]:
            return iterative.cg(  # which `call_blas` guards below
                iterative.LinearOperator(shape, times, dtype=float),
                right / roots,
                start,
                rtol=0,
                atol=_TOLERANCE * squares**0.5,
                maxiter=steps,
                M=iterative.LinearOperator(shape, precondition, dtype=float),
            )

        found, failed = np.zeros(self.size), True
        if not self._is_slow:
            found, failed = call_blas(run, self._divide, found, _QUICK_STEPS)
        if failed:
            factor, self._is_slow = self._sparse_factor, True
            better = self._divide if factor is None else lambda x: factor.solve(x * roots) * roots
            found, failed = call_blas(run, better, found, 20 * self.size)
        if failed:
            raise _barely_connected()
        return found / roots

    @lazy
    def _diagonal(self) -> Array:
        squares = np.bincount(self.cross.indices, self.cross.data * self.shares.data, self.size)
        return np.maximum(1 - squares / self._totals, 1e-10)

    def _divide(self, x: Array) -> Array:
        return x / self._diagonal

    @lazy
    def _sparse_factor(self) -> "scipy.sparse.linalg.SuperLU | None":
        """Levels that are poorly connected lie in a narrow band, so their factor stays sparse."""
        if (np.diff(self.cross.indptr).astype(float) ** 2).sum() > _MOST_FILL:
            return None
        extra = scipy.sparse.diags_array(_NUDGE * self._totals)
        matrix = (self._gram + extra - dot(self.cross.T, self.shares)).tocsr()
        order = scipy.sparse.csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
        banded = matrix[order][:, order]
        widths = np.arange(self.size) - np.minimum.reduceat(banded.indices, banded.indptr[:-1])
        if widths.sum() > _MOST_FILL / 10:
            return None
        factor, options = scipy.sparse.linalg.splu, {"SymmetricMode": True}
        return call_blas(factor, matrix.tocsc(), "MMD_AT_PLUS_A", 0, options=options)


def _barely_connected() -> ValueError:
    return ValueError(
        "the absorbed levels are linked by too little weight to be told apart in float64; make the "
        "weights less unequal, or absorb fewer factors"
    )
