# A stack of triangles under one prior: the posteriors, in units of the noise variance.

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
    cdef double* coefs
    cdef double* dfs
    cdef double* variances
    cdef unsigned char* statuses

    def __cinit__(self, PriorRows prior not None, Triangles data not None, weights=None):
        require(prior.size == 1 + data.p, "a prior for each coefficient")
        if weights is not None:
            self.weights = frozen(np.array(weights, np.float64, order="C"))
            require(np.shape(weights) == (data.count, prior.size), "weights for each triangle")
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
        cdef Buffer memory = new_buffer(CONDITION_ROWS * self.data.ld())
        cdef double* scratch = memory.values
        cdef Py_ssize_t i, failures = 0
        cdef Triangle data, post
        cdef Status status
        cdef double margin
        cdef PriorRows prior = self.prior
        cdef const double* weights = NULL
        if self.weights is not None:  # a copy to point at them, since threads share the prior
            build, arguments = prior.__reduce__()
            prior, weights = build(*arguments), values_of(self.weights)
        with nogil:
            for i in range(first, last):
                if weights != NULL:
                    prior.weight = weights + i * prior.size
                data, post = self.data.at(i), self.triangles.at(i)
                self.data.prefetch(i + 2)
                status = prior.condition(&data, &post, scratch, &margin)
                self.statuses[i] = status
                if self.data.k == 1:
                    self.record(i, scratch)
                failures += status != Status.OK
        self.failures += failures

    def surprise(self):
        """Return how far the fits lie from the prior's targets, as (models, 1) norms, and sₙ.

        That is zero where it is only rounding, and NaN where the status is not OK.
        """
        cdef Py_ssize_t k = self.data.k, i, row, model
        cdef cnp.ndarray norms = new_matrix(self.data.count * k, 1)
        cdef cnp.ndarray residuals = new_vector(self.data.count * k)
        cdef double* squares = values_of(norms)
        cdef double* residual = values_of(residuals)
        cdef double expected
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
        return norms, residuals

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
        cdef Py_ssize_t k = self.data.k, q = self.data.p + self.prior.intercept
        cdef Py_ssize_t i = model if k == 1 else model // k, response = model - i * k
        cdef Triangle post = self.triangles.at(i)
        if self.statuses[i] == Status.OK:
            read_response(&post, response, column)
            solve(&post, response, column)
            copy(self.coefs + model * q, column + post.size - q, q)
            self.dfs[model] = self.prior.df(&post)
            self.variances[model] = self.prior.variance(&post, response)
        else:
            fill_nan(self.coefs + model * q, q)
            self.dfs[model] = self.variances[model] = NAN


def _condition_all(prior, data, weights):
    conditioned = Conditioned(prior, data, weights)
    conditioned.run(0, data.count)
    if data.k > 1:
        conditioned.solve_responses(0, data.count * data.k)
    return conditioned
