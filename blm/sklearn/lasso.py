"""The lasso as estimators, which minimise ‖y − Xβ‖²/(2n) + α‖β‖₁ on the columns as given."""

import numbers
import sys
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn import exceptions
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, column_or_1d

from blm._backend.blas import vecdot
from blm._common.arguments import flag, positive_number, whole_number
from blm._common.typing import Array
from blm._data.arrays import finite_array
from blm._solvers.lasso import LassoSolver, warn_of_misses
from blm._stats.lasso_rows import least_squares, read
from blm._stats.least_squares import LeastSquares
from blm.errors import ConvergenceWarning
from blm.lasso.penalty import Penalty
from blm.sklearn.base import LinearRegressor, require_weight, sklearn_wording
from blm.sklearn.splits import folds_from

_GRID_SIZE = 100


class LassoConvergenceWarning(ConvergenceWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """The gap stayed above ``tol``. A filter for either library's warning catches this."""


class _Estimate(NamedTuple):
    """The solution at one alpha, with its gap over ‖y‖² and in the units of the objective."""

    coef: Array
    gap: float
    dual_gap: float
    passes: int


class _BaseLasso(LinearRegressor):
    """What the two lassos share: the options of the solver, and what it reports."""

    max_iter: int
    tol: float
    positive: bool
    selection: str

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(vars(type(self)()) | state)  # an older pickle lacks some parameters

    def _solver(self, problem: LeastSquares) -> LassoSolver:
        if self.selection not in ("cyclic", "random"):
            raise ValueError(f'selection must be "cyclic" or "random"; got {self.selection!r}')
        return LassoSolver(
            problem.X,
            problem.y,
            positive=flag(self.positive, "positive"),
            max_passes=whole_number(self.max_iter, "max_iter", 1),
        )

    def _trace(self, problem: LeastSquares, alphas: Any) -> tuple[Array, Array, int]:
        """Return the coefficients and gap at each alpha, and the passes that the least took."""
        tol = max(positive_number(self.tol, "tol", zero=True), sys.float_info.min)
        penalty, solver = Penalty(alphas, 1.0, None, False, tol), self._solver(problem)
        path = penalty.trace(problem, lambda done: None, solver=solver)
        return path.coef, path.gap, solver.passes

    def _estimate(self, problem: LeastSquares, alpha: float) -> _Estimate:
        (coef,), (gap,), passes = self._trace(problem, alpha)
        return _Estimate(coef, gap, gap * vecdot(problem.y, problem.y) / problem.n, passes)

    def _warn_of_misses(self, gaps: ArrayLike) -> None:
        warn_of_misses(gaps, self.tol, "max_iter or tol", LassoConvergenceWarning)

    def _keep(self, X: Any, estimates: list[_Estimate], responses: tuple[int, ...]) -> Self:
        coef, gaps, dual_gaps, passes = zip(*estimates, strict=True)
        self._remember_columns(X)
        self._set_coef(np.array(coef).reshape(*responses, -1))
        self.gap_ = np.array(gaps).reshape(responses)[()]
        self.dual_gap_ = np.array(dual_gaps).reshape(responses)[()]
        self.n_iter_ = list(passes) if responses else passes[0]
        return self


class Lasso(_BaseLasso):
    """Least squares with an l1 penalty, as in `sklearn.linear_model.Lasso`.

    Parameters
    ----------
    alpha : float
        The penalty; zero gives least squares.
    fit_intercept : bool
        Whether to add an unpenalised intercept.
    max_iter : int
        The most passes to take. Each solves the problem on a working set of columns, and then
        checks the other columns.
    tol : float
        The duality gap, over ‖y‖², to reach. A miss gives a ``ConvergenceWarning``.
    positive : bool
        Whether to minimise over slopes that are not negative. The intercept stays free.
    precompute, copy_X, warm_start, random_state, selection
        These steer scikit-learn's solver to the same minimum, and have no effect on blm's.

    Attributes
    ----------
    coef_ : ndarray of shape (p,), or (k, p) for k responses
    intercept_ : float, or ndarray of shape (k,)
    dual_gap_ : float, or ndarray of shape (k,)
        The most by which the objective can be above its minimum.
    gap_ : float, or ndarray of shape (k,)
        The same gap on the scale of ``tol``.
    n_iter_ : int, or list of k int
        The passes taken.
    n_features_in_, feature_names_in_
        As in `BayesianRegressor`.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-6,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the estimate for each response. The arguments are those of `BayesianRegressor`."""
        alpha = positive_number(self.alpha, "alpha", zero=True)
        X, (y, counts) = self._rows(X), self._targets(y, sample_weight)
        require_weight(counts)
        estimates = []
        for response in y.reshape(len(y), -1).T:
            with sklearn_wording():
                rows = read(X, response, counts=counts)
                problem = least_squares(rows, self._intercept, None, one_penalty=True)
            estimates.append(self._estimate(problem, alpha))
        self._warn_of_misses([estimate.gap for estimate in estimates])
        return self._keep(X, estimates, y.shape[1:])

    @property
    def sparse_coef_(self) -> Any:
        """``coef_`` as a sparse matrix with a row for each response."""
        check_is_fitted(self)
        return scipy.sparse.csr_matrix(np.atleast_2d(self.coef_))


class LassoCV(_BaseLasso):
    """The lasso at the alpha of least held-out error, as in `sklearn.linear_model.LassoCV`.

    Parameters
    ----------
    eps : float
        The last alpha of the grid, as a share of the least that zeroes every slope.
    alphas : int, or array-like of shape (A,)
        The size of that grid, which is even in the logarithm, or the values to try. None is 100.
    n_alphas : int, optional
        The name that scikit-learn 1.6 has for the size. Values in ``alphas`` take precedence.
    fit_intercept, max_iter, tol, positive
        As in `Lasso`, for each alpha and split.
    cv : int, splitter, or iterable of (train, test), optional
        By default five folds of consecutive rows.
    precompute, copy_X, verbose, n_jobs, random_state, selection
        These steer scikit-learn's solver to the same minimum, and have no effect on blm's.

    Attributes
    ----------
    alpha_ : float
        The alpha whose error, averaged over the splits, is least.
    alphas_ : ndarray of shape (A,)
        The values tried, descending.
    mse_path_ : ndarray of shape (A, K)
        The mean squared error on each split whose held-out rows have any weight.
    coef_, intercept_, dual_gap_, gap_, n_iter_, n_features_in_, feature_names_in_
        As in `Lasso`, from all the rows at ``alpha_``.
    """

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = _GRID_SIZE,
        n_alphas: int | None = None,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-6,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.n_alphas = n_alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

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
            coef, gap, _ = self._trace(training, alphas)
            errors.append(folds.squared_error(fold, *self._split(coef)) / folds.sizes[fold])
            gaps.append(gap)
        alpha = float(alphas[np.mean(errors, axis=0).argmin()])
        best = self._estimate(folds.whole, alpha)
        self._warn_of_misses(np.append(gaps, best.gap))
        self._keep(X, [best], ())
        self.alpha_, self.alphas_, self.mse_path_ = alpha, alphas, np.transpose(errors)
        return self

    def _grid(self, whole: LeastSquares) -> Array:
        alphas = _GRID_SIZE if self.alphas is None else self.alphas
        if not isinstance(alphas, numbers.Number):
            return -np.sort(-finite_array(alphas, "alphas"))
        size = whole_number(alphas, "alphas", 1)
        if self.n_alphas is not None:
            size = whole_number(self.n_alphas, "n_alphas", 1)
        end = positive_number(self.eps, "eps")
        largest = self._solver(whole).entry_penalties().max(initial=0) / whole.n
        return -np.sort(-(largest or 1.0) * end ** np.linspace(0, 1, size))
