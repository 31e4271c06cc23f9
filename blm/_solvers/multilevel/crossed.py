"""A multilevel model with so many crossed levels that every factorisation counts.

The last few columns, which are the plain ones and those of small factors, form the *tail*. Once the
others are integrated out, what is left of the tail's products depends only on the variances of the
large factors. Many levels pin those down, so a polynomial in them serves over the whole posterior.
"""

from math import comb

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array
from blm._solvers.multilevel.layout import no_levels
from blm._solvers.multilevel.polynomial import MOST_DEGREE, Polynomial, interpolation_points
from blm._solvers.multilevel.system import System

#: The most columns in the tail, and the fewest dense ones before it that repay the trouble.
_MOST_TAIL, _LEAST_LARGE = 96, 128
#: The values that the tails of one run of nodes may take.
_MOST_VALUES = 2**20
#: The change in the log density that a polynomial's highest degree may make, near the mode.
_TOLERANCE = 0.01
#: Integration without a polynomial takes about this many nodes for each dimension.
_NODES_SAVED = 40


def quickest(system: System) -> System:
    """Return the system, or a `CrossedSystem` of it if that would save time."""
    m = system.layout.m
    firsts = [m - system.plain, *system.layout.starts.values()]
    tail = max((m - first for first in firsts if m - first <= _MOST_TAIL), default=m)
    return CrossedSystem(system, tail) if system.dense - tail >= _LEAST_LARGE else system


class CrossedSystem(System):
    """A `System` that evaluates its last ``tail`` columns apart from the rest."""

    def __init__(self, system: System, tail: int) -> None:
        vars(self).update(vars(system))
        first = self.layout.m - tail
        self._small = [i for i, columns in self.columns.items() if columns[0, 0] >= first]
        self._large = [i for i in self.columns if i not in self._small]
        self._is_large = np.ones(len(self.variances.centre), bool)
        for i in self._small:
            self._is_large[self.variances.components[i].entries] = False
        self._tail = no_levels(tail)
        self._upper = np.triu_indices(tail)
        self._known: dict[bytes, Array] = {}
        self._polynomial: Polynomial | None = None

    def evaluate(self, theta: Array) -> tuple[Array, Array]:
        step = _MOST_VALUES // self._tail.size
        parts = [self._evaluate_run(theta[i : i + step]) for i in range(0, len(theta), step)]
        logs, corners = map(np.concatenate, zip(*parts, strict=True))
        return logs, corners

    def _evaluate_run(self, theta: Array) -> tuple[Array, Array]:
        if self._polynomial is None:
            return self._finish(theta, self._exact(theta))
        sums, is_good = self._interpolate(self._polynomial, theta)
        if not is_good.all():
            sums[~is_good] = self._exact(theta[~is_good])
        return self._finish(theta, sums)

    def focus(self, mode: Array, axes: Array) -> None:
        """Raise a polynomial's degree until that changes nothing three deviations out."""
        large = axes[self._is_large]
        d, root = len(large), call_blas(np.linalg.cholesky, dot(large, large.T))
        self._mode, self._whitening = mode, call_blas(np.linalg.inv, root).T
        directions = np.random.default_rng(0).standard_normal((8 * len(mode), len(mode)))
        directions *= 3 / np.sqrt((directions**2).sum(axis=1, keepdims=True))
        probes = mode + dot(directions, axes.T)
        for degree in range(4, MOST_DEGREE + 1):
            if comb(d + degree, d) > _NODES_SAVED * len(mode):
                return
            theta = np.tile(mode, (comb(d + degree, d), 1))
            theta[:, self._is_large] += dot(interpolation_points(d, degree), root.T)
            if not np.isfinite(sums := self._exact(theta)).all():
                return
            self._peak = self._density(theta[:1], sums[:1])[0]
            self._polynomial = Polynomial(d, degree, sums)
            if self._interpolate(self._polynomial, probes)[1].all():
                return

    def _interpolate(self, polynomial: Polynomial, theta: Array) -> tuple[Array, NDArray[np.bool_]]:
        """Return an estimate of `_exact`, and for each node whether it can be trusted."""
        u = dot((theta - self._mode)[:, self._is_large], self._whitening)
        sums, rougher = polynomial(u)
        density = self._density(theta, sums)
        # An error matters less where the posterior has little mass.
        allowed = _TOLERANCE * (1 + np.clip(self._peak - density, 0, 20) ** 2 / 4)
        return sums, abs(density - self._density(theta, rougher)) < allowed

    def _density(self, theta: Array, sums: Array) -> Array:
        logs, corners = self._finish(theta, sums)
        likelihood = self.log_likelihood(logs, corners[:, -1, -1], theta)
        return likelihood + self.variances.log_prior(theta)

    def _exact(self, theta: Array) -> Array:
        """Return for each node the products left in the tail, and then the log determinant."""
        keys = [node.tobytes() for node in theta[:, self._is_large]]
        new = {key: i for i, key in enumerate(keys) if key not in self._known}
        # The tail's columns may depend on each other, so they are factored with a ridge.
        ridge = np.ones(self._upper[0][-1] + 1)
        found = self.factor_densely(theta[list(new.values())], self._large, ridge, len(ridge))
        for key, (log, root) in zip(new, found, strict=True):
            products = dot(root.T, root) - np.diag(ridge)
            self._known[key] = np.append(products[self._upper], log)
        return np.array([self._known[key] for key in keys])

    def _finish(self, theta: Array, sums: Array) -> tuple[Array, Array]:
        """Return the result of `evaluate` from that of `_exact`."""
        tail = self._tail
        places, added, logs = self.precisions(theta, self._small)
        factored, own = tail.reduce(
            np.zeros(tail.size),
            np.zeros((len(theta), 1, 1)),
            np.append(np.arange(tail.size), places - (self.levels.size - tail.size)),
            np.ascontiguousarray(np.hstack([sums[:, :-1], added])),
            self._upper[0][-1],
        )
        return sums[:, -1] + logs + own, tail.unpack(factored, self.plain)[: len(theta)]
