"""A formula with what it learnt from its first rows, so that later rows get the same columns."""

import copy
import dataclasses
import itertools
import unicodedata
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np

from blm._common.lazy import lazy
from blm._data.columns import is_pandas, is_series
from blm._data.effects import Effects
from blm._data.formulas.bars import SMOOTH
from blm._data.formulas.dependence import depends_on_other_rows, fingerprint, holds_rows
from blm._data.formulas.effects import learn_smooths, smooth_effects, varying_effects
from blm._data.formulas.evaluation import Evaluation, GroupCodes, Memory
from blm._data.formulas.expressions import Expression
from blm._data.formulas.factors import Levels, Mask, read_groups
from blm._data.formulas.functions import built_in, spelling_for
from blm._data.formulas.scope import Module, callers_scope, from_plain, same, to_plain
from blm._data.formulas.sparse_terms import densified, joined
from blm._data.formulas.syntax import Side, parse
from blm._data.formulas.terms import Factors, column_products, multiply_out
from blm._data.frames import Columns, Frame, check_distinct, join_if_small, lacks_columns
from blm._data.sparse import is_sparse

_ABSENT_FROM_FORMAT_2: dict[str, Any] = {"summaries": {}, "unrepeatable": {}, "legacy": True}


class Evaluated(NamedTuple):
    """What a ``formula`` makes of some rows. ``y`` is a vector, `Columns` or None."""

    X: Columns
    y: Any
    formula: "Formula"
    effects: tuple[Effects, ...] = ()


