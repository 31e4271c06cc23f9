"""Windows and half-lives in time, against refits."""

import copy
import datetime as dt
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blm

PRIOR = blm.NormalInverseGamma(cov=10.0, nu=3, s=3, include_intercept=True)
N = 150
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 2))
Y = 1 + X @ [2.0, -1.0] + RNG.normal(size=N)
HOURS = np.cumsum(RNG.choice([0, 0, 1, 2, 5, 60], N, p=[0.3, 0.2, 0.3, 0.1, 0.08, 0.02]))
DATES = np.datetime64("2024-03-29T00", "h") + HOURS  # across a change of the clocks in Paris
ZONED = pd.Series(DATES.astype("M8[ns]")).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")


def refit(rows, now, prior=PRIOR, window=np.inf, half_life=np.inf):
    age = now - HOURS[rows]
    return blm.fit(X[rows], Y[rows], prior, counts=(age < window) * 0.5 ** (age / half_life))


def assert_same(left, right):
    assert_allclose([left.mean, left.scale], [right.mean, right.scale], rtol=1e-8, atol=1e-10)


MEMORIES = [{"window": 40}, {"half_life": 30}, {"window": 40, "half_life": 9}]


@pytest.mark.parametrize("memory", MEMORIES)
def test_every_route_equals_a_refit(memory):
    fits = blm.rolling(X, Y, PRIOR, times=HOURS, **memory)
    stream = blm.Stream(2, PRIOR, timed=True, **memory)
    for i in range(N):
        if i:
            expected = refit(slice(i), HOURS[i], **memory).predict(X[i])
            assert_same(fits.forecast[i], expected)
            assert_same(stream.predict(X[i], time=HOURS[i]), expected)
        stream.update(X[i], Y[i], time=HOURS[i])
        expected = refit(slice(i + 1), HOURS[i], **memory)
        assert_same(fits.coef[i], expected.coef)
        assert_same(stream.posterior.coef, expected.coef)
        assert_allclose(fits.noise_var.mean[i], expected.noise_var.mean)
        assert_allclose(stream.n, expected.n)
    assert_same(blm.Stream(2, PRIOR, timed=True, **memory).run(X, Y, time=HOURS), fits.forecast)


@pytest.mark.parametrize("prior", [blm.Flat(), blm.Ridge(), blm.Gaussian(cov=1.0, noise_var=2.0)])
def test_other_priors_and_several_responses(prior):
    fits = blm.rolling(X, np.column_stack([-Y, Y]), prior, times=HOURS, window=90)
    expected = refit(slice(N), HOURS[-1], prior, window=90)
    assert_allclose(fits.coef.mean[-1, 1], expected.coef.mean, rtol=1e-6)
    assert_allclose(fits.noise_var.mean[-1, 1], expected.noise_var.mean, rtol=1e-6)
    assert_allclose(fits.stream()[1].coef.mean, expected.coef.mean, rtol=1e-6)


@pytest.mark.parametrize(
    ("times", "window"),
    [
        *[(DATES.astype(f"M8[{unit}]"), "1D16h") for unit in ("h", "m", "s", "ms", "us", "ns")],
        (DATES.astype("M8[s]") - np.timedelta64(400_000, "D"), np.timedelta64(40, "h")),
        (DATES.tolist(), dt.timedelta(hours=40)),
        (ZONED, pd.Timedelta("40h")),
        (pd.DatetimeIndex(ZONED), "2400min"),
        ([stamp.to_pydatetime() for stamp in ZONED], "40 hours"),
        (pl.Series(DATES.astype("M8[us]")).dt.replace_time_zone("UTC"), "40h"),
        (pa.array(ZONED), "40h"),
        ([dt.date(2020, 1, 1) + dt.timedelta(int(days)) for days in HOURS], "40D"),
        (np.datetime64("2024-01-01T23:59:59.9999999", "ns") + HOURS, "40ns"),
        (pd.to_datetime(HOURS + 10**18 + 1, utc=True).tz_convert("Asia/Tokyo"), "40ns"),
        (pd.to_datetime(HOURS * 3600 + 1729950000, unit="s", utc=True).tz_convert("CET"), "40h"),
        (2**62 + 1 + HOURS, 40),
        (HOURS / 8, 5.0),
    ],
)
def test_all_kinds_of_time_agree(times, window):
    expected = blm.rolling(X, Y, PRIOR, times=HOURS, window=40)
    assert_same(blm.rolling(X, Y, PRIOR, times=times, window=window).coef, expected.coef)
    stream = blm.Stream(2, PRIOR, window=window, timed=True)
    for i, time in enumerate(times.to_pylist() if isinstance(times, pa.Array) else times):
        stream.update(X[i], Y[i], time=time)
        assert stream.n == np.sum(HOURS[i] - HOURS[: i + 1] < 40)


