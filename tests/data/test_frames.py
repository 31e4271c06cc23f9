"""Frames in every verb, checked against least squares in NumPy and against the same arrays."""

import datetime
import itertools
import pickle
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blm
from blm._data import slabs
from blm._data.frames import as_frame
from blm._data.schema import Schema

N = 60
LIBRARIES = {
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "record batch": pa.record_batch,
    "chunked": lambda columns: pa.Table.from_batches(pa.table(columns).to_batches(7)),
    "narwhals": lambda columns: nw.from_native(pl.DataFrame(columns)),
}


@pytest.fixture(params=LIBRARIES)
def make(request):
    return lambda columns: LIBRARIES[request.param](
        {name: list(v) if isinstance(v, list) else v.tolist() for name, v in columns.items()}
    )


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    a, b, noise, z = rng.standard_normal((4, N))
    return {
        "a": a,
        "b": b,
        "y": 1 + 2 * a - b + noise,
        "z": z,
        "w": rng.uniform(0.5, 2, N),
        "c": rng.integers(1, 4, N),
        "g": rng.permutation(np.repeat(["v", "u", "a"], N // 3)),
    }


def pick(table, names):
    return {name: table[name] for name in names}


def matrix(table, names="ab"):
    return np.column_stack([np.array(table[name], float) for name in names])


def ols(X, y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), y)[0]


def test_columns_are_matched_by_name_not_position(make, table):
    post = blm.fit(make(pick(table, "ab")), 10 * table["a"] + table["b"])
    assert post.names == ["Intercept", "a", "b"]
    new = make({"note": ["text"], "b": [1], "a": [7]})
    assert_allclose(post.predict(new).mean, [71])
    assert_allclose(post.stream().predict(new).mean, [71])
    with pytest.raises(ValueError, match=r"lacks the model's columns \['a'\]"):
        post.predict(make({"b": [1.0], "A": [7.0]}))


def test_arguments_may_name_columns(make, table):
    post = blm.fit(make(pick(table, "waycb")), "y", weights="w", counts="c")
    root = np.sqrt(table["w"] * table["c"])
    design = np.column_stack([np.ones(N), matrix(table)]) * root[:, None]
    assert post.names == ["Intercept", "a", "b"]
    assert_allclose(post.coef.mean, np.linalg.lstsq(design, table["y"] * root)[0])
    expected = post.predict(matrix(table), weights=table["w"]).std
    assert_allclose(post.predict(make(table), weights="w").std, expected)
    with pytest.raises(ValueError, match="weights names the column 'v', which X lacks"):
        blm.fit(make(table), "y", weights="v")


def test_every_verb_takes_frames(make, table):
    X, y, frame = matrix(table), table["y"], make(pick(table, "aby"))
    shuffled, expected = make(pick(table, "gbya")), ols(X, y)
    stats = blm.SufficientStats.from_batches([(frame, "y"), (make(pick(table, "ba")), y)])
    assert_allclose(blm.fit(stats).coef.mean, expected)
    assert_allclose(blm.fit(frame, "y").update(shuffled, "y").coef.mean, expected)

    stream, bank = blm.Stream(["a", "b"]), blm.StreamBank(1, ["a", "b"])
    assert_allclose(stream.run(shuffled, "y").mean, blm.Stream(2).run(X, y).mean)
    stream.update(shuffled, y)
    stream.remove(frame, "y")
    bank.update(0, shuffled, "y")
    assert_allclose(stream.posterior.coef.mean, expected)
    assert_allclose(bank.predict(shuffled).mean[:, 0], expected[0] + X @ expected[1:])
    assert_allclose(blm.rolling(frame, "y", window=20).coef.mean[-1], ols(X[-20:], y[-20:]))

    prior = blm.Laplace(3.0, noise_var=1.0)
    estimate = blm.map_estimate(frame, "y", prior)
    assert estimate.names == ["Intercept", "a", "b"]
    assert_allclose(estimate.coef, blm.map_estimate(X, y, prior).coef)


def test_unnamed_sides_go_by_position(make, table):
    X, y, frame = matrix(table), table["y"], make(pick(table, "ab"))
    on_arrays, on_frame = blm.fit(X, y), blm.fit(frame, y)
    assert_allclose(on_arrays.predict(frame).mean, on_frame.predict(X).mean)
    assert on_arrays.update(frame, y).names == ["Intercept", "x0", "x1"]
    assert on_frame.update(X, y).names == ["Intercept", "a", "b"]
    with pytest.raises(ValueError, match="by position; got a frame of 3"):
        on_arrays.predict(make(pick(table, "abz")))


@pytest.mark.parametrize("kind", [float, int, bool, Decimal])
def test_nulls_are_missing_in_each_type(make, table, kind):
    values = [kind(int(v)) for v in table["c"] - 1]
    table["b"] = [*values[:5], None, *values[6:]]
    frame, kept = make(pick(table, "aby")), np.arange(N) != 5
    with pytest.raises(ValueError, match=r"missing value \(NaN\) at row 5, column 'b'"):
        blm.fit(frame, "y")
    post = blm.fit(frame, "y", missing="drop")
    expected = ols(matrix(table)[kept], table["y"][kept])
    assert_allclose(post.coef.mean, expected)
    assert_array_equal(np.isnan(post.predict(frame).mean), ~kept)
    assert blm.fit(make(pick(table, "ab")), "b", missing="drop").n == N - 1

    table["b"] = values
    post = blm.fit(make(pick(table, "aby")), "y")
    assert_allclose(post.coef.mean, ols(matrix(table), table["y"]))


def test_a_column_of_nulls_alone_is_missing(make, table):
    post = blm.fit(make(pick(table, "aby")), "y")
    assert np.isnan(post.predict(make({"a": [1.0], "b": [None]})).mean).all()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("1.5", "(text|a str at row 0); encode it"),
        (datetime.datetime(2020, 1, 1), "dates or times.*convert it"),
        (datetime.timedelta(1), "dates or times.*convert it"),
    ],
)
def test_other_columns_are_refused_with_a_remedy(make, table, value, message):
    with pytest.raises(TypeError, match=f"column 'b' of X must hold real numbers; got {message}"):
        blm.fit(make({"a": table["a"], "b": [value] * N}), table["y"])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("column", ["g", "c"])
