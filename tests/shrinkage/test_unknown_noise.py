"""`Gaussian` without ``noise_var``, against a dense quadrature over σ²."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import blm


class Dense:
    """The posterior under a prior's mean and precision matrix, on a fine grid of log σ²."""

    def __init__(self, X, y, mean, precision, weights=None):
        w = np.ones(len(y)) if weights is None else weights
        logs = np.linspace(-14, 30, 8801)
        self.noise = s = np.exp(logs)
        total = (X.T * w) @ X / s[:, None, None] + precision
        self.covs = np.linalg.inv(total)
        shifts = np.einsum("kij,j->ki", self.covs, X.T @ (w * (y - X @ mean))) / s[:, None]
        self.means = mean + shifts
        squares = (y - self.means @ X.T) ** 2 @ w / s + ((shifts @ precision) * shifts).sum(axis=1)
        values = np.linalg.eigvalsh(precision)
        values = values[values > 1e-12]
        height = np.log(values).sum() + np.log(w).sum() - np.linalg.slogdet(total)[1] - squares
        height = (
            height - len(y) * logs + (len(mean) - len(values) - len(y)) * np.log(2 * np.pi)
        ) / 2
        self.log_evidence = special.logsumexp(height) + np.log(logs[1] - logs[0])
        self.weights = special.softmax(height)
        self.mean = self.weights @ self.means
        gaps = self.means - self.mean
        self.cov = np.einsum("k,kij->ij", self.weights, self.covs) + (gaps.T * self.weights) @ gaps

    def cdf(self, x, at, noise=1):
        spread = np.sqrt(self.covs @ x @ x + noise * self.noise)
        return self.weights @ stats.norm.cdf(at, self.means @ x, spread)


def rows(n=25, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * np.arange(1, p + 1) + 2
    return X, 1 + X @ rng.normal(size=p) + 2 * rng.normal(size=n)


def with_ones(X):
    return np.c_[np.ones(len(X)), X]


def check(post, dense, x):
    assert_allclose(post.coef.mean, dense.mean, rtol=1e-6, atol=1e-8)
    assert_allclose(post.coef.cov, dense.cov, rtol=1e-6, atol=1e-8)
    assert_allclose(post.coef.std, np.sqrt(np.diag(dense.cov)), rtol=1e-6)
    assert_allclose(post.noise_var.mean, dense.weights @ dense.noise, rtol=1e-6)
    at = post.predict(x[None, int(post.intercept) :]).quantile(0.02)[0]
    assert_allclose(dense.cdf(x, at), 0.02, rtol=1e-5)
    below = np.interp(
        post.noise_var.quantile(0.1), dense.noise, dense.weights.cumsum() - dense.weights / 2
    )
    assert_allclose(below, 0.1, rtol=1e-3)


def test_beauty_and_sex_ratio():
    x, y = np.arange(-2.0, 3), np.array([50.0, 44, 50, 47, 56])
    post = blm.fit(x, y, blm.Gaussian(mean=[48.8, 0], cov=0.04, include_intercept=True))
    assert_allclose([post.coef.mean[1], post.coef.std[1]], [0.04, 0.2], atol=0.01)
    check(post, Dense(with_ones(x), y, np.array([48.8, 0]), 25 * np.eye(2)), np.array([1, 2.0]))


MATRIX = np.array([[2.0, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 4]])
DIFFERENCE = np.array([[1.0, -1, 0], [-1, 1, 0], [0, 0, 2]])


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ({"cov": 0.25}, 4 * np.eye(3)),
        ({"cov": {"x1": 0.04}}, np.diag([0, 25.0, 0])),
        ({"precision": {"x0": 3, "x2": 1}}, np.diag([3.0, 0, 1])),
        ({"cov": MATRIX}, np.linalg.inv(MATRIX)),
        ({"precision": DIFFERENCE}, DIFFERENCE),
        ({"cov": np.inf}, np.zeros((3, 3))),
    ],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_forms_of_the_prior(options, precision, intercept):
    X, y = rows()
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    prior = blm.Gaussian(mean={"x1": 0.5}, **options)
    post = blm.fit(X, y, prior, weights=weights, intercept=intercept)
    own = slice(int(not intercept), None)
    full = np.pad(precision, (1, 0))[own, own]
    dense = Dense(with_ones(X)[:, own], y, np.array([0, 0, 0.5, 0])[own], full, weights)
    check(post, dense, np.array([1, 3.0, -1, 0.5])[own])
    if np.linalg.matrix_rank(precision) == 3:
        assert_allclose(post.log_evidence, dense.log_evidence, rtol=1e-8)
    else:
        with pytest.raises(ValueError, match="flat"):
            _ = post.log_evidence


