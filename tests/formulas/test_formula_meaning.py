"""A formula fits what it says, and gives later rows the same meaning or refuses them."""

import pickle
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import zscore  # noqa: F401

import blm

SAVED = Path(__file__).parents[1] / "saved"
NOT_FOR_LATER_ROWS = "depends on the other rows"


def rows():
    i = np.arange(24)
    frame = pd.DataFrame({"x": i * 1.0, "z": np.cos(i), "w": 1.0 + i % 5, "g": list("abc") * 8})
    frame["day"] = pd.date_range("2024-01-01", periods=24)
    return frame.assign(y=5 + 2 * i + (7 * i % 11 - 5) / 5, a=i % 2 == 0, b=i % 3 == 0)


@pytest.fixture
def d():
    return rows()


@pytest.fixture(params=[pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def convert(request):
    return request.param


def least_squares(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0]


def reloaded(post, tmp_path):
    blm.save(post, tmp_path / "model")
    return blm.load(tmp_path / "model", trust_formula=True)


def shrink(v):
    return v / v.max()


def capped(v):
    return v.clip(upper=v.quantile(0.95))


@pytest.mark.parametrize("summary", ["x.mean()", "np.median(x)", "x[x > 3].mean()"])
@pytest.mark.parametrize("gap", ["y", "x", "g"])
def test_a_summary_comes_from_the_rows_that_stay(d, convert, summary, gap):
    d.loc[20, gap] = None
    kept = d.dropna()
    x = kept.x[kept.index < 22]
    centre = eval(summary, {"np": np, "x": x})
    post = blm.fit(f"y ~ I(x - {summary}) + g", convert(d[:22]), missing="drop")
    post = post.update(convert(d[22:]))
    coef = least_squares(kept.y, kept.x - centre, kept.g == "b", kept.g == "c")
    assert_allclose(post.coef.mean, coef)
    assert_allclose(post.predict({"x": 23, "g": "c"}).mean, coef @ [1, 23 - centre, 0, 1])


@pytest.mark.parametrize(
    "term",
    [
        "I((day - day.min()).dt.days)",
        "I((day - day.iloc[0]) / (day.max() - day.min()))",
        "I((day.values - day.values.min()).astype(float))",
        "I((day.dt.tz_localize('Asia/Tokyo') - day.dt.tz_localize('Asia/Tokyo').min()).dt.days)",
        "I(x - x.sum() / x.count())",
        "I(x - x.sum() / len(x))",
        "I(x / day.dt.day.max())",
        "I(x + day.dt.year - day.dt.year.min())",
        "I(x - w.mode()[0])",
        "x.map(lambda x: 2 * x)",
        "x.map(lambda v: v - x.mean())",
    ],
)
def test_summaries_of_any_type_are_remembered(d, convert, term, tmp_path):
    post = blm.fit(f"y ~ {term}", convert(d))
    later = pd.DataFrame({"x": [30.0], "w": 9.0, "day": pd.Timestamp("2024-01-31")})
    for model in [post, reloaded(post, tmp_path), pickle.loads(pickle.dumps(post))]:
        assert_allclose(model.predict(convert(later)).mean, least_squares(d.y, d.x) @ [1, 30])


def test_a_summary_counts_the_rows_that_it_makes_missing(d):
    with np.errstate(invalid="ignore"):
        assert blm.fit("y ~ sqrt(x - x.mean())", d, missing="drop").n == 12


ROW_BY_ROW = [
    "center(x) + poly(z, 2)",
    "cr(x, df=4) + cc(w, df=3)",
    "I(x / x.std()):g",
    "I(x > x.median()) + C(g == g.iloc[-1])",
    "pd.cut(x, [-1, 5, 15, 30])",
    "day.dt.day_of_week.astype(float) + g.str.upper()",
    "np.where(z > 0, x, w) + np.maximum(x, 3)",
    "x.pipe(lambda v: v / v.max()) + w.pipe(lambda v: v / v.max())",
    "I([v**2 for v in x])",
    "I(np.c_[x, z] @ [0.3, 0.7])",
    "bs(x, knots=np.quantile(x, [0.3, 0.6]))",
    "I(x * np.ones(len(x)))",
]
ACROSS_ROWS = [
    "zscore(x)",
    "pd.qcut(x, 3)",
    "pd.cut(x, 3, labels=False)",
    "x.rank()",
    "shrink(x)",
    "capped(x)",
    "x.cumsum()",
    "x.cummax()",
    "np.sort(x)",
    "np.arange(len(x))",
    "center(x.diff() * z)",
    "I(x.groupby(g).transform('mean'))",
    "I(x.groupby(g).transform(lambda v: v - v.mean()))",
    "I(g.astype('category').cat.codes)",
    "C(x > shrink(x) * 20 + 1)",
    "g.map(x.groupby(g).mean())",
]


@pytest.mark.parametrize("terms", ROW_BY_ROW + ACROSS_ROWS)
def test_some_rows_are_predicted_as_among_all_or_refused(d, convert, terms):
    d.loc[2, "y"] = np.nan
    post = blm.fit(f"y ~ {terms}", convert(d), blm.Ridge(1.0), missing="drop")
    whole, rng = post.predict(convert(d)).mean, np.random.default_rng(0)
    for size in (1, 2, 11, 24):
        some = rng.permutation(24)[:size]
        if terms in ROW_BY_ROW:
            assert_allclose(post.predict(convert(d.iloc[some])).mean, whole[some])
        else:
            with pytest.raises(ValueError, match=NOT_FOR_LATER_ROWS):
                post.predict(convert(d.iloc[some]))


def test_a_factor_across_rows_serves_only_the_rows_of_its_fit(d, tmp_path):
    from sklearn.preprocessing import scale  # noqa: F401

    post = reloaded(blm.fit("y ~ scale(x)", d), tmp_path)
    assert_allclose(post.loo(d).mean, blm.fit(d.x, d.y).loo(d.x, d.y).mean)
    for verb in [post.predict, post.update, post.stream().update]:
        with pytest.raises(ValueError, match=NOT_FOR_LATER_ROWS):
            verb(d[20:])
    with pytest.raises(ValueError, match="cannot be merged"):
        blm.fit("y ~ x.rank()", d[:12]).stats + blm.fit("y ~ x.rank()", d[12:]).stats


def test_only_the_lag_itself_may_read_other_rows(d):
    post = blm.fit("y ~ lag(x.abs())", d, missing="drop")
    assert_allclose(post.predict(d[10:]).mean[1:], post.predict(d).mean[11:])
    for term in ["lag(x.rank())", "I(lag(x).rank())"]:
        with pytest.raises(ValueError, match=NOT_FOR_LATER_ROWS):
            blm.fit(f"y ~ {term}", d, missing="drop").predict(d[10:])


@pytest.mark.parametrize("term", ["I({})", "center({})", "np.where(w > 0, {}, 0)"])
def test_a_result_in_another_order_is_matched_by_its_index(d, convert, term):
    term = term.format("x.groupby(g).rolling(2).mean().droplevel(0)")
    post = blm.fit(f"y ~ {term}", convert(d), missing="drop")
    assert_allclose(post.coef.mean[1], least_squares(d.y[3:], d.x[3:])[1])


def test_a_result_whose_order_is_unknown_is_refused(d):
    with pytest.raises(ValueError, match="another order"):
        blm.fit("y ~ I(x.groupby(g).rolling(2).mean())", d, missing="drop")


def test_a_look_up_is_not_reordered(d):
    prices = pd.Series(np.sqrt(np.arange(24)))
    frame = d.assign(item=np.arange(24) * 7 % 24)[:12]
    post = blm.fit("y ~ I(prices.loc[item])", frame)
    coef = least_squares(frame.y, prices[frame.item])
    assert_allclose(post.predict(frame[3:5]).mean, coef[0] + coef[1] * prices[frame.item[3:5]])


def test_columns_may_be_numbered(d):
    frame = pd.DataFrame(d[["x", "z", "w"]].to_numpy()).assign(y=d.y)
    for formula in ["y ~ .", "y ~ `0` + `1` + `2`"]:
        post = blm.fit(formula, frame)
        assert post.names == ["Intercept", "0", "1", "2"]
        assert_allclose(post.coef.mean, least_squares(d.y, d.x, d.z, d.w))


def test_a_null_beside_a_single_level_is_missing(d, convert):
    frame = convert(d.assign(promo=np.where(d.a, "yes", None)))
    with pytest.raises(ValueError, match="'promo' has a missing value at row 1"):
        blm.fit("y ~ x + promo", frame)
    post = blm.fit("y ~ x + promo", frame, missing="drop")
    assert_allclose(post.coef.mean, least_squares(d.y[d.a], d.x[d.a]))
    assert (np.isnan(post.predict(frame).mean) == ~d.a).all()
    assert blm.fit("y ~ promo", frame, missing="drop").n == 12


@pytest.mark.parametrize(
    ("formula", "hint"),
    [
        *((f"y ~ {t}", r"I\(") for t in ["x + x**2", "x + x^2", "x*x", "1/w", "x - z", "log(w)^2"]),
        *((f"{y} ~ z", r"I\(") for y in ["y - x", "y^2", "y / w", "y * w", "-y", "y + 1"]),
        ("y ~ I(x^2)", r"\*\*"),
        ("y ~ I(day.dt.day^2)", r"\*\*"),
        ("y ~ z + offset(x)", r"I\(y - x\)"),
        ("y ~ factor(w)", r"C\(x\)"),
        ("y ~ sin(x)", "np.sin"),
    ],
)
def test_a_spelling_that_means_something_else_is_refused(d, formula, hint):
    with pytest.raises(ValueError, match=hint):
        blm.fit(formula, d)


@pytest.mark.parametrize("terms", ["(x + z + w)**2 - x:z", "g / x - 1", "x * z - z", "-1 + x"])
def test_the_operators_keep_their_meaning_for_terms(d, terms):
    assert blm.fit(f"y ~ {terms}", d).names == list(formulaic.model_matrix(terms, d).columns)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(a + b)", lambda d: 1.0 * d.a + d.b),
        ("np.add(a, b)", lambda d: 1.0 * d.a + d.b),
        ("I((x > 3) + (z > 0) - b)", lambda d: 1.0 * (d.x > 3) + (d.z > 0) - d.b),
        ("a.add(b)", lambda d: 1.0 * d.a + d.b),
        ("I(-a)", lambda d: -1.0 * d.a),
        ("exp(a)", lambda d: np.exp(1.0 * d.a)),
        ("I(a & b)", lambda d: d.a & d.b),
        ("I(~a ^ b)", lambda d: d.a == d.b),
        ("exp10(z)", lambda d: 10**d.z),
        ("sqrt(x)", lambda d: d.x**0.5),
        ("log(`dose_\u00b5g`)", lambda d: np.log(d.w)),
        ("log(dose_\u00b5g)", lambda d: np.log(d.w)),
        ("log(`m\u00b2 a`)", lambda d: np.log(d.w)),
    ],
)
def test_code_computes_what_it_says(d, convert, term, column):
    frame = convert(d.assign(**{"dose_\u00b5g": d.w, "m\u00b2 a": d.w}))
    post, coef = blm.fit(f"y ~ {term}", frame), least_squares(d.y, column(d))
    assert_allclose(post.coef.mean, coef)
    assert_allclose(post.predict(frame[5:7]).mean, coef[0] + coef[1] * column(d)[5:7])


