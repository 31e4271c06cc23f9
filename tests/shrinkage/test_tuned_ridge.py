"""`Ridge()` with no given penalty, against a fine grid of dense conjugate posteriors."""

import pickle

import numpy as np
import oracle
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import blm

WOBBLE = ((7 * np.arange(750) % 11) - 5) / 5


class Reference:
    """The mixture over τ by the n × n formulas, which share nothing with blm's route."""

    def __init__(self, X, y, intercept=True, standardize=True, weights=None):
        n, p = X.shape
        w = np.ones(n) if weights is None else weights
        self.intercept, self.total = intercept, w.sum()
        self.centre, self.level = (intercept * w @ a / w.sum() for a in (X, y))
        Z, z = (np.sqrt(w) * (X - self.centre).T).T, np.sqrt(w) * (y - self.level)
        variances = (Z**2).sum(axis=0) / n
        self.sd = np.sqrt(np.where((variances > 1e-20) & standardize, variances, 1))
        self.Z, self.df = Z / self.sd, n - intercept
        basis = scipy.linalg.null_space(np.sqrt(w)[None]) if intercept else np.eye(n)
        self.Z, self.z = basis.T @ self.Z, basis.T @ z
        self.U, singular, self.Vt = np.linalg.svd(self.Z)
        self.s = np.where(singular > 1e-10 * singular[0], singular, 0)
        self.constant = np.log(w).sum() / 2 - intercept * np.log(w.sum()) / 2

        ratio = np.sqrt(p if standardize else variances.sum())
        self.log_tau = np.arange(-30, 30, 0.02) - np.log(ratio)
        self.log_prior = stats.halfcauchy.logpdf(np.exp(self.log_tau), scale=1 / ratio)
        self.t = np.exp(2 * self.log_tau)
        logs = self.evidence(self.t) + self.log_prior + self.log_tau
        self.log_evidence = special.logsumexp(logs) + np.log(0.02)
        self.weights = special.softmax(logs)

    def _eigenvalues(self, t, size):
        return 1 + np.multiply.outer(t, np.pad(self.s**2, (0, size - len(self.s))))

    def squares(self, t):
        return ((self.U.T @ self.z) ** 2 / self._eigenvalues(t, len(self.z))).sum(axis=-1)

    def evidence(self, t):
        volume = np.log(self._eigenvalues(t, len(self.z))).sum(axis=-1)
        fit = special.gammaln(self.df / 2) - self.df / 2 * np.log(np.pi * self.squares(t))
        return fit - volume / 2 + self.constant

    def components(self, L, noise):
        """The means and covariances of L @ coef at each τ, in the units of a squared scale."""
        ones = L[:, 0] if self.intercept else np.zeros(len(L))
        along = (L[:, self.intercept :] - np.outer(ones, self.centre)) / self.sd @ self.Vt.T
        spread = self.t[:, None] / self._eigenvalues(self.t, len(self.Vt))
        pull = np.pad(self.s * (self.U.T @ self.z)[: len(self.s)], (0, len(self.Vt) - len(self.s)))
        cov = np.einsum("ai,ki,bi->kab", along, spread, along, optimize=True)
        cov += np.outer(ones, ones) / self.total + noise * np.eye(len(L))
        variance = self.squares(self.t) / self.df
        return spread * pull @ along.T + ones * self.level, cov * variance[:, None, None]

    def check(self, distribution, L, noise=0):
        means, covs = self.components(L, noise)
        mean = self.weights @ means
        cov = np.tensordot(self.weights, covs, 1) * self.df / (self.df - 2)
        cov += (means - mean).T * self.weights @ (means - mean)
        std = np.sqrt(np.diag(cov))
        assert_allclose(distribution.mean / std, mean / std, atol=1e-8)
        assert_allclose(distribution.std, std, rtol=1e-8)
        assert_allclose(distribution.cov / std / std[:, None], cov / std / std[:, None], atol=1e-8)
        parts = stats.t(self.df, means, np.sqrt(covs.diagonal(0, 1, 2)))
        for u in (1e-7, 0.025, 0.5, 0.9):
            v = distribution.quantile(u)
            assert_allclose(self.weights @ parts.cdf(v), u, rtol=1e-4 if u < 1e-3 else 1e-7)
            assert_allclose(distribution.cdf(v), u, rtol=1e-8)
        assert_allclose(np.exp(distribution.logpdf(v)), self.weights @ parts.pdf(v), rtol=1e-6)


