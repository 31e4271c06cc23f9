"""The posterior of the coefficients, averaged over models."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot, vecdot
from blm._backend.linalg import EPSILON
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices
from blm._core import noise_mean
from blm._data.query import Query
from blm._solvers.averaging.models import Moments
from blm._solvers.averaging.problem import Problem
from blm._solvers.averaging.search import Search
from blm._solvers.mixture import MixtureSolution, Parts, PartsReader
from blm._solvers.solution import Draws
from blm.distributions import Distribution, InverseGamma
from blm.distributions.scale import NoiseMixture


class AveragedSolution(MixtureSolution):
    """Means and variances come from the search's moments, and all else from its list of models."""

    def __init__(self, problem: Problem, search: Search) -> None:
        self.problem, self.search = problem, search
        self.df, self._unit = np.array([problem.df]), problem.norms[-1]

    @lazy
    def _moments(self) -> Moments:
        return self.search.moments or self.search.models.moments()

    @lazy
    def coef(self) -> Array:
        coef = self._coef(self._moments.mean[None], np.zeros(1))
        coef.flags.writeable = False
        return coef

    @property
    def noise(self) -> Array:
        """The mean squared scale of the noise."""
        return np.array([self._moments.noise * self._unit**2])

    def nodes(self, models: Indices) -> Array:
        """Return the components' weights and noise, laid out as `Profiles.nodes` has them."""
        components = self.search.models.components
        nodes = np.zeros((4, len(models), len(components.weights)))
        nodes[0], nodes[2] = components.weights, components.noise * self._unit**2
        return nodes

    @property
    def ok(self) -> NDArray[np.bool_]:
        return np.ones(1, bool)

    def is_exact(self) -> NDArray[np.bool_]:
        return np.zeros(1, bool)

    def noise_var(self, models: Any) -> Distribution:
        return NoiseMixture(self, np.zeros(1, np.intp)[models])

    def log_evidence(self) -> Array:
        return np.array([self.problem.null_evidence + self.search.log_bayes_factor])

    def _coef(self, slopes: Array, level: Array) -> Array:
        """Return coefficients, from slopes in unit norms and the change in the mean response."""
        problem = self.problem
        slopes = slopes * (self._unit / problem.norms[:-1])
        if not problem.intercept:
            return slopes
        return np.c_[problem.mean[-1] + level - dot(slopes, problem.mean[:-1]), slopes]

    def _functions(self, query: Query, elements: Indices) -> tuple[Array, Array]:
        """Return the multipliers of the mean response, and of the slopes in unit norms."""
        ones, slopes = query.functions(elements, sparse=False)
        slopes -= np.outer(ones, self.problem.mean[:-1])
        slopes *= self._unit / self.problem.norms[:-1]
        return ones, slopes

    def moments(self, query: Query) -> tuple[Array, Array]:
        query.reject_infinite()
        problem, (centre, cov, _) = self.problem, self._moments
        level_var = noise_mean(self.noise[0] / problem.weight, problem.df)
        mean, variance = np.empty((2, 1, query.m))
        with np.errstate(invalid="ignore"):
            for elements in query.element_blocks():
                ones, slopes = self._functions(query, elements)
                mean[0, elements] = ones * problem.mean[-1] + dot(slopes, centre)
                spread = vecdot(dot(slopes, cov), slopes) + np.where(
                    ones == 0, 0, ones**2 * level_var
                )
                # Nearly collinear columns have huge variances, which cancel in a prediction.
                rounding = EPSILON * dot(np.abs(slopes), np.sqrt(np.abs(cov.diagonal()))) ** 2
                doubtful = np.flatnonzero((rounding > 1e-4 * spread) | (problem.df <= 2))
                for part in self._in_blocks(doubtful, query):
                    weights, means, squares, _ = self.parts(query)(elements[part])
                    offsets = means - vecdot(means, weights)[:, None]
                    spread[part] = noise_mean(vecdot(squares, weights), problem.df)
                    spread[part] += vecdot(offsets * offsets, weights)
                variance[0, elements] = spread
        return mean, variance

    def _in_blocks(self, positions: Indices, query: Query) -> list[Indices]:
        step = self.block_length(query) if len(positions) else 1
        return [positions[start : start + step] for start in range(0, len(positions), step)]

    def covariance(self, query: Query) -> Array:
        ones, slopes = self._functions(query, np.arange(query.m))
        cov = dot(dot(slopes, self._moments.cov), slopes.T)
        cov += np.outer(ones, ones) * self.noise * self.problem.inflation / self.problem.weight
        if self.problem.df <= 2:
            cov = noise_mean(cov, self.problem.df)
        np.fill_diagonal(cov, self.moments(query)[1][0])
        return cov[None]

    def block_length(self, query: Query) -> int:
        models = self.search.models
        return min(
            query.block_length(),
            2**21 // int(models.widths.sum() + len(models.components.models)) + 1,
        )

    def parts(self, query: Query) -> PartsReader:
        problem, listed = self.problem, self.search.models
        models, weights, shares, noise = listed.components

        def read(elements: Indices) -> Parts:
            ones, slopes = self._functions(query, elements)
            values, spreads = (part[:, models] for part in listed.project(slopes))
            level = (ones * self._unit)[:, None] ** 2 / problem.weight
            # A missing value spoils a row, even for the models that do not use its column.
            means = (ones * problem.mean[-1] + 0 * slopes.sum(axis=1))[:, None] + values * shares
            squares = (level + spreads * shares) * noise
            return Parts(weights, means.copy("C"), squares.copy("C"), noise * self._unit**2)

        return read

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        listed = self.search.models
        models, weights, shares, noise = listed.components
        chosen = rng.choice(len(weights), count, p=weights)
        noise = noise[chosen] * InverseGamma(np.float64(1), self.df[0]).sample_apart(count, rng)
        slopes = listed.draw(models[chosen], shares[chosen], noise, rng)
        level = self._unit * np.sqrt(noise / self.problem.weight) * rng.standard_normal(count)
        return Draws(self._coef(slopes, level)[:, None], self._unit**2 * noise[:, None])
