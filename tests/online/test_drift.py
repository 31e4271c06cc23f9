"""Coefficients that follow a random walk, against statsmodels and against mpmath."""

import pickle
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import blm
from blm.distributions import Normal

N, DRIFT = 60, np.array([0.02, 0.1, 0.0])
COV = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, 0.2], [0.1, 0.2, 3.0]])
MEAN = np.array([0.5, -1.0, 2.0])
KNOWN = blm.Gaussian(mean=MEAN, cov=COV, noise_var=0.7, include_intercept=True)
UNKNOWN = blm.NormalInverseGamma(mean=MEAN, cov=COV, nu=3, s=2, include_intercept=True)


def series(n=N, p=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    y = 1 + X[:, 0] * np.cumsum(rng.normal(0, 0.3, n)) + X[:, 1] + rng.normal(size=n)
    return X, y, rng.uniform(0.5, 2, n), np.cumsum(rng.integers(0, 4, n)) / 2


X, Y, WEIGHTS, TIMES = series()


def kalman(design, y, drift, noise=1.0, times=None, start=None):
    n, q = design.shape
    model = KalmanSmoother(1, q)
    model.bind(y.copy())
    model["design"], model["obs_cov"] = design.T[None], np.broadcast_to(noise, (1, 1, n)).copy()
    model["transition"] = model["selection"] = np.eye(q)
    steps = np.ones(n) if times is None else np.diff(times, append=times[-1])
    model["state_cov"] = np.diag(np.broadcast_to(drift, q))[..., None] * steps
    model.initialize_diffuse() if start is None else model.initialize_known(*start)
    return model.smooth()


def scale(distribution):
    return distribution.std if isinstance(distribution, Normal) else distribution.scale


def assert_states(coef, mean, cov, variance=1.0, rows=slice(None)):
    assert_allclose(coef.mean[rows], mean.T[rows], rtol=1e-8, atol=1e-10)
    assert_allclose(
        scale(coef)[rows] ** 2, (cov.diagonal() * variance)[rows], rtol=1e-8, atol=1e-12
    )


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("prior", [blm.Flat(), KNOWN, UNKNOWN], ids=lambda p: type(p).__name__)
def test_equals_the_kalman_filter_and_smoother(prior, timed):
    y, times, flat = Y.copy(), TIMES if timed else None, prior == blm.Flat()
    y[[10, 11, N - 1]] = np.nan
    noise = (0.7 if prior is KNOWN else 1) / WEIGHTS
    peer = kalman(sm.add_constant(X), y, DRIFT, noise, times, None if flat else (MEAN, COV))
    spread, counted = peer.forecasts_error_cov[0, 0], ~np.isnan(y) & (np.arange(N) >= 3 * flat)
    squares = np.cumsum(np.where(counted, peer.forecasts_error[0] ** 2 / spread, 0))
    df = np.cumsum(counted) + 3 * (not flat)
    variance = np.ones(N) if prior is KNOWN else (squares + 2 * (not flat)) / np.maximum(df, 1)

    options = {"drift": DRIFT, "times": times, "weights": WEIGHTS, "missing": "drop"}
    fits, rows = blm.rolling(X, y, prior, **options), slice(3 * flat, None)
    assert_states(fits.coef, peer.filtered_state, peer.filtered_state_cov, variance[:, None], rows)
    assert fits.ok[rows].all()
    assert_allclose(fits.forecast.mean[4 * flat :], peer.forecasts[0, 4 * flat :], rtol=1e-8)
    assert_allclose(scale(fits.forecast)[4:] ** 2, spread[4:] * variance[3:-1], rtol=1e-8)

    smooth = blm.rolling(X, y, prior, smooth=True, **options)
    assert_states(smooth.coef, peer.smoothed_state, peer.smoothed_state_cov, variance[-1])
    assert_array_equal(smooth.forecast.mean, fits.forecast.mean)


@pytest.mark.parametrize("p", [2, 6, 7, 8, 17])
def test_any_width_without_an_intercept_and_from_a_known_start(p):
    X, y, *_ = series(p=p, seed=p)
    cov, drift = np.r_[0, 0, np.ones(p - 2)], np.r_[0, np.linspace(0.01, 0.1, p - 1)]
    peer = kalman(X, y, drift, start=(np.full(p, 0.5), np.diag(cov)))
    prior = blm.Gaussian(mean=0.5, cov=cov, noise_var=1.0)
    fits = blm.rolling(X, y, prior, drift=drift, intercept=False)
    assert_states(fits.coef, peer.filtered_state, peer.filtered_state_cov)
    fits = blm.rolling(X, y, prior, drift=drift, intercept=False, smooth=True)
    assert_states(fits.coef, peer.smoothed_state, peer.smoothed_state_cov)


def test_no_drift_is_the_plain_fit_even_after_dropped_first_rows():
    y, prior = np.r_[np.nan, np.nan, Y[2:]], blm.NormalInverseGamma(cov=0.1, nu=1, s=1)
    fits = blm.rolling(X, y, prior, drift=0, smooth=True, missing="drop")
    post = blm.fit(X, y, prior, missing="drop")
    assert_allclose(fits.coef.mean, np.tile(post.coef.mean, (N, 1)))
    assert_allclose(fits.coef.std, np.tile(post.coef.std, (N, 1)))


def test_large_offsets_keep_their_digits():
    shifted, y, drift = X + np.array([1e4, 1e9]), Y + 1e8, [0.02, 1e-3, 0]
    with mpmath.workdps(120):
        mean, cov = mpmath.zeros(3, 1), mpmath.eye(3) * mpmath.mpf(10) ** 60
        for row, response in zip(shifted, y, strict=True):
            x, cov = mpmath.matrix([1, *row]), cov + mpmath.diag(drift)
            gain = cov * x / (1 + (x.T * cov * x)[0])
            mean, cov = mean + gain * (response - (x.T * mean)[0]), cov - gain * (x.T * cov)
    fits = blm.rolling(shifted, y, blm.Gaussian(cov=np.inf, noise_var=1.0), drift=drift)
    assert_allclose(fits.coef.mean[-1], [float(value) for value in mean], rtol=1e-8)
    assert_allclose(fits.coef.var[-1], [float(cov[j, j]) for j in range(3)], rtol=1e-8)


def test_rolling_keeps_its_digits_through_a_row_of_huge_leverage():
    X, y, *_ = series(400)
    X[[100, 300]] *= 1e7
    fits, stream = blm.rolling(X, y, drift=DRIFT), blm.Stream(2, drift=DRIFT)
    assert_allclose(fits.forecast.scale, stream.run(X, y).scale, rtol=1e-10)
    assert_allclose(fits.coef.scale[-1], stream.posterior.coef.scale, rtol=1e-10)


@pytest.mark.parametrize("smooth", [False, True])
def test_groups_and_responses_are_separate_series(smooth):
    groups, both = np.arange(N) % 3 == 0, np.column_stack([Y, Y[::-1]])
    fits = blm.rolling(X, both, drift=DRIFT, groups=groups, times=TIMES, smooth=smooth)
    for rows in groups, ~groups:
        for k, y in enumerate(both.T):
            alone = blm.rolling(X[rows], y[rows], drift=DRIFT, times=TIMES[rows], smooth=smooth)
            assert_allclose(fits.coef.mean[rows, k], alone.coef.mean)
            assert_allclose(fits.coef.scale[rows, k], alone.coef.scale)


def test_formulas_name_the_drift_and_dates_count_in_days():
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(TIMES, "D")
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y, "when": when})
    fits = blm.rolling("y ~ a + b", frame, drift={"Intercept": 0.02, "a": 0.1}, times="when")
    assert_array_equal(fits.drift, DRIFT)
    assert_allclose(fits.coef.mean, blm.rolling(X, Y, drift=DRIFT, times=TIMES).coef.mean)


