"""The findings that are a sandwich's own."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from blm._common.typing import Array
from blm._solvers.absorbed.solution import AbsorbedSolution
from blm._solvers.sandwich.informed import InformedSolution
from blm._solvers.solved import Solved
from blm.checks.findings import Finding, listed
from blm.noise import EstimatedSandwich

#: Degrees of freedom are few under this number, if they are also under that share of the clusters.
_FEW_DF, _LEAST_DF_SHARE = 6, 0.2
#: A conflict matters if least squares lies this many times as far off as the prior expects.
_MOST_GAP = 2


def sandwich_findings(solved: Solved, chance: float) -> list[Finding]:
    """Return what the checks of least squares, which stand in for the rest, cannot see."""
    if not isinstance(noise := solved.noise_model, EstimatedSandwich):
        return []
    solution, findings = solved.solution, unknown_widths(solved)
    slopes = solution.base if isinstance(solution, AbsorbedSolution) else solution
    for i in np.flatnonzero(solution.ok).tolist():
        found = list(_few_clusters(noise.df[i], noise.sizes[i]))
        if isinstance(slopes, InformedSolution):
            found += _conflict(slopes.gaps[i], noise.df[i], chance / len(solution.ok))
        findings += [Finding(one.kind, solved.stats.schema.batch.place(i) + one) for one in found]
    return findings


def _few_clusters(df: float, sizes: Array) -> Iterator[Finding]:
    if len(sizes) and df < min(_FEW_DF, _LEAST_DF_SHARE * sizes.min()):
        yield Finding(
            "few_clusters",
            f"A slope rests on a few of the {sizes.min():,.0f} clusters, as the dummy of a rare "
            f"level does. That leaves {df:.3g} degrees of freedom, which widens every interval. "
            "Merge rare levels, absorb their factor as in y ~ x | g, or transform a skewed column.",
        )


def _conflict(gaps: Array, df: float, chance: float) -> Iterator[Finding]:
    """The F tail errs on the safe side, since only the sandwich's part of the spread is unsure."""
    if not len(gaps := gaps[~np.isnan(gaps)]):
        return
    ratio = np.mean(gaps**2)
    if ratio > _MOST_GAP**2 and special.fdtrc(len(gaps), df, ratio) < chance:
        yield Finding(
            "conflict",
            "The prior conflicts with the data: least squares puts the coefficients "
            f"{np.sqrt(ratio):.3g} times as far from the prior's mean as the prior and the "
            "sandwich expect. Check the prior's mean and units, or widen it.",
        )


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
