"""Parts and upper tails of distributions, `test`, and what a summary adds."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import blm

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["dose", "age", "z"])
ROWS["g"], ROWS["unit"], ROWS["w"] = list("abc") * 20, np.arange(60) // 10, RNG.uniform(1, 2, 60)
ROWS["y"] = 0.3 * ROWS.dose + 0.6 * (ROWS.g == "b") + RNG.normal(size=60)
TEXT = "y ~ dose + age + g"
FITS = {
    "flat": lambda: blm.fit(TEXT, ROWS),
    "known": lambda: blm.fit(TEXT, ROWS, blm.Gaussian(cov=1.0, noise_var=1.0)),
    "ridge": lambda: blm.fit(TEXT, ROWS, blm.Ridge()),
    "sampled": lambda: blm.sample(TEXT, ROWS, blm.BayesianLasso(), rng=0),
    "averaged": lambda: blm.average_models(TEXT, ROWS),
    "varying": lambda: blm.fit(TEXT + " + (1 | unit)", ROWS),
    "absorbed": lambda: blm.fit(TEXT + " | unit", ROWS),
    "responses": lambda: blm.fit("z + " + TEXT, ROWS),
    "tuned responses": lambda: blm.fit("z + " + TEXT, ROWS, blm.Ridge()),
    "groups": lambda: blm.fit(TEXT, ROWS, blm.GPrior("hyper-g"), groups="unit"),
    "pooled": lambda: blm.fit(TEXT, ROWS, blm.Pooled(), groups="unit"),
}


@pytest.fixture(scope="module", params=FITS)
def post(request):
    return FITS[request.param]()


def test_a_part_reads_as_the_whole_does(post):
    for whole in post.coef, post.predict(ROWS[:4]), post.noise_var, post.hyper:
        if whole is None or not (shape := np.shape(whole.mean)):
            continue
        at = whole.quantile(np.random.default_rng(0).uniform(0.1, 0.9, shape))
        keys = [-1, slice(1, None), [1, 0, 1], np.arange(shape[0]) != 1, (..., 1), at > at.mean()]
        for key in keys + [([0, 1], [1, 0]), (1, 0)] * (len(shape) > 1):
            part = whole[key]
            for name in {"mean", "std", "var", "scale", "mean_var"} & set(dir(whole)):
                assert_allclose(getattr(part, name), getattr(whole, name)[key])
            for name in "cdf", "sf", "logsf", "logpdf":
                assert_allclose(getattr(part, name)(at[key]), getattr(whole, name)(at)[key])
            assert_array_equal(part.sample(3, rng=0), [d[key] for d in whole.sample(3, rng=0)])
        assert_allclose(whole.sf(at) + whole.cdf(at), 1)
        assert_allclose(pickle.loads(pickle.dumps(whole[1:]))[0].std, whole.std[1])


def test_parts_keep_their_labels_and_covariances(post):
    j, names = post.names.index("dose"), ["age", "dose"]
    assert_allclose(post.coef["dose"].interval(), np.array(post.coef.interval())[..., j])
    assert_allclose(post.coef["dose"].cov, post.contrast({"dose": 1}).cov)
    assert_allclose(post.coef[names].cov, post.contrast(pd.DataFrame(np.eye(2), None, names)).cov)
    assert list(post.coef[names].to_pandas().index.unique("term")) == names
    assert_allclose(post.coef.to_pandas(0.8), post.to_pandas(0.8).iloc[:, :4])
    with pytest.raises(KeyError, match="no term is labelled 'dse'"):
        post.coef["dse"]


@pytest.mark.parametrize("kind", ["flat", "varying", "responses", "groups"])
def test_a_few_of_many_predictions_are_read_alone(kind):
    post, many = FITS[kind](), ROWS.iloc[np.arange(100_000) % 60]
    part, alone = (
        post.predict(many, weights="w")[[5, 2]],
        post.predict(ROWS.iloc[[5, 2]], weights="w"),
    )
    assert_allclose(part.cov, alone.cov)
    assert part.sample(10_000, rng=0).shape == (10_000, *alone.mean.shape)
    assert part.to_pandas().index.equals(alone.to_pandas().index)


def test_a_distribution_is_still_no_sequence():
    coef = blm.fit(ROWS[["dose"]].to_numpy(), ROWS.y).coef
    assert coef["x0"].mean == coef.mean[1]
    assert coef[1].df == 58
    assert np.asarray(coef).shape == ()
    assert coef[:0]
    assert not np.iterable(coef)
    with pytest.raises(IndexError):
        coef[2]


def t_tail(z, df):
    z, df = mpmath.mpf(float(z)), mpmath.mpf(float(df))
    half = mpmath.betainc(df / 2, 0.5, 0, df / (df + z * z), regularized=True) / 2
    return half if z > 0 else 1 - half


@pytest.mark.parametrize("df", [1.0, 5.0, 300.0, 4000.0])
@mpmath.workdps(60)
def test_upper_tails_keep_their_digits(df):
    z = np.array([-9, 0.5, 5.9, 12, 45, 1e3, 1e30, 1e200])
    t = blm.distributions.StudentT(np.float64(0), np.float64(1), 0.0, np.float64(1), df)
    tails = [t_tail(value, df) for value in z]
    assert_allclose(t.sf(z), list(map(float, tails)), rtol=1e-11, atol=1e-305)
    assert_allclose(t.logsf(z), [float(mpmath.log(tail)) for tail in tails], rtol=1e-11)
    tails = [mpmath.gammainc(df / 2, 0, mpmath.mpf(df) / 2 / v, regularized=True) for v in z[2:]]
    logs = blm.distributions.InverseGamma(np.float64(1), np.float64(df)).logsf(z[2:])
    assert_allclose(logs, [float(mpmath.log(tail)) for tail in tails], rtol=1e-11)


def test_the_tails_of_mixtures_are_the_integrals_of_their_densities():
    ridge, g = FITS["ridge"](), blm.fit(TEXT, ROWS, blm.GPrior("hyper-g"))
    for dist in ridge.coef["dose"], ridge.noise_var, ridge.hyper, g.hyper:
        for v in 4.0, 1e3, 1e12:
            logs = np.linspace(-30, 5, 400)  # of the distances beyond log v
            at = np.log(v) + np.exp(logs)
            total = mpmath.fsum(map(mpmath.exp, dist.logpdf(np.exp(at)) + at + logs))
            expected = float(mpmath.log(total * (logs[1] - logs[0])))
            assert_allclose(dist.logsf(v), expected, rtol=1e-9, atol=1e-8)
        assert_array_equal(dist.sf([-np.inf, np.inf, np.nan]).round(12), [1, 0, np.nan])


def test_a_point_mass_is_not_above_itself():
    assert_array_equal(FITS["known"]().noise_var.logsf([0.5, 1, 2]), [0, -np.inf, -np.inf])
    average = FITS["averaged"]()
    assert_allclose(average.coef.sf(0) + average.coef.cdf(0), 1)


@pytest.mark.parametrize(("rows", "signal"), [(60, 0), (60, 1e4), (6, 0)])
def test_under_a_flat_prior_it_is_the_f_test(rows, signal):
    frame = ROWS[:rows].assign(y=ROWS.y + signal * (ROWS.g == "c"))
    post, ols = blm.fit(TEXT, frame), smf.ols(TEXT, frame).fit()
    for terms, rest in [("g", "dose + age"), (["dose", "g", "g[T.b]"], "age"), ("age", "dose + g")]:
        expected = ols.compare_f_test(smf.ols(f"y ~ {rest}", frame).fit())[1]
        assert_allclose(post.test(terms), expected, rtol=1e-8)


def test_nearly_collinear_terms_keep_their_digits():
    frame = ROWS.assign(year=2000 + ROWS.dose * 5)
    raw = blm.fit("y ~ poly(year, 3, raw=True) + age", frame).test("poly(year,3,raw=True)")
    assert_allclose(raw, blm.fit("y ~ poly(year, 3) + age", frame).test([1, 2, 3]), rtol=1e-5)


def test_it_is_near_the_share_of_draws_beyond_zero(post):
    found = np.atleast_1d(post.test("g"))
    draws = post.coef[["g[T.b]", "g[T.c]"]].sample(20_000, rng=0).reshape(20_000, -1, 2)
    for p, own in zip(found, draws.swapaxes(0, 1), strict=True):
        centred = np.vstack([[0, 0], own]) - own.mean(axis=0)
        distances = (centred @ np.linalg.inv(np.cov(own.T)) * centred).sum(axis=1)
        if not isinstance(post, blm.ModelAverage):  # whose point mass is no ellipsoid
            assert abs(p - (distances > distances[0]).mean()) < 0.08
    below = post.coef["dose"].cdf(0)
    if not isinstance(post, blm.ModelAverage):
        assert_allclose(post.test("dose"), 2 * np.minimum(below, 1 - below))


def test_coefficients_that_the_prior_fixes():
    prior = blm.Gaussian(mean=[0, 1, 0], cov=[0, 0, 1], noise_var=1.0)
    post = blm.fit("y ~ dose + age + z", ROWS, prior)
    assert (post.test("dose"), post.test(["age", "z"])) == (1, 0)
    assert_allclose(post.test(["dose", "z"]), post.test("z"))
    with pytest.raises(ValueError, match="neither a coefficient nor a term"):
        post.test("g")


def test_a_summary_has_signs_fit_and_noise(post):
    table = post.summary(0.9, terms=["g", "dose"]).to_pandas()
    names = ["g[T.b]", "g[T.c]", "dose"]
    assert list(table.index.unique("term")) == names
    assert_allclose(table["P(>0)"], 1 - post.coef[names].cdf(0).ravel())
    assert post.to_polars().to_pandas().equals(post.to_pandas().reset_index())
    fitted = post.predict(ROWS).mean
    if np.ndim(post.ok) == 0:
        assert f"R²: {1 - ((ROWS.y - fitted) ** 2).mean() / ROWS.y.var(ddof=0):.4f}" in str(
            post.summary()
        )
    assert "Noise: independent Gaussian" in str(post.summary())
    assert post._repr_html_() == post.summary()._repr_html_()


@pytest.mark.parametrize("text", [TEXT, "y ~ 0 + dose"])
def test_r_squared_is_that_of_least_squares(text):
    expected = smf.wls(text, ROWS, weights=ROWS.w).fit().rsquared
    assert f"R²: {expected:.4f}" in str(blm.fit(text, ROWS, weights="w").summary())


def test_a_big_batch_displays_its_first_models():
    post = blm.fit(ROWS[["dose"]], RNG.normal(size=(60, 500)))
    assert post._repr_html_().count("<tr>") == 61
    assert "The first 60 of 1,000" in post._repr_html_()
