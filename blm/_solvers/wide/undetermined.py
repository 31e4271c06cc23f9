"""Models that are known to have no proper posterior before anything is solved."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Array
from blm._core import PriorRows
from blm._data.query import Query
from blm._solvers.conjugate.solution import check_has_evidence
from blm._solvers.solution import ConjugateSolution
from blm._stats.forms import Form
from blm.distributions import Distribution


class Undetermined(ConjugateSolution):
    """A batch whose results are all NaN."""

    def __init__(self, prior: PriorRows, form: Form, failure: ValueError | None) -> None:
        _, p, count = form.shape
        self._prior, self._n, self._failure = prior, form.tally[0, 0], failure
        self.coef = np.broadcast_to(np.nan, (count, prior.intercept + p))
        self.variance = np.broadcast_to(np.nan, count)
        self.df = None if prior.noise_var else self.variance

    @property
    def ok(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.coef), bool)

    def failure(self) -> ValueError | None:
        return self._failure

    def is_exact(self) -> NDArray[np.bool_]:
        return self.ok

    def moments(self, query: Query) -> tuple[Array, Array]:
        query.reject_infinite()
        mean, variance = np.full((2, len(self.coef), query.m), np.nan)
        return mean, variance

    def unit_covariance(self, query: Query) -> Array:
        return np.full((len(self.coef), query.m, query.m), np.nan)

    def perturb(self, noise: Array) -> Array:
        return noise + self.coef

    def log_evidence(self) -> Array:
        check_has_evidence(self._prior)
        return self.variance.copy()

    def tuned(self) -> dict[str, Array]:
        per_row = self._prior.g_per_row
        return {"g": np.full(len(self.coef), per_row * self._n)} if per_row else {}


class UndeterminedG(Undetermined):
    """The same under a g-prior whose g is tuned, or with ``averaged`` has a hyperprior."""

    def __init__(
        self, prior: PriorRows, form: Form, failure: ValueError | None, *, averaged: bool
    ) -> None:
        super().__init__(prior, form, failure)
        self._averaged = averaged

    def tuned(self) -> dict[str, Array]:
        return {"g": self.variance.copy()}

    def hyper(self, models: Any) -> Distribution | None:
        return self.noise_var(models) if self._averaged else None  # any distribution of NaN serves
