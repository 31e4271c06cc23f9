"""`blm.sample` under Student-t noise, against quadrature and SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import blm

T4, LEARNT = blm.HeavyTailed(), blm.HeavyTailed(None)
RNG = np.random.default_rng(1)
x = np.linspace(-3, 5, 12)
y = 1 + 0.4 * x + RNG.normal(size=12) + 7 * (np.arange(12) == 6)
WEIGHTS, COUNTS = RNG.uniform(0.5, 2, 12), RNG.choice([0.5, 1, 2], 12)
SD, SQUARES = x.std(), 12 * x.var()

# The grid: the intercept, the slope, σ and df. The slopes crowd about zero, where priors peak.
NODES = np.linspace(-0.9, 0.9, 140)
A = np.linspace(-2, 5, 46)[:, None, None]
B = (0.01 * np.sinh(6 * NODES))[:, None]
SIGMA = np.geomspace(0.1, 8, 24)
DFS = np.exp((np.arange(12) + 0.5) * 0.42)


def normal(value, mean, sd):
    return np.exp(-(((value - mean) / sd) ** 2) / 2) / sd


def averaged(density_of_log, unit):
    """The density of a slope that is N(0, (s * unit)²), given that of log(s)."""
    s = np.geomspace(1e-6, 1e4, 200)
    return (density_of_log(s) * normal(B[..., None], 0, s * unit[:, None])).sum(axis=-1)


PRIORS = [
    (blm.Flat(), 1),
    (blm.Ridge(30.0), normal(B, 0, SIGMA / SD / 30**0.5)),
    (blm.Ridge(), averaged(lambda s: s / (1 + s * s), SIGMA / SD)),
    (blm.GPrior(2.0, mean=1.0), normal(B, 1, SIGMA * (2 / SQUARES) ** 0.5)),
    (blm.GPrior("hyper-g"), averaged(lambda s: s * s / (1 + s * s) ** 1.5, SIGMA / SQUARES**0.5)),
    (blm.GPrior("zellner-siow"), averaged(lambda s: np.exp(-6 / s**2) / s, SIGMA / SQUARES**0.5)),
    (
        blm.NormalInverseGamma(mean=0.2, cov=0.02, nu=5, s=3),
        normal(B, 0.2, SIGMA * 0.02**0.5) * SIGMA**-5 * np.exp(-1.5 / SIGMA**2),
    ),
    (blm.Gaussian(mean=0.8, cov=0.04), normal(B, 0.8, 0.2)),
    (
        blm.Gaussian(mean=[1, 0.5], cov=[[0.25, 0.06], [0.06, 0.04]], include_intercept=True),
        normal(A, 1, 0.5) * normal(B, 0.5 + 0.24 * (A - 1), 0.16),
    ),
    (blm.Gaussian(cov=0.04, noise_var=SIGMA[12] ** 2), normal(B, 0, 0.2) * np.eye(24)[12]),
    (blm.Laplace(6.0, noise_var=SIGMA[12] ** 2), np.exp(-6 * abs(B)) * np.eye(24)[12]),
    (blm.BayesianLasso(3.0), np.exp(-3 * SD * abs(B) / SIGMA) / SIGMA),
    # The log of a product of two half-Cauchy variables has density ∝ u / sinh(u).
    (blm.Horseshoe(), averaged(lambda s: np.log(s) / np.sinh(np.log(s)), SIGMA / SD)),
]


def likelihood(dfs, weights=1, counts=1):
    """Return it on the grid, times the spacing of the slopes and the prior of log(df)."""
    z = (y - A[..., None] - B[..., None] * x) * np.sqrt(weights) / SIGMA[:, None]
    logs = [
        (counts * (stats.t.logpdf(0, df) - (df + 1) / 2 * np.log1p(z * z / df))).sum(axis=-1)
        + stats.gamma.logpdf(df, 2, scale=10)
        + np.log(df)
        for df in dfs
    ]
    return np.exp(logs) * SIGMA ** -(counts * np.ones(12)).sum() * np.cosh(6 * NODES)[:, None]


def assert_matches(post, mass, dfs):
    mass = mass / mass.sum()
    coef, noise_var = post.draws
    pairs = [(coef[..., 0], A), (coef[..., 1], B), (np.log(noise_var), 2 * np.log(SIGMA))]
    if len(dfs) > 1:
        drawn = np.log(post.noise_df.sample(50_000, rng=0))
        pairs.append((drawn, np.log(dfs)[:, None, None, None]))
    for draws, values in pairs:
        mean = (mass * values).sum()
        std = np.sqrt((mass * (values - mean) ** 2).sum())
        assert_allclose([draws.mean(), draws.std()], [mean, std], rtol=1e-9, atol=0.03 * std + 1e-9)


@pytest.fixture(scope="module")
def likelihoods():
    return {T4: (likelihood([4]), [4]), LEARNT: (likelihood(DFS), DFS)}


@pytest.mark.parametrize("noise", [T4, LEARNT])
@pytest.mark.parametrize(("prior", "density"), PRIORS, ids=[repr(p) for p, _ in PRIORS])
def test_the_posterior_is_that_of_quadrature(prior, density, noise, likelihoods):
    mass, dfs = likelihoods[noise]
    assert_matches(blm.sample(x, y, prior, noise=noise, draws=10_000, rng=0), mass * density, dfs)


@pytest.mark.parametrize(("noise", "dfs"), [(T4, [4]), (LEARNT, DFS)])
def test_weights_and_fractional_counts(noise, dfs):
    post = blm.sample(x, y, noise=noise, weights=WEIGHTS, counts=COUNTS, draws=10_000, rng=0)
    assert_matches(post, likelihood(dfs, WEIGHTS, COUNTS), dfs)


@pytest.mark.parametrize(("noise", "tolerance"), [(T4, 1e-8), (LEARNT, 2e-3)])
def test_the_predictive_is_a_mixture_of_t(noise, tolerance):
    post = blm.sample(x, y, noise=noise, draws=2000, rng=0)
    new, weights, at = np.array([0.0, 5.0]), np.array([1.0, 4.0]), np.array([-4.0, 3.5])
    draws = post.to_arviz().posterior
    coef, df = draws["coef"].values.reshape(-1, 2), np.reshape(draws.get("noise_df", 4), (-1, 1))
    scale = np.sqrt(draws["noise_var"].values.reshape(-1, 1) / weights)
    parts = stats.t(df, coef[:, :1] + coef[:, 1:] * new, scale)
    result = pickle.loads(pickle.dumps(post.predict(new, weights=weights)))
    assert_allclose(result.cdf(at), parts.cdf(at).mean(axis=0), rtol=tolerance)
    assert_allclose(np.exp(result.logpdf(at)), parts.pdf(at).mean(axis=0), rtol=tolerance)
    lower, upper = result.interval(0.98)
    assert_allclose(parts.cdf(lower).mean(axis=0), 0.01, rtol=tolerance)
    assert_allclose(parts.sf(upper).mean(axis=0), 0.01, rtol=tolerance)
    assert_allclose(result.var, parts.var().mean(axis=0) + parts.mean().var(axis=0))
    assert_allclose(np.diag(result.cov), result.var)
    assert_array_equal(result.quantile([[0], [1]])[:, 0], [-np.inf, np.inf])
    for drawn in result.sample(50_000, rng=0), result.sample_apart(300, np.random.default_rng(0)):
        assert_allclose((drawn > upper).mean(axis=0), 0.01, atol=0.4 / len(drawn) ** 0.5)
    assert_allclose(post.predict(new, noise=False).var, parts.mean().var(axis=0))


def test_every_form_of_the_rows_gives_the_same_draws():
    options = {"noise": LEARNT, "rng": 0}
    expected = blm.sample(x, y, workers=1, **options)
    frame = pd.DataFrame({"x": [*x, 1, 2], "y": [*y, np.nan, 5], "c": [1] * 13 + [0]})
    for post in (
        blm.sample("y ~ x", frame, counts="c", missing="drop", **options),
        blm.sample(frame, "y", counts="c", missing="drop", **options),
        blm.sample(scipy.sparse.csr_array(x[:, None]), y, **options),
        pickle.loads(pickle.dumps(expected)),
    ):
        assert_array_equal(post.draws.coef, expected.draws.coef)
        assert f"Noise df: {expected.noise_df.quantile(0.5):.3g}" in str(post.summary())


def test_a_wild_outlier_and_a_change_of_units_leave_the_slope_alone():
    rng = np.random.default_rng(0)
    X = rng.normal(size=100)
    wild = np.r_[1e12, 2 * X[1:] + rng.normal(size=99)]
    post = blm.sample(X, wild, noise=T4, rng=0)
    assert abs(post.coef.mean[1] - 2) < 3 * post.coef.std[1] < 0.5
    moved = blm.sample(1e-30 * (X + 1e6), 1e40 * (wild + 1e6), noise=T4, rng=0)
    assert_allclose(moved.coef.mean[1] / 1e70, post.coef.mean[1], atol=0.01)


def test_an_exact_fit_to_most_rows_warns():
    with pytest.warns(blm.errors.ImproperPosteriorWarning, match="exactly"):
        post = blm.sample(x, 2 * x + (np.arange(12) == 0), noise=T4, rng=0)
    assert_allclose(post.coef.mean, [0, 2], atol=1e-10)


def test_what_it_cannot_take():
    for arguments, error, message in [
        ((blm.fit(x, y).stats,), TypeError, "needs X and y"),
        ((x, np.c_[y, y]), ValueError, "one model"),
        ((x, y, blm.ARD()), ValueError, "cannot take ARD"),
        ((x, y, blm.Pooled()), ValueError, "Pooled"),
        ((x, y, blm.GPrior("eb")), ValueError, "cannot take GPrior"),
        ((np.c_[x, x], y), blm.errors.ImproperPosteriorError, "collinear"),
    ]:
        with pytest.raises(error, match=message):
            blm.sample(*arguments, noise=T4)
