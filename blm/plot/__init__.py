"""Pictures of results. They need the ``plot`` extra.

Each function draws on ``ax``, or on a new figure, and returns the axes.
"""

from blm._common.extras import require

require("matplotlib", "plot")

from blm.plot.curves import path, rolling, sensitivity  # noqa: E402
from blm.plot.model import shrinkage  # noqa: E402
from blm.plot.rows import effect, predictive, residuals  # noqa: E402
from blm.plot.terms import coefficients, inclusion, varying  # noqa: E402

__all__ = [
    "coefficients",
    "effect",
    "inclusion",
    "path",
    "predictive",
    "residuals",
    "rolling",
    "sensitivity",
    "shrinkage",
    "varying",
]
