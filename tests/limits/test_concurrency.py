"""Objects shared by threads, forks in the middle of calls, and joblib's pools."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import oracle
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import blm

X, Y = oracle.make_data(600, 12)
BROAD, BROAD_Y = oracle.make_data(230, 210)  # wide enough for BLAS
GROUPS = np.arange(600) % 6
SHARED_PRIOR = blm.Gaussian(cov=np.eye(12) + 0.5, noise_var=1.0)

FITS = {
    "flat": partial(blm.fit, X, Y),
    "shared prior": partial(blm.fit, X, Y, SHARED_PRIOR),
    "tuned": partial(blm.fit, X, Y, blm.Ridge()),
    "hyper-g": partial(blm.fit, X, Y, blm.GPrior("hyper-g")),
    "ard": partial(blm.fit, X, Y, blm.ARD()),
    "sparse": partial(
        blm.fit, scipy.sparse.csr_array(X * (np.arange(X.size).reshape(X.shape) % 5 == 0)), Y
    ),
    "wide": partial(blm.fit, X[:8], Y[:8], blm.Ridge(1.0)),
    "responses": partial(blm.fit, X, np.column_stack([Y, Y**2]), blm.Ridge()),
    "sampled": partial(blm.sample, X, Y, blm.BayesianLasso(), draws=400, warmup=100, rng=0),
    "averaged": partial(blm.average_models, X, Y, blm.GPrior("hyper-g")),
}
BLAS_CALLS = [
    lambda: blm.fit(BROAD, BROAD_Y).coef.std,
    lambda: blm.fit(BROAD, BROAD_Y, blm.Ridge()).coef.std,
    lambda: blm.fit(BROAD[:100], BROAD_Y[:100], blm.Ridge(1.0)).coef.std,
    lambda: blm.lasso_path(BROAD, BROAD_Y, [0.3, 0.1]).coef,
    lambda: blm.fit(X[:, :2], Y, blm.Pooled(), groups=GROUPS).coef.mean,
]


def at_once(call, threads=4):
    """Return the results of a call that several threads start together."""
    barrier, interval = threading.Barrier(threads), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda _: (barrier.wait(), call())[1], range(threads)))
    finally:
        sys.setswitchinterval(interval)


def read(post):
    predictive = post.predict(X[:5])
    parts = post.coef.mean, post.coef.std, post.coef.cov, *post.coef.interval(), predictive.std
    return np.concatenate([*map(np.ravel, parts), predictive.sample(2, rng=0).ravel()])


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_threads_share_a_prior_and_the_first_reads_of_a_posterior(fit):
    results = at_once(lambda: read(fit()))
    for _ in range(3):
        results += at_once(partial(read, fit()))
    assert_allclose(results, [read(fit())] * len(results), rtol=1e-12)


def test_threads_take_the_blas_routes_together():
    expected = [call() for call in BLAS_CALLS]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda call: call(), 2 * BLAS_CALLS)
        for result, wanted in zip(results, 2 * expected, strict=True):
            assert_allclose(result, wanted, rtol=1e-12)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_joblib_pools(backend):
    """Posteriors travel both ways, and loky hands the arrays over as read-only maps."""
    with joblib.Parallel(2, backend=backend, max_nbytes=1000) as pool:
        fitted = pool(joblib.delayed(fit)() for fit in FITS.values())
        predicted = pool(joblib.delayed(post.predict)(X) for post in fitted)
    for fit, result in zip(FITS.values(), predicted, strict=True):
        assert_allclose(result.std, fit().predict(X).std, rtol=1e-10)


FORKS = """
import os, signal, sys, threading, time, warnings
import numpy as np, blm

warnings.simplefilter("ignore", DeprecationWarning)
signal.alarm(100)
rng = np.random.default_rng(0)
shape = {"pool": (200_000, 10), "blas": (1000, 400)}.get(sys.argv[1], (5000, 20))
X, y, stream = rng.normal(size=shape), rng.normal(size=shape[0]), blm.Stream(20)
path = blm.lasso_path(X[:100, :20], y[:100])

def work():
    if sys.argv[1] == "product":
        return path.predict(X)
    if sys.argv[1] != "stream":
        return blm.fit(X, y, workers=2).coef.mean
    stream.update(X, y)
    return stream.posterior.coef.mean

def keep_working():
    while not done.is_set():
        assert np.allclose(work(), expected)

expected, done = work(), threading.Event()
thread = threading.Thread(target=keep_working)
thread.start()
for _ in range(8):
    time.sleep(0.003)
    if os.fork() == 0:
        signal.alarm(50)
        try:
            os._exit(0 if np.allclose(work(), expected) else 1)
        except RuntimeError as error:  # the child's copy of the stream is half updated
            os._exit(0 if sys.argv[1] == "stream" and "forked" in str(error) else 1)
    assert os.wait()[1] == 0
assert thread.is_alive()
done.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("route", ["pool", "blas", "product", "stream"])
def test_fork_while_another_thread_is_inside_a_call(route):
    run = subprocess.run([sys.executable, "-Pc", FORKS, route], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
