"""The statistics of Dask collections: those of each block, merged in a tree."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from blm._data.blocks import Blocks, Place, count_rows

Stats = TypeVar("Stats")
#: The statistics of some blocks, or None if one failed; and the length of each of their chunks.
_Result = tuple[Any, list[dict[str, int]]]
#: The results that one task merges.
_BRANCHES = 8


def reduce_blocks(summarize: Callable[..., Stats], **arguments: Any) -> Stats:
    """Return ``summarize(**arguments)`` as the sum of its results on blocks of the rows.

    The tree depends on the chunks alone, so the scheduler changes no digit.
    """
    blocks = Blocks(arguments)
    summarize(**blocks.no_rows())  # wrong names and options fail before any rows are read
    summarize = functools.partial(summarize, **blocks.constants)
    stats, lengths = _run(summarize, blocks)
    if stats is None:  # with the lengths known, the chunks can be lined up or a bad row numbered
        blocks.set_lengths(lengths)
        stats, _ = _run(summarize, blocks)
    return stats


def _run(summarize: Callable[..., Any], blocks: Blocks) -> _Result:
    import dask

    shared = dask.delayed(summarize, traverse=False)  # sent to each worker once
    leaf, merge = dask.delayed(_summarize_block), dask.delayed(_merge_blocks)
    level = [leaf(shared, place, chunks) for place, chunks in blocks]
    while len(level) > 1:
        level = [merge(*level[i : i + _BRANCHES]) for i in range(0, len(level), _BRANCHES)]
    return level[0].compute()


def _summarize_block(
    summarize: Callable[..., Any], place: Place, chunks: dict[str, Any]
) -> _Result:
    if place.cuts is not None:
        return place.call(summarize, chunks), []
    lengths = [{name: count_rows(chunk) for name, chunk in chunks.items()}]
    try:
        return place.call(summarize, chunks), lengths
    except ValueError:
        return None, lengths


def _merge_blocks(*results: _Result) -> _Result:
    parts = [stats for stats, _ in results]
    failed = any(part is None for part in parts)
    total = None if failed else functools.reduce(operator.add, parts)
    return total, [block for _, lengths in results for block in lengths]
