"""Checks of single arguments."""

import math
import numbers
from typing import Any

import numpy as np

from blm.errors import BadIndexError

#: These pass for integers, but are no amounts: NumPy's duration would count its own ticks.
NOT_NUMBERS = (bool, np.timedelta64)


def real_number(value: Any, name: str) -> float:
    """Return ``value`` as a float."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    # The abstract class is slow to check, so float goes first.
    if isinstance(value, NOT_NUMBERS) or not isinstance(value, (float, numbers.Real)):
        raise TypeError(f"{name} must be a real number; got {value!r}")
    return float(value)


def positive_number(value: Any, name: str, *, zero: bool = False, infinite: bool = False) -> float:
    """Return ``value`` as a positive float; the options admit the two ends of the range."""
    number = real_number(value, name)
    if not (0 < number < math.inf or (zero and number == 0) or (infinite and number == math.inf)):
        sign = "zero or positive" if zero else "positive"
        raise ValueError(f"{name} must be {sign}{'' if infinite else ' and finite'}; got {number}")
    return number


def whole_number(value: Any, name: str, least: int) -> int:
    """Return ``value`` as an integer of at least ``least``."""
    # Integral covers int, but takes longer to check.
    if isinstance(value, NOT_NUMBERS) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}; got {value}")
    return int(value)


def whole_numbers(value: Any, name: str) -> tuple[int, ...]:
    """Return a shape, given one, a single length or None."""
    if value is None:
        return ()
    lengths = value if isinstance(value, (tuple, list)) else (value,)
    return tuple([whole_number(length, name, 0) for length in lengths])


def position_in(index: Any, count: int, things: str) -> int:
    """Return ``index`` as a position among ``count`` things; negative ones count from the end."""
    if isinstance(index, NOT_NUMBERS) or not isinstance(index, numbers.Integral):
        raise TypeError(f"the index must be an integer; got {index!r}")
    if not -count <= int(index) < count:
        raise BadIndexError(f"index {index} is out of range for {count} {things}")
    return int(index) % count


def flag(value: Any, name: str) -> bool:
    """Return ``value`` as a bool. Text is refused, since ``"False"`` is true."""
    if type(value) is bool:
        return value
    is_whole = isinstance(value, (numbers.Integral, np.bool_))
    if not is_whole or isinstance(value, np.timedelta64) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False; got {value!r}")
    return bool(value)
