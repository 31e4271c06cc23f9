"""Rows as numbers, with their shapes checked, ready for the core."""

import copy
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from blm._backend.range import out_of_range
from blm._common.typing import Values
from blm._core import Rows, SparseRows, is_readable
from blm._data import formulas
from blm._data.arrays import real_array
from blm._data.effects import Effects
from blm._data.frames import Columns, numbers
from blm._data.groups import Groups, factorize
from blm._data.names import Names
from blm._data.sparse import is_sparse, sparse_rows, suspect_row

#: Values that are searched for a bad one at a time.
_SEARCH_BLOCK = 2**16


def readable(X: Any) -> Any:
    """Return X as an array that the core can read, or as `SparseRows`."""
    if is_readable(X) or isinstance(X, SparseRows):
        return X
    return sparse_rows(X) if is_sparse(X) else numbers(X, "X")


class DataLabels(NamedTuple):
    """What some rows were called, for results to keep."""

    names: Names | None = None  # of the columns of X
    responses: Names | None = None
    sources: Mapping[str, Any] = {}  # the column that each other argument named, if it named one
    rows: Any = None  # a pandas index
    formula: "formulas.Formula | None" = None  # that made the columns


class Data:
    """Rows to learn from. Shapes are checked here, and values as the core reads them.

    Attributes
    ----------
    X : tuple of arrays
        The columns side by side. Each array is (n,) or (n, width), or (B, n, p) if ``stacked``.
        Sparse input is one `SparseRows`, which has an array's ``shape``, ``ndim`` and ``copy``.
    y : array of shape (n,) or (n, k), or (B, n) if ``stacked``
    weights, counts : arrays of shape (n,) or that of y, or None
    groups : Groups, or None
    effects : tuple of Effects
        The varying effects and smooths of a formula.
    labels : DataLabels
    first_row : int
        Where these rows start among the caller's, for messages.
    """

    labels, first_row = DataLabels(), 0
    effects: tuple[Effects, ...] = ()

    def __init__(
        self,
        X: Any,
        y: Any,
        weights: Any = None,
        counts: Any = None,
        missing: str = "raise",
        groups: Any = None,
    ) -> None:
        self.X: tuple[NDArray[Any], ...]
        if type(X) is Columns:
            self.X = X.arrays
        else:
            X = readable(X)
            self.X = (X,)
        self.y: NDArray[Any] = real_array(y, "y")
        y = self.y
        self.n, self.p, self.k = _measure(X.shape, y.shape)
        self.stacked: bool = X.ndim == 3
        self.weights = None if weights is None else self._factor(weights, "weights")
        self.counts = None if counts is None else self._factor(counts, "counts")
        self.drop_missing = drops_missing(missing)
        self.groups: Groups | None = None
        if groups is not None:
            self.groups = factorize(groups, self.n, allow_missing=self.drop_missing)

    @property
    def names(self) -> Names | None:
        """The names of the columns, if they have any."""
        return self.labels.names

    @property
    def sparse(self) -> SparseRows | None:
        """X, if it is sparse."""
        first: Any = self.X[0]
        return first if isinstance(first, SparseRows) else None

    @property
    def size(self) -> int:
        """The values that X and y store."""
        return (self.n * self.p if self.sparse is None else self.sparse.size) + self.y.size

    def matrix(self) -> NDArray[Any]:
        """Return the X of one design as one dense array."""
        sparse = self.sparse
        return np.column_stack(self.X) if sparse is None else sparse.dense(np.arange(self.n))

    def _factor(self, value: Any, name: str) -> NDArray[Any]:
        array = real_array(value, name)
        if array.shape == self.y.shape:
            return array
        array = per_row(array, name, (self.n,))
        return np.broadcast_to(array, self.y.shape) if self.stacked else array

    def rows(self, responses: slice | None = None) -> Rows:
        """Return the columns ``[X, y]`` as the core reads them, perhaps for only some responses."""
        y, weights, counts = self.y, self.weights, self.counts
        if responses is not None:
            parts: list[Any] = [y, weights, counts]
            y, weights, counts = (a[:, responses] if np.ndim(a) == 2 else a for a in parts)
        return Rows((*self.X, y), weights, counts, self.drop_missing, self.stacked)

    @property
    def suits_stretches(self) -> bool:
        """Whether the core may read several stretches of the rows side by side."""
        return self.sparse is None

    def response(self, j: int) -> "Data":
        """Return the same rows with only response j. Nothing is copied."""
        one = copy.copy(self)
        parts: list[Any] = [self.y, self.weights, self.counts]
        one.y, one.weights, one.counts = (a[:, j] if np.ndim(a) == 2 else a for a in parts)
        one.k = 1
        return one

    def has_own_factors(self) -> bool:
        """Return whether several responses have weights or counts of their own."""
        return any(a is not None and a.ndim == 2 for a in (self.weights, self.counts))

    def responses_differ_in_rows(self) -> bool:
        """Return whether several responses may each have weights or missing rows of their own."""
        if self.has_own_factors():
            return True
        return self.drop_missing and bool(np.isnan(self.y.max(initial=0)))

    def as_stack(self) -> "Data":
        """Return the same rows with each response as a model of its own. Nothing is copied."""
        stack = copy.copy(self)
        # A sparse X needs no axis for the models, which all read the one matrix.
        if self.sparse is None:
            stack.X = tuple(np.broadcast_to(array, (self.k, *array.shape)) for array in self.X)
        stack.y, stack.stacked, stack.k = self.y.T, True, 1
        stack.weights, stack.counts = (
            None if factor is None else np.broadcast_to(factor.T, stack.y.shape)
            for factor in (self.weights, self.counts)
        )
        return stack

    def copy(self) -> "Data":
        """Return the same rows in memory of their own."""
        copied = copy.copy(self)
        copied.X = tuple(array.copy("K") for array in self.X)
        copied.y = self.y.copy("K")
        copied.weights, copied.counts = (
            None if each is None else each.copy("K") for each in (self.weights, self.counts)
        )
        return copied

    def reject(self, remedy: str = '; pass missing="drop" to leave such rows out') -> NoReturn:
        """Raise the error for the value that made the core stop."""
        check = partial(
            check_values,
            missing_remedy=None if self.drop_missing else remedy,
            stacked=self.stacked,
            first_row=self.first_row,
        )
        check(self.X, "X", self.names)
        check((self.y,), "y", self.labels.responses)
        for name, factor in [("weights", self.weights), ("counts", self.counts)]:
            if factor is not None:
                check((factor,), name, None, signed=False)
        raise out_of_range("overflow")


