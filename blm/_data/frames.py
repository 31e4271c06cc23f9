"""pandas, Polars and Arrow frames, read by column."""

import copy
import itertools
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from blm._common.lazy import lazy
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
#: Up to this many rows, pandas copies a column sooner than it hands it over, if the copy is small.
_FEW_ROWS, _MOST_COPIED = 2**14, 2**20
#: From this many columns, slicing a block out of a pandas frame beats taking each in turn.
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
        return _PandasFrame(value, value.columns.tolist(), name, value.index)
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

    def __init__(self, frame: Any, labels: list[Any], name: str, index: Any = None) -> None:
        self._frame, self._labels, self._name, self.index = frame, labels, name, index
        self.names = tuple(map(str, labels))
        self._set_aside: frozenset[str] = frozenset()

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
        wanted = self.remaining() if names is None else holders(names, self.names)
        if not wanted:
            return Columns((np.empty((len(self), 0)),), wanted)
        positions = self._positions(wanted)
        if (names is None or wanted == names) and (joined := self._joined(positions)) is not None:
            return Columns((joined,), wanted)
        arrays = self._arrays(positions)
        # Only in pandas, whose frames have an index, is a matrix a run of ordinary columns.
        found = wanted if self.index is not None else spread_names(wanted, arrays)
        if names is not None and wanted != names:
            check_blocks(self._name, names, found)
        return join_if_small(arrays, found)

    def _positions(self, names: Sequence[str]) -> list[int]:
        if names == self.names:
            check_distinct(names)
            return list(range(len(names)))
        place = {name: j for j, name in enumerate(self.names)}
        if absent := [name for name in names if name not in place]:
            raise lacks_columns(self._name, absent, self.names)
        if len(place) < len(self.names):
            wanted = set(names)
            check_distinct([name for name in self.names if name in wanted])
        return [place[name] for name in names]

    def _joined(self, positions: list[int]) -> NDArray[Any] | None:
        """Return some columns as one matrix, if that is quicker than taking them one by one."""
        return None

    def _is_small(self, positions: list[int]) -> bool:
        return len(positions) > 1 and 0 < len(self._frame) * len(positions) <= _FEW_VALUES

    def _arrays(self, positions: list[int]) -> list[NDArray[Any]]:
        return [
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
        if not self._is_small(positions):
            return None
        table = self._frame.select(positions)
        if table.schema.types.count(sys.modules["pyarrow"].float64()) < len(positions):
            return None
        batches = table.to_batches()
        batch = batches[0] if len(batches) == 1 else table.combine_chunks().to_batches()[0]
        return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()

    def _is_number(self, column: Any) -> bool:
        return is_arrow_number(column)

    def _is_one_piece(self, column: Any) -> bool:
        return column.num_chunks <= 1 and not column.null_count


class _PolarsFrame(Frame):
    def chunk_lengths(self) -> list[int]:
        return self._series(0).chunk_lengths()

    def _series(self, j: int) -> Any:
        return self._frame.to_series(j)

    def _joined(self, positions: list[int]) -> NDArray[Any] | None:
        frame = self._frame
        if not (self._is_small(positions) and are_polars_numbers(frame.dtypes)):
            return None
        return np.array([frame.to_series(j).to_numpy() for j in positions], np.float64).T

    def _is_number(self, column: Any) -> bool:
        return is_polars_number(column)

    def _is_one_piece(self, column: Any) -> bool:
        return column.n_chunks() <= 1 and not column.null_count()


class _PandasFrame(Frame):
    """pandas is slow to hand over a column, so its blocks of one type are read as one array."""

    @lazy
    def _dtypes(self) -> list[Any]:
        return self._frame.dtypes.tolist()

    def needs_copying(self) -> bool:
        positions = self._positions(self.remaining())
        return not all(isinstance(self._dtypes[j], np.dtype) for j in positions)

    def _series(self, j: int) -> Any:
        return self._frame[self._labels[j]]

    def _arrays(self, positions: list[int]) -> list[NDArray[Any]]:
        whole = self._whole(len(positions))
        if whole is not None and positions == list(range(len(self.names))):
            return [whole]
        if whole is not None and whole.size <= _FEW_VALUES:
            return [whole[:, positions]]
        dtypes = self._dtypes if whole is None else [whole.dtype] * len(self.names)
        arrays: list[NDArray[Any]] = []
        # Columns that lie side by side and have one type make a run, which may be one block.
        for _, pairs in itertools.groupby(
            enumerate(positions), lambda pair: (pair[1] - pair[0], dtypes[pair[1]])
        ):
            run = [j for _, j in pairs]
            span = slice(run[0], run[-1] + 1)
            block = None if whole is None else whole[:, span]
            is_long = _BLOCK_COLUMNS <= len(run) < len(dtypes)  # `_whole` tried a full-width run
            if block is None and is_long and _is_plain(dtypes[run[0]]):
                block = _block(self._frame, span)
            arrays += map(self._converted, run) if block is None else [real_array(block, "X")]
        return arrays

    def _whole(self, wanted: int) -> NDArray[Any] | None:
        """Return all the columns if they are numbers, and in one block or else quick to copy."""
        frame, n, p = self._frame, len(self._frame), len(self.names)
        values = frame.to_numpy() if wanted == p and n * p <= _FEW_VALUES // 4 else None
        # pandas makes views read-only. A view of several columns comes from one block of numbers,
        # whereas that of a single column might hold its categories.
        if values is not None and is_readable(values) and p > 1 and not values.flags.writeable:
            return values
        dtypes = set(self._dtypes)
        if not all(dtype.kind in "iufb" for dtype in dtypes):
            return None
        copying_pays = n * p <= min(_FEW_ROWS * wanted, _MOST_COPIED) and p <= 4 * wanted
        if values is None and len(dtypes) == 1 and _is_plain(*dtypes):
            values = frame.to_numpy() if copying_pays else _block(frame)
        if not is_readable(values) and copying_pays:
            values = frame.to_numpy(np.float64, na_value=np.nan)
        return values if is_readable(values) else None


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iufb"


def _block(frame: Any, span: slice = slice(None)) -> NDArray[Any] | None:
    """Return the values of some pandas columns of one type, unless that would copy them."""

    def read(rows: Any) -> NDArray[Any]:
        return (rows if span == slice(None) else rows.iloc[:, span]).to_numpy()

    head = frame.iloc[:1]  # two reads of it share memory only if both are views
    return read(frame) if np.may_share_memory(read(head), read(head)) else None


def numbers(value: Any, name: str) -> NDArray[Any]:
    """Return a series, a frame or anything array-like as one real array."""
    if type(value) is not np.ndarray:
        if is_series(value):
            return read_numbers(value, name)
        if is_frame(value):
            return as_frame(value, name).read().matrix()
    return real_array(value, name)
