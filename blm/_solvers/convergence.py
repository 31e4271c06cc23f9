"""Rank-normalised split R-hat and bulk effective sample size, of Vehtari and others (2021)."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from blm._backend.threads import run_tasks
from blm._common.typing import Array
from blm._core import score_ranks

#: Draws that are ranked at a time, which keeps the work in cache.
_BLOCK = 2**15


class Convergence(NamedTuple):
    """The diagnostics of each parameter. One that never varies has 1 and the number of draws."""

    rhat: Array
    ess: Array


def convergence(table: Array, workers: int | None = None) -> Convergence:
    """Return the diagnostics of draws of shape (parameters, chains, draws)."""
    total = table[0].size
    result = Convergence(np.ones(len(table)), np.full(len(table), float(total)))
    varying = np.flatnonzero(table.min(axis=(1, 2)) < table.max(axis=(1, 2)))
    step, half = max(1, _BLOCK // total), table.shape[2] // 2

    def diagnose(block: int) -> None:
        which = varying[block * step : (block + 1) * step]
        halves = np.concatenate([table[which, :, :half], table[which, :, -half:]], axis=1)
        median = np.median(halves, axis=(1, 2), keepdims=True)
        bulk, tails = _normal_scores(halves), _normal_scores(np.abs(halves - median))
        with np.errstate(divide="ignore", invalid="ignore"):  # a chain may be stuck
            result.rhat[which] = np.fmax(_rhat(bulk), _rhat(tails))
            result.ess[which] = _ess(bulk)

    run_tasks(diagnose, -(-len(varying) // step), workers)
    return result


@lru_cache(1)
def _blom_scores(count: int) -> Array:
    ranks = np.arange(2, 2 * count + 1) / 2
    return special.ndtri((ranks - 3 / 8) / (count + 1 / 4))


def _normal_scores(draws: Array) -> Array:
    pooled = draws.reshape(len(draws), -1)
    return score_ranks(pooled, _blom_scores(pooled.shape[1])).reshape(draws.shape)


def _variances(draws: Array) -> tuple[Array, Array]:
    """Return the variance within chains, and the estimate that adds that between them."""
    length, means = draws.shape[2], draws.mean(axis=2)
    within = np.maximum(np.einsum("pcd,pcd->pc", draws, draws) / length - means**2, 0).mean(axis=1)
    return within * length / (length - 1), within + means.var(axis=1, ddof=1)


def _rhat(draws: Array) -> Array:
    within, pooled = _variances(draws)
    return np.sqrt(pooled / within)


def _ess(draws: Array) -> Array:
    """Sum the autocorrelations by Geyer's initial monotone sequence."""
    count, chains, length = draws.shape
    within, pooled = _variances(draws)
    size = 2 << (length - 1).bit_length()
    spectra = np.fft.rfft(draws - draws.mean(axis=2, keepdims=True), size)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    autocovariance = np.fft.irfft(power)[:, :length] / length
    correlation = 1 - (within[:, None] - autocovariance) / pooled[:, None]
    correlation[:, 0] = 1

    lags = 2 * max((length - 1) // 2, 1)
    even = correlation[:, :lags:2]
    pairs = even + correlation[:, 1:lags:2]
    ended = ~(pairs > 0)
    ended[:, -1] = True
    end = ended.argmax(axis=1)
    kept = np.arange(pairs.shape[1]) < end[:, None]
    time = 2 * np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=kept) - 1
    last = np.arange(count), end
    time += np.where(pairs[last] >= 0, even[last], np.maximum(even[last], 0))
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))
