import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import hypothesis
import numpy as np
import oracle
import pytest

import blm

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

# For the processes that run tests side by side, where idle BLAS threads would spin on busy cores.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


class Model(NamedTuple):
    """A prior on four slopes, and the dense function `exact(X, y, **options)` that solves it."""

    prior: object
    exact: Callable[..., oracle.Exact]


def _model(prior, exact, *args, **kwargs):
    return Model(prior(*args, **kwargs), lambda X, y, **fit: exact(X, y, *args, **kwargs, **fit))


_gaussian = partial(_model, blm.Gaussian, oracle.conjugate)
_nig = partial(_model, blm.NormalInverseGamma, oracle.conjugate)
_MEAN = np.array([0.5, -1.0, 0.0, 2.0])
_COV = 0.3 * np.eye(4) + 0.2

MODELS = {
    "flat": _model(blm.Flat, oracle.conjugate),
    "gaussian": _gaussian(mean=_MEAN, cov=_COV, noise_var=0.6),
    "nig": _nig(mean=_MEAN, cov=_COV, nu=5.0, s=2.0),
    "nig-partly-flat": _nig(mean=_MEAN, cov=np.array([1.0, np.inf, 0.0, 0.1])),
    "g-n": _model(blm.GPrior, oracle.g_prior),
    "g-given": _model(blm.GPrior, oracle.g_prior, 7.0, mean=_MEAN, nu=3.0, s=1.5),
    "ridge": _model(blm.Ridge, oracle.ridge, 2.5),
    "ridge-raw": _model(blm.Ridge, oracle.ridge, 2.5, standardize=False),
}


@pytest.fixture(params=MODELS)
def model(request):
    """Each family of conjugate prior, sized for `data`."""
    return MODELS[request.param]


@pytest.fixture(params=[True, False], ids=["intercept", "origin"])
def intercept(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(20240)


@pytest.fixture
def data():
    """Forty rows of four columns, and their responses."""
    return oracle.make_data(40, 4)


@pytest.fixture(params=["plain", "weights", "counts", "weights+counts"])
def weighting(request):
    """Keyword arguments that weight the rows of `data`, dropping the first and a few more."""
    weights, counts = np.random.default_rng(1).uniform(0.2, 3, (2, 40))
    weights[[0, 17]] = counts[[0, 5, 39]] = 0
    options = {"weights": weights, "counts": counts}
    return {name: value for name, value in options.items() if name in request.param}


@pytest.fixture(scope="session")
def reference_data():
    """The folder of data sets with published answers."""
    folder = os.environ.get("BLM_REFERENCE_DATA")
    if not folder:
        pytest.skip("BLM_REFERENCE_DATA does not name a folder of reference data")
    return Path(folder)


def pytest_sessionstart():
    # A shell's background job starts with Ctrl-C ignored, and the tests that send it would hang.
    signal.signal(signal.SIGINT, signal.default_int_handler)
