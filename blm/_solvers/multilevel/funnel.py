"""Coordinates in which a correlation's posterior keeps its width as its variances change.

Many levels fix the covariance of two terms, which is their correlation times their standard
deviations. So if one of those may be near zero, the correlation is tight where it is large and
loose where it is small. No product along axes fits such a funnel until it is straightened.
"""

import numpy as np

from blm._backend.blas import call_blas
from blm._common.typing import Array
from blm._solvers.multilevel.system import System

#: A correlation is left as it is if its width changes by less than this share across the posterior.
_LEAST_TAPER = 0.05
#: So is one of fewer levels than this, which leave it loose however large the sds are.
_LEAST_LEVELS = 25


class Straightened:
    """The posterior of φ, which is θ with correlations measured from a Normal given the sds.

    That Normal joins the prior's precision to the rows', which grows with the square of the sds'
    product until it is about half the number of levels. It need not be right: it only moves points.
    ``axes`` is a root of θ's covariance at its ``mode``, where φ is θ.
    """

    def __init__(self, system: System, mode: Array, axes: Array) -> None:
        self._system, self._mode, self.cost = system, mode, system.cost
        components = system.variances.components
        entries, *sds = np.hstack([one.pairs for one in components])
        levels = np.repeat(system.counts, [one.pairs.shape[1] for one in components])
        total = (call_blas(np.linalg.inv, axes)[:, entries] ** 2).sum(axis=0)
        rows = np.maximum(total - system.variances.powers[entries], 0)
        share, spare = rows / total, np.maximum(1 - 2 * rows / levels, 0)
        tapers = share * spare * np.sqrt((axes[sds].sum(axis=0) ** 2).sum(axis=1))
        kept = (tapers > _LEAST_TAPER) & (levels >= _LEAST_LEVELS)
        #: The entries in which φ and θ differ.
        self.entries = entries[kept]
        self._sds, self._share, self._spare = np.array(sds)[:, kept], share[kept], spare[kept]

    def theta(self, phi: Array) -> tuple[Array, Array]:
        """Return the θ of some points, (n, d), and the logarithms of the Jacobians."""
        if not len(self.entries):
            return phi, np.zeros(len(phi))
        growth, variance = self._conditional(phi)
        theta, middle = phi.copy(), self._mode[self.entries]
        theta[:, self.entries] = middle * np.sqrt(growth) * variance
        theta[:, self.entries] += (phi[:, self.entries] - middle) * np.sqrt(variance)
        return theta, np.log(variance).sum(axis=1) / 2

    def _conditional(self, phi: Array) -> tuple[Array, Array]:
        """Return the rows' precision and the Normal's variance, each over its value at the mode."""
        logs = (phi - self._mode)[:, self._sds].sum(axis=1)
        growth = 1 / (1 - self._spare + self._spare * np.exp(-2 * np.clip(logs, -50, 50)))
        return growth, 1 / (1 - self._share + self._share * growth)

    def log_density(self, phi: Array) -> Array:
        """Return the log posterior density of φ, less the system's constant."""
        theta, log_jacobian = self.theta(phi)
        return self._system.log_density(theta) + log_jacobian

    def gradient(self, phi: Array) -> tuple[Array, Array]:
        """Return `log_density`, and its gradient."""
        (theta, log_jacobian), (growth, variance) = self.theta(phi), self._conditional(phi)
        density, gradient = self._system.gradient(theta)
        # Half the derivatives of their logarithms, in the logarithm of either sd.
        growing = 1 - (1 - self._spare) * growth
        widening = -self._share * growth * variance * growing
        centre = self._mode[self.entries] * np.sqrt(growth) * variance
        moving = centre * growing + (centre + theta[:, self.entries]) * widening
        slopes = gradient[:, self.entries]
        for sds in self._sds:
            np.add.at(gradient.T, sds, (slopes * moving + widening).T)
        gradient[:, self.entries] = slopes * np.sqrt(variance)
        return density + log_jacobian, gradient
