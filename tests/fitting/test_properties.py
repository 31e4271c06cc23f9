"""Identities that hold for any data."""

import numpy as np
import oracle
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import assert_same_posterior

import blm

seeds = st.integers(0, 2**32 - 1)
magnitudes = st.floats(-6, 6).map(lambda exponent: 10.0**exponent)
moderate = st.floats(0.01, 100)
unit_free_priors = st.one_of(
    st.just(blm.Flat()), st.builds(blm.Ridge, moderate), st.builds(blm.GPrior, moderate)
)
priors = st.one_of(
    unit_free_priors,
    st.builds(blm.Gaussian, cov=moderate, noise_var=moderate, include_intercept=st.booleans()),
    st.builds(blm.NormalInverseGamma, mean=st.floats(-3, 3), cov=moderate, nu=moderate, s=moderate),
)


@st.composite
def problems(draw):
    p = draw(st.integers(1, 12))
    return oracle.make_data(draw(st.integers(p + 8, 150)), p, draw(seeds))


@given(problems(), priors, seeds)
def test_order_and_sharding_do_not_matter(problem, prior, seed):
    X, y = problem
    rng = np.random.default_rng(seed)
    shards = np.split(rng.permutation(len(y)), np.sort(rng.integers(0, len(y), 3)))
    stream = blm.Stream(X.shape[1], prior)
    for rows in shards:
        stream.update(X[rows], y[rows])
    stats = blm.SufficientStats.from_batches((X[rows], y[rows]) for rows in shards)
    assert_same_posterior(stream.posterior, blm.fit(X, y, prior))
    assert_same_posterior(blm.fit(stats, prior=prior), blm.fit(X, y, prior))


@given(problems(), st.integers(1, 8), moderate)
def test_a_posterior_serves_as_the_next_prior(problem, cut, variance):
    X, y = problem
    known = {"noise_var": 0.5, "include_intercept": True}
    prior = blm.Gaussian(cov=variance, **known)
    first, whole = blm.fit(X[:cut], y[:cut], prior), blm.fit(X, y, prior)
    prior = blm.Gaussian(mean=first.coef.mean, cov=first.coef.cov, **known)
    second = blm.fit(X[cut:], y[cut:], prior)
    assert_allclose(second.coef.interval(), whole.coef.interval(), rtol=1e-8, atol=1e-9)
    assert_allclose(first.log_evidence + second.log_evidence, whole.log_evidence, rtol=1e-9)


@given(problems(), unit_free_priors, seeds, magnitudes)
def test_predictions_follow_a_change_of_units(problem, prior, seed, unit):
    X, y = problem
    rng = np.random.default_rng(seed)
    moved = (X + rng.uniform(-1e3, 1e3, X.shape[1])) * 10 ** rng.uniform(-8, 8, X.shape[1])
    before = blm.fit(X, y, prior).predict(X)
    after = blm.fit(moved, unit * (y + 100), prior).predict(moved)
    assert_allclose(after.mean, unit * (before.mean + 100), rtol=1e-9)
    assert_allclose(after.std, unit * before.std, rtol=1e-9)


@given(problems(), unit_free_priors, seeds, magnitudes)
def test_units_of_the_weights_do_not_move_the_coefficients(problem, prior, seed, unit):
    weights = np.random.default_rng(seed).uniform(0.1, 5, len(problem[1]))
    before = blm.fit(*problem, prior, weights=weights)
    after = blm.fit(*problem, prior, weights=unit * weights)
    assert_allclose(after.coef.interval(), before.coef.interval(), rtol=1e-8, atol=1e-10)
    assert_allclose(after.noise_var.mean, unit * before.noise_var.mean, rtol=1e-9)


@given(problems())
def test_an_intercept_is_a_flat_column_of_ones(problem):
    X, y = problem
    assert_same_posterior(blm.fit(oracle.design(X), y, intercept=False), blm.fit(X, y))


@given(problems(), moderate)
def test_more_rows_never_add_variance_when_the_noise_is_known(problem, variance):
    X, y = problem
    few = blm.fit(X[:4], y[:4], blm.Gaussian(cov=variance, noise_var=1.0))
    gain = few.coef.cov - few.update(X[4:], y[4:]).coef.cov
    assert np.linalg.eigvalsh(gain).min() >= -1e-12 * few.coef.var.max()
