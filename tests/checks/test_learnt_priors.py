"""Every check holds a learnt prior fixed, and refuses a fit that has no one prior."""

import numpy as np
import pytest
from checked import each_intercept, rows
from numpy.testing import assert_allclose

import blm


@pytest.mark.filterwarnings("ignore::blm.errors.ImproperPosteriorWarning")
@pytest.mark.parametrize("tune", ["integrate", "evidence"])
@pytest.mark.parametrize("standardize", [True, False])
@each_intercept
def test_each_group_is_checked_at_its_own_penalty(tune, standardize, intercept, rng):
    X, y, w = rows(64)
    groups = np.r_[np.arange(60) // 15, 4, 4, 4, 5]
    y[15:30], y[30:45], y[45:60] = rng.normal(size=15), 2.0, X[45:60].sum(axis=1)
    prior = blm.Ridge(tune=tune, standardize=standardize)
    post = blm.fit(X, y, prior, weights=w, groups=groups, intercept=intercept)
    left, factors = post.loo(X, y, weights=w, groups=groups), post.shrinkage().factors
    assert np.isnan(left.mean[~post.ok[groups]]).all()
    assert np.isnan(factors[~post.ok]).all()
    for i in np.flatnonzero(post.ok):
        own = groups == i
        alone = post[i].loo(X[own], y[own], weights=w[own])
        assert_allclose(left.mean[own], alone.mean, atol=1e-9)
        assert_allclose(left.scale[own], alone.scale, rtol=1e-6, atol=1e-9)
        assert_allclose(factors[i], post[i].shrinkage().factors, atol=1e-9)


def test_checks_hold_a_pooled_prior():
    X, y, _ = rows(60, 2)
    groups = np.arange(60) % 6
    y += groups * X[:, 0]
    post = blm.fit(X, y, blm.Pooled(), groups=groups)
    refit = blm.fit(X[6::6], y[6::6], post.prior)
    assert post.loo(X, y, groups=groups).std[0] == pytest.approx(refit.predict(X[0]).std)
    result = blm.sensitivity(post.stats, blm.Pooled(), scales=[1])
    assert_allclose(result.coef.mean[0], post[:].coef.mean)
    assert post.diagnose(X, y, groups=groups) == []


def test_checks_at_the_limit_of_no_penalty():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 9)) @ rng.normal(size=(9, 30))
    y = X @ rng.normal(size=30)
    post = blm.fit(X, y, blm.Ridge())
    assert post.prior.penalty == 0
    assert post.shrinkage().effective_parameters == pytest.approx(9)
    assert post.loo(X, y).mean[0] == pytest.approx(y[0])


def test_averages_are_refused():
    X, y, _ = rows()
    post = blm.average_models(X, y)
    checks = [
        lambda: post.shrinkage(),
        lambda: post.diagnose(),
        lambda: post.loo(X, y),
        lambda: blm.compare({0: post}),
    ]
    for check in checks:
        with pytest.raises(TypeError, match="needs one Gaussian prior"):
            check()
