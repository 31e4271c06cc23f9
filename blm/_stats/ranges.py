"""The narrower range of counts and units that weighing fits against each other needs."""

import numpy as np

from blm._backend.range import LEAST_SQUARES, beyond_range
from blm._stats.sufficient import SufficientStats

_MOST_ROWS_TO_WEIGH = 1e14


def check_range_for_averages(stats: SufficientStats) -> None:
    """Raise unless fits can be weighed by their evidence, and their coefficients squared."""
    if np.count_nonzero(stats.form.tally[:, 0] > _MOST_ROWS_TO_WEIGH):
        raise ValueError(
            f"with counts that sum to over {_MOST_ROWS_TO_WEIGH:g}, differences in the "
            "evidence underflow its rounding; use a prior that is not tuned, in blm.fit"
        )
    least, most = stats.form.slope_squares()
    if least < LEAST_SQUARES or most > 1 / LEAST_SQUARES:
        raise beyond_range(
            "the squares of the coefficients",
            "overflow" if most > 1 / LEAST_SQUARES else "underflow",
            "rescale y to lie within a factor of 1e140 of each column of X, and of 1",
        )
