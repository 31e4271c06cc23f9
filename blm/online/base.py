"""What streams and banks share: saving, copying and carrying on from a fit."""

import dataclasses
from typing import Any, NoReturn, Self

import numpy as np

from blm._common.arguments import flag, real_number
from blm._common.versions import since
from blm._core import (
    LEDGER_EXTRAS,
    Learners,
    StreamCore,
    TimeKind,
    Times,
    from_fields,
    new_state,
)
from blm._data.batch import SINGLE
from blm._data.data import Data
from blm._data.first_rows import needs_fit
from blm._data.schema import Schema
from blm._solvers.solved import Solved
from blm._stats.triangles import separate
from blm.online.settings import Settings, timing_keywords
from blm.online.times import mixed_kinds, read_instant
from blm.priors import Pooled
from blm.priors.base import Prior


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
        keywords = {} if clock is None else timing_keywords(clock)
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
