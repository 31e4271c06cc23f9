"""The prior that groups learn from each other."""

import numpy as np

from blm._backend.blas import dot
from blm._common.arguments import positive_number
from blm._common.lazy import lazy
from blm._common.typing import Array
from blm._data.arrays import finite_array
from blm.noise import GaussianNoise
from blm.priors.base import Prior
from blm.priors.gaussian import Gaussian


class Pooled(Prior):
    """Every group has β ~ N(μ, Σ), intercept included, and one σ²; all three are integrated out.

    This is the multilevel model in which every coefficient varies. It needs ``groups=``, a stack
    or several responses. `Posterior.population` is then the distribution of μ, and
    `Posterior.prior` is a `Gaussian` that stands for a new group in other fits.
    """

    @property
    def is_averaged(self) -> bool:
        return True


class LearntGaussian(Prior):
    """A new group of `Pooled`, β ~ N(mean, noise_var · root @ root.T), as parts keep it.

    A column far from zero costs a covariance twice the digits that it costs a root, so this is
    what computes, and `gaussian` is what users see.
    """

    mean: Array
    root: Array
    noise_var: float

    def __post_init__(self) -> None:
        mean, root = finite_array(self.mean, "mean"), finite_array(self.root, "root")
        if mean.ndim != 1 or root.shape != 2 * mean.shape:
            raise ValueError(f"expected a square root to match the mean; got shape {root.shape}")
        self._set(mean=mean, root=root, noise_var=positive_number(self.noise_var, "noise_var"))

    @lazy
    def gaussian(self) -> Gaussian:
        root = np.sqrt(self.noise_var) * self.root
        return Gaussian(
            mean=self.mean, cov=dot(root, root.T), noise_var=self.noise_var, include_intercept=True
        )

    def widened(self, factor: float) -> Prior:
        return LearntGaussian(self.mean, self.root * np.sqrt(factor), self.noise_var)

    @property
    def noise(self) -> GaussianNoise:
        return GaussianNoise(self.noise_var)

    def __repr__(self) -> str:
        return repr(self.gaussian)
