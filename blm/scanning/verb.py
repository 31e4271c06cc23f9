"""`scan` itself, which shares out the candidates among threads."""

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from blm._backend.memory import check_memory
from blm._backend.range import in_range
from blm._backend.threads import check_workers, run_tasks
from blm._common.progress import progress_bar
from blm._common.typing import Array
from blm._data.arrays import as_columns
from blm._data.axes import Axis
from blm._data.candidates import Candidates, calling_x, read_scan
from blm._data.data import Data, check_values
from blm._data.frames import Columns
from blm.scanning.null_model import NullModel, Slopes
from blm.scanning.result import Scan

#: A task has about this many multiply-adds, and at most this many so that Ctrl-C acts soon.
_TASK_COST, _MOST_COST = 40_000_000, 1_000_000_000
#: Candidates that share a pass over the basis, and values that a task may copy.
_PANEL, _MOST_COPIED = 256, 2**20
_REMEDY = '; pass missing="drop" to leave such rows out'


def scan(
    G: Any,
    y: Any,
    covariates: Any = None,
    *,
    weights: Any = None,
    missing: str = "raise",
    workers: int | None = None,
    progress: bool | None = None,
) -> Scan:
    """Fit y on an intercept, the covariates and each column of G in turn, under `Flat`.

    Parameters
    ----------
    G : array-like of shape (n, m)
        The candidates. An array is read in place, in any real type and layout, and may be a memory
        map. A sparse matrix stays sparse. A frame keeps its names.
    y : array-like of shape (n,) or (n, k), or a formula
        After a formula, such as ``"y ~ age + C(sex)"``, ``covariates`` is its frame.
    covariates : array-like of shape (n, p) or (n,), optional
        If it is a frame, ``y`` and ``weights`` may name columns of it. Otherwise those two, and a
        list in its place, may name columns of G, which are then no candidates.
    weights : array-like of shape (n,) or that of y, optional
        Precisions: row i has variance σ² / weights[i]. Zero drops the row.
    missing : {"raise", "drop"}
        What to do with a NaN or a masked value. With "drop", each fit leaves out just the rows that
        its own candidate, its own response, the covariates or the weights lack.
    workers : int, optional
        The most threads to use. The result does not depend on it.
    progress : bool, optional
        Whether to show a bar. By default, a terminal or a notebook gets one after a second.

    Raises
    ------
    ImproperPosteriorError
        If the covariates alone are collinear, or have too few rows. A candidate with no posterior
        is instead flagged in `Scan.ok`.
    """
    workers = check_workers(workers)
    candidates, data = read_scan(G, y, covariates, weights, missing)
    if (formula := data.labels.formula) is not None and not formula.intercept:
        raise ValueError(f"a scan always has an intercept, which {formula.text!r} leaves out")
    remedy = None if data.drop_missing else _REMEDY
    Z = Columns((data.matrix(),), data.names)
    check_values(Z.arrays, "covariates", data.names, remedy)
    check_values((data.y,), "y", data.labels.responses, remedy)
    if data.weights is not None:
        check_values((data.weights,), "weights", None, remedy, signed=False)
    check_memory(6 * candidates.m * data.k, "the results", "scan fewer responses at a time")

    Y = as_columns(data.y).astype(np.float64, copy=False)
    W = np.broadcast_to(1.0 if data.weights is None else as_columns(data.weights), Y.shape)
    slopes = Slopes(*np.empty((3, candidates.m, data.k)))
    sets = _sharing_rows(data, Y, W)
    with progress_bar(progress, candidates.m * len(sets), "candidate") as advance:
        for responses in sets:
            with calling_x("covariates"), in_range("the squares of y"):
                own_weights = W[:, responses[0]].astype(np.float64)
                null = NullModel(Z, Y[:, responses], own_weights, missing, workers)
            _fill(slopes, responses, null, candidates, remedy, workers, advance)

    axes = Axis("candidate", candidates.names, False), Axis("response", data.labels.responses)
    shape = (candidates.m, *data.y.shape[1:])
    return Scan(Slopes(*(part.reshape(shape) for part in slopes)), data.p, axes[: len(shape)])


def _sharing_rows(data: Data, Y: Array, W: Array) -> list[list[int]]:
    """Return the responses in sets that have the same weights and gaps, and so share a pass."""
    if not data.responses_differ_in_rows():
        return [list(range(data.k))] if data.k else []
    sets = defaultdict(list)
    for j in range(data.k):
        sets[np.where(np.isnan(Y[:, j]), 0, W[:, j]).tobytes()].append(j)
    return list(sets.values())


def _fill(
    slopes: Slopes,
    responses: list[int],
    null: NullModel,
    candidates: Candidates,
    remedy: str | None,
    workers: int | None,
    advance: Callable[[int], None],
) -> None:
    """Write the slopes of all the candidates for some responses."""
    width = _PANEL * min(max(_TASK_COST // (_PANEL * null.cost), 1), 16)
    width = min(width, 32 * max(_MOST_COST // (32 * null.cost), 1))
    if not candidates.in_place:
        width = min(width, max(_MOST_COPIED // candidates.n, 1))
    caller, finished = threading.get_ident(), []

    def task(i: int) -> list[int]:
        first, last = i * width, min((i + 1) * width, candidates.m)
        found, unsure = null.add_each(candidates.block(first, last))
        for whole, part in zip(slopes, found, strict=True):
            whole[first:last, responses] = part
        doubtful: list[int] = (first + np.flatnonzero(unsure)).tolist()
        for j in doubtful:
            candidates.check(j, remedy)
        finished.append(last - first - len(doubtful))
        while finished and threading.get_ident() == caller:  # which alone may draw the bar
            advance(finished.pop())
        return doubtful

    for doubtful in run_tasks(task, -(-candidates.m // width), workers):
        for j in doubtful:
            exact = null.add_exactly(candidates.block(j, j + 1))
            slopes.mean[j, responses], slopes.scale[j, responses] = exact
            advance(1)
    advance(sum(finished))
