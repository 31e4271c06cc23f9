"""`shrinkage`, against the dense smoother."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from checked import WIDE_PRIORS, P, cross_products, each_intercept, each_prior, literal, rows
from numpy.testing import assert_allclose

import blm


def smoother(post, X, y, w):
    """BₙXᵀX over the slopes."""
    fixed = blm.fit(X, y, literal(post, X, w), weights=w, intercept=post.intercept)
    slopes = slice(int(post.intercept), None)
    unit = fixed.coef.cov[slopes, slopes] / fixed.noise_var.mean
    return unit @ cross_products(X, w, post.intercept)


def check_shrinkage(post, matrix):
    directions, factors, effective = post.shrinkage()
    expected = np.sort(np.linalg.eigvals(matrix).real)[::-1]
    assert_allclose(factors, expected[: len(factors)], atol=1e-9)
    assert_allclose(directions @ matrix.T, factors[:, None] * directions, atol=1e-9)
    assert_allclose(np.linalg.norm(directions[factors > 0], axis=1), 1)
    assert effective == pytest.approx(np.trace(matrix))


@each_prior
@each_intercept
def test_shrinkage_is_the_spectrum_of_the_smoother(prior, intercept):
    X, y, w = rows()
    post = blm.fit(X, y, prior, weights=w, intercept=intercept)
    check_shrinkage(post, smoother(post, X, y, w))
    assert np.linalg.matrix_rank(post.shrinkage().directions) == P


@pytest.mark.parametrize("prior", WIDE_PRIORS, ids=repr)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@each_intercept
def test_shrinkage_of_wide_data(prior, form, intercept):
    X, y, w = rows(12, 300)
    post = blm.fit(form(X), y, prior, weights=w, intercept=intercept)
    assert post.shrinkage().directions.shape == (12, 300)
    check_shrinkage(post, smoother(post, X, y, w))


def test_shrinkage_of_a_batch_is_that_of_each_model():
    X, y, _ = rows(41)
    with pytest.warns(UserWarning, match="no proper posterior"):
        post = blm.fit(X, y, blm.Ridge(), groups=np.arange(41) // 20)
    factors = post.shrinkage().factors
    assert_allclose(factors[1], blm.fit(X[20:40], y[20:40], blm.Ridge()).shrinkage().factors)
    assert np.isnan(factors[2]).all()


@pytest.mark.filterwarnings("ignore::blm.errors.ImproperPosteriorWarning")
@each_prior
@each_intercept
def test_shrinkage_of_groups_under_any_prior(prior, intercept):
    X, y, w = rows(43)
    intercept |= getattr(prior, "include_intercept", False)
    post = blm.fit(X, y, prior, weights=w, groups=np.arange(43)[::-1] // 20, intercept=intercept)
    directions, factors, _ = post.shrinkage()
    assert np.isnan(factors[~post.ok]).all()
    for i in np.flatnonzero(post.ok):
        alone = post[i].shrinkage()
        assert_allclose(factors[i], alone.factors, atol=1e-12)
        distinct = (np.abs(factors[i] - factors[i, :, None]) < 1e-4).sum(axis=1) == 1
        assert_allclose(directions[i, distinct], alone.directions[distinct], atol=1e-7)
