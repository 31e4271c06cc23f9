"""Every distribution reads the same way, and agrees with SciPy's."""

import mpmath
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import blm
from blm._core import draw_normal
from blm.distributions import StudentT
from blm.distributions.mixture import Components

X, Y = oracle.make_data(16, 3)
KNOWN = {"cov": 2.0, "noise_var": 0.6}
L = np.array([[0.0, 1.0, -1.0, 0.0], [1.0, 0.5, 0.5, 2.0]])


def inverse_gamma(exact):
    return stats.invgamma(exact.df / 2, scale=exact.df * exact.s2 / 2)


def read(part, known):
    """Return one of a posterior's distributions, and SciPy's version of it."""
    post = blm.fit(X, Y, blm.Gaussian(**KNOWN) if known else blm.Flat())
    exact = oracle.conjugate(X, Y, **(KNOWN if known else {}))
    match part:
        case "coef":
            return post.coef, exact.contrast(np.eye(4))
        case "contrast":
            return post.contrast(L), exact.contrast(L)
        case "rows":
            return post.predict(X[:6]), exact.predict(X[:6])
        case "row":
            return post.predict(X[0]), exact.contrast(np.append(1, X[0]), noise=1.0)
        case "noise_var":
            return post.noise_var, inverse_gamma(exact)


VECTORS = [(part, known) for part in ("coef", "contrast", "rows") for known in (True, False)]
ALL = [*VECTORS, ("row", True), ("row", False), ("noise_var", False)]


@pytest.fixture(params=ALL, ids=lambda param: f"{param[0]}-{'known' if param[1] else 'unknown'}")
def pair(request):
    return read(*request.param)


def test_moments(pair):
    ours, theirs = pair
    assert_allclose(ours.mean, theirs.mean(), rtol=1e-9, strict=True)
    assert_allclose(ours.std, theirs.std(), rtol=1e-9, strict=True)
    assert_allclose(ours.var, theirs.var(), rtol=1e-9, strict=True)


def test_interval(pair):
    ours, theirs = pair
    assert_allclose(ours.interval(), theirs.interval(0.95), rtol=1e-9)
    assert_allclose(ours.interval(0.5), theirs.interval(0.5), rtol=1e-9)


@pytest.mark.parametrize("u", [1e-12, 0.03, 0.5, 0.999])
def test_quantile_cdf_and_logpdf(pair, u):
    ours, theirs = pair
    value = theirs.ppf(u)
    assert_allclose(ours.quantile(u), value, rtol=1e-9)
    assert_allclose(ours.cdf(value), u, rtol=1e-8)
    assert_allclose(ours.logpdf(value), theirs.logpdf(value), rtol=1e-9, atol=1e-9)


def test_ends_of_the_support(pair):
    ours, theirs = pair
    assert_array_equal([ours.quantile(0.0), ours.quantile(1.0)], [theirs.ppf(0), theirs.ppf(1)])
    assert_array_equal(ours.cdf(-np.inf), 0)
    assert_array_equal(ours.cdf(np.inf), 1)


def test_arguments_broadcast(pair):
    ours, theirs = pair
    u = np.array([[0.1], [0.4], [0.8]])
    assert_allclose(ours.quantile(u), theirs.ppf(u), rtol=1e-9)
    assert_allclose(ours.cdf(u), theirs.cdf(u), rtol=1e-7)


def test_draws_follow_the_distribution(pair):
    ours, theirs = pair
    uniforms = theirs.cdf(ours.sample(10_000, rng=0))
    assert np.all(stats.kstest(uniforms, "uniform", axis=0).pvalue > 1e-4)


def test_draws_come_first_and_follow_the_seed(pair):
    ours, _ = pair
    shape = np.shape(ours.mean)
    assert np.shape(ours.sample(rng=0)) == shape
    assert ours.sample(1, rng=0).shape == (1, *shape)
    assert_array_equal(ours.sample(3, rng=5), ours.sample(3, rng=np.random.default_rng(5)))
    assert np.all(ours.sample(3, rng=5) != ours.sample(3, rng=6))


