"""What streams and banks share: their settings, their state and their snapshots."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from blm._backend.memory import check_memory
from blm._common.arguments import flag, real_number, whole_number
from blm._common.versions import since
from blm._core import (
    LEDGER_EXTRAS,
    Conditioned,
    Learners,
    PriorRows,
    RandomWalk,
    StreamCore,
    TimeKind,
    Times,
    Triangles,
    erase_quiet_columns,
    from_fields,
    new_state,
)
from blm._data.batch import SINGLE, Batch
from blm._data.data import Data
from blm._data.first_rows import needs_fit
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
from blm._stats.triangles import footprint, separate
from blm.distributions import Normal, StudentT
from blm.errors import ImproperPosteriorError
from blm.noise import HeavyTailed, StreamNoise, check_noise
from blm.online.drift import Drift
from blm.online.times import Duration, is_dated, mixed_kinds, read_duration, read_instant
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
        if self.noise is None and self.noise_half_life is None:
            return None
        own = None if self.noise_half_life is None else data.own_noise
        return StreamNoise(self.noise.df if self.noise else None, own)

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


def _timing_keywords(state: dict[str, Any]) -> dict[str, Any]:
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


class Online(Learners):
    """Saving and copying, for the subclasses of the core's streams."""

    _settings: Settings

    @classmethod
    def after(cls, solved: Solved, forget: float, **options: Any) -> Self:
        """Return what carries on from a fit, with a stream for each model."""
        stats, self = solved.stats, cls.__new__(cls)
        schema, prior = _carried_schema(stats.schema), _carried_prior(solved)
        self._settings = Settings.checked(schema, prior, solved.intercept, forget, None, **options)
        data = separate(stats.form.triangles)
        state = new_state(data.count, stats.p, None, data)
        if drift := self._settings.drift:
            state[0].merge(drift.starts(data.count), np.arange(data.count))
        self._settings.start(self, data.count, state)
        self._inherit_noise(range(data.count))
        return self

    def state(self) -> dict[str, Any]:
        """Return the entries that `blm.save` writes."""
        settings, (data, ledgers, rings) = self._settings, self._copy_state()
        empty = data.count == 0
        if empty:  # arrays with no entries could claim any shape, so save one blank stream
            data, ledgers, rings = settings.new_state(1)
        extras = slice(*LEDGER_EXTRAS)
        if timing := settings.timing_state():
            timing |= {"kind": int(self._time_kind), "ledgers": ledgers[:, extras].copy()}
        if settings.span and rings is not None:
            rings = _held_rows(rings, ledgers)
        return {
            "triangles": data.fields(),
            **settings.schema.state(),
            "prior": settings.given_prior.state(),
            "intercept": settings.intercept,
            "forget": settings.forget,
            "ledgers": np.delete(ledgers, extras, axis=1),
            "rings": rings,
            "empty": empty,
        } | ({"clock": since(5, timing)} if timing else {})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `state`, or raise if its entries do not agree."""
        data, rings = from_fields(state["triangles"]), state["rings"]
        empty = flag(state["empty"], "empty")
        if data.count == 0 or (issubclass(cls, StreamCore) and (empty or data.count > 1)):
            raise ValueError(f"expected a triangle for each stream; got {data.count}")
        clock = state.get("clock")
        keywords = {} if clock is None else _timing_keywords(clock)
        width = data.p + (5 if keywords.get("timed") else 3)
        if rings is not None:
            rings = np.array(rings, np.float64, order="C")
            if rings.ndim != 3 or rings.shape[::2] != (data.count, width):
                raise ValueError(f"expected a ring of rows for each stream; got {rings.shape}")
            if not np.isfinite(rings).all() or (rings[..., data.p + 1 : data.p + 3] < 0).any():
                raise ValueError("expected finite rows in the window, with no negative weight")
        settings = Settings.checked(
            Schema.from_state(state, data.p, 1).with_batch(SINGLE),
            Prior.from_state(state["prior"]),
            state["intercept"],
            state["forget"],
            **{"window": None if rings is None else rings.shape[1]} | keywords,
        )
        if (rings is None) != (settings.window is None and settings.span is None):
            raise ValueError("expected a ring of rows for a window, and none otherwise")
        self = cls.__new__(cls)
        self._settings = settings
        ledgers, (first, last) = np.array(state["ledgers"], np.float64, ndmin=2), LEDGER_EXTRAS
        extras = np.zeros((data.count, last - first)) if clock is None else clock["ledgers"]
        ledgers = np.ascontiguousarray(np.hstack([ledgers[:, :first], extras, ledgers[:, first:]]))
        kind = TimeKind.ANY if clock is None else TimeKind(clock["kind"])
        if empty:
            settings.start(self, 0)
        else:
            settings.start(self, data.count, (data, ledgers, rings), kind)
        return self

    def _take_back(self, data: Data, refused: int | None) -> None:
        """Finish a removal, given what the core made of it."""
        if refused is None:
            data.reject("")
        if refused >= 0:
            raise ValueError(
                f"cannot remove row {refused}: either the stream does not hold it, or it so "
                "outweighs the other rows that their digits would be lost. Nothing was removed; "
                "refit without it, or use window="
            )
        self._remember_columns(data)

    def _copy(self, settings: Settings | None = None, streams: Any = None) -> Self:
        """Return all the streams, or some, in memory of their own, perhaps with other settings."""
        copied = type(self).__new__(type(self))
        copied._settings, state = settings or self._settings, self._copy_state(streams)
        copied._settings.start(copied, state[0].count, state, self._time_kind)
        return copied

    def _aged_to(self, times: Times, streams: Any = None) -> Self:
        """Return a copy in which some streams, or all, have moved on to some rows' one time."""
        copied = self._copy()
        if len(times.pairs):
            if (times.pairs != times.pairs[0]).any():
                raise ValueError("time must be the same for all the rows; predict them in turn")
            copied._advance(times, streams)
        return copied

    def _at_next_row(self) -> Self:
        """Return the streams as their next rows will find them: without times, a step further."""
        if self._settings.timed or not self._settings.drift:
            return self
        copied = self._copy()
        copied._take_step()
        copied._settings = dataclasses.replace(self._settings, drift=None)
        return copied

    _read_instant = staticmethod(read_instant)

    def _refuse_kind(self, kind: int) -> NoReturn:
        raise mixed_kinds("time", self._time_kind, kind)

    def _remember_columns(self, data: Data) -> None:
        """Keep the columns that a call was the first to name, once that call has succeeded."""
        schema = self._settings.schema.remembering(data.labels.sources)
        if schema is not self._settings.schema:
            self._settings = dataclasses.replace(self._settings, schema=schema)
            self.reads_weights = "weights" in schema.sources
            self.reads_counts = "counts" in schema.sources

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.state(),)

    def _describe(self) -> str:
        settings = self._settings
        named = {
            "window": settings.window or settings.span,
            "half_life": settings.half_life,
            "noise_half_life": settings.noise_half_life,
            "noise": settings.noise,
            "drift": settings.drift and settings.drift.values.tolist(),
        }
        return (
            f"p={settings.p}, prior={settings.given_prior!r}"
            + ", intercept=False" * (not settings.intercept)
            + f", forget={settings.forget}" * (settings.forget < 1)
            + "".join(f", {name}={value!r}" for name, value in named.items() if value is not None)
            + ", timed=True" * settings.timed
        )


