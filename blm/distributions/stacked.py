"""Independent distributions of one family and shape, read as one with a leading axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from blm._common.typing import Array, Values
from blm._data.axes import Axis
from blm.distributions.base import Distribution
from blm.distributions.location_scale import LocationScale
from blm.distributions.mean_only import MeanOnly


class _Independent:
    def __init__(self, parts: Sequence[LocationScale]) -> None:
        self.parts = parts

    def cov(self) -> Array:
        return np.stack([part.cov for part in self.parts])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.stack([part.sample(count, rng=rng) for part in self.parts], axis=1)

    def stacked(self, read: Callable[[LocationScale], Values]) -> Array:
        return np.stack([np.broadcast_to(read(part), np.shape(part.mean)) for part in self.parts])

    def spread(self) -> Array:
        return self.stacked(LocationScale._known_spread)


def stack(parts: Sequence[Any], axis: Axis) -> Distribution:
    """Return the distribution whose element i, along a new first ``axis``, is ``parts[i]``."""
    if isinstance(parts[0], MeanOnly):
        return MeanOnly(stack([part.line for part in parts], axis), parts[0].reason)
    joint, first = _Independent(parts), parts[0]
    return type(first)(
        joint.stacked(lambda part: part.mean),
        joint.spread,
        joint.stacked(lambda part: part._noise),
        joint.stacked(lambda part: part._variance),
        None if first._df is None else joint.stacked(lambda part: part._df),
        joint,
    ).labelled((axis, *first.axes))
