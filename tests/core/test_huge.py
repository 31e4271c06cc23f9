"""Counts and offsets past 2³¹, in views and sparse files that take little memory."""

import numpy as np
import oracle
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose

import blm


def test_more_elements_than_an_int32_can_count(rng):
    """Row i is values[i:i + 16], so every column holds whole periods of one cycle."""
    period, p = 64, 16
    n = 2**31 // p + period
    cycle, responses = rng.integers(-100, 100, (2, period), np.int8)
    values, y = np.tile(cycle, n // period + 1), np.tile(responses, n // period)
    X = as_strided(values, (n, p), (1, 1), writeable=False)
    assert X.size > 2**31
    exact = oracle.conjugate(X[:period] * 1.0, y[:period] * 1.0, counts=np.full(period, n / period))
    post = blm.fit(X, y)
    assert post.n == n
    assert_allclose(post.coef.mean, exact.mean, rtol=1e-8)


def test_more_rows_than_an_int32_can_count():
    n = 2**31 + 5
    X, y = np.broadcast_to(np.int8(2), (n, 1)), np.broadcast_to(np.int8(3), n)
    post = blm.fit(X, y, blm.Gaussian(cov=1 / n, noise_var=1.0), intercept=False)
    assert post.n == n
    assert_allclose(post.coef.mean, [2 * 3 / (2 * 2 + 1)], rtol=1e-12)


@pytest.fixture(scope="module")
def sparse_file(tmp_path_factory):
    """More than 2³¹ doubles, of which only those that are written take up room."""
    path = tmp_path_factory.mktemp("huge") / "values"
    yield np.memmap(path, np.float64, "w+", shape=2**31 + 2**29)
    path.unlink()


@pytest.mark.parametrize("strides", [(2**26, 1), (1, 2**29 + 2**28)], ids=["rows", "columns"])
def test_offsets_past_an_int32(sparse_file, data, strides):
    X, y = data
    far = as_strided(np.asarray(sparse_file), X.shape, 8 * np.array(strides))
    far[:] = X
    assert np.dot(strides, np.subtract(X.shape, 1)) > 2**31
    groups = np.arange(40) % 2

    def streamed(X):
        stream = blm.Stream(4)
        stream.update(X[:-1], y[:-1])
        stream.update(X[-1], y[-1])
        return stream.predict(X[-1]).mean

    for call in [
        lambda X: blm.fit(X, y).predict(X[::-1]).std,
        lambda X: blm.fit(X, y, groups=groups).coef.mean,
        lambda X: blm.fit(X.reshape(2, 20, 4), y.reshape(2, 20)).coef.mean,
        lambda X: blm.rolling(X, y, window=10).coef.mean,
        lambda X: blm.lasso_path(X, y).coef,
        streamed,
    ]:
        assert_allclose(call(far), call(X), rtol=1e-10, atol=1e-12)