def test_two_lambdas_keep_their_own_summaries(d):
    post = blm.fit("y ~ x.pipe(lambda v: v / v.max()) + w.pipe(lambda v: v / v.max())", d)
    assert_allclose(post.coef.mean, least_squares(d.y, d.x / 23, d.w / 5))


@pytest.mark.parametrize("spline", ["cr(x, df=4)", "cc(x, df=4)"])
def test_a_cubic_spline_gives_a_column_up_to_the_intercept(d, spline):
    basis = formulaic.model_matrix(f"0 + {spline}", d).to_numpy()
    for formula in [f"y ~ {spline}", f"y ~ 0 + {spline}"]:
        post = blm.fit(formula, d)
        assert len(post.names) == 4
        assert_allclose(post.predict(d[:5]).mean, basis[:5] @ np.linalg.lstsq(basis, d.y)[0])


def test_a_whole_number_is_one_level_in_any_type(d, convert):
    d["month"] = 4 + np.arange(24) % 3
    post = blm.fit("y ~ C(month)", convert(d))
    later = d.assign(month=d.month.where(d.x != 1))
    expected = d.groupby("month").y.transform("mean").where(d.x != 1)
    assert_allclose(post.predict(convert(later)).mean, expected)


@pytest.mark.parametrize(
    "term",
    ["I(x - other.x.mean())", "I(x / len(other))", "bs(x, knots=np.quantile(other.x, [0.5]))"],
)
def test_another_frame_is_not_kept_for_its_summary(d, term, tmp_path):
    other = pd.DataFrame({"x": np.linspace(0, 20, 50_000)})
    post = blm.fit(f"y ~ {term}", d)
    expected = post.predict(d).mean[:3]
    assert len(pickle.dumps(post)) < other.x.nbytes / 20
    assert_allclose(reloaded(post, tmp_path).predict(d[:3]).mean, expected)


