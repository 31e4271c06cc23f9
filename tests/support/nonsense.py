"""Wrong values for arguments, and a way to try calls that may only return or raise."""

import copy
import faulthandler
import os
import resource
import signal
import sys
import warnings

import numpy as np

#: Seconds after which one call counts as hung. A sanitized build on a busy machine is slow.
PATIENCE = 60
ABSENT = object()

NUMBERS = [True, -2, -1, 0, 1, 3, 2**40, 2**63 - 1, 10**400, 0.5, 1e-300, 1e300, np.inf, np.nan]
OTHERS = [None, "x", b"x", 1j, object(), (), (1.0,), [], [None], [[1], [1, 2]], {}, {"x": 1}]
OTHERS += [np.array(1.0), np.ones(1), np.ones((1, 1)), np.empty((0, 0)), np.ones((2, 2, 2, 2))]


def near(array):
    """Yield arrays that differ from this one in shape, layout, type or values."""
    yield from (array[:0], array[:1], array[1:], array[..., :0], array[..., 1:], array[None])
    yield from (array.T, array[::-1], np.concatenate([array, array]), array.astype(object))
    if array.dtype.kind not in "iuf":
        return
    yield from (array.astype(kind) for kind in ("i4", "f2", "?", array.dtype.newbyteorder()))
    yield from (-array, 0 * array, array + 100)
    floats = array.dtype.kind == "f"
    if floats:
        yield from (array * factor for factor in (1e-300, 1e-100, 1e30, 1e100, 1e300))
    for value in (np.nan, np.inf) if floats else np.array([-1, 2**40]).astype(array.dtype):
        yield np.full_like(array, value)
        spoilt = array.copy()
        spoilt.flat[-1:] = value
        yield spoilt


def instead_of(value):
    """Yield what could be passed by mistake for ``value``, or for one of its parts."""
    yield from copy.deepcopy(NUMBERS + OTHERS)
    if isinstance(value, np.ndarray) and value.ndim:
        yield from near(value)
    elif type(value) in (tuple, list, dict):
        yield from with_one_mistake(value)


def with_one_mistake(values):
    """Yield copies of a tuple, list or dict, each with one entry wrong or left out."""
    for key in values if isinstance(values, dict) else range(len(values)):
        for item in [ABSENT, *instead_of(values[key])]:
            changed = dict(values) if isinstance(values, dict) else list(values)
            changed[key] = item
            if item is ABSENT:
                del changed[key]
            yield type(values)(changed)


class Trials:
    """Makes calls in a process that ends, with a traceback, at a crash, a hang or a bad index."""

    def __init__(self):
        self.returned = self.raised = 0
        faulthandler.enable(all_threads=False)
        faulthandler.register(signal.SIGALRM, chain=True)
        warnings.simplefilter("ignore")
        sys.unraisablehook = lambda hook: self.fail(hook.exc_value)  # a bounds check in a kernel
        if "ASAN_OPTIONS" not in os.environ and sys.platform == "linux":
            resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))

    def fail(self, error):
        print(repr(error), file=sys.stderr, flush=True)
        os.abort()

    def attempt(self, call, *args, **kwargs):
        """Return what the call does, or None if it raises an ordinary error."""
        signal.alarm(PATIENCE)
        try:
            result = call(*args, **kwargs)
        except Exception as error:
            if isinstance(error, SystemError) or "Out of bounds on buffer" in str(error):
                self.fail(error)
            self.raised += 1
            return None
        self.returned += 1
        return result
