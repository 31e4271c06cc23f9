"""What is saved, pickled or copied comes back the same, and old files stay readable."""

import copy
import io
import json
import pickle
import threading
from pathlib import Path

import numpy as np
import oracle
import pytest
import specimens
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from specimens import ARMS, LATER, MAKERS, SAVED, WEIGHTS, X, Y, assert_same_state, feed, posteriors

import blm
from blm.storage.archive import read_archive, write_archive


@pytest.fixture(params=["file", "pickle", "copy", "deepcopy"])
def clone(request, tmp_path):
    def through_file(obj):
        blm.save(obj, tmp_path / "model")
        return blm.load(tmp_path / "model")

    return {
        "file": through_file,
        "pickle": lambda obj: pickle.loads(pickle.dumps(obj)),
        "copy": copy.copy,
        "deepcopy": copy.deepcopy,
    }[request.param]


def assert_same_models(actual, desired, tol=0):
    assert type(actual) is type(desired)
    for ours, theirs in zip(posteriors(actual), posteriors(desired), strict=True):
        assert (ours.names, ours.prior) == (theirs.names, theirs.prior)
        oracle.assert_same_posterior(ours, theirs, tol)


@pytest.mark.parametrize("kind", MAKERS)
def test_a_break_changes_nothing(kind, clone):
    original = MAKERS[kind]()
    twin = clone(original)
    assert_same_state(twin.state(), original.state())
    assert_same_models(twin, original)
    assert_same_models(feed(twin, LATER), feed(original, LATER))


@pytest.mark.parametrize("kind", ["stream", "window", "bank"])
def test_a_clone_shares_nothing(kind, clone):
    original = MAKERS[kind]()
    feed(clone(original), LATER)
    assert_same_state(original.state(), MAKERS[kind]().state())


def test_posterior_under_each_prior(model, data, intercept, clone):
    twin = clone(blm.fit(*data, model.prior, intercept=intercept))
    assert twin.prior == model.prior or model.prior == blm.GPrior()  # its g is filled in
    oracle.assert_posterior(twin, model.exact(*data, intercept=intercept))


@pytest.mark.parametrize("rows_before", [0, 2, 13, 20, 33])
def test_stream_under_each_prior_resumes_at_any_row(model, data, intercept, rows_before, clone):
    X, y = data
    stream = blm.Stream(4, model.prior, intercept=intercept, forget=0.97, window=20)
    for row in range(len(y)):
        stream = clone(stream) if row == rows_before else stream
        stream.update(X[row], y[row])
    exact = model.exact(X[20:], y[20:], intercept=intercept, counts=0.97 ** np.arange(20)[::-1])
    oracle.assert_posterior(stream.posterior, exact)


def test_a_prior_that_the_data_scale_is_kept_as_given(data, clone):
    X, y = data
    post = clone(blm.fit(X[:20], y[:20], blm.GPrior())).update(X[20:], y[20:])
    oracle.assert_posterior(post, oracle.g_prior(X, y))


def test_dropped_rows_are_still_counted(clone):
    stats = blm.SufficientStats.from_data(X, np.where(ARMS == 2, np.nan, Y), missing="drop")
    assert (clone(stats).n, clone(stats).dropped) == (32, 8)


def test_a_plain_stream_can_still_remove(clone):
    stream = clone(MAKERS["stream"]())
    stream.remove(X[0], Y[0], weight=WEIGHTS[0])
    exact = oracle.conjugate(X[1:30], Y[1:30], weights=WEIGHTS[1:30])
    oracle.assert_posterior(stream.posterior, exact)


def test_a_decayed_stream_still_refuses_to_remove(clone):
    stream = MAKERS["stream"]()
    stream.decay(0.5)
    with pytest.raises(ValueError, match="forg"):
        clone(stream).remove(X[0], Y[0])


@pytest.mark.parametrize("k", [0, 2])
def test_a_bank_still_grows(k, clone):
    bank = clone(blm.StreamBank(k, 2, window=12))
    assert (len(bank), bank.add()) == (k, k)
    bank.update(np.full(len(Y), k), X, Y)
    oracle.assert_posterior(clone(bank)[k], oracle.conjugate(X[-12:], Y[-12:]))


