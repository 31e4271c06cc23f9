"""Each limit of docs/limits.md is refused at once, in a process with little memory and time."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import blm
from blm.errors import TooLargeError


def ones(*shape):
    """Return an array that takes no memory."""
    return np.broadcast_to(1.0, shape)


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def rows(n, p):
    return noise(n, p), noise(n)


def diagonal(n, p):
    return sparse.eye_array(n, p, format="csr"), noise(n)


TOO_LARGE = {
    "columns": lambda: blm.fit(ones(10**6, 10**5), ones(10**6)),
    "models": lambda: blm.fit(ones(10**8, 30, 5), ones(10**8, 30)),
    "dense wide rows": lambda: blm.fit(ones(1000, 10**6), ones(1000), blm.Ridge(1.0)),
    "sparse wide rows": lambda: blm.fit(*diagonal(30_000, 10**5), blm.Ridge(1.0)),
    "tuned sparse wide rows": lambda: blm.fit(*diagonal(30_000, 10**5), blm.Ridge()),
    "ARD": lambda: blm.fit(*diagonal(10**5, 10**5), blm.ARD()),
    "stream": lambda: blm.Stream(10**5),
    "window": lambda: blm.Stream(3, window=10**9),
    "bank": lambda: blm.StreamBank(10**8, 5),
    "run": lambda: blm.Stream(3).run(ones(10**9, 3), ones(10**9)),
    "rolling": lambda: blm.rolling(ones(10**9, 3), ones(10**9), window=10),
    "tuned rolling": lambda: blm.rolling(*rows(50_000, 100), blm.Ridge(), window=200),
    "alphas": lambda: blm.lasso_path(*rows(5, 10**5), np.linspace(1, 2, 10**4)),
    "folds": lambda: blm.lasso_cv(*rows(5, 10**5), np.linspace(1, 2, 10**4)),
    "chains": lambda: blm.sample(*rows(30, 3), blm.Horseshoe(), draws=10**8),
    "averaging": lambda: blm.average_models(*rows(5, 10**5)),
    "predict": lambda: blm.fit(*rows(30, 3)).predict(ones(10**9, 3)),
    "tuned predict": lambda: blm.fit(*rows(30, 3), blm.Ridge()).predict(ones(10**9, 3)),
    "lasso predict": lambda: blm.lasso_path(*rows(30, 3)).predict(ones(10**8, 3)),
    "bank predict": lambda: blm.StreamBank(
        1000, 3, blm.Gaussian(cov=1.0, noise_var=1.0, include_intercept=True)
    ).predict(ones(10**7, 3)),
    "cov": lambda: blm.fit(*rows(30, 3)).predict(ones(10**5, 3)).cov,
    "draws": lambda: blm.fit(*rows(30, 3)).sample(10**9),
    "predictive draws": lambda: blm.fit(*rows(30, 3)).predict(ones(1000, 3)).sample(10**6),
}
TOO_MANY = {
    "64": lambda: blm.fit(*rows(400, 64), blm.Pooled(), groups=np.arange(400) % 4),
    "30 free": lambda: blm.average_models(*rows(100, 31), method="enumeration"),
    "250 in all": lambda: blm.average_models(
        *rows(300, 251), keep=[f"x{j}" for j in range(250)], method="enumeration"
    ),
    r"1e\+14": lambda: blm.fit(*rows(30, 3), blm.Ridge(), counts=1e13),
}


def try_all():
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    for name, request in TOO_LARGE.items():
        print(name, flush=True)
        with pytest.raises(TooLargeError, match=r"would take [\d,.]+ GiB.*; \w+"):
            request()
    for limit, request in TOO_MANY.items():
        with pytest.raises(ValueError, match=limit):
            request()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="it reserves terabytes")
def test_each_limit_is_refused_under_caps_on_memory_and_time():
    # Each of BLAS's threads reserves address space.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    run = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr


if __name__ == "__main__":
    try_all()
