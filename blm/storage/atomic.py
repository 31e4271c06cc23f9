"""Replacing a file in one step, so that neither a reader nor a crash sees half of it."""

import contextlib
import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of ``path`` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".blm-{secrets.token_hex(8)}.tmp"
    try:
        old = _existing_file(path)
        mode = 0o666 if old is None else 0o600  # private until it has the old file's permissions
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old is not None:
                _copy_permissions(old, file.fileno())
            yield file
            file.flush()
            _sync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.errno is not None:
            raise OSError(error.errno, error.strerror, path) from None  # not the draft's name
        raise
    _sync_folder(target.parent)


def _existing_file(path: str) -> os.stat_result | None:
    """Return the status of the file to be replaced, if any. A rename would replace anything."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        if not os.path.basename(path):
            raise
        return None
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"path must name a regular file; {path!r} is a device, pipe or socket")
    if not os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return status


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    if sys.platform == "win32":  # where a new file takes the access rights of its folder
        return
    # Any member of the group may set it, but only root may give a file away.
    with contextlib.suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)
    with contextlib.suppress(PermissionError):  # from file systems that have no permissions
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _sync(descriptor: int) -> None:
    """Wait until what has been written is on the disk."""
    if sys.platform == "darwin":  # whose fsync leaves the data in the drive's own cache
        import fcntl

        with contextlib.suppress(OSError):  # network file systems may offer only fsync
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _sync_folder(folder: Path) -> None:
    """Make the rename outlast a power cut. The file is in place even if the folder refuses."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)
