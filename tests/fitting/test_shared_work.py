"""Work that models or reads share: lanes of a stack, responses' gaps, and means before spreads."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blm


def least_squares(X, y, weights=None):
    """The coefficients and the mean of the noise variance, from the complete rows."""
    kept = ~np.isnan(y) & ~np.isnan(X).any(axis=1)
    roots = np.sqrt(np.ones(len(y)) if weights is None else weights)[kept]
    design = np.c_[np.ones(len(y)), X][kept] * roots[:, None]
    coef, squares, *_ = np.linalg.lstsq(design, y[kept] * roots)
    return coef, squares[0] / (kept.sum() - design.shape[1] - 2)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("n", "p"), [(9, 1), (36, 3), (37, 6), (90, 9), (200, 21), (70, 48)])
def test_stacks_match_least_squares(n, p, dtype):
    rng = np.random.default_rng(n)
    X, y = rng.normal(3, 1, (19, n, p)).astype(dtype), rng.normal(size=(19, n)).astype(dtype)
    post = blm.fit(X, y)
    for i in range(len(X)):
        coef, noise_var = least_squares(X[i].astype(float), y[i].astype(float))
        assert_allclose(post.coef.mean[i], coef, rtol=1e-9, atol=1e-11)
        assert_allclose(post.noise_var.mean[i], noise_var, rtol=1e-10)


@pytest.mark.filterwarnings("ignore::blm.errors.ImproperPosteriorWarning")
def test_only_the_improper_models_of_a_stack_fail():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(21, 30, 3)), rng.normal(size=(21, 30))
    X[2, :, 2] = X[2, :, 0] - X[2, :, 1]
    X[9, :, 1] = 4
    X[12, :, 0] += 1e9  # so that the sum below is collinear only to its rounding
    X[12, :, 2] = X[12, :, 0] + X[12, :, 1]
    y[20, 4:] = np.nan
    coef = blm.fit(X, y, missing="drop").coef.mean
    assert_array_equal(np.flatnonzero(np.isnan(coef).any(axis=1)), [2, 9, 12, 20])


def test_a_later_stack_leaves_the_memory_of_an_earlier_one_alone():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40_000, 6, 3)), rng.normal(size=(40_000, 6))
    pivots = blm.SufficientStats.from_data(X, y).form.triangles.pivots
    before = pivots.copy()
    blm.SufficientStats.from_data(2 * X, y)
    assert_array_equal(pivots, before)
    assert_array_equal(blm.SufficientStats.from_data(X, y).form.triangles.pivots, before)


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "float32": lambda Y: Y.astype(np.float32),
    "swapped": lambda Y: Y.astype(Y.dtype.newbyteorder()),
}


def gappy_responses(rng):
    X, Y = rng.normal(size=(300, 8)), rng.normal(size=(300, 700))
    X[4, 1] = Y[5, 7] = Y[299, 699] = Y[10:20, 100:400:2] = Y[0, 500:650] = np.nan
    return X, Y


@pytest.mark.parametrize("layout", LAYOUTS)
def test_responses_with_gaps_match_their_own_fits(layout):
    rng = np.random.default_rng(1)
    X, Y = gappy_responses(rng)
    Y, weights = LAYOUTS[layout](Y), rng.uniform(1, 2, len(X))
    post = blm.fit(X, Y, weights=weights, missing="drop")
    assert_array_equal(post.stats.dropped, 1 + np.isnan(Y).sum(axis=0))
    for j in [0, 6, 7, 8, 100, 101, 398, 399, 499, 500, 649, 650, 699]:
        coef, noise_var = least_squares(X, Y[:, j].astype(float), weights)
        assert_allclose(post.coef.mean[j], coef, rtol=1e-9, atol=1e-12)
        assert_allclose(post.noise_var.mean[j], noise_var, rtol=1e-10)
    alone = blm.fit(X, Y, weights=weights, missing="drop", workers=1)
    assert_array_equal(alone.coef.mean, post.coef.mean)


def test_responses_that_all_lack_the_same_rows_merge_with_others():
    X, Y = gappy_responses(np.random.default_rng(2))
    Y[150] = np.nan
    parts = [slice(100), slice(100, 200), slice(200, None)]
    stats = sum(blm.SufficientStats.from_data(X[each], Y[each], missing="drop") for each in parts)
    for j in [0, 7, 100, 699]:
        assert_allclose(blm.fit(stats).coef.mean[j], least_squares(X, Y[:, j])[0], rtol=1e-9)


@pytest.mark.parametrize("column", [0, 7, 100])
def test_an_infinity_among_gaps_is_named(column):
    X, Y = gappy_responses(np.random.default_rng(3))
    Y[50, column] = np.inf
    with pytest.raises(ValueError, match=f"row 50, column {column}"):
        blm.fit(X, Y, missing="drop")


@pytest.fixture(scope="module")
def broad():
    rng = np.random.default_rng(4)
    X = rng.normal(1e4, 1, (900, 403))
    return blm.fit(X, rng.normal(size=900)), rng.normal(1e4, 1, (131, 403))


def test_spreads_of_broad_rows_equal_those_of_single_rows(broad):
    post, X = broad
    predictive, each = post.predict(X), [post.predict(x) for x in X]
    restored = pickle.loads(pickle.dumps(predictive))
    for result in predictive, restored:
        assert_allclose(result.mean, [one.mean for one in each], rtol=0, atol=1e-12)
        assert_allclose(result.std, [one.std for one in each], rtol=1e-12)


def test_broad_rows_may_be_changed_after_predict(broad):
    post, X = broad[0], broad[1].copy()
    predictive = post.predict(X)
    X[:] = 0
    assert_array_equal(predictive.std, post.predict(broad[1]).std)


def test_broad_rows_are_checked_at_once(broad):
    post, X = broad[0], broad[1].copy()
    X[3, 5] = np.nan
    assert_array_equal(np.flatnonzero(np.isnan(post.predict(X).mean)), [3])
    X[4, 5] = np.inf
    with pytest.raises(ValueError, match="row 4, column 5"):
        post.predict(X)
