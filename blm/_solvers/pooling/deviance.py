"""The groups' deviance, -2 log evidence, as a function of Λ = Σ / σ², with μ and σ² at their best.

With V = I + X Λ Xᵀ in each group, S the sum of rᵀV⁻¹r over the residuals r = y - Xμ, and n rows in
all, it is Σ log |V| + n log S and a constant.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._backend.threads import run_ranges
from blm._common.typing import Array, Indices
from blm._core import whiten_groups


class Point(NamedTuple):
    """The deviance at Λ = axes @ diag(lengths²) @ axes.T, whose lengths descend."""

    axes: Array
    lengths: Array
    mean: Array
    squares: float
    value: float
    #: Each group's decorrelated rows of [X @ axes, r], (groups, 1 + p, q + 1).
    rows: Array

    @property
    def root(self) -> Array:
        return self.axes * self.lengths


class Expansion(NamedTuple):
    """Derivatives in a lower triangle T, packed by rows: root = axes @ (diag(lengths) + units T).

    Each row of T is in units of the scatter of a typical group's estimate along that axis.
    """

    gradient: Array
    hessian: Array
    units: Array


class Deviance:
    """The deviance of groups given as a few rows of [X y] each, (groups, 1 + p, q + 1).

    ``residual`` is the sum of squares of y that those rows leave out, and ``n`` the rows counted.
    """

    def __init__(self, rows: Array, residual: float, n: float, workers: int | None) -> None:
        self.rows, self.residual, self.n, self.workers = rows, residual, n, workers
        self.groups, self.q = len(rows), rows.shape[2] - 1
        self.i, self.j = np.tril_indices(self.q)
        self._packed: Indices = np.empty((self.q, self.q), np.intp)
        self._packed[self.i, self.j] = self._packed[self.j, self.i] = np.arange(len(self.i))

    def at(self, root: Array) -> Point:
        """Return the deviance at Λ = root @ root.T."""
        q = self.q
        axes, lengths, _ = call_blas(np.linalg.svd, root)
        rotation = np.eye(q + 1)
        rotation[:q, :q] = axes
        flat = dot(self.rows.reshape(-1, q + 1), rotation)
        rows, log_determinants = flat.reshape(self.rows.shape), np.empty(self.groups)
        whiten = partial(whiten_groups, rows, lengths**2, log_determinants)
        run_ranges(whiten, self.groups, 2 * (q + 4) ** 3, self.workers)

        gram = dot(flat.T, flat)
        scales = np.sqrt(np.diag(gram)[:q])
        unit = gram[:q, :q] / scales / scales[:, None]
        mean = call_blas(np.linalg.lstsq, unit, gram[:q, q] / scales)[0] / scales
        flat[:, q] = residuals = dot(flat, np.append(-mean, 1))
        squares = self.residual + dot(residuals, residuals)
        value = log_determinants.sum() + self.n * np.log(squares)
        return Point(axes, lengths, dot(axes, mean), squares, value, rows)

    def moved(self, point: Point, units: Array, step: Array) -> Point:
        """Return the deviance after a step in the coordinates of an `Expansion`."""
        triangle = np.diag(point.lengths)
        triangle[self.i, self.j] += units[self.i] * step
        return self.at(dot(point.axes, triangle))

    def expand(self, point: Point) -> Expansion:
        """Return the exact gradient and Hessian.

        With A = XᵀV⁻¹X and c = XᵀV⁻¹r / σ in each group, a change D in Λ has first derivative
        Σ tr((A - ccᵀ) D). The second is Σ tr(A D (2ccᵀ - A) D), less what σ² and μ take back.
        """
        q, i, j, packed = self.q, self.i, self.j, self._packed
        grams = dot(point.rows.mT, point.rows)
        units = np.einsum("gii->i", grams)[:q] ** -0.5 * np.sqrt(self.groups)
        A = grams[:, i, j] * (units[i] * units[j])
        c = grams[:, q, :q] * (units * np.sqrt(self.n / point.squares))
        total, scatter = A.sum(axis=0)[packed], dot(c.T, c)

        second = self._traces(A, 2 * c[:, i] * c[:, j] - A)
        second -= np.outer(scatter[i, j], 4 / self.n * scatter[i, j])
        mixed = dot(A.T, c)
        pull = mixed[packed[:, i], j] + mixed[packed[:, j], i]
        second -= dot(2 * pull.T, call_blas(np.linalg.lstsq, total, pull)[0])

        # From Λ to its root. The last term shows the way out of a false optimum on the boundary.
        slope, chain = total - scatter, (point.lengths / units)[j]
        hessian = second * chain * chain[:, None] + 2 * slope[np.ix_(i, i)] * (j == j[:, None])
        return Expansion(2 * slope[i, j] * chain, hessian, units)

    def confounds_noise(self) -> bool:
        """Return whether some Σ mimics the noise: whether X D Xᵀ = I in every group, for one D."""
        grams = dot(self.rows.mT, self.rows)
        A = grams[:, self.i, self.j]
        right = 2 * A.sum(axis=0)
        explained = dot(right, call_blas(np.linalg.lstsq, self._traces(A, A), right)[0])
        return bool(abs(self.n - explained) < 1e-9 * self.n)

    def _traces(self, A: Array, B: Array) -> Array:
        """Return Σ tr(A E B F) over the groups, for all E and F of the form eᵢeⱼᵀ + eⱼeᵢᵀ."""
        products, i, j = dot(A.T, B), self.i, self.j
        products += products.T
        ii, jj, ij = (self._packed[np.ix_(*pair)] for pair in [(i, i), (j, j), (i, j)])
        return products[ii, jj] + products[ij, ij.T]
