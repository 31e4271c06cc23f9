# The Cholesky factor of the lasso's Hessian on its support, kept as columns come and go.

cdef enum:
    SPILL_ROWS = 16  # columns that one pass over the factor can remove


cdef object enlarged(array, shape):
    """Return an array of `shape` with `array` in its leading corner and zeros elsewhere."""
    result = np.zeros(shape, dtype=np.asarray(array).dtype)
    result[tuple([slice(extent) for extent in np.shape(array)])] = array
    return result


@cython.final
@cython.internal
cdef class SupportFactor:
    """Upper-triangular R with RᵀR = H. BLAS sees its rows as the columns of Rᵀ."""

    cdef Py_ssize_t size
    cdef double[:, ::1] rows
    cdef double[:, ::1] spill

    def __init__(self):
        self.rows = np.zeros((0, 0))

    cdef reserve(self, Py_ssize_t capacity):
        self.rows = enlarged(self.rows[:self.size, :self.size], (capacity, capacity))
        self.spill = np.empty((SPILL_ROWS, capacity))

    cdef bint extend(self, Py_ssize_t count) noexcept nogil:
        """Factor `count` more columns of H, which the caller has written into `rows`.

        Returns false, with the leading block intact, if H is not positive definite.
        """
        cdef Py_ssize_t k = self.size, stride = self.rows.shape[1]
        cdef double* border = &self.rows[0, k]
        cdef double* corner = &self.rows[k, k]
        if k:
            blas.divide_by_transpose(count, k, &self.rows[0, 0], stride, border, stride)
            blas.add_outer(count, k, -1, border, stride, corner, stride)
        if not blas.cholesky(count, corner, stride):
            return False
        self.size += count
        return True

    cdef void solve(self, double* vector) noexcept nogil:
        """vector ← H⁻¹ vector."""
        blas.cholesky_solve(self.size, &self.rows[0, 0], self.rows.shape[1], vector)

    cdef void remove(self, const Py_ssize_t* positions, Py_ssize_t count) noexcept nogil:
        """Delete the rows and columns of H at the ascending `positions`."""
        cdef Py_ssize_t batch
        while count:  # from the last, so that the other positions stay valid
            batch = min(count, <Py_ssize_t>SPILL_ROWS)
            count -= batch
            self.remove_batch(positions + count, batch)

    cdef void remove_batch(self, const Py_ssize_t* positions, Py_ssize_t count) noexcept nogil:
        # Without those columns R has `count` rows too many. Each is set aside when the pass
        # reaches it, and rotated into the rows below.
        cdef Py_ssize_t row, s, kept = 0, spilled = 0, size = self.size - count
        cdef double* target
        cdef double pivot
        for row in range(self.size):
            if spilled < count and positions[spilled] == row:
                self.close_gaps(row, positions, count, spilled, &self.spill[spilled, 0])
                spilled += 1
                continue
            target = &self.rows[kept, 0]
            self.close_gaps(row, positions, count, spilled, target)
            for s in range(spilled):
                pivot = hypot(target[kept], self.spill[s, kept])
                blas.rotate(size - kept, target + kept, &self.spill[s, kept],
                            target[kept] / pivot, self.spill[s, kept] / pivot)
            kept += 1
        self.size = size

    cdef void close_gaps(self, Py_ssize_t row, const Py_ssize_t* positions, Py_ssize_t count,
                         Py_ssize_t passed, double* target) noexcept nogil:
        """Copy `row` to `target` without `positions`, of which `passed` lie before its diagonal."""
        cdef const double* source = &self.rows[row, 0]
        cdef Py_ssize_t shift, stop, start = row
        for shift in range(passed, count + 1):
            stop = positions[shift] if shift < count else self.size
            if target - shift != source:
                memmove(target + start - shift, source + start, (stop - start) * sizeof(double))
            start = stop + 1
