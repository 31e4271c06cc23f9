"""How much of each direction of the slopes the data determine, and how much the prior."""

from typing import NamedTuple, cast

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._backend.linalg import EPSILON
from blm._backend.memory import check_memory
from blm._common.typing import Array, Values
from blm._data.batch import Batch
from blm._data.query import Query
from blm._data.schema import Schema
from blm._solvers.base import ConjugateSolution
from blm._solvers.conjugate.solution import TriangularSolution
from blm._solvers.literal import held
from blm._stats import SufficientStats, WideStats, triangles
from blm._stats.centring import centre
from blm.checks.subject import Subject, conjugate_batch
from blm.priors import Prior


class Shrinkage(NamedTuple):
    """The eigenvectors and eigenvalues of BₙXᵀX over the slopes.

    There are r = p of them, except that a fit which keeps its n wide rows has r = n: the other
    factors are zero. In a batch each field has a leading axis of models.

    Attributes
    ----------
    directions : array of shape (r, p)
        A unit vector of slopes in each row, in the units of X. They need not be orthogonal.
    factors : array of shape (r,)
        The share of least squares that is kept along each, descending from at most 1.
    effective_parameters : float
        The sum of the factors. The intercept is not counted.
    """

    directions: Array
    factors: Array
    effective_parameters: Values


def shrinkage(post: Subject) -> Shrinkage:
    """Return the shrinkage of a posterior, or of each model in a batch."""
    stats = post.stats
    if stats._batch is None:
        prior = post._untuned_prior("shrinkage")
        rows = prior._rows(stats.p, stats._names, post.intercept)
        if isinstance(stats, WideStats) and rows is not None and rows.directions is None:
            directions, factors = _of_rows(stats, prior, post.intercept)
        else:
            solution = cast(ConjugateSolution, prior._solve(stats, post.intercept, None))
            (directions,), (factors,) = _of_triangles(stats, solution, post.intercept)
        return Shrinkage(_normalised(directions), factors, float(factors.sum()))

    whole = None if stats._batch.kind == "response" else conjugate_batch(post)
    if isinstance(whole, TriangularSolution):
        check_memory(12 * len(post) * stats.p**2, "the directions", "ask for those of post[i]")
        directions, factors = _of_triangles(stats, whole, post.intercept)
        return Shrinkage(_normalised(directions), factors, factors.sum(axis=1))

    parts = {int(i): shrinkage(post[int(i)]) for i in np.flatnonzero(post.ok)[:1]}
    r = len(next(iter(parts.values())).factors) if parts else stats.p
    check_memory(len(post) * r * stats.p, "the directions", "ask for those of post[i]")
    directions, factors = np.full((len(post), r, stats.p), np.nan), np.full((len(post), r), np.nan)
    for i in map(int, np.flatnonzero(post.ok)):
        directions[i], factors[i], _ = parts.get(i) or shrinkage(post[i])
    return Shrinkage(directions, factors, factors.sum(axis=1))


def _spectrum(hat: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of hat matrices, descending, and their eigenvectors as rows."""
    values, vectors = call_blas(np.linalg.eigh, (hat + hat.mT) / 2)
    rounding = 8 * hat.shape[-1] * EPSILON * values.max(axis=-1, initial=0, keepdims=True)
    values = np.where(values > rounding, np.minimum(values, 1), 0)
    return values[..., ::-1], vectors.mT[..., ::-1, :]


def _of_triangles(
    stats: SufficientStats, solution: ConjugateSolution, intercept: bool
) -> tuple[Array, Array]:
    """With RᵀR = XᵀX, an eigenvector u of the symmetric RBₙRᵀ gives the direction BₙRᵀu."""
    p, ok, roots = stats.p, solution.ok, triangles.factors(stats._triangles, intercept)[:, :-1, :-1]
    directions, factors = np.full((len(ok), p, p), np.nan), np.full((len(ok), p), np.nan)
    if not p:
        return directions, factors
    rows = np.zeros((len(ok), 2 * p, intercept + p))
    rows[:, :p, -p:], rows[:, p:, -p:] = roots, np.eye(p)
    query = Query((rows if stats._batch else rows[0],), p + intercept, intercept, ok.shape)
    cov = solution.unit_covariance(query)[ok]
    factors[ok], vectors = _spectrum(cov[:, :p, :p])
    directions[ok] = dot(vectors, cov[:, :p, p:])
    deficient = factors[:, -1] == 0
    for i, own in zip(np.flatnonzero(deficient), vectors[deficient[ok]], strict=True):
        rank = np.count_nonzero(factors[i])
        basis = call_blas(np.linalg.qr, dot(own[:rank], roots[i]).T, "complete").Q
        directions[i, rank:] = basis.T[rank:]
    return directions, factors


def _of_rows(stats: WideStats, prior: Prior, intercept: bool) -> tuple[Array, Array]:
    """The same with the rows for R. Each column of BₙRᵀ is a fit to one unit response."""
    X, _, weights, _ = stats._rows
    if not len(weights):
        return np.empty((0, stats.p)), np.empty(0)
    root, columns = np.sqrt(weights), centre(X, weights, intercept)
    units = centre(np.diag(1 / root), weights, intercept).scaled()
    probes = WideStats(
        stats._rows._replace(Y=units), Schema(stats.p, stats._names, Batch("response", len(units)))
    )
    solution = held(prior, stats, intercept, centred=True)._solve(probes, intercept, None)
    gains = solution.coef[:, int(intercept) :]
    factors, vectors = _spectrum(dot((weights[:, None] * units).T, dot(columns.scaled(), gains.T)))
    return dot(vectors, gains) * (factors > 0)[:, None], factors


def _normalised(directions: Array) -> Array:
    """Return unit rows whose largest entries are positive. A row of zeros stays so."""
    if not directions.size:
        return directions
    largest = np.take_along_axis(directions, np.abs(directions).argmax(axis=-1, keepdims=True), -1)
    directions = directions / np.where(largest == 0, 1, largest)
    return directions / np.maximum(np.linalg.norm(directions, axis=-1, keepdims=True), 1)
