"""Finding the factors, such as ``x.rank()``, in which a row's value depends on the other rows.

Code can do anything, so this is found by trial: some rows are evaluated without the rest.
"""

import hashlib
import warnings
from typing import Any

import numpy as np

from blm._common.typing import Indices
from blm._data.columns import is_series
from blm._data.formulas.evaluation import Evaluation
from blm._data.formulas.expressions import Expression
from blm._data.formulas.factors import Labels, Numbers, extreme_rows, read_factor
from blm._data.frames import is_frame

#: How far through the rows to look. The steps are uneven so that no cycle in the data fits them.
_SCATTERED = np.array([0, 0.13, 0.38, 0.47, 0.71, 0.89, 1])


def depends_on_other_rows(
    run: Evaluation, expression: Expression, factor: Numbers | Labels
) -> bool:
    """Return whether some rows get other values on their own than they have in ``factor``."""
    if run.is_row_by_row(expression):
        return False
    try:
        with (
            warnings.catch_warnings(action="ignore", category=RuntimeWarning),
            np.errstate(all="ignore"),
        ):
            return not all(
                _agrees(run, expression, factor, rows) for rows in _trials(run, expression, factor)
            )
    except (TypeError, ValueError):  # it needs the other rows, as pd.qcut does
        return True


def _trials(run: Evaluation, expression: Expression, factor: Numbers | Labels) -> list[Indices]:
    """Return sets of rows: extremes one by one, and then scattered rows in reverse."""
    is_whole = ~run.skipped(expression)
    if not len(whole := np.flatnonzero(is_whole)):
        return []
    scattered = whole[(_SCATTERED * (len(whole) - 1)).astype(np.intp)]
    alone = {*factor.extremes(), scattered[2]}
    for column in _columns(run, expression):
        if column.ndim == 1 and column.dtype.kind in "fMm":
            alone.update(extreme_rows(np.where(is_whole, column.values, column.values[whole[0]])))
    rows = np.array([row for row in alone if is_whole[row]], np.intp)
    return [*rows[:, None], np.union1d(rows, scattered)[::-1]]


def _agrees(
    run: Evaluation, expression: Expression, factor: Numbers | Labels, rows: Indices
) -> bool:
    some = run.take(expression, rows)
    if not factor.agrees(some.factor(expression, isinstance(factor, Labels)), rows):
        return False
    for key, (argument, _) in some.lags.items():  # lag is exempt, but what it looks back at is not
        whole, part = _comparable(run.lags[key][0], run.n), _comparable(argument, some.n)
        if not whole.agrees(part, rows):
            return False
    return True


def _comparable(value: Any, n: int) -> Numbers | Labels:
    is_time = getattr(getattr(value, "dtype", None), "kind", "f") in "Mm"
    return read_factor("lag", value, n, is_time or None)


def _columns(run: Evaluation, expression: Expression) -> list[Any]:
    return [run.operand(name) for name in expression.names if name in run.columns]


def fingerprint(run: Evaluation, expression: Expression) -> str:
    """Return a digest of the columns that a factor reads, to know the rows of the fit again."""
    import pandas as pd

    digest = hashlib.sha256(str(run.n).encode())
    for column in _columns(run, expression):
        digest.update(pd.util.hash_pandas_object(pd.DataFrame(column), index=False).to_numpy())
    return digest.hexdigest()


def holds_rows(value: Any, n: int) -> bool:
    """Return whether a value from the caller is data that a model should not carry for nothing."""
    is_sequence = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
    return is_frame(value) or is_series(value) or (is_sequence and len(value) == n)
