"""Sparse rows to a triangle, at a cost that follows the stored entries.

Only the passes over the rows differ from the dense route. That route can read sparse rows too, a
dense block at a time, and takes whatever is left here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from blm._backend.blas import call_blas
from blm._backend.range import LEAST_SQUARES, MOST_SQUARES
from blm._backend.threads import GRAIN, even_share, run_tasks
from blm._common.typing import Array, Indices
from blm._core import (
    Rows,
    SparsePass,
    SparseRows,
    Triangles,
    add_residual_fits,
    eliminate_roughly,
    eliminate_sums,
    instruction_set,
    substitute,
    sum_limits,
)
from blm._data.data import Data
from blm._stats.triangles import new_triangles

_MOST_INFLATION = sum_limits()["most_inflation"]
#: Rows with a larger share of their entries stored are faster as dense blocks.
_MOST_DENSITY = 0.17
#: The multiply-adds of a dense kernel that one scattered product costs.
_PRODUCT_COST = 20
#: The values that all the chunks' sums may take.
_MOST_SUMS = 2**24
#: Under this, BLAS gains less than its threads then cost ours by spinning.
_BLAS_COLUMNS = 300 if instruction_set() == "baseline" else 1500
_SAMPLED_ROWS = 33
_MOST_MOVES = 10

#: Added to the scaled diagonal to find weak columns, and no part of any result.
_PROBE_SHIFT = 1e-11
#: A column is weak if the squares that cancel in its pivot are this many times what is left,
_WEAK = 1e3
#: and dependent if what is left is this share of them: a hundredth of what the test of rank asks.
_ROUNDING = 1e-28
#: Under this share, projecting a combination on the earlier columns can tell if it is dependent.
_NEARLY_NULL = 1e-14
_MOST_ELIMINATIONS = 4


def is_sparse_enough(X: SparseRows) -> bool:
    """Return whether this route is likely to beat dense blocks."""
    limit = _MOST_DENSITY * X.n * X.p
    # Dummies are often collinear, which costs the dense route more than it costs this one.
    return X.size < limit or (X.size < 2 * limit and 1 in X.data[: X.p])


def reduce_sparse(
    data: Data, responses: slice, order: Indices | None, workers: int | None
) -> Triangles | None:
    """Return the triangle of some responses at the rows in ``order``, or at all of them.

    None means that cross products would lose too many digits, so the rows need rotations.
    """
    passes = _Passes(data, responses, order, workers)
    sums = passes.centred_sums()
    squares = _squares(sums)
    if ((squares > 0) & (squares < LEAST_SQUARES)).any():
        return None
    triangle: Triangles | None
    inflation, close, dependences = passes.eliminate(triangle := sums.take(slice(None)))
    if not (inflation <= _MOST_INFLATION and passes.obey(dependences)):
        del triangle  # so that the next attempt reuses its memory
        triangle, close = _in_new_basis(sums, passes)
    if triangle is not None and close:
        _refine(triangle, passes)
    return triangle


class _Passes:
    """The rows of one model, in chunks whose sums are added in a fixed order."""

    def __init__(
        self, data: Data, responses: slice, order: Indices | None, workers: int | None
    ) -> None:
        assert data.sparse is not None
        self.data, self.X, self.workers = data, data.sparse, workers
        y, *factors = (
            a[:, responses] if a is not None and a.ndim == 2 else a
            for a in (data.y.reshape(data.n, -1), data.weights, data.counts)
        )
        assert y is not None
        self.use_blas = data.p >= _BLAS_COLUMNS
        self.call = partial(call_blas, cost=data.p**3 * self.use_blas)
        self.others = Rows((y,), factors[0], factors[1], data.drop_missing)
        n, self.k = data.n if order is None else len(order), self.others.width

        sample = np.arange(_SAMPLED_ROWS) * n // _SAMPLED_ROWS
        sample = sample if order is None else order[sample]
        for factor in factors:
            if factor is not None:
                sample = sample[factor[sample].ravel() > 0]
        self.origin = _first_origin(self.X.dense(sample), y[sample])

        entries = self.X.size / data.n + 2
        products, values = n * entries * (entries / 2 + self.k), (data.p + 4) * (data.p + self.k)
        most = min(products * _PRODUCT_COST / GRAIN / 2, products / values / 4, _MOST_SUMS / values)
        self.chunks = even_share(int(most))
        self.others.split(np.arange(self.chunks + 1) * n // self.chunks, order)

    def _each(self, read: Callable[[SparsePass, int], Any]) -> list[Any]:
        return run_tasks(
            lambda i: read(SparsePass(self.X, self.others, i, self.origin), i),
            self.chunks,
            self.workers,
        )

    def _sums(self) -> Triangles:
        parts = new_triangles(self.chunks, self.X.p, self.k, cleared=False)
        if not all(self._each(lambda rows, i: rows.sum_products(parts, i))):
            self.data.reject()
        sums = parts if self.chunks == 1 else Triangles(1, parts.p, parts.k)
        if sums is not parts:
            with np.errstate(all="ignore"):
                for total, each in zip(
                    sums.fields().values(), parts.fields().values(), strict=True
                ):
                    each.sum(axis=0, out=total[0])
        if not (_squares(sums) <= MOST_SQUARES).all():
            self.data.reject()
        return sums

    def centred_sums(self) -> Triangles:
        """Return the cross products, about an origin from which no column's mean is far."""
        sums = self._sums()
        for _ in range(_MOST_MOVES):
            totals = sums.upper[0, 0]
            if totals[0] < LEAST_SQUARES:
                break
            step = totals / totals[0]
            far = (step * totals > 0.99 * _squares(sums)) & (self.origin + step != self.origin)
            far[0] = False
            if not far.any():
                break
            self.origin[far] += step[far]
            sums = self._sums()
        sums.origin[0] = self.origin * (sums.upper[0, 0, 0] > 0)
        return sums

    def products(self, basis: Array, *, crossed: bool) -> list[Array]:
        """Return the products of ``[1, X, Y] @ basis``, as `combination_products` does."""
        parts = self._each(lambda rows, _: rows.combination_products(basis, crossed))
        return [sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True)]

    def obey(self, dependences: Array) -> bool:
        """Return whether every row obeys the dependences that `eliminate` found, if any."""
        return not len(dependences) or all(self._each(lambda rows, _: rows.obeys(dependences)))

    def eliminate(self, sums: Triangles) -> tuple[float, bool, Array]:
        """Do as `eliminate_sums`."""
        return self.call(eliminate_sums, sums, self.others, self.use_blas)


