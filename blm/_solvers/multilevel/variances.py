"""The variances of a multilevel model as a vector θ without bounds, and their prior.

A *component* is one covariance Λ, in units of σ², that all the levels of a factor share. Its part
of θ holds the logarithms of its standard deviations, and then the inverse hyperbolic tangents of
its partial correlations. A half-Cauchy on each standard deviation and a uniform distribution over
correlation matrices both become powers of sech there (Lewandowski, Kurowicka and Joe, 2009).
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from blm._backend.blas import dot
from blm._common.typing import Array

#: Beyond these bounds on θ the likelihood no longer changes in float64.
_MOST_LOG_SD, _MOST_CORRELATION = 40.0, 15.0


class Component:
    """A covariance with diagonal ``blocks`` of these sizes. Its part of θ starts at ``first``."""

    def __init__(self, blocks: Sequence[int], first: int) -> None:
        self.q = sum(blocks)
        pairs, start = [], 0
        for size in blocks:
            pairs += [(start + i, start + j, size - j) for i in range(size) for j in range(i)]
            start += size
        self._i, self._j, powers = np.array(pairs, np.intp).reshape(-1, 3).T
        self.powers: list[int] = [1] * self.q + powers.tolist()
        self.sds = slice(first, first + self.q)
        self.correlations = slice(first + self.q, first + len(self.powers))
        self.entries = slice(first, self.correlations.stop)
        #: For each correlation, its entry of θ and those of its two standard deviations.
        self.pairs = first + np.array([self.q + np.arange(len(pairs)), self._i, self._j])

    def root(self, theta: Array) -> Array:
        """Return the lower triangular root of Λ at each node, (nodes, q, q)."""
        if self.q == 1:
            return self._sds(theta)[..., None]
        partial, left = self._partials(theta)
        return self._sds(theta)[..., None] * partial * left

    def gradient(self, theta: Array, slope: Array) -> Array:
        """Return the derivatives in its part of θ, given twice those in Λ, (nodes, q, q)."""
        (partial, left), sds = self._partials(theta), self._sds(theta)[..., None]
        root = sds * partial * left
        in_root = dot(slope, root)
        later = np.cumsum((in_root * root)[..., ::-1], axis=-1)[..., ::-1]  # from each column on
        i, j = self._i, self._j
        own = (in_root * sds * left * (1 - partial**2))[:, i, j]
        return np.hstack([later[..., 0], own - partial[:, i, j] * later[:, i, j + 1]])

    def _sds(self, theta: Array) -> Array:
        return np.exp(np.minimum(np.maximum(theta[:, self.sds], -_MOST_LOG_SD), _MOST_LOG_SD))

    def _partials(self, theta: Array) -> tuple[Array, Array]:
        """Return the partial correlations, and the length that each row has left before them."""
        angles = np.minimum(
            np.maximum(theta[:, self.correlations], -_MOST_CORRELATION), _MOST_CORRELATION
        )
        partial, left = (
            np.zeros((len(theta), self.q, self.q)),
            np.ones((len(theta), self.q, self.q)),
        )
        partial.reshape(len(theta), -1)[:, :: self.q + 1] = 1
        partial[:, self._i, self._j] = np.tanh(angles)
        left[:, self._i, self._j + 1] = 1 / np.cosh(angles)
        return partial, left.cumprod(axis=-1)


class Variances:
    """The components of a model, each given by the sizes of its blocks.

    Attributes
    ----------
    is_sd : array of bool, of shape (d,)
        Which entries of θ are logarithms of standard deviations.
    powers : array of shape (d,)
        Those of sech in the prior, which are also its curvatures at the centre.
    centre : array of shape (d,)
        The prior's median, which `set_scales` gives.
    """

    def __init__(self, blocks: Sequence[Sequence[int]]) -> None:
        self.components: list[Component] = []
        powers: list[int] = []
        for sizes in blocks:
            self.components.append(Component(sizes, len(powers)))
            powers += self.components[-1].powers
        self.powers = np.array(powers, np.float64)
        self._constant = (np.log(2) * self.powers - special.betaln(self.powers / 2, 0.5)).sum()
        self.is_sd, self.centre = self.powers == 1, np.zeros(len(powers))

    def at_sds(self, sds: Sequence[float]) -> Array:
        """Return the θ of no correlation, with one standard deviation for each component."""
        theta = np.zeros(len(self.centre))
        for component, sd in zip(self.components, sds, strict=True):
            theta[component.sds] = np.log(sd)
        return theta

    def set_scales(self, scales: Sequence[float]) -> None:
        """Give each component's half-Cauchy priors their scale."""
        self.centre = self.at_sds(scales)

    def flatten_last(self) -> None:
        """Give the last entry of θ, a log sd, a density of 1 in place of its half-Cauchy."""
        self.powers[-1] = 0
        self._constant -= np.log(2 / np.pi)

    def log_prior(self, theta: Array) -> Array:
        """Return the log density at each node."""
        offset = theta - self.centre
        return self._constant - (np.logaddexp(offset, -offset) * self.powers).sum(axis=1)

    def prior_gradient(self, theta: Array) -> Array:
        """Return the gradient of `log_prior`."""
        return -self.powers * np.tanh(theta - self.centre)
