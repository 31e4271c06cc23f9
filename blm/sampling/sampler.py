"""`sample`: posteriors under the priors that have no closed form."""

from typing import Any

import numpy as np

from blm._arguments import flag, whole_number
from blm._backend.memory import check_memory
from blm._backend.threads import check_workers
from blm._typing import Array, Seed
from blm.posterior import Posterior
from blm.priors import Gaussian, Laplace
from blm.priors.base import Prior, check_prior, y_and_prior
from blm.priors.mixing import ScaleMixture
from blm.sampling.chains import Schedule, draw_chains
from blm.sampling.convergence import convergence
from blm.sampling.design import reduce_design
from blm.sampling.result import SampledPosterior
from blm.sampling.solution import SampledSolution
from blm.solvers.improper import too_few_rows
from blm.solvers.tuned.repeats import credit_rows
from blm.stats import SufficientStats, collect
from blm.stats.ranges import check_range_for_averages


def sample(
    X: Any,
    y: Any = None,
    prior: Prior | None = None,
    *,
    data: Any = None,
    draws: int = 2000,
    chains: int = 4,
    warmup: int = 1000,
    thin: int = 1,
    rng: Seed = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    missing: str = "raise",
    workers: int | None = None,
    progress: bool | None = None,
) -> SampledPosterior:
    """Return the posterior under a sparse prior, by Gibbs sampling.

    Parameters
    ----------
    X : array-like of shape (n, p) or (n,), or SufficientStats
    y : array-like of shape (n,)
        Left out with `SufficientStats`.
    prior : BayesianLasso, Horseshoe or Laplace
    draws : int
        The draws that each chain keeps, at least 4.
    chains : int
        The number of chains, which start apart and run in parallel.
    warmup : int
        The sweeps that each chain discards first.
    thin : int
        The sweeps for each draw kept. Raising it gives better draws in the same memory.
    rng : seed or numpy.random.Generator, optional
        The same seed gives the same draws, whatever ``workers`` is.
    data, intercept, weights, counts, missing, workers
        As in `blm.fit`.
    progress : bool, optional
        Whether to show a progress bar. By default a long call shows one on a terminal or in a
        notebook, if tqdm is installed.

    Raises
    ------
    ImproperPosteriorError
        If there are too few rows for the intercept and the noise variance.

    Warns
    -----
    ConvergenceWarning
        If a coefficient, σ² or the hyperparameter has an R-hat over 1.01, or an effective sample
        size under 100 a chain.
    """
    y, prior = y_and_prior(X, y, prior, None, data)
    prior = None if prior is None else check_prior(prior)
    if not isinstance(prior, ScaleMixture):
        raise TypeError(
            "prior must be blm.BayesianLasso(), blm.Horseshoe() or blm.Laplace(...); "
            f"got {prior!r}. For exact draws under another prior, use blm.fit(X, y, prior).sample()"
        )
    schedule = Schedule(
        whole_number(chains, "chains", 1),
        whole_number(draws, "draws", 4),
        whole_number(warmup, "warmup", 0),
        whole_number(thin, "thin", 1),
        check_workers(workers),
        None if progress is None else flag(progress, "progress"),
    )
    intercept, generator = flag(intercept, "intercept"), np.random.default_rng(rng)
    stats = collect(X, y, weights, counts, missing, schedule.workers)
    stats._require_one_model("sample")
    intercept = stats.schema.settle_intercept(intercept)
    size = (stats.p + 3) * schedule.chains * schedule.draws
    check_memory(size, "the draws", "lower draws, and raise thin to run as long")

    table = _draw(stats, prior, intercept, schedule, generator)
    solution = SampledSolution(table, stats.p + intercept)
    result = SampledPosterior(
        stats, prior, intercept, solution, convergence(table, schedule.workers)
    )
    result._warn_if_unconverged()
    return result


def _draw(
    stats: SufficientStats,
    prior: ScaleMixture,
    intercept: bool,
    schedule: Schedule,
    rng: np.random.Generator,
) -> Array:
    """Return the table that `SampledSolution` reads."""
    if isinstance(prior, Laplace) and prior.rate == 0:  # flat, so exact or improper
        flat = Gaussian(precision=0.0, noise_var=prior.noise_var)
        posterior = Posterior(stats, flat, intercept, schedule.workers)
        coef, noise_var = posterior.sample((schedule.chains, schedule.draws), rng=rng)
        return np.array([*np.moveaxis(coef, -1, 0), noise_var])

    check_range_for_averages(stats)
    mixing = prior._mixing()
    if mixing.noise_var is None and not stats.n > intercept * (1 + 1e-12):
        raise too_few_rows(stats.n, stats.dropped, intercept, 0, False)
    design = reduce_design(stats, intercept, mixing.standardize, mixing.noise_var)
    df = stats.n - intercept
    if mixing.scale is not None:
        return draw_chains(design, mixing, df, schedule, rng)[:-1]

    if credit := credit_rows(df, len(design.y), design.residual, np.sum(design.y**2), intercept):
        design, df = design.with_share(float(credit.share))._replace(residual=0.0), float(credit.df)
    median = prior._median_scale(stats.p)
    table = draw_chains(design.with_scale(median), mixing, df, schedule, rng)
    table[-1] = prior._hyper(table[-1] * median)
    return table
