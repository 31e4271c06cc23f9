"""What follows from a formula's text alone. It is slow to work out, so it is cached."""

import copy
import re
import unicodedata
from functools import lru_cache
from typing import Any, NamedTuple

from blm._common.extras import require
from blm._data.formulas.bars import split_absorbed, split_effects
from blm._data.formulas.expressions import QUOTED, Expression, compile_expression
from blm._data.formulas.operators import misread_arithmetic

_NAMES = re.compile(rf"{QUOTED.pattern}|(?<![\w.])(\w+)(?![\w(])")
_ALIAS = re.compile(r"_alias\d+_")


class Side:
    """The terms on one side of the tilde, and their factors.

    ``expressions`` include those of its ``bars``, and ``lookups`` also the columns they vary by.
    """

    bars: tuple["VaryingTerms", ...] = ()
    absorbs = False  # whether its bars are fixed effects, which stand in for the intercept
    smooths: tuple[tuple[Expression, int], ...] = ()  # each with the most knots that it may have

    def __init__(self, terms: Any, legacy: bool) -> None:
        self.terms = list(terms)
        factors = {f.expr: f for term in terms for f in term.factors if not _is_number(f)}
        self.expressions = [
            Expression(text, None, (text,)) if _is_column(f) else compile_expression(text, legacy)
            for text, f in factors.items()
        ]
        self.has_intercept = any(term.degree == 0 for term in terms)
        self.lookups, self.without_bars = self.expressions, self

    def with_bars(self, bars: list["VaryingTerms"]) -> "Side":
        """Return this side with terms that vary."""
        side = copy.copy(self)
        inner = [part for bar in bars for part in bar.terms.expressions]
        side.bars = tuple(bars)
        side.expressions = list({part.text: part for part in self.expressions + inner}.values())
        by = [Expression(name, None, (name,)) for bar in bars for name in bar.by]
        side.lookups = side.expressions + by
        return side


class VaryingTerms(NamedTuple):
    """A `Bar` whose terms have been parsed."""

    terms: Side
    by: tuple[str, ...]
    correlated: bool


class Product(NamedTuple):
    """Factors whose columns multiply, each with whether it gives up a column to earlier terms."""

    term: str
    factors: tuple[tuple[str, bool], ...]
    scale: float


def _is_number(factor: Any) -> bool:
    return factor.eval_method.value == "literal"


def _is_column(factor: Any) -> bool:
    return factor.eval_method.value == "lookup"


@lru_cache(256)
def parse(text: str, available: tuple[str, ...], legacy: bool, smooths: bool) -> tuple[Side, Side]:
    """Return the responses and the regressors. A dot stands for the ``available`` columns.

    Without ``smooths``, ``s`` is a function like any other.
    """
    plain, absorbed = (text, []) if legacy else split_absorbed(text)
    plain, bars, curves = (text, [], []) if legacy else split_effects(plain, smooths)
    if absorbed and (bars or curves):
        raise ValueError(
            f"a formula cannot have both absorbed effects and varying effects or smooths, as "
            f"{text!r} has; write the absorbed factors as terms, such as C(g) or (1 | g)"
        )
    bars = bars or absorbed
    by = {name for bar in bars for name in bar.by}
    responses, side = _parse(plain, tuple(name for name in available if name not in by), legacy)
    if absorbed and not side.has_intercept:  # categories must still give up a level to the effects
        side = Side([*_parse("1", (), False)[1].terms, *side.terms], legacy)
    side.absorbs = bool(absorbed)
    side.smooths = tuple(
        (_parse(curve.argument, (), False)[1].expressions[0], curve.knots) for curve in curves
    )
    varying = [VaryingTerms(_parse(bar.terms, (), False)[1], *bar[1:]) for bar in bars]
    return responses, side.with_bars(varying) if bars else side


