"""The posteriors of the two scales of a mixture: the prior's, and the noise variance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from blm._backend.blas import vecdot
from blm._backend.threads import run_ranges
from blm._common.typing import Array, Indices, Values
from blm._core import Profiles, Reading, invert
from blm.distributions.base import Distribution, point_logpdf, point_sf, variance_in_range
from blm.distributions.inverse_gamma import InverseGamma
from blm.distributions.nodes import MODELS_IN_BLOCK, Nodes, draw_nodes, mean_of_scaled

_LOG_STEP = 0.2
_LOG_DISTANCES = np.arange(-36, 6.4, _LOG_STEP)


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

    def _sf(self, v: Array) -> Values:
        above = 1 - self._cdf(v)
        is_small = (above < 1e-3) & ~self._is_point()
        return np.where(is_small, np.exp(self._far_logsf(v)), above) if is_small.any() else above

    def _far_logsf(self, v: Array) -> Values:
        # The density of log v is summed over distances beyond it that are evenly spaced in logs.
        beyond = _LOG_DISTANCES.reshape(-1, *[1] * max(v.ndim, np.ndim(self._models)))
        logs = self._read(Reading.LOG_DENSITY, self._power * (np.log(v) + np.exp(beyond))) + beyond
        logs = special.logsumexp(np.where(np.isnan(logs), -np.inf, logs), axis=0, b=_LOG_STEP)
        return np.where(self._is_point(), -np.inf, logs)

    def _logpdf(self, v: Array) -> Values:
        density = self._read(Reading.LOG_DENSITY, self._power * np.log(v)) - np.log(v)
        density = np.where((v <= 0) | (v == np.inf), -np.inf, density)
        return np.where(self._is_point(), point_logpdf(v, self._point()), density)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._quantile(rng.random((count, *np.shape(self._models))))


class NoiseMixture(Distribution):
    """The noise variance, averaged over nodes. At each it is inverse gamma, or known."""

    __slots__ = ("_models", "_nodes")

    def __init__(self, nodes: Nodes, models: Values) -> None:
        self._nodes, self._models = nodes, models

    @property
    def mean(self) -> Values:
        """The mean, which is infinite with up to 2 degrees of freedom."""
        return mean_of_scaled(self._nodes.noise[self._models], self._nodes.df[self._models])

    @property
    def var(self) -> Values:
        """The variance, which is infinite with up to 4 degrees of freedom."""
        std = self.std
        with variance_in_range():
            return np.square(std)

    @property
    def std(self) -> Values:
        """The standard deviation."""
        with np.errstate(invalid="ignore", over="ignore"):
            return self._each(lambda parts, mean: parts.std(mean), self.mean)[()]

    def _each(
        self, read: "Callable[[_InverseGammas | _Points, Array], Array]", at: Values
    ) -> Values:
        """Apply ``read`` to each model's components and argument, a block at a time."""
        models, at = np.broadcast_arrays(self._models, at)
        result = np.empty(at.shape)
        for start in range(0, at.size, MODELS_IN_BLOCK):
            block = slice(start, start + MODELS_IN_BLOCK)
            weights, noise, *_ = self._nodes.table(models.flat[block])
            df = self._nodes.df[models.flat[block], None]
            known = np.isinf(df).any()
            parts = _Points(weights, noise) if known else _InverseGammas(weights, noise, df)
            result.flat[block] = read(parts, at.flat[block])
        return result

    def _cdf(self, v: Array) -> Values:
        return self._each(lambda parts, v: parts.cdf(v), v)

    def _sf(self, v: Array) -> Values:
        return self._each(lambda parts, v: parts.sf(v), v)

    def _far_logsf(self, v: Array) -> Values:
        return self._each(lambda parts, v: parts.logsf(v), v)

    def _logpdf(self, v: Array) -> Values:
        return self._each(lambda parts, v: parts.logpdf(v), v)

    def _quantile(self, u: Array) -> Values:
        return self._each(lambda parts, u: parts.quantile(u), u)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        node, factor = draw_nodes(self._nodes, np.atleast_1d(self._models), count, rng)
        return node[0] * factor


class _InverseGammas(NamedTuple):
    """A mixture in each row, of ``noise`` * df / χ²(df)."""

    weights: Array
    noise: Array
    df: Array

    def _parts(self, rows: Indices | slice = slice(None)) -> InverseGamma:
        return InverseGamma(self.noise[rows], self.df[rows])

    def std(self, mean: Array) -> Array:
        parts = self._parts()
        distances = np.hypot(parts.std, np.nan_to_num(parts.mean - mean[:, None]))
        return _root_mean_square(self.weights, distances)

    def cdf(self, v: Array) -> Array:
        return _average(self.weights, self._parts()._cdf(v[:, None]))

    def sf(self, v: Array) -> Array:
        return np.minimum(_average(self.weights, self._parts()._sf(v[:, None])), 1)

    def logsf(self, v: Array) -> Array:
        logs = self._parts().logsf(v[:, None] + np.zeros(self.noise.shape)) + np.log(self.weights)
        return special.logsumexp(np.where(self.weights > 0, logs, -np.inf), axis=1)

    def logpdf(self, v: Array) -> Array:
        logs = self._parts()._logpdf(v[:, None]) + np.log(self.weights)
        return special.logsumexp(np.where(self.weights > 0, logs, -np.inf), axis=1)

    def quantile(self, u: Array) -> Array:
        # In logs, since the components may span many orders of magnitude.
        own = np.log(self._parts()._quantile(u[:1] if (u == u[0]).all() else u[:, None]))

        def evaluate(x: Array, i: Indices | slice) -> tuple[Array, Array]:
            some, v = self._parts(i), np.exp(x)[:, None]
            density = np.exp(some._logpdf(v) + x[:, None])
            return _average(self.weights[i], some._cdf(v)), _average(self.weights[i], density)

        return np.exp(invert(evaluate, u, own.min(1), own.max(1), _average(self.weights, own)))


class _Points(NamedTuple):
    """A mixture in each row, of point masses at ``noise``."""

    weights: Array
    noise: Array

    def std(self, mean: Array) -> Array:
        return _root_mean_square(self.weights, np.abs(self.noise - mean[:, None]))

    def cdf(self, v: Array) -> Array:
        below = self.weights * np.heaviside(v[:, None] - self.noise, 1)
        return below.sum(axis=1) / self.weights.sum(axis=1)

    def sf(self, v: Array) -> Array:
        return vecdot(self.weights, point_sf(v[:, None], self.noise)) / self.weights.sum(axis=1)

    def logsf(self, v: Array) -> Array:
        return np.log(self.sf(v))

    def logpdf(self, v: Array) -> Array:
        logs = point_logpdf(v[:, None], self.noise)
        return logs.max(axis=1, where=self.weights != 0, initial=-np.inf)

    def quantile(self, u: Array) -> Array:
        order = self.noise.argsort(axis=1)
        reached = np.take_along_axis(self.weights, order, axis=1).cumsum(axis=1)
        passed = ((reached < u[:, None] * reached[:, -1:]) | (reached == 0)).sum(axis=1)
        rows = np.arange(len(u))
        return self.noise[rows, order[rows, passed]]


def _average(weights: Array, values: Array) -> Array:
    """A component of no weight counts for nothing, even if it is infinite."""
    return vecdot(weights, np.where(weights > 0, values, 0))


def _root_mean_square(weights: Array, values: Array) -> Array:
    return np.hypot.reduce(np.sqrt(weights) * np.where(weights > 0, values, 0), axis=1)
