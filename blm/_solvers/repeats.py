"""Telling an exact fit that shows there is no noise from one that repeated rows produce.

Columns that can fit some rows exactly also fit any copies of those rows, and sufficient statistics
do not record which rows were copies. A prior whose scale the data choose would take each copy as
proof that there is no noise, and stop shrinking. So an exact fit with few rows to spare is credited
with only the rows that its rank shows to be distinct: every count is multiplied by one share.
"""

from typing import NamedTuple

import numpy as np

from blm._common.typing import Values

#: An exact fit shows that there is no noise from this many degrees of freedom for each direction.
ROWS_TO_PROVE = 5
#: Residual squares under this share of the explained ones may be rounding. Columns that only just
#: span the rows are ill-conditioned, and magnify it far beyond what the data's own digits leave.
_EXACT_SHARE = 1e-18


class Credit(NamedTuple):
    """Each model's share of its rows, and the degrees of freedom and residual squares left."""

    share: Values
    df: Values
    residual: Values


def are_plenty(df: Values, p: int) -> bool:
    """Return whether every model has so many rows that they count in full, whatever its rank."""
    return not np.count_nonzero(df < ROWS_TO_PROVE * p)


def credit_rows(
    df: Values, rank: Values, residual: Values, explained: Values, intercept: bool
) -> Credit | None:
    """Return the credit of some models, or None if all of their rows count in full.

    ``df`` is the rows counted, less one for an intercept, which the columns' ``rank`` leaves out
    too. ``residual`` and ``explained`` are the sums of squares of least squares.
    """
    exact = (residual <= _EXACT_SHARE * explained) & (explained > 0)  # a constant y has no noise
    if not np.count_nonzero(exact):
        return None
    repeated = exact & (rank + 1e-9 < df) & (df < ROWS_TO_PROVE * rank)
    if not np.count_nonzero(repeated):
        return None
    share = np.divide(rank + intercept, df + intercept, np.ones(np.shape(repeated)), where=repeated)
    return Credit(share, np.where(repeated, rank, df), np.where(repeated, 0, residual))
