"""How labelled arguments line up: columns by their names, and pandas rows by their index."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from blm._extras import require
from blm.inputs.blocks import is_dask_frame
from blm.inputs.columns import is_pandas, is_series, read_numbers
from blm.inputs.formulas import Formula, formula_of
from blm.inputs.frames import (
    Columns,
    Frame,
    as_frame,
    check_distinct,
    is_frame,
    is_list_of_names,
    numbers,
)
from blm.inputs.groups import factorize, label_each

#: Types that carry no labels.
UNLABELLED = frozenset({np.ndarray, type(None), float, int})


class Labels(NamedTuple):
    """What the arguments of a fit were called, for its results to keep."""

    rows: Any = None  # a pandas index
    responses: tuple[str, ...] | None = None
    group_column: str | None = None


def index_of(value: Any) -> Any:
    """Return the pandas index of an argument, or None."""
    return value.index if isinstance(value, Frame) or is_pandas(value) else None


def has_default_labels(index: Any) -> bool:
    """Return whether a pandas index only counts 0, 1, 2 and so on."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def _check_indexes(arguments: dict[str, Any]) -> None:
    given = [(name, index_of(value)) for name, value in arguments.items()]
    indexes = [(name, index) for name, index in given if index is not None]
    for name, index in indexes[1:]:
        first, expected = indexes[0]
        if not index.equals(expected):
            sizes = f" ({len(expected):,} and {len(index):,} rows)" * (len(index) != len(expected))
            raise ValueError(
                f"the indexes of {first} and {name} differ{sizes}, so their rows may not "
                f"correspond; align them, as in {name}.loc[{first}.index], or pass "
                f"{name}.to_numpy() to pair the rows by position"
            )


def in_memory(value: Any) -> Any:
    """Return a Dask frame or series as pandas, since as an array it would lose its labels."""
    return value.compute() if is_dask_frame(value) else value


def bind(X: Any, **others: Any) -> tuple[Any, ...]:
    """Return X and the other arguments, with each column name replaced by that column of X.

    A frame comes back as a `Frame`, with those columns set aside. pandas indexes must agree.
    """
    if not isinstance(X, Frame) and is_frame(X := in_memory(X)):
        X = as_frame(X, "X")
    if UNLABELLED.issuperset(map(type, others.values())):
        return X, *others.values()
    others |= {name: in_memory(v) for name, v in others.items() if type(v) not in UNLABELLED}
    _check_indexes({name: v for name, v in ({"X": X} | others).items() if v is not None})
    if not isinstance(X, (Frame, Mapping)):
        return X, *others.values()
    taken: list[str] = []
    for name, value in others.items():
        if isinstance(value, str):
            _require_columns(X, name, [value])
            others[name] = X[value]
            taken.append(value)
        elif name == "y" and isinstance(X, Frame) and is_list_of_names(value):
            _require_columns(X, name, value)
            others[name] = X.read(tuple(value))
            taken += value
    return X.without(taken) if taken and isinstance(X, Frame) else X, *others.values()


def _require_columns(X: Any, name: str, columns: list[str]) -> None:
    check_distinct(columns)
    if absent := [column for column in columns if column not in X]:
        raise ValueError(
            f"{name} names the column {absent[0]!r}, which X lacks; it has {list(X)[:20]}"
        )


def formula_frame(data: Any) -> Frame:
    """Return the frame that a formula reads. A mapping of single values is one row."""
    if isinstance(data := in_memory(data), Mapping):
        is_row = all(np.ndim(value) == 0 for value in data.values())
        data = require("pandas", "formula").DataFrame([dict(data)] if is_row else dict(data))
    if not is_frame(data):
        raise TypeError(
            "text in place of X is a formula, so the next argument must be a frame or a mapping "
            f"from names to columns; got {type(data).__name__}"
        )
    return as_frame(data, "the frame")


def gaps_in(n: int, missing: Any, weights: Any, counts: Any, groups: Any) -> list[Any] | None:
    """Return masks of the rows that lack one of these; None unless such rows will be dropped."""
    if not (isinstance(missing, str) and missing == "drop"):
        return None
    given = {"weights": weights, "counts": counts}
    masks = [np.isnan(numbers(value, name)) for name, value in given.items() if value is not None]
    masks += [] if groups is None else [factorize(groups, n, allow_missing=True).codes < 0]
    return [mask for mask in masks if mask.shape == (n,)]


def group_codes(groups: Any, n: int) -> Any:
    """Return a function that gives each row's group as an integer, for a formula's lags."""
    return lambda: None if groups is None else factorize(label_each(groups, n), n, True).codes


def _through_formula(formula: str | Formula, data: Any, missing: Any, **others: Any) -> Any:
    frame, *values = bind(formula_frame(data), **others)
    gaps = gaps_in(len(frame), missing, *values)
    if isinstance(formula, str):
        X, y = Formula.fit(formula, frame, gaps, groups=group_codes(values[-1], len(frame)))
    else:
        X, y = formula.apply(frame, response=True, gaps=gaps)
    if y is None:
        raise ValueError(f"the formula needs a response, as in 'y ~ x'; got {formula!r}")
    return X, y, *values, frame.index


def unlabel(
    X: Any, y: Any, weights: Any, counts: Any, groups: Any, missing: Any = "raise"
) -> tuple[Any, ...]:
    """Return the arguments of a fit as numbers, and then their `Labels`.

    X comes back as `Columns` if it has names. The groups, and anything unlabelled, are left.
    """
    column = str(groups) if isinstance(groups, str) else None
    others = {"weights": weights, "counts": counts, "groups": groups}
    if isinstance(X, (str, Formula)):  # and y is the frame
        X, y, weights, counts, groups, index = _through_formula(X, y, missing, **others)
    else:
        X, y, weights, counts, groups = bind(X, y=y, **others)
        if (index := index_of(X)) is None:
            index = index_of(y)
    if isinstance(X, Frame):
        X = X.read()
    elif is_series(X):
        name = getattr(X, "name", None)
        X = Columns((read_numbers(X, "X"),), None if name is None or name == "" else (str(name),))

    responses = None
    if type(y) is not np.ndarray:
        if is_series(y):
            y = read_numbers(y, "y")
        elif is_frame(y):
            y = as_frame(y, "y").read()
        if isinstance(y, Columns):
            y, responses = y.matrix(), y.names
    weights = None if weights is None else _factor(weights, "weights", responses)
    counts = None if counts is None else _factor(counts, "counts", responses)
    return X, y, weights, counts, groups, Labels(index, responses, column)


def _factor(value: Any, name: str, responses: tuple[str, ...] | None) -> Any:
    if is_frame(value) and responses and set(frame := as_frame(value, name)) == set(responses):
        return frame.read(responses).matrix()
    return numbers(value, name)


def named_row(X: Any, names: tuple[str, ...] | None) -> Any:
    """Return a pandas Series as a mapping if it is one row of these columns; else X itself."""
    if formula := formula_of(names):
        names = formula.regressors or formula.variables
    if not (names and is_pandas(X, "Series")):
        return X
    if len(names) == 1:  # then it is a column, unless its index says otherwise
        if str(X.name) == names[0] or X.index.dtype.kind != "O" or names[0] not in X.index:
            return X
    elif has_default_labels(X.index) and not set(map(str, X.index)).issuperset(names):
        return X
    labels, wanted = list(map(str, X.index.tolist())), set(names)
    check_distinct([label for label in labels if label in wanted])
    return dict(zip(labels, np.where(X.isna(), np.nan, X.to_numpy(object)), strict=True))
