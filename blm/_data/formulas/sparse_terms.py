"""The columns of a formula when some, the dummies of a factor with many levels, are sparse."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use

from blm._backend.memory import check_memory
from blm._common.typing import Array, Matrix
from blm._data.frames import Columns
from blm._data.sparse import dense, is_sparse, sparse_rows

#: Up to this many values are made dense.
_MOST_DENSE = 2**22


def row_products(
    first: Sequence[Any], second: Sequence[Any], times: Callable[[Array, Array], Array]
) -> Matrix:
    """Return each column of some parts times each of others, with the first varying fastest."""
    a, b = _never_empty(_side_by_side(first)), _never_empty(_side_by_side(second))
    widths = np.diff(a.indptr).astype(np.intp)
    starts = np.r_[0, np.cumsum(widths * np.diff(b.indptr))]
    rows = np.arange(len(widths)).repeat(np.diff(starts))
    j, i = np.divmod(np.arange(starts[-1]) - starts[rows], widths[rows])
    i, j = i + a.indptr[rows], j + b.indptr[rows]
    entries = times(a.data[i], b.data[j]), a.indices[i] + np.intp(a.shape[1]) * b.indices[j], starts
    products = scipy.sparse.csr_array(entries, shape=(len(widths), a.shape[1] * b.shape[1]))
    products.eliminate_zeros()
    return products


def _side_by_side(parts: Sequence[Any]) -> Matrix:
    blocks = [scipy.sparse.csr_array(p if p.ndim == 2 else p[:, None], dtype=float) for p in parts]
    return scipy.sparse.hstack(blocks, format="csr")


def _never_empty(matrix: Matrix) -> Matrix:
    """Store a zero in each empty row, so that its product with a missing value is missing."""
    counts = np.diff(matrix.indptr)
    data, indices = (
        np.insert(part, matrix.indptr[:-1][counts == 0], 0)
        for part in (matrix.data, matrix.indices)
    )
    starts = np.r_[0, np.maximum(counts, 1).cumsum()]
    return scipy.sparse.csr_array((data, indices, starts), shape=matrix.shape)


def joined(X: Columns) -> Columns:
    """Return the columns as one sparse matrix if they are large and some are sparse."""
    n = X.arrays[0].shape[0]
    if not any(map(is_sparse, X.arrays)) or n * len(X.names or ()) <= _MOST_DENSE:
        return densified(X)
    return X._replace(arrays=(sparse_rows(_side_by_side(X.arrays)),))


def densified(X: Columns) -> Columns:
    """Return the columns with none of them sparse."""
    if not any(map(is_sparse, X.arrays)):
        return X
    n, p = X.arrays[0].shape[0], len(X.names or ())
    check_memory(n * p, f"the {p:,} columns", "absorb factors of many levels, as in 'y ~ x | g'")
    return X._replace(arrays=tuple(map(dense, X.arrays)))
