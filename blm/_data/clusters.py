"""Reading rows together with the labels of their clusters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from blm._data.binding import bind, formula_frame, index_of, shared_index
from blm._data.data import Data
from blm._data.frames import as_frame, is_frame
from blm._data.groups import Groups, factorize_as
from blm._data.schema import Schema


def ways_of(clusters: Any) -> dict[str, Any]:
    """Return an argument for each way of clustering: a column's name, or a label for each row."""
    if clusters is None:
        return {}
    if is_frame(clusters):
        frame = as_frame(clusters, "clusters")
        ways = [frame[name] for name in frame]
    elif getattr(clusters, "ndim", 1) == 2:
        ways = list(clusters.T)
    elif isinstance(clusters, (list, tuple)) and len(clusters) <= 2:
        ways = list(clusters)
    else:
        ways = [clusters]
    if not 1 <= len(ways) <= 2:
        raise ValueError(f"clusters can run one way or two; got {len(ways)} columns of labels")
    return dict(zip(("clusters", "clusters[1]"), ways, strict=False))


def read_clustered(
    X: Any, y: Any, weights: Any, counts: Any, groups: Any, missing: str, **ways: Any
) -> tuple[Data, list[Groups]]:
    """Return the rows of a fit, and their clusters each way. A row that has none gets no y."""
    if not ways:
        return Schema.read_first(X, y, weights, counts, groups, missing, multilevel=True), []
    if isinstance(X, str):  # and y is the frame
        bound = bind(y if isinstance(y, Mapping) else formula_frame(y), **ways)
        y = bound.X
    else:
        bound = bind(X, **ways)
        X = bound.X
    data = Schema.read_first(X, y, weights, counts, groups, missing, multilevel=True)
    shared_index({"y": data.labels.rows} | {k: index_of(v) for k, v in bound.values.items()})
    found = [_factorize(labels, data) for labels in bound.values.values()]
    for way in found:
        if way.codes.min(initial=0) < 0:
            unlabelled = way.codes < 0
            across = data.y.ndim > 1 and not data.stacked
            data.y = np.where(unlabelled[:, None] if across else unlabelled, np.nan, data.y)
    return data, found


def _factorize(labels: Any, data: Data) -> Groups:
    try:
        return factorize_as("clusters", labels, data.n, data.drop_missing)
    except (TypeError, ValueError) as error:
        if isinstance(labels, list) and len(labels) != data.n:
            raise type(error)(f"{error}. A list of columns can name two at most") from None
        raise
