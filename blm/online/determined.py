"""Predictions from a stream whose rows leave some slopes undetermined.

Forgetting brings that about by itself, once a column has stopped moving. Rows in which the column
is still where it stopped do not need its slope, so they are predicted. The others are refused.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Array, Indices
from blm._common.warn import warn
from blm._core import Pinned, Trace, Triangles
from blm._data.names import Names, coefficient_names
from blm._data.query import Query
from blm._solvers.conjugate.solution import TriangularSolution
from blm._solvers.solved import Solved
from blm.errors import ImproperPosteriorError, ImproperPosteriorWarning
from blm.online.settings import Settings

_MOST_NAMED = 12
_REMEDY = "A prior such as NormalInverseGamma(cov=...) keeps every slope determined"


def predictor(settings: Settings, data: Triangles, streams: Indices | None = None) -> Solved:
    """Return a solution that serves only to predict, of one stream or of a bank's ``streams``.

    The core must be able to apply the prior. A stream that can predict no row is not `ok`.
    """
    rows = settings.rows
    assert rows is not None
    stats = settings.stats(data, "single" if streams is None else "response")
    solution = _PinnedSolution(Pinned(rows, data), settings.names, streams)
    return Solved(
        stats, settings.prior, settings.intercept, None, solution, settings.noise_of(data)
    )


class _PinnedSolution(TriangularSolution):
    """The fit without the undetermined columns, which refuses the rows that would need them."""

    def __init__(self, pinned: Pinned, names: Names | None, streams: Indices | None) -> None:
        super().__init__(pinned.posteriors)
        self._pinned, self._names, self._streams = pinned, names, streams

    def __reduce__(self) -> tuple[Any, ...]:
        return _PinnedSolution, (self._pinned, self._names, self._streams)

    def predict_plain(self, x: Any, noise: bool) -> None:
        return None

    def moments(self, query: Query) -> tuple[Array, Array]:
        moments = super().moments(query)
        columns = query.by_blocks(self._departures)
        if columns.any():
            row, at = np.argwhere(columns.T)[0]
            name = coefficient_names(self.conditioned.data.p, self._names)[columns[at, row]]
            at = at if query.index is None else query.index[row]
            raise ImproperPosteriorError(
                ("" if self._streams is None else f"stream {self._streams[at]}: ")
                + f"cannot predict row {row}, which needs the slope of {name!r}. In the rows that "
                "the stream remembers, that column is constant or follows from the columns before "
                f"it, and this row departs from that. {_REMEDY}"
            )
        return moments

    def _departures(self, query: Query) -> Any:
        X = query.matrix()[0, :, query.intercept :]
        return self._pinned.departures(np.ascontiguousarray(X), query.index)


def warn_of_lost(settings: Settings, trace: Trace, lost: NDArray[np.bool_], what: str) -> None:
    """Say why the results of some rows, (n, k), are NaN though the stream was past its start."""
    rows = np.flatnonzero(lost.any(axis=1))
    terms = coefficient_names(settings.p, settings.names)
    names = [repr(terms[j]) for j in np.flatnonzero(trace.pinned)]
    listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
    warn(
        f"the {what} are NaN at {len(rows):,} of the rows, first at row {rows[0]}. In the rows "
        "remembered there, a column is constant or follows from the columns before it"
        + f" ({listed})" * bool(names)
        + f", so its slope is undetermined. {_REMEDY}",
        ImproperPosteriorWarning,
    )
