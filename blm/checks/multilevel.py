"""The checks of a multilevel model."""

from typing import Any, cast

import numpy as np

from blm._common.typing import Array, Indices
from blm._data.data import Data
from blm._solvers.multilevel.left_out import LeftOutSolution
from blm._solvers.multilevel.solution import MultilevelSolution
from blm._solvers.solved import Solved
from blm._stats.effects import EffectsForm
from blm.checks.diagnosis import CHANCE, NEEDS_ROWS, PATTERN_CHANCE, rows_if_given
from blm.checks.findings import Finding, Findings
from blm.checks.fitted_rows import fitted_rows
from blm.checks.leave_one_out import weights_and_counts
from blm.checks.patterns import pattern_findings
from blm.distributions import Distribution

#: With fewer levels than this, the prior has much of the say in a factor's variances.
_FEW_LEVELS = 5


def loo(solved: Solved, **rows: Any) -> Distribution:
    """Return the leave-one-out predictives. A row that counts often loses one count."""
    return _leave_out(solved, fitted_rows(solved, **rows))


def _leave_out(solved: Solved, data: Data) -> Distribution:
    weights, counts = weights_and_counts(data)
    y = np.array(data.y, np.float64)
    shares = np.where((weights > 0) & (counts > 0) & ~np.isnan(y), np.minimum(counts, 1), 0.0)
    _check_effects(cast(EffectsForm, solved.stats.form), EffectsForm.of(data))
    query = solved.stats.schema.fitted(data, solved.intercept)
    # Rows that are not copied would be checked at each read, by leaving them all out again.
    query = query.take(np.arange(query.m)) or query
    with np.errstate(divide="ignore"):
        query.noise = 1 / weights
    solution = LeftOutSolution(cast(MultilevelSolution, solved.solution), y, shares)
    return solution.distribution(query).labelled(query.axes)


def _check_effects(fitted: EffectsForm, given: EffectsForm) -> None:
    """Raise unless each level has the same totals in both, whatever the order of the rows."""
    for ours, theirs in zip(fitted.effects, given.effects, strict=True):
        if ours.groups is None or theirs.groups is None:
            continue
        count = len(ours.groups.labels) + len(theirs.groups.labels)
        gaps, sizes = np.zeros((2, count, len(ours.terms) + 1))
        for sign, rows, part, levels in [
            (1, fitted.rows, ours, ours.groups.codes),
            (-1, given.rows, theirs, ours.positions_of(theirs.groups)),
        ]:
            values = np.hstack([part.columns, rows.Y]) * rows.weights[:, None]
            np.add.at(gaps, levels, sign * values)
            np.add.at(sizes, levels, np.abs(values))
        if (np.abs(gaps) > 1e-8 * sizes).any():
            raise ValueError(
                f"X must be the rows that were fitted, but the levels of {ours.name!r} or the "
                "terms that vary by it differ; use predict for other rows"
            )


def diagnose(solved: Solved, **rows: Any) -> Findings:
    """Return the findings of the factors, and then of the rows if they are given."""
    data = rows_if_given(solved, rows)
    findings = [
        Finding(
            "few_levels",
            f"{effects.name!r} has only {count} levels, so the prior decides much of their "
            "variance, and intervals for new levels and for the population are wide. If only these "
            "levels matter, make them a plain term with C(...).",
        )
        for effects, _, count in cast(MultilevelSolution, solved.solution).model.factors
        if count < _FEW_LEVELS
    ]
    if data is None:
        return Findings(findings, [NEEDS_ROWS])
    outliers = outlier_findings(_leave_out(solved, data), data)
    patterns = pattern_findings(solved, data, None, PATTERN_CHANCE)
    return Findings(findings + patterns + outliers, patterns.unchecked)


def outlier_findings(left_out: Distribution, data: Data) -> list[Finding]:
    """Return a finding if some rows lie far from their leave-one-out predictives."""
    if not len(far := _outliers(left_out.cdf(data.y), data)):
        return []
    message = (
        f"In {len(far):,} of the rows, y is further from what the others predict than Normal "
        f"noise allows. The furthest: {', '.join(f'row {i}' for i in far[:5])}. Check them for "
        "errors, or transform y."
    )
    return [Finding("outliers", message)]


def _outliers(below: Array, data: Data) -> Indices:
    """Return the rows that stand out among so many, the furthest first."""
    tails = np.where(
        np.prod(weights_and_counts(data), axis=0) > 0, np.minimum(below, 1 - below), np.nan
    )
    return np.argsort(tails)[: np.count_nonzero(2 * tails * data.n < 5 * CHANCE)]
