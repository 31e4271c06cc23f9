"""The horseshoe prior."""

from dataclasses import KW_ONLY

from blm._common.arguments import flag
from blm._core import Tails
from blm.priors.mixing import Mixing, ScaleMixture


class Horseshoe(ScaleMixture):
    """βⱼ ~ N(0, σ²τ²λⱼ² / sdⱼ²), with standard half-Cauchy pτ and λⱼ, and p(σ²) ∝ 1/σ².

    It shrinks small slopes hard and leaves large ones nearly alone. Use it with `blm.sample`,
    whose ``hyper`` is then τ. Here p is the number of slopes.

    Parameters
    ----------
    standardize : bool
        Whether sdⱼ is the standard deviation of column j, or 1.
    """

    _: KW_ONLY
    standardize: bool = True

    def __post_init__(self) -> None:
        self._set(standardize=flag(self.standardize, "standardize"))

    def mixing(self) -> Mixing:
        return Mixing(Tails.CAUCHY, None, self.standardize)

    def median_scale(self, p: int) -> float:
        # A few slopes are then large, however many there are. If a fixed share of them were, wide
        # data would be fitted exactly, and leave nothing for the noise.
        return 1 / max(p, 1)
