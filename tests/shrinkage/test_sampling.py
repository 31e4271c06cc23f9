"""The samplers against quadrature, their own priors, a published figure and each other."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import blm
from blm._solvers.gibbs import chains
from blm._stats.forms import TriangleForm

converged = pytest.mark.filterwarnings("error::blm.ConvergenceWarning")
unconverged = pytest.mark.filterwarnings("ignore::blm.ConvergenceWarning")

PRIORS = {
    "laplace": blm.Laplace(2.0, noise_var=0.7),
    "lasso-fixed": blm.BayesianLasso(1.5),
    "lasso": blm.BayesianLasso(),
    "horseshoe": blm.Horseshoe(),
}
LEARNT = [blm.BayesianLasso(), blm.Horseshoe()]
each_prior = pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def sparse_data(n, p, noise=1.0):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((n, p))
    return X, 1 + X[:, :2] @ [3.0, -2.0] + noise * rng.standard_normal(n)


def assert_alike(first, second, ess):
    """Two sets of draws, along the last axis, agree in their quantiles to Monte Carlo error."""
    cuts = np.quantile(second, LEVELS, axis=-1)[..., None]
    errors = (first <= cuts).mean(axis=-1).T - LEVELS
    assert np.abs(errors / np.sqrt(2 * LEVELS * (1 - LEVELS) / ess)).max() < 4.5


def pooled(post):
    return post.draws.coef.reshape(-1, len(post.names)).T


@each_prior
@converged
def test_one_slope_matches_quadrature(prior, intercept):
    """Given its prior variance the slope is conjugate, which leaves a grid of two scales."""
    rng = np.random.default_rng(0)
    x, weights, counts = 3 * rng.standard_normal(9), rng.uniform(0.5, 2, 9), rng.uniform(1, 2, 9)
    y = 0.5 + 0.2 * x + rng.standard_normal(9)
    options = {"intercept": intercept, "weights": weights, "counts": counts}
    post = blm.sample(x, y, prior, draws=20_000, rng=1, **options)

    w, df = weights * counts, counts.sum() - intercept
    x_mean, y_mean = (np.average(v, weights=w) * intercept for v in (x, y))
    xx, xy, yy = w @ (x - x_mean) ** 2, w @ ((x - x_mean) * (y - y_mean)), w @ (y - y_mean) ** 2
    grid = np.exp(np.arange(-24, 24, 0.2))
    half_cauchy = np.sqrt(grid) / (1 + grid)
    known = isinstance(prior, blm.Laplace)
    mass = half_cauchy if isinstance(prior, blm.Horseshoe) else grid * np.exp(-grid / 2)
    if known:
        variance = grid / prior.rate**2 / prior.noise_var
    elif getattr(prior, "rate", None):
        variance = grid / prior.rate**2 * counts.sum() / xx
    else:
        variance, mass = np.outer(grid, grid) * counts.sum() / xx, np.outer(half_cauchy, mass)
    precision = xx + 1 / variance
    squares = yy - xy**2 / precision
    fit = np.exp(-squares / prior.noise_var / 2) if known else squares ** (-df / 2)
    mass = mass * fit / np.sqrt(variance * precision)
    mass /= mass.sum()

    def cdf(v, at, extra):
        """Of the slope times `at`, plus noise of variance extra * σ²."""
        z = (v - at * xy / precision) / np.sqrt(at**2 / precision + extra)
        if known:
            return (mass * special.ndtr(z / np.sqrt(prior.noise_var))).sum()
        return (mass * special.stdtr(df, z / np.sqrt(squares / df))).sum()

    def check(distribution, exact):
        assert_allclose([exact(distribution.quantile(u)) for u in LEVELS], LEVELS, atol=0.01)

    check(post.contrast([0] * intercept + [1]), lambda v: cdf(v, 1, 0))
    for noise in (False, True):
        extra = intercept / w.sum() + noise
        new = post.predict([4.0], noise=noise)
        check(new, lambda v, extra=extra: cdf(v[0] - y_mean, 4 - x_mean, extra))
    if not known:
        check(post.noise_var, lambda v: (mass * special.gammaincc(df / 2, squares / v / 2)).sum())
    if post.hyper is not None:
        logs = np.log(post.to_arviz().posterior["hyper"].values)
        sign = 1 if isinstance(prior, blm.Horseshoe) else -1
        assert_allclose(sign * logs.mean(), mass.sum(axis=1) @ np.log(grid) / 2, atol=0.04)


@unconverged
@each_prior
@pytest.mark.parametrize(("n", "p"), [(12, 3), (4, 9)], ids=["tall", "wide"])
def test_simulation_based_calibration(prior, n, p):
    """Truths drawn from the prior have uniform ranks among the draws.

    The prior of σ is improper, so it is fixed at 1. Ranks are still uniform, because the model
    and the ranked quantities are invariant to the scale of y, and that prior is the Haar measure.
    """
    rng, ranks = np.random.default_rng(5), []
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    for _ in range(300):
        sigma, scale = 1.0, abs(rng.standard_cauchy())
        if isinstance(prior, blm.Laplace):
            sigma, slopes = prior.noise_var**0.5, rng.laplace(size=p) / prior.rate
        elif isinstance(prior, blm.Horseshoe):
            scale /= p
            slopes = scale * rng.standard_cauchy(p) * rng.standard_normal(p) / X.std(axis=0)
        else:
            scale = prior.rate or scale * p**0.5  # the reciprocal of a half-Cauchy is half-Cauchy
            slopes = rng.laplace(size=p) / scale / X.std(axis=0)
        y = X @ slopes + sigma * rng.standard_normal(n)
        post = blm.sample(X, y, prior, draws=39, thin=15, warmup=200, chains=1, rng=rng)
        shares = [*post.coef.cdf(np.r_[0, slopes])[:3]]
        shares += [] if isinstance(prior, blm.Laplace) else [post.noise_var.cdf(1)]
        ranks.append(shares + ([] if post.hyper is None else [post.hyper.cdf(scale)]))
    for column in np.rint(39 * np.transpose(ranks)).astype(int):
        assert stats.chisquare(np.bincount(column // 5, minlength=8)).pvalue > 5e-4


@converged
def test_park_and_casella(reference_data):
    entries = json.loads((reference_data / "published.json").read_text()).values()
    (paper,) = (e for e in entries if isinstance(e, dict) and "Casella" in e.get("source", ""))
    data = np.loadtxt(reference_data / "diabetes.csv", delimiter=",", skiprows=1)
    prior = blm.BayesianLasso(0.237, standardize=False)
    coef = blm.sample(data[:, 1:], data[:, 0], prior, draws=5000, rng=0).coef
    for u, key, allowed in [(0.5, "median", 0.1), (0.025, "lower95", 0.2), (0.975, "upper95", 0.2)]:
        assert (np.abs(coef.quantile(u)[1:] - paper[key]) < allowed * coef.std[1:]).all()


@unconverged
@each_prior
@pytest.mark.parametrize("noise", [1.0, 1e-6], ids=["eliminated", "rotated"])
def test_the_wide_step_matches_the_tall(prior, noise, monkeypatch):
    X, y = sparse_data(14, 11, noise)
    X[:, 3] = X[:, 2]
    if isinstance(prior, blm.Laplace):
        prior = blm.Laplace(2.0, noise_var=noise**2)
    runs = []
    for wide in (False, True):
        monkeypatch.setattr(chains, "_is_wide", lambda rank, p, wide=wide: wide)
        runs.append(blm.sample(X, y, prior, draws=1000, thin=5, rng=wide + 0))
    assert_alike(*map(pooled, runs), np.minimum(*(run.ess for run in runs))[:, None])


@unconverged
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_held_rows_match_their_triangle(layout):
    X, y = sparse_data(8, 300)
    options = {"weights": np.linspace(0.5, 2, 8), "counts": np.linspace(1, 1.2, 8)}
    held = blm.SufficientStats.from_data(layout(X), y, **options)
    triangle = blm.SufficientStats(TriangleForm(held.form.triangles), held.schema)
    runs = [
        blm.sample(source, blm.BayesianLasso(5.0), draws=500, warmup=50, rng=seed)
        for seed, source in enumerate([held, triangle])
    ]
    assert_alike(*(pooled(run)[:20] for run in runs), 1000)
    assert_alike(*(run.draws.noise_var.ravel() for run in runs), 500)


@converged
def test_a_weak_prior_on_a_collinear_design_gives_least_squares():
    t = np.linspace(1, 2, 40)
    X, y = np.vander(t, 9)[:, :-1], np.sin(9 * t) + 0.01 * np.cos(400 * t)
    exact = blm.fit(X, y, blm.Gaussian(precision=0.0, noise_var=1e-4)).coef
    for rate in (1e-14, 0.0):
        coef = blm.sample(X, y, blm.Laplace(rate, noise_var=1e-4), rng=0).coef
        assert_allclose((coef.mean - exact.mean) / exact.std, 0, atol=0.05)
        assert_allclose(coef.std, exact.std, rtol=0.04)


@pytest.mark.parametrize("prior", [*LEARNT, blm.BayesianLasso(1.5)], ids=repr)
@converged
def test_units_do_not_matter(prior):
    X, y = sparse_data(30, 4)
    units = np.array([1e-60, 1e60, 1.0, 1e5])
    plain = blm.sample(X, y, prior, rng=0)
    scaled = blm.sample((X + 1e6) * units, y * 1e-30, prior, weights=np.full(30, 1e9), rng=1)
    assert_alike(pooled(scaled)[1:] * units[:, None] * 1e30, pooled(plain)[1:], 1500)


@converged
def test_the_horseshoe_finds_an_effect_far_out_in_its_tail():
    X, y = sparse_data(100, 4)
    X *= [1e8, 1e-8, 1, 1]
    post, flat = blm.sample(X, y, blm.Horseshoe(standardize=False), thin=3, rng=0), blm.fit(X, y)
    assert_allclose((post.coef.mean - flat.coef.mean)[1:3] / flat.coef.std[1:3], 0, atol=0.5)


@each_prior
@converged
def test_constant_zero_and_duplicate_columns(prior):
    X, y = sparse_data(30, 2)
    post = blm.sample(np.c_[X, X[:, 0], np.full(30, 0.1), np.zeros(30)], y, prior, thin=4, rng=0)
    draws = pooled(post)
    assert_alike(draws[1], draws[3], post.ess[1] / 2)
    assert_alike(draws[4], -draws[5], 4000)  # both follow their prior
    both, alone = post.contrast([0, 1, 0, 1, 0, 0]), blm.fit(X, y).coef
    assert abs(both.mean - alone.mean[1]) < alone.std[1]


@pytest.mark.parametrize("prior", LEARNT, ids=repr)
@converged
def test_pure_noise_is_shrunk(prior):
    X, y = np.split(np.random.default_rng(0).standard_normal((200, 11)), [10], axis=1)
    post, flat = blm.sample(X, y[:, 0], prior, thin=3, rng=0), blm.fit(X, y[:, 0])
    assert np.linalg.norm(post.coef.mean[1:]) < 0.6 * np.linalg.norm(flat.coef.mean[1:])
    assert_allclose(post.noise_var.mean, y.var(), rtol=0.05)


@pytest.mark.parametrize("prior", LEARNT, ids=repr)
@converged
def test_exact_fits_give_the_limit(prior):
    X, y = sparse_data(20, 3, noise=0)
    post = blm.sample(X, y, prior, rng=0)
    assert_allclose(post.coef.interval(), [[1, 3, -2, 0]] * 2, atol=1e-12)
    assert_allclose(post.predict(X).interval(), [y, y], atol=1e-12)
    assert post.noise_var.mean == post.hyper.std == 0
    assert post.hyper.quantile(0.5) == (np.inf if prior == blm.Horseshoe() else 0)
    assert "Noise std: 0" in str(post.summary())

    twins = blm.sample(X[:, [0, 0, 1]], y, prior, thin=4, rng=0)
    assert_allclose(twins.contrast([0, 1, 1, 0]).interval(), [3, 3], atol=1e-8)
    assert_alike(*pooled(twins)[1:3], twins.ess[1] / 2)

    constant = blm.sample(X, np.full(20, 0.1), prior, rng=0)
    assert_allclose(constant.coef.interval(), [[0.1, 0, 0, 0]] * 2)


@unconverged
def test_the_horseshoe_recovers_an_exact_sparse_signal_from_wide_data():
    X, y = sparse_data(20, 60, noise=0)
    post = blm.sample(X, y, blm.Horseshoe(), draws=300, chains=2, rng=0)
    assert_allclose(post.coef.interval(), [np.r_[1, 3, -2, np.zeros(58)]] * 2, atol=1e-7)


@each_prior
def test_no_columns(prior):
    _, y = sparse_data(30, 2)
    post, flat = blm.sample(np.empty((30, 0)), y, prior, rng=0), blm.fit(np.empty((30, 0)), y)
    std = np.sqrt(0.7 / 30) if isinstance(prior, blm.Laplace) else flat.coef.std
    assert_allclose(post.coef.std, std, rtol=0.04)
    assert abs(post.coef.mean - y.mean()) < 0.05 * std
