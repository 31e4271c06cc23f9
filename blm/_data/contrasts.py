"""Multipliers of the coefficients, by position or by name."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from blm._common.typing import Array
from blm._data.arrays import finite_array
from blm._data.binding import has_default_labels
from blm._data.columns import is_pandas
from blm._data.frames import as_frame, is_frame, numbers
from blm._data.names import check_distinct


def contrast_rows(L: Any, q: int, names: Callable[[], list[str]]) -> Array:
    """Return L as an array of shape (m, q) or (q,). ``names`` lists the q coefficients."""
    if is_pandas(L) and has_default_labels(L.axes[-1]) and L.shape[-1] == q:
        L = numbers(L, "L")
    elif is_frame(L):
        columns = as_frame(L, "L").read()
        L = _by_name(columns.names or (), columns.matrix(), names())
    elif is_pandas(L, "Series"):
        L = _by_name(L.index, numbers(L, "L"), names())
    elif isinstance(L, Mapping):
        L = _by_name(L, finite_array(list(L.values()), "L").T, names())
    L = finite_array(L, "L")
    if L.ndim not in (1, 2) or L.shape[-1] != q:
        raise ValueError(
            f"L must have a column for each coefficient, so shape (m, {q}) or ({q},); "
            f"got shape {L.shape}"
        )
    return L


def _by_name(labels: Any, values: Array, names: list[str]) -> Array:
    given, place = list(map(str, labels)), {name: j for j, name in enumerate(names)}
    check_distinct(given)
    if unknown := [name for name in given if name not in place]:
        raise ValueError(
            f"L names {unknown[:20]}, which are not among the coefficients {names[:20]}; "
            "to go by position, pass an array"
        )
    rows = np.zeros((*values.shape[:-1], len(names)))
    rows[..., [place[name] for name in given]] = values
    return rows
