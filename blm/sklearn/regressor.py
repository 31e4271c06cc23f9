"""`blm.fit` as an estimator."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from blm._common.typing import Array, Values
from blm._stats import SufficientStats, add_rows, collect
from blm.errors import ImproperPosteriorError
from blm.posterior import Posterior
from blm.priors import ARD, Flat, Prior, Ridge
from blm.priors.base import check_prior
from blm.sklearn.base import LinearRegressor, require_finite_rows, require_weight, sklearn_wording

_DEFAULT_PRIOR = Ridge()
_NESTED = "prior__"


class NoPosteriorYetError(ImproperPosteriorError, NotFittedError):  # type: ignore[misc]
    """The rows given to ``partial_fit`` so far leave the posterior improper."""


class BayesianRegressor(LinearRegressor):
    """Bayesian linear regression with an exact posterior.

    Parameters
    ----------
    prior : Prior, optional
        Any prior that `blm.fit` takes; by default ``blm.Ridge()``. Its arguments are parameters
        of the estimator too, such as ``prior__penalty``.
    fit_intercept : bool
        Whether to add an intercept.

    Attributes
    ----------
    posterior_ : Posterior
    coef_ : ndarray of shape (p,), or (k, p) for k responses
        The posterior means of the slopes.
    intercept_ : float, or ndarray of shape (k,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (p,)
        Only after a fit to a frame whose columns are named by strings.
    """

    def __init__(self, prior: Prior | None = None, fit_intercept: bool = True) -> None:
        self.prior = prior
        self.fit_intercept = fit_intercept

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; with ``deep``, also the prior's arguments as ``prior__name``."""
        params = super().get_params(deep)
        if deep and isinstance(prior := _or_default(self.prior), Prior):
            params |= {_NESTED + name: value for name, value in prior.arguments().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Priors are immutable, so ``prior__name`` makes a changed copy."""
        nested = [key for key in params if key.startswith(_NESTED)]
        if changes := {key.removeprefix(_NESTED): params.pop(key) for key in nested}:
            prior = check_prior(_or_default(params.get("prior", self.prior)))
            if unknown := sorted(changes.keys() - prior.arguments().keys()):
                raise ValueError(
                    f"Invalid parameter {_NESTED + unknown[0]!r}: the arguments of {prior!r} "
                    f"are {list(prior.arguments())}"
                )
            if (changed := dataclasses.replace(prior, **changes)) != prior:
                params["prior"] = changed
        return super().set_params(**params)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the posterior given these rows alone.

        Parameters
        ----------
        X : array-like, sparse matrix or frame of shape (n, p)
        y : array-like of shape (n,) or (n, k)
        sample_weight : array-like of shape (n,), optional
            Counts: a row of weight 2 is the same as two rows.
        """
        X, (y, counts) = self._rows(X), self._targets(y, sample_weight)
        require_weight(counts)
        with sklearn_wording():
            stats = collect(X, y, counts=counts)
        posterior = self._solve(stats, len(y))
        self._remember_columns(X)
        return self._keep(stats, len(y), posterior)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, as `fit` takes them. The result is that of `fit` on all the rows so far.

        Rows too few for a posterior are kept. Until more come, `predict` raises and says why.
        """
        is_first = not hasattr(self, "_stats")
        X = self._rows(X) if is_first else self._later_rows(X)
        y, counts = self._targets(y, sample_weight)
        with sklearn_wording():
            if is_first:
                stats = collect(X, y, counts=counts)
            else:
                rows = {"X": X, "y": y, "weights": None, "counts": counts, "groups": None}
                stats = add_rows(self._stats, "raise", None, **rows)
        given = len(y) if is_first else len(y) + self._rows_given
        try:
            posterior = self._solve(stats, given)
        except ImproperPosteriorError:
            posterior = None
        if is_first:
            self._remember_columns(X)
        return self._keep(stats, given, posterior)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the predictive mean of m rows: (m,), or (m, k) for k responses.

        With ``return_std``, return it with the standard deviation of a new response, which
        includes the noise.
        """
        if hasattr(self, "_stats") and not hasattr(self, "posterior_"):
            self._explain_why_improper()
        if not return_std:
            return super().predict(X)
        check_is_fitted(self)
        X = self._later_rows(X)
        predictive = self.posterior_.predict(X)
        return require_finite_rows(X, np.array(predictive.mean)), np.array(predictive.std)

    @property
    def alpha_(self) -> Values:
        """The precision of the noise, 1 / E[σ²]: a float, or (k,) for k responses."""
        check_is_fitted(self)
        with np.errstate(divide="ignore"):
            return np.reciprocal(self.posterior_.noise_var.mean)

    @property
    def lambda_(self) -> Values:
        """The prior precision of the slopes in their own units, under `Ridge`, `ARD` or `Flat`.

        It is a float where the prior gives all the slopes one precision, and otherwise has shape
        (p,). For k responses it has a first axis of k. A pruned slope has infinity.
        """
        check_is_fitted(self)
        posterior, noise = self.posterior_, np.asarray(self.alpha_)
        prior, penalty = posterior.prior, np.zeros(())
        if isinstance(prior, Ridge):
            penalty = np.asarray(prior.penalty)
        elif not isinstance(prior, ARD | Flat):
            raise AttributeError(
                f"lambda_ needs the prior Ridge, ARD or Flat; got {type(prior).__name__}. "
                "Read posterior_.prior instead"
            )
        if isinstance(prior, ARD) or (isinstance(prior, Ridge) and prior.standardize):
            penalty = prior.precision if isinstance(prior, ARD) else penalty[..., None]
            penalty = penalty * posterior.stats.form.variances(posterior.intercept)[0]
            noise = noise[..., None]
        with np.errstate(invalid="ignore"):  # these two hold whatever the noise is
            return np.where(np.isinf(penalty) | (penalty == 0), penalty, penalty * noise)[()]

    @property
    def sigma_(self) -> Array:
        """The posterior covariance of the slopes: (p, p), or (k, p, p) for k responses.

        Under `ARD`, a vector y has only the slopes that were not pruned, as in ``ARDRegression``.
        """
        check_is_fitted(self)
        posterior = self.posterior_
        slopes = np.arange(posterior.stats.p)
        if self.coef_.ndim == 1 and isinstance(prior := posterior.prior, ARD):
            slopes = slopes[~prior.pruned]
        slopes += posterior.intercept
        if not len(slopes):
            return np.zeros((*self.coef_.shape[:-1], 0, 0))
        return np.array(posterior.coef[..., slopes].cov)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "posterior_")

    def _solve(self, stats: SufficientStats, given: int) -> Posterior:
        """Return the posterior from ``stats``, which hold ``given`` rows of any weights."""
        prior = check_prior(_or_default(self.prior))
        try:
            posterior = Posterior(stats, prior, self._intercept)
            if stats.schema.model_axes and not (ok := posterior.ok).all():
                posterior[int(ok.argmin())]  # a batch only flags; one model raises
        except ImproperPosteriorError as error:
            message = f"{error} (n_samples={given})"
            if (counted := np.max(stats.n)) < given and "too few rows" in message:
                message += (
                    f". sample_weight counts rows, and sums to {counted:g}; if the weights are "
                    "relative, pass sample_weight / sample_weight.mean()"
                )
            error.args = (message,)
            raise
        return posterior

    def _explain_why_improper(self) -> None:
        try:
            self._solve(self._stats, self._rows_given)
        except ImproperPosteriorError as error:
            raise NoPosteriorYetError(f"partial_fit needs more rows: {error}") from None

    def _keep(self, stats: SufficientStats, given: int, posterior: Posterior | None) -> Self:
        self._stats: SufficientStats = stats
        self._rows_given: int = given
        if posterior is None:
            for name in ("posterior_", "coef_", "intercept_"):
                self.__dict__.pop(name, None)
        else:
            self.posterior_ = posterior
            self._set_coef(np.asarray(posterior.coef.mean))
        return self


def _or_default(prior: Any) -> Any:
    return _DEFAULT_PRIOR if prior is None else prior
