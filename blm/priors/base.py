"""What all priors share: they are immutable values, and know how to meet statistics."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from blm._common.typing import Array
from blm._core import PriorRows
from blm._data.binding import y_or_data
from blm._data.names import Names
from blm._solvers.base import Solution
from blm._solvers.conjugate.solution import TriangularSolution, condition
from blm._solvers.wide.solution import solve_wide
from blm._stats import SufficientStats, WideStats

#: A description gives only the size of a parameter with more entries than this.
_MOST_SHOWN = 9
#: The priors that a saved file may name.
_KINDS: dict[str, type["Prior"]] = {}


@dataclass_transform(frozen_default=True)
class Prior:
    """The base of the priors. Each subclass is a frozen dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _last_rows: tuple[Any, PriorRows | None] = (None, None)
    _per_model: tuple[Any, ...] | None = None  # the arguments of `_with`, if it made this

    def __init_subclass__(cls, *, saved: bool = True) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        if saved and cls.__module__.startswith("blm."):
            _KINDS[cls.__name__] = cls

    def _check_range(self, stats: SufficientStats) -> None:
        """Raise if this prior needs a narrower range of units than the statistics do."""

    def _make_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        """Return the prior as rows for the core, or None if `_solve` has a way of its own."""
        return None

    def _rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        # Making the rows costs more than a small fit, and a prior mostly meets one shape.
        key, rows = self._last_rows
        if key != (p, names, intercept):
            rows = self._make_rows(p, names, intercept)
            self._set(_last_rows=((p, names, intercept), rows))
        return rows

    def _solve(self, stats: SufficientStats, intercept: bool, workers: int | None) -> Solution:
        """Return the posterior given ``stats``."""
        rows = self._rows(stats.p, stats._names, intercept)
        if rows is None:
            return self._solve_without_rows(stats, intercept, workers)
        if isinstance(stats, WideStats) and rows.directions is None:
            return solve_wide(rows, stats, workers)
        return condition(rows, stats, workers)

    def _solve_without_rows(
        self, stats: SufficientStats, intercept: bool, workers: int | None
    ) -> Solution:
        raise NotImplementedError

    def _solve_each(
        self, tuned: dict[str, Array], stats: SufficientStats, intercept: bool, workers: int | None
    ) -> TriangularSolution | None:
        """Return a batch's posteriors, each at its own ``tuned`` values, if one call can."""
        return None

    def _widened(self, factor: float) -> "Prior":
        """Return this prior, which is not tuned, with its covariance times ``factor``."""
        raise ValueError(f"{self!r} has no scale to vary; use a proper prior, such as Ridge()")

    def _notes(self, columns: Names) -> list[str]:
        """Return lines for the summary on what the data chose."""
        return []

    def _set(self, **fields: Any) -> None:
        """Store checked values, past the guard of the frozen class."""
        self.__dict__.update(fields)

    def _with(self, tuned: dict[str, Any]) -> Self:
        """Return a copy with tuned values filled in. A batch has an array of each."""
        if all(np.isscalar(value) for value in tuned.values()):
            return dataclasses.replace(self, **tuned)
        copy = object.__new__(type(self))
        copy._set(**(self._fields() | tuned), _per_model=(self, tuned))
        return copy

    def _fields(self) -> dict[str, Any]:
        """Return the arguments that would make this prior again."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return _as_dicts(fields)

    def _state(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, "fields": self._fields()}

    @staticmethod
    def _from_state(state: dict[str, Any]) -> "Prior":
        if state["kind"] not in _KINDS:
            raise ValueError(f"expected a prior that this version knows; got {state['kind']!r}")
        return _KINDS[state["kind"]](**state["fields"])

    def __reduce__(self) -> tuple[Any, ...]:
        if self._per_model is not None:
            return Prior._with, self._per_model
        return Prior._from_state, (self._state(),)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        theirs = other._fields()
        return all(_equal(value, theirs[name]) for name, value in self._fields().items())

    def __hash__(self) -> int:
        return hash((type(self), *(v for v in self._fields().values() if np.isscalar(v))))

    def __repr__(self) -> str:
        return self._describe(exact=True)

    def _describe(self, *, exact: bool = False) -> str:
        """Return the call that makes this prior, by default to the digits that a heading needs."""
        fields, shown = self._fields(), []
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
    if prior._per_model is not None:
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


def slope_rows(weights: Array, targets: Array, intercept: bool, **options: Any) -> PriorRows:
    """Return rows for the slopes, after one that leaves the intercept flat or fixes it at zero."""
    return PriorRows(
        np.concatenate(([0 if intercept else np.inf], weights)),
        np.concatenate(([0], targets)),
        intercept=intercept,
        **options,
    )


def _equal(first: Any, second: Any) -> bool:
    """Compare two arguments of a prior. NumPy 2.0 raises at text against a number."""
    return isinstance(first, str) == isinstance(second, str) and np.array_equal(first, second)
