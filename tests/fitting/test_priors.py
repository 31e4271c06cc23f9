"""Every way to state a conjugate prior."""

from functools import partial

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_posterior
from scipy import linalg, stats

import blm

MEAN = np.array([0.5, -1.0, 0.25, 2.0])
LAG = np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
DENSE = 0.8 * 0.6**LAG
LOW_RANK = np.array([[1.0, 0.0], [2.0, 1.0], [0.0, -1.0], [1.0, 1.0]]) / 3
UNITS = np.array([1e-9, 1e-3, 1.0, 1e7])
DIAGONAL = np.array([0.1, 2.0, 30.0, 0.5])
BY_NAME = {"x2": 30.0, "x0": 0.1, "x3": 0.5, "x1": 2.0}

COVARIANCES = {
    "number": 0.3,
    "vector": DIAGONAL,
    "dense": DENSE,
    "zero": 0.0,
    "zero-entry": np.array([1.0, 0.0, 2.0, 0.0]),
    "rank-1": np.ones((4, 4)),
    "rank-2": LOW_RANK @ LOW_RANK.T,
    "sum-fixed": np.eye(4) - 0.25,
    "nearly-singular": np.exp(-((LAG / 100) ** 2)),
    "badly-scaled": DENSE * np.outer(UNITS, UNITS),
    "tight": 1e-20,
    "diffuse": 1e20,
    "infinite": np.inf,
    "infinite-entry": np.array([1.0, np.inf, 0.0, 0.2]),
    "infinite-in-matrix": linalg.block_diag(DENSE[:2, :2], np.inf, 0.5),
}
PRECISIONS = {
    "number": (4.0, 0.25),
    "vector": (1 / DIAGONAL, DIAGONAL),
    "dense": (np.linalg.inv(DENSE), DENSE),
    "badly-scaled": (np.linalg.inv(DENSE) / np.outer(UNITS, UNITS), COVARIANCES["badly-scaled"]),
    "zero": (0.0, np.inf),
    "zero-entry": ([1.0, 0.0, 2.0, 5.0], [1.0, np.inf, 0.5, 0.2]),
    "zero-in-matrix": (
        linalg.block_diag(np.linalg.inv(DENSE[:2, :2]), 0.0, 2.0),
        COVARIANCES["infinite-in-matrix"],
    ),
    "mapping": (BY_NAME, 1 / DIAGONAL),
}


@pytest.fixture(params=["known", "unknown", "jeffreys"])
def family(request):
    """A prior class and its oracle, each with the part about σ² filled in."""
    prior, noise = {
        "known": (blm.Gaussian, {"noise_var": 0.6}),
        "unknown": (blm.NormalInverseGamma, {"nu": 4.0, "s": 3.0}),
        "jeffreys": (blm.NormalInverseGamma, {}),
    }[request.param]
    return partial(prior, **noise), partial(oracle.conjugate, **noise)


@pytest.mark.parametrize("cov", COVARIANCES.values(), ids=COVARIANCES)
def test_covariance(data, family, intercept, cov):
    prior, exact = family
    post = blm.fit(*data, prior(mean=MEAN, cov=cov), intercept=intercept)
    expected = exact(*data, mean=MEAN, cov=cov, intercept=intercept)
    assert_posterior(post, expected)
    oracle.assert_distribution(post.predict(data[0]), expected.predict(data[0]))


@pytest.mark.parametrize(("precision", "cov"), PRECISIONS.values(), ids=PRECISIONS)
def test_precision(data, family, precision, cov):
    prior, exact = family
    post = blm.fit(*data, prior(mean=0.5, precision=precision))
    assert_posterior(post, exact(*data, mean=0.5, cov=cov))


def test_covariance_by_column_name(data, family):
    prior, exact = family
    assert_posterior(blm.fit(*data, prior(cov=BY_NAME)), exact(*data, cov=DIAGONAL))


@pytest.mark.parametrize("cov", COVARIANCES.values(), ids=COVARIANCES)
def test_prior_that_covers_the_intercept(family, cov):
    prior, exact = family
    X, y = oracle.make_data(30, 3)
    options = {"mean": MEAN, "cov": cov, "include_intercept": True}
    post, expected = blm.fit(X, y, prior(**options)), exact(X, y, **options)
    assert_posterior(post, expected)
    oracle.assert_distribution(post.predict(X), expected.predict(X))


