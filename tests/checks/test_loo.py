"""`loo`, against refits."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from checked import PRIORS, WIDE_PRIORS, P, each_intercept, each_prior, literal, rows
from numpy.testing import assert_allclose

import blm


def check_loo(post, X, y, w, form=np.asarray, which=None, rtol=1e-7):
    loo, prior = post.loo(form(X), y, weights=w), literal(post, X, w)
    for i in which or range(len(y)):
        rest = np.arange(len(y)) != i
        refit = blm.fit(X[rest], y[rest], prior, weights=w[rest], intercept=post.intercept)
        expected = refit.predict(X[[i]], weights=w[i])
        assert type(loo) is type(expected)
        assert_allclose(np.array(loo.interval())[:, [i]], expected.interval(), rtol=rtol)
        assert_allclose(loo.mean_var[i], expected.mean_var, rtol=rtol)


@each_prior
@each_intercept
def test_loo_equals_refits(prior, intercept):
    X, y, w = rows()
    check_loo(blm.fit(X, y, prior, weights=w, intercept=intercept), X, y, w)


@pytest.mark.parametrize("prior", [*WIDE_PRIORS, blm.Ridge(1e-6)], ids=repr)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_loo_of_wide_data(prior, form):
    X, y, w = rows(12, 300)
    post = blm.fit(form(X), y, prior, weights=w)
    check_loo(post, X, y, w, form)
    post.diagnose(form(X), y, weights=w)
    assert "triangles" not in vars(post.stats.form)


@pytest.mark.parametrize("prior", [PRIORS[i] for i in (0, 2, 5, 8, 10)], ids=repr)
def test_loo_of_an_outlier_that_carries_the_residual_sum(prior):
    X, y, w = rows()
    y[3] = 1e13
    check_loo(blm.fit(X, y, prior, weights=w), X, y, w, which=[3])


@pytest.mark.parametrize("prior", [PRIORS[0], PRIORS[8], PRIORS[11]], ids=repr)
def test_loo_with_leverage_near_one(prior):
    X, y, w = rows()
    X[3, 0] = 1e9
    check_loo(blm.fit(X, y, prior, weights=w), X, y, w)


def test_loo_of_a_row_that_the_fit_cannot_spare():
    X, y, _ = rows()
    X[:, 2] = np.arange(25) == 7
    with pytest.warns(UserWarning, match=r"1 row .* y\[7\]"):
        mean = blm.fit(X, y).loo(X, y).mean
    assert np.flatnonzero(np.isnan(mean)).tolist() == [7]


def test_loo_takes_one_count_and_skips_missing_rows():
    X, y, _ = rows()
    counts = np.arange(25) % 3 + 1
    y[4] = np.nan
    loo = blm.fit(X, y, counts=counts, missing="drop").loo(X, y, counts=counts)
    X, y = X.repeat(counts, axis=0), y.repeat(counts)
    assert_allclose(loo.std.repeat(counts), blm.fit(X, y, missing="drop").loo(X, y).std)
    assert np.flatnonzero(np.isnan(loo.mean)).tolist() == [4]


@each_prior
def test_loo_of_batches(prior):
    X, y, w = rows(24)
    y[13] *= 1e6  # so that one model needs a refit
    Y, groups = np.c_[y, y**2], np.arange(24) % 2

    def alone(X, y, w):
        return blm.fit(X, y, prior, weights=w).loo(X, y, weights=w).std

    assert_allclose(alone(X, Y, w)[:, 1], alone(X, y**2, w))
    stacked = alone(X.reshape(2, 12, P), y.reshape(2, 12), w.reshape(2, 12))
    assert_allclose(stacked[1], alone(X[12:], y[12:], w[12:]))
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y, w=w, g=groups)
    post = blm.fit(frame, "y", prior, weights="w", groups="g")
    grouped = post.loo(frame[frame.columns[::-1]], "y", weights="w").std
    assert_allclose(grouped[1::2], alone(X[1::2], y[1::2], w[1::2]))


def test_loo_of_groups_skips_unlabelled_rows_and_improper_models():
    X, y, _ = rows(30)
    groups = np.r_[np.nan, np.zeros(27), 1, 1]
    with pytest.warns(blm.errors.ImproperPosteriorWarning):
        post = blm.fit(X, y, groups=groups, missing="drop")
    alone = blm.fit(X[1:28], y[1:28]).loo(X[1:28], y[1:28])
    assert_allclose(post.loo(X, y, groups=groups).std, np.r_[np.nan, alone.std, np.nan, np.nan])


def test_loo_refuses_other_rows():
    X, y, w = rows()
    post = blm.fit(X, y, weights=w)
    with pytest.raises(ValueError, match="weights differ"):
        post.loo(X, y)
    with pytest.raises(ValueError, match=r"rows differ \(25 and 24\)"):
        post.loo(X[1:], y[1:], weights=w[1:])
    with pytest.raises(ValueError, match="values of X differ"):
        post.loo(X[:, ::-1], y, weights=w)
    with pytest.raises(ValueError, match="paired differently"):
        blm.fit(X, y).loo(X, y[::-1])
