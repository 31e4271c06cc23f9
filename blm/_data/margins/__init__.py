"""Predictions averaged over the rows of a frame, as linear functions of the coefficients."""

from blm._data.margins.queries import effect_query, means_query

__all__ = ["effect_query", "means_query"]
