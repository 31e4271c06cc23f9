"""The posteriors of the two scales of a tuned model: the prior's, and the noise variance."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import special

from blm._backend.blas import vecdot
from blm._backend.threads import run_ranges
from blm._common.typing import Array, Indices, Values
from blm._core import Profiles, Reading, invert, noise_mean
from blm.distributions.base import Distribution, point_logpdf, variance_in_range
from blm.distributions.inverse_gamma import InverseGamma, draw_inverse_gamma

#: Models whose nodes are held at a time.
_BLOCK = 4096


class Hyper(Distribution):
    """The posterior of the prior's scale t, or with ``power`` -1 of the penalty 1 / t.

    A moment that does not exist is infinite. A penalty never has a mean, so read its quantiles.
    """

    __slots__ = ("_models", "_power", "_profiles")

    def __init__(self, profiles: Profiles, models: Values, power: int) -> None:
        self._profiles, self._models, self._power = profiles, models, power

    @property
    def mean(self) -> Values:
        """The mean."""
        return self._moment(1)

    @property
    def var(self) -> Values:
        """The variance."""
        with np.errstate(invalid="ignore"):
            second = self._moment(2)
            var = np.where(np.isinf(second), second, second - self._moment(1) ** 2)
        return np.where(self._is_point(), 0, var)[()]

    def _is_point(self) -> Values:
        return np.isinf(self._profiles.grids[self._models, 0])

    def _point(self) -> Values:
        return np.exp(self._power * self._profiles.grids[self._models, 0])

    def _moment(self, order: int) -> Values:
        profiles, tilt = self._profiles, order * self._power
        table = profiles.table.copy()
        residual, df, power, decay, _, barrier = table.T
        rank = (profiles.values > 0).sum(axis=1) * profiles.repeats
        # The rates at which the two tails of log t fall off.
        left = np.where(barrier > 0, np.inf, power)
        right = decay - power + (rank - np.where(residual > 0, 0, df)) / 2
        exists = (left + tilt > 0) & (right - tilt > 0)
        power += np.where(exists, tilt, 0)
        tilted = Profiles(profiles.values, profiles.responses, table, profiles.repeats)
        tilted.run(0, len(table))
        with np.errstate(invalid="ignore"):
            ratio = np.exp(tilted.grids[:, 3] - profiles.grids[:, 3])
        moment = np.where(exists, ratio, ratio * np.inf)[self._models]
        return np.where(self._is_point(), self._point() ** order, moment)[()]

    def _read(self, what: Reading, at: Values) -> Values:
        models, at = np.broadcast_arrays(self._models, at)
        flat = models.ravel(), at.ravel()

        def read(first: int, last: int) -> Array:
            return self._profiles.read(what, flat[0][first:last], flat[1][first:last])

        return np.concatenate(run_ranges(read, at.size, 300_000, None)).reshape(at.shape)

    def _quantile(self, u: Array) -> Values:
        return np.exp(self._power * self._read(Reading.QUANTILE, u if self._power > 0 else 1 - u))

    def _cdf(self, v: Array) -> Values:
        below = self._read(Reading.CDF, self._power * np.log(np.maximum(v, 0)))
        return np.where(
            self._is_point(), v >= self._point(), below if self._power > 0 else 1 - below
        )

    def _logpdf(self, v: Array) -> Values:
        density = self._read(Reading.LOG_DENSITY, self._power * np.log(v)) - np.log(v)
        density = np.where((v <= 0) | (v == np.inf), -np.inf, density)
        return np.where(self._is_point(), point_logpdf(v, self._point()), density)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._quantile(rng.random((count, *np.shape(self._models))))


class Nodal(Protocol):
    """Weighted values of the prior's scale for each model, as `Profiles` has them."""

    @property
    def df(self) -> Array: ...
    @property
    def noise(self) -> Array: ...
    def nodes(self, models: Indices) -> Array: ...


