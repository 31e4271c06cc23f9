"""Finding the factors, such as ``x.rank()``, in which a row's value depends on the other rows.

Code can do anything, so this is found by trial: some rows are evaluated without the rest.
"""

import contextlib
import hashlib
import itertools
import warnings
from typing import Any

import numpy as np

from blm._common.typing import Indices
from blm._data.columns import is_series
from blm._data.formulas.evaluation import Evaluation
from blm._data.formulas.expressions import Expression
from blm._data.formulas.factors import Levels, Mask, Numbers, extreme_rows, read_factor
from blm._data.frames import is_frame

#: An extreme row is tried beside this many copies of another, which puts it 14 standard deviations
#: from their mean.
_CROWD = 200


def depends_on_other_rows(
    run: Evaluation, expression: Expression, factor: Numbers | Levels, *, thorough: bool
) -> bool:
    """Return whether some rows get other values in other company than they have in ``factor``.

    Every row is tried among half of the others, in reverse. A ``thorough`` trial, as in a fit, goes
    on to the extreme rows.
    """
    if run.is_row_by_row(expression):
        return False
    is_whole = ~run.skipped(expression)
    if len(whole := np.flatnonzero(is_whole)) < (1 if thorough else 2):
        return False
    trials, crowds = [half for half in (whole[::-2], whole[-2::-2]) if len(half)], []
    if thorough:
        ends = _extremes(run, expression, is_whole)
        alone = {*factor.extremes(), *itertools.chain(*ends), whole[len(whole) // 3]}
        trials += [np.array([row]) for row in alone if is_whole[row]]
        crowds = [np.repeat(two, [1, _CROWD]) for pair in ends for two in (pair, pair[::-1])]

    def differs(rows: Indices, *, if_it_fails: bool) -> bool:
        try:
            return not _agrees(run, expression, factor, rows)
        except (TypeError, ValueError):
            return if_it_fails

    # The filters of warnings are shared by threads, so predictions leave them alone.
    quiet = warnings.catch_warnings(action="ignore", category=RuntimeWarning)
    with quiet if thorough else contextlib.nullcontext(), np.errstate(all="ignore"):
        # Code that fails on a few rows needs the rest, as pd.qcut does. In a crowd, it may only
        # object to the repeats in the index.
        return any(differs(rows, if_it_fails=True) for rows in trials) or any(
            differs(rows, if_it_fails=False) for rows in crowds
        )


def _extremes(run: Evaluation, expression: Expression, is_whole: Mask) -> list[list[int]]:
    """Return the whole rows where each column that a factor reads is least and greatest."""
    whole = np.flatnonzero(is_whole)
    return [
        whole[ends].tolist()
        for column in _columns(run, expression)
        if column.ndim == 1 and column.dtype.kind in "fMm"
        if (ends := extreme_rows(np.asarray(column.values)[whole]))
    ]


def _agrees(
    run: Evaluation, expression: Expression, factor: Numbers | Levels, rows: Indices
) -> bool:
    some = run.take(expression, rows, renumber=True)
    if not factor.agrees(some.factor(expression, isinstance(factor, Levels)), rows):
        return False
    for key, (argument, _) in some.lags.items():  # lag is exempt, but what it looks back at is not
        whole, part = _comparable(run.lags[key][0], run.n), _comparable(argument, some.n)
        if not whole.agrees(part, rows):
            return False
    return True


def _comparable(value: Any, n: int) -> Numbers | Levels:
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
