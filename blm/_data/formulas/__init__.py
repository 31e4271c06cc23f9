"""Formulas. formulaic gives the grammar, the transforms and the contrasts, and loads on first use.

Its model matrices are not used, since they copy each column several times, take unseen and null
levels for the baseline, and multiply integers as integers.
"""

from blm._data.formulas.formula import Evaluated, Formula

__all__ = ["Evaluated", "Formula"]
