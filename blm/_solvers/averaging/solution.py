"""The posterior of the coefficients, averaged over models."""

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot, vecdot
from blm._backend.linalg import EPSILON
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices
from blm._core import noise_mean
from blm._data.query import Query
from blm._solvers.averaging.models import SlopeMoments
from blm._solvers.averaging.problem import Problem
from blm._solvers.averaging.search import Search
from blm._solvers.mixture import MixtureSolution, Parts, PartsReader
from blm.distributions.nodes import NodeValues


class _SearchNodes:
    """The `Nodes` of a search: pairs of a model and a value of g, listed when they are read."""

    def __init__(self, problem: Problem, search: Search) -> None:
        self.df, self._search, self._unit = np.array([problem.df]), search, problem.norms[-1]

    @lazy
    def moments(self) -> SlopeMoments:
        return self._search.moments or self._search.models.moments()

    @property
    def noise(self) -> Array:
        return np.array([self.moments.noise * self._unit**2])

    @property
    def count(self) -> int:
        return len(self._search.models.nodes.weights)

    def table(self, models: Indices) -> NodeValues:
        _, weights, _, noise = self._search.models.nodes
        columns = weights, noise * self._unit**2, np.arange(len(weights))
        return [np.broadcast_to(column, (len(models), len(column))) for column in columns]


class AveragedSolution(MixtureSolution):
    """Means and variances come from the search's moments, and all else from its list of models."""

    nodes: _SearchNodes

    def __init__(self, problem: Problem, search: Search) -> None:
        self.problem, self.search = problem, search
        self.nodes, self._unit = _SearchNodes(problem, search), problem.norms[-1]

    @lazy
    def coef(self) -> Array:
        coef = self._coef(self.nodes.moments.mean[None], np.zeros(1))
        coef.flags.writeable = False
        return coef

    @property
    def ok(self) -> NDArray[np.bool_]:
        return np.ones(1, bool)

    def is_exact(self) -> NDArray[np.bool_]:
        return np.zeros(1, bool)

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
        problem, (centre, cov, _) = self.problem, self.nodes.moments
        level_var = noise_mean(self.nodes.noise[0] / problem.weight, problem.df)
        mean, variance = np.empty((2, 1, query.m))
        with np.errstate(invalid="ignore"):
            for elements in query.element_blocks(query.block_length()):
                ones, slopes = self._functions(query, elements)
                mean[0, elements] = ones * problem.mean[-1] + dot(slopes, centre)
                own = vecdot(dot(slopes, cov), slopes) + np.where(ones == 0, 0, ones**2 * level_var)
                # Nearly collinear columns have huge variances, which cancel in a prediction.
                rounding = EPSILON * dot(np.abs(slopes), np.sqrt(np.abs(cov.diagonal()))) ** 2
                doubtful = np.flatnonzero((rounding > 1e-4 * own) | (problem.df <= 2))
                for part in self._in_blocks(doubtful, query):
                    own[part] = self.parts(query)(elements[part]).moments(problem.df)[1]
                variance[0, elements] = own
        return mean, variance

    def _in_blocks(self, positions: Indices, query: Query) -> list[Indices]:
        step = self.block_length(query) if len(positions) else 1
        return [positions[start : start + step] for start in range(0, len(positions), step)]

    def covariance(self, query: Query) -> Array:
        ones, slopes = self._functions(query, np.arange(query.m))
        cov = dot(dot(slopes, self.nodes.moments.cov), slopes.T)
        cov += (
            np.outer(ones, ones) * self.nodes.noise * self.problem.inflation / self.problem.weight
        )
        if self.problem.df <= 2:
            cov = noise_mean(cov, self.problem.df)
        np.fill_diagonal(cov, self.moments(query)[1][0])
        return cov[None]

    def block_length(self, query: Query) -> int:
        width = int(self.search.models.widths.sum()) + self.nodes.count
        return min(query.block_length(), 2**21 // width + 1)

    def parts(self, query: Query) -> PartsReader:
        problem, listed = self.problem, self.search.models
        models, weights, shares, noise = listed.nodes

        def read(elements: Indices) -> Parts:
            ones, slopes = self._functions(query, elements)
            values, spreads = (part[:, models] for part in listed.project(slopes))
            level = (ones * self._unit)[:, None] ** 2 / problem.weight
            # A missing value spoils a row, even for the models that do not use its column.
            means = (ones * problem.mean[-1] + 0 * slopes.sum(axis=1))[:, None] + values * shares
            squares = (level + spreads * shares) * noise
            return Parts(weights, means.copy("C"), squares.copy("C"), noise * self._unit**2)

        return read

    def coef_given(self, node: NodeValues, factor: Array, rng: np.random.Generator) -> Array:
        listed, chosen = self.search.models, node[1][:, 0]
        models, _, shares, noise = listed.nodes
        noise = noise[chosen] * factor[:, 0]
        slopes = listed.draw(models[chosen], shares[chosen], noise, rng)
        level = self._unit * np.sqrt(noise / self.problem.weight) * rng.standard_normal(len(noise))
        return self._coef(slopes, level)[:, None]
