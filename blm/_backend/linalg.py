"""Dense products and factorisations, and the sizes that count as rounding."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg
from threadpoolctl import ThreadpoolController

from blm._backend.blas import call_blas, dot, report_overflow
from blm._backend.threads import is_only_thread
from blm._common.typing import Array, Matrix
from blm._core import sum_limits

EPSILON = float(np.finfo(np.float64).eps)
#: What others leave of a column is rounding if it has under this share of the uncentred squares.
ROUNDING_SHARE = sum_limits()["rounding_share"]
#: Values in a matrix from which BLAS may start its threads, and from which they repay that.
_LEAST_THREADED, _WORTH_THREADS = 1024, 200_000
#: SciPy shares the core's BLAS, but holds the GIL. From this order that would stall other threads
#: for too long, so NumPy, which releases it, is used.
_LONG_DECOMPOSITION = 800


def rounding_floor(squares: Array, weight: float, mean: Array) -> Array:
    """Return the squares that rounding can leave of columns with these squares about ``mean``."""
    return ROUNDING_SHARE * (squares + weight * mean**2)


@contextmanager
def blas_for(values: int, share: float = 1.0) -> Iterator[None]:
    """Hold BLAS to one thread while it works on matrices of this many values, if they are small.

    Its threads would gain little on those, and would then spin for so long that they slow ours.
    ``share`` is how much of such a matrix a typical call works on.

    The limit is the whole process's. Another thread could take it for the usual one, and restore
    it for good after a limit of its own, so beside other threads BLAS is left as it is.
    """
    holds = (
        _LEAST_THREADED <= values < _WORTH_THREADS / share
        and is_only_thread()
        and any(library.num_threads != 1 for library in _blas_libraries().lib_controllers)
    )
    with _blas_libraries().limit(limits=1) if holds else nullcontext():
        yield


@cache
def _blas_libraries() -> Any:
    # Before threadpoolctl 3.7 this deadlocks with a thread that imports, so it needs to run alone.
    return ThreadpoolController().select(user_api="blas")


def matmul(first: Matrix, second: Matrix) -> Matrix:
    """Return ``first @ second`` by the core's BLAS, since NumPy's threads would compete with it."""
    are_dense = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    if not are_dense or (cost := first.size * second.shape[1]) < 8 * _LEAST_THREADED:
        return dot(first, second)
    # BLAS reads Fortran order, in which the product's transpose is second.T @ first.T.
    a, b = (m if m.flags.f_contiguous else m.T for m in (second, first))
    blas, flip_a, flip_b = scipy.linalg.blas, a is second, b is first
    if len(first) == 1:  # where dgemm would spend longer packing than multiplying
        result = call_blas(blas.dgemv, 1.0, a, first[0], trans=flip_a, cost=cost)[None]
    else:
        result = call_blas(blas.dgemm, 1.0, a, b, trans_a=flip_a, trans_b=flip_b, cost=cost).T
    report_overflow(result, first, second)
    return result


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors of a finite matrix, given its lower triangle."""
    if len(matrix) >= _LONG_DECOMPOSITION:
        return call_blas(np.linalg.eigh, matrix)
    return call_blas(scipy.linalg.eigh, matrix, driver="evd", check_finite=False)


def graded_rows(rows: Array) -> Array:
    """Return rows with the same cross products, each free of the larger columns before it.

    Otherwise a column of large scale is in every row, and its rounding swamps the others.
    """
    triangle, order = call_blas(scipy.linalg.qr, rows, mode="r", pivoting=True)
    return triangle[:, np.argsort(order)]


def semidefinite_parts(matrix: Array, name: str) -> tuple[Array, Array, Array]:
    """Return (scales, values, vectors) with ``matrix = S @ V @ diag(values) @ V.T @ S``.

    Scaling to a unit diagonal first makes the rank independent of units. Eigenvalues within
    rounding of zero are zero. Raises unless the matrix is symmetric and positive semi-definite.
    """
    diagonal = np.diag(matrix)
    if (diagonal < 0).any():
        raise ValueError(
            f"{name} must be positive semi-definite; got {diagonal.min()} on the diagonal"
        )
    scales = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    unit = matrix / scales / scales[:, None]
    asymmetry = np.abs(unit - unit.T)
    if asymmetry.max(initial=0) > np.sqrt(EPSILON):
        i, j = np.unravel_index(asymmetry.argmax(), unit.shape)
        raise ValueError(
            f"{name} must be symmetric; got {matrix[i, j]} at row {i}, column {j} "
            f"and {matrix[j, i]} opposite"
        )
    values, vectors = eigh((unit + unit.T) / 2)
    rounding = 4 * len(unit) * EPSILON * values.max(initial=0)
    if values.min(initial=0) < -100 * rounding or matrix[diagonal == 0].any():
        raise ValueError(
            f"{name} must be positive semi-definite; it has a negative eigenvalue, "
            f"{values[0]:.3g} after scaling to a unit diagonal"
        )
    return scales, np.where(values > rounding, values, 0), vectors