def _measure(shape: tuple[int, ...], y_shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Return the rows, columns and responses that the shapes of X and y agree on."""
    if not 1 <= len(shape) <= 3:
        raise ValueError(f"X must have shape (n,), (n, p) or (B, n, p); got shape {shape}")
    rows = shape[:-1] or shape
    if y_shape != rows and (len(rows) == 2 or y_shape[:-1] != rows):
        raise ValueError(
            f"y must have one value for each row of X, so shape {rows}; got shape {y_shape}"
        )
    return rows[-1], shape[-1] if len(shape) > 1 else 1, 1 if y_shape == rows else y_shape[1]


def drops_missing(missing: Any) -> bool:
    """Return whether the argument ``missing`` says to leave rows out."""
    if not (isinstance(missing, str) and missing in ("raise", "drop")):
        raise ValueError(f'missing must be "raise" or "drop"; got {missing!r}')
    return missing == "drop"


def per_row(value: Any, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return a number for each row, given those or one for all."""
    array = real_array(value, name)
    if array.shape == shape:
        return array
    if array.ndim == 0:
        return np.broadcast_to(array, shape)
    raise ValueError(
        f"{name} must be a number or have one value a row, so shape {shape}; "
        f"got shape {array.shape}"
    )


def noise_from_weights(weights: Any, shape: tuple[int, ...]) -> Values:
    """Return the variances, over σ², of new rows with these precisions."""
    if isinstance(weights, float) and 1e-300 < weights < np.inf:
        return 1 / float(weights)
    array = numbers(weights, "weights")
    if array.shape != shape:
        array = per_row(array, "weights", shape[-1:])
    check_values((array,), "weights", None, None, signed=False)
    with np.errstate(divide="ignore"):
        return np.divide(1, np.abs(array), dtype=np.float64)


def _blocks(array: Any, allow_missing: bool) -> Iterator[tuple[int, NDArray[Any]]]:
    if isinstance(array, SparseRows):
        yield from suspect_row(array, allow_missing)
        return
    step = max(1, _SEARCH_BLOCK * len(array) // max(array.size, 1))
    for start in range(0, len(array), step):
        yield start, array[start : start + step]


def check_values(
    arrays: tuple[NDArray[Any], ...],
    name: str,
    columns: Names | None,
    missing_remedy: str | None,
    *,
    signed: bool = True,
    stacked: bool = False,
    first_row: int = 0,
) -> None:
    """Raise at an infinity, at a NaN unless ``missing_remedy`` is None, or at a wrong sign."""
    first_column = 0
    for array in arrays:
        for start, block in _blocks(array, missing_remedy is None):
            bad = np.isinf(block) if missing_remedy is None else ~np.isfinite(block)
            if not signed:
                bad |= block < 0
            if not bad.any():
                continue
            row, *column = np.argwhere(bad)[0]
            value = block[row, *column]
            where = f"model {start + row}, " if stacked else ""
            where += f"row {first_row + (column.pop(0) if stacked else start + row)}"
            if column or columns or name == "X":
                j = first_column + sum(column)
                where += f", column {columns[j]!r}" if columns else f", column {j}"
            if np.isnan(value):
                raise ValueError(f"{name} has a missing value (NaN) at {where}{missing_remedy}")
            if np.isinf(value):
                raise ValueError(f"{name} must be finite; got infinity ({value}) at {where}")
            raise ValueError(f"{name} must not be negative; got {value} at {where}")
        first_column += array.shape[1] if array.ndim == 2 else 1
