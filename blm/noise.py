"""What is believed about the noise, as plain values."""

import dataclasses
import math
from typing import Any, Self, TypeVar

import numpy as np
from scipy import special

from blm._common.arguments import positive_number
from blm._common.typing import Array, Indices
from blm._common.versions import since
from blm._common.words import extent
from blm._core import PriorRows

__all__ = ["GaussianNoise", "HeavyTailed", "Moderated", "Noise", "Sandwich"]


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

    def select(self, models: int | Indices) -> Self:
        """Return the noise of some models of a batch."""
        return self

    def check_allows(self, verb: str) -> None:
        """Raise if a fit with this noise cannot do something that needs independent rows."""

    def state(self) -> dict[str, Any]:
        """Return the entries that `blm.save` writes."""
        return since(5, {"kind": type(self).__name__, "fields": dict(vars(self))})

    @staticmethod
    def from_state(state: dict[str, Any] | None) -> "Noise | None":
        """Undo `state`."""
        if state is None:
            return None
        for kind in (EstimatedSandwich, HeavyTailed, Moderated, StreamNoise):
            if kind.__name__ == state["kind"]:
                return kind(**state["fields"])
        raise ValueError(f"expected a noise that this version knows; got {state['kind']!r}")


@dataclasses.dataclass(frozen=True)
class Sandwich(Noise):
    """Noise of unknown and unequal variance, perhaps correlated in clusters or in time.

    The likelihood is a Student-t about the least-squares estimate, scaled by its sandwich
    covariance. Under `Flat`, ``coef.scale`` is the HC3, CR1 or Newey-West standard error.

    Parameters
    ----------
    clusters : array-like of shape (n,), str, or a list of two of those, optional
        The rows' labels, or the column that has them, which is then no regressor. Rows that share
        a label may be correlated in any way. A list clusters two ways.
    lags : int, optional
        How many rows apart the noise may be correlated. The rows must be in order of time.
    """

    clusters: Any = None
    lags: int | None = None

    def __post_init__(self) -> None:
        if self.lags is None:
            return
        if isinstance(self.lags, bool) or not hasattr(self.lags, "__index__"):
            raise TypeError(f"lags must be an integer or None; got {self.lags!r}")
        if self.lags < 0:
            raise ValueError(f"lags must not be negative; got {self.lags}")
        if self.clusters is not None:
            raise ValueError(
                "Sandwich takes clusters or lags, not both; clusters by unit already allow any "
                "correlation over time, and clusters=[unit, time] also allows common shocks"
            )
        object.__setattr__(self, "lags", int(self.lags))


_BY_MODEL = ("meat", "blind", "df", "sizes")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EstimatedSandwich(Sandwich):
    """What a fit keeps of a `Sandwich`. Each array has the models on its first axis.

    Attributes
    ----------
    clusters : list
        For each way of clustering, the name of its column or None. No label is kept.
    absorbed : bool
        Whether the fit has absorbed effects.
    meat, blind : arrays of shape (models, p + 1, p + 1)
        The covariance of the scores, in the basis where the classical one is the identity; and a
        matrix whose range is the directions that the residuals say nothing about.
    df : array of shape (models,)
    sizes : array of shape (models, ways)
        The numbers of clusters.
    """

    absorbed: bool
    meat: Array
    blind: Array
    df: Array
    sizes: Array

    def __post_init__(self) -> None:
        for name in _BY_MODEL:
            object.__setattr__(self, name, array := np.array(getattr(self, name), np.float64))
            array.flags.writeable = False
        shape, shapes = self.meat.shape, (self.blind.shape, self.df.shape, self.sizes.shape)
        if shapes != (shape, shape[:1], (*shape[:1], len(self.clusters))):
            raise ValueError("expected the parts of a sandwich for each model")
        if not np.isfinite([self.meat, self.blind]).all() or (self.df <= 0).any():
            raise ValueError("expected a finite sandwich, with positive degrees of freedom")

    def describe(self) -> str:
        if self.clusters:
            ways = [
                f"{extent(sizes[sizes > 0])} clusters" + f" of {name!r}" * (name is not None)
                for name, sizes in zip(self.clusters, self.sizes.T, strict=True)
            ]
            kind = f"correlated within {' and '.join(ways)} (CR1)"
        elif self.lags is not None:
            kind = f"correlated over {self.lags} lag{'s' * (self.lags != 1)} (Newey-West)"
        else:
            kind = f"of unequal variance ({'HC1' if self.absorbed else 'HC3'})"
        df = self.df.round(1)
        return f"sandwich, {kind}, with {extent(df[df > 0])} degrees of freedom"

    def select(self, models: int | Indices) -> Self:
        each = np.atleast_1d(models)
        return dataclasses.replace(self, **{name: getattr(self, name)[each] for name in _BY_MODEL})

    def check_allows(self, verb: str) -> None:
        if verb in ("update", "stream"):
            raise ValueError(
                f"{verb} cannot follow a fit with Sandwich: new rows change the residual of every "
                "old row, which the sandwich is summed from; fit all the rows again"
            )
        raise ValueError(
            f"{verb} needs independent noise of one variance, which Sandwich does not assume; "
            "use a fit without noise="
        )

    def __repr__(self) -> str:
        return f"<{self.describe()}>"


