"""The part of a result that a key picks, by labels or as NumPy would."""

import math
from typing import Any

import numpy as np

from blm._common.typing import Indices
from blm._data.axes import Axes, Axis, ResponseAxes
from blm._data.columns import is_series


def pick(key: Any, axes: Axes, shape: tuple[int, ...]) -> tuple[Indices, Axes]:
    """Return the flat positions of the elements that ``key`` picks, and the axes that they have.

    An integer is always a position. A label with no tuple around it may be on any axis.
    """
    if not shape and not (key is ... or (isinstance(key, tuple) and not key)):
        raise IndexError("this distribution is of one value, so it has no parts")
    if not isinstance(key, tuple) or (len(key) > len(shape) == 1 and _is_label(key, axes, shape)):
        key = (*[slice(None)] * _axis_of(key, axes, shape), key)
    kept: list[Axis] = []
    entries, at = [], 0
    for i, entry in enumerate(key):
        width = _width(entry)
        if entry is ...:
            width = max(len(shape) - at - sum(map(_width, key[i + 1 :])), 0)
            kept += axes[at : at + width]
        elif entry is None:
            kept.append(Axis("element"))
        elif at + width > len(shape):
            raise IndexError(f"too many indices for a distribution of shape {shape}")
        elif width == 1:
            entry = _positions(entry, axes[at], shape[at])
            if isinstance(entry, slice) or np.ndim(entry):
                kept.append(axes[at].take(np.arange(shape[at])[entry].ravel(), shape[at]))
        entries.append(entry)
        at += width
    positions = np.array(np.arange(math.prod(shape)).reshape(shape)[tuple(entries)])
    kept += axes[at:]
    arrays = [entry for entry in entries if np.ndim(entry)]
    fancy = np.flatnonzero([isinstance(entry, np.ndarray) for entry in entries])
    # NumPy pairs several arrays up, and moves an axis that a slice parts from an integer.
    if arrays and (len(arrays) > 1 or arrays[0].ndim > 1 or (np.diff(fancy) > 1).any()):
        return positions, (Axis("element"),) * positions.ndim
    return positions, ResponseAxes(kept, getattr(axes, "column", None))


def _width(entry: Any) -> int:
    """Return how many axes an entry of a key takes up."""
    if isinstance(entry, np.ndarray) and entry.dtype == bool:
        return max(entry.ndim, 1)
    return int(entry is not None and entry is not ...)


def _labels(entry: Any) -> list[Any] | None:
    """Return the labels that an entry holds, or None if it holds positions or a mask."""
    if entry is None or entry is ... or isinstance(entry, slice):
        return None
    if isinstance(entry, (str, tuple, bool, np.bool_)):
        return [entry]
    if isinstance(entry, list) and any(isinstance(part, (str, tuple)) for part in entry):
        return entry
    array = np.asarray(entry)
    return None if array.dtype.kind in "iub" or not array.size else list(array.ravel())


def _places(axis: Axis, size: int) -> dict[Any, int]:
    """Return the position of each label, and of its text."""
    labels = list(axis.keys(size))
    return {str(label): i for i, label in enumerate(labels)} | {a: i for i, a in enumerate(labels)}


def _is_label(key: Any, axes: Axes, shape: tuple[int, ...]) -> bool:
    return all(np.isscalar(part) for part in key) and key in _places(axes[0], shape[0])


def _axis_of(entry: Any, axes: Axes, shape: tuple[int, ...]) -> int:
    """Return the last axis that has an entry's first label. Positions are on the first axis."""
    if (labels := _labels(entry)) is None:
        return 0
    order = range(len(shape) - 1, -1, -1)
    return next((i for i in order if labels[0] in _places(axes[i], shape[i])), order[0])


def _positions(entry: Any, axis: Axis, size: int) -> Any:
    """Return an entry as NumPy takes it."""
    if isinstance(entry, slice):
        return entry
    if (labels := _labels(entry)) is None:
        return np.asarray(entry, None if np.size(entry) else np.intp)
    places = _places(axis, size)
    if absent := [label for label in labels if label not in places]:
        known = list(map(str, axis.keys(size)[:20]))
        raise KeyError(f"no {axis.kind} is labelled {absent[0]!r}; the labels are {known}")
    is_many = isinstance(entry, list) or is_series(entry) or getattr(entry, "ndim", 0) > 0
    return np.array([places[label] for label in labels] if is_many else places[labels[0]])