def test_any_text_is_a_column_name(clone):
    names = ["$array", "$float", "$$", "", "../a/b", 'q"\\\n\0', "温度", "\udc80", "1", "inf"]
    prior = blm.Gaussian(cov={name: 1.0 + i for i, name in enumerate(names)}, noise_var=1.0)
    stream = blm.Stream(names, prior)
    stream.update(*oracle.make_data(5, len(names)))
    assert_same_models(clone(stream), stream)


def test_saving_while_a_thread_updates_gives_a_whole_state(tmp_path):
    stream, done = blm.Stream(1, blm.Ridge(1.0), window=9), threading.Event()
    stream.update(np.arange(9.0), np.arange(9.0) % 2)

    def count_up():
        i = 9
        while not done.is_set():
            stream.update([i], i % 2)
            i += 1

    thread = threading.Thread(target=count_up)
    thread.start()
    try:
        for _ in range(5):
            blm.save(stream, tmp_path / "model")
            twin = blm.load(tmp_path / "model")
            newest = round(twin.posterior.stats.mean[0]) + 4
            twin.update([newest + 1], (newest + 1) % 2)
            x = np.arange(newest - 7.0, newest + 2)
            expected = blm.fit(x, x % 2, blm.Ridge(1.0))
            oracle.assert_same_posterior(twin.posterior, expected, tol=1e-6)
    finally:
        done.set()
        thread.join()


_TEXT = st.text() | st.sampled_from(["$", "$array", "$float", "$$array", "inf", "0.npy"])
_DTYPES = st.sampled_from(["?", "i1", "u8", "f4", "f8", "U3", "S2", "M8[ns]"])
_ARRAYS = arrays.arrays(_DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
_LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | _TEXT | _ARRAYS
_TREES = st.recursive(
    _LEAVES | _ARRAYS.map(np.transpose),
    lambda trees: st.lists(trees, max_size=3) | st.dictionaries(_TEXT, trees, max_size=3),
)


@given(st.dictionaries(_TEXT, _TREES, max_size=4))
def test_any_tree_comes_back(state):
    file = io.BytesIO()
    write_archive(file, "Tree", state)
    file.seek(0)
    assert_same_state(read_archive(file), ("Tree", state))


@pytest.mark.parametrize("state", [{"a": np.array([None])}, {1: 2}, {"a": {1, 2}}])
def test_what_would_not_come_back_is_not_written(state):
    with pytest.raises(TypeError):
        write_archive(io.BytesIO(), "Tree", state)


@pytest.mark.parametrize("kind", MAKERS)
def test_numpy_and_strict_json_read_the_file(kind, tmp_path):
    obj = MAKERS[kind]()
    blm.save(obj, tmp_path / "model")
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        members = dict(archive)
    header = json.loads(members.pop("header.json"), parse_constant=pytest.fail)
    assert (header["format"], header["version"], header["kind"]) == ("blm", 1, type(obj).__name__)
    assert {type(member) for member in members.values()} == {np.ndarray}


def exact_posteriors(kind, n):
    """Return what the specimen of this kind must give after the first `n` rows."""

    def held(rows, forget=1.0):
        counts = forget ** np.arange(len(rows))[::-1]
        return {"X": X[rows], "y": Y[rows], "weights": WEIGHTS[rows], "counts": counts}

    rows = np.arange(n)
    if kind == "bank":
        arms = [held(rows[ARMS[:n] == arm], 0.9) for arm in range(3)]
        return [oracle.conjugate(**arm, **specimens.GAUSSIAN) for arm in arms]
    if kind == "window":
        return [oracle.ridge(**held(rows[-12:], 0.95), penalty=0.5)]
    return [oracle.conjugate(**held(rows), **(specimens.NIG if kind == "posterior" else {}))]


@pytest.mark.parametrize("kind", ["stats", "posterior", "stream", "window", "bank"])
def test_version_1_files_open_for_ever(kind):
    """These files stand for those on users' disks: if this fails, never write them again."""
    obj = blm.load(Path(__file__).parents[1] / "saved" / f"v1-{kind}.npz")
    assert type(obj) is type(MAKERS[kind]())
    assert posteriors(obj)[0].names[1:] == (["dose", "âge"] if kind == "stream" else ["x0", "x1"])
    for post, exact in zip(posteriors(obj), exact_posteriors(kind, SAVED.stop), strict=True):
        oracle.assert_posterior(post, exact)
    obj = feed(obj, LATER)
    for post, exact in zip(posteriors(obj), exact_posteriors(kind, len(Y)), strict=True):
        oracle.assert_posterior(post, exact)
