"""The arguments of a scan, whose candidate columns are read a block at a time."""

import re
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Matrix
from blm._core import is_readable
from blm._data.arrays import as_columns, real_array
from blm._data.binding import bind, in_memory, index_of, shared_index
from blm._data.columns import is_series
from blm._data.data import Data, check_values, readable
from blm._data.frames import Frame, as_frame, is_frame, is_list_of_names
from blm._data.names import Names
from blm._data.schema import Schema
from blm._data.sparse import checked_columns, dense, is_sparse

#: Quoted text is the user's own, such as a column that is called "X".
_X_OR_QUOTED = re.compile(r"""(?<!\w)(?:('[^']*'|"[^"]*")|X\b)""")


class Candidates(ABC):
    """The m columns of G, which have n rows and perhaps names."""

    n: int
    m: int
    names: Names | None
    #: Whether a `block` is a view. Otherwise it is a copy, and so should be small.
    in_place = False

    @abstractmethod
    def block(self, first: int, last: int) -> NDArray[Any]:
        """Return a range of the columns, which is not empty, as an array that the core can read."""

    def check(self, j: int, missing_remedy: str | None) -> None:
        """Raise if column j has a bad value."""
        label: Any = self.names[j] if self.names else j
        check_values((self.block(j, j + 1),), "G", (label,), missing_remedy)


class _Arrays(Candidates):
    """Arrays side by side, which may be sparse or masked."""

    def __init__(self, arrays: Sequence[Matrix], names: Names | None = None) -> None:
        self._arrays, self.names = list(map(as_columns, arrays)), names
        self._starts = [0, *accumulate(array.shape[1] for array in self._arrays)]
        self.n, self.m = arrays[0].shape[0], self._starts[-1]
        self.in_place = len(arrays) == 1 and is_readable(arrays[0])

    def block(self, first: int, last: int) -> NDArray[Any]:
        parts = []
        for i in range(bisect(self._starts, first) - 1, bisect(self._starts, last - 1)):
            start = self._starts[i]
            part = self._arrays[i][:, max(first - start, 0) : last - start]
            parts.append(real_array(dense(part), "G"))
        return parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts]).T


class _Converted(Candidates):
    """A frame whose columns need converting, as those with nulls do."""

    names: Names

    def __init__(self, frame: Frame) -> None:
        self._frame, self.names = frame, frame.remaining()
        self.n, self.m = len(frame), len(self.names)

    def block(self, first: int, last: int) -> NDArray[Any]:
        return self._frame.read(self.names[first:last]).matrix()


def _as_candidates(G: Any) -> Candidates:
    if is_series(G) and getattr(G, "name", None):
        G = G.to_frame()
    if is_frame(G):
        frame = as_frame(G, "G")
        # A column of lists spreads into several, which only reading it shows.
        if frame.needs_copying() and frame.take(slice(0, 1)).read().names == frame.remaining():
            return _Converted(frame)
        return _Arrays(*frame.read())
    if is_sparse(G):
        G = checked_columns(G) if G.ndim == 2 else readable(G)
    elif not isinstance(G, np.ndarray):
        G = real_array(G, "G")
    elif not np.ma.isMaskedArray(G):  # which, like float16, is converted by blocks
        G = np.asarray(G)
    if not 1 <= G.ndim <= 2:
        raise ValueError(f"G must have shape (n, m) or (n,); got shape {G.shape}")
    return _Arrays([G])


def read_scan(
    G: Any, y: Any, covariates: Any, weights: Any, missing: str
) -> tuple[Candidates, Data]:
    """Return the candidates, and the rows of the model that has none of them."""
    G, covariates = in_memory(G), in_memory(covariates)
    others = {"y": y, "covariates": covariates, "weights": weights}
    shared_index({name: index_of(value) for name, value in ({"G": G} | others).items()})
    if is_frame(G) and not is_frame(covariates):
        with calling_x("G"):
            bound = bind(as_frame(G, "G"), y=y, weights=weights)
            G, y, weights = bound.X, bound.values["y"], bound.values["weights"]
            if is_list_of_names(covariates):
                G, covariates = G.without(covariates), G.read(tuple(covariates))
    candidates = _as_candidates(G)
    if isinstance(covariates, str):
        raise TypeError(
            "covariates must be an array, a frame, or a list of the names of G's columns; for a "
            "formula, call scan(G, 'y ~ age + sex', frame)"
        )
    is_formula = isinstance(y, str) and not (is_frame(covariates) and y in as_frame(covariates, ""))
    if is_formula and "~" in y:
        if not (is_frame(covariates) or isinstance(covariates, Mapping)):
            raise TypeError(
                "after a formula, covariates must be a frame or a mapping from names to columns; "
                f"got {type(covariates).__name__}"
            )
        data = Schema.read_first(y, covariates, weights, missing=missing)
    else:
        covariates = np.empty((candidates.n, 0)) if covariates is None else covariates
        for name, value in [("y", y), ("covariates", covariates)]:
            _check_rows(name, getattr(value, "shape", ()), candidates.n)
        with calling_x("covariates"):
            data = Schema.read_first(covariates, y, weights, missing=missing)
    if data.stacked:
        raise ValueError("covariates must have shape (n, p) or (n,), since a scan takes no stack")
    _check_rows("y", data.y.shape, candidates.n)
    return candidates, data


def _check_rows(name: str, shape: tuple[int, ...], n: int) -> None:
    if shape and shape[0] != n:
        raise ValueError(f"{name} must have as many rows as G, which has {n:,}; got shape {shape}")


@contextmanager
def calling_x(name: str) -> Iterator[None]:
    """Reword the errors of code shared with `blm.fit`, whose X a scan knows by another name."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (_X_OR_QUOTED.sub(lambda found: found[1] or name, str(error)),)
        raise
