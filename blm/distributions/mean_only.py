"""Predictions whose noise is unknown, because their rows came without weights."""

from typing import Any, NoReturn

from blm._common.typing import Values
from blm.distributions.base import Distribution


class MeanOnly(Distribution):
    """Has the `mean` and `mean_var` of ``line``, and raises ``reason`` at any other read."""

    __slots__ = ("line", "reason")

    def __init__(self, line: Distribution, reason: str) -> None:
        self.line, self.reason = line, reason

    @property
    def mean(self) -> Values:
        """The mean."""
        return self.line.mean

    @property
    def mean_var(self) -> Values:
        """The uncertainty about the coefficients."""
        return self.line.mean_var  # type: ignore[attr-defined]

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(f"the noise is unknown, since {self.reason}")

    var = noise_var = scale = df = property(_refuse)
    _quantile = _cdf = _sf = _logpdf = _draw = dependence = _refuse

    def __repr__(self) -> str:
        return f"MeanOnly({self.line!r})"
