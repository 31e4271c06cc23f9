"""Rows to triangles: how the work is cut up between threads and BLAS."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from blm._backend.blas import call_blas
from blm._backend.linalg import blas_for
from blm._backend.threads import (
    GRAIN,
    WORTH_THREADS,
    available_cpus,
    even_share,
    run_ranges,
    run_tasks,
)
from blm._common.typing import Indices
from blm._core import (
    MODELS_PER_VECTOR,
    MOST_ROWS_IN_LANES,
    Rows,
    Triangles,
    copy_models,
    instruction_set,
    reduce_rows,
    reduce_stack,
    reflect_rows,
    sort_by_code,
    sum_band,
)
from blm._data.data import Data
from blm._stats.gaps import MOST_GATHERED, columns_at, gap_keys, gathered, sort_by_gaps
from blm._stats.sparse import is_sparse_enough, reduce_sparse
from blm._stats.triangles import check_room, new_triangles, side_by_side

#: Threads that have no chunk of their own share one, in bands of at least this many columns.
_NARROWEST_BAND = 32
#: From this many columns there are bands enough to stand in for some of the chunks.
_BROAD_COLUMNS = 4 * _NARROWEST_BAND
#: From this many, BLAS forms the cross products, on its own threads.
BLAS_COLUMNS = 128 if instruction_set() == "baseline" else 1500
#: From these many, LAPACK beats the core at reducing ill-conditioned rows, and at merging.
_LAPACK_COLUMNS = 128 if instruction_set() == "baseline" else 300
_LAPACK_MERGE_COLUMNS = {"baseline": 160, "avx2": 400, "avx512": 1500}[instruction_set()]
#: Responses are taken this many at a time: enough to stream, and few enough to share out.
_NARROWEST_PANEL, _WIDEST_PANEL = 100, 1000


def reduce(data: Data, workers: int | None, *, shared: bool = False) -> Triangles:
    """Return a triangle for each model, or one for all the responses if they share their rows.

    With ``shared`` they are known to, even if some rows are missing.
    """
    is_sparse = data.sparse is not None and data.k and is_sparse_enough(data.sparse)
    if shared and data.responses_differ_in_rows():
        triangles = reduce_sparse(data, slice(None), None, workers) if is_sparse else None
        return triangles or reduce_columns(data, data.p, workers)
    triangles = (_reduce_sparse if is_sparse else _reduce_dense)(data, workers)
    if triangles is None:
        data.reject()
    return triangles


def reduce_columns(data: Data, p: int, workers: int | None) -> Triangles:
    """Return one triangle, whose regressors are the first ``p`` columns of ``[X Y]``."""
    k = data.p + data.k - p
    check_room(1, p, k)
    return _reduce_all(data.rows(), p, k, workers) or data.reject()


def merge_into(total: Triangles, parts: Triangles, targets: Indices) -> None:
    """Add the rows behind ``parts[i]`` to ``total[targets[i]]``."""
    if total.p < _LAPACK_MERGE_COLUMNS:
        total.merge(parts, targets)
    else:
        _call_lapack(total.p, total.merge, parts, targets, True)


def _call_lapack(p: int, routine: Callable[..., None], *args: object) -> None:
    """Call one of the core's blocked QR routines, whose narrow panels gain little from threads."""
    with blas_for(p * p, share=0.1):
        call_blas(routine, *args, cost=p**3)


def _reduce_dense(data: Data, workers: int | None) -> Triangles | None:
    if data.groups is not None:
        bounds, order = sort_by_code(data.groups.codes, len(data.groups.labels))
        return _reduce_ranges(data.rows(), data.p, bounds, order, workers)
    if data.y.ndim == 1:
        return _reduce_all(data.rows(), data.p, 1, workers)
    return _reduce_stack(data, workers) if data.stacked else _reduce_responses(data, workers)


