"""A posterior that is a set of draws."""

from typing import Any

import numpy as np

from blm._backend.blas import dot, thin_dot
from blm._backend.range import in_range
from blm._common.typing import Array, Indices
from blm._data.query import Query
from blm._solvers.convergence import Convergence
from blm._solvers.mixture import MixtureSolution, Parts, PartsReader, QuerySource
from blm.distributions import Distribution
from blm.distributions.nodes import GivenNodes, NodeValues, average
from blm.distributions.sampled import GivenDraws, Sampled


class SampledSolution(MixtureSolution):
    """One model's posterior, with a node for each draw. There σ² and the coefficients are known.

    Parameters
    ----------
    table : array of shape (parameters, chains, draws)
        The q coefficients, σ², and the prior's hyperparameter if it has one.
    """

    #: The rows of the table that describe the noise.
    noise_rows = 1

    def __init__(self, table: Array, q: int, convergence: Convergence) -> None:
        table.flags.writeable = False
        self.table, self._q, self.convergence = table, q, convergence
        self._pooled = table.reshape(len(table), -1)
        self._weights = np.full(self._pooled.shape[1], 1 / self._pooled.shape[1])
        self.nodes = GivenNodes(self._weights[None], self._pooled[q, None], np.full(1, np.inf))
        self.coef = average(self._weights, self._pooled[:q])[None]
        self.coef.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.table, self._q, self.convergence)

    def distribution(self, query: Query) -> Distribution:
        with np.errstate(invalid="ignore"):
            mean = query.apply(self.coef)
        if not np.isfinite(mean).all():
            query.reject_infinite()
        return Sampled(query.arrange(mean), self.source(query, mean))

    def source(self, query: Query, mean: Array) -> QuerySource:
        """Return where a query's distribution gets all but its means."""
        return QuerySource(self, query, mean, None)

    def noise_df(self) -> Distribution | None:
        """Return the distribution of the noise's degrees of freedom, if it is Student-t."""
        return None

    def parts(self, query: Query) -> PartsReader:
        def read(elements: Indices) -> Parts:
            draws = np.ascontiguousarray(self._read(query, elements))
            return Parts(self._weights, draws, np.zeros((1, draws.shape[1])), self._pooled[self._q])

        return read

    def _read(self, query: Query, elements: Indices) -> Array:
        if query.arrays is None:
            return self._pooled[elements]
        lead, matrix = query.functions(elements, sparse=True)
        with in_range("the results at these rows", "rescale X"):
            if query.intercept and isinstance(matrix, np.ndarray):  # which saves two passes
                return thin_dot(np.column_stack([lead, matrix]), self._pooled[: self._q])
            draws = dot(matrix, self._pooled[int(query.intercept) : self._q])
            if query.intercept:
                draws += lead[:, None] * self._pooled[0]
        return draws

    def _parameter(self, row: int, models: Any) -> Distribution:
        return Sampled.of(self._pooled[row, :, None][:, models])

    def noise_var(self, models: Any) -> Distribution:
        return self._parameter(self._q, models)

    def hyper(self, models: Any) -> Distribution | None:
        has_hyper = len(self.table) > self._q + self.noise_rows
        return self._parameter(-1, models) if has_hyper else None

    def covariance(self, query: Query) -> Array:
        return GivenDraws(self._read(query, np.arange(query.m)).T, self._weights).cov()[None]

    def coef_given(self, node: NodeValues, factor: Array, rng: np.random.Generator) -> Array:
        return self._pooled[: self._q].T[node[1]]

    def log_evidence(self) -> Array:
        raise ValueError(
            "log_evidence is not available from draws; compare sampled models by how well they "
            "predict rows that they were not fitted to"
        )
