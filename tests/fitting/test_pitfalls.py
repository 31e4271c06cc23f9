"""Mistakes that regression libraries are known to make, each tried through every interface."""

import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blm


def wobble(n):
    """Return noise in [-1, 1] that needs no random generator."""
    return (7 * np.arange(n) % 11 - 5) / 5


@pytest.fixture(params=["fit", "stream", "shards"])
def learn(request):
    """A function like `fit` that takes one of the three routes to a posterior."""

    def learn(X, y, prior=None, intercept=True):
        X, y, prior = np.reshape(X, (len(y), -1)), np.asarray(y), prior or blm.Flat()
        if request.param == "fit":
            return blm.fit(X, y, prior, intercept=intercept)
        if request.param == "shards":
            shards = zip(np.array_split(X, 3), np.array_split(y, 3), strict=True)
            stats = blm.SufficientStats.from_batches(shards)
            return blm.fit(stats, prior=prior, intercept=intercept)
        stream = blm.Stream(X.shape[1], prior, intercept=intercept)
        stream.update(X[0], y[0])
        stream.update(X[1:], y[1:])
        return stream.posterior

    return learn


@pytest.mark.parametrize("shift", [0, 1000])
def test_prediction_includes_the_intercepts_uncertainty(learn, shift):
    x = np.arange(6.0)
    y = 2 * x + wobble(6)
    s2 = np.sum((y - np.polyval(np.polyfit(x, y, 1), x)) ** 2) / 4
    new = learn(x + shift, y).predict([2.5 + shift])
    assert_allclose(new.scale**2, s2 * (1 + 1 / 6), rtol=1e-12)


@pytest.mark.parametrize("prior", [blm.Flat(), blm.Ridge(1.0), blm.GPrior()], ids=repr)
@pytest.mark.parametrize("unit", [1e-100, 1e-6, 1e6, 1e100])
def test_answers_do_not_depend_on_units(learn, prior, unit):
    x = np.arange(8.0)
    y = 3 * x + wobble(8)
    expected = np.array(learn(x, y, prior).coef.interval())
    assert_allclose(learn(x, unit * y, prior).coef.interval(), unit * expected, rtol=1e-11)
    assert_allclose(learn(unit * x, y, prior).coef.interval(), expected / [1, unit], rtol=1e-11)


def test_unseen_directions_keep_their_prior(learn):
    prior = blm.Gaussian(cov=2, noise_var=1)
    post = learn([[1, 2, 0], [2, -1, 0]], [1, 3], prior, intercept=False)
    assert_allclose(post.coef.var, [2 / 11, 2 / 11, 2], rtol=1e-13)
    assert_allclose(post.predict([0, 0, 1]).var, 3, rtol=1e-13)


def test_evidence(learn):
    X, y = oracle.design([0, 1, 2, 4]), [1, 2, 2, 5]
    post = learn(X, y, blm.Gaussian(cov=1, noise_var=1), intercept=False)
    assert_allclose(post.log_evidence, -6.8295517206, rtol=0, atol=1e-10)


def test_variance_is_not_taken_for_standard_deviation(learn):
    new = learn([2.0], [1.0], blm.Gaussian(cov=1, noise_var=4), intercept=False).predict([4.0])
    assert_allclose([new.var, new.std], [[12], [np.sqrt(12)]], rtol=1e-13)


def test_float32_is_summed_in_float64(learn):
    i = np.arange(200_000)
    X = np.column_stack([2000 + i % 25, i % 7]).astype(np.float32)
    y = 3 * (X[:, 0] - 2000) + X[:, 1]
    assert_allclose(learn(X, y).coef.mean, [-6000, 3, 1], rtol=1e-11)


def test_integers_do_not_overflow(learn):
    x = np.array([10, 50_000, 60_000, 2**31 - 1, -(2**31), 7], np.int32)
    oracle.assert_posterior(learn(x, wobble(6)), oracle.conjugate(x, wobble(6)))


def test_large_offset(learn):
    k = np.arange(30)
    x, y = 1.7e9 + 60 * k, 10 + 0.5 * k
    assert_allclose(learn(x, y).coef.mean[1], 0.5 / 60, rtol=1e-13)
    noisy, centred = y + wobble(30), 60.0 * k
    expected = oracle.conjugate(centred, noisy).predict(centred)
    oracle.assert_distribution(learn(x, noisy).predict(x), expected, tol=1e-8)


@pytest.mark.parametrize("row", [0, 250, 499])
def test_one_far_row_does_not_cost_the_others_their_digits(learn, row):
    X, y = oracle.make_data(500, 3)
    X[row], y[row] = 1e5 * X[row], 1e5 * y[row]
    oracle.assert_posterior(learn(X, y), oracle.conjugate(X, y))


def test_full_set_of_dummies(learn):
    level = np.arange(750) % 3
    X, y = np.eye(3)[level], level + wobble(750)
    with pytest.raises(blm.ImproperPosteriorError, match=r"x0.*x1.*x2"):
        learn(X, y)
    oracle.assert_posterior(learn(X, y, blm.Ridge(1.0)), oracle.ridge(X, y, 1.0))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("column", [1, 4], ids=["X", "y"])
