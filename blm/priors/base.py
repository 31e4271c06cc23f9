"""What all priors share: they are immutable values that describe a belief, and solve nothing."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from blm._common.lazy import lazy
from blm._common.typing import Array
from blm._core import PriorRows
from blm._data.binding import y_or_data
from blm._data.names import Names
from blm._stats import SufficientStats
from blm.noise import GaussianNoise

#: A description gives only the size of a parameter with more entries than this.
_MOST_SHOWN = 9
#: The priors that a saved file may name.
_KINDS: dict[str, type["Prior"]] = {}
_UNKNOWN_NOISE = GaussianNoise()


class Root(NamedTuple):
    """The coefficients ``mean + basis @ z``, the intercept first, where z has the prior ``rows``.

    The first z multiplies the ones, and the others are called ``names``. ``diagonal`` is the prior
    without its correlations, which shows whether the data's units suit it.
    """

    mean: Array
    basis: Array
    rows: PriorRows
    names: Names
    diagonal: PriorRows


@dataclass_transform(frozen_default=True)
class Prior:
    """The base of the priors. Each subclass is made a frozen dataclass.

    A new Gaussian prior implements `as_rows`, and then works in `blm.fit`, streams and checks.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _last_rows: tuple[Any, PriorRows | None] = (None, None)
    _is_built_in: ClassVar[bool] = True
    _per_model: tuple[Any, ...] | None = None  # the arguments of `filled`, if it made this

    def __init_subclass__(cls, *, saved: bool = True) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        cls._is_built_in = cls.__module__.startswith("blm.")
        if saved and cls._is_built_in:
            _KINDS[cls.__name__] = cls

    @property
    def noise(self) -> GaussianNoise:
        """What is believed about the noise."""
        return _UNKNOWN_NOISE

    @property
    def is_averaged(self) -> bool:
        """Whether the evidence weighs values of its scale, to choose one or to average them."""
        return False

    @property
    def awaits_noise(self) -> bool:
        """Whether it is fixed in the coefficients' units, and conjugate only if σ² is given."""
        return False

    @property
    def covers_intercept(self) -> bool:
        """Whether its parameters have an entry for any intercept, before those of the slopes."""
        return False

    @property
    def has_raw_penalty(self) -> bool:
        """Whether one penalty serves all the slopes, whatever the units of their columns."""
        return False

    @property
    def is_set_by_row_count(self) -> bool:
        """Whether the number of rows fills in its scale, so that the evidence has no say."""
        return False

    @property
    def is_per_model(self) -> bool:
        """Whether this prior holds a tuned value for each model of a batch."""
        return self._per_model is not None

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        """Return the prior as rows of made-up data, or None if it is tuned or needs `as_root`.

        The model has ``p`` columns, perhaps with ``names``.
        """
        return None

    def as_root(self, p: int, names: Names | None, intercept: bool) -> Root:
        """Return a Gaussian prior whose covariance has no usable inverse."""
        raise NotImplementedError(f"{type(self).__name__} must implement as_rows")

    def rows_for(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        """Return `as_rows`, and remember it: making the rows costs more than a small fit."""
        key, rows = self._last_rows
        if key != (p, names, intercept):
            rows = self.as_rows(p, names, intercept)
            if not self._is_built_in:  # blm's own have checked their arguments already
                self._check_rows(rows, p)
            self._set(_last_rows=((p, names, intercept), rows))
        return rows

    def _check_rows(self, rows: Any, p: int) -> None:
        """Raise unless what a user's `as_rows` returned describes ``p`` slopes."""
        method = f"{type(self).__name__}.as_rows"
        if rows is None:
            if type(self).as_root is Prior.as_root:
                self.refuse_changed_noise()
        elif not isinstance(rows, PriorRows):
            raise TypeError(f"{method} must return self.slope_rows(...); got {type(rows).__name__}")
        elif rows.size != 1 + p:
            raise ValueError(f"{method} must cover all {p} slopes; got {rows.size - 1}")
        elif not ((rows.weights >= 0).all() and np.isfinite(rows.targets).all()):
            raise ValueError(f"{method} must give finite means, and precisions of zero or more")

    def refuse_changed_noise(self) -> None:
        """Raise if a subclass has changed `noise`, where the route to a fit would ignore that."""
        if self._is_built_in:
            return
        parent: Any = next(cls for cls in type(self).__mro__ if vars(cls).get("_is_built_in"))
        if parent is not Prior and self.noise != parent.noise.fget(self):
            raise ValueError(
                f"{type(self).__name__} changes the noise of {parent.__name__}, which works only "
                "in an exact fit with nothing tuned; fix the prior's scale and use blm.fit, or "
                "leave noise as it is"
            )

    def slope_rows(
        self, precisions: Array, means: Array, intercept: bool, **options: Any
    ) -> PriorRows:
        """Return rows for slopes βⱼ ~ N(meanⱼ, σ² / precisionⱼ), and for a flat intercept."""
        if np.ndim(precisions) != 1 or np.ndim(means) != 1 or len(precisions) != len(means):
            raise ValueError(
                "precisions and means must each have a number for every slope; "
                f"got shapes {np.shape(precisions)} and {np.shape(means)}"
            )
        return PriorRows(
            np.concatenate(([0 if intercept else np.inf], precisions)),
            np.concatenate(([0], means)),
            intercept=intercept,
            **vars(self.noise),
            **options,
        )

    def flat_terms(self, p: int, names: Names | None, intercept: bool) -> NDArray[np.bool_]:
        """Return whether the prior is flat for the intercept and for each slope, (1 + p,)."""
        rows = self.rows_for(p, names, intercept)
        return np.r_[intercept, np.zeros(p, bool)] if rows is None else rows.flat

    def widened(self, factor: float) -> "Prior":
        """Return this prior, which is not tuned, with its covariance times ``factor``."""
        return _Widened(self, factor)

    @lazy
    def response_means(self) -> Array | None:
        """The field ``mean``, if it has a column for each response."""
        mean = self.__dict__.get("mean")
        return mean if type(mean) is np.ndarray and mean.ndim == 2 and self._is_built_in else None

    def about(self, mean: Any) -> Self:
        """Return this prior with another ``mean``."""
        return type(self)(**(self.arguments() | {"mean": mean}))

    def notes(self, columns: Names) -> list[str]:
        """Return lines for the summary on what the data chose."""
        return []

    def _set(self, **fields: Any) -> None:
        """Store checked values, past the guard of the frozen class."""
        self.__dict__.update(fields)

    def filled(self, tuned: dict[str, Any]) -> Self:
        """Return a copy with tuned values filled in. A batch has an array of each."""
        if all(np.isscalar(value) for value in tuned.values()):
            return dataclasses.replace(self, **tuned)
        copy = object.__new__(type(self))
        copy._set(**(self.arguments() | tuned), _per_model=(self, tuned))
        return copy

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that would make this prior again."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return _as_dicts(fields)

    def state(self) -> dict[str, Any]:
        """Return the entries that `blm.save` writes. A user's class stands for itself."""
        name = type(self).__name__
        kind = name if _KINDS.get(name) is type(self) else type(self)
        return {"kind": kind, "fields": self.arguments()}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Prior":
        """Undo `state`."""
        kind = state["kind"] if isinstance(state["kind"], type) else _KINDS.get(state["kind"])
        if kind is None:
            raise ValueError(f"expected a prior that this version knows; got {state['kind']!r}")
        return kind(**state["fields"])

    def __reduce__(self) -> tuple[Any, ...]:
        if self._per_model is not None:
            return Prior.filled, self._per_model
        return Prior.from_state, (self.state(),)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        theirs = other.arguments()
        return all(_equal(value, theirs[name]) for name, value in self.arguments().items())

    def __hash__(self) -> int:
        return hash((type(self), *(v for v in self.arguments().values() if np.isscalar(v))))

    def __repr__(self) -> str:
        return self.describe(exact=True)

    def describe(self, *, exact: bool = False) -> str:
        """Return the call that makes this prior, by default to the digits that a heading needs."""
        fields, shown = self.arguments(), []
        for field in dataclasses.fields(self):
            value = fields[field.name] if exact else _rounded(fields[field.name])
            if isinstance(value, np.ndarray):
                text = (
                    repr(value.tolist()) if value.size <= _MOST_SHOWN else f"<array {value.shape}>"
                )
                shown.append(f"{field.name}={text}")
            elif isinstance(value, Mapping) and len(value) > _MOST_SHOWN:
                shown.append(f"{field.name}=<mapping of {len(value):,} names>")
            elif value != field.default:
                shown.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


class _Widened(Prior, saved=False):
    """A prior that is known only by its rows, with its covariance times ``factor``."""

    prior: Prior
    factor: float

    @property
    def noise(self) -> GaussianNoise:
        return self.prior.noise

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows:
        rows = self.prior.rows_for(p, names, intercept)
        if rows is None:
            raise NotImplementedError(f"{type(self.prior).__name__} must implement widened")
        return PriorRows(
            rows.weights / self.factor,
            rows.targets,
            intercept=rows.intercept,
            directions=rows.directions,
            standardize=rows.standardize,
            g=rows.g * self.factor if rows.zellner else None,
            g_per_row=rows.g_per_row * self.factor,
            **vars(self.noise),
        )

    def describe(self, *, exact: bool = False) -> str:
        return f"{self.prior.describe(exact=exact)}.widened({self.factor:g})"


def _as_dicts(value: Any) -> Any:
    return {k: _as_dicts(v) for k, v in value.items()} if isinstance(value, Mapping) else value


def _rounded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _rounded(entry) for name, entry in value.items()}
    if isinstance(value, np.ndarray) and value.size <= _MOST_SHOWN:
        return np.reshape([_rounded(entry) for entry in value.flat], value.shape)
    return float(f"{value:.6g}") if isinstance(value, float) else value


def check_prior(prior: Any) -> Prior:
    """Return ``prior`` if it is one."""
    if isinstance(prior, type) and issubclass(prior, Prior):
        raise TypeError(f"prior must be an instance, as in {prior.__name__}(...); got the class")
    if not isinstance(prior, Prior):
        raise TypeError(
            f"prior must be a blm prior, such as blm.Flat() or blm.Ridge(); "
            f"got {type(prior).__name__}"
        )
    if prior.is_per_model:
        raise ValueError(
            "this prior holds a tuned value for each model of a batch; use post[i].prior for one"
        )
    return prior


def y_and_prior(
    X: Any, y: Any, prior: Any, default: Prior | None = None, data: Any = None
) -> tuple[Any, Any]:
    """Return a verb's ``y`` and ``prior``. Where no y is needed, the prior may take its place."""
    if (
        isinstance(y, Prior)
        and prior is default
        and (data is not None or isinstance(X, SufficientStats))
    ):
        y, prior = None, y
    return y if data is None else y_or_data(X, y, data), prior


def _equal(first: Any, second: Any) -> bool:
    """Compare two arguments of a prior. NumPy 2.0 raises at text against a number."""
    return isinstance(first, str) == isinstance(second, str) and np.array_equal(first, second)
