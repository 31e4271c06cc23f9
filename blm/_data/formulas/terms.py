"""The columns of a formula's terms, which are products of its factors."""

import itertools
from typing import Any

import numpy as np

from blm._backend.memory import check_memory
from blm._data.formulas.factors import Levels, Numbers
from blm._data.formulas.sparse_terms import row_products
from blm._data.formulas.syntax import Side, products
from blm._data.frames import Columns
from blm._data.sparse import is_sparse

Factors = dict[str, Numbers | Levels]


def multiply_out(side: Side, factors: Factors, n: int) -> tuple[Columns, dict[str, list[str]]]:
    """Return a side's columns, and their names by term. A plain column is not copied."""
    spanning = frozenset(e.text for e in side.expressions if factors[e.text].spans_intercept)
    layout = products(side, spanning)
    uses = {use for product in layout for use in product.factors}
    coded = {(text, reduced): factors[text].coded(reduced) for text, reduced in uses}
    arrays: list[Any] = []
    terms: dict[str, list[str]] = {}
    for term, parts, scale in layout:
        columns, names = coded[parts[0]]
        for others, labels in map(coded.__getitem__, parts[1:]):
            size = n * len(columns) * len(others) + 16 * len(names or ()) * len(labels or ())
            check_memory(size, f"the term {term!r}", "use fewer levels")
            names = tuple(f"{name}:{label}" for label in labels or () for name in names or ())
            columns = column_products(columns, others, term)
        arrays += columns if scale == 1 else column_products(columns, (np.full(n, scale),), term)
        terms.setdefault(term, []).extend(names or ())
    all_names = tuple(itertools.chain.from_iterable(terms.values()))
    return Columns(tuple(arrays) or (np.empty((n, 0)),), all_names), terms


def column_products(
    columns: tuple[Any, ...], others: tuple[Any, ...], term: str
) -> tuple[Any, ...]:
    """Return each column times each of the others."""
    if columns and others and any(map(is_sparse, columns + others)):
        return (row_products(columns, others, lambda a, b: _times(a, b, term)),)
    return tuple(_times(a, b, term) for b in others for a in columns)


def _times(first: Any, second: Any, term: str) -> Any:
    try:
        with np.errstate(invalid="raise", over="ignore"):  # ∞ × 0 must not pass for missing
            return np.multiply(first, second, dtype=np.float64)
    except FloatingPointError:
        raise ValueError(f"the factors of {term!r} must be finite; got infinity") from None