@pytest.mark.parametrize(("part", "known"), VECTORS)
def test_draws_have_the_stated_covariance(part, known):
    ours, _ = read(part, known)
    observed = np.cov(ours.sample(50_000, rng=0).T)
    oracle.assert_within(observed, ours.cov, np.outer(ours.std, ours.std), tol=0.04)


@pytest.mark.parametrize("df", [1, 2, 3, 4, 5])
def test_heavy_tails_have_infinite_moments(df):
    rows = X[: df + 4], Y[: df + 4]
    post, exact = blm.fit(*rows), oracle.conjugate(*rows)
    assert post.coef.df == df
    assert_allclose(post.coef.scale, exact.scale, rtol=1e-9)
    assert_allclose(post.coef.interval(), exact.contrast(np.eye(4)).interval(0.95), rtol=1e-8)
    assert_array_equal(np.isposinf(post.coef.std), df <= 2)
    assert_array_equal(np.isposinf(post.predict(X).std), df <= 2)
    assert np.isposinf(post.noise_var.mean) == (df <= 2)
    assert np.isposinf(post.noise_var.std) == (df <= 4)


@pytest.mark.parametrize("df", [1.5, 2.2, 3.0, 4.0, 7.0, 15.0])
@pytest.mark.parametrize("u", [1e-30, 1e-75, 1e-170, 1e-305])
def test_student_quantiles_at_tiny_probabilities(df, u):
    z = mpmath.mpf(StudentT(np.zeros(1), np.ones(1), 0.0, 1.0, df).quantile(u)[0])
    assert z < 0
    tail = mpmath.betainc(df / 2, 0.5, 0, df / (df + z * z), regularized=True) / 2
    assert_allclose(float(tail), u, rtol=1e-10)


@pytest.mark.parametrize("df", [60.0, 1000.0])
@pytest.mark.parametrize("u", [1e-75, 1e-170, 1e-305])
def test_student_quantiles_at_tiny_probabilities_where_the_tail_is_not_yet_a_power(df, u):
    test_student_quantiles_at_tiny_probabilities(df, u)


def test_student_density_is_accurate_at_huge_degrees_of_freedom():
    coef = blm.fit(X, Y, counts=np.full(len(Y), 1e12)).coef
    expected = stats.norm.logpdf(0) - np.log(coef.scale)
    assert_allclose(coef.logpdf(coef.mean), expected, rtol=1e-9)


def test_noise_variance_is_never_negative():
    noise_var = blm.fit(X, Y).noise_var
    assert_array_equal(noise_var.cdf([-1.0, 0.0]), 0)
    assert_array_equal(noise_var.logpdf([-1.0, 0.0]), -np.inf)


def test_known_noise_variance_is_a_point():
    point = blm.fit(X, Y, blm.Gaussian(**KNOWN)).noise_var
    assert (point.mean, point.std, point.var) == (0.6, 0, 0)
    assert_array_equal([*point.interval(), point.quantile(0.2), *point.sample(3, rng=0)], 0.6)
    assert_array_equal(point.cdf([0.5, 0.6, 0.7]), [0, 1, 1])


def test_fixed_coefficient_is_a_point():
    coef = blm.fit(X, Y, blm.NormalInverseGamma(mean=2.0, cov=[1.0, 0.0, 1.0])).coef
    assert_array_equal(np.array(coef.interval())[:, 2], 2)
    assert_array_equal(coef.sample(5, rng=0)[:, 2], 2)
    assert (coef.cdf(1.9)[2], coef.cdf(2.1)[2]) == (0, 1)


def test_joint_draws_pair_each_coefficient_with_its_variance():
    exact = oracle.conjugate(X[:8], Y[:8])
    coef, noise_var = blm.fit(X[:8], Y[:8]).sample(20_000, rng=0)
    white = np.linalg.solve(exact.root, (coef - exact.mean).T) / np.sqrt(noise_var)
    assert stats.kstest(noise_var, inverse_gamma(exact).cdf).pvalue > 1e-4
    assert stats.kstest(np.sum(white**2, axis=0), stats.chi2(4).cdf).pvalue > 1e-4


