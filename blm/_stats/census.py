"""How many of the rows are distinct, which sums of squares cannot tell.

A tuned prior would mistake copies of a row for evidence that there is little noise, but only while
the distinct rows are few for the columns. So until there are plenty, each leaves a digest: a hash
of its values, by which a copy is recognised in whichever part of the data it comes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from blm._backend.blas import dot
from blm._common.typing import Array, Indices, Matrix
from blm._core import starts_distinct
from blm._data.arrays import as_columns
from blm._data.data import Data, DataLabels
from blm._data.names import Names
from blm._data.sparse import is_sparse, to_scipy

#: This many distinct rows for each coefficient are plenty, and no more are recorded.
PLENTY_PER_COLUMN = 3
#: Rows that hold only a category may agree by chance, so this many alike count as a distinct one.
ROWS_TO_PROVE = 5
#: Up to this many values, keeping a copy is quicker than checking whether the columns differ.
_TINY = 2**10
#: Up to this many values are copied, and examined only if some prior asks. A larger batch takes no
#: census, which would cost more than its fits.
_MOST_COPIED = 2**16
#: The values that are digested at a time, at most.
_BLOCK = 2**20


class Census:
    """A table with a line for each distinct row: its model, digests of x and y, and its count.

    The digest of x is negative if x is all zeros but for at most one 1, as a category's dummies
    are. An infinite count stands for plenty of rows that are not listed. Most fits never read the
    table, so it may be given as a function and its arguments, which are called at the first read.
    """

    __slots__ = ("_table",)

    def __init__(self, table: Array | tuple[Any, ...]) -> None:
        self._table = table

    @property
    def table(self) -> Array:
        """The table, (lines, 4)."""
        table = self._table
        if isinstance(table, tuple):
            made: Array = table[0](*table[1:])
            table = self._table = made
        return table

    @property
    def is_complete(self) -> bool:
        """Whether this is one model with plenty of rows, so that no more can change it."""
        return self.table is _PLENTY

    def distinct(self, models: int) -> Array:
        """Return the distinct rows of each model.

        An x that has come with different responses is replicated, so all of its rows count.
        """
        if self.is_complete:
            return _PLENTY[:, 3]
        model, x, _, count = self.table.T
        same = np.flatnonzero((model[1:] == model[:-1]) & (x[1:] == x[:-1]))
        worth = np.where(x < 0, count / ROWS_TO_PROVE, 1)
        worth[same], worth[same + 1] = count[same], count[same + 1]
        return np.bincount(model.astype(np.intp), np.maximum(worth, 1), models).astype(np.float64)

    def merge(self, other: "Census", count: int, targets: list[Indices], p: int) -> "Census":
        """Return that of ``count`` models, to which each side adds its own at its ``targets``."""
        sides = zip((self.table, other.table), targets, strict=True)
        tables = [
            np.c_[target[table[:, 0].astype(np.intp)], table[:, 1:]] for table, target in sides
        ]
        return Census(_pruned(np.concatenate(tables), count, p))

    def select(self, models: Indices, p: int) -> "Census":
        """Return that of some models."""
        first, last = np.searchsorted(self.table[:, 0], [models, models + 1])
        sizes = last - first
        table = self.table[np.repeat(last - sizes.cumsum(), sizes) + np.arange(sizes.sum())]
        table[:, 0] = np.repeat(np.arange(len(models)), sizes)
        return Census(_pruned(table, len(models), p))

    @classmethod
    def from_state(cls, table: Any, models: int, p: int) -> "Census":
        """Return the census with a saved table, or raise if that is damaged."""
        table = np.array(table, np.float64)
        if table.shape[1:] != (4,) or not (
            np.isin(table[:, 0], np.arange(models)).all() and (table[:, 3] > 0).all()
        ):
            raise ValueError("expected a model and a positive count for each distinct row")
        return cls(_pruned(table, models, p))


_PLENTY = np.array([[0, -1, 0, np.inf]])
_COMPLETE = Census(_PLENTY)


def take_census(data: Data, *, shared: bool = False) -> Census | None:
    """Return the census of valid rows, if it is affordable. ``shared`` rows will never change."""
    if shared:
        return Census((_table_of, data))
    if data.y.ndim > 1 or data.groups is not None:
        size = data.size * (len(data.y) if data.stacked else data.k)
        return Census((_table_of, data.copy())) if size <= _MOST_COPIED else None
    if _shows_plenty(data):
        return _COMPLETE
    if data.size <= _MOST_COPIED or data.n < PLENTY_PER_COLUMN * (data.p + 1):
        return Census((_table_of, data.copy()))
    return Census(_table_of(data))


def plain_census(X: Array, y: Array, weights: Array | None, names: Names | None) -> Census | None:
    """Do as `take_census` does for the finite arrays of one small model, in the least time."""
    if starts_distinct(y, PLENTY_PER_COLUMN * (X.shape[1] + 1), weights):
        return _COMPLETE
    if X.size <= _TINY and weights is None:
        return Census((_plain_table, X.copy(), y.copy(), names))
    return take_census(named_data(X, y, weights, names))


def named_data(X: Matrix, y: Array, weights: Array | None, names: Names | None) -> Data:
    """Return rows with the names of their columns, which their digests depend on."""
    data = Data(X, y, weights)
    data.labels = DataLabels(names)
    return data


def _plain_table(X: Array, y: Array, names: Names | None) -> Array:
    return _table_of(named_data(X, y, None, names))


def _shows_plenty(data: Data) -> bool:
    """Return whether the start of y or of one column shows plenty of rows, as it mostly does."""
    plenty, factors = PLENTY_PER_COLUMN * (data.p + 1), (data.weights, data.counts)
    if data.n < plenty:
        return False
    if data.drop_missing and (
        data.sparse is not None
        or any(np.isnan(part[: 2 * plenty]).any() for part in (*data.X, data.y))
    ):
        return False
    if starts_distinct(data.y, plenty, *factors):
        return True
    has_column = data.sparse is None and data.p > 0
    return has_column and starts_distinct(as_columns(data.X[0])[:, 0], plenty, *factors)


def _table_of(data: Data) -> Array:
    """Read the rows in growing blocks, until every model has plenty."""
    y = data.y if data.stacked else as_columns(data.y).T
    codes = None if data.groups is None else data.groups.codes
    models = len(y) if data.groups is None else len(data.groups.labels)
    weights, counts = (
        np.broadcast_to(1.0 if a is None else a if data.stacked else a.T, y.shape)
        for a in (data.weights, data.counts)
    )
    keys, matrix = _column_keys(data), None
    table, start, step = np.empty((0, 4)), 0, 2 * PLENTY_PER_COLUMN * (data.p + 1)
    if data.sparse is None:
        step = min(step, max(_BLOCK // (data.p + 1), 1))
    while start < data.n and np.count_nonzero(np.isinf(table[:, 3])) < models:
        stop = min(start + step, data.n) if models == 1 else data.n
        rows: slice | Indices = slice(start, stop)
        copies: int | Indices = 1
        if start and data.sparse is None and not data.stacked:  # so rows are often repeated
            rows, copies = _runs(data, start, stop)
        kept = (weights[:, rows] > 0) & (counts[:, rows] > 0) & ~np.isnan(y[:, rows])
        owners = np.arange(models)[:, None] if codes is None else codes[rows]
        kept &= (owners >= 0) & (owners < models)
        if data.sparse is not None:
            matrix = to_scipy(data.sparse) if matrix is None else matrix
            x = _digests(matrix[rows], keys)
        elif data.stacked:
            x = _digests(np.dstack([part[:, rows] for part in data.X]), keys)
        else:
            x = _digests(np.column_stack([part[rows] for part in data.X]), keys)
        columns = np.broadcast_arrays(
            owners, x, _scrambled(y[:, rows]) >> 11, counts[:, rows] * copies
        )
        lines = np.stack(columns, axis=-1, dtype=np.float64)[kept & ~np.isnan(x)]
        table = _pruned(np.concatenate([table, lines]), models, data.p)
        start, step = stop, max(step, min(4 * step, _BLOCK // (data.p + 4)))
    return table


def _runs(data: Data, start: int, stop: int) -> tuple[Indices, Indices]:
    """Return the first row of each run of copies, and its length. Digesting costs far more."""
    codes = None if data.groups is None else data.groups.codes
    is_first = np.zeros(stop - start, bool)
    is_first[0] = True
    for part in (*data.X, data.y, data.weights, data.counts, codes):
        if part is not None and (differs := part[start + 1 : stop] != part[start : stop - 1]).any():
            is_first[1:] |= as_columns(differs).any(axis=1)
    firsts = start + np.flatnonzero(is_first)
    return firsts, np.diff(firsts, append=stop)


def _column_keys(data: Data) -> Any:
    """Return an odd multiplier for each column, which follows its name if the order changes."""
    places = np.argsort(np.argsort(data.names)) if data.names else np.arange(data.p)
    return _scrambled(places + 1) | 1


def _digests(X: Matrix, keys: Any) -> Array:
    """Return the digest of each row, or NaN if it has a missing value."""

    def total(function: Callable[[Array], Any], multipliers: Any) -> Any:
        if is_sparse(X):
            return dot(type(X)((function(X.data), X.indices, X.indptr), shape=X.shape), multipliers)
        return np.einsum("...j,j->...", function(X), multipliers)

    digests = (total(_scrambled, keys) >> 12) + 1.0
    score = total(_score, np.ones(len(keys)))
    return np.select([score > 1, score <= 1], [digests, -digests], np.nan)


def _score(values: Array) -> Array:
    """Return 0, 1 and NaN as they are, and 2 for the rest, so that one indicator sums to 1."""
    return np.where((values == 0) | (values == 1) | np.isnan(values), values, 2.0)


def _scrambled(values: Any) -> Any:
    """Return scrambled bits, which are 0 for 0. The last few are left out as rounding."""
    bits = ((np.asarray(values, np.float64) + 0.0).view(np.uint64) + 128) >> 8
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits *= np.uint64(multiplier)
        bits ^= bits >> 32
    return bits


def _united(table: Array) -> Array:
    """Return the table in order, with one line for the copies of each row."""
    table = table[np.lexsort(table.T[2::-1])]
    is_first = np.ones(len(table), bool)
    is_first[1:] = (table[1:, :3] != table[:-1, :3]).any(axis=1)
    united = table[is_first]
    united[:, 3] = np.bincount(is_first.cumsum() - 1, table[:, 3])
    return united


def _pruned(table: Array, models: int, p: int) -> Array:
    """Return the united table, with one line for each model that has plenty of rows."""
    table = _united(table)
    plenty = Census(table).distinct(models) >= PLENTY_PER_COLUMN * (p + 1)
    if not plenty.any():
        return table
    if models == 1:
        return _PLENTY
    marks = _PLENTY + np.outer(np.flatnonzero(plenty), [1, 0, 0, 0])
    return _united(np.concatenate([table[~plenty[table[:, 0].astype(np.intp)]], marks]))
