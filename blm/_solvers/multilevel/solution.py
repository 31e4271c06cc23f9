"""The posterior of a multilevel model, as a mixture over values of its variances."""

import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from blm._backend.blas import call_blas, dot, thin_dot, vecdot
from blm._backend.threads import WORTH_THREADS
from blm._common.lazy import lazy
from blm._common.progress import progress_bar
from blm._common.typing import Array, Indices
from blm._data.query import Query
from blm._solvers.mixture import MixtureSolution, Parts, PartsReader, QuerySource
from blm._solvers.multilevel.components import draw_covariances, points
from blm._solvers.multilevel.compression import compressed
from blm._solvers.multilevel.integration import Integral, integrate
from blm._solvers.multilevel.model import Model
from blm._solvers.multilevel.reading import Asked, Loadings, Reader, loadings
from blm._solvers.multilevel.system import Functions, Given
from blm._solvers.solution import Draws
from blm.distributions import Distribution
from blm.distributions.mixture import Mixture
from blm.distributions.nodes import GivenNodes, NodeValues, draw_nodes, mean_of_scaled
from blm.distributions.scale import NoiseMixture

#: The nodes' posteriors of all the effects are kept between reads if they have so few values.
_KEPT_VALUES = 2**26
#: Nodes that each take more multiply-adds than this are worth the trouble of making them fewer.
_COSTLY_NODE = 2e6


