"""The linear functions of the coefficients that a read asks about."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use
from numpy.typing import NDArray

from blm._backend.blas import dot, vecdot
from blm._common.typing import Array, Indices, Matrix, Values
from blm._core import MOST_COPIED, Rows, SparseRows, sort_by_code
from blm._data.arrays import as_columns
from blm._data.axes import Axes, Axis
from blm._data.data import check_values
from blm._data.effects import Effects, LevelSums
from blm._data.groups import Groups
from blm._data.names import Names
from blm._data.products import product
from blm._data.shifted import ShiftedRows
from blm._data.sparse import to_scipy

#: Values of sparse rows that are made dense at a time.
_BLOCK = 2**20
#: From this many coefficients, rows of the identity are handed out sparse.
_SPARSE_IDENTITY = 256


class Query:
    """``m`` linear functions of each model's coefficients, and the layout of their results.

    Solutions compute arrays of shape (lines, m), which `arrange` puts as the user expects. There
    is a line for each model, or only one if ``index`` sends each function to a model of its own.

    Parameters
    ----------
    arrays : tuple of arrays, or None
        The functions as rows, with their columns side by side. An array of three axes has
        rows for each model. None means the coefficients themselves.
    q : int
        The number of coefficients.
    intercept : bool
        Whether the first coefficient is an intercept.
    models : tuple of int
        The shape of the batch, which is empty for one model.
    ones : bool
        Whether the rows are values of X, so that the intercept's multiplier is understood.
    bare : bool
        Whether there is one function, given without an axis of its own.
    models_last : bool
        Whether results are (m, models), rather than (models, m).
    index : array of shape (m,), optional
        The model of each function.
    noise : float, or array that broadcasts to (lines, m)
        The variance of a new observation over the noise variance; zero for none.
    names : tuple of str, optional
        The names of the columns, for messages.
    axes : tuple of Axis
        What the axes of the arranged results stand for.

    Attributes
    ----------
    unseen : array
        Labels that have no model. A function with the j-th of them has the ``index`` -1 - j.
    effects : tuple of Effects
        What the functions take from the varying effects and smooths of a multilevel model.
    level_sums : tuple of LevelSums
        What they take from varying or absorbed effects, if they are averages over many levels.
    lacks_weights : bool
        Whether noise was asked for but left out, since the rows' weights are unknown.
    """

    unseen: Any = ()
    lacks_weights = False
    effects: tuple[Effects, ...] = ()
    level_sums: tuple[LevelSums, ...] = ()

    def __init__(
        self,
        arrays: tuple[NDArray[Any], ...] | None,
        q: int,
        intercept: bool,
        models: tuple[int, ...] = (),
        *,
        ones: bool = False,
        bare: bool = False,
        models_last: bool = False,
        index: Indices | None = None,
        noise: Values = 0.0,
        names: Names | None = None,
        axes: Axes = (),
    ) -> None:
        self.borrowed, self.stacked, self.m = False, False, q
        if arrays is not None:
            self.stacked = arrays[0].ndim == 3
            self.m = arrays[0].shape[self.stacked]
            self.borrowed = sum([array.size for array in arrays]) > MOST_COPIED
            if not self.borrowed:
                arrays = tuple([array.copy() for array in arrays])
        self.arrays, self.q, self.intercept, self.ones = arrays, q, intercept, ones
        self.models, self.index, self.models_last = models, index, models_last
        self.lines = () if index is not None else models
        self.bare, self.noise, self.names, self.axes = bare, noise, names, axes

    @property
    def noisy(self) -> bool:
        """Whether any of the functions has noise added."""
        return bool(self.noise if isinstance(self.noise, float) else self.noise.any())

    @property
    def sparse(self) -> SparseRows | None:
        """The rows, if they are sparse."""
        first: Any = self.arrays and self.arrays[0]
        return first if isinstance(first, SparseRows) else None

    @property
    def stored(self) -> int:
        """The number of values that `functions` takes to write out all m functions."""
        if self.arrays is None and self.q >= _SPARSE_IDENTITY:
            return self.q
        return self.m * self.q if self.sparse is None else self.sparse.size

    def plain_rows(self, noise: bool) -> NDArray[Any] | None:
        """Return the rows of X, if they are one array for one model, with unit weights."""
        if self.models or self.bare or not (type(self.noise) is float and self.noise == noise):
            return None
        return (
            self.arrays[0]
            if self.arrays and len(self.arrays) == 1 and self.arrays[0].ndim == 2
            else None
        )

    def rerouted(self, index: Indices, count: int) -> "Query":
        """Return the same functions, each of its own model among ``count`` others."""
        query = copy.copy(self)
        query.index, query.models, query.unseen = index, (count,), ()
        return query

    def take(self, rows: Indices) -> "Query | None":
        """Return some of the functions, or None unless they are dense rows in the usual layout."""
        if self.arrays is None or self.sparse is not None or type(self) is not Query:
            return None
        query = copy.copy(self)
        query.arrays = tuple(a[:, rows] if self.stacked else a[rows] for a in self.arrays)
        query.m, query.borrowed = len(rows), False
        query.index = None if self.index is None else self.index[rows]
        if np.shape(self.noise)[-1:] == (self.m,):
            query.noise = self.noise[..., rows]
        query.effects = tuple(part.take(rows) for part in self.effects)
        query.level_sums = tuple(s._replace(weights=s.weights[rows]) for s in self.level_sums)
        return query

    def by_blocks(self, read: Callable[["Query"], Array]) -> Array:
        """Return ``read(self)``, of shape (..., m), without making sparse rows dense all at once.

        ``read`` gets queries of dense rows, with no noise. Call `reject_infinite` first.
        """
        if (sparse := self.sparse) is None:
            return read(self)
        step, results = max(1, _BLOCK // max(self.q, 1)), []
        for start in range(0, max(self.m, 1), step):
            rows = np.arange(start, min(start + step, self.m))
            index = None if self.index is None else self.index[rows]
            layout = (self.q, self.intercept, self.models)
            results.append(read(Query((sparse.dense(rows),), *layout, ones=self.ones, index=index)))
        return np.concatenate(results, axis=-1)

    def arrange(self, values: NDArray[Any]) -> Values:
        """Lay out results of shape (..., lines, m)."""
        if not self.lines:
            if self.bare:
                return values[..., 0, 0][()]
            return values[0] if values.ndim == 2 else values[..., 0, :]
        if self.models_last and not self.bare:
            return values.mT
        return values.reshape(values.shape[:-2] + self.lines + (() if self.bare else (self.m,)))

    def arrange_cov(self, cov: Array) -> Values:
        """Lay out covariances of shape (lines, m, m)."""
        return cov.reshape(self.lines + (() if self.bare else cov.shape[1:]))[()]

    def arranged_noise(self) -> Values:
        """Return `noise` so that it broadcasts against the arranged results."""
        if isinstance(self.noise, float):
            return self.noise
        return self.arrange(np.broadcast_to(self.noise, (int(np.prod(self.lines)), self.m)))

    def by_line(self, values: Array) -> Array:
        """Make values of shape (..., models) broadcast against (..., lines, m)."""
        return values[..., None] if self.index is None else values[..., None, self.index]

    def per_model(self, values: NDArray[Any]) -> Values:
        """Make a value for each model broadcast against the arranged results."""
        if not self.models:
            return values[0]
        if self.index is not None:
            return self.arrange(self.by_line(values))
        return values.reshape(self.models + (() if self.bare or self.models_last else (1,)))

    def matrix(self) -> Array:
        """Return the functions as a dense array: (models, m, q) if stacked, or else (1, m, q)."""
        if self.arrays is None:
            return np.eye(self.q)[None]
        arrays = self.arrays if self.sparse is None else (self.sparse.dense(np.arange(self.m)),)
        parts = [a if self.stacked else as_columns(a)[None] for a in arrays]
        if self.ones and self.intercept:
            parts.insert(0, np.ones((len(parts[0]), self.m, 1)))
        return np.concatenate(parts, axis=-1, dtype=np.float64)

    def block_length(self) -> int:
        """Return how many functions to work on at a time."""
        dense = self.sparse is None and (self.arrays is not None or len(self.models) > 0)
        return min(2048, _BLOCK // max(self.q, 1) + 1) if dense else 2048

    def element_blocks(self, step: int) -> Iterator[Indices]:
        """Yield the positions in the flattened (lines, m) results, ``step`` at a time."""
        size = math.prod(self.lines) * self.m
        return (np.arange(start, min(start + step, size)) for start in range(0, size, step))

    def arranged_elements(self) -> Values:
        """Return the position of each arranged result in the flattened (lines, m) results."""
        lines = math.prod(self.lines)
        return self.arrange(np.arange(lines * self.m).reshape(lines, self.m))

    def models_of(self, elements: Indices) -> Indices:
        """Return the model of each of some positions in the flattened results."""
        return elements // self.m if self.index is None else self.index[elements]

    def functions(self, elements: Indices, *, sparse: bool) -> tuple[Array, Matrix]:
        """Return copies of the multipliers of the intercept and the slopes at some positions.

        With ``sparse``, those that are mostly zero come as a SciPy array.
        """
        lines, rows = np.divmod(elements, max(self.m, 1))
        if self.arrays is None and sparse and self.q >= _SPARSE_IDENTITY:
            entries = np.ones(len(rows)), rows, np.arange(len(rows) + 1)
            matrix = scipy.sparse.csr_array(entries, shape=(len(rows), self.q))
        elif self.arrays is None:
            matrix = (rows[:, None] == np.arange(self.q)).astype(np.float64)
        elif self.sparse is not None:
            matrix = to_scipy(self.sparse)[rows] if sparse else self.sparse.dense(rows)
        else:
            parts = [array[lines, rows] if self.stacked else array[rows] for array in self.arrays]
            matrix = np.column_stack(parts).astype(np.float64, copy=False)
        if self.ones or not self.intercept:
            return np.full(len(rows), float(self.intercept)), matrix
        return dot(matrix[:, :1], np.ones(1)), matrix[:, 1:]

    def centred(self, elements: Indices, origin: Array, offset: Array) -> ShiftedRows:
        """Return the slopes' multipliers once the intercept is moved to ``origin + offset``.

        Those two have shape (p,), or a row for each of the positions ``elements``.
        """
        ones, slopes = self.functions(elements, sparse=origin.ndim == 1)
        return ShiftedRows.of(slopes, ones, origin, offset)

    def mapped(self, basis: Array, intercept: bool) -> "Query":
        """Return the same functions of z, where the coefficients are ``basis @ z``."""
        matrix = dot(self.matrix(), basis)
        rows = matrix if self.stacked else matrix[0]
        return Query((rows,), basis.shape[1], intercept, self.models, index=self.index)

    def without_rows(self) -> "Query":
        """Return a query that can only lay out results."""
        layout = copy.copy(self)
        layout.arrays, layout.names, layout.effects = None, None, ()
        layout.level_sums = ()
        return layout

    def rows(self) -> Rows:
        """Return the functions as the core reads them."""
        arrays = (np.eye(self.q),) if self.arrays is None else self.arrays
        rows = Rows(arrays, None, None, False, self.stacked)
        if self.index is not None:
            rows.split(*sort_by_code(self.index, self.models[0]))
        return rows

    def apply(self, coef: Array) -> Array:
        """Return the functions' values, (..., lines, m), at coefficients (..., models, q)."""
        if self.arrays is None:
            return coef
        if self.index is not None:
            return self.by_blocks(
                lambda part: vecdot(coef[..., None, part.index, :], part.matrix())
            )
        if self.stacked:
            return vecdot(coef[..., None, :], self.matrix())
        lead = int(self.ones and self.intercept)
        flat = coef.reshape(math.prod(coef.shape[:-1]), self.q)
        values = product(self.arrays, flat[:, lead:])
        if lead:
            values += flat[:, :1]
        return values.reshape(*coef.shape[:-1], self.m)

    def reject_infinite(self) -> None:
        """Raise if a row holds an infinity. One with a NaN just gives NaN."""
        check_values(self.arrays or (), "X", self.names, None, stacked=self.stacked)


