"""Solutions whose results are mixtures of Student-t distributions."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from blm._common.typing import Array, Indices, Values
from blm._data.query import Query
from blm._solvers.detached import DetachedSource
from blm._solvers.solution import Dependence, Solution
from blm.distributions import Distribution
from blm.distributions.mixture import Components, Mixture


class Parts(NamedTuple):
    """The K components of each of n functions. Each field is (n, K), or broadcasts to it.

    ``squares`` and ``noise`` are the squared scales of the function and of a new observation.
    ``means`` and ``squares`` are whole arrays in C order, which the caller may overwrite.
    """

    weights: Array
    means: Array
    squares: Array
    noise: Array


#: Gives the parts of the functions at some positions in a query's flattened results.
PartsReader: TypeAlias = Callable[[Indices], Parts]


class MixtureSolution(Solution):
    """Posteriors that average conjugate ones, whose degrees of freedom ``df`` (models,) agree."""

    df: Array

    @abstractmethod
    def moments(self, query: Query) -> tuple[Array, Array]:
        """Return the means of the query's functions and their variances, (lines, m)."""

    @abstractmethod
    def parts(self, query: Query) -> PartsReader:
        """Return a function that gives the components of some of the query's functions."""

    def block_length(self, query: Query) -> int:
        """Return how many functions' components to hold at a time."""
        return query.block_length()

    def distribution(self, query: Query) -> Distribution:
        source = _Source(self, query)
        return Mixture(query.arrange(source.mean), source)


class _Source(Dependence):
    """The rest of a `Mixture`. Coefficients wait for their variances until those are read."""

    __slots__ = ("_mixed", "_spread", "mean")

    def __init__(self, solution: MixtureSolution, query: Query) -> None:
        self._spread: Array | None = None
        self._mixed, self.mean = solution, solution.coef
        if query.arrays is not None:
            self.mean, self._spread = solution.moments(query)
        super().__init__(solution, query, self.mean)

    def variances(self) -> tuple[Values, Values]:
        solution, query = self._mixed, self._query
        if self._spread is None:
            self._spread = solution.moments(query)[1]
        noise = query.arranged_noise()
        if np.any(noise):
            noise = noise * query.per_model(solution.noise_var(slice(None)).mean)
        return query.arrange(self._spread), noise

    def components(self) -> tuple[Values, int, Callable[[Indices], Components]]:
        solution, query = self._mixed, self.checked_query()
        read, noise = solution.parts(query), np.broadcast_to(query.noise, self.mean.shape)
        uniform = isinstance(query.noise, float)

        def components(elements: Indices) -> Components:
            parts = read(elements)
            squares = parts.squares
            squares += (query.noise if uniform else noise.flat[elements][:, None]) * parts.noise
            weights = np.ascontiguousarray(np.atleast_2d(parts.weights))
            df = solution.df[query.models_of(elements)]
            return Components(weights, parts.means, np.sqrt(squares, out=squares), df)

        elements = query.arrange(np.arange(self.mean.size).reshape(self.mean.shape))
        return elements, solution.block_length(query), components

    def _answers(self) -> DetachedSource:
        elements, step, take = self.components()
        blocks = np.split(np.arange(self.mean.size), range(step, self.mean.size, step))
        parts = Components.join([take(block) for block in blocks if len(block)])
        joint = super()._answers()
        return DetachedSource(
            joint.layout, joint.known_cov, None, self.variances(), elements, step, parts
        )
