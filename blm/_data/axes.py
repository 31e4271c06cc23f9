"""What the axes of a result stand for, and users' values lined up with them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from blm._common.extras import require
from blm._common.typing import Indices
from blm._data.binding import by_name, has_default_labels, read_mapping, shared_index
from blm._data.columns import is_pandas
from blm._data.frames import as_frame, is_frame, numbers
from blm._data.names import check_distinct, coefficient_names


class Axis(NamedTuple):
    """An axis of a result. Rows are paired by position, and anything else by its label.

    Attributes
    ----------
    kind : str
        Such as "row", "term", "response" or "group".
    labels : sequence, or None if positions are all that there is
        For rows, a pandas index.
    intercept : bool or None
        For terms with no labels, whether the first is an intercept, which settles their names.
    """

    kind: str
    labels: Any = None
    intercept: bool | None = None

    def keys(self, size: int) -> Any:
        """Return what each of the ``size`` elements is called, even if it has no label."""
        if self.labels is not None:
            return self.labels
        if self.intercept is None:
            return range(size)
        return coefficient_names(size - self.intercept, None, self.intercept)

    def take(self, positions: Indices, size: int) -> "Axis":
        """Return the axis of some of the elements."""
        if isinstance(keys := self.keys(size), range):
            return self
        is_array = hasattr(keys, "take")
        return Axis(self.kind, keys[positions] if is_array else tuple(keys[i] for i in positions))

    @property
    def names(self) -> tuple[str, ...] | None:
        """The labels as text, if values are matched to them."""
        return None if self.kind == "row" or self.labels is None else tuple(map(str, self.labels))


Axes: TypeAlias = tuple[Axis, ...]

ROWS = Axis("row")


class ResponseAxes(tuple[Axis, ...]):
    """The axes of predictions of one response, with the name of its column if that is known."""

    column: str | None

    def __new__(cls, axes: Iterable[Axis], column: str | None = None) -> Self:
        self = super().__new__(cls, axes)
        self.column = column
        return self


def table_index(levels: Iterable[tuple[str, Any]]) -> Any:
    """Return the pandas index with a row for each combination of some named levels' labels."""
    pd = require("pandas", "pandas")
    indexes = [
        labels
        if isinstance(labels, pd.Index)
        else pd.Index(list(labels), name=name, tupleize_cols=False)
        for name, labels in levels
    ]
    if len(indexes) < 2:
        return indexes[0] if indexes else pd.RangeIndex(1)
    return pd.MultiIndex.from_product([index.to_flat_index() for index in indexes])


def observations(value: Any, name: str, axes: Axes) -> Any:
    """Return the column of a frame or mapping that holds the one response; else ``value``."""
    column = axes.column if isinstance(axes, ResponseAxes) else None
    if column is None and [axis.kind for axis in axes] != ["row"]:
        return value
    if is_frame(value):
        table: Any = as_frame(value, name)
    elif not (column and isinstance(table := by_name(value, [column]), Mapping)):
        return value
    if column is not None and column in table:
        return table[column]
    if is_pandas(value, "DataFrame") and has_default_labels(value.columns):
        return value
    if column is None and len(table.names) == 1:
        return value
    cause = f"lacks the response {column!r}" if column else "does not say which is the response"
    raise ValueError(
        f"{name} has the columns {list(table)[:20]}, and {cause}; pass the one column to score, "
        f"as in {name}[column], or an array to go by position"
    )


def aligned(value: Any, name: str, axes: Axes, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return values as an array whose labelled axes are in the order of a result's."""
    if not axes or (type(value) is np.ndarray and value.dtype.names is None):
        return numbers(value, name)
    *others, last = axes
    if is_frame(value):
        frame, names = as_frame(value, name), last.names
        counts_columns = is_pandas(value) and has_default_labels(value.columns)
        by_label = names and (set(names) <= set(frame) or not counts_columns)
        array = frame.read(names if by_label else None).matrix()
        if last.kind == "row" and not others and array.shape == (*shape, 1):
            return _along(array[:, 0], frame.index, name, last, shape[-1])
        return _along(array, frame.index, name, others[-1], shape[-2]) if others else array
    if is_pandas(value, "Series"):
        is_column = len(axes) == 2 and others[0].kind == "row" and shape == (len(value), 1)
        at = 0 if is_column and len(value) > 1 else -1
        return _along(numbers(value, name), value.index, name, axes[at], shape[at])
    if (names := last.names) and isinstance(value := by_name(value, names), Mapping):
        rows, bare = read_mapping({str(k): v for k, v in value.items()}, names, name)
        return rows[0] if bare else rows
    return numbers(value, name)


def _along(array: NDArray[Any], index: Any, name: str, axis: Axis, size: int) -> NDArray[Any]:
    """Line up the first axis of ``array``, which a pandas index may label, with ``axis``."""
    if index is None or axis.labels is None:
        return array
    if (names := axis.names) is None:
        if len(array) == size:
            shared_index({"X": axis.labels, name: index})
        return array
    check_distinct(given := list(map(str, index)))
    place = {label: i for i, label in enumerate(given)}
    if absent := [label for label in names if label not in place]:
        if has_default_labels(index):
            return array
        raise ValueError(
            f"{name} is matched to the {axis.kind}s by name, and lacks {absent[:20]}; it has "
            f"{given[:20]}. To go by position, pass {name}.to_numpy()"
        )
    return array[[place[label] for label in names]]


def one_for_each_row(
    array: NDArray[Any], name: str, axes: Axes, shape: tuple[int, ...]
) -> NDArray[Any]:
    """Keep observations from broadcasting against their own rows into an n × n table."""
    if axes[0].kind != "row" or (n := shape[0]) < 2:
        return array
    if shape == (n, 1) and array.shape == (n,):
        return array[:, None]
    if shape == (n,) and array.shape == (n, 1):
        raise ValueError(
            f"{name} has shape ({n}, 1) and the distribution ({n},), which would broadcast to a "
            f"table; pass {name}.ravel() for a value a row, or np.tile({name}, {n}) for the table"
        )
    return array
