"""`Sandwich` against statsmodels, dense formulas and quadrature."""

import pickle
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_t, norm, t

import blm
from blm import Sandwich
from blm.errors import ImproperPosteriorWarning

RNG, N = np.random.default_rng(0), 600
FIRM, YEAR = RNG.integers(30, size=N), RNG.integers(20, size=N)
X = RNG.normal(size=(N, 3)) + RNG.normal(size=(30, 3))[FIRM] + [0, 5, 0]
Y = X @ [1, -1, 0] + RNG.normal(size=N) * (1 + abs(X[:, 0])) + RNG.normal(size=30)[FIRM]
W, COUNTS = RNG.uniform(0.5, 2, N), RNG.integers(4, size=N)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y, firm=FIRM, year=YEAR, w=W)
KINDS = ["rows", "clusters", "two ways", "lags"]
CLUSTERED = KINDS[1:3]


def noise_of(kind, rows=slice(None)):
    clusters = {"clusters": FIRM[rows], "two ways": [FIRM[rows], YEAR[rows]]}.get(kind)
    return Sandwich(clusters, 4 if kind == "lags" else None)


def peer(kind, rows=slice(None), weights=None, intercept=True, y=Y):
    """Weighted least squares is the ordinary kind on scaled rows."""
    root = np.ones(N) if weights is None else np.sqrt(weights)
    design = (sm.add_constant(X) if intercept else X) * root[:, None]
    name, options = {
        "rows": ("HC3", None),
        "clusters": ("cluster", {"groups": FIRM[rows]}),
        "two ways": ("cluster", {"groups": np.c_[FIRM, YEAR][rows]}),
        "lags": ("HAC", {"maxlags": 4}),
    }[kind]
    fit = sm.OLS((y * root)[rows], design[rows]).fit(cov_type=name, cov_kwds=options)
    values, vectors = np.linalg.eigh(fit.cov_params())
    return fit.params, vectors * np.maximum(values, 0) @ vectors.T, fit.scale


def assert_matches(post, expected):
    mean, cov, _ = expected
    coef = post.coef
    assert_allclose(coef.mean, mean, rtol=1e-9)
    assert_allclose(coef.scale, np.sqrt(np.diag(cov)), rtol=1e-8)
    if coef.df > 2:
        assert_allclose(coef.cov * (coef.df - 2) / coef.df, cov, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weights", [None, W * (COUNTS > 0)], ids=["plain", "weights"])
def test_errors_are_those_of_statsmodels(kind, intercept, weights):
    post = blm.fit(X, Y, noise=noise_of(kind), weights=weights, intercept=intercept)
    rows = slice(None) if weights is None else weights > 0
    assert_matches(post, peer(kind, rows, weights, intercept))


@pytest.mark.parametrize("kind", KINDS[:3])
def test_counts_are_repeated_rows(kind):
    post = blm.fit(X, Y, noise=noise_of(kind), weights=W, counts=COUNTS)
    rows = np.arange(N).repeat(COUNTS)
    assert_matches(post, peer(kind, rows, W))
    repeated = blm.fit(X[rows], Y[rows], noise=noise_of(kind, rows), weights=W[rows])
    assert_allclose(post.coef.df, repeated.coef.df)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["dense", "sparse", "dask"])
def test_missing_rows_are_left_out_of_any_input(kind, form):
    holed = X.copy()
    holed[::7, 1] = np.nan
    given = {
        "dense": holed,
        "sparse": scipy.sparse.csr_array(holed),
        "dask": da.from_array(holed, chunks=((200, 2, 1, 397), 3)),
    }[form]
    post = blm.fit(given, Y, noise=noise_of(kind), missing="drop")
    assert_matches(post, peer(kind, np.arange(N) % 7 > 0))
    assert_allclose(post.coef.df, blm.fit(holed, Y, noise=noise_of(kind), missing="drop").coef.df)


