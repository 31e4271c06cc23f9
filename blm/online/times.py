"""Reading times and durations.

Each becomes a pair of floats, so that no digit is lost. For dates that is the whole days since 1970
in UTC, and the nanoseconds beyond. For numbers it is the nearest float, and what an integer has
left over.
"""

import datetime
import re
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._common.arguments import flag, positive_number, real_number
from blm._common.typing import Array
from blm._core import TimeKind, Times
from blm._data.arrays import ancestry
from blm._data.columns import is_pandas

DAY = 86_400 * 10**9
_NANOSECONDS: dict[str, Any] = {
    "W": 7 * DAY,
    "D": DAY,
    "h": 3600 * 10**9,
    "m": 60 * 10**9,
    "s": 10**9,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
    "ps": Fraction(1, 10**3),
    "fs": Fraction(1, 10**6),
    "as": Fraction(1, 10**9),
}
_SPELLINGS = {
    "W": "W w week weeks",
    "D": "D d day days",
    "h": "h H hr hour hours",
    "m": "m min mins minute minutes",
    "s": "s sec second seconds",
    "ms": "ms millisecond milliseconds",
    "us": "us µs microsecond microseconds",
    "ns": "ns nanosecond nanoseconds",
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
_AMOUNT = r"\s*(\d+(?:\.\d*)?|\.\d+)?\s*([^\W\d]+)(?![^\W\d])\s*"
_EPOCH = datetime.datetime(1970, 1, 1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=datetime.UTC)
_NAIVE, _ZONED = TimeKind.NAIVE, TimeKind.ZONED  # an enum's members are slow to look up
_KINDS = {
    TimeKind.NUMBERS: "plain numbers",
    TimeKind.DATES: "dates",
    TimeKind.NAIVE: "dates without a time zone",
    TimeKind.ZONED: "dates with a time zone",
}


class Duration(NamedTuple):
    """A length of time: days and nanoseconds if it is ``dated``, and otherwise a plain number."""

    whole: float
    part: float
    dated: bool

    @classmethod
    def of(cls, whole: Any, part: Any, dated: Any) -> "Duration":
        """Return the duration with these fields, which are checked: they come from a file."""
        return cls(real_number(whole, "whole"), real_number(part, "part"), flag(dated, "dated"))

    @property
    def length(self) -> float:
        """The number of days, or the plain number."""
        return self.whole + self.part / (DAY if self.dated else 1)

    def __repr__(self) -> str:
        if not self.dated:
            return f"{self.length:.15g}"
        total = int(self.whole) * DAY + round(self.part)
        unit = next(u for u, size in _NANOSECONDS.items() if u != "W" and total % size == 0)
        return repr(f"{total // _NANOSECONDS[unit]}{'min' if unit == 'm' else unit}")


def is_dated(value: Any) -> bool:
    """Return whether ``value`` is meant as a duration between dates."""
    if isinstance(value, Duration):
        return value.dated
    return isinstance(value, (str, datetime.timedelta, np.timedelta64))


def read_duration(value: Any, name: str) -> Duration:
    """Return a positive duration, given text such as "90D", a timedelta or a number."""
    if isinstance(value, Duration):
        positive_number(value.length, name)
        return value
    if not is_dated(value):
        whole = positive_number(value, name)
        return Duration(whole, float(value - int(whole)) if isinstance(value, int) else 0.0, False)
    total = _nanoseconds(value, name)
    if total <= 0:
        raise ValueError(f"{name} must be a positive duration; got {value!r}")
    days, rest = divmod(total, DAY)
    return Duration(float(days), float(rest), True)


def _nanoseconds(value: Any, name: str) -> Any:
    if hasattr(value, "to_timedelta64"):  # a pandas Timedelta, which has nanoseconds
        value = value.to_timedelta64()
    if isinstance(value, datetime.timedelta):
        return value // datetime.timedelta(microseconds=1) * 1000
    if isinstance(value, np.timedelta64):
        unit, step = np.datetime_data(value.dtype)
        if unit in _NANOSECONDS and not np.isnat(value):
            return int(value.astype(np.int64)) * step * _NANOSECONDS[unit]
    elif re.fullmatch(f"(?:{_AMOUNT})+", value):
        parts = re.findall(_AMOUNT, value)
        if all(word in _UNITS for _, word in parts):
            return sum(Fraction(n or 1) * _NANOSECONDS[_UNITS[word]] for n, word in parts)
    raise ValueError(
        f'{name} must be a fixed duration, such as "90D" or "1h30min", in W, D, h, min, s, ms, us '
        f"or ns (months and years vary in length); got {value!r}"
    )


def read_times(value: Any, name: str, n: int | None = None) -> Times:
    """Return the times of ``n`` rows, given one for each or one for all."""
    array, zoned = _as_array(value)
    n = array.size if n is None else n
    if array.shape not in ((), (n,)):
        raise ValueError(
            f"{name} must be one time, or one for each of the {n} rows; got shape {array.shape}"
        )
    array = array.reshape(-1)
    if not array.size:
        return Times(np.empty((0, 2)), TimeKind.ANY)
    if array.dtype.kind == "M":
        pairs, kind = _dates(array), TimeKind.ZONED if zoned else TimeKind.NAIVE
    elif array.dtype.kind in "iuf":
        pairs, kind = _numbers(array), TimeKind.NUMBERS
    else:
        pairs, kind = _objects(array, name)
    if not (known := np.isfinite(pairs[:, 0])).all():
        raise ValueError(
            f"{name} is missing or infinite at row {known.argmin()}; every row needs a time"
        )
    return Times(pairs if len(pairs) == n else np.repeat(pairs, n, axis=0), kind)


def read_instant(value: Any) -> tuple[float, float, TimeKind] | None:
    """Return the pair and the kind of one of Python's or pandas' dates, and otherwise None."""
    if not isinstance(value, datetime.date) or value != value:
        return None
    if not isinstance(value, datetime.datetime):
        return (value - _EPOCH.date()).days, 0, _NAIVE
    naive = value.utcoffset() is None
    # pandas' own subtraction is slow, and overflows between far dates.
    gap = datetime.datetime.__sub__(value, _EPOCH if naive else _EPOCH_IN_UTC)
    part = gap.seconds * 10**9 + gap.microseconds * 1000 + getattr(value, "nanosecond", 0)
    return gap.days, part, _NAIVE if naive else _ZONED


def mixed_kinds(name: str, expected: int, got: int) -> TypeError:
    """Return the error for times that cannot be compared with the earlier ones, or a duration."""
    return TypeError(
        f"{name} must hold {_KINDS[TimeKind(expected)]}, to match the earlier times and any window "
        f'or half-life; got {_KINDS[TimeKind(got)]}. Dates take durations such as "90D", and '
        "numbers take numbers"
    )


def _as_array(value: Any) -> tuple[NDArray[Any], bool]:
    """Return times as an array, and whether they had a time zone, which is then UTC."""
    dtype: Any = getattr(value, "dtype", None) or getattr(value, "type", None)
    zoned = (getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)) is not None
    if zoned and hasattr(dtype, "unit") and "pandas" in dict(ancestry(value.__class__)):
        return value.to_numpy(f"datetime64[{dtype.unit}]"), True
    if isinstance(value, (list, tuple)) and not all(type(v) is type(value[0]) for v in value):
        return np.array(value, object), False  # NumPy would take a number among dates for a date
    if np.ma.isMaskedArray(value) and value.mask.any():
        return np.array(value.tolist(), object), False
    return np.asarray(value.to_numpy() if is_pandas(value) else value), zoned


