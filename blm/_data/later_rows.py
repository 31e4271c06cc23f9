"""Reading rows for a model that has its columns already. Call it by `Schema`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.memory import check_memory
from blm._common.typing import Indices, Values
from blm._core import SparseRows
from blm._data import formulas
from blm._data.arguments import as_data, read_weights, through_formula
from blm._data.arrays import real_array
from blm._data.batch import check_unseen, match_labels
from blm._data.binding import (
    UNLABELLED,
    Bound,
    bind,
    by_name,
    formula_frame,
    is_one_row,
    opened,
    read_mapping,
    without_strays,
)
from blm._data.columns import is_pandas, is_series
from blm._data.data import Data, noise_from_weights, readable
from blm._data.description import Description
from blm._data.frames import Columns, Frame, KeyNames, is_frame, names_keys
from blm._data.groups import factorize, label_array, label_each
from blm._data.query import Query
from blm._data.sparse import is_sparse


def read_more(
    schema: Description,
    X: Any,
    y: Any = None,
    weights: Any = None,
    counts: Any = None,
    groups: Any = None,
    missing: str = "raise",
) -> Data:
    """Return further rows to learn from. One row may come without an axis of its own."""
    bound = _bind(schema, X, y=y, weights=weights, counts=counts, groups=groups)
    y, formula = bound.values["y"], schema.formula
    for name in ("weights", "counts"):
        if bound.values[name] is None and name in schema.sources:
            raise ValueError(schema.why_lacking(name))
    if formula and (frame := _formula_frame(schema, bound.X)) is not None:
        if y is not None and formula.computes_response:
            raise TypeError(f"leave y out, since {formula.text!r} computes it from the frame")
        columns, response, _, effects = through_formula(
            formulas.Formula.apply, formula, frame, bound.values, missing, response=y is None
        )
        arrays, y = columns.arrays, response if y is None else y
        bare = isinstance(bound.X, Mapping) and is_one_row(bound.X)
    else:
        (arrays, bare), effects = _columns(schema, bound.X), ()
    if y is None:
        raise TypeError("y is needed, unless the model has a formula and the rows are a frame")
    if bare:  # the index of a Series that is one row names columns, so it labels no rows
        bound = bound._replace(rows=None)
    bound.values["groups"] = label_each(bound.values["groups"], len(arrays[0]))
    X = arrays[0] if len(arrays) == 1 else Columns(arrays, None)
    data = as_data(X, _responses(schema, y, bare), bound, missing, formula, schema.names)
    data.effects = effects
    if data.groups is not None and (known := schema.batch.labels) is not None:
        labels = data.groups.labels
        _check_key_count(schema, labels)
        check_unseen(known, labels[match_labels(known, labels) < 0], "groups")
    return data


def read_new(
    schema: Description,
    X: Any,
    intercept: bool = False,
    weights: Any = None,
    groups: Any = None,
    *,
    noise: bool = True,
    varying: bool = True,
    allow_unseen: bool = False,
) -> Query:
    """Return rows to predict. Without ``allow_unseen``, a label that has no model raises."""
    bound, batch = _bind(schema, X, weights=weights, groups=groups), schema.batch
    weights, groups = bound.values["weights"], bound.values["groups"]
    if (formula := schema.formula) and (frame := _formula_frame(schema, bound.X)) is not None:
        columns, _, _, effects = through_formula(
            formulas.Formula.apply, formula, frame, bound.values, response=False, varying=varying
        )
        arrays = columns.arrays
        bare = isinstance(bound.X, Mapping) and is_one_row(bound.X)
    else:
        (arrays, bare), effects = _columns(schema, bound.X), ()

    shape, grouped = arrays[0].shape, batch.kind == "group"
    if len(shape) == 3 and (batch.kind != "model" or shape[0] != batch.count):
        stacked = f" or ({batch.count}, m, p)" * (batch.kind == "model")
        raise ValueError(f"X must have shape (m, p){stacked}; got shape {shape}")
    if grouped != (groups is not None):
        column = (
            f", or the column{'s' * (len(keys) > 1)} {schema.sources['groups']!r} in X"
            if (keys := schema.group_columns)
            else ""
        )
        raise ValueError(
            f"the fit had groups, so predict needs groups=, a label for each row{column}"
            if grouped
            else "the fit had no groups, so predict takes none"
        )
    m = shape[len(shape) == 3]
    results = (m,) if grouped else (*batch.shape, m)
    check_memory(2 * math.prod(results), "the predictions", "predict fewer rows at a time")

    lacks_weights = noise and weights is None and "weights" in schema.sources
    scatter: Values = float(noise and not lacks_weights)
    if noise and weights is not None:
        if batch.kind == "response":
            weights = read_weights(weights, "weights", batch.responses).T
        scatter = noise_from_weights(weights, results)
    index, unseen = None, ()
    if grouped:
        arrays, index, unseen = _route(schema, arrays, groups, allow_unseen)
    query = Query(
        arrays,
        schema.p + intercept,
        intercept,
        batch.shape,
        ones=True,
        bare=bare,
        models_last=batch.kind == "response",
        index=index,
        noise=scatter,
        names=schema.names,
        axes=schema.row_axes(bound.rows, bare=bare),
    )
    query.unseen, query.lacks_weights, query.effects = unseen, lacks_weights, effects
    return query


def read_columns(schema: Description, X: Any) -> tuple[NDArray[Any], ...]:
    """Return the model's columns as they stand in X, side by side."""
    return _columns(schema, _bind(schema, X, groups=None).X)[0]


