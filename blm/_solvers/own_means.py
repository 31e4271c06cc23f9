"""Responses with prior means M of their own: fit Y - XM about zero, and add M back."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Array, Indices
from blm._data.query import Query
from blm._solvers.coupling import Shocks
from blm._solvers.mixture import MixtureSolution, Parts, PartsReader
from blm._solvers.solution import ConjugateSolution, Draws, Solution
from blm._stats import SufficientStats
from blm._stats.forms import Form
from blm.distributions import Distribution
from blm.distributions.nodes import NodeValues
from blm.priors import Prior


def own_means(stats: SufficientStats, prior: Prior, intercept: bool) -> Array:
    """Return each response's prior mean of the intercept and the slopes, (k, 1 + p)."""
    means = cast(Array, prior.response_means)
    covered = intercept and prior.covers_intercept
    shape = stats.p + covered, stats.count_responses(f"a mean of shape {means.shape}")
    if means.shape != shape:
        raise ValueError(
            f"mean must have shape {shape}, with a column for each response; got {means.shape}"
        )
    return np.pad(means.T, [(0, 0), (1 - covered, 0)])


def moved(inner: Solution, means: Array) -> Solution:
    """Return the posterior of ``inner``'s coefficients plus ``means``, (k, q)."""
    if isinstance(inner, ConjugateSolution):
        return _MovedConjugate(inner, means)
    if isinstance(inner, MixtureSolution):
        return _MovedMixture(inner, means)
    raise ValueError("this model takes one prior mean for all the responses; fit them one by one")


class _Moved(Solution):
    def __init__(self, inner: Any, means: Array) -> None:
        self.inner, self.means, self.holds_rows = inner, means, inner.holds_rows
        self.coef, self.noise_prior = inner.coef + means, inner.noise_prior
        self.coef.flags.writeable = False

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.inner.ok

    def is_exact(self) -> NDArray[np.bool_]:
        return self.inner.is_exact()

    def moments(self, query: Query) -> tuple[Array, Array]:
        mean, spread = self.inner.moments(query)
        return mean + query.apply(self.means), spread

    def noise_var(self, models: Any) -> Distribution:
        return self.inner.noise_var(models)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        coef, noise_var = self.inner.draw(count, rng)
        return Draws(coef + self.means, noise_var)

    def draw_given(self, shocks: Shocks, rng: np.random.Generator) -> Draws:
        coef, noise_var = self.inner.draw_given(shocks, rng)
        return Draws(coef + self.means, noise_var)

    def log_evidence(self) -> Array:
        return self.inner.log_evidence()

    def tuned(self) -> dict[str, Array]:
        return self.inner.tuned()

    def fixed_values(self) -> dict[str, Array]:
        return self.inner.fixed_values()

    def hyper(self, models: Any) -> Distribution | None:
        return self.inner.hyper(models)


class _MovedConjugate(_Moved, ConjugateSolution):
    def __init__(self, inner: ConjugateSolution, means: Array) -> None:
        super().__init__(inner, means)
        self.variance, self.df = inner.variance, inner.df

    @property
    def triangular(self) -> Any:
        return self.inner.triangular

    def unit_covariance(self, query: Query) -> Array:
        return self.inner.unit_covariance(query)

    def perturb(self, noise: Array) -> Array:
        return self.inner.perturb(noise) + self.means

    def penalty_rows(self) -> Array:
        return self.inner.penalty_rows()

    def hat(self, form: Form, intercept: bool) -> tuple[Array, Array]:
        return self.inner.hat(form, intercept)


class _MovedMixture(_Moved, MixtureSolution):
    def __init__(self, inner: MixtureSolution, means: Array) -> None:
        super().__init__(inner, means)
        self.nodes = inner.nodes

    def parts(self, query: Query) -> PartsReader:
        read, shifts = self.inner.parts(query), query.apply(self.means).ravel()

        def shifted(elements: Indices) -> Parts:
            parts = read(elements)
            return parts._replace(means=parts.means + shifts[elements, None])

        return shifted

    def coef_given(self, node: NodeValues, factor: Array, rng: np.random.Generator) -> Array:
        return self.inner.coef_given(node, factor, rng) + self.means

    def covariance(self, query: Query) -> Array:
        return self.inner.covariance(query)
