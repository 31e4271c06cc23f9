"""Hamiltonian Monte Carlo on the variances alone, with many short chains side by side."""

from collections.abc import Callable

import numpy as np

from blm._backend.blas import dot
from blm._common.typing import Array
from blm._common.warn import warn
from blm._solvers.convergence import convergence
from blm._solvers.multilevel.mode import Target
from blm.errors import ConvergenceWarning

_CHAINS, _MOST_LEAPS = 32, 48
#: The sweeps of each stretch of the warm-up. The scales are learnt from its second half.
_WARM_UP = (16, 12, 16)
#: Sweeps are added in rounds until every entry of θ is worth this many independent draws.
_ROUND, MOST_ROUNDS, _EFFECTIVE = 32, 16, 1500


def sample_variances(
    target: Target, centre: Array, axes: Array | None, advance: Callable[[int], None]
) -> Array:
    """Return draws of θ, (n, d). ``axes`` is a root of a rough covariance, if one is known."""
    chains = _Chains(target, centre, axes)
    for sweeps in _WARM_UP:
        draws = chains.run(sweeps, advance, adapt=True)[sweeps // 2 :]
        chains.rescale(draws.reshape(-1, len(centre)).std(axis=0))
    chains.run(8, advance, adapt=True)
    draws = np.empty((0, _CHAINS, len(centre)))
    for _ in range(MOST_ROUNDS):
        draws = np.concatenate([draws, chains.run(_ROUND, advance, adapt=False)])
        if (effective := convergence(np.ascontiguousarray(draws.T)).ess.min()) >= _EFFECTIVE:
            break
    else:
        warn(
            f"the chains over the {len(centre):,} variances and correlations are worth only "
            f"{effective:,.0f} independent draws, of the {_EFFECTIVE:,} sought, so results may be "
            "off by over a twentieth of their standard deviations; let fewer terms vary",
            ConvergenceWarning,
        )
    return chains.theta(draws.reshape(-1, len(centre)))


class _Chains:
    """Chains in the coordinates u, where θ = centre + axes @ u. Their seed is fixed."""

    def __init__(self, target: Target, centre: Array, axes: Array | None) -> None:
        self._target, self._centre, self._axes = target, centre, axes
        self._rng, self._step = np.random.default_rng(0), len(centre) ** -0.25 / 2
        self._scales = np.full(len(centre), 0.1 if axes is None else 1.0)
        self._u = self._scales * self._rng.standard_normal((_CHAINS, len(centre))) / 2
        self._density, self._gradient = self._at(self._u)

    def theta(self, u: Array) -> Array:
        return self._centre + (u if self._axes is None else dot(u, self._axes.T))

    def rescale(self, sds: Array) -> None:
        self._scales = np.maximum(sds, 0.1 * self._scales)

    def _at(self, u: Array) -> tuple[Array, Array]:
        density, gradient = self._target.gradient(self.theta(u))
        gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
        return density, gradient if self._axes is None else dot(gradient, self._axes)

    def run(self, sweeps: int, advance: Callable[[int], None], *, adapt: bool) -> Array:
        """Return the states after each of some sweeps, (sweeps, chains, d)."""
        states = np.empty((sweeps, *self._u.shape))
        for state in states:
            with np.errstate(over="ignore", invalid="ignore"):
                accepted = self._sweep()
            if adapt:
                self._step *= np.exp(1.2 * (accepted - 0.8))
            state[:] = self._u
            advance(1)
        return states

    def _sweep(self) -> float:
        """Move every chain, and return their mean chance of acceptance."""
        rng, u, gradient = self._rng, self._u, self._gradient
        leaps = min(int(rng.uniform(1, 3) / self._step) + 1, _MOST_LEAPS)
        steps = self._step * rng.uniform(0.5, 1.2, (_CHAINS, 1)) * self._scales
        momentum = rng.standard_normal(u.shape)
        energy = (momentum**2).sum(axis=1) / 2 - self._density
        for _ in range(leaps):
            momentum += steps / 2 * gradient
            u = np.clip(u + steps * momentum, -1e3, 1e3)
            density, gradient = self._at(u)
            momentum += steps / 2 * gradient
        gain = energy - (momentum**2).sum(axis=1) / 2 + density
        chance = np.nan_to_num(np.exp(np.minimum(gain, 0)))
        moved = rng.random(_CHAINS) < chance
        self._u, self._gradient = (
            np.where(moved[:, None], *pair) for pair in [(u, self._u), (gradient, self._gradient)]
        )
        self._density = np.where(moved, density, self._density)
        return float(chance.mean())
