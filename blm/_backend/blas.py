"""The one way to call BLAS and LAPACK: `dot`, `vecdot`, and `call_blas` for anything else.

A bare ``@`` or ``np.linalg`` call is unsafe in three ways.

- OpenBLAS stops its threads at a fork, and a call that was using them never returns.
- Two products that both use its threads can corrupt each other (NumPy issues 29391 and 31618).
- The processor's flags, by which NumPy notices overflow, say nothing after such a call. Those of
  BLAS's other threads are lost, and Apple's raises them all on any data (NumPy issue 28687).
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from blm._common.typing import Array, Matrix
from blm._core import each_times, is_surely_finite, tiny_product

#: OpenBLAS multiplies matrices on one thread when that takes fewer multiply-adds than this.
_LEAST_THREADED = 64**3
#: A product with an inner axis no longer than this is bound by writing its result.
THIN = 32


class _Traffic:
    """Who is in BLAS. Every lock is held for one call at most."""

    def __init__(self) -> None:
        #: A thread holds its own lock during any call, and a fork takes those of all threads.
        self.own = threading.local()
        self.everyones: weakref.WeakSet[Any] = weakref.WeakSet()
        #: A fork holds this first, so that no new call starts.
        self.gate = threading.RLock()
        #: A large call holds `turn`. The next in line holds `queue` while it waits.
        self.turn, self.queue = threading.RLock(), threading.RLock()

    def own_lock(self) -> Any:
        with self.gate:
            if not hasattr(self.own, "lock"):
                self.own.lock = threading.RLock()
                self.everyones.add(self.own.lock)
            return self.own.lock

    def halt(self) -> None:
        self.gate.acquire()
        self.halted = [self.gate]
        for lock in list(self.everyones):
            lock.acquire()
            self.halted.append(lock)

    def resume(self) -> None:
        for lock in reversed(self.halted):
            lock.release()

    def restart(self) -> None:
        vars(self).update(vars(_Traffic()))


_traffic = _Traffic()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_traffic.halt, after_in_parent=_traffic.resume, after_in_child=_traffic.restart
    )


@np.errstate(all="ignore")
def call_blas(
    routine: Callable[..., Any], *args: Any, cost: int | None = None, **options: Any
) -> Any:
    """Return ``routine(*args, **options)``, which may use BLAS but must not call this again.

    Large calls take turns, and small ones wait only for a fork. ``cost`` is the multiply-adds of
    the largest product, and by default the cube of the longest axis among ``args``.
    """
    if cost is None:
        cost = max([max(getattr(arg, "shape", ()), default=0) for arg in args]) ** 3
    with _traffic.own_lock():
        if cost < _LEAST_THREADED:
            return routine(*args, **options)
        # Locks are not fair. Without a queue, a long fit would take every turn until it ended.
        with _traffic.queue, _traffic.turn:
            pass
        with _traffic.turn:
            return routine(*args, **options)


def dot(first: Matrix, second: Matrix, out: Any = None) -> Any:
    """Return ``first @ second``, dense or sparse. Overflow is reported as `np.errstate` says."""
    if out is None and (result := tiny_product(first, second)) is not None:
        return result
    if hasattr(first, "nnz") or hasattr(second, "nnz"):
        result = first @ second
    else:
        first, second = np.asarray(first), np.asarray(second)
        rows = first.shape[-2] if first.ndim > 1 else 1
        columns = second.shape[-1] if second.ndim > 1 else 1
        result = call_blas(np.matmul, first, second, out, cost=rows * first.shape[-1] * columns)
    report_overflow(result, first, second)
    return result


def thin_dot(first: Array, second: Array) -> Array:
    """Do as `dot` for matrices. With a short inner axis, do it in the core, on this thread.

    BLAS's threads gain little on such a product, and would then spin for so long as to slow ours.
    """
    if len(second) > THIN:
        return dot(first, second)
    result = each_times(first, second[None])
    report_overflow(result, first, second)
    return result


def vecdot(first: Any, second: Any) -> Any:
    """Return ``np.vecdot(first, second)``. Overflow is reported as `np.errstate` says."""
    first = np.asarray(first)
    result = call_blas(np.vecdot, first, second, cost=first.shape[-1])
    if not is_surely_finite(result):
        _signal_overflow(~np.isfinite(result) & _is_finite(first, -1) & _is_finite(second, -1))
    return result


def report_overflow(result: Matrix, first: Matrix, second: Matrix) -> None:
    """Report a value of ``first @ second`` that is not finite though its row and column are."""
    if is_surely_finite(result) or hasattr(result, "nnz") or np.isfinite(result).all():
        return
    rows, columns = _is_finite(first, -1), _is_finite(second, -min(second.ndim, 2))
    if first.ndim > 1 and second.ndim > 1:
        rows, columns = rows[..., None], columns[..., None, :]
    _signal_overflow(~np.isfinite(result) & rows & columns)


def _is_finite(values: Any, axis: int) -> Any:
    """Return whether all the values along an axis are finite."""
    if hasattr(values, "nnz"):
        with np.errstate(invalid="ignore"):
            return np.isfinite(np.ravel((values * 0.0).sum(axis=axis)))
    return np.isfinite(values).all(axis=axis)


def _signal_overflow(overflowed: Any) -> None:
    if overflowed.any():
        np.multiply(1e300, 1e300)  # so NumPy raises, warns or keeps quiet, as the caller has asked
