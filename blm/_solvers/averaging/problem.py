"""What the searches over models work on: columns of unit norm, their terms, and the priors."""

from typing import Any

import numpy as np

from blm._backend.linalg import EPSILON, ROUNDING_SHARE, rounding_floor
from blm._core import Evidence, ModelPrior
from blm._solvers.averaging.prior import LogPrior
from blm._solvers.averaging.terms import Candidates
from blm._solvers.fewest_rows import fewest_rows
from blm._solvers.improper import too_few_rows
from blm._solvers.repeats import find_repeats
from blm._solvers.solution import log_evidence
from blm._stats import SufficientStats
from blm._stats.least_squares import dense_problem
from blm.priors import GPrior


class Problem:
    """Least squares with the intercept and the weights taken out, in units that make norms 1.

    Attributes
    ----------
    factor : array of shape (r, p + 1)
        Has the cross products of ``[X y] / norms``. The norm of y counts the prior's ``s`` too.
    mean, norms : arrays of shape (p + 1,)
    floors : array of shape (p,)
        The squares that rounding can leave in a column that the others explain exactly.
    added, least : float
        The prior's share of the squares of y, and the least share that is not rounding.
    weight, n, df : float
        The rows' total weight, their count, and the degrees of freedom. Copies of a few rows
        count for less; see `repeats`.
    inflation : float
        The noise variance's mean over its squared scale. Where that is infinite this is 1, and
        variances are corrected when they are read.
    null_evidence : float
        The log evidence of the model with no columns.
    """

    def __init__(
        self,
        stats: SufficientStats,
        prior: GPrior,
        intercept: bool,
        terms: Candidates,
        model_prior: Any,
    ) -> None:
        self.prior, self.terms, self.intercept, self.p = prior, terms, intercept, stats.p
        n = float(stats.n)
        if not (prior.nu + n - intercept > 1e-12 and n > 0):
            raise too_few_rows(n, stats.dropped, intercept, prior.nu, False)
        plain = dense_problem(stats, intercept)
        factor, self.mean = np.c_[plain.X, plain.y], stats.mean * intercept
        squares = np.einsum("ij,ij->j", factor, factor)
        rounding = rounding_floor(squares, plain.weight, self.mean)
        rounding += 16 * EPSILON**2 * min(n, 1e10) * squares

        self.n = _credited_rows(stats, prior, intercept)
        share = self.n / n
        factor *= np.sqrt(share)
        self.weight, squares, rounding = share * plain.weight, share * squares, share * rounding
        self.df = prior.nu + self.n - intercept
        self.inflation = self.df / (self.df - 2) if self.df > 2 else 1.0
        self.log_prior = LogPrior.of(model_prior, terms, self.n - intercept)

        volume = share * stats.form.tally[0, 1] - intercept * np.log(self.weight)
        noise = {"noise_var": 0.0, "nu": prior.nu, "s": prior.s}
        self.null_evidence = log_evidence(self.n - intercept, squares[-1], volume, **noise)
        squares[-1] += prior.s
        if not squares[-1] > rounding[-1]:
            raise ValueError("y is constant, so no model explains more of it than another")
        self.norms = np.sqrt(np.where(squares > 0, squares, 1))
        self.factor = factor / self.norms
        floors = np.where(squares > 0, rounding / self.norms**2, 1)
        self.floors, self.least = floors[:-1], float(max(floors[-1], ROUNDING_SHARE))
        self.added = prior.s / squares[-1]

    def model_prior(self, order: list[int]) -> ModelPrior:
        """Return the prior over subsets of the free terms, which are numbered as in ``order``."""
        return ModelPrior(np.array(self.log_prior), len(order), self.terms.links(order))

    def evidence(self, largest: int, *, many: bool) -> Evidence:
        """Return what the prior makes of models of up to ``largest`` columns."""
        g: Any = self.prior.g
        if g in ("n", "eb"):
            g = self.n if g == "n" else np.nan
        elif isinstance(g, str):
            hyperprior = self.prior.hyperprior(self.n)
            g = (*hyperprior, hyperprior.log_constant())
        return Evidence(self.df, largest, 1e200 if g == np.inf else g, many)


def _credited_rows(stats: SufficientStats, prior: GPrior, intercept: bool) -> float:
    """Return the rows that count. A g that is given is not overruled on a guess."""
    repeats = find_repeats(stats, intercept)
    is_given = prior.g == "n" or not isinstance(prior.g, str)
    if repeats and not (is_given and np.isnan(repeats.distinct[0])):
        rows = fewest_rows(stats, intercept, True, None)
        if credit := repeats.credit(len(rows.y), rows.residual, np.sum(rows.y**2)):
            return float(credit.df[0]) + intercept
    return float(stats.n)