def test_the_window_is_that_of_pandas():
    fits = blm.rolling(X[:, :0], Y, blm.Gaussian(cov=1.0, noise_var=1.0), times=ZONED, window="6h")
    assert_allclose(fits.coef.mean[:, 0], pd.Series(Y, ZONED).rolling("6h").mean())


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_column_of_times_is_no_regressor(make):
    frame = make({"a": X[:, 0], "t": DATES.astype("M8[us]"), "b": X[:, 1], "y": Y})
    expected = refit(slice(N), HOURS[-1], half_life=24)
    for arguments in [(frame, "y"), ("y ~ .", frame)]:
        fits = blm.rolling(*arguments, PRIOR, times="t", half_life="1D")
        assert_same(fits.coef[-1], expected.coef)
    stream = blm.Stream(2, PRIOR, half_life="1D")
    stream.update(frame, "y", time="t")
    assert_same(stream.posterior.coef, expected.coef)
    later = DATES[-1] + np.array([1, 30])
    ahead = fits.stream().predict(
        make({"a": X[:2, 0], "b": X[:2, 1], "t": later.astype("M8[us]")}), time="t"
    )
    for i, hours in enumerate([1, 30]):
        assert_same(ahead[i], refit(slice(N), HOURS[-1] + hours, half_life=24).predict(X[i]))


@pytest.mark.parametrize("memory", MEMORIES)
def test_each_group_has_its_own_last_time(memory):
    arms = np.arange(N) % 3
    order = np.argsort(-arms, kind="stable")  # so time goes back from one group to the next
    rows = X[order], Y[order]
    fits = blm.rolling(*rows, PRIOR, times=HOURS[order], groups=arms[order], **memory)
    bank = blm.StreamBank(1, 2, PRIOR, timed=True, **memory)
    for i in order:
        while len(bank) <= arms[i]:
            bank.add()
        bank.update(arms[i], X[i], Y[i], time=HOURS[i])
    ahead = bank.predict(X[0], time=HOURS[-1] + 3)
    for arm in range(3):
        expected = refit(arms == arm, HOURS[arms == arm][-1], **memory).coef
        assert_same(bank[arm].coef, expected)
        assert_same(fits.stream()[arm].coef, expected)
        assert_same(fits.coef[np.flatnonzero(arms[order] == arm)[-1]], expected)
        assert_same(ahead[arm], refit(arms == arm, HOURS[-1] + 3, **memory).predict(X[0]))


def test_a_long_series_in_stretches_equals_one_stream(rng):
    n = 60_000
    x, y = rng.normal(size=(2, n))
    times = np.cumsum(rng.exponential(size=n) * np.where(np.arange(n) % 9000 < 800, 0.01, 1))
    fits = blm.rolling(x, y, PRIOR, times=times, window=50)
    assert_same(fits.forecast, blm.Stream(1, PRIOR, window=50, timed=True).run(x, y, time=times))


def test_an_outlier_leaves_no_trace():
    x, y = X.copy(), Y.copy()
    x[20, 0], y[30] = 1e13, 1e15
    spoilt, clean = (blm.rolling(*rows, times=np.arange(N), window=40) for rows in [(x, y), (X, Y)])
    assert_same(spoilt.coef[70:], clean.coef[70:])


