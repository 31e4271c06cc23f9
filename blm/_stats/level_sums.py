"""Weighted sums of columns over the rows of each level."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from blm._backend.threads import run_ranges
from blm._common.typing import Array
from blm._core import sweep_levels

#: The time of a sweep, in multiply-adds for each value.
_SWEEP_COST = 32


def sum_by_level(
    columns: Sequence[Array] | Array,
    codes: NDArray[np.integer],
    levels: int,
    weights: Array | None,
    *,
    centres: Array | None = None,
    effects: Array | None = None,
    out: Array | None = None,
) -> tuple[Array, Array]:
    """Return the weighted sums of k columns by level, (k, levels), and their squares, (k,).

    ``codes`` is (n,), or has a line for each of several factors. Any ``centres``, (k,), and
    ``effects``, (k, levels), are subtracted first, and what is left goes to any ``out``, (k, n).
    A thread takes whole columns, so it needs only one column's sums in its cache.
    """
    places = np.ascontiguousarray(np.atleast_2d(codes), np.intc)
    sums, squares = np.zeros((len(columns), levels)), np.empty(len(columns))

    def sweep(first: int, last: int) -> None:
        for j in range(first, last):
            centre = 0 if centres is None else centres[j]
            less, left = (None if part is None else part[j] for part in (effects, out))
            squares[j] = sweep_levels(columns[j], places, weights, sums[j], centre, less, left)

    run_ranges(sweep, len(columns), _SWEEP_COST * places.shape[1], None)
    return sums, squares
