"""The means and scales of priors, as users give them: numbers, arrays or mappings by name."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from blm._common.arguments import real_number
from blm._common.typing import Array
from blm._data.arrays import position, real_array
from blm._data.binding import has_default_labels
from blm._data.columns import is_pandas
from blm._data.frames import as_frame, is_frame
from blm._data.names import Names, check_distinct, coefficient_names

Parameter: TypeAlias = float | Array | Mapping[str, Any]


def parameter(value: Any, name: str, *, scale: bool) -> Parameter:
    """Return an immutable copy of a mean, or of a ``scale``, which may also be a matrix."""
    if is_pandas(value, "Series") and not has_default_labels(value.index):
        value = _by_name(value.index, value.tolist())
    elif scale and is_frame(value):
        value = _from_frame(value, name)
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"the keys of {name} must be column names; got {list(value)[:3]}")
        if scale and is_named_matrix(value):
            return _named_matrix(value, name)
        numbers = {key: real_number(v, f"{name}[{key!r}]") for key, v in value.items()}
        _check(np.array(list(numbers.values())), name, scale)
        return MappingProxyType(numbers)
    array = real_array(value, name).astype(np.float64)
    if array.ndim == 2 and not scale and is_frame(value):
        raise ValueError(f"{name} is not matched by name if it is a frame; pass an array (p, k)")
    if array.ndim > 2 or (scale and array.ndim == 2 and array.shape[0] != array.shape[1]):
        kinds = "a number, a vector or a square matrix" if scale else "a number, a vector or (p, k)"
        raise ValueError(f"{name} must be {kinds}; got shape {array.shape}")
    _check(array, name, scale)
    array.flags.writeable = False
    return array if array.ndim else float(array)


def _by_name(labels: Any, values: list[Any]) -> dict[str, Any]:
    names = list(map(str, labels))
    check_distinct(names)
    return dict(zip(names, values, strict=True))


def _from_frame(value: Any, name: str) -> Any:
    """Return a matrix by name. Rows with no labels are in the order of the columns."""
    frame = as_frame(value, name)
    matrix = frame.read().matrix()
    labelled = frame.index is not None and not has_default_labels(frame.index)
    unnamed = frame.index is not None and not labelled and has_default_labels(value.columns)
    if unnamed or matrix.shape[0] != matrix.shape[1]:
        return matrix
    rows = [_by_name(frame.names, row) for row in matrix.tolist()]
    return _by_name(frame.index if labelled else frame.names, rows)


def is_named_matrix(value: Any) -> bool:
    """Return whether ``value`` maps each name to a row by name."""
    return (
        isinstance(value, Mapping)
        and bool(value)
        and all(isinstance(row, Mapping) for row in value.values())
    )


def _named_matrix(value: Mapping[str, Any], name: str) -> Parameter:
    for row in value.values():
        if differing := sorted(map(str, row.keys() ^ value.keys())):
            raise ValueError(
                f"{name} must have the same names for its rows and its columns; "
                f"only one side has {differing}"
            )
    matrix = real_array([[value[i][j] for j in value] for i in value], name).astype(np.float64)
    _check(matrix, name, scale=True)
    rows = [MappingProxyType(_by_name(value, row)) for row in matrix.tolist()]
    return MappingProxyType(_by_name(value, rows))


def _check(array: Array, name: str, scale: bool) -> None:
    if not scale:
        bad, expected = ~np.isfinite(array), "finite"
    elif array.ndim < 2:
        bad, expected = ~(array >= 0), "positive semi-definite, so not negative or NaN"
    else:
        bad = ~(np.isfinite(array) | (np.eye(len(array), dtype=bool) & (array > 0)))
        expected = "finite, but for infinity on the diagonal"
    if bad.any():
        at = tuple(np.argwhere(bad)[0])
        where = f" at {position(at)}" if array.ndim == 2 else ""
        raise ValueError(f"{name} must be {expected}; got {array[at]}{where}")


def multiplied(value: Parameter, factor: float) -> Parameter:
    """Return a parameter of the same form, with each number times ``factor``."""
    if isinstance(value, Mapping):
        return {key: multiplied(entry, factor) for key, entry in value.items()}
    return value * factor


def per_term(
    value: Parameter,
    name: str,
    p: int,
    names: Names | None,
    *,
    intercept: bool = False,
    default: float | None = None,
) -> Array:
    """Return a vector with an entry for each of ``p`` slopes, or a matrix with a row for each.

    With ``intercept``, that comes first. A term that a mapping leaves out gets ``default``.
    """
    size = intercept + p
    if isinstance(value, Mapping):
        terms = coefficient_names(p, names, intercept)
        if unknown := sorted(value.keys() - set(terms)):
            raise ValueError(f"{name} names {unknown}, but the prior covers {list(terms)}")
        if default is None and (absent := [term for term in terms if term not in value]):
            raise ValueError(f"{name} must give a number for every column; it lacks {absent}")
        if is_named_matrix(value):
            matrix = np.diag(np.full(size, default, np.float64))
            places = [j for j, term in enumerate(terms) if term in value]
            named = [terms[j] for j in places]
            matrix[np.ix_(places, places)] = [[value[i][j] for j in named] for i in named]
            return matrix
        return np.array([value.get(term, default) for term in terms], np.float64)
    if isinstance(value, float):
        return np.full(size, value)
    if name == "mean" and value.ndim == 2:
        raise ValueError(
            f"a mean of shape {value.shape} is for the responses of blm.fit; here, give a vector"
        )
    if len(value) != size:
        covered = "coefficient, the intercept first" if intercept else "slope"
        raise ValueError(
            f"{name} must have length {size}, one for each {covered}; got shape {value.shape}"
        )
    return value
