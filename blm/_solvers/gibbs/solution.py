"""A posterior that is a set of draws."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot
from blm._backend.range import in_range
from blm._common.typing import Array, Indices
from blm._data.query import Query
from blm._solvers.gibbs.convergence import Convergence
from blm._solvers.solution import Dependence, Draws, Solution
from blm.distributions import Distribution
from blm.distributions.sampled import Reader, Sampled, deviations


class SampledSolution(Solution):
    """Reads one model's posterior off its draws.

    Parameters
    ----------
    table : array of shape (parameters, chains, draws)
        The q coefficients, σ², and the prior's hyperparameter if it has one.
    """

    def __init__(self, table: Array, q: int, convergence: Convergence) -> None:
        table.flags.writeable = False
        self.table, self._q, self.convergence = table, q, convergence
        self._pooled = table.reshape(len(table), -1)
        constant = (self._pooled == self._pooled[:, :1]).all(axis=1)
        self._means = np.where(constant, self._pooled[:, 0], self._pooled.mean(axis=1))
        self._means.flags.writeable = False
        self.coef = self._means[None, :q]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.table, self._q, self.convergence)

    @property
    def ok(self) -> NDArray[np.bool_]:
        return np.ones(1, bool)

    def is_exact(self) -> NDArray[np.bool_]:
        return self._means[self._q, None] == 0

    def distribution(self, query: Query) -> Distribution:
        with np.errstate(invalid="ignore"):
            mean = query.apply(self.coef)
        if not np.isfinite(mean).all():
            query.reject_infinite()
        joint = Dependence(self, query, mean)
        variances, noise = self._pooled[self._q], query.arranged_noise()
        return Sampled(partial(self._reader, joint), query.arrange(mean), variances, noise, joint)

    def _reader(self, joint: Dependence) -> Reader:
        return partial(self._read, joint.checked_query())

    def _read(self, query: Query, elements: Indices) -> Array:
        if query.arrays is None:
            return self._pooled[elements]
        lead, matrix = query.functions(elements, sparse=True)
        with in_range("the results at these rows", "rescale X"):
            draws = dot(matrix, self._pooled[int(query.intercept) : self._q])
            if query.intercept:
                draws += lead[:, None] * self._pooled[0]
        return draws

    def _parameter(self, row: int, models: Any) -> Distribution:
        draws = self._pooled[row, None]
        return Sampled(partial(_take, draws), self._means[row, None][models], self._pooled[self._q])

    def noise_var(self, models: Any) -> Distribution:
        return self._parameter(self._q, models)

    def hyper(self, models: Any) -> Distribution | None:
        return self._parameter(-1, models) if len(self.table) > self._q + 1 else None

    def covariance(self, query: Query) -> Array:
        draws = deviations(self._read(query, np.arange(query.m)))
        draws -= draws.mean(axis=1, keepdims=True)
        return (dot(draws, draws.T) / draws.shape[1])[None]

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        picked = self._pooled.T[rng.integers(self._pooled.shape[1], size=count), None]
        return Draws(picked[..., : self._q], picked[..., self._q])

    def log_evidence(self) -> Array:
        raise ValueError(
            "log_evidence is not available from draws; compare sampled models by how well they "
            "predict rows that were held out"
        )


def _take(draws: Array) -> Reader:
    return draws.__getitem__
