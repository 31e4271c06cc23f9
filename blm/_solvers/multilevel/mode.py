"""The mode of the variances' posterior, and its curvature there."""

from collections.abc import Callable
from functools import lru_cache
from typing import Protocol

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array

#: The step of the differences. The posterior of θ has no feature that is much finer than 1.
_STEP = 0.01
#: Up to this many dimensions, differences of the density cost less than those of its gradient.
_FEW = 6
_MOST_STEPS, _LONGEST = 200, 2.0


class Target(Protocol):
    """A density, at many points (nodes, d) at once. A node takes ``cost`` multiply-adds."""

    cost: float

    def log_density(self, theta: Array) -> Array: ...
    def gradient(self, theta: Array) -> tuple[Array, Array]: ...


def find_mode(target: Target, start: Array, advance: Callable[[int], None]) -> tuple[Array, Array]:
    """Return the mode, by Newton's method, and a triangular root of the covariance around it."""
    point, best, step = start, -np.inf, np.zeros(len(start))
    values, vectors = np.ones(len(start)), np.eye(len(start))
    for _ in range(_MOST_STEPS):
        value, gradient, hessian = _derivatives(target, point + step)
        advance(1)
        if not (value >= best and np.isfinite(hessian).all()):
            if abs(step).max() < 1e-6:
                break
            step = step / 3
            continue
        point, best = point + step, value
        values, vectors = call_blas(np.linalg.eigh, -hessian)
        values = np.maximum(np.abs(values), 0.05)  # so that a flat or convex stretch is climbed
        slopes = dot(gradient, vectors)
        step = dot(vectors, slopes / values)
        longest = abs(step).max()
        # Within half a standard deviation, the last step needs no check.
        if (slopes * slopes / values).sum() < 0.25 and longest < 0.25:
            point = point + step
            break
        step *= min(_LONGEST / longest, 1)
    return point, call_blas(np.linalg.cholesky, dot(vectors / values, vectors.T))


def _derivatives(target: Target, point: Array) -> tuple[float, Array, Array]:
    d = len(point)
    with np.errstate(invalid="ignore"):
        if d > _FEW:
            values, gradients = target.gradient(point + _STEP / 10 * np.eye(d + 1, d, -1))
            hessian = (gradients[1:] - gradients[0]) / (_STEP / 10)
            return values[0], gradients[0], (hessian + hessian.T) / 2
        offsets, first, second = _stencil(d)
        values = target.log_density(point + offsets)
        changes = values - values[0]
        return values[0], (first * changes).sum(axis=-1), (second * changes).sum(axis=-1)


@lru_cache(_FEW)
def _stencil(d: int) -> tuple[Array, Array, Array]:
    """Return the fewest offsets that fix a quadratic, and the weights of its two derivatives."""
    unit, (i, j) = np.eye(d), np.triu_indices(d, 1)
    offsets = np.vstack([np.zeros(d), unit, -unit, unit[i] + unit[j]])
    picks = np.eye(len(offsets))
    up, down, both = picks[1 : 1 + d], picks[1 + d : 1 + 2 * d], picks[1 + 2 * d :]
    second = np.zeros((d, d, len(offsets)))
    second[np.diag_indices(d)] = up + down
    second[i, j] = second[j, i] = both - up[i] - up[j]
    return _STEP * offsets, (up - down) / (2 * _STEP), second / _STEP**2
