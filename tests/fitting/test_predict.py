"""Predictive distributions."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from oracle import assert_distribution

import blm


@pytest.fixture
def X_new(rng):
    return rng.normal(0, 4, (11, 4))


def test_matches_dense_formulas(data, model, intercept, weighting, X_new):
    post = blm.fit(*data, model.prior, intercept=intercept, **weighting)
    exact = model.exact(*data, intercept=intercept, **weighting)
    assert_distribution(post.predict(X_new), exact.predict(X_new))
    assert_distribution(post.predict(X_new, noise=False), exact.predict(X_new, noise=False))


def test_noise_and_parameter_uncertainty_come_apart(data, model, X_new, rng):
    weights = rng.uniform(0.1, 5, len(X_new))
    new = blm.fit(*data, model.prior).predict(X_new, weights=weights)
    exact, D = model.exact(*data), oracle.design(X_new)
    noise, of_mean = exact.expected_noise_var / weights, D @ exact.cov @ D.T
    assert_distribution(new, exact.predict(X_new, weights=weights))
    assert_allclose(new.noise_var, noise, rtol=1e-9)
    assert_allclose(new.mean_var, np.diag(of_mean), rtol=1e-9)
    assert_allclose(new.var, new.noise_var + new.mean_var, rtol=1e-13)
    assert_allclose(new.cov, of_mean + np.diag(noise), rtol=1e-9, atol=1e-12)


def test_mean_response_has_no_noise(data, model, X_new):
    new = blm.fit(*data, model.prior).predict(X_new, noise=False)
    assert_allclose(new.noise_var, 0)
    assert_allclose(new.mean_var, new.var, rtol=1e-13)


def test_a_vector_is_one_row_and_gives_scalars(data, model, X_new):
    new = blm.fit(*data, model.prior).predict(X_new[0])
    values = [new.mean, new.std, new.var, new.noise_var, new.mean_var, *new.interval()]
    assert all(isinstance(value, float) for value in values)
    assert_allclose(new.interval(), np.ravel(model.exact(*data).predict(X_new[:1]).interval(0.95)))


@pytest.mark.parametrize("m", [1, 5])
def test_a_vector_is_a_column_when_there_is_one_slope(m):
    X, y = oracle.make_data(20, 1)
    assert_distribution(blm.fit(X, y).predict(X[:m, 0]), oracle.conjugate(X, y).predict(X[:m]))


def test_no_rows_give_no_results(data):
    new = blm.fit(*data).predict(np.empty((0, 4)))
    assert new.mean.shape == new.std.shape == (0,)


@pytest.mark.parametrize("marker", ["nan", "mask"])
def test_a_row_with_a_missing_value_gives_nan(data, model, X_new, marker):
    expected = model.exact(*data).predict(X_new)
    X_new = np.ma.array(X_new)
    X_new[3, 2] = np.ma.masked
    new = blm.fit(*data, model.prior).predict(X_new if marker == "mask" else X_new.filled(np.nan))
    gap = np.where(np.arange(len(X_new)) == 3, np.nan, 0)
    assert_allclose(new.mean, expected.mean() + gap, rtol=1e-9)
    assert_allclose(new.std, expected.std() + gap, rtol=1e-9)


def test_later_changes_to_the_rows_do_not_reach_the_marginals(data, X_new):
    new, expected = blm.fit(*data).predict(X_new), oracle.conjugate(*data).predict(X_new)
    X_new[:] = 0
    assert_distribution(new, expected)


def test_draws_of_the_mean_lie_on_one_plane(data, X_new):
    draws = blm.fit(*data).predict(X_new, noise=False).sample(50, rng=0)
    D = oracle.design(X_new)
    assert_allclose(D @ np.linalg.lstsq(D, draws.T)[0], draws.T, atol=1e-11)


def test_each_draw_has_its_own_noise_variance():
    X, y = oracle.make_data(8, 2)
    draws = blm.fit(X, y).predict(np.zeros((2000, 2))).sample(600, rng=0)
    exact = oracle.conjugate(X, y)
    precision = exact.s2 / draws.var(axis=1)  # chi-squared over its degrees of freedom
    assert_allclose([precision.mean(), precision.std()], [1, np.sqrt(2 / exact.df)], rtol=0.12)