@pytest.mark.parametrize("kind", KINDS)
def test_each_model_of_a_batch_has_its_own_sandwich(kind):
    both, half, noise = np.c_[Y, Y[::-1]], np.arange(N) % 2, noise_of(kind)
    for post in blm.fit(X, both, noise=noise), blm.fit(np.stack([X, X]), both.T, noise=noise):
        assert_matches(post[1], peer(kind, y=Y[::-1]))
        assert_allclose(post.coef.scale[0], post[0].coef.scale)
        assert_allclose(np.sort(post.predict(X[:1]).scale.ravel())[0], min(
            post[i].predict(X[0]).scale for i in range(2)
        ))  # fmt: skip
    for rows in X, da.from_array(X, chunks=(250, 3)):
        post = blm.fit(rows, Y, noise=noise, groups=half)
        assert_matches(post.group(1), peer(kind, half == 1))
        assert_allclose(post.predict(X[:2], groups=[1, 0]).std[0], post[1].predict(X[0]).std)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, pa.table, lambda frame: dd.from_pandas(frame, 3)]
)
def test_a_column_of_clusters_is_no_regressor(convert):
    frame = convert(FRAME.drop(columns="w").astype({"firm": str}))
    noise = Sandwich(["firm", "year"])
    for post in blm.fit(frame, "y", noise=noise), blm.fit("y ~ .", frame, noise=noise):
        assert post.names[1:] == ["a", "b", "c"]
        assert_matches(post, peer("two ways"))
        assert post.predict(FRAME[:2]).std.shape == (2,)


def test_a_row_of_zeros_keeps_its_place_in_time():
    x = np.maximum(X[:, 0], 0)
    fit = sm.OLS(Y, x).fit(cov_type="HAC", cov_kwds={"maxlags": 4})
    assert_allclose(blm.fit(x, Y, noise=Sandwich(lags=4), intercept=False).coef.scale, fit.bse)


def test_a_row_without_a_cluster_is_missing():
    noise = Sandwich(np.where(COUNTS > 0, FIRM, np.nan))
    with pytest.raises(ValueError, match="clusters has a missing label"):
        blm.fit(X, Y, noise=noise)
    assert_matches(blm.fit(X, Y, noise=noise, missing="drop"), peer("clusters", COUNTS > 0))


def test_long_rows_far_from_zero_do_not_depend_on_workers():
    rng = np.random.default_rng(1)
    rows, y = rng.integers(-99, 99, size=(150_001, 15)), rng.normal(size=150_001)
    for noise in Sandwich(), Sandwich(rows[:, 0]), Sandwich(lags=3):
        one, two = (blm.fit(rows + 10**9, y, noise=noise, workers=k).coef for k in (1, 2))
        assert_array_equal(one.scale, two.scale)
        near = blm.fit(da.from_array(rows, chunks=(80_000, 15)), y, noise=noise)
        assert_allclose(one.scale[1:], near.coef.scale[1:], rtol=1e-8)


@pytest.mark.parametrize("factors", ["firm", "firm + year"])
@pytest.mark.parametrize("clusters", [None, "firm", "year", ["firm", "year"]])
def test_absorbed_effects_count_their_levels_as_fixest_does(factors, clusters):
    frame = FRAME.assign(a=FRAME.a.where(COUNTS > 0))
    post = blm.fit(
        f"y ~ a + b | {factors}", frame, noise=Sandwich(clusters), weights="w", missing="drop"
    )
    frame, factors = frame.dropna(), factors.split(" + ")
    root, n = np.sqrt(frame[["w"]].to_numpy()), len(frame)
    dummies = root * pd.get_dummies(frame[factors].astype(str)).to_numpy()
    left = root * frame[["a", "b", "y"]].to_numpy()
    left -= dummies @ np.linalg.lstsq(dummies, left)[0]
    shares = np.linalg.pinv(left[:, :2])
    scores = pd.DataFrame(
        (shares * (left[:, 2] - left[:, :2] @ shares @ left[:, 2])).T, frame.index
    )
    ways = [] if clusters is None else np.atleast_1d(clusters).tolist()
    terms = 3 + sum(frame[name].nunique() - 1 for name in factors if name not in ways)

    def squares(names):
        return (scores.groupby([frame[name] for name in names]).sum() ** 2).sum()

    variances = (scores**2).sum() * n / (n - terms)
    if ways:
        count = frame[ways].nunique().min()
        variances = sum(squares([way]) for way in ways) - (len(ways) - 1) * squares(ways)
        variances *= count / (count - 1) * (n - 1) / (n - terms)
    assert_allclose(post.coef.scale, np.sqrt(variances), rtol=1e-6)
    assert np.isfinite(post.predict(frame[:3]).std).all()


def test_absorbed_counts_are_repeated_rows():
    for noise in Sandwich(), Sandwich("firm"):
        post = blm.fit("y ~ a | year", FRAME, noise=noise, counts=COUNTS)
        repeated = blm.fit("y ~ a | year", FRAME.iloc[np.arange(N).repeat(COUNTS)], noise=noise)
        assert_allclose(post.coef.interval(), repeated.coef.interval())


