# A conjugate prior as weighted rows, and how those go into one triangle.

@cython.final
@cython.no_gc
cdef class PriorRows:
    """A conjugate prior over [intercept, slopes], as weighted observations of them.

    Row i says that ``directions[i] @ coef`` is ``targets[i]``, with precision ``weights[i]`` over
    the noise variance; the default directions are the identity. A zero weight leaves a direction
    flat and an infinite one fixes it, which is how a model goes without an intercept.

    Two priors scale with the data. With ``standardize``, each weight is multiplied by its column's
    variance. With ``g``, plus ``g_per_row`` for each row, the slopes have Zellner's prior about
    ``targets`` instead. ``noise_var`` is zero where the noise is unknown, with prior ``nu``, ``s``.
    The residuals' squares are multiplied by ``noise_gain``. With ``own_noise``, they and their
    degrees of freedom are those that a stream keeps beside its triangle.
    """

    cdef readonly Py_ssize_t size, flat_count
    cdef readonly bint intercept, standardize, zellner, own_noise
    cdef readonly double g, g_per_row, nu, s, noise_var, noise_gain
    cdef readonly cnp.ndarray weights, targets, directions, flat
    cdef const double* weight
    cdef const double* target
    cdef const double* direction
    cdef const unsigned char* is_flat  # whether only the data can determine a coefficient
    cdef double intercept_precision
    cdef bint adds_rows

    def __cinit__(
        self, weights, targets, *, bint intercept, directions=None, bint standardize=False,
        g=None, double g_per_row=0, double nu=0, double s=0, double noise_var=0,
        double noise_gain=1, bint own_noise=False
    ):
        self.weights = frozen(np.array(weights, np.float64))
        self.targets = frozen(np.array(targets, np.float64))
        self.size = len(self.weights)
        require(self.size > 0 and np.shape(weights) == np.shape(targets) == (self.size,), "vectors")
        self.weight, self.target = values_of(self.weights), values_of(self.targets)
        flat = self.weights == 0
        self.zellner = g is not None
        self.flat_count = np.count_nonzero(flat[:1] if self.zellner else flat)
        self.adds_rows = not flat.all()
        self.intercept_precision = self.weight[0]
        if directions is not None:
            self.directions = frozen(np.array(directions, np.float64, order="C"))
            require(np.shape(directions) == (self.size, self.size), "square directions")
            self.direction = values_of(self.directions)
            involved = self.directions[:, 0] != 0
            self.intercept_precision = self.weights[involved] @ self.directions[involved, 0] ** 2
            flat = self.directions[flat].any(axis=0)
        self.flat = frozen(flat)
        self.is_flat = <unsigned char*>cnp.PyArray_DATA(self.flat)
        self.intercept, self.standardize = intercept, standardize
        self.g, self.g_per_row = g or 0, g_per_row
        self.nu, self.s, self.noise_var = nu, s, noise_var
        self.noise_gain, self.own_noise = noise_gain, own_noise

    def __reduce__(self):
        options = {
            name: getattr(self, name)
            for name in (
                "intercept", "directions", "standardize", "g_per_row", "nu", "s", "noise_gain",
                "own_noise",
            )
        }
        g = self.g if self.zellner else None
        build = partial(PriorRows, g=g, noise_var=self.noise_var, **options)
        return build, (self.weights, self.targets)

    def replace(self, **options):
        """Return the same rows with some other keywords."""
        build, arguments = self.__reduce__()
        return build(*arguments, **options)

    cdef inline bint changes_triangle(self) noexcept nogil:
        return self.adds_rows or self.zellner

    cdef inline double df(self, const Triangle* t) noexcept nogil:
        if self.own_noise:
            return self.nu + t.tally[<int>NOISE_DF]
        return self.nu + t.tally[<int>COUNT] - self.flat_count

    cdef inline bint has_df(self, const Triangle* t) noexcept nogil:
        """Whether the noise is known, or has degrees of freedom beyond the counts' rounding."""
        return self.noise_var > 0 or self.df(t) > 1e-12 * self.flat_count

    cdef inline double variance(self, const Triangle* t, Py_ssize_t response) noexcept nogil:
        """The noise variance, or the squared scale that stands for it in a Student-t."""
        if self.noise_var > 0:
            return self.noise_var
        if self.own_noise:
            return (self.s + self.noise_gain * t.tally[<int>NOISE_SQUARES]) / self.df(t)
        return (self.s + self.noise_gain * t.pivots[t.size + response]) / self.df(t)

    cdef Status condition(
        self, const Triangle* data, const Triangle* post, double* scratch, double* margin
    ) noexcept nogil:
        """Set ``post``, which may be ``data`` if the prior leaves it unchanged.

        ``margin`` becomes the factor by which the flat columns clear the test of rank.
        ``scratch`` holds CONDITION_ROWS rows.
        """
        cdef Py_ssize_t j
        margin[0] = INFINITY
        if self.underflows(data, scratch):
            return Status.UNDERFLOW
        if not self.has_df(data):
            return Status.TOO_FEW_ROWS
        if data.pivots[0] == 0 and (self.flat_count or self.zellner):
            return Status.TOO_FEW_ROWS
        if post.upper != data.upper:
            assign(post, data)
        if self.adds_rows and not self.add_rows(post, scratch):
            return Status.STIFF_PRIOR
        margin[0] = self.rank_margin(post, scratch)
        if not margin[0] > 1:
            return Status.COLLINEAR
        if self.zellner:
            self.shrink(post)
        for j in range(post.size, post.width):
            if not self.s + post.pivots[j] <= DBL_MAX:
                return Status.BAD_VALUE
        return Status.OK

    def loses_digits(self, Triangles data not None):
        """Return whether any of the triangles has a column that `underflows`."""
        require(self.size == 1 + data.p, "a prior for each coefficient")
        cdef Buffer scratch = new_buffer(data.ld())
        cdef Triangle t
        cdef Py_ssize_t i
        for i in range(data.count):
            t = data.at(i)
            if self.underflows(&t, scratch.values):
                return True
        return False

    cdef bint underflows(self, const Triangle* data, double* squares) noexcept nogil:
        """Whether a column whose scale matters is too small to square."""
        cdef Py_ssize_t j
        cdef bint matters
        for j in range(data.width):
            if 0 < data.pivots[j] < LEAST_SQUARES:
                if j < data.size:
                    matters = j == 0 or self.is_flat[j] or self.standardize
                    matters |= self.precision(j) < SWAMPING
                else:
                    matters = self.noise_var + self.s < SWAMPING
                kernels.column_squares(data, squares)
                if matters and squares[j] < LEAST_SQUARES:
                    return True
        return False

    cdef double precision(self, Py_ssize_t j) noexcept nogil:
        """The diagonal of the precision that the rows stand for."""
        cdef double total = 0, entry
        cdef Py_ssize_t i
        if self.direction == NULL:
            return self.weight[j]
        for i in range(self.size):
            entry = self.direction[i * self.size + j]
            if entry != 0:
                total += self.weight[i] * entry * entry
        return total

    cdef bint add_rows(self, const Triangle* t, double* scratch) noexcept nogil:
        """Rotate the prior's rows in; false if one is too heavy for float64."""
        cdef Queue queue = new_queue(t, scratch + t.ld)
        cdef double* variances = scratch
        cdef double weight
        cdef double* row
        cdef Py_ssize_t i, j
        if self.standardize:
            column_variances(t, self.intercept, variances)
        if self.intercept_precision > t.pivots[0]:
            for j in range(1, t.width):
                adopt_origin(t, j, 0)
        for i in range(t.size):
            if self.weight[i] == 0:
                continue
            weight = self.weight[i]
            if self.standardize and weight <= DBL_MAX:
                weight *= variances[i]
                if weight > MOST_PRECISION:
                    return False
            row = enqueue(&queue, weight)
            if self.direction == NULL:
                row[i] = 1
            else:
                copy(row, self.direction + i * t.size, t.size)
            for j in range(t.size, t.width):
                row[j] = self.target[i]
            if row[0] != 0:
                for j in range(1, t.width):
                    row[j] -= row[0] * t.origin[j]
        flush(&queue)
        recentre(t)
        return True

    cdef double rank_margin(self, const Triangle* post, double* scratch) noexcept nogil:
        """The factor by which the least determined combination of columns exceeds rounding."""
        cdef double* squares = scratch
        cdef double* floors = scratch + post.ld
        cdef Py_ssize_t j
        for j in range(post.size):
            if post.pivots[j] == 0:
                return 0
        kernels.column_squares(post, squares)
        cdef bint at_risk = False
        floors[0] = 0
        for j in range(1, post.size):
            # A proper prior settles a coefficient, unless it is lost in the rounding of the data.
            floors[j] = rounding_floor(post, j, squares[j]) if self.is_flat[j] else 0
            if not self.is_flat[j] and self.least_weight(j, squares[j], post) < 1e-20 * squares[j]:
                floors[j] = ROUNDING_SHARE * squares[j]
            at_risk |= floors[j] > 0
        if not at_risk:
            return INFINITY
        # Asking for room to spare lets a stream go a long way before it must look again.
        return 1 / inflation(post, squares, floors, 1e-6, scratch + 2 * post.ld)

    cdef inline double least_weight(
        self, Py_ssize_t j, double squares, const Triangle* post
    ) noexcept nogil:
        """Roughly the precision that the prior gives coefficient j; zero if it is not diagonal."""
        if self.direction != NULL:
            return 0
        return self.weight[j] * (squares / post.tally[<int>COUNT] if self.standardize else 1)

    cdef void shrink(self, const Triangle* t) noexcept nogil:
        """Add Zellner's prior. Its rows are the triangle's own, so nothing needs rotating."""
        cdef double g = self.g + self.g_per_row * t.tally[<int>COUNT]
        cdef double expected, surprise
        cdef double* row
        cdef Py_ssize_t i, j
        for i in range(1, t.size):
            row, expected = t.upper + i * t.ld, self.expected(t, i)
            for j in range(t.size, t.width):
                surprise = row[j] - expected
                t.pivots[j] += t.pivots[i] * surprise * surprise / (1 + g)
                row[j] = expected + surprise * (g / (1 + g))
            t.pivots[i] *= 1 + 1 / g

    cdef inline double expected(self, const Triangle* t, Py_ssize_t i) noexcept nogil:
        """What row i of a triangle would have for its responses if the slopes were the targets."""
        cdef double total = self.target[i]
        cdef Py_ssize_t j
        for j in range(i + 1, t.size):
            total += t.upper[i * t.ld + j] * self.target[j]
        return total


cdef enum:
    CONDITION_ROWS = BATCH + 1
