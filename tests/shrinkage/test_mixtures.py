"""Mixtures over nodes and over draws, against sums written out with SciPy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import blm
from blm._data.query import coefficients
from blm._solvers.mixture import MixtureSolution, Parts
from blm.distributions.nodes import GivenNodes
from blm.distributions.sampled import Sampled


class Levels(MixtureSolution):
    """Two independent coefficients, with no more than a subclass must supply."""

    def __init__(self, weights, noise, df, means):
        self.nodes = GivenNodes(weights[None], noise[None], np.array([df]))
        self.weights, self.noise, self.means = weights, noise, means
        self.coef = (means @ weights)[None]

    def parts(self, query):
        return lambda i: Parts(
            self.weights, self.means[i], np.tile(self.noise, (len(i), 1)), self.noise
        )

    def coef_given(self, node, factor, rng):
        return rng.normal(self.means.T[node[1]], np.sqrt(node[0] * factor)[..., None])

    covariance = log_evidence = None


@pytest.mark.parametrize("count", [3, 500])
@pytest.mark.parametrize("df", [9.0, np.inf])
def test_weighted_nodes_give_every_read(rng, count, df):
    weights, noise = rng.dirichlet(np.ones(count)), rng.uniform(0.5, 2, count)
    means = rng.normal(size=(2, count))
    solution, each = Levels(weights, noise, df, means), stats.t(df, means, np.sqrt(noise))
    coef = solution.distribution(coefficients(2, False))
    assert_allclose(coef.var, (each.var() + means**2) @ weights - coef.mean**2)
    for u in 1e-12, 0.025, 0.7:
        at = coef.quantile(u)
        assert_allclose(each.cdf(at[:, None]) @ weights, u, rtol=1e-8)
        assert_allclose(coef.cdf(at), u, rtol=1e-8)
        assert_allclose(coef.logpdf(at), np.log(each.pdf(at[:, None]) @ weights))
    for draws in coef.sample(4000, rng=rng), coef.sample_apart(4000, rng):
        assert stats.kstest(coef.cdf(draws)[:, 0], "uniform").pvalue > 1e-3


def test_a_noise_variance_that_each_node_knows_is_discrete(rng):
    weights, noise = np.array([0.2, 0, 0.5, 0.3]), np.array([3.0, 0.5, 1, 2])
    found = Levels(weights, noise, np.inf, np.zeros((2, 4))).noise_var(0)
    expected = stats.rv_discrete(values=([1, 2, 3], [0.5, 0.3, 0.2]))
    assert_allclose([found.mean, found.var], expected.stats())
    assert_allclose(found.cdf([0.5, 1, 2.5, 3]), expected.cdf([0.5, 1, 2.5, 3]))
    assert_array_equal(found.quantile([0, 0.4, 0.6, 0.9, 1]), [1, 1, 2, 3, 3])
    assert_array_equal(found.logpdf([0.5, 2]), [-np.inf, np.inf])
    assert set(found.sample(100, rng=rng)) == {1, 2, 3}


def test_weighted_draws_stand_for_the_distribution_that_weights_them():
    grid, expected = np.linspace(-8, 8, 4001), stats.norm(np.arange(6.0).reshape(2, 3))
    found = Sampled.of(np.add.outer(grid, expected.mean()), stats.norm.pdf(grid))
    assert_allclose(found.mean, expected.mean(), atol=1e-12)
    assert_allclose(found.std, 1)
    assert_allclose(found.cov, np.ones((2, 3, 3)))
    assert_allclose(found.interval(), expected.interval(0.95), atol=1e-4)
    assert_allclose(found.cdf(2.0), expected.cdf(2.0), atol=1e-3)
    assert_allclose(found.logpdf(found.mean), expected.logpdf(found.mean), atol=0.05)
    assert stats.kstest(found.sample(2000, rng=0)[:, 1, 2], stats.norm(5).cdf).pvalue > 1e-3


@pytest.mark.parametrize("responses", [(), (2,)])
def test_the_pickle_of_wide_tuned_coefficients_is_small_and_reads_the_same(rng, responses):
    X = rng.normal(size=(20, 1500)) * np.exp(rng.normal(size=1500)) + 3
    coef = blm.fit(X, rng.normal(size=(20, *responses)), blm.Ridge()).coef
    again = pickle.loads(packed := pickle.dumps(coef))
    assert len(packed) < 500 * coef.mean.size
    assert_array_equal(again.std, coef.std)
    for u in 1e-4, 0.7:
        assert_allclose(again.cdf(coef.quantile(u)), u, rtol=1e-8)
