"""Adding up the statistics of two sets of rows, whose columns and models may differ in order."""

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use

from blm._backend.range import out_of_range
from blm._common.typing import Indices
from blm._core import Triangles
from blm._data.sparse import is_sparse
from blm._stats.reduce import merge_into
from blm._stats.rows import KeptRows, new_matrix
from blm._stats.triangles import new_triangles, separate, transform


def merge_triangles(
    first: Triangles, second: Triangles, order: list[int] | None, count: int, targets: list[Indices]
) -> Triangles:
    """Return ``count`` models, to which each side adds its own at its ``targets``.

    ``order`` gives the position of each column in the second side, unless they are in order.
    """
    if order is not None:
        second = transform(second, np.eye(1 + second.p)[:, np.r_[-1, order] + 1])
    # Responses can go on sharing their rows only if both sides' do, and in one order.
    if first.k != second.k or (first.k > 1 and (targets[0] != targets[1]).any()):
        first, second = separate(first), separate(second)
    total = new_triangles(count // first.k, first.p, first.k)
    for part, target in zip((first, second), targets, strict=True):
        merge_into(total, part, target[: part.count])
    if not np.isfinite(total.pivots).all():
        raise out_of_range("overflow")
    return total


def merge_rows(
    first: KeptRows, second: KeptRows, order: list[int] | None, targets: Indices
) -> KeptRows:
    """Return the rows of both, which are sparse if either's are.

    ``order`` and ``targets`` are those of the second side, as in `merge_triangles`.
    """
    parts = [first.X, second.X if order is None else second.X[:, order]]
    Y = np.vstack([first.Y, second.Y[:, np.argsort(targets)]])
    if any(map(is_sparse, parts)):
        X = scipy.sparse.vstack([scipy.sparse.csc_array(part) for part in parts], "csc")
    else:
        X = np.concatenate(parts, out=new_matrix(len(Y), first.X.shape[1]))
    return KeptRows(X, Y, np.r_[first.weights, second.weights], first.tally + second.tally)