class NoiseMixture(Distribution):
    """The noise variance: inverse gamma at each value of the prior's scale, averaged over those."""

    __slots__ = ("_models", "_profiles")

    def __init__(self, profiles: Nodal, models: Values) -> None:
        self._profiles, self._models = profiles, models

    @property
    def mean(self) -> Values:
        """The mean, which is infinite with up to 2 degrees of freedom."""
        return noise_mean(self._profiles.noise[self._models], self._profiles.df[self._models])

    @property
    def var(self) -> Values:
        """The variance, which is infinite with up to 4 degrees of freedom."""
        std = self.std
        with variance_in_range():
            return np.square(std)

    @property
    def std(self) -> Values:
        """The standard deviation."""

        def total(weights: Array, parts: InverseGamma, mean: Array) -> Array:
            spreads = np.hypot(parts.std, np.nan_to_num(parts.mean - mean[:, None]))
            return np.hypot.reduce(np.sqrt(weights) * np.where(weights > 0, spreads, 0), axis=1)

        with np.errstate(invalid="ignore", over="ignore"):
            return self._each(total, self.mean)[()]

    def _each(self, read: Callable[[Array, InverseGamma, Array], Array], at: Values) -> Values:
        """Apply ``read`` to each model's weights, components and argument, a block at a time."""
        models, at = np.broadcast_arrays(self._models, at)
        result = np.empty(at.shape)
        for start in range(0, at.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            weights, _, noise, _ = self._profiles.nodes(models.flat[block])
            df = self._profiles.df[models.flat[block], None]
            result.flat[block] = read(weights, InverseGamma(noise, df), at.flat[block])
        return result

    def _cdf(self, v: Array) -> Values:
        return self._each(lambda weights, parts, v: _average(weights, parts.cdf(v[:, None])), v)

    def _logpdf(self, v: Array) -> Values:
        def read(weights: Array, parts: InverseGamma, v: Array) -> Array:
            logs = np.where(weights > 0, parts.logpdf(v[:, None]) + np.log(weights), -np.inf)
            return special.logsumexp(logs, axis=1)

        return self._each(read, v)

    def _quantile(self, u: Array) -> Values:
        def read(weights: Array, parts: InverseGamma, u: Array) -> Array:
            # In logs, since the components may span many orders of magnitude.
            own = np.log(parts._quantile(u[:1] if (u == u[0]).all() else u[:, None]))

            def evaluate(x: Array, i: Indices | slice) -> tuple[Array, Array]:
                some, v = InverseGamma(parts._variance[i], parts._df[i]), np.exp(x)[:, None]
                density = np.exp(some._logpdf(v) + x[:, None])
                return _average(weights[i], some._cdf(v)), _average(weights[i], density)

            return np.exp(invert(evaluate, u, own.min(1), own.max(1), _average(weights, own)))

        return self._each(read, u)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        models = np.atleast_1d(self._models)
        _, noise, _ = draw_nodes(self._profiles, models, count, rng)
        df = self._profiles.df[models]
        return noise * draw_inverse_gamma(np.ones(len(df)), df, count, rng)


def _average(weights: Array, values: Array) -> Array:
    """A component of no weight counts for nothing, even if it is infinite."""
    return vecdot(weights, np.where(weights > 0, values, 0))


def draw_nodes(profiles: Nodal, models: Indices, count: int, rng: np.random.Generator) -> Array:
    """Return the t, noise and signal of nodes drawn by their weights: (3, count, models)."""
    drawn, u = np.empty((3, count, len(models))), rng.random((count, len(models)))
    for start in range(0, len(models), _BLOCK):
        block = slice(start, start + _BLOCK)
        nodes = profiles.nodes(models[block])
        rows, (_, size, width) = np.arange(nodes.shape[1]), nodes.shape
        # Each model's cumulative weights climb from its own row number, so one search serves all.
        ladder = np.minimum(np.nan_to_num(nodes[0]).cumsum(axis=1), 1) + rows[:, None]
        found = np.searchsorted(ladder.ravel(), u[:, block] + rows, "right")
        found = np.clip(found, rows * width, rows * width + width - 1)
        drawn[:, :, block] = nodes[1:].reshape(3, size * width)[:, found]
    return drawn