def _bind(schema: Description, X: Any, **given: Any) -> Bound:
    """Do as `bind`, where the columns that the fit named stand in for absent arguments."""
    is_plain = UNLABELLED.issuperset(map(type, given.values()))
    if is_plain and type(X) is np.ndarray and X.dtype.names is None:
        return Bound(X, given, {}, None)
    formula = schema.formula
    if is_frame(X):
        X = opened(X)
    elif is_sparse(X):  # SciPy's DOK format is a dict, and must not be taken for named columns
        X = readable(X)
    else:
        names = (formula.regressors or formula.variables) if formula else schema.names
        X = opened(by_name(X, names))
    if is_plain and isinstance(X, (Frame, SparseRows)) and schema.sources.keys() <= {"y"}:
        return Bound(X, given, {}, X.index if isinstance(X, Frame) else None)
    columns = X if isinstance(X, (Frame, Mapping)) else ()
    for name, column in schema.sources.items():
        if name != "y" and name in given and given[name] is None:
            keys = column if isinstance(column, KeyNames) else (column,)
            given[name] = column if all(key in columns for key in keys) else None
    groups = given["groups"]
    if isinstance(groups, str) and not _names_a_column(schema, groups, columns):
        given["groups"] = label_array([groups]).reshape(())
    elif names_keys(groups, columns) and schema.batch.has_tuples:
        # Text is no label of such a fit, and the fit's own keys keep their order.
        is_same = set(groups) == set(schema.group_columns)
        given["groups"] = KeyNames(schema.group_columns if is_same else groups)
    elif groups is not None:
        given["groups"] = schema.batch.boxed(groups)
    if isinstance(X, Mapping):
        read = formula and (formula.variables if "y" in given else formula.regressors)
        X = without_strays(X, read or schema.columns, given)
    return bind(X, **given)


def _names_a_column(schema: Description, groups: str, columns: Any) -> bool:
    """Return whether text for ``groups`` names a column, or else is one label for all rows."""
    if schema.batch.labels is None:
        return False
    if groups == schema.sources.get("groups") and groups in columns:
        return True
    if groups in schema.batch.labels.tolist():
        return False
    if groups in columns and groups not in (schema.names or ()):
        return True
    for column in (*schema.group_columns, *columns):
        if str(column).strip().casefold() == groups.strip().casefold():
            raise ValueError(
                f"groups={groups!r} is an unseen label, and like the name of the column "
                f"{column!r}. To take the labels from a column, pass it; for a new group of "
                "that name, pass a label for each row"
            )
    return False


