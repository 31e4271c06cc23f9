"""The middle of each sandwich, its degrees of freedom, and where it is blind: arrays to arrays.

All are in the basis of `blm._stats.scores`, where the bread is the identity.
"""

from collections.abc import Sequence

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array

#: An eigenvalue under this share of the largest may be zero.
_NEARLY_ZERO = 1e-10
#: One term alone cannot take the degrees of freedom of the others under this.
_LEAST_SHARED_DF = 4.0


def cluster_meat(scores: Sequence[Array], clusters: Sequence[int], n: float, terms: float) -> Array:
    """Return CR1 from the clusters' scores, (size, G): one way, or two ways and their cells."""
    parts = [g / (g - 1) * dot(own, own.T) for own, g in zip(scores, clusters, strict=True)]
    return (n - 1) / (n - terms) * (parts[0] if len(parts) == 1 else parts[0] + parts[1] - parts[2])


def clipped(meat: Array, roots: Array) -> Array:
    """Return the meat whose covariance, ``roots @ meat @ roots.T``, has no negative eigenvalue."""
    values = call_blas(np.linalg.eigvalsh, meat)
    if values[0] >= -_NEARLY_ZERO * values[-1]:
        return meat
    values, vectors = call_blas(np.linalg.eigh, dot(dot(roots, meat), roots.T))
    first = len(meat) - len(roots)  # the basis has a place for an intercept, even without one
    lacking = np.zeros((len(meat), len(roots)))
    lacking[first:] = call_blas(
        np.linalg.solve, roots[:, first:], vectors * np.sqrt(np.maximum(-values, 0))
    )
    return meat + dot(lacking, lacking.T)


def cluster_df(reach: Array, residuals: Array) -> Array:
    """Return Satterthwaite's degrees of freedom for each estimate, from fields of `ClusterSums`.

    The estimated variance is a sum of one square from each cluster. Their expected sizes come from
    a working model, in which any two rows of a cluster have the correlation that the residuals
    show. The effective number of clusters is that of equal squares with the same relative error.
    """
    rows, sums, squares = residuals
    pairs, variance = (rows * (rows - 1)).sum(), squares.sum() / rows.sum()
    correlation = 0.0
    if pairs > 0 and variance > 0:
        correlation = np.clip((sums**2 - squares).sum() / pairs / variance, 0, 0.99)
    sizes = reach[1] + correlation * (reach[0] ** 2 - reach[1]) if correlation else reach[1]
    return np.maximum(sizes.sum(axis=1) ** 2 / np.einsum("ij,ij->i", sizes, sizes) - 1, 1)


def shared_df(each: Array) -> float:
    """Return the degrees of freedom of one Student-t for all the estimates: the least of theirs.

    A rare level's dummy has next to none, so it is not allowed to leave the rest with no variance.
    """
    return float(max(each.min(), min(_LEAST_SHARED_DF, 1 / np.mean(1 / each))))


def lag_df(n: float, lags: int) -> float:
    """Return Satterthwaite's degrees of freedom: n over the sum of Bartlett's squared weights."""
    return n / (1 + lags * (2 * lags + 1) / (3 * (lags + 1)))


def is_singular(scores: Array) -> bool:
    """Return whether some direction has no score in any cluster."""
    values = call_blas(np.linalg.eigvalsh, dot(scores, scores.T))
    return bool(values[0] <= _NEARLY_ZERO * max(values[-1], 1))


def lone_directions(first: Array, second: Array) -> Array:
    """Return the projection on the directions whose columns each lie within one cluster.

    The arguments are ZᵀRZ and ZᵀR²Z, where R multiplies each cluster by an arbitrary number of its
    own. Only such a column stays in the span of Z under R, and ZᵀR(I - ZZᵀ)RZ measures what leaves.
    """
    values, vectors = call_blas(np.linalg.eigh, second - dot(first, first))
    lone = vectors[:, values < _NEARLY_ZERO * 10]
    return dot(lone, lone.T)


def root_of(meat: Array) -> Array:
    """Return F, (..., size, size), whose product with its transpose is the meat."""
    values, vectors = call_blas(np.linalg.eigh, meat)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
