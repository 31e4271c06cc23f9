"""Weighted least squares on the dummies of some factors, in memory that follows rows and levels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use
from numpy.typing import NDArray

from blm._backend.blas import call_blas, dot
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Matrix
from blm._core import cross_levels, link_levels
from blm._solvers.absorbed.schur import Schur
from blm._stats.level_sums import sum_by_level

#: With three or more factors, the rank is exact if all but the largest have at most so many levels.
_MOST_RANKED = 4000
#: The dense values that are worked on at a time.
_BLOCK = 2**22
#: Residuals are not corrected by less than this share of their root mean square.
_NEGLIGIBLE = 1e-13

_Places = NDArray[np.intc]


class Absorbed(NamedTuple):
    """The least squares fit of k columns on the dummies.

    Attributes
    ----------
    left : array of shape (k, n)
        The residuals.
    effects : array of shape (k, levels)
        The effects, for `Dummies.at`.
    squares, left_squares : arrays of shape (k,)
        The weighted sums of squares of the columns and of the residuals.
    """

    left: Array
    effects: Array
    squares: Array
    left_squares: Array


class Dummies:
    """The dummies of some factors, without the levels that the others make redundant.

    Methods take *codes*: an array of levels for each factor, in the order first given. Those that
    read results also take averages over levels: for each factor a sparse array, (m, levels).

    Attributes
    ----------
    sizes : list of int
        The levels of each factor.
    rank : int
        The number of independent dummies. It is an upper bound unless ``is_rank_exact``.
    """

    def __init__(self, codes: Sequence[Indices], weights: Array) -> None:
        self._codes, self._weights = codes, weights
        self._unequal = None if (weights == 1).all() else weights
        self.sizes = [int(part.max()) + 1 for part in codes]
        # One table holds the levels of all the factors, with the largest factor first.
        self._order = np.argsort(np.negative(self.sizes), kind="stable").tolist()
        self._first, self._rest = self._order[0], self._order[1:]
        self._bounds = np.cumsum([0, *(self.sizes[j] for j in self._order)]).tolist()
        self._places = self._in_table(codes)
        counts = self._level_totals(None)
        totals = counts if self._unequal is None else self._level_totals(weights)
        self._totals = totals[: self._bounds[1]]

        kept = [np.zeros(len(self._totals), bool)]
        for j in range(1, len(codes)):
            kept.append(min((self._unanchored(j, i, counts) for i in range(j)), key=np.sum))
        self._kept = np.flatnonzero(np.concatenate(kept))
        self.is_rank_exact = len(codes) < 3 or len(self._kept) <= _MOST_RANKED
        if len(codes) > 2 and self.is_rank_exact and len(self._kept):
            self._kept = self._kept[self._eliminate(None, counts).independent()]
        self.rank = len(self._totals) + len(self._kept)
        self._schur = self._eliminate(self._unequal, totals) if len(self._kept) else None

    def _in_table(self, codes: Sequence[Indices]) -> _Places:
        """Return the places of some rows' levels in the table of all levels, (factors, m)."""
        places = np.empty((len(codes), len(codes[0])), np.intc)
        for line, j, start in zip(places, self._order, self._bounds, strict=False):
            np.add(codes[j], start, out=line, casting="unsafe")
        return places

    def _level_totals(self, weights: Array | None) -> Array:
        ones = np.broadcast_to(1.0, (1, len(self._weights)))
        return sum_by_level(ones, self._places, self._bounds[-1], weights)[0][0]

    def _unanchored(self, j: int, other: int, counts: Array) -> Array:
        """Return a mask of factor j's levels that lacks one in each set that another factor links.

        A constant can move between the two factors within such a set, so one level is redundant.
        """
        own = slice(*self._bounds[j : j + 2])
        sets = link_levels(self._places[j], self._places[other], own.stop)[own]
        by_rows = np.argsort(-counts[own], kind="stable")  # the fullest is the firmest anchor
        kept = np.ones(len(sets), bool)
        kept[by_rows[np.unique(sets[by_rows], return_index=True)[1]]] = False
        return kept

    def _eliminate(self, weights: Array | None, totals: Array) -> Schur:
        """Return the equations of the kept levels, given the ``totals`` of these weights."""
        first, others = self._places[0], self._places[1:]
        cross = self._table(first, len(self._totals), others, weights)
        if len(others) == 1:
            gram = scipy.sparse.diags_array(totals[self._kept], format="csr")
        else:
            tables = [self._table(line, len(totals), others, weights) for line in others]
            gram = sum(table[self._kept] for table in tables)
        return Schur(totals[: len(self._totals)], cross, gram)

    def _table(self, lines: _Places, height: int, others: _Places, weights: Array | None) -> Matrix:
        """Return the sparse sums of the rows' weights, by their lines and their kept levels."""
        columns = np.full(self._bounds[-1], -1, np.intc)
        columns[self._kept] = np.arange(len(self._kept))
        data, indices, indptr = cross_levels(lines, others, weights, columns, height)
        if len(data) < 2**31:  # or else SciPy widens the indices to match
            indptr = indptr.astype(np.intc)
        return scipy.sparse.csr_array((data, indices, indptr), shape=(height, len(self._kept)))

    def _side_by_side(self, shares: Sequence[Matrix]) -> Matrix:
        """Return the weights that some averages give to the table of all levels."""
        return scipy.sparse.hstack([shares[j] for j in self._order], format="csr")

    def absorb(self, columns: Sequence[Array] | Array, centres: Array | None = None) -> Absorbed:
        """Return the fit of k columns, each of n values, less any ``centres``."""
        levels = self._places, self._bounds[-1], self._unequal
        left = np.empty((len(columns), len(self._weights)))
        sums, squares = sum_by_level(columns, *levels, centres=centres)
        effects = self._solve(sums, squares)
        sums, remains = sum_by_level(columns, *levels, centres=centres, effects=effects, out=left)
        missed = self._solve(sums, squares)  # by rounding
        if (np.abs(missed).max(axis=1) > _NEGLIGIBLE * np.sqrt(remains / self._totals.sum())).any():
            remains = sum_by_level(left, *levels, effects=missed, out=left)[1]
        effects += missed
        return Absorbed(left, effects, squares, remains)

    def _solve(self, sums: Array, squares: Array) -> Array:
        """Return the effects of columns that have these sums by level. Redundant ones are zero."""
        effects, largest = np.zeros(sums.shape), slice(len(self._totals))
        means = np.divide(sums[:, largest], self._totals, out=effects[:, largest])
        if (schur := self._schur) is not None:
            rest = schur.solve(sums[:, self._kept].T - dot(schur.cross.T, means.T), squares)
            means -= dot(schur.cross, rest).T / self._totals
            effects[:, self._kept] = rest.T
        return effects

    def at(self, codes: Sequence[Indices], effects: Array) -> Array:
        """Return the sums of ``effects`` at some rows' levels, (m, k)."""
        if codes[0].ndim == 2:
            return dot(self._side_by_side(codes), effects.T)
        return np.transpose(sum(effects.take(line, axis=1) for line in self._in_table(codes)))

    def is_determined(self, codes: Sequence[Indices]) -> Array:
        """Return whether the fitted rows tell the sum of the effects at each row's levels."""
        if self.rank == sum(self.sizes) - len(self._rest):
            return np.ones(codes[0].shape[0], bool)
        made_up, recovered = self._probe
        gaps = self.at(codes, np.vstack([made_up[j] for j in self._order]).T - recovered)
        return np.abs(gaps).max(axis=1) < 1e-4

    @lazy
    def _probe(self) -> tuple[list[Array], Array]:
        """Made-up effects, and their fit. Their sums agree just where those are determined."""
        rng = np.random.default_rng(0)
        made_up = [rng.standard_normal((size, 2)) for size in self.sizes]
        sums = np.sum([part[codes] for part, codes in zip(made_up, self._codes, strict=True)], 0)
        return made_up, self.absorb(sums.T).effects

    def _contrasts(self, codes: Sequence[Indices]) -> Matrix:
        """Return the rows' other dummies, less their means in the largest factor's level."""
        assert self._schur is not None
        if codes[0].ndim == 2:
            within = dot(codes[self._first], self._schur.shares)
            return self._side_by_side(codes)[:, self._kept] - within
        places, m = self._in_table(codes), len(codes[0])
        dummies = self._table(np.arange(m, dtype=np.intc), m, places[1:], None)
        return dummies - self._schur.shares[places[0]]

    def variances(self, codes: Sequence[Indices]) -> Array:
        """Return the variance of the sum of effects at each row, over σ², given the slopes."""
        first: Matrix = codes[self._first]
        variances = dot(first**2, 1 / self._totals) if first.ndim == 2 else 1 / self._totals[first]
        if self._schur is not None:
            step = _BLOCK // self._schur.size + 1
            for start in range(0, len(variances), step):
                rows = self._contrasts([part[start : start + step] for part in codes])
                variances[start : start + step] += self._schur.quadratic_forms(rows, len(variances))
        return variances

    def covariance(self, codes: Sequence[Indices]) -> Array:
        """Return the matrix whose diagonal is `variances`."""
        first: Matrix = codes[self._first]
        if first.ndim == 2:
            cov = dot(first.multiply(1 / self._totals), first.T).toarray()
        else:
            cov = (first == first[:, None]) / self._totals[first]
        if self._schur is not None and len(cov):
            rows = self._contrasts(codes)
            shared = dot(rows, self._schur.times_inverse(rows, len(cov)).T)
            cov += (shared + shared.T) / 2
        return cov

    def draw(self, codes: Sequence[Indices], count: int, rng: np.random.Generator) -> Array:
        """Return draws, (count, m), with that `covariance`."""
        m, n = codes[0].shape[0], len(self._weights)
        if m * m < n:  # then a root of the covariance is cheaper than the rows
            values, vectors = call_blas(np.linalg.eigh, self.covariance(codes))
            values[values < 1e-14 * values.max(initial=0)] = 0
            return dot(rng.standard_normal((count, m)) * np.sqrt(values), vectors.T)
        draws = np.empty((count, m))  # of the effects that are fitted to pure noise
        for start in range(0, count, step := _BLOCK // n + 1):
            noise = rng.standard_normal((min(step, count - start), n)) / np.sqrt(self._weights)
            draws[start : start + step] = self.at(codes, self.absorb(noise).effects).T
        return draws

    def log_determinant(self) -> float:
        """Return the log determinant of the dummies' weighted cross products."""
        rest = 0.0 if self._schur is None else self._schur.log_determinant()
        return float(np.log(self._totals).sum()) + rest
