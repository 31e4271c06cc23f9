"""The ridge prior."""

from dataclasses import KW_ONLY

import numpy as np

from blm._common.arguments import flag, positive_number
from blm._common.typing import Values
from blm._core import PriorRows
from blm._data.names import Names
from blm.priors.base import Prior
from blm.priors.hyperprior import Hyperprior


class Ridge(Prior):
    """βⱼ | σ² ~ N(0, σ² / (penalty · sdⱼ²)) and p(σ²) ∝ 1/σ².

    Parameters
    ----------
    penalty : float, optional
        Zero leaves the slopes flat, and infinity fixes them at zero. By default the data decide.
    standardize : bool
        Whether sdⱼ is the standard deviation of column j, or 1.
    tune : {"integrate", "evidence"}
        With no ``penalty``: whether to average over its posterior, under a half-Cauchy prior on the
        ratio of signal to noise, or to take the one value that maximises the evidence. The second
        gives intervals that are too narrow when rows are few.
    """

    penalty: float | None = None
    _: KW_ONLY
    standardize: bool = True
    tune: str = "integrate"

    def __post_init__(self) -> None:
        if self.penalty is not None:
            self._set(penalty=positive_number(self.penalty, "penalty", zero=True, infinite=True))
        if not (isinstance(self.tune, str) and self.tune in ("integrate", "evidence")):
            raise ValueError(f'tune must be "integrate" or "evidence"; got {self.tune!r}')
        self._set(standardize=flag(self.standardize, "standardize"))

    @property
    def is_averaged(self) -> bool:
        return self.penalty is None

    @property
    def has_raw_penalty(self) -> bool:
        return not self.standardize

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        if self.penalty is None:
            return None
        scaled = self.standardize and 0 < self.penalty < np.inf
        return self.slope_rows(np.full(p, self.penalty), np.zeros(p), intercept, standardize=scaled)

    def widened(self, factor: float) -> Prior:
        assert self.penalty is not None
        return self.filled({"penalty": self.penalty / factor})

    def hyperprior(self, even: Values) -> Hyperprior:
        """Return the prior of 1 / penalty, which at ``even`` makes the signal equal the noise."""
        if self.tune == "evidence":
            return Hyperprior.none(even)
        return Hyperprior.beta_prime(0.5, 0.5, even)
