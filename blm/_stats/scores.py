"""Sums of the scores of least squares, from a second pass over the rows. They merge with ``+``.

A row's score is z e, where e is its residual over the fit's residual standard deviation, and z is
its [1, x] in a basis whose columns are orthonormal over the fitted rows. Both carry the root of
the row's weight. For independent noise of one variance, the scores' products sum to about I.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot
from blm._backend.memory import check_memory
from blm._backend.threads import WORTH_THREADS, even_share, run_ranges, run_tasks
from blm._common.typing import Array, Indices
from blm._core import Conditioned, ScorePass
from blm._data.data import Data
from blm._data.groups import Groups, factorize, join_labels

#: Values that are written out at a time, and scores that the tasks' own sums may hold in all.
_CHUNK = 2**21
#: A task has sums of its own for every cluster, so it takes at least this many rows for each.
_ROWS_PER_SUM = 8


class Scores:
    """The rows of one model, and its fit by least squares, which is one of ``fits``."""

    def __init__(self, fits: Conditioned, model: int, data: Data) -> None:
        self._pass = ScorePass(fits, model, data.rows())
        self._pivots = fits.triangles.pivots[model, :-1]
        self._unit = float(np.sqrt(fits.variance[model])) or 1.0
        self.n, self.size = data.n, data.p + 1
        self._cost = self.size * (self.size + 30)

    def squares(self, *, inflate: bool) -> Array:
        """Return the sums of the scores' products, and of z zᵀ over the rows of leverage 1.

        With ``inflate``, each residual is divided by 1 - leverage.
        """
        task = functools.partial(self._sum_squares, inflate)
        upper = functools.reduce(operator.add, run_ranges(task, self.n, self._cost, None))
        scales = self._pivots**-0.5
        return (upper + np.triu(upper, 1).mT) * scales * scales[:, None]

    def _sum_squares(self, inflate: bool, first: int, last: int) -> Array:
        return self._pass.sum_squares(first, last, self._unit, inflate)

    def by_cluster(self, codes: Indices, count: int, roots: Array) -> tuple[Array, Array, Array]:
        """Return the arrays of `ClusterSums`, with the reach of the estimates ``roots @ Σ z y``."""
        check_memory(4 * self.size * count, "the sums of the clusters", "use fewer clusters")
        scales = self._pivots**-0.5
        codes, mixing = np.ascontiguousarray(codes), np.multiply(roots, scales, order="C")
        room = min(self.n // _ROWS_PER_SUM, _CHUNK // self.size) // max(count, 1)
        tasks = even_share(min(self.n * 3 * self._cost // WORTH_THREADS, room))

        def task(i: int) -> Array:
            first, last = self.n * i // tasks, self.n * (i + 1) // tasks
            return self._pass.sum_clusters(first, last, self._unit, codes, count, mixing)

        sums = functools.reduce(operator.iadd, run_tasks(task, tasks, None)).T
        residuals, scores, reach = np.split(sums, [3, 3 + self.size])
        return scores * scales[:, None], reach.reshape(2, len(roots), count), residuals

    def chunks(self, least: int = 1) -> Iterator[tuple[slice, Array, Array, NDArray[np.bool_]]]:
        """Yield runs of m rows, with their z, (size, m), their e, and whether the fit kept them.

        z and e are multiplied by the roots of the counts.
        """
        step = max(_CHUNK // self.size, least)
        room = np.empty((self.size + 1, min(step, self.n)))
        for start in range(0, self.n, step):
            lines = room[:, : self.n - start]
            run_ranges(
                functools.partial(self._whiten, start, lines), lines.shape[1], self._cost, None
            )
            kept = lines[0] > 0
            lines[0] /= np.sqrt(self._pivots[0])
            lines[-1] /= self._unit
            yield slice(start, start + step), lines[:-1], lines[-1], kept

    def _whiten(self, start: int, lines: Array, first: int, last: int) -> None:
        self._pass.whiten(start + first, lines[:, first:last])


@dataclasses.dataclass(frozen=True)
class ClusterSums:
    """Sums over the rows of each cluster. Every array has the clusters on its last axis.

    Attributes
    ----------
    keys : list of arrays
        The clusters' labels, or for the cells of two ways, the labels each way.
    scores : array of shape (size, clusters)
    reach : array of shape (2, terms, clusters)
        The sums, and the sums of squares, of the rows' shares in each of some estimates.
    residuals : array of shape (3, clusters)
        The rows counted, and the sums of e and e².
    """

    keys: list[NDArray[Any]]
    scores: Array
    reach: Array
    residuals: Array

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        joined = [join_labels(*pair) for pair in zip(self.keys, other.keys, strict=True)]
        keys, codes = cells([factorize(labels, len(labels), False) for labels in joined])
        merged = []
        for name in ("scores", "reach", "residuals"):
            both = np.concatenate([getattr(self, name), getattr(other, name)], axis=-1)
            merged.append(np.zeros((*both.shape[:-1], len(keys[0]))))
            np.add.at(merged[-1].T, codes, both.T)
        return ClusterSums(keys, *merged)


def cells(ways: Sequence[Groups]) -> tuple[list[NDArray[Any]], Indices]:
    """Return the labels, each way, of the combinations that occur, and each row's combination."""
    if len(ways) == 1:
        return [ways[0].labels], ways[0].codes
    first, second = ways
    pairs, codes = factorize(
        first.codes * len(second.labels) + second.codes, len(first.codes), False
    )
    rows, columns = np.divmod(pairs, max(len(second.labels), 1))
    return [first.labels[rows], second.labels[columns]], codes