def test_a_half_life_in_rows_and_dropped_rows():
    y = np.where(np.arange(N) % 7 == 0, np.nan, Y)
    stream = blm.Stream(2, half_life=20)
    stream.update(X[:-3], y[:-3], missing="drop")
    for i in range(-3, 0):
        stream.update(X[i], y[i], missing="drop")
    expected = blm.fit(X, y, counts=0.5 ** (np.arange(N)[::-1] / 20), missing="drop")
    assert_same(stream.posterior.coef, expected.coef)


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (DATES[0], "backwards"),
        (DATES[-1] + np.array([2, 1]), "backwards"),
        (np.array([DATES[-1], "NaT"], "M8[h]"), "missing"),
        ([DATES[-1].item(), None], "missing"),
        (pd.NaT, "missing"),
        (1e30, "must hold dates"),
        ([DATES[-1], 5], "must hold dates"),
        (ZONED.iloc[-1], "time zone"),
        ("2030-01-01", "column's name"),
        (DATES[-3:], "one for each"),
    ],
)
def test_bad_times_change_nothing(time, message):
    stream = blm.Stream(2, PRIOR, window="2D")
    stream.update(X, Y, time=DATES)
    before = pickle.dumps(stream)
    for call in stream.update, stream.run, lambda x, _, time: stream.predict(x, time=time):
        with pytest.raises((TypeError, ValueError), match=message):
            call(X[:2], Y[:2], time=time)
    with pytest.raises(ValueError, match="missing value"):
        stream.update(X[:2], [0, np.nan], time=DATES[-1] + 99)
    stream.predict(X[0], time=DATES[-1] + 9)
    stream.predict(X[0], time=DATES[-1] + 999)
    assert pickle.dumps(stream) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: blm.Stream(2, window="1M"), "fixed duration"),
        (lambda: blm.Stream(2, window="0D"), "positive"),
        (lambda: blm.Stream(2, window=5, half_life="1D"), "all be durations"),
        (lambda: blm.Stream(2, forget=0.9, half_life=5), "not both"),
        (lambda: blm.Stream(2).update(X[0], 1.0, time=1.0), "timed=True"),
        (lambda: blm.Stream(2, timed=True).update(X[0], 1.0), "needs its time"),
        (lambda: blm.rolling(X, Y, window="1D"), "pass times="),
        (lambda: blm.rolling(X, Y, window=9, times=DATES), "must hold plain numbers"),
        (lambda: blm.rolling(X, Y, times=HOURS[::-1]), "backwards"),
        (lambda: blm.rolling(X, pd.Series(Y), times=ZONED[::-1]), "indexes"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def saved_stream():
    options = {"window": "40h", "half_life": "1D", "noise_half_life": "9h"}
    stream = blm.Stream(1, noise=blm.HeavyTailed(), **options)
    steps = np.arange(60)
    stream.update(np.sin(steps), np.cos(steps**2), time=np.datetime64("2024-01-01T00") + steps)
    return stream


def test_copies_and_files_carry_on(tmp_path):
    stream = saved_stream()
    blm.save(stream, path := tmp_path / "stream.npz")
    old = blm.load(Path(__file__).parents[1] / "saved" / "v5-timed.npz")
    copies = [blm.load(path), pickle.loads(pickle.dumps(stream)), copy.copy(stream), old]
    times = np.datetime64("2024-01-03T12") + HOURS // 9
    expected = stream.run(X[:, 0], Y, time=times)
    for other in copies:
        assert repr(other) == repr(stream)
        with pytest.raises(TypeError, match="time zone"):
            other.update(0.0, 0.0, time=ZONED[0])
        assert_same(other.run(X[:, 0], Y, time=times), expected)


def test_a_file_holds_no_row_that_has_left():
    stream = blm.Stream(2, window=10, timed=True)
    stream.update(X[:13], Y[:13], time=np.arange(13))
    assert_array_equal(np.isin(Y[:13], stream.state()["rings"]), np.arange(13) > 2)


@pytest.mark.parametrize(
    ("times", "remedy"),
    [
        (pd.period_range("2020", periods=9, freq="D"), "to_timestamp"),
        (pd.to_timedelta(np.arange(9), unit="D"), "starting date"),
    ],
)
def test_what_is_nearly_a_date_is_told_how_to_become_one(times, remedy):
    with pytest.raises(TypeError, match=remedy):
        blm.rolling(np.arange(9.0), np.ones(9), times=times, window="3D")
