"""Row i of `rolling` is the fit that ends with row i."""

import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_within
from scipy import stats
from statsmodels.regression.rolling import RollingOLS

import blm

MEMORIES = [{}, {"forget": 0.95}, {"window": 15}, {"forget": 0.98, "window": 15}]
memories = pytest.mark.parametrize("memory", MEMORIES, ids=str)


def readings(r):
    return r.ok, r.coef.mean, r.coef.std, r.coef.cov, r.forecast.mean, r.forecast.quantile(0.9)


def assert_same(actual, desired, rtol=1e-8):
    for left, right in zip(actual, desired, strict=True):
        assert_allclose(left, right, rtol=rtol, strict=True)


@memories
def test_rows_are_refits(data, model, intercept, memory):
    X, y = data
    w = np.resize([2.0, 1.0, 0.5, 1.0, 3.0, 1.0, 0.0], 40)
    r = blm.rolling(X, y, model.prior, intercept=intercept, weights=w, **memory)
    for n in (14, 16, 23, 31, 39):
        counts = oracle.aged_counts(n, **memory)
        exact = model.exact(X[:n], y[:n], intercept=intercept, weights=w[:n], counts=counts)
        std = np.sqrt(np.diag(exact.cov))
        assert_within(r.coef.mean[n - 1], exact.mean, np.abs(exact.mean) + std)
        assert_within(r.coef.std[n - 1], std, std)
        assert_within(r.coef.cov[n - 1], exact.cov, np.outer(std, std))
        forecast = exact.predict(X[n : n + 1], weights=w[n])
        assert_allclose(r.forecast.logpdf(y)[n], forecast.logpdf(y[n])[0], rtol=1e-8)


@pytest.mark.parametrize("p", [31, 32, 33, 70])
def test_standard_errors_of_many_columns(p, intercept):
    X, y = oracle.make_data(150, p)
    last = blm.rolling(X, y, window=120, intercept=intercept).coef.std[-1]
    exact = oracle.conjugate(X[30:], y[30:], intercept=intercept)
    assert_allclose(last, np.sqrt(np.diag(exact.cov)), rtol=1e-8)


def test_against_statsmodels():
    X, y = oracle.make_data(500, 3)
    y[[40, 41, 300]] = X[77, 1] = np.nan
    theirs = RollingOLS(y, oracle.design(X), window=30, expanding=True, min_nobs=10).fit()
    ours = blm.rolling(X, y, window=30, min_rows=10, missing="drop")
    assert_allclose(ours.coef.mean, theirs.params, rtol=1e-7)
    assert_allclose(ours.coef.scale, theirs.bse, rtol=1e-7)
    assert_array_equal(ours.ok, np.arange(500) >= 9)
    assert_array_equal(np.isnan(ours.forecast.mean), (np.arange(500) < 10) | np.isnan(X[:, 1]))


@memories
def test_forecasts_are_those_of_a_stream(data, model, memory):
    forecast = blm.rolling(*data, model.prior, **memory).forecast
    run = blm.Stream(4, model.prior, **memory).run(*data)
    assert_same([forecast.mean, forecast.std], [run.mean, run.std])


def test_a_proper_prior_forecasts_the_first_row(data):
    prior = {"cov": 1.0, "nu": 3.0, "s": 2.0, "include_intercept": True}
    r = blm.rolling(*data, blm.NormalInverseGamma(**prior))
    assert r.ok.all()
    evidence = oracle.conjugate(*data, **prior).log_evidence
    assert_allclose(r.forecast.logpdf(data[1]).sum(), evidence, rtol=1e-10)


def test_improper_rows_are_flagged_and_recover(data):
    X, y = data
    X[12:28, 1] = 0.3
    with pytest.warns(RuntimeWarning, match=r"first at row 21.*'x1'"):
        r, row = blm.rolling(X, y, window=10), np.arange(40)
    assert_array_equal(r.ok, (row >= 5) & ((row < 21) | (row >= 28)))
    assert_array_equal(np.isfinite(r.coef.scale).all(axis=1), r.ok)
    assert np.isnan(r.coef.mean[~r.ok]).all()
    assert_array_equal(np.isfinite(r.forecast.mean), (row > 5) & (row != 28))
    assert_allclose(r.coef.mean[28], oracle.conjugate(X[19:29], y[19:29]).mean, rtol=1e-9)


def test_never_proper_warns(data):
    with pytest.warns(Warning, match="proper"):
        r = blm.rolling(*data, window=4)
    assert not r.ok.any()
    assert np.isnan(r.coef.mean).all()


