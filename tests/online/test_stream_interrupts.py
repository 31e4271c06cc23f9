"""Ctrl-C stops a long pass over rows, and leaves a stream as it was."""

import pickle
import signal
import time
from contextlib import contextmanager

import numpy as np
import oracle
import pytest

import blm

P = 300
X, Y = oracle.make_data(400, P)
#: Minutes of work in no memory.
MANY = np.broadcast_to(X[0], (400_000, P)), np.broadcast_to(Y[0], 400_000)
#: A block that is reduced at once needs more rows to last as long as the wait.
MORE = np.broadcast_to(X[0], (3_000_000, P)), np.broadcast_to(Y[0], 3_000_000)
SLOW = blm.Gaussian(cov=1.0, noise_var=1.0)  # under forgetting, it costs O(p³) a row


@contextmanager
def interrupted(after=0.3):
    """Expect a KeyboardInterrupt, sent once the process has worked for so many seconds."""
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, after)
    start = time.process_time()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    time.sleep(0.05)
    stopped = time.process_time()
    assert stopped - start < after + 2
    time.sleep(0.05)
    assert time.process_time() - stopped < 0.04, "a thread is still at work"


# With heavy tails, a block cannot skip the rows that would pass through its window.
@pytest.mark.parametrize(
    "memory", [{}, {"forget": 0.9999, "window": 350, "noise": blm.HeavyTailed(4)}], ids=str
)
@pytest.mark.parametrize("method", ["update", "run"])
def test_an_interrupted_stream_is_unchanged(method, memory):
    stream = blm.Stream(P, **memory)
    stream.update(X, Y)
    before, expected = pickle.dumps(stream), stream.predict(X[1]).interval()
    with interrupted(0.5):
        getattr(stream, method)(*(MORE if method == "update" and not memory else MANY))
    assert pickle.dumps(stream) == before
    assert stream.predict(X[1]).interval() == expected


@pytest.mark.parametrize("window", [None, 350])
def test_a_stream_interrupted_in_lanes_is_unchanged(window):
    rows = np.tile(X[:, :150].astype(np.float32), (500, 1)), np.tile(Y, 500)
    stream = blm.Stream(150, window=window)
    stream.update(X[:, :150], Y)
    before = pickle.dumps(stream)
    with interrupted(0.1):
        stream.run(*rows)
    assert pickle.dumps(stream) == before


def test_an_interrupted_bank_is_unchanged():
    bank = blm.StreamBank(4, P, SLOW)
    bank.update(np.arange(400) % 4, X, Y)
    before, expected = pickle.dumps(bank), bank.predict(X[1]).mean
    with interrupted(0.5):
        bank.update(1 + np.arange(3_000_000) % 2, *MORE)
    assert pickle.dumps(bank) == before
    np.testing.assert_array_equal(bank.predict(X[1]).mean, expected)


@pytest.mark.parametrize("workers", [1, 3])
def test_rolling_stops_on_every_thread(workers):
    rows = np.tile(X, (50, 1)), np.tile(Y, 50)
    with interrupted():
        blm.rolling(*rows, SLOW, forget=0.99, groups=np.arange(20_000) % 4, workers=workers)


def test_the_pass_for_the_spreads_stops():
    rolled = blm.rolling(np.tile(X, (25, 1)), np.tile(Y, 25))
    with interrupted(0.1):
        _ = rolled.coef.std
