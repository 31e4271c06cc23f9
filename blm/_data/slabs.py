"""Large frames whose columns must be converted or joined, taken a slab of rows at a time."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

from blm._data.binding import bind
from blm._data.data import Data
from blm._data.frames import Frame
from blm._data.groups import Groups
from blm._data.schema import Schema

#: A slab has about this many values,
_SLAB_VALUES = 2**21
#: but enough rows to pay for the calls that fetch each column.
_LEAST_ROWS = 2**15
#: A chunk with this many values and rows is worth a slab of its own, which is read in place.
_CHUNK_VALUES, _CHUNK_ROWS = 2**18, 2**13


def slabs(
    frame: Frame, y: Any, weights: Any, counts: Any, missing: str, groups: Any
) -> Iterator[Data]:
    """Yield the rows of a fit in parts, so that X is never copied whole.

    There is only one part if the frame is small, or can be read in place.
    """
    if len(frame) > 2 * min(_LEAST_ROWS, _CHUNK_ROWS) and frame.names:
        X = bind(frame, y=y, weights=weights, counts=counts, groups=groups).X
        # With groups, each further slab means merging every group, which costs more than copying
        # the chunks together.
        cuts = _cuts(X, at_chunks=groups is None)
    else:
        cuts = []
    if len(cuts) <= 2:
        yield Schema.read_first(frame, y, weights, counts, groups, missing)
        return

    rest = Schema.read_first(frame.without(frame.names), y, weights, counts, groups, missing)
    for start, stop in itertools.pairwise(cuts):
        part, rows = copy.copy(rest), slice(start, stop)
        columns = X.take(rows).read()
        part.X, part.labels = columns.arrays, rest.labels._replace(names=columns.names)
        (part.n, part.p), part.first_row = columns.shape, start
        part.y = rest.y[rows]
        part.weights, part.counts = (
            None if factor is None else factor[rows] for factor in (rest.weights, rest.counts)
        )
        if rest.groups is not None:
            part.groups = Groups(rest.groups.labels, rest.groups.codes[rows])
        yield part


def _cuts(frame: Frame, *, at_chunks: bool) -> list[int]:
    """Return the row where each slab starts, and then the number of rows."""
    n, p = len(frame), len(frame.names)
    step = max(_SLAB_VALUES // p, _LEAST_ROWS)
    lengths = frame.chunk_lengths() if at_chunks else [n]
    if n < len(lengths) * max(_CHUNK_VALUES // p, _CHUNK_ROWS):
        lengths = [n]
    if len(lengths) == 1 and not (n > 2 * step and frame.needs_copying()):
        return [0, n]
    chunks = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [*(start for first, last in chunks for start in range(first, last, step)), n]
