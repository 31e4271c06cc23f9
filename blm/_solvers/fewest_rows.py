"""Statistics as the fewest made-up rows that have the same sums of squares and products."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from blm._backend.blas import call_blas
from blm._backend.linalg import EPSILON, ROUNDING_SHARE
from blm._common.typing import Array
from blm._stats import SufficientStats
from blm._stats.least_squares import dense_problem

#: What is left of a column, or of y, is rounding if it is under this share of its norm.
_ROUNDING = ROUNDING_SHARE**0.5


class FewestRows(NamedTuple):
    """Independent rows for which ‖y − Xb‖² + residual is the residual sum of squares over unit².

    Attributes
    ----------
    X : array of shape (rank, p)
    y : array of shape (rank,)
    residual : float
        Zero if it is no more than rounding.
    unit : float
        What y was divided by.
    scales : array of shape (p,)
        What the columns were divided by. The slopes are ``b * unit / scales``.
    mean : array of shape (p + 1,), or None without an intercept
        The weighted means of ``[X y]``.
    weight : float
        The total weight of the rows.
    """

    X: Array
    y: Array
    residual: float
    unit: float
    scales: Array
    mean: Array | None
    weight: float

    def with_scale(self, scale: float) -> "FewestRows":
        """Return the rows for which a slope of 1 means what a slope of ``scale`` does here."""
        return self._replace(X=self.X * scale, scales=self.scales / scale)

    def with_share(self, share: float) -> "FewestRows":
        """Return these as if each of the data's rows had only this share of its count."""
        root = np.sqrt(share)
        return self._replace(X=self.X * root, unit=self.unit * root, weight=self.weight * share)


def fewest_rows(
    stats: SufficientStats, intercept: bool, standardize: bool, noise_var: float | None
) -> FewestRows:
    """Return the rows, with y in units of the noise if that is known, or else of its norm."""
    problem = dense_problem(stats, intercept)
    matrix, mean, weight = np.c_[problem.X, problem.y], problem.mean, problem.weight
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    offsets = np.zeros_like(norms) if mean is None else np.sqrt(weight) * np.abs(mean)
    varies = norms > EPSILON * offsets
    norms = np.where(varies, norms, 1)
    matrix = matrix * (varies / norms)

    X, y = _triangulate(matrix[:, :-1], matrix[:, -1])
    rank = np.count_nonzero(np.abs(X).max(axis=1, initial=0) > _ROUNDING)
    left = float(call_blas(np.linalg.norm, y[rank:]))
    if left <= _ROUNDING + 4 * EPSILON * offsets[-1] / norms[-1]:
        left = 0.0

    scales = np.ones(stats.p)
    if standardize and stats.n > 0:
        scales = np.where(varies, norms / np.sqrt(stats.n), 1)[:-1]
    unit = float(norms[-1] if noise_var is None else np.sqrt(noise_var))
    X, ratio = np.ascontiguousarray(X[:rank] * (norms[:-1] / scales)), norms[-1] / unit
    return FewestRows(X, y[:rank] * ratio, (left * ratio) ** 2, unit, scales, mean, weight)


def _triangulate(X: Array, y: Array) -> tuple[Array, Array]:
    """Rotate the rows so that those of X fall in size, and any that are rounding come last."""
    if not X.size:
        return X, y
    basis, rows, order = call_blas(scipy.linalg.qr, X, mode="economic", pivoting=True)
    inside = np.einsum("ij,i->j", basis, y)
    outside = call_blas(np.linalg.norm, y - np.einsum("ij,j->i", basis, inside))
    return rows[:, np.argsort(order)], np.append(inside, outside)
