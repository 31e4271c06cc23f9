"""`SufficientStats`: built any way, they give the posterior that the rows give."""

import numpy as np
import oracle
import pytest
from oracle import assert_posterior

import blm
from blm import SufficientStats


def test_from_data_serves_any_prior(data, model, intercept, weighting):
    stats = SufficientStats.from_data(*data, **weighting)
    exact = model.exact(*data, intercept=intercept, **weighting)
    assert stats.n == pytest.approx(exact.n, rel=1e-13)
    assert_posterior(blm.fit(stats, prior=model.prior, intercept=intercept), exact)


def test_a_posterior_hands_on_its_statistics(data, model, intercept):
    stats = blm.fit(*data, blm.Ridge(1.0), intercept=not intercept).stats
    post = blm.fit(stats, prior=model.prior, intercept=intercept)
    assert_posterior(post, model.exact(*data, intercept=intercept))


@pytest.mark.parametrize("cut", [1, 3, 20, 39])
def test_shards_merge_in_either_order(data, intercept, weighting, cut):
    X, y = data
    a, b = (
        SufficientStats.from_data(X[rows], y[rows], **{k: v[rows] for k, v in weighting.items()})
        for rows in (slice(cut), slice(cut, None))
    )
    exact = oracle.ridge(X, y, 1.0, intercept=intercept, **weighting)
    for merged in (a + b, b + a):
        assert_posterior(blm.fit(merged, prior=blm.Ridge(1.0), intercept=intercept), exact)


def test_merging_leaves_both_sides_alone(data):
    stats = total = SufficientStats.from_data(*data)
    total += stats
    assert_posterior(blm.fit(total), oracle.conjugate(*data, counts=np.full(40, 2)))
    assert_posterior(blm.fit(stats), oracle.conjugate(*data))


def test_from_batches_reads_a_generator_of_any_sizes(data, model):
    X, y = data
    batches = ((X[rows], y[rows]) for rows in np.split(np.arange(40), [0, 1, 3, 3, 30]))
    post = blm.fit(SufficientStats.from_batches(batches), prior=model.prior)
    assert_posterior(post, model.exact(X, y))


def test_from_moments(data, model, intercept):
    table = np.column_stack(data)
    stats = SufficientStats.from_moments(40, table.mean(axis=0), np.cov(table.T))
    post = blm.fit(stats, prior=model.prior, intercept=intercept)
    assert_posterior(post, model.exact(*data, intercept=intercept))


def test_singular_moments_merge_with_rows(data):
    X, y = data
    table = np.column_stack(data)[:3]
    few = SufficientStats.from_moments(3, table.mean(axis=0), np.cov(table.T))
    post = blm.fit(few + SufficientStats.from_data(X[3:], y[3:]))
    assert_posterior(post, oracle.conjugate(X, y))


def test_collinear_shards_merge_into_a_full_rank_whole(data):
    X, y = data
    X[:, 0] = np.arange(40) < 20
    stats = SufficientStats.from_batches([(X[:20], y[:20]), (X[20:], y[20:])])
    assert_posterior(blm.fit(stats), oracle.conjugate(X, y))
