"""Which fits have responses that move together, and the posterior of their noise covariance."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from blm._backend.blas import dot
from blm._backend.memory import check_memory
from blm._common.typing import Array, Indices, Values
from blm._solvers.coupling import OR_APART, Correlation, Coupling
from blm._solvers.mixture import MixtureSolution
from blm._solvers.solution import ConjugateSolution, Solution
from blm._stats import SufficientStats
from blm._stats.together import MOST_TOGETHER, residual_rows
from blm.distributions import Distribution
from blm.distributions.base import Joint, Part
from blm.distributions.mixture import COMPONENTS_IN_BLOCK, Components, Mixture
from blm.noise import Noise
from blm.priors import ARD, Prior

#: The nodes over log χ², for the quantiles of a covariance.
_NODES = 1024


def couple(
    solution: Solution, stats: SufficientStats, prior: Prior, intercept: bool, noise: Noise | None
) -> Coupling | None:
    """Return what ties the responses together, or None if they are independent."""
    if len(solution.coef) < 2 or solution.shared_prior is not None:
        return None
    if not stats.has_cross_products:
        return Coupling(
            "joint results need the residual cross products of the responses, which are not kept "
            f"where their gaps, weights or counts differ, nor for over {MOST_TOGETHER} responses "
            f"without correlated=True; keep them, or {OR_APART}"
        )
    if not isinstance(solution, (ConjugateSolution, MixtureSolution)):
        return Coupling(f"responses cannot be drawn jointly under {noise or prior!r}; {OR_APART}")
    is_conjugate = isinstance(solution, ConjugateSolution) and not (noise or isinstance(prior, ARD))
    return Coupling(residual_rows(stats.form, solution.coef, intercept), is_conjugate)


def noise_covariance(solution: Any, stats: SufficientStats) -> Distribution:
    """Return the posterior of Σ, (k, k)."""
    k = stats.count_responses("noise_cov")
    if solution.coupling is None and k > 1:
        raise ValueError(
            "noise_cov is unknown, since this fit treats its responses as independent, as "
            "correlated=False, Pooled(), banks and earlier files do; read noise_var, or fit again"
        )
    check_memory(8 * k**2, "the noise covariance", "read noise_var instead")
    if solution.coupling is None:
        correlation = Correlation.of(np.ones((1, 1)), solution.df)
    else:
        correlation = solution.coupling.correlation(solution)
    is_mixture = isinstance(solution, MixtureSolution)
    estimates = solution.nodes.noise if is_mixture else solution.variance
    diagonal = solution.noise_var(slice(None))
    if correlation.df is None and (varies := diagonal.std > 0).any():
        # The nodes are values of σ² itself, so match its mean and variance by an inverse gamma.
        ratios = np.minimum(diagonal.mean, 1e300)[varies] / diagonal.std[varies]
        df = 4 + 2 * ratios.mean() ** 2
        correlation = correlation._replace(df=np.full(k, df))
        estimates = np.where(
            diagonal.mean < np.inf, diagonal.mean * (1 - 2 / df), diagonal.quantile(0.5)
        )
    source = _Wishart(correlation, np.sqrt(estimates), diagonal)
    return NoiseCovariance(source).labelled(stats.schema.model_axes * 2)


class _Wishart:
    """The elements of an inverse Wishart matrix, as the `Source` of a `Mixture`.

    With the estimate V, element (i, j) is df / χ²(df) times a Student-t of df + 1 degrees of
    freedom about Vᵢⱼ, whose squared scale is (VᵢᵢVⱼⱼ - Vᵢⱼ²) / (df + 1).
    """

    def __init__(self, correlation: Correlation, scales: Array, diagonal: Distribution) -> None:
        self.correlation, self.scales, self.diagonal = correlation, scales, diagonal
        self.df = np.inf if correlation.df is None else float(correlation.df.max())
        self.unit = np.clip(dot(correlation.root, correlation.root.T), -1, 1)
        np.fill_diagonal(self.unit, 1)
        self.sizes = np.outer(scales, scales)

    def mean(self) -> Array:
        return self._scaled(self.unit, np.sqrt(self.diagonal.mean), self.diagonal.mean)

    def mean_var(self) -> Values:
        df, share = self.df, np.zeros_like(self.unit)
        if df < np.inf:
            share = (df * self.unit**2 + df - 2) / (2 * df - 2) if df > 4 else share + 1
        return self._scaled(share, self.diagonal.std, self.diagonal.var)

    @staticmethod
    def _scaled(unit: Array, roots: Array, diagonal: Array) -> Array:
        with np.errstate(invalid="ignore"):  # zero beats infinity
            matrix = unit * roots * roots[:, None]
        matrix[(unit == 0) | (roots == 0) | (roots == 0)[:, None]] = 0
        matrix = np.triu(matrix) + np.triu(matrix, 1).T
        np.fill_diagonal(matrix, diagonal)
        return matrix

    def noise_var(self) -> Values:
        return 0.0

    def cov(self) -> Array:
        raise ValueError("noise_cov has no cov; read std, or sample it")

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        draws = np.empty((count, *self.unit.shape))
        for block, shocks in self.correlation.shocks(count, rng):
            roots = shocks.roots * (self.scales * np.sqrt(shocks.factor))[..., None]
            draws[block] = dot(roots, roots.mT)
        return draws

    def components(self) -> tuple[Values, int, Callable[[Indices], Components]]:
        df, factors, weights = self.df, np.ones(1), np.ones(1)
        if df < np.inf:
            ends = np.maximum(special.chdtri(df, [1 - 1e-10, 1e-10]), 1e-100)
            chi2 = np.geomspace(ends[0], ends[1], _NODES)
            factors, weights = df / chi2, special.softmax((df * np.log(chi2) - chi2) / 2)

        def take(elements: Indices) -> Components:
            unit, sizes = self.unit.flat[elements], np.outer(self.sizes.flat[elements], factors)
            spread = np.sqrt((1 - unit**2) / (df + 1))
            parts = unit[:, None] * sizes, spread[:, None] * sizes
            return Components(weights[None], *parts, np.full(len(elements), df + 1))

        elements = np.arange(self.unit.size).reshape(self.unit.shape)
        return elements, COMPONENTS_IN_BLOCK // _NODES, take


class _ArrayOfMeans(Distribution):
    """A distribution that NumPy reads as its mean, as it does the parts."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the mean."""
        return np.shape(self.mean)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.mean, dtype)

    def _take(self, positions: Indices, joint: Joint) -> Distribution:
        return CovariancePart(self, positions, joint)


