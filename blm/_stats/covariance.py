"""A triangle from the means and covariance of rows that are not at hand."""

from typing import Any

import numpy as np

from blm._backend.linalg import semidefinite_parts
from blm._common.arguments import positive_number
from blm._core import Triangles
from blm._data.arrays import finite_array
from blm._data.binding import index_of
from blm._data.frames import as_frame, is_frame
from blm._data.names import Names


def from_covariance(n: float, mean: Any, cov: Any) -> tuple[Triangles, Names | None]:
    """Return the triangle and the names that `SufficientStats.from_moments` is given."""
    n, names = positive_number(n, "n"), _names(mean, cov)
    mean, cov = finite_array(mean, "mean"), np.atleast_2d(finite_array(cov, "cov"))
    if n < 1:
        raise ValueError(f"n must be at least 1; got {n}")
    if mean.ndim != 1 or cov.shape != 2 * mean.shape:
        raise ValueError(
            "mean and cov must have shapes (p + 1,) and (p + 1, p + 1), for the columns "
            f"[X y]; got {mean.shape} and {cov.shape}"
        )
    scales, values, vectors = semidefinite_parts(cov, "cov")
    rows = np.zeros((1, len(mean), 1 + len(mean)))
    rows[0, :, 1:] = vectors.T * np.where(np.diag(cov) > 0, scales, 0)
    triangles = Triangles(1, len(mean) - 1, 1)
    triangles.absorb(rows, (n - 1) * values[None])
    triangles.pivots[0, 0] = triangles.tally[0, 0] = n
    triangles.origin[0, 1:] = mean
    return triangles, names[:-1] if names else None


def _names(mean: Any, cov: Any) -> Names | None:
    if not is_frame(cov):
        return None
    names, labels = as_frame(cov, "cov").read().names, index_of(mean)
    if names and labels is not None and tuple(map(str, labels)) != names:
        raise ValueError(
            f"mean and cov must have the same labels in the same order; got "
            f"{list(labels[:20])} and {list(names[:20])}"
        )
    return names
