"""Refusing at once what cannot fit in memory."""

import contextlib
import os
import resource
from pathlib import Path

from blm.errors import TooLargeError

#: Requests under this many float64 values are not worth checking.
_SMALL = 2**24
#: Where a container sees its own limit, under cgroups 2 and 1. Past it the process is killed.
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _limit() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(cap)
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_memory(values: int, what: str, remedy: str) -> None:
    """Raise unless ``values`` float64 numbers can fit in memory."""
    if values > _SMALL and 8 * values > (limit := _limit()):
        raise TooLargeError(
            f"{what} would take {8 * values / 2**30:,.1f} GiB, and this process may use at most "
            f"{limit / 2**30:,.1f} GiB of memory; {remedy}"
        )
