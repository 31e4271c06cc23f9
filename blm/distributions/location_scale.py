"""The Normal and Student-t distributions of coefficients and predictions."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from blm._backend.threads import run_ranges
from blm._common.typing import Array, Indices, Values
from blm._core import draw_normal, noise_mean, own_deviations, scaled_root
from blm.distributions.base import (
    Distribution,
    Joint,
    draw_t,
    point_logpdf,
    point_sf,
    quantile_in_range,
    variance_in_range,
)
from blm.distributions.parts import take
from blm.distributions.standard_t import far_t_logsf, t_cdf, t_logpdf, t_quantile


class LocationScale(Distribution):
    """``mean + sqrt(variance * (spread + noise)) * T``, for a standard symmetric T.

    ``variance`` is that of the noise, or its estimate. In its units, ``spread`` is the uncertainty
    about the mean and ``noise`` that of a new observation. ``spread`` may be a function that
    computes it. The arguments broadcast against ``mean``.
    """

    __slots__ = ("_df", "_joint", "_mean", "_noise", "_spread", "_variance")

    def __init__(
        self,
        mean: Values,
        spread: Values | Callable[[], Values],
        noise: Values,
        variance: Values,
        df: Values = None,
        joint: Joint | Callable[[], Joint] | None = None,
    ) -> None:
        self._mean = mean
        self._spread: Any = spread
        self._noise = noise
        self._variance = variance
        self._df = df
        self._joint = joint

    @property
    def mean(self) -> Values:
        """The mean. For a Student-t with ``df <= 1``, which has none, the centre."""
        return self._mean

    @property
    def var(self) -> Values:
        """The variance."""
        return self._scaled(self._known_spread() + self._noise)

    @property
    def std(self) -> Values:
        """The standard deviation."""
        spread, df = self._known_spread(), self._df if isinstance(self, StudentT) else None
        if type(self._variance) is np.ndarray:
            std = own_deviations(spread, self._noise, self._variance, df, run_ranges)
            if std is not None:
                return std
        return scaled_root(spread, self._noise, self._noise_mean(), run_ranges)

    @property
    def mean_var(self) -> Values:
        """The part of `var` that is uncertainty about the coefficients."""
        return self._scaled(self._known_spread() + 0.0)

    @property
    def noise_var(self) -> Values:
        """The part of `var` that is the noise of a new observation."""
        return self._scaled(self._noise + 0 * self._mean)

    def _scaled(self, share: Values) -> Values:
        factor = self._noise_mean()
        with variance_in_range():
            return _times(share, factor)

    def _known_spread(self) -> Values:
        spread = self._spread  # once, since another thread may replace it
        if callable(spread):
            spread = self._spread = spread()
        return spread

    def _root(self, variance: Values) -> Values:
        return scaled_root(self._known_spread(), self._noise, variance, run_ranges)

    def _interval(self, tail: float) -> tuple[Values, Values]:
        standard = self._standard_quantile(tail)
        with quantile_in_range():
            half_width = _times(self._root(self._variance), -standard)
            return self._mean - half_width, self._mean + half_width

    def _quantile(self, u: Array) -> Values:
        scale, standard = self._root(self._variance), self._standard_quantile(u[()])
        with quantile_in_range():
            return self._mean + np.where((scale == 0) | (u == 0.5), 0, scale * standard)

    def _cdf(self, v: Array) -> Values:
        scale, offset = self._root(self._variance), v - self._mean
        below = self._standard_cdf(offset / scale)
        return below if scale.all() else np.where(scale == 0, np.heaviside(offset, 1), below)

    def _sf(self, v: Array) -> Values:
        scale = self._root(self._variance)
        above = self._standard_cdf((self._mean - v) / scale)
        return above if scale.all() else np.where(scale == 0, point_sf(v, self._mean), above)

    def _far_logsf(self, v: Array) -> Values:
        scale, df = self._root(self._variance), np.inf if self._df is None else self._df
        return np.where(scale == 0, -np.inf, far_t_logsf((v - self._mean) / scale, df))

    def _take(self, positions: Indices, joint: Joint) -> Distribution:
        fields = self._mean, self._known_spread(), self._noise, self._variance, self._df
        mean, spread, noise, variance, df = (
            take(values, np.shape(self._mean), positions) for values in fields
        )
        return type(self)(mean, spread, noise, variance, df, joint)

    def _logpdf(self, v: Array) -> Values:
        scale = self._root(self._variance)
        density = self._standard_logpdf((v - self._mean) / scale) - np.log(scale)
        return (
            density if scale.all() else np.where(scale == 0, point_logpdf(v, self._mean), density)
        )

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        standard = self._standard_draw((count, *np.shape(self._mean)), rng)
        return self._mean + self._root(self._variance) * standard

    @abstractmethod
    def _noise_mean(self) -> Values:
        """Return the mean of the noise variance."""

    @abstractmethod
    def _standard_quantile(self, u: Values) -> Values: ...
    @abstractmethod
    def _standard_cdf(self, z: Values) -> Values: ...
    @abstractmethod
    def _standard_logpdf(self, z: Values) -> Values: ...
    @abstractmethod
    def _standard_draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array: ...


def _times(values: Values, factor: Values) -> Values:
    """Multiply ``values``, a temporary, by a factor, where zero beats infinity."""
    is_extreme = (factor == 0) | (factor == np.inf)
    if not (is_extreme if isinstance(factor, float) else is_extreme.any()):
        values *= factor
        return values
    values = np.where((factor == 0) & np.isinf(values), 0, values)
    return (values * np.where(values == 0, 0, factor))[()]


class Normal(LocationScale):
    """A Normal distribution: the noise variance is known."""

    __slots__ = ()

    def _noise_mean(self) -> Values:
        return self._variance

    def _standard_quantile(self, u: Values) -> Values:
        return special.ndtri(u)

    def _standard_cdf(self, z: Values) -> Values:
        return special.ndtr(z)

    def _standard_logpdf(self, z: Values) -> Values:
        return -0.5 * (z * z + np.log(2 * np.pi))

    def _standard_draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return draw_normal(rng, shape)


class StudentT(LocationScale):
    """A Student-t distribution: the noise variance is integrated out.

    `std` is the true standard deviation, which is infinite for ``df <= 2``.
    """

    __slots__ = ()

    @property
    def df(self) -> Values:
        """The degrees of freedom, which broadcast against `mean`."""
        return self._df

    @property
    def scale(self) -> Values:
        """The scale. Under a flat prior it is the classical standard error."""
        return self._root(self._variance)

    def _noise_mean(self) -> Values:
        return noise_mean(self._variance, self._df)

    def _standard_quantile(self, u: Values) -> Values:
        return t_quantile(self._df, u)

    def _standard_cdf(self, z: Values) -> Values:
        return t_cdf(z, self._df)

    def _standard_logpdf(self, z: Values) -> Values:
        return t_logpdf(z, self._df)

    def _standard_draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return draw_t(self._df, shape, rng)
