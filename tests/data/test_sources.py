"""Lazy frames, relations, datasets and readers give what their rows would in memory."""

import pickle

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import blm
from blm._stats import lazy_rows

N = 150


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(lazy_rows, "_MOST_ROWS", 40)


def make_frame(gaps=False):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(N, 3)), columns=["x", "z", "y"])
    frame["w"], frame["k"] = rng.uniform(1, 2, N), rng.integers(1, 4, N)
    frame["g"], frame["h"] = rng.choice(["mid", "top"], N), rng.choice(["p", "q"], N)
    frame.loc[N - 6 :, "g"] = "base"  # the baseline comes last
    if gaps:
        frame.loc[40:79, "x"] = np.nan  # a whole batch
        frame.loc[3, ["x", "y", "g"]] = 50, np.nan, "only in a dropped row"
        frame.loc[90, "g"] = frame.loc[95, "w"] = None
    return frame


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


class Exporter:
    """Has only the stream protocol, and gives the next of its tables each time."""

    def __init__(self, *tables):
        self.tables = list(tables)

    def __arrow_c_stream__(self, requested_schema=None):
        table = self.tables.pop(0) if len(self.tables) > 1 else self.tables[0]
        return table.__arrow_c_stream__(requested_schema)


def reader(frame):
    return arrow(frame).to_reader(7)


TWICE = {
    "polars": lambda frame: pl.from_pandas(frame).lazy(),
    "duckdb": lambda frame: duckdb.connect().from_arrow(arrow(frame)),
    "dataset": lambda frame: ds.dataset(arrow(frame)),
    "scanner": lambda frame: ds.dataset(arrow(frame)).scanner(),
    "protocol": lambda frame: Exporter(pl.from_pandas(frame)),
    "dask": lambda frame: dd.from_pandas(frame, chunksize=40),
}
ALL = TWICE | {"reader": reader}
FORMULAS = [
    "y ~ x*g + C(k) + np.log(w)",
    "center(y) ~ scale(x) + poly(z, 2) + g",
    "y ~ bs(x, df=4) + cr(z, df=3) + I(w - w.mean())",
    "y ~ lag(x) + z.rank() + g.str.upper() + C(h, Sum)",
    "y + z ~ . - g",
    "y ~ x | g",
]


def assert_same(post, expected):
    assert post.names == expected.names
    assert_allclose(post.stats.n, expected.stats.n)
    assert_allclose(post.stats.dropped, expected.stats.dropped)
    assert_allclose(post.coef.mean, expected.coef.mean, rtol=1e-8, atol=1e-11)
    assert_allclose(post.coef.std, expected.coef.std, rtol=1e-8)


@pytest.mark.parametrize("kind", ALL)
def test_named_columns(kind):
    frame = make_frame(gaps=True).drop(columns="g")
    options = {"weights": "w", "counts": "k", "groups": "h", "missing": "drop"}
    post, expected = blm.fit(ALL[kind](frame), "y", **options), blm.fit(frame, "y", **options)
    assert_same(post, expected)
    more = frame.assign(unused="text")
    assert_same(
        post.update(ALL[kind](more), "y", missing="drop"),
        expected.update(more, "y", missing="drop"),
    )


@pytest.mark.parametrize(
    ("kind", "formula"),
    [(kind, f) for kind in ("polars", "duckdb", "dask") for f in FORMULAS]
    + [(kind, FORMULAS[1]) for kind in ("dataset", "scanner", "protocol")],
)
@pytest.mark.parametrize("gaps", [False, True])
def test_formulas(kind, formula, gaps):
    frame = make_frame(gaps)
    options = {"weights": "w", "missing": "drop" if gaps or "lag" in formula else "raise"}
    post = blm.fit(formula, TWICE[kind](frame), **options)
    expected = blm.fit(formula, frame, **options)
    assert_same(post, expected)
    pickle.loads(pickle.dumps(post)).stats + expected.stats  # which needs the same transforms


@pytest.mark.parametrize("kind", ["polars", "dask"])
def test_lags_cross_batches_within_groups(kind):
    frame, options = make_frame(), {"groups": "h", "missing": "drop"}
    post = blm.fit("y ~ lag(x, 2) + C(k)", TWICE[kind](frame), **options)
    expected = blm.fit("y ~ lag(x, 2) + C(k)", frame, **options)
    assert_same(post, expected)
    assert_same(
        post.update(TWICE[kind](frame), missing="drop"), expected.update(frame, missing="drop")
    )


