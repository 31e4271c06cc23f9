"""Telling a few rows, repeated, from many rows without noise. Both are fitted exactly."""

import numpy as np
import scipy.linalg

from blm._backend.blas import call_blas, dot, vecdot
from blm._common.typing import Array
from blm._solvers.repeats import ROWS_TO_PROVE

#: A residual this many times its rounding is no exact fit, however much the columns cancel.
_CLEARLY_INEXACT = 1e6


def rows_to_count(factor: Array, rounding: Array, n: float, intercept: bool) -> float:
    """Return ``n``, or the rank of the rows if they may be only that many, repeated.

    ``factor`` has the cross products of ``[X y]``, and ``rounding`` the squares that rounding can
    leave in each of its columns.
    """
    p = factor.shape[1] - 1
    scaled = factor / np.sqrt(np.where(rounding > 0, rounding, np.inf))
    if p == 0 or (abs(scaled[-1, p]) > _CLEARLY_INEXACT and not scaled[-1, :p].any()):
        return n
    basis, triangle, _ = call_blas(scipy.linalg.qr, scaled[:, :p], mode="economic", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > 1)
    if rank == 0 or n <= rank + intercept:
        return n
    # The surplus columns and y are regressed on the independent ones.
    along = np.c_[triangle[:rank, rank:], dot(scaled[:, p], basis[:, :rank])]
    inverse = call_blas(np.linalg.inv, triangle[:rank, :rank])
    slopes, residual = dot(inverse, along), scaled[:, p] - dot(basis[:, :rank], along[:, -1])
    floors = 1 + vecdot(slopes.T, slopes.T)  # each inherits the rounding of those that it uses
    if vecdot(residual, residual) > floors[-1]:
        return n
    used = np.count_nonzero(slopes**2 > np.outer(vecdot(inverse, inverse), floors), axis=0)
    # Few distinct rows make every surplus column depend on many others, as copies and sums do not.
    is_dense = used > max(rank / 2, 3)
    looks_repeated = is_dense[-1] and np.count_nonzero(is_dense[:-1]) > 1
    # Repeats of noisy rows would need all of the independent columns for an exact fit.
    may_be_repeated = n < ROWS_TO_PROVE * (rank + intercept) and (rank < p or used[-1] == rank)
    return float(rank + intercept) if looks_repeated or may_be_repeated else n
