"""Dask collections give what their rows would in memory, on threads and on a real cluster."""

import os
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import blm

CHUNKS = (7, 0, 1, 20, 12, 0)
COLUMNS = list("abcd")


def chunked(array, rows=CHUNKS):
    return da.from_array(array, (rows, *array.shape[1:]))


def hide_sizes(array):
    return array.map_blocks(np.copy, chunks=((np.nan,) * array.numblocks[0], *array.chunks[1:]))


def partitioned(frame, rows=CHUNKS):
    ends = np.cumsum(rows)
    parts = [frame.iloc[end - size : end] for size, end in zip(rows, ends, strict=True)]
    return dd.from_map(lambda i: parts[i], range(len(rows)), meta=frame.iloc[:0])


def explode(block):
    raise AssertionError("a block was computed")


def assert_same(actual, desired):
    assert actual.names == desired.names
    assert_array_equal(actual.groups, desired.groups)
    assert_allclose(actual.n, desired.n, rtol=1e-12)
    assert_array_equal(actual.stats.dropped, desired.stats.dropped)
    oracle.assert_within(actual.coef.mean, desired.coef.mean, desired.coef.std, 1e-9)
    assert_allclose(actual.coef.std, desired.coef.std, rtol=1e-9)


@pytest.fixture
def frame(data):
    X, y = data
    shop = ["west"] * 9 + ["north", "east"] * 10 + ["east"] * 11
    return pd.DataFrame(X, columns=COLUMNS).assign(y=y, w=1 + np.arange(40) % 3, shop=shop)


#: Ways to hand over X, and a vector beside it.
FORMS = {
    "aligned": (chunked, chunked),
    "misaligned": (chunked, lambda v: chunked(v, (0, 13, 13, 14))),
    "one chunk": (da.asarray, da.asarray),
    "a row a chunk": (lambda X: chunked(X, 1), chunked),
    "column chunks": (lambda X: da.from_array(X, (9, 3)), chunked),
    "NumPy beside": (chunked, np.asarray),
    "list beside": (chunked, list),
    "X in memory": (np.asarray, chunked),
    "sparse chunks": (lambda X: chunked(X).map_blocks(sparse.csr_array), chunked),
    "unknown": (lambda X: hide_sizes(chunked(X)), lambda v: hide_sizes(chunked(v))),
    "unknown, misaligned": (
        lambda X: hide_sizes(chunked(X, (10, 10, 20))),
        lambda v: hide_sizes(chunked(v, (20, 10, 10))),
    ),
    "unknown, NumPy beside": (lambda X: hide_sizes(da.from_array(X, (9, 3))), np.asarray),
    "unknown columns": (lambda X: chunked(X)[:, da.ones(4, dtype=bool, chunks=2)], chunked),
    "frames": (lambda X: partitioned(pd.DataFrame(X)), lambda v: partitioned(pd.Series(v))),
    "frames, misaligned": (
        lambda X: partitioned(pd.DataFrame(X)),
        lambda v: partitioned(pd.Series(v), (25, 15)),
    ),
    "frame, array": (lambda X: partitioned(pd.DataFrame(X)), chunked),
    "frame, pandas": (lambda X: partitioned(pd.DataFrame(X)), pd.Series),
}
each_form = pytest.mark.parametrize(("rows", "vector"), FORMS.values(), ids=FORMS)


@each_form
def test_fit_matches_the_dense_formula(rows, vector, data, weighting):
    X, y = data
    post = blm.fit(rows(X), vector(y), **{name: vector(v) for name, v in weighting.items()})
    oracle.assert_posterior(post, oracle.conjugate(X, y, **weighting))


def test_each_prior(model, data, intercept):
    post = blm.fit(*map(chunked, data), model.prior, intercept=intercept)
    oracle.assert_posterior(post, model.exact(*data, intercept=intercept))


@given(st.lists(st.lists(st.integers(0, 40), max_size=12), min_size=3, max_size=3), st.booleans())
def test_any_chunks(cuts, hidden):
    arrays = (*oracle.make_data(40, 2), 1.0 + np.arange(40))
    sizes = [tuple(np.diff([0, *sorted(at), 40]).tolist()) for at in cuts]
    X, y, weights = map(hide_sizes if hidden else da.asarray, map(chunked, arrays, sizes))
    stats = blm.SufficientStats.from_data(X, y, weights)
    oracle.assert_posterior(blm.fit(stats), oracle.conjugate(*arrays[:2], weights=arrays[2]))


