"""The posterior with absorbed effects: that of the slopes, and the effects' given those."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Array, Indices
from blm._data.query import Query
from blm._solvers.absorbed.within import Within
from blm._solvers.mixture import MixtureSolution, Parts, PartsReader
from blm._solvers.solution import ConjugateSolution, Draws, Solution
from blm.distributions import Distribution
from blm.distributions.nodes import NodeValues


class AbsorbedSolution(Solution):
    """Reads the ``base``, which is the solution of ``within.stats``, and hides its intercept.

    Given the slopes and σ², the effects are Normal about those of least squares.
    """

    holds_rows = True

    def __init__(self, within: Within, base: Any) -> None:
        self.within, self.base, self.coef = within, base, base.coef[:, 1:]

    @staticmethod
    def of(within: Within, base: Any) -> "AbsorbedSolution":
        """Return the solution of the same kind as the base."""
        return (AbsorbedConjugate if isinstance(base, ConjugateSolution) else _Mixture)(
            within, base
        )

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.base.ok

    def failure(self) -> ValueError | None:
        return self.base.failure()

    def is_exact(self) -> NDArray[np.bool_]:
        return self.base.is_exact()

    def noise_var(self, models: Any) -> Distribution:
        return self.base.noise_var(models)

    def tuned(self) -> dict[str, Array]:
        return self.base.tuned()

    def fixed_values(self) -> dict[str, Array]:
        return self.base.fixed_values()

    def hyper(self, models: Any) -> Distribution | None:
        return self.base.hyper(models)

    def log_evidence(self) -> Array:
        evidence = self.base.log_evidence()
        if not self.within.dummies.is_rank_exact:
            raise ValueError(
                "log_evidence is unknown, since the absorbed factors have too many levels to tell "
                "how many are redundant; absorb two factors, and put the others in C(...)"
            )
        return evidence + self.within.log_volume()

    def covariance(self, query: Query) -> Array:
        asked = self.within.read(query)
        cov = self.base.covariance(asked.slopes)
        if asked.codes:
            added = self.within.dummies.covariance(asked.codes)
            cov += np.multiply(added, self.noise_var(0).mean, out=added, where=added != 0)
        return cov

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        coef, noise_var = self.base.draw(count, rng)
        return Draws(coef[..., 1:], noise_var)

    def draw_functions(self, query: Query, count: int, rng: np.random.Generator) -> Draws:
        asked = self.within.read(query)
        draws, noise_var = self.base.draw_functions(asked.slopes, count, rng)
        if asked.codes:
            draws += (np.sqrt(noise_var) * self.within.dummies.draw(asked.codes, count, rng))[
                :, None
            ]
        return Draws(draws + asked.offset, noise_var)


class AbsorbedConjugate(AbsorbedSolution, ConjugateSolution):
    """The solution whose base is conjugate."""

    def __init__(self, within: Within, base: ConjugateSolution) -> None:
        super().__init__(within, base)
        self.variance, self.df = base.variance, base.df

    def moments(self, query: Query) -> tuple[Array, Array]:
        mean, spread = self.late_moments(query)
        return mean, spread()

    def late_moments(self, query: Query) -> tuple[Array, Any]:
        asked = self.within.read(query)
        mean, spread = self.base.moments(asked.slopes)
        return mean + asked.offset, lambda: spread + self.within.variances(asked)

    def unit_covariance(self, query: Query) -> Array:
        asked = self.within.read(query)
        cov = self.base.unit_covariance(asked.slopes)
        return cov + self.within.dummies.covariance(asked.codes) if asked.codes else cov

    def perturb(self, noise: Array) -> Array:
        return self.base.perturb(np.insert(noise, 0, 0, axis=-1))[..., 1:]


class _Mixture(AbsorbedSolution, MixtureSolution):
    def __init__(self, within: Within, base: Any) -> None:
        super().__init__(within, base)
        self.nodes = base.nodes

    def parts(self, query: Query) -> PartsReader:
        asked = self.within.read(query)
        read, added = self.base.parts(asked.slopes), self.within.variances(asked)

        def parts(elements: Indices) -> Parts:
            weights, means, squares, noise = read(elements)
            means += asked.offset[elements, None]
            squares += added[elements, None] * noise
            return Parts(weights, means, squares, noise)

        return parts

    def coef_given(self, node: NodeValues, factor: Array, rng: np.random.Generator) -> Array:
        return self.base.coef_given(node, factor, rng)[..., 1:]
