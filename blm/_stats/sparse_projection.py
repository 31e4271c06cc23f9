"""Predictions at many sparse rows, from a covariance in place of substitution."""

from functools import partial

import numpy as np
from scipy.linalg import lapack

from blm._backend.blas import call_blas
from blm._backend.threads import GRAIN, run_ranges
from blm._common.typing import Array, Indices
from blm._core import Conditioned, Projection, Rows, SparseRows, project_sparse
from blm._data.query import Query

#: Rows with fewer columns, or a larger share of their entries stored, are faster as dense blocks.
_LEAST_COLUMNS, _MOST_DENSITY = 25, 0.12


def project_ahead(
    conditioned: Conditioned, query: Query, rows: Rows, out: Projection, workers: int | None
) -> int:
    """Fill in the moments that have a quicker way than ``out.run``, and return how many are left.

    ``rows``, which are those of the query and of ``out``, are narrowed to the ones that are left.
    """
    if query.sparse is None or not _covariance_pays(conditioned, query.sparse):
        return out.variance.size
    left = _project_by_covariance(conditioned, query.sparse, out, workers)
    rows.split(np.array([0, len(left)]), left)
    return len(left)


def _covariance_pays(conditioned: Conditioned, X: SparseRows) -> bool:
    """Return whether there are rows enough to pay for the O(p³) of one triangle's covariance."""
    return (
        conditioned.data.count == 1
        and not conditioned.failures
        and _LEAST_COLUMNS <= X.p < X.n / 2
        and X.n * X.p * (X.p + 60) > 2 * GRAIN
        and X.size <= _MOST_DENSITY * X.n * X.p
    )


def _project_by_covariance(
    conditioned: Conditioned, X: SparseRows, out: Projection, workers: int | None
) -> Indices:
    """Fill in the moments of the rows, and return those for which that lost too many digits."""
    origin = _origin(conditioned)
    with np.errstate(all="ignore"):  # rows that overflow come out NaN, and are done again
        coef, cov = _moments_about(conditioned, origin)
    project = partial(project_sparse, X, origin, coef, cov, out.mean[0], out.variance[0])
    entries = X.size / X.n + 4
    run_ranges(project, X.n, 10 * entries * (entries + 2 * coef.shape[1]), workers)
    return np.flatnonzero(np.isnan(out.variance[0]))


def _origin(conditioned: Conditioned) -> Array:
    """Return the means of the columns that lie far from zero, and zero for the others."""
    data, post = conditioned.data, conditioned.triangles
    means = (post.origin[0] + post.upper[0, 0])[: 1 + post.p]
    with np.errstate(all="ignore"):
        far = data.pivots[0, 0] * means[1:] ** 2 > 4 * data.tally[0, 0] * data.variances(True)[0]
    return np.where(np.append(False, far), means, 0)


def _moments_about(conditioned: Conditioned, origin: Array) -> tuple[Array, Array]:
    """Return the coefficients of [1, X - origin], and the upper triangle of their covariance."""
    post, size = conditioned.triangles, len(origin)
    upper, responses = post.upper[0, :, :size].copy(), post.upper[0, :, size:]
    upper[0] += post.origin[0, :size] - origin
    np.fill_diagonal(upper, 1)
    # LAPACK sees the transposes, so it works in place.
    coef = call_blas(lapack.dtrtrs, upper.T, responses, lower=True, trans=True)[0]
    coef[0] += post.origin[0, size:]
    root = call_blas(lapack.dtrtri, upper.T, lower=True, overwrite_c=True)[0]
    root /= np.sqrt(post.pivots[0, :size, None])
    cov = call_blas(lapack.dlauum, root, lower=True, overwrite_c=True)[0]
    return np.ascontiguousarray(coef), cov.T