def test_one_bad_value_does_not_poison_a_stream(data, value, column):
    stream = blm.Stream(4)
    stream.update(*data)
    before, block = stream.posterior, np.column_stack(data)
    block[23, column] = value
    with pytest.raises(ValueError, match="row 23"):
        stream.update(block[:, :4], block[:, 4])
    oracle.assert_same_posterior(stream.posterior, before, tol=0)


def test_pickled_posterior_gives_the_same_numbers(data, model):
    post = blm.fit(*data, model.prior)
    loaded = pickle.loads(pickle.dumps(post))
    assert_array_equal(loaded.predict(data[0]).interval(), post.predict(data[0]).interval())
    oracle.assert_same_posterior(loaded.update(*data), post.update(*data), tol=0)


def test_stream_pickled_halfway_carries_on(data, model):
    X, y = data
    stream = blm.Stream(4, model.prior)
    stream.update(X[:20], y[:20])
    loaded = pickle.loads(pickle.dumps(stream))
    for each in (stream, loaded):
        each.update(X[20:], y[20:])
    oracle.assert_same_posterior(loaded.posterior, stream.posterior, tol=0)


def test_read_only_memory_map(learn, data, tmp_path):
    np.save(tmp_path / "table.npy", np.column_stack(data))
    table = np.load(tmp_path / "table.npy", mmap_mode="r")
    oracle.assert_posterior(learn(table[:, :4], table[:, 4]), oracle.conjugate(*data))


@pytest.mark.parametrize("order", "CF")
def test_inputs_are_left_unchanged(data, model, weighting, order):
    X, y = np.array(data[0], order=order), data[1]
    inputs = [X, y, *weighting.values()]
    copies = [array.copy() for array in inputs]
    blm.fit(X, y, model.prior, **weighting).update(X, y, **weighting).predict(X).interval()
    blm.Stream(4, model.prior).update(X, y)
    for array, copy in zip(inputs, copies, strict=True):
        assert array.flags.writeable
        assert_array_equal(array, copy)


def test_bayes_factor_does_not_overflow(learn, rng):
    Q = np.linalg.qr(oracle.design(rng.normal(size=(1000, 3))))[0]
    X, y = Q[:, 1:3], np.sqrt(0.95) * Q[:, 1] + np.sqrt(0.05) * Q[:, 3]
    intercept_only = oracle.conjugate(X, y, cov=0.0).log_evidence
    log_bayes_factor = learn(X, y, blm.GPrior()).log_evidence - intercept_only
    assert_allclose(log_bayes_factor, 1480.06735394, rtol=0, atol=1e-8)


def test_more_than_2_to_the_31_elements():
    n, row = 2**27 + 1, np.arange(16.0)[None]
    prior = blm.Gaussian(cov=1.0, noise_var=float(n))
    post = blm.fit(np.broadcast_to(row, (n, 16)), np.broadcast_to(3.0, n), prior, intercept=False)
    assert post.n == n
    oracle.assert_same_posterior(post, blm.fit(row, [3.0], prior, intercept=False, counts=[n]))


def test_offsets_past_2_to_the_31(learn, data, tmp_path):
    # The file is sparse: only the pages under these 40 rows are ever written.
    X = np.memmap(tmp_path / "rows", np.float32, "w+", shape=(40, 2**26))[:, :4]
    X[:], y = data
    post, exact = learn(X, y), oracle.conjugate(X, y)
    oracle.assert_posterior(post, exact)
    oracle.assert_distribution(post.predict(X), exact.predict(X))


@pytest.mark.parametrize(
    "awkward",
    [lambda a: a[::-1].copy()[::-1], lambda a: a.astype(a.dtype.newbyteorder())],
    ids=["negative strides", "byte-swapped"],
)
def test_awkward_arrays(learn, data, awkward):
    X, y = map(awkward, data)
    post, exact = learn(X, y), oracle.conjugate(*data)
    oracle.assert_posterior(post, exact)
    oracle.assert_distribution(post.predict(X), exact.predict(data[0]))
    assert_array_equal(X, data[0])


def test_evidence_is_the_sum_of_one_step_log_predictives():
    X, y = oracle.design([0, 1, 2, 4]), [1, 2, 2, 5]
    stream = blm.Stream(2, blm.Gaussian(cov=1, noise_var=1), intercept=False)
    assert_allclose(stream.run(X, y).logpdf(y).sum(), -6.8295517206, rtol=0, atol=1e-10)


def test_a_list_of_masked_rows_keeps_its_mask(data):
    X, y = data
    rows = list(np.ma.masked_equal(X, X[7, 2]))
    with pytest.raises(ValueError, match="row 7, column 2"):
        blm.fit(rows, y)
    assert blm.fit(rows, y, missing="drop").n == 39


def test_a_misspelt_option_is_refused_with_statistics_too(data):
    with pytest.raises(ValueError, match="missing must be"):
        blm.fit(blm.SufficientStats.from_data(*data), missing="omit")
