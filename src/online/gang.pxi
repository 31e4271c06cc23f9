# Recording stretches of series side by side, one in each lane of a vector.
#
# The lanes (simd/series.h) take only well-determined posteriors that change gently. Where one stops
# vouching for its results, the rest of its stretch goes row by row, as does the head of a series.

# The factor by which a lane's posterior must pass the test of rank, which the lanes do not repeat.
cdef double LANE_MARGIN = 1e6
# A lane's pivots stay so far above LEAST_SQUARES that nothing in it underflows.
cdef double LEAST_LANE_PIVOT = 1e-200


def can_gang(Learners stream not None, Py_ssize_t longest):
    """Return whether a stream's posterior can follow its rows in a lane."""
    return can_merge(stream, longest) and (stream.fades or stream.follows and stream.forget == 1)


@cython.final
@cython.no_gc
cdef class Gangs:
    """Fills one response's coefficients and forecasts in a `Trace`, from reduced `Stretches`.

    `chain` comes first, then `run` for all ``count`` gangs, and `finish` for the stretches `left`.
    """

    cdef readonly Py_ssize_t count
    cdef Trace trace
    cdef Stretches stretches
    cdef Py_ssize_t response
    cdef Triangles starts  # the data before each stretch
    cdef Py_ssize_t[::1] live  # and its rows of any weight, where there is no window
    cdef Py_ssize_t[::1] members  # the stretches that are not heads, with like lengths together
    cdef Py_ssize_t[::1] vouched  # the rows of each that need no more work; -1 before any forecast

    def __cinit__(self, Trace trace not None, Stretches stretches not None, Py_ssize_t response):
        require(
            trace.p == stretches.parts.p and trace.n == stretches.rows.n and 0 <= response < trace.k
            and trace.forecasts != NULL and trace.spreads == NULL
            and trace.before is trace.after is None and can_gang(stretches.model, 0),
            "a trace of forecasts, and a prior that lanes can follow",
        )
        self.trace, self.stretches, self.response = trace, stretches, response
        self.live = np.zeros(stretches.count, np.intp)
        self.vouched = np.empty(stretches.count, np.intp)
        cdef Py_ssize_t[::1] keys = np.empty(stretches.count, np.intp)
        cdef Py_ssize_t members = 0, i
        for i in range(stretches.count):
            keys[i] = 0 if stretches.is_head(i) else -stretches.length(i)
            members += keys[i] < 0
            self.vouched[i] = -1
        self.members = keys.base.argsort(kind="stable")[:members]
        self.count = (members + kernels.lanes - 1) // kernels.lanes

    def chain(self, Learners stream not None):
        """Find the state before each stretch, with a stream that is free to be overwritten."""
        with stream.alone():
            self.link(stream, 0)

    cdef int link(self, Learners stream, Py_ssize_t first) except -1:
        cdef Stretches stretches = self.stretches
        cdef Learner* learner = stream.learner(0)
        cdef Triangle start
        cdef Py_ssize_t i
        stretches.check_ready(stream)
        if stretches.window:
            self.starts = stretches.parts
            return 0
        cdef Triangles starts = Triangles(stretches.count, stream.p, 1, False)
        with nogil:
            for i in range(first, stretches.count):
                if stretches.is_head(i):
                    stream.restart(learner)
                start = starts.at(i)
                assign(&start, &learner.data)
                self.live[i] = learner.live
                stretches.fold(stream, learner, i)
        self.starts = starts
        return 0

    def carry_on(self, Learners stream not None, share):
        """Record one series as a stream learns it; if that raises, the stream stays as it was.

        ``share(run, count)`` calls `run` on ranges that cover the gangs.
        """
        cdef Stretches stretches = self.stretches
        cdef Pass work = self.trace.new_pass(stream, stretches.rows, self.response, None)
        require(
            stretches.count > 0 and stretches.table[stretches.count - 1, <int>SERIES] == 0
            and stretches.window == 0,
            "one series, and no window",
        )
        work.interruptible = True
        with stream.alone():
            stretches.check_ready(stream)
            state = stream.back_up([0])
            try:
                self.trace.follow(stream, work, 0, 0, stretches.table[0, <int>LAST])
                self.link(stream, 1)
                final = stream.back_up([0])
                share(self.run, self.count)
                self.follow_rest(stream, work, self.left()[0][1:])
                state = final
            finally:
                stream.restore(state)

    def run(self, Py_ssize_t first, Py_ssize_t last):
        """Follow some of the gangs, each for as long as it can vouch for a lane."""
        require(self.starts is not None and 0 <= first <= last <= self.count, "gangs in range")
        cdef Lanes lanes = Lanes(self)
        cdef Py_ssize_t gang
        with nogil:
            for gang in range(first, last):
                lanes.run(gang * kernels.lanes)

    def left(self):
        """Return the stretches that have rows left to record, and about how many those are."""
        cdef Py_ssize_t total = 0, rows, i
        cdef list left = []
        for i in range(self.stretches.count):
            rows = self.stretches.length(i) - self.vouched[i]
            if rows > 0:
                left.append(i)
                total += rows
        return np.array(left, np.intp), total

    def finish(self, Learners stream not None, const Py_ssize_t[::1] left not None):
        """Record the rest of some stretches, with a stream that is free to be overwritten."""
        cdef Pass work = self.trace.new_pass(stream, self.stretches.rows, self.response, None)
        work.interruptible = True
        with stream.alone():
            self.stretches.check_ready(stream)
            self.follow_rest(stream, work, left)

    cdef int follow_rest(self, Learners stream, Pass work, const Py_ssize_t[::1] left) except -1:
        cdef Py_ssize_t i
        for i in range(left.shape[0]):
            require(self.starts is not None and 0 <= left[i] < self.stretches.count, "stretches")
        with nogil:
            for i in range(left.shape[0]):
                self.follow_one(stream, work, left[i])
        return 0

    cdef int follow_one(self, Learners stream, Pass work, Py_ssize_t i) except -1 nogil:
        cdef Segment rows = self.stretches.own_rows(i)
        cdef Py_ssize_t done = max(self.vouched[i], 0), first = rows.start, j
        cdef Py_ssize_t step = self.trace.n * self.trace.k
        cdef Triangle start = self.starts.at(i)
        cdef double[4] kept
        if first + done >= rows.stop:
            return 0
        cdef double* forecast = self.trace.forecasts + self.response + (
            self.stretches.rows.position(first + done) * self.trace.k
        )
        if self.stretches.window:
            stream.restart(stream.learners)
            first = self.stretches.held_from(i, done)
        else:
            assign(&stream.learners.data, &start)
            stream.learners.live, stream.learners.margin = self.live[i], 0
        # The row that stopped a lane keeps its forecast, which must not depend on its response.
        for j in range(4):
            kept[j] = forecast[j * step]
        self.trace.follow(stream, work, first, rows.start + done, rows.stop)
        for j in range(4 if self.vouched[i] >= 0 else 0):
            forecast[j * step] = kept[j]
        return 0


