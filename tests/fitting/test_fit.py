"""`fit` and the posterior that it returns."""

import contextlib
import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_posterior, assert_same_posterior

import blm


def test_matches_dense_formulas(data, model, intercept, weighting):
    post = blm.fit(*data, model.prior, intercept=intercept, **weighting)
    assert_posterior(post, model.exact(*data, intercept=intercept, **weighting))


def test_default_is_a_flat_prior_with_an_intercept(data):
    assert_posterior(blm.fit(*data), oracle.conjugate(*data))


def test_names(data):
    assert list(blm.fit(*data).names) == ["Intercept", "x0", "x1", "x2", "x3"]
    assert list(blm.fit(*data, intercept=False).names) == ["x0", "x1", "x2", "x3"]


def test_lists_and_a_single_column(data):
    X, y = data
    assert_posterior(blm.fit(X.tolist(), y.tolist()), oracle.conjugate(X, y))
    assert_posterior(blm.fit(X[:, 0], y), oracle.conjugate(X[:, :1], y))


def test_counts_repeat_rows(data, model, rng):
    X, y = data
    counts = rng.integers(0, 4, len(y))
    repeated = blm.fit(X.repeat(counts, axis=0), y.repeat(counts), model.prior)
    assert_same_posterior(blm.fit(X, y, model.prior, counts=counts), repeated)


@pytest.mark.parametrize("option", ["weights", "counts"])
@pytest.mark.parametrize("dropped", [[0], [7, 39], list(range(25))], ids=["first", "some", "most"])
def test_dropped_rows_leave_no_trace(data, option, dropped):
    X, y = data
    kept = ~np.isin(np.arange(len(y)), dropped)
    X[dropped] = y[dropped] = 1e30
    assert_posterior(blm.fit(X, y, **{option: kept * 1.0}), oracle.conjugate(X[kept], y[kept]))


@pytest.mark.parametrize("marker", ["nan", "mask"])
def test_missing_rows_are_dropped_on_request(data, weighting, marker):
    X, y = data
    holes = np.zeros((40, 5), bool)
    holes[[0, 11, 11, 30], [1, 0, 3, 4]] = True
    kept = ~holes.any(axis=1)
    table = np.ma.array(np.column_stack([X, y]), mask=holes)
    if marker == "nan":
        table = table.filled(np.nan)
    post = blm.fit(table[:, :4], table[:, 4], missing="drop", **weighting)
    options = {name: value[kept] for name, value in weighting.items()}
    assert_posterior(post, oracle.conjugate(X[kept], y[kept], **options))


def test_summary_counts_the_missing_rows():
    X, y = oracle.make_data(200, 2)
    y[:137] = np.nan
    assert "137" in str(blm.fit(X, y, missing="drop").summary())


@pytest.mark.parametrize("n", [1, 2, 6, 7])
def test_proper_prior_needs_fewer_rows_than_columns(n, intercept):
    X, y = oracle.make_data(n, 7)
    prior = {"cov": 2.0, "nu": 4.0, "s": 1.0}
    post = blm.fit(X, y, blm.NormalInverseGamma(**prior), intercept=intercept)
    assert_posterior(post, oracle.conjugate(X, y, intercept=intercept, **prior))


def test_exact_fit_has_intervals_of_no_width(data):
    X, _ = data
    coef = np.array([1.0, 2.0, -3.0, 0.5, 4.0])
    post = blm.fit(X, oracle.design(X) @ coef)
    assert_allclose(post.coef.interval(), [coef, coef], rtol=1e-12)


def test_constant_response(data):
    post = blm.fit(data[0], np.full(40, 3.0))
    assert_allclose(post.coef.interval(), [[3, 0, 0, 0, 0]] * 2, atol=1e-13)
    assert_allclose(post.predict(data[0]).interval(), 3.0, rtol=1e-13)


