"""What a sandwich could not estimate, in words."""

import numpy as np

from blm._solvers.solved import Solved
from blm.checks.findings import Finding, listed
from blm.noise import EstimatedSandwich


def unknown_widths(solved: Solved) -> list[Finding]:
    """Return the reason why some coefficients have no standard error, if any lacks one."""
    if not isinstance(noise := solved.noise_model, EstimatedSandwich):
        return []
    schema, solution = solved.stats.schema, solved.solution
    std = solution.distribution(schema.coefficients[solved.intercept]).std
    unknown = np.isnan(std).reshape(solution.coef.shape) & solution.ok[:, None]
    if not unknown.any():
        return []
    model, names = int(unknown.any(axis=1).argmax()), schema.terms(solved.intercept)
    if solution.is_exact()[model]:
        cause = "the fit is exact, so no residuals are left to measure"
    elif (noise.sizes[model] < 2).any():
        cause = "the rows have only one cluster"
    elif not noise.blind[model].any():
        cause = "the residuals show no variation in that direction. Add rows or clusters"
    elif noise.clusters:
        cause = (
            "part of each estimate rests on one cluster alone, as with a cluster's own dummy. "
            "Absorb such dummies, as in y ~ x | g, or merge rare levels"
        )
    else:
        cause = (
            "part of each estimate rests on a row of leverage 1, whose residual is zero whatever "
            "its noise. Drop that row, or merge rare levels"
        )
    terms = listed([names[j] for j in np.flatnonzero(unknown[model])])
    text = f"The sandwich gives NaN for the uncertainty of {terms}: {cause}."
    if others := np.count_nonzero(unknown.any(axis=1)) - 1:
        text += f" {others:,} more of the models have such terms."
    return [Finding("unknown_width", schema.batch.place(model) + text)]
