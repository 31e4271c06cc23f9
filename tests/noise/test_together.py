"""Each kind of noise, met by the ways of reading a fit."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import blm
from blm import Sandwich
from blm.errors import ImproperPosteriorWarning

RNG, N = np.random.default_rng(0), 600
FIRM = RNG.integers(40, size=N)
X = RNG.normal(size=(N, 3))
Y = X[:, :1] + RNG.normal(size=(N, 1)) + RNG.normal(size=(N, 2)) + RNG.normal(size=(40, 1))[FIRM]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    y=Y[:, 0], firm=FIRM, year=RNG.integers(8, size=N), kind=RNG.choice(list("pqr"), N)
)
BY_FIRM = {"cov_type": "cluster", "cov_kwds": {"groups": FIRM}}


def kinds(findings):
    return [finding.kind for finding in findings]


@pytest.mark.parametrize(
    ("noise", "options"),
    [
        (Sandwich(), {"cov_type": "HC3"}),
        (Sandwich("firm"), BY_FIRM),
        (Sandwich(lags=3), {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
    ],
)
def test_a_joint_test_is_walds(noise, options):
    post = blm.fit("y ~ kind + a + b", FRAME, noise=noise)
    wald = smf.ols("y ~ kind + a + b", FRAME).fit(**options).f_test(np.eye(5)[[1, 2, 4]])
    assert_allclose(post.test(["kind", "b"]), stats.f.sf(wald.fvalue, 3, post.coef.df))


def test_a_joint_test_with_absorbed_effects_uses_the_sandwich():
    post = blm.fit("y ~ b + c | year", FRAME, noise=Sandwich("firm"))
    mean, df = post.coef.mean, post.coef.df
    distance = mean @ np.linalg.solve(post.coef.cov * (df - 2) / df, mean)
    assert_allclose(post.test(["b", "c"]), stats.f.sf(distance / 2, 2, df))


@pytest.mark.parametrize("prior", [blm.Flat(), blm.Gaussian(cov=1.0)], ids=repr)
def test_a_test_of_as_many_terms_as_clusters_is_nan_with_a_reason(prior):
    post = blm.fit(X, Y[:, 0], prior, noise=Sandwich(FIRM % 3))
    with pytest.warns(ImproperPosteriorWarning, match="more clusters than terms"):
        assert np.isnan(post.test(["x0", "x1", "x2"]))


def test_means_under_a_sandwich_are_contrasts_of_it():
    post = blm.fit("y ~ kind * a", FRAME, noise=Sandwich("firm"))
    a = FRAME.a.mean()
    L = np.array([[1, 0, 0, a, 0, 0], [1, 1, 0, a, a, 0], [1, 0, 1, a, 0, a]])
    peer = smf.ols("y ~ kind * a", FRAME).fit(**BY_FIRM)
    assert_allclose(post.means(FRAME, "kind").scale, peer.t_test(L).sd)
    assert_allclose(post.effect(FRAME, "kind").scale, peer.t_test(L[1:] - L[0]).sd)


def test_a_mean_at_an_absorbed_level_is_the_prediction_there():
    post = blm.fit("y ~ a | year", FRAME, noise=Sandwich("firm"))
    rows = pd.DataFrame({"year": range(8), "a": FRAME.a.mean()})
    assert_allclose(
        post.means(FRAME, "year").interval(), post.predict(rows, noise=False).interval()
    )
    assert_allclose(post.effect(FRAME, "a").interval(), post.coef["a"].interval())


@pytest.mark.parametrize(
    "terms", ["kind * (a + b)", "kind * a * b", "kind * (a + I(a**2) + b)", "kind * C(year) * a"]
)
def test_means_are_those_of_every_row(terms):
    post, counts = blm.fit(f"y ~ {terms}", FRAME), np.arange(N) % 3
    frame = FRAME.assign(a=FRAME.a.where(FIRM > 2))
    each = [post.predict(frame.assign(kind=kind)).mean[FIRM > 2] for kind in "pqr"]
    expected = np.average(each, axis=1, weights=counts[FIRM > 2])
    assert_allclose(post.means(frame, "kind", counts=counts).mean, expected)


@pytest.mark.parametrize("prior", [blm.Flat(), blm.Gaussian(cov=1.0)], ids=repr)
def test_a_sandwich_never_takes_responses_for_independent_unasked(prior):
    post = blm.fit(X, Y, prior, noise=Sandwich(FIRM))
    for each in post, pickle.loads(pickle.dumps(post)), post[[1, 0]]:
        for read in each.sample, each.predict(X[:2]).sample, lambda each=each: each.noise_cov:
            with pytest.raises(ValueError, match="each response alone"):
                read()
    assert post[0].sample(rng=0).coef.shape == (4,)
    apart = blm.fit(X, Y, prior, noise=Sandwich(FIRM), correlated=False)
    assert_allclose(apart.sample(20_000, rng=0).coef.std(axis=0), post.coef.std, rtol=0.03)
    with pytest.raises(ValueError, match="correlated=True cannot go with Sandwich"):
        blm.fit(X, Y, prior, noise=Sandwich(FIRM), correlated=True)
    with pytest.raises(TypeError, match="correlated"):
        blm.fit(X, Y, prior, noise=Sandwich(FIRM), correlated="no")


@pytest.mark.parametrize("intercept", [True, False])
def test_each_response_has_its_own_prior_mean_under_a_sandwich(intercept):
    means, options = np.arange(6).reshape(3, 2) / 5, {"noise": Sandwich(), "intercept": intercept}
    post = blm.fit(X, Y, blm.Gaussian(mean=means, cov=0.01), **options)
    for i in range(2):
        alone = blm.fit(X, Y[:, i], blm.Gaussian(mean=means[:, i], cov=0.01), **options).coef
        for coef in post.coef[i], post[i].coef, pickle.loads(pickle.dumps(post)).coef[i]:
            assert_allclose(coef.interval(), alone.interval())


def test_moderation_is_kept_beside_each_responses_own_mean():
    prior = blm.NormalInverseGamma(mean=np.ones((3, 2)), cov=1.0)
    shared = blm.fit(X, Y, blm.NormalInverseGamma(mean=1.0, cov=1.0), noise=blm.Moderated())
    learnt = blm.fit(X, Y, prior, noise=blm.Moderated()).noise_prior
    assert_allclose(learnt.noise_var, shared.noise_prior.noise_var)


def test_the_diagonal_of_noise_cov_is_noise_var_however_it_is_read():
    post = blm.fit(X, Y)
    whole, own = post.noise_cov, post.noise_var
    for v in 3.0, 6.0, 1e4:
        assert_allclose(whole.sf(v).diagonal(), own.sf(v))
        assert_allclose(whole[1][1].logsf(v), own.logsf(v)[1])
    assert_allclose(whole[0, 1].interval(), np.array(whole.interval())[:, 0, 1])
    assert_allclose(whole.to_pandas().iloc[[0, 3]], own.to_pandas())
    assert whole[0].shape == (2,)
    assert_array_equal(np.asarray(whole[0]), whole.mean[0])


def test_a_small_fit_finds_the_covariance_of_the_rows_that_it_was_given():
    rows, responses = X[:50].copy(), Y[:50].copy()
    post = blm.fit(rows, responses)
    rows[:], responses[:] = 0, 0
    assert Y[7].tobytes() not in pickle.dumps(post.coef)
    residuals = Y[:50] - post.predict(X[:50]).mean
    assert_allclose(post.noise_cov.mean, residuals.T @ residuals / 44)


def test_a_lazy_prediction_gives_the_same_table():
    frame = FRAME[["a", "b", "c"]].set_index(np.arange(N) * 2)
    for rows, lazy in (X, da.from_array(X, chunks=(250, 3))), (frame, dd.from_pandas(frame, 3)):
        for y in Y, Y[:, 0]:
            post = blm.fit(rows, y, noise=Sandwich(FIRM))
            table = post.predict(lazy).to_pandas(0.9)
            pd.testing.assert_frame_equal(table, post.predict(rows).to_pandas(0.9))
    with pytest.raises(TypeError, match="has no parts"):
        post.predict(lazy)[0]


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a + b | year"])
def test_diagnose_finds_a_prior_that_conflicts_with_a_sandwich(formula):
    for cov, expected in (1e-4, ["conflict"]), (1.0, []):
        post = blm.fit(formula, FRAME, blm.Gaussian(cov={"a": cov}), noise=Sandwich("firm"))
        assert kinds(post.diagnose()) == expected


def test_diagnose_says_why_a_rare_level_widens_every_interval():
    post = blm.fit("y ~ a + rare", FRAME.assign(rare=FIRM < 3), noise=Sandwich("firm"))
    assert kinds(post.diagnose()) == ["few_clusters"]
    assert blm.fit("y ~ a", FRAME, noise=Sandwich(FIRM % 4)).diagnose() == []


def test_an_unusual_moderated_model_is_not_told_to_check_a_prior():
    responses = np.random.default_rng(1).normal(size=(20, 200)) * np.r_[30, np.ones(199)]
    (finding,) = blm.fit(X[:20], responses, noise=blm.Moderated())[0].diagnose()
    assert "unlike that of the other models" in finding
    assert "too narrow" in finding


def test_a_curve_is_found_among_long_rows():
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(30_000, 6))
    y = rows.sum(axis=1) + 0.1 * rows[:, 4] ** 2 + rng.normal(size=len(rows))
    assert "I(x4**2)" in blm.fit(rows, y).diagnose(rows, y)[0]


def test_a_prior_leaves_the_noise_of_few_rows_in_doubt_under_a_sandwich():
    priors = blm.Flat(), blm.Gaussian(cov=1e6)
    flat, vague = (blm.fit(X[:14], Y[:14, 0], prior, noise=Sandwich()) for prior in priors)
    assert_allclose(vague.noise_var.interval(), flat.noise_var.interval())
    assert_allclose(vague.predict(X[:3]).std, flat.predict(X[:3]).std, rtol=1e-3)
    draws = vague.sample(20_000, rng=0).noise_var
    assert_allclose(np.quantile(draws, [0.025, 0.975]), flat.noise_var.interval(), rtol=0.05)


@pytest.mark.parametrize("n", [100, 5000])
@pytest.mark.parametrize("case", ["plain", "exact", "repeated", "collinear", "gaps"])
def test_short_and_long_rows_keep_the_cross_products_of_their_residuals(n, case):
    rng = np.random.default_rng(n)
    rows, responses, weights = rng.normal(size=(n, 2)), rng.normal(size=(n, 3)), rng.random(n)
    if case == "exact":
        responses[:, 0] = rows[:, 0]
    elif case == "repeated":
        responses[:, 1] = 2 * responses[:, 0]
    elif case == "collinear":
        rows[:, 1] = rows[:, 0]
    elif case == "gaps":
        responses[::5] = np.nan
    prior = blm.Ridge(1e-9) if case == "collinear" else blm.Flat()
    post = blm.fit(rows, responses, prior, weights=weights, missing="drop")
    errors = np.nan_to_num(responses - post.predict(rows, weights=1).mean)
    expected = (errors.T * weights) @ errors / (np.max(post.coef.df) - 2)
    assert_allclose(post.noise_cov.mean, expected, rtol=1e-6, atol=1e-12)


def test_a_picture_does_not_show_an_unknown_width_as_none():
    frame = FRAME.assign(own=FIRM == 0)
    with pytest.warns(ImproperPosteriorWarning, match="own dummy"):
        post = blm.fit("y ~ a + own", frame, noise=Sandwich("firm"))
    axes = Figure().subplots(3)
    (mark,) = blm.plot.coefficients(post, ax=axes[0]).texts
    assert (mark.get_text(), mark.xy) == ("?", (post.coef.mean[2], 1))
    assert len(blm.plot.effect(post, frame, "own", ax=axes[1]).texts) == 1
    assert "unknown uncertainty" in blm.plot.effect(post, frame, "a", ax=axes[2]).get_ylabel()


def test_a_part_of_a_long_prediction_keeps_its_heavy_tails():
    post = blm.sample(X, Y[:, 0], noise=blm.HeavyTailed(3), draws=1000, rng=0)
    part = post.predict(X)[[5, 9]]
    assert_allclose(np.diag(part.cov), part.var)
    ends = np.quantile(part.sample(40_000, rng=0), [0.025, 0.975], axis=0)
    assert_allclose(part.cdf(ends), [[0.025] * 2, [0.975] * 2], atol=0.003)


def test_a_part_of_many_left_out_rows_is_drawn_from_those_rows():
    whole = blm.fit("y ~ a + (1 | firm)", FRAME).loo(FRAME)
    part = whole[[300, 7]]
    assert_allclose(part.cov, np.diag(whole.var[[300, 7]]))
    assert_allclose(part.sample(2000, rng=0).mean(axis=0), whole.mean[[300, 7]], atol=0.15)