EXTRAS = [{}, {"noise_half_life": 10}, {"noise": blm.HeavyTailed()}]


@pytest.mark.parametrize("options", EXTRAS, ids=str)
@pytest.mark.parametrize("timed", [False, True])
def test_streams_and_banks_agree_with_rolling(timed, options):
    options = options | {"drift": DRIFT}
    fits = blm.rolling(X, Y, UNKNOWN, times=TIMES if timed else None, **options)
    stream, block = (blm.Stream(2, UNKNOWN, timed=timed, **options) for _ in range(2))
    bank = blm.StreamBank(1, 2, UNKNOWN, timed=timed, **options)
    assert bank.add() == 1
    for i in range(N):
        time = {"time": TIMES[i]} if timed else {}
        expected = fits.forecast.mean[i], fits.forecast.scale[i]
        one, rows = stream.predict(X[i], **time), stream.predict(X[[i, i]], **time)
        arms = bank.predict(X[i], **time)
        assert_allclose((one.mean, one.scale), expected)
        assert_allclose((rows.mean[1], rows.scale[1]), expected)
        assert_allclose((arms.mean[1], arms.scale[1]), expected)
        stream.update(X[i], Y[i], **time)
        bank.update(1, X[i], Y[i], **time)
    assert_allclose(block.run(X, Y, **{"time": TIMES} if timed else {}).scale, fits.forecast.scale)
    for post in stream.posterior, block.posterior, bank[1], fits.stream().posterior:
        assert_allclose(post.coef.mean, fits.coef.mean[-1])
        assert_allclose(post.coef.scale, fits.coef.scale[-1])
    bank.reset(1)
    assert_allclose(bank[1].coef.mean, MEAN)
    assert_allclose(bank[1].coef.cov, 2 * COV)