def test_a_frame_that_later_rows_cannot_use_is_not_kept(d):
    other = d.assign(secret="confidential")  # noqa: F841
    post = blm.fit("y ~ I(x * other.w)", d)
    assert b"confidential" not in pickle.dumps(post)
    with pytest.raises(ValueError, match=NOT_FOR_LATER_ROWS):
        post.predict(d[::-1])


def test_a_file_of_version_2_keeps_the_meaning_that_it_was_fitted_with(d, tmp_path):
    # Its formula is y ~ 0 + cr(x, df=3) + I(w - w.mean()) + exp10(z) + I(a + b) + x:g + w**2
    post = blm.load(SAVED / "v2-formula-code.npz", trust_formula=True)
    terms = "0 + cr(x, df=3) + I(w - w.mean()) + I(z**10) + I(1.0 * (a | b)) + x:g + w"
    expected = formulaic.model_matrix(terms, d).to_numpy() @ post.coef.mean
    for model in [post, reloaded(post, tmp_path)]:
        assert_allclose(model.predict(d[:4]).mean, expected[:4])


def test_a_file_of_version_3_stays_readable(d):
    post = blm.load(SAVED / "v3-formula.npz", trust_formula=True)
    expected = blm.fit("y ~ I((day - day.min()).dt.days) + cr(w, df=3) + exp10(z)", d)
    assert_allclose(post.predict(d[5:9]).mean, expected.predict(d).mean[5:9])
