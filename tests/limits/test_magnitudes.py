"""Within the manual's ranges each result is right. Beyond them it is right, or is an error that
names overflow or underflow.

The right answer is that of the same problem in units of 1. A RuntimeWarning fails any test.
"""

import contextlib
import re
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import mpmath
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import blm

pytestmark = pytest.mark.filterwarnings("ignore::blm.ConvergenceWarning")
OUT_OF_RANGE = "overflow|underflow"
X, Y = oracle.make_data(30, 3)


class NoSuchInput(Exception):
    """An argument would itself be out of range."""


def times(value, exponent):
    """Return value * 10**exponent, even where that power alone is out of range."""
    with np.errstate(over="ignore"):
        return value * 10.0 ** (exponent / 2) * 10.0 ** (exponent / 2)


class Units(NamedTuple):
    """The powers of ten that multiply the first column, the others, y and the weights."""

    first: int = 0
    others: int = 0
    y: int = 0
    w: int = 0

    def x(self, p=3):
        return np.r_[self.first, np.full(p - 1, self.others)]

    def coef(self, p=3):
        return self.y - np.r_[0, self.x(p)]

    @property
    def noise(self):
        return 2 * self.y + self.w

    def are_in_range(self, case):
        """Return whether the manual's table of magnitudes covers these units in one of `CASES`."""
        columns = np.r_[0, self.x()]  # the first is the intercept's
        limits = [(np.r_[columns, self.y] + self.w / 2, 140)]
        if re.search("tuned|raw|hyper-g|average|horseshoe|laplace", case):
            limits.append((self.y - columns, 140))
        if "raw ridge" in case:
            limits.append((self.x(), 110))
        if case == "laplace":
            limits.append((self.x() + self.w / 2, 80))
        return all(np.abs(powers).max() <= limit for powers, limit in limits)


def given(value, exponent):
    if np.abs(exponent).max() > 300:
        raise NoSuchInput
    return times(value, exponent)


def gaussian(u, p, correlation=0.0):
    slopes = u.coef(p)[1:]
    cov = given(np.eye(p) * (1 - correlation) + correlation, slopes + slopes[:, None])
    return blm.Gaussian(mean=given(0.5, slopes), cov=cov, noise_var=given(1.0, u.noise))


def nig(u, p):
    return blm.NormalInverseGamma(cov=given(1.0, -2 * u.x(p) - u.w), nu=3, s=given(1.0, u.noise))


def same_columns(u):
    if u.first != u.others:
        raise NoSuchInput
    return u.first


def laplace(u, p):
    return blm.Laplace(given(2.0, same_columns(u) - u.y), noise_var=given(1.0, u.noise))


def raw_ridge(u, p):
    same_columns(u)
    return blm.Ridge(standardize=False)


def reads(make, unit, at):
    """Yield each reading of a distribution, and the power of ten that is its unit."""
    yield lambda: make().mean, unit
    yield lambda: make().std, unit
    yield lambda: make().var, 2 * unit
    yield lambda: make().cov, np.add.outer(unit, unit)
    yield lambda: np.array(make().interval()), unit
    yield lambda: make().logpdf(given(at, unit)) + unit * np.log(10), 0
    # Draws may differ in the signs of their directions, so only their size is compared.
    yield lambda: np.abs(times(make().sample(20, rng=0), -unit)).mean() // 50 + 1, 0


def posterior(verb, X, y, w, u, evidence=False, **prior):
    post, p = verb(X, y, weights=w, **prior), X.shape[1]
    yield from reads(lambda: post.coef, u.coef(p), 0.9)
    yield from reads(lambda: post.predict(X[:3], noise=False), u.y, 2.0)
    yield from reads(lambda: post.predict(X[:3], weights=w[:3]), u.y, 2.0)
    yield from reads(lambda: post.noise_var, u.noise, 0.7)
    if evidence:
        yield lambda: post.log_evidence + (len(y) - 1) * u.y * np.log(10), 0


def stream(X, y, w, u, prior):
    stream = blm.Stream(3, prior)
    for row in zip(X, y, w, strict=True):
        stream.update(*row)
    yield from reads(lambda: stream.predict(X[0], noise=False), u.y, 2.0)
    yield lambda: stream.sample(rng=0).coef, u.coef()