def _check_key_count(schema: Description, labels: NDArray[Any]) -> None:
    """Raise unless new labels have a part for each of the columns that the fit's came from."""
    if isinstance(keys := schema.sources.get("groups"), KeyNames):
        for label in labels:
            if not isinstance(label, tuple) or len(label) != len(keys):
                raise ValueError(
                    f"groups must be tuples with a part for each of {keys}; got {label}"
                )


def _formula_frame(schema: Description, X: Any) -> Frame | None:
    """Return rows as the frame that the formula reads, or None if they have no names."""
    assert schema.formula is not None
    if is_series(X) and len(regressors := schema.formula.regressors) == 1:
        X = {regressors[0]: X if is_pandas(X) else np.asarray(X)}
    return formula_frame(X) if isinstance(X, (Frame, Mapping)) else None


def _columns(schema: Description, X: Any) -> tuple[tuple[NDArray[Any], ...], bool]:
    """Return the model's columns as they stand in X, and whether X was one bare row."""
    p, plural = schema.p, "s" * (schema.p != 1)
    if isinstance(X, Frame):
        columns = X.read(schema.names if p else ())
        if columns.shape[1] != p:
            raise ValueError(
                f"X must have the model's {p} column{plural}, which have no names and so go "
                f"by position; got a frame of {columns.shape[1]}"
            )
        return columns.arrays, False
    if type(X) is not np.ndarray and isinstance(X, Mapping):
        rows, bare = read_mapping(X, schema.columns, "X")
        return (rows,), bare
    if (formula := schema.formula) and formula.makes_columns:
        raise TypeError(
            f"X must be a frame or a mapping with {list(formula.regressors)}, for "
            f"{formula.text!r} to work on; an array could hold those columns or the ones made "
            "from them"
        )
    array = readable(X)
    if array.ndim in (2, 3) and array.shape[-1] == p:
        return (array,), False
    if p == 1 and array.ndim <= 1:
        return (array.reshape(-1, 1),), array.ndim == 0
    if array.shape == (p,):
        return (array[None],), True
    raise ValueError(
        f"X must have the model's {p} column{plural}, so shape (m, {p}) or, "
        f"for one row, ({p},); got shape {array.shape}"
    )


def _responses(schema: Description, y: Any, bare: bool) -> Any:
    """Return y with an axis for the rows."""
    names, several = schema.batch.responses, schema.batch.kind == "response"
    if bare and several and is_pandas(y, "Series"):
        return y.to_frame().T
    if is_frame(y) or is_series(y) or type(y) is Columns:
        return y
    if names and isinstance(y := by_name(y, names), Mapping):
        return Columns((read_mapping(y, names, "y")[0],), names)
    y = real_array(y, "y")
    return y[None] if y.ndim == 0 or (bare and several and y.ndim == 1) else y


def _route(
    schema: Description, arrays: tuple[NDArray[Any], ...], groups: Any, allow_unseen: bool
) -> tuple[tuple[NDArray[Any], ...], Indices, Any]:
    """Return rows, and their `Query.index` and `Query.unseen`. One with no label is NaN."""
    (first, *others), known = arrays, schema.batch.labels
    assert known is not None
    labels, codes = factorize(label_each(groups, len(first)), len(first), allow_missing=True)
    _check_key_count(schema, labels)
    models = match_labels(known, labels)
    if not allow_unseen and (models < 0).any():
        schema.batch.locate(labels)  # which raises
    check_unseen(known, unseen := labels[models < 0], "groups")
    models[models < 0] = -1 - np.arange(len(unseen))
    if (unlabelled := codes < 0).any():
        if not (isinstance(first, np.ndarray) and first.size):
            raise ValueError(
                f"groups has a missing label at row {unlabelled.argmax()}; leave such rows out"
            )
        first = np.where(unlabelled, np.nan, first.T).T
    return (first, *others), np.append(models, 0)[codes], unseen
