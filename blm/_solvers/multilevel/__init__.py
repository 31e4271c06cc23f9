"""Multilevel models: conjugate given their variances, which are integrated out."""
