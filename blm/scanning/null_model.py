"""The model without a candidate, and what each candidate adds to it.

Take out of a candidate g and a response y all that the covariates explain. The slope is then gᵀy /
gᵀg, and the residual squares are yᵀy less the slope times gᵀy (Frisch and Waugh). The core finds
those from g's products with an orthonormal basis. Where its subtractions cancel, `blm.fit` is used.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from blm._backend.blas import call_blas
from blm._backend.linalg import blas_for, matmul, rounding_floor
from blm._common.typing import Array
from blm._core import scan_candidates
from blm._data.frames import Columns
from blm._solvers.solved import Solved
from blm._stats import collect
from blm.posterior import Posterior
from blm.priors.flat import FLAT

#: The core reads rows in whole vectors of this many numbers.
_PADDING = 8


class Slopes(NamedTuple):
    """The location and the scale of each slope's Student-t, and the rows that it rests on."""

    mean: Array
    scale: Array
    n: Array


class NullModel:
    """Responses (n, k) that share their rows and weights, regressed on the covariates.

    Raises `ImproperPosteriorError` if the covariates are collinear, or the rows too few for them.
    """

    def __init__(
        self, covariates: Columns, Y: Array, weights: Array, missing: str, workers: int | None
    ) -> None:
        self._covariates, self._missing = covariates, missing
        # The usual fit raises the usual errors. Only the smallest response can add one of its own.
        sizes = np.fmax.reduce(np.abs(Y), axis=0, initial=0)
        for j in {0, int(np.where(sizes > 0, sizes, np.inf).argmin())}:
            Solved(collect(covariates, Y[:, j], weights, None, missing, workers), FLAT, True)
        self._Y, self._weights = Y, weights
        Z = covariates.matrix()
        (n, k), self._q = Y.shape, 1 + Z.shape[1]
        q = self._q
        kept = (weights > 0) & ~np.isnan(Y[:, 0]) & ~np.isnan(Z).any(axis=1)
        self._n = np.count_nonzero(kept)
        self._padded = np.zeros(n + -n % _PADDING)
        shares = self._padded[:n]
        shares[kept] = weights[kept] / weights[kept].max()
        self._anchor, self._total = int(shares.argmax()), float(shares.sum())

        columns = np.ones((n, q + k), order="F")
        columns[:, 1:q], columns[:, q:] = Z, Y
        origin = columns[self._anchor].copy()
        columns[:, 1:] -= origin[1:]  # so that large offsets cost no digits
        columns[~kept] = 0
        roots = np.sqrt(shares)[:, None]
        columns *= roots
        residuals = columns[:, q:]
        floor = rounding_floor(np.square(residuals).sum(axis=0), self._total, origin[q:])
        with blas_for(columns.size, share=0.02):  # threads gain little on so few columns
            options: Any = {"mode": "economic", "overwrite_a": True, "check_finite": False}
            basis = call_blas(scipy.linalg.qr, columns[:, :q], **options)[0]
            for _ in range(2):  # the second pass takes out the rounding of the first
                residuals -= matmul(basis, matmul(basis.T, residuals))
        squares = np.square(residuals).sum(axis=0)
        # Nothing is left to explain of a response that the covariates fit exactly.
        self._lengths = np.sqrt(np.where(squares > floor, squares, 0))
        residuals /= np.where(self._lengths > 0, self._lengths, np.inf)
        self._basis = np.zeros((n, q + k + -(q + k) % _PADDING))
        np.multiply(basis, roots, out=self._basis[:, :q])
        np.multiply(residuals, roots, out=self._basis[:, q : q + k])

    @property
    def cost(self) -> int:
        """The multiply-adds for one candidate."""
        return self._basis.size

    def add_each(self, block: NDArray[Any]) -> tuple[Slopes, NDArray[np.bool_]]:
        """Return the slopes of some candidates, and which of them need `add_exactly` instead."""
        q, k, drops = self._q, len(self._lengths), self._missing == "drop"
        records = scan_candidates(
            block, self._basis, self._padded, q, k, self._anchor, self._total, drops
        )
        squares, n = records[:, :1], self._n - records[:, 1:2]
        lengths = np.where((squares > 0) & (n > q + 1), self._lengths, np.nan)
        with np.errstate(all="ignore"):
            scale = np.sqrt(records[:, 2 + k :] / squares / (n - q - 1)) * lengths
            return Slopes(records[:, 2 : 2 + k] * lengths, scale, n), np.isnan(squares[:, 0])

    def add_exactly(self, column: NDArray[Any]) -> tuple[Any, Any]:
        """Return the location and the scale of one candidate's slopes, from a fit of its own."""
        columns = Columns((*self._covariates.arrays, column), None)
        stats = collect(columns, self._Y, self._weights, None, self._missing, 1, None, True, False)
        # As a batch of responses, a fit with no posterior has NaN results and does not raise.
        coef: Any = Posterior.of(Solved(stats, FLAT, True, 1)).coef
        is_left = self._lengths > 0
        return coef.mean[:, -1] * is_left, coef.scale[:, -1] * is_left
