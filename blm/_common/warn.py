"""Warnings that point at the user's own line."""

import sys
import warnings
from types import FrameType


def warn(message: str, category: type[Warning]) -> None:
    """Warn the nearest caller outside blm."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "blm":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
