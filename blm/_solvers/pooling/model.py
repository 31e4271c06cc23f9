"""From the groups' triangles to the multilevel model in which every coefficient varies."""

import numpy as np
from scipy.linalg import helmert

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array, Indices
from blm._core import Triangles
from blm._data.effects import Effects
from blm._data.groups import Groups
from blm._data.names import Names
from blm._solvers.conjugate.solution import condition
from blm._solvers.multilevel.model import Model
from blm._stats.effects import EffectsForm
from blm._stats.rows import KeptRows
from blm._stats.triangles import unit_rows
from blm.errors import ImproperPosteriorError
from blm.priors.flat import flat_rows

#: The groups' covariance has half the square of this many unknowns.
MOST_COEFFICIENTS = 64


def pooled_model(
    groups: Triangles, terms: Names, intercept: bool, workers: int | None
) -> tuple[Model, Array, Array]:
    """Return the model ``y ~ terms + (terms | group)`` of some groups that all have rows.

    Also return the matrix, (q, q), that turns the columns into those of the effects, and each
    group's weighted rows [X y] in the model's own units, (groups, p + 2, q + 1).
    """
    if not 0 < (q := len(terms)) <= MOST_COEFFICIENTS:
        raise ValueError(f"Pooled() takes 1 to {MOST_COEFFICIENTS} coefficients; got {q:,}")
    if groups.count < 2:
        raise ImproperPosteriorError(
            "Pooled() learns how groups differ, so it needs at least two that have rows; "
            f"got {groups.count}"
        )
    total = Triangles(1, groups.p, 1)
    total.merge(groups, np.zeros(groups.count, np.intp))
    base = condition(flat_rows(groups.p, intercept), total, terms[intercept:])
    if failure := base.failure():
        raise type(failure)(
            f"Pooled() cannot learn the groups' mean, even from all their rows together: {failure}"
        )

    values, weights = _stand_ins(groups)
    order, signs = _standard_order(values[:, 1:], weights, groups.count, intercept)
    turn, codes = np.eye(q)[:, order] * signs, np.arange(groups.count).repeat(groups.p + 2)
    columns, terms = dot(values[:, -1 - q : -1], turn), tuple(terms[j] for j in order)
    rows = KeptRows(np.asfortranarray(values[:, 1:-1]), values[:, -1:], weights, total.tally[0])
    effects = Effects("group", terms, (q,), columns, Groups(np.arange(groups.count), codes))
    try:
        model = Model(EffectsForm(rows, [effects]), base, intercept, None, workers)
    except ImproperPosteriorError:
        raise ImproperPosteriorError(
            "Pooled() finds no noise: the groups can fit their rows exactly. Use fewer columns, or "
            "a Gaussian with a known noise_var"
        ) from None
    residuals = (values[:, -1] - dot(values[:, -1 - q : -1], model.offset)) / model.unit
    standard = np.column_stack([dot(columns, model.factors[0].scaling), residuals])
    standard = (standard * np.sqrt(weights)[:, None]).reshape(groups.count, -1, q + 1)
    n = rows.tally[0]
    if n <= groups.count * q * (1 + 1e-9) and _mimics_noise(standard[..., :-1], n):
        raise ImproperPosteriorError(
            "Pooled() cannot tell the noise from the differences between groups, as when "
            "each has one row; it needs a group with more rows than coefficients"
        )
    return model, turn, standard


def _stand_ins(groups: Triangles) -> tuple[Array, Array]:
    """Return p + 2 rows [1 X y] for each group in turn, and weights, that have its triangle.

    They are the corners of a simplex about the group's mean, shaped by a root of its scatter.
    """
    count, unit = groups.p + 2, unit_rows(groups)
    root = np.zeros((groups.count, count - 1, count))
    root[:, :-1], root[:, -1, -1] = unit[:, 1:], 1
    weights = groups.pivots[:, 0] / count
    root *= np.sqrt(groups.pivots[:, 1:, None]) / np.sqrt(weights)[:, None, None]
    rows = dot(helmert(count).T, root) + unit[:, :1] + groups.origin[:, None]
    rows[..., 0] = 1
    return rows.reshape(-1, count), weights.repeat(count)


def _standard_order(
    rows: Array, weights: Array, count: int, intercept: bool
) -> tuple[Indices, Array]:
    """Return an order and signs for the terms that do not depend on how rows [X y] were written.

    The model ignores both, but the points of its integral do not. Each column is ranked by how its
    product with y goes with the level of y across groups, which changes sign only with the column.
    """
    shares = weights / weights.sum()
    rows = rows - intercept * dot(shares, rows)
    rows /= np.maximum(np.sqrt(dot(shares, rows**2)), np.finfo(float).tiny)
    rows, y = rows.reshape(count, -1, rows.shape[1]), (shares * rows[:, -1]).reshape(count, -1)
    scores = np.einsum("gij,gi,g->j", rows[..., :-1], y, y.sum(axis=1))
    scores = np.r_[[np.inf] * intercept, scores]
    order = np.argsort(-np.abs(scores), kind="stable")
    return order, np.where(scores[order] < 0, -1.0, 1.0)


def _mimics_noise(X: Array, n: float) -> bool:
    """Return whether one D has X D Xᵀ = I in every group, by least squares over all n rows."""
    grams, q = dot(X.mT, X).reshape(len(X), -1), X.shape[2]
    normal = dot(grams.T, grams).reshape(q, q, q, q).swapaxes(1, 2).reshape(q * q, -1)
    right = grams.sum(axis=0)
    return bool(abs(n - dot(right, call_blas(np.linalg.lstsq, normal, right)[0])) < 1e-9 * n)
