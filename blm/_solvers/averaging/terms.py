"""The sets of columns that come and go together, and which of them need which."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from blm._common.arguments import position_in
from blm._common.typing import Indices
from blm._data.formulas import Formula
from blm._data.names import Names


class Candidates(NamedTuple):
    """The columns that are in every model, and the sets of the others that come and go together.

    ``needs`` lists for each free term the free terms, all earlier, that a model with it must have.
    """

    kept: Indices
    free: list[Indices]
    needs: list[list[int]]

    @classmethod
    def of(cls, columns: Names, keep: Any, formula: Formula | None) -> "Candidates":
        """Return the terms. Without a formula each column is one."""
        term_of = np.arange(len(columns))  # a term goes by its first column
        place = {name: j for j, name in enumerate(columns)}
        needs: dict[int, list[int]] = {}
        if formula:
            positions = {name: span for name, span in formula.positions().items() if span}
            for name, span in positions.items():
                term_of[span] = place[name] = span[0]
            for name, others in _needed_terms(formula).items():
                if name in positions:
                    needs[place[name]] = [place[other] for other in others & positions.keys()]
        kept = []
        for column in [keep] if isinstance(keep, str) or np.ndim(keep) == 0 else keep:
            if not isinstance(column, str):
                kept.append(position_in(column, len(columns), "columns, in keep"))
            elif column in place:
                kept.append(place[column])
            elif column != "Intercept":
                raise ValueError(f"keep names {column!r}, which is not among {list(place)[:20]}")
        kept += [other for term in term_of[kept] for other in needs.get(term, ())]
        is_kept = np.isin(term_of, term_of[kept])
        free = np.flatnonzero(~is_kept)
        leaders, starts = np.unique(term_of[free], return_index=True)
        number = {leader: term for term, leader in enumerate(leaders.tolist())}
        return cls(
            np.flatnonzero(is_kept),
            np.split(free, starts)[1:],
            [sorted(number[j] for j in needs.get(leader, ()) if j in number) for leader in number],
        )

    def links(self, order: list[int]) -> list[tuple[int, int]]:
        """Return pairs of a free term and one that it needs, by their places in ``order``."""
        place = {term: i for i, term in enumerate(order)}
        return [(i, place[other]) for i, term in enumerate(order) for other in self.needs[term]]


def _needed_terms(formula: Formula) -> dict[str, set[str]]:
    """Return for each term those without which its meaning would depend on a baseline level.

    These are the terms made of some of its factors, and any that it gave up columns to: in
    ``0 + a + b``, the baseline of b has no column because those of a already sum to one.
    """
    factors_of = formula.term_factors()
    term_with = {factors: term for term, factors in factors_of.items()}
    first_to_span: dict[frozenset[str], str] = {}
    needs: dict[str, set[str]] = {}
    for term, factors in factors_of.items():
        numeric = factors.difference(formula.levels)
        needed = {term_with.get(part, term) for part in _subsets(factors)}
        for part in _subsets(factors - numeric):
            if numeric or part or not formula.intercept:
                needed.add(first_to_span.setdefault(numeric | part, term))
        needed &= needs.keys()  # a formula lists its terms by rising degree
        needs[term] = needed.union(*(needs[other] for other in needed))
    return needs


def _subsets(factors: frozenset[str]) -> Iterator[frozenset[str]]:
    for size in range(len(factors) + 1):
        yield from map(frozenset, itertools.combinations(factors, size))
