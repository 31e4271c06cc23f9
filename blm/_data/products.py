"""Users' rows times coefficients, without a whole copy of the rows."""

from typing import Any

import numpy as np

from blm._backend.blas import dot
from blm._common.typing import Array
from blm._core import SparseRows
from blm._data.frames import Columns
from blm._data.sparse import to_scipy

#: Values that are converted to float64 at a time, which keeps them in cache;
_BLOCK = 2**17
#: but enough rows to pay for slicing each column of a frame.
_LEAST_ROWS = 2048


def product(arrays: tuple[Any, ...], slopes: Array) -> Array:
    """Return ``slopes @ X.T``, (A, m), where X is ``arrays`` side by side, as `Data` holds them."""
    first, (count, p) = arrays[0], slopes.shape
    if isinstance(first, SparseRows):
        return dot(to_scipy(first), slopes.T).T
    if len(arrays) == 1 and first.dtype == np.float64 and first.flags.forc:
        return dot(slopes, first.reshape(len(first), p).T)
    values = np.empty((count, len(first)))
    # With many sets of slopes BLAS wakes its threads for each block, so blocks are then larger.
    step = max(_BLOCK * min(count, 32) // max(p, 1), _LEAST_ROWS if len(arrays) > 1 else 1)
    for start in range(0, len(first), step):
        rows = slice(start, start + step)
        block = Columns(tuple([array[rows] for array in arrays]), None).matrix()
        dot(slopes, block.astype(np.float64, copy=len(arrays) == 1).T, out=values[:, rows])
    return values
