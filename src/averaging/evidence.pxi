# What a g-prior makes of a model, which depends only on its number of columns and on its `ratio`:
# the share of the response's squares that it leaves unexplained, or 1 - R².
#
# Under a hyperprior each model needs a quadrature. For many models those are interpolated, in
# pieces that are fitted as they are met and checked by their last Chebyshev coefficient.


cdef extern from *:
    int load_flag "__atomic_load_n"(int* flag, int order) nogil
    void store_flag "__atomic_store_n"(int* flag, int value, int order) nogil
    enum:
        ACQUIRE "__ATOMIC_ACQUIRE"
        RELEASE "__ATOMIC_RELEASE"

cdef enum:  # with s = g / (1 + g), and the noise as a share of the total squares
    LOG_FACTOR  # the log Bayes factor against the model with no columns
    SHRINKAGE  # E[s]
    SHRINKAGE_VARIANCE
    SHRUNK_NOISE  # E[s noise]
    NOISE
    READINGS

cdef enum:
    KNOTS = 10  # the points at which each polynomial piece is fitted
    PIECES = 200  # for each model size; enough to cover every ratio that is more than rounding

cdef enum:
    UNFITTED
    FITTED
    TOO_ROUGH

cdef double PIECE_WIDTH = 0.5
cdef double INTERPOLATION_ERROR = 1e-9


