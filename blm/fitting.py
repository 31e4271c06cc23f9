"""`fit`, the main verb."""

from typing import Any

import numpy as np

from blm._backend.threads import check_workers
from blm._common.arguments import flag
from blm._common.warn import warn
from blm._data.spellings import warn_of_twin_groups
from blm._solvers.solved import Solved
from blm._stats import collect
from blm.errors import ImproperPosteriorWarning
from blm.noise import Moderated, Noise, Sandwich, check_noise
from blm.posterior import Posterior
from blm.priors.base import Prior, check_prior, y_and_prior
from blm.priors.flat import FLAT


def fit(
    X: Any,
    y: Any = None,
    prior: Prior = FLAT,
    *,
    noise: Noise | None = None,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    groups: Any = None,
    missing: str = "raise",
    correlated: bool | None = None,
    workers: int | None = None,
) -> Posterior:
    """Return the exact posterior of the model y ~ N(Xβ, σ²).

    Parameters
    ----------
    X : array-like of shape (n, p), (n,) or (B, n, p), a formula, or SufficientStats
        It is read in place, in any real type and layout. Arithmetic is float64. Three axes are
        a stack of B models. A pandas, Polars or Arrow frame keeps its names, and then ``y``,
        ``weights``, ``counts`` and ``groups`` may name columns of it, which are not regressors.
        A lazy frame, a DuckDB relation, or an Arrow dataset or reader is read by batches.
        A formula with ``(1 + x | g)`` or ``s(x)`` gives a `MultilevelPosterior`, and one such as
        ``y ~ x | unit + year`` an `AbsorbedPosterior`.
    y : array-like of shape (n,), (n, k) for k responses, or (B, n) for a stack
        Left out with `SufficientStats`. After a formula, such as ``"y ~ x + C(g)"``, the frame.
    prior : Prior
        The default, `Flat`, gives the estimates and intervals of least squares.
    noise : Sandwich or Moderated, optional
        The default is independent Gaussian noise of one variance.
    data : frame, optional
        The frame of a formula, in place of ``y``.
    intercept : bool
        Whether to add an intercept, which is then the first coefficient. A formula drops it with
        ``0 +``.
    weights : array-like of shape (n,), optional
        Precisions: row i has variance σ² / weights[i]. Zero drops the row.
    counts : array-like of shape (n,), optional
        Frequencies, which may be fractional: row i counts that many times.
    groups : array-like of shape (n,), optional
        Labels, in any order. Each distinct one gets a model of its own.
    missing : {"raise", "drop"}
        What to do with a row that has a NaN or a masked value. Infinity always raises.
    correlated : bool, optional
        Whether responses keep their residual covariance, for `Posterior.noise_cov` and joint draws.
        By default up to 128 do, if they share their rows; joint draws of any others raise,
        as they do under `Sandwich`. With False, the draws are independent.
    workers : int, optional
        The most threads to use; by default the available CPUs, capped by ``OMP_NUM_THREADS``.
        The result does not depend on it.

    Raises
    ------
    ImproperPosteriorError
        If the prior and the rows leave something undetermined. In a batch, such a model is
        instead flagged in `Posterior.ok` and has NaN results, and one warning counts them.
    """
    if data is not None or type(X) is not np.ndarray:
        y, prior = y_and_prior(X, y, prior, FLAT, data)
    if prior is not FLAT:
        check_prior(prior)
    if noise is not None:
        check_noise(noise, "fit", Sandwich, Moderated)
    if intercept is not True:
        intercept = flag(intercept, "intercept")
    if workers is not None:
        workers = check_workers(workers)
    if noise is None or not isinstance(noise, Sandwich):
        stats = collect(X, y, weights, counts, missing, workers, groups, True, correlated)
        solution = None
    else:
        from blm._solvers.sandwich.route import fit_sandwich

        rows = {"X": X, "y": y, "weights": weights, "counts": counts, "groups": groups}
        options = intercept, missing, workers, correlated
        stats, solution, noise = fit_sandwich(noise, prior, *options, **rows)
    solved, schema = Solved(stats, prior, intercept, workers, solution, noise), stats.schema
    if schema.model_axes:
        warn_of_twin_groups(schema.batch.labels)
        solved.warn_of_failures()
    if noise is not None:
        from blm.checks.sandwich import unknown_widths

        for reason in unknown_widths(solved):
            warn(reason, ImproperPosteriorWarning)
    if (formula := schema.formula) is None or not formula.has_effects:
        return Posterior.of(solved)
    if formula.absorbed:
        from blm.absorbed import AbsorbedPosterior

        return AbsorbedPosterior.of(solved)
    from blm.multilevel import MultilevelPosterior

    return MultilevelPosterior.of(solved)
