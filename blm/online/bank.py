"""Many streams side by side: the arms of a bandit."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from blm._common.arguments import position_in, whole_number
from blm._common.typing import Array, Indices
from blm._core import BankCore, Triangles
from blm._data.binding import index_of, shared_index
from blm._solvers.solved import Solved
from blm.distributions import Distribution
from blm.distributions.base import heavy_tail_error
from blm.errors import BadIndexError, ImproperPosteriorError
from blm.noise import HeavyTailed
from blm.online.base import Online, Settings, fading_factor
from blm.online.determined import predictor
from blm.online.times import read_times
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

    def predict(
        self, x: Any, noise: bool = True, weights: Any = None, *, time: Any = None
    ) -> Distribution:
        """Return each stream's distribution of the response: shape (k,), or (m, k) for m rows.

        It raises if a stream's rows do not determine its prediction. ``noise`` and ``weights`` are
        those of `Posterior.predict`. With ``time``, a copy of each stream is aged to that time.
        """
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
        outside = (indices < 0) | (indices >= len(self))
        if outside.any():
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

    def _update_rows(
        self, i: Any, x: Any, y: Any, weight: Any, count: Any, time: Any, missing: str
    ) -> None:
        streams = self._indices(i, "i")
        data, times = self._settings.events(x, y, weight, count, time, missing)
        shared_index({"x": data.labels.rows, "i": index_of(i)})
        if streams.ndim and len(streams) != data.n:
            raise ValueError(
                f"i must be one index, or one for each of the {data.n} rows; got {len(streams)}"
            )
        if not self._learn_rows(data.rows(), np.broadcast_to(streams, data.n).copy(), times):
            data.reject()
        self._remember_columns(data)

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
        data = data.take(streams)
        solved = self._settings.solve(data, "response")
        if self._settings.is_compiled and not solved.solution.ok.all():
            solved = predictor(self._settings, data, streams)
        for at in np.flatnonzero(~solved.solution.ok):
            self._posterior(streams[at], data.take(slice(at, at + 1)))
        return solved, streams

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
        if (exact := solved.solution.is_exact()).any():
            _refuse_certainty(streams[exact.argmax()])
        mean = solved.predict(x, noise=False)
        if np.isnan(mean.mean).any():
            raise ValueError("x has a missing value (NaN), so there is nothing to draw")
        draws = np.full((*mean.mean.shape[:-1], len(streams if mask is None else mask)), -np.inf)
        draws[..., streams] = mean.sample_apart(1, rng)[0]
        return draws

    def _refuse_draw(self) -> NoReturn:
        raise heavy_tail_error("a draw")

    def __repr__(self) -> str:
        return f"StreamBank(k={len(self)}, {self._describe()})"


def _refuse_certainty(stream: int) -> NoReturn:
    raise ImproperPosteriorError(
        f"stream {stream} has seen no noise, so it would be certain of its mean and never explore; "
        "give the noise a prior, as in NormalInverseGamma(..., nu=2, s=2), or a known variance"
    )
