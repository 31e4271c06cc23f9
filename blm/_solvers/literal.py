"""A prior whose covariance stays as one fit had it, whatever rows it then meets.

A standardised prior takes its scales from the columns, and a g-prior takes its covariance from
them. Leaving a row out would change such a prior too, unless its numbers are first written down.
"""

from typing import Any

import numpy as np

from blm._backend.blas import dot
from blm._core import PriorRows
from blm._data.names import Names
from blm._stats import SufficientStats
from blm.priors.base import Prior


class _Literal(Prior, saved=False):
    rows: PriorRows

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows:
        return self.rows


def literal_prior(prior: Prior, stats: SufficientStats, intercept: bool) -> Prior:
    """Return a fixed prior as the numbers that it has for these statistics, of one model."""
    rows = prior.rows_for(stats.p, stats.schema.names, intercept)
    if rows is None:
        return prior
    weights, targets, directions = rows.weights.copy(), rows.targets, rows.directions
    if rows.standardize:
        with np.errstate(over="ignore"):
            weights[1:] *= stats.form.variances(intercept)[0]
    elif rows.zellner:
        g = rows.g + rows.g_per_row * stats.form.triangles.tally[0, 0]
        weights[1:] = np.inf
        if g > 0:
            directions = np.eye(1 + stats.p)
            directions[1:, 1:] = stats.factor(intercept)[:-1, :-1]
            weights[1:], targets = 1 / g, dot(directions, targets)
    noise: dict[str, Any] = {"nu": rows.nu, "s": rows.s, "noise_var": rows.noise_var}
    return _Literal(
        PriorRows(weights, targets, intercept=intercept, directions=directions, **noise)
    )
