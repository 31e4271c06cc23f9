"""Parts of some rows: those at given positions, those of each model, or a few of their columns."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Indices, Matrix
from blm._core import sort_by_code
from blm._data.data import Data
from blm._data.groups import Groups
from blm._data.query import Query


def take_rows(data: Data, which: Indices) -> Matrix:
    """Return some rows of one design as a matrix, which is sparse if the design is."""
    return Query(data.X, data.p, False, ones=True).functions(which, sparse=True)[1]


def each_model(data: Data, chosen: NDArray[np.bool_]) -> Iterator[tuple[int, Any, Data]]:
    """Yield each chosen model: its position, the index of its part of y, its rows."""
    if data.groups is None and data.y.ndim == 1:
        yield from [(0, slice(None), data)] * int(chosen[0])
        return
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


def take_series(data: Data) -> Groups | None:
    """Remove and return the groups, so that they mark series of one model and not a batch."""
    if data.stacked:
        raise ValueError("X must have shape (n, p); pass groups= for several series")
    groups, data.groups = data.groups, None
    return groups


def take_terms(query: Query, terms: Indices) -> NDArray[Any]:
    """Return the multipliers of some coefficients. A row with a NaN in any other is NaN too."""
    matrix = query.matrix() if query.stacked else query.matrix()[0]
    rows = matrix[..., terms]
    rows[np.isnan(matrix).any(axis=-1)] = np.nan
    return rows


def labelled_y(data: Data) -> NDArray[Any]:
    """Return y, with NaN in the rows that belong to no group."""
    return data.y if data.groups is None else np.where(data.groups.codes < 0, np.nan, data.y)


def positions_of(data: Data, place: Any) -> Indices:
    """Return where the rows of one of `each_model` lie among those that the caller gave."""
    return place if isinstance(place, np.ndarray) else np.arange(data.n)
