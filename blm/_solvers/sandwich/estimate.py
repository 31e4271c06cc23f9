"""From the rows of a fit to the estimate of its sandwich."""

from functools import partial
from typing import Any

import numpy as np

from blm._backend.blas import call_blas
from blm._common.typing import Array, Indices
from blm._core import Conditioned
from blm._data.batch import match_labels
from blm._data.data import Data
from blm._data.groups import Groups
from blm._data.query import coefficients
from blm._solvers.absorbed.within import Within
from blm._solvers.conjugate.solution import TriangularSolution
from blm._solvers.sandwich import covariances
from blm._solvers.sandwich.solution import has_part_in
from blm._stats.effects import EffectsForm
from blm._stats.passes import Passes
from blm._stats.scores import ClusterSums, Scores, cluster_sums, lag_sums, probe_sums
from blm.noise import EstimatedSandwich, Sandwich


class Estimate:
    """Fills in the fields of an `EstimatedSandwich`, for the ``flat`` fits of some rows."""

    def __init__(self, passes: Passes, flat: TriangularSolution, within: Within | None) -> None:
        self._passes, self._fits, self._within, self._ok = passes, flat.conditioned, within, flat.ok
        self._intercept = intercept = self._fits.prior.intercept
        self._n = np.broadcast_to(passes.stats.n, len(self._ok))
        self._residual_df, self._is_exact = self._fits.df, flat.is_exact()
        size = passes.stats.p + 1
        roots = flat.roots(coefficients(size - 1 + intercept, intercept, self._ok.shape))
        self._roots = roots[:, 1:] if within else roots
        self._meat, self._blind = np.zeros((2, len(self._ok), size, size))
        self._df = self._residual_df.copy()

    def of(self, noise: Sandwich, ways: dict[str, Any]) -> EstimatedSandwich:
        """Return the estimate. Of the clusters it keeps only their number and column."""
        sizes = np.zeros((len(self._ok), len(ways)))
        if self._within:
            self._find_lone_columns()
        if ways:
            self._by_clusters(sizes)
        elif noise.lags is not None:
            self._by_lags(noise.lags)
        else:
            self._by_rows()
        if self._within:
            # The intercept is no term here: the levels' effects stand in for it.
            self._meat[:, 0], self._meat[:, :, 0], self._meat[:, 0, 0] = 0, 0, 1
            if noise.lags is not None or not ways:
                self._meat[:, 1:] *= self._n[0] / self._residual_df[0]
        self._meat[self._is_exact] = 0
        names = [way if isinstance(way, str) else None for way in ways.values()]
        fields = {"meat": self._meat, "blind": self._blind, "df": self._df, "sizes": sizes}
        return EstimatedSandwich(names, noise.lags, absorbed=bool(self._within), **fields)

    def _by_rows(self) -> None:
        visitor = partial(_visit_rows, self._fits, not self._within)
        for i, (squares,) in self._passes.visit(visitor, self._ok).items():
            self._meat[i] = squares[0]
            self._blind[i] += squares[1]

    def _by_lags(self, lags: int) -> None:
        if self._ok.any() and lags >= (most := self._n[self._ok].max()):
            raise ValueError(f"lags must be fewer than the {most:,} rows; got {lags:,}")
        visitor = partial(_visit_lags, self._fits, lags)
        for i, (sums, lone) in self._passes.visit(visitor, self._ok).items():
            self._meat[i] = sums.products
            self._blind[i] += lone
            self._df[i] = np.clip(covariances.lag_df(self._n[i], lags), 1, self._df[i])

    def _by_clusters(self, sizes: Array) -> None:
        # The intercept is often far from the rows, and seldom the question.
        skip = int(self._intercept and not self._within and self._roots.shape[1] > 1)
        slopes = self._roots[:, skip:] / np.abs(self._roots[:, skip:]).max(axis=2, keepdims=True)
        sums = self._passes.visit(partial(_visit_clusters, self._fits, slopes), self._ok)
        ways = sizes.shape[1]
        self._find_lone_directions({i: parts[:ways] for i, parts in sums.items()})
        for i, parts in sums.items():
            clusters = [int(np.count_nonzero(part.residuals[0])) for part in parts]
            sizes[i] = clusters[:ways]
            if min(clusters) < 2:
                if len(sums) == 1:
                    raise ValueError("Sandwich needs two clusters or more; the rows have only one")
                continue
            terms = self._n[i] - self._residual_df[i]
            if self._within:  # as in fixest
                terms, clusters = self._terms_across_clusters(), [min(clusters)] * len(parts)
            scores = [part.scores for part in parts]
            self._meat[i] = covariances.cluster_meat(scores, clusters, self._n[i], terms)
            if ways > 1:
                self._meat[i] = covariances.clipped(self._meat[i], self._roots[i])
            self._df[i] = min(self._df[i], min(clusters) - 1)
            if (seen := ~has_part_in(slopes[i], self._blind[i])).any():
                each = [covariances.cluster_df(p.reach, p.residuals)[seen] for p in parts[:ways]]
                self._df[i] = min(self._df[i], covariances.shared_df(np.min(each, axis=0)))

    def _find_lone_directions(self, sums: dict[int, list[ClusterSums]]) -> None:
        """A singular meat may only mean that clusters are few, so one more pass tells."""
        first = int(bool(self._within) or not self._intercept)
        keys = {
            i: [part.keys[0] for part in parts]
            for i, parts in sums.items()
            if first < len(parts[0].scores)
            and any(covariances.is_singular(part.scores[first:]) for part in parts)
        }
        if not keys:
            return
        chosen = np.isin(np.arange(len(self._ok)), list(keys))
        for i, probes in self._passes.visit(partial(_probe, self._fits, keys), chosen).items():
            self._blind[i] += sum(covariances.lone_directions(*probe) for probe in probes)

    def _find_lone_columns(self) -> None:
        """Absorbing smears a column that is zero outside one row or cluster, which hides that."""
        form = self._passes.stats.form
        assert isinstance(form, EffectsForm)
        ways = [way.codes for way in self._passes.ways] or [np.arange(len(form.rows.Y))]
        for j, column in enumerate(form.rows.X.T):
            if any(_lies_in_one(column, codes) for codes in ways):
                roots = self._roots[0, :, 1:]
                direction = call_blas(np.linalg.solve, roots, np.arange(len(roots)) == j)
                self._blind[0, 1:, 1:] += np.outer(direction, direction) / (direction**2).sum()

    def _terms_across_clusters(self) -> int:
        """Count the coefficients and the absorbed levels, less those nested in the clusters."""
        assert self._within
        terms = self._passes.stats.p + 1
        for factor in self._within.factors:
            assert factor.groups is not None
            if not any(_is_nested(factor.groups, way) for way in self._passes.ways):
                terms += len(factor.groups.labels) - 1
        return min(terms, self._n[0] - 1)


