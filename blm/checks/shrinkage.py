"""How much of each direction of the slopes the data determine, and how much the prior."""

from typing import NamedTuple

import numpy as np

from blm._backend.memory import check_memory
from blm._common.typing import Array, Values
from blm._solvers.conjugate.solution import TriangularSolution
from blm._solvers.solved import Solved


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


def shrinkage(solved: Solved) -> Shrinkage:
    """Return the shrinkage of each model."""
    stats, ok = solved.stats, solved.solution.ok
    whole = solved.conjugate() if stats.form.most_rank >= stats.p else None
    if not isinstance(whole, TriangularSolution):
        directions, factors = _one_by_one(solved)
    elif (k := stats.form.shape[2]) > 1:  # responses differ only in y, on which nothing depends
        check_memory(4 * k * stats.p**2, "the directions", "ask for those of post[i]")
        first = _one_by_one(solved.select(np.arange(1)))
        directions, factors = (np.repeat(part, k, axis=0) for part in first)
    else:
        check_memory(12 * len(ok) * stats.p**2, "the directions", "ask for those of post[i]")
        directions, factors = whole.hat(stats.form, solved.intercept)
    each = stats.schema.batch.each
    return Shrinkage(_normalised(directions)[each], factors[each], factors.sum(axis=1)[each])


def _one_by_one(solved: Solved) -> tuple[Array, Array]:
    def hat(i: int) -> tuple[Array, Array]:
        one = solved.select(i)
        return one.under(one.fixed_prior("shrinkage")).hat(one.stats.form, one.intercept)

    count, p = len(solved.solution.ok), solved.stats.p
    models = np.flatnonzero(solved.solution.ok).tolist()
    first = {i: hat(i) for i in models[:1]}  # which shows how many directions each has
    r = first[models[0]][1].shape[1] if models else p
    check_memory(count * r * p, "the directions", "ask for those of post[i]")
    directions, factors = np.full((count, r, p), np.nan), np.full((count, r), np.nan)
    for i in models:
        (directions[i],), (factors[i],) = first.get(i) or hat(i)
    return directions, factors


def _normalised(directions: Array) -> Array:
    """Return unit rows whose largest entries are positive. A row of zeros stays so."""
    if not directions.size:
        return directions
    largest = np.take_along_axis(directions, np.abs(directions).argmax(axis=-1, keepdims=True), -1)
    directions = directions / np.where(largest == 0, 1, largest)
    return directions / np.maximum(np.linalg.norm(directions, axis=-1, keepdims=True), 1)
