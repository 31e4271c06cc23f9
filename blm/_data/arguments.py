"""The steps that reading first rows and reading later rows share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._data import formulas
from blm._data.binding import (
    Bound,
)
from blm._data.columns import is_series, read_numbers
from blm._data.data import Data, DataLabels, drops_missing
from blm._data.frames import Columns, Frame, as_frame, is_frame, numbers
from blm._data.groups import factorize, label_each
from blm._data.names import Names


def through_formula(
    evaluate: Callable[..., Any],
    formula: "str | formulas.Formula",
    frame: Frame,
    values: dict[str, Any],
    missing: str = "raise",
    **options: Any,
) -> "formulas.Evaluated":
    """Return a formula's columns and response. It learns nothing from rows that will be dropped."""
    n, gaps, groups = len(frame), None, values["groups"]

    def codes() -> Any:
        return None if groups is None else factorize(label_each(groups, n), n, True).codes

    if drops_missing(missing):
        given = [name for name in ("weights", "counts") if values[name] is not None]
        masks = [np.isnan(numbers(values[name], name)) for name in given]
        masks += [] if (labelled := codes()) is None else [labelled < 0]
        gaps = [mask for mask in masks if mask.shape == (n,)]
    return evaluate(formula, frame, gaps=gaps, groups=codes, **options)


def as_data(
    X: Any,
    y: Any,
    bound: Bound,
    missing: str,
    formula: "formulas.Formula | None",
    names: Names | None = None,
) -> Data:
    """Return columns that have been read, with the other arguments as numbers.

    ``names`` replace any that the columns have.
    """
    responses = None
    if type(y) is not np.ndarray:
        if is_series(y):
            y = read_numbers(y, "y")
        elif is_frame(y):
            y = as_frame(y, "y").read()
        if isinstance(y, Columns):
            y, responses = y.matrix(), y.names
    weights, counts = bound.values["weights"], bound.values["counts"]
    weights = None if weights is None else read_weights(weights, "weights", responses)
    counts = None if counts is None else read_weights(counts, "counts", responses)
    data = Data(X, y, weights, counts, missing, bound.values["groups"])
    if names is None and type(X) is Columns:
        names = X.names
    data.labels = DataLabels(names, responses, bound.sources, bound.rows, formula)
    return data


def read_weights(value: Any, name: str, responses: Names | None) -> NDArray[Any]:
    """Return weights or counts. A frame with a column for each response is matched by name."""
    if is_frame(value) and responses and set(frame := as_frame(value, name)) == set(responses):
        return frame.read(responses).matrix()
    return numbers(value, name)
