"""Rows that go by position and are multiplied in place, as scikit-learn's estimators take them."""

from typing import Any

import numpy as np

from blm._backend.blas import dot
from blm._common.typing import Array
from blm._core import is_readable
from blm._data.products import product
from blm._data.schema import plain_schema
from blm._data.sparse import is_sparse, snapshot


def is_numeric(value: Any, ndim: int) -> bool:
    """Return whether a value is a dense or sparse array of real numbers, and is not empty."""
    is_array = isinstance(value, np.ndarray) or is_sparse(value)
    return is_array and value.ndim == ndim and all(value.shape) and value.dtype.kind in "fiub"


def times_rows(X: Any, slopes: Array) -> Array:
    """Return ``slopes @ X.T``, without searching X for bad values."""
    if is_readable(X):
        return product((X,), slopes)
    if is_sparse(X):  # SciPy multiplies any format in place
        with np.errstate(invalid="ignore"):
            return dot(snapshot(X), slopes.T).T
    return product(plain_schema(slopes.shape[-1]).read_columns(X), slopes)
