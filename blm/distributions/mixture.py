"""Mixtures of Student-t or Normal distributions: results averaged over hyperparameters or draws."""

import contextvars
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from blm._backend.blas import vecdot
from blm._backend.threads import available_cpus, run_tasks
from blm._common.typing import Array, Indices, Values
from blm._core import bracket_quantiles, invert, t_mixture
from blm.distributions.base import FAR_TAIL, Distribution, Joint, draw_t, heavy_tail_error, point_sf
from blm.distributions.parts import take
from blm.distributions.standard_t import (
    TABLE_TAIL,
    exact_t_cdf,
    far_t_logsf,
    least_tail,
    t_logpdf,
    t_quantile,
    table_for,
)

#: The table's error in a density is about 1e-15 of the peak, so it serves down to this share.
_TABLE_DENSITY = 1e-5
#: The components, over all the mixtures, that one thread reads at a time, and that all do.
COMPONENTS_IN_BLOCK, _COMPONENTS_AT_ONCE = 2**19, 2**21


class Components(NamedTuple):
    """The K components of each of n mixtures. A scale of zero is a point mass.

    ``means`` and ``scales`` have shape (n, K), ``weights`` that or (1, K), and ``df`` (n,).
    If every df is infinite, the components are Normal.
    """

    weights: Array
    means: Array
    scales: Array
    df: Array

    @classmethod
    def join(cls, blocks: Sequence["Components"]) -> "Components":
        """Return all the blocks' mixtures. Those with fewer components get weightless ones."""
        n = sum(len(block.df) for block in blocks)
        count = max((block.means.shape[1] for block in blocks), default=0)
        table, start = np.zeros((3, n, count)), 0
        whole = cls(table[0], table[1], table[2], np.empty(n))
        for weights, means, scales, df in blocks:
            rows, own = slice(start, start + len(df)), means.shape[1]
            whole.means[rows], whole.scales[rows], whole.df[rows] = means[:, :1], scales[:, :1], df
            whole.weights[rows, :own] = weights
            whole.means[rows, :own], whole.scales[rows, :own] = means, scales
            start = rows.stop
        if (whole.weights == whole.weights[:1]).all():
            return whole._replace(weights=whole.weights[:1].copy())
        return whole

    def take(self, which: Indices | slice) -> "Components":
        """Return some of the mixtures."""
        weights = self.weights[which] if len(self.weights) > 1 else self.weights
        return Components(weights, self.means[which], self.scales[which], self.df[which])

    def sums(self, v: Array, table: Array | None, *, series: bool = False) -> Array:
        """Do as `t_mixture`."""
        return t_mixture(v, *self, table, series)

    def evaluator(self, least: float) -> Callable[[Array, Indices | slice], Array]:
        """Return a function for `invert` that serves probabilities down to ``least``."""
        if least < least_tail(np.fmin.reduce(self.df)):
            return lambda v, which: self.take(which)._exact_sums(v)
        table = table_for(self.df, self.means.size) if least >= TABLE_TAIL else None
        return lambda v, which: self.take(which).sums(v, table, series=True)

    def _exact_sums(self, v: Array) -> Array:
        """Return the cdfs and the densities, less any point masses, however small they are."""
        offsets, df, smooth = v[:, None] - self.means, self.df[:, None], self.scales > 0
        z = offsets / self.scales
        below = np.where(smooth, exact_t_cdf(z, df), np.heaviside(offsets, 1))
        density = np.where(smooth, np.exp(t_logpdf(z, df)) / self.scales, 0)
        return vecdot(self.weights, np.array([below, density]))

    def cdf(self, v: Array) -> Array:
        """Return each mixture's probability of its ``v`` or less."""
        below = self.sums(v, table := table_for(self.df, self.means.size))[0]
        if table is not None and len(tail := np.flatnonzero(below < TABLE_TAIL)):
            below[tail] = self.take(tail).sums(v[tail], None)[0]
        if len(tail := np.flatnonzero(below < least_tail(self.df))):
            below[tail] = self.take(tail)._exact_sums(v[tail])[0]
        return np.minimum(below, 1)

    def reflected(self) -> "Components":
        """Return the mixtures whose cdf at -v is these ones' probability of more than v."""
        # A point mass at v itself must not count, so each moves by the least step there is.
        means = -self.means
        if (atoms := self.scales == 0).any():
            np.nextafter(means, np.inf, out=means, where=atoms)
        return self._replace(means=means)

    def far_logsf(self, v: Array) -> Array:
        """Return the log of each mixture's probability of more than its ``v``."""
        z, df = (v[:, None] - self.means) / self.scales, self.df[:, None]
        above = np.where(self.scales == 0, point_sf(v[:, None], self.means), exact_t_cdf(-z, df))
        logs = np.where((above < FAR_TAIL) & (self.scales > 0), far_t_logsf(z, df), np.log(above))
        return special.logsumexp(logs + np.log(self.weights), axis=1)

    def logpdf(self, v: Array) -> Array:
        """Return each mixture's log density, which is infinite at a point mass."""
        _, density, peaks = self.sums(v, table_for(self.df, self.means.size))
        logs = np.log(density)
        if len(faint := np.flatnonzero(~(density > _TABLE_DENSITY * peaks))):
            logs[faint] = self.take(faint)._exact_logpdf(v[faint])
        return logs

    def _exact_logpdf(self, v: Array) -> Array:
        offsets = v[:, None] - self.means
        logs = t_logpdf(offsets / self.scales, self.df[:, None]) - np.log(self.scales)
        logs = np.where(self.scales == 0, np.where(offsets == 0, np.inf, -np.inf), logs)
        logs = np.where(self.weights == 0, -np.inf, logs + np.log(self.weights))
        return np.where(np.isnan(v), np.nan, special.logsumexp(logs, axis=1))

    def quantile(self, u: Array) -> Array:
        """Return each mixture's quantile."""
        # Reflecting the upper end keeps the digits of its tail probability.
        sign, tail = np.where(u > 0.99, -1.0, 1.0), np.where(u > 0.99, 1 - u, u)
        parts = self._replace(means=self.means * sign[:, None]) if sign.min() < 0 else self
        least = tail.min()
        standard = t_quantile(self.df, least if least == tail.max() else tail)
        lower, upper, start, atoms = bracket_quantiles(np.full(len(u), standard), *parts[:3])
        if least == 0:
            upper = np.where(tail == 0, lower, upper)
        endless = np.isinf(lower) & (tail > 0)
        if endless.any() and np.isfinite(self.scales[endless]).all(axis=1).any():
            raise heavy_tail_error("a quantile")

        if atoms.any():  # a search converges slowly on a jump, so try the largest jump first
            stepped = parts.take(rows := np.flatnonzero((atoms > 0) & (lower < upper)))
            point, before, through = stepped._heaviest_point()
            inside = (before <= tail[rows]) & (tail[rows] <= through) & (before < through)
            lower[rows[inside]] = upper[rows[inside]] = point[inside]

        found = invert(parts.evaluator(least), tail, lower, upper, start)
        return sign * found + 0.0

    def _heaviest_point(self) -> tuple[Array, Array, Array]:
        """Return each mixture's heaviest point mass, and the cdf just below it and at it."""
        masses = self.weights * (self.scales == 0)
        point = self.means[np.arange(len(masses)), masses.argmax(axis=1)]
        through = self.cdf(point)
        return point, through - vecdot(masses, self.means == point[:, None]), through