def test_update_equals_one_fit(data, model, intercept, weighting):
    X, y = data
    old = {name: value[:25] for name, value in weighting.items()}
    new = {name: value[25:] for name, value in weighting.items()}
    before = blm.fit(X[:25], y[:25], model.prior, intercept=intercept, **old)
    after = before.update(X[25:], y[25:], **new)
    assert_posterior(after, model.exact(X, y, intercept=intercept, **weighting))
    assert_posterior(before, model.exact(X[:25], y[:25], intercept=intercept, **old))


def test_contrast(data, model, rng):
    post, exact = blm.fit(*data, model.prior), model.exact(*data)
    L = rng.normal(size=(7, 5))
    oracle.assert_distribution(post.contrast(L), exact.contrast(L))
    oracle.assert_distribution(post.contrast(L[0]), exact.contrast(L[0]))
    assert_allclose(post.contrast(L).cov, L @ exact.cov @ L.T, rtol=1e-9, atol=1e-12)


def test_posterior_does_not_share_the_input(data, model):
    X, y = data
    post, exact = blm.fit(X, y, model.prior), model.exact(X, y)
    X[:] = y[:] = 0
    assert_posterior(post, exact)


def test_posterior_is_immutable(data):
    post = blm.fit(*data)
    for name in ("coef", "n", "prior"):
        with pytest.raises(AttributeError):
            setattr(post, name, None)
    for array in (post.coef.mean, post.coef.cov, post.coef.scale):
        with contextlib.suppress(ValueError):  # a copy and a read-only array are both safe
            array[...] = 0
    oracle.assert_distribution(post.predict(data[0]), oracle.conjugate(*data).predict(data[0]))


def test_summary_names_every_term(data, model):
    post = blm.fit(*data, model.prior)
    summary = post.summary(level=0.9)
    for text in (str(summary), summary._repr_html_()):
        assert all(name in text for name in post.names)


def test_to_pandas(data):
    post = blm.fit(*data)
    expected = np.column_stack([post.coef.mean, post.coef.std, *post.coef.interval(0.8)])
    for table in (post.to_pandas(0.8), post.summary(0.8).to_pandas()):
        assert list(table.index) == list(post.names)
        assert_array_equal(table[["mean", "std", "lower", "upper"]], expected)


@pytest.mark.parametrize(("forget", "n"), [(0.9, 8_000), (0.999, 1_000_000)])
def test_counts_that_fade_to_nothing(forget, n):
    rng = np.random.default_rng(0)
    X, y, counts = rng.normal(size=(n, 2)), rng.normal(size=n), forget ** np.arange(n)[::-1]
    kept = counts > 1e-30
    expected = oracle.conjugate(X[kept], y[kept], cov=np.inf, counts=counts[kept])
    assert_allclose(blm.fit(X, y, counts=counts).coef.mean, expected.mean, rtol=1e-10)


def test_distant_rows_of_little_weight_cost_no_digits():
    x = np.logspace(16, 0, 5000)
    y, weights = 5 + 2 * x + 0.01 * x * np.cos(np.arange(5000)), x**-2
    expected = np.linalg.lstsq(np.c_[1 / x, np.ones(5000)], y / x)[0]
    stream = blm.Stream(1)
    stream.update(x, y, weights)
    halves = [blm.SufficientStats.from_data(x[i], y[i], weights[i]) for i in np.s_[:99, 99:]]
    for post in [blm.fit(x, y, weights=weights), stream.posterior, blm.fit(sum(halves))]:
        assert_allclose(post.coef.mean, expected, rtol=1e-9)


@pytest.mark.parametrize("prior", [blm.Ridge(1e-30), blm.Gaussian(cov=1e30, noise_var=1)])
def test_a_prior_lost_in_rounding_does_not_hide_collinearity(prior):
    rows = np.arange(600)
    with pytest.raises(blm.ImproperPosteriorError, match="too weak"):
        blm.fit(np.eye(3)[rows % 3], np.cos(rows), prior)


def test_distributions_pickle(data):
    post = blm.fit(*data, blm.GPrior())
    for distribution in [post.coef, post.noise_var, post.predict(data[0][:3])]:
        assert_allclose(pickle.loads(pickle.dumps(distribution)).cov, distribution.cov)
