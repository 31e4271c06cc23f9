"""Mixtures whose df differ, so that no table serves, and the quick search for their quantiles."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import blm
from blm.distributions.mixture import Components
from blm.distributions.sampled import Sampled


def exact_tail(z, df):
    with mpmath.workdps(40):
        z, df = mpmath.mpf(z), mpmath.mpf(df)
        if df > 1e20:
            return float(mpmath.ncdf(-z))
        return float(mpmath.betainc(df / 2, 0.5, 0, df / (df + z * z), regularized=True) / 2)


@pytest.mark.parametrize("df", [0.05, 0.7, 1, 2.5, 9, 31.9, 32, 400, 9000, 1e25, np.inf])
def test_tails_keep_their_digits_without_a_table(df):
    edge = (1 / 9 + 1 / df) ** -0.5  # where the series hands over to the continued fraction
    z = np.array([0, 0.01, 0.5, 1, 2, 0.999 * edge, 1.001 * edge, 3.5, 6, 15, 30])
    z = np.r_[z, 1e3, 1e20, 1e120] if df < 10 else z
    one = np.ones((len(z), 1))
    standard = Components(one, 0 * one, one, np.full(len(z), float(df)))
    with np.errstate(all="ignore"):  # as a distribution's own reads are
        below = standard.cdf(-z)
    assert_allclose(below, [exact_tail(at, df) for at in z], rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-120, 1.0, 1e120])
@pytest.mark.parametrize("scatter", [0.01, 0.3, 3.0])
@pytest.mark.parametrize("df", [np.inf, 30.0, None])
def test_quantiles_invert_the_cdf_however_the_components_scatter(unit, scatter, df):
    rng, shape = np.random.default_rng(0), (300, 19)
    df = rng.uniform(1, 80, 300) if df is None else np.full(300, df)
    weights, means = rng.dirichlet(np.ones(19), 300), unit * scatter * rng.normal(size=shape)
    scales = unit * np.exp(scatter * rng.normal(size=shape))
    mixtures, each = Components(weights, means, scales, df), stats.t(df[:, None], means, scales)
    for u in np.full(300, 0.025), rng.random(300), 10 ** -rng.uniform(3, 30, 300):
        with np.errstate(all="ignore"):
            found = mixtures.quantile(u)
        assert_allclose(np.vecdot(weights, each.cdf(found[:, None])), u, rtol=1e-10)


def test_a_step_does_not_leap_over_a_narrow_component():
    places = stats.norm.ppf(0.1) + np.linspace(-0.02, 0.02, 401)
    means, weights = np.c_[0 * places, places], np.array([[1 - 1e-4, 1e-4]])
    scales = np.tile([1, 1e-6], (401, 1))
    found = Components(weights, means, scales, np.full(401, np.inf)).quantile(np.full(401, 0.1))
    assert_allclose(np.vecdot(weights, stats.norm.cdf(found[:, None], means, scales)), 0.1, 1e-10)


def test_tuned_groups_of_unequal_sizes_read_as_they_do_alone():
    rng = np.random.default_rng(0)
    groups = np.arange(4).repeat([25, 40, 70, 200])
    X = rng.normal(size=(len(groups), 20))
    y = X[:, :3].sum(axis=1) + rng.normal(size=len(X))
    coef = blm.fit(X, y, blm.Ridge(), groups=groups).coef
    for i in range(4):
        alone = blm.fit(X[groups == i], y[groups == i], blm.Ridge()).coef
        assert_allclose(np.array(coef.interval())[:, i], alone.interval(), rtol=1e-8)
        assert_allclose(coef.cdf(0.0)[i], alone.cdf(0.0), rtol=1e-8)


def test_reads_of_many_blocks_do_not_depend_on_the_threads(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 3)), rng.normal(size=400)
    new = blm.sample(X, y, blm.Horseshoe(), rng=0).predict(X)
    reads = []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        reads.append([*new.interval(), new.logpdf(y), new.sample(rng=0)])
    np.testing.assert_array_equal(*reads)


@pytest.mark.parametrize("count", [1, 2, 7, 16, 17, 33, 250, 4001])
def test_sweep_quantiles_of_draws_are_numpys(count, rng):
    plain, steps = rng.normal(size=count), np.arange(float(count))
    ties = plain.round(), plain * (rng.random(count) < 0.05), 0 * plain
    draws = np.c_[
        plain, *ties, steps, -steps, steps % 15, np.abs(steps - count / 2), np.nan * plain
    ]
    levels = np.r_[0, 1e-12, 0.025, 0.5, 0.975, 1 - 1e-12, 1, rng.random(30)]
    found = Sampled.of(draws).quantile(levels[:, None])
    assert_allclose(found, np.quantile(draws, levels, axis=0), rtol=1e-12, atol=1e-12)


@pytest.mark.filterwarnings("ignore::blm.errors.ImproperPosteriorWarning")
@pytest.mark.parametrize("level", [0.5, 0.95, 1 - 1e-9])
def test_sweep_summary_of_tuned_ridges_with_few_rows_and_a_failure(level, rng):
    groups = np.arange(4).repeat([1, 5, 9, 300])
    X = rng.normal(size=(len(groups), 2))
    post = blm.fit(X, X[:, 0] + rng.normal(size=len(X)), blm.Ridge(), groups=groups)
    table = post.summary(level=level).to_pandas()
    lower, upper, positive = table[["lower", "upper", "P(>0)"]].to_numpy().T[..., None]
    weights, means, scales, df = post.coef._source.components()[2](np.arange(3, 12))
    each = stats.t(df[:, None], means, scales)
    for tail in each.cdf(lower[3:]), each.sf(upper[3:]):
        assert_allclose(np.vecdot(weights, tail), (1 - level) / 2, rtol=1e-6)
    assert_allclose(np.vecdot(weights, each.sf(0)), positive[3:, 0], rtol=1e-9)
    assert np.isnan([lower[:3], upper[:3], positive[:3]]).all()
