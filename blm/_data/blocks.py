"""Dask arrays and frames, and the arguments beside them, cut into blocks of the same rows.

Dask is imported only once one of its collections has come in.
"""

import bisect
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from blm._backend.threads import default_workers
from blm._data.arrays import ancestry
from blm._data.columns import is_pandas
from blm._data.frames import KeyNames, is_list_of_names, names_keys

_ARRAY, _FRAME = ("dask", "Array"), ("dask", "FrameBase")
_ROW_IN_MESSAGE = re.compile(r"(?<= at row )\d+")


def is_dask(value: Any) -> bool:
    """Return whether ``value`` is a Dask array, frame or series."""
    return not ancestry(value.__class__).isdisjoint((_ARRAY, _FRAME))


def has_lazy_rows(X: Any, p: int) -> bool:
    """Return whether new rows for ``p`` columns are a Dask collection, other than one bare row."""
    return is_dask(X) and (X.ndim > 1 or X.ndim == p)


def is_dask_frame(value: Any) -> bool:
    """Return whether ``value`` is a Dask frame or series."""
    return _FRAME in ancestry(value.__class__)


def count_rows(value: Any) -> int:
    """Return the rows of something in memory. A sparse array has no ``len``."""
    return value.shape[0] if hasattr(value, "shape") else len(value)


def _take_rows(value: Any, start: int, stop: int) -> Any:
    return value.iloc[start:stop] if is_pandas(value) else value[start:stop]


def _has_rows(name: str, value: Any) -> bool:
    """Return whether an argument has an entry a row, unlike None, a number or a column's name."""
    if isinstance(value, (str, bytes, KeyNames)) or (name == "y" and is_list_of_names(value)):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


class Place(NamedTuple):
    """Where a block lies.

    Attributes
    ----------
    number : int
        Its position among the blocks.
    start, size : int, or NaN if unknown
        Its first row, and its number of rows.
    cuts : dict from str to (int, int)
        For each Dask argument, the block's first row within its chunk, and that chunk's length.
    """

    number: int
    start: Any = math.nan
    size: Any = math.nan
    cuts: dict[str, tuple[int, int]] | None = None

    def call(self, function: Callable[..., Any], chunks: dict[str, Any]) -> Any:
        """Call ``function`` on the block's rows, and number any bad row as the caller would."""
        if self.cuts is None and len({count_rows(chunk) for chunk in chunks.values()}) > 1:
            raise ValueError(
                f"{' and '.join(chunks)} have chunks of unknown size that do not line up; "
                "make them columns of one frame, or arrays with compute_chunk_sizes()"
            )
        rows = dict(chunks)
        for name, (first, length) in (self.cuts or {}).items():
            if (found := count_rows(rows[name])) != length:
                raise ValueError(
                    f"a chunk of {name} should have {length:,} rows but has {found:,}; its sizes "
                    "were declared wrongly, or change each time that it is computed"
                )
            rows[name] = _take_rows(rows[name], first, first + self.size)
        try:
            with default_workers(1):  # Dask runs a task on each CPU already
                return function(**rows)
        except (TypeError, ValueError) as error:
            error.args = (_ROW_IN_MESSAGE.sub(self._renumber, str(error), count=1),)
            raise

    def _renumber(self, row: re.Match[str]) -> str:
        if self.cuts is None:
            return f"{row[0]} of chunk {self.number}"
        return str(self.start + int(row[0]))


