"""All the findings of a posterior."""

from typing import Any

from blm._data.data import Data
from blm._data.parts import each_model, positions_of
from blm._solvers.solved import Solved
from blm.checks.findings import Finding
from blm.checks.fitted_rows import fitted_rows
from blm.checks.model_checks import ModelChecks
from blm.checks.row_checks import row_findings
from blm.checks.sandwich import unknown_widths, without_sandwich

#: How often a test may fail a sound model. The two tests of residuals get five times this.
CHANCE = 3e-4


def rows_if_given(solved: Solved, rows: dict[str, Any]) -> Data | None:
    """Return the fitted rows, or None if no argument was given."""
    if rows["X"] is None and (given := [name for name in rows if rows[name] is not None]):
        raise TypeError(f"{given[0]} cannot be given without X")
    return None if rows["X"] is None else fitted_rows(solved, **rows)


def diagnose(solved: Solved, **rows: Any) -> list[Finding]:
    """Return the findings of each model in turn."""
    if plain := without_sandwich(solved):
        return unknown_widths(solved) + diagnose(plain, **rows)
    data = rows_if_given(solved, rows)
    proper = solved.solution.ok
    chance = CHANCE / max(len(proper), 1)
    rows_of_each = None if data is None else each_model(data, proper)
    findings = []
    for i, ok in enumerate(proper):
        found = (
            list(ModelChecks(model := solved.select(i), chance).findings())
            if ok
            else [_improper(i)]
        )
        if ok and rows_of_each is not None:
            _, place, own = next(rows_of_each)
            found += row_findings(model, own, positions_of(own, place), chance)
        where = solved.stats.schema.batch.place(i)
        findings += [Finding(one.kind, where + one) for one in found]
    return findings


def _improper(i: int) -> Finding:
    return Finding(
        "improper",
        f"There is no proper posterior, and post[{i}] says why. Add rows, or use a prior that "
        "shrinks, such as Ridge().",
    )
