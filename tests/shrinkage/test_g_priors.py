"""g-priors whose g is tuned or averaged over, against mpmath and fits at a fixed g."""

import pickle

import mpmath as mp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy import special

import blm

MIXTURES = ["hyper-g", "hyper-g/n", "zellner-siow"]


def stats_with(n, p, unexplained):
    """Statistics of p orthogonal columns, of which the first explains all but a share of y."""
    stats = blm.SufficientStats.from_moments(n, np.zeros(p + 1), np.eye(p + 1))
    stats.form.triangles.upper[0, 1, -1] = np.sqrt(1 - unexplained)
    stats.form.triangles.pivots[0, -1] *= unexplained
    return stats


def log_density(kind, g, n, a=3):
    if kind == "zellner-siow":
        return mp.log(n / (2 * mp.pi)) / 2 - 1.5 * mp.log(g) - n / (2 * g)
    scale = n if kind == "hyper-g/n" else 1
    return mp.log((a - 2) / (2 * mp.mpf(scale))) - a / 2 * mp.log1p(g / scale)


@pytest.mark.parametrize("kind", MIXTURES)
@pytest.mark.parametrize(("n", "p"), [(5, 1), (5, 2), (40, 12), (10**9, 3)])
@pytest.mark.parametrize("unexplained", [1, 1 - 1e-8, 0.4, 1e-12])
def test_mixtures_match_mpmath(kind, n, p, unexplained):
    stats = stats_with(n, p, unexplained)
    post, null = blm.fit(stats, blm.GPrior(kind)), blm.fit(stats, blm.GPrior(0))
    with mp.workdps(30):
        step = mp.mpf(1) / 8
        g = np.array([mp.exp(step * i) for i in range(-280, 1000)])
        logs = [
            (n - 1 - p) * mp.log1p(t) / 2
            - (n - 1) * mp.log1p(t * unexplained) / 2
            + log_density(kind, t, mp.mpf(n))
            + mp.log(t)
            for t in g
        ]
        top = max(logs)
        weights = np.array([mp.exp(value - top) for value in logs])
        log_factor, weights = top + mp.log(step * weights.sum()), weights / weights.sum()
        share, fitted = g / (1 + g), 1 - mp.mpf(unexplained)
        noise = (unexplained + fitted / (1 + g)) * (n - 1) / (n - 3)
        spread = weights @ (share - weights @ share) ** 2
        variance = weights @ (noise * share) / (n - 1) + fitted * spread
        expected = [weights @ share * mp.sqrt(fitted), mp.sqrt(variance), weights @ noise]
    actual = [post.coef.mean[1], post.coef.std[1], post.noise_var.mean]
    assert_allclose(actual, np.array(expected, float), rtol=1e-8)
    assert_allclose(post.log_evidence, null.log_evidence + float(log_factor), rtol=1e-13, atol=1e-8)
    assert_allclose(post.hyper.mean, float(weights @ g) if p > 1 else np.inf, rtol=1e-8)
    at = int(np.argmax(weights))
    assert_allclose(
        post.hyper.logpdf(float(g[at])), float(mp.log(weights[at] / step / g[at])), 1e-8, 1e-8
    )


def test_bayes_factors_do_not_overflow():
    stats = stats_with(1000, 2, 0.05)
    null = blm.fit(stats, blm.GPrior(0)).log_evidence
    for g, expected in [("n", 1480.06735394), ("hyper-g", 1481.82103013)]:
        assert blm.fit(stats, blm.GPrior(g)).log_evidence - null == pytest.approx(
            expected, abs=1e-8
        )
        best = blm.average_models(stats, prior=blm.GPrior(g), keep=[0, 1]).top(1)[0]
        assert best.log_bayes_factor == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("kind", MIXTURES)
