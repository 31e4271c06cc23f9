"""A file that is truncated, corrupt, foreign or newer gets a clear error, in little memory."""

import contextlib
import copy
import io
import json
import pickle
import struct
import tracemalloc
import warnings
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.lib import format as npy
from specimens import ARMS, LATER, MAKERS, X, Y, assert_same_state, feed, posteriors

import blm
from blm.storage.archive import write_archive

#: Far more than any specimen needs, and far less than any file here claims.
MEMORY = 2**22


@pytest.fixture
def path(tmp_path):
    """A sound file."""
    blm.save(MAKERS["posterior"](), tmp_path / "model")
    return tmp_path / "model"


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MEMORY
    finally:
        tracemalloc.stop()


def assert_refused(path, reason):
    with little_memory(), pytest.raises(ValueError, match=f"cannot load '.*model': .*{reason}"):
        blm.load(path)


def load_or_none(path, **options):
    try:
        return blm.load(path, **options)
    except ValueError as error:
        if not str(error).startswith("cannot load"):
            raise
        return None


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repack(path, changes, compression=zipfile.ZIP_STORED):
    """Change some members, with checksums to match. None leaves a member out."""
    members = read_members(path) | changes
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(name, data)


def edit_header(path, **changes):
    header = json.loads(read_members(path)["header.json"])
    repack(path, {"header.json": json.dumps(header | changes)})


def npy_bytes(descr, shape, data=b""):
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue() + data


def mutate(data, rng):
    """Flip a bit, or overwrite, drop or insert a few bytes."""
    start, length = rng.integers(len(data)), rng.choice([1, 2, 4, 8])
    new, skipped = [
        (bytes([data[start] ^ 1 << rng.integers(8)]), 1),
        (rng.bytes(length), length),
        (b"\xff" * length, length),
        (b"9", 1),
        (b"", length),
        (rng.bytes(length), 0),
    ][rng.integers(6)]
    return data[:start] + new + data[start + skipped :]


def test_every_truncation(path):
    data = path.read_bytes()
    for size in range(1, len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match="truncated or corrupt"):
            blm.load(path)
    path.write_bytes(b"")
    assert_refused(path, "it is empty")


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"x,y\n1,2\n"),
        lambda file: pickle.dump(MAKERS["stats"](), file),
        lambda file: np.save(file, np.ones(3)),
        lambda file: np.savez(file, header=np.ones(3)),
        lambda file: np.savez_compressed(file, X=np.ones(3)),
    ],
)
def test_foreign_files(path, write):
    with path.open("wb") as file:
        write(file)
    assert_refused(path, "not a blm file")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"format": "other"}, "not a blm file"),
        ({"version": 6, "state": {"$new": 1}}, "version 6, newer .* upgrade blm"),
        ({"version": "1"}, "format version is '1'"),
        ({"version": 0}, "format version is 0"),
        ({"kind": "os.getcwd"}, "'os.getcwd', which this release of blm does not know"),
        ({"kind": ["Stream"]}, "lacks a kind or a state"),
        ({"state": None}, "lacks a kind or a state"),
        ({"state": {}}, "Posterior lacks the entry"),
        ({"state": {"a": {"$float": "1"}}}, "tag .* is unknown or malformed"),
        ({"state": {"a": {"$array": "../0.npy"}}}, "is missing"),
        ({"state": {"a": 2 * [{"$array": "0.npy"}]}}, "used twice"),
    ],
)
def test_bad_headers(path, changes, reason):
    edit_header(path, **changes)
    assert_refused(path, reason)


@pytest.mark.parametrize("text", [b"", b"{", b"\xff\xfe\xfd", b"[" * 10**5], ids=len)
def test_headers_that_are_not_json(path, text):
    repack(path, {"header.json": text})
    assert_refused(path, "corrupt")