def duplicated(X):
    return np.c_[X, X[:, 0], np.ones(len(X))]


CASES = {
    "small": (8, 3, None),
    "tall": (200, 12, None),
    "lapack": (150, 40, None),
    "singular": (40, 4, duplicated),
    "singular-lapack": (90, 33, duplicated),
    "square": (20, 25, None),
    "wide": (15, 300, None),
}


@pytest.fixture(params=CASES)
def problem(request):
    n, p, change = CASES[request.param]
    X, y = oracle.make_data(n, p, seed=3, noise=3.0)
    return (change(X) if change else X), y


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
def test_integration_matches_a_fine_grid(problem, intercept, standardize, rng):
    X, y = problem
    weights = rng.uniform(0.5, 2, len(y))
    post = blm.fit(X, y, blm.Ridge(standardize=standardize), intercept=intercept, weights=weights)
    exact = Reference(X, y, intercept, standardize, weights)
    assert_allclose(post.log_evidence, exact.log_evidence, rtol=1e-9)

    new = np.r_[X[:2], rng.normal(size=(3, X.shape[1]))]
    L = np.c_[np.ones((5, int(intercept))), new]
    exact.check(post.predict(new), L, noise=1)
    exact.check(post.predict(scipy.sparse.csr_array(new), noise=False), L)
    identity = np.eye(L.shape[1])[:4]
    exact.check(post.contrast(identity), identity)
    assert_allclose(post.coef.mean[:4], post.contrast(identity).mean, rtol=1e-9, atol=1e-12)
    assert_allclose(post.coef.std[:4], post.contrast(identity).std, rtol=1e-9)
    assert_allclose(np.array(post.coef.interval())[:, :4], post.contrast(identity).interval())

    noise = stats.invgamma(exact.df / 2, scale=exact.squares(exact.t)[:, None] / 2)
    assert_allclose(post.noise_var.mean, exact.weights @ noise.mean(), rtol=1e-8)
    second = exact.weights @ (noise.var() + noise.mean() ** 2)
    assert_allclose(post.noise_var.var, second - post.noise_var.mean**2, rtol=1e-7)
    bounds = np.array(post.noise_var.interval(0.9))
    assert_allclose(exact.weights @ noise.cdf(bounds), [0.05, 0.95], rtol=1e-6)

    u = np.array([0.01, 0.5, 0.8])
    penalties = post.hyper.quantile(u)
    below = exact.weights.cumsum() - exact.weights / 2
    assert_allclose(1 - np.interp(-np.log(penalties) / 2, exact.log_tau, below), u, atol=3e-3)
    assert_allclose(post.hyper.cdf(penalties), u, rtol=1e-8)
    assert post.prior.penalty == pytest.approx(penalties[1])
    assert post.hyper.mean == np.inf


def test_evidence_finds_the_global_maximum(problem):
    X, y = problem
    post, exact = blm.fit(X, y, blm.Ridge(tune="evidence")), Reference(X, y)
    assert post.log_evidence >= exact.evidence(exact.t).max() - 1e-9
    assert post.hyper is None
    if 0 < post.prior.penalty < np.inf:
        oracle.assert_same_posterior(post, blm.fit(X, y, blm.Ridge(post.prior.penalty)))
        log_t = -np.log(post.prior.penalty)
        best = optimize.minimize_scalar(lambda x: -exact.evidence(np.exp(x)), (log_t - 1, log_t))
        assert log_t == pytest.approx(best.x, abs=1e-4)


