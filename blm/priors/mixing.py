"""Priors that are Normal given a variance for each slope, which `blm.sample` draws from."""

from typing import NamedTuple, NoReturn

from blm._common.typing import Array
from blm._core import Tails
from blm._data.names import Names
from blm.priors.base import Prior


class Mixing(NamedTuple):
    """βⱼ ~ N(0, σ² · scale² · vⱼ / sdⱼ²), with independent local variances vⱼ.

    Attributes
    ----------
    tails : Tails
        The distribution of the vⱼ.
    scale : float, or None for a half-Cauchy whose median is `ScaleMixture.median_scale`
    standardize : bool
        Whether sdⱼ is the standard deviation of column j, or 1.
    noise_var : float, or None for p(σ²) ∝ 1/σ²
    """

    tails: Tails
    scale: float | None
    standardize: bool
    noise_var: float | None = None


class ScaleMixture(Prior, saved=False):
    """The base of the priors that have no posterior in closed form."""

    def mixing(self) -> Mixing:
        raise NotImplementedError

    def median_scale(self, p: int) -> float:
        """Return the prior median of a `Mixing.scale` that is learnt, for ``p`` slopes."""
        raise NotImplementedError

    def hyper_from(self, scale: Array) -> Array:
        """Return draws of `Mixing.scale` as the parameter that users know."""
        return scale

    def tuned_from(self, median: float) -> dict[str, float]:
        """Return the fields that the posterior median of that parameter fills in."""
        return {}

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> NoReturn:
        raise TypeError(
            f"prior {type(self).__name__} has no exact posterior; use blm.sample to draw from it"
        )