def test_a_gap_keeps_the_mean_and_widens_predictions_and_draws():
    bank = blm.StreamBank(1, 2, KNOWN, drift=DRIFT, timed=True)
    bank.update(0, X, Y, time=TIMES)
    x, later, rng = np.array([2.0, 1.0]), TIMES[-1] + 1000, np.random.default_rng(0)
    now, then = bank.predict(x, noise=False), bank.predict(x, noise=False, time=later)
    assert_allclose(then.mean, now.mean)
    assert_allclose(then.var, now.var + 1000 * (0.02 + 4 * 0.1))
    single = [bank.thompson(x, rng, time=later) for _ in range(2000)]
    for draws in single, bank.thompson(np.tile(x, (2000, 1)), rng, time=later):
        assert np.std(draws) == pytest.approx(then.std[0], rel=0.06)


def test_heavy_tails_keep_an_outlier_out_of_the_smoother():
    y, options = np.where(np.arange(N) == 30, 100, Y), {"drift": DRIFT, "smooth": True}
    clean = blm.rolling(X, Y, UNKNOWN, **options).coef.mean
    robust = blm.rolling(X, y, UNKNOWN, noise=blm.HeavyTailed(), **options).coef.mean
    assert np.abs(robust - clean).max() < 1
    assert np.abs(blm.rolling(X, y, UNKNOWN, **options).coef.mean - clean).max() > 5


@pytest.mark.parametrize("options", EXTRAS, ids=str)
def test_the_smoother_ends_where_the_filter_does(options):
    fits, smooth = (blm.rolling(X, Y, drift=DRIFT, smooth=s, **options) for s in (False, True))
    assert_allclose(smooth.coef.mean[-1], fits.coef.mean[-1])
    assert_allclose(smooth.coef.scale[-1], fits.coef.scale[-1])
    assert_allclose(pickle.loads(pickle.dumps(smooth)).coef.scale, smooth.coef.scale)


def test_learnt_drift_of_the_nile_is_the_maximum_likelihood_estimate():
    flow = sm.datasets.nile.load_pandas().data["volume"].to_numpy()
    model = sm.tsa.UnobservedComponents(flow, "local level", use_exact_diffuse=True)
    noise, level = model.fit(disp=False, method="nm", maxiter=1000, xtol=1e-7).params
    fits = blm.rolling(np.empty((100, 0)), flow, drift="auto")
    assert_allclose(fits.drift, [level / noise], rtol=0.01)


def test_learnt_drift_finds_which_coefficient_moves_in_any_units():
    X, y, *_ = series(1500)
    drift = blm.rolling(X, y, drift="auto").drift
    assert drift[1] == pytest.approx(0.09, rel=0.3)
    assert drift[[0, 2]].max() < 1e-3
    rows = X * [100, 1], np.column_stack([y * 1e5, X[:, 1] + np.cos(y)])
    both = blm.rolling(*rows, drift="auto")
    assert_array_equal(blm.rolling(*rows, drift=both.drift).coef.mean, both.coef.mean)
    assert both.drift[0, 1] == pytest.approx(drift[1] / 1e4, rel=0.01)
    assert both.drift[1, 1] < both.drift[0, 1] / 100


def test_heavy_tails_learn_the_drift_that_outliers_hide():
    rng, none = np.random.default_rng(0), np.empty((2000, 0))
    y = np.cumsum(rng.normal(0, 0.3, 2000)) + rng.normal(size=2000)
    y[25::50] += 40
    assert blm.rolling(none, y, drift="auto").drift[0] < 0.01
    assert 0.03 < blm.rolling(none, y, drift="auto", noise=blm.HeavyTailed()).drift[0] < 0.27


def test_a_fit_hands_on_to_a_drifting_stream():
    stream = blm.fit(X[:30], Y[:30], KNOWN).stream(drift=DRIFT)
    times = np.maximum(np.arange(N), 29)
    fits = blm.rolling(X, Y, KNOWN, drift=DRIFT, times=times)
    assert_allclose(stream.run(X[30:], Y[30:]).std, fits.forecast.std[30:])
    assert_allclose(stream.posterior.coef.mean, fits.coef.mean[-1])


