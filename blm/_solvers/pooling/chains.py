"""Gibbs chains over the groups' covariance, for when it has too many unknowns for quadrature."""

from collections.abc import Callable

import numpy as np

from blm._backend.blas import dot
from blm._backend.threads import run_tasks
from blm._common.typing import Array
from blm._core import GroupChain
from blm._solvers.convergence import convergence
from blm._solvers.multilevel.integration import Integral, Nodes, integrate
from blm._solvers.multilevel.system import System

_FEWEST_COEFFICIENTS = 7
#: Cross products lose the noise's digits once the sd of y is this many times σ.
_MOST_SPREAD = 1e4
_CHAINS, _KEPT, _WARM_UP = 4, 384, 64
#: The kept draws are spaced ever more widely, until they are worth this many independent ones.
_EFFECTIVE, _WIDEST = 800, 128
#: The multiply-adds between checks for an interrupt.
_STRETCH = 5e7


def integrate_groups(rows: Array, system: System, advance: Callable[[int], None]) -> Integral:
    """Do as `integrate`, for a system of one factor whose groups have these ``rows`` [X y]."""
    q, scale = rows.shape[2] - 1, float(np.exp(system.start()[0]))
    if q >= _FEWEST_COEFFICIENTS and scale < _MOST_SPREAD:
        theta = _sample(_Chains(rows, scale, system.df + q, system.workers, advance))
        if theta is not None:
            nodes = Nodes(theta, np.full(len(theta), 1 / len(theta)))
            return Integral(nodes, nodes, np.nan, None)
    return integrate(system, advance)


class _Chains:
    """Chains with fixed seeds, for groups that have ``n`` rows in all."""

    def __init__(
        self,
        rows: Array,
        scale: float,
        n: float,
        workers: int | None,
        advance: Callable[[int], None],
    ) -> None:
        count, q = len(rows), rows.shape[2] - 1
        i, j = np.tril_indices(q + 1)
        products = np.zeros((len(i), -(-count // 8) * 8))
        products[:, :count] = dot(rows.mT, rows)[:, i, j].T
        self._chains = [GroupChain(products, q, count, scale) for _ in range(_CHAINS)]
        self._rngs = np.random.default_rng(0).spawn(_CHAINS)
        self._shape, self._df = (q, products.shape[1]), np.array([[q], [2], [n + q], [2]])
        self._workers, self._advance = workers, advance

    def run(self, draws: int, spacing: int) -> Array:
        """Return every ``spacing``-th state, (chains, draws, q + 1, q)."""
        (q, stride), kept = self._shape, []
        total, step = draws * spacing, max(int(_STRETCH / (stride * q**3 / 6)), 1)
        for start in range(0, total, step):
            states = self._sweep(min(step, total - start))
            kept.append(states[:, (-start - 1) % spacing :: spacing].copy())
            self._advance(1)
        return np.concatenate(kept, axis=1)

    def _sweep(self, sweeps: int) -> Array:
        def run(chain: int) -> Array:
            rng, (q, stride) = self._rngs[chain], self._shape
            return self._chains[chain].run(
                rng.standard_normal((sweeps, q, stride)),
                rng.standard_normal((sweeps, 2, q + 1, q + 1)),
                rng.random((sweeps, 4, q)),
                rng.chisquare(self._df, (sweeps, 4, q)),
            )

        return np.array(run_tasks(run, _CHAINS, self._workers))


def _sample(chains: _Chains) -> Array | None:
    """Return draws of θ, or None if the chains mix too slowly."""
    chains.run(1, _WARM_UP)
    spacing, states = 1, chains.run(_KEPT, 1)
    while np.isfinite(states).all():
        roots = states[..., 1:, :].mT
        if _effective_draws(roots) >= _EFFECTIVE:
            return _theta(roots.reshape(-1, *roots.shape[2:]))
        if (spacing := 2 * spacing) > _WIDEST:
            break
        states = np.concatenate([states[:, 1::2], chains.run(_KEPT // 2, spacing)], axis=1)
    return None


def _effective_draws(roots: Array) -> float:
    """Return the least worth of the sds and of each term's correlation with the next.

    Partial correlations would demand more, for the sake of variances too small to matter.
    """
    sds = np.sqrt((roots * roots).sum(axis=-1))
    products = (roots[..., 1:, :] * roots[..., :-1, :]).sum(axis=-1)
    watched = np.concatenate([sds, products / sds[..., 1:] / sds[..., :-1]], axis=-1)
    return float(convergence(np.ascontiguousarray(watched.transpose(2, 0, 1))).ess.min())


def _theta(roots: Array) -> Array:
    """Return the θ of lower triangular roots of Λ, (..., q, q), whose columns have either sign."""
    i, j = np.tril_indices(roots.shape[-1], -1)
    lengths = np.sqrt(np.cumsum(roots[..., ::-1] ** 2, axis=-1))[..., ::-1]  # from each column on
    angles = np.arcsinh(roots[..., i, j] * np.sign(roots[..., j, j]) / lengths[..., i, j + 1])
    return np.concatenate([np.log(lengths[..., 0]), angles], axis=-1)