def test_categories_are_labels_but_not_regressors(table, convert, column):
    frame = pd.DataFrame(pick(table, ["a", "y", column]))
    labels = np.unique(table[column])
    frame[column] = pd.Categorical(frame[column], [*labels[::-1], labels[0] * 9])
    if not (convert is pl.from_pandas and column == "c"):  # Polars makes these plain integers
        with pytest.raises(TypeError, match="got categorical values; encode it"):
            blm.fit(convert(frame), "y")
    post = blm.fit(convert(frame), "y", groups=column)
    assert_array_equal(post.groups, labels)
    rows = table[column] == labels[1]
    assert_allclose(post.coef.mean[1], ols(table["a"][rows], table["y"][rows]))


def test_duplicate_lazy_and_intercept_columns(table):
    X, y = matrix(table), table["y"]
    for frame in [
        pd.DataFrame(X, columns=["a", "a"]),
        pd.DataFrame(X, columns=[1, "1"]),
        pa.table(list(X.T), names=["a", "a"]),
    ]:
        with pytest.raises(ValueError, match="rename the duplicates"):
            blm.fit(frame, y)
    with pytest.raises(TypeError, match=r"not in memory.*collect\(\)"):
        blm.rolling(pl.LazyFrame(pick(table, "ab")), y, window=9)

    frame = pd.DataFrame({"Intercept": 1.0, "a": table["a"]})
    for verb in (blm.fit, blm.rolling, lambda X, y: blm.Stream(list(X))):
        with pytest.raises(ValueError, match=r"called 'Intercept'.*intercept=False"):
            verb(frame, y)
    post = blm.fit(frame, y, intercept=False)
    assert post.names == ["Intercept", "a"]
    assert_allclose(post.coef.mean, ols(table["a"], y))


@pytest.mark.parametrize("labels", [[0, 1], [2021, 2020], [("x", 1), ("x", 2)]])
def test_labels_that_are_not_text_are_matched_as_text(table, labels):
    frame = pd.DataFrame(matrix(table), columns=pd.Index(labels))
    post = blm.fit(frame, table["y"])
    assert post.names[1:] == list(map(str, labels))
    expected = post.predict(matrix(table)).mean
    assert_allclose(post.predict(frame.iloc[:, ::-1]).mean, expected)
    assert_allclose(post.predict(frame.iloc[3, ::-1]).mean, expected[3])


