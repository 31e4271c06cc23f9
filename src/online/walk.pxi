# Coefficients that follow a random walk. `blm/online/drift.py` says what a stream then holds.

@cython.final
@cython.no_gc
cdef class RandomWalk:
    """The ``variances`` that [intercept, slopes] gain in a unit of time, from a ``start``."""

    cdef Triangles start
    cdef Buffer memory
    cdef double* variances

    def __cinit__(self, const double[::1] variances not None, Triangles start not None):
        require(start.count == start.k == 1, "one triangle")
        require(variances.shape[0] == 1 + start.p, "a variance for each coefficient")
        self.start, self.memory = start, new_buffer(start.ld())
        self.variances = self.memory.values
        clear(self.variances, start.ld())
        copy(self.variances, &variances[0], 1 + start.p)

    cdef inline void begin(self, const Triangle* t) noexcept nogil:
        copy(t.upper, self.start.first, self.start.step)

    cdef inline void step(self, const Triangle* t, double elapsed, double* scratch) noexcept nogil:
        kernels.wander(t, self.variances, elapsed, scratch)

    cdef inline double widening(self, const double* x) noexcept nogil:
        """What a unit of time adds to the variance of the mean at ``x``."""
        cdef double total = self.variances[0]
        cdef Py_ssize_t j
        for j in range(self.start.p):
            total += self.variances[1 + j] * x[j] * x[j]
        return total


cdef void read_covariance(const Triangle* t, const Covariance* c, double* row) noexcept nogil:
    """Set ``c`` to the mean and covariance of a proper posterior."""
    cdef Py_ssize_t i, j
    read_response(t, 0, c.mean)
    solve(t, 0, c.mean)
    for j in range(t.size):
        clear(row, t.ld)
        if j == 0:  # the intercept is the level at the origin, less the slopes' part in that
            for i in range(1, t.size):
                row[i] = -t.origin[i]
        row[j] = 1
        kernels.forward(t, row)
        for i in range(t.size):
            row[i] /= t.pivots[i]
        clear(row + t.size, t.ld - t.size)
        kernels.backward(t, row)
        for i in range(1, t.size):
            row[0] -= t.origin[i] * row[i]
        c.diagonal[j] = row[j]
        for i in range(j):
            c.between[i * c.ld + j] = c.between[j * c.ld + i] = row[i]
