"""Derivatives of columns that are known only through code, which may have kinks, jumps and ends."""

from collections.abc import Callable

import numpy as np

from blm._common.typing import Array

#: The first step, as a share of the spread of x. Each later try divides it by `_SHRINK`.
_FIRST_STEP, _SHRINK, _TRIES = 2.0**-14, 16, 10
#: A slope is settled once the orders 2 and 3 agree to this share, and usable if they agree to that.
_SETTLED, _USABLE = 1e-7, 1e-3


def slopes(columns_at: Callable[[Array], Array], x: Array, ends: tuple[float, float]) -> Array:
    """Return the derivative of each value of ``columns_at(x)``, (n, p), by its row's x.

    Each side is tried apart. A kink gets the mean of the two, and a jump or the end of a domain
    gets the side that has a slope. The result is NaN where neither has. ``columns_at`` may raise
    beyond the ``ends`` of the data, as a B-spline does.
    """
    here, spread = columns_at(x), ends[1] - ends[0] or abs(ends[0]) or 1.0
    # With a power of two, the points on either side are exact.
    step = 2.0 ** np.floor(np.log2(spread * _FIRST_STEP))
    with np.errstate(all="ignore"):
        (left, left_error), (right, right_error) = (
            _one_side(columns_at, x, here, sign * step, ends) for sign in (-1, 1)
        )
        better = np.where(left_error < right_error, left, right)
        found = np.where(np.maximum(left_error, right_error) < _SETTLED, (left + right) / 2, better)
    return np.where(np.minimum(left_error, right_error) < _USABLE, found, np.nan)


def _one_side(
    columns_at: Callable[[Array], Array],
    x: Array,
    here: Array,
    step: float,
    ends: tuple[float, float],
) -> tuple[Array, Array]:
    """Return the best slopes that ever shorter steps give, and their relative errors."""
    best, least = np.zeros(here.shape), np.full(here.shape, np.inf)
    is_open, bend = np.isfinite(here), None
    for _ in range(_TRIES):
        steps = np.copysign(np.maximum(abs(step), 4 * np.spacing(np.abs(x))), step)
        try:
            a, b, c = (columns_at(x + k * steps) - here for k in (1, 2, 3))
        except ValueError:
            steps = np.where((ends[0] <= x + 3 * steps) & (x + 3 * steps <= ends[1]), steps, 0)
            a, b, c = (columns_at(x + k * steps) - here for k in (1, 2, 3))
            is_open &= (x != ends[int(step > 0)])[:, None]
        h = steps[:, None]
        slope, gap = (18 * a - 9 * b + 2 * c) / (6 * h), np.abs((3 * (a - b) + c) / (3 * h))
        if bend is None:  # a size for a slope of zero to settle against, as at the foot of x³
            bend = np.nan_to_num(np.minimum(np.abs(b - 2 * a), np.abs(c - 2 * b + a)) / np.abs(h))
        error = np.where(gap == 0, 0, gap / (np.abs(slope) + bend))
        # A step that is lost in rounding changes nothing, which must not pass for a slope of zero.
        is_open &= ~(2**-50 * np.abs(here / h) > least * np.abs(best)) | (steps == 0)[:, None]
        is_better = is_open & (error < least)
        best[is_better], least[is_better] = slope[is_better], error[is_better]
        is_open &= least >= _SETTLED
        if not is_open.any():
            break
        step /= _SHRINK
    return best, least