@dataclasses.dataclass(frozen=True)
class HeavyTailed(Noise):
    """Student-t noise, under which an outlier pulls the fit far less.

    In `blm.sample`, σ is then the scale of the t, whose variance is σ² df / (df - 2). A stream
    gives a row whose forecast error is z scales the weight (df + 1) / (df + z²), and its σ² is the
    variance of the rows that are not outliers.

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


@dataclasses.dataclass(frozen=True, eq=False)
class StreamNoise(Noise):
    """What the snapshot of a stream keeps of its ``noise``, ``noise_half_life`` and ``drift``.

    Attributes
    ----------
    df : float or None
        That of `HeavyTailed`.
    own : array of shape (models, 2), or None
        The squared errors and the degrees of freedom in σ²'s own memory.
    walked_from : dict or None
        With drift, the state of the prior that was given. The statistics have taken that prior in.
    """

    df: float | None
    own: Array | None
    walked_from: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.df is not None:
            positive_number(self.df, "df")
        if self.own is not None:
            object.__setattr__(self, "own", own := np.array(self.own, np.float64))
            if own.shape[1:] != (2,) or not (np.isfinite(own) & (own >= 0)).all():
                raise ValueError("expected the squares and degrees of freedom of each stream")

    def applied_to(self, rows: PriorRows) -> PriorRows:
        """Return a prior that reads σ² as the stream does."""
        gain = 1.0 if self.df is None else 1 / _share_of_squares(self.df)
        return rows.replace(noise_gain=gain, own_noise=self.own is not None)

    def describe(self) -> str:
        tails = "" if self.df is None else f", with outliers lightened as by t({self.df:g})"
        return f"independent{tails}" + ", with a memory of its own" * (self.own is not None)

    def select(self, models: int | Indices) -> Self:
        own = None if self.own is None else self.own[np.atleast_1d(models)]
        return dataclasses.replace(self, own=own)

    def check_allows(self, verb: str) -> None:
        if self.walked_from is not None:
            raise ValueError(
                f"{verb} cannot follow a stream with drift, whose posterior is no fit to some "
                "rows; use the stream itself, or score the forecasts of its run"
            )
        if verb in ("update", "stream", "loo", "log_evidence"):
            raise ValueError(
                f"{verb} cannot follow a stream with HeavyTailed or noise_half_life, whose σ² "
                "depends on the order of the rows; use the stream itself, or a copy of it"
            )


def _share_of_squares(df: float) -> float:
    """Return the mean of z² (df + 1) / (df + z²) for Normal z: what the weights leave of σ²."""
    if df > 1e5:  # the closed form cancels
        return 1 - 2 / df
    return (df + 1) * (1 - math.sqrt(math.pi * df / 2) * float(special.erfcx(math.sqrt(df / 2))))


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

    def check_allows(self, verb: str) -> None:
        if verb == "stream":
            raise ValueError("a stream cannot keep Moderated noise; add rows with update")


_VERBS = {
    Sandwich: "blm.fit",
    HeavyTailed: "blm.sample or a stream",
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
