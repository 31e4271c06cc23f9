"""scikit-learn's rules for arguments, kept without copying X or searching it for NaN."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from blm._backend.range import in_range
from blm._common.arguments import flag
from blm._common.typing import Array
from blm._core import is_surely_finite
from blm._data.columns import is_series, is_text, read_numbers
from blm._data.data import check_values, per_row
from blm._data.frames import as_frame, is_frame, numbers
from blm._data.schema import plain_schema
from blm._data.unchecked import is_numeric, times_rows

_REMEDY = "; drop or impute it first"


class LinearRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """What the estimators share. The core finds bad values in the pass that reads the rows."""

    fit_intercept: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any) -> Array:
        """Return the fitted values of m rows: (m,), or (m, k) for k responses."""
        check_is_fitted(self)
        X = self._later_rows(X)
        fitted = times_slopes(X, self.coef_)
        fitted += self.intercept_
        return require_finite_rows(X, fitted)

    @property
    def _intercept(self) -> bool:
        return flag(self.fit_intercept, "fit_intercept")

    def _rows(self, X: Any) -> Any:
        """Return X as `check_array` does, which costs more than a small fit and so is skipped."""
        if is_numeric(X, 2) or is_frame(X):
            return X
        return check_array(
            X, accept_sparse=True, ensure_all_finite=False, estimator=self, input_name="X"
        )

    def _later_rows(self, X: Any) -> Any:
        """Return rows that come after a fit, if their columns are those of the fit."""
        rows, is_named = self._rows(X), hasattr(self, "feature_names_in_")
        if is_named or is_frame(rows) or rows.shape[1] != self.n_features_in_:
            validate_data(self, rows, reset=False, skip_check_array=True)
        if is_frame(rows) and not is_named:
            return check_array(rows, ensure_all_finite=False)  # so its labels are ignored
        return rows

    def _targets(self, y: Any, sample_weight: Any) -> tuple[Array, Array | None]:
        """Return y and the counts without any index, since scikit-learn pairs rows by position."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if is_series(y) and not is_text(y):
            y = read_numbers(y, "y")
        if not (isinstance(y, np.ndarray) and (is_numeric(y, 1) or is_numeric(y, 2))):
            y = check_array(y, ensure_2d=False, ensure_all_finite=False, input_name="y")
        if sample_weight is None:
            return y, None
        counts = numbers(sample_weight, "sample_weight")
        return y, per_row(counts, "sample_weight", y.shape[:1])

    def _remember_columns(self, X: Any) -> None:
        """Set ``n_features_in_`` and ``feature_names_in_``, once nothing else can fail."""
        if is_frame(X) or hasattr(self, "feature_names_in_"):
            validate_data(self, X, y="no_validation", skip_check_array=True)
        else:  # where it would take longer to find no names than a small fit takes
            self.n_features_in_ = X.shape[1]

    def _split(self, coef: Array) -> tuple[Array, Array]:
        """Return the intercepts and the slopes among coefficients of shape (..., q)."""
        if self._intercept:
            return coef[..., 0], coef[..., 1:]
        return np.zeros(coef.shape[:-1]), coef

    def _set_coef(self, coef: Array) -> None:
        intercept, self.coef_ = self._split(coef.copy())
        self.intercept_ = intercept if intercept.ndim else float(intercept)


def times_slopes(X: Any, slopes: Array) -> Array:
    """Return ``X @ slopes.T``. An infinity in X is left for the caller to report."""
    with in_range("the results at these rows", "rescale X"):
        fitted = times_rows(X, slopes[None] if slopes.ndim == 1 else slopes)
    return fitted[0] if slopes.ndim == 1 else fitted.T


def require_weight(counts: Array | None) -> None:
    """Raise if no row counts."""
    if counts is not None and not counts.any():
        raise ValueError("sample_weight must have a positive value; got all zeros")


def require_finite_rows(X: Any, fitted: Array) -> Array:
    """Return ``fitted``. A NaN in X shows there, and only then is X searched."""
    if not (is_surely_finite(fitted) or np.isfinite(fitted).all()):
        names = as_frame(X, "X").names if is_frame(X) else None
        check_values(plain_schema(X.shape[1]).read_columns(X), "X", names, _REMEDY)
    return fitted


@contextmanager
def sklearn_wording() -> Iterator[None]:
    """Make errors name the estimators' arguments, where they would name those of `blm.fit`."""
    try:
        yield
    except ValueError as error:
        message = re.sub(r"^counts\b", "sample_weight", str(error))
        error.args = (re.sub(r'; pass missing="drop".*$', _REMEDY, message),)
        raise