def test_a_second_peak_is_not_missed(rng):
    X = np.linalg.qr(rng.normal(size=(30, 30)))[0]
    y = X @ np.r_[30, 9 * np.ones(5), rng.normal(size=24)]
    X = X[:, :6] * np.r_[1e3, np.full(5, 1e-2)]
    exact = Reference(X, y, intercept=False, standardize=False)
    heights = exact.evidence(exact.t)
    assert (
        np.count_nonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:] + 1e-9)) == 2
    )
    for tune, expected in [("evidence", heights.max()), ("integrate", exact.log_evidence)]:
        post = blm.fit(X, y, blm.Ridge(standardize=False, tune=tune), intercept=False)
        assert post.log_evidence == pytest.approx(
            expected, abs=1e-3 if tune == "evidence" else 1e-8
        )


@pytest.mark.parametrize("tune", ["integrate", "evidence"])
def test_draws_have_the_posterior_moments(problem, tune):
    X, y = problem
    post = blm.fit(X, y, blm.Ridge(tune=tune))
    draws, predictive = post.sample(8000, rng=0), post.predict(X[:3] + 1)
    for values, exact in [
        (draws.coef[:, :5], post.contrast(np.eye(len(post.names))[:5])),
        (predictive.sample(8000, rng=1), predictive),
        (draws.noise_var, post.noise_var),
    ]:
        lower, upper = exact.interval(0.8)
        inside = ((lower <= values) & (values <= upper)).mean(axis=0)
        assert_allclose(inside, np.where(lower < upper, 0.8, 1), atol=0.02)


