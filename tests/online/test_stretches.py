"""Long runs of rows go a stretch at a time, and must give what single rows give."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blm

N = 3000
PRIORS = {
    "flat": blm.Flat(),
    "known": blm.Gaussian(cov=2.0, noise_var=0.5),
    "ridge": blm.Ridge(3.0),
}
KINDS = ["plain", "offset", "outlier", "stuck", "collinear", "weights", "dropped"]

pytestmark = pytest.mark.filterwarnings("ignore::blm.errors.ImproperPosteriorWarning")


def problem(kind="plain", p=4, n=N):
    rng = np.random.default_rng(p)
    X, weights = rng.normal(size=(n, p)), None
    if kind == "stuck":
        X[900:2200, 0] = 2.0
    elif kind == "collinear":
        X[:1500, -1] = X[:1500, 0] - X[:1500, 1]
    y = X.sum(axis=1) + rng.normal(size=n)
    if kind == "offset":
        X, y = X + 1e8, y + 1e6
    elif kind == "outlier":
        X[1200, 1], y[1900] = 1e5, 1e8
    elif kind in ("weights", "dropped"):
        weights = rng.exponential(size=n) * (rng.random(n) > 0.1)
    if kind == "dropped":
        X[::37, 1] = y[5::41] = weights[9::53] = np.nan
    return X, y, weights


def in_short_runs(stream, X, y, weights, counts=None):
    """The forecasts from runs that are too short to be cut up."""
    parts = [
        stream.run(*(a if a is None else a[i : i + 60] for a in (X, y, weights, counts)), **DROP)
        for i in range(0, len(y), 60)
    ]
    return [np.concatenate([getattr(part, name) for part in parts]) for name in ("mean", "std")]


DROP = {"missing": "drop"}


def assert_same_forecasts(forecast, mean, std):
    assert_allclose(forecast.mean, mean, rtol=1e-8, atol=1e-7)
    assert_allclose(forecast.std, std, rtol=1e-7)


def assert_same_fit(actual, expected):
    assert_allclose(actual.coef.mean, expected.coef.mean, rtol=1e-7, atol=1e-9)
    assert_allclose(actual.coef.std, expected.coef.std, rtol=1e-8)
    assert_allclose(actual.n, expected.n, rtol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options", [{}, {"forget": 0.99}, {"window": 30}, {"window": 300, "forget": 0.99}], ids=str
)
@pytest.mark.parametrize("prior", PRIORS)
def test_run_and_update_match_single_rows(kind, options, prior):
    X, y, weights = problem(kind)
    counts = None if weights is None else 1.0 + np.arange(N) % 3
    whole, block, parts = (blm.Stream(4, PRIORS[prior], **options) for _ in range(3))
    forecast = whole.run(X, y, weights, counts, **DROP)
    block.update(X, y, weights, counts, **DROP)
    assert_same_forecasts(forecast, *in_short_runs(parts, X, y, weights, counts))
    assert_same_fit(whole.posterior, parts.posterior)
    assert_same_fit(block.posterior, parts.posterior)


@pytest.mark.parametrize("options", [{}, {"window": 200}, {"forget": 0.98}], ids=str)
def test_runs_and_blocks_carry_on_from_each_other(options):
    X, y, _ = problem()
    stream, parts = (blm.Stream(4, PRIORS["ridge"], **options) for _ in range(2))
    mean, std = in_short_runs(parts, X, y, None)
    for first, middle, last in [(0, 130, 400), (400, 750, 2000), (2000, 2001, N)]:
        stream.update(X[first:middle], y[first:middle])
        rows = slice(middle, last)
        assert_same_forecasts(stream.run(X[rows], y[rows]), mean[rows], std[rows])


@pytest.mark.parametrize("p", [1, 6, 11])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("window", [None, 90])
def test_a_prior_is_not_forgotten(p, intercept, window):
    X, y, _ = problem(p=p, n=700)
    mean, cov = np.arange(p + intercept), 0.1 * (np.eye(p + intercept) + 0.5)
    prior = blm.NormalInverseGamma(mean=mean, cov=cov, nu=3, s=2, include_intercept=intercept)
    result = blm.rolling(X + 3, y, prior, intercept=intercept, window=window, forget=0.97)
    for i in [40, 103, 104, 699]:
        held = np.arange(max(i + 1 - (window or N), 0), i + 1)
        fit = blm.fit(X[held] + 3, y[held], prior, intercept=intercept, counts=0.97 ** (i - held))
        assert_allclose(result.coef.mean[i], fit.coef.mean, rtol=1e-10)
        assert_allclose(result.coef.std[i], fit.coef.std, rtol=1e-10)


@pytest.mark.parametrize(
    "cov", [[1, 0, 0, 1], [1, 1e30, 1e-30, 1], *(v * (np.eye(4) + 0.5) for v in (1e-14, 1e-30))]
)
def test_a_stiff_or_vague_prior_keeps_its_digits_under_forgetting(cov):
    X, y, _ = problem()
    prior = blm.NormalInverseGamma(mean=[0.3, 0.7, 1.1, 1.3], cov=cov, nu=3, s=2)
    result = blm.rolling(X, y, prior, forget=0.99)
    fit = blm.fit(X, y, prior, counts=0.99 ** np.arange(N)[::-1])
    assert_allclose(result.noise_var.mean[-1], fit.noise_var.mean, rtol=1e-11)


@pytest.mark.parametrize("p", [1, 2, 3, 7, 13, 34])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("window", [None, 300])
def test_rolling_matches_least_squares(p, intercept, window):
    X, y, _ = problem(p=p, n=1500)
    result = blm.rolling(X, y, window=window, intercept=intercept)
    design = np.column_stack([np.ones(len(y)), X])[:, 1 - intercept :]
    for i in [255, 256, 299, 300, 777, 1498]:
        held = slice(max(i + 1 - (window or N), 0), i + 1)
        coef = np.linalg.lstsq(design[held], y[held])[0]
        assert_allclose(result.coef.mean[i], coef, atol=1e-11)
        residuals = y[held] - design[held] @ coef
        spreads = np.diag(np.linalg.inv(design[held].T @ design[held]))
        noise_var = residuals @ residuals / (len(residuals) - len(coef))
        assert_allclose(result.coef.scale[i] ** 2, noise_var * spreads, rtol=1e-10)
        assert_allclose(result.forecast.mean[i + 1], design[i + 1] @ coef, atol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [{"window": 20}, {"window": 400}, {"window": 150, "forget": 0.99}, {"forget": 0.95}],
    ids=str,
)
def test_rolling_matches_a_stream(kind, options):
    X, y, weights = problem(kind)
    result, stream = blm.rolling(X, y, weights=weights, **options, **DROP), blm.Stream(4, **options)
    mean, std = in_short_runs(stream, X, y, weights)
    compared = np.ones(N, bool)
    if kind == "stuck" and "window" not in options:  # the slope fades into rounding
        compared[1300:2202] = False
    assert_same_forecasts(result.forecast[compared], mean[compared], std[compared])
    assert_allclose(result.coef.mean[-1], stream.posterior.coef.mean, rtol=1e-7)
    assert_allclose(result.noise_var.mean[-1], stream.posterior.noise_var.mean, rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"window": 50}, {"forget": 0.98}], ids=str)
def test_groups_and_responses_match_separate_series(options):
    X, y, _ = problem()
    Y, groups = np.column_stack([y, y[::-1]]), np.random.default_rng(0).geometric(0.08, N)
    result = blm.rolling(X, Y, groups=groups, min_rows=40, **options)
    for group in (1, 2, 9, 20):
        rows = groups == group
        alone = blm.rolling(X[rows], Y[rows, 1], min_rows=40, **options)
        assert_allclose(result.coef.mean[rows, 1], alone.coef.mean, atol=1e-10)
        assert_allclose(result.forecast.std[rows, 1], alone.forecast.std, rtol=1e-10)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("options", [{}, {"window": 50}], ids=str)
def test_responses_keep_their_own_gaps_and_weights(order, options):
    rng = np.random.default_rng(3)
    X, Y, weights = rng.normal(size=(400, 3)), rng.normal(size=(400, 11)), rng.random((400, 11))
    Y[rng.random(Y.shape) < 0.1], Y[:100, 4], Y[300, 7] = np.nan, np.nan, 1e9
    X, Y = np.asarray(X, order=order), np.asarray(Y, order=order)
    result = blm.rolling(X, Y, weights=weights, **options, **DROP)
    for j in (0, 4, 7, 10):
        stream = blm.Stream(3, **options)
        mean, std = in_short_runs(stream, X, Y[:, j], weights[:, j])
        assert_same_forecasts(result.forecast[:, j], mean, std)
        assert_allclose(result.coef.std[-1, j], stream.posterior.coef.std, rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"window": 100}, {"forget": 0.99}], ids=str)
@pytest.mark.parametrize("cut", [50, 200, 700, 1033, 2500])
def test_no_bit_depends_on_a_later_row(options, cut):
    X, y, _ = problem("offset")
    other_X, other_y = X.copy(), y.copy()
    other_X[cut + 1 :], other_y[cut:] = 0, 1e30
    for forecast in (
        lambda X, y: blm.rolling(X, y, **options).forecast,
        lambda X, y: blm.Stream(4, **options).run(X, y),
    ):
        expected = forecast(X, y)
        for actual in (forecast(other_X, other_y), forecast(X[: cut + 1], y[: cut + 1])):
            assert_array_equal(actual.mean[: cut + 1], expected.mean[: cut + 1])
            assert_array_equal(actual.std[: cut + 1], expected.std[: cut + 1])


@pytest.mark.parametrize(
    ("prior", "options"),
    [
        ("flat", {"window": 30}),
        ("flat", {"window": 1500}),
        ("known", {"window": 30, "forget": 0.9}),
    ],
    ids=str,
)
def test_appended_rows_change_no_bit_of_a_window(prior, options):
    X, y, _ = problem(n=4000)
    whole = blm.rolling(X, y, PRIORS[prior], **options)
    for n in (1200, 3100):
        start = blm.rolling(X[:n], y[:n], PRIORS[prior], **options)
        assert_array_equal(start.coef.mean, whole.coef.mean[:n])
        assert_array_equal(start.coef.std, whole.coef.std[:n])


def test_appended_rows_change_no_bit_of_a_window_of_time():
    X, y, _ = problem(n=6000)
    times = np.cumsum(np.where(np.arange(6000) < 4000, 1, 0.01))
    whole, start = (blm.rolling(X[:n], y[:n], times=times[:n], window=20) for n in (6000, 3900))
    assert_array_equal(start.coef.mean, whole.coef.mean[:3900])


@pytest.mark.parametrize("forget", [1.0, 0.99])
def test_a_window_beyond_all_rows_holds_them_all(forget):
    X, y, _ = problem()
    endless, expanding = (blm.rolling(X, y, window=w, forget=forget) for w in (10**30, None))
    assert_allclose(endless.coef.mean[10:], expanding.coef.mean[10:], atol=1e-11)


@pytest.mark.parametrize("p", [1, 4, 7])
def test_no_bit_depends_on_the_other_lanes(p):
    X, y, weights = problem("weights", p)
    groups = np.random.default_rng(0).geometric(0.08, N)
    for options in [{}, {"window": 50}, {"forget": 0.98}]:
        whole, part = (
            blm.rolling(X[rows], y[rows], groups=groups[rows], weights=weights[rows], **options)
            for rows in (groups > 0, groups % 3 == 1)
        )
        assert_array_equal(part.forecast.std, whole.forecast.std[groups % 3 == 1])
        assert_array_equal(part.coef.std, whole.coef.std[groups % 3 == 1])
    for forget in (1.0, 0.98):
        whole, start = (
            blm.Stream(p, forget=forget).run(X[:n], y[:n], weights[:n]) for n in (N, 2297)
        )
        assert_array_equal(start.std, whole.std[:2297])


def test_errors_come_with_means_after_a_lane_stops():
    X, y, _ = problem(p=7, n=300)
    weights = np.where(np.arange(300) < 150, 1, 1e135)
    coef = blm.rolling(X, y, PRIORS["known"], weights=weights, intercept=False).coef
    assert_array_equal(np.isnan(coef.std), np.isnan(coef.mean))


def test_no_bit_depends_on_workers():
    X, y, _ = problem("outlier", n=100_000)
    one, three = (blm.rolling(X, y, window=100, workers=workers) for workers in (1, 3))
    assert_array_equal(one.coef.mean, three.coef.mean)


@pytest.mark.parametrize("forget", [1.0, 0.9])
@pytest.mark.parametrize("window", [None, 40])
@pytest.mark.parametrize("k", [6, 150])
def test_a_routed_block_matches_fits(forget, window, k):
    X, y, _ = problem()
    targets = np.random.default_rng(1).integers(1, k, N)
    bank = blm.StreamBank(k + 1, 4, forget=forget, window=window)
    bank.update(targets, X, y)
    for i in (1, 5):
        rows = np.flatnonzero(targets == i)[-(window or N) :]
        counts = forget ** np.arange(len(rows))[::-1]
        assert_same_fit(bank[i], blm.fit(X[rows], y[rows], counts=counts))


def test_a_block_keeps_what_removal_needs():
    X, y, _ = problem()
    X[:, 0], X[:, 1] = np.arange(N) == 2000, X[:, 1] > 0
    X[[127, 1500, N - 1], 2] = 0, -0.0, 0
    block, parts = blm.Stream(4, PRIORS["known"]), blm.Stream(4, PRIORS["known"])
    block.update(X, y)
    in_short_runs(parts, X, y, None)
    assert_array_equal(
        *(stream.state()["ledgers"][:, [0, -5, -4, -3, -2, -1]] for stream in (block, parts))
    )
    block.remove(X[2000], y[2000])
    kept = np.arange(N) != 2000
    assert_same_fit(block.posterior, blm.fit(X[kept], y[kept], PRIORS["known"]))


@pytest.mark.parametrize("call", ["run", "update"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e141])
@pytest.mark.parametrize("window", [None, 50])
def test_a_bad_row_changes_nothing(call, value, window):
    X, y, _ = problem()
    stream = blm.Stream(4, window=window)
    stream.update(X, y)
    before, X[2500, 2] = pickle.dumps(stream), value
    with pytest.raises(ValueError, match=r"2500|large|overflow"):
        getattr(stream, call)(X, y)
    assert pickle.dumps(stream) == before


@pytest.mark.parametrize("p", [2, 3, 8, 13])
def test_a_block_of_large_integers_is_its_float64_values(p):
    rows = np.random.default_rng(p).integers(-(2**62), 2**62, (1001, p + 1))
    typed, plain = (
        blm.Stream(p).run(values[:, :-1], values[:, -1]) for values in (rows, rows.astype(float))
    )
    assert_array_equal(typed.mean, plain.mean)


@pytest.mark.parametrize("dtype", ["f4", "i8", "i4", "u1", "?", ">f8"])
def test_rows_of_any_type_are_their_float64_values(dtype):
    rows = np.random.default_rng(2).integers(0, 3, (400, 10)).astype(dtype)
    typed, plain = blm.Stream(5), blm.Stream(5)
    for stream, values in [(typed, rows), (plain, rows.astype(float))]:
        X, y = values[:, :-1:2], values[:, -1]
        stream.update(X, y)
        for i in range(9):
            stream.update(X[i], y[i])
    assert_array_equal(typed.posterior.coef.mean, plain.posterior.coef.mean)
    # Swapped bytes go the way of blocks, which sums in another order.
    assert_allclose(typed.predict(rows[0, :-1:2]).mean, plain.predict(X[0]).mean, rtol=1e-14)


@pytest.mark.parametrize("cov", [1.0, np.eye(4) + 0.5], ids=["diagonal", "dense"])
@pytest.mark.parametrize("unit", [1e-140, 1e-143, 1e-148])
def test_forgetting_a_tiny_column_keeps_what_it_explained(cov, unit):
    X, y, _ = problem(n=60)
    prior = blm.NormalInverseGamma(mean=0, cov=cov, nu=3, s=2)
    result = blm.rolling(X * [unit, 1, 1, 1], y, prior, forget=0.95)
    fit = blm.fit(X * [0, 1, 1, 1], y, prior, counts=0.95 ** np.arange(60)[::-1])
    assert_allclose(result.noise_var.mean[-1], fit.noise_var.mean, rtol=1e-12)
    assert_allclose(result.coef.mean[-1], fit.coef.mean, atol=1e-12)


@pytest.mark.parametrize("interleaved", [False, True])
def test_very_short_series_are_fitted_and_checked(interleaved):
    X, y, _ = problem(n=300)
    Y, rng = np.column_stack([y, -2 * y]), np.random.default_rng(0)
    groups = rng.integers(100, size=300)
    groups = groups if interleaved else np.sort(groups)
    roll = partial(blm.rolling, prior=PRIORS["known"], intercept=False, groups=groups)
    coef = roll(X, Y).coef.mean
    for i, group in enumerate(groups):
        rows = np.flatnonzero(groups[: i + 1] == group)
        expected = np.linalg.solve(X[rows].T @ X[rows] + np.eye(4) / 4, X[rows].T @ Y[rows])
        assert_allclose(coef[i], expected.T, atol=1e-12)
    for row, response in [(0, 0), (150, 1), (299, 0), (299, 1)]:
        bad = Y.copy()
        bad[row, response] = np.inf
        with pytest.raises(ValueError, match=f"row {row}"):
            roll(X, bad)


def test_rows_that_swamp_a_proper_prior_are_refused_as_in_a_fit():
    X, y, _ = problem(n=40)
    X[33], y[33] = X[30], y[30]
    weights = np.where(np.isin(np.arange(40), [30, 33]), 1e60, 1)
    with pytest.raises(blm.ImproperPosteriorError):
        blm.fit(X, y, PRIORS["known"], intercept=False, weights=weights)
    stream = blm.Stream(4, PRIORS["known"], intercept=False)
    forecast = stream.run(X, y, weights)
    assert np.isfinite(forecast.mean[:31]).all()
    assert np.isnan(forecast.mean[34:]).all()
    with pytest.raises(blm.ImproperPosteriorError):
        stream.predict(X[0])
