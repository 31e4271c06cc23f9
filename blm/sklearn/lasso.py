"""The lasso as estimators, which minimise ‖y − Xβ‖²/(2n) + α‖β‖₁ on the columns as given."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils.validation import column_or_1d

from blm._common.arguments import positive_number, whole_number
from blm._common.typing import Array
from blm._data.arrays import finite_array
from blm._solvers.lasso import LassoSolver, warn_of_misses
from blm._stats.lasso_rows import least_squares, read
from blm._stats.least_squares import LeastSquares
from blm.lasso import LassoPath
from blm.lasso.penalty import Penalty
from blm.sklearn.base import LinearRegressor, require_weight, sklearn_wording
from blm.sklearn.splits import folds_from


class Lasso(LinearRegressor):
    """Least squares with an l1 penalty, as in `sklearn.linear_model.Lasso`.

    Parameters
    ----------
    alpha : float
        The penalty; zero gives least squares.
    fit_intercept : bool
        Whether to add an unpenalised intercept.
    tol : float
        The duality gap, over ‖y‖², to reach.

    Attributes
    ----------
    coef_ : ndarray of shape (p,), or (k, p) for k responses
    intercept_ : float, or ndarray of shape (k,)
    gap_ : float, or ndarray of shape (k,)
        The gap reached, on the scale of ``tol``.
    n_features_in_, feature_names_in_
        As in `BayesianRegressor`.
    """

    def __init__(
        self, alpha: float = 1.0, *, fit_intercept: bool = True, tol: float = 1e-6
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.tol = tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the estimate for each response. The arguments are those of `BayesianRegressor`."""
        alpha = positive_number(self.alpha, "alpha", zero=True)
        X, (y, counts) = self._rows(X), self._targets(y, sample_weight)
        require_weight(counts)
        paths = []
        for response in y.reshape(len(y), -1).T:
            with sklearn_wording():
                rows = read(X, response, counts=counts)
                problem = least_squares(rows, self._intercept, None, one_penalty=True)
            paths.append(_trace(problem, alpha, self.tol))
        gaps = np.reshape([path.gap for path in paths], y.shape[1:])
        warn_of_misses(gaps, self.tol)
        self._remember_columns(X)
        self._set_coef(np.reshape([path.coef for path in paths], (*y.shape[1:], -1)))
        self.gap_ = gaps[()]
        return self


class LassoCV(LinearRegressor):
    """The lasso at the alpha of least held-out error, as in `sklearn.linear_model.LassoCV`.

    Parameters
    ----------
    eps : float
        The last alpha of the grid, as a share of the least that zeroes every slope.
    alphas : int, or array-like of shape (A,)
        The size of that grid, which is even in the logarithm, or the values to try.
    fit_intercept, tol
        As in `Lasso`.
    cv : int, splitter, or iterable of (train, test), optional
        By default five folds of consecutive rows.

    Attributes
    ----------
    alpha_ : float
        The alpha whose error, averaged over the splits, is least.
    alphas_ : ndarray of shape (A,)
        The values tried, descending.
    mse_path_ : ndarray of shape (A, K)
        The mean squared error on each split whose held-out rows have any weight.
    coef_, intercept_, gap_, n_features_in_, feature_names_in_
        As in `Lasso`, from all the rows at ``alpha_``.
    """

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        cv: Any = None,
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.cv = cv

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose alpha, then fit all the rows. As in `BayesianRegressor`, for one response."""
        X, (y, counts) = self._rows(X), self._targets(y, sample_weight)
        y = y if y.ndim == 1 else column_or_1d(y, warn=True)
        require_weight(counts)
        splits = list(check_cv(self.cv).split(X, y))
        with sklearn_wording():
            folds = folds_from(splits, X, y, counts, self._intercept)
        alphas, errors, gaps = self._grid(folds.whole), [], []
        for fold, training in enumerate(folds.training_sets()):
            path = _trace(training, alphas, self.tol)
            intercepts, slopes = self._split(path.coef)
            errors.append(folds.squared_error(fold, intercepts, slopes) / folds.sizes[fold])
            gaps.append(path.gap)
        alpha = float(alphas[np.mean(errors, axis=0).argmin()])
        best = _trace(folds.whole, alpha, self.tol)[0]
        warn_of_misses(np.append(gaps, best.gap), self.tol)
        self._remember_columns(X)
        self._set_coef(best.coef)
        self.alpha_, self.alphas_, self.gap_ = alpha, alphas, best.gap
        self.mse_path_ = np.transpose(errors)
        return self

    def _grid(self, whole: LeastSquares) -> Array:
        if not isinstance(self.alphas, numbers.Number):
            return -np.sort(-finite_array(self.alphas, "alphas"))
        size, end = whole_number(self.alphas, "alphas", 1), positive_number(self.eps, "eps")
        largest = LassoSolver(whole.X, whole.y).entry_penalties().max(initial=0) / whole.n
        return -np.sort(-(largest or 1.0) * end ** np.linspace(0, 1, size))


def _trace(problem: LeastSquares, alphas: Any, tol: float) -> LassoPath:
    return Penalty(alphas, 1.0, None, False, tol).trace(problem, advance=lambda done: None)
