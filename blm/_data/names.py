"""The names of a model's columns and coefficients."""

from collections.abc import Iterable, Set
from typing import Any, TypeAlias

from blm._common.arguments import whole_number
from blm._data.frames import check_distinct

Names: TypeAlias = tuple[str, ...]


def default_names(p: int) -> Names:
    """Return the names of the columns of an array."""
    return tuple(f"x{j}" for j in range(p))


def coefficient_names(p: int, names: Names | None, intercept: bool = True) -> Names:
    """Return the names of ``p`` columns, after that of any intercept."""
    return ("Intercept",) * intercept + tuple(names or default_names(p))


def column_spec(p: Any) -> tuple[int, Names | None]:
    """Return the number of columns and any names, given one or the other."""
    if isinstance(p, (str, bytes, Set)) or not isinstance(p, Iterable):
        return whole_number(p, "p, unless it is a list of column names,", 0), None
    names = tuple(p)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"p must be a count or a list of column names; got {list(names[:3])}")
    check_distinct(names)
    return len(names), tuple(map(str, names))


def saved_names(names: Any, p: int) -> Names | None:
    """Return the names of ``p`` columns from a saved state."""
    if names is None:
        return None
    if not isinstance(names, list) or len(names) != p:
        raise ValueError(f"expected a list of {p} column names")
    return column_spec(names)[1]
