"""Running the compiled chains, and the limits that need none."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from blm._backend.blas import call_blas
from blm._backend.memory import check_memory
from blm._backend.range import beyond_range
from blm._backend.threads import GRAIN, run_tasks
from blm._common.progress import progress_bar
from blm._common.typing import Array
from blm._core import Chain, Jumps, Tails, TallStep, WideStep
from blm._solvers.fewest_rows import FewestRows
from blm.priors.mixing import Mixing

#: Multiply-adds that a chain does between looks at the progress bar and at Ctrl-C.
_STINT = 2e8
#: The residual sum of squares, over ‖y‖², that stands for zero. Under it, rounding would settle
#: the directions that only the prior should.
_RESOLUTION = 1e-20
#: Rows to spare that pin σ at that resolution. The limit does not depend on their number.
_SPARE_ROWS = 10
#: The chains keep the prior's overall variance under 1e200, and need room to move below that.
_MOST_VARIANCE = 1e160


class Schedule(NamedTuple):
    """How many chains run, for how long, and how."""

    chains: int
    draws: int
    warmup: int
    thin: int
    workers: int | None
    progress: bool | None


def draw_chains(
    rows: FewestRows, mixing: Mixing, df: float, schedule: Schedule, rng: np.random.Generator
) -> Array:
    """Return the coefficients, σ² and the prior's scale, as an array (q + 2, chains, draws).

    ``df`` is the rows counted, less one for an intercept.
    """
    table = np.zeros((1 + len(rows.scales) + 2, schedule.chains, schedule.draws))
    _fill(table[1:], rows, mixing, df, schedule, rng)
    intercept, slopes, noise_var, scale = table[0], table[1:-2], table[-2], table[-1]
    with np.errstate(over="ignore", invalid="ignore"):
        slopes *= (rows.unit / rows.scales)[:, None, None]
        noise_var[:] = mixing.noise_var or noise_var * rows.unit * rows.unit
        np.sqrt(scale, out=scale)
        if rows.mean is not None:
            intercept += np.sqrt(noise_var / rows.weight) * rng.standard_normal(intercept.shape)
            intercept += rows.mean[-1] - np.einsum("j,jcd->cd", rows.mean[:-1], slopes)
    if not np.isfinite(table[:-1]).all():
        raise ValueError("the draws overflow float64; rescale X and y, or add rows")
    return table[rows.mean is None :]


def _fill(
    out: Array,
    rows: FewestRows,
    mixing: Mixing,
    df: float,
    schedule: Schedule,
    rng: np.random.Generator,
) -> None:
    """Fill ``out``, which is zero, with the slopes, σ² and scale² in the units of ``rows``."""
    rank, p = rows.X.shape
    run = partial(_run, out, rows, mixing, schedule, rng)
    squares = float(np.einsum("ij,ij->", rows.X, rows.X))
    # A horseshoe on wide rows that a few columns fit exactly would chase σ to zero.
    residual = max(rows.residual, _RESOLUTION if _is_wide(rank, p) else 0)
    if mixing.noise_var is None and not (rows.residual or rows.y.any()):
        return  # y is constant, so there is neither signal nor noise
    if p == 0:
        out[-2] = 1 if mixing.noise_var else rows.residual / rng.chisquare(df, out[-2].shape)
        out[-1] = rng.standard_cauchy(out[-1].shape) ** 2
    elif mixing.scale is not None:
        overall = mixing.scale * mixing.scale
        run(rows.residual, overall=overall, df=0 if mixing.noise_var else df)
    elif rows.residual or df <= rank + 1e-9:
        run(residual, overall=df / squares if squares else 1.0, df=df)
    else:  # an exact fit with rows to spare, where σ goes to zero and the scale to infinity
        if rank < p:  # their product still scatters the slopes over the directions left open
            run(_RESOLUTION, overall=1 / _RESOLUTION / squares, df=rank + _SPARE_ROWS)
        else:
            slopes = call_blas(
                scipy.linalg.lu_solve, call_blas(scipy.linalg.lu_factor, rows.X), rows.y
            )
            out[:p] = slopes[:, None, None]
        out[-2], out[-1] = 0, np.inf


def _is_wide(rank: int, p: int) -> bool:
    return 0 < 2 * rank < p


def _run(
    out: Array,
    rows: FewestRows,
    mixing: Mixing,
    schedule: Schedule,
    rng: np.random.Generator,
    residual: float,
    *,
    overall: float,
    df: float,
) -> None:
    if not 1 / _MOST_VARIANCE <= overall <= _MOST_VARIANCE:
        direction = "overflow" if overall > 1 else "underflow"
        raise beyond_range("products of the prior's variances", direction, "rescale X, or the rate")
    rank, p = rows.X.shape
    step, size = (WideStep, rank) if _is_wide(rank, p) else (TallStep, p)
    check_memory(4 * schedule.chains * size**2, "the chains' factors", "use fewer chains")
    columns = np.ascontiguousarray(rows.X.T)
    chains = [
        Chain(
            step(rows.X, rows.y, residual),
            np.random.PCG64(seed),
            out[:, i],
            tails=mixing.tails,
            overall=overall,
            learn=mixing.scale is None,
            df=df,
            warmup=schedule.warmup,
            thin=schedule.thin,
            jumps=Jumps(columns, rows.y) if mixing.tails == Tails.CAUCHY else None,
        )
        for i, seed in enumerate(chain_seeds(rng, schedule.chains))
    ]
    run_chains(chains, p * (size * size // 2 + 500), schedule)


def chain_seeds(rng: np.random.Generator, chains: int) -> NDArray[np.int64]:
    """Return a seed for each chain."""
    return rng.integers(2**63, size=(chains, 2))


def run_chains(chains: list[Chain], cost: int, schedule: Schedule) -> None:
    """Run the chains to their end. A sweep takes about ``cost`` multiply-adds."""
    total = schedule.warmup + schedule.thin * schedule.draws
    stint = max(1, int(_STINT / cost))
    workers = schedule.workers if total * cost > GRAIN else 1

    def carry_on(sweeps: int, i: int) -> None:
        chains[i].run(sweeps)

    with progress_bar(schedule.progress, total, "sweep") as advance:
        for done in range(0, total, stint):
            sweeps = min(stint, total - done)
            run_tasks(partial(carry_on, sweeps), len(chains), workers)
            advance(sweeps)
