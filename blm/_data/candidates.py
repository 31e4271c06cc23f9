"""The arguments of a scan, whose candidate columns are read a block at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Matrix
from blm._core import is_readable
from blm._data.arrays import as_columns, real_array
from blm._data.binding import bind, in_memory, index_of, shared_index
from blm._data.columns import is_series
from blm._data.data import Data, check_values, readable
from blm._data.frames import as_frame, is_frame, is_list_of_names
from blm._data.names import Names
from blm._data.schema import Schema
from blm._data.sparse import checked_columns, dense, is_sparse


class Candidates:
    """The columns of G.

    Attributes
    ----------
    n, m : int
    names : tuple of str, or None
    in_place : bool
        Whether a `block` is a view. Otherwise it is a copy, and so should be small.
    """

    def __init__(self, G: Any) -> None:
        self.names: Names | None = None
        self._arrays: tuple[Matrix, ...]
        if is_series(G) and getattr(G, "name", ""):
            G = G.to_frame()
        if is_frame(G):
            arrays, self.names = as_frame(G, "G").read()
        elif is_sparse(G) and G.ndim == 2:
            arrays = (checked_columns(G),)
        elif isinstance(G, np.ma.MaskedArray):
            arrays = (G,)
        elif isinstance(G, np.ndarray) and G.dtype.kind == "f":  # float16 is converted by blocks
            arrays = (np.asarray(G),)
        else:
            arrays = (readable(G) if is_sparse(G) else real_array(G, "G"),)
        if not 1 <= arrays[0].ndim <= 2:
            raise ValueError(f"G must have shape (n, m) or (n,); got shape {arrays[0].shape}")
        self._arrays = tuple(map(as_columns, arrays))
        self._starts = np.cumsum([0, *(array.shape[1] for array in self._arrays)])
        self.n, self.m = self._arrays[0].shape[0], int(self._starts[-1])
        self.in_place = len(arrays) == 1 and is_readable(arrays[0])

    def block(self, first: int, last: int) -> NDArray[Any]:
        """Return a range of the columns, which is not empty, as an array that the core can read."""
        low, high = np.searchsorted(self._starts, [first, last - 1], "right")
        parts = [
            real_array(dense(array[:, max(first - start, 0) : last - start]), "G")
            for array, start in zip(
                self._arrays[low - 1 : high], self._starts[low - 1 : high].tolist(), strict=True
            )
        ]
        return parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts]).T

    def check(self, j: int, missing_remedy: str | None) -> None:
        """Raise if column j has a bad value."""
        label: Any = self.names[j] if self.names else j
        check_values((self.block(j, j + 1),), "G", (label,), missing_remedy)


def read_scan(
    G: Any, y: Any, covariates: Any, weights: Any, missing: str
) -> tuple[Candidates, Data]:
    """Return the candidates, and the rows of the model that has none of them."""
    G, covariates = in_memory(G), in_memory(covariates)
    others = {"y": y, "covariates": covariates, "weights": weights}
    shared_index({name: index_of(value) for name, value in ({"G": G} | others).items()})
    if is_frame(G) and not is_frame(covariates):
        bound = bind(as_frame(G, "G"), y=y, weights=weights)
        G, y, weights = bound.X, bound.values["y"], bound.values["weights"]
        if is_list_of_names(covariates):
            G, covariates = G.without(covariates), G.read(tuple(covariates))
    candidates = Candidates(G)
    if isinstance(covariates, str):
        raise TypeError(
            "covariates must be an array, a frame, or a list of the names of G's columns; for a "
            "formula, call scan(G, 'y ~ age + sex', frame)"
        )
    if isinstance(y, str) and "~" in y and not (is_frame(covariates) and _has(covariates, y)):
        data = Schema.read_first(y, covariates, weights, missing=missing)
    else:
        if covariates is None:
            covariates = np.empty((*getattr(y, "shape", [candidates.n])[:1], 0))
        data = Schema.read_first(covariates, y, weights, missing=missing)
    if data.stacked:
        raise ValueError("covariates must have shape (n, p) or (n,), since a scan takes no stack")
    if data.n != candidates.n:
        raise ValueError(f"G must have a row for each of y's {data.n:,}; got {candidates.n:,} rows")
    return candidates, data


def _has(frame: Any, name: str) -> bool:
    return name in as_frame(frame, "covariates")
