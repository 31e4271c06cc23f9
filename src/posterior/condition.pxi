# A stack of triangles under one prior: the posteriors, in units of the noise variance.

cdef Py_ssize_t MOST_LANE_COLUMNS = 48  # broader models are solved as fast one at a time
# Rounding leaves under 1e-20 of a column's squares. Grown by this, it is still far from mattering.
cdef double MOST_RISK = 1e13


@cython.final
@cython.no_gc
cdef class Conditioned:
    """The posteriors of a stack of triangles under one prior, once `run` has covered them.

    ``status`` has an entry a triangle. ``coef``, ``df`` and ``variance`` have one for each
    response of each triangle, which is NaN unless the status is OK. With ``weights``, of shape
    (count, 1 + p), each triangle has its own in place of the prior's, flat in the same places.
    """

    cdef readonly PriorRows prior
    cdef readonly Triangles data, triangles
    cdef readonly cnp.ndarray coef, df, variance, status, weights
    cdef readonly Py_ssize_t failures
    cdef const double* own_weights
    cdef double* coefs
    cdef double* dfs
    cdef double* variances
    cdef unsigned char* statuses

    def __cinit__(self, PriorRows prior not None, Triangles data not None, weights=None):
        require(prior.size == 1 + data.p, "a prior for each coefficient")
        if weights is not None:
            self.weights = frozen(np.array(weights, np.float64, order="C"))
            require(np.shape(weights) == (data.count, prior.size), "weights for each triangle")
            self.own_weights = values_of(self.weights)
        self.prior, self.data = prior, data
        self.triangles = (
            Triangles.__new__(Triangles, data.count, data.p, data.k, False)
            if prior.changes_triangle() else data
        )
        self.coef = frozen(new_matrix(data.count * data.k, data.p + prior.intercept))
        self.df = frozen(new_vector(data.count * data.k))
        self.variance = frozen(new_vector(data.count * data.k))
        self.status = frozen(new_vector(data.count, cnp.NPY_UINT8))
        self.coefs, self.dfs = values_of(self.coef), values_of(self.df)
        self.variances = values_of(self.variance)
        self.statuses = <unsigned char*>cnp.PyArray_DATA(self.status)

    def __reduce__(self):
        return _condition_all, (self.prior, self.data, self.weights)

    def run(self, Py_ssize_t first, Py_ssize_t last):
        """Condition triangles ``first`` to ``last``."""
        require(0 <= first <= last <= self.data.count, "triangles in range")
        cdef Py_ssize_t ld = self.data.ld(), i, count, failures = 0
        cdef bint abreast = (
            self.data.k == 1 and self.data.count >= PADDING and self.data.p <= MOST_LANE_COLUMNS
        )
        cdef Buffer memory = new_buffer((CONDITION_ROWS + abreast * 5 * PADDING) * ld)
        cdef double* scratch = memory.values
        cdef PriorRows prior = self.prior
        if self.weights is not None:  # a copy to point at them, since threads share the prior
            build, arguments = prior.__reduce__()
            prior = build(*arguments)
        with nogil:
            i = first
            while i < last:
                count = min(kernels.lanes, last - i) if abreast else 1
                if abreast:
                    self.run_abreast(prior, i, count, scratch)
                else:
                    self.condition(prior, i, scratch)
                    if self.data.k == 1:
                        self.record(i, scratch)
                i += count
            for i in range(first, last):
                failures += self.statuses[i] != Status.OK
        self.failures += failures

    cdef void condition(self, PriorRows prior, Py_ssize_t i, double* scratch) noexcept nogil:
        cdef Triangle data = self.data.at(i), post = self.triangles.at(i)
        cdef double margin
        if self.own_weights != NULL:
            prior.weight = self.own_weights + i * prior.size
        self.data.prefetch(i + 2)
        self.statuses[i] = prior.condition(&data, &post, scratch, &margin)

    cdef inline void run_abreast(
        self, PriorRows prior, Py_ssize_t first, Py_ssize_t count, double* scratch
    ) noexcept nogil:
        """Solve a model in each lane. Under a flat prior, only doubtful ones are checked alone."""
        cdef bint flat = not prior.changes_triangle()
        cdef Triangle post = self.triangles.at(first)
        cdef double* coef = scratch + CONDITION_ROWS * post.ld
        cdef Py_ssize_t following = min(count, self.data.count - first - count) if flat else 0, i
        cdef double[PADDING] risks
        if not flat:
            for i in range(first, first + count):
                self.condition(prior, i, scratch)
        kernels.solve_abreast(&post, count, following, LIMITS, coef, risks)
        for i in range(count):
            post = self.triangles.at(first + i)
            if flat and risks[i] < MOST_RISK and prior.has_df(&post):
                self.statuses[first + i] = Status.OK
            elif flat:
                self.condition(prior, first + i, scratch)
            self.keep(first + i, &post, 0, self.statuses[first + i], coef + i, kernels.lanes)

    def surprise(self):
        """Return how far the fits lie from the prior's targets, as (models, 1) norms, and sₙ.

        That is zero where it is only rounding, and NaN where the status is not OK. Last comes the
        greatest ratio of a norm to the root of a positive sₙ.
        """
        cdef Py_ssize_t k = self.data.k, i, row, model
        cdef cnp.ndarray norms = new_matrix(self.data.count * k, 1)
        cdef cnp.ndarray residuals = new_vector(self.data.count * k)
        cdef double* squares = values_of(norms)
        cdef double* residual = values_of(residuals)
        cdef double expected, farthest = 0
        cdef Triangle t
        clear(squares, self.data.count * k)
        for i in range(self.data.count):
            t = self.triangles.at(i)
            if self.statuses[i] != Status.OK:
                fill_nan(residual + i * k, k)
                continue
            for row in range(1, t.size):
                expected = self.prior.expected(&t, row)
                for model in range(k):
                    squares[i * k + model] += (
                        t.pivots[row] * (t.upper[row * t.ld + t.size + model] - expected) ** 2
                    )
            for model in range(i * k, (i + 1) * k):
                squares[model] = sqrt(squares[model])
                residual[model] = self.prior.s
                if not fits_exactly(&t, model - i * k):
                    residual[model] += t.pivots[t.size + model - i * k]
                if residual[model] > 0:
                    farthest = max(farthest, squares[model] / sqrt(residual[model]))
        return norms, residuals, farthest

    def solve_responses(self, Py_ssize_t first, Py_ssize_t last):
        """Finish models ``first`` to ``last`` after `run`, where they share their triangles."""
        require(0 <= first <= last <= self.data.count * self.data.k, "models in range")
        cdef Buffer column = new_buffer(padded(self.prior.size))
        cdef Py_ssize_t model
        with nogil:
            for model in range(first, last):
                self.record(model, column.values)

    cdef inline void record(self, Py_ssize_t model, double* column) noexcept nogil:
        """Read a model's results off its posterior triangle."""
        cdef Py_ssize_t k = self.data.k, i = model if k == 1 else model // k
        cdef Py_ssize_t response = model - i * k
        cdef Triangle post = self.triangles.at(i)
        if self.statuses[i] == Status.OK:
            read_response(&post, response, column)
            solve(&post, response, column)
        self.keep(model, &post, response, self.statuses[i], column, 1)

    cdef inline void keep(
        self, Py_ssize_t model, const Triangle* post, Py_ssize_t response, unsigned char status,
        const double* coef, Py_ssize_t step
    ) noexcept nogil:
        """Store a model's results, given its intercept and slopes, which lie ``step`` apart."""
        cdef Py_ssize_t q = self.data.p + self.prior.intercept, j
        if status == Status.OK:
            for j in range(q):
                self.coefs[model * q + j] = coef[(post.size - q + j) * step]
            self.dfs[model] = self.prior.df(post)
            self.variances[model] = self.prior.variance(post, response)
        else:
            fill_nan(self.coefs + model * q, q)
            self.dfs[model] = self.variances[model] = NAN


def _condition_all(prior, data, weights):
    conditioned = Conditioned(prior, data, weights)
    conditioned.run(0, data.count)
    if data.k > 1:
        conditioned.solve_responses(0, data.count * data.k)
    return conditioned
