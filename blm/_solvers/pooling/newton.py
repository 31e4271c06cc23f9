"""Newton's method on a root of Λ, where a singular optimum is an ordinary minimum."""

from typing import NamedTuple

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._backend.linalg import EPSILON
from blm._common.typing import Array
from blm._solvers.pooling.deviance import Deviance, Point

#: The search ends when a step promises less than this much log evidence.
TOLERANCE = 1e-10
MOST_STEPS = 300


class Descent(NamedTuple):
    """Where a search ended, and the log evidence that its last step promised."""

    point: Point
    gain: float
    converged: bool


def minimize(deviance: Deviance, least_squares: float) -> Descent | None:
    """Return the best minimum found, or None if every search fell to ``least_squares``."""
    identity = np.eye(deviance.q)
    start = deviance.at(identity)
    while (wider := deviance.at(10 * start.root)).value < start.value - 1:
        if wider.squares <= least_squares:
            return None
        start = wider
    best = _descend(deviance, start, least_squares)
    # Few groups for each entry of Σ often leave several minima, so come at them from either side.
    if best is None or not best.converged or deviance.groups < 20 * len(deviance.i):
        for root in (0.1 * identity, 10 * start.root):
            other = _descend(deviance, deviance.at(root), least_squares)
            if other is not None and (best is None or _beats(other, best)):
                best = other
    return best


def _beats(other: Descent, best: Descent) -> bool:
    if other.converged != best.converged:
        return other.converged
    return other.point.value < best.point.value - 1e-6


def _descend(deviance: Deviance, point: Point, least_squares: float) -> Descent | None:
    """Return where a search from ``point`` ends, or None if it runs off to σ² = 0."""
    gain, reach = np.inf, 2.0
    for _ in range(MOST_STEPS):
        if point.squares <= least_squares:
            return None
        gradient, hessian, units = deviance.expand(point)
        curvatures, directions = call_blas(np.linalg.eigh, hessian)
        slopes = dot(gradient, directions)
        # Damping by the gradient bounds a step by `reach`, and keeps convergence quadratic even
        # where the groups leave part of Σ undetermined.
        damping = (np.abs(slopes).max() + 1e-10 * deviance.groups) / reach
        step = dot(directions, -slopes / (np.abs(curvatures) + damping))
        gain = -dot(gradient, step) / 4
        if gain > TOLERANCE:
            better, length = _search_line(deviance, point, units, step, 4 * gain)
            if not length:
                break
            point, reach = better, max(1, reach * length**2)
        elif escaped := _escape(deviance, point, units, directions[:, 0], curvatures[0]):
            point = escaped
        else:
            point = deviance.moved(point, units, step)
            # What is left of a variance on its way to zero is no more than the search's error.
            lengths = np.where(point.lengths > 1e-6 * units, point.lengths, 0)
            return Descent(point._replace(lengths=lengths), gain, converged=True)
    return Descent(point, gain, converged=False)


def _rounding(deviance: Deviance, point: Point) -> float:
    """Return roughly the error of the deviance."""
    sensitivity = np.sqrt(deviance.groups) * point.lengths[0]
    return 16 * EPSILON * (deviance.n + abs(point.value) + sensitivity)


def _search_line(
    deviance: Deviance, point: Point, units: Array, step: Array, fall: float
) -> tuple[Point, float]:
    """Return a lower point along a step, over which the tangent drops by ``fall``.

    With it comes the multiple of the step that was taken, which is zero if none would do.
    """
    rounding = _rounding(deviance, point)
    for length in 0.5 ** np.arange(30):
        trial = deviance.moved(point, units, length * step)
        if trial.value <= point.value - 1e-4 * length * fall + rounding:
            break
    else:
        return point, 0
    while 1 <= length < 4 and point.value - trial.value > 0.7 * length * fall + rounding:
        further = deviance.moved(point, units, 2 * length * step)
        if not further.value < trial.value:
            break
        trial, length = further, 2 * length
    return trial, length


def _escape(
    deviance: Deviance, point: Point, units: Array, direction: Array, curvature: float
) -> Point | None:
    """Return a lower point if this is a saddle, as when a variance is zero and should not be."""
    length, least = 1.0, 2 * TOLERANCE + _rounding(deviance, point)
    while -curvature * length**2 / 2 > least:
        trial = deviance.moved(point, units, length * direction)
        if trial.value < point.value - least:
            return trial
        length /= 4
    return None