@pytest.mark.parametrize("tune", ["integrate", "evidence"])
def test_units_change_nothing_else(problem, tune, rng):
    X, y = problem
    prior, units = blm.Ridge(tune=tune), 10 ** rng.uniform(-8, 8, X.shape[1])
    expected = blm.fit(X, y, prior).predict(X[:4])
    post = blm.fit(X * units, y * 1e-6, prior, weights=1e5)
    scaled = post.predict(X[:4] * units, weights=1e5)
    assert_allclose(np.array(scaled.interval()) * 1e6, expected.interval(), rtol=1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_the_slope_scales_with_y(unit):
    x = np.arange(8.0)
    post = blm.fit(x, unit * (3 * x + WOBBLE[:8]), blm.Ridge())
    assert post.coef.mean[1] / unit == pytest.approx(3.07632, abs=5e-6)


def test_a_full_set_of_dummies():
    level = np.arange(750) % 3
    post = blm.fit(np.eye(3)[level], level + WOBBLE, blm.Ridge())
    assert_allclose(post.predict(np.eye(3)).mean, [0.00905, 0.99042, 1.99813], atol=5e-6)


@pytest.mark.parametrize("tune", ["integrate", "evidence"])
def test_an_exact_fit_is_least_squares_of_least_norm(tune, rng):
    X = rng.normal(size=(12, 2))
    post = blm.fit(X[:, [0, 0, 1]], 1 + X @ [4, -1], blm.Ridge(tune=tune))
    assert_allclose(post.coef.mean, [1, 2, 2, -1], rtol=1e-12)
    assert post.prior.penalty == post.noise_var.mean == 0
    assert_allclose(post.predict(X[:, [0, 0, 1]]).interval(), [1 + X @ [4, -1]] * 2, atol=1e-12)
    assert post.coef.std[1] > 0.1  # the data never saw how the twins share their slope

    constant = blm.fit(X, np.full(12, 7.0), blm.Ridge(tune=tune))
    assert_allclose(constant.coef.interval(), [[7, 0, 0]] * 2)


def test_noise_can_be_shrunk_to_exactly_zero():
    x = np.arange(11.0)
    post = blm.fit(x, (x - 5) ** 2, blm.Ridge(tune="evidence"))
    assert post.prior.penalty == np.inf
    assert post.coef.mean[1] == post.coef.std[1] == 0


def test_an_unseen_slope_can_have_no_variance():
    x = np.arange(8.0)
    post = blm.fit(np.c_[x, 0 * x], 3 * x + WOBBLE[:8], blm.Ridge())
    assert np.isinf(post.coef.std).tolist() == np.isinf(np.diag(post.coef.cov)).tolist()
    assert np.isinf(post.coef.std).tolist() == [False, False, True]
    assert np.isfinite(post.coef.interval()).all()


def test_one_row_is_too_few():
    with pytest.raises(blm.ImproperPosteriorError, match="too few rows"):
        blm.fit([[1.0, 2.0]], [3.0], blm.Ridge())


@pytest.mark.parametrize(("n", "p"), [(8, 3), (30, 10), (20, 60)])
def test_intervals_cover_when_slopes_share_a_normal(n, p, rng):
    X, slopes = rng.normal(size=(1000, n + 1, p)), rng.normal(size=(1000, p)) / np.sqrt(p)
    mean = np.vecdot(X, slopes[:, None])
    y = mean + rng.normal(size=mean.shape)
    post = blm.fit(X[:, :n], y[:, :n], blm.Ridge())
    for distribution, truth in [
        (post.predict(X[:, n:]), y[:, n:]),
        (post.predict(X[:, :1], noise=False), mean[:, :1]),
        (post.noise_var, 1),
    ]:
        lower, upper = distribution.interval()
        assert ((lower < truth) & (truth < upper)).mean() >= 0.9


@pytest.mark.parametrize("tune", ["integrate", "evidence"])
@pytest.mark.parametrize("kind", ["stack", "responses", "wide", "groups"])
def test_each_model_of_a_batch_is_tuned_alone(kind, tune, rng):
    prior, p = blm.Ridge(tune=tune), 300 if kind == "wide" else 4
    X = rng.normal(size=(3, 20, p))
    X[1, :, 0] = 0
    X = X[[1, 1, 1]] if kind in ("responses", "wide") else X
    y, new = X[..., :4].sum(axis=2) * [[0.1], [1], [9]] + rng.normal(size=(3, 20)), X[0, :6] + 1
    if kind == "groups":
        post = blm.fit(X.reshape(60, p), y.ravel(), prior, groups=np.arange(60) // 20)
        predictive = post.predict(np.tile(new, (3, 1)), groups=np.arange(18) // 6)
    else:
        post = blm.fit(X, y, prior) if kind == "stack" else blm.fit(X[0], y.T, prior)
        predictive = post.predict(new)
    post = pickle.loads(pickle.dumps(post))

    def by_model(values):
        return values.T if kind in ("responses", "wide") else values.reshape(3, 6)

    for i in range(3):
        alone = blm.fit(X[i], y[i], prior)
        assert_allclose(post.coef.cov[i], alone.coef.cov, rtol=1e-7, atol=1e-12)
        assert_allclose(post.coef.quantile(0.1)[i], alone.coef.quantile(0.1), rtol=1e-7)
        assert_allclose(post.log_evidence[i], alone.log_evidence)
        assert_allclose(post.prior.penalty[i], alone.prior.penalty)
        assert_allclose(post.noise_var.quantile(0.3)[i], alone.noise_var.quantile(0.3))
        assert_allclose(by_model(predictive.std)[i], alone.predict(new).std)
        assert_allclose(by_model(predictive.quantile(0.9))[i], alone.predict(new).quantile(0.9))
    assert post.sample(2).coef.shape == (2, 3, p + 1)


@pytest.mark.parametrize("tune", ["integrate", "evidence"])
def test_a_group_of_one_row_is_flagged(data, tune):
    X, y = data
    with pytest.warns(RuntimeWarning, match="1 of 2 groups"):
        post = blm.fit(X, y, blm.Ridge(tune=tune), groups=np.arange(len(y)) > 0)
    for values in [post.coef.std, post.coef.interval()[0], post.sample().coef, post.log_evidence]:
        assert np.isnan(values[0]).all()
        assert np.isfinite(values[1]).all()
    assert "1 with no posterior" in str(post.summary())


def test_streams_tune_afresh_on_each_read(data):
    X, y = data
    stream, bank = blm.Stream(4, blm.Ridge(), window=15), blm.StreamBank(1, 4, blm.Ridge())
    forecasts, rolled = stream.run(X[:-1], y[:-1]), blm.rolling(X, y, blm.Ridge(), window=15)
    bank.update(0, X[-16:-1], y[-16:-1])
    expected = blm.fit(X[-16:-1], y[-16:-1], blm.Ridge())
    assert_allclose(rolled.coef.std[-2], expected.coef.std)
    assert_allclose(forecasts.quantile(0.9), rolled.forecast.quantile(0.9)[:-1])
    for actual in [stream.predict(X[-1]).std, bank.predict(X[-1]).std, rolled.forecast.std[-1]]:
        assert_allclose(actual, expected.predict(X[-1]).std)
    draws = bank.thompson(np.tile(X[-1], (4000, 1)), rng=0)
    assert draws.std() == pytest.approx(expected.predict(X[-1], noise=False).std, rel=0.1)


@pytest.mark.parametrize("shape", [(20, 3), (10, 300)])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_one_extreme_unit_for_all_unstandardised_columns(shape, unit, rng):
    X = rng.normal(size=shape)
    y, prior = X[:, 0] + rng.normal(size=len(X)), blm.Ridge(standardize=False)
    plain, scaled = blm.fit(X, y, prior), blm.fit(X * unit, y, prior)
    assert_allclose(scaled.predict(X * unit).interval(), plain.predict(X).interval(), rtol=1e-6)
    assert_allclose(scaled.coef.std[1:] * unit, plain.coef.std[1:], rtol=1e-6)
    draws = scaled.sample(4000, rng=0).coef[:, 1] * unit
    assert_allclose(np.mean(draws < plain.coef.quantile(0.25)[1]), 0.25, atol=0.03)


def test_no_new_rows_have_an_empty_covariance():
    post = blm.fit([0.0, 1, 3], [1.0, 0, 2], blm.Ridge())
    assert post.predict(np.zeros((0, 1))).cov.shape == (0, 0)


@pytest.mark.parametrize("tune", ["integrate", "evidence"])
def test_one_wide_row_flags_each_response_without_a_triangle(tune):
    with pytest.warns(match="no proper posterior"):
        post = blm.fit(np.ones((1, 500_000)), np.ones((1, 2)), blm.Ridge(tune=tune))
    assert not post.ok.any()
    for values in (post.coef.mean, post.log_evidence, post.predict(np.ones(500_000)).interval()):
        assert np.isnan(values).all()


@pytest.mark.parametrize("p", [*range(5, 19), 31, 32, 33, 128, 330])
@pytest.mark.parametrize("spectrum", ["random", "equal", "clustered", "graded", "deficient"])
def test_directions_of_every_size_and_spectrum(p, spectrum, rng):
    singular = {
        "random": rng.uniform(1, 3, p),
        "equal": np.ones(p),
        "clustered": 1 + np.arange(p) % 2 + 1e-9 * rng.random(p),
        "graded": np.geomspace(1, 1e-7, p),
        "deficient": rng.uniform(1, 3, p) * (np.arange(p) % 3 > 0),
    }[spectrum]
    left, right = (np.linalg.qr(rng.normal(size=(m, p))).Q for m in (p + 9, p))
    X = left * singular @ right.T
    y = X @ rng.normal(size=p) + rng.normal(size=p + 9) / 30
    post = blm.fit(X, y, blm.Ridge(standardize=False, tune="evidence"), intercept=False)
    values = np.sort(post.solved.solution.directions.values[0])
    assert_allclose(np.sqrt(values), np.sort(singular), rtol=1e-10, atol=1e-14)
    gains = 1 / (singular**2 + post.prior.penalty)
    assert_allclose(post.coef.mean, right @ (gains * singular * (y @ left)), atol=1e-10)
    assert_allclose(post.coef.var, post.noise_var.mean * right**2 @ gains, rtol=1e-9)


def test_many_columns_agree_alone_in_a_stack_and_as_responses(rng):
    X, Y = rng.normal(size=(600, 260)), rng.normal(size=(600, 2))
    Y += X[:, :2]
    stack, responses = blm.fit(np.array([X, X]), Y.T, blm.Ridge()), blm.fit(X, Y, blm.Ridge())
    for post in responses, responses[1]:
        which = slice(None) if post is responses else 1
        assert_allclose(post.coef.mean, stack.coef.mean[which], atol=1e-12)
        assert_allclose(post.coef.std, stack.coef.std[which], rtol=1e-10)
        assert_allclose(post.log_evidence, stack.log_evidence[which], rtol=1e-12)
