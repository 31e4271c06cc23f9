"""Rows that come after a fit, to predict or to learn from, matched to the model's columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._typing import Values
from blm.inputs.arrays import real_array
from blm.inputs.columns import is_pandas, is_series
from blm.inputs.data import Data, check_values, design, per_row
from blm.inputs.formulas import formula_of
from blm.inputs.frames import Columns, Frame, as_frame, is_frame, lacks_columns, numbers
from blm.inputs.groups import label_each
from blm.inputs.labelled import bind, formula_frame, gaps_in, in_memory, named_row
from blm.inputs.names import Names, default_names
from blm.inputs.sparse import is_sparse


def new_rows(X: Any, p: int, names: Names | None) -> tuple[tuple[NDArray[Any], ...], bool]:
    """Return rows for a model, as `Data` holds them, and whether they were one bare row."""
    if type(X) is not np.ndarray and not is_sparse(X):
        if (formula := formula_of(names)) and (named := _for_formula(X, names)):
            return formula.apply(named[0], response=False).X.arrays, named[1]
        if is_frame(X := in_memory(X)):
            return _from_frame(X, p, names), False
        if isinstance(X := named_row(X, names), Mapping):
            return _from_mapping(X, names or default_names(p))
    if (formula := formula_of(names)) and formula.makes_columns:
        raise TypeError(
            f"X must be a frame or a mapping with {list(formula.regressors)}, for {formula.text!r} "
            "to work on; an array could hold those columns or the ones made from them"
        )
    array = design(X)
    if array.ndim in (2, 3) and array.shape[-1] == p:
        return (array,), False
    if p == 1 and array.ndim <= 1:
        return (array.reshape(-1, 1),), array.ndim == 0
    if array.shape == (p,):
        return (array[None],), True
    raise ValueError(
        f"X must have the model's {p} column{'s' * (p != 1)}, so shape (m, {p}) or, "
        f"for one row, ({p},); got shape {array.shape}"
    )


def _for_formula(X: Any, names: Any) -> tuple[Frame, bool] | None:
    """Return named rows as a frame, and whether they were one bare row; None for an array."""
    X, regressors = named_row(in_memory(X), names), names.formula.regressors
    if is_series(X) and len(regressors) == 1:
        X = {regressors[0]: X if is_pandas(X) else np.asarray(X)}
    if not (is_frame(X) or isinstance(X, Mapping)):
        return None
    return formula_frame(X), not is_frame(X) and all(np.ndim(v) == 0 for v in X.values())


def _from_frame(X: Any, p: int, names: Names | None) -> tuple[NDArray[Any], ...]:
    columns = as_frame(X, "X").read(names if p else ())
    if columns.shape[1] != p:
        raise ValueError(
            f"X must have the model's {p} column{'s' * (p != 1)}, which have no names and so go "
            f"by position; got a frame of {columns.shape[1]}"
        )
    return columns.arrays


def _from_mapping(X: Mapping[Any, Any], names: Names) -> tuple[tuple[NDArray[Any], ...], bool]:
    if absent := [name for name in names if name not in X]:
        raise lacks_columns("X", absent, X)
    columns = [numbers(X[name], f"column {name!r} of X") for name in names]
    shapes = {column.shape for column in columns} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise ValueError(f"X must map names to numbers or equal vectors; got shapes {list(shapes)}")
    rows = np.empty((*next(iter(shapes), (1,)), len(names)))
    for j, column in enumerate(columns):
        rows[:, j] = column
    return (rows,), not shapes


def more_data(
    X: Any,
    y: Any,
    p: int,
    names: Names | None,
    *,
    responses: bool = False,
    weights: Any = None,
    counts: Any = None,
    groups: Any = None,
    missing: str = "raise",
) -> Data:
    """Return further rows for a model of ``p`` columns, where one row may come bare."""
    if type(X) is not np.ndarray:
        X, y, weights, counts = bind(named_row(X, names), y=y, weights=weights, counts=counts)
    if (formula := formula_of(names)) and (named := _for_formula(X, names)):
        if y is not None and formula.computes_response:
            raise TypeError(f"leave y out, since {formula.text!r} computes it from the frame")
        (frame, bare), n = named, len(named[0])
        gaps = gaps_in(n, missing, weights, counts, label_each(groups, n))
        (rows, _), response = formula.apply(frame, response=y is None, gaps=gaps)
        y = response if y is None else y
    else:
        rows, bare = new_rows(X, p, names)
    if y is None:
        raise TypeError("y is needed, unless the model has a formula and the rows are a frame")
    if bare and responses and is_pandas(y, "Series"):
        y = y.to_frame().T
    elif not (is_frame(y) or is_series(y) or type(y) is Columns):
        y = real_array(y, "y")
    if getattr(y, "ndim", None) == 0 or (bare and responses and getattr(y, "ndim", None) == 1):
        y = y[None]
    X = rows[0] if len(rows) == 1 else Columns(rows, names)
    data = Data(X, y, weights, counts, missing, label_each(groups, len(rows[0])))
    data.names = names
    return data


def noise_from_weights(weights: Any, shape: tuple[int, ...]) -> Values:
    """Return the variances, over σ², of new rows with these precisions."""
    if weights is None:
        return 1.0
    if isinstance(weights, float) and 1e-300 < weights < np.inf:
        return 1 / float(weights)
    array = numbers(weights, "weights")
    if array.shape != shape:
        array = per_row(array, "weights", shape[-1:])
    check_values((array,), "weights", None, None, signed=False)
    with np.errstate(divide="ignore"):
        return np.divide(1, np.abs(array), dtype=np.float64)
