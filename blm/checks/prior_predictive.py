"""`prior_predictive`: what a prior expects of y before it has seen any."""

from typing import Any

import numpy as np

from blm._common.arguments import flag
from blm._data.arrays import as_columns
from blm._data.binding import bind, formula_frame
from blm._data.data import Data, design, noise_from_weights
from blm._data.formulas import Formula
from blm._data.frames import Columns
from blm._data.schema import Schema, first_columns
from blm._solvers.literal import held
from blm._stats import summarize
from blm.distributions import Distribution
from blm.posterior import Posterior
from blm.priors import Gaussian, GPrior, NormalInverseGamma, Prior
from blm.priors.base import check_prior


def prior_predictive(
    X: Any,
    prior: Prior,
    *,
    intercept: bool = True,
    noise: bool = True,
    weights: Any = None,
    data: Any = None,
) -> Distribution:
    """Return the distribution of the responses at some rows, under the prior alone.

    Parameters
    ----------
    X : array-like of shape (m, p) or (m,), or a formula
        As in `blm.fit`. A row with a missing value gives NaN.
    prior : Gaussian, NormalInverseGamma or GPrior
        It must be proper throughout. A `GPrior` takes its covariance from these rows.
    intercept : bool
        Whether the model has one. The prior must then cover it.
    noise, weights
        As in `Posterior.predict`.
    data : frame, optional
        The rows of a formula. They need no response.

    Returns
    -------
    Distribution
        Of shape (m,). Its ``sample`` draws whole data sets.

    Raises
    ------
    ValueError
        If any part of the prior is flat: a slope's, the intercept's or that of the noise.
    """
    intercept = flag(intercept, "intercept")
    _check_noise(check_prior(prior))
    if isinstance(X, str) != (data is not None):
        raise TypeError("a formula needs its frame as data=, and nothing else takes that")
    bound = bind(X if data is None else formula_frame(data), weights=weights)
    if isinstance(X, str):
        X = Formula.fit(X, bound.X, [], response=False).X
    elif not isinstance(X := first_columns(bound.X), Columns):
        X = design(X)
    y, weights = np.zeros(X.shape[: 1 + (X.ndim == 3)]), bound.values["weights"]
    data = Schema.read_first(X, y, weights, missing="drop")
    no_rows = Data(np.empty((*y.shape[:-1], 0, data.p)), y[..., :0])
    no_rows.labels = data.labels
    nothing = summarize(no_rows, None)
    intercept = nothing.schema.settle_intercept(intercept)
    if isinstance(prior, GPrior):
        if prior._rows(data.p, data.names, intercept) is None:
            raise ValueError(f'the prior predictive needs g to be a number or "n"; got {prior.g!r}')
        flat = np.r_[intercept, np.full(data.p, prior.g == np.inf)]
    else:
        assert isinstance(prior, (Gaussian, NormalInverseGamma))
        rows = prior._rows(data.p, data.names, intercept)
        flat = prior._diagonal(data.p, data.names, intercept)[0] == 0 if rows is None else rows.flat
    if flat[0]:
        raise ValueError(
            "the intercept's prior is flat, so there is no prior predictive; pass "
            "intercept=False, or cover it with include_intercept=True and a finite variance"
        )
    if flat.any():
        raise ValueError(
            f"the prior of {nothing.columns[flat.argmax() - 1]!r} is flat, so there is no prior "
            "predictive; give it a finite variance"
        )
    if isinstance(prior, GPrior):
        stats = summarize(data, None)
        prior._solve(stats, intercept, None)  # refuses a design that has no g-prior
        prior = held(prior, stats, intercept)
    scatter = noise_from_weights(1.0 if weights is None else weights, y.shape)
    columns = tuple(map(as_columns, data.X))
    layout = {"noise": scatter if flag(noise, "noise") else 0.0, "names": data.names}
    predictive = Posterior(nothing, prior, intercept)._ask(columns, ones=True, **layout)
    return predictive.labelled(nothing.schema.row_axes(bound.rows))


def _check_noise(prior: Prior) -> None:
    proper = isinstance(prior, (NormalInverseGamma, GPrior)) and prior.nu and prior.s
    if not (proper or isinstance(prior, Gaussian)):
        raise ValueError(
            f"{prior!r} is not a proper conjugate prior: flat or improper parts, such as "
            "p(σ²) ∝ 1/σ², leave no prior predictive. Use Gaussian, or NormalInverseGamma with "
            "positive nu and s"
        )
