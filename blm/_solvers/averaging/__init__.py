"""Searches over subsets of the columns, and the average of their fits."""
