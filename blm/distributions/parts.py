"""What the elements picked from a distribution keep of it."""

import math
from typing import Any

import numpy as np

from blm._common.typing import Array, Indices, Values

#: A whole with more joint elements than this is cut down before a part is read, if it can be.
_FEW = 256
#: The values of the whole that are drawn at a time.
_DRAWN = 2**22


def take(values: Values, shape: tuple[int, ...], positions: Indices) -> Values:
    """Return some values, which broadcast to ``shape``, at flat positions. A number stays one."""
    if not np.ndim(values):
        return values
    return np.broadcast_to(values, shape)[np.unravel_index(positions, shape)]


def _joint_axis(axes: Any) -> int:
    """Return the axis that covariances run along: the last, unless it is the responses of rows."""
    return 0 if [axis.kind for axis in axes] == ["row", "response"] else -1


class PartJoint:
    """The `Joint` of the elements of ``whole`` at some flat ``positions``, which have ``axes``."""

    def __init__(self, whole: Any, positions: Indices, axes: Any) -> None:
        self._whole, self._positions, self._axes = whole, positions, axes

    def _narrowed(self) -> tuple[Any, tuple[Any, ...], int, list[int]]:
        """Return a joint that has the elements, their indices there, its joint axis and shape."""
        whole = self._whole
        joint, shape, axis = whole.dependence(), list(np.shape(whole.mean)), _joint_axis(whole.axes)
        at = list(np.unravel_index(self._positions, shape))
        if shape[axis] > _FEW and hasattr(joint, "narrowed"):
            used, places = np.unique(at[axis], return_inverse=True)
            if (fewer := joint.narrowed(used, shape[axis])) is not None:
                joint, shape[axis], at[axis] = fewer, len(used), places.reshape(at[axis].shape)
        return joint, tuple(at), axis, shape

    def cov(self) -> Values:
        whole, positions = self._whole, self._positions
        var = take(whole.var, np.shape(whole.mean), positions)
        if not positions.ndim:
            return var
        own = _joint_axis(self._axes)
        joint, at, axis, shape = self._narrowed()
        if joint is None:
            flat, var = np.moveaxis(positions, own, -1), np.moveaxis(var, own, -1)
            return np.where(flat[..., None] == flat[..., None, :], var[..., None], 0)
        if self._axes[own].kind in ("model", "group", "response"):
            return var  # each model has one element, as for a single contrast
        lines = [np.moveaxis(index, own, -1) for index in at]
        places = lines.pop(axis)
        if any((line != line[..., :1]).any() for line in lines):
            raise ValueError(
                f"cov covers only elements along the {whole.axes[axis].kind}s; for these, read var "
                "or take joint draws with sample"
            )
        cov = joint.cov()
        if np.ndim(cov) == len(shape):
            return var
        return cov[(*(line[..., None] for line in lines), places[..., None], places[..., None, :])]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        if not np.ndim(self._whole.mean):
            return self._whole.sample(count, rng=rng)
        joint, at, _, shape = self._narrowed()
        draw = self._whole.sample_apart if joint is None else joint.draw
        draws = np.empty((count, *self._positions.shape))
        for start in range(0, count, step := _DRAWN // max(math.prod(shape), 1) + 1):
            size = min(step, count - start)
            draws[start : start + size] = draw(size, rng).reshape(size, *shape)[(slice(None), *at)]
        return draws
