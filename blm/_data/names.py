"""The names of a model's columns and coefficients."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from typing import Any, TypeAlias

from numpy.typing import NDArray

from blm._common.arguments import whole_number

Names: TypeAlias = tuple[str, ...]


def default_names(p: int) -> Names:
    """Return the names of the columns of an array."""
    return tuple([f"x{j}" for j in range(p)])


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


def check_distinct(names: Sequence[str]) -> None:
    """Raise if a column name is used twice."""
    if len(set(names)) < len(names):
        repeated = [name for name, uses in Counter(names).items() if uses > 1]
        raise ValueError(f"column names must be distinct; rename the duplicates of {repeated}")


def spread_names(names: tuple[str, ...], arrays: Sequence[NDArray[Any]]) -> tuple[str, ...]:
    """Return the names of the columns of some named arrays, of which a matrix has several."""
    if {array.ndim for array in arrays} <= {1}:
        return names
    spread: list[str] = []
    for name, array in zip(names, arrays, strict=True):
        spread += [name] if array.ndim == 1 else [f"{name}[{j}]" for j in range(array.shape[1])]
    check_distinct(spread)
    return tuple(spread)


def holders(names: tuple[str, ...], present: Iterable[Any]) -> tuple[str, ...]:
    """Undo `spread_names`, for the names that are absent but whose block is present."""
    if names == present or (present := set(present)).issuperset(names):
        return names
    blocks = (name.rpartition("[")[0] if name.endswith("]") else name for name in names)
    pairs = zip(names, blocks, strict=True)
    return tuple(dict.fromkeys(b if b in present and n not in present else n for n, b in pairs))


def check_blocks(what: str, names: tuple[str, ...], found: tuple[str, ...]) -> None:
    """Raise unless the blocks of new rows have the widths that a model's had."""
    if found != names:
        differing = sorted(set(names) ^ set(found))[:20]
        raise ValueError(
            f"the lists in {what} must have the size that the model's had; "
            f"only one side has the columns {differing}"
        )


def lacks_columns(name: str, absent: Sequence[str], present: Iterable[Any]) -> ValueError:
    """Return the error for new rows without some of a model's columns."""
    shown = list(itertools.islice(present, 20))
    return ValueError(f"{name} lacks the model's columns {list(absent)}; it has {shown}")
