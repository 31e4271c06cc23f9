"""The terms of a formula that formulaic does not know: ``(1 + x | g)``, ``s(x)`` and ``| g``."""

import re
from itertools import pairwise
from typing import NamedTuple

from blm._data.formulas.expressions import QUOTED

SMOOTH = re.compile(r"(?<![\w.])s\(")
_COLUMN = re.compile(
    r"""\s*(?:(?:C|factor)\()?\s*(?:`(.*?)`|Q\(["'](.*?)["']\)|([\w.]+))\s*\)?\s*"""
)
_VARIABLE = re.compile(r"\s*(?![\d.])[\w.]+(?:\(_*\))?\s*|\s*\{_*\}\s*")
_KNOTS = re.compile(r"\s*k\s*=\s*(\d+)\s*")
_DEFAULT_KNOTS, _MOST_KNOTS = 20, 200


class Bar(NamedTuple):
    """``terms`` that vary by the combinations of the columns ``by``."""

    terms: str
    by: tuple[str, ...]
    correlated: bool


class Smooth(NamedTuple):
    """A spline in ``argument``, with at most this many ``knots``."""

    argument: str
    knots: int


def split_effects(text: str, smooths: bool) -> tuple[str, list[Bar], list[Smooth]]:
    """Return a formula without its bars, and those. Each smooth leaves its straight line behind."""
    *left, right = _split(text, "~")
    kept: list[str] = []
    dropped, bars, curves = [], [], []
    for part in _split(right, "+"):
        term, *removed = _split(part, "-")
        inside = _inside(term, "(")
        if inside is not None and len(pieces := _split(inside, "|")) > 1:
            _refuse_buried(pieces[0], text, smooths)
            bars += _read_bar(pieces, term.strip())
            term = "" if kept or removed else "1"
        elif smooths and (inside := _inside(term, "s(")) is not None:
            curves.append(_read_smooth(inside, term.strip()))
            term = curves[-1].argument
        _refuse_buried("-".join([term, *removed]), text, smooths)
        dropped += removed
        if term or removed or not bars:
            kept.append("-".join([term or ("1" if not kept else ""), *removed]))
    if not (bars or curves):
        return text, [], []
    lines = ["".join(term.split()) for term in [curve.argument for curve in curves] + dropped]
    for curve, line in zip(curves, lines, strict=False):
        if lines.count(line) > 1:
            raise ValueError(
                f"cannot read the formula {text!r}: write s({curve.argument}) once, and do not "
                "remove its straight line"
            )
    joined = "".join(part if part.startswith("-") else f"+{part}" for part in kept)
    return "~".join([*left, joined.removeprefix("+")]), bars, curves


def _refuse_buried(terms: str, text: str, smooths: bool) -> None:
    """Raise if a bar or a smooth is a part of other terms. The insides of calls are code."""
    masked = _masked(terms)
    groups = [
        terms[slice(*found.span(1))] for found in re.finditer(r"(?<![\w)\]])\((_*)\)", masked)
    ]
    if (smooths and SMOOTH.search(masked)) or any("|" in _masked(group) for group in groups):
        raise ValueError(
            f"cannot read the formula {text!r}: varying effects and smooths are terms of their "
            "own, joined to the others by '+', as in 'y ~ s(x) + z + (1 + z | g)'"
        )
    for group in groups:
        _refuse_buried(group, text, smooths)


def split_absorbed(text: str) -> tuple[str, list[Bar]]:
    """Return a formula without the factors after its bar, as in fixest, and those."""
    *left, right = _split(text, "~")
    terms, *after = _split(right, "|")
    if not after:
        return text, []
    found: dict[frozenset[str], Bar] = {}
    for factor in _split("|".join(after), "+"):
        names = [name for part in _split(factor, ":") for name in _split(part, "^")]
        matches = [match for match in map(_COLUMN.fullmatch, names) if match]
        by = tuple(dict.fromkeys(match[1] or match[2] or match[3] for match in matches))
        if len(matches) < len(names) or not terms.strip() or "." in by:
            raise ValueError(
                f"cannot read the formula {text!r}: the terms come first, then one bar, and then "
                "the columns to absorb, as in 'y ~ x | unit + year' or 'y ~ 1 | state^year'. "
                "Varying effects go in brackets, as in 'y ~ x + (1 | g)'"
            )
        found.setdefault(frozenset(by), Bar("1", by, False))
    return "~".join([*left, terms]), list(found.values())


def _masked(text: str) -> str:
    """Return text that is blank where it is quoted, and inside its outermost brackets."""
    depth, shown = 0, []
    for letter in QUOTED.sub(lambda match: "_" * len(match[0]), text):
        depth -= letter in ")]}"
        shown.append("_" if depth > 0 else letter)
        depth += letter in "([{"
    return "".join(shown)


def _split(text: str, mark: str) -> list[str]:
    cuts = [-1, *(i for i, letter in enumerate(_masked(text)) if letter == mark), len(text)]
    return [text[start + 1 : stop] for start, stop in pairwise(cuts)]


def _inside(term: str, opening: str) -> str | None:
    """Return what is in the brackets, if the term is one pair of them that opens so."""
    term = term.strip()
    inner = term[len(opening) : -1]
    return inner if _masked(term) == f"{opening}{'_' * len(inner)})" else None


def _read_bar(pieces: list[str], term: str) -> list[Bar]:
    terms, *between, factors = pieces
    has_dot = re.search(r"(?<![\w.])\.(?![\w.])", _masked(terms))
    if between not in ([], [""]) or not terms.strip() or has_dot:
        raise ValueError(
            f"cannot read {term!r}: write (terms | factor) or (terms || factor), and name the terms"
        )
    bars: list[Bar] = []
    by: tuple[str, ...] = ()
    for nested in _split(factors, "/"):
        for name in _split(nested, ":"):
            if not (match := _COLUMN.fullmatch(name)):
                raise ValueError(
                    f"cannot read {term!r}: after the bar comes a column, or columns joined by ':' "
                    "or '/'. Give crossed factors a bar each, as in (1 | a) + (1 | b)"
                )
            by += (match[1] or match[2] or match[3],)
        bars.append(Bar(terms, by, not between))
    return bars


def _read_smooth(inside: str, term: str) -> Smooth:
    argument, *options = _split(inside, ",")
    match = _KNOTS.fullmatch(",".join(options) or f"k={_DEFAULT_KNOTS}")
    if not (re.search(r"[^\W\d]|`", argument) and match and 3 <= int(match[1]) <= _MOST_KNOTS):
        raise ValueError(
            f"cannot read {term!r}: a smooth takes one variable, as in s(x), and perhaps from 3 to "
            f"{_MOST_KNOTS} knots, as in s(x, k=40)"
        )
    if not _VARIABLE.fullmatch(_masked(argument)):
        argument = f"I({argument})"
    return Smooth(argument.strip(), int(match[1]))
