"""The prior of a tuned prior's scale t."""

from typing import NamedTuple

import numpy as np
from scipy import special

from blm._common.typing import Values


class Hyperprior(NamedTuple):
    """A density proportional to t^(power - 1) (1 + t / scale)^-decay exp(-barrier / t)."""

    power: Values
    decay: Values
    scale: Values
    barrier: Values

    @classmethod
    def beta_prime(cls, a: float, b: float, scale: Values) -> "Hyperprior":
        """Return the density under which t / scale is beta prime."""
        return cls(a, a + b, scale, 0.0)

    @classmethod
    def none(cls, scale: Values) -> "Hyperprior":
        """Return the request to maximise the evidence; ``scale`` is a typical t."""
        return cls(0.0, 0.0, scale, 0.0)

    def log_constant(self) -> Values:
        """Return the log of the factor that makes the density integrate to one."""
        if self.power > 0:
            log_beta = special.betaln(self.power, self.decay - self.power)
            return -self.power * np.log(self.scale) - log_beta
        if self.power < 0:
            return -self.power * np.log(self.barrier) - special.gammaln(-self.power)
        return 0.0
