"""The narrower range of counts and units that weighing fits against each other needs."""

from blm._backend.range import LEAST_SQUARES, beyond_range
from blm._stats.sufficient import SufficientStats

_MOST_ROWS_TO_WEIGH = 1e14


def check_range_for_averages(stats: SufficientStats) -> None:
    """Raise unless fits can be weighed by their evidence, and their coefficients squared."""
    tally = stats.form.tally
    most_rows = tally[:, 0].max(initial=0) if stats.schema.batch.shape else tally.item(0)
    if most_rows > _MOST_ROWS_TO_WEIGH:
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
