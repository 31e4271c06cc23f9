"""Calls give back all their memory and references, whether they return or raise."""

import contextlib
import gc
import pickle
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import misuse
import numpy as np
import pandas as pd
import pytest
from misuse import KNOWN, X, Y

import blm

ROW, BAD_ROW, RNG = X[0].copy(), np.full(3, np.nan), np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def resident_bytes():
    """Return the resident memory, where the system tells: it sees what C allocates too."""
    status = Path("/proc/self/status")
    return 1024 * int(status.read_text().split("VmRSS:")[1].split()[0]) if status.exists() else 0


def repeat(call, times):
    for _ in range(times):
        call()
    gc.collect()
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # which keep attributes' names


def assert_no_leak(call, times, *inputs):
    watched = [X, Y, ROW, KNOWN, RNG, *inputs]
    repeat(call, 20)
    references, resident = list(map(sys.getrefcount, watched)), resident_bytes()
    blocks = sys.getallocatedblocks()
    repeat(call, times)
    assert sys.getallocatedblocks() - blocks < 100 + times / 100
    assert resident_bytes() - resident < 2**22
    assert list(map(sys.getrefcount, watched)) == references

    tracemalloc.start()  # which alone sees a small buffer, but is slow
    try:
        repeat(call, 20)
        before = tracemalloc.get_traced_memory()[0]
        repeat(call, 200)
        assert tracemalloc.get_traced_memory()[0] - before < 200 * 40
    finally:
        tracemalloc.stop()


def trained(obj):
    obj.update(*[np.arange(20) % 2] * isinstance(obj, blm.StreamBank), X, Y)
    return obj


def learn_and_unlearn(stream):
    stream.update(ROW, 1.0)
    stream.remove(ROW, 1.0)


PER_ROW = {
    "update": lambda: partial(blm.Stream(3).update, ROW, 1.0),
    "window": lambda: partial(blm.Stream(3, window=50, forget=0.99).update, [1, 2.0, 3], 1),
    "mapping": lambda: partial(blm.Stream(["a"]).update, {"a": 1.0}, np.float32(1)),
    "remove": lambda: partial(learn_and_unlearn, trained(blm.Stream(3, KNOWN))),
    "stream predict": lambda: partial(trained(blm.Stream(3)).predict, ROW),
    "posterior predict": lambda: partial(blm.fit(X, Y).predict, ROW),
    "bank update": lambda: partial(blm.StreamBank(2, 3).update, 1, ROW, 1.0),
    "bank predict": lambda: partial(trained(blm.StreamBank(2, 3)).predict, ROW),
    "thompson": lambda: partial(trained(blm.StreamBank(2, 3)).thompson, ROW, RNG),
}


@pytest.mark.parametrize("make", PER_ROW.values(), ids=PER_ROW)
def test_a_million_calls_for_one_row(make):
    call = make()
    assert_no_leak(call, 1_000_000, *call.args)


def fit_and_read(verb):
    # A frame keeps hundreds of dead weak references to its views, so each call gets its own.
    frames = {
        k: pickle.loads(pickle.dumps(v))
        for k, v in verb.keywords.items()
        if isinstance(v, pd.DataFrame | pd.Series)
    }
    result = verb(**frames)
    if isinstance(result, blm.Posterior):
        result.coef.std.sum()
        result.sample(rng=RNG)


#: Calls that take milliseconds, and so are repeated less.
SLOW = {"pooled", "cv", "sample", "average", "sensitivity", "formula"}


@pytest.mark.filterwarnings("ignore::blm.ConvergenceWarning")
@pytest.mark.parametrize("name", misuse.VERBS)
def test_many_calls_of_each_verb(name):
    verb = misuse.VERBS[name]
    arrays = [value for value in verb.keywords.values() if isinstance(value, np.ndarray)]
    assert_no_leak(partial(fit_and_read, verb), 200 if name in SLOW else 2000, *arrays)


def test_many_calls_that_raise_or_copy():
    stream, bank = trained(blm.Stream(3)), blm.StreamBank(2, 3)
    failing = [
        partial(stream.update, BAD_ROW, 1.0),
        partial(stream.remove, 100 * ROW, 1.0),
        partial(bank.update, 5, ROW, 1.0),
        partial(bank.thompson, ROW),
        partial(blm.fit, X[:2], Y[:2]),
        partial(blm.fit, X, Y, weights=-np.ones(20)),
    ]

    def call():
        for each in failing:
            with contextlib.suppress(ValueError, IndexError):
                each()
                raise AssertionError
        pickle.loads(pickle.dumps(stream))

    assert_no_leak(call, 2000, BAD_ROW, stream, bank)
