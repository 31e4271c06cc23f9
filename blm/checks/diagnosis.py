"""All the findings of a posterior."""

from typing import Any

import numpy as np

from blm._common.typing import Indices
from blm._data.data import Data
from blm.checks.findings import Finding
from blm.checks.fitted_rows import each_model, fitted_rows
from blm.checks.model_checks import ModelChecks
from blm.checks.row_checks import row_findings
from blm.checks.subject import Subject

#: How often a test may fail a sound model. The two tests of residuals get five times this.
_CHANCE = 3e-4


def diagnose(post: Subject, **rows: Any) -> list[Finding]:
    """Return the findings of one model, or of each model of a batch in turn."""
    post._require_conjugate("diagnose")
    if rows["X"] is None and (given := [name for name in rows if rows[name] is not None]):
        raise TypeError(f"{given[0]} cannot be given without X")
    data = None if rows["X"] is None else fitted_rows(post, **rows)
    if (batch := post.stats._batch) is None:
        return _findings(post, data, None, _CHANCE)

    chance = _CHANCE / max(len(post), 1)
    rows_of_each = None if data is None else each_model(data, post.ok)
    findings = []
    for i, ok in enumerate(post.ok):
        if not ok:
            found = [_improper(i)]
        elif rows_of_each is None:
            found = _findings(post[i], None, None, chance)
        else:
            _, place, own = next(rows_of_each)
            found = _findings(post[i], own, None if batch.labels is None else place, chance)
        findings += [Finding(one.kind, f"In {batch.name(i)}: {one}") for one in found]
    return findings


def _findings(
    post: Subject, data: Data | None, positions: Indices | None, chance: float
) -> list[Finding]:
    """Return one model's findings. Its rows may lie at some ``positions`` among the caller's."""
    findings = list(ModelChecks(post, chance).findings())
    if data is not None:
        positions = np.arange(data.n) if positions is None else positions
        findings += row_findings(post, data, positions, chance)
    return findings


def _improper(i: int) -> Finding:
    return Finding(
        "improper",
        f"There is no proper posterior, and post[{i}] says why. Add rows, or use a prior that "
        "shrinks, such as Ridge().",
    )
