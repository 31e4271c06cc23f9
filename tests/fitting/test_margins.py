"""`means` and `effect`, against averages of the predictions at every row."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy
from numpy.testing import assert_allclose

import blm


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 90
    frame = pd.DataFrame({"x": rng.uniform(0.5, 4, n), "z": rng.normal(size=n)})
    frame["g"], frame["flag"] = rng.choice(list("cab"), n), rng.random(n) < 0.4
    frame["unit"], frame["year"] = rng.integers(8, size=n), rng.integers(4, size=n)
    frame["y"] = np.sin(frame.x) + frame.z * (frame.g == "b") + frame.unit / 4 + rng.normal(size=n)
    return frame


def check(found, post, frames, weights):
    """Compare with some weighted sums of the mean predictions over each of the frames."""
    line = post.predict(pd.concat(frames, ignore_index=True), noise=False)
    L = np.kron(weights, np.full(len(frames[0]), 1 / len(frames[0])))
    cov = L @ line.cov @ L.T
    assert_allclose(found.mean, L @ line.mean, rtol=1e-6, atol=1e-9)
    assert_allclose(found.cov, cov, rtol=1e-5, atol=1e-9)
    assert_allclose(found.var, np.diag(np.atleast_2d(cov)), rtol=1e-5)


FITS = {
    "flat": lambda d: blm.fit("y ~ g * (x + z) + I(x**2):flag + np.log(x) + C(unit)", d),
    "tuned": lambda d: blm.fit("y ~ g * x + z * flag + C(unit)", d, blm.Ridge()),
    "sampled": lambda d: blm.sample("y ~ g * x + flag + C(unit)", d, blm.BayesianLasso(), rng=0),
    "averaged": lambda d: blm.average_models("y ~ g * x + z + flag + C(unit)", d),
    "varying": lambda d: blm.fit("y ~ g * flag + s(x) + (1 + x | unit)", d),
    "crossed": lambda d: blm.fit("y ~ g * x + flag + (1 | unit) + (1 | year)", d),
    "nested": lambda d: blm.fit("y ~ x + flag + (1 | unit/g)", d),
    "absorbed": lambda d: blm.fit("y ~ g * x + flag | unit + year", d),
    "absorbed, tuned": lambda d: blm.fit("y ~ g * x + flag | unit", d, blm.Ridge()),
}


@pytest.mark.parametrize("kind", FITS)
def test_they_are_averages_of_predictions(frame, kind):
    post, rows = FITS[kind](frame), frame[:25]
    for name, levels in [("g", "abc"), ("unit", range(8)), ("flag", [False, True])]:
        frames, each = [rows.assign(**{name: level}) for level in levels], np.eye(len(levels))
        means = post.means(rows, name)
        assert list(means.axes[0].labels) == list(levels)
        check(means, post, frames, each)
        check(post.effect(rows, name), post, frames, each[1:] - each[0])
    frames = [rows.assign(x=rows.x + step) for step in (-2e-4, 2e-4)]
    check(post.effect(rows, "x"), post, frames, np.array([-2500, 2500]))
    means = post.means(rows, "x", at=[3, 1])
    check(means, post, [rows.assign(x=3.0), rows.assign(x=1.0)], np.eye(2))
    assert_allclose(means.sample(4000, rng=0).std(axis=0), means.std, rtol=0.08)
    assert_allclose(pickle.loads(pickle.dumps(means)).interval(), means.interval(), rtol=1e-6)


def test_unseen_levels_vary_or_raise(frame):
    rows = frame[:20].assign(unit=frame.unit[:20] + 5)
    post = FITS["varying"](frame)
    check(post.means(rows, "g"), post, [rows.assign(g=g) for g in "abc"], np.eye(3))
    with pytest.raises(ValueError, match="was not in the fit"):
        FITS["absorbed"](frame).means(rows, "g")


@pytest.mark.parametrize(
    ("term", "x", "slope"),
    [
        ("np.log(x)", np.geomspace(1e-5, 1e4, 40), lambda x: 1 / x),
        ("np.exp(x)", np.linspace(-9, 9, 41), np.exp),
        ("I(x**3)", np.arange(-20.0, 21), lambda x: 3 * x**2),
        ("I((x - 1e9)**2)", 1e9 + np.arange(40), lambda x: 2 * (x - 1e9)),
        ("np.maximum(x - 5, 0)", np.arange(40), lambda x: np.heaviside(x - 5, 0.5)),
        ("I(x + (x > 5))", np.arange(40), np.ones_like),
    ],
)
def test_a_slope_has_many_digits(term, x, slope):
    rows = {"x": x, "y": np.sqrt(np.arange(len(x)))}
    post = blm.fit(f"y ~ {term}", rows)
    assert_allclose(post.effect(rows, "x").mean, post.coef.mean[1] * slope(x).mean(), rtol=1e-9)


def test_a_slope_reaches_the_ends_of_a_spline(frame):
    spline, cubic = blm.fit("y ~ bs(x, df=3)", frame), blm.fit("y ~ x + I(x**2) + I(x**3)", frame)
    for rows in (frame, {"x": frame.x.max()}):
        x = np.atleast_1d(rows["x"])
        expected = cubic.contrast([0, 1, 2 * x.mean(), 3 * (x**2).mean()])
        assert_allclose(spline.effect(rows, "x").interval(), expected.interval(), rtol=1e-8)
    with pytest.raises(ValueError, match="no finite slope"):
        blm.fit("y ~ np.sqrt(x)", frame).effect({"x": [0.0, 1.0]}, "x")


def test_the_baseline_is_the_formulas(frame):
    post = blm.fit("y ~ C(g, contr.treatment('b')) + x", frame)
    effect = post.effect(frame, "g")
    assert list(effect.axes[0].labels) == ["a", "c"]
    assert_allclose(effect.mean, post.coef.mean[1:3])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("has_formula", [True, False])
def test_gaps_are_left_out_and_counts_repeat_rows(frame, convert, has_formula):
    rows = frame.assign(z=frame.z.where(frame.index > 9), k=frame.year)
    if has_formula:
        post = blm.fit("y ~ flag * z + x + g", rows, counts="k", missing="drop")
    else:
        post = blm.fit(rows[["flag", "z", "x", "y", "k"]], "y", counts="k", missing="drop")
    repeated = frame.loc[frame.index[10:].repeat(frame.year[10:])]
    frames = [repeated.assign(flag=flag, x=x) for flag in (False, True) for x in (1.0, 2.0)]
    means = post.means(convert(rows), ["flag", "x"], at={"x": [1, 2]})
    assert list(means.axes[0].labels) == [(False, 1), (False, 2), (True, 1), (True, 2)]
    check(means, post, frames, np.eye(4))
    check(post.effect(convert(rows), "flag"), post, frames, np.array([[-1, 0, 1, 0]]))
    assert_allclose(post.effect(convert(rows), "x").mean, post.coef.mean[post.names.index("x")])


def test_each_model_of_a_batch_is_averaged_over_all_the_rows(frame):
    for post in blm.fit("y + z ~ flag * x", frame), blm.fit("y ~ flag * x", frame, groups="g"):
        assert_allclose(post.means(frame, "flag").cov[1], post[1].means(frame, "flag").cov)
        assert_allclose(post.effect(frame, "x").std[1], post[1].effect(frame, "x").std)
    pooled = blm.fit("y ~ x", frame, blm.Pooled(), groups="unit")
    assert_allclose(pooled.effect(frame, "x").std, pooled.coef.std[:, 1])


def test_wide_sparse_rows_go_by_position():
    X = scipy.sparse.random_array((20, 300), density=0.1, format="csr", rng=0)
    post, row = blm.fit(X, y := np.sin(np.arange(20)), blm.Ridge(30)), X.mean(axis=0)
    row[1] = 2
    expected = post.predict(row, noise=False).interval()
    assert_allclose(post.means(X, "x1", at=2)[0].interval(), expected)
    left = np.mean((y - post.predict(X).mean) ** 2)
    assert f"R²: {1 - left / y.var():.4f}" in str(post.summary())


def test_a_lag_moves_with_its_column(frame):
    post = blm.fit("y ~ x + lag(x)", frame, missing="drop")
    assert_allclose(post.effect(frame, "x").mean, post.coef.mean[1:].sum())


def test_memory_does_not_grow_as_rows_times_levels():
    rng, n = np.random.default_rng(0), 60_000
    rows = pd.DataFrame({"g": np.arange(n) % 200, "x": rng.normal(size=n), "y": rng.normal(size=n)})
    post = blm.fit("y ~ C(g) + x", rows[:1000])
    tracemalloc.start()
    means = post.means(rows, "g")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * 200 * 8 / 2
    assert_allclose(means.mean, post.predict({"g": range(200), "x": rows.x.mean()}).mean)


def test_mistakes_are_named(frame):
    post = blm.fit("y ~ np.log(x) + g", frame)
    for call, message in [
        (lambda: post.means(frame, "z"), "does not predict from a column 'z'"),
        (lambda: post.means(frame, "x", at=[1, -1]), "no finite value at"),
        (lambda: post.means(frame[:0], "g"), "no row to average"),
        (lambda: post.means(frame[["g"]], "g"), "lacks the model's columns"),
        (lambda: post.means(frame, "g", at=["d"]), "unseen level"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
