"""Formulas. formulaic gives the grammar, the transforms and the contrasts, and loads on first use.

Its model matrices are not used, since they copy each column several times, take unseen and null
levels for the baseline, and multiply integers as integers.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Evaluated", "Formula", "Survey", "Whole", "needs_every_row"]

if TYPE_CHECKING:
    from blm._data.formulas.formula import Evaluated, Formula
    from blm._data.formulas.survey import Survey, Whole, needs_every_row
else:

    def __getattr__(name: str) -> Any:
        """Load a name on first use, which a fit to arrays never comes to."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "formula" if name in ("Evaluated", "Formula") else "survey"
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
        return globals()[name]