@each_form
def test_groups_and_missing_values(rows, vector, data, frame):
    X, y = data
    X[3, 1] = y[30] = np.nan
    groups = frame["shop"].to_numpy(str)
    post = blm.fit(rows(X), vector(y), groups=vector(groups), missing="drop")
    expected = blm.fit(X, y, groups=groups, missing="drop")
    assert post.groups.tolist() == ["east", "north", "west"]
    assert post.stats.dropped.tolist() == [1, 0, 1]
    assert_allclose(post.coef.mean, expected.coef.mean, rtol=1e-9)


def test_responses_drop_their_own_rows(data):
    X, y = data
    Y = np.column_stack([y, y**2, np.where(np.arange(40) == 20, np.nan, -y)])
    post = blm.fit(chunked(X), da.from_array(Y, (11, 2)), missing="drop")
    assert post.n.tolist() == [40, 40, 39]
    assert_same(post, blm.fit(X, Y, missing="drop"))


@pytest.mark.parametrize("dtype", ["string", "category"])
def test_columns_by_name(frame, dtype):
    frame.loc[[2, 33], "shop"] = None
    frame = frame.astype({"shop": dtype})
    options = {"weights": "w", "groups": "shop", "missing": "drop"}
    post = blm.fit(partitioned(frame), "y", **options)
    assert post.names == ["Intercept", *COLUMNS]
    assert "2 dropped" in str(post.summary())
    assert_same(post, blm.fit(frame, "y", **options))
    numeric = frame.drop(columns="shop")
    assert_same(blm.fit(partitioned(numeric), ["y", "w"]), blm.fit(numeric, ["y", "w"]))


def test_one_column_and_one_weight(data):
    x, y = data[0][:, 0], data[1]
    post = blm.fit(chunked(x), chunked(y), weights=chunked(y, 9).std(), counts=2)
    assert_same(post, blm.fit(x, y, weights=y.std(), counts=2))
    assert_allclose(post.predict(chunked(x)).mean.compute(), post.predict(x).mean)


def test_no_rows(data):
    X, y = map(chunked, data)
    assert blm.SufficientStats.from_data(X[:0], y[:0]).n == 0
    assert blm.SufficientStats.from_data(X[y > 1e9], y[y > 1e9]).n == 0


def test_update(frame, data):
    X, y = data
    post = blm.fit(X[:10], y[:10]).update(chunked(X[10:], 4), y[10:])
    oracle.assert_posterior(post, oracle.conjugate(X, y))
    assert post.update(da.asarray(X[0]), y[0]).n == 41
    post = blm.fit(frame[:9], "y", weights="w", groups="shop")
    later = partitioned(frame.iloc[9:, ::-1], (4, 0, 27))
    assert_same(
        post.update(later, "y", weights="w"), blm.fit(frame, "y", weights="w", groups="shop")
    )


def test_lasso(data):
    prior = blm.Laplace(20.0, noise_var=1.0)
    expected = blm.map_estimate(*data, prior).coef
    assert_allclose(blm.map_estimate(*map(chunked, data), prior).coef, expected, atol=1e-6)


def test_columns_of_one_frame_are_computed_once(frame):
    """Computed apart, they could come out of a shuffle in different orders."""
    seen = []

    def shuffle(part):
        seen.append(len(part))
        return part.sample(frac=1, random_state=len(seen)).reset_index(drop=True)

    lazy = partitioned(frame).map_partitions(shuffle, meta=frame.iloc[:0])
    post = blm.fit(lazy[COLUMNS], lazy["y"], weights=lazy["w"])
    assert sorted(seen) == sorted(CHUNKS)
    assert_same(post, blm.fit(frame[COLUMNS], frame["y"], weights=frame["w"]))


@each_form
def test_errors_give_the_row_in_the_whole(rows, vector, data):
    X, y = data
    with pytest.raises(ValueError, match=r"weights must not be negative; got -1\.0 at row 35$"):
        blm.fit(rows(X), vector(y), weights=vector(np.where(np.arange(40) == 35, -1.0, 1)))
    X = X.copy()  # Dask may keep a frame that shares the old memory
    X[29, 2] = np.nan
    with pytest.raises(ValueError, match=r"X has a missing value \(NaN\) at row 29, column '?2"):
        blm.fit(rows(X), vector(y))


def test_a_column_of_text_is_refused(frame):
    with pytest.raises(TypeError, match="column 'shop' of X must hold real numbers"):
        blm.fit(partitioned(frame), "y")


