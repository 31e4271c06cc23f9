"""What a stream keeps and lets go: forgetting, windows and removal."""

import contextlib
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_distribution, assert_posterior, assert_same_posterior

import blm

MEMORIES = [{}, {"forget": 0.95}, {"window": 25}, {"forget": 0.95, "window": 25}]
memories = pytest.mark.parametrize("memory", MEMORIES, ids=str)
ALL_TERMS = {"cov": 1.0, "noise_var": 1.0, "include_intercept": True}


@memories
def test_rows_age_and_leave(data, model, intercept, memory):
    X, y = data
    weights = np.resize([2.0, 1.0, 0.0, 0.5, 1.0], 40)  # a dropped row still takes a turn
    stream = blm.Stream(4, model.prior, intercept=intercept, **memory)
    for rows in (0, slice(1, 37), 37, 38, 39):
        stream.update(X[rows], y[rows], weight=weights[rows])
    counts = oracle.aged_counts(40, **memory)
    exact = model.exact(X, y, intercept=intercept, weights=weights, counts=counts)
    assert_posterior(stream.posterior, exact)
    assert_distribution(stream.predict(X), exact.predict(X))


def test_a_stream_carries_on_from_a_fit(data, model, intercept):
    X, y = data
    post = blm.fit(X[:30], y[:30], model.prior, intercept=intercept)
    stream = post.stream(forget=0.9)
    stream.update(X[30:], y[30:])
    counts = np.maximum(oracle.aged_counts(40, forget=0.9), 0.9**10)
    assert_posterior(stream.posterior, model.exact(X, y, intercept=intercept, counts=counts))
    assert_posterior(post, model.exact(X[:30], y[:30], intercept=intercept))


def test_run_scores_the_evidence(data):
    forecast = blm.Stream(4, blm.Gaussian(**ALL_TERMS)).run(*data)
    exact = oracle.conjugate(*data, **ALL_TERMS)
    assert_allclose(forecast.logpdf(data[1]).sum(), exact.log_evidence, rtol=1e-10)


def test_mappings_are_matched_by_name():
    stream = blm.Stream(["a", "b"])
    for a, b in [(1, 0), (0, 1), (2, 5), (3, 1)]:
        stream.update({"b": b, "a": a}, 10 * a + b)
    assert_allclose(stream.predict({"b": 1, "a": 7}).mean, 71)
    with pytest.raises(ValueError, match="'b'"):
        stream.update({"a": 1}, 0.0)
    assert stream.posterior.n == 4


def test_forgetting_too_fast_for_a_flat_prior_says_so(data):
    def read():
        stream = blm.Stream(4, forget=0.75)
        stream.update(*data)
        return stream.posterior

    with pytest.raises(blm.ImproperPosteriorError, match="forget"):
        read()


def test_a_quiet_column_does_not_wind_up():
    x = np.concatenate([np.sin(np.arange(20)), np.zeros(7960), np.sin(np.arange(20))])
    stream = blm.Stream(1, blm.Gaussian(cov=1.0, noise_var=1.0), forget=0.9)
    for i, value in enumerate(x):
        stream.update([value], 1 + 2 * value)
        assert np.isfinite(stream.predict([1.0]).std)
        if i % 20 == 19:
            variance = stream.posterior.coef.var[1]
            assert variance <= 1 + 1e-14
            assert variance > 1 - 1e-12 or not 400 < i < 7980
    counts = oracle.aged_counts(8000, forget=0.9)
    exact = oracle.conjugate(x[:, None], 1 + 2 * x, cov=1.0, noise_var=1.0, counts=counts)
    assert_posterior(stream.posterior, exact)


@pytest.mark.parametrize("place", [0, 12])
def test_an_outlier_does_not_outlive_its_window(place):
    x = (7 * np.arange(60) % 11 - 5) / 5
    y = 1 + 2 * x
    x[place] = 1e9
    stream, rolled = blm.Stream(1, window=10), blm.rolling(x, y, window=10)
    for i in range(60):
        stream.update([x[i]], y[i])
        if i >= 9 and not place <= i < place + 10:
            assert_allclose([stream.posterior.coef.mean, rolled.coef.mean[i]], [[1, 2]] * 2, 1e-12)


@memories
def test_time_stamps_keep_their_digits(memory):
    x, y = 1.7e9 + 60.0 * np.arange(30), 10 + 0.5 * np.arange(30)
    stream = blm.Stream(1, **memory)
    stream.update(x[:, None], y)
    assert_allclose(stream.posterior.coef.mean[1], 0.5 / 60, rtol=1e-12)
    assert_allclose(blm.rolling(x, y, **memory).coef.mean[2:, 1], 0.5 / 60, rtol=1e-12)


