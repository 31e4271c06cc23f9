"""`map_estimate`: the mode of the posterior."""

from typing import Any

import numpy as np

from blm._backend.threads import check_workers
from blm._common.arguments import flag, positive_number
from blm._solvers.lasso import LassoSolver, warn_of_misses
from blm._stats.lasso_rows import least_squares, read
from blm.fitting import fit
from blm.lasso.results import MapEstimate, Terms
from blm.priors import Gaussian, Laplace
from blm.priors.base import Prior, check_prior, y_and_prior


def map_estimate(
    X: Any,
    y: Any = None,
    prior: Prior | None = None,
    *,
    data: Any = None,
    intercept: bool = True,
    tol: float = 1e-8,
    weights: Any = None,
    counts: Any = None,
    missing: str = "raise",
    workers: int | None = None,
) -> MapEstimate:
    """Return the most probable coefficients: ridge regression or the lasso.

    Parameters
    ----------
    X : array-like of shape (n, p) or (n,), or SufficientStats
    y : array-like of shape (n,)
        Left out with `SufficientStats`.
    prior : Gaussian or Laplace
        Both need ``noise_var``. Under `Gaussian` the mode is the mean. Under `Laplace` it minimises
        ½‖y − Xβ‖² + rate · noise_var · ‖β‖₁, on the columns as they are given.
    intercept : bool
        Whether to add an intercept, which is then the first coefficient. The lasso leaves it
        unpenalised.
    tol : float
        The duality gap, over ‖y‖², at which the lasso stops.
    data, weights, counts, missing, workers
        As in `blm.fit`.

    Raises
    ------
    ImproperPosteriorError
        If a flat part of the prior is undetermined. A rate of 0 makes every slope flat.

    Warns
    -----
    ConvergenceWarning
        If the gap stays above ``tol``. The result holds the last iterate and its gap.
    """
    y, prior = y_and_prior(X, y, prior, None, data)
    prior = None if prior is None else check_prior(prior)
    if not isinstance(prior, (Gaussian, Laplace)):
        raise TypeError(
            f"prior must be blm.Gaussian(...) or blm.Laplace(...); got {prior!r}. "
            "For the posterior mean under another prior, use blm.fit(X, y, prior).coef.mean"
        )
    intercept, workers = flag(intercept, "intercept"), check_workers(workers)
    tol = positive_number(tol, "tol")
    rows: dict[str, Any] = {"weights": weights, "counts": counts, "missing": missing}

    if isinstance(prior, Laplace) and prior.rate == 0:
        prior = Gaussian(precision=0.0, noise_var=prior.noise_var)
    if prior.awaits_noise:
        raise ValueError(
            "the mode under Gaussian needs its noise_var; with the noise unknown, the posterior "
            "may have two modes, so use its mean, blm.fit(X, y, prior).coef.mean"
        )
    if isinstance(prior, Gaussian):
        posterior = fit(X, y, prior, intercept=intercept, workers=workers, **rows)
        terms = Terms(posterior.stats.schema, posterior.intercept)
        return MapEstimate(np.array(posterior.coef.mean), 0.0, terms)

    prior.refuse_changed_noise()
    problem = least_squares(read(X, y, **rows), intercept, workers, one_penalty=True)
    slopes, gap = LassoSolver(problem.X, problem.y).solve(prior.rate * prior.noise_var, tol=tol)
    warn_of_misses(gap, tol)
    terms = Terms(problem.schema, problem.mean is not None)
    return MapEstimate(problem.coef(slopes), gap, terms)
