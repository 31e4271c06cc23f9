"""A stream's posterior is `fit` on the rows that it has seen."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from oracle import assert_distribution, assert_posterior
from scipy import stats

import blm

SINGULAR = {"weights": "weight", "counts": "count"}
PROPER = {"mean": 0.5, "cov": 0.5 * np.eye(5) + 0.25, "include_intercept": True}
proper_priors = pytest.mark.parametrize(
    ("family", "noise"),
    [(blm.Gaussian, {"noise_var": 0.6}), (blm.NormalInverseGamma, {"nu": 5.0, "s": 2.0})],
    ids=["known", "unknown"],
)


@pytest.mark.parametrize(
    "steps", [range(40), [slice(40)], [0, slice(1, 30), 30, slice(31, 31), slice(31, 40)]], ids=str
)
def test_rows_and_blocks(data, model, intercept, weighting, steps):
    X, y = data
    stream = blm.Stream(4, model.prior, intercept=intercept)
    for rows in steps:
        stream.update(X[rows], y[rows], **{SINGULAR[k]: v[rows] for k, v in weighting.items()})
    assert_posterior(stream.posterior, model.exact(X, y, intercept=intercept, **weighting))


def test_reads_between_updates_stay_current(data, model, intercept):
    X, y = data
    stream = blm.Stream(4, model.prior, intercept=intercept)
    stream.update(X[:32], y[:32])
    for i in range(32, 40):
        exact = model.exact(X[:i], y[:i], intercept=intercept)
        row = oracle.design(X, intercept)[i]
        assert_distribution(stream.predict(X[i]), exact.contrast(row, noise=1.0))
        assert_distribution(stream.predict(X, noise=False), exact.predict(X, noise=False))
        assert_posterior(stream.posterior, exact)
        stream.update(X[i], y[i])


def test_one_weight_and_count_for_a_block(data):
    stream = blm.Stream(4, blm.Ridge(1.0))
    stream.update(*data, weight=2.0, count=0.5)
    exact = oracle.ridge(*data, 1.0, weights=np.full(40, 2.0), counts=np.full(40, 0.5))
    assert_posterior(stream.posterior, exact)


@proper_priors
def test_a_proper_prior_predicts_before_the_first_row(data, family, noise):
    stream = blm.Stream(4, family(**PROPER, **noise))
    exact = oracle.conjugate(np.empty((0, 4)), [], **PROPER, **noise)
    assert_posterior(stream.posterior, exact)
    assert_distribution(stream.predict(data[0]), exact.predict(data[0]))


@proper_priors
def test_one_step_predictives_multiply_to_the_evidence(data, family, noise):
    stream, total = blm.Stream(4, family(**PROPER, **noise)), 0.0
    for x, y in zip(*data, strict=True):
        total += stream.predict(x).logpdf(y)
        stream.update(x, y)
    assert_allclose(total, oracle.conjugate(*data, **PROPER, **noise).log_evidence, rtol=1e-10)


@pytest.mark.parametrize(
    ("prior", "needed"),
    [(blm.Flat(), 6), (blm.Gaussian(cov=1.0, noise_var=1.0), 1), (blm.Ridge(1.0), 2)],
    ids=repr,
)
def test_reads_raise_until_the_posterior_is_proper(data, prior, needed):
    X, y = data
    stream = blm.Stream(4, prior)
    for i in range(needed):
        for read in (lambda: stream.posterior, lambda: stream.predict(X[0]), stream.sample):
            with pytest.raises(blm.ImproperPosteriorError):
                read()
        stream.update(X[i], y[i])
    expected = blm.fit(X[:needed], y[:needed], prior)
    assert_allclose(stream.predict(X).interval(), expected.predict(X).interval(), rtol=1e-8)


def test_a_quiet_column_is_improper_until_it_moves(data):
    X, y = data
    X[:20, 1] = 0.3
    stream = blm.Stream(4)
    stream.update(X[:20], y[:20])
    with pytest.raises(blm.ImproperPosteriorError, match="x1"):
        stream.predict(X[20])
    with pytest.raises(blm.ImproperPosteriorError, match="x1"):
        stream.sample()
    stream.update(X[20:], y[20:])
    assert_distribution(stream.predict(X), oracle.conjugate(X, y).predict(X))


def test_results_are_snapshots(data, model):
    X, y = data
    stream = blm.Stream(4, model.prior)
    stream.update(X[:20], y[:20])
    post, new = stream.posterior, stream.predict(X[:3])
    stream.update(X[20:], y[20:])
    exact, D = model.exact(X[:20], y[:20]), oracle.design(X[:3])
    assert_posterior(post, exact)
    assert_distribution(new, exact.predict(X[:3]))
    assert_allclose(new.cov, D @ exact.cov @ D.T + exact.expected_noise_var * np.eye(3), rtol=1e-8)


def test_draws_follow_the_posterior(data, model):
    stream = blm.Stream(4, model.prior)
    stream.update(*data)
    draws, exact = stream.sample(5000, rng=0), model.exact(*data)
    assert stream.sample(rng=0).coef.shape == (5,)
    assert stats.kstest(draws.coef.sum(axis=1), exact.contrast(np.ones(5)).cdf).pvalue > 1e-4
    assert_allclose(draws.noise_var.mean(), exact.expected_noise_var, rtol=0.02)


@pytest.mark.parametrize("convert", [list, tuple, np.float32, np.int64], ids=lambda f: f.__name__)
def test_rows_of_any_type(data, convert):
    X, y = (np.round(10 * array) for array in data)
    stream = blm.Stream(4)
    for x, response in zip(X, y, strict=True):
        stream.update(convert(x), int(response))
    assert_posterior(stream.posterior, oracle.conjugate(X, y))


def test_no_drift_over_many_rows():
    X, y = oracle.make_data(50_000, 4)
    stream = blm.Stream(4)
    for x, response in zip(X, y, strict=True):
        stream.update(x, response)
    assert_posterior(stream.posterior, oracle.conjugate(X, y), tol=1e-11)


def test_calls_are_atomic_across_threads():
    X, y = oracle.make_data(40_000, 12)
    stream = blm.Stream(12)

    def feed(rows):
        stream.update(X[rows], y[rows])
        return stream.posterior.n

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(feed, np.split(np.arange(len(y)), 8)))
    assert all(n % 5000 == 0 for n in seen)
    assert_posterior(stream.posterior, oracle.conjugate(X, y))


def test_a_tuned_stream_refits_only_after_a_change(rng):
    X, y = rng.normal(size=(41, 3)), rng.normal(size=41)
    stream = blm.Stream(3, blm.Ridge())
    stream.update(X[:40], y[:40])
    assert stream._current() is stream._current()
    for change in (lambda: stream.update(X[40], y[40]), lambda: stream.decay(0.5)):
        before = stream.predict(X[0]).std
        change()
        assert stream.predict(X[0]).std == stream.posterior.predict(X[0]).std != before
