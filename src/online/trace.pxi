# Running a stream down a series of rows, and recording what it knew at each.

cdef enum:
    SPREAD_ROWS = 32

cdef enum:  # which of a row's two fits
    BEFORE
    AFTER


@cython.final
@cython.internal
@cython.no_gc
cdef class Pass:
    """What one thread needs to follow one series."""

    cdef Events events
    cdef Py_ssize_t series
    cdef bint interruptible
    cdef Watch watch
    cdef Block block  # for the variances of the coefficients
    cdef Triangle pinned  # this and `floors` are for `condition_pinned`
    cdef double* floors
    cdef Buffer block_memory, pinned_memory, covariance_memory
    cdef CacheLines padding


@cython.final
@cython.no_gc
cdef class Trace:
    """The record of ``k`` series over the same ``n`` rows. What is not proper is NaN.

    ``forecast`` is (4, n, k): the mean, spread, variance and df from the rows before each.
    ``noise`` is (2, n, k), the variance and df after it; ``coef`` and ``spread`` are (n, k, q).
    ``before`` and ``after`` hold the data's triangles, or no rows where there are too few.
    Only the parts named in ``wanted`` are kept. With "smoothed", ``after`` has later rows too.

    ``due`` is (2, n, k), for the fits before and after each row. Where one of them is NaN, it says
    whether the stream was past its start, so that a result was to be expected. ``pinned`` marks the
    columns of [1 X] that were then undetermined.
    """

    cdef readonly cnp.ndarray forecast, noise, coef, spread, due, pinned
    cdef readonly Triangles before, after
    cdef Py_ssize_t n, k, p, q, min_rows
    cdef double* forecasts
    cdef double* noises
    cdef double* coefs
    cdef double* spreads
    cdef unsigned char* dues
    cdef unsigned char* pins
    cdef Buffer weight_memory
    cdef double* weights  # that the rows were learnt with, for smoothing
    cdef Py_ssize_t least_smoothed  # `min_rows`, which then applies to a whole series
    cdef bint cancelled

    def __cinit__(
        self, Py_ssize_t n, Py_ssize_t k, Py_ssize_t p, bint intercept, wanted,
        Py_ssize_t min_rows=0
    ):
        require(min(n, k, p) >= 0 and (n + 1.0) * (k + 1.0) * (p + 1.0) < 1e17, "a valid shape")
        self.n, self.k, self.p, self.q, self.min_rows = n, k, p, p + intercept, min_rows
        self.due, self.pinned = np.zeros((2, n, k), bool), np.zeros(1 + p, bool)
        self.dues = <unsigned char*>cnp.PyArray_DATA(self.due)
        self.pins = <unsigned char*>cnp.PyArray_DATA(self.pinned)
        # One allocation, since fresh pages cost more than the arithmetic at small p.
        cdef Py_ssize_t before = 4 * ("forecast" in wanted)
        results = frozen(np.empty((before + (2 + self.q) * ("coef" in wanted), n, k)))
        if "forecast" in wanted:
            self.forecast = results[:before]
            self.forecasts = values_of(self.forecast)
        if "coef" in wanted:
            self.noise, self.coef = results[before:before + 2], results[before + 2:]
            self.coef = self.coef.reshape(n, k, self.q)
            self.noises, self.coefs = values_of(self.noise), values_of(self.coef)
        if "spread" in wanted:
            self.spread = np.empty((n, k, self.q))
            self.spreads = values_of(self.spread)
        if "before" in wanted:
            self.before = Triangles(n * k, p, 1, False)
        if "smoothed" in wanted:
            self.weight_memory, self.least_smoothed, self.min_rows = new_buffer(n * k), min_rows, 0
            self.weights = self.weight_memory.values
        if "after" in wanted or "smoothed" in wanted:
            self.after = Triangles(n * k, p, 1, False)

    def carry_on(self, Learners stream not None, Rows rows not None, finish, Times times=None):
        """Record a stream as it learns the rows [X, y], and return ``finish()``.

        If a row is not valid, none is learnt and the result is None. A call that takes long enough
        to be interrupted, or whose prior is left to ``finish``, is undone if it raises.
        """
        cdef Pass work = self.new_pass(stream, rows, 0, times)
        cdef Py_ssize_t n = rows.length()
        cdef double row_cost = (self.p + 16.0) ** 2
        cdef bint valid
        if not stream.fades:
            row_cost *= 1 + self.p / 3.0
        with stream.alone():
            stream.check_times(times, NULL)
            backup = None
            if stream.is_full(stream.learners, n) or (
                stream.prior is None or n * row_cost > BRIEF_WORK
            ):
                backup = stream.back_up([0])
            work.interruptible = backup is not None
            try:
                with nogil:
                    valid = work.events.all_valid() and self.follow(stream, work, 0, 0, n)
                return finish() if valid else None
            except BaseException:
                if backup is not None:
                    stream.restore(backup)
                raise

    def run(
        self, Learners stream not None, Rows rows not None, Py_ssize_t series,
        const Py_ssize_t[:, ::1] stretches not None, Times times=None
    ):
        """Record stretches (first, first recorded, last) of the rows [X, y], each from scratch.

        Returns false at a row that is not valid, or after `cancel`.
        """
        cdef Pass work = self.new_pass(stream, rows, series, times)
        cdef Py_ssize_t i, first, last
        cdef bint valid = True
        require(stretches.shape[1] == 3, "triples")
        for i in range(stretches.shape[0]):
            require(0 <= stretches[i, 0] and stretches[i, 2] <= rows.length(), "rows in range")
        require(self.weights == NULL or stream.walk is not None, "a walk to smooth")
        cdef bint has_covariance_form = (
            stream.walk is not None and stream.errors is None and self.before is self.after is None
        )
        if has_covariance_form:
            work.covariance_memory = new_buffer((self.p + 5) * stream.data.ld())
        work.interruptible = True
        with stream.alone(), nogil:
            for i in range(stretches.shape[0]):
                stream.restart(stream.learners)
                first, last = stretches[i, 0], stretches[i, 2]
                if has_covariance_form:
                    valid = follow_walk(self, stream, work, first, last)
                else:
                    valid = self.follow(stream, work, first, stretches[i, 1], last)
                if not valid:
                    break
                if self.weights != NULL:
                    smooth_back(self, stream, work, first, last)
        return valid

    def cancel(self):
        """Stop every thread's `run` at its next row, since only the main thread sees Ctrl-C."""
        self.cancelled = True

    cdef Pass new_pass(self, Learners stream, Rows rows, Py_ssize_t series, Times times):
        require(stream.p == self.p and rows.n == self.n and 0 <= series < self.k, "equal shapes")
        require(stream.timed == (times is not None), "times for a timed stream alone")
        stream.learner(0)
        cdef Pass work = Pass.__new__(Pass)
        cdef Py_ssize_t ld = leading_dimension(self.p + 2)
        cdef Py_ssize_t height = min(self.p + 1, <Py_ssize_t>SPREAD_ROWS)
        work.events = new_events(rows, self.p, times)
        work.series, work.watch = series, new_watch(self.p)
        work.block_memory = new_block(&work.block, height, ld, 0)
        work.pinned_memory = new_buffer(stream.data.step + ld)
        work.pinned = triangle_at(work.pinned_memory.values, self.p + 1, self.p + 2)
        work.floors = work.pinned_memory.values + stream.data.step
        return work

    cdef bint follow(
        self, Learners stream, Pass work, Py_ssize_t first, Py_ssize_t first_recorded,
        Py_ssize_t last
    ) except -1 nogil:
        cdef Learner* learner = stream.learners
        cdef Event* event
        cdef Py_ssize_t i, at
        stream.settle_kind(work.events.times)
        for i in range(first, last):
            if work.interruptible:
                heed_signals(&work.watch)
            if self.cancelled:
                return False
            event = work.events.at(i)
            at = work.events.rows.position(i) * self.k + work.series
            stream.arrive(learner, event)
            if i >= first_recorded:
                if self.forecasts != NULL:
                    self.record_forecast(stream, work, event.x, at)
                elif self.spreads != NULL:  # so that the cache is as it was for the means
                    self.is_ready(stream)
                if self.before is not None:
                    self.record_triangle(self.before, learner, at)
                    self.note_due(stream, BEFORE, at)
            if not work.events.admits(event):
                return False
            stream.learn(learner, event)
            if self.weights != NULL:
                self.weights[at] = (
                    event.weight if stream.errors is None else stream.errors.last_weight
                )
            if i >= first_recorded:
                if self.coefs != NULL:
                    self.record_coef(stream, at)
                if self.spreads != NULL:
                    self.record_spread(stream, at, &work.block)
                if self.after is not None:
                    self.record_triangle(self.after, learner, at)
                    self.note_due(stream, AFTER, at)
        return True

    cdef inline bint note_due(self, Learners stream, int side, Py_ssize_t at) noexcept nogil:
        cdef bint due = (
            self.has_enough(stream.learners) and stream.is_past_its_start(stream.learners)
        )
        self.dues[side * self.n * self.k + at] = due
        return due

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
        else:
            reset(&to)

    cdef inline void record_forecast(
        self, Learners stream, Pass work, const double* x, Py_ssize_t at
    ) noexcept nogil:
        cdef const Triangle* post = &stream.learners.post
        cdef double* out = self.forecasts + at
        cdef Py_ssize_t step = self.n * self.k
        cdef Moments moments
        if self.is_ready(stream):
            moments = predict_row(post, x, stream.scratch)
        elif self.predict_pinned(stream, work, x, at, &moments):
            post = &work.pinned
        else:
            out[0] = out[step] = out[2 * step] = out[3 * step] = NAN
            return
        out[0], out[step] = moments.mean, moments.variance
        out[2 * step], out[3 * step] = stream.prior.variance(post, 0), stream.prior.df(post)

    cdef bint predict_pinned(
        self, Learners stream, Pass work, const double* x, Py_ssize_t at, Moments* moments
    ) noexcept nogil:
        """Predict a row from an improper posterior; false unless the data determine it."""
        cdef bint due = self.note_due(stream, BEFORE, at)
        cdef Py_ssize_t j
        if stream.prior is None or not self.has_enough(stream.learners) or not condition_pinned(
            stream.prior, &stream.learners.data, &work.pinned, work.floors, stream.scratch
        ):
            return False
        for j in range(work.pinned.size):
            if due and work.floors[j] >= 0 and not self.pins[j]:
                self.pins[j] = True
        moments[0] = predict_row(&work.pinned, x, stream.scratch)
        return not isnan(moments.mean) and not find_departure(
            &work.pinned, work.floors, moments[0], stream.scratch + work.pinned.ld
        )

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
            self.note_due(stream, AFTER, at)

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
