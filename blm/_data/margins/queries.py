"""The queries behind `Posterior.means` and `Posterior.effect`, and the levels that they set."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._data.axes import Axis
from blm._data.binding import in_memory
from blm._data.columns import is_series, is_text
from blm._data.description import Description
from blm._data.effects import Effects
from blm._data.groups import factorize, label_array
from blm._data.margins.averages import Averages, FormulaRows, PlainRows
from blm._data.names import check_distinct
from blm._data.query import Query


def means_query(
    schema: Description,
    intercept: bool,
    effects: tuple[Effects, ...],
    frame: Any,
    by: Any,
    at: Any,
    counts: Any,
) -> Query:
    """Return the mean prediction at each level of ``by``. The ``effects`` are those of the fit."""
    is_list = isinstance(by, (list, tuple))
    names = list(by) if is_list else [by]
    rows = _read_rows(schema, effects, frame, counts, names)
    if not isinstance(at, Mapping):
        if at is not None and len(names) > 1:
            raise TypeError("with several columns in by, at must map their names to their values")
        at = {} if at is None else {names[0]: at}
    if strays := [name for name in at if name not in names]:
        raise ValueError(f"at has values for {strays}, which by does not name")
    levels = []
    for name in names:
        values = _given(at[name]) if name in at else _fitted_levels(schema, effects, name)
        levels.append(_sorted(rows.column(name)) if values is None else values)
        if not len(levels[-1]):
            raise ValueError(f"there is no value to set {name!r} to; give some in at")
    grid = np.indices(list(map(len, levels))).reshape(len(names), -1)
    settings = {name: values[i] for name, values, i in zip(names, levels, grid, strict=True)}
    labels = levels[0]
    if len(names) > 1:
        combinations = itertools.product(*(values.tolist() for values in levels))
        labels = np.fromiter(combinations, object, grid.shape[1])
    return _query(schema, intercept, rows.means(settings), labels)


def effect_query(
    schema: Description,
    intercept: bool,
    effects: tuple[Effects, ...],
    frame: Any,
    name: str,
    counts: Any,
) -> Query:
    """Return a column's average slope, or its levels' average differences from the baseline."""
    rows = _read_rows(schema, effects, frame, counts, [name])
    if (levels := _fitted_levels(schema, effects, name)) is None:
        column = rows.column(name)
        if "bool" in str(getattr(column, "dtype", getattr(column, "type", type(column)))).lower():
            levels = np.array([False, True])
        elif is_text(column):
            levels = _sorted(column)
        else:
            return _query(schema, intercept, rows.slope(name), None)
    first = _baseline(schema, name, levels)
    levels = levels[np.r_[first, :first, first + 1 : len(levels)]]
    return _query(schema, intercept, rows.changes({name: levels}), levels[1:])


def _read_rows(
    schema: Description, effects: tuple[Effects, ...], frame: Any, counts: Any, names: list[Any]
) -> PlainRows | FormulaRows:
    known = schema.formula.regressors if schema.formula else schema.columns
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"expected the name of a column, among {list(known[:20])}; got {names}")
    check_distinct(names)
    for name in names if schema.formula else ():
        if (block := name.partition("[")[0]) in known and f"{block}[0]" in schema.columns:
            raise ValueError(
                f"{block!r} holds lists, whose entries a formula cannot set one at a time; use "
                "contrast, fit without a formula, or make that entry a column of its own"
            )
    if absent := [name for name in names if name not in known]:
        raise ValueError(
            f"the model does not predict from a column {absent[0]!r}; it reads {list(known[:20])}"
        )
    if schema.formula:
        return FormulaRows(schema, effects, in_memory(frame), counts)
    return PlainRows(schema, in_memory(frame), counts)


def _query(schema: Description, intercept: bool, averages: Averages, labels: Any) -> Query:
    """Lay the functions out as contrasts are. With no ``labels`` there is one, with no axis."""
    L = np.ascontiguousarray(averages.columns[:, int(not intercept) :])
    if not np.isfinite(L).all():
        raise ValueError("the model's columns must be finite at the rows that are averaged over")
    axes = schema.model_axes + (() if labels is None else (Axis("level", labels),))
    query = Query((L,), L.shape[1], intercept, schema.batch.shape, bare=labels is None, axes=axes)
    query.effects, query.level_sums, query.borrowed = averages.smooths, averages.level_sums, False
    return query


def _given(values: Any) -> NDArray[Any]:
    values = np.atleast_1d(values.to_numpy() if is_series(values) else values).copy()
    if values.ndim != 1:
        raise ValueError(f"at must be a vector of values; got shape {values.shape}")
    return values


def _sorted(column: Any) -> NDArray[Any]:
    column = column if is_series(column) else np.atleast_1d(column)
    return factorize(column, len(column), allow_missing=True).labels


def _factor_of(schema: Description, name: str) -> str | None:
    """Return the text of a factor whose levels are a column's own values, as in ``C(name)``."""
    own = re.escape(name)
    pattern = re.compile(rf"{own}|C\(\s*`?{own}`?\s*[,)].*")
    return next(filter(pattern.fullmatch, schema.formula.levels if schema.formula else ()), None)


def _fitted_levels(
    schema: Description, effects: tuple[Effects, ...], name: str
) -> NDArray[Any] | None:
    """Return the sorted levels that a column had in the fit, if it was taken for labels."""
    if schema.formula and (text := _factor_of(schema, name)):
        return _sorted(label_array(schema.formula.levels[text]))
    for part in effects:
        if part.groups is not None and part.name == name:
            return part.groups.labels
        if part.groups is not None and name in (by := part.name.split(":")):
            return _sorted(label_array([label[by.index(name)] for label in part.groups.labels]))
    return None


def _baseline(schema: Description, name: str, levels: NDArray[Any]) -> int:
    """Return the position of the level that has no dummy, or else of the formula's first."""
    if not (schema.formula and (text := _factor_of(schema, name))):
        return 0
    ordered = schema.formula.levels[text]
    dummies = {part for column in schema.columns for part in (column, *column.split(":"))}
    spare = [level for level in ordered if f"{text}[T.{level}]" not in dummies]
    return levels.tolist().index((spare or ordered)[0])
