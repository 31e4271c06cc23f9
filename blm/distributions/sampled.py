"""The distribution of values that are known through draws."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Values
from blm._core import invert
from blm.distributions.base import Distribution, Joint, point_logpdf, variance_in_range

#: Draws that are held at a time.
_BLOCK = 2**20

#: Returns the draws of some elements, as an array (elements, draws).
Reader = Callable[[Indices], Array]


class Sampled(Distribution):
    """Equally likely draws, each perhaps blurred by Normal noise.

    The noise of a new observation is integrated exactly, so no result but `sample` is random.
    Without noise, `logpdf` is a kernel density estimate.

    Parameters
    ----------
    open_draws : callable
        Returns a `Reader`. It is called once for each result, and may raise if the draws are stale.
    mean : array
    variances : array of shape (draws,)
        σ² in each draw.
    noise : float, or array that broadcasts against ``mean``
        The variance of the noise over σ².
    """

    def __init__(
        self,
        open_draws: Callable[[], Reader],
        mean: Values,
        variances: Array,
        noise: Values = 0.0,
        joint: Joint | None = None,
    ) -> None:
        self._open_draws, self._mean, self._variances = open_draws, mean, variances
        self._noise, self._joint = np.broadcast_to(noise, np.shape(mean)), joint

    @property
    def mean(self) -> Values:
        """The mean of the draws."""
        return self._mean

    @property
    def var(self) -> Values:
        """The variance."""
        return self.mean_var + self.noise_var

    @property
    def std(self) -> Values:
        """The standard deviation."""
        return np.hypot(self._spread, np.sqrt(self.noise_var))

    @property
    def mean_var(self) -> Values:
        """The part of `var` that is uncertainty about the coefficients."""
        spread = self._spread
        with variance_in_range():
            return np.square(spread)

    @property
    def noise_var(self) -> Values:
        """The part of `var` that is the noise of a new observation."""
        return np.where(np.isnan(self._mean), np.nan, self._noise * self._variances.mean())[()]

    @lazy
    def _spread(self) -> Array:
        spread = np.empty(np.size(self._mean))
        for block, draws in self._blocks(np.arange(len(spread))):
            spread[block] = _std(deviations(draws))
        return spread.reshape(np.shape(self._mean))

    def _blocks(self, elements: Indices) -> Iterator[tuple[slice, Array]]:
        read, step = self._open_draws(), max(1, _BLOCK // len(self._variances))
        for start in range(0, len(elements), step):
            block = slice(start, start + step)
            yield block, read(elements[block])

    def _evaluate(
        self,
        argument: Array,
        plain: Callable[[Array, Array], Array],
        blurred: Callable[[Array, Array, Array], Array],
    ) -> Array:
        """Apply ``plain(draws, argument)``, or with noise ``blurred(draws, scales, argument)``."""
        positions = np.arange(np.size(self._mean)).reshape(np.shape(self._mean))
        shape = np.broadcast_shapes(positions.shape, argument.shape)
        elements, at, noise, mean = (
            np.broadcast_to(part, shape).ravel()
            for part in (positions, argument, self._noise, self._mean)
        )
        result = np.full(len(at), np.nan)
        known, noisy = ~(np.isnan(at) | np.isnan(mean)), (noise > 0) & self._variances.any()
        which = np.flatnonzero(known & ~noisy)
        for block, draws in self._blocks(elements[which]):
            result[which[block]] = plain(draws, at[which[block]])
        which = np.flatnonzero(known & noisy)
        for block, draws in self._blocks(elements[which]):
            scales = np.sqrt(noise[which[block], None]) * np.sqrt(self._variances)
            result[which[block]] = blurred(draws, scales, at[which[block]])
        return result.reshape(shape)

    def _quantile(self, u: Array) -> Values:
        return self._evaluate(u, _plain_quantile, _blurred_quantile)

    def _cdf(self, v: Array) -> Values:
        return self._evaluate(v, _plain_cdf, _blurred_cdf)

    def _logpdf(self, v: Array) -> Values:
        return self._evaluate(v, _kernel_logpdf, _blurred_logpdf)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        draws = self._open_draws()(np.arange(np.size(self._mean)))
        return draws.T[rng.integers(draws.shape[1], size=count)]


def deviations(draws: Array) -> Array:
    """Return each row less its first entry, so that a constant, even infinity, gives zeros."""
    first = draws[:, :1]
    return np.subtract(draws, first, out=np.zeros(draws.shape), where=draws != first)


def _std(draws: Array) -> Array:
    """Return each row's standard deviation, even where its square is out of range."""
    powers = np.frexp(np.abs(draws).max(axis=1))[1]
    return np.ldexp(np.ldexp(draws, -powers[:, None]).std(axis=1), powers)


def _plain_quantile(draws: Array, u: Array) -> Array:
    ordered, position = np.sort(draws, axis=1), u * (draws.shape[1] - 1)
    lower, upper = (
        ordered[np.arange(len(u)), bound(position).astype(np.intp)] for bound in (np.floor, np.ceil)
    )
    return np.where(lower == upper, lower, lower + position % 1 * (upper - lower))


def _plain_cdf(draws: Array, v: Array) -> Array:
    return (draws <= v[:, None]).mean(axis=1)


def _kernel_logpdf(draws: Array, v: Array) -> Array:
    """Smooth by Silverman's rule, whose use of the quartiles suits heavy tails."""
    shifted = deviations(draws)
    std, (lower, upper) = _std(shifted), np.quantile(shifted, [0.25, 0.75], axis=1)
    spread = np.where(lower < upper, np.minimum(std, (upper - lower) / 1.34), std)
    smooth = _blurred_logpdf(draws, 0.9 * draws.shape[1] ** -0.2 * spread[:, None], v)
    return np.where(spread > 0, smooth, point_logpdf(v, draws[:, 0]))


def _blurred_quantile(draws: Array, scales: Array, u: Array) -> Array:
    # Reflecting the upper half keeps the digits of its tail probability.
    sign, tail = np.where(u > 0.5, -1.0, 1.0), np.minimum(u, 1 - u)
    draws, standard = draws * sign[:, None], special.ndtri(tail)

    def evaluate(v: Array, which: Any) -> tuple[Array, Array]:
        z = (v[:, None] - draws[which]) / scales[which]
        density = (np.exp(-z * z / 2) / scales[which]).mean(axis=1) / np.sqrt(2 * np.pi)
        return special.ndtr(z).mean(axis=1), density

    own = draws + scales * standard[:, None]
    lower, upper = own.min(axis=1), own.max(axis=1)
    start = draws.mean(axis=1) + standard * np.hypot(_std(draws), scales.mean(axis=1))
    return sign * invert(evaluate, tail, lower, upper, start)


def _blurred_cdf(draws: Array, scales: Array, v: Array) -> Array:
    return special.ndtr((v[:, None] - draws) / scales).mean(axis=1)


def _blurred_logpdf(draws: Array, scales: Array, v: Array) -> Array:
    logs = -(((v[:, None] - draws) / scales) ** 2) / 2 - np.log(scales)
    return special.logsumexp(logs, axis=1) - np.log(draws.shape[1] * np.sqrt(2 * np.pi))