def test_min_rows_counts_the_rows_held_and_not_dropped(data):
    w = np.ones(40)
    w[[3, 25]] = 0
    r = blm.rolling(*data, window=10, min_rows=10, forget=0.99, weights=3 * w)
    assert_array_equal(r.ok, np.convolve(w, np.ones(10))[:40] == 10)


@memories
def test_groups_roll_separately(model, memory, rng):
    X, y = oracle.make_data(90, 4)
    labels, w = rng.choice(["pear", "fig", "apple"], 90), rng.uniform(0.5, 2, 90)
    labels[50] = "lone"
    together = readings(blm.rolling(X, y, model.prior, groups=labels, weights=w, **memory))
    for label in ("pear", "fig", "apple"):
        own = labels == label
        alone = blm.rolling(X[own], y[own], model.prior, weights=w[own], **memory)
        assert_same([values[own] for values in together], readings(alone))


@memories
@pytest.mark.parametrize("holes", [False, True], ids=["complete", "missing"])
def test_responses_roll_separately(data, model, memory, holes, rng):
    X, Y = data[0], data[1][:, None] + rng.normal(size=(40, 3))
    if holes:
        Y[[8, 20], 0] = Y[30, 2] = X[25, 0] = np.nan
    r = blm.rolling(X, Y, model.prior, missing="drop", **memory)
    assert (r.coef.mean.shape, r.forecast.mean.shape) == ((40, 3, 5), (40, 3))
    for j in range(3):
        alone = blm.rolling(X, Y[:, j], model.prior, missing="drop", **memory)
        assert_same([values[:, j] for values in readings(r)], readings(alone))


def test_bad_values_name_their_row(data):
    X, y = data
    X[23, 1] = np.nan
    with pytest.raises(ValueError, match="row 23"):
        blm.rolling(X, y, window=10)
    y[31] = np.inf
    with pytest.raises(ValueError, match="row 31"):
        blm.rolling(X, y, window=10, missing="drop")


def test_draws_of_a_row_follow_its_posterior(data, model):
    X, y = data
    r = blm.rolling(X, y, model.prior, window=12)
    coef, forecast = r.coef.sample(2000, rng=0), r.forecast.sample(2000, rng=0)
    assert (coef.shape, forecast.shape) == ((2000, 40, 5), (2000, 40))
    assert np.isnan(coef[:, ~r.ok]).all()
    exact = model.exact(X[19:31], y[19:31])
    assert stats.kstest(coef[:, 30].sum(axis=1), exact.contrast(np.ones(5)).cdf).pvalue > 1e-4
    assert stats.kstest(forecast[:, 31], exact.predict(X[31:32]).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    "memory", [{}, {"forget": 0.99}, {"window": 100}, {"window": 70_000}], ids=str
)
def test_long_input_on_many_threads(memory):
    X, y = oracle.make_data(150_001, 8)
    one, many = (blm.rolling(X, y, workers=workers, **memory) for workers in (1, 3))
    assert_array_equal(one.ok, np.arange(len(y)) >= 9)
    assert_array_equal(many.coef.mean, one.coef.mean)
    assert_array_equal(many.coef.scale, one.coef.scale)
    run = blm.Stream(8, **memory).run(X, y)  # in one piece, so that a bad seam would show
    assert_allclose(many.forecast.mean, run.mean, rtol=0, atol=1e-8)
    assert_allclose(many.forecast.scale, run.scale, rtol=1e-8)
    exact = oracle.conjugate(X, y, counts=oracle.aged_counts(len(y), **memory))
    assert_allclose(many.coef.mean[-1], exact.mean, rtol=1e-9)
    assert_allclose(many.coef.scale[-1], exact.scale, rtol=1e-9)


def test_results_do_not_follow_later_changes_to_the_input(data, rng):
    X, y = data
    w, groups = rng.uniform(0.5, 2, 40), np.arange(40) % 2
    expected = readings(blm.rolling(X, y, window=12, weights=w, groups=groups))
    r = blm.rolling(X, y, window=12, weights=w, groups=groups)
    for array in (X, y, w, groups):
        array[:] = 1
    assert_same(readings(r), expected, rtol=0)


def test_results_pickle():
    X, y = oracle.make_data(40, 2)
    result = blm.rolling(X, y, window=10)
    assert_allclose(pickle.loads(pickle.dumps(result)).forecast.std, result.forecast.std)
    assert_allclose(pickle.loads(pickle.dumps(result.coef)).std, result.coef.std)


def test_collinear_columns_give_a_warning():
    x = np.arange(30.0)
    with pytest.warns(RuntimeWarning, match="no row has a proper posterior"):
        assert not blm.rolling(np.c_[x, x], np.cos(x), window=10).ok.any()
