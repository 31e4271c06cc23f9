"""Reading the rows that a model starts from, which settle its columns. Call it by `Schema`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from blm._data import formulas
from blm._data.arguments import as_data, through_formula
from blm._data.binding import (
    UNLABELLED,
    bind,
    formula_frame,
    without_strays,
)
from blm._data.columns import is_series, read_numbers
from blm._data.data import Data, readable
from blm._data.frames import Columns, Frame
from blm._data.names import spread_names
from blm._data.sparse import is_sparse


def read_first(
    X: Any,
    y: Any,
    weights: Any = None,
    counts: Any = None,
    groups: Any = None,
    missing: str = "raise",
    *,
    multilevel: bool = False,
) -> Data:
    """Return the rows that a model starts from. The arguments are those of `blm.fit`.

    Only a ``multilevel`` caller can be given varying effects or smooths.
    """
    has_no_labels = UNLABELLED.issuperset((type(weights), type(counts), type(groups)))
    if has_no_labels and type(y) is np.ndarray and (type(X) is np.ndarray or is_sparse(X)):
        return Data(X, y, weights, counts, missing, groups)
    others = {"weights": weights, "counts": counts, "groups": groups}
    if isinstance(X, str):  # and y is the frame
        bound = bind(_frame_for(X, y, others), **others)
        columns, y, formula, effects = through_formula(
            formulas.Formula.fit, X, bound.X, bound.values, missing
        )
        if effects and not multilevel:
            raise needs_fit(X)
        if y is None:
            raise ValueError(f"the formula needs a response, as in 'y ~ x'; got {X!r}")
    else:
        bound = bind(X, y=y, **others)
        columns, y, formula = _first_columns(bound.X), bound.values["y"], None
        effects = ()
    data = as_data(columns, y, bound, missing, formula)
    data.effects = effects
    return data


def needs_fit(text: str) -> ValueError:
    """Return the error for a multilevel formula that is given to another verb than `blm.fit`."""
    return ValueError(
        f"only blm.fit takes varying effects, smooths or absorbed effects, as {text!r} has"
    )


def read_regressors(X: Any, frame: Any, weights: Any) -> Data:
    """Return first rows that have no response, with zeros for it. A formula has a ``frame``."""
    others = {"weights": weights, "counts": None, "groups": None}
    bound = bind(X if frame is None else _frame_for(X, frame, others), **others)
    formula = None
    if isinstance(X, str):
        X, _, formula, effects = formulas.Formula.fit(X, bound.X, [], response=False)
        if effects:
            raise needs_fit(formula.text)
    elif not isinstance(X := _first_columns(bound.X), Columns):
        X = readable(X)
    return as_data(X, np.zeros(X.shape[: 1 + (X.ndim == 3)]), bound, "drop", formula)


def _frame_for(text: Any, data: Any, others: dict[str, Any]) -> Frame:
    """Return the frame that a formula and the other arguments take their columns from."""
    if isinstance(data, Mapping) and isinstance(text, str):
        data = without_strays(data, formulas.Formula.names_in(text, map(str, data)), others)
    return formula_frame(data)


def _first_columns(X: Any) -> Any:
    """Return a frame or a series as `Columns`, and anything else as it is."""
    if isinstance(X, Frame):
        return X.read()
    if not is_series(X):
        return X
    name, arrays = getattr(X, "name", None), (read_numbers(X, "X"),)
    is_unnamed = name is None or name == ""
    return Columns(arrays, None if is_unnamed else spread_names((str(name),), arrays))
