# Compressed columns to compressed rows.
#
# SciPy's conversion scatters each column over the whole result, and trusts its indices. This one
# fills a range of rows at a time, which stays in the cache.

cdef size_t RANGE_ENTRIES = 2**17
# A range is long enough to hold about this many entries of each column, to repay visiting them all.
cdef size_t LEAST_RUN = 100


def transpose_rows(
    SparseRows X not None, double[::1] data not None, sparse_index[::1] indices not None,
    sparse_index[::1] indptr not None
):
    """Fill in the parts of the transpose of X, given zeros in ``indptr``."""
    require(data.shape[0] == indices.shape[0] == X.size and indptr.shape[0] == X.p + 1, "room")
    cdef Compressed parts = X.parts
    cdef size_t ranges = 1 + parts.size // max(RANGE_ENTRIES, LEAST_RUN * X.n)
    cdef size_t step = 1 + X.p // ranges, first = 0, last, at, to, j, stop
    cdef size_t[::1] taken = np.zeros(X.n, np.uintp), ends = np.zeros(step + 1, np.uintp)
    cdef Py_ssize_t i
    with nogil:
        while first < <size_t>X.p:
            # A counting sort of the entries that have not been taken, up to column `last`.
            last = min(first + step, <size_t>X.p)
            ends[0] = indptr[first]
            memset(&ends[1], 0, step * sizeof(size_t))
            for i in range(X.n):
                for at in range(row_start(parts, i) + taken[i], row_start(parts, i + 1)):
                    j = column_of(parts, at) - first
                    if j >= step:
                        break
                    ends[j + 1] += 1
            for j in range(last - first):
                ends[j + 1] += ends[j]
                indptr[first + j + 1] = ends[j + 1]
            for i in range(X.n):
                at, stop = row_start(parts, i) + taken[i], row_start(parts, i + 1)
                while at < stop and (j := column_of(parts, at) - first) < step:
                    to = min(ends[j], parts.size - 1)
                    indices[to], data[to], ends[j] = i, parts.values[at], to + 1
                    at += 1
                taken[i] = at - row_start(parts, i)
            first = last
