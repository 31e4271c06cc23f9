"""`prior_predictive`: what a prior expects of y before it has seen any."""

from typing import Any

import numpy as np

from blm._common.arguments import flag
from blm._data.arrays import as_columns
from blm._data.data import Data, noise_from_weights
from blm._data.query import Query
from blm._data.schema import Schema
from blm._solvers.literal import literal_prior
from blm._solvers.solved import Solved
from blm._stats import summarize
from blm.distributions import Distribution
from blm.priors import GPrior, Prior
from blm.priors.base import check_prior
from blm.priors.mixing import ScaleMixture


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
    if check_prior(prior).awaits_noise and not flag(noise, "noise"):
        prior = prior.filled({"noise_var": 1.0})  # which the mean responses do not depend on
    _check_noise(prior)
    if isinstance(X, str) != (data is not None):
        raise TypeError("a formula needs its frame as data=, and nothing else takes that")
    rows = Schema.read_regressors(X, data, weights)
    no_rows = Data(np.empty((*rows.y.shape[:-1], 0, rows.p)), rows.y[..., :0])
    no_rows.labels = rows.labels
    nothing = summarize(no_rows, None)
    schema = nothing.schema
    intercept = schema.settle_intercept(intercept)
    if isinstance(prior, GPrior) and prior.is_averaged:
        raise ValueError(f'the prior predictive needs g to be a number or "n"; got {prior.g!r}')
    flat = prior.flat_terms(schema.p, schema.names, intercept)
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
        stats = Solved(summarize(rows, None), prior, intercept).stats  # raises if X lacks full rank
        prior = literal_prior(prior, stats, intercept)
    scatter = noise_from_weights(1.0 if rows.weights is None else rows.weights, rows.y.shape)
    query = Query(
        tuple(map(as_columns, rows.X)),
        schema.p + intercept,
        intercept,
        schema.batch.shape,
        ones=True,
        noise=scatter if flag(noise, "noise") else 0.0,
        names=schema.names,
        axes=schema.row_axes(rows.labels.rows),
    )
    return Solved(nothing, prior, intercept).ask(query)


def _check_noise(prior: Prior) -> None:
    if isinstance(prior, ScaleMixture) or not prior.noise.is_proper:
        raise ValueError(
            f"{prior!r} is not a proper conjugate prior: flat or improper parts, such as "
            "p(σ²) ∝ 1/σ², leave no prior predictive. Use Gaussian, with a noise_var or with "
            "noise=False, or NormalInverseGamma with positive nu and s"
        )
