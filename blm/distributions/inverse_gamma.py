"""The distribution of an unknown noise variance."""

import numpy as np
from scipy import special

from blm._backend.threads import in_threads
from blm._common.typing import Array, Values
from blm._core import draw_variances, noise_mean
from blm.distributions.base import (
    Distribution,
    by_distinct,
    heavy_tail_error,
    point_logpdf,
    point_sf,
    variance_in_range,
)


class InverseGamma(Distribution):
    """``variance * df / chi2(df)``: InvGamma(df / 2, df * variance / 2).

    After an exact fit ``variance`` is zero, and all the mass is there.
    """

    __slots__ = ("_df", "_variance")

    def __init__(self, variance: Values, df: Values) -> None:
        self._variance = variance
        self._df = df

    @property
    def shape(self) -> Values:
        """The shape parameter, νₙ / 2."""
        return self._df / 2

    @property
    def scale(self) -> Values:
        """The scale parameter, sₙ / 2."""
        return self._variance * self._df / 2

    @property
    def mean(self) -> Values:
        """The mean, which is infinite for ``shape <= 1``."""
        return noise_mean(self._variance, self._df)

    @property
    def std(self) -> Values:
        """The standard deviation, which is infinite for ``shape <= 2``."""
        with np.errstate(divide="ignore", invalid="ignore"):
            std = self.mean / np.sqrt(np.maximum(self.shape - 2, 0))
        return np.where(self._variance == 0, 0, std)[()]

    @property
    def var(self) -> Values:
        """The variance, which is infinite for ``shape <= 2``."""
        std = self.std
        with variance_in_range():
            return np.square(std)

    def _quantile(self, u: Array) -> Values:
        scale, gamma = self.scale, by_distinct(special.gammainccinv, self.shape, u[()])
        quantile = np.where(scale == 0, 0, scale / gamma)
        if ((np.isinf(quantile) | (gamma < 1e-307)) & (u < 1) & (scale > 0)).any():
            raise heavy_tail_error("a quantile")
        return quantile

    def _cdf(self, v: Array) -> Values:
        below = in_threads(special.gammaincc, self.shape, self.scale / np.maximum(v, 0))
        return np.where(self.scale == 0, np.heaviside(v, 1), below)

    def _sf(self, v: Array) -> Values:
        above = in_threads(special.gammainc, self.shape, self.scale / np.maximum(v, 0))
        return np.where(self.scale == 0, point_sf(v, 0), above)

    def _far_logsf(self, v: Array) -> Values:
        shape, ratio = self.shape, self.scale / v
        series = special.hyp1f1(1, shape + 1, np.clip(ratio, 0, shape))
        power = shape * (np.log(self.scale) - np.log(v))
        logs = power - ratio - special.gammaln(shape + 1) + np.log(series)
        return np.where(self.scale == 0, -np.inf, logs)

    def _logpdf(self, v: Array) -> Values:
        ratio = self.scale / v
        density = self.shape * np.log(ratio) - ratio - special.gammaln(self.shape) - np.log(v)
        return np.where(self.scale == 0, point_logpdf(v, 0), np.where(v <= 0, -np.inf, density))

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        variance, df = np.broadcast_arrays(self._variance, self._df)
        draws = draw_inverse_gamma(variance.ravel(), df.ravel(), count, rng)
        return draws.reshape(count, *df.shape)


def draw_inverse_gamma(variance: Array, df: Array, count: int, rng: np.random.Generator) -> Array:
    """Return draws (count, models) of `InverseGamma`, for vectors of its arguments."""
    if (draws := draw_variances(rng, count, variance, df)) is None:
        raise heavy_tail_error("a draw")
    return draws
