"""`lasso_path` and `lasso_cv`: the lasso and the elastic net over a range of penalties."""

from typing import Any

import numpy as np

from blm._backend.blas import dot
from blm._backend.threads import check_workers
from blm._common.arguments import flag
from blm._common.progress import progress_bar
from blm._data.binding import y_or_data
from blm._solvers.lasso import warn_of_misses
from blm._stats.folds import make_folds
from blm._stats.lasso_rows import least_squares, read
from blm.lasso.penalty import Penalty
from blm.lasso.results import CrossValidatedPath, LassoPath


def lasso_path(
    X: Any,
    y: Any = None,
    alphas: Any = None,
    *,
    data: Any = None,
    l1_ratio: float = 1.0,
    penalty_factor: Any = None,
    standardize: bool = True,
    intercept: bool = True,
    tol: float = 1e-6,
    weights: Any = None,
    counts: Any = None,
    missing: str = "raise",
    workers: int | None = None,
    progress: bool | None = None,
) -> LassoPath:
    """Return the lasso or elastic-net estimate at each of several penalties.

    Each minimises ‖y − Xβ‖²/(2n) + α Σ fⱼ (ρ|bⱼ| + (1 − ρ)bⱼ²/2), where bⱼ = sdⱼβⱼ.

    Parameters
    ----------
    X : array-like of shape (n, p) or (n,), or SufficientStats
        Dense, sparse, a frame or a Dask collection, as in `blm.fit`.
    y : array-like of shape (n,)
        Left out with `SufficientStats`.
    alphas : array-like of shape (A,), optional
        The values of α, whose order is kept. By default 100, evenly spaced in the logarithm from
        the least that zeroes every penalised slope to a thousandth of it; a hundredth if p > n.
    l1_ratio : float
        ρ, from 0 for ridge regression to 1 for the lasso.
    penalty_factor : array-like of shape (p,), or mapping from column name to number, optional
        f, by default 1. Zero leaves a slope unpenalised, and infinity keeps it at zero.
    standardize : bool
        Whether sdⱼ is the standard deviation of column j, or 1. Results are in the data's units.
    intercept : bool
        Whether to add an unpenalised intercept, which is then the first coefficient.
    tol : float
        The duality gap, over ‖y‖², that each estimate must reach.
    data, weights, counts, missing, workers
        As in `blm.fit`.
    progress : bool, optional
        Whether to show a bar. By default a long call does on a terminal or in a notebook.

    Warns
    -----
    ConvergenceWarning
        If a gap stays above ``tol``. The result holds the last iterate and its gap.
    """
    y = y_or_data(X, y, data)
    penalty = Penalty(alphas, l1_ratio, penalty_factor, standardize, tol)
    intercept, workers = flag(intercept, "intercept"), check_workers(workers)
    with progress_bar(progress, len(penalty), "alpha") as advance:
        source = read(X, y, weights=weights, counts=counts, missing=missing)
        path = penalty.trace(least_squares(source, intercept, workers), advance)
    warn_of_misses(path.gap, penalty.tol)
    return path


def lasso_cv(
    X: Any,
    y: Any = None,
    alphas: Any = None,
    *,
    data: Any = None,
    l1_ratio: float = 1.0,
    penalty_factor: Any = None,
    standardize: bool = True,
    intercept: bool = True,
    tol: float = 1e-6,
    folds: Any = 5,
    rng: Any = None,
    weights: Any = None,
    counts: Any = None,
    missing: str = "raise",
    workers: int | None = None,
    progress: bool | None = None,
) -> CrossValidatedPath:
    """Return the path of `lasso_path`, and the alpha that best predicts held-out rows.

    Each fold is predicted from the others, which are centred and standardised without it.

    Parameters
    ----------
    X, y, alphas, l1_ratio, penalty_factor, standardize, intercept, tol
        As in `lasso_path`. `SufficientStats` must have groups, which are then the folds.
    folds : int, array-like of shape (n,), or the name of a column
        How many folds to deal the rows into at random, or each row's fold as a label.
    rng : optional
        Anything that `numpy.random.default_rng` takes, for dealing the rows.
    data, weights, counts, missing, workers, progress
        As in `lasso_path`.

    Warns
    -----
    ConvergenceWarning
        If a gap stays above ``tol``, on all the rows or without a fold.
    """
    y = y_or_data(X, y, data)
    penalty = Penalty(alphas, l1_ratio, penalty_factor, standardize, tol)
    intercept, workers = flag(intercept, "intercept"), check_workers(workers)
    options = {"weights": weights, "counts": counts, "missing": missing}
    parts = make_folds(X, y, folds, rng, intercept, workers, **options)
    sizes = parts.sizes
    fold_error = np.empty((len(sizes), len(penalty)))
    with progress_bar(progress, (1 + len(sizes)) * len(penalty), "fit") as advance:
        path = penalty.trace(parts.whole, advance)
        gaps, intercept = [path.gap], path.terms.intercept
        for fold, training in enumerate(parts.training_sets()):
            trained = penalty.trace(training, advance, path.alphas)
            intercepts = trained.coef[:, 0] if intercept else np.zeros(len(path))
            squares = parts.squared_error(fold, intercepts, trained.coef[:, int(intercept) :])
            fold_error[fold] = squares / sizes[fold]
            gaps.append(trained.gap)
    warn_of_misses(gaps, penalty.tol)

    shares = sizes / sizes.sum()
    error = dot(shares, fold_error)
    deviations = (fold_error - error) * np.sqrt(shares / (len(sizes) - 1))[:, None]
    error_se = np.hypot.reduce(deviations)  # their squares are y⁴, which could overflow
    return CrossValidatedPath(
        path.alphas, path.coef, path.gap, path.terms, error, error_se, fold_error
    )
