"""Whether the lasso works on the rows or on their triangle."""

from typing import Any

import numpy as np

from blm._backend.threads import default_workers
from blm._data.blocks import is_dask
from blm._data.data import Data
from blm._data.schema import Schema
from blm._stats.lazy_rows import is_lazy
from blm._stats.least_squares import LeastSquares, from_rows, from_stats
from blm._stats.rows import keep_rows
from blm._stats.sufficient import SufficientStats, collect, summarize

#: With more rows for each column than this, their triangle is the cheaper thing to work on.
_TALL = 2
#: One penalty seldom needs most of the triangle, so from this many columns the bound is higher.
_MANY_COLUMNS, _TALL_FOR_ONE = 500, 10
#: A stored entry of a sparse matrix costs about as much as this many of a triangle.
_SPARSE_COST = 4


def read(X: Any, y: Any, **options: Any) -> Data | SufficientStats:
    """Return a verb's rows, or their statistics if the rows are not in memory."""
    reduced = isinstance(X, SufficientStats) or is_dask(X) or is_lazy(X, y)
    return collect(X, y, **options) if reduced else Schema.read_first(X, y, **options)


def prefers_rows(data: Data, *, one_penalty: bool = False) -> bool:
    """Return whether the rows are cheaper to work on than their triangle."""
    if data.y.ndim > 1:
        raise ValueError(f"the lasso takes one y, of shape (n,); got shape {data.y.shape}")
    if data.sparse is None:
        tall = _TALL_FOR_ONE if one_penalty and data.p >= _MANY_COLUMNS else _TALL
        return data.n <= tall * data.p
    return data.n <= data.p or _SPARSE_COST * (data.sparse.size + data.n) < data.p**2


def least_squares(
    source: Data | SufficientStats,
    intercept: bool,
    workers: int | None,
    *,
    one_penalty: bool = False,
) -> LeastSquares:
    """Return the problem as a triangle if the data is tall, and otherwise as its rows.

    With ``one_penalty``, it can be given to only one solver.
    """
    schema = Schema.of(source) if isinstance(source, Data) else source.schema
    intercept = schema.settle_intercept(intercept)
    if isinstance(source, Data):
        if prefers_rows(source, one_penalty=one_penalty):
            with default_workers(workers):
                rows = keep_rows(source, copy=False)
                is_copy = source.sparse is None and not np.may_share_memory(rows.X, source.X[0])
                return from_rows(rows, intercept, schema, disposable=one_penalty and is_copy)
        source = summarize(source, workers, census=False)
    source.schema.batch.require_single("the lasso")
    return from_stats(source, intercept)
