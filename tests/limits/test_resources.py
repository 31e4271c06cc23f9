"""Memory, threads and processes."""

import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

import blm


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def tall():
    return oracle.make_data(1_000_000, 4)


FORMS = {
    "float64": lambda X, y: (X, y, {}),
    "float32": lambda X, y: (X.astype("f4"), y.astype("f4"), {}),
    "integer": lambda X, y: (X.astype("i4"), y.astype("i8"), {}),
    "Fortran": lambda X, y: (np.asfortranarray(X), y, {}),
    "strided": lambda X, y: (X[::-1, ::2], y[::-1], {}),
    "byte-swapped": lambda X, y: (X.astype(X.dtype.newbyteorder()), y, {}),
    "ill-conditioned": lambda X, y: (X[:, :1] + 1e-6 * X, y, {}),
    "weighted": lambda X, y: (X, y, {"weights": np.abs(y), "counts": np.abs(y).astype("f4")}),
    "missing": lambda X, y: (X, np.where(y > 0, y, np.nan), {"missing": "drop"}),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_fit_needs_under_a_byte_a_row(tall, form):
    X, y, options = form(*tall)
    assert peak_bytes(lambda: blm.fit(X, y, workers=2, **options).coef.std) < len(y)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_predict_needs_only_its_output(dtype):
    X, y = oracle.make_data(100_000, 30)
    post, X = blm.fit(X, y), X.astype(dtype)
    assert peak_bytes(lambda: post.predict(X).std) < 6 * y.nbytes


def test_neither_a_stream_nor_batches_keep_their_rows(tall):
    X, y = tall
    stream = blm.Stream(4)
    batches = ((X[i : i + 100].copy(), y[i : i + 100].copy()) for i in range(0, 100_000, 100))

    def feed():
        for i in range(20_000):
            stream.update(X[i], y[i])

    assert peak_bytes(feed) < 20_000
    assert peak_bytes(lambda: blm.SufficientStats.from_batches(batches)) < 200_000


@pytest.mark.parametrize("closeness", [1.0, 1e-6], ids=["well-conditioned", "ill-conditioned"])
@pytest.mark.parametrize("shape", [(300_001, 5), (30_011, 45), (5003, 210)], ids=str)
def test_workers_do_not_change_a_single_bit(shape, closeness, rng):
    X, y = oracle.make_data(*shape)
    X[:, 1] = X[:, 0] + closeness * X[:, 1]
    weights = rng.uniform(0, 2, len(y))
    alone = blm.fit(X, y, weights=weights, workers=1)
    oracle.assert_posterior(alone, oracle.conjugate(X, y, weights=weights), tol=1e-7)
    for workers in (2, 3, 8, None):
        oracle.assert_same_posterior(blm.fit(X, y, weights=weights, workers=workers), alone, tol=0)


def fit_and_predict(shape):
    X, y = oracle.make_data(*shape)
    return blm.fit(X, y, workers=2).predict(X).interval()


SHAPES = [(50, 3), (200_000, 10), (2000, 150)] * 2


def test_callers_on_many_threads_get_the_same_numbers():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fit_and_predict, SHAPES))
    for shape, result in zip(SHAPES, results, strict=True):
        assert_array_equal(result, fit_and_predict(shape))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_after_threads_have_run():
    expected = list(map(fit_and_predict, SHAPES))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(fit_and_predict, SHAPES).get(timeout=120)
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted)


def test_a_small_fit_starts_no_thread_and_imports_nothing_heavy():
    script = """
import sys, threading, blm
blm.fit([1, 2, 3, 4], [2, 1, 5, 4]).predict([5]).interval()
assert threading.active_count() == 1
assert "scipy.stats" not in sys.modules
"""
    run = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_a_thread_can_fit_after_the_main_one_has_ended():
    script = """if True:
        import threading, numpy as np, blm
        X = np.random.default_rng(0).normal(size=(400_000, 5))
        def work():
            threading.main_thread().join()
            print(blm.fit(X[:, 1:], X[:, 0], workers=2).n)
        threading.Thread(target=work).start()"""
    run = subprocess.run([sys.executable, "-Pc", script], capture_output=True, text=True)
    assert run.stdout.split()[-1:] == ["400000"], run.stderr
