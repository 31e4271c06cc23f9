"""Fitting a formula to rows that come in batches, so that it learns what it would from them all.

A factor that looks at one row at a time is evaluated batch by batch, and its levels are collected.
The columns of any other, such as ``center(x)`` or ``lag(x)``, are held and evaluated whole.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._data.columns import is_series, is_text
from blm._data.formulas.evaluation import Evaluation, GroupCodes
from blm._data.formulas.expressions import Expression
from blm._data.formulas.factors import Levels, Mask, Numbers, Seen, read_column
from blm._data.formulas.formula import Formula, incomplete
from blm._data.formulas.scope import callers_scope
from blm._data.formulas.terms import Factors, multiply_out
from blm._data.frames import Frame
from blm._data.names import check_distinct

#: The check for slips in text sees each level as often as it occurs, up to this.
_MOST_REPEATS = 32


class Whole:
    """What a batch must know of all the rows: their ``formula``, and the ``factors`` in which its
    own rows depend on others. A slice is that for some of the rows.
    """

    def __init__(self, formula: Formula, factors: Factors, n: int) -> None:
        self.formula, self.factors, self._n = formula, factors, n

    def __len__(self) -> int:
        return self._n

    def __getitem__(self, rows: slice) -> "Whole":
        factors = {text: factor.take(rows) for text, factor in self.factors.items()}
        return Whole(self.formula, factors, len(range(self._n)[rows]))


class Gaps(NamedTuple):
    """The rows that lack a regressor, and those that lack each response, among unheld factors."""

    regressors: Mask
    responses: Mask


def needs_every_row(text: str, empty: Frame) -> bool:
    """Return whether a model keeps its rows, or pairs them with a column of the caller's."""
    formula, outside = Formula.written(text, empty.remaining()), callers_scope()
    return formula.has_effects or any(
        is_series(value := outside.get(name)) or (isinstance(value, np.ndarray) and not part.code)
        for side in formula.sides
        for part in side.expressions
        for name in part.names
        if name not in empty
    )


