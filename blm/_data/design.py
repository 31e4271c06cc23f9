"""Dense or sparse columns, made ready for least squares through their cross products."""

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use

from blm._common.typing import Array, Matrix
from blm._data.sparse import is_sparse


def weighted_design(X: Matrix, weights: Array, *, centre: bool, ones: int) -> Matrix:
    """Return ``ones`` constant columns and then X, with each row times the root of its weight.

    Dense columns are rescaled, and may be centred. Sparse ones stay sparse.
    """
    roots, first = np.sqrt(weights)[:, None], np.ones((len(weights), ones))
    if is_sparse(X):
        return scipy.sparse.csr_array(scipy.sparse.hstack([first, X], "csr") * roots)
    X = X - centre * np.average(X, 0, weights)
    return np.hstack([first, X / sizes(X)]) * roots


def sizes(X: Array) -> Array:
    """Return each column's largest magnitude, or 1 if it is all zero."""
    largest = np.abs(X).max(axis=0, initial=0)
    return np.where(largest > 0, largest, 1)
