"""Long runs of rows, a stretch at a time: when that pays, and how threads share the work.

Each function returns False, having changed nothing that matters, if the rows must go one by one.
That includes rows that are not valid, so the errors have one home.
"""

import numpy as np

from blm._backend.threads import run_ranges
from blm._common.typing import Indices
from blm._core import Gangs, Learners, Rows, Stretches, Trace, can_gang, can_merge, sort_by_code
from blm._data.data import Data
from blm.online.settings import Settings

#: With more columns, the lanes' triangles no longer fit in the second cache.
_MOST_LANE_COLUMNS = 160
#: The same for the first cache, which the coefficients' variances need: they take p / 2 passes.
_MOST_SPREAD_COLUMNS = 32
#: Rows that take as long one by one as it takes to set up stretches.
_LEAST_ROWS = 64
#: The same for each stream of a bank, which takes a merge.
_LEAST_ROWS_EACH = 12
#: The rows of the first stretches, and how many there are of each length. A lone series has no
#: others to fill the lanes with. Lengths that are powers of two would crowd the cache.
_LONE_CUTS, _SHARED_CUTS = (104, 4), (264, 1)


def _usual_stretch(p: int) -> int:
    """Return a length that makes merges a small cost."""
    return 16 * max(p + 2, 64) + 8


def _reduce(stretches: Stretches, rows: Rows, workers: int | None) -> bool:
    cost = (rows.width + 20) * (rows.width + 10) / 2 * rows.n * rows.models
    count = stretches.count
    return all(run_ranges(stretches.reduce, count, cost / max(count, 1), workers))


def learn_at_once(
    streams: Learners, settings: Settings, data: Data, targets: Indices | None = None
) -> bool:
    """Let a stream learn a block, or each of a bank's learn the rows that it is the target of."""
    if data.n < max(_LEAST_ROWS, data.p) or settings.window or not data.suits_stretches:
        return False
    longest = 8 * _usual_stretch(data.p)
    while not can_merge(streams, longest):
        if (longest := longest // 2) < max(32, 2 * data.p):
            return False
    rows = data.rows()
    if targets is not None:
        sizes = np.bincount(targets)
        if data.n < max(_LEAST_ROWS_EACH, data.p / 2) * np.count_nonzero(sizes):
            return False
        rows.split(*sort_by_code(targets, len(sizes)))
    if not _reduce(stretches := Stretches(streams, rows, longest, longest), rows, None):
        return False
    stretches.merge_into(streams)
    return True


def _longest_in_lanes(settings: Settings) -> int:
    return max(_usual_stretch(settings.p), min(2 * (settings.window or 0), 2**31 - 1))


def suits_lanes(stream: Learners, settings: Settings, data: Data, trace: Trace) -> bool:
    """Return whether lanes can fill a trace for streams like this one."""
    return (
        data.p <= (_MOST_LANE_COLUMNS if trace.spread is None else _MOST_SPREAD_COLUMNS)
        and trace.before is trace.after is None
        and data.suits_stretches
        and can_gang(stream, _longest_in_lanes(settings))
    )


def _row_cost(p: int) -> int:
    return 2 * (p + 10) ** 2


def run_in_lanes(stream: Learners, settings: Settings, data: Data, trace: Trace) -> bool:
    """Record a stream's forecasts as it learns some rows."""
    head = max(_LEAST_ROWS, 2 * data.p, settings.window or 0)
    if data.n <= head or not suits_lanes(stream, settings, data, trace):
        return False
    rows, (shortest, alike) = data.rows(), _LONE_CUTS
    stretches = Stretches(stream, rows, shortest, _longest_in_lanes(settings), alike, head)
    if not _reduce(stretches, rows, None):
        return False
    cost = data.n * _row_cost(data.p)
    Gangs(trace, stretches).carry_on(lambda run, count: run_ranges(run, count, cost / count, None))
    return True


def roll_in_lanes(
    model: Learners, settings: Settings, rows: Rows, lone: bool, trace: Trace, workers: int | None
) -> bool:
    """Record each segment of each response's rows as a series, overwriting ``model``."""
    shortest, alike = _LONE_CUTS if lone else _SHARED_CUTS
    stretches = Stretches(model, rows, shortest, _longest_in_lanes(settings), alike, learnt=False)
    if not _reduce(stretches, rows, workers):
        return False
    gangs = Gangs(trace, stretches)
    gangs.chain()
    # Each stretch may begin with rows that go one by one.
    rows_worth = 2 * rows.n * rows.models + 200 * stretches.count
    run_ranges(gangs.run, gangs.count, rows_worth * _row_cost(settings.p) / gangs.count, workers)
    return True
