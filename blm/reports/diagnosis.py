"""All the findings of a posterior."""

from typing import Any

import numpy as np

from blm.reports.findings import Finding
from blm.reports.fitted_rows import each_model, fitted_rows
from blm.reports.model_checks import ModelChecks
from blm.reports.row_checks import row_findings
from blm.reports.subject import Subject

#: How often a test may fail a sound model. The two tests of residuals get five times this.
_CHANCE = 3e-4


def diagnose(post: Subject, **rows: Any) -> list[Finding]:
    """Return the findings of one model, or of each model of a batch in turn."""
    post._require_conjugate("diagnose")
    if rows["X"] is None and (given := [name for name in rows if rows[name] is not None]):
        raise TypeError(f"{given[0]} cannot be given without X")
    data = None if rows["X"] is None else fitted_rows(post, **rows)
    if (batch := post.stats._batch) is None:
        findings = list(ModelChecks(post, _CHANCE).findings())
        if data is not None:
            findings += row_findings(post, data, np.arange(data.n), _CHANCE)
        return findings

    chance = _CHANCE / max(len(post), 1)
    each = [
        list(ModelChecks(post[i], chance).findings()) if ok else [_improper(i)]
        for i, ok in enumerate(post.ok)
    ]
    if data is not None:
        for i, place, own in each_model(data, post.ok):
            positions = np.arange(own.n) if data.groups is None else place
            each[i] += row_findings(post[i], own, positions, chance)
    return [
        Finding(finding.kind, f"In {batch.name(i)}: {finding}")
        for i, findings in enumerate(each)
        for finding in findings
    ]


def _improper(i: int) -> Finding:
    return Finding(
        "improper",
        f"There is no proper posterior, and post[{i}] says why. Add rows, or use a prior that "
        "shrinks, such as Ridge().",
    )
