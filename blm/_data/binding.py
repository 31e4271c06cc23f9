"""How labelled arguments line up: columns by their names, and pandas rows by their index."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from blm._common.extras import require
from blm._common.typing import Array
from blm._data.blocks import is_dask_frame
from blm._data.columns import is_pandas
from blm._data.frames import (
    Frame,
    KeyNames,
    as_frame,
    is_frame,
    is_list_of_names,
    names_keys,
    numbers,
)
from blm._data.groups import KeyColumns
from blm._data.names import check_blocks, check_distinct, holders, lacks_columns, spread_names
from blm._data.sources import refuse_source

#: Types that carry no labels.
UNLABELLED = frozenset({np.ndarray, type(None), float, int})


class Bound(NamedTuple):
    """The arguments of a call, with each column's name replaced by that column of ``X``.

    Attributes
    ----------
    X : Frame, mapping, or anything else as it was given
        A frame has those columns set aside.
    values : dict
        The other arguments.
    sources : dict from str to str or KeyNames
        The column that each of those named, if it named one. ``groups`` may name several.
    rows : pandas.Index, or None
        The index that all the pandas arguments share.
    """

    X: Any
    values: dict[str, Any]
    sources: dict[str, Any]
    rows: Any


def bind(X: Any, **values: Any) -> Bound:
    """Return the arguments of a call, or raise if their rows may not correspond."""
    X = opened(X)
    if UNLABELLED.issuperset(map(type, values.values())):
        return Bound(X, values, {}, index_of(X))
    labelled = {name: in_memory(v) for name, v in values.items() if type(v) not in UNLABELLED}
    values |= labelled
    index = shared_index({name: index_of(v) for name, v in ({"X": X} | labelled).items()})
    if not isinstance(X, (Frame, Mapping)):
        return Bound(X, values, {}, index)
    sources: dict[str, Any] = {}
    taken: list[str] = []
    for name, value in labelled.items():
        if isinstance(value, str):
            _require_columns(X, name, [value])
            values[name], sources[name] = X[value], str(value)
            taken.append(value)
        elif name == "y" and isinstance(X, Frame) and is_list_of_names(value):
            _require_columns(X, name, value)
            values[name] = X.read(tuple(value))
            taken += value
        elif name == "groups" and names_keys(value, X, _length(X)):
            _require_columns(X, name, value)
            values[name], sources[name] = (
                KeyColumns({key: X[key] for key in value}),
                KeyNames(value),
            )
            taken += value
    return Bound(X.without(taken) if taken and isinstance(X, Frame) else X, values, sources, index)


def opened(X: Any) -> Any:
    """Return a frame of any library as a `Frame`, and anything else as it is."""
    if type(X) is np.ndarray or isinstance(X, Frame):
        return X
    return as_frame(X, "X") if is_frame(X := in_memory(X)) else X


def _length(X: Frame | Mapping[Any, Any]) -> int:
    """Return the number of rows. A mapping of single values has one."""
    if isinstance(X, Frame):
        return len(X)
    columns = (v for v in X.values() if getattr(v, "ndim", isinstance(v, (list, tuple, range))))
    return max(map(len, columns), default=1)


def _require_columns(X: Any, name: str, columns: Sequence[str]) -> None:
    check_distinct(columns)
    if absent := [column for column in columns if column not in X]:
        raise ValueError(
            f"{name} names the column {absent[0]!r}, which X lacks; it has {list(X)[:20]}"
        )


def y_or_data(X: Any, y: Any, data: Any) -> Any:
    """Return a verb's second argument, which after a formula may have come as ``data``."""
    if data is None:
        return y
    if not isinstance(X, str):
        raise TypeError(
            "data is the frame of a formula, as in ('y ~ x', data=frame); without one, pass the "
            "frame as X"
        )
    if y is not None:
        raise TypeError("the frame was given twice; with data=, pass the others by keyword too")
    return data


def index_of(value: Any) -> Any:
    """Return the pandas index of an argument, or None. A mapping has that of its Series."""
    if isinstance(value, Frame) or is_pandas(value):
        return value.index
    if isinstance(value, Mapping):
        return shared_index({f"X[{k!r}]": v.index for k, v in value.items() if is_pandas(v)})
    return None


def without_strays(
    X: Mapping[Any, Any], columns: Iterable[str], arguments: dict[str, Any]
) -> Mapping[Any, Any]:
    """Return a mapping without the Series that are not read and have an index of their own.

    What is read is ``columns``, and any column that one of the other ``arguments`` names.
    """
    series = {key: value for key, value in X.items() if is_pandas(value)}
    if not series:
        return X
    read = {*columns, *(value for value in arguments.values() if isinstance(value, str))}
    if names_keys(keys := arguments.get("groups", ()), X):
        read.update(keys)
    index = index_of({key: value for key, value in series.items() if str(key) in read})
    return {
        key: value for key, value in X.items() if key not in series or value.index.equals(index)
    }


