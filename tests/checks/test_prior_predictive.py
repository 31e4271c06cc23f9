"""`prior_predictive`, against the dense marginal of y."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from checked import each_intercept, rows
from numpy.testing import assert_allclose

import blm


@pytest.mark.parametrize("p", [2, 300])
@each_intercept
def test_prior_predictive_is_the_marginal_of_y(p, intercept):
    X, y, w = rows(6, p)
    design = np.c_[np.ones((6, int(intercept))), X]
    shape = np.diag(1 / w) + 2 * design @ design.T
    prior = blm.NormalInverseGamma(mean=0.1, cov=2.0, nu=5, s=3, include_intercept=True)
    predictive = blm.prior_predictive(X, prior, intercept=intercept, weights=w)
    marginal = scipy.stats.t(5, 0.1 * design.sum(axis=1), np.sqrt(0.6 * np.diag(shape)))
    assert_allclose(predictive.logpdf(y), marginal.logpdf(y))
    assert_allclose(predictive.cov, shape)


def test_prior_predictive_by_name_singular_and_from_the_design():
    X, _, _ = rows(6, 2)
    prior = blm.Gaussian(cov={"b": 3.0, "a": 0.0}, noise_var=1)
    named = blm.prior_predictive(pd.DataFrame(X, columns=["a", "b"]), prior, intercept=False)
    assert_allclose(named.var, 1 + 3 * X[:, 1] ** 2)
    prior = blm.Gaussian(cov=np.ones((2, 2)), noise_var=1, include_intercept=True)
    assert_allclose(blm.prior_predictive(X[:, 0], prior).var, 1 + (1 + X[:, 0]) ** 2)
    zellner = blm.prior_predictive(X, blm.GPrior(nu=4, s=2), intercept=False)
    assert_allclose(zellner.cov, np.eye(6) + 6 * X @ np.linalg.pinv(X))


@pytest.mark.parametrize(
    "prior",
    [
        blm.Flat(),
        blm.Ridge(1.0),
        blm.Gaussian(cov=1, noise_var=1),
        blm.Gaussian(cov=[1, 1, np.inf], noise_var=1, include_intercept=True),
        blm.NormalInverseGamma(cov=1, include_intercept=True),
    ],
    ids=repr,
)
def test_prior_predictive_refuses_flat_parts(prior):
    with pytest.raises(ValueError, match="flat"):
        blm.prior_predictive(rows(6, 2)[0], prior)
