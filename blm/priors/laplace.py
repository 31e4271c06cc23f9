"""The Laplace priors: one whose mode is the lasso, and one that is scaled by the noise."""

import math
from dataclasses import KW_ONLY
from typing import NoReturn

import numpy as np

from blm._common.arguments import flag, positive_number
from blm._common.typing import Array
from blm._core import Tails
from blm._data.names import Names
from blm.noise import GaussianNoise
from blm.priors.mixing import Mixing, ScaleMixture


class Laplace(ScaleMixture):
    """p(βⱼ) ∝ exp(-rate · abs(βⱼ)), with a known noise variance.

    `blm.sample` draws from its posterior. `blm.map_estimate` finds its mode, which is the lasso.
    """

    rate: float
    _: KW_ONLY
    noise_var: float

    def __post_init__(self) -> None:
        self._set(
            rate=positive_number(self.rate, "rate", zero=True),
            noise_var=positive_number(self.noise_var, "noise_var"),
        )

    @property
    def noise(self) -> GaussianNoise:
        return GaussianNoise(self.noise_var)

    def mixing(self) -> Mixing:
        scale = 1 / self.rate / math.sqrt(self.noise_var) if self.rate else math.inf
        return Mixing(Tails.EXPONENTIAL, scale, False, self.noise_var)

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> NoReturn:
        raise TypeError(
            "prior Laplace has no exact posterior; use blm.sample to draw from it, "
            "or blm.map_estimate for its mode"
        )


class BayesianLasso(ScaleMixture):
    """p(βⱼ | σ) ∝ exp(-rate · sdⱼ · abs(βⱼ) / σ) and p(σ²) ∝ 1/σ², of Park and Casella (2008).

    Use it with `blm.sample`.

    Parameters
    ----------
    rate : float, optional
        By default the data decide, under a standard half-Cauchy prior on √p / rate, for p slopes.
    standardize : bool
        Whether sdⱼ is the standard deviation of column j, or 1.
    """

    rate: float | None = None
    _: KW_ONLY
    standardize: bool = True

    def __post_init__(self) -> None:
        if self.rate is not None:
            self._set(rate=positive_number(self.rate, "rate"))
        self._set(standardize=flag(self.standardize, "standardize"))

    def mixing(self) -> Mixing:
        scale = None if self.rate is None else 1 / self.rate
        return Mixing(Tails.EXPONENTIAL, scale, self.standardize)

    def median_scale(self, p: int) -> float:
        # The expected ratio of signal to noise then does not grow with the number of columns.
        return 1 / math.sqrt(max(p, 1))

    def hyper_from(self, scale: Array) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / scale

    def tuned_from(self, median: float) -> dict[str, float]:
        return {"rate": median} if 0 < median < math.inf else {}
