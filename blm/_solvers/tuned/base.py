"""What the priors with one tuned scale share: a posterior that is a mixture over its values."""

from typing import Any, NamedTuple

import numpy as np

from blm._backend.threads import run_ranges
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Values
from blm._core import Profiles, new_table
from blm._data.query import Query
from blm._solvers.mixture import MixtureSolution
from blm._solvers.solution import locate
from blm.distributions import Distribution, InverseGamma, StudentT
from blm.distributions.scale import Hyper
from blm.priors.hyperprior import Hyperprior


class NodeTable(NamedTuple):
    """The values of the scale t that some models average over; each field is (models, K).

    Given t, σ² is ``noise`` times df / χ²(df). ``signal`` is t times ``noise``, and stays finite
    where t is not.
    """

    weight: Array
    noise: Array
    t: Array
    signal: Array


class ProfileNodes:
    """The `Nodes` of the quadrature over t, which are computed as they are read."""

    def __init__(self, profiles: Profiles) -> None:
        self._profiles, self.df, self.noise = profiles, profiles.df, profiles.noise

    @lazy
    def count(self) -> int:
        return int(self._profiles.grids[:, 2].max(initial=1))

    def table(self, models: Indices) -> NodeTable:
        weight, t, noise, signal = self._profiles.nodes(models)
        return NodeTable(weight, noise, t, signal)


def profile(
    values: Array,
    responses: Array,
    residual: Array,
    df: Values,
    hyperprior: Hyperprior,
    workers: int | None,
    repeats: int = 1,
    *,
    tied: bool = False,
) -> Profiles:
    """Return the posterior of the scale for each model. See `Profiles`."""
    table = new_table(len(residual), (residual, df, *hyperprior))
    profiles = Profiles(values, responses, table, repeats, tied)
    run_ranges(profiles.run, len(table), 200_000 + 10_000 * values.shape[1], workers)
    return profiles


class TunedSolution(MixtureSolution):
    """Posteriors that are conjugate given the scale t, which is chosen or averaged over.

    Attributes
    ----------
    field : str
        The field of the prior that is t to the ``power``.
    """

    field: str
    power: int
    nodes: ProfileNodes

    def __init__(self, profiles: Profiles, hyperprior: Hyperprior) -> None:
        self.profiles, self.hyperprior = profiles, hyperprior
        self.is_mixture, self.nodes = bool(hyperprior.power), ProfileNodes(profiles)

    def distribution(self, query: Query) -> Distribution:
        if self.is_mixture:
            return super().distribution(query)
        mean, squares, joint = locate(self, query, self._at_the_node)
        noise = query.arranged_noise() * query.per_model(self.profiles.noise)
        return StudentT(mean, squares, noise, np.float64(1), query.per_model(self.df), joint)

    def _at_the_node(self, query: Query) -> tuple[Array, Array]:
        """Return the means and the squared scales, (lines, m), where t has one value."""
        return self.summaries(query, lambda parts, _: (parts.means[:, 0], parts.squares[:, 0]))

    def noise_var(self, models: Any) -> Distribution:
        if self.is_mixture:
            return super().noise_var(models)
        return InverseGamma(self.profiles.noise[models], self.df[models])

    def hyper(self, models: Any) -> Distribution | None:
        return Hyper(self.profiles, self.positions(models), self.power) if self.is_mixture else None

    def tuned(self) -> dict[str, Array]:
        every = self.positions(slice(None))
        return {self.field: Hyper(self.profiles, every, self.power).quantile(0.5)}