def _dates(array: NDArray[Any]) -> Array:
    unit = np.datetime_data(array.dtype)[0]
    unit = "D" if unit in ("Y", "M", "W", "generic") else "ps" if unit in ("fs", "as") else unit
    ticks = array.astype(f"datetime64[{unit}]", copy=False).view(np.int64)
    pairs, per_day = np.empty((len(array), 2)), DAY // _NANOSECONDS[unit]
    pairs[:, 0] = days = ticks // per_day
    pairs[:, 1] = (ticks - days * per_day) * float(_NANOSECONDS[unit])
    pairs[np.isnat(array), 0] = np.nan
    return pairs


def _numbers(array: NDArray[Any]) -> Array:
    pairs = np.zeros((len(array), 2))
    pairs[:, 0] = array
    if array.dtype.kind != "f" and array.itemsize == 8 and np.abs(pairs[:, 0]).max() >= 2**53:
        low = array % 4096
        pairs[:, 1] = ((array - low) - pairs[:, 0]) + low
    return pairs


def _objects(array: NDArray[Any], name: str) -> tuple[Array, TimeKind]:
    pairs, kind = np.full((len(array), 2), np.nan), TimeKind.ANY
    for row, value in enumerate(array):
        if (instant := read_instant(value)) is not None:
            pairs[row], own = instant[:2], instant[2]
        elif value is None or type(value).__name__ == "NAType" or value != value:
            continue
        elif (one := np.array([value])).dtype.kind == "M":
            pairs[row], own = _dates(one)[0], TimeKind.NAIVE
        elif one.dtype.kind in "iuf":
            pairs[row], own = _numbers(one)[0], TimeKind.NUMBERS
        else:
            raise TypeError(
                f"{name} must hold dates or plain numbers; got {value!r}. {_remedy(value)}"
            )
        if kind not in (TimeKind.ANY, own):
            raise mixed_kinds(name, kind, own)
        kind = own
    return pairs, kind


def _remedy(value: Any) -> str:
    if isinstance(value, (datetime.timedelta, np.timedelta64)):
        return "Add a starting date to elapsed times, or divide them by a unit"
    if hasattr(value, "to_timestamp"):
        return "Convert periods with to_timestamp()"
    return "Parse any text first"