def snapshot(X, y, w, u, prior):
    stream = blm.Stream(3, prior)
    stream.update(X, y, w)
    yield from reads(lambda: stream.posterior.coef, u.coef(), 0.9)


def bank(X, y, w, u, prior):
    bank = blm.StreamBank(2, 3, prior)
    bank.update(np.arange(len(y)) % 2, X, y, w)
    yield from reads(lambda: bank.predict(X[0], noise=False), u.y, 2.0)
    yield lambda: bank.thompson(X[0], rng=0), u.y


def rolling(X, y, w, u, prior):
    result = blm.rolling(X, y, prior, window=12, weights=w)
    yield lambda: np.array(result.coef.interval())[:, 12:], u.coef()
    yield lambda: result.forecast.std[12:], u.y


def groups(X, y, w, u, prior):
    post = blm.fit(X, y, prior, weights=w, groups=np.arange(len(y)) % 2)
    yield lambda: np.array(post.coef.interval()), u.coef()


def checks(X, y, w, u, prior):
    post = blm.fit(X, y, prior, weights=w)
    yield lambda: np.array(post.loo(X, y, weights=w).interval()), u.y
    yield lambda: post.shrinkage().factors, 0


def estimate(verb, read, X, y, w, u, **prior):
    result = verb(X, y, weights=w, tol=1e-11, **prior)
    yield lambda: attrgetter(read)(result), u.coef(X.shape[1])


fit = partial(posterior, blm.fit, evidence=True)
sample = partial(posterior, partial(blm.sample, draws=10, warmup=10, chains=2, rng=0))
path = partial(estimate, partial(blm.lasso_path, alphas=None), "coef")
TALL, WIDE = (30, 3, np.asarray), (10, 256, np.asarray)
SPARSE, SPARSE_WIDE = (30, 3, csr_array), (10, 256, csr_array)
PRIORS = {
    "ridge": blm.Ridge(1.0),
    "tuned ridge": blm.Ridge(),
    "raw ridge": raw_ridge,
    "ARD": blm.ARD(),
    "gaussian": gaussian,
    "nig": nig,
}
TALL_PRIORS = PRIORS | {
    "g": blm.GPrior(),
    "hyper-g": blm.GPrior("hyper-g"),
    "correlated": partial(gaussian, correlation=0.3),
    "singular": partial(gaussian, correlation=1.0),
}
CASES = {
    **{name: (fit, TALL, prior) for name, prior in TALL_PRIORS.items()},
    **{f"wide {name}": (fit, WIDE, PRIORS[name]) for name in ("ridge", "gaussian", "nig")},
    "flat": (partial(posterior, blm.fit), TALL, None),
    "sparse": (fit, SPARSE, blm.Ridge(1.0)),
    "sparse wide": (fit, SPARSE_WIDE, blm.Ridge(1.0)),
    "groups": (groups, TALL, blm.Flat()),
    "tuned groups": (groups, TALL, blm.Ridge()),
    "stream": (stream, TALL, blm.Flat()),
    "gaussian stream": (stream, TALL, gaussian),
    "bank": (bank, TALL, nig),
    "rolling": (rolling, TALL, blm.Flat()),
    **{
        f"{name} {verb.__name__}": (verb, TALL, TALL_PRIORS[name])
        for name in ("tuned ridge", "raw ridge", "hyper-g")
        for verb in (snapshot, bank, rolling)
    },
    "checks": (checks, TALL, blm.Ridge(1.0)),
    "path": (path, TALL, None),
    "cv": (partial(estimate, partial(blm.lasso_cv, rng=0), "best.coef"), TALL, None),
    "map": (partial(estimate, blm.map_estimate, "coef"), TALL, laplace),
    "average": (partial(posterior, blm.average_models), TALL, None),
    "horseshoe": (sample, TALL, blm.Horseshoe()),
    "laplace": (sample, TALL, laplace),
}
MODERATE = [Units(20, 20, -20, 20), Units(-30, 0, 30, -30)]
EXTREME = [
    *(
        Units(*(power * np.array(where)))
        for power in (-300, -170, -150, -130, 130, 170, 300)
        for where in [(1, 1, 0, 0), (1, 0, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)]
    ),
    *(Units(x, x, y) for x in (-130, 130) for y in (-130, 130)),
    Units(-200, -200, 0, 200),
    Units(0, 0, -200, 200),
    Units(-130, -130, 0, -100),
    Units(200, 200, -130, -200),
]
HUGE_AND_LIGHT = [Units(200, 200, 0, -200), Units(0, 0, 200, -200)]