@pytest.mark.parametrize("memory", [{}, {"forget": 0.999}, {"window": 777}], ids=str)
def test_ten_million_rows_neither_drift_nor_grow(memory):
    n, laps, offset = 100_000, 100, np.array([1.7e9, -3e6])
    X, y = oracle.make_data(n, 2)
    X, y = X + offset, y + 1e6
    stream = blm.Stream(2, **memory)
    stream.update(X, y)
    tracemalloc.start()
    for _ in range(laps - 1):
        stream.update(X, y)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 20_000

    # Taking the offsets off again is exact, so the reference loses nothing to them.
    counts = oracle.aged_counts(n, **memory) if memory else np.full(n, laps)
    exact, post = oracle.conjugate(X - offset, y - 1e6, counts=counts), stream.posterior
    assert_allclose(post.coef.mean[1:], exact.mean[1:], rtol=1e-9)
    assert_allclose(post.coef.scale[1:], exact.scale[1:], rtol=1e-9)
    assert_allclose(stream.predict(X[:5]).std, exact.predict(X[:5] - offset).std(), rtol=1e-9)


@pytest.mark.parametrize("memory", [{}, {"window": 50}], ids=str)
def test_forgetting_follows_a_column_far_from_its_start(memory, rng):
    X, y = oracle.make_data(3000, 2)
    X[:100] += 1e9 * rng.normal(size=2)
    stream = blm.Stream(2, forget=0.9, **memory)
    stream.update(X, y)
    counts = oracle.aged_counts(1000, forget=0.9, **memory)
    assert_posterior(stream.posterior, oracle.conjugate(X[-1000:], y[-1000:], counts=counts))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("one_hot", [False, True], ids=["dense", "one-hot"])
def test_rows_can_be_removed_until_none_is_left(seed, one_hot):
    X, y = oracle.make_data(40, 4, seed)
    X = np.eye(4)[np.random.default_rng(seed).integers(4, size=40)] if one_hot else X
    stream = blm.Stream(4, blm.Gaussian(**ALL_TERMS))
    stream.update(X, y)
    for i in range(1, 41):
        stream.remove(X[i - 1], y[i - 1])
        exact = oracle.conjugate(X[i:], y[i:], **ALL_TERMS)
        assert_posterior(stream.posterior, exact, tol=1e-8)
        assert_allclose(stream.predict(X[0]).mean, oracle.design(X)[0] @ exact.mean, atol=1e-8)
    stream.update(X, y)
    assert_posterior(stream.posterior, oracle.conjugate(X, y, **ALL_TERMS))


@pytest.mark.parametrize("prior", [blm.Flat(), blm.Ridge(1.0), blm.Gaussian(**ALL_TERMS)], ids=repr)
@pytest.mark.parametrize("from_fit", [False, True], ids=["updated", "fitted"])
@pytest.mark.parametrize(("rest", "value"), [(0, 0.9), (0, -37.25), (0.3, 0.9), (1e4 + 0.1, 0)])
def test_the_one_row_in_which_a_column_moves_can_be_removed(prior, from_fit, rest, value):
    X, y = oracle.make_data(1000, 4)
    X[:, 1], X[500, 1] = rest, value
    stream = blm.fit(X, y, prior).stream() if from_fit else blm.Stream(4, prior)
    if not from_fit:
        stream.update(X, y)
    stream.remove(X[500], y[500])
    X, y = np.delete(X, 500, axis=0), np.delete(y, 500)
    kept = [0, 2, 3] if prior == blm.Flat() else [0, 1, 2, 3]
    expected = blm.fit(X[:, kept], y, prior).predict(X[:5, kept])
    assert_allclose(stream.predict(X[:5]).interval(), expected.interval(), rtol=1e-8)
    if prior == blm.Flat():
        with pytest.raises(blm.ImproperPosteriorError, match="x1"):
            _ = stream.posterior


@pytest.mark.parametrize("value", [1e-9, 0.9, 1e12])
def test_a_column_of_zeros_is_known_to_be_one_in_any_units(data, value):
    X, y = data
    X[:, 1:3] = 0
    X[7, 1:3] = value, -3 * value
    stream = blm.Stream(4)
    stream.update(X, y)
    stream.remove(X[7], y[7])
    exact = oracle.conjugate(np.delete(X, 7, axis=0)[:, [0, 3]], np.delete(y, 7))
    assert_distribution(stream.predict(X[:5]), exact.predict(X[:5, [0, 3]]))


@pytest.mark.parametrize("from_fit", [False, True], ids=["updated", "fitted"])
@pytest.mark.parametrize(("rest", "value"), [(1e-6, 0.9), (1e-11, 0.9), (1, 1e30)])
def test_a_swamped_column_is_not_taken_for_an_empty_one(data, from_fit, rest, value):
    X, y = data
    X[:, 1] *= rest
    X[7, 1] = value
    stream = blm.fit(X, y).stream() if from_fit else blm.Stream(4)
    if not from_fit:
        stream.update(X, y)
    with pytest.raises(ValueError, match="cannot remove"):
        stream.remove(X[7], y[7])


def test_a_weighted_block_can_be_removed(data, model, intercept, rng):
    X, y = data
    w, c = rng.uniform(0.2, 3, (2, 40))
    stream = blm.Stream(4, model.prior, intercept=intercept)
    stream.update(X, y, weight=w, count=c)
    stream.remove(X[:15], y[:15], weight=w[:15], count=c[:15])
    exact = model.exact(X[15:], y[15:], intercept=intercept, weights=w[15:], counts=c[15:])
    assert_posterior(stream.posterior, exact)


