"""Joint draws of responses whose noise is correlated."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array
from blm._core import draw_normal
from blm.distributions.base import heavy_tail_error

#: The values in the roots of Σ that are drawn at a time.
_BLOCK = 2**19
#: The end of each error that refuses joint results.
OR_APART = "pass correlated=False to fit, to treat the responses as independent"


class Shocks(NamedTuple):
    """Some draws of Σ.

    Attributes
    ----------
    roots : array of shape (count, k, r)
        The roots of their correlation matrices.
    factor : array of shape (count, k)
        Each σ² over its estimate: df / χ²(df), or 1 where it is known.
    """

    roots: Array
    factor: Array

    def normal(self, rng: np.random.Generator, shape: Any, variance: Array | None = None) -> Array:
        """Do as `draw_normal` does, for values in the order (draw, response, any others)."""
        count, k, rank = self.roots.shape
        each = int(np.prod(shape)) // max(count * k, 1)
        values = dot(self.roots, draw_normal(rng, (count, rank, each)))
        if variance is not None:
            values *= np.sqrt(variance).reshape(count, k, 1)
        return values.reshape(shape)

    def uniform(self, rng: np.random.Generator) -> Array:
        """Return uniform draws, (count, k), that are equal for a response and its multiples."""
        return special.erf(np.abs(self.normal(rng, self.factor.shape)) / np.sqrt(2))


class Correlation(NamedTuple):
    """The posterior of Σ, in units of each response's estimate of σ.

    Attributes
    ----------
    root : array of shape (k, r)
        A root of the correlations in its scale matrix, with rows of unit length.
    df : array of shape (k,), or None
        Each response's degrees of freedom, or None if the variances are known.
    """

    root: Array
    df: Array | None

    @classmethod
    def of(cls, rows: Array, df: Array | None) -> "Correlation":
        """Return that of a scale matrix ``rows.T @ rows``. A column of zeros stands alone."""
        rows = np.nan_to_num(rows)  # a response with no posterior has NaN draws in any case
        sizes = np.abs(rows).max(axis=0, initial=0)
        rows = np.vstack([rows / np.where(sizes > 0, sizes, 1), np.eye(len(sizes))[sizes == 0]])
        root = call_blas(np.linalg.qr, rows[rows.any(axis=1)], mode="r").T
        if df is not None:
            df = None if np.isinf(df).any() else np.where(df > 0, df, 1)
        return cls(root / _lengths(root)[:, None], df)

    def shocks(self, count: int, rng: np.random.Generator) -> Iterator[tuple[slice, Shocks]]:
        """Yield ``count`` draws of Σ, a block at a time, with the positions of each block."""
        step = _BLOCK // self.root.size + 1
        for start in range(0, count, step):
            yield slice(start, start + step), self._draw(min(step, count - start), rng)

    def _draw(self, count: int, rng: np.random.Generator) -> Shocks:
        k, rank = self.root.shape
        if self.df is None:
            return Shocks(np.broadcast_to(self.root, (count, k, rank)), np.ones((count, k)))
        # Σ is df C W⁻¹ Cᵀ, for the root C and a standard Wishart W of df + rank - 1 degrees of
        # freedom. That needs no inverse of C. Bartlett's triangle is a root of W.
        df, diagonal = self.df.max(), np.arange(rank)
        bartlett, (i, j) = np.zeros((count, rank, rank)), np.triu_indices(rank, 1)
        bartlett[:, i, j] = draw_normal(rng, (count, len(i)))
        squares = rng.chisquare(df + diagonal, (count, rank))
        if (squares < 1e-290).any():
            raise heavy_tail_error("a draw")
        bartlett[:, diagonal, diagonal] = np.sqrt(squares)
        roots = call_blas(np.linalg.solve, bartlett, self.root.T[None], cost=rank**2 * k).mT
        lengths = _lengths(roots)
        chi2 = lengths**-2
        if (fewer := self.df != df).any():  # the same quantile of each response's own χ²
            below = special.gammainc(df / 2, chi2[:, fewer] / 2)
            chi2[:, fewer] = 2 * special.gammaincinv(self.df[fewer] / 2, below)
        return Shocks(roots / lengths[..., None], self.df / chi2)


def _lengths(rows: Array) -> Array:
    return np.sqrt(np.einsum("...j,...j->...", rows, rows))


class Coupling:
    """What ties the responses of a solution together. It is worked out when first asked for.

    Parameters
    ----------
    residuals : array of shape (rows, k), a function that gives it, or str
        Rows with the cross products of the fit's residuals, or the reason why there are none.
    is_conjugate : bool
        Whether the responses have one fixed prior, whose penalty then counts as residual too.
    """

    def __init__(
        self, residuals: Array | Callable[[], Array] | str, is_conjugate: bool = False
    ) -> None:
        self._residuals, self._is_conjugate = residuals, is_conjugate
        self._correlation: Correlation | None = None

    @property
    def is_known(self) -> bool:
        """Whether `correlation` has an answer."""
        return not isinstance(self._residuals, str)

    def correlation(self, solution: Any) -> Correlation:
        """Return the posterior of Σ in the solution that this belongs to, or raise."""
        if isinstance(rows := self._residuals, str):
            raise ValueError(rows)
        if self._correlation is None:
            rows = rows() if callable(rows) else rows
            if self._is_conjugate and solution.df is not None and solution.ok.all():
                rows = np.vstack([rows, solution.penalty_rows()])
            self._correlation = Correlation.of(rows, solution.df)
        return self._correlation
