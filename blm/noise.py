"""What is believed about the noise, as plain values."""

import dataclasses
import math
from typing import Any, TypeVar

from blm._common.arguments import positive_number
from blm._common.versions import since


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


@dataclasses.dataclass(frozen=True)
class Noise:
    """The base of the values that ``noise=`` takes. Without one, the noise is the prior's."""

    def describe(self) -> str:
        """Return the words that follow "Noise:" in a summary."""
        return repr(self)

    def state(self) -> dict[str, Any]:
        """Return the entries that `blm.save` writes."""
        return since(5, {"kind": type(self).__name__, "fields": dict(vars(self))})

    @staticmethod
    def from_state(state: dict[str, Any] | None) -> "Noise | None":
        """Undo `state`."""
        if state is None:
            return None
        for kind in (Sandwich, HeavyTailed, Moderated):
            if kind.__name__ == state["kind"]:
                return kind(**state["fields"])
        raise ValueError(f"expected a noise that this version knows; got {state['kind']!r}")


@dataclasses.dataclass(frozen=True)
class Sandwich(Noise):
    """Noise of unknown and unequal variance, perhaps correlated in clusters or in time."""

    clusters: Any = None
    lags: int | None = None


@dataclasses.dataclass(frozen=True)
class HeavyTailed(Noise):
    """Student-t noise, under which an outlier pulls the fit far less.

    σ is then the scale of the t, whose variance is σ² df / (df - 2).

    Parameters
    ----------
    df : float or None
        The degrees of freedom; fewer give heavier tails. With None, `blm.sample` learns them.
    """

    df: float | None = 4.0

    def __post_init__(self) -> None:
        if self.df is not None:
            object.__setattr__(self, "df", positive_number(self.df, "df"))

    def describe(self) -> str:
        df = "learnt" if self.df is None else f"{self.df:g}"
        return f"Student-t, with {df} degrees of freedom"


@dataclasses.dataclass(frozen=True)
class Moderated(Noise):
    """Each model of a batch has its own σ², from an inverse gamma that is learnt across them.

    Parameters
    ----------
    df, noise_var : float, optional
        Give both to fix that prior, as `Posterior.noise_prior` has them: σ² is ``noise_var`` times
        df / χ²(df). With infinite ``df`` it is ``noise_var`` itself.
    """

    df: float | None = None
    noise_var: float | None = None

    def __post_init__(self) -> None:
        if (self.df is None) != (self.noise_var is None):
            raise ValueError("give both df and noise_var, or neither to learn them")
        if self.df is not None:
            object.__setattr__(self, "df", positive_number(self.df, "df", infinite=True))
            object.__setattr__(self, "noise_var", positive_number(self.noise_var, "noise_var"))

    @property
    def belief(self) -> GaussianNoise:
        """The prior of each σ², once it has been learnt."""
        assert self.df is not None
        assert self.noise_var is not None
        if self.df == math.inf:
            return GaussianNoise(self.noise_var)
        return GaussianNoise(nu=self.df, s=self.df * self.noise_var)

    def describe(self) -> str:
        return "independent Gaussian, with a moderated variance for each model"


_VERBS = {
    Sandwich: "blm.fit",
    HeavyTailed: "blm.sample",
    Moderated: "blm.fit on a batch",
}
_Kind = TypeVar("_Kind", bound=Noise)


def check_noise(noise: Any, verb: str, *kinds: type[_Kind]) -> _Kind | None:
    """Return ``noise`` if it is None or of a kind that ``verb`` takes."""
    if noise is None or isinstance(noise, kinds):
        return noise
    if isinstance(noise, type) and issubclass(noise, Noise):
        raise TypeError(f"noise must be an instance, as in {noise.__name__}(); got the class")
    offered = " or ".join(f"blm.{kind.__name__}()" for kind in kinds)
    if type(noise) in _VERBS:
        raise ValueError(
            f"{type(noise).__name__} noise needs {_VERBS[type(noise)]}; {verb} takes {offered}"
        )
    raise TypeError(f"noise must be None or {offered}; got {type(noise).__name__}")