@contextlib.contextmanager
def refusal_allowed(allowed):
    """Pass over an argument that cannot be made, and if ``allowed`` over an error of range."""
    try:
        yield
    except NoSuchInput:
        pass
    except (ValueError, blm.errors.ImproperPosteriorWarning) as error:
        if not (allowed and re.search(OUT_OF_RANGE, str(error))):
            raise


@pytest.mark.filterwarnings("error::blm.errors.ImproperPosteriorWarning")
@pytest.mark.parametrize("case", CASES)
def test_units(case):
    check_units(case, MODERATE + EXTREME)


@pytest.mark.filterwarnings("error::blm.errors.ImproperPosteriorWarning")
@pytest.mark.parametrize("case", CASES)
def test_huge_values_with_tiny_weights(case):
    if case in ("stream", "bank", "rolling"):  # which bound each value before it is weighted too
        with pytest.raises(ValueError, match="overflow"):
            check_units(case, HUGE_AND_LIGHT)
    else:
        check_units(case, HUGE_AND_LIGHT)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_draws_of_responses_whose_variance_is_out_of_range(unit):
    predictive = blm.fit(X, Y * unit, weights=1 / unit).predict(X[:2], weights=1 / unit)
    draws = predictive.sample(4000, rng=0) / unit
    assert_allclose(draws.std(axis=0), predictive.std / unit, rtol=0.05)


def check_units(case, all_units):
    verb, (n, p, layout), prior = CASES[case]
    X, y = oracle.make_data(n, p)

    def readings(u):
        options = {} if prior is None else {"prior": prior(u, p) if callable(prior) else prior}
        weights = given(np.linspace(0.5, 2, n), u.w)
        return list(verb(layout(given(X, u.x(p))), given(y, u.y), weights, u, **options))

    expected = [read() for read, _ in readings(Units())]
    for units in all_units:
        beyond = not units.are_in_range(case)
        with refusal_allowed(beyond):
            for i, (read, unit) in enumerate(readings(units)):
                with refusal_allowed(beyond or np.abs(unit).max() >= 300):
                    found = times(read(), -unit)
                    assert_allclose(found, expected[i], 1e-5, 1e-7, err_msg=f"{units}, read {i}")


def test_the_root_of_a_variance_that_is_out_of_range_can_be_read():
    for x, y, word in [(1e-130, 1e130, "overflow"), (1e130, 1e-130, "underflow")]:
        coef = blm.fit(X * x, Y * y).coef
        assert_allclose(coef.std[1:] * x / y, blm.fit(X, Y).coef.std[1:], rtol=1e-11)
        with pytest.raises(ValueError, match=f"{word}.*read std"):
            _ = coef.var


def test_a_prior_that_swamps_a_tiny_column_needs_none_of_its_digits():
    post = blm.fit(X * [1e-200, 1, 1], Y, blm.Gaussian(cov=4.0, noise_var=1.0))
    assert_allclose(post.coef.std[1], 2)


FITS = {
    "flat": blm.fit,
    "tuned ridge": partial(blm.fit, prior=blm.Ridge()),
    "hyper-g": partial(blm.fit, prior=blm.GPrior("hyper-g")),
    "singular": partial(blm.fit, prior=blm.Gaussian(cov=np.ones((3, 3)), noise_var=1.0)),
    "average": blm.average_models,
    "horseshoe": partial(blm.sample, prior=blm.Horseshoe(), draws=10, warmup=10, rng=0),
}