def test_predictions_contrasts_and_draws_agree():
    post, (_, cov, variance) = blm.fit(X, Y, noise=Sandwich(FIRM)), peer("clusters")
    rows = sm.add_constant(X)[:3]
    spread = np.diag(rows @ cov @ rows.T)
    assert_allclose(post.contrast(rows).scale ** 2, spread)
    assert_allclose(post.predict(X[:3]).scale ** 2, spread + variance)
    for fit in post, blm.fit(X, Y, noise=Sandwich(), intercept=False):
        for result in fit.coef, fit.predict(X[:3]):
            draws = result.sample(40_000, rng=0) / result.std
            assert_allclose(np.cov(draws.T), result.cov / np.outer(*[result.std] * 2), atol=0.04)


@pytest.mark.filterwarnings("ignore::blm.errors.ImproperPosteriorWarning")
@pytest.mark.parametrize(("models", "p", "m"), [(40, 2, 3), (3, 7, 100), (3, 20, 700)])
def test_sweep_predictions_of_a_batch_match_the_dense_formula(models, p, m, rng):
    X, new = rng.normal(size=(models, 60, p)), rng.normal(size=(models, m, p))
    y = rng.normal(size=(models, 60)) * X[..., 0]
    design, rows = (np.insert(part, 0, 1, axis=2) for part in (X, new))
    gains = np.linalg.pinv(design)
    hat = design @ gains
    errors = (y - np.vecdot(hat, y[:, None])) / (1 - hat.diagonal(0, 1, 2))
    expected = np.linalg.norm(rows @ gains * errors[:, None], axis=2)
    X[1], new[2, 1, 0], expected[1], expected[2, 1] = 0, np.nan, np.nan, np.nan
    assert_allclose(blm.fit(X, y, noise=Sandwich()).predict(new, noise=False).scale, expected)

    groups, order = np.arange(models).repeat(60), rng.permutation(models * m)
    post = blm.fit(X.reshape(-1, p), y.ravel(), groups=groups, noise=Sandwich())
    found = post.predict(new.reshape(-1, p)[order], groups=order // m, noise=False)
    assert_allclose(found.scale, expected.ravel()[order])


def test_sweep_clusters_that_several_tasks_sum(rng):
    X, clusters = rng.normal(size=(20_000, 40)), rng.integers(50, size=20_000)
    y = rng.normal(size=len(X)) + rng.normal(size=50)[clusters]
    design = sm.add_constant(X)
    shares = design @ np.linalg.inv(design.T @ design)
    sums = (np.arange(50)[:, None] == clusters) * (y - design @ (y @ shares)) @ shares
    expected = (sums**2).sum(axis=0) * 50 / 49 * (len(X) - 1) / (len(X) - 41)
    assert_allclose(blm.fit(X, y, noise=Sandwich(clusters)).coef.scale ** 2, expected, rtol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a | year"])
@pytest.mark.parametrize("prior", [blm.Flat(), blm.Gaussian(cov=0.1)], ids=repr)
def test_few_clusters_do_not_widen_the_noise_of_a_new_row(formula, prior):
    post = blm.fit(formula, FRAME, prior, noise=Sandwich(FIRM % 15))
    new = post.predict(FRAME[:3])
    assert_allclose(new.noise_var, blm.fit(formula, FRAME).noise_var.mean, rtol=0.005)
    assert_allclose(np.diag(new.cov), new.var)
    ends = np.quantile(new.sample(50_000, rng=0), [0.025, 0.975], axis=0)
    assert_allclose(new.cdf(ends), [[0.025] * 3, [0.975] * 3], atol=0.003)


@pytest.mark.parametrize(("mean", "sd"), [(0, 0.2), (1, 0.05), (30, 1), (0, 1e3)])
@pytest.mark.parametrize("kind", ["rows", "clusters"])
def test_a_prior_on_one_slope_matches_quadrature(mean, sd, kind):
    flat = blm.fit(FRAME[["a", "b"]], Y, noise=noise_of(kind)).coef
    prior = blm.Gaussian(mean={"a": mean}, cov={"a": sd**2})
    post = blm.fit(FRAME[["a", "b"]], Y, prior, noise=noise_of(kind))
    grid = np.linspace(-40, 40, 160_001)
    likelihood = t.logpdf(grid, flat.df, flat.mean[1], flat.scale[1])
    weights = softmax(likelihood + norm.logpdf(grid, mean, sd))
    centre = weights @ grid
    assert_allclose(post.coef.std[1] ** 2, weights @ (grid - centre) ** 2, rtol=1e-5)
    # The other coefficients follow by their regression on this one.
    moved = flat.cov[1] / flat.cov[1, 1] * (centre - flat.mean[1])
    assert_allclose(post.coef.mean, flat.mean + moved, rtol=1e-6)
    upper = post.coef.interval()[1][1]
    assert np.interp(upper, grid, weights.cumsum() - weights / 2) == pytest.approx(0.975, abs=1e-4)


@pytest.mark.parametrize("correlation", [0.5, 1 - 1e-8, 1])
def test_a_prior_on_all_the_slopes_matches_importance_sampling(correlation, tmp_path):
    cov, mean = 0.04 * np.array([[1, correlation], [correlation, 1]]), np.array([0.8, -1.2])
    noise, rows = Sandwich(FIRM), X[:, :2]
    flat = blm.fit(rows, Y, noise=noise).coef
    post = blm.fit(rows, Y, blm.Gaussian(mean=mean, cov=cov), noise=noise)
    draws = np.random.default_rng(0).multivariate_normal(mean, cov, 200_000)
    shape = flat.cov[1:, 1:] * (1 - 2 / flat.df)
    weights = softmax(multivariate_t.logpdf(draws, flat.mean[1:], shape, flat.df))
    assert_allclose(post.coef.mean[1:], weights @ draws, atol=2e-3)
    assert_allclose(post.coef.cov[1:, 1:], np.cov(draws.T, aweights=weights), atol=2e-4)
    assert_allclose(np.cov(post.sample(50_000, rng=0).coef.T), post.coef.cov, rtol=0.05, atol=2e-3)
    blm.save(post, tmp_path / "post.npz")
    assert_allclose(blm.load(tmp_path / "post.npz").coef.interval(), post.coef.interval())


def test_a_prior_serves_a_batch_and_leaves_the_unknown_unknown():
    prior, half = blm.Gaussian(cov=0.5), np.arange(N) % 2
    post = blm.fit(X, Y, prior, noise=Sandwich(FIRM), groups=half, intercept=False)
    alone = blm.fit(X[1::2], Y[1::2], prior, noise=Sandwich(FIRM[1::2]), intercept=False)
    assert_allclose(post.coef.std[1], alone.coef.std)
    assert_allclose(post.predict(X[:3], groups=[1, 0, 1]).cov[::2, ::2], alone.predict(X[:3:2]).cov)
    with pytest.warns(ImproperPosteriorWarning, match="leverage 1"):
        post = blm.fit(np.c_[X, np.arange(N) == 0], Y, prior, noise=Sandwich())
    assert_array_equal(np.isnan(post.coef.interval()[0]), np.arange(5) == 4)


@pytest.mark.parametrize("prior", [blm.Flat(), blm.Gaussian(cov=1.0)], ids=repr)
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_with_no_posterior_spoils_no_other(prior, kind):
    with pytest.warns(ImproperPosteriorWarning, match="1 of 2 groups"):
        post = blm.fit(X, Y, prior, noise=noise_of(kind), groups=np.arange(N) > 1)
    assert_array_equal(np.isfinite(post.coef.interval()[0]).all(axis=1), [False, True])
    assert_allclose(pickle.loads(pickle.dumps(post)).coef.std, post.coef.std)
    assert np.isfinite(post.sample(rng=0).coef[1]).all()


def test_few_or_unequal_clusters_cost_degrees_of_freedom():
    cluster = np.arange(N) // 30
    assert blm.fit(cluster % 2, Y, noise=Sandwich(cluster)).coef.df == pytest.approx(19)
    assert 2 < blm.fit(cluster < 3, Y, noise=Sandwich(cluster)).coef.df < 4
    assert blm.fit(X, Y, noise=Sandwich()).coef.df == N - 4


def test_intervals_cover_with_few_unequal_clusters():
    rng = np.random.default_rng(2)
    cluster = np.arange(12).repeat(np.geomspace(3, 120, 12).astype(int))
    treated = np.array([rng.permutation(12) < 4 for _ in range(600)])[:, cluster, None]
    y = rng.normal(size=(600, 12))[:, cluster] + rng.normal(size=(600, len(cluster)))
    lower, upper = blm.fit(treated, y, noise=Sandwich(cluster)).coef.interval()
    assert 0.93 < np.mean((lower[:, 1] < 0) & (upper[:, 1] > 0)) < 0.995


@pytest.mark.parametrize("lags", [None, 2])
def test_a_row_of_leverage_one_gives_nan_and_a_reason(lags):
    with pytest.warns(ImproperPosteriorWarning, match="'x3'.*leverage 1"):
        post = blm.fit(np.c_[X, np.arange(N) == 0], Y, noise=Sandwich(lags=lags))
    assert_allclose(
        post.coef.scale[:4], blm.fit(X[1:], Y[1:], noise=Sandwich(lags=lags)).coef.scale
    )
    assert np.isnan([post.coef.std[4], post.sample(rng=0).coef[4]]).all()
    assert np.isfinite(post.coef.mean).all()
    assert "leverage 1" in str(post.summary())
    assert post.diagnose()[0].kind == "unknown_width"


def test_a_clusters_own_dummy_gives_nan_but_few_clusters_do_not():
    with pytest.warns(ImproperPosteriorWarning, match="own dummy"):
        post = blm.fit("y ~ a + C(firm)", FRAME, noise=Sandwich("firm"))
    assert_array_equal(np.isfinite(post.coef.scale), np.array(post.names) == "a")
    assert_matches(blm.fit(X, Y, noise=Sandwich(FIRM % 3)), [
        (fit := sm.OLS(Y, sm.add_constant(X)).fit("pinv", "cluster", {"groups": FIRM % 3})).params,
        fit.cov_params(), None,
    ])  # fmt: skip


@pytest.mark.parametrize("clusters", [None, "firm"])
def test_absorbing_does_not_hide_a_treatment_of_one_row_or_cluster(clusters):
    frame = FRAME.assign(t=(FIRM == 0) & (YEAR > 9) if clusters else np.arange(N) == 7)
    with pytest.warns(ImproperPosteriorWarning, match="of 't'"):
        post = blm.fit("y ~ a + t | firm + year", frame, noise=Sandwich(clusters))
    assert_array_equal(np.isnan(post.coef.std), [False, True])
    assert post.coef.df > 20


def test_an_exact_fit_has_no_width_to_give():
    with pytest.warns(ImproperPosteriorWarning, match="exact"):
        assert np.isnan(blm.fit(X, X[:, 0], noise=Sandwich()).coef.interval()).all()


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a + b | year"])
def test_copies_agree_and_hold_no_labels(formula, tmp_path):
    frame = FRAME.assign(firm="secret" + FRAME.firm.astype(str))
    post = blm.fit(formula, frame, noise=Sandwich(frame.firm))
    blm.save(post, path := tmp_path / "post.npz")
    for copy in blm.load(path, trust_formula=True), pickle.loads(pickle.dumps(post)):
        assert_allclose(copy.predict(frame[:3]).interval(), post.predict(frame[:3]).interval())
    for raw in path.read_bytes(), pickle.dumps(post), pickle.dumps(post.coef):
        assert b"secret" not in raw
        assert "secret".encode("utf-32-le") not in raw


def test_the_version_5_file_opens_for_ever():
    post = blm.load(Path(__file__).parents[1] / "saved" / "v5-sandwich.npz")
    x = np.arange(60.0)
    fit = sm.OLS(np.cos(x) * x, sm.add_constant(x)).fit("pinv", "cluster", {"groups": x % 7})
    assert_allclose(post.coef.scale, fit.bse)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda post: post.update(X, Y), "residual of every old row"),
        (lambda post: post.stream(), "residual of every old row"),
        (lambda post: post.loo(X, Y), "loo needs independent noise"),
        (lambda post: post.shrinkage(), "shrinkage needs independent noise"),
        (lambda post: blm.compare({"a": post}), "undefined under Sandwich"),
        (lambda post: blm.fit(post.stats, noise=Sandwich()), "SufficientStats do not hold"),
        (lambda _: blm.fit(X, Y, blm.Ridge(), noise=Sandwich()), "takes the prior Flat"),
        (lambda _: blm.fit("y ~ a + (1 | firm)", FRAME, noise=Sandwich()), "no varying effects"),
        (lambda _: blm.fit(X, Y, noise=Sandwich(0 * FIRM)), "two clusters or more"),
        (lambda _: blm.fit(X, Y, noise=Sandwich("firm")), "only if X is a frame"),
        (lambda _: blm.fit(X, Y, noise=Sandwich(FIRM[1:])), "clusters must have one label"),
        (lambda _: blm.fit(FRAME, "y", noise=Sandwich("state")), "clusters names the column"),
        (lambda _: blm.fit(FRAME, "y", noise=Sandwich(["a", "b", "c"])), "two at most"),
        (lambda _: blm.fit(FRAME, "y", noise=Sandwich(FRAME.firm[::-1])), "indexes"),
        (lambda _: blm.fit(X, Y, noise=Sandwich(lags=N)), "fewer than the 600 rows"),
        (lambda _: blm.fit(X, Y, noise=Sandwich(lags=1), counts=COUNTS), "repeat the rows"),
        (lambda _: Sandwich(FIRM, 2), "clusters or lags"),
        (lambda _: Sandwich(lags=1.5), "integer"),
    ],
)
def test_what_cannot_be_done_says_why(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(blm.fit(X, Y, noise=Sandwich()))
