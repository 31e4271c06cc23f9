"""What every distribution offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np

from blm._backend.memory import check_memory
from blm._backend.range import beyond_range, in_range
from blm._backend.threads import in_threads
from blm._common.arguments import real_number, whole_numbers
from blm._common.extras import require
from blm._common.typing import Array, Indices, Seed, Size, Values
from blm._common.warn import warn
from blm._core import generator_for, is_readable
from blm._data.arrays import real_array
from blm._data.axes import ROWS, Axes, aligned, observations, one_for_each_row, table_index
from blm._data.indexing import pick
from blm.distributions.parts import PartJoint, take

#: A smaller probability has lost digits, or soon will, so its logarithm is found directly.
FAR_TAIL = 1e-280


class Joint(Protocol):
    """How the elements of a distribution depend on each other."""

    def cov(self) -> Array: ...
    def draw(self, count: int, rng: np.random.Generator) -> Array: ...


class Distribution(ABC):
    """An array of random values.

    `cov` and `sample` treat the elements jointly. All else is element by element, and
    arguments broadcast against `mean`. Those with labels, such as a frame, are matched by them.
    """

    __slots__ = ("_axes", "_caveat")
    # None where the elements are independent. A function makes it when it is needed.
    _joint: Joint | Callable[[], Joint] | None = None

    @property
    @abstractmethod
    def mean(self) -> Values:
        """The mean."""

    @property
    @abstractmethod
    def var(self) -> Values:
        """The variance."""

    @property
    def std(self) -> Values:
        """The standard deviation."""
        return np.sqrt(self.var)

    @property
    def cov(self) -> Values:
        """The covariance matrix of each model's elements."""
        var = self.var  # which raises if it is out of range
        if (joint := self.dependence()) is not None:
            return joint.cov()
        if np.ndim(var) == 0:
            return var
        check_memory(var.size * var.shape[-1], "the covariance matrix", "read var instead")
        return np.where(np.eye(var.shape[-1], dtype=bool), var[..., None], 0)

    def interval(self, level: float = 0.95) -> tuple[Values, Values]:
        """Return the bounds (lower, upper) that leave ``(1 - level) / 2`` in each tail."""
        return self._interval((1 - interval_level(level)) / 2)

    def quantile(self, u: Any) -> Values:
        """Return the value below which lies probability ``u``."""
        u = self._argument(u, "u", observed=False)
        outside = ~((u >= 0) & (u <= 1))
        if outside.any():
            raise ValueError(f"u must be a probability, from 0 to 1; got {u[outside][0]}")
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self._quantile(u)[()]

    def cdf(self, v: Any) -> Values:
        """Return the probability of ``v`` or less."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self._cdf(self._argument(v, "v"))[()]

    def sf(self, v: Any) -> Values:
        """Return the probability of more than ``v``, with its digits even where it is tiny."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self._sf(self._argument(v, "v"))[()]

    def logsf(self, v: Any) -> Values:
        """Return the logarithm of `sf`, even where that is too small to hold."""
        v = self._argument(v, "v")
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            above = self._sf(v)
            logs = np.log(above)
            if (most := above > 0.5).any():
                logs = np.where(most, np.log1p(-self._cdf(v)), logs)
            if (far := (above < FAR_TAIL) & (v < np.inf)).any():
                logs = np.where(far, self._far_logsf(v), logs)
        return logs[()]

    def logpdf(self, v: Any) -> Values:
        """Return the log density at ``v``. Where all the mass is at one point, it is infinite."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self._logpdf(self._argument(v, "v"))[()]

    def sample(self, size: Size = None, *, rng: Seed = None) -> Values:
        """Return joint draws, with the axes of ``size`` first."""
        if caveat := getattr(self, "_caveat", None):
            warn(caveat, UserWarning)
        each = np.shape(self.mean)
        shape = draw_shape(size, math.prod(each))
        draw = self._draw if (joint := self.dependence()) is None else joint.draw
        with in_range("the draws"):
            draws = draw(math.prod(shape), generator_for(rng))
        return draws.reshape(shape + each)[()]

    def to_pandas(self, level: float = 0.95) -> Any:
        """Return the columns ``mean``, ``std``, ``lower`` and ``upper``, with a row an element."""
        sizes = zip(self.axes, np.shape(self.mean), strict=True)
        index = table_index((axis.kind, axis.keys(size)) for axis, size in sizes)
        columns = {name: np.ravel(values) for name, values in table_columns(self, level).items()}
        return require("pandas", "pandas").DataFrame(columns, index)

    def __getitem__(self, key: Any) -> "Distribution":
        """Return the joint distribution of some elements, by their labels or as NumPy would.

        An integer is always a position. A label alone is looked for on each axis, from the last.
        """
        positions, axes = pick(key, self.axes, np.shape(self.mean))
        return self._take(positions, PartJoint(self, positions, axes)).labelled(axes)

    __iter__ = None  # or else Python would iterate by indexing

    def _take(self, positions: Indices, joint: Joint) -> "Distribution":
        """Return the elements at flat positions. A subclass may do so without reading the rest."""
        return Part(self, positions, joint)

    def dependence(self) -> Joint | None:
        """Return how the elements depend on each other, or None if they do not."""
        return self._joint() if callable(self._joint) else self._joint

    def sample_apart(self, count: int, rng: np.random.Generator) -> Array:
        """Return ``count`` draws in which each element is drawn on its own."""
        with in_range("the draws"):
            return self._draw(count, rng)

    def cautioned(self, caveat: str | None) -> Self:
        """Record any warning that the draws of this new distribution need, and return it."""
        self._caveat = caveat
        return self

    def labelled(self, axes: Axes) -> Self:
        """Record what the axes of this new distribution stand for, and return it."""
        self._axes = axes
        return self

    @property
    def axes(self) -> Axes:
        """What each axis stands for, and its labels."""
        try:
            return self._axes
        except AttributeError:  # the quickest predictions take no time to say so
            return (ROWS,) * np.ndim(self.mean)

    def _argument(self, value: Any, name: str, *, observed: bool = True) -> Array:
        if isinstance(value, (float, int)):
            return real_array(value, name).astype(np.float64)
        shape = np.shape(self.mean)
        if is_readable(value) and value.shape == shape:  # so there is nothing to line up
            return np.asarray(value, np.float64)
        if observed:
            value = observations(value, name, self.axes)
        array = aligned(value, name, self.axes, shape).astype(np.float64, copy=False)
        if array.ndim and shape:
            if observed:
                array = one_for_each_row(array, name, self.axes, shape)
            try:
                np.broadcast_shapes(array.shape, shape)
            except ValueError:
                raise ValueError(
                    f"{name} must broadcast against the distribution's shape "
                    f"{shape}; got shape {array.shape}"
                ) from None
        return array

    def _interval(self, tail: float) -> tuple[Values, Values]:
        return self.quantile(tail), self.quantile(1 - tail)

    def _interval_and_sf(self, tail: float, *values: float) -> list[Values]:
        """Return the two bounds, and `sf` at each value. A subclass may share their work."""
        return [*self._interval(tail), *map(self.sf, values)]

    def _sf(self, v: Array) -> Values:
        return 1 - self._cdf(v)

    def _far_logsf(self, v: Array) -> Values:
        """Return `logsf`, which need be right only where `sf` is under `FAR_TAIL`."""
        return np.log(self._sf(v))

    @abstractmethod
    def _quantile(self, u: Array) -> Values: ...
    @abstractmethod
    def _cdf(self, v: Array) -> Values: ...
    @abstractmethod
    def _logpdf(self, v: Array) -> Values: ...
    @abstractmethod
    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return ``count`` draws of independent elements."""

    def __repr__(self) -> str:
        mean, std = (
            np.array2string(np.asarray(values), precision=4, threshold=8, separator=", ")
            for values in (self.mean, self.std)
        )
        return f"{type(self).__name__}(mean={mean}, std={std})"


