"""The flat prior."""

from functools import lru_cache

import numpy as np

from blm._core import PriorRows
from blm._data.names import Names
from blm.priors.base import Prior


class Flat(Prior):
    """p(β, σ²) ∝ 1/σ², which gives the estimates and intervals of least squares.

    It is the default because it assumes nothing about the coefficients. Its intervals do assume
    independent noise of one variance.
    """

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows:
        return self.slope_rows(np.zeros(p), np.zeros(p), intercept)

    def widened(self, factor: float) -> Prior:
        raise ValueError(f"{self!r} has no scale to vary; use a proper prior, such as Ridge()")


@lru_cache(16)
def flat_rows(p: int, intercept: bool) -> PriorRows:
    """Return the flat prior as the core takes it."""
    return FLAT.as_rows(p, None, intercept)


FLAT = Flat()
