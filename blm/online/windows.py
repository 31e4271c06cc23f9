"""The passes over a series that fit each of its windows, and how threads share them."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from blm._backend.threads import GRAIN, run_ranges
from blm._common.typing import Array, Indices
from blm._core import Learners, Rows, Times, Trace
from blm._data.axes import Axes
from blm._data.data import Data
from blm._data.schema import Schema
from blm.online.bank import StreamBank
from blm.online.drift_search import drift_units, learn_drift, log_scores
from blm.online.settings import Settings
from blm.online.stream import Stream
from blm.online.stretches import roll_in_lanes, suits_lanes
from blm.online.timing import time_between
from blm.online.traces import forecasts, new_trace

#: A stretch of a series first refills its window, so it must be several windows long.
_WINDOWS_PER_STRETCH = 8
_LEAST_STRETCH = 512
_LEAST_HELD = 32


@dataclasses.dataclass(frozen=True)
class Series:
    """The rows and the model. They are kept, because some results take a pass of their own."""

    settings: Settings
    data: Data
    bounds: Indices
    order: Indices | None
    min_rows: int
    workers: int | None
    times: Times | None = None
    grouped: bool = False
    smooth: bool = False
    own: tuple[Settings, ...] = ()  # one for each response, if each has a drift of its own

    def with_learnt_drift(self, still: Settings) -> "Series":
        """Return this with each response's own drift, given the settings without any."""
        data, noise = self.data, still.prior.noise
        length = max(data.n / max(len(self.bounds) - 1, 1), 1)
        learnt = []
        for response in range(data.k):
            alone = dataclasses.replace(self, data=data.response(response), min_rows=0)
            units = drift_units(alone.data, still.intercept, self.times, self.codes())
            scores = partial(alone._scores, still)
            learnt.append(still.drifting(learn_drift(scores, units, length, noise)))
        return dataclasses.replace(self, own=tuple(learnt))

    def _scores(self, still: Settings, drift: Array) -> Array:
        """Return the log density of each row's forecast under some drift."""
        settings, y = still.drifting(drift), self.data.y
        trace = dataclasses.replace(self, settings=settings).trace("forecast")
        return log_scores(forecasts(settings, trace, self.data, y.shape), y, settings.noise)

    def _running(self, response: int = 0) -> Settings:
        """Return the settings, with a window that no row leaves cut down to the rows."""
        if self.own:
            return self.own[response]
        if (self.settings.window or 0) <= self.data.n:
            return self.settings
        return dataclasses.replace(self.settings, window=self.data.n + 1)

    def trace(self, *wanted: str) -> Trace:
        trace = new_trace(self.settings, self.data.n, self.data.k, wanted, self.min_rows)
        with _cancelling(trace):
            if self.data.y.size and not (self._fill_in_lanes(trace) or self._fill_in_turn(trace)):
                self.data.reject()
        return trace

    def _fill_in_turn(self, trace: Trace) -> bool:
        """Fill a trace row by row, unless one is not valid."""
        data = self.data
        row_cost = 10 * (data.p + 2) ** 2 + 5000
        stretches = self._stretches(row_cost)

        def follow(first: int, last: int) -> bool:
            with _cancelling(trace):  # the pool waits for its other threads before it raises
                return follow_stretches(first, last)

        def follow_stretches(first: int, last: int) -> bool:
            stream, valid = None, True
            for series in range(first // len(stretches), (last - 1) // len(stretches) + 1):
                if stream is None or self.own:
                    stream = self._new_stream(series)
                offset = series * len(stretches)
                part = stretches[max(first - offset, 0) : last - offset]
                valid = valid and trace.run(stream, self._rows(series), series, part, self.times)
            return valid

        cost = row_cost * data.n / len(stretches)
        return all(run_ranges(follow, data.k * len(stretches), cost, self.workers))

    def _new_stream(self, response: int = 0) -> Learners:
        self._running(response).start(stream := Learners(), 1)
        return stream

    def _rows(self, response: int) -> Rows:
        rows = self.data.rows(slice(response, response + 1))
        if self.order is not None:
            rows.split(self.bounds, self.order)
        return rows

    def _fill_in_lanes(self, trace: Trace) -> bool:
        """Fill a trace, unless all the rows must go one by one."""
        data = self.data
        if not suits_lanes(model := self._new_stream(), self.settings, data, trace):
            return False
        rows = (data.as_stack() if data.y.ndim > 1 else data).rows()
        rows.split(self.bounds, self.order)
        lone = not self.grouped and data.k < 4
        return roll_in_lanes(model, self._running(), rows, lone, trace, self.workers)

    @property
    def axes(self) -> Axes:
        """The axes of a result that has a value for each row and response."""
        return Schema.of(self.data).row_axes(self.data.labels.rows)

    @property
    def caveat(self) -> str | None:
        """What joint draws leave out."""
        if self.data.k < 2:
            return None
        return (
            "rolling draws its responses independently, so the draws misstate the spread of any "
            "sum of them; roll that sum as one response, or use blm.fit on a window's rows"
        )

    def spread(self) -> Array:
        """Return the variances of the coefficients, over σ²."""
        return self.trace("spread").spread.reshape(
            *self.data.y.shape, self.data.p + self.settings.intercept
        )

    def _stretches(self, row_cost: int) -> Indices:
        """Return (first, first recorded, last) for runs of rows that can be done apart."""
        starts, stops, settings = self.bounds[:-1], self.bounds[1:], self._running()
        # A row's weight, or σ²'s own memory, depends on all the rows before it.
        if not (settings.window or settings.span) or settings.noise or settings.noise_half_life:
            return np.column_stack([starts, starts, stops])
        # No cut may depend on a later row, which would then change the rounding of earlier ones.
        length = max(GRAIN // row_cost, _LEAST_STRETCH)
        pieces = -((starts - stops) // length)
        group = np.repeat(np.arange(len(pieces)), pieces)
        piece = np.arange(len(group)) - (pieces.cumsum() - pieces)[group]
        start = starts[group]
        first = start + length * piece
        held = settings.window or self._held_at(first, start)
        # A long window keeps only every second cut, or every fourth, and so on.
        kept = (piece == 0) | (_WINDOWS_PER_STRETCH * held <= length * (piece & -piece))
        cuts = np.append(first[kept], self.bounds[-1])
        return np.column_stack([np.maximum(first - held, start)[kept], cuts[:-1], cuts[1:]])

    def _held_at(self, rows: Indices, starts: Indices) -> Indices:
        """Return bounds on the rows in a window of time, at some rows of series with ``starts``."""
        assert self.times is not None
        assert self.settings.span is not None
        held, reach = np.full(len(rows), _LEAST_HELD), 1.001 * self.settings.span.length
        while True:
            ends = np.array([np.maximum(rows - held, starts), rows])
            gaps = time_between(self.times, *(ends if self.order is None else self.order[ends]))
            if not (too_few := (gaps <= reach) & (ends[0] > starts)).any():
                return held
            held[too_few] *= 2

    def stream(self) -> Stream | StreamBank:
        """Return the streams as the last rows left them."""
        data, k, count = self.data, self.data.k, len(self.bounds) - 1
        kind: Any = StreamBank if self.grouped or data.y.ndim > 1 else Stream
        streams = kind.__new__(kind)
        if len({tuple(each.drift.values) for each in self.own if each.drift}) > 1:
            raise ValueError(
                "the streams of a bank share one drift, but each response has its own; roll one "
                "at a time, as in rolling(X, y[:, j], drift=fits.drift[j]).stream(), or give them "
                "all the same drift"
            )
        streams._settings = self.own[0] if self.own else self.settings
        streams._settings.start(streams, count * k)
        for response in range(k):
            rows = data.rows(slice(response, response + 1))
            streams._learn_rows(rows, self.codes() * k + response, self.times)
        return streams

    def codes(self) -> Indices:
        """Return the series of each row."""
        series = np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))
        return series if self.order is None else series[np.argsort(self.order)]


@contextmanager
def _cancelling(trace: Trace) -> Iterator[None]:
    """Stop the threads that fill ``trace`` if this one raises, as it does at Ctrl-C."""
    try:
        yield
    except BaseException:
        trace.cancel()
        raise
