"""The labels of groups: every type that users hold them in, missing ones, and their codes."""

import dataclasses
import datetime
import decimal
import fractions
import ipaddress
import pathlib
import pickle
import uuid

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import blm
from blm._data.groups import factorize

DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 30)]
#: Three labels in order, in the container that a user would pass.
LABELS = {
    "list of int": [-5, 0, 7],
    "int8": np.array([-128, 0, 127], "i1"),
    "int64 extremes": np.array([-(2**63), 2**63 - 2, 2**63 - 1]),
    "uint64": np.array([0, 2**64 - 2, 2**64 - 1], "u8"),
    "big int": [1, 2**70, 2**70 + 1],
    "float": np.array([-np.inf, 0.1, 0.3], "f4"),
    "str": np.array(["", "10", "é"]),
    "list of str": ["a", "a\0", "b"],
    "StringDType": np.array(["a", "b", "c"], np.dtypes.StringDType()),
    "bytes": np.array([b"a", b"b", b"c"]),
    "tuple": [("a", 1), ("a", 2), ("b", 0)],
    "date": DAYS,
    "datetime64": np.array(DAYS, "M8[ns]"),
    "timedelta64": np.array([1, 2, 3], "m8[h]"),
    "timedelta": [datetime.timedelta(hours) for hours in (1, 2, 3)],
    "decimal": [decimal.Decimal(text) for text in ("0.1", "0.2", "10")],
    "uuid": [uuid.UUID(int=i) for i in range(3)],
    "pandas str": pd.Series(["a", "b", "c"]),
    "pandas category": pd.Series(["a", "b", "c"], dtype=pd.CategoricalDtype(list("abcd"))),
    "pandas Int64": pd.Series([1, 2, 2**60 + 1], dtype="Int64"),
    "pandas zoned": pd.Series(pd.date_range("2020", periods=3, tz="Europe/Paris")),
    "pandas period": pd.Series(pd.period_range("2020-01", periods=3, freq="M")),
    "pandas cut": pd.cut(pd.Series([0, 1, 2]), [-np.inf, 0, 1.5, np.inf]),
    "cut of times": pd.cut(pd.Series(pd.date_range("2020", periods=3, freq="100D", tz="CET")), 3),
    "cut of durations": pd.cut(pd.Series(pd.to_timedelta([1, 5, 9], "D")), 3, right=False),
    "nanosecond times": [pd.Timestamp(i, tz="UTC") for i in (1, 2, 3)],
    "nanosecond durations": [pd.Timedelta(i) for i in (1, 2, 3)],
    "named tuple": [day.isocalendar() for day in DAYS],
    "tuple of NumPy times": [(np.datetime64(day), np.timedelta64(1, "h")) for day in DAYS],
    "tuple with gaps": [(i, pd.NA, pd.NaT) for i in range(3)],
    "fraction": [fractions.Fraction(i, 2) for i in range(3)],
    "path": [pathlib.Path("runs", name) for name in "abc"],
    "address": [ipaddress.ip_address(i) for i in range(3)],
    "polars str": pl.Series(["a", "b", "c"]),
    "polars categorical": pl.Series(["a", "b", "c"], dtype=pl.Categorical),
    "polars date": pl.Series(DAYS),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_of_every_ordinary_type(labels, data, tmp_path):
    X, y = data
    codes = np.random.default_rng(0).permutation(40) % 3
    if isinstance(labels, list):
        groups = [labels[i] for i in codes]
    else:
        groups = labels[codes] if not hasattr(labels, "iloc") else labels.iloc[codes]
    post = blm.fit(X, y, groups=groups)
    singles = [blm.fit(X[codes == i], y[codes == i]) for i in range(3)]
    expected = [singles[i].predict(x).mean for i, x in zip(codes, X, strict=True)]
    oracle.assert_members(post, singles)
    blm.save(post, tmp_path / "groups")
    for twin in [post, pickle.loads(pickle.dumps(post)), blm.load(tmp_path / "groups")]:
        assert_allclose(twin.predict(X, groups=groups).mean, expected, rtol=1e-9)
        assert twin.update(X, y, groups=groups).n.tolist() == [28, 26, 26]
        for i, label in enumerate(labels):
            assert_allclose(twin.group(label).coef.mean, singles[i].coef.mean, rtol=1e-9)
            assert_allclose(twin.predict(X[0], groups=label).std, singles[i].predict(X[0]).std)
        assert "Models: 3" in str(twin.summary())
        assert len(twin.to_pandas()) == 15


def test_saving_names_a_label_that_no_file_can_hold(data, tmp_path):
    site = dataclasses.make_dataclass("Site", ["number"], order=True, frozen=True)
    post = blm.fit(*data, groups=[site(i % 2) for i in range(40)])
    with pytest.raises(TypeError, match=r"Site\(number=0\) cannot be saved.*text or numbers"):
        blm.save(post, tmp_path / "groups")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "groups",
    [
        [None] + ["a"] * 39,
        np.array([np.nan] + [1.0] * 39),
        np.array(["NaT"] + ["2020"] * 39, "M8[D]"),
        np.ma.masked_array(np.ones(40, int), np.arange(40) == 0),
        pd.Series([pd.NA] + [True] * 39, dtype="boolean"),
        pl.Series([None] + ["a"] * 39),
    ],
    ids=["None", "NaN", "NaT", "masked", "NA", "null"],
)
def test_missing_labels(groups, data):
    X, y = data
    with pytest.raises(ValueError, match="missing label at row 0"):
        blm.fit(X, y, groups=groups)
    post = blm.fit(X, y, groups=groups, missing="drop")
    oracle.assert_members(post, [blm.fit(X[1:], y[1:])])
    assert "1 dropped" in str(post.summary())


