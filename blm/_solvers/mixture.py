"""Solutions that are weighted averages of conjugate ones."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import vecdot
from blm._backend.memory import check_memory
from blm._common.typing import Array, Indices, Values
from blm._data.query import Query
from blm._solvers.coupling import Shocks
from blm._solvers.detached import DetachedSource
from blm._solvers.packing import pack
from blm._solvers.solution import Dependence, Draws, Solution
from blm.distributions import Distribution
from blm.distributions.mixture import COMPONENTS_IN_BLOCK, Components, Mixture, read_blocks
from blm.distributions.nodes import Nodes, NodeValues, draw_nodes, mean_of_scaled, nodes_at
from blm.distributions.scale import NoiseMixture


class Parts(NamedTuple):
    """What each of n functions is at each of K nodes. Each field is (n, K), or broadcasts to it.

    At a node the function is a Student-t about ``means``, whose scale is the root of ``squares``.
    A new observation of unit weight adds ``noise`` to that square. ``means`` is a whole array in C
    order, and ``squares`` is that or one row. The caller may overwrite both.
    """

    weights: Array
    means: Array
    squares: Array
    noise: Array

    def moments(self, df: Values) -> tuple[Array, Array]:
        """Return each function's mean and variance over all the nodes, and overwrite ``means``."""
        mean = vecdot(self.weights, self.means)
        within = mean_of_scaled(vecdot(self.weights, self.squares), df)
        apart = np.subtract(self.means, mean[:, None], out=self.means)
        return mean, within + vecdot(self.weights, np.square(apart, out=apart))


#: Gives the parts of the functions at some positions in a query's flattened results.
PartsReader: TypeAlias = Callable[[Indices], Parts]


