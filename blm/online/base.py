"""What streams and banks share: their settings, their state and their snapshots."""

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
    StreamCore,
    Triangles,
    erase_quiet_columns,
    from_fields,
    new_state,
)
from blm._data.batch import SINGLE, Batch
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
from blm.noise import HeavyTailed, check_noise
from blm.online.times import Duration, is_dated, read_duration
from blm.priors import Pooled
from blm.priors.base import Prior, check_prior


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
    drift: Any = None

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
        return cls(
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
            drift,
        )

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

    def start(self, learners: Learners, count: int, state: Any = None) -> None:
        """Set up ``count`` streams: new ones, or those of ``state``."""
        each = footprint(self.p) + (self.window or 0) * (self.p + 3)
        check_memory(count * each, "the streams", "use fewer columns or a shorter window")
        learners._start(
            state or new_state(count, self.p, self.window),
            self.prior.rows_for(self.p, self.names, self.intercept),
            self.forget,
            self._keys(),
            Normal,
            StudentT,
            self.schema.sources,
        )

    def _keys(self) -> tuple[Any, ...] | None:
        """Return the keys by which the core reads a row, or None if a formula must see it."""
        formula = self.schema.formula
        if formula and formula.makes_columns:
            return None
        if formula and formula.computes_response:
            return (object(),) * self.p
        return tuple(self.names or default_names(self.p))

    def data(self, x: Any, y: Any, weight: Any, count: Any) -> Data:
        """Return the arguments of an update as rows."""
        data = self.schema.read_more(x, y, weight, count)
        if data.y.ndim > 1:
            raise ValueError(f"y must be a number or have shape (m,); got shape {np.shape(y)}")
        return data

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
            return Solved(self.stats(data, kind), self.prior, self.intercept, workers)
        except ImproperPosteriorError as error:
            raise ImproperPosteriorError(f"{error}{self.why_never_proper()}") from None

    def cached(self, conditioned: Conditioned, kind: str = "single") -> Solved:
        """Return the same, where the core has already conditioned the data."""
        stats, solution = self.stats(conditioned.data, kind), TriangularSolution(conditioned)
        return Solved(stats, self.prior, self.intercept, None, solution)

    def why_never_proper(self) -> str:
        """Return a sentence to add to a message if rows of count 1 can never be enough."""
        rows = self.prior.rows_for(self.p, self.names, self.intercept)
        needed = 0 if rows is None or rows.noise_var else rows.flat_count - rows.nu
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


class Online(Learners):
    """Saving and copying, for the subclasses of the core's streams."""

    _settings: Settings

    def state(self) -> dict[str, Any]:
        """Return the entries that `blm.save` writes."""
        settings, (data, ledgers, rings) = self._settings, self._copy_state()
        empty = data.count == 0
        if empty:  # arrays with no entries could claim any shape, so save one blank stream
            data, ledgers, rings = new_state(1, settings.p, settings.window)
        return {
            "triangles": data.fields(),
            **settings.schema.state(),
            "prior": settings.prior.state(),
            "intercept": settings.intercept,
            "forget": settings.forget,
            "ledgers": ledgers,
            "rings": rings,
            "empty": empty,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `state`, or raise if its entries do not agree."""
        data, rings = from_fields(state["triangles"]), state["rings"]
        empty = flag(state["empty"], "empty")
        if data.count == 0 or (issubclass(cls, StreamCore) and (empty or data.count > 1)):
            raise ValueError(f"expected a triangle for each stream; got {data.count}")
        if rings is not None:
            rings = np.array(rings, np.float64, order="C")
            if rings.ndim != 3 or rings.shape[::2] != (data.count, data.p + 3):
                raise ValueError(f"expected a ring of rows for each stream; got {rings.shape}")
            if not np.isfinite(rings).all() or (rings[..., -2:] < 0).any():
                raise ValueError("expected finite rows in the window, with no negative weight")
        settings = Settings.checked(
            Schema.from_state(state, data.p, 1).with_batch(SINGLE),
            Prior.from_state(state["prior"]),
            state["intercept"],
            state["forget"],
            None if rings is None else rings.shape[1],
        )
        self = cls.__new__(cls)
        self._settings = settings
        ledgers = np.array(state["ledgers"], np.float64, order="C")
        if empty:
            settings.start(self, 0)
        else:
            settings.start(self, data.count, (data, ledgers, rings))
        return self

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
        return (
            f"p={settings.p}, prior={settings.prior!r}"
            + ", intercept=False" * (not settings.intercept)
            + f", forget={settings.forget}" * (settings.forget < 1)
            + f", window={settings.window}" * (settings.window is not None)
        )


def fading_factor(factor: Any) -> float:
    """Return the argument of ``decay``."""
    number = real_number(factor, "factor")
    if not 0 <= number <= 1:
        raise ValueError(f"factor must lie between 0, which forgets all, and 1; got {number}")
    return number
