"""Many streams side by side: the arms of a bandit."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from blm._common.arguments import position_in, whole_number
from blm._common.typing import Array, Indices
from blm._core import BankCore, Times, Triangles, number_labels
from blm._data.batch import Batch
from blm._data.binding import index_of, shared_index
from blm._data.data import Data
from blm._solvers.solved import Solved
from blm._stats import SufficientStats
from blm.distributions import Distribution
from blm.distributions.base import heavy_tail_error
from blm.distributions.mean_only import MeanOnly
from blm.errors import BadIndexError, ImproperPosteriorError
from blm.noise import HeavyTailed
from blm.online.base import Online, fading_factor
from blm.online.determined import predictor
from blm.online.routed import check_one_each, dense_rows, paired, predictive
from blm.online.settings import Settings
from blm.online.stretches import learn_at_once
from blm.online.times import read_times
from blm.online.timing import times_of_rows
from blm.posterior import Posterior
from blm.priors.base import Prior
from blm.priors.flat import FLAT


class StreamBank(BankCore, Online):
    """``k`` streams in one block of memory, with one prior.

    ``bank[i]`` is the `Posterior` of stream i, and ``len(bank)`` the number of streams. Indices
    never shift. A call that raises changes nothing, and each call is atomic across threads.

    Parameters
    ----------
    k : int
        The number of streams to start with.
    p, prior, intercept, forget, window, half_life, noise_half_life, noise, drift, timed
        As for `Stream`. To draw from a stream before its first row, the prior must be proper
        and include the intercept.
    """

    def __init__(
        self,
        k: int,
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
        settings.start(self, whole_number(k, "k", 0))
        self._settings = settings

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, i: int) -> Posterior:
        i = position_in(i, len(self), "streams")
        return self._posterior(i, self._data(i, i + 1))

    def __setitem__(self, i: int, post: Posterior | SufficientStats) -> None:
        """Let stream i hold the rows of a fit under the bank's prior, or of some statistics."""
        i, settings = position_in(i, len(self), "streams"), self._settings
        self._require_none("loading a stream", "drift")
        if settings.window is not None or settings.span is not None:
            raise ValueError(
                "a bank with a window cannot load a fit, which does not hold the rows that would "
                "later leave the window; reset the stream, and give it those rows with update"
            )
        stats = self._stats_of(post)
        stats.schema.batch.require_single("a stream")
        # Adding them to no rows checks the columns, and puts those in the bank's order.
        ordered = settings.stats(Triangles(1, settings.p, 1)) + stats
        self._load(i, settings.stats(ordered.form.triangles).form.triangles)

    def _stats_of(self, post: Any) -> SufficientStats:
        if isinstance(post, SufficientStats):
            return post
        if not (isinstance(post, Posterior) and hasattr(post, "stream")):
            raise TypeError(
                "a stream can load a Posterior from blm.fit, or SufficientStats; "
                f"got {type(post).__name__}"
            )
        solved, settings = post.solved.allowing("stream"), self._settings
        if solved.intercept != settings.intercept or not (
            settings.prior == solved.prior or settings.prior == post.prior
        ):
            raise ValueError(
                f"all streams have the bank's prior, {settings.prior!r}, and intercept="
                f"{settings.intercept}, but this fit has {solved.prior!r} and intercept="
                f"{solved.intercept}; to take its rows under the bank's, assign post.stats"
            )
        return solved.stats

    @property
    def stats(self) -> SufficientStats:
        """The statistics of the rows held, without the prior, as groups labelled by index.

        They merge with another bank's index by index, even if it has more streams.
        """
        self._require_none("stats", "drift", "noise", "noise_half_life")
        data = self._data()
        stats, groups = self._settings.stats(data), Batch.numbered(data.count)
        return SufficientStats(stats.form, stats.schema.with_batch(groups))

    def _require_none(self, what: str, *keywords: str) -> None:
        for name in keywords:
            if getattr(self._settings, name) is not None:
                raise ValueError(
                    f"{what} needs a bank without {name}=, under which a stream's state depends on "
                    "the order of its rows and is no sum over them; save or copy the whole bank"
                )

    def predict(
        self, x: Any, noise: bool = True, weights: Any = None, *, i: Any = None, time: Any = None
    ) -> Distribution:
        """Return each stream's distribution of the response: shape (k,), or (m, k) for m rows.

        It raises if a stream's rows do not determine its prediction. ``noise`` and ``weights`` are
        those of `Posterior.predict`. With ``i``, row r goes through stream ``i[r]`` alone, and the
        shape is (m,). With ``time``, a copy of each stream is aged to that time; with both, each
        row may have a time of its own.
        """
        if i is not None:
            return self._predict_each(x, i, noise, weights, time)
        if time is not None:
            aged, x = self._at_time(x, time)
            return aged.predict(x, noise, weights)
        if noise and (self.reads_weights or weights is not None):
            return self._batch(None)[0].predict(x, weights, noise=True)
        return BankCore.predict(self, x, noise)

    def decay(self, factor: float, i: Any = None) -> None:
        """Multiply the counts of the rows held by ``factor``, in all streams or those at i."""
        self._decay(fading_factor(factor), None if i is None else self._chosen(i, "i"))

    def reset(self, i: Any) -> None:
        """Return the stream or streams at ``i`` to the prior."""
        self._restart(self._chosen(i, "i"))

    def _at_time(self, x: Any, time: Any) -> tuple["StreamBank", Any]:
        """Return a copy that is aged to ``time``, and the rows without any column of times."""
        x, time = self._settings.split_off_time(x, time)
        return self._aged_to(read_times(time, "time")), x

    def _posterior(self, i: int, data: Triangles) -> Posterior:
        try:
            return Posterior.of(self._settings.solve(data))
        except ValueError as error:
            raise type(error)(f"stream {i}: {error}") from None

    def _indices(self, i: Any, name: str) -> Indices:
        indices = np.asarray(i)
        if indices.ndim > 1 or (indices.dtype.kind not in "iu" and indices.size):
            raise TypeError(
                f"{name} must be an integer or a vector of them; "
                f"got dtype {indices.dtype} and shape {indices.shape}"
            )
        if indices.size and not 0 <= indices.min() <= indices.max() < len(self):
            outside = (indices < 0) | (indices >= len(self))
            raise BadIndexError(
                f"{name} must be the index of a stream, from 0 to {len(self) - 1}; "
                f"got {indices[outside][0]}"
            )
        return indices.astype(np.intp)

    def _mask(self, chosen: Any, name: str = "active") -> NDArray[np.bool_]:
        """Return a mask of the streams, given one or their indices."""
        chosen, k = np.asarray(chosen), len(self)
        if chosen.dtype == bool:
            if chosen.shape != (k,):
                raise ValueError(
                    f"{name} must have an entry for each of {k} streams; got shape {chosen.shape}"
                )
            return chosen.copy()
        if chosen.shape == (k,) and np.isin(chosen, [0, 1]).all() and (chosen != range(k)).any():
            raise TypeError(f"{name} could be a mask or indices; pass booleans")
        mask = np.zeros(k, bool)
        mask[self._indices(chosen, name)] = True
        return mask

    def _chosen(self, i: Any, name: str) -> list[int]:
        return np.flatnonzero(self._mask(i, name)).tolist()

    def _streams_of(self, i: Any, data: Data) -> Indices:
        """Return the stream of each of some rows."""
        streams = self._indices(i, "i")
        shared_index({"x": data.labels.rows, "i": index_of(i)})
        check_one_each(streams, data.n)
        return np.broadcast_to(streams, data.n).copy()

    def _update_rows(
        self, i: Any, x: Any, y: Any, weight: Any, count: Any, time: Any, missing: str
    ) -> None:
        data, times = self._settings.events(x, y, weight, count, time, missing)
        streams = self._streams_of(i, data)
        if not (
            learn_at_once(self, self._settings, data, streams)
            or self._learn_rows(data.rows(), streams, times)
        ):
            data.reject()
        self._remember_columns(data)

    def _remove_rows(self, i: Any, x: Any, y: Any, weight: Any, count: Any) -> None:
        data = self._settings.data(x, y, weight, count)
        self._take_back(data, self._unlearn_rows(data.rows(), self._streams_of(i, data)))

    def _predict_each(
        self, x: Any, i: Any, noise: bool, weights: Any, time: Any = None, *, drawing: bool = False
    ) -> Distribution:
        settings, noise = self._settings, bool(noise)
        is_plain = weights is time is None and settings.schema.takes_plain_rows
        if is_plain and (found := self._forecast_each(x, i, drawing)):
            return predictive(i, *found, float(noise), known_noise=self._knows_noise)
        x, time = settings.split_off_time(x, time)
        query = settings.schema.read_new(x, settings.intercept, weights, noise=noise)
        index = query.axes[0].labels if query.axes else None
        shared_index({"x": index, "i": index_of(i)})
        query, streams = paired(query, self._indices(i, "i"))
        bank, places = self, streams
        if time is not None and query.m:
            bank, places = self._aged_for(streams, times_of_rows(time, "time", query.m, index))
        elif settings.drift and not settings.timed:
            used, places = np.unique(streams, return_inverse=True)
            bank = self._copy(streams=used)._at_next_row()

        if found := bank._forecast_each(dense_rows(query), places, drawing):
            table, scatter = found[0][:, 0] if query.bare else found[0], query.arranged_noise()
            result = predictive(places, table, found[1], scatter, known_noise=self._knows_noise)
        else:
            used, firsts, own = np.unique(places, return_index=True, return_inverse=True)
            solved = self._predictor(bank._data_of(used), streams[firsts])
            solved = _uncertain(solved, streams[firsts]) if drawing else solved
            result = solved.ask(query.rerouted(own, len(used)))
        if query.lacks_weights:
            result = MeanOnly(result, settings.schema.why_lacking("weights"))
        return result.labelled(query.axes)

    def _aged_for(self, streams: Indices, times: Times) -> tuple[Self, Indices]:
        """Return a bank of copies, one for each stream and time of some rows, and each row's."""
        keys = np.ascontiguousarray(np.column_stack([streams, times.pairs]))
        firsts, places = number_labels(keys.view(f"V{3 * keys.itemsize}")[:, 0])
        copies = self._copy(streams=streams[firsts])
        if (late := copies._advance_each(Times(times.pairs[firsts], times.kind))) >= 0:
            raise ValueError(
                f"time at row {firsts[late]} is earlier than the last row of stream "
                f"{streams[firsts[late]]}, which cannot go backwards"
            )
        return copies, places

    @functools.cached_property
    def _knows_noise(self) -> bool:
        return self._settings.prior.noise.is_known

    def _thompson_each(
        self, x: Any, rng: np.random.Generator, active: Any, i: Any, time: Any
    ) -> Array:
        if active is not None:
            raise TypeError("give active, the streams to choose among, or i, one for each row")
        return _draw_apart(self._predict_each(x, i, False, None, time, drawing=True), rng)

    def _batch(self, mask: NDArray[np.bool_] | None) -> tuple[Solved, Indices]:
        """Return what predicts for some streams, each of which must be able to, and which.

        They answer the same rows, as the responses of one fit do.
        """
        if (ahead := self._at_next_row()) is not self:
            return ahead._batch(mask)
        if mask is None and (cached := self._conditioned()) is not None:
            return self._settings.cached(cached, "response"), np.arange(cached.data.count)
        data = self._data()
        streams = np.arange(data.count) if mask is None else np.flatnonzero(mask)
        return self._predictor(data.take(streams), streams), streams

    def _predictor(self, data: Triangles, streams: Indices) -> Solved:
        """Return what predicts from the data of some streams, or raise at one that cannot."""
        solved = self._settings.solve(data, "response")
        if self._settings.is_compiled and not solved.solution.ok.all():
            solved = predictor(self._settings, data, streams)
        for at in np.flatnonzero(~solved.solution.ok):
            self._posterior(streams[at], data.take(slice(at, at + 1)))
        return solved

    def _predict_rows(self, x: Any, noise: bool) -> Distribution:
        return self._batch(None)[0].predict(x, noise=noise)

    def _thompson_rows(
        self, x: Any, rng: np.random.Generator, mask: NDArray[np.bool_] | None
    ) -> Array:
        if not len(self):
            raise ValueError("the bank has no stream to draw from; give it one with add()")
        if mask is not None and not mask.any():
            raise ValueError(
                "active must offer at least one stream; with none, every draw would be -inf and "
                "argmax would choose a withdrawn one"
            )
        solved, streams = self._batch(mask)
        drawn = _draw_apart(_uncertain(solved, streams).predict(x, noise=False), rng)
        draws = np.full((*drawn.shape[:-1], len(streams if mask is None else mask)), -np.inf)
        draws[..., streams] = drawn
        return draws

    def _refuse_draw(self) -> NoReturn:
        raise heavy_tail_error("a draw")

    def __repr__(self) -> str:
        return f"StreamBank(k={len(self)}, {self._describe()})"


def _uncertain(solved: Solved, streams: Indices) -> Solved:
    """Return the solution of some streams, or raise if one is too certain to be drawn from."""
    if (exact := solved.solution.is_exact()).any():
        raise ImproperPosteriorError(
            f"stream {streams[exact.argmax()]} has seen no noise, so it would be certain of its "
            "mean and never explore; give the noise a prior, as in "
            "NormalInverseGamma(..., nu=2, s=2), or a known variance"
        )
    return solved


def _draw_apart(mean: Distribution, rng: np.random.Generator) -> Array:
    if np.isnan(mean.mean).any():
        raise ValueError("x has a missing value (NaN), so there is nothing to draw")
    return mean.sample_apart(1, rng)[0]
