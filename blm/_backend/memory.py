"""Refusing at once what cannot fit in memory."""

import math
import os
import sys

from blm._backend.cgroups import memory_limit
from blm.errors import TooLargeError

#: Requests under this many float64 values are not worth checking.
NOT_WORTH_CHECKING = 2**24


def _limit() -> float:
    if sys.platform == "win32":  # which promises no memory that it lacks, so NumPy refuses at once
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), memory_limit()]
    if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(cap)
    return min(limits)


def check_memory(values: int, what: str, remedy: str) -> None:
    """Raise unless ``values`` float64 numbers can fit in memory."""
    if values > NOT_WORTH_CHECKING and 8 * values > (limit := _limit()):
        raise TooLargeError(
            f"{what} would take {8 * values / 2**30:,.1f} GiB, and this process may use at most "
            f"{limit / 2**30:,.1f} GiB of memory; {remedy}"
        )