@cython.final
@cython.no_gc
cdef class Evidence:
    """The `READINGS` of models of up to ``largest`` columns.

    ``g`` is a number, NaN to maximise each model's evidence, or (power, decay, scale, barrier,
    log constant) for a hyperprior, which is interpolated if ``many``.
    """

    cdef double df, g, constant
    cdef Hyperprior prior
    cdef readonly Py_ssize_t largest
    cdef bint integrates, many
    cdef cnp.ndarray owners
    cdef double* pieces  # for each size and piece, KNOTS powers of READINGS coefficients
    cdef double* axes  # for each size, the three constants of `stretch`
    cdef int* states
    cdef double[KNOTS * KNOTS] to_powers
    cdef cython.pymutex fitting

    def __cinit__(self, double df, Py_ssize_t largest, g, bint many):
        require(df > 0 and 0 <= largest < 1e9, "degrees of freedom, and a size")
        self.df, self.largest, self.many = df, largest, many
        self.integrates = isinstance(g, tuple)
        if not self.integrates:
            self.g = g
            return
        self.prior.power, self.prior.decay, self.prior.scale, self.prior.barrier, self.constant = g
        cdef Py_ssize_t sizes = largest + 1, each = PIECES * KNOTS * READINGS * many, k
        self.owners = np.zeros(sizes * (each + 3 + PIECES))
        self.pieces = values_of(self.owners)
        self.axes = self.pieces + sizes * each
        self.states = <int*>(self.axes + 3 * sizes)
        for k in range(sizes):
            # The evidence bends where the F statistic is within about sqrt(2 / k) of 1.
            self.axes[3 * k] = max(df - k, 1) / max(k, 1)
            self.axes[3 * k + 1] = sqrt(max(k, 1) / 2.0)
            self.axes[3 * k + 2] = asinh(self.axes[3 * k + 1])
        knots = np.cos(np.pi * (np.arange(<int>KNOTS) + 0.5) / <int>KNOTS)
        self.to_powers = np.linalg.inv(np.vander(knots, increasing=True)).ravel()

    def __call__(self, sizes, ratios):
        """Return the readings, (READINGS, n), of models with these sizes and shares."""
        cdef Py_ssize_t n = len(sizes), stride = padded(n)
        cdef cnp.ndarray table = np.ones((<int>READINGS + 2, stride))
        counts, shares = table[<int>READINGS], table[<int>READINGS + 1]
        counts[n:], counts[:n], shares[:n] = 0, sizes, ratios
        require(((0 <= counts) & (counts <= self.largest)).all(), "sizes in range")
        cdef double* out = values_of(table)
        with nogil:
            self.evaluate(out + READINGS * stride, out + (READINGS + 1) * stride, stride, out)
        return table[:<int>READINGS, :n]

    cdef void evaluate(
        self, const double* sizes, const double* ratios, Py_ssize_t count, double* out
    ) noexcept nogil:
        """Fill READINGS rows of ``count``, a multiple of PADDING, for shares in (0, 1]."""
        cdef Py_ssize_t i, j
        cdef double[READINGS] exact
        if not self.integrates:
            self.given_g(sizes, ratios, count, out)
            return
        cdef double* positions = out + SHRINKAGE * count
        copy(out, ratios, count)
        for i in range(count):
            positions[i] = self.stretch(sizes[i], ratios[i])
        kernels.logs(out, 2 * count)
        for i in range(count):
            out[i] *= (sizes[i] - self.df) / 2
            self.smooth_readings(sizes[i], ratios[i], positions[i], exact)
            out[i] += exact[0]
            for j in range(1, READINGS):
                out[j * count + i] = exact[j]
        kernels.exps(positions, (READINGS - 1) * count, 0)
        for i in range(count):
            positions[i] = 1 - positions[i]

    cdef double log_factor(self, double size, double ratio) noexcept nogil:
        """The first reading of one model."""
        cdef double[READINGS] readings
        cdef double left
        if not self.integrates:
            left = 1 / (1 + self.g) if self.g == self.g else self.best_left(size, ratio)
            return (size * log(left) - self.df * log(ratio + (1 - ratio) * left)) / 2
        self.smooth_readings(size, ratio, log(self.stretch(size, ratio)), readings)
        return readings[0] + (size - self.df) / 2 * log(ratio)

    cdef inline double best_left(self, double size, double ratio) noexcept nogil:
        """1 / (1 + g) where the evidence is greatest: one over the F statistic, or 1."""
        cdef double odds = (self.df - size) * (1 - ratio)
        return size * ratio / odds if odds > size * ratio > 0 else 1

    cdef inline void smooth_readings(
        self, double size, double ratio, double position, double* out
    ) noexcept nogil:
        if not (self.many and self.interpolate(<Py_ssize_t>size, position, out)):
            self.integrate(size, ratio, out)

    cdef void given_g(
        self, const double* sizes, const double* ratios, Py_ssize_t count, double* out
    ) noexcept nogil:
        cdef double* shrinkage = out + SHRINKAGE * count
        cdef double* spare = out + SHRINKAGE_VARIANCE * count
        cdef double* shrunk_noise = out + SHRUNK_NOISE * count
        cdef double* noise = out + NOISE * count
        cdef double df = self.df, g = self.g, left = 1 / (1 + g), log_growth = log1p(g)
        cdef Py_ssize_t i
        if g == g:
            for i in range(count):
                shrinkage[i], noise[i] = g * left, left
        else:
            for i in range(count):
                noise[i] = self.best_left(sizes[i], ratios[i])
                shrinkage[i], spare[i] = 1 - noise[i], noise[i]
            kernels.logs(spare, count)
        for i in range(count):
            out[i] = noise[i] = ratios[i] + (1 - ratios[i]) * noise[i]
        kernels.logs(out, count)
        for i in range(count):
            out[i] = (sizes[i] * (-log_growth if g == g else spare[i]) - df * out[i]) / 2
            noise[i] *= 1 / df
            shrunk_noise[i] = noise[i] * shrinkage[i]
        clear(spare, count)

    cdef inline double stretch(self, double size, double ratio) noexcept nogil:
        """The exponential of asinh(z), for z the F statistic in units of its bend."""
        cdef const double* axis = self.axes + 3 * <Py_ssize_t>size
        cdef double z = (axis[0] * (1 - ratio) / ratio - 1) * axis[1]
        return z + sqrt(1 + z * z)

    cdef inline bint interpolate(
        self, Py_ssize_t size, double position, double* out
    ) noexcept nogil:
        cdef double along = (position + self.axes[3 * size + 2]) * (1 / PIECE_WIDTH)
        if not -1 < along < PIECES:
            return False
        cdef Py_ssize_t piece = size * PIECES + <Py_ssize_t>along, power, j
        if load_flag(self.states + piece, ACQUIRE) != FITTED and not self.fit(piece):
            return False
        cdef const double* coefficients = self.pieces + piece * KNOTS * READINGS
        cdef double x = 2 * (along - <Py_ssize_t>along) - 1
        cdef double[READINGS] total
        for j in range(READINGS):
            total[j] = coefficients[(KNOTS - 1) * READINGS + j]
        for power in range(KNOTS - 2, -1, -1):
            for j in range(READINGS):
                total[j] = total[j] * x + coefficients[power * READINGS + j]
        copy(out, total, READINGS)
        return True

    cdef bint fit(self, Py_ssize_t piece) noexcept nogil:
        """Fit a piece unless that has been tried, and return whether it can be used."""
        if load_flag(self.states + piece, ACQUIRE) == TOO_ROUGH:
            return False
        cdef Py_ssize_t size = piece // PIECES, knot, power, j
        cdef const double* axis = self.axes + 3 * size
        cdef double[KNOTS * READINGS] coefficients
        cdef double[READINGS] exact
        cdef double along, odds
        cdef bint smooth = True
        clear(coefficients, KNOTS * READINGS)
        for knot in range(KNOTS):
            along = piece % PIECES + (1 + cos(M_PI * (knot + 0.5) / <int>KNOTS)) / 2
            odds = (sinh(along * PIECE_WIDTH - axis[2]) / axis[1] + 1) / axis[0]
            self.integrate(size, 1 / (1 + odds), exact)
            for power in range(KNOTS):
                for j in range(READINGS):
                    coefficients[power * READINGS + j] += (
                        self.to_powers[power * KNOTS + knot] * exact[j]
                    )
        for j in range(READINGS):
            # The top power is 2 ** (KNOTS - 2) times the last Chebyshev coefficient.
            smooth &= fabs(coefficients[(KNOTS - 1) * READINGS + j]) < (
                2.0 ** (KNOTS - 2) * (10 * INTERPOLATION_ERROR + 100 * DBL_EPSILON * self.df)
            )
        with self.fitting:
            if self.states[piece] == UNFITTED:
                copy(self.pieces + piece * KNOTS * READINGS, coefficients, KNOTS * READINGS)
                store_flag(self.states + piece, FITTED if smooth else TOO_ROUGH, RELEASE)
        return smooth

    cdef void integrate(self, double size, double ratio, double* out) noexcept nogil:
        """The readings in a form that is smooth: logs, of 1 - E[s] for the shrinkage.

        The log factor lacks (size - df) / 2 * log(ratio).
        """
        cdef double one = 1, response = sqrt(1 - ratio), shrinkage, noise
        cdef Profile f = Profile(&one, &response, 1, size, ratio, self.df, self.prior, False)
        cdef Grid grid = integrate(&f, reach_of(&f), &shrinkage, &noise)
        cdef double mean = 0, second = 0, shrunk_noise = 0, left
        cdef Py_ssize_t i
        cdef Node node
        cdef Points points
        for i in range(<Py_ssize_t>grid.count):
            node = node_of(&f, &grid, i, &points)
            left = 1 / (1 + node.t)
            mean += node.weight * left
            second += node.weight * left * left
            shrunk_noise += node.weight * node.signal * left
        out[<int>LOG_FACTOR] = grid.log_mass + self.constant - size / 2 * log(ratio)
        out[<int>SHRINKAGE] = log(mean)
        out[<int>SHRINKAGE_VARIANCE] = log(second - mean * mean)
        out[<int>SHRUNK_NOISE], out[<int>NOISE] = log(shrunk_noise), log(noise)
