"""Evaluating a formula, which learns from its first rows what later ones will need."""

import copy
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from blm._data.columns import is_pandas, is_series
from blm._data.effects import Effects
from blm._data.formulas.definition import Definition
from blm._data.formulas.dependence import depends_on_other_rows, fingerprint, holds_rows
from blm._data.formulas.effects import learn_smooths, smooth_effects, varying_effects
from blm._data.formulas.evaluation import Evaluation, GroupCodes
from blm._data.formulas.expressions import Expression
from blm._data.formulas.factors import Levels, Mask, read_groups
from blm._data.formulas.functions import built_in, spelling_for
from blm._data.formulas.scope import callers_scope
from blm._data.formulas.sparse_terms import densified, joined
from blm._data.formulas.syntax import Side
from blm._data.formulas.terms import Factors, column_products, multiply_out
from blm._data.frames import Columns, Frame, join_if_small
from blm._data.names import check_distinct, lacks_columns
from blm._data.sparse import is_sparse


class Evaluated(NamedTuple):
    """What a ``formula`` makes of some rows. ``y`` is a vector, `Columns` or None."""

    X: Columns
    y: Any
    formula: "Formula"
    effects: tuple[Effects, ...] = ()


class Formula(Definition):
    """A fitted formula. `fit` builds it, and nothing changes it afterwards."""

    @classmethod
    def fit(
        cls,
        text: str,
        frame: Frame,
        gaps: list[Mask] | None,
        *,
        response: bool = True,
        groups: GroupCodes | None = None,
    ) -> Evaluated:
        """Return the columns of a first frame, and the formula as fitted to them.

        ``gaps`` is None unless incomplete rows will be dropped, and then marks any others that
        will be. Nothing is learnt from those rows. ``groups`` is called only for ``lag``, which
        looks back within each.
        """
        if frame.whole is not None:
            return frame.whole.formula.apply(frame, response=response, gaps=gaps, groups=groups)
        self = cls.written(text, frame.remaining())
        sides = self.sides if response else self.sides[1:]
        return self._evaluate(frame, self.capture(frame, sides), sides, gaps, groups, learn=True)

    def apply(
        self,
        frame: Frame,
        *,
        response: bool,
        varying: bool = True,
        gaps: list[Mask] | None = None,
        groups: GroupCodes | None = None,
    ) -> Evaluated:
        """Return the columns of later rows, perhaps with their response."""
        left, right = self.sides
        sides = (left,) * response + (right if varying else right.without_bars,)
        needed = self.reads(sides)
        if absent := [name for name in needed if name not in frame]:
            raise lacks_columns("X", absent, frame)
        columns = {name: frame[name] for name in needed}
        return self._evaluate(frame, columns, sides, gaps, groups, learn=False)

    def capture(self, frame: Frame, sides: Iterable[Side]) -> dict[str, Any]:
        """Settle what each name means, and return those that are columns."""
        columns: dict[str, Any] = {}
        outside = None
        for expression in (part for side in sides for part in side.lookups):
            for name in expression.names:
                if name in frame:
                    columns[name] = columns[name] if name in columns else frame[name]
                    continue
                outside, called = outside or callers_scope(), name.endswith("()")
                # Python normalises the names in code, so that µ and μ are one letter.
                bare = unicodedata.normalize("NFKC", name.removesuffix("()"))
                value = outside.get(bare)
                if not called and _is_column(value, name, frame):
                    columns[name] = value
                elif expression.code and bare in outside and (callable(value) or not called):
                    is_mutable = isinstance(value, (list, dict, set, np.ndarray))
                    self.scope[name] = copy.deepcopy(value) if is_mutable else value
                elif not expression.code or built_in(name) is None:
                    raise _undefined(name, frame)
        self.scope = {k: v for k, v in self.scope.items() if v is None or v is not built_in(k)}
        self.variables = tuple(columns)
        return columns

    def _evaluate(
        self,
        frame: Frame,
        columns: Mapping[str, Any],
        sides: tuple[Side, ...],
        gaps: list[Mask] | None,
        groups: GroupCodes | None,
        *,
        learn: bool,
    ) -> Evaluated:
        n, expressions = len(frame), {e.text: e for side in sides for e in side.expressions}
        run = Evaluation(columns, n, frame.index, self.memory, groups)
        by = {
            name: read_groups(name, columns[name], n, learn)
            for bar in sides[-1].bars
            for name in bar.by
        }
        if by and gaps is not None:
            gaps = gaps + [part.codes < 0 for part in by.values()]
        if learn:
            factors = self.learn(run, expressions, sides, gaps, {})
        else:
            given = {} if frame.whole is None else frame.whole.factors
            factors = self.recall(run, expressions, sides, gaps, given)
        labels = {text: factor for text, factor in factors.items() if isinstance(factor, Levels)}
        dropped = None
        if (labels or sides[-1].smooths) and gaps is not None:
            dropped = incomplete(sides, {t: f.missing() for t, f in factors.items()}, gaps, n)
        for text, factor in labels.items():
            if learn:
                self.levels[text] = factor.choose_levels(dropped)
            factor.recode(self.levels[text], dropped)

        X, terms = multiply_out(sides[-1], factors, n)
        if learn:
            check_distinct(X.names or ())
            self.terms = terms
        elif terms != self.terms:
            raise ValueError(f"the formula gave the columns {X.names}; expected {self.names}")
        y = self._response(sides[0], factors, n) if len(sides) == 2 else None
        for text, factor in labels.items():
            # A factor of one level may give no column, so its missing rows must be marked in the
            # others.
            if len(factor.levels) < 2:
                must_be_whole = gaps is None and len(sides) == 2
                X, y = _mark_missing(X, y, text, factor.missing()[0], must_be_whole)
        if learn:
            self.transforms |= learn_smooths(sides[-1], factors, dropped)
        effects = varying_effects(sides[-1], factors, by, n)
        effects += smooth_effects(sides[-1], factors, self.transforms)
        X = densified(X) if self.has_effects else joined(X)
        return Evaluated(join_if_small(X.arrays, self.names), y, self, tuple(effects))

    def learn(
        self,
        run: Evaluation,
        expressions: dict[str, Expression],
        sides: tuple[Side, ...],
        gaps: list[Mask] | None,
        others: dict[str, list[Mask]],
    ) -> Factors:
        """Return the factors of the first rows, and keep just what later rows will need.

        ``others`` has the missing rows of any factors that are evaluated elsewhere.
        """
        factors: Factors = {text: run.factor(e, None) for text, e in expressions.items()}
        if gaps is not None and run.stateful:
            # A row that is NaN because of a summary, as in sqrt(x - x.mean()), still counts in it.
            missing = {
                text: [run.gaps(e)] if e.summarised(self.summaries) else factors[text].missing()
                for text, e in expressions.items()
            }
            run.dropped = incomplete(sides, others | missing, gaps, run.n)
        if run.dropped is not None:
            self.transforms.clear()
            self.summaries.clear()
            factors |= {t: run.factor(e, None) for t, e in expressions.items() if t in run.stateful}

        needed: set[str] = set()
        for text, expression in expressions.items():
            if expression.code is None:
                continue
            needs = expression.needs(self.summaries)
            if depends_on_other_rows(run, expression, factors[text], thorough=True):
                values = (self.scope.get(key, self.summaries.get(key)) for key in needs)
                if any(holds_rows(value, run.n) for value in values):
                    # The caller's rows are not kept, so no frame can be evaluated again. An empty
                    # fingerprint matches none.
                    self.unrepeatable[text] = ""
                    continue
                self.unrepeatable[text] = fingerprint(run, expression)
            needed |= needs
        self.scope = {name: value for name, value in self.scope.items() if name in needed}
        # A copy lets go of the frame that a value may be a view of.
        self.summaries = {k: copy.deepcopy(v) for k, v in self.summaries.items() if k in needed}
        return factors

    def recall(
        self,
        run: Evaluation,
        expressions: dict[str, Expression],
        sides: tuple[Side, ...],
        gaps: list[Mask] | None,
        given: Factors,
    ) -> Factors:
        """Return the factors of later rows, of which some may be ``given``."""
        own = {text: e for text, e in expressions.items() if text not in given}
        self._refuse_other_rows(run, own)
        factors = {text: factor for text, factor in given.items() if text in expressions}
        # Transforms go last and skip dropped rows, which may lie outside a spline's bounds.
        skips = gaps is not None and self.transforms
        last = {text: e for text, e in own.items() if skips and run.calls_transform(e)}
        factors |= {t: run.factor(e, t in self.levels) for t, e in own.items() if t not in last}
        if last:
            missing = {text: factor.missing() for text, factor in factors.items()}
            missing |= {text: [run.gaps(e)] for text, e in last.items()}
            run.dropped = incomplete(sides, missing, gaps or [], run.n)
            factors |= {text: run.factor(e, text in self.levels) for text, e in last.items()}
        self._refuse_new_dependence(run, own, factors)
        return factors

    def _refuse_other_rows(self, run: Evaluation, expressions: dict[str, Expression]) -> None:
        for text, expected in self.unrepeatable.items():
            if text in expressions and fingerprint(run, expressions[text]) != expected:
                raise _depends_on_other_rows(text)

    def _refuse_new_dependence(
        self, run: Evaluation, expressions: dict[str, Expression], factors: Factors
    ) -> None:
        """Try later rows too, since those of the fit may have had no gap to fill, for example."""
        for text, expression in expressions.items():
            if expression.code is None or self.legacy or text in self.unrepeatable:
                continue
            if depends_on_other_rows(run, expression, factors[text], thorough=False):
                raise _depends_on_other_rows(text)

    def _response(self, side: Side, factors: Factors, n: int) -> Any:
        if labels := [part.text for part in side.expressions if part.text in self.levels]:
            if not self.levels[labels[0]]:  # a file's reader takes an empty column for text
                raise ValueError(f"there are no rows with a value of the response {labels[0]!r}")
            raise TypeError(f"the response {labels[0]!r} must hold real numbers; got categories")
        y, _ = multiply_out(side, factors, n)
        if self.responses:
            by_name = dict(zip(y.names or (), y.arrays, strict=True))
            y = Columns(tuple(by_name[name] for name in self.responses), self.responses)
        return None if not y.names else y.arrays[0] if len(y.names) == 1 else y


