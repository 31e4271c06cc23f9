"""pandas, Polars and Arrow frames, read by column."""

import copy
import itertools
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from blm._core import is_readable
from blm._data.arrays import ancestry, as_columns, real_array
from blm._data.columns import (
    are_polars_numbers,
    is_arrow_number,
    is_polars_number,
    is_series,
    read_numbers,
)
from blm._data.names import check_blocks, check_distinct, holders, lacks_columns, spread_names

_FRAMES = {
    ("blm", "Frame"),
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
    ("polars", "LazyFrame"),
    ("narwhals", "BaseFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
}
#: Up to this many values, columns cost less to join than to handle one by one.
_FEW_VALUES = 2**14
#: Up to this many rows, pandas converts all its columns sooner than each, if the copy is small.
_FEW_ROWS, _MOST_COPIED = 2**14, 2**20
#: Up to this many rows, Arrow copies a column sooner than it hands it over.
_FEW_ARROW_ROWS = 2**12
#: From this many columns, a block of a large pandas frame is worth slicing out.
_BLOCK_COLUMNS = 24


class Columns(NamedTuple):
    """Arrays side by side, each (n,) or (n, width), and the names of their columns."""

    arrays: tuple[NDArray[Any], ...]
    names: tuple[str, ...] | None

    @property
    def ndim(self) -> int:
        """The number of axes, as for an array."""
        return 2

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns in all."""
        return len(self.arrays[0]), sum([a.shape[1] if a.ndim == 2 else 1 for a in self.arrays])

    def matrix(self) -> NDArray[Any]:
        """Return one array, (n, width), which is a copy unless there was only one."""
        if len(self.arrays) == 1:
            return self.arrays[0].reshape(self.shape)
        if {array.ndim for array in self.arrays} == {1}:
            return np.array(self.arrays, np.float64).T
        out = np.empty(self.shape, order="F")
        return np.concatenate(list(map(as_columns, self.arrays)), 1, out=out)


def join_if_small(arrays: Sequence[NDArray[Any]], names: tuple[str, ...]) -> Columns:
    """Return named columns, as one array if they are small."""
    columns = Columns(tuple(arrays), names)
    is_small = len(arrays) > 1 and len(arrays[0]) * len(names) <= _FEW_VALUES
    return Columns((columns.matrix(),), names) if is_small else columns


def is_frame(value: Any) -> bool:
    """Return whether `as_frame` takes ``value``."""
    return not _FRAMES.isdisjoint(ancestry(value.__class__))


def as_frame(value: Any, name: str) -> "Frame":
    """Return the reader of a frame. ``name`` is that of the argument, for messages."""
    if isinstance(value, Frame):
        return value
    kinds = ancestry(value.__class__)
    if ("pandas", "DataFrame") in kinds:
        return _PandasFrame(value, _labels_in(value.columns), name, value.index)
    if ("polars", "DataFrame") in kinds:
        return _PolarsFrame(value, value.columns, name)
    if ("pyarrow", "Table") in kinds:
        return _ArrowFrame(value, value.schema.names, name)
    if ("pyarrow", "RecordBatch") in kinds:
        return as_frame(sys.modules["pyarrow"].table(value), name)
    if ("narwhals", "DataFrame") in kinds:
        return as_frame(
            value.to_native() if is_frame(value.to_native()) else value.to_arrow(), name
        )
    raise TypeError(f"{name} is a lazy frame, whose rows are not in memory; pass {name}.collect()")


def is_list_of_names(value: Any) -> bool:
    """Return whether ``value`` can stand for several columns of a frame."""
    return isinstance(value, list) and bool(value) and all(isinstance(v, str) for v in value)


class KeyNames(tuple[str, ...]):
    """The names of the columns that ``groups`` stands for, which are never taken for labels."""

    def __repr__(self) -> str:
        return repr(list(self))


def names_keys(groups: Any, columns: Container[str], n: int | None = None) -> bool:
    """Return whether ``groups`` names columns. A list with an entry for each of n rows does not.

    One known name is enough, so that a slip in another is reported as such.
    """
    if isinstance(groups, KeyNames):
        return True
    if not (isinstance(groups, list) and len(groups) != n and is_list_of_names(groups)):
        return False
    return len(set(groups)) == len(groups) and any(name in columns for name in groups)


class Frame:
    """A frame whose columns are known by their labels as text. Each library has a subclass.

    Attributes
    ----------
    names : tuple of str
        Those of all the columns.
    index : pandas.Index, or None for a frame of another library
    whole : Whole, or None
        If this is a batch of a lazy source, what a formula has learnt from all of that.
    """

    whole: Any = None
    _set_aside: frozenset[str] = frozenset()

    def __init__(self, frame: Any, labels: list[Any], name: str, index: Any = None) -> None:
        self._frame, self._labels, self._name, self.index = frame, labels, name, index
        self.names = tuple(map(str, labels))

    @property
    def native(self) -> Any:
        """The frame as its library has it."""
        return self._frame

    def __len__(self) -> int:
        return len(self._frame)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> Any:
        """Return one column, as a series."""
        return self._series(*self._positions([name]))

    def without(self, names: Iterable[str]) -> Self:
        """Return the same frame, where `read` passes over these columns unless asked for them."""
        frame = copy.copy(self)
        frame._set_aside = self._set_aside.union(names)
        return frame

    def take(self, rows: slice) -> Self:
        """Return a range of the rows, in the same memory."""
        frame = copy.copy(self)
        frame._frame = self._frame[rows] if self.index is None else self._frame.iloc[rows]
        frame.index = None if self.index is None else frame._frame.index
        return frame

    def needs_copying(self) -> bool:
        """Return whether `read` may have to convert a column, or join its chunks."""
        columns = map(self._series, self._positions(self.remaining()))
        return not all(self._is_number(c) and self._is_one_piece(c) for c in columns)

    def chunk_lengths(self) -> list[int]:
        """Return the rows in each chunk of the first column, which the others usually share."""
        return [len(self)]

    def remaining(self) -> tuple[str, ...]:
        """Return the names of the columns that are not set aside."""
        if not self._set_aside:
            return self.names
        return tuple(itertools.filterfalse(self._set_aside.__contains__, self.names))

    def read(self, names: tuple[str, ...] | None = None) -> Columns:
        """Return some columns as numbers; by default, all that are not set aside.

        A column ``v`` of fixed-size lists is a block of columns, ``v[0]``, ``v[1]`` and so on.
        """
        wanted = self.remaining() if names is None else names
        if (matrix := self.small_matrix(wanted)) is not None:
            return Columns((matrix,), wanted)
        if not (wanted := holders(wanted, self.names)):
            return Columns((np.empty((len(self), 0)),), wanted)
        arrays = self._arrays(self._positions(wanted))
        # A matrix holds the lists of one column, unless it stands for several columns.
        found = spread_names(wanted, arrays) if len(arrays) == len(wanted) else wanted
        if names is not None and wanted != names:
            check_blocks(self._name, names, found)
        return join_if_small(arrays, found)

    def small_matrix(self, names: tuple[str, ...]) -> NDArray[Any] | None:
        """Return several columns as one matrix, if they are a few plain numbers."""
        is_small = len(names) > 1 and 0 < len(self._frame) * len(names) <= _FEW_VALUES
        if is_small and holders(names, self.names) == names:
            return self._joined(self._positions(names))
        return None

    def _positions(self, names: Sequence[str]) -> list[int]:
        if names == self.names:
            check_distinct(names)
            return list(range(len(names)))
        place = dict(zip(self.names, itertools.count()))
        if absent := [name for name in names if name not in place]:
            raise lacks_columns(self._name, absent, self.names)
        if len(place) < len(self.names):
            wanted = set(names)
            check_distinct([name for name in self.names if name in wanted])
        return [place[name] for name in names]

    def _are_all(self, positions: list[int]) -> bool:
        return positions == list(range(len(self.names)))

    def _joined(self, positions: list[int]) -> NDArray[Any] | None:
        """Return some columns as one matrix, unless some of them may need converting."""
        arrays = self._plain(positions)
        return None if arrays is None else np.array(arrays, np.float64).T

    def _plain(self, positions: list[int]) -> list[NDArray[Any]] | None:
        """Return some columns, if it is quick to see that none of them needs converting."""
        return None

    def _arrays(self, positions: list[int]) -> list[NDArray[Any]]:
        return self._plain(positions) or [
            column.to_numpy() if self._is_number(column := self._series(j)) else self._converted(j)
            for j in positions
        ]

    def _converted(self, j: int) -> NDArray[Any]:
        return read_numbers(self._series(j), f"column {self.names[j]!r} of {self._name}")

    def _series(self, j: int) -> Any:
        raise NotImplementedError

    def _is_number(self, column: Any) -> bool:
        """Return whether ``to_numpy`` gives a type that the core reads, with NaN for a null."""
        raise NotImplementedError

    def _is_one_piece(self, column: Any) -> bool:
        """Return whether a column of numbers has one chunk, and no nulls."""
        raise NotImplementedError


class _ArrowFrame(Frame):
    def chunk_lengths(self) -> list[int]:
        return list(map(len, self._series(0).chunks))

    def _series(self, j: int) -> Any:
        return self._frame.column(j)

    def _joined(self, positions: list[int]) -> NDArray[Any] | None:
        table = self._frame
        if not self._are_all(positions):
            table = table.select(positions)
        batches = table.to_batches()
        batch = batches[0] if len(batches) == 1 else table.combine_chunks().to_batches()[0]
        try:
            matrix = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        except (TypeError, NotImplementedError):  # trying is quicker than asking for the types
            return None
        return matrix if matrix.dtype == np.float64 else None

    def _arrays(self, positions: list[int]) -> list[NDArray[Any]]:
        n, p = len(self._frame), len(positions)
        copying_pays = p > 1 and 0 < n <= _FEW_ARROW_ROWS and n * p <= _MOST_COPIED
        joined = self._joined(positions) if copying_pays else None
        return super()._arrays(positions) if joined is None else [joined]

    def _is_number(self, column: Any) -> bool:
        return is_arrow_number(column)

    def _is_one_piece(self, column: Any) -> bool:
        return column.num_chunks <= 1 and not column.null_count


class _PolarsFrame(Frame):
    def chunk_lengths(self) -> list[int]:
        return self._series(0).chunk_lengths()

    def _series(self, j: int) -> Any:
        return self._frame.to_series(j)

    def _plain(self, positions: list[int]) -> list[NDArray[Any]] | None:
        # Polars hands over all its columns much sooner than each, but a few are not worth that.
        if 2 * len(positions) < len(self.names):
            return None
        dtypes, columns = self._frame.dtypes, self._frame.get_columns()
        if not are_polars_numbers(map(dtypes.__getitem__, positions)):
            return None
        return [columns[j].to_numpy() for j in positions]

    def _is_number(self, column: Any) -> bool:
        return is_polars_number(column)

    def _is_one_piece(self, column: Any) -> bool:
        return column.n_chunks() <= 1 and not column.null_count()


class _PandasFrame(Frame):
    """Plain numbers are read from the arrays that pandas holds, and a block of them as one."""

    def needs_copying(self) -> bool:
        dtypes = self._frame.dtypes.tolist()
        return not all(isinstance(dtypes[j], np.dtype) for j in self._positions(self.remaining()))

    def _series(self, j: int) -> Any:
        return self._frame[self._labels[j]]

    def _stored(self, positions: Iterable[int]) -> list[Any]:
        """Return the array behind each of some columns, which is NumPy's if its type is."""
        # The public way makes a Series of each, which takes longer than a small fit.
        quick = getattr(self._frame, "_get_column_array", None)
        return list(map(quick, positions)) if quick else [self._series(j).values for j in positions]

    def _joined(self, positions: list[int]) -> NDArray[Any] | None:
        block = self._block(positions) if self._are_all(positions) else None
        return super()._joined(positions) if block is None else block

    def _plain(self, positions: list[int]) -> list[NDArray[Any]] | None:
        return stored if all(map(is_readable, stored := self._stored(positions))) else None

    def _arrays(self, positions: list[int]) -> list[NDArray[Any]]:
        frame, n, p = self._frame, len(self._frame), len(self.names)
        start, stop = positions[0], positions[-1] + 1
        is_run = len(positions) > 1 and positions == list(range(start, stop))
        if is_run and (block := self._block(range(p))) is not None:
            return [block[:, start:stop]]
        stored = self._stored(positions)
        others = len(stored) - sum(map(is_readable, stored))
        copying_pays = n * p <= min(_FEW_ROWS * others, _MOST_COPIED) and p <= 4 * others
        if copying_pays and all(dtype.kind in "iufb" for dtype in set(frame.dtypes)):
            whole = frame.to_numpy(np.float64, na_value=np.nan)
            return [whole[:, j] for j in positions]
        pairs = zip(positions, stored, strict=True)
        arrays = [array if is_readable(array) else self._converted(j) for j, array in pairs]
        if n * len(arrays) <= _MOST_COPIED or any(array.ndim > 1 for array in arrays):
            return arrays
        return list(self._in_blocks(positions, arrays))

    def _in_blocks(self, positions: list[int], arrays: list[Any]) -> Iterator[NDArray[Any]]:
        """Yield columns, with one array for a long run that lies side by side in one block."""
        for _, places in itertools.groupby(
            range(len(arrays)), lambda i: (positions[i] - i, id(arrays[i].base))
        ):
            run = list(places)
            is_long = _BLOCK_COLUMNS <= len(run) < len(self.names)  # `_arrays` tried them all
            block = self._block([positions[i] for i in run]) if is_long else None
            yield from [arrays[i] for i in run] if block is None else [block]

    def _block(self, run: Sequence[int]) -> NDArray[Any] | None:
        """Return neighbouring columns in their own memory, if they are one block of numbers."""
        frame, (first, last) = self._frame, self._stored((run[0], run[-1]))
        are_numbers = is_readable(first) and is_readable(last)
        if not (len(run) > 1 and are_numbers and first.base is last.base):
            return None

        def view(rows: Any) -> Any:
            part = rows if len(run) == len(self.names) else rows.iloc[:, run[0] : run[-1] + 1]
            return values if np.may_share_memory(values := part.to_numpy(), first) else None

        # A column in between may have been replaced, and pandas would then copy them all, perhaps
        # into objects. So a large frame is tried on one row.
        size, room = len(first) * len(run), getattr(first.base, "size", 0)
        if room < size or (size > _FEW_VALUES and view(frame.iloc[:1]) is None):
            return None
        return view(frame)


def _labels_in(index: Any) -> list[Any]:
    """Return ``index.tolist()``, in a quarter of the time for text that Arrow holds."""
    if index.dtype.type is str and getattr(index.dtype, "storage", None) == "pyarrow":
        labels: list[Any] = index.array.__arrow_array__().to_pylist()
        if None not in labels:
            return labels
    return index.tolist()


def numbers(value: Any, name: str) -> NDArray[Any]:
    """Return a series, a frame or anything array-like as one real array."""
    if type(value) is not np.ndarray:
        if is_series(value):
            return read_numbers(value, name)
        if is_frame(value):
            return as_frame(value, name).read().matrix()
    return real_array(value, name)
