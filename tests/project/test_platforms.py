"""What differs on Windows, macOS and free-threaded Python, as far as any system can show it."""

import errno
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

import blm

SOURCES = Path(__file__).parents[2] / "src"

# Other libraries load first, since they would look for Windows's own modules.
AS_ON_WINDOWS = """
import concurrent.futures.thread, os, secrets, sys, zipfile
import narwhals, numpy as np, scipy.stats, threadpoolctl

for name in ("fchmod", "fchown", "fork", "geteuid", "register_at_fork", "sched_getaffinity",
             "sysconf"):
    vars(os).pop(name, None)
access = os.access
def plain_access(path, mode, effective_ids=False):
    assert not effective_ids
    return access(path, mode)
os.access = plain_access
sys.modules.update(fcntl=None, resource=None)
sys.platform = "win32"

import blm
from blm._backend.memory import check_memory

check_memory(2**25, "a large fit", "make it smaller")
X = np.random.default_rng(0).normal(size=(200_000, 10))
stream = blm.Stream(10)
stream.update(X, X.sum(axis=1) + X[::-1, 0])
for model in blm.fit(X, X[::-1, 0]), stream.posterior:  # the second replaces the first
    blm.save(model, sys.argv[1])
    assert (blm.load(sys.argv[1]).coef.mean == model.coef.mean).all()
"""


def test_blm_works_without_what_windows_lacks(tmp_path):
    subprocess.run([sys.executable, "-Pc", AS_ON_WINDOWS, tmp_path / "model"], check=True)
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("is_offered", [True, False])
def test_saving_on_macos_empties_the_drives_cache_if_it_can(
    is_offered, data, tmp_path, monkeypatch
):
    post, calls = blm.fit(*data), []

    def fcntl(descriptor, command):
        if not is_offered:
            raise OSError(errno.ENOTSUP, "not supported")
        calls.append(command)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC="full"))
        patch.setattr(os, "fsync", lambda descriptor: calls.append("plain"))
        blm.save(post, tmp_path / "model")
    assert set(calls) == {"full" if is_offered else "plain"}


def test_the_core_asks_for_no_posix_header():
    assert [path.name for path in SOURCES.rglob("*.p*") if b"posix" in path.read_bytes()] == []


def test_the_core_does_not_declare_that_it_can_do_without_the_gil():
    files = [SOURCES / "meson.build", SOURCES / "_core.pyx"]
    text = "".join(path.read_text(encoding="utf-8") for path in files)
    assert text.count("freethreading_compatible") == 1
    assert "freethreading_compatible=False" in text


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="always has a GIL")
def test_importing_blm_turns_the_gil_on():
    script = "import sys, blm; assert sys._is_gil_enabled()"
    child = subprocess.run([sys.executable, "-Pc", script], capture_output=True, check=True)
    assert b"blm._core" in child.stderr  # Python's warning names the module that needs it
