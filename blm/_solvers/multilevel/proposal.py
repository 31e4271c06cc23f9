"""A density of θ that is a product along some axes, and evenly spread points from it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from blm._backend.blas import dot
from blm._common.typing import Array
from blm._solvers.multilevel.mode import Target

_CELLS = 512
_MIDDLES = (np.arange(_CELLS) + 0.5) / _CELLS
#: A profile starts at these multiples of the standard deviation, on each side. It goes on until the
#: log density has dropped by `_DEPTH`, where even a heavy tail has little of its variance left.
_KNOTS, _DEPTH = np.array([1.2, 2.6, 4.2, 6.5, 10, 15, 23, 35, 55, 90, 150]), 16.0
#: Nodes that cost less than this are cheaper to evaluate all at once than to ask about in turn.
CHEAP = 100_000
#: This many nodes take about as long as one, unless they are very costly.
_BATCH = 8


class Points(NamedTuple):
    """Points, (n, d), at coordinates ``u``, with the log densities of a `Product`."""

    places: Array
    u: Array
    log_model: Array
    log_proposal: Array


class Product:
    """θ = centre + axes @ u, where the entries of u are independent.

    Entry j lies from ``ends[j, 0]`` to ``ends[j, 1]``, and has the log density ``logs[j]``, up to a
    constant, in the middles of equal cells. This is the *model* of a posterior. Points come from a
    *proposal* that is a power of it under one, so that they reach further into the tails.
    """

    def __init__(self, centre: Array, axes: Array, ends: Array, logs: Array) -> None:
        d = len(centre)
        self.centre, self.axes, self._logs = centre, axes, logs.ravel()
        self._low, self._width = ends[:, 0], (ends[:, 1] - ends[:, 0]) / _CELLS
        self._power = 1 / (1 + 1.5 / d**0.7)
        masses = np.exp(self._power * logs).cumsum(axis=1)
        # Each axis climbs from its own number, so that one interpolation serves all.
        self._ladder = np.append(0, masses / masses[:, -1:] + np.arange(d)[:, None])
        self._log_total = np.log(masses[:, -1] * self._width * axes.diagonal()).sum()
        model, u = np.exp(logs), _grid(ends)
        totals, first = model.sum(axis=1), model * u
        #: The model's means of u, u² and u³, (3 d,).
        self.moments = (np.array([first, first * u, first * u * u]).sum(axis=-1) / totals).ravel()

    def points(self, first: int, last: int) -> Points:
        """Return a stretch of an endless sequence of points, in mirrored pairs."""
        d = len(self.centre)
        half = (np.arange(first // 2, last // 2)[:, None] * _strides(d) + 0.5 + _strides(d) / 2) % 1
        shares = np.hstack([half, 1 - half]).reshape(-1, d) + np.arange(d)
        cells = np.arange(len(self._ladder), dtype=np.float64)
        at, starts = np.interp(shares, self._ladder, cells), np.arange(d) * _CELLS
        inside = np.minimum(np.maximum(at, starts + 0.5), starts + _CELLS - 0.5)
        logs = np.interp(inside, cells[1:] - 0.5, self._logs).sum(axis=1)
        u = self._low + (at - starts) * self._width
        return Points(
            self.centre + dot(u, self.axes.T), u, logs, self._power * logs - self._log_total
        )

    @classmethod
    def of_profiles(cls, target: Target, mode: Array, axes: Array) -> "Product":
        """Return the product of a density's own profiles along the axes through its mode."""
        d = len(mode)
        rays = np.vstack([-axes.T, axes.T])
        drops = np.full((2 * d, len(_KNOTS)), np.inf)
        done, peak = (7 if target.cost * d < CHEAP else 3), None
        pending, start = np.arange(2 * d), 0
        while len(pending) and start < len(_KNOTS):
            points = (mode + rays[pending, None] * _KNOTS[start:done, None]).reshape(-1, d)
            values = target.log_density(np.vstack([points, mode]) if peak is None else points)
            peak = values[-1] if peak is None else peak
            drops[pending, start:done] = peak - values[: len(points)].reshape(len(pending), -1)
            # A Normal tail can be trusted to go on falling.
            last = drops[pending, done - 1]
            pending = pending[(last < _DEPTH) & (last < 0.4 * _KNOTS[done - 1] ** 2)]
            spare = _BATCH // max(len(pending), 1) if target.cost < 20 * CHEAP else 1
            start, done = done, min(done + max(spare, 1), len(_KNOTS))

        # The root of twice the drop is linear for a Normal, and nearly so for these posteriors.
        roots = np.sqrt(2 * np.minimum(np.maximum(drops, 0), 1e4))
        known = np.isfinite(drops[:, 1:]) | (np.arange(1, len(_KNOTS)) < 3)
        for k in range(3, len(_KNOTS)):
            if not known[:, k - 1].any():
                roots[:, k:] = roots[:, k - 1 : k] * _KNOTS[k:] / _KNOTS[k - 1]
                break
            roots[:, k] = np.where(
                known[:, k - 1], roots[:, k], roots[:, k - 1] * _KNOTS[k] / _KNOTS[k - 1]
            )
        reach = _KNOTS[
            np.minimum(
                len(_KNOTS) - (roots[:, ::-1] ** 2 < 2 * _DEPTH).argmax(axis=1), len(_KNOTS) - 1
            )
        ]
        reach = np.where(roots.min(axis=1) ** 2 < 2 * _DEPTH, reach, _KNOTS[0])
        ends = np.column_stack([-reach[:d], reach[d:]])
        knots = np.concatenate([-_KNOTS[::-1], [0], _KNOTS])
        table = np.hstack([roots[:d, ::-1], np.zeros((d, 1)), roots[d:]])
        logs = np.array(
            [np.interp(u, knots, row) for u, row in zip(_grid(ends), table, strict=True)]
        )
        return cls(mode, axes, ends, -logs * logs / 2)

    @classmethod
    def of_moments(cls, mean: Array, root: Array) -> "Product":
        """Return a product with exponential tails, and about this mean and root of a covariance."""
        ends = np.tile([-12.0, 12.0], (len(mean), 1))
        return cls(mean, root, ends, 3 - 3 * np.sqrt(1 + _grid(ends) ** 2 / 2))


def _grid(ends: Array) -> Array:
    return ends[:, :1] + (ends[:, 1:] - ends[:, :1]) * _MIDDLES


@lru_cache(16)
def _strides(d: int) -> Array:
    """Return steps whose multiples fill the unit cube evenly, however many are taken."""
    if d > 4:
        primes = [n for n in range(2, 20 * d) if all(n % k for k in range(2, int(n**0.5) + 1))]
        return np.sqrt(primes[:d]) % 1
    ratio = 2.0  # the golden ratio, as Roberts (2018) generalised it
    for _ in range(60):
        ratio = (1 + ratio) ** (1 / (d + 1))
    return ratio ** -np.arange(1.0, d + 1)
