"""Which responses lack the same rows, and so can share the work on X."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.threads import run_ranges
from blm._common.typing import Indices
from blm._core import gather_columns, hash_gaps

#: Reading a value takes about as long as this many multiply-adds.
_READ_COST = 8
#: Scattered columns are copied together if they hold at most this many values.
MOST_GATHERED = 2**20


def gap_keys(y: NDArray[Any], workers: int | None) -> NDArray[np.uint64]:
    """Return a hash of the rows in which each column has a NaN. It is zero if there are none."""
    keys = np.zeros(y.shape[1], np.uint64)
    if y.dtype in (np.float64, np.float32) and y.flags.aligned:
        # In few and broad panels, since memory is read fastest in long runs.
        width = 2048 if y.strides[1] == y.itemsize else 1

        def hash_panels(first: int, last: int) -> None:
            hash_gaps(y, keys, first * width, min(last * width, len(keys)))

        run_ranges(hash_panels, -(-len(keys) // width), _READ_COST * len(y) * width, workers)
    elif y.dtype.kind == "f":
        for j in range(len(keys)):
            hash_gaps(y[:, j, None].astype(np.float64), keys[j : j + 1], 0, 1)
    return keys


def sort_by_gaps(keys: NDArray[np.uint64], fewest: int) -> tuple[list[Indices], Indices]:
    """Return each set of at least ``fewest`` responses with the same gaps, and then the others."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    bounds = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    sizes = np.diff(bounds)
    sets = [order[bounds[i] : bounds[i + 1]] for i in np.flatnonzero(sizes >= fewest)]
    return sets, np.sort(order[np.repeat(sizes < fewest, sizes)])


def columns_at(y: NDArray[Any], positions: Indices) -> tuple[NDArray[Any], ...]:
    """Return some columns, whose positions rise, as arrays to be read side by side."""
    breaks = np.flatnonzero(np.diff(positions) > 1) + 1
    if 16 * len(breaks) > len(positions) and len(y) * len(positions) <= MOST_GATHERED:
        return (gathered(y, positions),)
    firsts, lasts = positions[np.append(0, breaks)], positions[np.append(breaks - 1, -1)]
    return tuple(y[:, first : last + 1] for first, last in zip(firsts, lasts, strict=True))


def gathered(y: NDArray[Any], positions: Indices) -> NDArray[Any]:
    """Return a copy of some columns."""
    is_plain = y.dtype == np.float64 and y.flags.c_contiguous and y.flags.aligned
    return gather_columns(y, positions) if is_plain else y[:, positions]
