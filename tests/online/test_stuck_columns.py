"""A stream goes on predicting the rows that its data determine when a column stops moving."""

import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_distribution
from scipy import stats

import blm

N, STUCK = 9000, slice(100, 8800)
MEMORIES = [{"forget": 0.9}, {"window": 30}, {"forget": 0.95, "window": 30}]
memories = pytest.mark.parametrize("memory", MEMORIES, ids=str)
#: What the middle column is while it is stuck, given the first.
HABITS = {
    "zero": lambda first: 0.0,
    "constant": lambda first: 0.7,
    "copy": lambda first: first,
    "complement": lambda first: 1 - 0.3 * first,
}
habits = pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)


def series(habit, p=3):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(N, p))
    X[STUCK, 1] = habit(X[STUCK, 0])
    return X, X.sum(axis=1) + rng.normal(size=N)


def refit(X, y, stop, memory):
    rows = slice(stop - 600, stop)
    return oracle.conjugate(X[rows], y[rows], counts=oracle.aged_counts(600, **memory))


@memories
@habits
def test_a_stream_predicts_as_the_fit_without_the_column(memory, habit):
    X, y = series(habit)
    stream = blm.Stream(3, **memory)
    stream.update(X[:8700], y[:8700])
    exact, rows = refit(X[:, ::2], y, 8700, memory), X[8700:8705]
    assert_distribution(stream.predict(rows[:1]), exact.predict(rows[:1, ::2]))
    means = pickle.loads(pickle.dumps(stream.predict(rows, noise=False)))
    assert_distribution(means, exact.predict(rows[:, ::2], noise=False))
    design = oracle.design(rows[:, ::2])
    assert_allclose(means.cov, design @ exact.cov @ design.T, rtol=1e-7)
    with pytest.raises(blm.ImproperPosteriorError, match=r"row 1.*'x1'"):
        stream.predict([rows[0], rows[1] + [0, 1e-6, 0]])


@memories
@habits
def test_forecasts_miss_only_the_row_where_the_column_moves_again(memory, habit):
    X, y = series(habit)
    with pytest.warns(RuntimeWarning, match=r"first at row 8800.*'x1'"):
        run = blm.Stream(3, **memory).run(X, y)
    with pytest.warns(RuntimeWarning, match=r"coefficients.*'x1'"):
        rolled = blm.rolling(X, y, **memory)
    for forecast in (run, rolled.forecast):
        assert_array_equal(10 + np.flatnonzero(np.isnan(forecast.mean[10:])), [8800])
        for i, columns in [(8799, [0, 2]), (8801, [0, 1, 2]), (8900, [0, 1, 2])]:
            expected = refit(X[:, columns], y, i, memory).predict(X[i : i + 1, columns])
            actual = [forecast.mean[i], forecast.std[i]]
            assert_allclose(actual, np.ravel([expected.mean(), expected.std()]), rtol=1e-7)
    assert rolled.ok[8800:].all()


@pytest.mark.parametrize("rows", [12, 20, 40, 160])
@pytest.mark.parametrize("memory", ["forget", "window"])
def test_intervals_keep_their_coverage_while_a_column_is_stuck(rows, memory):
    """Fading counts understate the evidence, so under forgetting the intervals are cautious."""
    X, y = series(HABITS["constant"], p=8)
    X[:, 1] = 0.7
    options = {"forget": 1 - 1 / rows} if memory == "forget" else {"window": rows}
    forecast = blm.Stream(8, **options).run(X, y)
    lower, upper = forecast.interval(0.9)
    coverage = np.mean(((lower < y) & (y < upper))[200:])
    assert 0.885 < coverage < (0.915 if memory == "window" or rows == 160 else 1)
    expected = blm.Stream(7, **options).run(np.delete(X, 1, axis=1), y)
    assert_allclose(forecast.std[200:], expected.std[200:], rtol=1e-8)


@memories
def test_a_bank_serves_an_arm_whose_column_is_stuck(memory):
    X, y = series(HABITS["constant"])
    bank = blm.StreamBank(2, 3, **memory)
    bank.update(0, X, y)
    bank.update(1, X[:8700], y[:8700])
    x = X[8700:8701]
    exact = [
        refit(X, y, N, memory).predict(x, noise=False),
        refit(X[:, ::2], y, 8700, memory).predict(x[:, ::2], noise=False),
    ]
    means, draws = bank.predict(x[0], noise=False), bank.thompson(x.repeat(2000, axis=0), rng=0)
    assert_allclose(means.quantile(0.9), np.ravel([each.ppf(0.9) for each in exact]), rtol=1e-8)
    for arm in range(2):
        assert stats.kstest(exact[arm].cdf(draws[:, arm]), "uniform").pvalue > 0.001
    for read in (bank.predict, bank.thompson):
        with pytest.raises(blm.ImproperPosteriorError, match=r"stream 1.*'x1'"):
            read(X[0])
    assert np.isfinite(bank.thompson(X[0], active=[0])[0])


def test_several_columns_may_fade_to_nothing(rng):
    for _ in range(30):
        X, y = rng.normal(size=(8000, 4)), rng.normal(size=8000)
        stuck = rng.choice(4, rng.integers(2, 4), replace=False)
        X[200:, stuck] = rng.choice([0, 0, 2.3], len(stuck))
        forecast, X = blm.Stream(4, forget=0.9).run(X, y), np.delete(X, stuck, axis=1)
        assert np.isfinite(forecast.std[20:]).all()
        expected = refit(X, y, 7999, {"forget": 0.9}).predict(X[-1:])
        assert_allclose(forecast.quantile(0.9)[-1], expected.ppf(0.9), rtol=1e-8)


def test_a_short_window_of_dummies_keeps_its_residuals(rng):
    X, y = np.eye(4)[rng.integers(4, size=1500)], rng.normal(size=1500)
    counts, prior = rng.choice([0.5, 1, 2], 1500), {"cov": 2.0, "nu": 3.0, "s": 1.0}
    stream = blm.Stream(4, blm.NormalInverseGamma(**prior), window=2)
    stream.update(X[0], y[0], count=counts[0])
    for i in range(1, 1500):
        stream.update(X[i], y[i], count=counts[i])
        rows = slice(i - 1, i + 1)
        exact = oracle.conjugate(X[rows], y[rows], counts=counts[rows], **prior)
        assert_allclose(stream.posterior.coef.scale, exact.scale, rtol=1e-9)


def test_rolling_names_the_first_row_that_it_loses_in_any_group():
    X, y = oracle.make_data(400, 2)
    X[201::2, 0] = 0
    with pytest.warns(RuntimeWarning, match=r"at 81 of the rows, first at row 239"):
        rolled = blm.rolling(X, np.c_[y, -y], window=20, groups=np.arange(400) % 2)
    assert np.isfinite(rolled.forecast.mean[10:]).all()