def _reduce_sparse(data: Data, workers: int | None) -> Triangles | None:
    """Give the sparse route each model with rows enough, and the dense one what that leaves."""
    p = data.p
    check_room(1, p, data.k)
    least_rows = max(p + 1, 2 * GRAIN // _row_cost(p, 1))
    if data.n < least_rows:
        return _reduce_dense(data, workers)
    if data.groups is not None:
        return _reduce_sparse_groups(data, least_rows, workers)
    if data.y.ndim == 1 or not data.responses_differ_in_rows():
        return reduce_sparse(data, slice(None), None, workers) or _reduce_dense(data, workers)
    out = new_triangles(data.k, p, 1)
    for i in range(data.k):
        response = slice(i, i + 1)
        triangle = reduce_sparse(data, response, None, workers)
        if (triangle := triangle or _reduce_all(data.rows(response), p, 1, workers)) is None:
            return None
        out.merge(triangle, np.array([i]))
    return out


def _reduce_sparse_groups(data: Data, least_rows: int, workers: int | None) -> Triangles | None:
    assert data.groups is not None
    count, codes = len(data.groups.labels), data.groups.codes.copy()
    bounds, order = sort_by_code(codes, count)
    out = new_triangles(count, data.p, 1)
    left = np.ones(count, bool)
    for i in np.flatnonzero(np.diff(bounds) >= least_rows):
        members = order[bounds[i] : bounds[i + 1]]
        if triangle := reduce_sparse(data, slice(None), members, workers):
            out.merge(triangle, np.array([i]))
            left[i], codes[members] = False, -1
    if left.any():
        bounds, order = sort_by_code(codes, count)
        bounds = bounds[np.append(left, True)]
        if (rest := _reduce_ranges(data.rows(), data.p, bounds, order, workers)) is None:
            return None
        out.merge(rest, np.flatnonzero(left))
    return out


def _row_cost(p: int, k: int) -> int:
    """Return the multiply-adds that a row costs, counting the time to read it as some."""
    return (p + 21) * (p + 2 * k) // 2 + 10 * p


def _model_cost(p: int) -> int:
    return (p + 20) ** 3 // 2 + 3000


def _chunks(n: int, p: int, k: int) -> int:
    """Return how many chunks to cut rows into. Each pays O(p³), which must stay a small share."""
    if p >= BLAS_COLUMNS:
        return 1
    worthwhile = n * _row_cost(p, k) // GRAIN
    rows_per_column = 6 if p < _BROAD_COLUMNS else 24
    return even_share(min(worthwhile, math.isqrt(n // (rows_per_column * (p + 2)))))


def _reduce_all(rows: Rows, p: int, k: int, workers: int | None) -> Triangles | None:
    if rows.n * _row_cost(p, k) < WORTH_THREADS and p < _LAPACK_COLUMNS:
        out = Triangles(1, p, k, False)
        return out if reduce_rows(rows, out, False, 0, 1) else None
    chunks = _chunks(rows.n, p, k)
    rows.split(np.array([rows.n * i // chunks for i in range(chunks + 1)], np.intp))
    parts = _reduce_segments(rows, p, k, range(chunks + 1), workers)
    return _merged(parts, np.zeros(chunks, np.intp), 1)


def _reduce_ranges(
    rows: Rows, p: int, bounds: Indices, order: Indices, workers: int | None
) -> Triangles | None:
    """Return a triangle for each range of rows. Long ranges are cut up, and merged afterwards."""
    sizes, row_cost = np.diff(bounds), _row_cost(p, 1)
    long = np.flatnonzero(sizes * row_cost >= WORTH_THREADS)
    pieces = np.ones(len(sizes), np.intp)
    pieces[long] = [_chunks(int(size), p, 1) for size in sizes[long]]
    owners = np.repeat(np.arange(len(sizes)), pieces)
    rank = np.arange(len(owners)) - (pieces.cumsum() - pieces)[owners]
    bounds = np.append(bounds[owners] + sizes[owners] * rank // pieces[owners], bounds[-1])
    rows.split(bounds, order)

    spent = bounds * float(row_cost) + np.arange(len(bounds)) * float(_model_cost(p))
    worthwhile = int(spent[-1] / GRAIN) if spent[-1] >= WORTH_THREADS else 1
    tasks = even_share(min(worthwhile, len(owners)))
    middles = (spent[:-1] + spent[1:]) / 2
    cuts = np.searchsorted(middles, spent[-1] * np.arange(tasks + 1) / tasks).tolist()
    return _merged(_reduce_segments(rows, p, 1, cuts, workers), owners, len(sizes))


def _reduce_segments(
    rows: Rows, p: int, k: int, cuts: Sequence[int], workers: int | None
) -> Triangles | None:
    """Return a triangle for each segment of the rows. A task takes those between two cuts."""
    count, bands = rows.segments, 1
    if p < BLAS_COLUMNS and count and rows.n * _row_cost(p, k) >= WORTH_THREADS:
        bands = min(math.ceil((workers or available_cpus()) / count), p // _NARROWEST_BAND)
    out = new_triangles(count, p, k, cleared=bands > 1)
    if bands > 1 and not all(
        run_tasks(lambda i: sum_band(rows, out, *divmod(i, bands), bands), count * bands, workers)
    ):
        return None
    # LAPACK takes one segment at a time, so it is slower than threads that have a segment each.
    may_defer = p >= BLAS_COLUMNS or (p >= _LAPACK_COLUMNS and count == 1)
    deferred = np.zeros(count, np.uint8) if may_defer else None
    if p >= BLAS_COLUMNS:
        # A segment a call, so that an interrupt gets through.
        by_blas = partial(call_blas, reduce_rows, rows, out, True, deferred=deferred, cost=p**3)
        valid = all(by_blas(i, i + 1) for i in range(count))
    else:
        task = partial(reduce_rows, rows, out, False, summed=bands > 1, deferred=deferred)
        valid = all(run_tasks(lambda i: task(cuts[i], cuts[i + 1]), len(cuts) - 1, workers))
    if valid and deferred is not None:
        for segment in np.flatnonzero(deferred):
            _call_lapack(p, reflect_rows, rows, out, segment)
    return out if valid else None


def _merged(parts: Triangles | None, owners: Indices, count: int) -> Triangles | None:
    if parts is None or parts.count == count:
        return parts
    out = new_triangles(count, parts.p, parts.k)
    merge_into(out, parts, owners)
    return out


def _reduce_stack(data: Data, workers: int | None) -> Triangles | None:
    rows, p = data.rows(), data.p
    if p >= _BROAD_COLUMNS:
        return _reduce_segments(rows, p, 1, range(rows.models + 1), workers)
    out = new_triangles(rows.models, p, 1, cleared=False)
    cost = data.n * _row_cost(p, 1) + _model_cost(p)
    if data.n > MOST_ROWS_IN_LANES:  # few models can still be worth several threads
        task, together = partial(reduce_rows, rows, out, False), 1
    else:
        task, together = partial(reduce_stack, rows, out), MODELS_PER_VECTOR
    valid = run_ranges(task, math.ceil(rows.models / together), cost * together, workers)
    return out if all(valid) else None


def _reduce_responses(data: Data, workers: int | None) -> Triangles | None:
    p, k = data.p, data.k
    if k == 0:
        raise ValueError(f"y must have at least one column; got shape {data.y.shape}")
    check_room(1, p, k)
    if data.has_own_factors():
        return _reduce_stack(data.as_stack(), workers)
    if data.drop_missing and ((keys := gap_keys(data.y, workers)) != keys[0]).any():
        # Sharing spares all but one of a set their own fits, which must pay for a call from Python.
        fewest = 3 + GRAIN // (data.n * _row_cost(p, 1) + _model_cost(p))
        return _reduce_by_gaps(data, *sort_by_gaps(keys, fewest), workers)

    width = _panel_width(p, k)
    if k <= width:
        return _reduce_all(data.rows(), p, k, workers)

    def reduce_panel(i: int) -> Triangles | None:
        return _reduce_panel(data.rows(slice(i * width, (i + 1) * width)), p)

    panels = run_tasks(reduce_panel, math.ceil(k / width), _threads_for(data, workers))
    valid = [panel for panel in panels if panel is not None]
    return side_by_side(valid) if len(valid) == len(panels) else None


def _panel_width(p: int, k: int) -> int:
    return max(_NARROWEST_PANEL, min(math.ceil(k / 8), _WIDEST_PANEL), 4 * p)


def _threads_for(data: Data, workers: int | None) -> int | None:
    return workers if data.n * _row_cost(data.p, data.k) > WORTH_THREADS else 1


def _reduce_panel(rows: Rows, p: int) -> Triangles | None:
    """Each panel of responses repeats the work on X alone, and gets the same result to the bit."""
    out = Triangles(1, p, rows.width - p, False)
    return out if reduce_rows(rows, out, False, 0, 1) else None


def _reduce_by_gaps(
    data: Data, sets: list[Indices], others: Indices, workers: int | None
) -> Triangles | None:
    """Return a triangle for each response. Those in each of the ``sets`` lack the same rows."""
    p, k = data.p, data.k
    if 4 * len(others) > 3 * k:
        return _reduce_stack(data.as_stack(), workers)
    out, width = new_triangles(k, p, 1, cleared=False), _panel_width(p, k)
    panels = [each[i : i + width] for each in sets for i in range(0, len(each), width)]

    def keep(triangles: Triangles | None, responses: Indices) -> bool:
        if triangles is not None:
            copy_models(triangles, np.arange(len(responses)), out, responses)
        return triangles is not None

    def reduce_panel(i: int) -> bool:
        rows = Rows((*data.X, *columns_at(data.y, panels[i])), data.weights, data.counts, True)
        if k <= width:  # too few panels to keep the threads busy
            return keep(_reduce_all(rows, p, len(panels[i]), workers), panels[i])
        return keep(_reduce_panel(rows, p), panels[i])

    def reduce_apart(i: int) -> bool:
        part, responses = copy.copy(data), others[i * step : (i + 1) * step]
        part.y, part.k = gathered(data.y, responses), len(responses)
        return keep(_reduce_stack(part.as_stack(), workers), responses)

    step, threads = 1 + MOST_GATHERED // data.n, _threads_for(data, workers)
    valid = run_tasks(reduce_panel, len(panels), threads)
    valid += run_tasks(reduce_apart, math.ceil(len(others) / step), threads)
    return out if all(valid) else None
