"""A posterior of draws whose new rows have Student-t noise."""

from collections.abc import Callable
from typing import Any

import numpy as np

from blm._backend.memory import check_memory
from blm._common.typing import Array, Indices, Values
from blm._data.query import Query
from blm._solvers.gibbs.solution import SampledSolution
from blm._solvers.mixture import QuerySource
from blm.distributions import Distribution
from blm.distributions.base import draw_t
from blm.distributions.mixture import Components
from blm.distributions.varied_tails import VariedTails


class HeavySolution(SampledSolution):
    """Its table has the noise's degrees of freedom after σ², which is the squared scale."""

    noise_rows = 2

    def noise_df(self) -> Distribution:
        return self._parameter(self._q + 1, 0)

    def source(self, query: Query, mean: Array) -> QuerySource:
        if not query.noisy:
            return super().source(query, mean)
        return _HeavySource(self, query, mean, self._pooled[: self._q + 2])


class _HeavySource(QuerySource):
    """``draws`` has a row for each coefficient, for σ² and for the degrees of freedom."""

    __slots__ = ("_draws",)
    _solution: HeavySolution

    def __init__(self, solution: HeavySolution, query: Query, mean: Array, draws: Array) -> None:
        super().__init__(solution, query, mean, None)
        self._draws = draws

    def _for(self, query: Query, mean: Array) -> QuerySource:
        return self._solution.source(query, mean)

    def _unit_variance(self) -> float:
        """Return the variance of the noise in a row of weight 1."""
        squares, df = self._draws[-2:]
        return float(np.mean(squares * df / (df - 2))) if df.min() > 2 else np.inf

    def noise_var(self) -> Values:
        return self._query.arranged_noise() * self._unit_variance()

    def cov(self) -> Array:
        query = self.checked_query()
        check_memory(2 * query.m * query.m, "the covariance matrix", "read std instead")
        cov, diagonal = self._solution.covariance(query), np.arange(query.m)
        cov[:, diagonal, diagonal] += self._unit_variance() * query.noise
        return query.arrange_cov(cov)

    def draw(
        self, count: int, rng: np.random.Generator, noise_rng: np.random.Generator | None = None
    ) -> Array:
        query = self.checked_query()
        picked = self._draws.T[rng.integers(self._draws.shape[1], size=(count, 1))]
        draws = query.apply(np.ascontiguousarray(picked[..., :-2]))
        noise = draw_t(picked[..., -1:], draws.shape, noise_rng or rng)
        return query.arrange(draws + noise * np.sqrt(picked[..., -2:-1]) * np.sqrt(query.noise))

    def components(self) -> tuple[Values, int, Callable[[Indices], Any]]:
        (numbers, step, normal), df = super().components(), self._draws[-1]

        def components(elements: Indices) -> Components:
            parts = normal(elements)
            if df.min() < df.max():
                return VariedTails(*parts[:3], df[None])
            return parts._replace(df=np.full(len(elements), df[0]))

        return numbers, step, components