def test_labels_that_do_not_fit(data):
    X, y = data
    post = blm.fit(X, y, groups=[1, 2] * 20)
    for unseen in [3, "1", 1.5]:
        with pytest.raises(ValueError, match="unseen label"):
            post.predict(X[:1], groups=[unseen])
    with pytest.raises(ValueError, match="needs groups="):
        post.predict(X)
    with pytest.raises(TypeError, match="one kind"):
        blm.fit(X, y, groups=[1, "1"] * 20)
    with pytest.raises(ValueError, match="one label for each row"):
        blm.fit(X, y, groups=[1, 2])


def test_large_labels_of_two_integer_types_stay_apart(data):
    X, y = data
    groups = 2**60 + np.arange(40) % 2
    post = blm.fit(X, y, groups=groups).update(X, y, groups=groups.astype("u8"))
    assert post.n.tolist() == [40, 40]


def test_dates_match_no_numbers(data):
    X, y = data
    post = blm.fit(X, y, groups=np.array([0, 1] * 20, "M8[D]"))
    with pytest.raises(ValueError, match="unseen label"):
        post.group(1)


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize(
    "dtype", ["i1", "u2", ">i4", "i8", "u8", "f4", "f8", "g", "U1", "U3", "U9", "M8[D]", "T", "O"]
)
def test_labels_are_coded_as_numpy_codes_them(rng, dtype, count):
    labels = rng.integers(0, count, 20_000).astype(dtype)[::-2]
    distinct, codes = np.unique(labels, return_inverse=True)
    groups = factorize(labels, len(labels), allow_missing=False)
    assert groups.labels.tolist() == distinct.tolist()
    assert groups.codes.tolist() == codes.tolist()


def test_equal_labels_with_other_bytes_are_one_group():
    labels = np.array([0.0, np.nan, -0.0, -np.nan, -1.0])
    assert factorize(labels, 5, allow_missing=True).codes.tolist() == [1, -1, 1, -1, 0]


def test_statistics_warn_of_groups_that_print_alike(data):
    stats = blm.SufficientStats.from_data(*data, groups=["a", "a "] * 20)
    with pytest.warns(UserWarning, match="two spellings"):
        blm.fit(stats)


@pytest.mark.parametrize("dtype", ["i1", "i2", ">i4", "i8"])
@pytest.mark.parametrize("end", ["min", "max"])
def test_many_integers_that_lie_close_together(dtype, end, rng):
    steps, edge = 5 * rng.integers(52, size=3000), getattr(np.iinfo(dtype), end)
    labels = (edge + (steps if end == "min" else -steps)).astype(dtype)
    distinct, codes = factorize(labels, len(labels), False)
    assert distinct.tolist() == sorted(set(labels.tolist()))
    np.testing.assert_array_equal(distinct[codes], labels)


@pytest.mark.parametrize("categories", [[9, 2, 5, 7], list("zbeg")])
def test_many_categories_with_gaps_and_an_unused_one(categories, rng):
    given = rng.choice([-1, 0, 1, 3], 3000)
    column = pd.Series(pd.Categorical.from_codes(given, categories))
    distinct, codes = factorize(column, len(column), True)
    assert distinct.tolist() == [categories[i] for i in (1, 3, 0)]
    np.testing.assert_array_equal(codes, np.array([2, 0, 99, 1, -1])[given])
