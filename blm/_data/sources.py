"""Rows that are not in memory, and come from their library as a stream of Arrow batches."""

import contextlib
import sys
import weakref
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from blm._common.extras import require
from blm._data.arrays import ancestry
from blm._data.frames import as_frame

_IN_MEMORY = {
    ("pandas", "NDFrame"),
    ("polars", "DataFrame"),
    ("polars", "Series"),
    ("narwhals", "DataFrame"),
    ("narwhals", "Series"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
    ("pyarrow", "ChunkedArray"),
}
#: By their ``id``, readers that have given up rows, and other streams that were left half read.
_STARTED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Source:
    """Named columns that are read a batch at a time. Each library has a subclass.

    Attributes
    ----------
    empty : frame
        All the columns, with no rows.
    names : tuple of str
    is_reader : bool
        Whether it is known that the rows can be read only once.
    """

    is_reader = False

    def __init__(self, native: Any) -> None:
        self.native = native
        self.empty = self._empty()
        self.names = as_frame(self.empty, "X").names

    def batches(self, columns: Sequence[str], size: int) -> Generator[Any, None, None]:
        """Yield frames of some columns, with about ``size`` rows whatever the library gives."""
        waiting: list[Any] = []
        count = 0
        with contextlib.closing(self._read(list(columns), size)) as stream:
            for batch in stream:
                for start in range(0, len(batch), size):
                    waiting.append(batch[start : start + size])
                    if (count := count + len(waiting[-1])) >= size // 2:
                        yield self.join(waiting)
                        waiting, count = [], 0
        if waiting:
            yield self.join(waiting)

    @staticmethod
    def keep(batch: Any, columns: Sequence[str]) -> Any:
        """Return some columns of a batch, without holding on to the memory of the others."""
        if len(columns) == batch.num_columns:
            return batch
        return batch.select(columns).take(np.arange(len(batch)))

    @staticmethod
    def join(batches: list[Any]) -> Any:
        """Return batches end to end."""
        return sys.modules["pyarrow"].concat_tables(batches)

    def _empty(self) -> Any:
        raise NotImplementedError

    def _read(self, columns: list[str], size: int) -> Generator[Any, None, None]:
        raise NotImplementedError


class _PolarsQuery(Source):
    """Its batches stay with Polars, which needs no pyarrow and keeps the order of an Enum."""

    @staticmethod
    def keep(batch: Any, columns: Sequence[str]) -> Any:
        return batch[list(columns)]

    @staticmethod
    def join(batches: list[Any]) -> Any:
        return sys.modules["polars"].concat(batches, rechunk=False)

    def _empty(self) -> Any:
        if not hasattr(self.native, "collect_batches"):
            raise TypeError("this Polars cannot give batches; upgrade it, or pass X.collect()")
        return sys.modules["polars"].DataFrame(schema=self.native.collect_schema())

    def _read(self, columns: list[str], size: int) -> Generator[Any, None, None]:
        # By position, since Polars takes some names for patterns.
        chosen = sys.modules["polars"].nth([self.names.index(name) for name in columns])
        yield from self.native.select(chosen).collect_batches()


class _DuckDBRelation(Source):
    def _empty(self) -> Any:
        return _plain_text(_arrow().table(self.native.limit(0)))

    def _read(self, columns: list[str], size: int) -> Generator[Any, None, None]:
        quoted = ", ".join('"' + name.replace('"', '""') + '"' for name in columns)
        query = self.native.project(quoted)
        open_reader = getattr(query, "to_arrow_reader", None) or query.fetch_arrow_reader
        with open_reader(size) as reader:  # an open result blocks the connection
            yield from _tables(reader, columns)


class _ArrowDataset(Source):
    def _empty(self) -> Any:
        return _plain_text(self.native.schema.empty_table())

    def _read(self, columns: list[str], size: int) -> Generator[Any, None, None]:
        # Left to its defaults, Arrow reads ahead until it holds whole files.
        options: dict[str, Any] = {"batch_readahead": 0, "fragment_readahead": 0}
        files = getattr(self.native, "format", None)
        scan: Any = getattr(files, "default_fragment_scan_options", None)
        if hasattr(scan, "pre_buffer") and getattr(scan, "decryption_config", None) is None:
            options["fragment_scan_options"] = type(scan)(pre_buffer=False)
        for read in self._pieces():
            batches = read(columns=columns, batch_size=size, use_threads=False, **options)
            yield from _tables(batches, columns)

    def _pieces(self) -> Iterator[Any]:
        """Yield a scan of each row group or file, since Arrow finishes any scan that it starts."""
        try:
            fragments = self.native.get_fragments()
        except ValueError:  # a filtered dataset does not show them
            yield self.native.to_batches
            return
        for fragment in fragments:
            split = getattr(fragment, "split_by_row_group", None)
            for piece in split() if split else [fragment]:
                yield partial(piece.to_batches, schema=self.native.schema)


class _ArrowStream(Source):
    """Anything else. A second stream from it may turn out to be empty."""

    def _empty(self) -> Any:
        native = self.native
        self.is_reader = hasattr(native, "read_next_batch") or isinstance(native, Iterator)
        if _STARTED.get(id(native)) is native and (self.is_reader or not self._starts_afresh()):
            raise ValueError("an earlier call has consumed this reader's rows; open a new one")
        if hasattr(native, "projected_schema"):  # a scanner, which starts to read when opened
            self._opened = None
            return _plain_text(native.projected_schema.empty_table())
        self._opened = self._open()
        return _plain_text(self._opened.schema.empty_table())

    def _open(self) -> Any:
        reader = _arrow().RecordBatchReader
        if hasattr(self.native, "projected_schema"):
            return self.native.to_reader()
        return self.native if isinstance(self.native, reader) else reader.from_stream(self.native)

    def _starts_afresh(self) -> bool:
        """Return whether two streams begin alike, which those of a hidden reader do not."""
        firsts = [next(iter(self._open()), None) for _ in range(2)]
        one, other = (None if batch is None else batch.serialize() for batch in firsts)
        return one == other

    def _read(self, columns: list[str], size: int) -> Generator[Any, None, None]:
        if not hasattr(self.native, "projected_schema"):  # a used scanner raises an error itself
            with contextlib.suppress(TypeError):  # not every class allows weak references
                _STARTED[id(self.native)] = self.native
        count = 0
        try:
            reader, self._opened = self._opened or self._open(), None
            for table in _tables(reader, columns):
                count += len(table)
                yield table
        except _arrow().ArrowInvalid as error:
            if "OneShotFragment" not in str(error):  # which is a consumed reader under a scanner
                raise
        if not self.is_reader:
            _STARTED.pop(id(self.native), None)
        if not count:
            raise ValueError(
                "the Arrow stream gave no rows, so it is empty or has been consumed. If it can be "
                f"read only once, open a new one, or {READ_TWICE}"
            )


READ_TWICE = "pass a lazy frame, a DuckDB relation, an Arrow dataset or a frame in memory"
_KINDS = {
    ("polars", "LazyFrame"): _PolarsQuery,
    ("duckdb", "DuckDBPyRelation"): _DuckDBRelation,
    ("_duckdb", "DuckDBPyRelation"): _DuckDBRelation,
    ("pyarrow", "Dataset"): _ArrowDataset,
    ("pyarrow", "Scanner"): _ArrowStream,
    ("narwhals", "LazyFrame"): Source,  # which is unwrapped first
}


@lru_cache(256)
def _kind(cls: Any) -> type[Source] | None:
    bases = ancestry(cls)
    if known := bases & _KINDS.keys():
        return _KINDS[min(known)]
    is_stream = hasattr(cls, "__arrow_c_stream__") and bases.isdisjoint(_IN_MEMORY)
    return _ArrowStream if is_stream else None


def is_source(value: Any) -> bool:
    """Return whether `as_source` takes ``value``."""
    return _kind(value.__class__) is not None


def as_source(value: Any) -> Source:
    """Return the reader of some lazy rows. It reads none of them yet."""
    if _kind(value.__class__) is Source:
        value = value.to_native()
    if (kind := _kind(value.__class__)) is None:
        raise TypeError(f"pass the {type(value).__name__} itself, and not its narwhals wrapper")
    return kind(value)


def refuse_source(value: Any) -> None:
    """Raise at lazy rows, for a call that needs them in memory."""
    kind = _kind(value.__class__)
    if kind and not (kind is _ArrowStream and hasattr(value, "__array__")):
        raise TypeError(
            f"the rows of a {type(value).__name__} are not in memory, and only fits and a "
            "posterior's update read those, as X or as a formula's frame. Load them first, with "
            "collect() in Polars, to_arrow_table() in DuckDB, or to_table() or read_all() in "
            "Arrow; or make this call on each of their batches"
        )


def _arrow() -> Any:
    return require("pyarrow", "formula")


def _tables(batches: Iterable[Any], columns: list[str]) -> Iterator[Any]:
    for batch in batches:
        chosen = batch if batch.schema.names == columns else batch.select(columns)
        yield _plain_text(_arrow().Table.from_batches([chosen]))


def _plain_text(table: Any) -> Any:
    """Return a table with no string views, which Arrow can neither look up nor take rows from."""
    pa = _arrow()
    for j, field in enumerate(table.schema):
        kind, plain = field.type, pa.large_string()
        if pa.types.is_dictionary(kind):
            kind, plain = kind.value_type, pa.dictionary(kind.index_type, plain, kind.ordered)
        if pa.types.is_string_view(kind):
            table = table.set_column(j, field.name, table.column(j).cast(plain))
    return table


class DaskFrame(Source):
    """Its batches are its partitions, which Dask reads where they lie."""

    @staticmethod
    def keep(batch: Any, columns: Sequence[str]) -> Any:
        return batch[[label for label in batch.columns if str(label) in columns]].copy()

    @staticmethod
    def join(batches: list[Any]) -> Any:
        from dask.dataframe.dispatch import concat  # which unites categories that differ

        return concat(batches, uniform=True)

    def _empty(self) -> Any:
        return self.native._meta
