"""The rows of a fit, given again for a check that needs them."""

from typing import Any

from blm._data.data import Data
from blm._solvers.solved import Solved
from blm._stats import summarize


def fitted_rows(solved: Solved, **rows: Any) -> Data:
    """Return the rows, or raise unless they have the statistics of the fit."""
    stats = solved.stats
    data = stats.schema.read_more(missing="drop", **rows)
    given = summarize(data, solved.workers, census=False)
    if problem := stats.difference(given):
        raise ValueError(
            f"X and y must be all the rows that were fitted, but {problem}; pass the same "
            "weights, counts and groups as to fit, or use predict for other rows"
        )
    return data