def _depends_on_other_rows(text: str) -> ValueError:
    return ValueError(
        f"{text!r} gives a row a value that depends on the other rows, or on their "
        "order or index, so later rows would not be on the scale of the fit. Make it a column "
        "of the frame, or use what a formula remembers: its own center(x), scale(x) "
        "and lag(x), or a summary such as I(x / x.max())"
    )


def _undefined(name: str, frame: Frame) -> ValueError:
    name, called = name.removesuffix("()"), name.endswith("()")
    cut_short = [c for c in frame if c.startswith(name) and not c[: len(name) + 1].isidentifier()]
    remedy = f". Put a name such as `{cut_short[0]}` in backticks" if cut_short else ""
    if called and (spelling := spelling_for(name)):
        remedy = f". {spelling}"
    return ValueError(
        f"the formula names {name!r}, which is neither a column nor defined by the caller; "
        f"the frame has {list(frame)[:20]}{remedy}"
    )


def _is_column(value: Any, name: str, frame: Frame) -> bool:
    """Return whether a variable of the caller's has a value for each row."""
    is_array = is_series(value) or (isinstance(value, np.ndarray) and value.ndim > 0)
    if not is_array or len(value) != len(frame):
        return False
    if is_pandas(value) and frame.index is not None and not value.index.equals(frame.index):
        raise ValueError(f"the indexes of the frame and {name} differ; make {name} a column")
    return True


