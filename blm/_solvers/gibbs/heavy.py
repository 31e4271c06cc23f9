"""Rows and a prior to a table of draws under Student-t noise."""

from typing import Any, NamedTuple

import numpy as np

from blm._backend.blas import dot
from blm._backend.memory import check_memory
from blm._common.typing import Array
from blm._common.warn import warn
from blm._core import Chain, HeavyStep, Jumps, Tails, row_padding
from blm._solvers.gibbs.canonical import Canonical, canonical, hyper_of
from blm._solvers.gibbs.chains import Schedule, chain_seeds, run_chains
from blm._stats.counted_rows import CountedRows
from blm.errors import ImproperPosteriorWarning
from blm.noise import GaussianNoise
from blm.priors import Prior

#: Residuals under this share of a typical y are rounding. Adding that to each keeps σ above zero.
_RESOLUTION = 1e-14
#: Learnt degrees of freedom start between these.
_FIRST_DF = 2.0, 30.0


class _Problem(NamedTuple):
    """The ``columns`` and ``counts`` of a `HeavyStep`, and its θ to ``offset + basis @ θ``.

    y has been divided by ``unit``, and ``floor`` is the σ² that rounding amounts to after that.
    """

    columns: Array
    counts: Array
    offset: Array
    basis: Array
    unit: float
    floor: float


def draw_heavy_table(
    rows: CountedRows,
    prior: Prior,
    df: float | None,
    intercept: bool,
    schedule: Schedule,
    rng: np.random.Generator,
) -> Array:
    """Return the table that `HeavySolution` reads."""
    form, noise = canonical(rows.stats, prior, intercept), prior.noise
    if form.basis.shape[1] == form.flat and (form.hyperprior or not form.flat):
        # A chain needs a coefficient, and a learnt scale needs a slope: add one that does nothing.
        form = form._replace(basis=np.c_[form.basis, np.zeros(len(form.basis))])
    problem = _problem(rows, form, noise)
    drawn = _draw(problem, form, noise, df, schedule, rng)
    theta, (noise_var, t, dfs) = drawn[:-3].reshape(len(drawn) - 3, -1), drawn[-3:]
    if not noise.is_proper and np.median(noise_var) < 1e4 * problem.floor:
        warn(
            "the model fits all or most of the rows exactly, so the noise's scale is zero to "
            "rounding, and so is the width of every interval. Where that comes of ties in y, use a "
            "larger df or Normal noise",
            ImproperPosteriorWarning,
        )
    with np.errstate(over="ignore", invalid="ignore"):
        coef = (problem.offset[:, None] + dot(problem.basis, theta))[1 - intercept :]
        noise_var[:] = noise.noise_var or noise_var * problem.unit * problem.unit
    if not (np.isfinite(coef).all() and np.isfinite(noise_var).all()):
        raise ValueError("the draws overflow float64; rescale X and y, or add rows")
    hyper = [hyper_of(prior, form, t)] if form.hyperprior else []
    return np.array([*coef.reshape(-1, *t.shape), noise_var, dfs, *hyper])


def _problem(rows: CountedRows, form: Canonical, noise: GaussianNoise) -> _Problem:
    """Centre and scale by medians, which an outlier cannot move."""
    (n, p), size = rows.X.shape, form.basis.shape[1]
    length = max(-(-n // row_padding()), 1) * row_padding()
    columns, counts = np.zeros((size + 1, length)), np.zeros(length)
    X, y, offset, basis = rows.X, rows.y, form.offset.copy(), form.basis.copy()
    centre, level = np.zeros(p), 0.0
    if form.flat and basis[0, 0] and not basis[1:, 0].any():  # a flat intercept absorbs any shift
        centre, level = np.median(X, axis=0), np.median(y)
        X, offset[0], basis[0, 1:] = X - centre, 0, 0
    roots = np.sqrt(rows.weights)
    columns[:-1, :n] = (dot(basis[1:].T, X.T) + basis[0, :, None]) * roots
    response = (y - level - offset[0] - dot(X, offset[1:])) * roots
    offset[0] += level - dot(centre, offset[1:])
    basis[0] -= dot(centre, basis[1:])

    typical = _typical(response)
    unit = float(np.sqrt(noise.noise_var)) or typical or 1.0
    columns[-1, :n], counts[:n] = response / unit, rows.counts
    if form.own_units:
        columns[form.flat : -1] /= unit
        basis[:, form.flat :] /= unit
    floor = 0.0 if noise.is_proper else _RESOLUTION**2
    return _Problem(columns, counts, offset, basis * unit, unit, floor)


def _typical(values: Array) -> float:
    return float(np.median(np.abs(values[values != 0]))) if values.any() else 0.0


def _draw(
    problem: _Problem,
    form: Canonical,
    noise: GaussianNoise,
    df: float | None,
    schedule: Schedule,
    rng: np.random.Generator,
) -> Array:
    """Return θ, σ², t and the degrees of freedom, as an array (parameters, chains, draws)."""
    columns, counts, _, _, unit, floor = problem
    size, n = len(columns) - 1, counts.sum()
    room = schedule.chains * (size + 6) * (len(counts) + 3 * size)
    check_memory(room, "the chains' weighted rows", "use fewer chains")
    residual = noise.s / unit / unit + n * floor
    options: dict[str, Any] = {
        "tails": form.tails,
        "overall": 1.0,
        "learn": form.hyperprior is not None,
        "df": 0 if noise.is_known else noise.nu + n - form.flat * (not form.own_units),
        "own_units": form.own_units,
        "warmup": schedule.warmup,
        "thin": schedule.thin,
    }
    if hyperprior := form.hyperprior:
        power, decay, scale, barrier = hyperprior
        options["hyperprior"] = power, decay, barrier / scale
    out, chains = np.zeros((size + 3, schedule.chains, schedule.draws)), []
    for i, seed in enumerate(chain_seeds(rng, schedule.chains)):
        start = df or np.exp(rng.uniform(*np.log(_FIRST_DF)))
        step = HeavyStep(columns, counts, form.flat, residual, start, df is None)
        jumps = Jumps(step.weighted[:-1], step.weighted[-1]) if form.tails == Tails.CAUCHY else None
        bits = np.random.SFC64(seed)  # the quickest, and every sweep needs some for each row
        chains.append(Chain(step, bits, out[:, i], jumps=jumps, **options))
    run_chains(chains, len(counts) * (size * (size + 20) // 2 + 200) + size**3 // 2, schedule)
    return out
