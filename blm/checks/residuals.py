"""One model's residuals, and the least squares that tests for patterns in them need."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np

from blm._backend.blas import dot
from blm._backend.linalg import eigh
from blm._common.typing import Array, Indices, Matrix
from blm._data.data import Data
from blm._data.design import weighted_design
from blm._data.groups import Groups
from blm._data.parts import labelled_y, take_rows
from blm._data.sparse import dense
from blm._solvers.absorbed.dummies import Dummies
from blm._solvers.solved import Solved
from blm.checks.leave_one_out import weights_and_counts

#: Least squares is not tried on more columns than this, and patterns are sought along so many.
MOST_PROJECTED, MOST_SEARCHED = 1000, 100
#: With fewer residual degrees of freedom, no pattern can be told from chance.
LEAST_DF = 4
#: Values of the orthonormal basis that are held at a time.
_BLOCK = 2**20


def whitener(gram: Array) -> Array:
    """Return the R for which ``Z @ R`` is orthonormal, given ZᵀZ for columns of length up to 1."""
    values, vectors = eigh(gram) if len(gram) else (np.empty(0), gram)
    return vectors[:, values > 1e-11] / np.sqrt(values[values > 1e-11])


class Span:
    """The columns of a weighted least-squares fit, beside a constant or absorbed ``dummies``.

    Its methods take and give rows that have been multiplied by the roots of the ``weights``.
    """

    def __init__(
        self, X: Matrix, weights: Array, constant: bool, dummies: Dummies | None = None
    ) -> None:
        self.roots, self.dummies = np.sqrt(weights)[:, None], dummies
        self.first = int(constant and dummies is None)
        self.X = self._absorbed(weighted_design(X, weights, centre=constant, ones=self.first))
        gram = dense(dot(self.X.T, self.X))
        lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        self.root = whitener(gram / lengths / lengths[:, None]) / lengths[:, None]

    def _absorbed(self, Z: Matrix) -> Matrix:
        if self.dummies is None or not Z.shape[1]:
            return Z
        return self.dummies.absorb(list((dense(Z) / self.roots).T.copy())).left.T * self.roots

    def remove(self, Z: Array) -> Array:
        """Return what the fit leaves of the columns of Z."""
        Z = self._absorbed(Z)
        for _ in range(2):  # the second pass removes what rounding left
            Z = Z - dot(self.X, dot(self.root, dot(self.root.T, dot(self.X.T, Z))))
        return Z

    def leverage(self) -> Array:
        """Return the diagonal of the hat matrix, without the dummies' part."""
        step = _BLOCK // max(len(self.root), 1)
        blocks = (dot(self.X[i : i + step], self.root) for i in range(0, len(self.roots), step))
        return np.concatenate([np.einsum("ij,ij->i", block, block) for block in blocks])

    def influence(self, column: int) -> Array:
        """Return a multiple of each row's weight in the estimate of a slope."""
        return dot(self.X, dot(self.root, self.root[self.first + column]))


@dataclasses.dataclass
class Residuals:
    """The rows that count, in the caller's order.

    Attributes
    ----------
    errors : array of shape (n,)
        The residuals, times the roots of the weights and counts. Under a sound model, their
        variance is proportional to ``counts * (1 - leverage)``.
    weights : array of shape (n,)
        The weights times the counts.
    factors : dict
        The groups that the model gives one noise variance, by the name of their factor.
    span : Span, or None
        The least-squares fit that these are the residuals of, unless they are the posterior's.
    """

    X: Matrix
    y: Array
    fitted: Array
    errors: Array
    leverage: Array
    weights: Array
    counts: Array
    positions: Indices
    factors: Mapping[str, Groups]
    span: Span | None = None

    @classmethod
    def of(cls, solved: Solved, data: Data) -> Self:
        """Return the residuals from the posterior mean."""
        query = solved.stats.schema.fitted(data, solved.intercept)
        (weights, counts), y = weights_and_counts(data), labelled_y(data).astype(np.float64)
        fit = solved.solution.distribution(query)
        rows = np.flatnonzero(np.isfinite(y + fit.mean) & (weights > 0) & (counts > 0))
        # Both medians carry the same factor for the uncertainty of σ², near enough.
        noise = np.nanmax(solved.solution.noise_var(slice(None)).quantile(0.5))
        scale = getattr(fit, "scale", None)  # a t has one even where its variance is infinite
        scale = fit.std if scale is None else scale
        weights, fitted = (weights * counts)[rows], fit.mean[rows]
        with np.errstate(all="ignore"):
            leverage = np.fmin(weights * scale[rows] ** 2 / noise, 1)
        named = {part.name: part.groups for part in data.effects} | {"groups": data.groups}
        factors = {k: Groups(g.labels, g.codes[rows]) for k, g in named.items() if g is not None}
        errors = (y[rows] - fitted) * np.sqrt(weights)
        X = take_rows(data, rows)
        return cls(X, y[rows], fitted, errors, leverage, weights, counts[rows], rows, factors)

    @property
    def df(self) -> float:
        """The degrees of freedom, with each row counted once."""
        return float((1 - self.leverage).sum())

    @property
    def standardized(self) -> Array:
        """The residuals on a common scale. They are NaN where the fit must pass through a row."""
        free = np.where(self.leverage < 1 - 1e-6, 1 - self.leverage, np.nan)
        return self.errors / np.sqrt(self.counts * free)

    def of_least_squares(self, intercept: bool, absorbs: bool) -> Self:
        """Return the residuals of least squares if there are rows enough, and otherwise these.

        A prior that shrinks leaves a trend in the residuals, which would pass for other faults.
        """
        n, p = self.X.shape
        if p > MOST_PROJECTED or n < p + intercept + LEAST_DF:
            return self
        dummies, leverage = None, np.zeros(n)
        if absorbs:
            codes = [np.unique(g.codes, return_inverse=True)[1] for g in self.factors.values()]
            dummies = Dummies(codes, self.weights)
            leverage = dummies.variances(codes) * self.weights
        span = Span(self.X, self.weights, intercept or absorbs, dummies)
        errors = span.remove(self.errors[:, None])[:, 0]
        return dataclasses.replace(
            self,
            fitted=self.y - errors / np.sqrt(self.weights),
            errors=errors,
            leverage=np.minimum(leverage + span.leverage(), 1),
            span=span,
        )

    def searched(self) -> Indices:
        """Return the columns to look along: all, or those that go most closely with y."""
        X, shares = self.X, self.weights / self.weights.sum()
        if X.shape[1] <= MOST_SEARCHED:
            return np.arange(X.shape[1])
        with np.errstate(all="ignore"):
            variances = dot(shares, X * X) - dot(shares, X) ** 2
            strength = dot(shares * (self.y - dot(shares, self.y)), X) ** 2 / variances
        return np.argsort(-np.nan_to_num(strength, posinf=0), kind="stable")[:MOST_SEARCHED]

    def column(self, j: int) -> Array:
        """Return one column of X."""
        return dense(self.X[:, [j]])[:, 0]
