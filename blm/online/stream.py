"""One posterior that learns a row at a time."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from blm._common.typing import Seed, Size
from blm._core import StreamCore, Triangles
from blm._data.binding import index_of
from blm._solvers.solution import Draws
from blm._stats.sufficient import as_count
from blm.distributions import Distribution
from blm.noise import HeavyTailed
from blm.online.base import Online, fading_factor
from blm.online.determined import predictor, warn_of_lost
from blm.online.settings import Settings
from blm.online.stretches import learn_at_once, run_in_lanes
from blm.online.timing import times_of_rows
from blm.online.traces import forecasts, forecasts_ahead, new_trace
from blm.posterior import Posterior
from blm.priors.base import Prior
from blm.priors.flat import FLAT


class Stream(StreamCore, Online):
    """A posterior that learns a row at a time, in O(p²) and constant memory.

    `posterior` always equals `blm.fit` on the rows held, with ``counts = forget ** age``. A call
    that raises changes nothing, and each call is atomic across threads.

    Parameters
    ----------
    p : int or sequence of str
        The number of columns, or their names.
    prior, intercept
        As for `blm.fit`. The prior is never forgotten.
    forget : float
        What each new row multiplies the counts of the earlier ones by.
    window : int or duration, optional
        The number of latest rows to hold. In a timed stream it is a length w, and the rows of
        (t - w, t] are held. Dates take a timedelta or text such as "90D", and numbers a number.
    half_life : float or duration, optional
        In place of ``forget``: the rows, or in a timed stream the time, in which a count halves.
    noise_half_life : float or duration, optional
        The same for σ² alone, which is then learnt from the forecast errors.
    noise : HeavyTailed, optional
        Lightens each row by its forecast error.
    drift : float, array-like of shape (q,), or mapping from name to float, optional
        The variance that each coefficient gains from row to row, or in a unit of time, in the
        units of the prior's ``cov``. The stream is then a Kalman filter.
    timed : bool
        Whether each row comes with a ``time``. A duration between dates implies it.
    """

    _last_fit: tuple[Triangles, Posterior] | None = None

    def __init__(
        self,
        p: int | Sequence[str],
        prior: Prior = FLAT,
        *,
        intercept: bool = True,
        forget: float = 1.0,
        window: Any = None,
        half_life: Any = None,
        noise_half_life: Any = None,
        noise: HeavyTailed | None = None,
        drift: Any = None,
        timed: bool = False,
    ) -> None:
        settings = Settings.checked(
            p,
            prior,
            intercept,
            forget,
            window,
            half_life=half_life,
            noise_half_life=noise_half_life,
            noise=noise,
            drift=drift,
            timed=timed,
        )
        settings.start(self, 1)
        self._settings, self._last_fit = settings, None

    @property
    def n(self) -> float:
        """The rows counted, as in `Posterior.n`. Those that are being forgotten count in part."""
        return as_count(float(self._counts()[0]))

    @property
    def posterior(self) -> Posterior:
        """An immutable snapshot. It raises while the posterior is improper."""
        return Posterior.of(self._settings.solve(self._data()))

    def sample(self, size: Size = None, rng: Seed = None) -> Draws:
        """Return joint draws ``(coef, noise_var)``, as `Posterior.sample` does."""
        return self._current().sample(size, rng=rng)

    def decay(self, factor: float) -> None:
        """Multiply the counts of the rows held by ``factor``, as for a gap in time."""
        self._decay(fading_factor(factor))

    def run(
        self,
        X: Any,
        y: Any = None,
        weight: Any = None,
        count: Any = None,
        *,
        time: Any = None,
        missing: str = "raise",
    ) -> Distribution:
        """Predict each row and then learn it; return those one-step-ahead predictives, (m,).

        They are NaN where the earlier rows do not determine them, with a warning if the stream
        had begun to let rows go. The arguments are those of `update`.
        """
        settings = self._settings
        data, times = settings.events(X, y, weight, count, time, missing)
        trace = new_trace(settings, data.n, 1, ["forecast"])
        finish = partial(forecasts, settings, trace, data, (data.n,))
        in_lanes = run_in_lanes(self, settings, data, trace)
        result = finish() if in_lanes else trace.carry_on(self, data.rows(), finish, times)
        if result is None:
            data.reject()
        self._remember_columns(data)
        if (due := trace.due[0]).any() and (lost := due & np.isnan(result.mean)[:, None]).any():
            warn_of_lost(settings, trace, lost, "forecasts")
        return result.labelled(self._settings.schema.row_axes(data.labels.rows))

    def _predict_at(self, time: Any, x: Any, noise: bool, weights: Any) -> Distribution:
        """Predict from a copy that is aged to a time, or from one for each row's own."""
        x, time = self._settings.split_off_time(x, time)
        query = self._settings.schema.read_new(x, weights=weights, noise=noise)
        times = times_of_rows(time, "time", query.matrix().shape[1], index_of(x))
        if (times.pairs == times.pairs[:1]).all():
            return self._aged_to(times).predict(x, noise, weights)
        # No row comes between the times, so nothing that counts rows may act.
        settings = dataclasses.replace(self._settings, forget=1.0)
        return forecasts_ahead(settings, self._copy(settings), query, times)

    def _predictor(self) -> Posterior:
        """Return `posterior`, or if it is improper, what predicts the rows that are determined."""
        if (ahead := self._at_next_row()) is not self:
            return ahead._predictor()
        if (cached := self._conditioned()) is not None:
            return Posterior.of(self._settings.cached(cached))
        if self._settings.is_compiled:
            pinned = predictor(self._settings, self._data())
            if pinned.solution.is_proper():
                return Posterior.of(pinned)
        return self._current()

    def _current(self) -> Posterior:
        """Return `posterior`, in O(p²) where the core has it cached."""
        if (cached := self._conditioned()) is not None:
            return Posterior.of(self._settings.cached(cached))
        # Any other prior needs a fit, which serves until the data or the named columns change.
        data, last = self._data(), self._last_fit
        is_stale = last is not None and last[1].stats.schema is not self._settings.schema
        if last is None or is_stale or not data.equals(last[0]):
            last = self._last_fit = data, Posterior.of(self._settings.solve(data.take(slice(None))))
        return last[1]

    def _update_rows(
        self, x: Any, y: Any, weight: Any, count: Any, time: Any, missing: str
    ) -> None:
        data, times = self._settings.events(x, y, weight, count, time, missing)
        if not (
            learn_at_once(self, self._settings, data) or self._learn_rows(data.rows(), None, times)
        ):
            data.reject()
        self._remember_columns(data)

    def _remove_rows(self, x: Any, y: Any, weight: Any, count: Any) -> None:
        data = self._settings.data(x, y, weight, count)
        self._take_back(data, self._unlearn_rows(data.rows(), np.zeros(data.n, np.intp)))

    def __repr__(self) -> str:
        return f"Stream({self._describe()})"
