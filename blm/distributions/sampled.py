"""The distribution of values that are known through draws."""

from collections.abc import Callable
from typing import Self

import numpy as np

from blm._backend.blas import dot, vecdot
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Values
from blm._core import values_of_rank
from blm.distributions.base import point_logpdf, variance_in_range
from blm.distributions.mixture import COMPONENTS_IN_BLOCK, Components, Mixture, Read
from blm.distributions.nodes import average, pick


class Sampled(Mixture):
    """A mixture with a component for each draw: a point mass, or the noise about one.

    Noise is integrated exactly, so no result but `sample` is random. Without noise, quantiles are
    interpolated between the draws, and `logpdf` is a kernel density estimate.
    """

    @classmethod
    def of(cls, draws: Array, weights: Array | None = None) -> Self:
        """Return the distribution of ``draws``, (K, ...), whose ``weights`` (K,) may be unequal."""
        if weights is None:
            weights = np.ones(len(draws))
        elif not weights.all():
            draws, weights = draws[weights > 0], weights[weights > 0]
        source = GivenDraws(draws, weights / weights.sum())
        return cls(source.mean(), source)

    @property
    def std(self) -> Values:
        """The standard deviation."""
        return np.hypot(self._std_of_draws, np.sqrt(self.noise_var))

    @property
    def mean_var(self) -> Values:
        """The part of `var` that is uncertainty about the coefficients."""
        std = self._std_of_draws
        with variance_in_range():
            return np.square(std)

    @lazy
    def _std_of_draws(self) -> Values:
        return self._each(lambda parts, _: _std(parts), np.zeros(()))

    def _quantile_of(self, parts: Components, u: Array) -> Array:
        return _by_noise(parts, u, _interpolated_quantile, type(parts).quantile)

    def _cdf_of(self, parts: Components, v: Array) -> Array:
        return _by_noise(parts, v, _share_below, type(parts).cdf)

    def _logpdf_of(self, parts: Components, v: Array) -> Array:
        return _by_noise(parts, v, _kernel_logpdf, type(parts).logpdf)


class GivenDraws:
    """The `Source` of draws (K, ...) that have no noise. The ``weights`` (K,) sum to 1."""

    def __init__(self, draws: Array, weights: Array) -> None:
        self._shape, self._weights = draws.shape[1:], weights
        self._rows = draws.reshape(len(draws), -1).T

    def mean(self) -> Values:
        return average(self._weights, self._rows).reshape(self._shape)[()]

    def mean_var(self) -> Values:
        return Sampled(self.mean(), self).mean_var

    def noise_var(self) -> Values:
        return 0.0

    def cov(self) -> Values:
        """Return the covariances along the last axis."""
        rows = _deviations(self._rows, self._weights) * np.sqrt(self._weights)
        rows = rows.reshape(*(self._shape or (1,)), len(self._weights))
        return dot(rows, rows.mT).reshape(self._shape + self._shape[-1:])[()]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._rows.T[pick(self._weights[None], rng.random((count, 1)))[:, 0]]

    def components(self) -> tuple[Values, int, Callable[[Indices], Components]]:
        def take(elements: Indices) -> Components:
            draws, df = self._rows[elements], np.full(len(elements), np.inf)
            return Components(self._weights[None], draws, np.zeros(draws.shape), df)

        elements = np.arange(len(self._rows)).reshape(self._shape)
        return elements, COMPONENTS_IN_BLOCK // len(self._weights) + 1, take


def _by_noise(parts: Components, at: Array, bare: Read, noisy: Read) -> Array:
    """Read the mixtures of point masses in one way, and those with noise in the other."""
    scales = parts.scales if parts.scales.strides[0] else parts.scales[:1]  # a row that all share
    has_noise, result = scales.max(axis=1) != 0, np.empty(len(at))
    for read, chosen in (bare, ~has_noise), (noisy, has_noise):
        if chosen.any():
            which = slice(None) if chosen.all() else np.flatnonzero(chosen)
            result[which] = read(parts.take(which), at[which])
    return np.where(np.isnan(at) | np.isnan(parts.means[:, 0]), np.nan, result)


def _deviations(draws: Array, weights: Array) -> Array:
    """Return each row less its mean. A constant row, even of infinity, gives zeros."""
    first = draws[:, :1]
    shifted = np.subtract(draws, first, out=np.zeros(draws.shape), where=draws != first)
    shifted -= vecdot(weights, shifted)[:, None]
    return shifted


def _std(parts: Components) -> Array:
    """Return the standard deviation of each row of draws, even where its square is out of range."""
    offsets = _deviations(parts.means, parts.weights)
    size = np.maximum(offsets.max(axis=1), -offsets.min(axis=1))
    offsets /= np.where(size > 0, size, 1)[:, None]
    return size * np.sqrt(vecdot(parts.weights, np.square(offsets, out=offsets)))


def _interpolated_quantile(parts: Components, u: Array) -> Array:
    """Put each draw at the middle of its weight, the least at 0 and the greatest at 1."""
    weights, draws, ranks = parts.weights, parts.means, np.arange(parts.means.shape[1])
    if (weights == weights[:, :1]).all():
        rank = u * ranks[-1]
    else:
        weights = np.take_along_axis(weights, draws.argsort(axis=1), axis=1)
        middles = weights.cumsum(axis=1) - weights / 2
        targets = (1 - u) * middles[:, 0] + u * middles[:, -1]
        rank = np.array([np.interp(*pair, ranks) for pair in zip(targets, middles, strict=True)])
    lower, upper = values_of_rank(np.ascontiguousarray(draws), rank.astype(np.intp))
    return np.where((lower == upper) | (rank % 1 == 0), lower, lower + rank % 1 * (upper - lower))


def _share_below(parts: Components, v: Array) -> Array:
    weights = parts.weights / parts.weights.max()  # equal ones then give an exact count
    return (weights * (parts.means <= v[:, None])).sum(axis=1) / weights.sum(axis=1)


def _kernel_logpdf(parts: Components, v: Array) -> Array:
    """Smooth by Silverman's rule, whose use of the quartiles suits heavy tails."""
    lower, upper = (_interpolated_quantile(parts, np.full(len(v), u)) for u in (0.25, 0.75))
    std, effective_draws = _std(parts), 1 / vecdot(parts.weights, parts.weights)
    width = np.where(lower < upper, np.minimum(std, (upper - lower) / 1.34), std)
    scales = np.outer(0.9 * effective_draws**-0.2 * width, np.ones(parts.means.shape[1]))
    smooth = parts._replace(scales=scales).logpdf(v)
    return np.where(width > 0, smooth, point_logpdf(v, parts.means[:, 0]))
