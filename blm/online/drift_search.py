"""The drift that maximises the evidence, which is the product of the forecasts' densities."""

from collections.abc import Callable

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array, Indices
from blm._core import Times
from blm._data.data import Data
from blm.distributions import Distribution, StudentT
from blm.noise import GaussianNoise, HeavyTailed
from blm.online.timing import time_between

#: The most variance that one coefficient's step may add to a typical row, over that of its noise.
#: The evidence can rise all the way to σ² = 0, where no drift in units of σ² describes the walk.
_MOST_RATIO = 1e4
_BEYOND_ROUNDING = 1e16

_DIFFERENCE, _LONGEST_STEP, _LEAST_CURVATURE = 1e-4, 4.0, 0.01
_LEAST_GAIN, _MOST_STEPS, _MOST_RESTARTS = 1e-5, 100, 3
_GRID = 10

Scores = Callable[[Array], Array]


def drift_units(data: Data, intercept: bool, times: Times | None, series: Indices) -> Array:
    """Return for each coefficient the drift, over σ², that adds σ² to a typical row."""
    columns = np.pad(data.matrix(), [(0, 0), (int(intercept), 0)], constant_values=1)
    squares = np.square(columns, dtype=np.float64)
    if data.weights is not None:
        squares *= np.reshape(data.weights, (-1, 1))
    step = 1.0
    if times is not None and data.n:
        order = np.argsort(series, kind="stable")
        gaps = time_between(times, order[:-1], order[1:])[np.diff(series[order]) == 0]
        step = gaps.mean() if gaps.any() else step
    typical = step * np.nansum(squares, axis=0) / max(data.n, 1)
    return np.divide(1, typical, out=np.zeros(len(typical)), where=typical > 1e-250)


@np.errstate(all="ignore")
def log_scores(forecast: Distribution, y: Array, noise: HeavyTailed | None) -> Array:
    """Return each row's log density. With heavy tails, an outlier is not taken for drift."""
    if noise is not None:
        scale = forecast.scale if isinstance(forecast, StudentT) else forecast.std
        forecast = StudentT(forecast.mean, np.square(scale), 0.0, 1.0, noise.df)
    return forecast.logpdf(y)


def learn_drift(scores: Scores, units: Array, length: float, noise: GaussianNoise) -> Array:
    """Return the drift, (q,), under which the sum of the rows' log ``scores`` is greatest.

    A drift of ``units`` adds as much variance to a typical row as its noise has, and a series has
    about ``length`` rows. Drift shows from about ``units / length**2``, so the search is linear
    below that, which lets it reach zero, and logarithmic above.
    """
    most_ratio = _BEYOND_ROUNDING if noise.is_known else _MOST_RATIO
    units = units * (noise.noise_var or 1)
    faint, top = units / length**2, np.log1p(most_ratio * length**2)
    # Rows with no forecast, and those whose forecast has seen no noise yet, tell nothing.
    scored = np.isfinite(scores(units / length))
    if not scored.any():
        return np.zeros(len(units))

    def terms(point: Array) -> Array:
        values = scores(faint * np.expm1(point))[scored]
        return np.where(np.isfinite(values), values, 0)

    def best(points: Array) -> Array:
        return points[np.argmax([terms(point).sum() for point in points])]

    grid = np.linspace(0, top, _GRID)
    point = best(np.outer(grid, np.ones(len(units))))
    for _ in range(_MOST_RESTARTS):
        point = peak = _climb(terms, point, top)
        # The evidence is flat in a drift that others swamp, so look along each axis for more.
        for axis in np.eye(len(units), dtype=bool):
            point = best(np.vstack([point, np.where(axis, grid[:, None], point)]))
        if (point == peak).all():
            break
    return faint * np.expm1(point)


def _climb(terms: Scores, point: Array, top: float) -> Array:
    """Take Newton's steps within [0, top]. The squares of the rows' slopes give the curvature."""
    here, axes = terms(point), np.eye(len(point))
    for _ in range(_MOST_STEPS):
        slopes = np.array([terms(point + _DIFFERENCE * axis) - here for axis in axes]) / _DIFFERENCE
        gradient = slopes.sum(axis=1)
        free = np.where(gradient > 0, point < top, point > 0)
        curvature = dot(slopes, slopes.T) * np.outer(free, free) + _LEAST_CURVATURE * axes
        step = call_blas(np.linalg.solve, curvature, gradient * free)
        before = here.sum()
        point, here = _search_line(terms, point, here, step, top)
        if here.sum() - before < _LEAST_GAIN:
            break
    return point


def _search_line(
    terms: Scores, start: Array, here: Array, step: Array, top: float
) -> tuple[Array, Array]:
    """Halve a long step until it has passed its best length. Return that point and its terms."""
    point, longest = start, np.abs(step).max()
    size = min(8, _LONGEST_STEP / longest) if longest else 0
    while size * longest > _DIFFERENCE:
        trial = np.clip(start + size * step, 0, top)
        if (there := terms(trial)).sum() > here.sum():
            point, here = trial, there
        elif point is not start:
            break
        size /= 2
    return point, here