@pytest.mark.parametrize("kind", ["polars", "duckdb", "dask"])
def test_groups_of_several_columns(kind):
    frame, options = make_frame(gaps=True), {"groups": ["h", "k"], "missing": "drop"}
    for formula in ("y ~ z", "y ~ lag(z) + center(x)"):
        post = blm.fit(formula, TWICE[kind](frame), **options)
        expected = blm.fit(formula, frame, **options)
        assert post.stats.groups.tolist() == expected.stats.groups.tolist()
        assert_same(
            post.update(TWICE[kind](frame), missing="drop"), expected.update(frame, missing="drop")
        )
    with pytest.raises(ValueError, match="names the column 'slip'"):
        blm.fit("y ~ z", TWICE[kind](frame), groups=["h", "slip"])


def test_a_block_of_columns():
    frame = make_frame()
    table = pl.DataFrame({"v": frame[["x", "z"]].to_numpy(), "y": frame.y.to_numpy()})
    post, expected = blm.fit(table.lazy(), "y"), blm.fit(table, "y")
    assert_same(post.update(table.lazy(), "y"), expected.update(table, "y"))
    assert_same(blm.fit("y ~ center(v)", table.lazy()), blm.fit("y ~ center(v)", table))


@pytest.mark.parametrize("kind", ["polars", "dask"])
def test_a_formula_may_name_the_callers_values(kind):
    frame, outside, knots = make_frame(), np.cos(np.arange(N)), np.array([0.0])  # noqa: F841
    for formula in ("y ~ outside", "y ~ I(x * outside)", "y ~ bs(x, knots=knots)"):
        assert_same(blm.fit(formula, TWICE[kind](frame)), blm.fit(formula, frame))


def test_smooths_and_varying_effects_take_even_a_reader():
    frame = make_frame()
    for formula in ("y ~ s(x) + h", "y ~ center(x) + (1 | g)"):
        assert_same(blm.fit(formula, reader(frame)), blm.fit(formula, frame))


@pytest.mark.parametrize("ordered", [False, True])
def test_dictionaries_may_differ(ordered):
    frame = make_frame()
    parts = [frame[start : start + 50] for start in (0, 50, 100)]
    table = pa.concat_tables(
        arrow(part).set_column(5, "g", pa.array(pd.Categorical(part.g, part.g.unique(), ordered)))
        for part in parts
    )
    assert_same(blm.fit("y ~ g", Exporter(table)), blm.fit("y ~ g", table))


def test_an_enum_keeps_its_order():
    frame = pl.from_pandas(make_frame()).cast({"g": pl.Enum(["top", "none", "base", "mid"])})
    for source in (frame.lazy(), Exporter(frame)):
        assert_same(blm.fit("y ~ g", source), blm.fit("y ~ g", frame))


def test_a_partitioned_dataset_keeps_its_filter(tmp_path):
    frame = make_frame()
    pq.write_to_dataset(arrow(frame), tmp_path, ["g"], row_group_size=20)
    dataset = ds.dataset(tmp_path, partitioning="hive")
    assert_same(blm.fit("y ~ x + g", dataset), blm.fit("y ~ x + g", frame))
    some = dataset.filter(ds.field("z") > 0)
    assert_same(blm.fit("y ~ x + g", some), blm.fit("y ~ x + g", frame[frame.z > 0]))


def test_only_used_columns_are_computed():
    query = "select range x, sin(range) y, error('read') \"not used\" from range(99)"
    assert blm.fit("y ~ center(x)", duckdb.connect().sql(query)).stats.n == 99


@pytest.mark.parametrize("kind", ["polars", "duckdb", "dask"])
@pytest.mark.parametrize("options", [{}, {"clusters": ["g", "k"]}, {"lags": 3}])
def test_sandwich(kind, options):
    frame, noise = make_frame(), blm.Sandwich(**options)
    post = blm.fit("y ~ center(x) + h", TWICE[kind](frame), noise=noise)
    expected = blm.fit("y ~ center(x) + h", frame, noise=noise)
    assert_allclose(post.coef.scale, expected.coef.scale)


def test_other_verbs_and_arguments_in_memory():
    frame, lazy = make_frame(), TWICE["polars"]
    X, y = frame[["x", "z"]], frame.y.to_numpy()
    assert_same(blm.fit(lazy(X), y, weights=frame.w), blm.fit(X, y, weights=frame.w))
    for wrong in (y[1:], np.r_[y, 1]):
        with pytest.raises(ValueError, match="y must have one value for each row"):
            blm.fit(lazy(X), wrong)
    for verb in (blm.lasso_path, lambda *rows: blm.lasso_cv(*rows, rng=0)):
        assert_allclose(verb(lazy(X), y).coef, verb(X, y).coef, atol=1e-6)
    stats = blm.SufficientStats.from_batches([("y ~ g", lazy(frame)), ("y ~ g", reader(frame))])
    assert_same(blm.fit(stats), blm.fit("y ~ g", pd.concat([frame, frame])))


@pytest.mark.parametrize("kind", ALL)
def test_errors_name_the_row_in_the_whole_source(kind):
    frame = make_frame()
    frame.loc[131, "x"] = np.inf
    for formula in ("y ~ x", "y ~ I(2 * x)"):
        with pytest.raises(ValueError, match="at row 131"):
            blm.fit(formula, ALL[kind](frame))


