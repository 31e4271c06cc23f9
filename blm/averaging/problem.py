"""What the searches over models work on: columns of unit norm, their terms, and the priors."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from blm._arguments import position_in, positive_number, real_number
from blm._backend.linalg import EPSILON, ROUNDING_SHARE, rounding_floor
from blm._core import Evidence
from blm._typing import Array, Indices
from blm.inputs.names import Names
from blm.priors import GPrior
from blm.solvers.base import log_evidence
from blm.solvers.improper import too_few_rows
from blm.stats import SufficientStats
from blm.stats.least_squares import dense_problem


class Terms(NamedTuple):
    """The columns that are in every model, and the sets of the others that come and go together."""

    kept: Indices
    free: list[Indices]

    @classmethod
    def of(cls, columns: Names, keep: Any, together: Mapping[str, Iterable[int]]) -> "Terms":
        """Return the terms. ``together`` names sets of columns; any other stands alone."""
        term_of = np.arange(len(columns))
        place = {name: j for j, name in enumerate(columns)}
        for name, members in together.items():
            if members := list(members):
                term_of[members] = place[name] = members[0]
        kept = []
        for column in [keep] if isinstance(keep, str) or np.ndim(keep) == 0 else keep:
            if not isinstance(column, str):
                kept.append(position_in(column, len(columns), "columns, in keep"))
            elif column in place:
                kept.append(place[column])
            elif column != "Intercept":
                raise ValueError(f"keep names {column!r}, which is not among {list(place)[:20]}")
        is_kept = np.isin(term_of, term_of[kept])
        free = np.flatnonzero(~is_kept)
        free = free[np.argsort(term_of[free], kind="stable")]
        starts = np.flatnonzero(np.diff(term_of[free], prepend=-1))
        return cls(np.flatnonzero(is_kept), np.split(free, starts)[1:])


def model_log_prior(model_prior: Any, count: int) -> Array:
    """Return the log prior probability of one model with 0 to ``count`` of the free terms."""
    sizes = np.arange(count + 1)
    if isinstance(model_prior, str):
        known = {"uniform": 0.5, "beta-binomial": (1, 1)}
        if model_prior not in known:
            raise ValueError(
                'model_prior must be "uniform", "beta-binomial", a pair (a, b) or a probability; '
                f"got {model_prior!r}"
            )
        model_prior = known[model_prior]
    if np.shape(model_prior) == (2,):
        a, b = (positive_number(value, "each of model_prior's (a, b)") for value in model_prior)
        return special.betaln(a + sizes, b + count - sizes) - special.betaln(a, b)
    chance = real_number(model_prior, "model_prior, unless it is a name or a pair (a, b),")
    if not 0 < chance < 1:
        raise ValueError(f"model_prior must be a probability between 0 and 1; got {chance}")
    return sizes * np.log(chance) + (count - sizes) * np.log1p(-chance)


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
        The rows' total weight, their count, and the degrees of freedom.
    inflation : float
        The noise variance's mean over its squared scale. Where that is infinite this is 1, and
        variances are corrected when they are read.
    null_evidence : float
        The log evidence of the model with no columns.
    """

    def __init__(
        self, stats: SufficientStats, prior: GPrior, intercept: bool, terms: Terms, log_prior: Array
    ) -> None:
        self.prior, self.terms, self.log_prior, self.n = prior, terms, log_prior, float(stats.n)
        self.intercept, self.p, self.df = intercept, stats.p, prior.nu + self.n - intercept
        if not (self.df > 1e-12 and self.n > 0):
            raise too_few_rows(self.n, stats.dropped, intercept, prior.nu, False)
        self.inflation = self.df / (self.df - 2) if self.df > 2 else 1.0
        plain = dense_problem(stats, intercept)
        factor, self.weight = np.c_[plain.X, plain.y], plain.weight
        self.mean = stats.mean * intercept

        squares = np.einsum("ij,ij->j", factor, factor)
        rounding = rounding_floor(squares, self.weight, self.mean)
        rounding += 16 * EPSILON**2 * min(self.n, 1e10) * squares
        volume = stats._log_weight - intercept * np.log(self.weight)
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

    def evidence(self, largest: int, *, many: bool) -> Evidence:
        """Return what the prior makes of models of up to ``largest`` columns."""
        g: Any = self.prior.g
        if g in ("n", "eb"):
            g = self.n if g == "n" else np.nan
        elif isinstance(g, str):
            hyperprior = self.prior._hyperprior(self.n)
            g = (*hyperprior, hyperprior.log_constant())
        return Evidence(self.df, largest, 1e200 if g == np.inf else g, many)