def cluster_sums(scores: Scores, ways: Sequence[Groups], roots: Array) -> list[ClusterSums]:
    """Return the sums each way, and then for two ways, the scores of their cells.

    The estimates whose reach is wanted are ``roots @ Σ z y``.
    """
    splits = [(*cells([way]), roots) for way in ways]
    if len(ways) > 1:
        splits.append((*cells(ways), roots[:0]))
    return [
        ClusterSums(keys, *scores.by_cluster(codes, len(keys[0]), wanted))
        for keys, codes, wanted in splits
    ]


def probe_sums(scores: Scores, multipliers: Array) -> Array:
    """Return Σ r z zᵀ and Σ r² z zᵀ, given a multiplier r for each row."""
    sums = np.zeros((2, scores.size, scores.size))
    for rows, z, _, _ in scores.chunks():
        scaled = z * multipliers[rows]
        sums += dot(scaled, z.T), dot(scaled, scaled.T)
    return sums


@dataclasses.dataclass(frozen=True)
class LagSums:
    """The products of a run of scores, where those j rows apart weigh 1 - j / (lags + 1).

    ``head`` and ``tail``, (size, lags) at most, are the first and the last scores of the run.
    """

    lags: int
    products: Array
    head: Array
    tail: Array

    @classmethod
    def of(cls, scores: Array, lags: int) -> "LagSums":
        """Return the sums of consecutive scores, (size, m)."""
        # Two scores j rows apart lie together in lags + 1 - j windows of lags + 1 rows.
        windows = _moving_sums(scores, lags + 1)
        ends = scores[:, :lags].copy(), _last(scores, lags).copy()
        return cls(lags, dot(windows, windows.T) / (lags + 1), *ends)

    def __add__(self, later: "LagSums") -> "LagSums":
        lags = self.lags
        # The windows that span the join end at each of the next ``lags`` rows.
        before, after = np.zeros((2, len(self.products), lags))
        before[:, lags - self.tail.shape[1] :] = self.tail
        after[:, : later.head.shape[1]] = later.head
        across = dot(before[:, ::-1].cumsum(axis=1)[:, ::-1], after.cumsum(axis=1).T) / (lags + 1)
        return LagSums(
            lags,
            self.products + later.products + across + across.T,
            np.hstack([self.head, later.head])[:, :lags],
            _last(np.hstack([self.tail, later.tail]), lags),
        )


def lag_sums(scores: Scores, lags: int) -> LagSums:
    """Return the sums of the rows that count, in their order."""
    total = LagSums.of(np.empty((scores.size, 0)), lags)
    for _, z, e, kept in scores.chunks(lags):
        total += LagSums.of(z * e if kept.all() else (z * e).compress(kept, axis=1), lags)
    return total


def _moving_sums(values: Array, width: int) -> Array:
    """Return the sums of all the windows that hold any of the values."""
    sums = np.pad(values, ((0, 0), (0, width - 1))).cumsum(axis=1)
    sums[:, width:] -= sums[:, :-width].copy()
    return sums


def _last(values: Array, count: int) -> Array:
    return values[:, max(values.shape[1] - count, 0) :]
