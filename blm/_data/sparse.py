"""SciPy's sparse arrays and matrices, checked and put in the one form that the core reads.

SciPy's kernels trust index arrays, so they get checked copies, which no other thread can change.
`scipy.sparse` is slow to import, and is loaded already if anyone has made a sparse array.
"""

import sys
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import scipy  # which loads scipy.sparse on first use
from numpy.typing import NDArray

from blm._backend.memory import check_memory
from blm._common.typing import Array, Matrix
from blm._core import Pattern, SparseRows, sparse_pattern, transpose_rows
from blm._data.arrays import real_array

_Parts: TypeAlias = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]
_MALFORMED = "X is a malformed sparse array"


def is_sparse(value: Any) -> bool:
    """Return whether ``value`` is one of SciPy's sparse arrays or matrices."""
    if type(value) is np.ndarray:
        return False
    return (sparse := sys.modules.get("scipy.sparse")) is not None and sparse.issparse(value)


def dense(matrix: Matrix) -> Array:
    """Return a small piece of a dense or sparse matrix as an array."""
    return matrix.toarray() if is_sparse(matrix) else matrix


def sparse_rows(X: Any) -> Any:
    """Return a sparse matrix as `SparseRows`, or a sparse vector as an array.

    CSR of float64 with rising indices is read in place. Anything else is copied, still sparse.
    """
    if X.ndim > 2:
        raise ValueError(f"a sparse X must have shape (n,) or (n, p); got shape {X.shape}")
    real_array(np.empty(0, X.dtype), "X")
    shape = X.shape if X.ndim == 2 else (1, *X.shape)
    if X.format == "csc":
        rows = _transpose(_canonical(X, *shape[::-1]))
    else:
        rows = _canonical(X if X.format == "csr" else snapshot(X).tocsr(), *shape)
    return rows if X.ndim == 2 else rows.dense(np.arange(1))[0]


def _canonical(X: Any, lines: int, width: int) -> SparseRows:
    """Return compressed rows or columns as `SparseRows`."""
    parts, pattern = _compressed(X.data, X.indices, X.indptr, lines, width)
    if pattern == Pattern.UNORDERED:
        ordered = _own_compressed("csr", parts[0].copy(), *parts[1:], (lines, width))
        # Repeated entries are added in the matrix's own type, as SciPy's own methods add them.
        ordered.sum_duplicates()
        parts, _ = _compressed(ordered.data, ordered.indices, ordered.indptr, lines, width)
    return SparseRows(_plain(parts[0], np.float64), *parts[1:], width)


def _transpose(X: SparseRows) -> SparseRows:
    check_memory(X.p, f"the {X.p:,} rows of X", "use fewer rows")
    parts = np.empty_like(X.data), np.empty_like(X.indices), np.zeros(X.p + 1, X.indptr.dtype)
    transpose_rows(X, *parts)
    return SparseRows(*parts, X.n)


def to_scipy(rows: SparseRows) -> Any:
    """Return the rows as a ``csr_array`` that shares their values, and must not be changed."""
    return _own_compressed("csr", rows.data, rows.indices, rows.indptr, rows.shape)


def checked_columns(X: Any) -> Any:
    """Return a matrix as a ``csc_array`` whose indices are safe to slice."""
    return to_scipy(sparse_rows(X.T)).T


def snapshot(X: Any) -> Any:
    """Return a matrix that is safe to give to SciPy, and may share its values with ``X``."""
    if X.format in ("csr", "csc", "bsr"):
        return _own_compressed(X.format, X.data, X.indices, X.indptr, X.shape)
    if X.format == "lil":
        rows, values = list(map(tuple, X.rows)), list(map(tuple, X.data))
        lengths = list(map(len, rows))
        _require(lengths == list(map(len, values)), "rows and data differ in length")
        data, indices = np.fromiter(chain(*values), X.dtype), np.fromiter(chain(*rows), np.intp)
        return _own_compressed("csr", data, indices, np.cumsum([0, *lengths]), X.shape)
    # Build it afresh, since for this format SciPy's constructor checks all the indices.
    if X.format == "dia":
        return scipy.sparse.dia_array((X.data, np.array(X.offsets)), shape=X.shape)
    X = X.tocoo()
    coords = tuple([index.copy() for index in _index_arrays(*X.coords)])
    try:
        # The constructor of this format checks all the indices too.
        return scipy.sparse.coo_array((X.data, coords), shape=X.shape)
    except ValueError as error:
        raise ValueError(f"{_MALFORMED}: {error}") from None


def suspect_row(rows: SparseRows, allow_missing: bool) -> list[tuple[int, NDArray[Any]]]:
    """Return the first row that holds a bad value, if any does: its position and a block of it."""
    bad = np.isinf(rows.data) if allow_missing else ~np.isfinite(rows.data)
    if not bad.any():
        return []
    row = np.searchsorted(rows.indptr, [bad.argmax()], side="right") - 1
    return [(int(row[0]), rows.dense(row))]


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"{_MALFORMED}: {what}")


def _plain(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def _index_arrays(*arrays: Any) -> list[NDArray[Any]]:
    dtype: Any = np.int32
    for array in arrays:
        is_vector = isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype.kind in "iu"
        _require(is_vector, "its index arrays must be vectors of integers")
        dtype = dtype if array.dtype == np.int32 else np.int64
    return [_plain(array, dtype) for array in arrays]


def _compressed(
    data: Any, indices: Any, indptr: Any, lines: int, width: int, entry: tuple[int, ...] = ()
) -> tuple[_Parts, Pattern]:
    """Return the checked parts of compressed rows or columns, less any spare room at the end."""
    indices, indptr = _index_arrays(indices, indptr)
    _require(len(indptr) == lines + 1, f"indptr must have length {lines + 1}; got {len(indptr)}")
    _require(np.shape(data) == (len(indices), *entry), "data and indices differ in length")
    pattern = sparse_pattern(indptr, indices, width)
    _require(pattern != Pattern.BAD_POINTERS, f"indptr must rise from 0 to at most {len(indices)}")
    _require(pattern != Pattern.BAD_INDICES, f"indices must be at least 0 and under {width}")
    stored = indptr[-1]
    return (data[:stored], indices[:stored], indptr), pattern


def _own_compressed(form: str, data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
    """Return a SciPy array with checked copies of the indices."""
    lines, width = (1, *shape)[-2:]
    entry = np.shape(data)[1:] if form == "bsr" else ()
    if form == "csc":
        lines, width = width, lines
    elif form == "bsr":
        _require(len(entry) == 2 and all(entry), "data must be a stack of blocks")
        _require(not np.remainder(shape, entry).any(), "its blocks must tile its shape")
        lines, width = np.floor_divide(shape, entry)
    parts, _ = _compressed(data, np.array(indices), np.array(indptr), lines, width, entry)
    return getattr(scipy.sparse, f"{form}_array")(parts, shape=shape)
