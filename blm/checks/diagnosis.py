"""All the findings of a posterior."""

from typing import Any

import numpy as np

from blm._data.data import Data
from blm._data.parts import each_model, positions_of
from blm._solvers.solved import Solved
from blm.checks.findings import Finding, Findings
from blm.checks.fitted_rows import fitted_rows
from blm.checks.model_checks import model_findings
from blm.checks.patterns import group_findings, pattern_findings
from blm.checks.row_checks import row_findings
from blm.checks.sandwich import sandwich_findings
from blm.noise import Sandwich
from blm.priors import Flat

#: How often a test may fail a sound model. The two tests of residuals get five times this.
CHANCE = 3e-4
#: The same for each test of a pattern in the residuals.
PATTERN_CHANCE = 8 * CHANCE
NEEDS_ROWS = (
    "curvature, spread, serial correlation, outliers, leverage and calibration, which need the "
    "rows; pass those that were fitted, as in diagnose(X, y) or diagnose(frame)"
)


def rows_if_given(solved: Solved, rows: dict[str, Any]) -> Data | None:
    """Return the fitted rows, or None if no argument was given."""
    if rows["X"] is None and (given := [name for name in rows if rows[name] is not None]):
        raise TypeError(f"{given[0]} cannot be given without X")
    return None if rows["X"] is None else fitted_rows(solved, **rows)


def classical(solved: Solved) -> Solved:
    """Return the fit whose residuals to check: least squares in place of a sandwich."""
    if not isinstance(solved.noise_model, Sandwich):
        return solved
    return Solved(solved.stats, Flat(), solved.intercept, solved.workers)


def diagnose(solved: Solved, **rows: Any) -> Findings:
    """Return the findings of each model in turn."""
    data, noise = rows_if_given(solved, rows), solved.noise_model
    findings, solved = sandwich_findings(solved, CHANCE), classical(solved)
    proper = solved.solution.ok
    models = max(len(proper), 1)
    unchecked = [NEEDS_ROWS] * (data is None)
    if data is not None and data.groups is not None and solved.solution.population is not None:
        findings += group_findings(solved, data, PATTERN_CHANCE)
    found = model_findings(solved, CHANCE / models)
    found |= {i: [_improper(i)] for i in np.flatnonzero(~proper).tolist()}
    for i, place, own in () if data is None else each_model(data, proper):
        model = solved.select(i)
        patterns = pattern_findings(model, own, noise, PATTERN_CHANCE / models)
        found.setdefault(i, []).extend(patterns)
        unchecked += patterns.unchecked
        for one in row_findings(model, own, positions_of(own, place), CHANCE / models):
            # A sandwich allows any row a large variance.
            if one.kind == "leverage" or not isinstance(noise, Sandwich):
                found[i].append(one)
    for i in sorted(found):
        where = solved.stats.schema.batch.place(i)
        findings += [Finding(one.kind, where + one) for one in found[i]]
    return Findings(findings, unchecked)


def _improper(i: int) -> Finding:
    return Finding(
        "improper",
        f"There is no proper posterior, and post[{i}] says why. Add rows, or use a prior that "
        "shrinks, such as Ridge().",
    )
