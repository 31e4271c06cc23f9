"""`scan`, which tries many candidate columns in turn beside the same covariates."""