def test_conflict_keeps_both_modes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=12)
    y = 8.5 * x + 0.2 * rng.normal(size=12)
    dense = Dense(with_ones(x), y, np.zeros(2), np.diag([0, 1.0]))
    assert 0.02 < dense.weights[dense.noise < 1].sum() < 0.98
    post = blm.fit(x, y, blm.Gaussian(cov=1.0))
    check(post, dense, np.array([1, 2.0]))
    assert "conflict" in [finding.kind for finding in post.diagnose()]
    draws = post.coef.sample(2000, rng=0)[:, 1]
    assert stats.kstest(draws, lambda v: post.coef.cdf(v[:, None])[:, 1]).pvalue > 0.01


def test_collinear_columns_and_singular_covariance():
    X, y = rows()
    X[:, 2] = X[:, 0] - X[:, 1]
    dense = Dense(with_ones(X), y, np.zeros(4), np.diag([0, 0, 1.0, 1]))
    check(blm.fit(X, y, blm.Gaussian(cov=[np.inf, 1, 1])), dense, np.array([1, 3.0, 0, 1]))
    tied = blm.fit(X[:, :2], y, blm.Gaussian(cov=np.ones((2, 2))))
    dense = Dense(with_ones(X[:, :2].sum(axis=1)), y, np.zeros(2), np.diag([0, 1.0]))
    assert_allclose(tied.coef.mean, dense.mean[[0, 1, 1]], rtol=1e-7)
    assert_allclose(tied.log_evidence, dense.log_evidence)
    with pytest.raises(blm.ImproperPosteriorError, match="collinear"):
        blm.fit(X, y, blm.Gaussian(cov={}))


@pytest.mark.parametrize("n", [5, 6, 7, 40])
def test_a_flat_one_is_least_squares(n):
    X, y = rows(n)
    post, flat = blm.fit(X, y, blm.Gaussian(cov=np.inf)), blm.fit(X, y)
    assert_allclose(post.coef.interval(0.99), flat.coef.interval(0.99), rtol=1e-6)
    assert_allclose(post.coef.cov, flat.coef.cov, rtol=1e-6)
    assert_allclose(post.predict(X).std, flat.predict(X).std, rtol=1e-6)
    assert_allclose(post.noise_var.std, flat.noise_var.std, rtol=1e-6)


def test_exact_fits():
    X, _ = rows()
    post = blm.fit(X, 1 + X @ [1, 2, 3], blm.Gaussian(mean=5, cov=1))
    assert_allclose(post.coef.mean, [1, 1, 2, 3])
    assert post.noise_var.mean == 0
    for n, p, counts in [(4, 3, None), (4, 3, [2] * 4), (10, 3000, None)]:
        with pytest.raises(blm.ImproperPosteriorError, match="noise_var"):
            blm.fit(*rows(n, p), blm.Gaussian(cov=1), counts=counts)


def test_names():
    X, y = rows()
    with pytest.raises(ValueError, match="dose"):
        blm.fit(X, y, blm.Gaussian(cov={"dose": 1}))
    named, listed = (
        blm.fit(X, y, blm.NormalInverseGamma(cov=cov)) for cov in ({"x1": 1}, [np.inf, 1, np.inf])
    )
    assert_allclose(named.coef.cov, listed.coef.cov)