class MixtureSolution(Solution):
    """Posteriors that are Normal given σ² and a node, and averaged over weighted nodes.

    A node is a value of the hyperparameters, a choice of columns, or a draw of a Markov chain.
    At a node σ² is inverse gamma, or known if the degrees of freedom are infinite.

    A subclass must supply these, and nothing else:

    - ``coef``, the posterior means, (models, q);
    - ``nodes``, the `Nodes`, such as ``GivenNodes(weights, noise, df)``. The distribution of σ²
      keeps this object, so it must not refer to fitted rows;
    - `parts`, from which come all the marginal distributions;
    - `coef_given`, from which come all the draws;
    - `covariance` and `log_evidence`.

    It may override `moments` with something quicker, and `block_length` if `parts` needs far more
    room than a value for each node.
    """

    nodes: Nodes
    #: The most threads for `summaries`.
    workers: int | None = 1

    @abstractmethod
    def parts(self, query: Query) -> PartsReader:
        """Return a function that gives the parts of some of the query's functions."""

    @abstractmethod
    def coef_given(self, node: NodeValues, factor: Array, rng: np.random.Generator) -> Array:
        """Draw coefficients, (count, models, q), at nodes that have been drawn.

        ``node`` has the values that follow the weights in ``nodes.table``, each (count, models).
        The first is the noise, and σ² is that times ``factor``. A solution that takes several
        responses also accepts ``normal``, a function to use in place of `draw_normal`.
        """

    @property
    def df(self) -> Array:
        """Each model's degrees of freedom, which all its nodes share."""
        return self.nodes.df

    @property
    def ok(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.nodes.noise)

    def is_exact(self) -> NDArray[np.bool_]:
        return self.nodes.noise == 0

    def block_length(self, query: Query) -> int:
        """Return how many functions' parts to read at a time."""
        # A quarter of the most stays in cache, but Python's share grows if a block has few rows.
        most = COMPONENTS_IN_BLOCK // self.nodes.count + 1
        return min(query.block_length(), most, max(most // 4, 512))

    def element_blocks(self, query: Query) -> Iterator[Indices]:
        """Yield the positions in the query's flattened results, `block_length` at a time."""
        return query.element_blocks(self.block_length(query))

    def moments(self, query: Query) -> tuple[Array, Array]:
        """Return the means of the query's functions and their variances, (lines, m)."""
        return self.summaries(query, Parts.moments)

    def summaries(
        self, query: Query, read: Callable[[Parts, Array], Sequence[Array]], count: int = 2
    ) -> Any:
        """Return the ``count`` values, each (lines, m), that ``read`` takes from parts and df."""
        query.reject_infinite()
        found, parts = np.empty((count, math.prod(query.lines) * query.m)), self.parts(query)

        def read_block(block: slice) -> int:
            elements = np.arange(block.start, block.stop)
            found[:, block] = read(parts(elements), self.df[query.models_of(elements)])
            return len(elements) * self.nodes.count

        read_blocks(read_block, found.shape[1], self.block_length(query), self.workers)
        return tuple(found.reshape(count, math.prod(query.lines), query.m))

    def distribution(self, query: Query) -> Distribution:
        # The coefficients' variances are costly and seldom read, so they wait.
        mean, variance = (self.coef, None) if query.arrays is None else self.moments(query)
        return Mixture(query.arrange(mean), QuerySource(self, query, mean, variance))

    def noise_var(self, models: Any) -> Distribution:
        return NoiseMixture(self.nodes, self.positions(models))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        node, factor = draw_nodes(self.nodes, self.positions(slice(None)), count, rng)
        return Draws(self.coef_given(node, factor, rng), node[0] * factor)

    def draw_given(self, shocks: Shocks, rng: np.random.Generator) -> Draws:
        node = nodes_at(self.nodes, self.positions(slice(None)), shocks.uniform(rng))
        coef_given: Callable[..., Array] = self.coef_given
        coef = coef_given(node, shocks.factor, rng, normal=shocks.normal)
        return Draws(coef, node[0] * shocks.factor)

    def positions(self, models: Any) -> Values:
        """Return the positions of the models that an index or a slice picks."""
        return np.arange(len(self.df))[models] if isinstance(models, slice) else np.intp(models)


class QuerySource(Dependence):
    """The `Source` of a query's `Mixture`. A ``variance`` of None is found when it is read."""

    __slots__ = ("_variance",)
    _solution: MixtureSolution

    def __init__(
        self, solution: MixtureSolution, query: Query, mean: Array, variance: Array | None
    ) -> None:
        super().__init__(solution, query, mean)
        self._variance = variance

    def mean_var(self) -> Values:
        if self._variance is None:
            self._variance = self._solution.moments(self.checked_query())[1]
        return self._query.arrange(self._variance)

    def noise_var(self) -> Values:
        nodes, noise = self._solution.nodes, self._query.arranged_noise()
        if not np.any(noise):
            return noise
        return noise * self._query.per_model(mean_of_scaled(nodes.noise, nodes.df))

    def components(self) -> tuple[Values, int, Callable[[Indices], Components]]:
        solution, query = self._solution, self.checked_query()
        read, noise = solution.parts(query), np.broadcast_to(query.noise, self._mean.shape)
        uniform = isinstance(query.noise, float)

        def components(elements: Indices) -> Components:
            parts = read(elements)
            added = (query.noise if uniform else noise.flat[elements][:, None]) * parts.noise
            squares = parts.squares
            squares = np.add(squares, added, out=squares if len(squares) > 1 else None)
            scales = np.broadcast_to(np.sqrt(squares, out=squares), parts.means.shape)
            weights = np.ascontiguousarray(np.atleast_2d(parts.weights))
            df = solution.df[query.models_of(elements)]
            return Components(weights, parts.means, scales, df)

        return query.arranged_elements(), solution.block_length(query), components

    def _answers(self) -> DetachedSource:
        size = 2 * self._mean.size * self._solution.nodes.count
        check_memory(size, "the components of the mixtures", "pickle the posterior")
        (_, step, take), joint = self.components(), super()._answers()
        packs = [pack(take(elements)) for elements in self._query.element_blocks(step)]
        return DetachedSource(
            joint.layout, joint.known_cov, None, self.mean_var(), self.noise_var(), step, packs
        )