@pytest.mark.parametrize("column", [1, 4], ids=["X", "y"])
@pytest.mark.parametrize("rows", [20, slice(18, 22)], ids=["row", "block"])
@pytest.mark.parametrize("learnt", [True, False], ids=["outlier", "never-seen"])
def test_remove_refuses_to_lose_the_answer(data, column, rows, learnt):
    table = np.column_stack(data)
    spoilt = table.copy()
    spoilt[20, column] = 1e9
    stream, given = blm.Stream(4), spoilt if learnt else table
    stream.update(given[:, :4], given[:, 4])
    before = stream.posterior
    with pytest.raises(ValueError, match="remov"):
        stream.remove(spoilt[rows, :4], spoilt[rows, 4])
    assert_same_posterior(stream.posterior, before, tol=0)


@pytest.mark.parametrize("column", [3, 4], ids=["X", "y"])
@pytest.mark.parametrize("size", [1e3, 1e5, 1e6])
def test_remove_is_right_or_refuses_when_counts_are_small(data, column, size):
    table, prior = np.column_stack(data), {"cov": 1.0, "nu": 3.0, "s": 1.0}
    table[0, column] = size
    X, y, counts = table[:, :4], table[:, 4], np.full(40, 0.05)
    stream = blm.Stream(4, blm.NormalInverseGamma(**prior))
    stream.update(X, y, count=counts)
    with contextlib.suppress(ValueError):
        stream.remove(X[0], y[0], count=0.05)
        counts[0] = 0
    assert_posterior(stream.posterior, oracle.conjugate(X, y, counts=counts, **prior), tol=1e-8)


@pytest.mark.parametrize(
    ("memory", "decay"), [({"forget": 0.99}, 1.0), ({"window": 99}, 1.0), ({}, 0.5)], ids=str
)
def test_remove_needs_rows_that_never_aged(data, memory, decay):
    X, y = data
    stream = blm.Stream(4, **memory)
    stream.update(X, y)
    stream.decay(decay)
    with pytest.raises(ValueError, match=r"forg|window"):
        stream.remove(X[-1], y[-1])


REFUSED = {
    "NaN in a row": lambda s, X, y: s.update(X[0], np.nan),
    "NaN late in a block": lambda s, X, y: s.update(X, np.append(y[1:], np.nan)),
    "NaN late in a run": lambda s, X, y: s.run(X, np.append(y[1:], np.nan)),
    "overflow": lambda s, X, y: s.update(X, np.append(y[1:], 1e200)),
    "negative weight": lambda s, X, y: s.update(X, y, weight=np.linspace(9, -0.1, 40)),
    "infinite count": lambda s, X, y: s.update(X[0], y[0], count=np.inf),
    "short row": lambda s, X, y: s.update(X[0, :3], y[0]),
    "short y": lambda s, X, y: s.run(X, y[1:]),
    "growth": lambda s, X, y: s.decay(1.5),
    "negative decay": lambda s, X, y: s.decay(-0.5),
    "NaN decay": lambda s, X, y: s.decay(np.nan),
    "more than was learnt": lambda s, X, y: s.remove(X, y, count=2.0),
}


@memories
@pytest.mark.parametrize("call", REFUSED.values(), ids=REFUSED)
def test_a_call_that_raises_leaves_no_trace(data, memory, call):
    X, y = data
    stream, twin = (blm.Stream(4, **memory) for _ in range(2))
    for each in (stream, twin):
        each.update(X, y)
    with pytest.raises(ValueError, match=r"\w"):
        call(stream, X, y)
    for i in range(30):
        assert_array_equal(stream.predict(X[0]).interval(), twin.predict(X[0]).interval())
        for each in (stream, twin):
            each.update(X[i], y[i])


@pytest.mark.parametrize(
    ("name", "value"),
    [("forget", v) for v in (0, -0.1, 1.01, np.nan, "0.9")] + [("window", v) for v in (0, -3, 2.5)],
)
def test_bad_memory_is_named(data, name, value):
    for make, args in [(blm.Stream, [4]), (blm.StreamBank, [2, 4]), (blm.rolling, data)]:
        with pytest.raises((ValueError, TypeError), match=name):
            make(*args, **{name: value})


@pytest.mark.parametrize("memory", [{}, {"window": 60_000}], ids=str)
def test_threads_lose_no_update(memory):
    X, y = oracle.make_data(48_000, 8)
    stream = blm.Stream(8, **memory)
    stream.update(X[:6000], y[:6000])

    def feed(task):
        rows = slice(6000 * task, 6000 * (task + 1))
        if task % 3:
            return (stream.run if task % 3 == 1 else stream.update)(X[rows], y[rows])
        for x, response in zip(X[rows], y[rows], strict=True):
            stream.update(x, response)
            assert stream.predict(x).std > 0

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(feed, range(1, 8)))
    assert_posterior(stream.posterior, oracle.conjugate(X, y))
