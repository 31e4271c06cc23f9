"""Weighted least squares on the dummies of some factors, in memory that follows rows and levels."""

from collections.abc import Sequence

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use

from blm._backend.blas import call_blas, dot
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Matrix
from blm._solvers.absorbed.schur import Schur

#: With three or more factors, the rank is exact if all but the largest have at most so many levels.
_MOST_RANKED = 4000
#: The dense values that are worked on at a time.
_BLOCK = 2**22


class Dummies:
    """The dummies of some factors, without the levels that the others make redundant.

    Methods take *codes*: an array of levels for each factor, in the order first given.

    Attributes
    ----------
    sizes : list of int
        The levels of each factor.
    rank : int
        The number of independent dummies. It is an upper bound unless ``is_rank_exact``.
    """

    def __init__(self, codes: Sequence[Indices], weights: Array) -> None:
        self._codes, self._weights = codes, weights
        self.sizes = [int(part.max()) + 1 for part in codes]
        self._first, *self._rest = np.argsort(np.negative(self.sizes), kind="stable").tolist()
        self._totals = np.bincount(codes[self._first], weights)

        kept = [np.empty(0, bool)]
        for place, j in enumerate(self._rest):
            earlier = [self._first, *self._rest[:place]]
            kept.append(min((_unanchored(codes[j], codes[i]) for i in earlier), key=np.sum))
        self._kept = np.flatnonzero(np.concatenate(kept))
        self.is_rank_exact = len(codes) < 3 or len(self._kept) <= _MOST_RANKED
        if len(codes) > 2 and self.is_rank_exact and len(self._kept):
            unweighted = Schur(*self._dummies(codes), np.ones(len(weights)))
            self._kept = self._kept[unweighted.independent()]
        self.rank = len(self._totals) + len(self._kept)
        self._largest, self._others = self._dummies(codes)
        self._schur = Schur(self._largest, self._others, weights) if len(self._kept) else None

    def _dummies(self, codes: Sequence[Indices]) -> tuple[Matrix, Matrix]:
        """Return the sparse dummies of the largest factor, and those that are kept of the rest."""
        parts = [_one_hot(codes[j], self.sizes[j]) for j in (self._first, *self._rest)]
        if not self._rest:
            return parts[0], parts[0][:, :0]
        return parts[0], scipy.sparse.hstack(parts[1:], format="csr")[:, self._kept]

    def absorb(self, columns: Array) -> Array:
        """Replace columns, (n, k), by their residuals, and return the effects, (rank, k)."""
        weights, totals, schur = self._weights[:, None], self._totals[:, None], self._schur
        effects = np.zeros((self.rank, columns.shape[1]))
        squares = np.einsum("ij,ij,i->j", columns, columns, self._weights)
        for _ in range(2):  # the second pass takes out what rounding left
            weighted = columns * weights
            sums = dot(self._largest.T, weighted)
            first = sums / totals
            if schur is not None:
                rest = schur.solve(
                    dot(self._others.T, weighted) - dot(schur.shares.T, sums), squares
                )
                first -= dot(schur.shares, rest)
                columns -= dot(self._others, rest)
                effects[len(totals) :] += rest
            columns -= dot(self._largest, first)
            effects[: len(totals)] += first
        return effects

    def at(self, codes: Sequence[Indices], effects: Array) -> Array:
        """Return the sums of ``effects`` at some rows' levels, (m, k)."""
        largest, others = self._dummies(codes)
        return dot(largest, effects[: len(self._totals)]) + dot(
            others, effects[len(self._totals) :]
        )

    def is_determined(self, codes: Sequence[Indices]) -> Array:
        """Return whether the fitted rows tell the sum of the effects at each row's levels."""
        if self.rank == sum(self.sizes) - len(self._rest):
            return np.ones(len(codes[0]), bool)
        made_up, recovered = self._probe
        gaps = sum(map(np.ndarray.__getitem__, made_up, codes)) - self.at(codes, recovered)
        return np.abs(gaps).max(axis=1) < 1e-4

    @lazy
    def _probe(self) -> tuple[list[Array], Array]:
        """Made-up effects, and their fit. Their sums agree just where those are determined."""
        rng = np.random.default_rng(0)
        made_up = [rng.standard_normal((size, 2)) for size in self.sizes]
        sums = np.sum([part[codes] for part, codes in zip(made_up, self._codes, strict=True)], 0)
        return made_up, self.absorb(sums)

    def _contrasts(self, codes: Sequence[Indices]) -> Matrix:
        """Return the rows' other dummies, less their means in the largest factor's level."""
        assert self._schur is not None
        return self._dummies(codes)[1] - self._schur.shares[codes[self._first]]

    def variances(self, codes: Sequence[Indices]) -> Array:
        """Return the variance of the sum of effects at each row, over σ², given the slopes."""
        variances = 1 / self._totals[codes[self._first]]
        if self._schur is not None:
            step = _BLOCK // self._schur.size + 1
            for start in range(0, len(variances), step):
                rows = self._contrasts([part[start : start + step] for part in codes])
                variances[start : start + step] += self._schur.quadratic_forms(rows, len(variances))
        return variances

    def covariance(self, codes: Sequence[Indices]) -> Array:
        """Return the matrix whose diagonal is `variances`."""
        first = codes[self._first]
        cov = (first == first[:, None]) / self._totals[first]
        if self._schur is not None and len(first):
            rows = self._contrasts(codes)
            shared = dot(rows, self._schur.times_inverse(rows, len(first)).T)
            cov += (shared + shared.T) / 2
        return cov

    def draw(self, codes: Sequence[Indices], count: int, rng: np.random.Generator) -> Array:
        """Return draws, (count, m), with that `covariance`."""
        m, n = len(codes[0]), len(self._weights)
        if m * m < n:  # then a root of the covariance is cheaper than the rows
            values, vectors = call_blas(np.linalg.eigh, self.covariance(codes))
            values[values < 1e-14 * values.max(initial=0)] = 0
            return dot(rng.standard_normal((count, m)) * np.sqrt(values), vectors.T)
        draws = np.empty((count, m))  # of the effects that are fitted to pure noise
        for start in range(0, count, step := _BLOCK // n + 1):
            noise = rng.standard_normal((min(step, count - start), n)) / np.sqrt(self._weights)
            draws[start : start + step] = self.at(codes, self.absorb(noise.T.copy())).T
        return draws

    def log_determinant(self) -> float:
        """Return the log determinant of the dummies' weighted cross products."""
        rest = 0.0 if self._schur is None else self._schur.log_determinant()
        return float(np.log(self._totals).sum()) + rest


def _one_hot(codes: Indices, size: int) -> Matrix:
    entries = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return scipy.sparse.csr_array(entries, shape=(len(codes), size))


def _unanchored(codes: Indices, other: Indices) -> Array:
    """Return a mask of a factor's levels that lacks one in each set that another factor links.

    A constant can move between the two factors within such a set, so one level of it is redundant.
    """
    size, total = codes.max() + 1, codes.max() + other.max() + 2
    links = scipy.sparse.coo_array((np.ones(len(codes)), (codes, size + other)), (total, total))
    sets = scipy.sparse.csgraph.connected_components(links, directed=False)[1][:size]
    by_rows = np.argsort(-np.bincount(codes), kind="stable")  # the fullest is the firmest anchor
    kept = np.ones(size, bool)
    kept[by_rows[np.unique(sets[by_rows], return_index=True)[1]]] = False
    return kept