class MultilevelSolution(MixtureSolution):
    """Integrates over the variances. Given those, the coefficients and effects are conjugate."""

    holds_rows = True

    def __init__(self, model: Model, integrate: Callable[..., Integral] = integrate) -> None:
        self.model, system = model, model.system
        self.workers = system.workers
        with progress_bar(None, None, "step") as advance:
            self._integral = integrate(system, advance)
        nodes = self._integral.nodes
        self._theta, self._weights = compressed(nodes) if system.cost > _COSTLY_NODE else nodes
        corners = system.evaluate(self._theta)[1]
        self._noise = system.noise_scale(corners[:, -1, -1], self._theta) * model.unit**2
        self.nodes = GivenNodes(self._weights[None], self._noise[None], np.array([system.node_df]))

        # The plain columns' posterior needs no more than their corner D U of the factor.
        upper = np.triu(corners[:, :-1, :-1])
        inverse = call_blas(np.linalg.inv, upper, cost=upper.shape[1] ** 3)
        self._means = np.einsum("kij,kj->ki", inverse, corners[:, :-1, -1]) * model.unit
        self._roots = inverse * np.sqrt(upper.diagonal(0, 1, 2))[:, None]
        self.coef = (model.offset + dot(model.basis, dot(self._weights, self._means)))[None]
        self.coef.flags.writeable = False

    @lazy
    def _runs(self) -> list[Array]:
        return self.model.system.runs(self._theta)

    @lazy
    def _kept(self) -> dict[int, Given]:
        return {}

    def log_evidence(self) -> Array:
        if np.isnan(self._integral.log_mass):
            raise ValueError(
                "log_evidence is unknown, since this model has so many variances that they were "
                "sampled; compare such models by loo"
            )
        return self.model.log_evidence(self._integral.log_mass)

    @lazy
    def covariances(self) -> tuple[Array, dict[str, Array]]:
        """Weights (K,), and by factor that many values of its terms' covariance, (K, q, q)."""
        return draw_covariances(self.model, self._integral)

    @lazy
    def _noise_nodes(self) -> GivenNodes:
        """Where each node has one value of σ², its quantiles need many more of them."""
        if not self.model.system.is_tied:
            return cast(GivenNodes, self.nodes)
        _, weights, noise = points(self.model.system, self._integral)
        return GivenNodes(weights[None], noise[None] * self.model.unit**2, self.df)

    def noise_var(self, models: Any) -> Distribution:
        return NoiseMixture(self._noise_nodes, self.positions(models))

    def block_length(self, query: Query) -> int:
        # A posterior that is not kept is found again for each block, so blocks are then long.
        length = super().block_length(query)
        return length if self._is_small else max(length, 2**24 // self.nodes.count)

    def distribution(self, query: Query) -> Distribution:
        layout = self.model.system.layout
        effects = layout.m + math.prod(layout.factors.shape[:2])
        if query.level_sums or query.m <= effects or not self._is_small:
            return super().distribution(query)
        # So many means are quicker to find from those of the effects, and the variances can wait.
        query.reject_infinite()
        reader, mean = Reader(self.model, query), np.empty((1, query.m))
        for rows in query.element_blocks(query.block_length()):
            mean[0, rows] = self._mean_of(reader(rows))
        return Mixture(query.arrange(mean), QuerySource(self, query, mean, None))

    def _mean_of(self, asked: Asked) -> Array:
        if asked.whole is None:
            return asked.offset + dot(asked.plain, dot(self._weights, self._means))
        (levels, z, columns, values), (of_head, of_columns) = asked.whole, self._effect_means
        return asked.offset + vecdot(z, of_head[levels]) + vecdot(values, of_columns[columns])

    @lazy
    def _effect_means(self) -> tuple[Array, Array]:
        """Those of the head's levels, with a last row of zeros for no level, and of the columns."""
        layout = self.model.system.layout
        (count, q), m = layout.factors.shape[:2], layout.m
        each = Functions(
            np.r_[np.arange(count).repeat(q), np.full(m, -1)],
            np.vstack([np.tile(np.eye(q), (count, 1)), np.zeros((m, q))]),
            np.r_[np.full(count * q, m - 1), np.arange(m)][:, None],
            np.r_[np.zeros(count * q), np.ones(m)][:, None],
        )
        runs = zip(self._read(each), self.model.system.runs(self._weights), strict=True)
        means = self.model.unit * np.add.reduce([dot(run[0], weights) for run, weights in runs])
        return np.r_[means[:-m], np.zeros(q)].reshape(-1, q), means[-m:]

    def parts(self, query: Query) -> PartsReader:
        reader, components = Reader(self.model, query), self.model.system.variances.components

        def parts(elements: Indices) -> Parts:
            asked = reader(elements)
            if asked.whole is None:
                means = thin_dot(asked.plain, self._means.T)
                squares = np.column_stack(
                    [part.sum(axis=-1).T for part in self._squared_roots(asked.plain)]
                )
            elif asked.sums is not None:
                nodes = [(node.mean, node.variances()) for node in self._loadings(asked)]
                means, squares = np.stack(nodes, axis=-1)
                means *= self.model.unit
            else:
                runs = self._read(asked.whole)
                means, squares = runs[0] if len(runs) == 1 else np.concatenate(runs, axis=-1)
                means *= self.model.unit
            for i, (_, z) in asked.unseen.items() if asked.sums is None else ():
                squares += (dot(z, components[i].root(self._theta)) ** 2).sum(axis=-1).T
            means += asked.offset[:, None]
            squares = np.ascontiguousarray(np.maximum(squares, 0, out=squares))
            squares *= self._noise
            squares[np.isnan(asked.offset)] = np.nan
            return Parts(self._weights[None], means, squares, self._noise[None])

        return parts

    def _squared_roots(self, plain: Array) -> Iterator[Array]:
        step = max(2**20 // max(plain.size, 1), 1)
        for start in range(0, len(self._roots), step):
            yield dot(plain, self._roots[start : start + step]) ** 2

    def covariance(self, query: Query) -> Array:
        asked = Reader(self.model, query)(np.arange(query.m))
        scales = self._weights * self._noise
        within, means = np.zeros((query.m, query.m)), np.empty((len(scales), query.m))
        if asked.whole is None:
            cov = np.einsum("k,kij->ij", scales, dot(self._roots, self._roots.mT))
            within, means = (
                dot(dot(asked.plain, cov), asked.plain.T),
                dot(self._means, asked.plain.T),
            )
        else:
            for k, node in enumerate(self._loadings(asked)):
                within += scales[k] * node.covariance()
                means[k] = node.mean * self.model.unit
        between = (means - dot(self._weights, means) + 0 * asked.offset).T * np.sqrt(self._weights)
        np.multiply(within, mean_of_scaled(1.0, self.df[0]), out=within, where=within != 0)
        return (within + dot(between, between.T))[None]

    def coef_given(self, node: NodeValues, factor: Array, rng: np.random.Generator) -> Array:
        plain = self._draw_plain(node[1][:, 0], np.sqrt(node[0] * factor), rng)
        return (self.model.offset + dot(plain, self.model.basis.T))[:, None]

    def _draw_plain(self, picks: Indices, sigma: Array, rng: np.random.Generator) -> Array:
        draws = rng.standard_normal((len(picks), self._means.shape[1])) * sigma
        for k in np.unique(picks):
            draws[picks == k] = self._means[k] + dot(draws[picks == k], self._roots[k].T)
        return draws

    def draw_functions(self, query: Query, count: int, rng: np.random.Generator) -> Draws:
        asked = Reader(self.model, query)(np.arange(query.m))
        (noise, picks), factor = draw_nodes(self.nodes, np.zeros(1, np.intp), count, rng)
        sigma, picks = np.sqrt(noise * factor), picks[:, 0]
        if asked.whole is None or not query.m:
            draws = dot(self._draw_plain(picks, sigma, rng), asked.plain.T)
        else:
            draws = np.empty((count, query.m))
            for k, node in enumerate(self._loadings(asked)):
                if len(own := np.flatnonzero(picks == k)):
                    deviations = sigma[own] * node.deviations(len(own), rng)
                    draws[own] = node.mean * self.model.unit + deviations
        return Draws((draws + asked.offset)[:, None], noise * factor)

    def _loadings(self, asked: Asked) -> Iterator[Loadings]:
        for i, theta in enumerate(self._runs):
            yield from loadings(self.model, asked, self._posterior(i), theta)

    def _read(self, functions: Functions) -> list[Array]:
        """Return each run's means of some functions and their variances, in the system's units."""
        system, count = self.model.system, len(self._runs)

        def read(i: int) -> Array:
            return cast(Array, self._posterior(i).read(functions))

        cost = (functions.z.shape[1] + functions.values.shape[1]) ** 2 * len(functions.z)
        if len(self._kept) == count and cost * self.nodes.count < WORTH_THREADS:
            return list(map(read, range(count)))
        return system.each_run(read, count)

    @property
    def _is_small(self) -> bool:
        return self.model.system.levels.size * self.nodes.count <= _KEPT_VALUES

    def _posterior(self, run: int) -> Given:
        if (given := self._kept.get(run)) is None:
            given = self.model.system.posterior(self._runs[run])
            if self._is_small:
                self._kept[run] = given
        return given