#: Gives a value for each mixture, from its components and an argument.
Read = Callable[[Components, Array], Array]


def read_blocks(read: Callable[[slice], int], count: int, step: int, workers: int | None) -> None:
    """Read ``count`` mixtures on the pool, ``step`` at a time. Each call counts its components."""
    blocks = [slice(start, min(start + step, count)) for start in range(0, count, step)]
    # The first block makes any tables that all share, and shows the room that each takes.
    size, rest = read(blocks[0]) if blocks else 0, blocks[1:]
    if rest:
        workers = min(workers or available_cpus(), _COMPONENTS_AT_ONCE // size or 1)
        context = contextvars.copy_context()  # which holds NumPy's treatment of errors
        run_tasks(lambda i: context.copy().run(read, rest[i]), len(rest), workers)


class Source(Joint, Protocol):
    """Where a mixture gets all but its means, as they are needed."""

    def mean_var(self) -> Values:
        """Return the variance without noise."""

    def noise_var(self) -> Values:
        """Return the variance of the noise, which broadcasts against the mean."""

    def components(self) -> tuple[Values, int, Callable[[Indices], Components]]:
        """Return the elements' numbers, how many to take at a time, and a function to take them."""


class _PartSource:
    """The `Source` of the elements of another, of some ``shape``, at flat ``positions``."""

    def __init__(
        self, whole: Source, shape: tuple[int, ...], positions: Indices, joint: Joint
    ) -> None:
        self._whole, self.own = whole, partial(take, shape=shape, positions=positions)
        self._joint = joint

    def cov(self) -> Array:
        return self._joint.cov()

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._joint.draw(count, rng)

    def mean_var(self) -> Values:
        return self.own(self._whole.mean_var())

    def noise_var(self) -> Values:
        return self.own(self._whole.noise_var())

    def components(self) -> tuple[Values, int, Callable[[Indices], Components]]:
        numbers, step, read = self._whole.components()
        return self.own(numbers), step, read


class Mixture(Distribution):
    """A weighted sum of Student-t or Normal distributions, whose moments are exact."""

    __slots__ = ("_joint", "_mean", "_source")

    def __init__(self, mean: Values, source: Source) -> None:
        self._mean, self._source, self._joint = mean, source, source

    @property
    def mean(self) -> Values:
        """The mean."""
        return self._mean

    @property
    def var(self) -> Values:
        """The variance."""
        return self.mean_var + self._source.noise_var()

    @property
    def mean_var(self) -> Values:
        """The part of `var` that is uncertainty about the coefficients."""
        return self._source.mean_var() + 0.0

    @property
    def noise_var(self) -> Values:
        """The part of `var` that is the noise of a new observation."""
        return np.where(np.isnan(self._mean), np.nan, self._source.noise_var())[()]

    def _each(self, read: Read, argument: Array, *, in_order: bool = False) -> Values:
        """Apply ``read`` to each element's components and argument."""
        return self._together([read], [argument], in_order=in_order)[0]

    def _together(
        self, reads: Sequence[Read], arguments: Sequence[Array], *, in_order: bool = False
    ) -> list[Values]:
        """Do as `_each` for several reads, which share each block of components."""
        numbers, step, take = self._source.components()
        elements, *values = np.broadcast_arrays(numbers, *arguments)
        results = np.empty((len(values), elements.size))

        def read_block(block: slice) -> int:
            components = take(elements.flat[block])
            for result, read, value in zip(results, reads, values, strict=True):
                result[block] = read(components, value.flat[block])
            return components.means.size

        read_blocks(read_block, elements.size, step, 1 if in_order else None)
        return [result.reshape(elements.shape)[()] for result in results]

    def _quantile_of(self, parts: Components, u: Array) -> Array:
        return parts.quantile(u)

    def _cdf_of(self, parts: Components, v: Array) -> Array:
        return parts.cdf(v)

    def _logpdf_of(self, parts: Components, v: Array) -> Array:
        return parts.logpdf(v)

    def _sf_of(self, parts: Components, v: Array) -> Array:
        return self._cdf_of(parts.reflected(), -v)

    def _interval(self, tail: float) -> tuple[Values, Values]:
        lower, upper = self._interval_and_sf(tail)
        return lower, upper

    def _interval_and_sf(self, tail: float, *values: float) -> list[Values]:
        reads = [self._quantile_of] * 2 + [self._sf_of] * len(values)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self._together(reads, [np.array(at) for at in (tail, 1 - tail, *values)])

    def _quantile(self, u: Array) -> Values:
        return self._each(self._quantile_of, u)

    def _cdf(self, v: Array) -> Values:
        return self._each(self._cdf_of, v)

    def _sf(self, v: Array) -> Values:
        return self._each(self._sf_of, v)

    def _far_logsf(self, v: Array) -> Values:
        return self._each(lambda parts, v: parts.far_logsf(v), v)

    def _take(self, positions: Indices, joint: Joint) -> Distribution:
        source = _PartSource(self._source, np.shape(self._mean), positions, joint)
        return type(self)(source.own(self._mean), source)

    def _logpdf(self, v: Array) -> Values:
        return self._each(self._logpdf_of, v)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        def draw(parts: Components, u: Array) -> Array:
            passed = (parts.weights.cumsum(axis=1)[:, :-1] < u[:, None]).sum(axis=1)
            chosen = np.arange(len(u)), passed
            df = parts.df if parts.df.ndim == 1 else parts.df[0, passed]
            standard = draw_t(df, u.shape, rng)
            return parts.means[chosen] + parts.scales[chosen] * standard

        return self._each(draw, rng.random((count, *np.shape(self._mean))), in_order=True)