def test_other_routes_agree(tmp_path):
    (X, y), prior = rows(40), blm.Gaussian(mean=0.2, cov={"x0": 0.1, "x2": 1})
    post = blm.fit(X, y, prior)
    blm.save(post, path := tmp_path / "post.npz")
    stream = blm.Stream(3, prior)
    stream.update(X, y)
    groups = blm.fit(
        np.r_[X, X[:3]], np.r_[y, y[:3]], blm.Gaussian(cov=0), groups=[0] * 40 + [1] * 3
    )
    assert groups.ok.all()
    for other in [
        blm.fit(sparse.csr_array(X), y, prior),
        blm.fit(X[:9], y[:9], prior).update(X[9:], y[9:]),
        blm.fit(X, np.c_[-y, y], prior)[1],
        blm.load(path),
        pickle.loads(pickle.dumps(post)),
        stream.posterior,
        blm.sensitivity(X, y, prior, [1.0]).posteriors[0],
    ]:
        assert_allclose(other.coef.interval(0.9), post.coef.interval(0.9), rtol=1e-7)
    for batch in blm.fit(X, np.c_[-y, y], prior), blm.fit(np.stack([X**2, X]), [y, y], prior):
        assert_allclose(batch.coef.cov[1], post.coef.cov, rtol=1e-7)
        assert_allclose(batch.coef.quantile(0.1)[1], post.coef.quantile(0.1), rtol=1e-7)
    assert_allclose(blm.rolling(X, y, prior=prior).coef.std[-1], post.coef.std, rtol=1e-7)
    assert 1 < post.shrinkage().effective_parameters < 3


def test_loo_is_close_to_refits():
    (X, y), prior = rows(30), blm.Gaussian(cov=0.3)
    refits = [
        blm.fit(np.delete(X, i, 0), np.delete(y, i), prior).predict(X[[i]]).cdf(y[i])[0]
        for i in range(30)
    ]
    assert_allclose(blm.fit(X, y, prior).loo(X, y).cdf(y), refits, atol=0.01)


def test_absorbed_effects():
    X, y = rows(40)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y, g=np.arange(40) % 5)
    prior = blm.Gaussian(cov={"a": 0.1})
    absorbed, plain = (blm.fit(f, frame, prior) for f in ("y ~ a + b | g", "y ~ a + b + C(g)"))
    assert_allclose(absorbed.predict(frame).interval(), plain.predict(frame).interval(), rtol=1e-6)
    assert_allclose(absorbed.loo(frame).std, plain.loo(frame).std, rtol=1e-6)


def test_verbs_that_need_the_noise():
    X, y = rows()
    prior = blm.Gaussian(cov=4, include_intercept=True)
    means = blm.prior_predictive(X, prior, noise=False)
    assert_allclose(means.var, 4 * (with_ones(X) ** 2).sum(axis=1))
    with pytest.raises(ValueError, match="noise=False"):
        blm.prior_predictive(X, prior)
    with pytest.raises(ValueError, match="noise_var"):
        blm.map_estimate(X, y, prior)


def test_multilevel_model():
    rng = np.random.default_rng(0)
    g, x = np.arange(48) % 8, rng.normal(size=48) + 3
    y = 0.8 * x + 2 * rng.normal(size=8)[g] + 1.5 * rng.normal(size=48)
    frame = pd.DataFrame({"x": x, "y": y, "g": g})
    post = blm.fit("y ~ x + (1 | g)", frame, blm.Gaussian(mean=0.2, cov=0.04))

    # The half-Cauchy's scale is sd(y) over the σ that is left within the groups.
    within = y - blm.fit("y ~ x + C(g)", frame).predict(frame).mean
    scale = y.std(ddof=1) / np.sqrt(within @ within / 39)
    logs, fits = np.linspace(-5, 4, 37), []
    for log in logs:
        root = np.linalg.cholesky(np.eye(48) + np.exp(2 * log) * (g == g[:, None]))
        X, z = (np.linalg.solve(root, a) for a in (with_ones(x), y))
        dense = Dense(X, z, np.array([0, 0.2]), np.diag([0, 25.0]))
        prior = stats.halfcauchy.logpdf(np.exp(log), scale=scale) + log
        height = dense.log_evidence - np.log(root.diagonal()).sum() + prior
        fits.append([height, dense.mean[1], dense.cov[1, 1], dense.weights @ dense.noise])
    heights, means, variances, noise = np.transpose(fits)
    weights = special.softmax(heights)
    std = np.sqrt(weights @ (variances + (means - weights @ means) ** 2))
    assert_allclose(post.coef.mean[1], weights @ means, atol=0.02 * std)
    assert_allclose([post.coef.std[1], post.noise_var.mean], [std, weights @ noise], rtol=0.01)
    assert_allclose(post.log_evidence, special.logsumexp(heights) + np.log(0.25), atol=0.03)
