"""The rows of a fit that reads them more than once, whether they are in memory or lazy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from blm._common.typing import Array
from blm._data.batch import match_labels
from blm._data.blocks import is_dask
from blm._data.clusters import read_clustered
from blm._data.data import Data
from blm._data.effects import Effects
from blm._data.groups import Groups
from blm._data.parts import each_model
from blm._data.schema import Schema
from blm._stats.effects import EffectsForm, may_lose_rows
from blm._stats.lazy_rows import LazyRows, is_lazy
from blm._stats.rows import KeptRows
from blm._stats.sufficient import SufficientStats, summarize
from blm._stats.tree import reduce_blocks

#: Gives a list of sums, from a model's position, some of its rows, and the clusters of those.
Visitor = Callable[[int, Data, list[Groups]], list[Any]]


class Passes:
    """Reads the arguments of `read_clustered` for their ``stats``, and again at each `visit`."""

    def __init__(
        self, missing: str, workers: int | None, correlated: bool | None, ordered: bool, **rows: Any
    ) -> None:
        if isinstance(rows["X"], SufficientStats):
            raise TypeError(
                "Sandwich needs each row's residual, which SufficientStats do not hold; pass the "
                "rows, as a lazy frame or a Dask collection if they do not fit in memory"
            )
        self._read = functools.partial(read_clustered, missing=missing)
        self._lazy: Any = None  # sums a function of the arguments over blocks of the rows
        if is_dask(rows["X"]):
            self._lazy = functools.partial(reduce_blocks, **rows)
        elif is_lazy(rows["X"], rows["y"]):
            source = LazyRows(missing, rows, rereads="Sandwich", ordered=ordered)
            rows, self._lazy = (source.in_memory(), None) if source.is_kept else (rows, source.sum)
        reduce = functools.partial(summarize, workers=workers, correlated=correlated)
        if self._lazy:
            each = functools.partial(_summarize_block, self._read, reduce)
            self.stats: SufficientStats = self._lazy(each)
            return
        self._data, self.ways = self._read(**rows)
        self._counts = self._data.counts
        self.stats = self._keep() if self._data.effects else reduce(self._data)

    def _keep(self) -> SufficientStats:
        """Return statistics that hold rows, and keep the clusters and counts of just those."""
        data, own = self._data, len(self._data.effects)
        # As one more effect, the rows' numbers show which of them are left.
        if may_lose_rows(data):
            numbers = np.arange(data.n, dtype=np.float64)[:, None]
            data.effects += (Effects("", ("row",), (1,), numbers, None),)
        form = EffectsForm.of(data)
        if len(form.rows.Y) < data.n:
            kept = form.effects[-1].columns[:, 0].astype(np.intp)
            self.ways = [Groups(labels, codes[kept]) for labels, codes in self.ways]
            self._counts = None if data.counts is None else data.counts[kept]
        form.effects = form.effects[:own]
        return SufficientStats(form, Schema.of(data))

    def replace(self, rows: KeptRows) -> None:
        """Visit these in place of the rows that `stats` holds, as once effects are absorbed."""
        weights: Array | None = rows.weights
        if self._counts is not None:
            weights = rows.weights / self._counts
        elif self._data.weights is None:
            weights = None
        self._data = Data(rows.X, rows.Y[:, 0], weights, self._counts)

    def visit(self, visitor: Visitor, chosen: Any) -> dict[int, list[Any]]:
        """Return the sums of each model that a mask has ``chosen``."""
        if not self._lazy:
            # Codes stand in for the labels, which only blocks need in order to agree.
            ways = [Groups(np.arange(len(labels)), codes) for labels, codes in self.ways]
            return _visit(visitor, chosen, np.arange(len(chosen)), self._data, ways)
        labels = self.stats.schema.batch.labels
        each = functools.partial(_visit_block, self._read, visitor, chosen, labels)
        return self._lazy(each)


class _ByModel(dict[int, list[Any]]):
    def __add__(self, later: "_ByModel") -> "_ByModel":
        total = _ByModel(later | self)
        for model in self.keys() & later.keys():
            total[model] = [a + b for a, b in zip(self[model], later[model], strict=True)]
        return total


def _summarize_block(read: Any, reduce: Any, **rows: Any) -> SufficientStats:
    return reduce(read(**rows)[0])


def _visit_block(read: Any, visitor: Visitor, chosen: Any, labels: Any, **rows: Any) -> _ByModel:
    data, ways = read(**rows)
    models = np.arange(len(chosen)) if labels is None else match_labels(labels, data.groups.labels)
    return _visit(visitor, chosen, models, data, ways) if data.n else _ByModel()


def _visit(visitor: Visitor, chosen: Any, models: Any, data: Data, ways: list[Groups]) -> _ByModel:
    """``models`` has the position in the whole fit of each model that the rows have."""
    sums = _ByModel()
    ways = [_any_label(way) for way in ways]
    if not all(len(way.labels) for way in ways):
        return sums
    for i, place, own in each_model(data, chosen[models]):
        own_ways = ways if data.groups is None else [_part(way, place) for way in ways]
        sums[int(models[i])] = visitor(int(models[i]), own, own_ways)
    return sums


def _any_label(way: Groups) -> Groups:
    """A row with no label was dropped, so it adds nothing to whichever cluster it is put in."""
    return way._replace(codes=np.maximum(way.codes, 0)) if way.codes.min(initial=0) < 0 else way


def _part(way: Groups, rows: Any) -> Groups:
    used, codes = np.unique(way.codes[rows], return_inverse=True)
    return Groups(way.labels[used], codes)
