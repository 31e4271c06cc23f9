"""blm shares a process: with other threads, with BLAS, with pickles, and under its limits."""

import ast
import copy
import os
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal

import blm

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4))
Y = X @ [300.0, 2, 0, 0] + RNG.normal(size=120)
WIDE = RNG.normal(size=(20, 300))
WIDE_Y = 3 * WIDE[:, 0] + RNG.normal(size=20)
NEW = RNG.normal(size=(4, 300))


def sampled(X, y):
    return blm.sample(X, y, blm.BayesianLasso(), draws=400, warmup=100, rng=0)


def streamed(X, y):
    stream = blm.Stream(X.shape[1], blm.Ridge(1.0))
    stream.update(X[1:], y[1:])
    stream.update(X[0], y[0])
    return stream.predict(X[1]).mean


FLAG_READS = {
    "X": lambda f: blm.fit(f, Y).coef.mean,
    "Fortran order": lambda f: blm.fit(np.asfortranarray(f), Y).coef.mean,
    "y": lambda f: blm.fit(X, f[:, 0]).coef.mean,
    "weights": lambda f: blm.fit(X, Y, weights=f[:, 0], counts=f[:, 1]).noise_var.mean,
    "groups": lambda f: blm.fit(X, Y, groups=f[:, 0]).coef.mean,
    "stack": lambda f: blm.fit(f.reshape(4, 30, 4), Y.reshape(4, 30)).coef.mean,
    "wide": lambda f: blm.fit(f.T, Y[:4], blm.Ridge(1.0)).predict(f.T).mean,
    "sparse": lambda f: blm.fit(scipy.sparse.csr_array(f), Y).coef.mean,
    "frame": lambda f: blm.fit(pd.DataFrame(f), Y).coef.mean,
    "formula": lambda f: (
        blm.fit("y ~ a * b", pd.DataFrame({"a": f[:, 0], "b": f[:, 1], "y": Y})).coef.mean
    ),
    "predict": lambda f: blm.fit(X, Y).predict(f).std,
    "lasso": lambda f: blm.lasso_path(f, Y, [0.1]).predict(f),
    "stream": lambda f: streamed(f, Y),
    "rolling": lambda f: blm.rolling(f, Y, blm.Ridge(1.0), window=40).coef.mean,
    "loo": lambda f: blm.fit(f, Y).loo(f, Y).mean,
}


@pytest.mark.parametrize("read", FLAG_READS.values(), ids=FLAG_READS)
def test_any_nonzero_byte_of_a_boolean_is_one(read):
    raw = np.random.default_rng(1).choice(np.uint8([0, 0, 0, 1, 2, 255]), size=(120, 4))
    assert_array_equal(read(raw.view(bool)), read(raw != 0))


PREDICTORS = {
    "path": lambda: blm.lasso_path(X, Y, [1.0, 0.1]),
    "estimate": lambda: blm.lasso_path(X, Y, [0.1])[0],
    "sampled": lambda: sampled(X, Y),
    "averaged": lambda: blm.average_models(X, Y),
    "tuned": lambda: blm.fit(X, Y, blm.Ridge()),
    "singular prior": lambda: blm.fit(X, Y, blm.Gaussian(cov=np.ones((4, 4)), noise_var=1.0)),
}


