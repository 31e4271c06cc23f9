"""Automatic relevance determination."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._core import PriorRows
from blm._data.names import Names
from blm.priors.base import Prior
from blm.priors.parameters import parameter, per_term

#: The summary names at most this many slopes.
_MOST_NAMED = 8


class ARD(Prior):
    """βⱼ | σ² ~ N(0, σ² / (precisionⱼ · sdⱼ²)) and p(σ²) ∝ 1/σ², with a precision for each slope.

    The precisions are a local maximum of the evidence, and the intervals take them as known. A
    slope whose precision is infinite is pruned: it is exactly zero. Each kept slope is charged for
    the search that found it, so it must explain more than the best useless column would by chance.

    Parameters
    ----------
    precision : array-like of shape (p,), optional
        The precisions of the standardised slopes, as ``post.prior`` has them. By default the data
        decide.
    """

    precision: Any = None

    def __post_init__(self) -> None:
        if self.precision is not None:
            if np.ndim(self.precision) != 1:
                raise ValueError(
                    "precision must be a vector with a number for each slope; "
                    f"got shape {np.shape(self.precision)}"
                )
            self._set(precision=parameter(np.asarray(self.precision), "precision", scale=True))

    @property
    def pruned(self) -> NDArray[np.bool_]:
        """Whether each slope is fixed at zero: (p,), or (B, p) for a batch."""
        if self.precision is None:
            raise AttributeError("ARD() prunes nothing until it is fitted; read post.prior.pruned")
        return np.isinf(self.precision)

    def filled(self, tuned: dict[str, Any]) -> "ARD":
        return ARD(**tuned) if tuned["precision"].ndim == 1 else super().filled(tuned)

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        if self.precision is None:
            return None
        precision = per_term(self.precision, "precision", p, names)
        return self.slope_rows(precision, np.zeros(p), intercept, standardize=True)

    def widened(self, factor: float) -> Prior:
        return ARD(self.precision / factor)

    def notes(self, columns: Names) -> list[str]:
        pruned = self.pruned
        if pruned.ndim > 1:
            return [f"Pruned: {pruned.sum():,} of {pruned.size:,} slopes"]
        fewer = pruned.sum() <= max(_MOST_NAMED, len(pruned) / 2)
        named = np.flatnonzero(pruned if fewer else ~pruned)
        names = [columns[j] for j in named[:_MOST_NAMED]] + ["..."] * (len(named) > _MOST_NAMED)
        which = f" ({'' if fewer else 'all but '}{', '.join(names)})" if names else ""
        return [f"Pruned: {pruned.sum():,} of {len(pruned):,} slopes{which}"]
