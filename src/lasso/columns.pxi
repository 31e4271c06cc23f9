# The lasso's design as columns of unit or zero norm: all that the solver asks of it.
#
# Methods that take `index` work on the columns that it lists, which are those of the working set.


cdef class UnitColumns:
    """`p` columns of length `n`."""

    cdef Py_ssize_t n, p
    cdef const double* target
    cdef bint has_solver  # only one, since the columns follow its working set

    cdef void aim(self, const double* vector) noexcept nogil:
        """Choose the vector for `dot` and `dots`. It is read in place."""
        self.target = vector

    cdef double dot(self, Py_ssize_t j) noexcept nogil:
        return NAN

    cdef void dots(self, double* out) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.p):
            out[j] = self.dot(j)

    cdef void add_to_target(self, Py_ssize_t j, double times, double* vector) noexcept nogil:
        """Add a multiple of a column to `vector`, the one aimed at, as far as `dot` can tell."""

    cdef Py_ssize_t entries(self, Py_ssize_t j) noexcept nogil:
        return self.n

    cdef void place(self, Py_ssize_t j, Py_ssize_t slot) noexcept nogil:
        """Follow a column into a slot of the working set."""

    cdef void extend_gram(self, const Py_ssize_t* index, Py_ssize_t old, Py_ssize_t size,
                          double[:, ::1] gram) noexcept nogil:
        """Fill the rows of `gram` from `old` to `size`, at least as far as the diagonal."""

    cdef void subtract_fit(self, const Py_ssize_t* index, Py_ssize_t size, const double* coef,
                           double* vector) noexcept nogil:
        """vector ← vector − X[:, index] coef."""


def normalize_rows(double[:, ::1] rows not None):
    """Scale each row in place to unit norm, and return the norms. Rows of zeros are left."""
    cdef Py_ssize_t i, j
    cdef double norm
    require(rows.shape[1] <= INT_MAX, "rows that BLAS can index")
    result = np.zeros(rows.shape[0])
    if rows.shape[1] == 0:
        return result
    cdef double[::1] norms = result
    with nogil:
        for i in range(rows.shape[0]):
            norms[i] = norm = blas.norm(rows.shape[1], &rows[i, 0])
            if norm > 0:
                for j in range(rows.shape[1]):
                    rows[i, j] /= norm
    return result


@cython.final
cdef class DenseColumns(UnitColumns):
    """The rows of `design`, reordered in place so that BLAS finds the working set side by side."""

    cdef double[:, ::1] design
    cdef Py_ssize_t[::1] row_of, column_in  # each column's row of `design`, and the reverse
    cdef double[::1] by_row  # scratch

    def __cinit__(self, double[:, ::1] design not None):
        self.design = design
        self.p, self.n = design.shape[0], design.shape[1]
        self.row_of = np.arange(self.p, dtype=np.intp)
        self.column_in = np.arange(self.p, dtype=np.intp)
        self.by_row = np.zeros(self.p)

    cdef double dot(self, Py_ssize_t j) noexcept nogil:
        return blas.dot(self.n, &self.design[self.row_of[j], 0], self.target)

    cdef void dots(self, double* out) noexcept nogil:
        cdef Py_ssize_t j
        blas.column_dots(self.n, self.p, &self.design[0, 0], self.target, &self.by_row[0])
        for j in range(self.p):
            out[j] = self.by_row[self.row_of[j]]

    cdef void add_to_target(self, Py_ssize_t j, double times, double* vector) noexcept nogil:
        blas.add_multiple(self.n, times, &self.design[self.row_of[j], 0], vector)

    cdef void place(self, Py_ssize_t j, Py_ssize_t slot) noexcept nogil:
        cdef Py_ssize_t row = self.row_of[j], displaced = self.column_in[slot]
        if row != slot:
            blas.swap(self.n, &self.design[row, 0], &self.design[slot, 0])
            self.row_of[j], self.row_of[displaced] = slot, row
            self.column_in[slot], self.column_in[row] = j, displaced

    cdef void extend_gram(self, const Py_ssize_t* index, Py_ssize_t old, Py_ssize_t size,
                          double[:, ::1] gram) noexcept nogil:
        cdef Py_ssize_t stride = gram.shape[1]
        if old:
            blas.cross_product(size, size - old, self.n, &self.design[0, 0], &self.design[old, 0],
                               &gram[old, 0], stride)
        else:
            blas.own_product(size, self.n, &self.design[0, 0], &gram[0, 0], stride)

    cdef void subtract_fit(self, const Py_ssize_t* index, Py_ssize_t size, const double* coef,
                           double* vector) noexcept nogil:
        blas.subtract_columns(self.n, size, &self.design[0, 0], coef, vector)


