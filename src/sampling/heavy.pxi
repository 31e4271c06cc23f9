# Student-t noise, as Normal noise whose precision in each row has a latent gamma weight.
#
# A row with count c stands for c rows, and only the sum of their weights matters. That sum is
# gamma too, so a count costs nothing and may be fractional.

# Learnt degrees of freedom have a Gamma(2, rate DF_RATE) prior, cut off under LEAST_DF.
cdef double DF_RATE = 0.1
cdef double LEAST_DF = 1

cdef enum:
    DF_STEPS = 3  # Metropolis steps on the degrees of freedom in each sweep


cdef struct NoisePrior:  # given the coefficients, log σ has density σ^-power exp(-squares / 2σ²)
    double power  # zero where σ is known
    double squares


cdef void fill_gamma(
    bitgen_t* bits, double shape, double* out, Py_ssize_t count, double* scratch
) noexcept nogil:
    """Marsaglia and Tsang's method for shape ≥ 1, with its logarithms taken by the vector.

    ``count`` is padded, and ``scratch`` holds three times as many values.
    """
    cdef double* normal = scratch
    cdef double* log_root = scratch + count
    cdef double* log_uniform = scratch + 2 * count
    cdef double centre = shape - 1.0 / 3, step = 1 / sqrt(9 * centre), root
    cdef uint64_t word
    cdef Py_ssize_t i
    fill_normal(bits, normal, count)
    for i in range(count // 2):  # 32 bits are plenty to accept or reject by
        word = bits.next_uint64(bits.state)
        log_uniform[2 * i] = ((word >> 32) + 0.5) / 4294967296.0
        log_uniform[2 * i + 1] = (<unsigned int>word + 0.5) / 4294967296.0
    for i in range(count):
        root = 1 + step * normal[i]
        log_root[i], out[i] = fabs(root), centre * root * root * root
    kernels.logs(log_root, 2 * count)
    for i in range(count):
        log_uniform[i] -= normal[i] * normal[i] / 2 + centre * (1 + 3 * log_root[i]) - out[i]
    for i in range(count):
        if log_uniform[i] >= 0 or out[i] <= 0:  # rejected
            out[i] = random_standard_gamma(bits, shape)


@cython.final
cdef class HeavyStep(PrecisionStep):
    """Weighs the rows afresh in each sweep, in O(np²).

    ``columns`` holds those of ``[X y]``, and the first ``flat`` have a flat prior. Chains share
    it. Its length is that of ``counts``, and a multiple of `row_padding`; rows that only pad it
    are zero. ``residual`` is added to the squares. With ``learn``, ``df`` is only a start.
    """

    cdef const double[:, ::1] columns
    cdef const double[::1] counts
    cdef readonly cnp.ndarray weighted  # the columns times the roots of the weights
    cdef Py_ssize_t length
    cdef double residual, df, rows, stride
    cdef bint learn
    cdef bint single  # whether each row counts once
    cdef bint whole  # whether `weighted` is read; if not, each panel reuses the cached start of it
    cdef double* weights
    cdef double* squares  # of the residuals
    cdef double* work  # three times the length

    def __cinit__(self, const double[:, ::1] columns not None, const double[::1] counts not None,
                  Py_ssize_t flat, double residual, double df, bint learn):
        cdef Py_ssize_t size = columns.shape[0] - 1, length = columns.shape[1], i
        require(size > 0 and 0 <= flat <= size, "columns, of which some may be flat")
        require(counts.shape[0] == length == padded(length) > 0, "padded rows, each with a count")
        require(0 < df < INFINITY, "positive degrees of freedom")
        self.single = True
        for i in range(length):
            require(0 <= counts[i] < 1e300, "finite counts")
            self.rows += counts[i]
            self.single &= counts[i] == 1 or counts[i] == 0
        self.columns, self.counts, self.length = columns, counts, length
        self.flat, self.p, self.residual = flat, size - flat, residual
        self.df, self.learn, self.stride, self.whole = df, learn, 1, True
        cdef Buffer block = new_buffer((size + 1) * length)
        cdef cnp.npy_intp[2] shape = [size + 1, length]
        self.weighted = view_of(block.owner, block.values - values_of(block.owner), 2, shape)
        self.weights = self.allocate(size, size + 1, 5 * length)
        self.squares, self.work = self.weights + length, self.weights + 2 * length
        copy(self.weights, &counts[0], length)
        self.sum_products()

    cdef void sum_products(self) noexcept nogil:
        cdef Py_ssize_t size = self.products.size, length = self.length, start = 0, count, i, j
        cdef const double* roots
        cdef const double* column
        cdef double* block
        cdef double* scaled
        kernels.scaled_roots(self.weights, length, 0, 1, self.work)
        reset(&self.products)
        while start < length:
            count = min(<Py_ssize_t>PANEL, length - start)
            block, roots = <double*>self.weighted.data + start * self.whole, self.work + start
            for j in range(size + 1):
                column, scaled = &self.columns[j, start], block + j * length
                for i in range(count):
                    scaled[i] = column[i] * roots[i]
            kernels.gram(block, length, count, 0, &self.products, Lookahead(NULL, NULL))
            start += count
        for j in range(size):
            clear(self.products.upper + j * self.products.ld, j)
        self.products.pivots[size] += self.residual

    cdef void start_rotations(self, const Triangle* t) noexcept nogil:
        cdef Queue queue = new_queue(t, self.scratch)
        cdef double* row
        cdef Py_ssize_t i, j
        reset(t)
        t.pivots[t.size] = self.residual
        for i in range(self.length):
            row = enqueue(&queue, self.weights[i])
            for j in range(t.width):
                row[j] = self.columns[j, i]
        flush(&queue)

    cdef void square_residuals(self, const double* coef) noexcept nogil:
        cdef Py_ssize_t size = self.products.size, i
        cdef double* squares = self.squares
        copy(squares, &self.columns[size, 0], self.length)
        kernels.combine(squares, &self.columns[0, 0], self.length, coef, size, self.length)
        for i in range(self.length):
            squares[i] *= squares[i]

    cdef double misfit(self) noexcept nogil:
        """The weighted sum of the squared residuals."""
        cdef double total = self.residual
        cdef Py_ssize_t i
        for i in range(self.length):
            total += self.weights[i] * self.squares[i]
        return total

    cdef void reweigh(self, double noise_var, bitgen_t* bits) noexcept nogil:
        """Draw the weights, given the squared residuals."""
        cdef double df = self.df, shape = (df + 1) / 2, precision = 1 / noise_var
        cdef double* weights = self.weights
        cdef const double* counts = &self.counts[0]
        cdef const double* squares = self.squares
        cdef Py_ssize_t i
        if self.single and shape >= 1:
            fill_gamma(bits, shape, weights, self.length, self.work)
            for i in range(self.length):
                weights[i] *= 2 * counts[i] / (df + squares[i] * precision)
        else:
            for i in range(self.length):
                weights[i] = random_standard_gamma(bits, counts[i] * shape)
                weights[i] *= 2 / (df + squares[i] * precision)
        self.sum_products()

    cdef double log_density(self, double df, double noise_var, NoisePrior prior) noexcept nogil:
        """Of log(df) and log σ given the coefficients, with the weights integrated out."""
        cdef double* logs = self.work
        cdef double precision = 1 / (df * noise_var), total = 0
        cdef Py_ssize_t i
        for i in range(self.length):
            logs[i] = 1 + self.squares[i] * precision
        kernels.logs(logs, self.length)
        for i in range(self.length):
            total += self.counts[i] * logs[i]
        return (
            self.rows * (lgamma((df + 1) / 2) - lgamma(df / 2) - log(df) / 2) - (df + 1) / 2 * total
            - (prior.power * log(noise_var) + prior.squares / noise_var) / 2
            + 2 * log(df) - DF_RATE * df
        )

    cdef double walk_df(
        self, double noise_var, NoisePrior prior, double adaptation, bitgen_t* bits
    ) noexcept nogil:
        """Metropolis steps on the degrees of freedom, given the residuals. Returns σ².

        An unknown σ moves along, so as to keep σ (df + 1) / df. The data's information about that
        is orthogonal to their information about df, which lets the steps be long.
        """
        cdef double density = self.log_density(self.df, noise_var, prior), df, moved, proposed
        cdef bint accepted
        cdef int _step
        for _step in range(DF_STEPS):
            df, moved = self.df * exp(self.stride * random_standard_normal(bits)), noise_var
            if prior.power > 0:
                moved *= ((1 + 1 / self.df) / (1 + 1 / df)) ** 2
            proposed = self.log_density(df, moved, prior) if df >= LEAST_DF else -INFINITY
            accepted = random_standard_exponential(bits) > density - proposed
            if accepted:
                self.df, noise_var, density = df, moved, proposed
            self.stride *= exp((accepted - BEST_ACCEPTANCE) * adaptation)
        return noise_var


def row_padding():
    """Return the number of which the rows of a `HeavyStep` must be a multiple."""
    return PADDING
