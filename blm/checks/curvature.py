"""The search for a curve that a model has missed."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from blm._backend.blas import dot
from blm._common.typing import Array, Indices
from blm._data.design import sizes
from blm.checks.residuals import LEAST_DF, Residuals, whitener

#: The most knots in a broken line, the rows that each needs, and the columns tested in full.
_MOST_KNOTS, _ROWS_A_KNOT, _FINALISTS = 9, 8, 3
#: The finalists are picked on this many rows, among which any curve that matters stands out.
_MOST_SCREENED = 20_000
#: A curve matters if it explains this share of the residual squares.
_LEAST_SHARE = 0.01


class Curve(NamedTuple):
    """The residuals' best fit by a parabola or a broken line along one column.

    ``basis`` is orthonormal, and orthogonal to the model's own columns. ``errors`` and
    ``leverage`` are what the model would have with the curve in it.
    """

    name: str | None
    basis: Array
    coef: Array
    errors: Array
    leverage: Array

    @property
    def share(self) -> float:
        """How much of the residual squares it explains."""
        explained = dot(self.coef, self.coef)
        return explained / (explained + dot(self.errors, self.errors))

    def tail(self, inflation: float = 1) -> float:
        """Return the F test's p, if dependent rows inflate the variance of sums so many times."""
        k, df = len(self.coef), (1 - self.leverage).sum()
        ratio = self.share / max(1 - self.share, 1e-30) * df / k
        return special.fdtrc(k, df, ratio / inflation)

    def robust_tail(self) -> float:
        """Return a p that allows for unequal noise, which can look like a curve."""
        scores = self.basis * (self.errors / np.maximum(1 - self.leverage, 1e-6))[:, None]
        # The scores' variance along the fitted curve stands for that in every direction.
        along = dot(scores, self.coef)
        ratio = dot(self.coef, self.coef) ** 2 / max(dot(along, along), 1e-60) / len(self.coef)
        return special.fdtrc(len(self.coef), (1 - self.leverage).sum(), ratio)

    def is_clear(self, chance: float, inflation: float) -> bool:
        """Return whether it is large enough to matter, and beyond chance."""
        is_rare = self.tail(inflation) < chance and self.robust_tail() < 10 * chance
        return self.share > _LEAST_SHARE and is_rare


def best_curves(residuals: Residuals, columns: Mapping[str | None, Array]) -> Iterator[Curve]:
    """Yield the curves along the columns that look most bent, as judged on each alone."""
    rows: Indices | slice = slice(None)
    if (n := len(residuals.errors)) > _MOST_SCREENED:  # at random, since a stride may fit a panel
        rows = np.random.default_rng(0).choice(n, _MOST_SCREENED, replace=False)
    read = ("errors", "leverage", "weights")
    some = dataclasses.replace(residuals, **{key: getattr(residuals, key)[rows] for key in read})

    def tail(name: str | None) -> float:
        return min((c.tail() for c in curves(some, name, columns[name][rows], True)), default=1)

    names = list(columns) if len(columns) <= _FINALISTS else sorted(columns, key=tail)[:_FINALISTS]
    for name in names:
        yield from curves(residuals, name, columns[name])


def curves(residuals: Residuals, name: str | None, x: Array, alone: bool = False) -> list[Curve]:
    """Return the parabola and the broken line along x, as far as its values allow them."""
    if len(values := np.unique(x)) < 3:
        return []
    roots = np.sqrt(residuals.weights)[:, None]
    x, values = ((part - values[len(values) // 2]) / np.ptp(values) for part in (x, values))
    line = _whitened(_unit(np.stack([np.ones(len(x)), x]).T * roots))
    count = min(_MOST_KNOTS, int(residuals.df) // _ROWS_A_KNOT, len(values) - 2)
    knots = values[np.arange(1, count + 1) * (len(values) - 1) // (count + 1)]
    found = []  # the shapes keep each column contiguous, which makes their sums far quicker
    for shape in [x[:, None] ** 2] + [np.abs(x - knots[:, None]).T] * (count > 1):
        shape = _unit(shape * roots)
        if alone or residuals.span is None:
            shape -= dot(dot(shape.T, line), line.T).T
        else:
            shape = residuals.span.remove(shape)
        basis = _whitened(shape)
        if 0 < basis.shape[1] <= residuals.df - LEAST_DF + 1:
            coef = dot(residuals.errors, basis)
            leverage = np.minimum(residuals.leverage + np.einsum("ij,ij->i", basis, basis), 1)
            found.append(Curve(name, basis, coef, residuals.errors - dot(basis, coef), leverage))
    return found


def _unit(Z: Array) -> Array:
    Z = Z / sizes(Z)
    Z /= np.sqrt(np.maximum(np.einsum("ij,ij->j", Z, Z), 1))
    return Z


def _whitened(Z: Array) -> Array:
    return dot(whitener(dot(Z.T, Z)).T, Z.T).T
