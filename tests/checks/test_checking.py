"""The checks of a model, against dense formulas and refits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose

import blm
from blm.checks import diagnosis

P = 4
ROOT = np.random.default_rng(0).normal(size=(P, P))
MEAN = np.array([0.5, 0.0, -1.0, 2.0])
PRIORS = [
    blm.Flat(),
    blm.Ridge(),
    blm.Ridge(3.0),
    blm.Ridge(tune="evidence", standardize=False),
    blm.ARD(),
    blm.GPrior(),
    blm.GPrior("eb"),
    blm.GPrior("hyper-g", mean=MEAN, nu=3, s=2),
    blm.Gaussian(mean=MEAN, cov=ROOT @ ROOT.T, noise_var=0.7),
    blm.Gaussian(cov=2.0, noise_var=0.7, include_intercept=True),
    blm.NormalInverseGamma(mean=MEAN, cov=ROOT[:, :2] @ ROOT[:, :2].T, nu=2, s=1),
    blm.NormalInverseGamma(cov=[np.inf, 0.0, 1.0, 2.0]),
]
each_prior = pytest.mark.parametrize("prior", PRIORS, ids=repr)
each_intercept = pytest.mark.parametrize("intercept", [True, False])


def rows(n=25, p=P, seed=1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p) + 1
    return X, 1 + X[:, 0] - 2 * X[:, 1] + rng.normal(size=n), rng.uniform(0.5, 2, n)


def cross_products(X, w, intercept):
    X = X - intercept * np.average(X, axis=0, weights=w)
    return X.T @ (w[:, None] * X)


def literal(post, X, w, scale=1.0):
    """The prior of a fit, written out by hand as a covariance, times scale²."""
    prior, products = post.prior, cross_products(X, w, post.intercept)
    variances = np.diag(products) / len(X)
    match prior:
        case blm.Ridge():
            cov = 1 / (prior.penalty * variances**prior.standardize)
        case blm.ARD():
            cov = 1 / (prior.precision * variances)
        case blm.GPrior():
            cov = scale**2 * prior.g * np.linalg.inv(products)
            return blm.NormalInverseGamma(mean=prior.mean, cov=cov, nu=prior.nu, s=prior.s)
        case blm.Flat():
            return prior
        case _:
            return type(prior)(**prior.arguments() | {"cov": prior.cov * scale**2})
    return blm.NormalInverseGamma(cov=cov * scale**2)


def smoother(post, X, y, w):
    """BₙXᵀX over the slopes."""
    fixed = blm.fit(X, y, literal(post, X, w), weights=w, intercept=post.intercept)
    slopes = slice(int(post.intercept), None)
    unit = fixed.coef.cov[slopes, slopes] / fixed.noise_var.mean
    return unit @ cross_products(X, w, post.intercept)


def check_shrinkage(post, matrix):
    directions, factors, effective = post.shrinkage()
    expected = np.sort(np.linalg.eigvals(matrix).real)[::-1]
    assert_allclose(factors, expected[: len(factors)], atol=1e-9)
    assert_allclose(directions @ matrix.T, factors[:, None] * directions, atol=1e-9)
    assert_allclose(np.linalg.norm(directions[factors > 0], axis=1), 1)
    assert effective == pytest.approx(np.trace(matrix))


@each_prior
@each_intercept
def test_shrinkage_is_the_spectrum_of_the_smoother(prior, intercept):
    X, y, w = rows()
    post = blm.fit(X, y, prior, weights=w, intercept=intercept)
    check_shrinkage(post, smoother(post, X, y, w))
    assert np.linalg.matrix_rank(post.shrinkage().directions) == P


WIDE_PRIORS = [
    blm.Ridge(),
    blm.ARD(),
    blm.Gaussian(mean=0.1, cov=0.01, noise_var=0.5, include_intercept=True),
    blm.NormalInverseGamma(cov=np.r_[np.inf, np.full(299, 0.01)]),
]


@pytest.mark.parametrize("prior", WIDE_PRIORS, ids=repr)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@each_intercept
def test_shrinkage_of_wide_data(prior, form, intercept):
    X, y, w = rows(12, 300)
    post = blm.fit(form(X), y, prior, weights=w, intercept=intercept)
    assert post.shrinkage().directions.shape == (12, 300)
    check_shrinkage(post, smoother(post, X, y, w))


def test_shrinkage_of_a_batch_is_that_of_each_model():
    X, y, _ = rows(41)
    with pytest.warns(UserWarning, match="no proper posterior"):
        post = blm.fit(X, y, blm.Ridge(), groups=np.arange(41) // 20)
    factors = post.shrinkage().factors
    assert_allclose(factors[1], blm.fit(X[20:40], y[20:40], blm.Ridge()).shrinkage().factors)
    assert np.isnan(factors[2]).all()


@pytest.mark.filterwarnings("ignore::blm.errors.ImproperPosteriorWarning")
@each_prior
@each_intercept
def test_shrinkage_of_groups_under_any_prior(prior, intercept):
    X, y, w = rows(43)
    intercept |= getattr(prior, "include_intercept", False)
    post = blm.fit(X, y, prior, weights=w, groups=np.arange(43)[::-1] // 20, intercept=intercept)
    directions, factors, _ = post.shrinkage()
    assert np.isnan(factors[~post.ok]).all()
    for i in np.flatnonzero(post.ok):
        alone = post[i].shrinkage()
        assert_allclose(factors[i], alone.factors, atol=1e-12)
        distinct = (np.abs(factors[i] - factors[i, :, None]) < 1e-4).sum(axis=1) == 1
        assert_allclose(directions[i, distinct], alone.directions[distinct], atol=1e-7)


@pytest.mark.parametrize("prior", PRIORS[1:-1], ids=repr)
@each_intercept
def test_sensitivity_equals_refits(prior, intercept):
    X, y, w = rows()
    options, scales = {"weights": w, "intercept": intercept}, [3.0, 0.1, 1.0]
    result = blm.sensitivity(X, y, prior, scales, at=X[:2], **options)
    post = blm.fit(X, y, prior, **options)
    assert result.coef.sample(5, rng=0).shape == (5, 3, P + intercept)
    for i, scale in enumerate(scales):
        refit = blm.fit(X, y, literal(post, X, w, scale), **options)
        assert_allclose(result.coef.interval()[0][i], refit.coef.interval()[0], atol=1e-10)
        assert_allclose(result.coef.cov[i], refit.coef.cov, atol=1e-10)
        assert_allclose(result.predictions.logpdf(y[:2])[i], refit.predict(X[:2]).logpdf(y[:2]))
        assert result.log_evidence[i] == pytest.approx(refit.log_evidence)


def test_sensitivity_by_name():
    X, y, _ = rows(p=2)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(y=y)
    prior = blm.NormalInverseGamma(precision={"b": 4.0, "a": 1.0})
    result = blm.sensitivity(frame, "y", prior, [1, 2], at=frame[["b", "a"]])
    refit = blm.fit(X, y, blm.NormalInverseGamma(cov=[4.0, 1.0]))
    assert result.to_pandas().loc[(2, "b"), "mean"] == pytest.approx(refit.coef.mean[2])
    assert_allclose(result.predictions.mean[1], refit.predict(X).mean)


@pytest.mark.parametrize(
    ("prior", "scales", "message"),
    [
        (blm.Flat(), None, "no scale"),
        (blm.Ridge(), [1, 0], "positive"),
        (blm.Ridge(), [], "one or"),
    ],
)
def test_sensitivity_refuses(prior, scales, message):
    with pytest.raises(ValueError, match=message):
        blm.sensitivity(*rows()[:2], prior, scales)


def check_loo(post, X, y, w, form=np.asarray, which=None, rtol=1e-7):
    loo, prior = post.loo(form(X), y, weights=w), literal(post, X, w)
    for i in which or range(len(y)):
        rest = np.arange(len(y)) != i
        refit = blm.fit(X[rest], y[rest], prior, weights=w[rest], intercept=post.intercept)
        expected = refit.predict(X[[i]], weights=w[i])
        assert type(loo) is type(expected)
        assert_allclose(np.array(loo.interval())[:, [i]], expected.interval(), rtol=rtol)
        assert_allclose(loo.mean_var[i], expected.mean_var, rtol=rtol)


@each_prior
@each_intercept
def test_loo_equals_refits(prior, intercept):
    X, y, w = rows()
    check_loo(blm.fit(X, y, prior, weights=w, intercept=intercept), X, y, w)


@pytest.mark.parametrize("prior", [*WIDE_PRIORS, blm.Ridge(1e-6)], ids=repr)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_loo_of_wide_data(prior, form):
    X, y, w = rows(12, 300)
    post = blm.fit(form(X), y, prior, weights=w)
    check_loo(post, X, y, w, form)
    post.diagnose(form(X), y, weights=w)
    assert "triangles" not in vars(post.stats.form)


@pytest.mark.parametrize("prior", [PRIORS[i] for i in (0, 2, 5, 8, 10)], ids=repr)
def test_loo_of_an_outlier_that_carries_the_residual_sum(prior):
    X, y, w = rows()
    y[3] = 1e13
    check_loo(blm.fit(X, y, prior, weights=w), X, y, w, which=[3])


@pytest.mark.parametrize("prior", [PRIORS[0], PRIORS[8], PRIORS[11]], ids=repr)
def test_loo_with_leverage_near_one(prior):
    X, y, w = rows()
    X[3, 0] = 1e9
    check_loo(blm.fit(X, y, prior, weights=w), X, y, w)


def test_loo_of_a_row_that_the_fit_cannot_spare():
    X, y, _ = rows()
    X[:, 2] = np.arange(25) == 7
    with pytest.warns(UserWarning, match=r"1 row .* y\[7\]"):
        mean = blm.fit(X, y).loo(X, y).mean
    assert np.flatnonzero(np.isnan(mean)).tolist() == [7]


def test_loo_takes_one_count_and_skips_missing_rows():
    X, y, _ = rows()
    counts = np.arange(25) % 3 + 1
    y[4] = np.nan
    loo = blm.fit(X, y, counts=counts, missing="drop").loo(X, y, counts=counts)
    X, y = X.repeat(counts, axis=0), y.repeat(counts)
    assert_allclose(loo.std.repeat(counts), blm.fit(X, y, missing="drop").loo(X, y).std)
    assert np.flatnonzero(np.isnan(loo.mean)).tolist() == [4]


@each_prior
def test_loo_of_batches(prior):
    X, y, w = rows(24)
    y[13] *= 1e6  # so that one model needs a refit
    Y, groups = np.c_[y, y**2], np.arange(24) % 2

    def alone(X, y, w):
        return blm.fit(X, y, prior, weights=w).loo(X, y, weights=w).std

    assert_allclose(alone(X, Y, w)[:, 1], alone(X, y**2, w))
    stacked = alone(X.reshape(2, 12, P), y.reshape(2, 12), w.reshape(2, 12))
    assert_allclose(stacked[1], alone(X[12:], y[12:], w[12:]))
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y, w=w, g=groups)
    post = blm.fit(frame, "y", prior, weights="w", groups="g")
    grouped = post.loo(frame[frame.columns[::-1]], "y", weights="w").std
    assert_allclose(grouped[1::2], alone(X[1::2], y[1::2], w[1::2]))


@pytest.mark.filterwarnings("ignore::blm.errors.ImproperPosteriorWarning")
@pytest.mark.parametrize("tune", ["integrate", "evidence"])
@pytest.mark.parametrize("standardize", [True, False])
@each_intercept
def test_each_group_is_checked_at_its_own_penalty(tune, standardize, intercept, rng):
    X, y, w = rows(64)
    groups = np.r_[np.arange(60) // 15, 4, 4, 4, 5]
    y[15:30], y[30:45], y[45:60] = rng.normal(size=15), 2.0, X[45:60].sum(axis=1)
    prior = blm.Ridge(tune=tune, standardize=standardize)
    post = blm.fit(X, y, prior, weights=w, groups=groups, intercept=intercept)
    left, factors = post.loo(X, y, weights=w, groups=groups), post.shrinkage().factors
    assert np.isnan(left.mean[~post.ok[groups]]).all()
    assert np.isnan(factors[~post.ok]).all()
    for i in np.flatnonzero(post.ok):
        own = groups == i
        alone = post[i].loo(X[own], y[own], weights=w[own])
        assert_allclose(left.mean[own], alone.mean, atol=1e-9)
        assert_allclose(left.scale[own], alone.scale, rtol=1e-6, atol=1e-9)
        assert_allclose(factors[i], post[i].shrinkage().factors, atol=1e-9)


def test_loo_of_groups_skips_unlabelled_rows_and_improper_models():
    X, y, _ = rows(30)
    groups = np.r_[np.nan, np.zeros(27), 1, 1]
    with pytest.warns(blm.errors.ImproperPosteriorWarning):
        post = blm.fit(X, y, groups=groups, missing="drop")
    alone = blm.fit(X[1:28], y[1:28]).loo(X[1:28], y[1:28])
    assert_allclose(post.loo(X, y, groups=groups).std, np.r_[np.nan, alone.std, np.nan, np.nan])


def test_checks_hold_a_pooled_prior():
    X, y, _ = rows(60, 2)
    groups = np.arange(60) % 6
    y += groups * X[:, 0]
    post = blm.fit(X, y, blm.Pooled(), groups=groups)
    refit = blm.fit(X[6::6], y[6::6], post.prior)
    assert post.loo(X, y, groups=groups).std[0] == pytest.approx(refit.predict(X[0]).std)
    result = blm.sensitivity(post.stats, blm.Pooled(), scales=[1])
    assert_allclose(result.coef.mean[0], post[:].coef.mean)
    assert post.diagnose(X, y, groups=groups) == []


def test_checks_at_the_limit_of_no_penalty():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 9)) @ rng.normal(size=(9, 30))
    y = X @ rng.normal(size=30)
    post = blm.fit(X, y, blm.Ridge())
    assert post.prior.penalty == 0
    assert post.shrinkage().effective_parameters == pytest.approx(9)
    assert post.loo(X, y).mean[0] == pytest.approx(y[0])


def test_loo_refuses_other_rows():
    X, y, w = rows()
    post = blm.fit(X, y, weights=w)
    with pytest.raises(ValueError, match="weights differ"):
        post.loo(X, y)
    with pytest.raises(ValueError, match=r"rows differ \(25 and 24\)"):
        post.loo(X[1:], y[1:], weights=w[1:])
    with pytest.raises(ValueError, match="values of X differ"):
        post.loo(X[:, ::-1], y, weights=w)
    with pytest.raises(ValueError, match="paired differently"):
        blm.fit(X, y).loo(X, y[::-1])


def test_averages_are_refused():
    X, y, _ = rows()
    post = blm.average_models(X, y)
    checks = [
        lambda: post.shrinkage(),
        lambda: post.diagnose(),
        lambda: post.loo(X, y),
        lambda: blm.compare({0: post}),
    ]
    for check in checks:
        with pytest.raises(TypeError, match="needs one Gaussian prior"):
            check()


def test_compare_gives_the_bayes_factor_of_the_g_prior():
    X, y, _ = rows()
    table = blm.compare(
        {"<b>": blm.fit(X[:, :0], y, blm.GPrior()), "one": blm.fit(X[:, 1], y, blm.GPrior())}
    )
    unexplained = 1 - np.corrcoef(X[:, 1], y)[0, 1] ** 2
    factor = 26 ** (23 / 2) * (1 + 25 * unexplained) ** -12
    frame = table.to_pandas()
    assert list(frame.index) == table.names == ["one", "<b>"]
    assert_allclose(frame["log_bayes_factor"], [0, -np.log(factor)])
    assert_allclose(frame["probability"], np.array([factor, 1]) / (1 + factor))
    assert "<b>" in str(table)
    assert "<b>" not in table._repr_html_()


def test_compare_wide_with_tall_and_batches():
    X, y, w = rows(12, 300)
    Y = np.c_[y + 1e9, y**2]
    posts = {p: blm.fit(X[:, :p], Y, blm.Ridge(), weights=w) for p in (2, 300)}
    assert_allclose(blm.compare(posts).log_evidence, [post.log_evidence for post in posts.values()])
    assert_allclose(blm.compare(posts).probability.sum(axis=0), 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": rows(seed=2)[1]}, "values of y differ"),
        ({"counts": 2}, "numbers of rows differ"),
        ({"weights": 2}, "weights differ"),
        ({"intercept": False}, "flat intercept"),
        ({"prior": blm.NormalInverseGamma(cov=1, include_intercept=True)}, "flat intercept"),
        ({"prior": blm.Flat()}, "slope's prior is flat"),
        ({"prior": blm.Gaussian(cov=1, noise_var=1)}, "improper prior on the noise"),
        ({"prior": blm.GPrior(nu=1, s=1)}, "improper prior on the noise"),
        ({"prior": blm.GPrior(nu=1)}, "noise differ"),
    ],
)
def test_compare_refuses(changes, message):
    X, y, _ = rows()
    arguments = {"X": X, "y": y, "prior": blm.Ridge()}
    with pytest.raises(ValueError, match=message):
        blm.compare({"a": blm.fit(**arguments), "b": blm.fit(**arguments | changes)})


@pytest.mark.parametrize("p", [2, 300])
@each_intercept
def test_prior_predictive_is_the_marginal_of_y(p, intercept):
    X, y, w = rows(6, p)
    design = np.c_[np.ones((6, int(intercept))), X]
    shape = np.diag(1 / w) + 2 * design @ design.T
    prior = blm.NormalInverseGamma(mean=0.1, cov=2.0, nu=5, s=3, include_intercept=True)
    predictive = blm.prior_predictive(X, prior, intercept=intercept, weights=w)
    marginal = scipy.stats.t(5, 0.1 * design.sum(axis=1), np.sqrt(0.6 * np.diag(shape)))
    assert_allclose(predictive.logpdf(y), marginal.logpdf(y))
    assert_allclose(predictive.cov, shape)


def test_prior_predictive_by_name_singular_and_from_the_design():
    X, _, _ = rows(6, 2)
    prior = blm.Gaussian(cov={"b": 3.0, "a": 0.0}, noise_var=1)
    named = blm.prior_predictive(pd.DataFrame(X, columns=["a", "b"]), prior, intercept=False)
    assert_allclose(named.var, 1 + 3 * X[:, 1] ** 2)
    prior = blm.Gaussian(cov=np.ones((2, 2)), noise_var=1, include_intercept=True)
    assert_allclose(blm.prior_predictive(X[:, 0], prior).var, 1 + (1 + X[:, 0]) ** 2)
    zellner = blm.prior_predictive(X, blm.GPrior(nu=4, s=2), intercept=False)
    assert_allclose(zellner.cov, np.eye(6) + 6 * X @ np.linalg.pinv(X))


@pytest.mark.parametrize(
    "prior",
    [
        blm.Flat(),
        blm.Ridge(1.0),
        blm.Gaussian(cov=1, noise_var=1),
        blm.Gaussian(cov=[1, 1, np.inf], noise_var=1, include_intercept=True),
        blm.NormalInverseGamma(cov=1, include_intercept=True),
    ],
    ids=repr,
)
def test_prior_predictive_refuses_flat_parts(prior):
    with pytest.raises(ValueError, match="flat"):
        blm.prior_predictive(rows(6, 2)[0], prior)


def sound_model(seed):
    """A fit whose prior and likelihood suit its rows, and the arguments that diagnose takes."""
    rng = np.random.default_rng(seed)
    n, p = rng.choice([8, 15, 30, 100, 1000]), rng.choice([1, 2, 5, 10, 40, 300])
    intercept, sigma, rho = bool(rng.integers(2)), 10 ** rng.uniform(-2, 2), rng.uniform(0, 0.6)
    X = np.sqrt(1 - rho) * rng.normal(size=(n, p)) + np.sqrt(rho) * rng.normal(size=(n, 1))
    w = rng.uniform(0.5, 2, n) if rng.integers(2) else np.ones(n)
    priors = [
        blm.Ridge(),
        blm.Ridge(tune="evidence"),
        blm.Ridge(1.0),
        blm.Gaussian(cov=sigma**2, noise_var=sigma**2),
        blm.NormalInverseGamma(cov=1.0, nu=4, s=4 * sigma**2),
    ]
    if p <= 40:
        priors.append(blm.ARD())
    if n > p + 2:
        priors += [blm.Flat(), blm.Flat(), blm.GPrior(), blm.GPrior("hyper-g"), blm.GPrior("eb")]
    y = sigma * (3 * intercept + X @ rng.normal(size=p) + rng.normal(size=n) / np.sqrt(w))
    prior = priors[rng.integers(len(priors))]
    return blm.fit(X, y, prior, weights=w, intercept=intercept), {"X": X, "y": y, "weights": w}


def test_diagnose_is_silent_on_sound_models():
    alarms = [post.diagnose(**given) for post, given in map(sound_model, range(200))]
    assert sum(map(bool, alarms)) <= 2


def faulty_model(kind):
    X, y, _ = rows(400)
    rng, prior = np.random.default_rng(3), blm.Flat()
    match kind:
        case "scales":
            X[:, 3] *= 1e4
            prior = blm.NormalInverseGamma(cov=10.0)
        case "dominance":
            y, prior = rng.normal(size=400), blm.Ridge(1e4)
        case "conflict":
            prior = blm.NormalInverseGamma(mean=50, cov=1.0)
        case "collinearity":
            X[:, 3] = X[:, 2] + 0.01 * rng.normal(size=400)
        case "shrinkage":
            prior = blm.Ridge(100.0)
        case "outliers":
            y[17] += 8
        case "leverage":
            X[17, 3] = 100
        case "calibration":
            y = X[:, 0] + rng.choice([-1, 1], 400)
    return blm.fit(X, y, prior), X, y


@pytest.mark.parametrize(
    ("kind", "words", "others"),
    [
        ("scales", "'x3' varies", set()),
        ("dominance", "widen", set()),
        ("conflict", "prior's mean", {"shrinkage", "calibration"}),
        ("collinearity", "'x2'", set()),
        ("shrinkage", "'x1' went from", {"conflict", "calibration"}),
        ("outliers", "row 17", set()),
        ("leverage", "row 17", set()),
        ("calibration", "intervals", set()),
    ],
)
def test_diagnose_names_each_fault(kind, words, others):
    post, X, y = faulty_model(kind)
    found = {finding.kind: finding for finding in post.diagnose(X, y)}
    assert found.keys() - others == {kind}
    assert words in found[kind]
    copy = pickle.loads(pickle.dumps(found[kind]))
    assert (copy, copy.kind) == (found[kind], kind)


def test_diagnose_sees_a_wrong_noise_variance_without_rows():
    X, y, _ = rows(100)
    (finding,) = blm.fit(X, y, blm.Gaussian(cov=4, noise_var=0.01)).diagnose()
    assert finding.kind == "conflict"
    assert "noise_var" in finding


def test_diagnose_names_the_group_and_the_callers_row():
    X, y, _ = rows(100)
    y[41] += 30
    groups = np.array(["a", "b"] * 50)
    findings = blm.fit(X, y, groups=groups).diagnose(X, y, groups=groups)
    assert findings[0].startswith("In group 'b': Outlying y at row 41:")


@pytest.mark.parametrize("kind", ["stack", "responses"])
@pytest.mark.parametrize(
    "prior",
    [
        blm.Flat(),
        blm.Ridge(300.0, standardize=False),
        blm.GPrior(0.5),
        blm.Gaussian(cov=0.01, noise_var=1.0),
        blm.NormalInverseGamma(cov=1.0, nu=50.0, s=50.0),
    ],
    ids=repr,
)
def test_a_batch_has_the_findings_of_each_model_alone(prior, kind, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6, 60, 3))
    X[1, :, 1] = X[1, :, 0] + 1e-3 * X[1, :, 1]
    X[2] *= [1, 1e3, 1]
    X[3] *= 1e-3
    X = X if kind == "stack" else np.broadcast_to(X[1], X.shape)
    noise = rng.normal(size=(6, 60)) * np.array([1, 1, 1, 1, 30, 0])[:, None]
    y = X[..., 0] * np.array([0, 0, 5, 0, 0, 9])[:, None] + noise
    post = blm.fit(X, y, prior) if kind == "stack" else blm.fit(X[0], y.T, prior)
    found = post.diagnose()

    # A batch shares its chance of a false alarm among its models.
    monkeypatch.setattr(diagnosis, "CHANCE", diagnosis.CHANCE / len(y))
    alone = [
        (one.kind, f"{i}: {one}")
        for i in range(len(y))
        for one in blm.fit(X[i], y[i], prior).diagnose()
    ]
    assert alone
    assert [(one.kind, one.split(" ", 2)[2]) for one in found] == alone
