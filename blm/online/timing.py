"""Finding and checking the times of a call's rows, and setting the core's clock."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from blm._common.typing import Array, Indices
from blm._core import Clock, TimeKind, Times
from blm._data.binding import bind, by_name, index_of, shared_index
from blm._data.frames import is_frame
from blm._data.names import Names
from blm.online.times import DAY, Duration, mixed_kinds, read_times


def settled_kind(timed: bool, *durations: Duration | None) -> TimeKind:
    """Return the kind of time that some durations call for."""
    given = [duration for duration in durations if duration is not None]
    if not (timed and given):
        return TimeKind.ANY
    return TimeKind.DATES if given[0].dated else TimeKind.NUMBERS


def new_clock(
    timed: bool,
    span: Duration | None,
    half_life: Duration | None,
    noise_half_life: Duration | None,
    kind: int = TimeKind.ANY,
) -> Clock:
    """Return the core's form of those settings. ``kind`` is that of any times seen so far."""
    settled = settled_kind(timed, span, half_life, noise_half_life)
    if kind != TimeKind.ANY:
        check_kind("the stream", settled, kind)
    lengths = [math.inf if life is None else life.length for life in (half_life, noise_half_life)]
    return Clock(timed, kind or settled, span[:2] if span else (0, 0), *lengths)


def check_kind(name: str, settled: int, kind: int) -> None:
    """Raise unless times of ``kind`` can follow those that are ``settled``."""
    is_date = settled == TimeKind.DATES and kind != TimeKind.NUMBERS
    if not (is_date or settled == kind or TimeKind.ANY in (settled, kind)):
        raise mixed_kinds(name, settled, kind)


def split_off_times(rows: Any, time: Any, name: str, names: Names | None = None) -> tuple[Any, Any]:
    """Return the rows and their times. A column that holds the times is no regressor."""
    if not isinstance(time, str):
        return rows, time
    rows = by_name(rows, names or (time,))
    if not (is_frame(rows) or isinstance(rows, Mapping) or hasattr(rows, "columns")):
        raise TypeError(
            f"{name}={time!r} is taken for a column's name, but the rows have no named columns; "
            "for a date, pass np.datetime64(...) or a datetime"
        )
    bound = bind(rows, **{name: time})
    if isinstance(rows, Mapping) and not names:
        return {key: value for key, value in rows.items() if key != time}, bound.values[name]
    return bound.X, bound.values[name]


def times_of_rows(time: Any, name: str, n: int, index: Any) -> Times:
    """Return the times of ``n`` rows, which may have a pandas ``index``."""
    shared_index({"X": index, name: index_of(time)})
    return read_times(time, name, n)


def time_between(times: Times, earlier: Indices, later: Indices) -> Array:
    """Return the days, or the plain differences, between some pairs of rows."""
    whole, part = (times.pairs[later] - times.pairs[earlier]).T
    return whole + part / (1 if times.kind == TimeKind.NUMBERS else DAY)


def check_order(times: Times, bounds: Indices, order: Indices | None) -> None:
    """Raise if time goes backwards within a series: ``order[bounds[i] : bounds[i + 1]]``."""
    whole, part = (times.pairs if order is None else times.pairs.take(order, axis=0)).T
    back = (whole[1:] < whole[:-1]) | ((whole[1:] == whole[:-1]) & (part[1:] < part[:-1]))
    if back.any() and len(rows := np.setdiff1d(np.flatnonzero(back) + 1, bounds)):
        raise ValueError(
            f"times goes backwards at row {rows[0] if order is None else order[rows].min()}; sort "
            "the rows by time, or pass groups= if they are several series"
        )
