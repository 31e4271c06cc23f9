# Sparse rows. `Rows` expands them a block at a time, so every dense algorithm can read them.

ctypedef fused sparse_index:
    cnp.int32_t
    cnp.int64_t


cpdef enum Pattern:
    CANONICAL  # the indices of each row rise strictly
    UNORDERED
    BAD_POINTERS
    BAD_INDICES


def sparse_pattern(
    const sparse_index[::1] indptr not None, const sparse_index[::1] indices not None,
    Py_ssize_t width
):
    """Return the `Pattern` of compressed rows whose indices must lie under ``width``."""
    cdef Py_ssize_t n = indptr.shape[0] - 1, i
    cdef int bad = n < 0 or indptr[0] != 0 or indptr[n] > indices.shape[0]
    for i in range(n):
        bad |= indptr[i] > indptr[i + 1]
    if bad:
        return Pattern.BAD_POINTERS
    cdef sparse_index stored = min(indptr[n], indices.shape[0]), falls = 0, start
    if stored <= 0:
        return Pattern.CANONICAL
    cdef const sparse_index* index = &indices[0]
    cdef sparse_index last = width - 1
    if last != width - 1:  # no index can be too large
        last = INT_MAX
    with nogil:
        # Count the indices that fail to rise, and then discount those that start a row. That is
        # faster than a loop for each row, whose end the processor could not predict.
        bad = not 0 <= index[0] <= last
        for i in range(1, stored):
            bad |= (index[i] < 0) | (index[i] > last)
            falls += index[i] <= index[i - 1]
        for i in range(1, n):
            start = indptr[i]
            if 0 < start < stored:
                falls -= (start < indptr[i + 1]) & (index[start] <= index[start - 1])
    if bad:
        return Pattern.BAD_INDICES
    return Pattern.UNORDERED if falls else Pattern.CANONICAL


cdef require_compressed(values, rows, starts, Py_ssize_t n):
    require(
        len(values) == len(rows) and sparse_pattern(np.asarray(starts), np.asarray(rows), n)
        not in (Pattern.BAD_POINTERS, Pattern.BAD_INDICES), "compressed columns",
    )


# The arrays may be the caller's, who may change them later, so each read checks its bounds.
cdef struct Compressed:
    const double* values
    const void* columns
    const void* starts
    size_t size, last_column
    bint long_indices


cdef inline size_t read_index(const void* array, size_t i, bint is_long) noexcept nogil:
    return (<const cnp.int64_t*>array)[i] if is_long else (<const cnp.int32_t*>array)[i]


cdef inline size_t row_start(Compressed X, Py_ssize_t row) noexcept nogil:
    """Where a row's entries start, and those of the row before it end."""
    return min(read_index(X.starts, row, X.long_indices), X.size)


cdef inline size_t column_of(Compressed X, size_t at) noexcept nogil:
    return min(read_index(X.columns, at, X.long_indices), X.last_column)


@cython.final
@cython.no_gc
cdef class SparseRows:
    """Compressed rows of float64 in the CANONICAL pattern, with SciPy's names for their parts."""

    cdef readonly cnp.ndarray data, indices, indptr
    cdef readonly Py_ssize_t n, p, size
    cdef Compressed parts

    def __cinit__(
        self, cnp.ndarray data not None, cnp.ndarray indices not None, cnp.ndarray indptr not None,
        Py_ssize_t p
    ):
        for array in (data, indices, indptr):
            require(array.ndim == 1 and array.flags.c_contiguous and array.flags.aligned, "vectors")
        require(is_float64(data) and indices.dtype == indptr.dtype in (np.int32, np.int64), "types")
        require(len(data) == len(indices) and len(indptr) > 0 and 0 <= p < 1e17, "matching sizes")
        require(p > 0 or len(data) == 0, "a column for the entries")
        self.data, self.indices, self.indptr = data, indices, indptr
        self.n, self.p, self.size = len(indptr) - 1, p, len(data)
        self.parts = Compressed(
            values_of(data), cnp.PyArray_DATA(indices), cnp.PyArray_DATA(indptr), self.size, p - 1,
            indices.dtype == np.int64,
        )

    @property
    def shape(self):
        return self.n, self.p

    @property
    def ndim(self):
        return 2

    def __len__(self):
        return self.n

    def __reduce__(self):
        return SparseRows, (self.data, self.indices, self.indptr, self.p)

    def copy(self, order=None):
        """Return the same rows in memory of their own. ``order`` is ignored."""
        return SparseRows(self.data.copy(), self.indices.copy(), self.indptr.copy(), self.p)

    def dense(self, const Py_ssize_t[::1] rows not None):
        """Return some rows as a dense array, (len(rows), p)."""
        cdef cnp.ndarray out = np.zeros((rows.shape[0], self.p))
        cdef Py_ssize_t i
        for i in range(rows.shape[0]):
            require(0 <= rows[i] < self.n, "rows in range")
            self.scatter(rows[i], values_of(out) + i * self.p, 1)
        return out

    cdef inline void scatter(self, Py_ssize_t row, double* out, Py_ssize_t step) noexcept nogil:
        cdef Compressed X = self.parts
        cdef size_t at
        for at in range(row_start(X, row), row_start(X, row + 1)):
            out[column_of(X, at) * step] += X.values[at]

    cdef void pack(
        self, Py_ssize_t start, const Py_ssize_t* order, Py_ssize_t count, const double* origin,
        double* block, Py_ssize_t stride
    ) noexcept nogil:
        """Write ``count`` rows, less the origin, into the dense columns of a block."""
        cdef Py_ssize_t i, j
        cdef double zero
        for j in range(self.p):
            zero = 0 - origin[j]
            for i in range(padded(count)):
                block[j * stride + i] = zero
        for i in range(count):
            self.scatter(start + i if order == NULL else order[start + i], block + i, stride)
