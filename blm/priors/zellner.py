"""Zellner's g-prior."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.arguments import positive_number
from blm._common.lazy import lazy
from blm._common.typing import Values
from blm._core import PriorRows
from blm._data.names import Names
from blm.noise import GaussianNoise
from blm.priors.base import Prior
from blm.priors.hyperprior import Hyperprior
from blm.priors.parameters import Parameter, parameter, per_term

_TUNED = ("eb", "hyper-g", "hyper-g/n", "zellner-siow")
#: With this g, shrinkage is below rounding.
_ENDLESS = 1e200


class GPrior(Prior):
    """β | σ² ~ N(mean, g σ² (XᵀX)⁻¹) and σ² ~ InvGamma(nu/2, s/2).

    X is centred where there is an intercept, and must have full rank.

    Parameters
    ----------
    g : float or {"n", "eb", "hyper-g", "hyper-g/n", "zellner-siow"}
        ``"n"`` is the number of rows, which gives the prior the weight of one of them. ``"eb"``
        maximises the evidence. The others average over g, with density (1 + g)^(-a/2),
        (1 + g/n)^(-a/2), or InvGamma(1/2, n/2).
    mean : float, array-like of shape (p,) or (p, k), or mapping from column name to float
    nu, s : float
        The prior of the noise variance; the default is p(σ²) ∝ 1/σ².
    a : float
        Over 2. Larger values favour a smaller g.
    """

    g: float | str = "n"
    _: KW_ONLY
    mean: Parameter = 0.0
    nu: float = 0.0
    s: float = 0.0
    a: float = 3.0

    def __post_init__(self) -> None:
        if not isinstance(self.g, str):
            self._set(g=positive_number(self.g, "g", zero=True, infinite=True))
        elif self.g != "n" and self.g not in _TUNED:
            raise ValueError(f'g must be a number, "n" or one of {list(_TUNED)}; got {self.g!r}')
        self._set(
            mean=parameter(self.mean, "mean", scale=False),
            nu=positive_number(self.nu, "nu", zero=True),
            s=positive_number(self.s, "s", zero=True),
            a=positive_number(self.a, "a"),
        )
        if self.a <= 2:
            raise ValueError(f"a must be over 2, or the prior of g is improper; got {self.a}")

    @property
    def noise(self) -> GaussianNoise:
        return GaussianNoise(nu=self.nu, s=self.s)

    @property
    def is_averaged(self) -> bool:
        return self.g in _TUNED

    @property
    def is_set_by_row_count(self) -> bool:
        return self.g == "n"

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        if self.g in _TUNED:
            return None
        g, g_per_row = (0, 1) if isinstance(self.g, str) else (self.g, 0)
        g = _ENDLESS if g == np.inf else g
        mean = per_term(self.mean, "mean", p, names, default=0)
        return self.slope_rows(np.zeros(p), mean, intercept, g=g, g_per_row=g_per_row)

    def widened(self, factor: float) -> Prior:
        return self.filled({"g": float(self.g) * factor})

    @lazy
    def _ends(self) -> list["GPrior"]:
        return [self.filled({"g": g}) for g in (0.0, np.inf)]

    def hyperprior(self, n: Values) -> Hyperprior:
        """Return the prior of g, where that is tuned, for ``n`` rows."""
        if self.g == "eb":
            return Hyperprior.none(1.0)
        if self.g == "zellner-siow":
            return Hyperprior(-0.5, 0.0, 1.0, n / 2)
        return Hyperprior.beta_prime(1.0, self.a / 2 - 1, n if self.g == "hyper-g/n" else 1.0)

    def extreme_rows(self, p: int, names: Names | None, intercept: bool) -> list[Any]:
        """Return the prior's rows at g = 0 and at g = ∞."""
        return [end.rows_for(p, names, intercept) for end in self._ends]

    def flat_terms(self, p: int, names: Names | None, intercept: bool) -> NDArray[np.bool_]:
        return np.r_[intercept, np.full(p, self.g == np.inf)]
