"""`save` leaves the old file or the new, and treats paths as writing in place would."""

import errno
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from specimens import MAKERS, X, Y

import blm

OLD = blm.SufficientStats.from_data(X[:10], Y[:10])
NEW = blm.SufficientStats.from_data(X, Y)

# The kernel ends a process at the very byte where its file passes a size limit.
DIE_AT_BYTE = """
import resource, signal, sys, blm
obj = blm.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, 2 * [int(sys.argv[3])])
blm.save(obj, sys.argv[2])
"""
SAVE_FOR_EVER = """
import sys, blm
versions = blm.load(sys.argv[1]), blm.load(sys.argv[2])
while True:
    for obj in versions:
        blm.save(obj, sys.argv[2])
        print(flush=True)
"""


@pytest.fixture
def path(tmp_path):
    """A file that holds OLD."""
    blm.save(OLD, tmp_path / "model")
    return tmp_path / "model"


def command(script, path, *args):
    """Return a command that runs `script` on a file that holds NEW, `path` and `args`."""
    blm.save(NEW, path.with_name("new"))
    return [sys.executable, "-P", "-c", script, path.with_name("new"), path, *args]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_death_in_mid_write_leaves_the_old_file(path, share):
    before = path.read_bytes()
    child = subprocess.run(command(DIE_AT_BYTE, path, str(int(share * len(before)))))
    assert child.returncode == -signal.SIGXFSZ
    assert len(list(path.parent.glob(".blm-*.tmp"))) == 1
    assert path.read_bytes() == before
    blm.save(NEW, path)
    assert blm.load(path).n == NEW.n


def test_readers_and_a_kill_find_a_whole_file(path):
    with subprocess.Popen(command(SAVE_FOR_EVER, path), stdout=subprocess.PIPE) as child:
        try:
            for _ in range(40):
                assert child.stdout.readline()
                assert blm.load(path).n in (OLD.n, NEW.n)
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    assert blm.load(path).n in (OLD.n, NEW.n)


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_no_trace(path, monkeypatch, step, error):
    def fail(*args):
        raise error

    monkeypatch.setattr(os, step, fail)
    with pytest.raises(type(error)):
        blm.save(NEW, path)
    assert list(path.parent.iterdir()) == [path]
    assert blm.load(path).n == OLD.n


@pytest.mark.parametrize("spell", [str, Path, os.fsencode])
@pytest.mark.parametrize("name", ["model", "model.npz", "v1.2 final", "n" * 255])
def test_the_name_is_used_as_given(tmp_path, monkeypatch, spell, name):
    monkeypatch.chdir(tmp_path)
    blm.save(NEW, spell(name))
    assert os.listdir() == [name]
    assert blm.load(spell(name)).n == NEW.n


@pytest.mark.parametrize("kind", MAKERS)
def test_saving_what_was_loaded_gives_the_same_bytes(path, kind):
    blm.save(MAKERS[kind](), path)
    before = path.read_bytes()
    blm.save(blm.load(path), path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("umask", [0o022, 0o077, 0o002])
def test_a_new_file_follows_the_umask(tmp_path, umask):
    before = os.umask(umask)
    try:
        blm.save(NEW, tmp_path / "model")
    finally:
        os.umask(before)
    assert mode(tmp_path / "model") == 0o666 & ~umask


@pytest.mark.parametrize("permissions", [0o600, 0o640, 0o666])
def test_permissions_are_kept(path, permissions):
    path.chmod(permissions)
    blm.save(NEW, path)
    assert mode(path) == permissions


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_is_kept(path):
    os.chown(path, 1234, 5678)
    blm.save(NEW, path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    path.chmod(0o444)
    if os.geteuid() == 0:  # root may write to anything
        monkeypatch.setattr(os, "access", lambda *args, **kwargs: False)
    with pytest.raises(PermissionError, match="model"):
        blm.save(NEW, path)
    assert blm.load(path).n == OLD.n


@pytest.mark.parametrize("target", ["model", "not-yet"])
def test_a_symbolic_link_is_followed(path, target):
    link = path.parent / "links" / "latest"
    link.parent.mkdir()
    link.symlink_to(f"../{target}")
    blm.save(NEW, link)
    assert link.is_symlink()
    assert blm.load(path.with_name(target)).n == blm.load(link).n == NEW.n


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="regular file"):
        blm.save(NEW, tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("verb", [blm.load, lambda path: blm.save(NEW, path)])
@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("absent/model", FileNotFoundError),
        ("absent/", FileNotFoundError),
        ("", FileNotFoundError),
        (".", IsADirectoryError),
        ("model/inside", NotADirectoryError),
    ],
)
def test_errors_name_the_path_given(path, monkeypatch, verb, name, error):
    monkeypatch.chdir(path.parent)
    with pytest.raises(error) as caught:
        verb(name)
    assert caught.value.filename == name
    assert os.listdir() == ["model"]


def test_arguments_of_the_wrong_type(path):
    with pytest.raises(TypeError, match=r"obj must be one of .*Stream.*got PosixPath"):
        blm.save(path, NEW)
    with pytest.raises(TypeError, match=r"path must be .*got int"):
        blm.load(12345)
    with path.open("rb") as file, pytest.raises(TypeError, match="path must be"):
        blm.save(NEW, file)
