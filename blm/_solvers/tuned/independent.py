"""A Gaussian prior in the coefficients' own units, averaged over an unknown noise variance.

Given σ² this is a ridge regression whose penalty is σ². Along each of q directions the prior has a
precision of 1, or of 0 where it is flat, and the data add value / σ². So the directions are
independent, with variance σ² / (precision σ² + value), and only their spreads depend on σ².
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot, vecdot
from blm._backend.memory import check_memory
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Values
from blm._core import Profiles, draw_normal
from blm._data.query import Query
from blm._solvers.coupling import Shocks
from blm._solvers.mixture import MixtureSolution, Parts, PartsReader
from blm._solvers.solution import Draws
from blm._solvers.tuned.base import ProfileNodes, profile
from blm._solvers.tuned.directions import times
from blm._solvers.tuned.prior_axes import PriorAxes, no_noise_left
from blm.distributions import Distribution
from blm.distributions.nodes import MODELS_IN_BLOCK, NodeValues
from blm.distributions.scale import Hyper, NoiseMixture
from blm.priors.hyperprior import Hyperprior

#: The entries of a table of directions and nodes, over all the models that are read at a time.
_TABLE_SIZE = 2**22


class _NoiseNodes(ProfileNodes):
    """Values of σ², which has a mean only with over 2 degrees of freedom."""

    def __init__(self, profiles: Profiles) -> None:
        super().__init__(profiles)
        self.df = np.full(len(profiles.df), np.inf)
        self.noise = np.where((profiles.df <= 2) & (profiles.noise > 0), np.inf, profiles.noise)


class _NoiseVar(Hyper):
    """The distribution of σ². The nodes give its moments, but would round its quantiles."""

    __slots__ = ()

    def _at_nodes(self) -> NoiseMixture:
        return NoiseMixture(_NoiseNodes(self._profiles), self._models)

    @property
    def mean(self) -> Values:
        """The mean, which is infinite with up to 2 degrees of freedom."""
        return self._at_nodes().mean

    @property
    def std(self) -> Values:
        """The standard deviation, which is infinite with up to 4 degrees of freedom."""
        is_heavy = (self._profiles.df[self._models] <= 4) & ~self._is_point()
        return np.where(is_heavy, np.inf, self._at_nodes().std)[()]

    @property
    def var(self) -> Values:
        """The variance."""
        return np.square(self.std)


class IndependentSolution(MixtureSolution):
    """The posteriors of `Gaussian` with no ``noise_var``, whose β is independent of σ² a priori."""

    nodes: _NoiseNodes

    def __init__(self, axes: PriorAxes, workers: int | None) -> None:
        self.axes, values, flat = axes, axes.values[:, axes.flat :], axes.flat
        self.profiles = profile(
            values, axes.responses, axes.residual, axes.df, Hyperprior.none(1.0), workers, tied=True
        )
        self.nodes, self.workers = _NoiseNodes(self.profiles), workers
        models = np.arange(len(axes.residual))
        self._pulls = np.zeros((len(models), axes.values.shape[1]))
        self._pulls[:, flat:] = axes.responses * np.sqrt(values)[axes.designs]
        self._means = np.where(self.ok[:, None], self._pulls, np.nan)
        self._means[:, flat:] *= self.profiles.gains
        self.coef = self._coef(self._means, models)
        self.coef[~self.ok] = np.nan
        self.coef.flags.writeable = False

    def failure(self) -> ValueError | None:
        return self.axes.failure or (None if self.is_proper() else no_noise_left())

    def _coef(self, amounts: Array, models: Indices) -> Array:
        axes = self.axes
        return axes.centre[models] + times(amounts, axes.loadings.mT, axes.designs[models])

    def _given(self, noise: Array, models: Indices) -> tuple[Array, Array]:
        """Return the directions' means and variances, (n, r, K), at values of σ², (n, K)."""
        values, noise = self.axes.values[self.axes.designs[models], :, None], noise[:, None]
        is_proper = np.arange(values.shape[1])[:, None] >= self.axes.flat
        totals = np.where(values > 0, values + is_proper * noise, 1)
        variances = np.where(values > 0, noise / totals, 1 + 0 * noise)
        return self._pulls[models, :, None] / totals, variances

    def _tables(self, models: Indices) -> tuple[Array, Array, Array, Array]:
        """Return some models' weights and σ² at each node, and `_given` those."""
        weights, noise, *_ = self.nodes.table(models)
        return weights, noise, *self._given(noise, models)

    @lazy
    def _only_tables(self) -> tuple[Array, Array, Array, Array]:
        return self._tables(np.zeros(1, np.intp))

    def _functions(self, query: Query, elements: Indices) -> tuple[Array, Array, Indices]:
        """Return functions' values at the centre, their multipliers of directions, and models."""
        axes, models = self.axes, query.models_of(elements)
        ones, rows = query.functions(elements, sparse=False)
        rows = np.column_stack([ones, rows]) if query.intercept else rows
        along = times(rows, axes.loadings, axes.designs[models])
        return vecdot(rows, axes.centre[models]), along, models

    def block_length(self, query: Query) -> int:
        models = _TABLE_SIZE // max(self._pulls.shape[1] * self.nodes.count, 1) + 1
        length = super().block_length(query)
        return length if models >= len(self.coef) else min(length, models)

    def parts(self, query: Query) -> PartsReader:
        def read(elements: Indices) -> Parts:
            level, along, models = self._functions(query, elements)
            distinct, which = np.unique(models, return_inverse=True)
            tables = self._only_tables if len(self.coef) == 1 else self._tables(distinct)
            weights, noise, means, variances = tables
            own = which if len(distinct) > 1 else slice(None)
            means = times(along, means, which) + level[:, None]
            return Parts(weights[own], means, times(along * along, variances, which), noise[own])

        return read

    def _is_unbounded(self, along: Array, models: Indices) -> NDArray[np.bool_]:
        """Return whether each function has a flat direction, in a model whose σ² has no mean."""
        return np.isinf(self.nodes.noise[models]) & (along[:, : self.axes.flat] != 0).any(axis=1)

    def moments(self, query: Query) -> tuple[Array, Array]:
        mean, variance = super().moments(query)
        if np.isinf(self.nodes.noise).any():
            for elements in self.element_blocks(query):
                unbounded = self._is_unbounded(*self._functions(query, elements)[1:])
                variance.flat[elements[unbounded & ~np.isnan(mean.flat[elements])]] = np.inf
        return mean, variance

    def covariance(self, query: Query) -> Array:
        shape, r = (int(np.prod(query.lines)), query.m), self._pulls.shape[1]
        size = shape[0] * query.m
        check_memory(size * (2 * r + self.nodes.count), "the covariance", "read std instead")
        roots, heavy = np.zeros((size, r + self.nodes.count)), np.zeros((size, self.axes.flat))
        for elements in self.element_blocks(query):
            _, along, models = self._functions(query, elements)
            distinct, which = np.unique(models, return_inverse=True)
            weights, _, means, variances = self._tables(distinct)
            deviations = (means - self._means[distinct, :, None]) * np.sqrt(weights)[:, None]
            roots[elements, :r] = along * np.sqrt(vecdot(variances, weights[:, None]))[which]
            roots[elements, r : r + weights.shape[1]] = times(along, deviations, which)
            heavy[elements] = along[:, : heavy.shape[1]] * np.isinf(self.nodes.noise[models, None])
        lines, heavy_lines = (a.reshape(*shape, a.shape[1]) for a in (roots, heavy))
        cov = dot(lines, lines.mT)
        if heavy.any():
            unbounded = dot(heavy_lines, heavy_lines.mT)
            cov = np.where(np.abs(unbounded) > 0, np.copysign(np.inf, unbounded), cov)
        return cov

    def noise_var(self, models: Any) -> Distribution:
        return _NoiseVar(self.profiles, self.positions(models), -1)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        noise = self.noise_var(slice(None)).sample(count, rng=rng)  # between the nodes too
        return Draws(self.coef_given((noise,), np.ones(noise.shape), rng), noise)

    def draw_given(self, shocks: Shocks, rng: np.random.Generator) -> Draws:
        noise = self.noise_var(slice(None)).quantile(shocks.uniform(rng))
        return Draws(self.coef_given((noise,), shocks.factor, rng, shocks.normal), noise)

    def coef_given(
        self, node: NodeValues, factor: Array, rng: np.random.Generator, normal: Any = draw_normal
    ) -> Array:
        models = np.tile(np.arange(len(self.coef)), len(factor))
        means, variances = (a[..., 0] for a in self._given(node[0].reshape(-1, 1), models))
        amounts = means + np.sqrt(variances) * normal(rng, means.shape)
        return self._coef(amounts, models).reshape(len(factor), *self.coef.shape)

    def matched_noise(self) -> tuple[Array, Array]:
        # Both match the mean and the variance of 1 / σ², which is gamma under a conjugate prior.
        variance, df = np.empty((2, len(self.coef)))
        for start in range(0, len(df), MODELS_IN_BLOCK):
            models = np.arange(start, min(start + MODELS_IN_BLOCK, len(df)))
            weights, _, precisions, _ = self.nodes.table(models)
            variance[models] = 1 / vecdot(weights, precisions)
            with np.errstate(invalid="ignore"):
                df[models] = 2 / vecdot(weights, (precisions * variance[models, None] - 1) ** 2)
        return variance, np.where(variance == 0, self.profiles.df, df)

    def fixed_values(self) -> dict[str, Array]:
        # A known σ² must be positive, so that of an exact fit is one too small to shrink anything.
        values, variance = self.axes.values, self.matched_noise()[0]
        least = values.min(axis=1, where=values > 0, initial=1)[self.axes.designs]
        return {"noise_var": np.where(variance == 0, 1e-14 * least, variance)}

    def log_evidence(self) -> Array:
        return self.profiles.log_mass + self.axes.log_constant()