@pytest.mark.parametrize("name", ["y", "weights", "counts", "groups"])
def test_indexes_must_agree(table, name):
    frame = pd.DataFrame(table)
    arguments = {"y": frame.y, "weights": frame.w, "counts": frame.c, "groups": frame.g}
    post = blm.fit(frame[["a", "b"]], **arguments)
    arguments[name] = arguments[name][::-1]
    for verb in (blm.fit, post.update):
        with pytest.raises(ValueError, match=f"indexes of X and {name} differ.*to_numpy"):
            verb(frame[["a", "b"]], **arguments)
    if name != "counts":
        with pytest.raises(ValueError, match="indexes of"):
            blm.rolling(matrix(table), **pick(arguments, ["y", "weights", "groups"]))
    if name in ("weights", "groups"):
        with pytest.raises(ValueError, match="indexes of"):
            post.predict(frame, **pick(arguments, ["weights", "groups"]))


def test_a_series_is_a_row_by_name_or_a_column(table):
    frame = pd.DataFrame(table)
    post, row = blm.fit(frame[["b", "a"]], frame.y), frame.iloc[4]
    assert np.ndim(post.predict(row).mean) == 0
    assert_allclose(post.predict(row).mean, post.predict(frame).mean[4])
    assert_allclose(post.predict(pd.Series([1.0, 2.0])).mean, post.predict([1.0, 2.0]).mean)
    assert_allclose(post.update(row, "y").coef.mean, post.update(frame[4:5], "y").coef.mean)
    assert np.isnan(post.predict(pd.Series({"a": 1, "b": pd.NA})).mean)
    with pytest.raises(ValueError, match=r"lacks the model's columns \['b'\]"):
        post.predict(row.drop("b"))

    for series in (frame.a, pl.Series("a", table["a"])):
        single = blm.fit(series, frame.y)
        assert single.names == ["Intercept", "a"]
        assert_allclose(single.predict(row).mean, single.predict(series).mean[4])


def test_groups_by_name(make, table, tmp_path):
    frame = make(pick(table, "agby"))
    blm.save(blm.fit(frame, "y", groups="g"), tmp_path / "model")
    post = blm.load(tmp_path / "model")
    assert post.names == ["Intercept", "a", "b"]
    assert post.groups.tolist() == ["a", "u", "v"]
    X, y, predicted = matrix(table), table["y"], post.predict(frame).mean
    for label in post.groups:
        rows = table["g"] == label
        coef = ols(X[rows], y[rows])
        assert_allclose(predicted[rows], coef[0] + X[rows] @ coef[1:])
        # "a" is also a column, but it is a label here.
        assert_allclose(post.predict(frame, groups=str(label)).mean, coef[0] + X @ coef[1:])
    updated = post.update(frame, "y")
    assert_array_equal(updated.n, [40, 40, 40])
    assert_allclose(updated.predict(frame).mean, predicted)
    assert_allclose(post.predict(make(table | {"h": table["g"]}), groups="h").mean, predicted)
    assert_allclose(post.predict(pd.DataFrame(table).iloc[2]).mean, predicted[2])
    with pytest.raises(ValueError, match="or the column 'g' in X"):
        post.predict(make(pick(table, "ab")))