def test_joint_draws_are_a_named_pair(data, model):
    post = blm.fit(*data, model.prior)
    one, many = post.sample(rng=0), post.sample(7, rng=0)
    assert (one.coef.shape, np.shape(one.noise_var)) == ((5,), ())
    assert (many.coef.shape, many.noise_var.shape) == ((7, 5), (7,))


@pytest.mark.parametrize("df", [1.0, 2.5, 7.0, 29.0, 59.0, 61.0, 1e3, 1e9])
def test_many_student_probabilities_keep_their_digits(df):
    z = np.r_[np.linspace(-20, 20, 4001), -1e3, 1e3, -1e50, -np.inf, np.inf, np.nan]
    t = blm.distributions.StudentT(np.zeros(len(z)), np.ones(len(z)), 0.0, 1.0, df)
    assert_allclose(t.cdf(z), stats.t.cdf(z, df), rtol=1e-12)


@pytest.mark.parametrize("count", [1, 7, 8, 43])
@pytest.mark.parametrize("df", [1.5, 20.0, 500.0])
def test_mixtures_of_any_size_agree_with_sums_over_their_components(count, df):
    rng, n = np.random.default_rng(count), 400
    weights, means = rng.dirichlet(np.ones(count), n), rng.normal(size=(n, count))
    scales, v = np.exp(2 * rng.normal(size=(n, count))), 3 * rng.normal(size=n)
    mixtures, each = Components(weights, means, scales, np.full(n, df)), stats.t(df, means, scales)
    assert_allclose(mixtures.cdf(v), np.vecdot(weights, each.cdf(v[:, None])), rtol=1e-11)
    with np.errstate(divide="ignore"):
        density = special.logsumexp(each.logpdf(v[:, None]), axis=1, b=weights)
        assert_allclose(mixtures.logpdf(v), density, rtol=1e-10, atol=1e-9)
    for u in np.full(n, 1e-8), rng.random(n):
        assert_allclose(np.vecdot(weights, each.cdf(mixtures.quantile(u)[:, None])), u, rtol=1e-8)


def test_normal_draws_are_the_box_muller_transform_of_the_generators_words():
    words = np.random.PCG64(3).random_raw((40, 2, 256))
    first, second = np.moveaxis((words >> 12) / 2**52, 1, 0)
    points = np.sqrt(-2 * np.log(1 - first)) * np.exp(2j * np.pi * (second - 0.5))
    expected = np.stack([points.real, points.imag], axis=1)
    assert_allclose(draw_normal(np.random.default_rng(3), words.shape), expected, atol=1e-14)


@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.Philox, np.random.SFC64])
@pytest.mark.parametrize("size", [15, 16, 531])
def test_normal_draws_from_any_generator_are_independent(bits, size):
    rng = np.random.Generator(bits(0))
    draws = np.array([draw_normal(rng, size) for _ in range(2000)])
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-4
    for values in draws, draws**2:
        assert np.abs(np.corrcoef(values.T) - np.eye(size)).max() < 0.14


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("size", [3, 8, 41, 30_000])
def test_draws_are_the_mean_plus_a_root_of_the_covariance_times_noise(size, intercept):
    X, y = oracle.make_data(60, 11)
    prior = blm.Gaussian(**KNOWN)
    post = blm.fit(X, np.c_[y, -y], prior, intercept=intercept, correlated=False)
    draws = post.sample(size, rng=0).coef
    root = np.linalg.cholesky(np.linalg.inv(post.coef.cov[0]))
    assert_allclose((draws - post.coef.mean) @ root, draw_normal(0, draws.shape), atol=1e-8)
    alone = blm.fit(X, np.c_[y, -y], prior, intercept=intercept, correlated=False, workers=1)
    assert_array_equal(alone.sample(size, rng=0).coef, draws)
