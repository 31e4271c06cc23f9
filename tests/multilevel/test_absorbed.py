"""Absorbed fixed effects give the fit with a dummy for each level."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import blm


@pytest.fixture(scope="module")
def panel():
    rng, n = np.random.default_rng(0), 240
    unit, year, shop = rng.integers(20, size=n), rng.integers(6, size=n), rng.integers(4, size=n)
    x, z = rng.normal(size=(2, n)) + np.array([unit / 5, year / 2])
    y = 100 + 2 * x - z + np.sin(unit) + year + shop + rng.normal(size=n)
    columns = {"y": y, "x": x, "z": z, "unit": unit, "year": year, "shop": shop}
    columns |= {"w": rng.uniform(0.5, 2, n), "c": rng.integers(1, 4, n)}
    return pd.DataFrame(columns | {"kind": rng.choice(list("abc"), n), "region": unit // 5})


def assert_same(ours, theirs, rows):
    places = [theirs.names.index(name) for name in ours.names]
    assert_allclose(ours.coef.mean, theirs.coef.mean[places], rtol=1e-9)
    assert_allclose(ours.coef.cov, theirs.coef.cov[np.ix_(places, places)], rtol=1e-8)
    assert_allclose(ours.noise_var.interval(), theirs.noise_var.interval(), rtol=1e-9)
    for noise in (True, False):
        a, b = (post.predict(rows, noise=noise) for post in (ours, theirs))
        assert_allclose(a.interval(), b.interval(), rtol=1e-9)
        assert_allclose(a.cov, b.cov, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "c"}])
@pytest.mark.parametrize(
    ("absorbed", "dummies"),
    [
        ("x + z | unit", "x + z + C(unit)"),
        ("x + z | year + unit", "x + z + C(unit) + C(year)"),
        ("x + kind | unit + year + shop", "x + kind + C(unit) + C(year) + C(shop)"),
        ("0 + kind | unit + region", "kind + C(unit)"),
        ("x | year^shop", "x + C(year) * C(shop)"),
        ("x | unit + year:shop + year + shop", "x + C(unit) + C(year) * C(shop)"),
        ("1 | unit + year", "C(unit) + C(year)"),
    ],
)
def test_equals_the_fit_with_dummies(panel, absorbed, dummies, options):
    ours, theirs = (blm.fit(f"y ~ {terms}", panel, **options) for terms in (absorbed, dummies))
    assert "Intercept" not in ours.names
    assert ours.n == theirs.n
    assert_same(ours, theirs, panel[:15].assign(year=panel.year[15:30].to_numpy()))
    assert_allclose(ours.loo(panel).interval(), theirs.loo(panel).interval(), rtol=1e-8)
    assert "Absorbed" in str(ours.summary())


def least_squares(frame, factors):
    """Return the slope of x and its scale, from dummies that may be redundant."""
    dummies = pd.get_dummies(frame[factors].astype(str)).to_numpy(float)
    fitted, _, rank, _ = np.linalg.lstsq(dummies, frame[["x", "y"]], rcond=1e-10)
    x, y = (frame[["x", "y"]].to_numpy() - dummies @ fitted).T
    slope = x @ y / (x @ x)
    return slope, np.sqrt(((y - slope * x) ** 2).sum() / (len(y) - rank - 1) / (x @ x))


def test_redundant_levels_cost_no_degrees_of_freedom(panel):
    frame = panel.assign(period=panel.year + 6 * (panel.unit >= 10), age=panel.year - panel.region)
    for factors in (["unit", "period"], ["unit", "year", "age"]):
        coef = blm.fit(f"y ~ x | {' + '.join(factors)}", frame).coef
        assert_allclose([coef.mean[0], coef.scale[0]], least_squares(frame, factors), rtol=1e-9)
    post = blm.fit("y ~ x | unit + period", frame)
    assert np.isfinite(post.predict(frame).std).all()
    with pytest.raises(ValueError, match="do not link"):
        post.predict({"x": [0.0], "unit": [0], "period": [8]})


@pytest.mark.parametrize("reach", [2, 2000])
def test_many_levels_converge_however_they_are_linked(reach):
    rng, worker = np.random.default_rng(1), np.arange(4000).repeat(4)
    firm = (worker // 2 + rng.integers(reach, size=len(worker))) % 2000
    firm[::4], firm[1::4] = worker[::4] // 2, (worker[::4] // 2 + 1) % 2000
    x = rng.normal(size=len(worker)) + firm / 100
    y = x + np.sqrt(firm) + rng.normal(size=len(x))
    frame = pd.DataFrame({"y": y, "x": x, "worker": worker, "firm": firm})
    post = blm.fit("y ~ x | worker + firm", frame)

    parts = [scipy.sparse.eye_array(codes.max() + 1).tocsr()[codes] for codes in (worker, firm)]
    X = scipy.sparse.hstack([parts[0], parts[1][:, 1:], x[:, None]], format="csr")
    gram = (X.T @ X).tocsc()
    solve = scipy.sparse.linalg.splu(
        gram, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}
    ).solve
    coef, rows = solve(X.T @ y), X[:3].toarray()
    variance = ((y - X @ coef) ** 2).sum() / (len(y) - X.shape[1])
    assert_allclose(post.coef.mean, coef[-1], rtol=1e-8)
    mean = post.predict(frame[:3], noise=False)
    assert_allclose(mean.mean, rows @ coef, rtol=1e-7)
    assert_allclose(mean.scale**2, variance * (rows @ solve(rows.T)).diagonal(), rtol=1e-7)
    assert_allclose(post.predict(frame[:200], noise=False).std[:3], mean.std, rtol=1e-6)


def test_a_prior_on_the_slopes_leaves_the_levels_flat(panel):
    ours = blm.fit("y ~ x + z | unit + year", panel, blm.Gaussian(cov=0.01, noise_var=2.0))
    prior = blm.Gaussian(cov=[0.01] * 2 + [np.inf] * 24, noise_var=2.0)
    assert_same(ours, blm.fit("y ~ x + z + C(unit) + C(year)", panel, prior), panel[:5])
    prior = blm.Gaussian(cov=[0.01] * 2 + [1e10] * 24, noise_var=2.0)
    wide = blm.fit("y ~ x + z + C(unit) + C(year)", panel, prior)
    assert_allclose(ours.log_evidence, wide.log_evidence + 12 * np.log(2e10 * np.pi), rtol=1e-7)


@pytest.mark.parametrize(
    "prior", [blm.Flat(), blm.Ridge(), blm.Ridge(3.0), blm.GPrior(), blm.ARD()], ids=repr
)
def test_draws_agree_with_the_moments(panel, prior):
    post = blm.fit("y ~ x + z | unit + year", panel, prior)
    assert_allclose(post.coef.mean, [2, -1], atol=0.2)
    assert_allclose(post.sample(4000, rng=0).coef.std(axis=0), post.coef.std, rtol=0.05)
    assert_allclose(post.contrast({"x": 1, "z": -1}).mean, post.coef.mean @ [1, -1])
    for count in (6, 20):
        mean = post.predict(panel[:count], noise=False)
        draws = mean.sample(20_000, rng=0)
        assert_allclose(draws.mean(axis=0), mean.mean, atol=0.03)
        assert_allclose(np.cov(draws.T), mean.cov, atol=0.015)
    assert_allclose(mean.cov.diagonal(), mean.std**2)
    assert_allclose(pickle.loads(pickle.dumps(mean)).interval(), mean.interval())
    assert np.isfinite(post.loo(panel).mean).all()
    assert post.diagnose(panel) == []
    assert "x" in str(post.summary())


def test_update_and_files_keep_the_model(panel, tmp_path):
    formula, early = "y ~ x | unit + year^shop", panel.unit < 15
    whole = blm.fit(formula, panel)
    post = blm.fit(formula, panel[early]).update(panel[~early])
    blm.save(post, tmp_path / "post.blm")
    for other in (
        post,
        blm.load(tmp_path / "post.blm", trust_formula=True),
        pickle.loads(pickle.dumps(post)),
    ):
        assert type(other) is blm.AbsorbedPosterior
        assert_same(other, whole, panel[:5])
    assert post.levels("unit").tolist() == list(range(20))


def test_missing_rows_are_dropped_and_predict_nan(panel):
    frame = panel.assign(x=panel.x.mask(panel.unit == 3), year=panel.year.mask(panel.index < 2))
    with pytest.raises(ValueError, match="year"):
        blm.fit("y ~ z | unit + year", frame)
    post = blm.fit("y ~ x | unit + year", frame, missing="drop")
    assert_same(post, blm.fit("y ~ x + C(unit) + C(year)", frame.dropna()), frame.dropna()[:5])
    assert (np.isnan(post.loo(frame).mean) == frame.isna().any(axis=1)).all()
    assert np.isnan(post.predict(frame[:2]).mean).all()


def test_loo_survives_a_lone_row_and_a_wild_one(panel):
    frame = panel.copy()
    frame.loc[0, "unit"], frame.loc[1, "y"] = 99, 1e9
    post, results = blm.fit("y ~ x | unit", frame), []
    for fitted in (post, blm.fit("y ~ x + C(unit)", frame)):
        with pytest.warns(Warning, match="NaN for 1 row"):
            results.append(fitted.loo(frame).interval())
    assert_allclose(*results, rtol=1e-6)
    assert "outliers" in [finding.kind for finding in post.diagnose(frame)]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + region | year + unit", "'region' is absorbed by 'unit', since"),
        ("y ~ I(year - unit / 7) | unit + shop + year", "absorbed by 'unit' and 'year', since"),
        ("y ~ x + I(x + 1000 * region) | unit", "collinear.*'unit'"),
        ("y ~ x | w", "too few rows"),
        ("y ~ x + (1 | year) | unit", "cannot have both"),
        ("y ~ s(x) | unit", "cannot have both"),
        ("y ~ x | unit | year", "one bar"),
        ("y ~ x | unit[z]", "columns to absorb"),
        ("y ~ x | absent", "absent"),
        ("y + z ~ x | unit", "one response"),
    ],
)
def test_a_formula_that_cannot_be_fitted_says_why(panel, formula, message):
    with pytest.raises(ValueError, match=message):
        blm.fit(formula, panel)


def test_what_is_not_offered_says_so(panel):
    formula = "y ~ x | unit"
    post = blm.fit(formula, panel, blm.Ridge())
    with pytest.raises(ValueError, match="level 77 of 'unit'"):
        post.predict(panel.assign(unit=77))
    with pytest.raises((TypeError, ValueError), match="frame"):
        post.predict(np.ones((2, 1)))
    for member in ("stream", "shrinkage"):
        with pytest.raises(AttributeError, match=f"has no {member}"):
            getattr(post, member)
    for verb in (blm.sensitivity, blm.sample):
        with pytest.raises(ValueError, match="absorbed effects"):
            verb(formula, panel, blm.Ridge() if verb is blm.sensitivity else blm.Horseshoe())
    with pytest.raises(ValueError, match="absorb different factors"):
        blm.compare({"a": post, "b": blm.fit("y ~ x | year", panel, blm.Ridge())})
    larger = blm.fit("y ~ x + year | unit", panel, blm.Ridge())
    assert blm.compare({"small": post, "large": larger}).names == ["large", "small"]


@pytest.mark.parametrize("spelling", ["unit", "`unit`", 'Q("unit")', "C(unit)", "factor(unit)"])
def test_every_spelling_of_a_factor_is_absorbed(panel, spelling):
    ours = blm.fit(f"y ~ x | {spelling}", panel)
    assert_same(ours, blm.fit("y ~ x + C(unit)", panel), panel[:3])


@pytest.mark.parametrize("weights", [None, "w"])
def test_threads_keep_the_digits_under_large_effects(weights):
    rng, n = np.random.default_rng(2), 200_001
    unit, year = rng.integers(5000, size=n), rng.integers(60, size=n)
    x, z, noise = rng.integers(-1000, 1000, (3, n)).astype(float)
    columns = {"y": x - z + noise, "x": x, "z": z, "w": rng.uniform(0.1, 10, n)}
    frame = pd.DataFrame(columns | {"unit": unit, "year": year})
    shifted = frame.assign(x=x + 10**4 * unit, y=frame.y + 10**7 * year)  # which are exact
    plain, alone, shared = (
        blm.fit("y ~ x + z | unit + year", rows, weights=weights, workers=workers).coef
        for rows, workers in [(frame, 1), (shifted, 1), (shifted, 3)]
    )
    assert_allclose([alone.mean, alone.std], [plain.mean, plain.std], rtol=1e-11)
    assert_allclose([shared.mean, shared.std], [alone.mean, alone.std], rtol=0)
