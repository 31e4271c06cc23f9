"""Rows to sufficient statistics, and the algebra of those."""

from blm._stats.sufficient import SufficientStats, WideStats, collect, summarize

__all__ = ["SufficientStats", "WideStats", "collect", "summarize"]
