"""How many rows to credit a model with, when some are copies and few are distinct.

Columns that can fit some rows also fit any copies of them. A prior whose scale the data choose
would take each copy as proof that there is little noise, and stop shrinking. So where the distinct
rows are few for the columns, every count is multiplied by one share, which takes the copies out.
"""

from typing import NamedTuple

import numpy as np

from blm._common.typing import Array, Values
from blm._stats import SufficientStats
from blm._stats.census import PLENTY_PER_COLUMN, ROWS_TO_PROVE

#: Copies count for nothing up to the first of these numbers of distinct rows for each independent
#: coefficient, and in full from the second. A census stops at `PLENTY_PER_COLUMN`, beyond both.
_FEW, _ENOUGH = 1.75, 2.75
#: Residual squares under this share of the explained ones may be rounding. Columns that only just
#: span the rows are ill-conditioned, and magnify it far beyond what the data's own digits leave.
_EXACT_SHARE = 1e-18


class Credit(NamedTuple):
    """Each model's share of its rows, and the degrees of freedom and residual squares left."""

    share: Array
    df: Array
    residual: Array


class Repeats(NamedTuple):
    """The rows counted and the ``distinct`` ones, NaN if unknown, of models with ``p`` columns."""

    n: Array
    distinct: Array
    p: int
    intercept: bool

    def credit(self, rank: Values, residual: Values, explained: Values) -> Credit | None:
        """Return the models' credit, or None if all of their rows count in full.

        ``rank`` is that of the columns, apart from any intercept. ``residual`` and ``explained``
        are the sums of squares of least squares.
        """
        n, distinct, p, intercept = self
        fitted = np.maximum(rank + intercept, 1)  # so many rows are fitted exactly, whatever y is
        exact = np.less_equal(residual, _EXACT_SHARE * explained)
        # Where the distinct rows were not counted, an exact fit to few rows is put down to copies.
        # At full rank the limit is lower, since there would have to be just enough distinct rows.
        suspect = np.where(rank < p, n - intercept < ROWS_TO_PROVE * rank, n <= 2 * fitted)
        distinct = np.where(np.isnan(distinct), np.where(exact & suspect, fitted, n), distinct)
        noise_free = exact & ((distinct > fitted) | (explained == 0))
        trust = (distinct / fitted - _FEW) / (_ENOUGH - _FEW)
        repeated = (distinct + 1e-9 < n) & (trust < 1) & (rank > 0) & ~noise_free
        if not np.count_nonzero(repeated):
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            credited = np.where(repeated, distinct * (n / distinct) ** np.clip(trust, 0, 1), n)
            share = np.where(repeated, credited / n, 1)
        return Credit(share, credited - intercept, np.where(repeated & exact, 0, share * residual))


def find_repeats(stats: SufficientStats, intercept: bool) -> Repeats | None:
    """Return what is known of copies, or None if they cannot matter whatever the rank is."""
    if stats.has_plenty_of_rows:
        return None
    n, p, distinct = stats.form.tally[:, 0], stats.p, stats.distinct_rows()
    if distinct is None:
        if not np.count_nonzero(n <= ROWS_TO_PROVE * p + 1):
            return None
        distinct = np.full(stats.schema.batch.count, np.nan)
    elif not np.count_nonzero(few := distinct < PLENTY_PER_COLUMN * (p + 1)) or not (
        np.count_nonzero(few & (distinct < n))
    ):
        return None
    return Repeats(np.broadcast_to(n, len(distinct)), distinct, p, intercept)
