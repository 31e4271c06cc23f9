"""No call crashes or hangs the interpreter, however wrong its arguments or its object."""

import subprocess
import sys

import misuse
import misuse_core
import numpy as np
import pytest

from blm import _core


@pytest.mark.parametrize("part", misuse.PARTS)
def test_misuse_only_returns_or_raises(part):
    run = subprocess.run([sys.executable, misuse.__file__, part], capture_output=True, text=True)
    last = run.stdout.strip().rpartition("\n")[2]
    assert run.returncode == 0, f"at {last}:\n{run.stderr}"
    returned, raised = map(int, last.split())
    assert min(returned, raised) > 0


def test_all_of_the_core_is_misused():
    names = {
        name
        for name, value in vars(_core).items()
        if isinstance(value, np.ufunc)
        or (getattr(value, "__module__", None) == _core.__name__ and callable(value))
    }
    enums, fork_hooks = (
        {"Status", "Pattern", "Reading", "Tails", "TimeKind"},
        {"_forget_unseeded", "_count_fork"},
    )
    assert names - enums - fork_hooks == set(misuse_core.CALLS)