@dataclasses.dataclass(eq=False)
class Formula:
    """A fitted formula. `fit` builds it, and nothing changes it afterwards.

    Attributes
    ----------
    text : str
    available : tuple of str
        The columns that a dot in the text may stand for.
    variables : tuple of str
        The columns that it reads.
    scope : dict
        The other things that it names, from its caller.
    transforms, levels : dict
        What each stateful call learnt, and the levels of each categorical factor, by their text.
    terms : dict
        The names of each term's columns.
    responses : tuple of str
        Those that it gives, if it stands for only some models of its fit; otherwise empty.
    summaries : dict
        The values that parts of its code, such as ``x.mean()``, had in the fit, by their text.
    unrepeatable : dict
        The factors in which a row's value depends on the other rows. Each has the fingerprint of
        the only rows that it can be evaluated on.
    legacy : bool
        Whether it comes from a file of format 2, and so keeps the meaning that it was fitted with.
    """

    text: str
    available: tuple[str, ...]
    variables: tuple[str, ...] = ()
    scope: dict[str, Any] = dataclasses.field(default_factory=dict)
    transforms: dict[str, Any] = dataclasses.field(default_factory=dict)
    levels: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    terms: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    responses: tuple[str, ...] = ()
    summaries: dict[str, Any] = dataclasses.field(default_factory=dict)
    unrepeatable: dict[str, str] = dataclasses.field(default_factory=dict)
    legacy: bool = False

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
        self = cls._written(text, frame.remaining())
        sides = self._sides if response else self._sides[1:]
        return self._evaluate(frame, self._capture(frame, sides), sides, gaps, groups, learn=True)

    @classmethod
    def _written(cls, text: str, available: tuple[str, ...]) -> Self:
        """Return a formula not yet fitted. A function ``s`` of the caller's replaces the smooth."""
        self = cls(text, available if "." in text else ())
        if SMOOTH.search(text) and callable(own := callers_scope().get("s")):
            self.scope["s()"] = own
        return self

    @classmethod
    def names_in(cls, text: str, available: Iterable[str]) -> set[str]:
        """Return all that a formula looks up, where a dot stands for the ``available`` columns."""
        sides = cls._written(text, tuple(available))._sides
        return {name for side in sides for part in side.lookups for name in part.names}

    @classmethod
    def keeps_rows(cls, text: str, available: Iterable[str]) -> bool:
        """Return whether a formula will have effects, whose statistics are the rows."""
        return cls._written(text, tuple(available)).has_effects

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
        left, right = self._sides
        sides = (left,) * response + (right if varying else right.without_bars,)
        needed = self._reads(sides)
        if absent := [name for name in needed if name not in frame]:
            raise lacks_columns("X", absent, frame)
        columns = {name: frame[name] for name in needed}
        return self._evaluate(frame, columns, sides, gaps, groups, learn=False)

    @property
    def _sides(self) -> tuple[Side, Side]:
        return parse(self.text, self.available, self.legacy, "s()" not in self.scope)

    @property
    def _memory(self) -> Memory:
        return Memory(self.scope, self.transforms, self.summaries, self.legacy)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the columns, without the intercept."""
        return tuple(itertools.chain.from_iterable(self.terms.values()))

    @property
    def intercept(self) -> bool:
        """Whether the formula has an intercept."""
        return self._sides[1].has_intercept and not self._sides[1].absorbs

    @property
    def absorbed(self) -> frozenset[frozenset[str]]:
        """The columns of each factor whose effects it absorbs."""
        side = self._sides[1]
        return frozenset(frozenset(bar.by) for bar in side.bars if side.absorbs)

    @property
    def has_effects(self) -> bool:
        """Whether it has varying effects, smooths or absorbed effects."""
        return bool(self._sides[1].bars or self._sides[1].smooths)

    @property
    def regressors(self) -> tuple[str, ...]:
        """The columns of a frame that a prediction reads."""
        return self._reads(self._sides[1:])

    @property
    def response_variables(self) -> tuple[str, ...]:
        """The columns of a frame that the response is made from."""
        return self._reads(self._sides[:1])

    @property
    def response_name(self) -> str:
        """The left side, or the part of it that this formula gives."""
        return " + ".join(self.responses or map(str, self._sides[0].terms))

    @property
    def computes_response(self) -> bool:
        """Whether the response is more than a column as it stands."""
        return any(expression.code for expression in self._sides[0].expressions)

    @property
    def has_code(self) -> bool:
        """Whether any factor is more than a column as it stands."""
        return any(expression.code for side in self._sides for expression in side.expressions)

    @lazy
    def makes_columns(self) -> bool:
        """Whether the model's columns differ from those that it reads."""
        return self.has_effects or set(self.regressors) != set(self.names)

    def positions(self) -> dict[str, range]:
        """Return where each term's columns lie among `names`."""
        ends = itertools.accumulate(map(len, self.terms.values()))
        pairs = zip(self.terms.items(), ends, strict=True)
        return {term: range(end - len(names), end) for (term, names), end in pairs}

    def partners(self, columns: Iterable[str]) -> list[str]:
        """Return the other columns that share a term or a bar with any of these."""
        side, columns = self._sides[1], set(columns)
        names = {expression.text: expression.names for expression in side.expressions}
        sets = [
            {n for text in texts for n in names[text]} for texts in self.term_factors().values()
        ]
        for bar in side.bars:
            sets.append({*bar.by, *(n for part in bar.terms.expressions for n in part.names)})
        shared = {name for names in sets if names & columns for name in names} - columns
        return [name for name in self.regressors if name in shared]

    def linear_in(self, columns: Iterable[str]) -> list[str]:
        """Return some of these columns, such that the model's are linear in all of them at once."""
        side = self._sides[1]
        bent = {name for part in side.expressions if part.code for name in part.names}
        bent |= {name for curve, _ in side.smooths for name in curve.names}
        bent |= {name for bar in side.bars for name in bar.by} | self.levels.keys()
        linear = []
        for name in columns:
            if name not in bent:
                linear.append(name)
                bent.update(self.partners([name]))
        return linear

    @property
    def reads_other_rows(self) -> bool:
        """Whether a row's columns may depend on the rest of its frame, as under ``lag``."""
        expressions = self._sides[1].expressions
        return bool(self.unrepeatable) or any("lag()" in part.names for part in expressions)

    def _reads(self, sides: Iterable[Side]) -> tuple[str, ...]:
        used = {name for side in sides for part in side.lookups for name in part.names}
        return tuple(name for name in self.variables if name in used)

    def _capture(self, frame: Frame, sides: Iterable[Side]) -> dict[str, Any]:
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
        run = Evaluation(columns, n, frame.index, self._memory, groups)
        by = {
            name: read_groups(name, columns[name], n, learn)
            for bar in sides[-1].bars
            for name in bar.by
        }
        if by and gaps is not None:
            gaps = gaps + [part.codes < 0 for part in by.values()]
        if learn:
            factors = self._learn(run, expressions, sides, gaps, {})
        else:
            given = {} if frame.whole is None else frame.whole.factors
            factors = self._recall(run, expressions, sides, gaps, given)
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

    def _learn(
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

    def _recall(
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

    def check_same(self, other: "Formula") -> None:
        """Raise unless another formula means the same by its columns, as merging needs."""
        if other is not self and not same(self._meaning(), other._meaning()):
            raise ValueError(
                f"the formulas {self.text!r} and {other.text!r} differ, or learnt different levels "
                "or transforms from their rows, so their statistics cannot be merged; use update "
                "or SufficientStats.from_batches, which reuse the first"
            )

    def _meaning(self) -> list[Any]:
        responses = sorted(self.responses or map(str, self._sides[0].terms))
        learnt: list[Any] = [
            self.transforms,
            self.summaries,
            self.unrepeatable,
            self.levels,
            self.scope,
        ]
        learnt.append(self.has_effects and "".join(self.text.split()))
        return [responses, self.intercept, *learnt, self.legacy and "exp10" in self.text]

    def __getstate__(self) -> dict[str, Any]:
        modules = {k: v for k, v in self.scope.items() if isinstance(v, ModuleType)}
        scope = self.scope | {name: Module(module.__name__) for name, module in modules.items()}
        return vars(self) | {"scope": scope}

    def state(self) -> dict[str, Any]:
        """Return the formula as plain values and arrays."""
        return vars(self) | {
            "available": list(self.available),
            "variables": list(self.variables),
            "responses": list(self.responses),
            "scope": {name: to_plain(value, name) for name, value in self.scope.items()},
            "transforms": {key: to_plain(value, key) for key, value in self.transforms.items()},
            "summaries": {key: to_plain(value, key) for key, value in self.summaries.items()},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `state`. This imports what the state names, so it must be trusted."""
        state = _ABSENT_FROM_FORMAT_2 | state
        scope, transforms, summaries = (
            {name: from_plain(value) for name, value in dict(state[key]).items()}
            for key in ("scope", "transforms", "summaries")
        )
        return cls(
            str(state["text"]),
            tuple(state["available"]),
            tuple(state["variables"]),
            scope,
            transforms,
            dict(state["levels"]),
            dict(state["terms"]),
            tuple(state.get("responses", ())),
            summaries,
            dict(state["unrepeatable"]),
            bool(state["legacy"]),
        )

    def term_factors(self) -> dict[str, frozenset[str]]:
        """Return the texts of each term's factors, under the same keys as `positions`."""
        side = self._sides[1]
        texts = {expression.text for expression in side.expressions}
        factors = ([factor.expr for factor in term.factors] for term in side.terms)
        by_term = {":".join(parts): frozenset(texts.intersection(parts)) for parts in factors}
        return {term: by_term[term] for term in self.terms}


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
