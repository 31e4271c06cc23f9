"""The rows of a fit, given again for a check that needs them, and shared out among its models."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Indices, Matrix
from blm._core import sort_by_code
from blm._data.data import Data
from blm._data.query import Query
from blm._stats import SufficientStats, WideStats, summarize
from blm._stats.moments import moments
from blm.checks.subject import Subject


def fitted_rows(post: Subject, **rows: Any) -> Data:
    """Return the rows, or raise unless they have the statistics of the fit."""
    stats = post.stats
    data = stats.schema.read_more(missing="drop", **rows)
    given = summarize(data, post._workers)
    if given._batch is None or stats._batch is None:
        alike = given._batch is stats._batch
    else:
        labels: Any = given.groups, post.groups
        alike = given._batch.kind == stats._batch.kind and np.array_equal(*labels)
        if alike and given._batch.responses and stats._batch.responses:
            alike = given._batch.responses == stats._batch.responses
    if alike and _are_identical(stats, given):
        return data
    problem = moments(stats).difference(moments(given)) if alike else "the models differ"
    if problem:
        raise ValueError(
            f"X and y must be all the rows that were fitted, but {problem}; pass the same "
            "weights, counts and groups as to fit, or use predict for other rows"
        )
    return data


def _are_identical(first: SufficientStats, second: SufficientStats) -> bool:
    """The same rows mostly give the same bits, which is far quicker to see."""
    if isinstance(first, WideStats) or isinstance(second, WideStats):
        return False
    ours, theirs = (stats._triangles.fields().values() for stats in (first, second))
    return all(a.tobytes() == b.tobytes() for a, b in zip(ours, theirs, strict=True))


def take_rows(data: Data, which: Indices) -> Matrix:
    """Return some rows of one design as a matrix, which is sparse if the design is."""
    return Query(data.X, data.p, False, ones=True).functions(which, sparse=True)[1]


def each_model(data: Data, chosen: NDArray[np.bool_]) -> Iterator[tuple[int, Any, Data]]:
    """Yield each chosen model of a batch: its position, the index of its part of y, its rows."""
    if data.groups is not None:
        bounds, order = sort_by_code(data.groups.codes, len(chosen))
    for i in np.flatnonzero(chosen).tolist():
        own = copy.copy(data)
        place: Any = i if data.stacked else (slice(None), i)
        if data.groups is not None:
            place = order[bounds[i] : bounds[i + 1]]
            own = Data(take_rows(data, place), data.y[place], missing="drop")
        elif data.stacked:
            own.X = (data.X[0][i],)
        own.y, own.k, own.stacked, own.labels = data.y[place], 1, False, data.labels
        own.weights, own.counts = (
            factor if factor is None or factor.shape != data.y.shape else factor[place]
            for factor in (data.weights, data.counts)
        )
        yield i, place, own
