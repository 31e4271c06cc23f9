"""What `map_estimate`, `lasso_path` and `lasso_cv` return."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from blm._backend.memory import check_memory
from blm._backend.range import in_range
from blm._common.arguments import position_in
from blm._common.typing import Array, Values
from blm._data.schema import Schema


@dataclass(frozen=True)
class Terms:
    """What the coefficients multiply: perhaps an intercept, then the columns of a schema."""

    schema: Schema
    intercept: bool

    @property
    def names(self) -> list[str]:
        return list(self.schema.terms(self.intercept))

    def predict(self, X: Any, coef: Array) -> Values:
        """Return the fitted values of new rows, (m, ...), at coefficients of shape (..., q)."""
        query = self.schema.read_new(X, self.intercept, noise=False)
        values = query.m * len(np.atleast_2d(coef))
        check_memory(values, "the predictions", "predict fewer rows at a time")
        query.reject_infinite()
        with in_range("the results at these rows", "rescale X"):
            fitted = query.apply(np.atleast_2d(coef)).T.reshape(query.m, *coef.shape[:-1])
        return fitted[0] if query.bare else fitted


@dataclass(frozen=True, eq=False)
class MapEstimate:
    """The mode of a posterior, or one point of a path. As an array it is its ``coef``.

    Attributes
    ----------
    coef : ndarray of shape (q,)
        The coefficients, with any intercept first.
    gap : float
        The duality gap over ‖y‖², with y centred if there is an intercept. It bounds how far
        the objective is from its minimum, and is 0 where the mode has a closed form.
    """

    coef: Array
    gap: float
    terms: Terms = field(repr=False)

    @property
    def names(self) -> list[str]:
        """The names of the coefficients."""
        return self.terms.names

    def predict(self, X: Any) -> Values:
        """Return the fitted values, of shape (m,), of rows as `Posterior.predict` takes them."""
        return self.terms.predict(X, self.coef)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.coef, dtype, copy=copy)


@dataclass(frozen=True, eq=False, repr=False)
class LassoPath:
    """The estimates at A penalties. ``path[i]`` is one of them, as a `MapEstimate`.

    Attributes
    ----------
    alphas : ndarray of shape (A,)
    coef : ndarray of shape (A, q)
        The coefficients in the units of the data, with any intercept first.
    gap : ndarray of shape (A,)
        Each estimate's duality gap over ‖y‖².
    """

    alphas: Array
    coef: Array
    gap: Array
    terms: Terms

    @property
    def names(self) -> list[str]:
        """The names of the coefficients."""
        return self.terms.names

    def predict(self, X: Any) -> Values:
        """Return the fitted values of m rows at every alpha, of shape (m, A)."""
        return self.terms.predict(X, self.coef)

    def __len__(self) -> int:
        return len(self.alphas)

    def __getitem__(self, index: int) -> MapEstimate:
        i = position_in(index, len(self), "alphas")
        return MapEstimate(self.coef[i].copy(), float(self.gap[i]), self.terms)

    def __repr__(self) -> str:
        span = f"from {self.alphas.max():.3g} to {self.alphas.min():.3g}"
        return f"LassoPath({len(self)} alphas {span}, p={self.terms.schema.p})"


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidatedPath(LassoPath):
    """The `LassoPath` of all the rows, with the held-out error at each alpha.

    Attributes
    ----------
    error : ndarray of shape (A,)
        The weighted squared errors of the held-out rows, summed and divided by n.
    error_se : ndarray of shape (A,)
        Its standard error, from the spread between folds.
    fold_error : ndarray of shape (K, A)
        The same error within each fold that has rows, in the order of the labels.
    """

    error: Array
    error_se: Array
    fold_error: Array

    @property
    def alpha(self) -> float:
        """The alpha of least error; the largest, if several tie."""
        return float(self.alphas[self._choose(0)])

    @property
    def alpha_1se(self) -> float:
        """The largest alpha whose error is within one standard error of the least."""
        return float(self.alphas[self._choose(1)])

    @property
    def best(self) -> MapEstimate:
        """The estimate at `alpha`."""
        return self[self._choose(0)]

    @property
    def best_1se(self) -> MapEstimate:
        """The estimate at `alpha_1se`."""
        return self[self._choose(1)]

    def _choose(self, standard_errors: int) -> int:
        least = self.error.argmin()
        is_close = self.error <= self.error[least] + standard_errors * self.error_se[least]
        return int(np.where(is_close, self.alphas, -1).argmax())

    def __repr__(self) -> str:
        return (
            f"CrossValidatedPath(alpha={self.alpha:.3g}, alpha_1se={self.alpha_1se:.3g}, "
            f"{len(self.fold_error)} folds, p={self.terms.schema.p})"
        )
