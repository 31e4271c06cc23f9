"""Least squares with a sandwich covariance as its likelihood."""
