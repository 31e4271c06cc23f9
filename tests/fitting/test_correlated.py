"""Responses whose noise is correlated, against dense formulas and fits of their combinations."""

import pickle
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import blm


def problem(n=60, p=3, k=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    noise = rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, k))
    return X, 2 + X[:, :3] @ rng.normal(size=(3, k)) + noise


def by_polarization(X, Y, prior, **options):
    """A noise variance is quadratic in y, so single fits of sums give the covariances."""

    def variance(y):
        return blm.fit(X, y, prior, **options).noise_var.mean

    return np.array([[(variance(a + b) - variance(a - b)) / 4 for a in Y.T] for b in Y.T])


PRIORS = [
    blm.Flat(),
    blm.Ridge(30.0),
    blm.GPrior(g=3.0),
    blm.NormalInverseGamma(cov=0.02 * np.ones((3, 3))),
    blm.NormalInverseGamma(cov=0.02 * (np.eye(3) + 0.5)),
]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_noise_cov_under_conjugate_priors(prior, intercept):
    X, Y = problem()
    options = {"weights": np.linspace(0.5, 2, 60), "counts": np.arange(60) % 3}
    post = blm.fit(X, Y, prior, intercept=intercept, **options)
    expected = by_polarization(X, Y, prior, intercept=intercept, **options)
    assert_allclose(post.noise_cov.mean, expected, rtol=1e-10)


def test_noise_cov_is_inverse_wishart():
    X, Y = problem(n=20)
    prior = blm.NormalInverseGamma(mean=[1.0, 0, -1], cov=0.5, nu=3, s=2.0)
    cov = blm.fit(X, Y, prior).noise_cov
    A, B = X - X.mean(0), Y - Y.mean(0) - (X - X.mean(0)) @ prior.mean[:, None]
    scale = 2 * np.eye(4) + B.T @ np.linalg.solve(np.eye(20) + 0.5 * A @ A.T, B)
    peer = stats.invwishart(3 + 19 + 4 - 1, scale)
    assert_allclose(cov.mean, peer.mean(), rtol=1e-10)
    assert_allclose(cov.var, peer.var(), rtol=1e-10)
    for draws in peer.rvs(20_000, random_state=0), cov.sample(20_000, rng=0):
        for u in 0.05, 0.5, 0.95:
            assert_allclose((draws < cov.quantile(u)).mean(0), u, atol=0.012)


def routes(X, Y, tmp_path):
    of = blm.SufficientStats.from_data
    frame = pd.DataFrame(np.c_[X, Y], columns=[*"abc", *"wxyz"])
    yield blm.fit(frame, [*"wxyz"])
    yield blm.fit("w + x + y + z ~ a + b + c", frame)
    yield blm.fit(of(frame[:20], [*"wxyz"]) + of(frame[[*"cabzxwy"]][20:], [*"zxwy"]))
    yield blm.fit(X[:30], Y[:30]).update(X[30], Y[30]).update(X[31:], Y[31:])
    yield blm.fit(blm.SufficientStats.from_batches((X[i::20], Y[i::20]) for i in range(20)))
    yield blm.fit(da.from_array(X, (25, 3)), da.from_array(Y, (25, 4)))
    yield blm.fit(X, np.c_[Y[:, ::-1], Y])[[3, 2, 1, 0]]
    yield blm.fit(np.r_[X, X[:1]], np.r_[Y, np.full((1, 4), np.nan)], missing="drop")
    yield blm.fit(X, Y, weights=np.ones(Y.shape))
    yield pickle.loads(pickle.dumps(blm.fit(X, Y)))
    blm.save(blm.fit(X, Y), tmp_path / "post")
    yield blm.load(tmp_path / "post")