@lru_cache(64)
def coefficients(q: int, intercept: bool, models: tuple[int, ...] = ()) -> Query:
    """Return the query for the coefficients themselves."""
    return Query(None, q, intercept, models)


class _TableQuery(Query):
    """Functions whose results are laid out in rows of ``width``."""

    width: int

    def arrange(self, values: NDArray[Any]) -> Values:
        return values.reshape(*values.shape[:-2], self.m // self.width, self.width)

    def arrange_cov(self, cov: Array) -> Values:
        return np.einsum("aiaj->aij", cov.reshape((self.m // self.width, self.width) * 2)).copy()


def effects_query(effects: Effects, q: int, intercept: bool) -> Query:
    """Return the query for a factor's effects, (levels, terms), beside ``q`` coefficients."""
    assert effects.groups is not None
    labels, width = effects.groups.labels, len(effects.terms)
    axes = Axis("level", labels), Axis("term", effects.terms)
    query = _TableQuery((np.broadcast_to(0.0, (len(labels) * width, q)),), q, intercept, axes=axes)
    groups = Groups(labels, np.arange(len(labels)).repeat(width))
    columns = np.tile(np.eye(width), (len(labels), 1))
    query.effects = (effects._replace(columns=columns, groups=groups),)
    query.width, query.borrowed = width, False
    return query