def _carried_schema(schema: Schema) -> Schema:
    """Return the columns of a fit as those of its streams."""
    if formula := schema.formula:
        if formula.has_effects:
            raise needs_fit(formula.text)
        if formula.reads_other_rows and schema.model_axes:
            raise ValueError(
                f"a bank cannot carry on from {formula.text!r}, which would read other streams' "
                "rows; compute such columns beforehand"
            )
    return schema.with_batch(SINGLE)


def _carried_prior(solved: Solved) -> Prior:
    """Return the one prior of a fit's streams. One that groups learnt together stays as it is."""
    if solved.prior.response_means is not None:
        raise ValueError(
            "a bank has one prior, but this fit has a prior mean for each response; "
            "make a stream of each, as in post[i].stream()"
        )
    return solved.tuned_prior() if isinstance(solved.prior, Pooled) else solved.prior


def _held_rows(rings: Any, ledgers: Any) -> Any:
    """Return windows of time without their spare room, or any trace of the rows that have left."""
    seen, gone = ledgers[:, :1], ledgers[:, LEDGER_EXTRAS[0] + 3, None]
    places = np.arange(max(int(seen.max()), 1))
    return np.where(((gone <= places) & (places < seen))[..., None], rings[:, : len(places)], 0.0)


def fading_factor(factor: Any) -> float:
    """Return the argument of ``decay``."""
    number = real_number(factor, "factor")
    if not 0 <= number <= 1:
        raise ValueError(f"factor must lie between 0, which forgets all, and 1; got {number}")
    return number
