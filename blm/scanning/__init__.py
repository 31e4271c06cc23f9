"""`scan`, which tries many candidate columns in turn beside the same covariates."""

from blm.scanning.result import Scan
from blm.scanning.verb import scan

__all__ = ["Scan", "scan"]