def shared_index(indexes: dict[str, Any]) -> Any:
    """Return the index of those named arguments that have one, or raise if two differ."""
    first, expected = "", None
    for name, index in indexes.items():
        if expected is None:
            first, expected = name, index
        elif index is not None and not index.equals(expected):
            sizes = f" ({len(expected):,} and {len(index):,} rows)" * (len(index) != len(expected))
            raise ValueError(
                f"the indexes of {first} and {name} differ{sizes}, so their rows may not "
                f"correspond; align them, as in {name}.loc[{first}.index], or pass "
                f"{name}.to_numpy() to pair the rows by position"
            )
    return expected


def has_default_labels(index: Any) -> bool:
    """Return whether a pandas index only counts 0, 1, 2 and so on."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def in_memory(value: Any) -> Any:
    """Return a Dask frame or series as pandas, since as an array it would lose its labels."""
    refuse_source(value)
    return value.compute() if is_dask_frame(value) else value


def by_name(X: Any, names: Sequence[str] | None) -> Any:
    """Return rows as a mapping if they carry names but are no frame, and otherwise as they are.

    Such are a row of a frame, a named tuple, a list of those, and NumPy's records. Without
    ``names`` to look for, all of them go by position.
    """
    if not names:
        return X
    if isinstance(X, (list, tuple)):
        if hasattr(X, "_asdict"):
            return X._asdict()
        if X and (hasattr(X[0], "_asdict") or isinstance(X[0], Mapping)):
            return _transposed([by_name(row, names) for row in X])
    elif isinstance(X, (np.ndarray, np.void)):
        return {name: X[name] for name in X.dtype.names} if X.dtype.names else X
    elif is_pandas(X, "Series") and _is_one_row(X, names):
        labels, wanted = list(map(str, X.index.tolist())), set(names)
        check_distinct([label for label in labels if label in wanted])
        return dict(zip(labels, np.where(X.isna(), np.nan, X.to_numpy(object)), strict=True))
    return X


def _is_one_row(series: Any, names: Sequence[str]) -> bool:
    index = series.index
    if len(names) == 1:  # a Series is the model's one column, unless its index holds that name
        return str(series.name) != names[0] and index.dtype.kind == "O" and names[0] in index
    return not has_default_labels(index) or set(map(str, index)).issuperset(names)


def _transposed(rows: list[Any]) -> dict[Any, list[Any]]:
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping) or row.keys() != rows[0].keys():
            raise ValueError(f"row {number} must have the names of row 0, {list(rows[0])[:20]}")
    return {name: [row[name] for row in rows] for name in rows[0]}


def is_one_row(X: Mapping[Any, Any]) -> bool:
    """Return whether a mapping holds single values, and not columns."""
    return all(np.ndim(value) == 0 for value in X.values())


def read_mapping(X: Mapping[Any, Any], names: Sequence[str], what: str) -> tuple[Array, bool]:
    """Return some entries side by side, (m, len(names)), and whether they were one bare row."""
    if absent := [name for name in names if name not in X]:
        X = _with_blocks_spread(X, tuple(names), what)
        if absent := [name for name in absent if name not in X]:
            raise lacks_columns(what, absent, X)
    columns = [numbers(X[name], f"column {name!r} of {what}") for name in names]
    shapes = {column.shape for column in columns} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise ValueError(
            f"{what} must map names to numbers or equal vectors; got shapes {list(shapes)}"
        )
    rows = np.empty((*next(iter(shapes), (1,)), len(names)))
    for j, column in enumerate(columns):
        rows[:, j] = column
    return rows, not shapes


def _with_blocks_spread(X: Mapping[Any, Any], names: tuple[str, ...], what: str) -> dict[Any, Any]:
    """Return a mapping with an entry for each column of the blocks that ``names`` draw on."""
    spread = dict(X)
    for block in set(holders(names, X)).difference(names):
        values = np.atleast_1d(numbers(X[block], f"column {block!r} of {what}"))
        found = spread_names((block,), [np.atleast_2d(values)])
        check_blocks(what, tuple(name for name in names if name.startswith(f"{block}[")), found)
        spread.update(zip(found, values.T, strict=True))
    return spread


def formula_frame(data: Any) -> Frame:
    """Return the frame that a formula reads. A mapping of single values is one row."""
    if isinstance(data, Frame):
        return data
    if isinstance(data := in_memory(data), Mapping):
        # This raises if the Series have different indexes, which pandas would silently realign.
        index_of(data)
        pd = require("pandas", "formula")
        data = pd.DataFrame([dict(data)] if is_one_row(data) else dict(data))
    if not is_frame(data):
        raise TypeError(
            "text in place of X is a formula, so the next argument must be a frame or a mapping "
            f"from names to columns; got {type(data).__name__}"
        )
    return as_frame(data, "the frame")
