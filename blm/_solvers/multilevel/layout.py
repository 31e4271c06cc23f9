"""The rows of a multilevel model, reduced to what the core needs at any value of the variances.

The factor with the most coefficients is the *head*, whose levels are integrated out one by one. The
other coefficients are *columns*, in this order:

1. Nested factors, each of whose levels holds whole levels of the one before. They stay sparse.
2. Crossed factors. From here on the cross products are one dense matrix.
3. Plain columns: those of smooths, of the population, and lastly y.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blm._backend.blas import dot
from blm._backend.memory import check_memory
from blm._common.typing import Array, Indices
from blm._core import Levels, rotate_levels, sort_by_code

#: The most columns in the dense matrix, which is factored at each of about a hundred nodes.
MOST_CROSSED = 6000
_NONE, _ZERO = np.empty(0, np.intp), np.zeros(1, np.intp)


class Factor(NamedTuple):
    """``size`` levels, each with a coefficient for each of the ``columns`` (n, q) in its rows."""

    name: str
    codes: Indices
    size: int
    columns: Array

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return self.size * self.columns.shape[1]

    def sums(self, y: Array) -> tuple[Array, Array]:
        """Return each level's products of its columns with y, and their squares: (q, size)."""
        products = [np.bincount(self.codes, z * y, self.size) for z in self.columns.T]
        squares = [np.bincount(self.codes, z * z, self.size) for z in self.columns.T]
        return np.array(products), np.array(squares)


class Layout:
    """The `Levels` of some factors and ``plain`` columns (n, w), whose rows carry their weights.

    Attributes
    ----------
    head : int, or None if there is no factor
    starts : dict from int to int
        The first column of each other factor. A level's columns are neighbours.
    nested, m : int
        The number of nested columns, and of all of them.
    fixed : array of shape (levels.size,)
        The cross products of the columns within the levels of the head.
    """

    def __init__(self, factors: Sequence[Factor], plain: Array) -> None:
        order = sorted(range(len(factors)), key=lambda i: -factors[i].width)
        self.head = order[0] if order else None
        chain, parents = _nested_chain(factors, order)
        others = chain + [i for i in order[1:] if i not in chain]
        edges = np.cumsum([0, *(factors[i].width for i in others)]).tolist()
        self.starts = dict(zip(others, edges, strict=False))
        self.nested, self.m = edges[len(chain)], edges[-1] + plain.shape[1]
        _check_size(self.m - self.nested, [factors[i] for i in others[len(chain) :]])
        lists = self._nested_lists(factors, chain, parents)

        head = (
            factors[order[0]]
            if order
            else Factor("", np.zeros(len(plain), np.intp), 1, 0 * plain[:, :1])
        )
        rows = np.empty((0, len(plain)))
        indices, entries = [rows.astype(np.intp)], [rows]
        for i in others:
            indices.append(self.columns_of(i, factors[i].codes, factors[i].columns.shape[1]).T)
            entries.append(factors[i].columns.T)
        bounds, by_level = sort_by_code(head.codes, head.size)
        self.factors, starts, columns, values, self.fixed, residuals = rotate_levels(
            no_levels(self.m, *lists),
            np.ascontiguousarray(head.columns.T),
            np.ascontiguousarray(plain.T),
            np.ascontiguousarray(np.concatenate(indices)),
            np.ascontiguousarray(np.concatenate(entries)),
            bounds,
            by_level,
        )
        if residuals.size:
            self.add_to_corner(dot(residuals, residuals.T))
        self._head_y = values[starts[1:] - 1]
        self.levels = Levels(self.factors, starts, columns, values, *lists, self.m)

    def add_to_corner(self, products: Array) -> None:
        """Add a symmetric matrix to the fixed products of the last columns."""
        k = len(products)
        self.fixed[-k * (k + 1) // 2 :] += products[np.tri(k, dtype=bool).T]

    def head_sums(self) -> tuple[Array, Array]:
        """Do as `Factor.sums` for the head, without a pass over the rows."""
        R = self.factors.transpose(1, 2, 0).copy()  # with the levels last, for long loops
        return (R * self._head_y.T[:, None]).sum(axis=0), (R * R).sum(axis=0)

    def columns_of(self, factor: int, codes: Indices, q: int) -> Indices:
        """Return the columns of some levels of a factor other than the head, (len(codes), q)."""
        return self.starts[factor] + q * codes[:, None] + np.arange(q)

    def places(self, i: Indices, j: Indices) -> Indices:
        """Return where the products of columns i <= j lie, if both are dense or of one level."""
        return self.levels.first[i] + j - i

    def _nested_lists(
        self, factors: Sequence[Factor], chain: list[int], parents: list[Indices]
    ) -> tuple[Indices, Indices]:
        """List for each nested column itself, the rest of its level, and the levels above it."""
        lengths, lists = [_ZERO], [_NONE]
        for k, i in enumerate(chain):
            count, q = factors[i].size, factors[i].columns.shape[1]
            parts = [self.columns_of(i, codes := np.arange(count), q)]
            for outer, parent in zip(chain[k + 1 :], parents[k + 1 :], strict=True):
                parts.append(
                    self.columns_of(outer, codes := parent[codes], factors[outer].columns.shape[1])
                )
            reach = np.hstack(parts)
            from_own = np.arange(reach.shape[1]) >= np.arange(q)[:, None]
            lists.append(reach[:, from_own.nonzero()[1]].ravel())
            lengths.append(np.tile(from_own.sum(axis=1), count))
        return np.concatenate(lengths).cumsum(), np.concatenate(lists)


def no_levels(m: int, row_starts: Indices = _ZERO, row_columns: Indices = _NONE) -> Levels:
    """Return `Levels` that only lay out the products of m columns, by default densely."""
    return Levels(np.empty((0, 1, 1)), _ZERO, _NONE, np.empty((0, 1)), row_starts, row_columns, m)


def _nested_chain(factors: Sequence[Factor], order: list[int]) -> tuple[list[int], list[Indices]]:
    """Return the nested factors, and for each where the levels of the one before lie."""
    chain: list[int] = []
    parents = []
    for i in order[1:]:
        inner, outer = factors[chain[-1] if chain else order[0]], factors[i]
        parent = np.zeros(inner.size, np.intp)
        parent[inner.codes] = outer.codes
        if (parent[inner.codes] == outer.codes).all():
            chain.append(i)
            parents.append(parent)
    return chain, parents


def _check_size(dense: int, crossed: Sequence[Factor]) -> None:
    if dense > MOST_CROSSED:
        sizes = "".join(f", {factor.width:,} for {factor.name!r}" for factor in crossed)
        raise ValueError(
            f"a multilevel model takes at most {MOST_CROSSED:,} coefficients besides those of its "
            f"largest factor and of factors that hold that one; got {dense - 1:,}{sizes}. Use "
            "fewer levels or terms, or absorb the factors, as in 'y ~ x | a + b'"
        )
    check_memory(14 * dense**2, f"the {dense:,} crossed coefficients", "use fewer levels")