@pytest.mark.parametrize(
    ("member", "reason"),
    [
        (None, "is missing"),
        (b"not an array", "corrupt"),
        (npy_bytes("<f8", (10**9,), bytes(8)), r"claims the shape \(1000000000,\) but holds 8"),
        (npy_bytes("<f8", (2**32, 2**32)), "claims the shape"),
        (npy_bytes("<f8", (-1,), bytes(8)), "claims the shape"),
        (npy_bytes("<f8", (1,), bytes(16)), "claims the shape"),
        (npy_bytes("<f8", (0, 10**30)), "corrupt"),
        (npy_bytes("<U100000000", (1,)), "claims the shape"),
        (npy_bytes("<U0", (10**9,)), "corrupt"),
        (npy_bytes("|O", (1,), pickle.dumps([1])), "dtype object"),
        (npy_bytes([("a", "<f8")], (1,), bytes(8)), "which blm never saves"),
        (npy.magic(2, 0) + struct.pack("<I", 2**32 - 1), "not in version 1.0"),
        (npy.magic(1, 0) + struct.pack("<H", 9001) + b"-" * 9000 + b"1", "corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays(path, member, reason):
    repack(path, {"0.npy": member})
    assert_refused(path, reason)


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_compressed_members_are_not_expanded(path, compression):
    repack(path, {"header.json": b" " * 2 * MEMORY}, compression)
    assert_refused(path, "compressed or encrypted")


@pytest.mark.parametrize("claim", [lambda size: 2**31, lambda size: size - 1000])
def test_members_that_claim_more_than_the_file_holds(path, claim):
    """The second claim fits the file once, so only the sum over the members gives it away."""
    size = path.stat().st_size
    with zipfile.ZipFile(path, "a") as archive:
        for member in archive.infolist():
            member.compress_size = claim(size)
        archive.comment = b""  # has the directory written again
    assert_refused(path, "more bytes than the file holds|Overlapped entries")


def test_arrays_in_the_other_byte_order_and_layout(path):
    members = read_members(path)
    for name in members.keys() - {"header.json"}:
        array, file = np.load(io.BytesIO(members[name])), io.BytesIO()
        np.save(file, array.astype(array.dtype.newbyteorder(), order="F"))
        repack(path, {name: file.getvalue()})
    assert_same_state(blm.load(path).state(), MAKERS["posterior"]().state())


@pytest.mark.parametrize("kind", MAKERS)
def test_damaged_bytes_are_refused_or_harmless(path, kind, rng):
    obj = MAKERS[kind]()
    blm.save(obj, path)
    data, refused = path.read_bytes(), 0
    with little_memory():
        for _ in range(300):
            path.write_bytes(mutate(data, rng))
            if (loaded := load_or_none(path)) is None:
                refused += 1
            else:
                assert_same_state(loaded.state(), obj.state())
    assert refused > 200


def use_if_it_loads(path):
    """Return whether a file loads. If so, its object gives results or ordinary errors."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the numbers may be absurd
        if (obj := load_or_none(path)) is None:
            return False
        with contextlib.suppress(ValueError):
            obj = feed(obj, LATER)
            if isinstance(obj, blm.Stream):
                obj.remove(X[0], Y[0])
        with contextlib.suppress(ValueError):
            for post in posteriors(obj):
                assert len(post.names) == len(post.coef.std)
                str(post.summary())
        blm.save(obj, path)
    return True


@pytest.mark.parametrize("kind", MAKERS)
def test_damaged_members_with_sound_checksums(path, kind, rng):
    blm.save(MAKERS[kind](), path)
    data, members, outcomes = path.read_bytes(), read_members(path), set()
    with little_memory():
        for name in rng.choice([*members, "header.json"], 150):
            path.write_bytes(data)
            repack(path, {name: mutate(members[name], rng)})
            outcomes.add(use_if_it_loads(path))
    assert outcomes == {True, False}


ABSENT = object()
NONSENSE = [ABSENT, None, True, -1, 0, 1, 2.5, 10**6, 2**63, 10**400, np.inf, np.nan, "x", [], {}]
NONSENSE += [[1], ["x"], {"x": 1}, np.ones(2), np.empty((10**6, 0)), np.empty((0, 2000, 2000))]


def variations(value):
    """Yield copies of a tree, each with one entry replaced by nonsense or by something near it."""
    yield from NONSENSE
    if isinstance(value, np.ndarray) and value.ndim:
        yield from (value[1:], value[..., 1:], value[None], value.astype(str), value.astype("f4"))
        yield from (-value, 0 * value.astype(bool), value + 10**6, np.full(value.shape, np.nan))
    elif isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for item in variations(value[key]):
                changed = copy.copy(value)
                changed[key] = item
                if item is ABSENT:
                    del changed[key]
                yield changed


@pytest.mark.parametrize("kind", MAKERS)
def test_each_entry_replaced_by_nonsense(path, kind):
    obj, outcomes = MAKERS[kind](), set()
    for state in variations(obj.state()):
        if state is not ABSENT:
            with path.open("wb") as file:
                write_archive(file, type(obj).__name__, state)
            with little_memory():
                outcomes.add(use_if_it_loads(path))
    assert outcomes == {True, False}


FILES = sorted((Path(__file__).parents[1] / "saved").glob("*.npz"))
FRAME = pd.DataFrame({"x": [1.0, 2, 3], "z": 1.0, "k": 4, "g": list("abc"), "w": 1.0, "y": 9.0})
EVERY_KIND = {file.stem: partial(blm.load, file, trust_formula=True) for file in FILES} | {
    "pooled": lambda: blm.fit(X, Y, blm.Pooled(), groups=ARMS),
    "tuned": lambda: blm.fit(X, Y, blm.Ridge()),
    "ard": lambda: blm.fit(X, Y, blm.ARD()),
    "hyper-g": lambda: blm.fit(X, Y, blm.GPrior("hyper-g")),
    "sparse": lambda: blm.fit(scipy.sparse.csr_array(X.T), Y[:2], blm.Ridge(1.0)),
}


def use_in_every_way(obj):
    """Each read of a posterior, on rows that suited it before the damage, returns or refuses."""
    for post in posteriors(obj):
        p = post.stats.p
        rows = np.arange(3.0 * p).reshape(3, p) ** 2 % 7
        rows, y = (FRAME, None) if post.formula else (rows, np.ones(3))
        groups = {} if post.groups is None else {"groups": post.groups[[0, 0, 0]]}
        for use in [
            lambda post, rows, y, groups: post.predict(rows, **groups).interval(),
            lambda post, rows, y, groups: post.update(rows, y, **groups).coef.std,
            lambda post, *_: (str(post.summary()), post.coef.cov, post.sample(2, rng=0)),
            lambda post, *_: post.log_evidence,
            lambda post, *_: post.shrinkage(),
            lambda post, *_: pickle.loads(pickle.dumps(post)),
            lambda post, *_: post[0].coef.mean,
        ]:
            with contextlib.suppress(ValueError, TypeError):
                use(post, rows, y, groups)


@pytest.mark.filterwarnings("ignore")  # the numbers may be absurd
@pytest.mark.parametrize("kind", EVERY_KIND)
def test_every_kind_is_refused_or_usable_after_damage(path, kind, rng):
    obj = EVERY_KIND[kind]()
    blm.save(obj, path)
    data, members, outcomes = path.read_bytes(), read_members(path), set()
    states = [state for state in variations(obj.state()) if state is not ABSENT]
    for i in rng.permutation(len(states))[:150]:
        for damage in "state", "bytes":
            if damage == "state":
                with path.open("wb") as file:
                    write_archive(file, type(obj).__name__, states[i])
            else:
                name = rng.choice([*members, "header.json"])
                path.write_bytes(data)
                repack(path, {name: mutate(members[name], rng)})
            loaded = load_or_none(path, trust_formula=True)
            outcomes.add(loaded is None)
            if loaded is not None:
                with contextlib.suppress(ValueError):
                    use_in_every_way(loaded)
    assert outcomes == {True, False}


@pytest.mark.parametrize("kind", ["SufficientStats", "Stream", "StreamBank"])
def test_a_stack_of_no_triangles_cannot_claim_a_width(path, kind):
    p = 10**4
    shapes = {"upper": (p + 1, p + 2), "pivots": (p + 2,), "origin": (p + 2,), "tally": (3,)}
    triangles = {name: np.empty((0, *shape)) for name, shape in shapes.items()}
    changes = {"triangles": triangles, "ledgers": np.empty((0, 2 * p + 8)), "names": None}
    with path.open("wb") as file:
        write_archive(file, kind, MAKERS["stream"]().state() | changes)
    assert_refused(path, "not valid: expected .* triangle")


def test_a_bank_cannot_pass_for_a_stream(path):
    blm.save(MAKERS["bank"](), path)
    edit_header(path, kind="Stream")
    assert_refused(path, "Stream is not valid")