def incomplete(
    sides: tuple[Side, ...], missing: dict[str, list[Mask]], gaps: list[Mask], n: int
) -> Mask | None:
    """Return the rows that lack a regressor or all the responses, or None if none does."""
    responses, regressors = (
        [rows for part in side.expressions for rows in missing[part.text]]
        for side in (sides[0], sides[-1])
    )
    dropped = np.all(responses, axis=0) if responses else np.zeros(n, bool)
    for rows in (*regressors, *gaps):
        dropped |= rows
    return dropped if dropped.any() else None


def _mark_missing(
    X: Columns, y: Any, text: str, rows: Mask, must_be_whole: bool
) -> tuple[Columns, Any]:
    """Return X and y with NaN in the rows that lack a factor, or raise if they cannot have any."""
    if not rows.any():
        return X, y

    def blank(columns: Any) -> Any:
        if isinstance(columns, Columns):
            return Columns(tuple(map(blank, columns.arrays)), columns.names)
        if is_sparse(columns):
            return column_products((columns,), (np.where(rows, np.nan, 1),), text)[0]
        return np.where(rows, np.nan, columns)

    if must_be_whole or (not X.names and y is None):
        raise ValueError(
            f"{text!r} has a missing value at row {rows.argmax()}. If that stands for a level, "
            'such as "no", fill it in; otherwise leave such rows out, as missing="drop" does'
        )
    return (blank(X), y) if X.names else (X, blank(y))