class CovariancePart(_ArrayOfMeans, Part):
    """Some elements of a `NoiseCovariance`."""

    __slots__ = ()


class NoiseCovariance(_ArrayOfMeans, Mixture):
    """The distribution of Σ, (k, k), whose diagonal is `noise_var`. As an array it is its mean."""

    __slots__ = ()
    _source: _Wishart

    def __init__(self, source: _Wishart) -> None:
        super().__init__(source.mean(), source)

    def _with_diagonal(self, values: Array, read: str, at: Values) -> Array:
        i = np.arange(len(self.mean))
        own = np.broadcast_to(at, values.shape)[..., i, i]
        values[..., i, i] = getattr(self._source.diagonal, read)(own)
        return values

    def _interval_and_sf(self, tail: float, *values: float) -> list[Values]:
        return [self.quantile(tail), self.quantile(1 - tail), *map(self.sf, values)]

    def _quantile(self, u: Array) -> Values:
        return self._with_diagonal(super()._quantile(u), "quantile", u)

    def _cdf(self, v: Array) -> Values:
        return self._with_diagonal(super()._cdf(v), "cdf", v)

    def _sf(self, v: Array) -> Values:
        return self._with_diagonal(super()._sf(v), "sf", v)

    def _far_logsf(self, v: Array) -> Values:
        return self._with_diagonal(super()._far_logsf(v), "logsf", v)

    def _logpdf(self, v: Array) -> Values:
        return self._with_diagonal(super()._logpdf(v), "logpdf", v)