def test_a_mixture_is_the_average_of_fits_at_each_g(kind, intercept, rng):
    X, y = oracle.make_data(14, 3, noise=4.0)
    options = {"mean": [0.5, 0, -1], "nu": 2, "s": 3, "a": 3.5}
    rows = {"weights": rng.uniform(0.5, 2, 14), "intercept": intercept}
    post = blm.fit(X, y, blm.GPrior(kind, **options), **rows)
    g = np.exp(np.arange(-26, 22, 0.2))
    fits = [blm.fit(X, y, blm.GPrior(t, **options), **rows) for t in g]
    logs = [
        fit.log_evidence + float(log_density(kind, t, 14, 3.5))
        for fit, t in zip(fits, g, strict=True)
    ]
    weights = special.softmax(logs + np.log(g))
    assert_allclose(post.log_evidence, special.logsumexp(logs + np.log(0.2 * g)), rtol=1e-9)

    for read in [lambda fit: fit.coef, lambda fit: fit.predict(X[:3] + 1, weights=2)]:
        mixed, parts = read(post), [read(fit) for fit in fits]
        offsets = np.array([part.mean for part in parts]) - mixed.mean
        cov = np.tensordot(weights, [part.cov for part in parts], 1) + offsets.T * weights @ offsets
        assert_allclose(weights @ offsets, 0, atol=1e-9)
        assert_allclose(mixed.cov, cov, rtol=1e-8)
        assert_allclose(mixed.var, np.diag(cov), rtol=1e-8)
        upper = mixed.quantile(0.95)
        assert_allclose(weights @ [part.cdf(upper) for part in parts], 0.95, rtol=1e-8)
        assert_allclose((mixed.sample(10_000, rng=0) < upper).mean(axis=0), 0.95, atol=0.01)
    median = post.noise_var.quantile(0.5)
    assert_allclose(weights @ [fit.noise_var.cdf(median) for fit in fits], 0.5, rtol=1e-8)
    assert post.hyper.cdf(post.prior.g) == pytest.approx(0.5)
    assert np.interp(
        np.log(post.prior.g), np.log(g), weights.cumsum() - weights / 2
    ) == pytest.approx(0.5, abs=2e-3)


@pytest.mark.parametrize(("n", "p"), [(5, 2), (100, 4), (10**9, 3)])
@pytest.mark.parametrize("unexplained", [1, 0.99, 0.3, 1e-12])
def test_empirical_bayes_is_the_f_statistic_less_one(n, p, unexplained):
    stats = stats_with(n, p, unexplained)
    g = max((1 - unexplained) / p / (unexplained / (n - 1 - p)) - 1, 0)
    post, fixed = blm.fit(stats, blm.GPrior("eb")), blm.fit(stats, blm.GPrior(g))
    assert_allclose(post.prior.g, g, rtol=1e-9)
    assert_allclose(post.coef.interval(), fixed.coef.interval(), rtol=1e-9)
    assert_allclose(post.log_evidence, fixed.log_evidence, rtol=1e-12)
    assert post.hyper is None


@pytest.mark.parametrize("kind", [*MIXTURES, "eb"])
def test_limits_batches_and_streams(kind, rng):
    prior, X = blm.GPrior(kind), rng.normal(size=(12, 2))
    Y = np.c_[1 + X @ [2, -1], np.full(12, 3.0), X[:, 0] + rng.normal(size=12)]
    post = pickle.loads(pickle.dumps(blm.fit(X, Y, prior)))
    assert_allclose(post.coef.interval()[0][:2], [[1, 2, -1], [3, 0, 0]], atol=1e-12)
    assert post.log_evidence[0] == post.prior.g[0] == np.inf

    stream = blm.Stream(2, prior)
    stream.update(X, Y[:, 2])
    assert_allclose(stream.predict(X).interval(), np.array(post.predict(X).interval())[..., 2])
    with pytest.raises(blm.ImproperPosteriorError, match="collinear"):
        blm.fit(X[:, [0, 0]], Y[:, 2], prior)
    with pytest.warns(RuntimeWarning, match="1 of 2"):
        stack = blm.fit([X[:, [0, 0]], X], Y.T[[2, 2]], prior)
    assert_allclose(stack.coef.std, [np.full(3, np.nan), post.coef.std[2]])
    assert_allclose(stack.log_evidence, [np.nan, post.log_evidence[2]])


@pytest.mark.parametrize("options", [{"g": "hyper"}, {"g": -1}, {"a": 2}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        blm.GPrior(**options)
