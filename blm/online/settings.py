"""The model of a stream or a bank, and how it forgets."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from blm._backend.memory import check_memory
from blm._common.arguments import flag, real_number, whole_number
from blm._core import (
    Conditioned,
    Learners,
    PriorRows,
    RandomWalk,
    TimeKind,
    Times,
    Triangles,
    erase_quiet_columns,
    new_state,
)
from blm._data.batch import Batch
from blm._data.data import Data
from blm._data.names import (
    Names,
    column_spec,
    default_names,
)
from blm._data.schema import Schema
from blm._solvers.conjugate.solution import TriangularSolution
from blm._solvers.solve import check_range
from blm._solvers.solved import Solved
from blm._stats import SufficientStats
from blm._stats.forms import TriangleForm
from blm._stats.triangles import footprint
from blm.distributions import Normal, StudentT
from blm.errors import ImproperPosteriorError
from blm.noise import HeavyTailed, StreamNoise, check_noise
from blm.online.drift import Drift
from blm.online.times import Duration, is_dated, read_duration
from blm.online.timing import new_clock, split_off_times, times_of_rows
from blm.priors import Pooled
from blm.priors.base import Prior, check_prior

#: The rows that a window of time has room for at first.
_FIRST_ROOM = 16
_DURATIONS = ("span", "half_life", "noise_half_life")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The model of a stream and how it forgets. Build it with `checked`."""

    schema: Schema
    prior: Prior
    intercept: bool
    forget: float
    window: int | None  # in rows
    timed: bool = False
    span: Duration | None = None  # a window in time
    half_life: Duration | None = None  # in time; one in rows becomes `forget`
    noise_half_life: Duration | None = None  # in time if there are times, and otherwise in rows
    noise: HeavyTailed | None = None
    drift: Drift | None = None  # with it, `prior` is only what its triangles leave to be added

    @classmethod
    def checked(
        cls,
        p: int | Sequence[str] | Schema,
        prior: Any,
        intercept: Any,
        forget: Any,
        window: Any,
        *,
        half_life: Any = None,
        noise_half_life: Any = None,
        noise: Any = None,
        drift: Any = None,
        timed: Any = False,
    ) -> Self:
        """Return the settings that users' arguments stand for."""
        forget = real_number(forget, "forget")
        if not 0 < forget <= 1:
            raise ValueError(
                f"forget must be over 0 and at most 1, which forgets nothing; got {forget}"
            )
        lengths = {"window": window, "half_life": half_life, "noise_half_life": noise_half_life}
        dated = {name: is_dated(value) for name, value in lengths.items() if value is not None}
        if len(set(dated.values())) > 1:
            raise TypeError(
                f"{' and '.join(dated)} must all be durations, for dates, or all be plain numbers"
            )
        timed, span = flag(timed, "timed") or any(dated.values()), None
        if window is not None and timed:
            window, span = None, read_duration(window, "window")
        elif window is not None:
            window = whole_number(window, "window", 1)
        if half_life is not None:
            if forget < 1:
                raise ValueError("give forget or half_life, not both")
            half_life = read_duration(half_life, "half_life")
            if not timed:
                forget, half_life = max(0.5 ** (1 / half_life.length), math.ulp(0)), None
        if noise_half_life is not None:
            noise_half_life = read_duration(noise_half_life, "noise_half_life")
        noise = check_noise(noise, "a stream", HeavyTailed)
        if isinstance(prior, Pooled):
            raise TypeError(
                "prior Pooled is learnt from all the groups at once, so it cannot go row by row; "
                "use post = blm.fit(X, y, blm.Pooled(), groups=...), and pass post.prior here"
            )
        schema = p if isinstance(p, Schema) else Schema(*column_spec(p))
        intercept = schema.settle_intercept(flag(intercept, "intercept"))
        settings = cls(
            schema,
            check_prior(prior),
            intercept,
            forget,
            window,
            timed,
            span,
            half_life,
            noise_half_life,
            noise,
        )
        settings._check_noise()
        return settings if drift is None else settings.drifting(drift)

    def drifting(self, drift: Any) -> Self:
        """Return these settings, which have no drift, with a user's."""
        if self.forget < 1 or self.window or self.span or self.half_life:
            raise ValueError(
                "drift cannot be used with window, forget or half_life, since it already loosens "
                "the hold of old rows; choose one. For σ² alone there is noise_half_life"
            )
        own_noise = self.noise_half_life is not None
        walk = Drift.checked(drift, self.prior, self.schema, self.intercept, own_noise)
        return dataclasses.replace(self, prior=walk.rest, drift=walk)

    @property
    def given_prior(self) -> Prior:
        """The prior as the user gave it."""
        return self.drift.prior if self.drift else self.prior

    def _check_noise(self) -> None:
        if self.noise is None and self.noise_half_life is None:
            return
        if self.noise and self.noise.df is None:
            raise ValueError("a stream cannot learn df; give a number, as in HeavyTailed(4)")
        if not self.is_compiled:
            raise ValueError(
                f"{'HeavyTailed' if self.noise else 'noise_half_life'} scores each row by its "
                "forecast, so it needs a fixed prior with an invertible covariance, such as Flat, "
                f"NormalInverseGamma or Ridge(penalty); got {self.prior!r}"
            )
        if self.noise_half_life and self.prior.noise.is_known:
            raise ValueError("noise_half_life needs an unknown σ², but the prior gives noise_var")

    @property
    def p(self) -> int:
        """The number of columns."""
        return self.schema.p

    @property
    def names(self) -> Names | None:
        """Their names, if they have any."""
        return self.schema.names

    @property
    def is_compiled(self) -> bool:
        """Whether the core can apply the prior."""
        return self.prior.rows_for(self.p, self.names, self.intercept) is not None

    @property
    def rows(self) -> PriorRows | None:
        """The prior as the core applies it, or None if it cannot."""
        rows = self.prior.rows_for(self.p, self.names, self.intercept)
        noise = self.noise_of(Triangles(0, 0, 1))
        return noise.applied_to(rows) if rows and noise else rows

    def noise_of(self, data: Triangles) -> StreamNoise | None:
        """Return the noise of a snapshot of some streams' data."""
        if not (self.noise or self.noise_half_life or self.drift):
            return None
        own = None if self.noise_half_life is None else data.own_noise
        walked_from = self.drift.prior_state if self.drift else None
        return StreamNoise(self.noise.df if self.noise else None, own, walked_from)

    def new_state(self, count: int) -> Any:
        """Return the state of ``count`` streams that hold nothing."""
        start = self.drift.starts(count) if self.drift else None
        return new_state(
            count, self.p, _FIRST_ROOM if self.span else self.window, start, self.timed
        )

    def start(
        self, learners: Learners, count: int, state: Any = None, kind: int = TimeKind.ANY
    ) -> None:
        """Set up ``count`` streams: new ones, or those of ``state`` with times of that ``kind``."""
        each = footprint(self.p) + (self.window or 0) * (self.p + 3)
        check_memory(count * each, "the streams", "use fewer columns or a shorter window")
        learners._start(
            state or self.new_state(count),
            self.rows,
            self.forget,
            self._keys(),
            Normal,
            StudentT,
            self.schema.sources,
            new_clock(self.timed, self.span, self.half_life, self.noise_half_life, kind),
            (self.noise and self.noise.df) or math.inf,
            RandomWalk(self.drift.variances, self.drift.start) if self.drift else None,
        )

    def _keys(self) -> tuple[Any, ...] | None:
        """Return the keys by which the core reads a row, or None if a formula must see it."""
        formula = self.schema.formula
        if formula and formula.makes_columns:
            return None
        if formula and formula.computes_response:
            return (object(),) * self.p
        return tuple(self.names or default_names(self.p))

    def data(self, x: Any, y: Any, weight: Any, count: Any, missing: str = "raise") -> Data:
        """Return the arguments of an update as rows."""
        data = self.schema.read_more(x, y, weight, count, missing=missing)
        if data.y.ndim > 1:
            raise ValueError(f"y must be a number or have shape (m,); got shape {np.shape(y)}")
        return data

    def events(
        self, x: Any, y: Any, weight: Any, count: Any, time: Any, missing: str
    ) -> tuple[Data, Times | None]:
        """Return the arguments of an update as rows, and their times if the stream takes them."""
        if time is None and self.timed:
            raise TypeError("the stream is timed, so each row needs its time; pass time=")
        x, time = self.split_off_time(x, time)
        data = self.data(x, y, weight, count, missing)
        return data, None if time is None else times_of_rows(time, "time", data.n, data.labels.rows)

    def split_off_time(self, x: Any, time: Any) -> tuple[Any, Any]:
        """Return rows and their times, which may have been one of their columns."""
        if time is not None and not self.timed:
            raise TypeError(
                "time= needs a stream made with timed=True, or with a duration such as "
                'half_life="30D"; this one counts rows'
            )
        return split_off_times(x, time, "time", self.names)

    def stats(self, data: Triangles, kind: str = "single") -> SufficientStats:
        """Return the statistics of ``data``, a copy, unless the prior cannot take their units.

        ``kind`` is that of their `Batch`.
        """
        schema = (
            self.schema if kind == "single" else self.schema.with_batch(Batch(kind, data.count))
        )
        stats = SufficientStats(TriangleForm(data), schema)
        try:
            check_range(stats, self.prior)
        except ValueError:  # a column that is being forgotten passes through all units
            erase_quiet_columns(data)
            check_range(stats, self.prior)
        return stats

    def solve(self, data: Triangles, kind: str = "single", workers: int | None = None) -> Solved:
        """Return the solution of one stream, or raise; or of a batch, with NaN for failures."""
        try:
            stats, noise = self.stats(data, kind), self.noise_of(data)
            return Solved(stats, self.prior, self.intercept, workers, None, noise)
        except ImproperPosteriorError as error:
            raise ImproperPosteriorError(f"{error}{self.why_never_proper()}") from None

    def cached(self, conditioned: Conditioned, kind: str = "single") -> Solved:
        """Return the same, where the core has already conditioned the data."""
        stats, solution = self.stats(conditioned.data, kind), TriangularSolution(conditioned)
        noise = self.noise_of(conditioned.data)
        return Solved(stats, self.prior, self.intercept, None, solution, noise)

    def why_never_proper(self) -> str:
        """Return a sentence to add to a message if rows of count 1 can never be enough."""
        rows = self.prior.rows_for(self.p, self.names, self.intercept)
        if rows is None or rows.noise_var or self.noise_half_life:
            return ""
        needed = rows.flat_count - rows.nu
        if self.forget < 1 and 1 / (1 - self.forget) <= needed * (1 + 1e-12):
            return (
                f". With forget={self.forget:g} it will never be proper: the rows count for under "
                f"1/(1 - forget) = {1 / (1 - self.forget):.4g}, which must be over {needed:g}"
            )
        if self.window is not None and self.window <= needed:
            return (
                f". With window={self.window} it will never be proper; it must be over {needed:g}"
            )
        return ""

    def timing_state(self) -> dict[str, Any]:
        """Return the entries for times and noise that `blm.save` writes: none, without those."""
        if not (self.timed or self.noise or self.noise_half_life or self.drift):
            return {}
        durations = {name: (value := getattr(self, name)) and list(value) for name in _DURATIONS}
        drift = {"drift": self.drift.values} if self.drift else {}
        return {"timed": self.timed, **durations, "tails": self.noise and self.noise.df, **drift}


def timing_keywords(state: dict[str, Any]) -> dict[str, Any]:
    """Undo `Settings.timing_state`, as keywords of `Settings.checked`."""
    span, half_life, noise_half_life = (
        None if state[name] is None else Duration.of(*state[name]) for name in _DURATIONS
    )
    return {
        "timed": state["timed"],
        "half_life": half_life,
        "noise_half_life": noise_half_life,
        "drift": state.get("drift"),
        "noise": None if state["tails"] is None else HeavyTailed(state["tails"]),
    } | ({"window": span} if state["timed"] else {})
