"""What a pickle keeps of a distribution whose solution holds the fitted rows: results alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array, Indices, Values
from blm._core import draw_normal
from blm._data.query import Query
from blm._solvers.coupling import Correlation
from blm._solvers.packing import Packed
from blm.distributions.inverse_gamma import draw_inverse_gamma
from blm.distributions.mixture import Components


class Conjugate(NamedTuple):
    """Results that are Normal given σ², with ``unit_cov`` (lines, m, m) in its units.

    ``variance`` and ``df`` are those of `ConjugateSolution`. ``correlation`` ties responses.
    """

    mean: Array
    unit_cov: Array
    variance: Array
    df: Array | None
    correlation: Correlation | None = None

    def draw(self, layout: Query, count: int, rng: np.random.Generator) -> Array:
        """Return draws, (count, lines, m), with the noise that ``layout`` asks for."""
        cov = np.nan_to_num(self.unit_cov)  # what is undefined has a mean of NaN
        # A unit diagonal keeps the digits of results on different scales.
        scales = np.sqrt(np.abs(cov.diagonal(axis1=1, axis2=2)))
        divisors = np.where(scales > 0, scales, 1)
        values, vectors = call_blas(np.linalg.eigh, cov / divisors[:, None] / divisors[..., None])
        roots = scales[..., None] * vectors * np.sqrt(np.maximum(values, 0))[:, None]
        if self.correlation is not None:
            draws = np.empty((count, *self.mean.shape))
            for block, shocks in self.correlation.shocks(count, rng):
                given = partial(
                    shocks.normal, rng, draws[block].shape, self.variance * shocks.factor
                )
                draws[block] = dot(given().swapaxes(0, 1), roots.mT).swapaxes(0, 1)
                draws[block] += np.sqrt(layout.noise) * given()
            return self.mean + draws
        normal = draw_normal(rng, (len(cov), count, layout.m))
        draws = dot(normal, roots.mT).swapaxes(0, 1)
        draws += np.sqrt(layout.noise) * draw_normal(rng, draws.shape)
        noise_var = self.variance
        if self.df is not None:
            noise_var = draw_inverse_gamma(self.variance, self.df, count, rng)
        return self.mean + np.sqrt(layout.by_line(noise_var)) * draws


@dataclass(frozen=True)
class Detached:
    """As much of a `Dependence` as can be kept without rows. ``layout`` has none either."""

    layout: Query
    known_cov: Array | None
    conjugate: Conjugate | None

    def cov(self) -> Array:
        if self.known_cov is None:
            raise _needs_rows("cov")
        return self.known_cov.copy()

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        if self.conjugate is None:
            raise _needs_rows("sample")
        return self.layout.arrange(self.conjugate.draw(self.layout, count, rng))


@dataclass(frozen=True)
class DetachedSource(Detached):
    """The same for a `Mixture`, with the components of its elements in packs of ``step``."""

    known_mean_var: Values
    known_noise_var: Values
    step: int
    packs: list[Packed]

    def mean_var(self) -> Values:
        return self.known_mean_var

    def noise_var(self) -> Values:
        return self.known_noise_var

    def components(self) -> tuple[Values, int, Callable[[Indices], Components]]:
        return self.layout.arranged_elements(), self.step, self._take

    def _take(self, elements: Indices) -> Components:
        packs, rows = np.divmod(elements, self.step)
        parts = Components.join([self.packs[i].take(rows[packs == i]) for i in np.unique(packs)])
        return parts.take(packs.argsort(kind="stable").argsort())


def _needs_rows(read: str) -> ValueError:
    return ValueError(
        f"{read} needs the rows of this wide fit, which a pickled distribution does not hold; "
        f"read {read} before pickling, or pickle the posterior and ask it again"
    )
