"""Statistics and a sparse prior to a table of draws."""

import numpy as np

from blm._common.typing import Array
from blm._solvers.fewest_rows import fewest_rows
from blm._solvers.gibbs.chains import Schedule, draw_chains
from blm._solvers.improper import too_few_rows
from blm._solvers.repeats import find_repeats
from blm._solvers.solve import solve
from blm._stats import SufficientStats
from blm._stats.ranges import check_range_for_averages
from blm.priors import Gaussian, Laplace
from blm.priors.mixing import ScaleMixture


def draw_table(
    stats: SufficientStats,
    prior: ScaleMixture,
    intercept: bool,
    schedule: Schedule,
    rng: np.random.Generator,
) -> Array:
    """Return the table that `SampledSolution` reads."""
    if isinstance(prior, Laplace) and prior.rate == 0:  # flat, so exact or improper
        flat = Gaussian(precision=0.0, noise_var=prior.noise_var)
        shape = schedule.chains, schedule.draws
        coef, noise_var = solve(stats, flat, intercept, schedule.workers).draw(
            shape[0] * shape[1], rng
        )
        return np.array([*coef[:, 0].T, noise_var[:, 0]]).reshape(-1, *shape)
    check_range_for_averages(stats)
    mixing = prior.mixing()
    if mixing.noise_var is None and not stats.n > intercept * (1 + 1e-12):
        raise too_few_rows(stats.n, stats.dropped, intercept, 0, False)
    rows = fewest_rows(stats, intercept, mixing.standardize, mixing.noise_var)
    df = stats.n - intercept
    if mixing.scale is not None:
        return draw_chains(rows, mixing, df, schedule, rng)[:-1]

    repeats = find_repeats(stats, intercept)
    if repeats and (credit := repeats.credit(len(rows.y), rows.residual, np.sum(rows.y**2))):
        share, df, residual = (value.item() for value in credit)
        rows = rows.with_share(share)._replace(residual=residual / share)
    median = prior.median_scale(stats.p)
    table = draw_chains(rows.with_scale(median), mixing, df, schedule, rng)
    table[-1] = prior.hyper_from(table[-1] * median)
    return table
