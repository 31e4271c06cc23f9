"""The rows of one model, for a likelihood that has no sufficient statistics."""

from typing import Any, NamedTuple

import numpy as np

from blm._backend.memory import check_memory
from blm._common.typing import Array
from blm._data.blocks import is_dask
from blm._data.schema import Schema
from blm._stats.sufficient import SufficientStats, summarize


class CountedRows(NamedTuple):
    """The complete rows that have a positive weight and count, in float64, and their statistics."""

    X: Array
    y: Array
    weights: Array
    counts: Array
    stats: SufficientStats


def counted_rows(
    what: str, X: Any, y: Any, weights: Any, counts: Any, missing: str, workers: int | None
) -> CountedRows:
    """Return the rows that a verb's arguments stand for, as ``what`` needs them."""
    if isinstance(X, SufficientStats):
        raise TypeError(f"{what} weighs each row, so it needs X and y; got SufficientStats")
    if is_dask(X):
        raise TypeError(f"{what} reads the rows many times, so compute a Dask collection first")
    data = Schema.read_first(X, y, weights, counts, None, missing)
    stats = summarize(data, workers)  # which refuses bad values
    stats.schema.batch.require_single(what)
    check_memory(4 * data.n * (data.p + 3), "the dense copies of X", "use fewer rows")
    table = np.ones((data.n, data.p + 3), order="F")
    if data.p:
        table[:, :-3] = data.matrix()
    for column, given in zip(table.T[-3:], (data.y, data.weights, data.counts), strict=True):
        if given is not None:
            column[:] = given
    kept = ~np.isnan(table).any(axis=1) & (table[:, -2:] > 0).all(axis=1)
    table = table if kept.all() else table[kept]
    return CountedRows(table[:, :-3], table[:, -3], table[:, -2], table[:, -1], stats)