@pytest.mark.parametrize("labels", [["q", "p"], [7, 3], [True, False]])
def test_null_labels(make, table, labels):
    frame = make(pick(table, "ay") | {"g": [*labels, None] * (N // 3)})
    with pytest.raises(ValueError, match="missing label at row 2"):
        blm.fit(frame, "y", groups="g")
    post = blm.fit(frame, "y", groups="g", missing="drop")
    assert post.groups.tolist() == labels[::-1]
    assert_allclose(post.coef.mean[1], ols(table["a"][::3], table["y"][::3]))


def test_responses_keep_their_names(make, table, tmp_path):
    X = make(pick(table, "ab"))
    blm.save(blm.fit(X, make(pick(table, "zy"))), tmp_path / "model")
    post, expected = blm.load(tmp_path / "model"), ols(matrix(table), matrix(table, "zy")).T
    assert_allclose(post.to_pandas().loc["y", "mean"], expected[1])
    assert post[::-1].to_pandas().index[0] == ("y", "Intercept")
    assert post.predict(X).mean.shape == (N, 2)
    assert_allclose(post.update(X, make(pick(table, "yz"))).coef.mean, expected)
    assert_allclose(post.update(make(table), ["y", "z"]).coef.mean, expected)
    assert_allclose(post.update(X, matrix(table, "zy")).coef.mean, expected)
    assert_allclose(blm.fit(make(pick(table, "yabz")), ["z", "y"]).coef.mean, expected)
    with pytest.raises(ValueError, match=r"only one has \['w', 'z'\]"):
        post.update(X, make(pick(table, "yw")))


@pytest.mark.parametrize(
    ("given", "rank"), [("cov", 3), ("precision", 3), ("cov", 2), ("precision", 2)]
)
def test_labelled_priors_are_matched_by_name(table, given, rank, tmp_path):
    root = np.random.default_rng(1).standard_normal((3, rank))
    scale, mean, names = root @ root.T, np.array([1.0, 2.0, 3.0]), ["a", "b", "z"]
    plain = blm.Gaussian(mean=mean, noise_var=9.0, **{given: scale})
    expected = blm.fit(matrix(table, names), table["y"], plain)

    labelled = pd.DataFrame(scale, names, names).loc[["z", "a", "b"], ["b", "a", "z"]]
    prior = blm.Gaussian(mean=pd.Series(mean, names)[::-1], noise_var=9.0, **{given: labelled})
    assert pickle.loads(pickle.dumps(prior)) == prior
    frame = pd.DataFrame(table)
    blm.save(blm.fit(frame[names], frame.y, prior), tmp_path / "model")
    assert_allclose(blm.load(tmp_path / "model").coef.mean, expected.coef.mean)
    assert_allclose(blm.load(tmp_path / "model").coef.cov, expected.coef.cov)
    with pytest.raises(ValueError, match=r"names \['z'\], but the prior covers"):
        blm.fit(frame[["a", "b", "w"]], frame.y, prior)
    with pytest.raises(ValueError, match="same names for its rows and its columns"):
        blm.Gaussian(cov=labelled.rename(index={"z": "w"}), noise_var=1.0)


def test_rolling_keeps_the_index(table):
    frame = pd.DataFrame(table, pd.date_range("2020", periods=N, name="day"))
    result = blm.rolling(frame[["a", "g", "y"]], "y", groups="g", window=10)
    means, rows = result.to_pandas(), frame[frame.g == "u"][-10:]
    assert means.index.equals(frame.index)
    assert list(means) == ["Intercept", "a"]
    assert_allclose(means.loc[rows.index[-1]], ols(rows.a, rows.y))
    assert_array_equal(result.to_pandas("upper", 0.5), result.coef.interval(0.5)[1])
    both = blm.rolling(table["a"], frame[["y", "z"]]).to_pandas()
    assert_allclose(both["z"].loc[frame.index[-1]], ols(frame.a, frame.z))
    with pytest.raises(ValueError, match="statistic must be"):
        result.to_pandas("median")


def test_plain_columns_are_read_in_place():
    X = np.random.default_rng(0).standard_normal((20_000, 30))
    frame = pd.DataFrame(X, copy=False)
    (block,) = Schema.read_first(frame, X[:, 0]).X
    assert np.shares_memory(block, X)
    frame["more"] = 1
    *parts, _ = Schema.read_first(frame, X[:, 0]).X
    assert {np.shares_memory(part, X) for part in parts} == {True}
    for frame in (pl.DataFrame(X), pl.DataFrame(X).to_arrow()):
        assert np.shares_memory(
            Schema.read_first(frame, X[:, 0]).X[3], np.asarray(frame["column_3"])
        )


@pytest.mark.parametrize("dtype", ["float32", "bool", "Float64"])
def test_a_replaced_column_does_not_have_the_others_copied(dtype):
    X = np.random.default_rng(0).standard_normal((20_000, 30))
    frame, y = pd.DataFrame(X), X[:, 0].copy()
    frame[7] = frame[7].astype(dtype)
    tracemalloc.start()
    Schema.read_first(frame, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_converted_columns_are_not_copied_whole(monkeypatch):
    monkeypatch.setattr(slabs, "_SLAB_VALUES", 0)
    monkeypatch.setattr(slabs, "_LEAST_ROWS", 2000)
    X = np.random.default_rng(0).standard_normal((40_000, 10))
    frame = pd.DataFrame(X).astype("Float64")
    frame.iloc[::100] = pd.NA
    y = X[:, 0].copy()
    tracemalloc.start()
    blm.fit(frame, y, missing="drop")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("library", ["arrow", "polars"])
def test_long_chunks_are_read_in_place(rng, library):
    X, ends = rng.standard_normal((70_000, 20)), [0, 30_000, 30_000, 30_001, 70_000]
    y = X.sum(axis=1) + rng.standard_normal(len(X))
    chunks = [pl.DataFrame(X[start:stop]) for start, stop in itertools.pairwise(ends)]
    frame = pl.concat(chunks, rechunk=False)
    if library == "arrow":
        frame = pa.concat_tables([chunk.to_arrow() for chunk in chunks])
    first = next(slabs.slabs(as_frame(frame, "X"), y, None, None, "raise", None))
    chunk = frame[1].chunk(0) if library == "arrow" else frame.to_series(1).get_chunks()[0]
    assert np.shares_memory(first.X[1], chunk.to_numpy())
    assert_allclose(blm.fit(frame, y).coef.mean, ols(X, y), atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"groups": "g"}, {"weights": "w", "counts": "c"}])
def test_slabs_give_the_same_fit(make, table, monkeypatch, options):
    table["b"] = [*table["b"][:47].tolist(), None, *table["b"][48:].tolist()]
    frame = make(pick(table, ["a", "b", "y", *options.values()]))
    whole = blm.fit(frame, "y", missing="drop", **options)
    monkeypatch.setattr(slabs, "_SLAB_VALUES", 0)
    monkeypatch.setattr(slabs, "_LEAST_ROWS", 11)
    parts = blm.fit(frame, "y", missing="drop", **options)
    assert_allclose(parts.predict(frame).std, whole.predict(frame).std)
    assert_allclose(parts.coef.mean, whole.coef.mean)
    assert_array_equal(parts.stats.dropped, whole.stats.dropped)
    with pytest.raises(ValueError, match="row 47, column 'b'"):
        blm.fit(frame, "y", **options)


def test_frames_with_no_rows_or_no_columns(make, table):
    frame = make(pick(table, "abyg"))
    post = blm.fit(frame, "y", groups="g")
    assert post.predict(frame[:0]).mean.shape == (0,)
    assert_array_equal(post.update(frame[:0], "y").n, post.n)
    mean_only = blm.fit(make(pick(table, "y")), "y")
    assert_allclose(mean_only.predict(frame).mean, np.full(N, table["y"].mean()))


def test_more_columns_than_rows(make, table):
    table = {name: table[name][:3] for name in "abzwcy"}
    post = blm.fit(make(table), "y", blm.Ridge(2.0))
    expected = blm.fit(matrix(table, "abzwc"), table["y"], blm.Ridge(2.0))
    assert post.names[1:] == list("abzwc")
    new = make(pick(table, "cwzba"))
    assert_allclose(post.predict(new).std, expected.predict(matrix(table, "abzwc")).std)
    assert_allclose(post.update(new, table["y"]).n, 6)


def test_arrays_load_no_frame_library():
    code = (
        "import sys, blm; blm.fit([1, 2, 4, 3], [1, 3, 2, 5], groups=[0] * 4);"
        "assert not {'narwhals', 'pandas', 'polars', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


def test_contrasts_are_matched_by_name(rng):
    post = blm.fit(pd.DataFrame(rng.normal(size=(20, 3)), columns=list("abc")), rng.normal(size=20))
    L = np.array([[0, 1, 0, -1], [2, 0, 0, 3.0]])
    named = {"c": L[:, 3], "Intercept": L[:, 0], "a": L[:, 1]}
    for given in [named, pd.DataFrame(named), pl.DataFrame(named), pd.DataFrame(L)]:
        assert_allclose(post.contrast(given).mean, L @ post.coef.mean)
    for given in [{"c": -1, "a": 1}, pd.Series({"c": -1, "a": 1}), pd.Series(L[0])]:
        assert_allclose(post.contrast(given).mean, L[0] @ post.coef.mean, strict=True)
    with pytest.raises(ValueError, match=r"L names \['d'\]"):
        post.contrast(pd.DataFrame(L, columns=list("abcd")))


def test_moments_of_a_frame_keep_its_names(table):
    frame = pd.DataFrame(pick(table, "aby"))
    post = blm.fit(blm.SufficientStats.from_moments(N, frame.mean(), frame.cov()))
    assert_allclose(post.predict(frame[["b", "a"]]).mean, blm.fit(frame, "y").predict(frame).mean)
    with pytest.raises(ValueError, match="same labels in the same order"):
        blm.SufficientStats.from_moments(N, frame.mean()[::-1], frame.cov())


@pytest.mark.parametrize("n", [N, 4000])
@pytest.mark.parametrize(
    "hold",
    [
        lambda codes: pd.Series(codes.astype(str)),
        lambda codes: pd.Series(codes, dtype=pd.CategoricalDtype([9, 2, 1, 0])),
        lambda codes: pl.Series(codes.astype(str)).cast(pl.Categorical),
        lambda codes: pl.Series(codes).cast(pl.Int128),
        lambda codes: pa.array(codes.astype(str).tolist(), pa.string_view()),
        lambda codes: pa.array(codes).dictionary_encode(),
    ],
)
def test_short_and_long_columns_of_labels(rng, hold, n):
    (x, y), codes = rng.standard_normal((2, n)), rng.permutation(n) % 3
    expected = [ols(x[codes == code], y[codes == code]) for code in range(3)]
    assert_allclose(blm.fit(x, y, groups=hold(codes)).coef.mean, expected)


@pytest.mark.parametrize("n", [N, 4000])
@pytest.mark.parametrize("least", [1, 2**60])
def test_integer_categories_stay_integers_beside_a_null(rng, least, n):
    levels = [least, least + 1, least + 2]
    frame = pd.DataFrame(rng.standard_normal((n, 2)), columns=["x", "y"])
    frame["g"] = pd.Categorical.from_codes(np.arange(n) % 4 - 1, levels)
    assert blm.fit(frame, "y", groups="g", missing="drop").groups.tolist() == levels
    post = blm.fit("y ~ x + g", frame, missing="drop")
    assert post.names[2:] == [f"g[T.{level}]" for level in levels[1:]]
    assert_allclose(post.predict(frame[:4]).mean[1:], post.predict(frame[1:4]).mean)


@pytest.mark.parametrize("n", [N, 3000, 6000])
@pytest.mark.parametrize("dtype", ["float64", "uint64", "bool", "Int8", "float32[pyarrow]"])
def test_short_and_long_pandas_frames(rng, dtype, n):
    """Their length decides whether they are copied at once or read by column."""
    X, y = rng.integers(0, 2, (n, 3)), rng.standard_normal(n)
    frame = pd.DataFrame(X, columns=list("abc")).astype({"a": float, "b": dtype, "c": dtype})
    post = blm.fit(frame, y)
    assert_allclose(post.coef.mean, ols(X, y))
    assert_allclose(post.predict(frame[["c", "a", "b"]].assign(d=1.0)).mean, post.predict(X).mean)
    for categories in (frame.astype({"c": "category"}), frame[["c"]].astype("category")):
        with pytest.raises(TypeError, match="categorical"):
            blm.fit(categories, y)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
@pytest.mark.parametrize("kind", ["float64", "int64", "bool"])
def test_small_frames_keep_their_nulls_and_the_order_of_the_model(library, kind):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 2, (40, 3)).astype(float), rng.normal(size=40)
    post = blm.fit(pd.DataFrame(X, columns=["a", "b", "c"]), y)
    columns = {name: X[:, j].astype(kind).tolist() for j, name in [(2, "c"), (0, "a"), (1, "b")]}
    columns["a"][7], X[7, 0] = None, np.nan
    table = pa.table(columns)
    table = pa.concat_tables([table[3:10], table[10:]])
    frame = table if library == "pyarrow" else pl.from_arrow(table, rechunk=False)
    np.testing.assert_allclose(post.predict(frame).mean, post.predict(X[3:]).mean, rtol=1e-12)