def test_slips_in_text_are_found_across_batches():
    frame = make_frame()
    frame.loc[N - 1, "g"] = "Top"
    with pytest.raises(ValueError, match="two spellings"):
        blm.fit("y ~ g", TWICE["polars"](frame))
    for formula in ("y ~ x", "y ~ I(x + x)"):
        with pytest.raises(TypeError, match="looks like numbers"):
            blm.fit(formula, TWICE["duckdb"](frame.astype({"x": str})))


def test_a_reader_is_refused_before_it_is_consumed():
    frame = make_frame()
    once = reader(frame)
    for formula, noise in [("y ~ g", None), ("y ~ center(x)", None), ("y ~ x", blm.Sandwich())]:
        with pytest.raises(ValueError, match="read only once"):
            blm.fit(formula, once, noise=noise)
    with pytest.raises(ValueError, match="absent"):
        blm.fit(once, "absent")
    formula = "y ~ np.log(w) + C(h, levels=['q', 'p'])"
    assert_same(blm.fit(formula, once), blm.fit(formula, frame))


def test_an_exporter_that_was_left_half_read_must_start_afresh():
    frame = make_frame(gaps=True)
    hidden, whole = Exporter(reader(frame)), Exporter(pa.Table.from_batches(reader(frame)))
    for source in hidden, whole:
        with pytest.raises(ValueError, match="missing value"):
            blm.fit("y ~ z", source)
    with pytest.raises(ValueError, match="consumed"):
        blm.fit("y ~ z", hidden, missing="drop")
    assert blm.fit("y ~ z", whole, missing="drop").n == N - 1


def test_a_consumed_reader_never_passes_for_a_short_one():
    frame = make_frame(gaps=True)
    drained, failed = reader(frame), reader(frame)
    drained.read_all()
    with pytest.raises(ValueError, match="missing value"):
        blm.fit("y ~ z", failed)
    for source in (drained, failed):
        with pytest.raises(ValueError, match="consumed"):
            blm.SufficientStats.from_data("y ~ z", source, missing="drop")
    for hidden in (Exporter, ds.Scanner.from_batches):
        with pytest.raises(ValueError, match="consumed"):
            blm.fit("y ~ h", hidden(reader(make_frame())))


def test_a_source_that_changes_is_refused_where_that_matters():
    frame = make_frame()
    first, reverse = arrow(frame), arrow(frame[::-1])
    formula = "y ~ center(x) + g"
    assert_same(blm.fit(formula, Exporter(first, reverse)), blm.fit(formula, frame))
    for second, formula, noise in [
        (reverse, "y ~ lag(x)", None),
        (reverse, "y ~ x", blm.Sandwich(lags=2)),
        (first[1:], "y ~ g", None),
        (arrow(frame.assign(x=-frame.x)), "y ~ center(x)", None),
        (arrow(frame.assign(y=frame.y.to_numpy()[::-1])), "y ~ x", blm.Sandwich()),
    ]:
        with pytest.raises(ValueError, match="was read twice"):
            blm.fit(formula, Exporter(first, second), noise=noise, missing="drop")


def test_an_interrupt_stops_the_read_and_frees_the_connection(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    connection = duckdb.connect()
    monkeypatch.setattr(blm.SufficientStats, "__add__", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        blm.fit("y ~ x", connection.sql("select range x, sin(range) y from range(1000000000000)"))
    assert caught.traceback  # which keeps the frames of the read alive
    assert connection.sql("select 1").fetchall() == [(1,)]


@pytest.mark.parametrize("kind", ["polars", "duckdb", "dataset", "reader"])
def test_row_verbs_say_what_to_do(kind):
    frame = make_frame()
    post = blm.fit("y ~ x + g", frame)
    for verb in (post.predict, post.loo, post.diagnose, lambda rows: post.means(rows, "g")):
        with pytest.raises(TypeError, match="Load them first"):
            verb(ALL[kind](frame))


@pytest.mark.parametrize("kind", ["polars", "duckdb", "dataset"])
def test_no_rows(kind):
    assert blm.SufficientStats.from_data("y ~ x", TWICE[kind](make_frame()[:0])).n == 0


@pytest.mark.parametrize("twin", ["São ", "Sa\u0303o"])
@pytest.mark.parametrize("keys", ["h", ["k", "h"]])
def test_groups_that_print_alike_bring_a_warning(twin, keys):
    frame = make_frame().replace({"p": "São", "q": twin})
    for verb, rows in (blm.fit, frame), (blm.fit, TWICE["polars"](frame)), (blm.rolling, frame):
        with pytest.warns(UserWarning, match="two spellings"):
            verb("y ~ x", rows, groups=keys)
