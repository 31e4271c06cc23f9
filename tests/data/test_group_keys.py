"""Groups that several columns tell apart."""

import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import blm

KEYS = ["state", "year"]
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]


def panel(n=240, seed=0):
    rng = np.random.default_rng(seed)
    state, year = rng.choice(["TX", "CA", "NY"], n), rng.choice([2021, 2020], n)
    x = rng.normal(size=n)
    return {"state": state, "x": x, "year": year, "y": x * (year - 2019) + rng.normal(size=n)}


def tuples(rows):
    return list(zip(rows["state"].tolist(), rows["year"].tolist(), strict=True))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("formula", [False, True])
def test_each_combination_is_its_own_least_squares(library, formula):
    rows = panel()
    frame = library(rows)
    post = blm.fit(*(("y ~ .", frame) if formula else (frame, "y")), groups=KEYS)
    assert post.groups.tolist() == sorted(set(tuples(rows)))
    assert list(post.names) == ["Intercept", "x"]
    for state, year in post.groups:
        own = (rows["state"] == state) & (rows["year"] == year)
        line = np.polyfit(rows["x"][own], rows["y"][own], 1)
        assert_allclose(post.group((state, year)).coef.mean, line[::-1])
        assert_allclose(post.predict(frame).mean[own], np.polyval(line, rows["x"][own]))
    assert "TX" in str(post.summary())


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_verb_agrees_with_a_list_of_tuples(library, tmp_path):
    rows, later = panel(), panel(40, 1) | {"year": np.repeat([2021, 2022], 20)}
    frame, labels = library(rows), tuples(rows)
    post = blm.fit(frame, "y", groups=KEYS)
    plain = blm.fit(rows["x"], rows["y"], groups=labels)
    blm.save(post, tmp_path / "post.npz")
    stats = blm.SufficientStats.from_data(frame, "y", groups=KEYS)
    expected = plain.update(later["x"], later["y"], groups=tuples(later))
    copies = blm.load(tmp_path / "post.npz"), pickle.loads(pickle.dumps(post)), blm.fit(stats)
    for same in (post, *copies):
        for groups in (None, KEYS, KEYS[::-1]):
            updated = same.update(library(later), "y", groups=groups)
            assert updated.groups.tolist() == expected.groups.tolist()
            assert_allclose(updated.coef.mean, expected.coef.mean)
    left_out = plain.loo(rows["x"], rows["y"], groups=labels)
    assert_allclose(post.loo(frame, "y").mean, left_out.mean)
    assert_allclose(
        blm.rolling(frame, "y", groups=KEYS, window=9).coef.mean,
        blm.rolling(rows["x"], rows["y"], groups=labels, window=9).coef.mean,
    )


def test_one_or_two_new_rows():
    frame = pd.DataFrame(panel())
    post = blm.fit(frame, "y", groups=KEYS)
    expected, row = post.predict(frame).mean, frame.iloc[0].to_dict()
    assert_allclose(post.predict(frame[:2], groups=KEYS).mean, expected[:2])
    assert_allclose(post.predict(row).mean, expected[0])
    assert_allclose(post.predict({"x": row["x"]}, groups=tuples(frame)[0]).mean, expected[0])


def test_a_label_for_each_row_stays_labels():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0]})
    stats = blm.SufficientStats.from_data(frame, np.ones(2), groups=["b", "a"])
    assert (stats.groups.tolist(), stats.columns) == (["a", "b"], ("a", "b"))


def test_dask_blocks_of_as_many_rows_as_keys():
    frame = pd.DataFrame(panel(42))
    lazy = dd.from_pandas(frame, chunksize=20)
    post, whole = blm.fit(lazy, "y", groups=KEYS), blm.fit(frame, "y", groups=KEYS)
    assert_allclose(post.coef.mean, whole.coef.mean)
    batches = [(part, "y", None, None, KEYS) for part in (frame[:40], frame[40:])]
    assert_allclose(blm.SufficientStats.from_batches(batches).mean, whole.stats.mean)
    for groups in (None, KEYS):
        assert_allclose(post.predict(lazy, groups=groups).mean.compute(), whole.predict(frame).mean)
        assert_allclose(post.update(lazy, "y", groups=groups).n, 2 * whole.n)


def test_dates_match_across_libraries():
    rows = panel()
    rows["year"] = [datetime.date(year, 1, 1) for year in rows["year"]]
    frames = [pl.DataFrame(rows), pd.DataFrame(rows), pl.DataFrame(rows).to_pandas()]
    for first in frames:
        post = blm.fit(first, "y", groups=KEYS)
        for later in frames:
            assert_allclose(post.predict(later).mean, post.predict(first).mean)
            assert_allclose(post.update(later, "y").n, 2 * post.n)


def test_gaps_and_slips():
    frame = pd.DataFrame(panel())
    post, gappy = blm.fit(frame, "y", groups=KEYS), frame.assign(state=frame.state[1:])
    assert blm.fit(gappy, "y", groups=KEYS, missing="drop").n.sum() == len(frame) - 1
    assert np.isnan(post.predict(gappy).mean[0])
    with pytest.raises(ValueError, match="column 'state' of groups has a missing label at row 0"):
        blm.fit(gappy, "y", groups=KEYS)
    with pytest.raises(ValueError, match="'yaer', which X lacks"):
        blm.fit(frame, "y", groups=["state", "yaer"])
    with pytest.raises(ValueError, match=r"the columns \['state', 'year'\] in X"):
        post.predict(frame[["x", "year"]])
    with pytest.raises(ValueError, match="another type"):
        post.update(frame.astype({"year": str}), "y")
    with pytest.raises(ValueError, match="a part for each"):
        post.update(frame, "y", groups=["state"])
