"""The functions that every formula can call: formulaic's, with some added and some corrected."""

import builtins
from functools import cache
from typing import Any

import numpy as np

from blm._common.typing import Indices
from blm._data.columns import is_pandas
from blm._data.formulas.factors import Categories

_FROM_R = {
    "offset": "For an offset, subtract it from the response, as in I(y - x) ~ z",
    "factor": "For categories, write C(x)",
    "ordered": "For ordered categories, write C(x, Poly)",
    "relevel": 'To choose the baseline, write C(x, Treatment("level"))',
    "ns": "For a natural spline, write cr(x, df=4)",
    "ifelse": "Write np.where(condition, a, b)",
    "cbind": "For several responses, write y1 + y2 ~ x",
    "ln": "Write log(x)",
}


def _exp10(x: Any) -> Any:
    return np.power(10.0, x)


@cache
def _functions(legacy: bool) -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    # formulaic 1.2.2 takes exp10(x) for x to the tenth power.
    return TRANSFORMS | {"C": Categories} | ({} if legacy else {"sqrt": np.sqrt, "exp10": _exp10})


def built_in(name: str, legacy: bool = False) -> Any:
    """Return what a formula or Python means by a name, which may end in "()"; or None."""
    name = name.removesuffix("()")
    return _functions(legacy).get(name, getattr(builtins, name, None))


def spelling_for(name: str) -> str | None:
    """Return advice on a function that is not defined, if it is clear what was meant."""
    return _FROM_R.get(name) or (f"Write np.{name}" if name in dir(np) else None)


def works_row_by_row(function: Any) -> bool:
    """Return whether a function is known to keep rows apart once it has learnt, or is ``lag``."""
    if isinstance(function, np.ufunc):
        return function.signature is None
    known = (*_functions(False).values(), abs, np.where, np.clip)
    return any(function is other for other in known)


class BooleanCounts:
    """Lets booleans add as 0 and 1, where NumPy would take "or", and their sums act as booleans."""

    def __init__(self) -> None:
        self._conversions = 0

    def as_count(self, value: Any) -> Any:
        """Return booleans as 0 and 1, and other values as they are."""
        if _kind(value) != "b":
            return value
        self._conversions += 1
        return value * 1

    def so_far(self) -> int:
        """Return how often booleans have been turned into numbers."""
        return self._conversions

    def as_truth(self, before: int, value: Any) -> Any:
        """Return where integers are not zero, if booleans went into them since ``before``.

        Other integers are left, since ``flags & 4`` is meant bit by bit.
        """
        return value != 0 if self._conversions > before and _kind(value) == "i" else value


def _kind(value: Any) -> str | None:
    return getattr(getattr(value, "dtype", None), "kind", None)


def as_boolean(value: Any) -> Any:
    """Return an operand of ``^``, which anyone who gives it a number has taken for a power."""
    if np.asarray(value).dtype.kind != "b":
        raise TypeError("^ is 'exclusive or' in Python; write a power with **, as in I(x**2)")
    return value


def lag_within(codes: Indices, data: Any, offset: int = 1) -> Any:
    """Return the value of an earlier row of the same group. A row with no group has none."""
    import pandas as pd

    groups = np.where(codes < 0, np.nan, codes)
    if is_pandas(data):
        return data.groupby(groups).shift(offset)
    table = pd.DataFrame(data).groupby(groups).shift(offset)
    return table.to_numpy().reshape(np.shape(data))


def mark_full_basis(function: Any, result: Any, state: dict[str, Any], options: Any) -> Any:
    """Return a transform's result, noting that the columns of ``cr`` and ``cc`` sum to one."""
    is_cubic = function is built_in("cr") or function is built_in("cc")
    if not is_cubic or state["constraints"] is not None or options.get("extrapolation") == "zero":
        return result
    return type(result)(result, spans_intercept=True, drop_field=1)