def _parse(text: str, available: tuple[str, ...], legacy: bool) -> tuple[Side, Side]:
    formulaic = require("formulaic", "formula")
    aliases = _Aliases()
    source = text if legacy else aliases.hide(text)
    columns = available if legacy else tuple(map(aliases.of, available))
    context = {"__formulaic_variables_available__": columns}
    try:
        if not legacy and (mistake := misread_arithmetic(source, context)):
            raise ValueError(f"cannot read the formula {text!r}: {aliases.restore(mistake)}")
        parsed = formulaic.Formula(source, _context=context)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = aliases.restore(str(error).partition("\n")[0])
        if isinstance(error, SyntaxError):
            reason += '; inside a call, write a column such as class or 2nd as Q("class")'
        raise ValueError(f"cannot read the formula {text!r}: {reason}") from None
    sides = getattr(parsed, "lhs", formulaic.SimpleFormula()), getattr(parsed, "rhs", parsed)
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides):
        raise ValueError(
            f"a formula must have one part on each side; got {text!r}. Varying effects go in "
            "brackets, as in 'y ~ x + (1 | g)', and fixed ones as in 'y ~ x | g'"
        )
    factors = {id(f): f for side in sides for term in side for f in term.factors}
    for factor in factors.values():
        factor.expr = aliases.restore(factor.expr, "" if _is_column(factor) else "`")
    responses = Side(sides[0], legacy)
    taken = {name for expression in responses.expressions for name in expression.names}
    # A dot must not stand for the response's columns, and formulaic misses some, such as the y of
    # center(y).
    if not taken.isdisjoint(available):
        return _parse(text, tuple(name for name in available if name not in taken), legacy)
    return responses, Side(sides[1], legacy)


@lru_cache(256)
def products(side: Side, spanning: frozenset[str]) -> list[Product]:
    """Return the terms coded to full rank, given the factors whose columns sum to a constant.

    That depends on nothing else, so formulaic decides it on two rows of stand-ins.
    """
    import pandas as pd
    from formulaic import SimpleFormula, model_matrix
    from formulaic.parser.types import Factor, Term

    names = {part.text: f"factor{i}" for i, part in enumerate(side.expressions)}
    texts = {name: text for text, name in names.items()}
    stand_ins = {
        name: pd.Categorical([0, 1]) if text in spanning else [0.0, 1.0]
        for text, name in names.items()
    }
    terms = [
        Term(
            f if _is_number(f) else Factor(names[f.expr], eval_method="lookup")
            for f in term.factors
        )
        for term in side.terms
    ]
    frame = pd.DataFrame(stand_ins, index=range(2))
    spec = model_matrix(SimpleFormula(terms), frame, context={}).model_spec
    return [
        Product(
            ":".join(texts.get(factor.expr, factor.expr) for factor in term.factors),
            tuple((texts[part.factor.expr], part.reduced) for part in scoped.factors),
            scoped.scale,
        )
        for term, scoped_terms, _ in spec.structure
        for scoped in scoped_terms
        if scoped.factors
    ]


class _Aliases:
    """Stand-ins for the names that a parser would change.

    formulaic takes a column called 1 for the intercept, and Python rewrites letters such as µ.
    """

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def of(self, name: str) -> str:
        if name.isidentifier() and unicodedata.is_normalized("NFKC", name):
            return name
        alias = self._aliases.setdefault(name, f"_alias{len(self._aliases)}_")
        self._names[alias] = name
        return alias

    def hide(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            quoted, bare = match[2], match[3]
            if quoted and (alias := self.of(quoted)) != quoted:
                return f" {alias} "
            is_changed = bare and not unicodedata.is_normalized("NFKC", bare)
            return self.of(bare) if is_changed else match[0]

        return _NAMES.sub(replace, text)

    def restore(self, text: str, quote: str = "`") -> str:
        names = self._names
        return _ALIAS.sub(lambda m: quote + names[m[0]] + quote if m[0] in names else m[0], text)
