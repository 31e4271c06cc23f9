"""Rows and priors for the tests of model checks, and each prior written out by hand."""

import numpy as np
import pytest

import blm

P = 4
ROOT = np.random.default_rng(0).normal(size=(P, P))
MEAN = np.array([0.5, 0.0, -1.0, 2.0])
PRIORS = [
    blm.Flat(),
    blm.Ridge(),
    blm.Ridge(3.0),
    blm.Ridge(tune="evidence", standardize=False),
    blm.ARD(),
    blm.GPrior(),
    blm.GPrior("eb"),
    blm.GPrior("hyper-g", mean=MEAN, nu=3, s=2),
    blm.Gaussian(mean=MEAN, cov=ROOT @ ROOT.T, noise_var=0.7),
    blm.Gaussian(cov=2.0, noise_var=0.7, include_intercept=True),
    blm.NormalInverseGamma(mean=MEAN, cov=ROOT[:, :2] @ ROOT[:, :2].T, nu=2, s=1),
    blm.NormalInverseGamma(cov=[np.inf, 0.0, 1.0, 2.0]),
]
each_prior = pytest.mark.parametrize("prior", PRIORS, ids=repr)
each_intercept = pytest.mark.parametrize("intercept", [True, False])


def rows(n=25, p=P, seed=1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p) + 1
    return X, 1 + X[:, 0] - 2 * X[:, 1] + rng.normal(size=n), rng.uniform(0.5, 2, n)


def cross_products(X, w, intercept):
    X = X - intercept * np.average(X, axis=0, weights=w)
    return X.T @ (w[:, None] * X)


def literal(post, X, w, scale=1.0):
    """The prior of a fit, written out by hand as a covariance, times scale²."""
    prior, products = post.prior, cross_products(X, w, post.intercept)
    variances = np.diag(products) / len(X)
    match prior:
        case blm.Ridge():
            cov = 1 / (prior.penalty * variances**prior.standardize)
        case blm.ARD():
            cov = 1 / (prior.precision * variances)
        case blm.GPrior():
            cov = scale**2 * prior.g * np.linalg.inv(products)
            return blm.NormalInverseGamma(mean=prior.mean, cov=cov, nu=prior.nu, s=prior.s)
        case blm.Flat():
            return prior
        case _:
            return type(prior)(**prior.arguments() | {"cov": prior.cov * scale**2})
    return blm.NormalInverseGamma(cov=cov * scale**2)


WIDE_PRIORS = [
    blm.Ridge(),
    blm.ARD(),
    blm.Gaussian(mean=0.1, cov=0.01, noise_var=0.5, include_intercept=True),
    blm.NormalInverseGamma(cov=np.r_[np.inf, np.full(299, 0.01)]),
]
