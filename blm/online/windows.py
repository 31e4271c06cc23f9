"""`rolling`: the fit at every row of a series."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.memory import check_memory
from blm._backend.threads import GRAIN, check_workers, run_ranges
from blm._common.arguments import flag, whole_number
from blm._common.extras import require
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices
from blm._common.warn import warn
from blm._core import Learners, Rows, Times, Trace, sort_by_code
from blm._data.axes import Axes
from blm._data.batch import SINGLE
from blm._data.data import Data
from blm._data.names import coefficient_names
from blm._data.parts import take_series
from blm._data.query import coefficients
from blm._data.schema import Schema
from blm._data.spellings import warn_of_twin_groups
from blm.distributions import Distribution, Normal
from blm.distributions.inverse_gamma import InverseGamma
from blm.errors import ImproperPosteriorWarning
from blm.noise import HeavyTailed
from blm.online.bank import StreamBank
from blm.online.determined import warn_of_lost
from blm.online.drift_search import drift_units, learn_drift, log_scores
from blm.online.settings import Settings
from blm.online.stream import Stream
from blm.online.stretches import LEAST_ROWS, roll_in_lanes, shortest_stretch, suits_lanes
from blm.online.timing import (
    check_kind,
    check_order,
    positions_in_time,
    settled_kind,
    split_off_times,
    times_of_rows,
)
from blm.online.traces import conjugate, forecasts, new_trace
from blm.priors.base import Prior, y_and_prior
from blm.priors.flat import FLAT

#: A stretch of a series first refills its window, so it must be several windows long.
_WINDOWS_PER_STRETCH = 8
_LOOK_EVERY = 64


def rolling(
    X: Any,
    y: Any = None,
    prior: Prior = FLAT,
    *,
    data: Any = None,
    window: Any = None,
    forget: float = 1.0,
    half_life: Any = None,
    noise_half_life: Any = None,
    noise: HeavyTailed | None = None,
    drift: Any = None,
    smooth: bool = False,
    times: Any = None,
    min_rows: int | None = None,
    groups: Any = None,
    intercept: bool = True,
    weights: Any = None,
    missing: str = "raise",
    workers: int | None = None,
) -> "Rolling":
    """Return the fit that ends with each row, and the forecast of each row from those before it.

    Parameters
    ----------
    X : array-like of shape (n, p) or (n,)
        The rows, in order of time within each series.
    y : array-like of shape (n,) or (n, k)
    prior, data, intercept, weights, workers
        As for `blm.fit`.
    window, forget, half_life, noise_half_life, noise
        As for `Stream`. With none of the first three, each fit uses all the rows so far.
    drift : float, array-like, mapping or "auto", optional
        As for `Stream`. "auto" learns it by the evidence, from all the rows. For k responses it
        may be (k, q), as `Rolling.drift` then is.
    smooth : bool
        With drift, whether `Rolling.coef` uses the later rows too.
    times : array-like of shape (n,) or str, optional
        The rows' dates or numbers, or the column that has them, which is then no regressor. The
        window and the half-lives are then lengths of time.
    min_rows : int, optional
        The fewest rows, not counting dropped ones, that give a result. By default there is one
        as soon as the posterior is proper.
    groups : array-like of shape (n,), optional
        Labels that split the rows into separate series, which may be interleaved.
    missing : {"raise", "drop"}
        A dropped row keeps its place in the results, moves the window and ages the other rows.
    """
    y, prior = y_and_prior(X, y, prior, FLAT, data)
    if isinstance(X, str):
        y, times = split_off_times(y, times, "times")
    else:
        X, times = split_off_times(X, times, "times")
    data = Schema.read_first(X, y, weights, None, groups, missing)
    groups = take_series(data)
    settings = Settings.checked(
        Schema.of(data).with_batch(SINGLE),
        prior,
        intercept,
        forget,
        window,
        half_life=half_life,
        noise_half_life=noise_half_life,
        noise=noise,
        timed=times is not None,
    )
    learns_drift = isinstance(drift, str) and drift == "auto"
    still, own = settings, _each_responses_drift(settings, drift, data)
    if drift is not None:
        settings = still.drifting(0.0 if learns_drift or own else drift)
    elif flag(smooth, "smooth"):
        raise ValueError("smooth=True needs drift; without it every row's fit would be the last")
    if times is not None:
        times = times_of_rows(times, "times", data.n, data.labels.rows)
        check_kind(
            "times",
            settled_kind(True, settings.span, settings.half_life, settings.noise_half_life),
            times.kind,
        )
    elif settings.timed:
        raise TypeError("a duration needs the rows' dates; pass times=, such as times=frame.index")
    min_rows = 0 if min_rows is None else whole_number(min_rows, "min_rows", 0)
    if settings.window is not None and min_rows > settings.window:
        raise ValueError(f"min_rows must be at most window, {window}; got {min_rows}")
    reason = settings.why_never_proper()

    check_memory(data.size, "a copy of the rows", "take fewer rows at a time")
    bounds, order = np.array([0, data.n]), None
    if groups is not None:
        if (groups.codes < 0).any():
            raise ValueError(
                f"groups has a missing label at row {groups.codes.argmin()}, which so belongs to "
                "no series; leave such rows out"
            )
        warn_of_twin_groups(groups.labels)
        bounds, order = sort_by_code(groups.codes, len(groups.labels))
    if times is not None:
        check_order(times, bounds, order)
    series = _Series(
        settings,
        data.copy(),
        bounds,
        order,
        min_rows,
        check_workers(workers),
        times,
        groups is not None,
        flag(smooth, "smooth"),
        own,
    )
    if learns_drift:
        series = series.with_learnt_drift(still)
    result = Rolling(series)
    if data.n > max(min_rows, data.p + 1) and not result.ok.any():
        reason = reason or (
            ". Columns may be collinear, or their squares may underflow; "
            "blm.fit on the same rows may name the cause"
        )
        warn(f"no row has a proper posterior{reason}", ImproperPosteriorWarning)
    else:
        result._warn_of_lost()
    return result


def _each_responses_drift(still: Settings, drift: Any, data: Data) -> tuple[Settings, ...]:
    """Return settings for each of k responses if ``drift`` is (k, q), and otherwise none."""
    if data.y.ndim < 2 or not isinstance(drift, (np.ndarray, list, tuple)) or np.ndim(drift) != 2:
        return ()
    if len(drift) != data.k:
        raise ValueError(f"drift must have a row for each of {data.k} responses; got {len(drift)}")
    return tuple(still.drifting(row) for row in drift)


@dataclasses.dataclass(frozen=True)
class _Series:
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
    own: tuple[Settings, ...] = ()  # for each response, where each has a drift of its own

    def with_learnt_drift(self, still: Settings) -> "_Series":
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
                    roll(settings, self._rows(j), head, trace, j, inner) for j in range(first, last)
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


class _StackedCoef:
    """The coefficients as a stack of posteriors, which takes O(p²) memory a row."""

    def __init__(self, series: _Series, trace: Trace | None = None) -> None:
        self._series, self._trace = series, trace

    @lazy
    def distribution(self) -> Distribution:
        series, settings = self._series, self._series.settings
        triangles = (self._trace or series.trace("after")).after
        query = coefficients(
            settings.p + settings.intercept, settings.intercept, series.data.y.shape
        )
        return settings.solve(triangles, "model", series.workers).solution.distribution(query)

    def cov(self) -> Array:
        return self.distribution.cov

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.distribution.sample(count, rng=rng)


class Rolling:
    """The result of `rolling`. With ``y`` of shape (n, k), each part has an axis of k after n."""

    def __init__(self, series: _Series) -> None:
        self._series = series
        self._trace = (
            series.trace("smoothed") if series.smooth else series.trace("coef", "forecast")
        )
        self._is_stacked = series.smooth or not series.settings.is_compiled

    @property
    def drift(self) -> Array | None:
        """The drift of each coefficient, (q,), or None. If k responses have their own, (k, q)."""
        series = self._series
        if series.settings.drift is None:
            return None
        if not series.own:
            return series.settings.drift.values
        values = [each.drift.values for each in series.own if each.drift]
        return np.reshape(values, (*series.data.y.shape[1:], len(self.names)))

    @property
    def names(self) -> Sequence[str]:
        """The names of the coefficients."""
        settings = self._series.settings
        return list(coefficient_names(settings.p, settings.names, settings.intercept))

    @property
    def intercept(self) -> bool:
        """Whether the first coefficient is an intercept."""
        return self._series.settings.intercept

    @property
    def index(self) -> Any:
        """The pandas index of the rows, or None if they had none."""
        return self._series.data.labels.rows

    @property
    def series(self) -> Indices:
        """The series of each row, (n,): the position of its label among the sorted groups."""
        return self._series.codes()

    @lazy
    def coef(self) -> Distribution:
        """The distribution of the coefficients, (n, q): row i is the fit that ends with row i.

        Reading more than the mean takes a second pass, of O(p³) a row.
        """
        series, trace, settings = self._series, self._trace, self._series.settings
        axes = series.axes + settings.schema.coefficients[settings.intercept].axes
        if self._is_stacked:
            return _StackedCoef(series, trace).distribution.labelled(axes).cautioned(series.caveat)
        shape = (*series.data.y.shape, len(self.names))
        variance, df = trace.noise.reshape(2, *shape[:-1], 1)
        return (
            conjugate(
                series.settings,
                trace.coef.reshape(shape),
                series.spread,
                0.0,
                variance,
                df,
                _StackedCoef(series),
            )
            .labelled(axes)
            .cautioned(series.caveat)
        )

    @lazy
    def forecast(self) -> Distribution:
        """The distribution of each response given the rows before it, (n,)."""
        series = self._series
        trace = series.trace("forecast") if series.smooth else self._trace
        forecast = forecasts(series.settings, trace, series.data, series.data.y.shape)
        return forecast.labelled(series.axes).cautioned(series.caveat)

    @lazy
    def noise_var(self) -> Distribution:
        """The distribution of σ² in the fit that ends with each row, (n,)."""
        series, shape = self._series, self._series.data.y.shape
        if self._is_stacked:
            solved = series.settings.solve(self._trace.after, "model", series.workers)
            each = np.arange(math.prod(shape)).reshape(shape)
            return solved.solution.noise_var(each).labelled(series.axes)
        variance, df = self._trace.noise.reshape(2, *shape)
        if series.settings.prior.noise.is_known:
            return Normal(variance, 0 * variance, 0.0, variance).labelled(series.axes)
        return InverseGamma(variance, df).labelled(series.axes)

    def stream(self) -> Stream | StreamBank:
        """Return a new stream that has learnt all the rows, and has the same settings.

        Groups or responses give a bank, in the order of the sorted labels or of the columns of y.
        With both, response j of group g is at ``g * k + j``.
        """
        return self._series.stream()

    @lazy
    def ok(self) -> NDArray[np.bool_]:
        """Whether each row's fit is proper and has ``min_rows`` rows, (n,). If not, it is NaN."""
        if not self._is_stacked:
            return ~np.isnan(self._trace.noise[0].reshape(self._series.data.y.shape))
        return ~np.isnan(self.coef.mean).any(axis=-1)

    def _warn_of_lost(self) -> None:
        """Warn the caller of `rolling` of any fit that is improper after its series' start."""
        due = self._trace.due[1]
        if due.any() and (lost := due & ~self.ok.reshape(due.shape)).any():
            warn_of_lost(self._series.settings, self._trace, lost, "coefficients")

    def to_pandas(self, statistic: str = "mean", level: float = 0.95) -> Any:
        """Return the coefficients as a frame, with the input's index if it had one.

        Parameters
        ----------
        statistic : {"mean", "std", "lower", "upper"}
        level : float
            That of the interval from "lower" to "upper".

        Returns
        -------
        pandas.DataFrame
            With a column for each term; with k responses, for each response and term.
        """
        pd, data = require("pandas", "pandas"), self._series.data
        if statistic in ("mean", "std"):
            values = getattr(self.coef, statistic)
        elif statistic in ("lower", "upper"):
            values = self.coef.interval(level)[statistic == "upper"]
        else:
            raise ValueError(
                f'statistic must be "mean", "std", "lower" or "upper"; got {statistic!r}'
            )
        columns = pd.Index(self.names, name="term")
        if data.y.ndim > 1:
            responses = pd.Index(data.labels.responses or range(data.k), name="response")
            columns = pd.MultiIndex.from_product([responses, columns])
        values = values.reshape(data.n, len(columns))
        return pd.DataFrame(values, data.labels.rows, columns, copy=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rolling, (self._series,)

    def __repr__(self) -> str:
        data = self._series.data
        return f"Rolling(n={data.n}, p={data.p}, prior={self._series.settings.given_prior!r})"