def _first_origin(X: Array, y: Array) -> Array:
    """Return the medians of a sample, but zero for columns of X that are often zero.

    Shifting a column makes it dense, and one with many zeros loses nothing by staying as it is.
    """
    origin = np.zeros(1 + X.shape[1] + y.shape[1])
    if count := len(X):
        ordered = np.sort(np.hstack([X, y], dtype=np.float64), axis=0)
        shifted = (ordered == 0).sum(axis=0) <= count // 4
        shifted[X.shape[1] :] = True
        np.copyto(origin[1:], ordered[count // 2], where=shifted & np.isfinite(ordered[count // 2]))
    return origin


def _squares(sums: Triangles) -> Array:
    return np.concatenate([sums.upper[0].diagonal(), sums.pivots[0, 1 + sums.p :]])


def _refine(triangle: Triangles, passes: _Passes) -> None:
    """Regress the residuals on X, and add that fit to the first."""
    size = 1 + triangle.p
    coef = substitute(triangle, triangle.upper[0, :, size:], forward=False)
    basis = np.vstack([-coef, np.eye(triangle.k)])
    products, squares = passes.products(basis, crossed=False)
    sums = Triangles(1, triangle.p, triangle.k, False)
    sums.upper[0, :, size:], sums.pivots[:, size:] = products, squares
    add_residual_fits(triangle, sums)


def _weak_columns(sums: Triangles, passes: _Passes) -> tuple[Indices, Array]:
    """Return the columns that earlier ones nearly explain, and the combination left of each."""
    size = 1 + sums.p
    rough, squares = sums.take(slice(None)), _squares(sums)[:size]
    if not passes.call(eliminate_roughly, rough, _PROBE_SHIFT, passes.use_blas):
        return np.empty(0, np.intp), np.empty((size, 0))
    # A few fixed random vectors estimate the squares that cancel in every pivot, in O(p²).
    probes = np.sqrt(squares)[:, None] * np.random.default_rng(0).standard_normal((size, 8))
    cancelled = np.mean(substitute(rough, probes, forward=True) ** 2, axis=1)
    weak = np.flatnonzero(cancelled > _WEAK * rough.pivots[0, :size])
    units = np.equal.outer(np.arange(size), weak)
    basis = substitute(rough, units, forward=False)

    # Dummies depend on each other through whole numbers. A combination of those is exactly zero
    # in every row, which spares the next pass most of its work.
    rough.upper[0, weak] = 0
    apart = substitute(rough, units, forward=False)
    whole = apart.round()
    is_whole = _cancelled(squares, apart - whole) <= _NEARLY_NULL * _cancelled(squares, whole)
    return weak, np.where(is_whole, whole, basis)


def _cancelled(squares: Array, basis: Array) -> Array:
    """Return the sum of the squares of each combination's terms."""
    return np.einsum("i,ij,ij->j", squares[: len(basis)], basis, basis)


def _in_new_basis(sums: Triangles, passes: _Passes) -> tuple[Triangles | None, bool]:
    """Return the triangle of ill-conditioned sums, or None, and whether it needs refinement.

    Each weak column is replaced by what earlier ones leave of it. That is formed row by row, so it
    keeps the digits that the sums lost. The new sums are eliminated, and the triangle mapped back.
    """
    size, squares = 1 + sums.p, _squares(sums)
    weak, basis = _weak_columns(sums, passes)
    if not len(weak):
        return None, False
    products, own = passes.products(np.vstack([basis, np.zeros((sums.k, len(weak)))]), crossed=True)
    products[weak] = np.where(weak[:, None] <= weak, own, own.T)
    place = np.arange(len(products))[:, None] - weak
    sums.upper[0][:, weak] = (products * (place <= 0))[:size]
    sums.upper[0][weak] = (products * (place >= 0)).T

    cancelled, left = _cancelled(squares, basis), own.diagonal()
    null = left <= _NEARLY_NULL * cancelled
    for _ in range(_MOST_ELIMINATIONS):
        triangle = sums.take(slice(None))
        upper, pivots = triangle.upper[0], triangle.pivots[0, :size, None]
        upper[weak[null]] = upper[:, weak[null]] = 0
        inflation, close, dependences = passes.eliminate(triangle)
        if len(dependences) or not inflation <= _MOST_INFLATION:
            break
        solved = substitute(triangle, products[:size], forward=True)
        fits = np.divide(solved, pivots, out=0 * solved, where=(pivots > 0) & (place[:size] < 0))
        real = null & (left - np.sum(fits * solved, axis=0) > _ROUNDING * cancelled)
        if real.any():
            null[real.argmax()] = False
            continue
        upper[:, weak[null]] = fits[:, null]
        _map_back(triangle, weak, basis)
        return triangle, close
    return None, False


def _map_back(triangle: Triangles, weak: Indices, basis: Array) -> None:
    """Turn U V into U, where V is the identity with ``basis`` as its weak columns."""
    upper = triangle.upper[0]
    for j, combination in zip(weak, basis.T, strict=True):
        factors = combination[:j].copy()
        upper[:j, j] -= factors + np.einsum("ij,j->i", upper[:j, :j], factors)
    upper[triangle.pivots[0, : len(basis)] == 0] = 0
