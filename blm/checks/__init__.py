"""Checks of a model: leave-one-out, shrinkage, diagnostics, comparison, the prior predictive."""
