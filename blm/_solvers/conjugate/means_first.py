"""Predictions at many broad rows, whose means cost O(p) each and whose variances cost O(p²).

The variances wait until they are read. The rows are not copied, so each leaves a digest, and a
change to them in the meantime raises.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.threads import run_ranges
from blm._common.typing import Array
from blm._core import Conditioned, Rows, is_surely_finite, project_means
from blm._data.query import Query
from blm._solvers.solution import rows_changed

#: From this many columns, a pass for the means alone is a small share of one for the variances.
LEAST_COLUMNS = 400
#: Reading a value takes about as long as this many multiply-adds.
_READ_COST = 8


def means_first(
    conditioned: Conditioned, query: Query, spreads: Callable[[Query], Array], workers: int | None
) -> tuple[Array, Callable[[], Array]] | None:
    """Return the means and a function for the spreads, or None if both are best found at once."""
    if not (query.borrowed and _suits(conditioned, query)):
        return None
    means, digests = _scan(conditioned, query.rows(), workers)
    if not is_surely_finite(means):  # the full pass explains that
        return None
    return means[None], _CheckedSpreads(conditioned, query, digests, spreads, workers)


def _suits(conditioned: Conditioned, query: Query) -> bool:
    data = conditioned.data
    is_one_model = data.count * data.k == 1 and not conditioned.failures
    return data.p >= LEAST_COLUMNS and is_one_model and query.has_unbroken_rows()


def _scan(
    conditioned: Conditioned, rows: Rows, workers: int | None
) -> tuple[Array, NDArray[np.uint64]]:
    means, digests = np.empty(rows.n), np.empty(rows.n, np.uint64)
    task = partial(project_means, conditioned, rows, means, digests)
    run_ranges(task, rows.n, _READ_COST * rows.width, workers)
    return means, digests


@dataclass
class _CheckedSpreads:
    """The spreads of rows that must still have their digests."""

    conditioned: Conditioned
    query: Query
    digests: NDArray[np.uint64]
    spreads: Callable[[Query], Array]
    workers: int | None

    def __call__(self) -> Array:
        _, digests = _scan(self.conditioned, self.query.rows(), self.workers)
        if not np.array_equal(digests, self.digests):
            raise rows_changed()
        return self.spreads(self.query)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the answer, since digests depend on the processor."""
        return partial, (np.asarray, self())
