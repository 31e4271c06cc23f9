"""The limits that Linux's control groups put on this process, as containers and SLURM set them."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_PROCESS = Path("/proc/self")


def memory_limit() -> float:
    """Return the bytes past which this process is killed, or infinity."""
    return _memory_limit(_PROCESS, int(time.monotonic()))


@lru_cache(1)  # for a second, since reading it can take a tenth as long as the fit that asks
def _memory_limit(process: Path, _second: int) -> float:
    limits = [math.inf]
    for folder in _folders(process, "memory"):
        limits += _numbers(folder, "memory.max") + _numbers(folder, "memory.limit_in_bytes")
    return min(limits)


def cpu_limit() -> float:
    """Return how many CPUs this process can keep busy before it is throttled, or infinity."""
    limits = [math.inf]
    for folder in _folders(_PROCESS, "cpu"):
        times = _numbers(folder, "cpu.max")
        times = times or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(times) == 2:
            limits.append(times[0] / times[1])
    return min(limits)


def _numbers(folder: Path, *names: str) -> list[int]:
    """Return the numbers in some files, or none if one is absent or says "max" or -1."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []


def _folders(process: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group and of those above it, whose limits all apply."""
    with suppress(OSError, ValueError):  # not Linux
        # Lines read "id:controllers:group". Version 2 has one group, and names no controller.
        lines = [line.split(":", 2) for line in _lines(process / "cgroup")]
        groups = {name: Path(group) for _, names, group in lines for name in names.split(",")}
        for line in _lines(process / "mountinfo"):
            mount, _, system = line.partition(" - ")
            if system.startswith("cgroup2 "):
                group = groups.get("")
            elif system.startswith("cgroup ") and controller in system.split()[-1].split(","):
                group = groups.get(controller)
            else:
                continue
            # A container often mounts only its own part of the tree.
            top, mounted_at = (Path(_unescape(field)) for field in mount.split()[3:5])
            if group is None or not group.is_relative_to(top):
                group = top
            inner = group.relative_to(top)
            yield from (mounted_at / part for part in (inner, *inner.parents))


def _lines(file: Path) -> list[str]:
    return file.read_text(errors="surrogateescape").splitlines()


def _unescape(path: str) -> str:
    """The table of mounts spells spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
