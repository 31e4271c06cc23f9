"""Each group's posterior, with the distribution that the groups share integrated out."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices
from blm._core import Triangles
from blm._data.names import Names
from blm._data.query import Query, coefficients
from blm._solvers.mixture import MixtureSolution, Parts, PartsReader
from blm._solvers.pooling.population import Population
from blm._solvers.pooling.solution import PooledSolution, label_key
from blm._solvers.solution import Draws, Solution
from blm._stats.triangles import separate
from blm.distributions.nodes import Nodes, NodeValues, mean_of_scaled
from blm.priors.pooled import LearntGaussian


class _SharedNodes:
    """The `Nodes` of one model, as those of each of several."""

    def __init__(self, one: Nodes, models: int) -> None:
        self._one, self.count = one, one.count
        self.df, self.noise = one.df.repeat(models), one.noise.repeat(models)

    def table(self, models: Indices) -> NodeValues:
        return self._one.table(np.zeros_like(models))


class _Levels(MixtureSolution):
    """A model for each of some ``levels`` of a population. Each new level has one of ``keys``."""

    are_independent = False
    population: Population

    def __init__(
        self, population: Population, levels: Indices, keys: list[int], intercept: bool
    ) -> None:
        self.population, self._levels, self._keys = population, levels, keys
        self._intercept, self.nodes = intercept, _SharedNodes(population.nodes, len(levels))

    @lazy
    def _coef_moments(self) -> tuple[Array, Array]:
        """The means cost as much as the variances, so both are kept."""
        query = coefficients(self.population.q, self._intercept, self._levels.shape)
        means, variances = super().moments(query)
        means.flags.writeable = variances.flags.writeable = False
        return means, variances

    @lazy
    def coef(self) -> Array:
        return self._coef_moments[0]

    def moments(self, query: Query) -> tuple[Array, Array]:
        return self._coef_moments if query.arrays is None else super().moments(query)

    def block_length(self, query: Query) -> int:
        return self.population.block_length(query)

    def _of_levels(self, query: Query, elements: Indices) -> Query:
        ones, slopes = query.functions(elements, sparse=False)
        functions = np.column_stack([ones, slopes]) if query.intercept else slopes
        return self.population.query(functions, self._levels[query.models_of(elements)])

    def parts(self, query: Query) -> PartsReader:
        def parts(elements: Indices) -> Parts:
            return self.population.parts(self._of_levels(query, elements))(np.arange(len(elements)))

        return parts

    def covariance(self, query: Query) -> Array:
        population, lines = self.population, math.prod(query.lines)
        if not query.m:
            return np.empty((lines, 0, 0))
        if lines == 1:
            return population.covariance(self._of_levels(query, np.arange(query.m)))
        # Only each group's own covariance is wanted, which the variances of sums give.
        sums = Query((population.pairs,), query.q, query.intercept, query.models)
        functions = dot(query.matrix(), population.scaling)
        within, between = (
            dot(dot(functions, population.from_pairs(variances)), functions.mT)
            for variances in self.summaries(sums, _within_and_between)
        )
        np.multiply(within, mean_of_scaled(1.0, population.df[0]), out=within, where=within != 0)
        return within + between

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        coef, noise_var = self.population.draw_levels(self._keys, count, rng)
        return Draws(coef[:, self._levels], np.tile(noise_var, len(self._levels)))

    def coef_given(self, node: NodeValues, factor: Array, rng: np.random.Generator) -> Array:
        raise NotImplementedError  # the groups share one node, which `draw` picks

    def log_evidence(self) -> Array:
        raise NotImplementedError


def _within_and_between(parts: Parts, df: Array) -> tuple[Array, Array]:
    weights = parts.weights[0]
    apart = parts.means - dot(parts.means, weights)[:, None]
    return dot(parts.squares, weights), dot(apart**2, weights)


class IntegratedSolution(_Levels):
    """All the groups of a fit under `Pooled`. One with no rows is a new level."""

    def __init__(self, data: Triangles, terms: Names, intercept: bool, workers: int | None) -> None:
        self._data, self._workers, groups = data, workers, separate(data)
        has_rows = groups.pivots[:, 0] > 0
        fitted, empty = np.flatnonzero(has_rows), np.flatnonzero(~has_rows)
        population = Population(groups.take(fitted), terms, intercept, workers)
        super().__init__(population, np.r_[fitted, empty].argsort(), empty.tolist(), intercept)

    @lazy
    def shared_prior(self) -> LearntGaussian:
        return self.population.new_group()

    def log_evidence(self) -> Array:
        fixed = PooledSolution(self.shared_prior, self._data, self._intercept, self._workers)
        return fixed.log_evidence()

    def with_unseen(self, index: Indices, labels: NDArray[Any]) -> tuple[Solution, Indices]:
        models, index = np.unique(index, return_inverse=True)
        new = len(self._levels) + np.arange(len(labels))
        levels = np.r_[new[::-1], self._levels[models[len(labels) :]]]
        keys = self._keys + [label_key(label) for label in labels]
        return _Levels(self.population, levels, keys, self._intercept), index
