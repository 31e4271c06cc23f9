"""What the priors with one tuned scale share: a posterior that is a mixture over its values."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._backend.threads import run_ranges
from blm._common.typing import Array, Indices, Values
from blm._core import Profiles, new_table
from blm._data.query import Query
from blm._solvers.mixture import MixtureSolution
from blm._solvers.solution import Draws, locate
from blm.distributions import Distribution, InverseGamma, StudentT
from blm.distributions.scale import Hyper, NoiseMixture, draw_nodes
from blm.priors.hyperprior import Hyperprior


class Nodes(NamedTuple):
    """The values of the scale t that some models average over; each field is (models, K).

    Given t, the noise variance has the scale ``noise``, and ``signal`` is t times that. It stays
    finite where t is not.
    """

    weight: Array
    t: Array
    noise: Array
    signal: Array


def profile(
    values: Array,
    responses: Array,
    residual: Array,
    df: Values,
    hyperprior: Hyperprior,
    workers: int | None,
    repeats: int = 1,
) -> Profiles:
    """Return the posterior of the scale for each model. See `Profiles`."""
    table = new_table(len(residual), (residual, df, *hyperprior))
    profiles = Profiles(values, responses, table, repeats)
    run_ranges(profiles.run, len(table), 200_000 + 10_000 * values.shape[1], workers)
    return profiles


class TunedSolution(MixtureSolution):
    """Posteriors that are conjugate given the scale t, which is chosen or averaged over.

    Attributes
    ----------
    field : str
        The field of the prior that holds t to the ``power``.
    """

    field: str
    power: int

    def __init__(self, profiles: Profiles, hyperprior: Hyperprior) -> None:
        self.profiles, self.hyperprior = profiles, hyperprior
        self.is_mixture, self.df = bool(hyperprior.power), profiles.df

    @abstractmethod
    def coef_given(self, t: Array, noise: Array, signal: Array, rng: np.random.Generator) -> Array:
        """Draw coefficients given t, σ² and t σ², each of shape (count, models)."""

    @property
    def ok(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.profiles.noise)

    def is_exact(self) -> NDArray[np.bool_]:
        return self.profiles.noise == 0

    def nodes(self, models: Indices) -> Nodes:
        """Return the nodes of some models."""
        return Nodes(*self.profiles.nodes(models))

    def element_blocks(self, query: Query) -> Iterator[Indices]:
        """Yield the positions in the query's flattened results, `block_length` at a time."""
        size, step = math.prod(query.lines) * query.m, self.block_length(query)
        return (np.arange(start, min(start + step, size)) for start in range(0, size, step))

    def distribution(self, query: Query) -> Distribution:
        if self.is_mixture:
            return super().distribution(query)
        mean, spread, joint = locate(self, query, self._at_the_node)
        noise = query.arranged_noise() * query.per_model(self.profiles.noise)
        return StudentT(mean, spread, noise, np.float64(1), query.per_model(self.df), joint)

    def _at_the_node(self, query: Query) -> Array:
        """Return the means and the squared scales where t has one value, (2, lines, m)."""
        query.reject_infinite()
        results, read = np.empty((2, math.prod(query.lines) * query.m)), self.parts(query)
        for elements in self.element_blocks(query):
            _, means, squares, _ = read(elements)
            results[:, elements] = means[:, 0], squares[:, 0]
        return results.reshape(2, math.prod(query.lines), query.m)

    def noise_var(self, models: Any) -> Distribution:
        if self.is_mixture:
            return NoiseMixture(self.profiles, self._indices(models))
        return InverseGamma(self.profiles.noise[models], self.df[models])

    def hyper(self, models: Any) -> Distribution | None:
        return Hyper(self.profiles, self._indices(models), self.power) if self.is_mixture else None

    def tuned(self) -> dict[str, Array]:
        every = self._indices(slice(None))
        return {self.field: Hyper(self.profiles, every, self.power).quantile(0.5)}

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        t, noise, signal = draw_nodes(self.profiles, self._indices(slice(None)), count, rng)
        factor = InverseGamma(np.ones(len(self.coef)), self.df).sample_apart(count, rng)
        return Draws(self.coef_given(t, noise * factor, signal * factor, rng), noise * factor)

    def _indices(self, models: Any) -> Values:
        return np.arange(len(self.coef))[models] if isinstance(models, slice) else np.intp(models)
