"""What is believed about the noise, as plain values."""

import dataclasses
import math

from blm._common.arguments import positive_number


@dataclasses.dataclass(frozen=True)
class GaussianNoise:
    """Independent Normal noise of one variance σ². Each prior has one, as its ``noise``.

    Attributes
    ----------
    noise_var : float
        σ² if it is known, and otherwise zero.
    nu, s : float
        An unknown σ² is InvGamma(nu/2, s/2). With zeros that is p(σ²) ∝ 1/σ².
    """

    noise_var: float = 0.0
    nu: float = 0.0
    s: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is not float or not 0 <= value < math.inf:  # spares valid ones the call
                positive_number(value, name, zero=True)

    @property
    def is_known(self) -> bool:
        """Whether σ² is given."""
        return self.noise_var > 0

    @property
    def is_proper(self) -> bool:
        """Whether σ² has a distribution before any row is seen."""
        return self.is_known or (self.nu > 0 and self.s > 0)