@pytest.mark.parametrize("verb", FITS.values(), ids=FITS)
@pytest.mark.parametrize("m", [1, 4])
def test_new_rows(verb, m):
    post = verb(X, Y, intercept=False)
    expected = post.predict(X[:m], noise=False)
    for size in (1e-300, 1e-170, 1e-135, 1e135, 1e170, 1e300):
        with refusal_allowed(not 1e-140 < size < 1e140):
            found = post.predict(X[:m] * size, noise=False)
            assert_allclose([found.mean / size, found.std / size], [expected.mean, expected.std])


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("count", [3e12, 1e30, 1e200, 1e280, 1e300])
def test_huge_counts(name, count):
    verb, weighs_fits = FITS[name], name not in ("flat", "singular")
    if count > 1e280 or (weighs_fits and count * len(Y) > 1e14):
        with pytest.raises(
            ValueError, match="overflow" if count > 1e280 else r"sum to over 1e\+14"
        ):
            verb(X, Y, counts=count)
        return
    if name == "horseshoe":  # other counts take other random numbers, so compare long chains
        verb = partial(verb, draws=5000)
    expected, found = verb(X, Y, counts=1e10).coef, verb(X, Y, counts=count).coef
    # A sampler's mean has a Monte Carlo error, which is a share of its standard deviation.
    error = expected.std.max() if name == "horseshoe" else 0
    assert_allclose(found.mean, expected.mean, rtol=1e-6, atol=error)
    assert_allclose(found.std * np.sqrt(count), expected.std * 1e5, rtol=0.03 if error else 1e-6)


def test_extreme_numbers_in_a_prior():
    flat = blm.fit(X, Y, blm.Gaussian(precision=0.0, noise_var=1.0)).coef
    assert_allclose(blm.fit(X, Y, blm.Gaussian(cov=1e300, noise_var=1.0)).coef.std, flat.std)
    assert_allclose(blm.fit(X, Y, blm.Gaussian(cov=1e-300, noise_var=1.0)).coef.std[1:], 1e-150)
    near, far = (blm.fit(X, Y, blm.GPrior(g)).log_evidence for g in (1e100, 1e300))
    assert_allclose(near - far, 3 / 2 * np.log(1e200))
    for prior in [
        blm.Gaussian(cov=1e300, noise_var=1e-300),
        blm.Gaussian(cov=1e-300, noise_var=1e300),
        blm.Gaussian(mean=1e300, cov=1.0, noise_var=1.0),
        blm.GPrior(mean=1e300),
        blm.GPrior("hyper-g", a=1e300),
    ]:
        with pytest.raises(ValueError, match=OUT_OF_RANGE):
            blm.fit(X, Y, prior)


@pytest.mark.parametrize(("verb", "needed"), [("flat", 4), ("tuned ridge", 1), ("horseshoe", 1)])
def test_draws_with_next_to_no_degrees_of_freedom(verb, needed):
    with pytest.raises(ValueError, match="overflow"):
        FITS[verb](X, Y, counts=(needed + 1e-6) / len(Y)).sample(100, rng=0)