@cython.final
@cython.internal
@cython.no_gc
cdef class Lanes:
    """What one thread needs to follow gangs."""

    cdef Gangs gangs
    cdef Stretches stretches
    cdef Trace trace
    cdef PriorRows prior
    cdef Rows rows  # in the order of `places`
    cdef simd.Gang gang
    cdef Block entering, leaving
    cdef Triangle post
    cdef double* scratch
    cdef Py_ssize_t[BLOCK_ROWS] places  # the rows of the block in hand
    cdef double[PADDING] leaving_counts
    cdef Watch watch
    cdef list memory
    cdef CacheLines padding

    def __cinit__(self, Gangs gangs not None):
        cdef Stretches stretches = gangs.stretches
        cdef Trace trace = gangs.trace
        cdef PriorRows prior = stretches.model.prior
        cdef simd.Gang* gang = &self.gang
        cdef Py_ssize_t size = 1 + trace.p, ld = stretches.parts.ld()
        self.gangs, self.stretches, self.trace, self.prior = gangs, stretches, trace, prior
        self.rows, self.watch, self.memory = twin_of(stretches.rows), new_watch(trace.p), []
        self.rows.order = self.places
        gang.size, gang.terms, gang.height = size, trace.q, 32 if size <= 12 else PADDING
        gang.state = self.reserve(simd.gang_entries(size) * PADDING)
        gang.records = self.reserve(6 * gang.height * PADDING)
        if trace.coefs != NULL:
            gang.coefficients = self.reserve((gang.height * size + 1) * PADDING) + PADDING
        self.memory.append(new_block(&self.entering, gang.height * kernels.lanes, size, 0))
        gang.entering, gang.stride = self.entering.values, self.entering.stride
        gang.weighted, gang.forget = not self.rows.is_plain(), stretches.model.forget
        gang.noise_var, gang.extra_squares = prior.noise_var, prior.s
        gang.extra_df, gang.most_change = prior.nu - prior.flat_count, sqrt(MOST_FALL)
        gang.least_count = 0 if prior.noise_var > 0 else 1e-6 - gang.extra_df
        if stretches.window:
            self.memory.append(new_block(&self.leaving, gang.height * kernels.lanes, size, 0))
            gang.leaving, gang.leaving_counts = self.leaving.values, self.leaving_counts
            gang.least_count = max(gang.least_count, trace.min_rows - 0.5, 0.5)
        self.post = triangle_at(self.reserve(stretches.parts.step), size, size + 1)
        self.scratch = self.reserve(CONDITION_ROWS * ld)

    cdef double* reserve(self, Py_ssize_t count) except NULL:
        cdef Buffer buffer = new_buffer(count)
        clear(buffer.values, count)
        self.memory.append(buffer)
        return buffer.values

    cdef bint can_start(self, Py_ssize_t i) noexcept nogil:
        """Set ``self.post`` to the posterior before a stretch; false unless it suits a lane."""
        cdef Triangle start = self.gangs.starts.at(i)
        cdef double margin
        cdef Py_ssize_t j
        if not (
            start.tally[<int>COUNT] > self.gang.least_count
            and (self.stretches.window or self.gangs.live[i] >= self.trace.min_rows)
            and self.prior.condition(&start, &self.post, self.scratch, &margin) == Status.OK
        ):
            return False
        for j in range(self.post.width):
            if not self.post.pivots[j] > LEAST_LANE_PIVOT:
                return False
        return margin > LANE_MARGIN

    cdef int run(self, Py_ssize_t first) except -1 nogil:
        """Follow the gang whose first member is given."""
        cdef Py_ssize_t lanes = kernels.lanes, done = 0, steps, i, m
        cdef Py_ssize_t[PADDING] members, firsts, oldest, lengths, counts
        cdef double[PADDING] vouched
        for m in range(lanes):
            i = members[m] = self.gangs.members[min(first + m, self.gangs.members.shape[0] - 1)]
            firsts[m], oldest[m] = self.stretches.own_rows(i).start, self.stretches.held_from(i, 0)
            lengths[m] = vouched[m] = self.leaving_counts[m] = 0
            if firsts[m] - oldest[m] == self.stretches.window:
                self.leaving_counts[m] = self.gang.forget ** self.stretches.window
            if first + m < self.gangs.members.shape[0] and self.can_start(i):
                kernels.enter_lane(&self.gang, m, &self.post)
                lengths[m] = self.stretches.length(i)
        while True:
            steps = 0
            for m in range(lanes):
                counts[m] = max(min(lengths[m] - done, self.gang.height), 0) * (vouched[m] == done)
                steps = max(steps, counts[m])
            if steps == 0 or self.trace.cancelled:
                break
            if self.stretches.window:
                self.load(&self.leaving, oldest, counts, done, steps)
            self.load(&self.entering, firsts, counts, done, steps)
            kernels.run_lanes(
                &self.gang, steps, vouched, self.next_lines(firsts, lengths, done + steps)
            )
            self.unload(counts)
            done += steps
            heed_signals(&self.watch)
        for m in range(lanes):
            if lengths[m]:
                self.gangs.vouched[members[m]] = <Py_ssize_t>vouched[m]
        return 0

    cdef Lookahead next_lines(
        self, const Py_ssize_t* firsts, const Py_ssize_t* lengths, Py_ssize_t done
    ) noexcept nogil:
        """The memory of the next block, which lies in too many places for the hardware to guess."""
        cdef Lookahead ahead = Lookahead(self.entering.lines, self.entering.lines)
        cdef Segment part
        cdef Py_ssize_t m
        if self.rows.n * self.rows.width <= CACHED_VALUES:
            return ahead
        for m in range(kernels.lanes):
            part = Segment(0, firsts[m] + done, firsts[m] + lengths[m])
            part.stop = min(part.stop, part.start + self.gang.height)
            if part.start < part.stop:
                ahead.end = self.stretches.rows.list_lines(&part, 1, ahead.end, self.entering.limit)
        return ahead

    cdef void load(
        self, Block* block, const Py_ssize_t* firsts, const Py_ssize_t* counts, Py_ssize_t done,
        Py_ssize_t steps
    ) noexcept nogil:
        """Pack the next rows of each lane. One that has too few repeats a row, to no effect."""
        cdef Py_ssize_t lanes = kernels.lanes, i, m, first, most
        cdef Segment whole = Segment(0, 0, steps * lanes)
        cdef const Py_ssize_t* order = self.stretches.rows.order
        for m in range(lanes):
            first, most = firsts[m] + (done if counts[m] else 0), max(counts[m] - 1, 0)
            for i in range(steps):
                self.places[i * lanes + m] = first + min(i, most)
        if order != NULL:
            for i in range(whole.stop):
                self.places[i] = order[self.places[i]]
        self.rows.pack(block, whole, block.zeros, 0)
        if self.gang.weighted:
            self.rows.pack_factors(block, whole)

    cdef void unload(self, const Py_ssize_t* counts) noexcept nogil:
        cdef Py_ssize_t k = self.trace.k, q = self.trace.q, response = self.gangs.response, j
        cdef bint in_order = k == 1 and self.stretches.rows.order == NULL
        cdef double* out
        for j in range(4 if self.trace.coefs == NULL else 6):
            out = self.trace.forecasts if j < 4 else self.trace.noises
            kernels.deal_lanes(
                self.gang.records + j * self.gang.height * kernels.lanes, 1, counts, self.places,
                out + j % 4 * self.trace.n * k + response, k, in_order,
            )
        if self.trace.coefs != NULL:
            kernels.deal_lanes(
                self.gang.coefficients, q, counts, self.places, self.trace.coefs + response * q,
                k * q, in_order,
            )
