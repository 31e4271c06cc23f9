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
from blm.online.stretches import LEAST_ROWS, roll_in_lanes, shortest_stretch, suits_lanes
from blm.online.timing import (
    positions_in_time,
)
from blm.online.traces import forecasts, new_trace

#: A stretch of a series first refills its window, so it must be several windows long.
_WINDOWS_PER_STRETCH = 8
_LOOK_EVERY = 64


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
        data, k = self.data, self.data.k
        trace = new_trace(self.settings, data.n, k, wanted, self.min_rows)
        with _cancelling(trace):
            if wanted == ("coef", "forecast") and self._fill_in_lanes(trace):
                return trace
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

        if len(stretches) and k:
            cost = row_cost * data.n / len(stretches)
            with _cancelling(trace):
                valid = all(run_ranges(follow, k * len(stretches), cost, self.workers))
            if not valid:
                data.reject()
        return trace

    def _new_stream(self, response: int = 0) -> Learners:
        self._running(response).start(stream := Learners(), 1)
        return stream

    def _rows(self, response: int) -> Rows:
        rows = self.data.rows(slice(response, response + 1))
        if self.order is not None:
            rows.split(self.bounds, self.order)
        return rows

    def _fill_in_lanes(self, trace: Trace) -> bool:
        """Record the coefficients and forecasts, unless all the rows must go one by one."""
        data, settings = self.data, self._running()
        # Groups share the cost of setting up, but each response pays it again.
        head = max(shortest_stretch(data.p), 0 if self.grouped else LEAST_ROWS * min(data.k, 2))
        if np.diff(self.bounds).max(initial=0) <= head:
            return False
        if not suits_lanes(model := self._new_stream(), self.settings, data):
            return False

        def fill(first: int, last: int) -> bool:
            roll = partial(roll_in_lanes, self._new_stream() if first else model, self._new_stream)
            with _cancelling(trace):
                return all(
                    roll(settings, self._rows(j), head, self.grouped, trace, j, inner)
                    for j in range(first, last)
                )

        inner = self.workers if data.k == 1 else 1
        return all(run_ranges(fill, data.k, data.n * (data.p + 20) ** 2, self.workers))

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
        window = settings.window
        if settings.span and self.data.n * row_cost > 2 * GRAIN:
            window = self._most_held()
        # A row's weight, or σ²'s own memory, depends on all the rows before it.
        if window is None or settings.noise or settings.noise_half_life:
            return np.column_stack([starts, starts, stops])
        # The length must not depend on n, or later rows would change the rounding of earlier ones.
        length = max(_WINDOWS_PER_STRETCH * window, GRAIN // row_cost, 2 * LEAST_ROWS)
        pieces = -((starts - stops) // length)
        group = np.repeat(np.arange(len(pieces)), pieces)
        first = starts[group] + length * (np.arange(len(group)) - (pieces.cumsum() - pieces)[group])
        return np.column_stack(
            [
                np.maximum(first - window, starts[group]),
                first,
                np.minimum(first + length, stops[group]),
            ]
        )

    def _most_held(self) -> int:
        """Return a bound on the rows in a window of time, from a look at every few rows."""
        assert self.times is not None
        assert self.settings.span is not None
        looks = np.arange(0, self.data.n, _LOOK_EVERY)
        at = positions_in_time(self.times, looks if self.order is None else self.order[looks])
        reach = self.settings.span.length * (1 + 1e-9) + 1e-9 * np.ptp(at)
        series = np.searchsorted(self.bounds, looks, "right")
        at += series * (np.ptp(at) + 2 * reach)  # which puts the series one after another
        reach += 1e-12 * np.abs(at).max()
        return _LOOK_EVERY * int(2 + (np.arange(len(at)) - np.searchsorted(at, at - reach)).max())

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