@pytest.mark.parametrize(
    ("offset", "signal", "rtol"), [(0, 0, 1e-11), (2**30, 0, 1e-11), (0, 2**26, 1e-6)]
)
def test_every_route_keeps_the_digits(offset, signal, rtol, tmp_path):
    X, Y = (np.round(a * 1024) / 1024 for a in problem())  # so that the shifts are exact
    Y[:, 3] = Y[:, 0]
    expected = by_polarization(X, Y, blm.Flat())
    for post in routes(X + offset, Y + offset + signal * X[:, :1], tmp_path):
        assert_allclose(post.noise_cov.mean, expected, rtol=rtol)


@pytest.mark.parametrize(("n", "p"), [(12_000, 40), (30, 300), (320, 300)])
def test_sparse_and_wide_rows(n, p):
    X, Y = problem(n, p, k=2)
    X[np.random.default_rng(1).random(X.shape) < 0.9] = 0
    prior = blm.Ridge(2.0)
    expected, half = by_polarization(X, Y, prior), n // 2
    for rows in X, sparse.csr_array(X):
        assert_allclose(blm.fit(rows, Y, prior).noise_cov.mean, expected, rtol=1e-9)
        post = blm.fit(rows[:half], Y[:half], prior).update(rows[half:], Y[half:])
        assert_allclose(post.noise_cov.mean, expected, rtol=1e-9)


def test_sparse_rows_with_a_close_fit_a_duplicate_and_a_gap():
    X, Y = (np.round(a * 1024) / 1024 for a in problem(20_000, 40, k=3))
    X[np.random.default_rng(1).random(X.shape) < 0.9] = 0
    Y[:, 2] = Y[:, 0]
    expected = blm.fit(X[1:], Y[1:]).noise_cov.mean
    Y += 2**20 * X[:, :1] + 2**30
    Y[0] = np.nan
    post = blm.fit(sparse.csr_array(X), Y, missing="drop")
    assert_allclose(post.noise_cov.mean, expected, rtol=1e-9)


@pytest.mark.parametrize(("n", "p", "k"), [(60, 3, 4), (9, 3, 12), (20, 300, 3)])
def test_a_portfolio_has_the_posterior_of_its_own_fit(n, p, k):
    X, Y = problem(n, p, k)
    prior, shares = blm.Ridge(1.0) if p > n else blm.Flat(), np.linspace(-0.3, 1, k)
    post, own = blm.fit(X, Y, prior), blm.fit(X, Y @ shares, prior)
    new, joint = post.predict(X[:2] + 0.5), post.sample(3000, rng=0)
    levels = [
        own.coef.cdf(joint.coef.mT @ shares)[:, 1],
        own.coef.cdf(post.coef.sample(3000, rng=1).mT @ shares)[:, 0],
        post.noise_var.cdf(joint.noise_var)[:, -1],
    ]
    for each in new, pickle.loads(pickle.dumps(new)):
        levels.append(own.predict(X[:2] + 0.5).cdf(each.sample(3000, rng=2) @ shares)[:, 0])
    assert min(stats.kstest(u, "uniform").pvalue for u in levels) > 1e-3


@pytest.mark.parametrize(
    "prior",
    [
        blm.Ridge(),
        blm.GPrior(g="eb"),
        blm.GPrior("hyper-g"),
        blm.ARD(),
        blm.Gaussian(cov=1.0),
        blm.Gaussian(cov=1.0, noise_var=2.0),
    ],
    ids=repr,
)
def test_other_priors_keep_their_marginals_and_take_the_correlation(prior):
    X, Y = problem()
    Y[:, 3] = -Y[:, 0]
    post = blm.fit(X, Y, prior)
    new = post.predict(X[:1])
    draws, coef = new.sample(4000, rng=0), post.sample(4000, rng=1).coef
    expected = np.corrcoef((Y - post.predict(X).mean).T)
    assert_allclose(np.corrcoef(draws[:, 0].T), expected, atol=0.04)
    assert_allclose(np.corrcoef(coef[..., 0].T), expected, atol=0.04)
    assert_allclose(coef[:, 0], -coef[:, 3], atol=1e-6)
    assert_allclose(np.diag(post.noise_cov.mean), post.noise_var.mean)
    assert stats.kstest(new.cdf(draws)[:, 0, 1], "uniform").pvalue > 1e-3


