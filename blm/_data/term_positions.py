"""The coefficients that the names of terms stand for."""

from typing import Any

import numpy as np

from blm._common.arguments import position_in
from blm._common.typing import Indices
from blm._data.description import Description


def term_positions(schema: Description, intercept: bool, terms: Any) -> Indices:
    """Return the distinct positions of coefficients, of a formula's terms, or of a list of both."""
    names, formula = schema.terms(intercept), schema.formula
    spans = {
        term: [j + intercept for j in span]
        for term, span in (formula.positions() if formula else {}).items()
    }
    known = {name: [j] for j, name in enumerate(names)} | spans
    respelt = {_spelling(term): span for term, span in spans.items()}
    found: list[int] = []
    for term in [terms] if isinstance(terms, str) or not np.iterable(terms) else terms:
        if not isinstance(term, str):
            found.append(position_in(term, len(names), "coefficients") % len(names))
        elif (span := known.get(term, respelt.get(_spelling(term)))) is not None:
            found += span
        elif formula and formula.has_effects and term.replace(" ", "").startswith("s("):
            raise ValueError(
                f"{term!r} is a smooth, whose bends are not coefficients; judge it with means, or "
                "compare the fits with and without it"
            )
        else:
            raise ValueError(
                f"{term!r} is neither a coefficient nor a term; the model has "
                f"{list(dict.fromkeys([*spans, *names[:20]]))[:30]}"
            )
    if not found:
        raise ValueError("terms must name at least one coefficient")
    return np.array(list(dict.fromkeys(found)), np.intp)


def _spelling(term: str) -> tuple[str, ...]:
    """Neither spaces nor the order of an interaction's factors matter."""
    return tuple(sorted(term.replace(" ", "").split(":")))
