"""Further rows for statistics that exist already."""

from functools import partial
from typing import Any

from blm._data.blocks import has_lazy_rows
from blm._data.schema import Schema
from blm._stats.sufficient import SufficientStats, summarize
from blm._stats.tree import reduce_blocks


def add_rows(
    stats: SufficientStats, missing: str, workers: int | None, **rows: Any
) -> SufficientStats:
    """Return the statistics of the old rows and these, which are matched to the old columns."""
    schema = stats.schema
    rows["groups"] = schema.batch.boxed(rows.get("groups"))
    each = partial(_summarize_more, schema, missing, workers)
    lazy = has_lazy_rows(rows["X"], stats.p)
    return stats + (reduce_blocks(each, **rows) if lazy else each(**rows))


def _summarize_more(
    schema: Schema, missing: str, workers: int | None, **rows: Any
) -> SufficientStats:
    return summarize(schema.read_more(missing=missing, **rows), workers)
