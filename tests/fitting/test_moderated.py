"""A prior of σ² that is learnt across a batch, against its formulas written out."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import blm

NOISE, RNG = blm.Moderated(), np.random.default_rng(0)
X = RNG.normal(size=(200, 6))
SIGMA = np.sqrt(3 * 5 / RNG.chisquare(5, (200, 1)))
Y = 1 + 2 * X + SIGMA * RNG.normal(size=X.shape)


def moments(variance, df):
    variance = np.maximum(variance, 1e-5 * np.median(variance))
    e = np.log(variance) - special.digamma(df / 2) + np.log(df / 2)
    excess = e.var(ddof=1) - special.polygamma(1, df / 2).mean()
    half = optimize.brentq(lambda v: special.polygamma(1, v) - excess, 1e-3, 1e6, xtol=1e-14)
    return 2 * half, np.exp(e.mean() + special.digamma(half) - np.log(half))


def test_unequal_df_with_none_to_spare_and_a_zero_variance():
    sizes, y = 2 + np.arange(200) % 5, np.where(np.arange(200)[:, None] == 4, 7.0, Y)
    kept, df = np.arange(6) < sizes[:, None], sizes - 2
    fits = [np.polyfit(a[k], b[k], 1, full=True) for a, b, k in zip(X, y, kept, strict=True)]
    squares = np.array([fit[1].sum() for fit in fits])
    d0, s0 = moments(squares[df > 0] / df[df > 0], df[df > 0])
    spread = np.array([1 / (k.sum() * a[k].var()) for a, k in zip(X, kept, strict=True)])
    scale = np.sqrt(spread * (d0 * s0 + squares) / (d0 + df))
    expected = stats.t(d0 + df, [fit[0][0] for fit in fits], scale).ppf(0.975)
    for post in (
        blm.fit(X[..., None], y, counts=kept, noise=NOISE),
        blm.fit(X[kept], y[kept], groups=kept.nonzero()[0], noise=NOISE),
    ):
        assert_allclose([post.noise_prior.df, post.noise_prior.noise_var], [d0, s0])
        assert_allclose(post.coef.interval()[1][:, 1], expected)
        assert f"variance {s0:.4g}, degrees of freedom {d0:.4g}" in str(post.summary())


@pytest.mark.parametrize("prior", [blm.Flat(), blm.Ridge(2.0), blm.GPrior()])
def test_equal_variances_give_an_infinite_df(prior, tmp_path):
    y = Y[0, :, None] * np.linspace(1, 1.1, 5)
    post, plain = blm.fit(X[0], y, prior, noise=NOISE), blm.fit(X[0], y, prior)
    assert post.noise_prior.df == np.inf
    assert_allclose(post.coef.mean, plain.coef.mean)
    assert_allclose(post.noise_var.mean, np.mean(plain.noise_var.scale / plain.noise_var.shape))
    blm.save(post[1], tmp_path / "one")
    assert_allclose(blm.load(tmp_path / "one").coef.std, post.coef.std[1])
    assert np.isfinite(post.loo(X[0], y).std).all()


def test_parts_keep_the_prior_and_update_learns_it_again(tmp_path):
    post = blm.fit(X[0], Y.T, noise=NOISE)
    blm.save(post, tmp_path / "post")
    first = blm.fit(X[0, :4], Y.T[:4], noise=NOISE)
    for same in (
        blm.load(tmp_path / "post"),
        pickle.loads(pickle.dumps(post)),
        first.update(X[0, 4:], Y.T[4:]),
    ):
        assert_allclose(same.coef.std, post.coef.std)
    assert_allclose(post[3:9].coef.std, post.coef.std[3:9])
    df, variance = post.noise_prior.df, post.noise_prior.noise_var
    alone = blm.fit(X[0], Y[3], blm.NormalInverseGamma(precision=0.0, nu=df, s=df * variance))
    for one in pickle.loads(pickle.dumps(post[3])), blm.fit(X[0], Y[3], noise=post.noise_prior):
        assert_allclose(one.coef.std, alone.coef.std)
        assert_allclose(one.loo(X[0], Y[3]).std, alone.loo(X[0], Y[3]).std)
        assert one.diagnose() == alone.diagnose()


def test_what_it_cannot_take():
    for arguments, message in [
        ((X[0], Y[0]), "across many models"),
        ((X[0, :2], Y.T[:2]), "rows to spare"),
        ((X[0], Y.T, blm.Gaussian(cov=1.0, noise_var=1.0)), "already sets by noise_var"),
        ((X[0], Y.T, blm.GPrior(nu=1, s=1)), "already sets by nu and s"),
        ((X[0], Y.T, blm.Gaussian(cov=1.0)), "takes the prior Flat"),
        ((X[0], Y.T, blm.Ridge()), "takes the prior Flat"),
        ((X[0], Y.T, blm.ARD()), "takes the prior Flat"),
    ]:
        with pytest.raises(ValueError, match=message):
            blm.fit(*arguments, noise=NOISE)
    with pytest.raises(ValueError, match="stream cannot keep"):
        blm.fit(X[0], Y.T, noise=NOISE)[0].stream()
    with pytest.warns(blm.errors.ImproperPosteriorWarning, match="over half"):
        blm.fit(X[0], Y.T * (np.arange(200) < 50), noise=NOISE)
