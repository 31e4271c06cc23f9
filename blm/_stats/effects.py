"""The statistics of a multilevel model, which are its rows."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from blm._common.typing import Indices
from blm._data.columns import without_unused
from blm._data.data import Data
from blm._data.effects import Effects
from blm._data.groups import Groups, factorize
from blm._stats.forms import Form, TriangleForm, WideForm
from blm._stats.rows import KeptRows, keep_rows, rows_state, saved_rows


class EffectsForm(TriangleForm):
    """The population's ``rows`` with their triangle, and the ``effects`` of the same rows."""

    __slots__ = ("effects", "rows")

    def __init__(self, rows: KeptRows, effects: Sequence[Effects]) -> None:
        super().__init__(WideForm(rows).triangles)
        self.rows, self.effects = rows, tuple(effects)

    @classmethod
    def of(cls, data: Data) -> "EffectsForm":
        """Return the rows that count, and the levels that those have. A bad value raises."""
        if data.groups is not None or data.y.ndim > 1:
            raise ValueError(
                "a formula with varying effects, smooths or absorbed effects takes one response "
                "and no groups=; fit each on its own, or let terms vary, as in (1 + x | group)"
            )
        # The effects go through the checks as further columns, and so do the levels' codes if any
        # row may be left out.
        whole, names = copy.copy(data), list(data.names or ())
        carries_codes = may_lose_rows(data) or any(
            part.groups and part.groups.codes.min(initial=0) < 0 for part in data.effects
        )
        for part in data.effects:
            whole.X += (part.columns,)
            names += part.terms
            if part.groups is not None and carries_codes:
                whole.X += (np.where(part.groups.codes < 0, np.nan, part.groups.codes),)
                names.append(part.name)
        whole.p, whole.labels = len(names), data.labels._replace(names=tuple(names))
        rows, start, effects = keep_rows(whole), data.p, []
        for part in data.effects:
            columns, groups = rows.X[:, start : (start := start + len(part.terms))], part.groups
            if groups is not None and carries_codes:
                groups, start = Groups(groups.labels, rows.X[:, start].astype(np.intp)), start + 1
            effects.append(part._replace(columns=columns, groups=groups and _used(*groups)))
        return cls(rows._replace(X=rows.X[:, : data.p]), effects)

    def merge(
        self, other: Form, order: list[int] | None, count: int, targets: list[Indices]
    ) -> Form:
        assert isinstance(other, EffectsForm)  # since the formulas agree
        ours, theirs = self.rows, other.rows
        rows = KeptRows(
            np.asfortranarray(np.vstack([ours.X, theirs.X[:, order or slice(None)]])),
            np.vstack([ours.Y, theirs.Y]),
            np.concatenate([ours.weights, theirs.weights]),
            ours.tally + theirs.tally,
        )
        return EffectsForm(rows, list(map(Effects.followed_by, self.effects, other.effects)))

    def state(self, responses: bool) -> dict[str, Any]:
        from blm._data.saved_labels import labels_state

        effects = {
            part.name: {
                "terms": list(part.terms),
                "blocks": list(part.blocks),
                "columns": part.columns,
                "labels": part.groups and labels_state(part.groups.labels),
                "codes": part.groups and part.groups.codes,
            }
            for part in self.effects
        }
        return {"rows": rows_state(self.rows, responses=False), "effects": effects}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Form:
        from blm._data.saved_labels import labels_from_state

        rows, effects = saved_rows(state["rows"]), []
        for name, part in dict(state["effects"]).items():
            terms, blocks = tuple(map(str, part["terms"])), tuple(map(int, part["blocks"]))
            columns, groups, n = np.asarray(part["columns"], np.float64), None, len(rows.Y)
            if columns.shape != (n, len(terms)) or sum(blocks) != len(terms) or min(blocks) < 1:
                raise ValueError(f"expected a column for each term of {name!r}")
            if part["codes"] is not None:
                labels, codes = (
                    labels_from_state(part["labels"]),
                    np.asarray(part["codes"], np.intp),
                )
                if codes.shape != (n,) or codes.min() < 0:
                    raise ValueError(f"expected a level of {name!r} for each row")
                labels, places = factorize(labels, len(labels), allow_missing=False)
                groups = _used(labels, places[codes])
            effects.append(Effects(name, terms, blocks, columns, groups))
        return EffectsForm(rows, effects)


def may_lose_rows(data: Data) -> bool:
    """Return whether a row could be left out, as missing or as weightless."""
    return data.drop_missing or not (data.weights is data.counts is None)


def _used(labels: Any, codes: Indices) -> Groups:
    """Return groups without the levels that have no row."""
    used, codes = without_unused(codes, len(labels))
    if len(used) < len(labels):
        labels = labels[used]
    labels.flags.writeable = False
    return Groups(labels, codes)
