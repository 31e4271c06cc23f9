"""A prior whose covariance stays as one fit had it, whatever rows it then meets."""

from typing import Any

import numpy as np

from blm._backend.blas import dot
from blm._common.typing import Array
from blm._core import PriorRows
from blm._data.names import Names
from blm._stats import SufficientStats, WideStats
from blm._stats.centring import centre, column_variances
from blm.priors.base import Prior


class _Held(Prior, saved=False):
    rows: PriorRows

    def _make_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows:
        return self.rows


def held(prior: Prior, stats: SufficientStats, intercept: bool, *, centred: bool = False) -> Prior:
    """Return an untuned prior with the scales that it takes from one design made literal.

    With ``centred``, a prior that can be written as rows also has its mean moved to zero.
    """
    rows = prior._rows(stats.p, stats._names, intercept)
    if rows is None:
        return prior
    weights, targets, directions = rows.weights.copy(), rows.targets, rows.directions
    if rows.standardize:
        with np.errstate(over="ignore"):
            weights[1:] *= variances(stats, intercept)
    elif rows.zellner:
        g = rows.g + rows.g_per_row * stats._triangles.tally[0, 0]
        weights[1:] = np.inf
        if g > 0:
            directions = np.eye(1 + stats.p)
            directions[1:, 1:] = stats.factor(intercept)[:-1, :-1]
            weights[1:], targets = 1 / g, dot(directions, targets)
    noise: dict[str, Any] = {"nu": rows.nu, "s": rows.s, "noise_var": rows.noise_var}
    targets = np.zeros_like(targets) if centred else targets
    return _Held(PriorRows(weights, targets, intercept=intercept, directions=directions, **noise))


def variances(stats: SufficientStats, intercept: bool) -> Array:
    """Return the variances that standardise the columns of one design: 1 if a column has none."""
    if isinstance(stats, WideStats):
        X, _, weights, tally = stats._rows
        return column_variances(centre(X, weights, intercept), weights.sum(), tally[0])
    return stats._triangles.variances(intercept)[0]