class Part(Distribution):
    """Some elements of any distribution. It has the members of the whole, and reads through it."""

    __slots__ = ("_joint", "_positions", "_whole")

    def __init__(self, whole: Distribution, positions: Indices, joint: Joint) -> None:
        self._whole, self._positions, self._joint = whole, positions, joint

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        values = getattr(self._whole, name)
        if callable(values):
            raise AttributeError(f"{name} is offered by the whole distribution, not by its parts")
        return self._own(values) if isinstance(values, np.ndarray) else values

    def _own(self, values: Values) -> Values:
        return take(values, np.shape(self._whole.mean), self._positions)

    @property
    def mean(self) -> Values:
        """The mean."""
        return self._own(self._whole.mean)

    @property
    def var(self) -> Values:
        """The variance."""
        return self._own(self._whole.var)

    @property
    def std(self) -> Values:
        """The standard deviation."""
        return self._own(self._whole.std)

    def _read(self, read: Callable[[Array], Values], at: Array) -> Values:
        """Give the whole a layer of arguments for each time that an element is asked about."""
        shape = np.shape(self._whole.mean)
        if not at.ndim:
            return self._own(read(at))
        positions, at = np.broadcast_arrays(self._positions, at)
        flat, layers = positions.ravel(), np.empty(at.size, np.intp)
        order = flat.argsort(kind="stable")
        layers[order] = np.arange(at.size) - np.searchsorted(flat[order], flat[order])
        arguments = np.full((layers.max(initial=0) + 1, math.prod(shape)), 0.5)
        arguments[layers, flat] = at.ravel()
        results = read(arguments.reshape(len(arguments), *shape)).reshape(arguments.shape)
        return results[layers, flat].reshape(at.shape)

    def _quantile(self, u: Array) -> Values:
        return self._read(self._whole._quantile, u)

    def _cdf(self, v: Array) -> Values:
        return self._read(self._whole._cdf, v)

    def _sf(self, v: Array) -> Values:
        return self._read(self._whole._sf, v)

    def _far_logsf(self, v: Array) -> Values:
        return self._read(self._whole._far_logsf, v)

    def _logpdf(self, v: Array) -> Values:
        return self._read(self._whole._logpdf, v)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._whole._draw(count, rng).reshape(count, -1)[:, self._positions]


