# Running a stream down a series of rows, and recording what it knew at each.

cdef enum:
    SPREAD_ROWS = 32


@cython.final
@cython.no_gc
cdef class Trace:
    """The record of ``k`` series over the same ``n`` rows. What is not proper is NaN.

    ``forecast`` is (4, n, k): the mean, spread, variance and df from the rows before each.
    ``noise`` is (2, n, k), the variance and df after it; ``coef`` and ``spread`` are (n, k, q).
    ``before`` and ``after`` hold the data's triangles, or no rows where there are too few.
    Only the parts named in ``wanted`` are kept.
    """

    cdef readonly cnp.ndarray forecast, noise, coef, spread
    cdef readonly Triangles before, after
    cdef Py_ssize_t n, k, p, q, min_rows
    cdef double* forecasts
    cdef double* noises
    cdef double* coefs
    cdef double* spreads

    def __cinit__(
        self, Py_ssize_t n, Py_ssize_t k, Py_ssize_t p, bint intercept, wanted,
        Py_ssize_t min_rows=0
    ):
        require(min(n, k, p) >= 0 and (n + 1.0) * (k + 1.0) * (p + 1.0) < 1e17, "a valid shape")
        self.n, self.k, self.p, self.q, self.min_rows = n, k, p, p + intercept, min_rows
        if "forecast" in wanted:
            self.forecast = frozen(np.empty((4, n, k)))
            self.forecasts = values_of(self.forecast)
        if "coef" in wanted:
            self.noise, self.coef = frozen(np.empty((2, n, k))), frozen(np.empty((n, k, self.q)))
            self.noises, self.coefs = values_of(self.noise), values_of(self.coef)
        if "spread" in wanted:
            self.spread = np.empty((n, k, self.q))
            self.spreads = values_of(self.spread)
        if "before" in wanted:
            self.before = Triangles(n * k, p, 1)
        if "after" in wanted:
            self.after = Triangles(n * k, p, 1)

    def run(
        self, Learners stream not None, Rows rows not None, Py_ssize_t series=0,
        const Py_ssize_t[:, ::1] stretches=None
    ):
        """Record a stream as it learns the rows [X, y]; false at a row that is not valid.

        With ``stretches``, the stream starts afresh for each (first, first recorded, last).
        Without, it carries on through all the rows, and learns none unless all are valid.
        """
        cdef Events events = new_events(rows, self.p)
        cdef Block block
        cdef Py_ssize_t ld = leading_dimension(self.p + 2)
        cdef Buffer memory = new_block(&block, min(self.p + 1, <Py_ssize_t>SPREAD_ROWS), ld, 0)
        cdef Py_ssize_t i, count = -1 if stretches is None else stretches.shape[0]
        cdef bint valid = True
        require(stream.p == self.p and rows.n == self.n and 0 <= series < self.k, "equal shapes")
        require(stretches is None or stretches.shape[1] == 3, "triples")
        for i in range(count):
            require(0 <= stretches[i, 0] and stretches[i, 2] <= rows.length(), "rows in range")
        with stream.alone():
            stream.learner(0)
            with nogil:
                if count < 0:
                    valid = events.all_valid() and self.follow(
                        stream, events, series, 0, 0, rows.length(), &block
                    )
                for i in range(count):
                    stream.restart(stream.learners)
                    valid = valid and self.follow(
                        stream, events, series, stretches[i, 0], stretches[i, 1], stretches[i, 2],
                        &block,
                    )
        del memory
        return valid

    cdef bint follow(
        self, Learners stream, Events events, Py_ssize_t series,
        Py_ssize_t first, Py_ssize_t first_recorded, Py_ssize_t last, Block* block
    ) noexcept nogil:
        cdef Learner* learner = stream.learners
        cdef Event* event
        cdef Py_ssize_t i, at
        for i in range(first, last):
            event = events.at(i)
            at = events.rows.position(i) * self.k + series
            if i >= first_recorded:
                if self.forecasts != NULL:
                    self.record_forecast(stream, event.x, at)
                if self.before is not None:
                    self.record_triangle(self.before, learner, at)
            if not is_valid(event, self.p):
                if not (events.rows.drop_missing and is_missing(event, self.p)):
                    return False
                event.weight = 0
            stream.learn(learner, event)
            if i >= first_recorded:
                if self.coefs != NULL:
                    self.record_coef(stream, at)
                if self.spreads != NULL:
                    self.record_spread(stream, at, block)
                if self.after is not None:
                    self.record_triangle(self.after, learner, at)
        return True

    cdef inline bint has_enough(self, const Learner* learner) noexcept nogil:
        return self.min_rows == 0 or learner.live >= self.min_rows

    cdef inline bint is_ready(self, Learners stream) noexcept nogil:
        return self.has_enough(stream.learners) and stream.refresh(stream.learners)

    cdef inline void record_triangle(
        self, Triangles record, const Learner* learner, Py_ssize_t at
    ) noexcept nogil:
        cdef Triangle to = record.at(at)
        if self.has_enough(learner):
            assign(&to, &learner.data)

    cdef inline void record_forecast(
        self, Learners stream, const double* x, Py_ssize_t at
    ) noexcept nogil:
        cdef const Triangle* post = &stream.learners.post
        cdef double* out = self.forecasts + at
        cdef Py_ssize_t step = self.n * self.k
        cdef Moments moments
        if self.is_ready(stream):
            moments = predict_row(post, x, stream.scratch)
            out[0], out[step] = moments.mean, moments.variance
            out[2 * step], out[3 * step] = stream.prior.variance(post, 0), stream.prior.df(post)
        else:
            out[0] = out[step] = out[2 * step] = out[3 * step] = NAN

    cdef inline void record_coef(self, Learners stream, Py_ssize_t at) noexcept nogil:
        cdef const Triangle* post = &stream.learners.post
        cdef double* noise = self.noises + at
        if self.is_ready(stream):
            read_response(post, 0, stream.scratch)
            solve(post, 0, stream.scratch)
            copy(self.coefs + at * self.q, stream.scratch + post.size - self.q, self.q)
            noise[0], noise[self.n * self.k] = stream.prior.variance(post, 0), stream.prior.df(post)
        else:
            fill_nan(self.coefs + at * self.q, self.q)
            noise[0] = noise[self.n * self.k] = NAN

    cdef void record_spread(self, Learners stream, Py_ssize_t at, Block* block) noexcept nogil:
        """The variances of the coefficients: predictions at the rows of the identity."""
        cdef const Triangle* post = &stream.learners.post
        cdef Triangle rest = post[0]
        cdef double* variances = stream.scratch + post.ld
        cdef Py_ssize_t first = 0, count, j
        if not self.is_ready(stream):
            fill_nan(self.spreads + at * self.q, self.q)
            return
        for j in range(post.size):
            stream.scratch[j] = 1 / post.pivots[j]
        # Later rows start with zeros, so each strip of them needs only a corner of the triangle.
        while first < post.size:
            rest.upper = post.upper + first * (post.ld + 1)
            rest.size = rest.width = post.size - first
            rest.origin = block.zeros if first else post.origin
            count = min(rest.size, <Py_ssize_t>SPREAD_ROWS)
            clear(block.values, padded(rest.size) * block.stride)
            for j in range(count):
                block.values[j * block.stride + j] = 1
            kernels.forward_block(
                &rest, stream.scratch + first, block.values, block.stride, count,
                block.spare, block.ahead,
            )
            copy(variances + first, block.spare, count)
            first += count
        copy(self.spreads + at * self.q, variances + post.size - self.q, self.q)
