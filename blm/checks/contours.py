"""The posterior probability outside the contour that passes through zero.

For a Student-t in k dimensions, the contours are ellipsoids, and the squared distance from the
centre over k has an F distribution. A mixture is stood in for by the Student-t that has its shape
and its tail probability along the line from its mean to zero.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from blm._backend.blas import call_blas, dot, vecdot
from blm._common.typing import Array, Indices, Values
from blm._common.warn import warn
from blm._data.query import Query
from blm._solvers.solution import ConjugateSolution
from blm._solvers.solved import Solved
from blm.distributions import Distribution
from blm.errors import ImproperPosteriorWarning
from blm.noise import Sandwich

#: A correlation matrix has lost digits if it has an eigenvalue under the first, and all of them
#: under the second.
_ILL, _ROUNDING = 1e-6, 1e-15
#: The values of 1 / df among which a mixture's shape is placed.
_SHAPES = np.linspace(1e-9, 1, 201)


def outside_contour(solved: Solved, positions: Indices) -> Values:
    """Return each model's probability that these coefficients are less likely than zeros."""
    solution, batch = solved.solution, solved.stats.schema.batch
    L = np.zeros((len(positions), solution.coef.shape[1]))
    L[np.arange(len(L)), positions] = 1

    def ask(functions: Array) -> Query:
        return Query((functions,), L.shape[1], solved.intercept, (len(solution.coef),))

    with np.errstate(all="ignore"):
        if isinstance(solution, ConjugateSolution):
            z, _, rank, misses = _whiten(solution.coef, solution.unit_covariance, ask(L))
            distance = vecdot(z, z)
            distance = np.where(distance == 0, 0, distance / solution.variance)
            p = _f_tail(distance, rank, np.inf if solution.df is None else solution.df)
        elif len(L) == 1:
            p, misses = 2 * _tail(solution.distribution(ask(L))), np.array(False)
        else:
            z, functions, rank, misses = _whiten(solution.coef, solution.covariance, ask(L))
            is_known = ~np.isnan(z).any(axis=1)
            line = solution.distribution(ask(dot(np.nan_to_num(z)[:, None], functions)))
            df = _shape(line)
            p = _f_tail(special.stdtrit(df, _tail(line)) ** 2, rank, df)
            p = np.where(is_known, np.where(_tail(line) == 0, 0, p), np.nan)
    if isinstance(solved.noise_model, Sandwich) and np.isnan(p[solution.ok]).any():
        warn(
            "the test is NaN, since the sandwich cannot estimate some combination of these terms; "
            "a joint test needs more clusters than terms, and a standard error for each",
            ImproperPosteriorWarning,
        )
    return np.where(solution.ok, np.where(misses, 0, p), np.nan)[batch.each]


def _whiten(
    coef: Array, covariance: Callable[[Query], Array], query: Query
) -> tuple[Array, Array, Array, Array]:
    """Return the means of uncorrelated functions of unit spread that span a query's, and those.

    Also return how many there are, and whether a direction with no spread lies off zero.
    """
    functions, floor = query.matrix(), _ROUNDING
    for is_first in (True, False):
        mean, cov = vecdot(functions, coef[:, None]), covariance(query)
        is_known = np.asarray(np.isfinite(cov).all(axis=(1, 2)))
        cov[~is_known] = np.eye(query.m)
        scales: Any = np.ones(mean.shape)
        if is_first:
            scales = np.sqrt(np.maximum(cov.diagonal(0, 1, 2), 0))
            is_off = np.asarray(((scales == 0) & (mean != 0)).any(axis=1))
            is_fixed, scales = scales == 0, np.where(scales == 0, np.inf, scales)
            # Those that are fixed get a unit variance, and no part in the functions.
            cov = cov / scales[:, None] / scales[..., None] + is_fixed[..., None] * np.eye(query.m)
        else:
            cov, floor = cov + ~functions.any(axis=2, keepdims=True) * np.eye(query.m), _ILL
        values, vectors = call_blas(np.linalg.eigh, cov)
        turn = (vectors / np.sqrt(np.maximum(values, floor))[:, None] / scales[..., None]).mT
        functions, z = dot(turn, functions), vecdot(turn, np.nan_to_num(mean)[:, None])
        if values.min(initial=1) > _ILL:
            break
        # Asking again about functions that are nearly uncorrelated brings the digits back.
        query = Query((functions,), query.q, query.intercept, query.models)
    is_flat = values <= _ILL
    is_off |= (is_flat & (np.abs(z) > 1e-3 * np.abs(z * ~is_flat).max(axis=1)[:, None])).any(axis=1)
    rank = query.m - is_fixed.sum(axis=1) - is_flat.sum(axis=1)
    return np.where(is_known[:, None], z * ~is_flat, np.nan), functions, rank, is_off & is_known


def _f_tail(distance: Array, rank: Array, df: Values) -> Array:
    """Return the probability that a standard Student-t is beyond a squared distance."""
    k = np.maximum(rank, 1)
    return np.where(np.isinf(df), special.chdtrc(k, distance), special.fdtrc(k, df, distance / k))


def _tail(line: Distribution) -> Array:
    """Return the lesser of P(≤ 0) and P(≥ 0), up to a half, for one function of each model."""
    return np.minimum(np.minimum(line.cdf(0.0), line.sf(np.nextafter(0, -1))), 0.5)[:, 0]


def _shape(line: Distribution) -> Array:
    """Return the df at which a Student-t's 95% and 50% intervals have the same ratio as these."""
    (a, b), (c, d) = line.interval(0.95), line.interval(0.5)
    ratios = special.stdtrit(1 / _SHAPES, 0.975) / special.stdtrit(1 / _SHAPES, 0.75)
    return 1 / np.interp(np.nan_to_num((b - a) / (d - c))[:, 0], ratios, _SHAPES)