@cython.final
cdef class SparseColumns(UnitColumns):
    """Compressed columns sⱼ, centred as sⱼ − shiftⱼ·axis without being filled in.

    `axis` is a unit vector, and each shiftⱼ is sⱼᵀaxis, or else all are zero.
    """

    cdef const double[::1] values, axis, shift
    cdef const Py_ssize_t[::1] rows, starts
    cdef double[::1] scattered  # zero between calls
    cdef double along_axis

    def __cinit__(self, const double[::1] values not None, const Py_ssize_t[::1] rows not None,
                  const Py_ssize_t[::1] starts not None, const double[::1] axis not None,
                  const double[::1] shift not None):
        self.n, self.p = axis.shape[0], shift.shape[0]
        require(starts.shape[0] == self.p + 1, "a shift for each column")
        require_compressed(values, rows, starts, self.n)
        self.values, self.rows, self.starts = values, rows, starts
        self.axis, self.shift = axis, shift
        self.scattered = np.zeros(self.n)

    cdef inline double stored_dot(self, Py_ssize_t j, const double* vector) noexcept nogil:
        cdef Py_ssize_t k
        cdef double total = 0
        for k in range(self.starts[j], self.starts[j + 1]):
            total += self.values[k] * vector[self.rows[k]]
        return total

    cdef inline void add_stored(self, Py_ssize_t j, double times, double* vector) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.starts[j], self.starts[j + 1]):
            vector[self.rows[k]] += times * self.values[k]

    cdef void aim(self, const double* vector) noexcept nogil:
        self.target = vector
        self.along_axis = blas.dot(self.n, &self.axis[0], vector)

    cdef double dot(self, Py_ssize_t j) noexcept nogil:
        return self.stored_dot(j, self.target) - self.shift[j] * self.along_axis

    cdef void add_to_target(self, Py_ssize_t j, double times, double* vector) noexcept nogil:
        self.add_stored(j, times, vector)  # no centred column sees the part along the axis
        self.along_axis += times * self.shift[j]

    cdef Py_ssize_t entries(self, Py_ssize_t j) noexcept nogil:
        return self.starts[j + 1] - self.starts[j]

    cdef void extend_gram(self, const Py_ssize_t* index, Py_ssize_t old, Py_ssize_t size,
                          double[:, ::1] gram) noexcept nogil:
        cdef Py_ssize_t slot, other, j
        for slot in range(old, size):
            j = index[slot]
            self.add_stored(j, 1, &self.scattered[0])
            for other in range(slot + 1):
                gram[slot, other] = (self.stored_dot(index[other], &self.scattered[0])
                                     - self.shift[j] * self.shift[index[other]])
            self.add_stored(j, -1, &self.scattered[0])

    cdef void subtract_fit(self, const Py_ssize_t* index, Py_ssize_t size, const double* coef,
                           double* vector) noexcept nogil:
        cdef Py_ssize_t slot
        cdef double shift = 0
        for slot in range(size):
            if coef[slot] != 0:
                self.add_stored(index[slot], -coef[slot], vector)
                shift += coef[slot] * self.shift[index[slot]]
        blas.add_multiple(self.n, shift, &self.axis[0], vector)