def _lies_in_one(column: Array, codes: Indices) -> bool:
    """Return whether the rows that are not zero share a code. A few rows mostly settle it."""
    samples = slice(None, None, len(column) // 256 + 1), slice(None)
    found = (codes[rows][column[rows] != 0] for rows in samples)
    return all((own == own[:1]).all() for own in found)


def _is_nested(levels: Groups, clusters: Groups) -> bool:
    """Return whether each level lies in one cluster. A few rows mostly show that it does not."""
    cluster_of = np.empty(len(levels.labels), np.intp)
    for rows in slice(None, None, len(levels.codes) // 4096 + 1), slice(None):
        cluster_of[levels.codes[rows]] = clusters.codes[rows]
        if not np.array_equal(cluster_of[levels.codes[rows]], clusters.codes[rows]):
            return False
    return True


def _visit_rows(fits: Conditioned, inflate: bool, i: int, data: Data, _: Any) -> list[Any]:
    return [Scores(fits, i, data).squares(inflate=inflate)]


def _visit_lags(fits: Conditioned, lags: int, i: int, data: Data, _: Any) -> list[Any]:
    scores = Scores(fits, i, data)
    return [lag_sums(scores, lags), scores.squares(inflate=False)[1]]


def _visit_clusters(
    fits: Conditioned, slopes: Array, i: int, data: Data, ways: list[Groups]
) -> list[Any]:
    return cluster_sums(Scores(fits, i, data), ways, slopes[i])


def _probe(
    fits: Conditioned, keys: dict[int, Any], i: int, data: Data, ways: list[Groups]
) -> list[Any]:
    scores, sums = Scores(fits, i, data), []
    for known, way in zip(keys[i], ways, strict=True):
        # Multiples of the golden ratio stay apart, modulo 1.
        multipliers = match_labels(known, way.labels) * (1 + 5**0.5) / 2 % 1
        sums.append(probe_sums(scores, 3 * multipliers[way.codes] - 1.5))
    return sums