@pytest.mark.parametrize(("n", "p"), [(90, 30), (700, 300), (60, 2000)])
def test_chunks_wider_than_they_are_long(n, p):
    X, y = oracle.make_data(n, p)
    post, expected = blm.fit(chunked(X, 13), y, blm.Ridge(2.0)), blm.fit(X, y, blm.Ridge(2.0))
    assert_same(post, expected)
    assert_allclose(post.predict(chunked(X[:9], 4)).std.compute(), expected.predict(X[:9]).std)
    means = post.predict(chunked(X[[0, 0]], 1), noise=False).sample(3).compute()
    assert_array_equal(means[:, 0], means[:, 1])


def test_rows_that_do_not_pair_up(data, frame):
    X, y = data
    for short in [y[1:], chunked(y[1:], 9), hide_sizes(chunked(y[1:], 7))]:
        with pytest.raises(ValueError, match=r"y must have .* 40 rows; got 39"):
            blm.fit(chunked(X), short)
    with pytest.raises(ValueError, match="indexes of X and y differ"):
        blm.fit(partitioned(frame[COLUMNS]), partitioned(frame["y"][::-1]))
    with pytest.raises(ValueError, match="should have 20 rows but has 19"):
        blm.fit(chunked(X, 20).map_blocks(lambda block: block[1:]), y)


def test_wrong_arguments_fail_before_any_work(frame, data):
    lazy = partitioned(frame).map_partitions(explode, meta=frame.iloc[:0])
    with pytest.raises(ValueError, match="'z', which X lacks"):
        blm.fit(lazy, "z")
    with pytest.raises(ValueError, match="missing must be"):
        blm.fit(lazy, "y", groups="shop", missing="omit")
    with pytest.raises(ValueError, match="a stack as rows with groups="):
        blm.fit(da.ones((2, 9, 3)), da.ones((2, 9)))
    post = blm.fit(frame[COLUMNS], frame["y"])
    with pytest.raises(ValueError, match="lacks the model's columns"):
        post.predict(lazy[["a"]])
    new = post.predict(lazy)
    with pytest.raises(ValueError, match="level must lie"):
        new.interval(95)
    results = [new.mean, new.cov, *new.interval(), new.cdf(lazy["y"]), new.sample(2)]
    assert all(isinstance(result, da.Array) for result in results)
    assert "StudentT" in repr(new)


@pytest.mark.parametrize("hidden", [False, True], ids=["known", "unknown"])
@pytest.mark.parametrize("kind", ["one", "stack", "responses", "groups"])
def test_lazy_predict(kind, hidden, data):
    X, y = data
    rows = {"X": X.copy(), "weights": 1.0 + np.arange(40)}
    rows["X"][11, 0] = np.nan
    if kind == "groups":
        rows["groups"] = np.arange(40) % 2
    post = {
        "stack": lambda: blm.fit(X.reshape(2, 20, 4), y.reshape(2, 20)),
        "responses": lambda: blm.fit(X, np.column_stack([y, y**2, -y])),
    }.get(kind, lambda: blm.fit(X, y, groups=rows.get("groups")))()
    wrap = hide_sizes if hidden else da.asarray
    eager, lazy = (
        post.predict(**rows),
        post.predict(**{k: wrap(chunked(v)) for k, v in rows.items()}),
    )
    values = np.random.default_rng(0).normal(size=eager.mean.shape)
    reads = [
        *(lambda new, name=name: getattr(new, name) for name in ["mean", "std", "var", "scale"]),
        lambda new: new.mean_var,
        lambda new: new.noise_var,
        lambda new: new.df + 0 * new.std,
        lambda new: new.cov,
        lambda new: new.interval(0.8)[0],
        lambda new: new.interval(0.8)[1],
        lambda new: new.quantile(0.3),
        lambda new: new.quantile(np.reshape([0.1, 0.9], (2, 1, 1))),
        lambda new: new.cdf(values),
        lambda new: new.logpdf(da.from_array(values, 9)),
    ]
    for read in reads:
        result, expected = read(lazy), read(eager)
        assert hidden or result.shape == expected.shape
        assert_allclose(result.compute(), expected, rtol=1e-10, atol=1e-14, strict=True)
    assert lazy.sample((2, 3)).compute().shape == (2, 3, *eager.mean.shape)


def test_lazy_predictions_go_back_into_their_frame(frame):
    post, lazy = blm.fit(frame, "y", weights="w", groups="shop"), partitioned(frame)
    new, eager = post.predict(lazy, weights="w"), post.predict(frame, weights="w")
    result = lazy.assign(fitted=new.mean, score=new.logpdf(lazy["y"])).compute()
    assert_allclose(new.cov.compute(), eager.cov, rtol=1e-10)
    assert_allclose(result["fitted"], eager.mean, rtol=1e-10)
    assert_allclose(result["score"], eager.logpdf(frame["y"]), rtol=1e-10)


