# Jumps of one horseshoe slope between "shrunk to nothing" and "left alone".
#
# Drawing a slope and its variance in turn moves that variance by a small factor, so it cannot
# cross many orders of magnitude. A jump proposes the variance with its slope integrated out.


cdef inline double within(double value, double most) noexcept nogil:
    """Keep a variance, and the product of two, from underflow and overflow."""
    return min(max(value, 1 / most), most)


cdef inline double half_cauchy_density(double variance) noexcept nogil:
    """The density of log(variance), up to a constant, if its root is standard half-Cauchy."""
    return sqrt(variance) / (1 + variance)


cdef inline double jump_weight(
    double local, double reach, double information, double evidence
) noexcept nogil:
    """The log of the target's density over the proposal's, up to a constant.

    ``information`` is the overall variance times the column's squares, ``evidence`` is the slope's
    squared z statistic, and ``reach`` is the local variance that those two suggest.
    """
    cdef double spread = 1 + information * local
    cdef double odds = half_cauchy_density(local / reach) / half_cauchy_density(local)
    return -evidence / spread / 2 - log(sqrt(spread) * (1 + odds))


@cython.final
cdef class Jumps:
    """Metropolis steps on each slope and its local variance, in O(np). Each chain needs its own."""

    cdef const double[:, ::1] columns
    cdef const double[::1] y
    cdef double[::1] squares, misfit

    def __cinit__(self, const double[:, ::1] columns not None, const double[::1] y not None):
        require(columns.shape[1] == y.shape[0], "a y for each row")
        self.columns, self.y, self.misfit = columns, y, np.empty(y.shape[0])
        self.squares = np.einsum("ji,ji->j", columns, columns)

    cdef void measure(self, const Triangle* products) noexcept nogil:
        """Take the squares of columns that have been weighted afresh."""
        cdef Py_ssize_t j
        for j in range(self.columns.shape[0]):
            self.squares[j] = products.upper[j * products.ld + j]

    cdef void shift(self, Py_ssize_t j, double change) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.y.shape[0]):
            self.misfit[i] -= change * self.columns[j, i]

    cdef void sweep(
        self, double* slopes, Py_ssize_t flat, double* local, double overall, double sigma,
        bitgen_t* bits
    ) noexcept nogil:
        """Propose from the prior, or from the prior moved to the scale that the data suggest.

        The first ``flat`` coefficients stay, and have no local variance.
        """
        cdef Py_ssize_t i, j
        cdef double estimate, evidence, information, reach, proposal, loss, kept, slope
        for i in range(self.y.shape[0]):
            self.misfit[i] = self.y[i]
        for j in range(self.columns.shape[0]):
            self.shift(j, slopes[j])
        for j in range(flat, self.columns.shape[0]):
            information = overall * self.squares[j]
            if information == 0:
                continue
            estimate = 0
            for i in range(self.y.shape[0]):
                estimate += self.columns[j, i] * self.misfit[i]
            estimate = slopes[j] + estimate / self.squares[j]  # least squares, given the others
            evidence = (estimate / sigma) ** 2 * self.squares[j]
            reach = within((1 + evidence) / information, 1e80)
            proposal = (random_standard_normal(bits) / random_standard_normal(bits)) ** 2
            if random_standard_uniform(bits) < 0.5:
                proposal *= reach
            proposal = within(proposal, 1e80)
            loss = jump_weight(local[j - flat], reach, information, evidence)
            loss -= jump_weight(proposal, reach, information, evidence)
            if random_standard_exponential(bits) > loss:
                kept = 1 / (1 + 1 / (information * proposal))
                slope = kept * estimate
                slope += sigma * sqrt(kept / self.squares[j]) * random_standard_normal(bits)
                self.shift(j, slope - slopes[j])
                slopes[j], local[j - flat] = slope, proposal