class Blocks:
    """Arguments, of which X is a Dask collection, paired by the position of their rows.

    A block ends wherever a chunk of any argument does, so no rows are joined or copied.

    Parameters
    ----------
    arguments : dict from str to anything
    keep_partitions : bool
        Whether to stop Dask from optimising a frame, which may join its partitions.

    Attributes
    ----------
    constants : dict
        The arguments that are the same for every block.
    """

    def __init__(self, arguments: dict[str, Any], *, keep_partitions: bool = False) -> None:
        if arguments["X"].ndim not in (1, 2):
            raise ValueError(
                f"a Dask X must have shape (n,) or (n, p); got {arguments['X'].ndim} axes. Pass "
                "a stack as rows with groups=, or compute it first"
            )
        self.constants: dict[str, Any] = {}
        self._in_memory: dict[str, Any] = {}
        self._lazy: dict[str, Any] = {}
        columns = getattr(arguments["X"], "columns", ())
        for name, value in arguments.items():
            if name == "groups" and names_keys(value, columns):  # however few rows a block has
                value = KeyNames(value)
            if is_dask(value) and not getattr(value, "ndim", 0):
                value = value.compute()
            if is_dask(value):
                self._lazy[name] = value if is_dask_frame(value) else _with_whole_rows(value)
            else:
                (self._in_memory if _has_rows(name, value) else self.constants)[name] = value

        # Optimised apart, frames would each repeat a shuffle that they share, perhaps in another
        # order of rows.
        optimize = len(self._lazy) == 1 and not keep_partitions
        self._chunks: dict[str, list[Any]] = {}
        self._lengths: dict[str, list[int] | None] = {}
        for name, value in self._lazy.items():
            if is_dask_frame(value):
                self._chunks[name], self._lengths[name] = value.to_delayed(optimize), None
            else:
                self._chunks[name] = list(value.to_delayed(optimize).flat)
                self._lengths[name] = None if math.isnan(value.shape[0]) else list(value.chunks[0])

    def no_rows(self) -> dict[str, Any]:
        """Return the arguments with none of their rows, for checking all but their values."""
        empty = {name: _take_rows(value, 0, 0) for name, value in self._in_memory.items()}
        for name, value in self._lazy.items():
            is_frame = is_dask_frame(value)
            empty[name] = value._meta if is_frame else np.empty((0, *value.shape[1:]), value.dtype)
        return self.constants | empty

    @property
    def paired_blindly(self) -> bool:
        """Whether chunks of unknown size are paired one to one, on trust that they match."""
        counts = {len(chunks) for chunks in self._chunks.values()}
        return None in self._lengths.values() and len(counts) == 1 and not self._in_memory

    def set_lengths(self, lengths: list[dict[str, int]]) -> None:
        """Record the rows that each argument was seen to have in each of the blind pairs."""
        self._lengths = {name: [block[name] for block in lengths] for name in self._lazy}

    def __iter__(self) -> Iterator[tuple[Place, dict[str, Any]]]:
        """Yield each block's place and its chunks, as Dask's delayed values."""
        import dask

        if self.paired_blindly:
            for number, chunks in enumerate(zip(*self._chunks.values(), strict=True)):
                yield Place(number), dict(zip(self._chunks, chunks, strict=True))
            return
        bounds = self._bounds()
        edges = sorted({edge for own in bounds.values() for edge in own})
        for number, (start, stop) in enumerate(list(itertools.pairwise(edges)) or [(0, 0)]):
            block, cuts = {}, {}
            for name, own in bounds.items():
                i = bisect.bisect_right(own, start, hi=len(own) - 1) - 1  # past any empty chunks
                block[name] = self._chunks[name][i]
                cuts[name] = (start - own[i], own[i + 1] - own[i])
            for name, value in self._in_memory.items():
                block[name] = dask.delayed(_take_rows(value, start, stop), traverse=False)
            yield Place(number, start, stop - start, cuts), block

    def _bounds(self) -> dict[str, list[int]]:
        """Return the rows at which each argument's chunks meet, counting them if need be."""
        import dask

        count = dask.delayed(count_rows)
        unknown = [name for name, lengths in self._lengths.items() if lengths is None]
        if unknown:
            counted = {name: list(map(count, self._chunks[name])) for name in unknown}
            self._lengths |= dask.delayed(counted).compute()
        bounds = {
            name: [0, *itertools.accumulate(map(int, lengths or ()))]
            for name, lengths in self._lengths.items()
        }
        totals = {name: own[-1] for name, own in bounds.items()}
        totals |= {name: count_rows(value) for name, value in self._in_memory.items()}
        for name, total in totals.items():
            if total != totals["X"]:
                raise ValueError(
                    f"{name} must have one value for each row of X, so {totals['X']:,} rows; "
                    f"got {total:,}"
                )
        return bounds


def _with_whole_rows(array: Any) -> Any:
    if any(map(math.isnan, array.shape[1:])):
        array = array.copy().compute_chunk_sizes()
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