@pytest.mark.parametrize("layout", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
@pytest.mark.parametrize("fit", PREDICTORS.values(), ids=PREDICTORS)
def test_overflow_in_the_last_of_many_rows_is_refused(fit, layout):
    rows = np.ones((20_000, 4))
    rows[0, 1], rows[-1, 0] = np.nan, 1e307
    with pytest.raises(ValueError, match="overflow"):
        fit().predict(layout(rows))


def test_a_missing_value_is_no_overflow():
    rows = X.copy()
    rows[5, 0] = np.nan
    fitted = PREDICTORS["path"]().predict(rows)
    assert_array_equal(np.isnan(fitted).any(axis=1), np.arange(120) == 5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fit", PREDICTORS.values(), ids=PREDICTORS)
def test_flags_that_blas_raises_on_ordinary_data_are_ignored(fit, monkeypatch):
    def read():
        result = fit().predict(X)
        if isinstance(result, np.ndarray):
            return result
        return np.r_[result.mean, result.std, result.cov[0], result.sample(rng=0)]

    def raising_every_flag(product):
        def flagged(*args):
            np.divide([1e300, 1e-300, 1, 0], [1e-300, 1e300, 0, 0])
            return product(*args)

        return flagged

    expected = read()
    for name in "matmul", "vecdot":
        monkeypatch.setattr(np, name, raising_every_flag(getattr(np, name)))
    assert_array_equal(read(), expected)


def test_no_product_or_factorisation_goes_round_the_guard():
    bare = re.compile(r"np\.(dot|vecdot|matmul|inner|tensordot|cov)$|.*(linalg|blas|lapack)\.")
    package, found = Path(blm.__file__).parent, []
    for path in set(package.rglob("*.py")) - {package / "_backend" / "blas.py"}:
        for node in ast.walk(ast.parse(path.read_bytes())):
            name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            by_axis = name == "np.linalg.norm" and node.keywords  # which sums without BLAS
            is_call = bare.match(name) and "(" not in name and not by_axis
            if is_call or isinstance(getattr(node, "op", None), ast.MatMult):
                found.append(f"{path.name}:{node.lineno}")
    assert not found, "use dot, vecdot or call_blas from blm._backend.blas"


@pytest.fixture
def paused_fit(monkeypatch):
    """Hold another thread's wide fit inside LAPACK; call the result to let it finish."""
    inside, go_on, dpotrf = threading.Event(), threading.Event(), scipy.linalg.lapack.dpotrf

    def paused(*args, **options):
        inside.set()
        assert go_on.wait(20)
        return dpotrf(*args, **options)

    monkeypatch.setattr(scipy.linalg.lapack, "dpotrf", paused)
    rows = np.random.default_rng(0).normal(size=(100, 400))
    with ThreadPoolExecutor(1) as pool, threadpoolctl.threadpool_limits(2):
        fit = pool.submit(blm.fit, rows, rows[:, 0], blm.Ridge(1.0))
        assert inside.wait(20)
        yield lambda: (go_on.set(), fit.result())
        go_on.set()


def test_small_calls_do_not_wait_for_another_threads_fit(paused_fit):
    path = blm.lasso_path(X, Y, [1e-6])
    assert_allclose(path.predict(X)[:, 0], blm.fit(X, Y).predict(X).mean, atol=1e-2)
    paused_fit()


def test_a_limit_on_blas_that_outlasts_a_fit_restores_the_usual_threads(paused_fit):
    with threadpoolctl.threadpool_limits(1):  # as scikit-learn's KMeans sets
        paused_fit()
    assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {2}


def test_blas_gets_its_threads_back_even_after_an_error():
    script = """
import blm, numpy, pytest, threadpoolctl
X = numpy.random.default_rng(0).normal(size=(40, 300))
threadpoolctl.threadpool_limits(2)
blm.fit(X, X[:, 0], blm.Ridge(1.0))
pytest.raises(ValueError, blm.fit, X * 1e200, X[:, 0], blm.Ridge(1.0))
assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {2}
"""
    subprocess.run([sys.executable, "-Pc", script], check=True)  # where no other thread runs


WIDE_PRIORS = [blm.Ridge(1.0), blm.Ridge(), blm.Gaussian(cov=1.0, noise_var=1.0), blm.ARD()]


@pytest.mark.parametrize("responses", [WIDE_Y, np.c_[WIDE_Y, WIDE_Y**2]], ids=["one", "two"])
@pytest.mark.parametrize("prior", WIDE_PRIORS, ids=repr)
def test_pickled_distributions_of_a_wide_fit_hold_no_rows(prior, responses):
    post = blm.fit(WIDE, responses, prior)
    for result in post.predict(NEW), post.predict(NEW[0]), post.coef, post.noise_var:
        saved = pickle.dumps(result)
        assert not any(value.tobytes() in saved for value in WIDE[:, 7])
        twin = pickle.loads(pickle.dumps(pickle.loads(saved)))
        for read in "mean", "std", "cov":
            assert_allclose(getattr(twin, read), getattr(result, read), rtol=1e-12)
        assert_allclose(twin.interval(), result.interval(), rtol=1e-8)
        assert_allclose(twin.logpdf(0.5), result.logpdf(0.5), rtol=1e-8)


@pytest.mark.parametrize("prior", WIDE_PRIORS[:3], ids=repr)
def test_a_pickled_wide_prediction_has_no_room_for_the_rows_in_any_form(prior):
    rows = np.random.default_rng(0).normal(size=(20, 5000))
    assert len(pickle.dumps(blm.fit(rows, WIDE_Y, prior).predict(rows[:3]))) < rows[0].nbytes


@pytest.mark.parametrize("prior", [WIDE_PRIORS[0], WIDE_PRIORS[2]], ids=repr)
def test_a_pickled_wide_prediction_draws_jointly(prior):
    post = blm.fit(WIDE, np.c_[WIDE_Y, 5 * WIDE_Y], prior)
    result = post.predict(NEW[[0, 0, 1]] / 10, weights=[1, 2, 4])
    draws = pickle.loads(pickle.dumps(result)).sample(100_000, rng=0)
    for i, cov in enumerate(result.cov):
        assert_allclose(np.cov(draws[..., i].T), cov, atol=0.02 * cov.max())
    assert_allclose((draws.mean(axis=0) - result.mean) / result.std, 0, atol=0.02)


def test_reads_that_need_the_rows_are_refused_after_pickling_but_not_copying():
    tuned = blm.fit(WIDE, WIDE_Y, blm.Ridge()).predict(NEW)
    assert_array_equal(copy.deepcopy(tuned).sample(rng=0), tuned.sample(rng=0))
    with pytest.raises(ValueError, match="pickle the posterior"):
        pickle.loads(pickle.dumps(tuned)).sample()
    many = blm.fit(np.tile(WIDE, 4), WIDE_Y, blm.Ridge(1.0)).coef
    with pytest.raises(ValueError, match="read cov before pickling"):
        _ = pickle.loads(pickle.dumps(many)).cov


GIB = 2**30
#: The process's groups, its mounts as (top group, folder, type and options), and the groups' files.
CONTROL_GROUPS = {
    "nested, version 2": (
        "0::/slurm/job/step",
        [("/", "all", "cgroup2 cgroup2 rw")],
        {
            "all/slurm/memory.max": 4 * GIB,
            "all/slurm/job/memory.max": GIB // 2,
            "all/slurm/job/cpu.max": "250000 100000",
            "all/slurm/job/step/memory.max": "max",
            "all/slurm/job/step/cpu.max": "max 100000",
            "all/slurm/other/memory.max": 1,
        },
    ),
    "container, version 2": (
        "0::/",
        [("/", r"a\040b", "cgroup2 cgroup2 rw")],
        {"a b/memory.max": GIB // 2, "a b/cpu.max": "300000 100000"},
    ),
    "nested, version 1": (
        "4:memory:/job/step\n3:cpuset:/\n2:cpu,cpuacct:/share\n0::/",
        [("/", "m", "cgroup cgroup rw,memory"), ("/", "c", "cgroup cgroup rw,cpu,cpuacct")],
        {
            "m/job/memory.limit_in_bytes": GIB // 2,
            "m/job/step/memory.limit_in_bytes": 2**63 - 4096,
            "c/cpu.cfs_quota_us": -1,
            "c/cpu.cfs_period_us": 100_000,
            "c/share/cpu.cfs_quota_us": 150_000,
            "c/share/cpu.cfs_period_us": 50_000,
        },
    ),
    "container, version 1": (
        "4:memory:/box/inner\n2:cpu:/box",
        [("/box", "m", "cgroup cgroup rw,memory"), ("/box", "c", "cgroup cgroup rw,cpu")],
        {
            "m/inner/memory.limit_in_bytes": GIB // 2,
            "c/cpu.cfs_quota_us": 300_000,
            "c/cpu.cfs_period_us": 100_000,
        },
    ),
}


@pytest.mark.parametrize("layout", CONTROL_GROUPS.values(), ids=CONTROL_GROUPS)
def test_the_limits_of_the_processs_own_control_groups_count(layout, tmp_path, monkeypatch):
    groups, mounts, files = layout
    table = [f"1 0 0:1 {top} {tmp_path}/{at} rw shared:1 - {kind}" for top, at, kind in mounts]
    for name, content in {"cgroup": groups, "mountinfo": "\n".join(table), **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    # A large host, and a pool that counts the helpers that it is asked for.
    threads, helpers = blm._backend.threads, []
    submit = threads._pool.submit
    monkeypatch.setattr("blm._backend.cgroups._PROCESS", tmp_path)
    monkeypatch.setattr(threads, "_cpu_quota", threads._cpu_quota.__wrapped__)
    monkeypatch.setattr(threads._pool, "submit", lambda task: helpers.append(1) or submit(task))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    post = blm.fit(X, Y)
    with pytest.raises(blm.errors.TooLargeError, match=r"at most 0\.5 GiB"):
        post.sample(10**8)
    post.predict(np.ones((500_000, 4)))
    assert len(helpers) == 2