def test_joint_draws_raise_rather_than_assume_independence():
    X, Y = problem(k=129)
    gaps = Y[:, :3].copy()
    gaps[0, 0] = np.nan
    for y in Y, gaps:
        post = pickle.loads(pickle.dumps(blm.fit(X, y, missing="drop")))
        for draw in post.sample, post.coef.sample, post.predict(X).sample:
            with pytest.raises(ValueError, match="correlated=False"):
                draw()
        assert post[0].sample().coef.shape == (4,)
        apart = blm.fit(post.stats, correlated=False).update(X[:2], Y[:2, : y.shape[1]])
        assert abs(np.corrcoef(apart.sample(2000, rng=0).coef[:, :2, 0].T)[0, 1]) < 0.1
    with pytest.raises(ValueError, match="share their rows"):
        blm.fit(X, gaps, missing="drop", correlated=True)
    post = blm.fit(X[:30], Y[:30], correlated=True).update(X[30:], Y[30:])
    assert_allclose(post.noise_cov.mean[:3, :3], by_polarization(X, Y[:, :3], blm.Flat()))


@pytest.mark.parametrize(
    ("make", "p"),
    [
        (partial(blm.NormalInverseGamma, cov=0.1, nu=2, s=1), 3),
        (partial(blm.NormalInverseGamma, cov=0.1), 300),
        (partial(blm.Gaussian, cov=0.1, noise_var=1), 3),
        (partial(blm.GPrior, "hyper-g"), 3),
        (partial(blm.GPrior, "eb"), 3),
        (partial(blm.Gaussian, cov=0.1), 3),
    ],
)
def test_each_response_may_have_its_own_prior_mean(make, p):
    X, Y = problem(p=p)
    means = np.random.default_rng(1).normal(size=(p, 4))
    post = pickle.loads(pickle.dumps(blm.fit(X, Y, make(mean=means))))
    for j in range(4):
        own = blm.fit(X, Y[:, j], make(mean=means[:, j]))
        assert_allclose(post.coef.quantile(0.9)[j], own.coef.quantile(0.9), rtol=1e-7)
        assert_allclose(post.predict(X[:2]).mean[:, j], own.predict(X[:2]).mean, rtol=1e-7)
        assert_allclose(post.loo(X, Y).mean[:, j], own.loo(X, Y[:, j]).mean, rtol=1e-7)
        assert_allclose(post.log_evidence[j], own.log_evidence, rtol=1e-9)
        assert_allclose(post[j].coef.mean, own.coef.mean, rtol=1e-7)
    about_zero = blm.fit(X, Y - X @ means, make())
    assert_allclose(post.noise_cov.mean, about_zero.noise_cov.mean, rtol=1e-7)
    assert "Intercept" in str(post.summary())
    assert post.diagnose(X, Y) is not None
    with pytest.raises(ValueError, match="a column for each response"):
        blm.fit(X, Y[:, :2], make(mean=means))


def test_saved_files_keep_their_meaning():
    saved, (X, Y) = Path(__file__).parents[1] / "saved", problem()
    cov = blm.load(saved / "v1-correlated.npz").noise_cov
    assert_allclose(cov.mean, by_polarization(X, Y, blm.Flat()), rtol=1e-10)
    earlier = blm.load(saved / "v1-responses.npz")
    assert earlier.stats.correlated is False
    assert np.isfinite(earlier.sample(rng=0).coef).all()


def test_pooled_and_rolling_responses_are_independent_and_say_so():
    X, Y = problem()
    with pytest.raises(ValueError, match="independent"):
        _ = blm.fit(X, Y, blm.Pooled()).noise_cov
    fits = blm.rolling(X, Y, window=20)
    for each in fits.coef, fits.forecast:
        with pytest.warns(UserWarning, match="independently"):
            each.sample(rng=0)