def test_lazy_draws_are_joint_across_chunks(data):
    X, y = data
    post, S = blm.fit(X[:14], y[:14]), 40_000
    new = post.predict(chunked(X[[20, 20, 21, 22]], 1))
    draws = new.sample(S, rng=0).compute()
    assert_array_equal(new.sample(S, rng=0).compute(), draws)
    cov = post.predict(X[[20, 20, 21, 22]]).cov
    oracle.assert_within(np.cov(draws.T), cov, np.sqrt(np.outer(*[np.diag(cov)] * 2)), 0.04)
    means = post.predict(chunked(X[[20, 20]], 1), noise=False).sample(5).compute()
    assert_array_equal(means[:, 0], means[:, 1])


def test_partitions_of_one_row_draw_with_the_others(data):
    X, y = data
    frame = pd.DataFrame(X[[20, 20, 20]]).add_prefix("x")
    means = blm.fit(X, y).predict(dd.from_pandas(frame, chunksize=2), noise=False)
    draws = means.sample(5, rng=0).compute()
    assert_allclose(draws[:, 2], draws[:, 0])


def test_lazy_predict_locates_its_errors(data):
    X, y = data
    post = blm.fit(X, y, blm.Gaussian(cov=1.0, noise_var=1.0))
    assert not hasattr(post.predict(chunked(X)), "df")
    blind = post.predict(hide_sizes(chunked(X, 20)), weights=hide_sizes(chunked(y**2, 30)))
    with pytest.raises(ValueError, match="do not line up"):
        blind.std.compute()
    X[29, 2] = np.inf
    with pytest.raises(ValueError, match="at row 29, column 2"):
        post.predict(chunked(X)).mean.compute()
    with pytest.raises(ValueError, match="at row 1 of chunk 4, column 2"):
        post.predict(hide_sizes(chunked(X))).mean.compute()


def test_tasks_start_no_threads_and_blm_imports_no_dask():
    script = """
import sys, threading, numpy as np, blm
assert "dask" not in sys.modules
import dask.array as da
table = da.random.default_rng(0).random((600_000, 12), chunks=(300_000, 12))
blm.fit(table[:, 1:], table[:, 0]).predict(table[:, 1:]).std.compute()
assert not [thread for thread in threading.enumerate() if thread.name.startswith("blm")]
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


@pytest.fixture(scope="module")
def cluster():
    # With no dashboard, the scheduler still serves its health over HTTP, so pin that to loopback.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, scheduler_kwargs={"dashboard": False}, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def test_on_a_cluster(client, frame, data, tmp_path):
    X, y = data
    assert os.getpid() not in client.run(os.getpid).values()
    arrays = chunked(X), chunked(y, 3)
    post = blm.fit(*arrays)
    oracle.assert_posterior(post, oracle.conjugate(X, y))
    with dask.config.set(scheduler="synchronous"):
        oracle.assert_same_posterior(post, blm.fit(*arrays), 0)
    assert_allclose(post.predict(arrays[0]).std.compute(), post.predict(X).std, rtol=1e-10)

    partitioned(frame).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    post = blm.fit(lazy, "y", weights="w", groups="shop")
    assert_same(post, blm.fit(frame, "y", weights="w", groups="shop"))
    fitted = lazy.assign(fitted=post.predict(lazy).mean)["fitted"].compute()
    assert_allclose(fitted, post.predict(frame).mean, rtol=1e-10)
    mixed = lazy.shuffle("w", ignore_index=True)
    assert_same(blm.fit(mixed[COLUMNS], mixed["y"]), blm.fit(frame[COLUMNS], frame["y"]))
    with pytest.raises(ValueError, match="at row 30, column 'a'"):
        blm.fit(lazy[["y"]].assign(a=lazy["a"].where(lazy["a"] != X[30, 0])), "y")


def test_a_worker_lost_midway(client, tmp_path):
    X, y = oracle.make_data(2400, 4)

    def read(block, block_id):
        """End the worker, once, when the workers hold the results of a dozen blocks."""
        if len(os.listdir(tmp_path)) >= 12:
            try:
                os.mkdir(tmp_path / "lost")
            except FileExistsError:
                pass
            else:
                os._exit(1)
        (tmp_path / f"{block_id[0]}-{os.getpid()}").touch()
        return block

    before = set(client.run(os.getpid).values())
    post = blm.fit(chunked(X, 60).map_blocks(read, meta=X[:0]), chunked(y, 170))
    oracle.assert_posterior(post, oracle.conjugate(X, y))
    client.wait_for_workers(2, timeout=60)
    assert len(before - set(client.run(os.getpid).values())) == 1