def interval_level(level: Any) -> float:
    """Return the probability that an interval is to hold, or raise if it is none."""
    if not 0 < (checked := real_number(level, "level")) < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does; got {checked}")
    return checked


def table_columns(distribution: Distribution, level: float, **above: float) -> dict[str, Array]:
    """Return the columns of every table, and by name the probabilities ``above`` some values."""
    found = distribution._interval_and_sf((1 - interval_level(level)) / 2, *above.values())
    columns = {"mean": distribution.mean, "std": distribution.std}
    return columns | dict(zip(["lower", "upper", *above], found, strict=True))


def draw_shape(size: Size, values_per_draw: int) -> tuple[int, ...]:
    """Return the leading shape that ``size`` asks for."""
    shape = whole_numbers(size, "size")
    check_memory(math.prod(shape) * values_per_draw, "the draws", "take fewer at a time")
    return shape


def quantile_in_range() -> np.errstate:
    """Return the context for the product that gives a quantile its units."""
    return in_range("a quantile", "rescale X or y, or ask for one that is less extreme")


def variance_in_range() -> np.errstate:
    """Return the context for the last product of a variance, whose root may yet be in range."""
    return in_range("the variance", "read std instead, or rescale X or y", tiny=True)


def heavy_tail_error(what: str) -> ValueError:
    """Return the error for a value so far out in a tail that it overflows."""
    remedy = "the degrees of freedom are too near 0, so add rows or raise the prior's nu"
    return beyond_range(what, "overflow", remedy)


def draw_t(df: Values, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return standard Student-t draws. ``df`` is NaN for a model with no posterior."""
    if np.isinf(df).all():
        return rng.standard_normal(shape)
    draws = rng.standard_t(np.where(df > 0, df, 1), shape)
    if np.isinf(draws).any():
        raise heavy_tail_error("a draw")
    return draws


def by_distinct(ufunc: Any, df: Values, u: Values) -> Values:
    """Apply a slow function of df and a probability. The models of a batch share few df."""
    if isinstance(df, float) and isinstance(u, float):
        return ufunc(df, u)
    if np.size(u) == 1 and np.size(df) > 100:
        distinct, which = np.unique(df, return_inverse=True)
        shape = np.broadcast(df, u).shape
        return in_threads(ufunc, distinct, np.ravel(u))[which.reshape(shape)]
    return in_threads(ufunc, df, u)


def point_logpdf(v: Array, point: Values) -> Array:
    """Return the log density of a point mass."""
    return np.where(v == point, np.inf, np.where(np.isnan(v), np.nan, -np.inf))


def point_sf(v: Array, point: Values) -> Array:
    """Return the probability that a point mass is above ``v``."""
    return np.heaviside(point - v, 0)
