"""Multilevel formulas take data as other formulas do, and other verbs refuse them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blm

FORMULA = "y ~ x + (1 | g)"
PROPER = blm.Gaussian(cov=1.0, noise_var=1.0)
FRAMES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dict": lambda frame: frame.to_dict("list"),
}


@pytest.fixture(scope="module")
def data():
    rng, codes = np.random.default_rng(0), np.arange(96) % 8
    frame = pd.DataFrame({"x": rng.normal(size=96), "z": rng.normal(size=96), "number": codes})
    frame["g"], frame["h"] = np.array(list("abcdefgh"))[codes], rng.integers(0, 3, 96)
    frame["c"], frame["w"] = rng.choice(["u", "v"], 96), rng.integers(1, 4, 96)
    frame["category"] = pd.Categorical(frame.g, list("zhgfedcba"))
    frame["time"] = pd.Timestamp("2020") + pd.to_timedelta(codes, "D")
    frame["date"] = frame.time.dt.date
    frame["y"] = frame.x + rng.normal(size=8)[codes] + rng.normal(size=96)
    return frame


@pytest.fixture(scope="module")
def post(data):
    return blm.fit(FORMULA, data)


def assert_same(first, second):
    assert_allclose(first.mean, second.mean, rtol=1e-6, atol=1e-8)
    assert_allclose(first.std, second.std, rtol=1e-6)


@pytest.mark.parametrize("convert", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("factor", ["g", "number", "category", "time", "date"])
def test_frames_and_labels_of_any_type_agree(data, post, factor, convert):
    other = blm.fit(f"y ~ x + (1 | {factor})", convert(data))
    assert_same(other.varying(factor), post.varying("g"))
    assert_same(other.predict(data), post.predict(data))


@pytest.mark.parametrize("factor", ["g:h", "date:h", "h:time"])
def test_combinations_are_recognised_in_another_librarys_frame(data, factor):
    for first, later in [(data, pl.from_pandas(data)), (pl.from_pandas(data), data)]:
        post = blm.fit(f"y ~ x + (1 | {factor})", first[:88])
        assert_same(post.predict(later), post.predict(first))
        assert len(post.update(later).levels(factor)) == data.groupby(factor.split(":")).ngroups


@pytest.mark.parametrize("factor", ["g", "g:h"])
def test_a_misspelt_level_is_not_taken_for_a_new_one(data, factor):
    post = blm.fit(f"y ~ (1 | {factor})", data)
    for verb in (post.predict, post.update):
        with pytest.raises(ValueError, match="only in case"):
            verb({"g": "A", "h": 0, "y": 0.0})


@pytest.mark.parametrize("factor", ["`my | g`", "Q('my | g')", "C(`my | g`)"])
def test_quoted_names(data, factor):
    renamed = data.rename(columns={"g": "my | g", "x": "a + x", "z": "z - 1"})
    post = blm.fit(f"y ~ s(`z - 1`) + (0 + `a + x` | {factor})", renamed)
    assert_same(post.varying("my | g"), blm.fit("y ~ s(z) + (0 + x | g)", data).varying("g"))


@pytest.mark.parametrize(
    ("column", "formula"), [("g", FORMULA), ("z", "y ~ (0 + z | g)"), ("z", "y ~ s(z)")]
)
def test_missing_values(data, column, formula):
    gappy = data.assign(**{column: data[column].mask(data.index == 3)})
    with pytest.raises(ValueError, match=f"row 3, column '{column}'"):
        blm.fit(formula, gappy)
    post = blm.fit(formula, gappy, missing="drop")
    assert_same(post.predict(data), blm.fit(formula, data.drop(3)).predict(data))
    for result in (post.predict(gappy), post.loo(gappy)):
        assert_array_equal(np.isnan(result.mean), data.index == 3)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ s(x)"])
def test_counts_are_repeated_rows(data, formula):
    counted = blm.fit(formula, data, counts="w")
    repeated = blm.fit(formula, data.loc[data.index.repeat(data.w)])
    assert_same(counted.coef, repeated.coef)
    assert_same(counted.predict(data), repeated.predict(data))


def test_weights_are_relative_and_zero_leaves_a_level_out(data):
    weights = data.w * (data.g != "a")
    post = blm.fit(FORMULA, data, weights=weights)
    assert list(post.levels("g")) == list("bcdefgh")
    kept = data[weights > 0]
    assert_same(post.varying("g"), blm.fit(FORMULA, kept, weights=100 * kept.w).varying("g"))


def test_one_row_and_none(data, post):
    one = post.predict({"x": data.x[0], "g": "a"})
    assert_allclose(one.interval(), np.array(post.predict(data).interval())[:, 0])
    none = post.predict(data[:0])
    assert none.mean.shape == none.interval()[0].shape == (0,)
    assert none.sample(2, rng=0).shape == (2, 0)


def test_rows_of_an_unseen_level_share_its_effect(post):
    new = post.predict({"x": [0, 0, 0], "g": ["new", "new", "other"]}, noise=False)
    population = post.predict({"x": 0}, noise=False, varying=False)
    assert_allclose([*new.mean, population.mean], post.coef.mean[0])
    assert_allclose([new.cov[0, 2], population.var], post.coef.var[0])
    assert_allclose(new.cov[0, 1], new.var[0])
    assert new.var[0] > 2 * population.var
    draws = new.sample(5, rng=0)
    assert_allclose(draws[:, 0], draws[:, 1])
    with pytest.raises(ValueError, match="lacks the model's columns"):
        post.predict({"x": 0})


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x + (1 | g/h)"])
def test_an_update_with_new_levels_is_the_fit_on_all_rows(data, formula):
    first = data.number % 3 > 0
    updated = blm.fit(formula, data[first]).update(data[~first])
    whole = blm.fit(formula, data)
    assert_array_equal(updated.levels("g"), whole.levels("g"))
    assert_same(updated.predict(data), whole.predict(data))


@pytest.mark.parametrize("formula", ["y ~ s(x) + (1 | g:h)", "y ~ (1 | date:c)", "y ~ (c || g)"])
def test_files_and_pickles(data, formula, tmp_path):
    post = blm.fit(formula, data)
    blm.save(post, path := tmp_path / "model.npz")
    with pytest.raises(ValueError, match="trust_formula"):
        blm.load(path)
    for copy in (blm.load(path, trust_formula=True), pickle.loads(pickle.dumps(post))):
        assert type(copy) is blm.MultilevelPosterior
        assert_same(copy.predict(data), post.predict(data))


@pytest.mark.parametrize(
    "terms", ["-1 + (1 | g) + x", "x + (1 | g) - 1", "(1 | g) - 1 + x", "(1 | g) + x + 0"]
)
def test_the_intercept_may_be_removed_anywhere(data, terms):
    post = blm.fit(f"y ~ {terms}", data)
    assert post.names == ["x"]
    assert_same(post.varying("g"), blm.fit("y ~ 0 + x + (1 | g)", data).varying("g"))


def test_a_categorical_slope_is_that_of_its_dummy(data):
    post = blm.fit("y ~ c + (c | g)", data)
    dummy = blm.fit("y ~ v + (v | g)", data.assign(v=1.0 * (data.c == "v")))
    assert_same(post.varying("g"), dummy.varying("g"))
    with pytest.raises(ValueError, match="unseen level 'q'"):
        post.predict({"c": "q", "g": "a"})


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(1 | g) + (x | g)", "twice"),
        ("(0 | g)", "no term varies"),
        ("( | g)", "cannot read"),
        ("(. | g)", "name the terms"),
        ("(1 | g + h)", "a bar each"),
        ("(1 | absent)", "'absent'"),
        ("x * (1 | g)", "terms of their own"),
        ("x - (1 | g)", "terms of their own"),
        ("(x + (1 | g))", "terms of their own"),
        ("s(x):c", "terms of their own"),
        ("(s(x) | g)", "terms of their own"),
        ("s(x) - x", "straight line"),
        ("s(x) + s(x, k=5)", "once"),
        ("s(x, z)", "one variable"),
        ("s(1)", "one variable"),
        ("s(x > 0)", "3 distinct values"),
    ],
)
def test_bad_formulas_are_explained(data, terms, message):
    with pytest.raises(ValueError, match=message):
        blm.fit(f"y ~ {terms}", data)


@pytest.mark.parametrize("convert", [FRAMES["pandas"], FRAMES["dict"]])
def test_the_callers_own_s_is_no_smooth(data, convert):
    def s(a, b):
        return a * b

    post = blm.fit("y ~ s(x, z):w", convert(data))
    assert_same(post.coef, blm.fit("y ~ x:z:w", data).coef)


def test_checks_need_the_fitted_levels_in_any_order(data, post):
    assert_allclose(post.loo(data[::-1]).mean[::-1], post.loo(data).mean)
    for check in (post.loo, post.diagnose):
        with pytest.raises(ValueError, match="levels of 'g'"):
            check(data.assign(g=np.roll(data.g, 1)))


def test_findings(data, post):
    assert post.diagnose(data) == []
    spoilt = data.assign(y=data.y.mask(data.index == 7, 40))
    few, far = blm.fit("y ~ (1 | h)", spoilt).diagnose(spoilt)
    assert (few.kind, far.kind) == ("few_levels", "outliers")
    assert "row 7" in far


@pytest.mark.parametrize("formula", [FORMULA, "y ~ s(x)"])
@pytest.mark.parametrize(
    "verb",
    [
        blm.rolling,
        blm.lasso_path,
        blm.lasso_cv,
        blm.average_models,
        blm.SufficientStats.from_data,
        lambda *rows: blm.sample(*rows, blm.Horseshoe()),
        lambda *rows: blm.sensitivity(*rows, blm.Ridge()),
        lambda *rows: blm.fit(*rows, blm.ARD()),
        lambda *rows: blm.fit(*rows, groups="c"),
        lambda *rows: blm.lasso_path(blm.fit(*rows).stats),
        lambda text, frame: blm.prior_predictive(text[2:], PROPER, data=frame),
    ],
)
def test_other_verbs_refuse(data, verb, formula):
    with pytest.raises(ValueError, match=r"varying effects|multilevel"):
        verb(formula, data)


def test_only_what_works_is_offered(post):
    for name in ("stream", "shrinkage", "group"):
        assert not hasattr(post, name)
        assert name not in dir(post)


def test_a_comparison_finds_the_factor_that_matters(data):
    formulas = {"none": "y ~ x", "g": FORMULA, "h": "y ~ x + (1 | h)"}
    models = {name: blm.fit(text, data, blm.Ridge(1.0)) for name, text in formulas.items()}
    assert blm.compare(models).to_pandas().probability["g"] > 0.99


@pytest.mark.parametrize("prior", [blm.Flat(), blm.Gaussian(cov=np.inf, noise_var=4.0)])
@pytest.mark.parametrize(
    "terms",
    [
        "g + (1 | g)",
        "C(number) + x + (1 + x | g)",
        "x + x:g + (0 + x | g)",
        "I(h**2) + s(h)",
    ],
)
def test_effects_that_flat_terms_already_fit_are_refused(data, terms, prior):
    with pytest.raises(ValueError, match="already fit"):
        blm.fit(f"y ~ {terms}", data, prior, weights="w")


@pytest.mark.parametrize(
    ("terms", "prior"),
    [
        ("g + x + (0 + x | g)", blm.Flat()),
        ("g + (1 | h)", blm.Gaussian(cov=np.inf, noise_var=4.0)),
        ("g + (1 | g)", blm.Ridge()),
        ("g + (1 | g)", PROPER),
    ],
)
def test_a_factor_may_be_a_term_where_its_effects_can_be_learnt(data, terms, prior):
    assert blm.fit(f"y ~ {terms}", data, prior).coef.std.max() < 2 * data.y.std()