@pytest.mark.parametrize("cov", [DENSE, COVARIANCES["rank-2"]], ids=["dense", "singular"])
def test_evidence_is_the_density_of_y(data, rng, cov):
    X, y = data
    weights = rng.uniform(0.5, 2, len(y))
    noise, signal = np.diag(1 / weights), X @ cov @ X.T
    fit = partial(blm.fit, X, y, intercept=False, weights=weights)

    density = stats.multivariate_normal(X @ MEAN, 0.6 * noise + signal)
    post = fit(blm.Gaussian(mean=MEAN, cov=cov, noise_var=0.6))
    assert_allclose(post.log_evidence, density.logpdf(y), rtol=1e-10)

    density = stats.multivariate_t(X @ MEAN, 3 / 4 * (noise + signal), df=4)
    post = fit(blm.NormalInverseGamma(mean=MEAN, cov=cov, nu=4, s=3))
    assert_allclose(post.log_evidence, density.logpdf(y), rtol=1e-10)


@pytest.mark.parametrize("noise", [{"nu": 3.0}, {"s": 2.0}])
def test_half_stated_noise_prior(data, noise):
    post = blm.fit(*data, blm.NormalInverseGamma(cov=1.0, **noise))
    assert_posterior(post, oracle.conjugate(*data, cov=1.0, **noise))


@pytest.mark.parametrize("prior", [blm.Flat(), blm.Gaussian(cov=[1, np.inf, 1, 1], noise_var=1)])
def test_flat_slopes_have_no_evidence(data, prior):
    post = blm.fit(*data, prior)
    with pytest.raises(ValueError, match=r"(?i)flat"):
        _ = post.log_evidence


def test_g_prior_shrinks_least_squares(data):
    ols = np.linalg.lstsq(oracle.design(data[0]), data[1])[0]
    assert_allclose(blm.fit(*data, blm.GPrior(3.0)).coef.mean[1:], 0.75 * ols[1:], rtol=1e-10)


def test_fitted_prior_reports_its_values(data):
    assert blm.fit(*data, blm.GPrior(), counts=np.full(40, 1.5)).prior.g == 60
    assert blm.fit(*data, blm.Ridge(2.5)).prior.penalty == 2.5


@pytest.mark.parametrize("prior", [blm.Ridge(np.inf), blm.GPrior(0.0)], ids=repr)
def test_total_shrinkage_gives_slopes_of_exactly_zero(data, prior):
    post = blm.fit(*data, prior)
    assert_array_equal(post.coef.mean[1:], 0)
    assert_posterior(post, oracle.conjugate(*data, cov=0.0))


@pytest.mark.parametrize("constant", [0.0, 0.1, 1e9 / 7])
def test_ridge_gives_a_constant_column_unit_scale(data, weighting, constant):
    X, y = data
    X[:, 2] = 0
    expected = oracle.ridge(X, y, 2.5, **weighting)
    X[:, 2] = constant
    post = blm.fit(X, y, blm.Ridge(2.5), **weighting)
    assert_allclose(post.coef.mean[1:], expected.mean[1:], atol=1e-9)
    assert_allclose(post.coef.scale[1:], expected.scale[1:], rtol=1e-9)


def test_priors_are_immutable_values(data):
    cov = DIAGONAL.copy()
    prior = blm.Gaussian(cov=cov, noise_var=0.5)
    cov[:] = 1
    with pytest.raises(AttributeError):
        prior.noise_var = 2.0
    assert prior == blm.Gaussian(cov=DIAGONAL, noise_var=0.5)
    assert prior != blm.Gaussian(cov=cov, noise_var=0.5)
    assert_posterior(blm.fit(*data, prior), oracle.conjugate(*data, cov=DIAGONAL, noise_var=0.5))


@pytest.mark.parametrize(
    ("prior", "value"),
    [
        (blm.Flat(), "()"),
        (blm.Gaussian(cov=2.5, noise_var=1), "cov=2.5"),
        (blm.NormalInverseGamma(precision=2.5), "precision=2.5"),
        (blm.GPrior(2.5), "2.5"),
        (blm.Ridge(2.5), "2.5"),
    ],
)
def test_repr_reads_like_the_call(prior, value):
    assert repr(prior).startswith(type(prior).__name__ + "(")
    assert value in repr(prior)


def test_a_named_g_differs_from_a_number():
    assert blm.GPrior("n") != blm.GPrior(5) != blm.GPrior("eb")