class Survey:
    """The steps that prepare a formula for batches: `hold`, then `count_levels`, then `finish`.

    Parameters
    ----------
    formula : str, or Formula if it is fitted already
    empty : Frame
        The columns, with no rows.

    Attributes
    ----------
    held : dict from str to Expression
        The factors that need whole columns.
    unlisted : dict from str to Expression
        The other factors whose levels must be found.
    whole : Whole
    """

    def __init__(self, formula: str | Formula, empty: Frame) -> None:
        self._learns = isinstance(formula, str)
        if isinstance(formula, str):
            formula = Formula.written(formula, empty.remaining())
            formula.capture(empty, formula.sides)
        self.formula, self.whole = formula, Whole(formula, {}, 0)
        self._all = {part.text: part for side in formula.sides for part in side.expressions}
        self._blank: Factors = {}  # each factor, with no rows
        if self._learns:
            run = self._run(empty)
            for text, part in self._all.items():
                if (factor := _local_factor(run, part)) is not None:
                    self._blank[text] = factor
            self.held = {t: part for t, part in self._all.items() if t not in self._blank}
        else:
            self.held = {
                text: part
                for text, part in self._all.items()
                if self._reads_other_rows(part) and all(n in empty for n in self.reads([part]))
            }
        labels = {t: factor for t, factor in self._blank.items() if isinstance(factor, Levels)}
        formula.levels |= {text: factor.choose_levels(None) for text, factor in labels.items()}
        self.unlisted = {text: self._all[text] for text in labels if not formula.levels[text]}

    def reads(self, expressions: Iterable[Expression]) -> list[str]:
        """Return the columns that some factors read."""
        used = {name for part in expressions for name in part.names}
        return [name for name in self.formula.variables if name in used]

    @property
    def has_lags(self) -> bool:
        """Whether a factor looks back, within groups if there are any."""
        return any("lag()" in part.names for part in self.held.values())

    def find_gaps(self, frame: Frame, gaps: list[Mask], groups: GroupCodes) -> Gaps:
        """Return the gaps of a batch, since nothing is learnt from rows that will be dropped."""
        run, none = self._run(frame), np.zeros(len(frame), bool)
        responses, regressors = (
            [
                rows
                for part in side.expressions
                if part.text in self._blank
                for rows in run.factor(part, part.text in self.formula.levels).missing()
            ]
            for side in self.formula.sides
        )
        return Gaps(np.any([none, *gaps, *regressors], axis=0), np.all([~none, *responses], axis=0))

    def hold(self, frame: Frame, found: list[Gaps], groups: GroupCodes, gaps: None) -> None:
        """Evaluate the held factors on their whole columns, given any gaps ``found`` by batch."""
        formula, run = self.formula, self._run(frame, groups)
        if self._learns:
            factors = self._learn(run, found)
            self._blank |= {text: factor.take(slice(0)) for text, factor in factors.items()}
        else:
            factors = formula.recall(run, self.held, (), None, {})
        tied = {t: factors[t] for t, part in self.held.items() if self._reads_other_rows(part)}
        self.whole = Whole(formula, tied, len(frame))

    def _learn(self, run: Evaluation, found: list[Gaps]) -> Factors:
        formula, sides = self.formula, self.formula.sides
        gaps: list[Mask] | None = None
        others: dict[str, list[Mask]] = {text: [] for text in self._blank}
        if found:
            regressors, responses = map(np.concatenate, zip(*found, strict=True))
            gaps = [regressors]
            others |= {p.text: [responses] for p in sides[0].expressions if p.text in others}
        used = {name for text in others for name in self._all[text].names}
        scope = {name: value for name, value in formula.scope.items() if name in used}
        factors = formula.learn(run, self.held, sides, gaps, others)
        formula.scope |= scope
        if labels := {t: f for t, f in factors.items() if isinstance(f, Levels)}:
            missing = others | {text: factor.missing() for text, factor in factors.items()}
            dropped = None if gaps is None else incomplete(sides, missing, gaps, run.n)
            formula.levels |= {t: factor.choose_levels(dropped) for t, factor in labels.items()}
        return factors

    def count_levels(
        self, frame: Frame, gaps: list[Mask] | None, groups: GroupCodes
    ) -> dict[str, Seen]:
        """Return the labels of each unlisted factor, in the rows of a batch that stay."""
        run, sides, dropped = self._run(frame), self.formula.sides, None
        if gaps is None:
            factors = {text: run.factor(part, True) for text, part in self.unlisted.items()}
        else:
            factors = self.formula.recall(run, self._all, sides, gaps, frame.whole.factors)
            dropped = incomplete(sides, {t: f.missing() for t, f in factors.items()}, gaps, run.n)
        return {
            text: factor.seen(dropped)
            for text, factor in factors.items()
            if text in self.unlisted and isinstance(factor, Levels)
        }

    def finish(self, seen: dict[str, Seen], empty: Frame) -> None:
        """Settle the levels, given their counts in all the rows, and then the model's columns."""
        if not self._learns:
            return
        formula = self.formula
        for text, labels in seen.items():
            if self._all[text].code is None:
                _refuse_slips(text, labels.labels, labels.counts, empty[text])
            formula.levels[text] = labels.levels()
        formula.levels = {
            text: formula.levels[text] for text in self._all if text in formula.levels
        }
        for text, factor in self._blank.items():
            if isinstance(factor, Levels):
                factor.recode(formula.levels[text], None)
        X, formula.terms = multiply_out(formula.sides[1], self._blank, 0)
        check_distinct(X.names or ())

    def _run(self, frame: Frame, groups: GroupCodes | None = None) -> Evaluation:
        columns = {name: frame[name] for name in self.formula.variables if name in frame}
        return Evaluation(columns, len(frame), frame.index, self.formula.memory, groups)

    def _reads_other_rows(self, part: Expression) -> bool:
        return "lag()" in part.names or part.text in self.formula.unrepeatable

    def __getstate__(self) -> dict[str, Any]:
        """Leave out compiled code, which no pickle holds, and rows, which no worker needs."""
        texts = {"held": list(self.held), "unlisted": list(self.unlisted)}
        return {"formula": self.formula, "_blank": dict.fromkeys(self._blank)} | texts

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._all = {p.text: p for side in self.formula.sides for p in side.expressions}
        self.held, self.unlisted = (
            {text: self._all[text] for text in state[key]} for key in ("held", "unlisted")
        )


def _local_factor(run: Evaluation, part: Expression) -> Numbers | Levels | None:
    """Return a factor of no rows, if its type is known and its value in a row needs no other."""
    columns = {name: run.columns[name] for name in part.names if name in run.columns}
    if any(str(getattr(column, "dtype", "")) == "object" for column in columns.values()):
        return None
    if "lag()" in part.names or run.calls_transform(part) or not run.is_row_by_row(part):
        return None
    factor = run.factor(part, None)
    # Text made from text may be arithmetic on misread numbers, which only the whole column shows.
    from_text = any(is_text(columns[name]) for name in part.computed & columns.keys())
    return None if from_text and isinstance(factor, Levels) else factor


def _refuse_slips(name: str, labels: NDArray[Any], counts: NDArray[Any], blank: Any) -> None:
    """Check a column of text as a fit does, on a short stand-in for it."""
    import narwhals as nw
    import pandas as pd

    is_declared = nw.from_native(blank, series_only=True).dtype != nw.String
    cells = np.repeat(labels, np.minimum(counts, _MOST_REPEATS))
    try:
        read_column(
            name, pd.Series(cells, dtype="category" if is_declared else None), len(cells), None
        )
    except TypeError as error:
        raise TypeError(re.sub(r" at row \d+", "", str(error))) from None
