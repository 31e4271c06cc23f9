"""`rolling`: the fit at every row of a series."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.memory import check_memory
from blm._backend.threads import check_workers
from blm._common.arguments import flag, whole_number
from blm._common.extras import require
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices
from blm._common.warn import warn
from blm._core import Trace, sort_by_code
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
from blm.online.settings import Settings
from blm.online.stream import Stream
from blm.online.timing import (
    check_kind,
    check_order,
    settled_kind,
    split_off_times,
    times_of_rows,
)
from blm.online.traces import conjugate, forecasts
from blm.online.windows import Series
from blm.priors.base import Prior, y_and_prior
from blm.priors.flat import FLAT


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
    series = Series(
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


class _StackedCoef:
    """The coefficients as a stack of posteriors, which takes O(p²) memory a row."""

    def __init__(self, series: Series, trace: Trace | None = None) -> None:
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

    def __init__(self, series: Series) -> None:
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
