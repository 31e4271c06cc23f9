"""A pool of threads over kernels that release the GIL.

Work is cut by its size alone, so results never depend on the number of threads.
"""

import math
import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np

from blm._backend.cgroups import cpu_limit

T = TypeVar("T")

#: Multiply-adds, roughly, that are worth a task of their own, and that repay waking the pool.
GRAIN, WORTH_THREADS = 4_000_000, 16_000_000
MOST_TASKS = 64
_SPECIAL_COST = 5000


def _new_pool() -> tuple[ThreadPoolExecutor, set[int]]:
    """Return a pool, which starts threads only as they are needed, and the ids of those."""
    ids: set[int] = set()
    return ThreadPoolExecutor(MOST_TASKS, "blm", lambda: ids.add(threading.get_ident())), ids


_pool, _pool_ids = _new_pool()
_most_workers = ContextVar("most_workers", default=0)


def _reset_after_fork() -> None:
    global _pool, _pool_ids
    _pool, _pool_ids = _new_pool()
    _cpu_quota.cache_clear()  # a scheduler may put the child in a group of its own


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def is_only_thread() -> bool:
    """Return whether no other thread runs Python, apart from the pool's."""
    return sys._current_frames().keys() - _pool_ids == {threading.get_ident()}


def check_workers(workers: Any) -> int | None:
    """Return ``workers`` as a positive integer, or None."""
    if workers is None:
        return None
    if isinstance(workers, bool) or not hasattr(workers, "__index__"):
        raise TypeError(f"workers must be a positive integer or None; got {workers!r}")
    if workers < 1:
        raise ValueError(f"workers must be a positive integer, or None for all CPUs; got {workers}")
    return operator.index(workers)


@contextmanager
def default_workers(workers: int | None) -> Iterator[None]:
    """Make ``workers=None`` mean this many in this thread, unless it is None itself."""
    token = _most_workers.set(workers or _most_workers.get())
    try:
        yield
    finally:
        _most_workers.reset(token)


@cache  # since reading it takes as long as a small fit
def _cpu_quota() -> int:
    return math.ceil(min(cpu_limit(), sys.maxsize))


def available_cpus() -> int:
    """Return the CPUs that this process may use, capped by ``OMP_NUM_THREADS``."""
    if workers := _most_workers.get():
        return workers
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cpus = min(cpus, _cpu_quota())
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus, int(cap)) if cap.isdecimal() and int(cap) > 0 else cpus


def even_share(most: int) -> int:
    """Return a number of tasks, at most ``most``, that threads can share out evenly."""
    return min(MOST_TASKS, 1 << (max(most, 1).bit_length() - 1))


def run_tasks(task: Callable[[int], T], count: int, workers: int | None) -> list[T]:
    """Return ``[task(i) for i in range(count)]``, computed by this thread and some helpers."""
    helpers = min(count, workers or available_cpus()) - 1
    results: list[Any] = [None] * count
    waiting = deque(range(count))

    def drain() -> None:
        try:
            while True:
                try:
                    i = waiting.popleft()
                except IndexError:
                    return
                results[i] = task(i)
        finally:  # an error or an interrupt stops the other threads too
            waiting.clear()

    futures = []
    try:
        try:
            for _ in range(helpers):
                futures.append(_pool.submit(drain))
        except RuntimeError as error:  # once the main thread has ended, the others work alone
            if "shutdown" not in str(error):
                waiting.clear()
                raise
        drain()
    finally:
        # Helpers that never started are not waited for, so tasks may start tasks of their own.
        started = [future for future in futures if not future.cancel()]
        errors = [future.exception() for future in started]
    for failure in filter(None, errors):
        raise failure
    return results


def run_ranges(
    task: Callable[[int, int], T], items: int, cost: float, workers: int | None
) -> list[T]:
    """Call ``task(first, last)`` on ranges that cover ``items``, at ``cost`` multiply-adds each."""
    if items < 2 or items * cost < WORTH_THREADS:
        return [task(0, items)]
    count = min(even_share(int(items * cost / GRAIN)), items)
    return run_tasks(lambda i: task(items * i // count, items * (i + 1) // count), count, workers)


def in_threads(ufunc: Any, first: Any, second: Any) -> Any:
    """Apply a special function of two arguments, at about 100 ns a value, on the pool."""
    if max(np.size(first), np.size(second)) * _SPECIAL_COST < WORTH_THREADS:
        return ufunc(first, second)
    first, second = np.broadcast_arrays(first, second)
    out = np.empty(first.shape)

    def part(start: int, stop: int) -> None:
        ufunc(first[start:stop], second[start:stop], out=out[start:stop])

    run_ranges(part, len(out), _SPECIAL_COST * out[0].size, None)
    return out