def test_far_tails_of_a_student_t():
    t = blm.distributions.StudentT(np.float64(0), np.float64(1), 0.0, np.float64(1), 0.005)
    x, df = mpmath.mpf(t.interval()[1]), mpmath.mpf(0.005)
    tail = mpmath.betainc(df / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2
    assert_allclose(float(tail), 0.025, rtol=1e-10)
    density = (1 + x * x / df) ** (-(df + 1) / 2) / mpmath.beta(df / 2, 0.5) / mpmath.sqrt(df)
    assert_allclose(t.logpdf(float(x)), float(mpmath.log(density)))
    assert_allclose(t.cdf(-float(x)), 0.025, rtol=1e-10)


@pytest.mark.parametrize(("verb", "needed"), [("flat", 4), ("tuned ridge", 1), ("hyper-g", 1)])
def test_quantiles_with_next_to_no_degrees_of_freedom(verb, needed):
    post = FITS[verb](X, Y, counts=(needed + 1e-3) / len(Y))
    for distribution in post.coef, post.predict(X), post.noise_var:
        for read in distribution.interval, partial(distribution.quantile, 0.99):
            with pytest.raises(ValueError, match="overflow"):
                read()
        assert np.isposinf(distribution.quantile(1.0)).all()


def test_a_quantile_that_overflows_only_in_its_units():
    coef = blm.fit(X * 1e-130, Y * 1e130, counts=4.02 / len(Y)).coef
    for read in coef.interval, partial(coef.quantile, 0.01):
        with pytest.raises(ValueError, match="overflow"):
            read()


def test_far_quantiles_of_a_mixture():
    coef = blm.fit(X, Y, blm.Ridge(), counts=1.007 / len(Y)).coef
    lower, upper = coef.interval()
    assert (np.abs([lower, upper]) > 1e160).all()
    assert_allclose([coef.cdf(lower), 1 - coef.cdf(upper)], 0.025)


@pytest.mark.parametrize("x", [X[0], X[:20]])
def test_thompson_with_next_to_no_degrees_of_freedom(x):
    bank = blm.StreamBank(20, 3, blm.NormalInverseGamma(cov=1.0, nu=1e-6, s=1.0), intercept=False)
    with pytest.raises(ValueError, match="overflow"):
        bank.thompson(x, rng=0)


@pytest.mark.parametrize("learnt", [0, len(Y)])
@pytest.mark.parametrize("x", [X[0], X[:4]])
def test_a_bank_at_tiny_rows(x, learnt):
    bank = blm.StreamBank(2, 3, blm.Gaussian(cov=1.0, noise_var=1.0), intercept=False)
    bank.update(np.arange(learnt) % 2, X[:learnt], Y[:learnt])
    line = partial(bank.predict, noise=False)
    assert_allclose(line(x * 1e-145).std * 1e145, line(x).std)
    assert not line(0 * x).std.any()
    for read in line, bank.thompson, partial(bank[0].predict, noise=False):
        with pytest.raises(ValueError, match="underflow"):
            read(x * 1e-170)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("quiet", [[0], [0, 1, 2], [3]])
@pytest.mark.parametrize("unit", [1.0, 1e30])
def test_columns_go_quiet_under_a_tuned_prior(standardize, intercept, quiet, unit):
    rows = np.column_stack(oracle.make_data(2100, 3)) * [1e3, 1, 1, unit]
    rows[30:, quiet] = 0
    prior, options = blm.Ridge(standardize=standardize), {"forget": 0.7, "intercept": intercept}
    stream = blm.Stream(3, prior, **options)
    for block in np.split(rows, 70):
        stream.update(block[:, :3], block[:, 3])
        assert np.isfinite(stream.predict(block[-1, :3]).interval()).all()
    forecast = blm.rolling(rows[:, :3], rows[:, 3], prior, **options).forecast
    assert np.isfinite(forecast.mean[5:]).all()


def test_a_run_out_of_a_tuned_priors_range_learns_nothing():
    stream = blm.Stream(3, blm.Ridge())
    with pytest.raises(ValueError, match="overflow"):
        stream.run(X * 1e-130, Y * 1e130)
    stream.update(X, Y)
    assert_allclose(stream.posterior.coef.mean, blm.fit(X, Y, blm.Ridge()).coef.mean)


@pytest.mark.parametrize("g", ["eb", "hyper-g"])
def test_a_tuned_g_far_from_one(g):
    assert_allclose(blm.fit(X, Y, blm.GPrior(g, mean=1e7)).coef.mean, blm.fit(X, Y).coef.mean, 1e-5)
    for mean in 1e17, 1e135:
        with pytest.raises(ValueError, match=OUT_OF_RANGE):
            blm.fit(X, Y, blm.GPrior(g, mean=mean))
    exact = X.sum(axis=1)
    assert_allclose(blm.fit(X, exact, blm.GPrior(g, nu=1, s=1e-200)).coef.mean[1:], 1)
    with pytest.raises(ValueError, match="overflow"):
        blm.fit(X, exact, blm.GPrior(g, nu=1, s=1e-300))


@pytest.mark.parametrize("shape", [(40, 3), (40, 300)])
def test_a_penalty_that_overflows_once_standardised(shape, rng):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    slopes = blm.fit(X, y, blm.Ridge(1e100)).coef.mean[1:]
    assert_allclose(blm.fit(1e100 * X, y, blm.Ridge(1e100)).coef.mean[1:], slopes / 1e100, 1e-10)
    with pytest.raises(ValueError, match=r"penalty .* overflow"):
        blm.fit(1e105 * X, y, blm.Ridge(1e100))


@pytest.mark.filterwarnings("error")
def test_an_exact_fit_leaves_no_noise_even_at_no_weight():
    x, weights = np.arange(12.0), np.r_[0, np.ones(11)]
    post = blm.fit(x, 2 * x + 1, weights=weights)
    for predictive in (post.predict(x, weights=weights), post.loo(x, 2 * x + 1, weights=weights)):
        assert predictive.std[0] == predictive.var[0] == 0
