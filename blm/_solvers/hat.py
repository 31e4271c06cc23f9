"""The spectrum of the hat matrix: how much of least squares a posterior keeps in each direction."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import call_blas, dot
from blm._backend.linalg import EPSILON
from blm._common.typing import Array
from blm._core import Triangles
from blm._data.query import Query
from blm._stats import triangles


def spectrum(hat: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of hat matrices, descending, and their eigenvectors as rows."""
    values, vectors = call_blas(np.linalg.eigh, (hat + hat.mT) / 2)
    rounding = 8 * hat.shape[-1] * EPSILON * values.max(axis=-1, initial=0, keepdims=True)
    values = np.where(values > rounding, np.minimum(values, 1), 0)
    return values[..., ::-1], vectors.mT[..., ::-1, :]


def hat_of_triangles(
    data: Triangles,
    ok: NDArray[np.bool_],
    unit_covariance: Callable[[Query], Array],
    intercept: bool,
) -> tuple[Array, Array]:
    """Return the directions of the slopes, and the share of least squares that is kept in each.

    Let RᵀR = XᵀX, and let Bₙ be the slopes' posterior covariance over σ². The shares are the
    eigenvalues of the symmetric RBₙRᵀ, and its eigenvector u gives the direction BₙRᵀu.
    """
    p, roots = data.p, triangles.factors(data, intercept)[:, :-1, :-1]
    directions, factors = np.full((len(ok), p, p), np.nan), np.full((len(ok), p), np.nan)
    if not p:
        return directions, factors
    rows = np.zeros((len(ok), 2 * p, intercept + p))
    rows[:, :p, -p:], rows[:, p:, -p:] = roots, np.eye(p)
    query = Query((rows,), p + intercept, intercept, ok.shape)
    cov = unit_covariance(query)[ok]
    factors[ok], vectors = spectrum(cov[:, :p, :p])
    directions[ok] = dot(vectors, cov[:, :p, p:])
    deficient = factors[:, -1] == 0
    for i, own in zip(np.flatnonzero(deficient), vectors[deficient[ok]], strict=True):
        rank = np.count_nonzero(factors[i])
        basis = call_blas(np.linalg.qr, dot(own[:rank], roots[i]).T, "complete").Q
        directions[i, rank:] = basis.T[rank:]
    return directions, factors