def test_learnt_drift_is_capped_where_there_is_no_noise():
    y = np.cumsum(np.cumsum(np.random.default_rng(0).normal(size=200)))
    assert_allclose(blm.rolling(np.empty((200, 0)), y, drift="auto").drift, [1e4])


@pytest.mark.parametrize("intercept", [True, False])
def test_streams_and_their_posteriors_are_saved(intercept, tmp_path):
    stream = blm.Stream(2, blm.NormalInverseGamma(cov=2.0), drift=0.1, intercept=intercept)
    stream.update(X[:40], Y[:40])
    blm.save(stream, tmp_path / "stream")
    blm.save(stream.posterior, tmp_path / "post")
    assert_allclose(blm.load(tmp_path / "post").coef.std, stream.posterior.coef.std)
    copies = blm.load(tmp_path / "stream"), pickle.loads(pickle.dumps(stream))
    expected = stream.run(X[40:], Y[40:])
    for copy in copies:
        assert repr(copy) == repr(stream)
        assert_allclose(copy.run(X[40:], Y[40:]).std, expected.std)


@pytest.mark.parametrize("prior", [blm.Flat(), KNOWN, UNKNOWN])
def test_a_drifting_posterior_shows_its_prior_and_is_no_fit(prior, tmp_path):
    bank = blm.rolling(X, Y, prior, drift=DRIFT, groups=np.arange(N) % 2).stream()
    blm.save(bank[1], tmp_path / "post")
    for post in bank[1], blm.load(tmp_path / "post"), pickle.loads(pickle.dumps(bank[1])):
        assert post.prior == prior
        assert repr(prior) in repr(post)
        assert "drifting" in str(post.summary())
        assert "R²" not in str(post.summary())
        assert_allclose(post.coef.std, bank[1].coef.std)
    for call in (
        lambda: post.log_evidence,
        lambda: post.update(X, Y),
        lambda: post.loo(X, Y),
        lambda: blm.StreamBank(1, 2, prior).__setitem__(0, post),
        post.stream,
        post.shrinkage,
        post.diagnose,
    ):
        with pytest.raises(ValueError, match="cannot follow a stream with drift"):
            call()


def test_responses_carry_on_in_a_bank_only_with_one_drift():
    both = np.column_stack([Y, -Y])
    bank = blm.rolling(X, both, drift=[DRIFT, DRIFT]).stream()
    assert_allclose(bank[1].coef.mean, blm.rolling(X, -Y, drift=DRIFT).coef.mean[-1])
    with pytest.raises(ValueError, match=r"fits\.drift\[j\]"):
        blm.rolling(X, both, drift=[DRIFT, 2 * DRIFT]).stream()


def test_a_saved_stream_still_opens():
    stream = blm.load(Path(__file__).parents[1] / "saved" / "v5-drift.npz")
    x = np.arange(40.0)
    design = np.column_stack([np.ones(40), np.cos(x), np.sin(2 * x)])
    stream.update(design[30:, 1:], np.sqrt(x[30:]))
    peer = kalman(design, np.sqrt(x), DRIFT, 0.7, start=(MEAN, COV))
    assert_allclose(stream.posterior.coef.mean, peer.filtered_state[:, -1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: blm.Stream(2, drift=0.1, window=5), "drift cannot.*window"),
        (lambda: blm.Stream(2, drift=0.1, window="5D"), "drift cannot.*window"),
        (lambda: blm.Stream(2, drift=0.1, forget=0.9), "drift cannot.*forget"),
        (lambda: blm.Stream(2, drift=0.1, half_life="1D"), "drift cannot.*half_life"),
        (lambda: blm.Stream(2, drift=0.1).remove(X[0], 1.0), "drift"),
        (lambda: blm.Stream(2, drift=0.1).decay(0.5), "drift"),
        (lambda: blm.StreamBank(1, 2, drift=0.1).decay(0.5), "drift"),
        (lambda: blm.Stream(2, drift="auto"), "Only rolling"),
        (lambda: blm.Stream(2, drift=-1), "not negative"),
        (lambda: blm.Stream(2, drift=np.inf), "finite"),
        (lambda: blm.Stream(2, drift=[1, 2]), "length 3"),
        (lambda: blm.Stream(2, drift=np.eye(3)), "matrix"),
        (lambda: blm.Stream(2, drift={"z": 1}), "drift names"),
        (lambda: blm.Stream(2, blm.Ridge(), drift=1), "takes the prior"),
        (lambda: blm.Stream(2, blm.Gaussian(cov=1), drift=1), "with noise_var"),
        (lambda: blm.Stream(2, blm.NormalInverseGamma(cov=np.ones((2, 2))), drift=1), "singular"),
        (lambda: blm.rolling(X, Y, smooth=True), "needs drift"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
