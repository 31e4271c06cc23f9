"""`rolling`: the fit at every row of a series."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.memory import check_memory
from blm._backend.threads import GRAIN, check_workers, even_share, run_ranges
from blm._common.arguments import whole_number
from blm._common.extras import require
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices
from blm._common.warn import warn
from blm._core import Learners, Trace, sort_by_code
from blm._data.axes import Axes
from blm._data.batch import SINGLE
from blm._data.data import Data
from blm._data.names import coefficient_names
from blm._data.parts import take_series
from blm._data.query import coefficients
from blm._data.schema import Schema
from blm.distributions import Distribution
from blm.errors import ImproperPosteriorWarning
from blm.noise import HeavyTailed
from blm.online.base import Settings
from blm.online.determined import warn_of_lost
from blm.online.traces import conjugate, forecasts, new_trace
from blm.priors.base import Prior, y_and_prior
from blm.priors.flat import FLAT

#: A stretch of a series first refills its window, so it must be several windows long.
_WINDOWS_PER_STRETCH = 4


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
        The rows, in order of time.
    y : array-like of shape (n,) or (n, k)
    prior, data, intercept, weights, workers
        As for `blm.fit`.
    window, forget
        As for `Stream`. With neither, each fit uses all the rows so far.
    min_rows : int, optional
        The fewest rows, not counting dropped ones, that give a result. By default there is one
        as soon as the posterior is proper.
    groups : array-like of shape (n,), optional
        Labels that split the rows into separate series, which may be interleaved.
    missing : {"raise", "drop"}
        A dropped row keeps its place in the results, moves the window and ages the other rows.
    """
    y, prior = y_and_prior(X, y, prior, FLAT, data)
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
        drift=drift,
        timed=times is not None,
    )
    min_rows = 0 if min_rows is None else whole_number(min_rows, "min_rows", 0)
    if settings.window is not None and min_rows > settings.window:
        raise ValueError(f"min_rows must be at most window, {window}; got {min_rows}")
    reason = settings.why_never_proper()
    if settings.window is not None and settings.window >= data.n:
        settings = dataclasses.replace(settings, window=None)

    check_memory(data.size, "a copy of the rows", "take fewer rows at a time")
    bounds, order = np.array([0, data.n]), None
    if groups is not None:
        if (groups.codes < 0).any():
            raise ValueError(
                f"groups has a missing label at row {groups.codes.argmin()}, which so belongs to "
                "no series; leave such rows out"
            )
        bounds, order = sort_by_code(groups.codes, len(groups.labels))
    series = _Series(settings, data.copy(), bounds, order, min_rows, check_workers(workers))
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


@dataclasses.dataclass(frozen=True)
class _Series:
    """The rows and the model. They are kept, because some results take a pass of their own."""

    settings: Settings
    data: Data
    bounds: Indices
    order: Indices | None
    min_rows: int
    workers: int | None

    def trace(self, *wanted: str) -> Trace:
        data, k = self.data, self.data.k
        trace = new_trace(self.settings, data.n, k, wanted, self.min_rows)
        row_cost = 10 * (data.p + 2) ** 2 + 5000
        stretches = self._stretches(row_cost)

        def follow(first: int, last: int) -> bool:
            with _cancelling(trace):  # the pool waits for its other threads before it raises
                return follow_stretches(first, last)

        def follow_stretches(first: int, last: int) -> bool:
            stream, valid = Learners(), True
            self.settings.start(stream, 1)
            for series in range(first // len(stretches), (last - 1) // len(stretches) + 1):
                rows = data.rows(slice(series, series + 1))
                if self.order is not None:
                    rows.split(self.bounds, self.order)
                offset = series * len(stretches)
                part = stretches[max(first - offset, 0) : last - offset]
                valid = valid and trace.run(stream, rows, series, part)
            return valid

        if len(stretches) and k:
            cost = row_cost * data.n / len(stretches)
            with _cancelling(trace):
                valid = all(run_ranges(follow, k * len(stretches), cost, self.workers))
            if not valid:
                data.reject()
        return trace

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
        starts, stops, window = self.bounds[:-1], self.bounds[1:], self.settings.window
        if window is None:
            return np.column_stack([starts, starts, stops])
        shortest = max(_WINDOWS_PER_STRETCH * window, GRAIN // row_cost)
        length = math.ceil(self.data.n / even_share(self.data.n // shortest))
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
        self._trace = series.trace("coef", "forecast")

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
        bounds, order = self._series.bounds, self._series.order
        series = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        return series if order is None else series[np.argsort(order)]

    @lazy
    def coef(self) -> Distribution:
        """The distribution of the coefficients, (n, q): row i is the fit that ends with row i.

        Reading more than the mean takes a second pass, of O(p³) a row.
        """
        series, trace, settings = self._series, self._trace, self._series.settings
        axes = series.axes + settings.schema.coefficients[settings.intercept].axes
        if not series.settings.is_compiled:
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
        forecast = forecasts(series.settings, self._trace, series.data, series.data.y.shape)
        return forecast.labelled(series.axes).cautioned(series.caveat)

    @lazy
    def ok(self) -> NDArray[np.bool_]:
        """Whether each row's fit is proper and has ``min_rows`` rows, (n,). If not, it is NaN."""
        if self._series.settings.is_compiled:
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
        return f"Rolling(n={data.n}, p={data.p}, prior={self._series.settings.prior!r})"
