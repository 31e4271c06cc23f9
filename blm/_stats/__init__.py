"""Rows to sufficient statistics, and the algebra of those."""

from blm._stats.sufficient import SufficientStats, add_rows, collect, summarize

__all__ = ["SufficientStats", "add_rows", "collect", "summarize"]
