"""Long runs of rows, a stretch at a time: when that pays, and how threads share the work.

Each function returns False, having changed nothing that matters, if the rows must go one by one.
That includes rows that are not valid, so the errors have one home.
"""

from collections.abc import Callable

import numpy as np

from blm._backend.threads import run_ranges
from blm._common.typing import Indices
from blm._core import Gangs, Learners, Rows, Stretches, Trace, can_gang, can_merge, sort_by_code
from blm._data.data import Data
from blm.online.settings import Settings

#: With more columns, the lanes' triangles no longer fit in the second cache.
_MOST_LANE_COLUMNS = 160
#: Rows that take as long one by one as it takes to set up stretches.
LEAST_ROWS = 256
#: The same for `Stream.run`, which has less to set up.
_RUN_HEAD = 136
#: The stretches of each length in a series that has no other groups to fill the lanes with.
_LONE_ALIKE = 4


def shortest_stretch(p: int) -> int:
    """Return the fewest rows that repay a merge, and that leave a posterior settled."""
    return max(32, 2 * (p + 2))


def _usual_stretch(p: int) -> int:
    """Return a length that makes merges a small cost. A power of two would crowd the cache."""
    return 16 * max(p + 2, 64) + 8


def _reduced(
    model: Learners, rows: Rows, head: int, longest: int, workers: int | None, alike: int = 1
) -> Stretches | None:
    stretches = Stretches(model, rows, head, longest, alike)
    cost = (rows.width + 20) * (rows.width + 10) / 2 * rows.n / max(stretches.count, 1)
    return stretches if all(run_ranges(stretches.reduce, stretches.count, cost, workers)) else None


def learn_at_once(
    streams: Learners, settings: Settings, data: Data, targets: Indices | None = None
) -> bool:
    """Let a stream learn a block, or each of a bank's learn the rows that it is the target of."""
    shortest = shortest_stretch(data.p)
    if data.n < max(LEAST_ROWS, shortest) or settings.window or not data.suits_stretches:
        return False
    longest = 8 * _usual_stretch(data.p)
    while not can_merge(streams, longest):
        if (longest := longest // 2) < shortest:
            return False
    rows = data.rows()
    if targets is not None:
        sizes = np.bincount(targets)
        if data.n < shortest * np.count_nonzero(sizes):
            return False
        rows.split(*sort_by_code(targets, len(sizes)))
    if (stretches := _reduced(streams, rows, longest, longest, None)) is None:
        return False
    stretches.merge_into(streams)
    return True


def _longest_in_lanes(settings: Settings) -> int:
    return max(_usual_stretch(settings.p), min(2 * (settings.window or 0), 2**31 - 1))


def suits_lanes(stream: Learners, settings: Settings, data: Data) -> bool:
    """Return whether lanes can follow streams like this one."""
    return (
        data.p <= _MOST_LANE_COLUMNS
        and data.suits_stretches
        and can_gang(stream, _longest_in_lanes(settings))
    )


def _row_cost(p: int) -> int:
    return 2 * (p + 10) ** 2


def run_in_lanes(stream: Learners, settings: Settings, data: Data, trace: Trace) -> bool:
    """Record a stream's forecasts as it learns some rows."""
    head = max(_RUN_HEAD, shortest_stretch(data.p))
    if data.n <= head or settings.window or not suits_lanes(stream, settings, data):
        return False
    stretches = _reduced(stream, data.rows(), head, _longest_in_lanes(settings), None, _LONE_ALIKE)
    if stretches is None:
        return False
    cost = data.n * _row_cost(data.p)
    Gangs(trace, stretches, 0).carry_on(
        stream, lambda run, count: run_ranges(run, count, cost / count, None)
    )
    return True


def roll_in_lanes(
    model: Learners,
    new_stream: Callable[[], Learners],
    settings: Settings,
    rows: Rows,
    head: int,
    grouped: bool,
    trace: Trace,
    response: int,
    workers: int | None,
) -> bool:
    """Record each segment of one response's rows as a series, overwriting ``model``."""
    alike = 1 if grouped else _LONE_ALIKE
    stretches = _reduced(model, rows, head, _longest_in_lanes(settings), workers, alike)
    if stretches is None:
        return False
    gangs, cost = Gangs(trace, stretches, response), rows.n * _row_cost(settings.p)
    gangs.chain(model)
    run_ranges(gangs.run, gangs.count, 2 * cost / max(gangs.count, 1), workers)
    left, rows_left = gangs.left()

    def finish(first: int, last: int) -> None:
        gangs.finish(new_stream() if first else model, left[first:last])

    run_ranges(finish, len(left), 10 * _row_cost(settings.p) * rows_left / len(left), workers)
    return True
