"""The narrower range of counts and units that weighing fits against each other needs."""

import numpy as np

from blm._backend.range import LEAST_SQUARES, beyond_range
from blm._data.sparse import dense, is_sparse
from blm._stats.rows import HeldRows
from blm._stats.sufficient import SufficientStats, WideStats

_MOST_ROWS_TO_WEIGH = 1e14


def check_range_for_averages(stats: SufficientStats) -> None:
    """Raise unless fits can be weighed by their evidence, and their coefficients squared."""
    n = stats.n
    if (n if stats._batch is None else n.max(initial=0)) > _MOST_ROWS_TO_WEIGH:
        raise ValueError(
            f"with counts that sum to over {_MOST_ROWS_TO_WEIGH:g}, differences in the "
            "evidence underflow its rounding; use a prior that is not tuned, in blm.fit"
        )
    if isinstance(stats, WideStats):
        least, most = _slope_squares(stats._rows)
    else:
        least, most = stats._triangles.slope_squares()
    if least < LEAST_SQUARES or most > 1 / LEAST_SQUARES:
        raise beyond_range(
            "the squares of the coefficients",
            "overflow" if most > 1 / LEAST_SQUARES else "underflow",
            "rescale y to lie within a factor of 1e140 of each column of X, and of 1",
        )


def _slope_squares(rows: HeldRows) -> tuple[float, float]:
    """Return the least and the most that the sum of squares of y is, over a column's."""
    X, Y, _, _ = rows
    if not len(Y):
        return 1, 1
    # The ranges stand in for the spreads, which would take a copy of the rows.
    sizes = [dense(abs(A).max(axis=0)) if is_sparse(A) else np.ptp(A, axis=0) for A in (X, Y)]
    columns, responses = np.r_[1, sizes[0].ravel()], sizes[1]
    columns = columns[columns > 0]
    with np.errstate(over="ignore"):
        ratios = (responses[responses > 0, None] / [columns.min(), columns.max()]) ** 2
    return ratios.min(initial=1), ratios.max(initial=1)
