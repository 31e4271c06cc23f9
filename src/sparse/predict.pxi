# Means and variances at sparse rows, from a covariance.

@cython.final
@cython.internal
@cython.no_gc
cdef class Entries:
    """One thread's reader of rows of [1, X - origin], in which shifted columns are dense."""

    cdef SparseRows X
    cdef const double[::1] origin
    cdef const Py_ssize_t[::1] shifted  # the columns whose origin is not zero, then 1 + p
    cdef Buffer memory
    cdef Py_ssize_t* index
    cdef double* value

    def __cinit__(self, SparseRows X not None, origin):
        cdef Py_ssize_t room = X.p + len(origin)
        require(len(origin) > X.p, "an origin for each column")
        self.X, self.origin = X, origin
        self.shifted = np.append(1 + np.flatnonzero(origin[1:1 + X.p]), 1 + X.p)
        self.memory = new_buffer(2 * room)
        self.value, self.index = self.memory.values, <Py_ssize_t*>(self.memory.values + room)
        self.index[0], self.value[0] = 0, 1

    cdef inline Py_ssize_t read(self, Py_ssize_t row) noexcept nogil:
        """Fill `index` and `value`, and return their length."""
        cdef Compressed X = self.X.parts
        cdef size_t start = row_start(X, row), stop = min(row_start(X, row + 1), start + self.X.p)
        cdef const Py_ssize_t* shifted = &self.shifted[0]
        cdef const double* origin = &self.origin[0]
        cdef Py_ssize_t* index = self.index
        cdef double* value = self.value
        cdef Py_ssize_t count = 1, j
        cdef size_t at
        cdef double x
        for at in range(start, stop):
            j, x = 1 + column_of(X, at), X.values[at]
            while shifted[0] <= j:
                if shifted[0] == j:
                    x -= origin[j]
                else:
                    index[count], value[count] = shifted[0], -origin[shifted[0]]
                    count += 1
                shifted += 1
            index[count], value[count] = j, x
            count += 1
        while shifted[0] <= self.X.p:
            index[count], value[count] = shifted[0], -origin[shifted[0]]
            count += 1
            shifted += 1
        return count


def project_sparse(
    SparseRows X not None, origin, const double[:, ::1] coef not None,
    const double[:, ::1] cov not None, double[:, ::1] mean not None,
    double[::1] variance not None, Py_ssize_t first, Py_ssize_t last
):
    """Set the moments of rows ``first`` to ``last`` of [1, X - origin].

    ``cov`` is read on and above its diagonal. A variance that is not finite, or whose terms cancel
    too far to leave about ten digits, is NaN.
    """
    cdef Py_ssize_t k = coef.shape[1], count, i, a, b
    require(coef.shape[0] == cov.shape[0] == cov.shape[1] == 1 + X.p, "a row for each column")
    require(mean.shape[0] == variance.shape[0] == X.n and mean.shape[1] == k, "room for results")
    require(0 <= first <= last <= X.n, "rows in range")
    cdef Entries entries = Entries(X, origin)
    cdef const double[::1] stds = np.sqrt(np.diagonal(cov))
    cdef const Py_ssize_t* index = entries.index
    cdef const double* value = entries.value
    cdef const double* row
    cdef double total, bound, crossed
    with nogil:
        for i in range(first, last):
            count = entries.read(i)
            for b in range(k):
                total = 0
                for a in range(count):
                    total += value[a] * coef[index[a], b]
                mean[i, b] = total
            total = bound = 0
            for a in range(count):
                row, crossed = &cov[index[a], 0], 0
                for b in range(a + 1, count):
                    crossed += row[index[b]] * value[b]
                total += value[a] * (row[index[a]] * value[a] + 2 * crossed)
                bound += fabs(value[a]) * stds[index[a]]
            variance[i] = total if bound * bound <= MOST_INFLATION * total <= DBL_MAX else NAN
