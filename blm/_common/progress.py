"""Progress bars for long calls."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from blm._common.arguments import flag
from blm._common.extras import require

#: Unless a bar was asked for, a call must run this many seconds before one appears.
_PATIENCE = 1.0


@contextmanager
def progress_bar(
    progress: bool | None, total: int | None, unit: str
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, to be called from one thread.

    With ``progress=None`` there is a bar only on a terminal or in a notebook, if tqdm is installed.
    """
    forced = progress is not None and flag(progress, "progress")
    due = monotonic() + _PATIENCE if progress is None else float("inf")
    bar: Any = _new_bar(total, unit, 0) if forced else None
    done = 0

    def advance(steps: int) -> None:
        nonlocal bar, done, due
        done += steps
        if bar is not None:
            bar.update(steps)
        elif monotonic() > due:  # only now is tqdm imported, which takes longer than many calls
            due = float("inf")
            if _is_watched() and importlib.util.find_spec("tqdm"):
                bar = _new_bar(total, unit, done)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


def _new_bar(total: int | None, unit: str, done: int) -> Any:
    return require("tqdm.auto", "progress").tqdm(total=total, initial=done, unit=unit, leave=False)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
