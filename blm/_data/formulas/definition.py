"""A formula's text and what it has learnt, with all that can be told from those alone."""

import dataclasses
import itertools
from collections.abc import Iterable
from types import ModuleType
from typing import Any, Self

from blm._common.lazy import lazy
from blm._data.formulas.bars import SMOOTH
from blm._data.formulas.evaluation import Memory
from blm._data.formulas.scope import Module, callers_scope, from_plain, same, to_plain
from blm._data.formulas.syntax import Side, parse

_ABSENT_FROM_FORMAT_2: dict[str, Any] = {"summaries": {}, "unrepeatable": {}, "legacy": True}


@dataclasses.dataclass(eq=False)
class Definition:
    """The part of a `Formula` that needs no rows.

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
    def written(cls, text: str, available: tuple[str, ...]) -> Self:
        """Return a formula not yet fitted. A function ``s`` of the caller's replaces the smooth."""
        self = cls(text, available if "." in text else ())
        if SMOOTH.search(text) and callable(own := callers_scope().get("s")):
            self.scope["s()"] = own
        return self

    @classmethod
    def names_in(cls, text: str, available: Iterable[str]) -> set[str]:
        """Return all that a formula looks up, where a dot stands for the ``available`` columns."""
        sides = cls.written(text, tuple(available)).sides
        return {name for side in sides for part in side.lookups for name in part.names}

    @classmethod
    def keeps_rows(cls, text: str, available: Iterable[str]) -> bool:
        """Return whether a formula will have effects, whose statistics are the rows."""
        return cls.written(text, tuple(available)).has_effects

    @property
    def sides(self) -> tuple[Side, Side]:
        """The left side and the right, parsed."""
        return parse(self.text, self.available, self.legacy, "s()" not in self.scope)

    @property
    def memory(self) -> Memory:
        """What an `Evaluation` recalls, and in a fit adds to."""
        return Memory(self.scope, self.transforms, self.summaries, self.legacy)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the columns, without the intercept."""
        return tuple(itertools.chain.from_iterable(self.terms.values()))

    @property
    def intercept(self) -> bool:
        """Whether the formula has an intercept."""
        return self.sides[1].has_intercept and not self.sides[1].absorbs

    @property
    def absorbed(self) -> frozenset[frozenset[str]]:
        """The columns of each factor whose effects it absorbs."""
        side = self.sides[1]
        return frozenset(frozenset(bar.by) for bar in side.bars if side.absorbs)

    @property
    def has_effects(self) -> bool:
        """Whether it has varying effects, smooths or absorbed effects."""
        return bool(self.sides[1].bars or self.sides[1].smooths)

    @property
    def regressors(self) -> tuple[str, ...]:
        """The columns of a frame that a prediction reads."""
        return self.reads(self.sides[1:])

    @property
    def response_variables(self) -> tuple[str, ...]:
        """The columns of a frame that the response is made from."""
        return self.reads(self.sides[:1])

    @property
    def response_name(self) -> str:
        """The left side, or the part of it that this formula gives."""
        return " + ".join(self.responses or map(str, self.sides[0].terms))

    @property
    def computes_response(self) -> bool:
        """Whether the response is more than a column as it stands."""
        return any(expression.code for expression in self.sides[0].expressions)

    @property
    def has_code(self) -> bool:
        """Whether any factor is more than a column as it stands."""
        return any(expression.code for side in self.sides for expression in side.expressions)

    @lazy
    def makes_columns(self) -> bool:
        """Whether the model's columns differ from those that it reads."""
        return self.has_effects or set(self.regressors) != set(self.names)

    def positions(self) -> dict[str, range]:
        """Return where each term's columns lie among `names`."""
        ends = itertools.accumulate(map(len, self.terms.values()))
        pairs = zip(self.terms.items(), ends, strict=True)
        return {term: range(end - len(names), end) for (term, names), end in pairs}

    def term_factors(self) -> dict[str, frozenset[str]]:
        """Return the texts of each term's factors, under the same keys as `positions`."""
        side = self.sides[1]
        texts = {expression.text for expression in side.expressions}
        factors = ([factor.expr for factor in term.factors] for term in side.terms)
        by_term = {":".join(parts): frozenset(texts.intersection(parts)) for parts in factors}
        return {term: by_term[term] for term in self.terms}

    def partners(self, columns: Iterable[str]) -> list[str]:
        """Return the other columns that share a term or a bar with any of these."""
        side, columns = self.sides[1], set(columns)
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
        side = self.sides[1]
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
        expressions = self.sides[1].expressions
        return bool(self.unrepeatable) or any("lag()" in part.names for part in expressions)

    def reads(self, sides: Iterable[Side]) -> tuple[str, ...]:
        """Return the columns of a frame that some sides read."""
        used = {name for side in sides for part in side.lookups for name in part.names}
        return tuple(name for name in self.variables if name in used)

    def check_same(self, other: Self) -> None:
        """Raise unless another formula means the same by its columns, as merging needs."""
        if other is not self and not same(self._meaning(), other._meaning()):
            raise ValueError(
                f"the formulas {self.text!r} and {other.text!r} differ, or learnt different levels "
                "or transforms from their rows, so their statistics cannot be merged; use update "
                "or SufficientStats.from_batches, which reuse the first"
            )

    def _meaning(self) -> list[Any]:
        responses = sorted(self.responses or map(str, self.sides[0].terms))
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
