# Recording stretches of series side by side, one in each lane of a vector.
#
# The lanes (simd/series.h) take only well-determined posteriors that change gently. A stretch goes
# row by row whenever no lane can vouch for its results.

# The factor by which a lane's posterior must pass the test of rank, which the lanes do not repeat.
cdef double LANE_MARGIN = 1e6
# A lane's pivots stay so far above LEAST_SQUARES that nothing in it underflows.
cdef double LEAST_LANE_PIVOT = 1e-200
# The most that a prior's row may outweigh a pivot, which its rounding enters at each step.
cdef double MOST_PRIOR_SHARE = 1e16
# The rows beyond those that a posterior needs, after which no pivot is small by chance.
cdef Py_ssize_t SETTLING_ROWS = 5


def can_gang(Learners stream not None, Py_ssize_t longest):
    """Return whether a stream's posterior can follow its rows in a lane."""
    return can_merge(stream, longest) and stream.follows


@cython.final
@cython.no_gc
cdef class Gangs:
    """Fills a `Trace` from reduced `Stretches`, whose models are its series.

    Either `chain` and then `run` all ``count`` gangs, or `carry_on`.
    """

    cdef readonly Py_ssize_t count
    cdef Trace trace
    cdef Stretches stretches
    cdef Py_ssize_t[::1] live  # the rows of any weight before each stretch, if there is no window
    cdef const Py_ssize_t[::1] queue  # the longest first, so that the short ones fill the gaps
    cdef Py_ssize_t first_stretch  # that is left to the lanes, or -1 until they may start

    def __cinit__(self, Trace trace not None, Stretches stretches not None):
        require(
            trace.p == stretches.parts.p and trace.n == stretches.rows.n
            and trace.k == stretches.rows.models and trace.before is trace.after is None
            and can_gang(stretches.model, 0),
            "a trace without triangles, and a prior that lanes can follow",
        )
        stretches.model.learner(0)
        self.trace, self.stretches, self.first_stretch = trace, stretches, -1
        self.live = new_vector(stretches.count, cnp.NPY_INTP)
        cdef cnp.ndarray keys = new_vector(stretches.count)
        cdef Py_ssize_t i
        # Among equals, the responses of one row go together, as their results lie in memory.
        for i in range(stretches.count):
            values_of(keys)[i] = stretches.own_rows(i).start / (1.0 + trace.n) - stretches.length(i)
        self.queue = cnp.PyArray_ArgSort(keys, 0, cnp.NPY_MERGESORT)
        self.count = (stretches.count + kernels.lanes - 1) // kernels.lanes

    def chain(self):
        """Find the state before each stretch, for series that start from nothing."""
        self.stretches.check_ready(self.stretches.model)
        if self.stretches.window == 0:
            self.link(self.stretches.model.blank_twin(), 0)
        self.first_stretch = 0

    cdef void link(self, Learners stream, Py_ssize_t first) noexcept:
        """Let a stream learn the stretches from one on, and replace each part with its state."""
        cdef Stretches stretches = self.stretches
        cdef Learner* learner = stream.learners
        cdef Triangle start
        cdef Py_ssize_t i
        with nogil:
            for i in range(first, stretches.count):
                if not stretches.is_head(i):
                    start = stretches.part(i - 1)
                    assign(&start, &learner.data)
                    self.live[i] = learner.live
                if stretches.table[i, <int>PART] >= 0:
                    if stretches.is_head(i):
                        stream.restart(learner)
                    stretches.fold(stream, learner, i)

    def carry_on(self, share):
        """Record one series as the model learns it; if that raises, the model stays as it was.

        The model takes the first stretch itself, row by row, so that must fill any window.
        ``share(run, count)`` calls `run` on ranges that cover the gangs.
        """
        cdef Stretches stretches = self.stretches
        cdef Learners stream = stretches.model
        cdef Pass work = self.trace.new_pass(stream, stretches.rows, 0, None)
        require(
            stretches.count > 0 and self.trace.k == stretches.rows.segments == 1
            and stretches.window <= stretches.length(0) and (stretches.learnt or stretches.window),
            "one series to learn",
        )
        cdef Py_ssize_t head = stretches.own_rows(0).stop, n = stretches.rows.length()
        work.interruptible = True
        with stream.alone():
            stretches.check_ready(stream)
            backup = stream.back_up([0])
            try:
                with nogil:
                    self.trace.follow(stream, work, 0, 0, head)
                    if stretches.window:
                        self.trace.follow(stream, work, max(head, n - stretches.window), n, n)
                if not stretches.window:
                    self.link(stream, 1)
                self.first_stretch = 1
                share(self.run, self.count)
            except BaseException:
                stream.restore(backup)
                raise

    def run(self, Py_ssize_t first, Py_ssize_t last):
        """Record some of the gangs, each of which has a stretch for every lane."""
        require(self.first_stretch >= 0 and 0 <= first <= last <= self.count, "gangs in range")
        cdef Lanes lanes = Lanes(self)
        with nogil:
            lanes.run(first * kernels.lanes, min(last * kernels.lanes, self.stretches.count))


@cython.final
@cython.internal
@cython.no_gc
cdef class Lanes:
    """What one thread needs to record stretches."""

    cdef Gangs gangs
    cdef Stretches stretches
    cdef Trace trace
    cdef PriorRows prior
    cdef Learners stream  # for the rows that go one by one
    cdef Pass work
    cdef simd.Gang gang
    cdef simd.Places places
    cdef Py_ssize_t[PADDING] members  # the stretch in each lane
    cdef double[PADDING] leaving_counts
    cdef Block entering, leaving
    cdef Triangle post
    cdef list memory
    cdef CacheLines padding

    def __cinit__(self, Gangs gangs not None):
        cdef Stretches stretches = gangs.stretches
        cdef Trace trace = gangs.trace
        cdef PriorRows prior = stretches.model.prior
        cdef simd.Gang* gang = &self.gang
        cdef Py_ssize_t size = 1 + trace.p, j
        self.gangs, self.stretches, self.trace, self.prior = gangs, stretches, trace, prior
        self.stream, self.memory = stretches.model.blank_twin(), []
        self.work = trace.new_pass(self.stream, stretches.rows, 0, None)
        self.work.interruptible, self.places.order = True, stretches.rows.order
        self.post = triangle_at(self.reserve(stretches.parts.step), size, size + 1)
        gang.size, gang.terms, gang.height = size, trace.q, 32 if size <= 12 else 16
        gang.state = self.reserve(simd.gang_entries(size) * PADDING)
        gang.records = self.reserve((6 * gang.height + PADDING) * PADDING)
        gang.entering, gang.stride = self.reserve_block(&self.entering), self.entering.stride
        gang.weighted, gang.forget = not stretches.rows.is_plain(), stretches.model.forget
        gang.noise_var, gang.extra_squares = prior.noise_var, prior.s
        gang.extra_df, gang.most_change = prior.nu - prior.flat_count, sqrt(MOST_FALL)
        gang.least_count = 0 if prior.noise_var > 0 else 1e-6 - gang.extra_df
        if stretches.window:
            gang.leaving = self.reserve_block(&self.leaving)
            gang.leaving_counts = self.leaving_counts
            gang.least_count = max(gang.least_count, trace.min_rows - 0.5, 0.5)
        if trace.coefs != NULL:
            gang.coefficients = self.reserve((gang.height * size + PADDING + 1) * PADDING) + PADDING
        if trace.spreads != NULL:
            gang.spreads = self.reserve((gang.height * size + PADDING) * PADDING)
            gang.identity = self.reserve((size + 1) * (size + 2))
            for j in range(trace.q):
                gang.identity[j * (size + 3) + size - trace.q] = 1
        if gang.forget < 1:
            self.list_faded_prior()

    cdef double* reserve(self, Py_ssize_t count) except NULL:
        cdef Buffer buffer = new_buffer(count)
        clear(buffer.values, count)
        self.memory.append(buffer)
        return buffer.values

    cdef double* reserve_block(self, Block* block) except NULL:
        self.memory.append(new_block(block, self.gang.height, self.gang.size, 0, kernels.lanes))
        fill_ones(block.spare, 2 * block.stride)
        return block.values

    cdef int list_faded_prior(self) except -1:
        """A lane's posterior fades as a whole, so each step must add back a share of the prior."""
        cdef PriorRows prior = self.prior
        cdef Py_ssize_t size = prior.size, i
        cdef double* row = self.reserve((size + 1) * (size + 2))
        self.gang.faded_prior = row
        for i in range(size):
            if 0 < prior.weight[i] < INFINITY:
                if prior.direction == NULL:
                    row[i] = 1
                else:
                    copy(row, prior.direction + i * size, size)
                row[size], row[size + 1] = prior.target[i], prior.weight[i] * (1 - self.gang.forget)
                row += size + 2
                self.gang.faded_count += 1
        return 0

    cdef int run(self, Py_ssize_t first, Py_ssize_t last) except -1 nogil:
        """Record a range of the queue. A lane takes the next stretch as soon as it is free."""
        cdef simd.Places* at = &self.places
        cdef Py_ssize_t steps, busy, m
        while not self.trace.cancelled:
            steps, busy = self.gang.height, -1
            for m in range(kernels.lanes):
                while at.left[m] == 0 and first < last:
                    if self.gangs.queue[first] >= self.gangs.first_stretch:
                        self.begin(m, self.gangs.queue[first])
                    first += 1
                if at.left[m]:
                    steps, busy = min(steps, at.left[m]), m
            if busy < 0:
                break
            for m in range(kernels.lanes):
                if at.left[m] == 0:
                    at.models[m], at.firsts[m] = at.models[busy], at.firsts[busy]
                    self.leaving_counts[m] = 0
            self.advance(steps)
            heed_signals(&self.work.watch)
        return 0

    cdef int begin(self, Py_ssize_t lane, Py_ssize_t i) except -1 nogil:
        """Put stretch i in a lane, at once if the state before it suits one."""
        cdef Segment rows = self.stretches.own_rows(i)
        cdef Triangle start
        if not self.stretches.is_head(i):
            start = self.stretches.part(i - 1)
            if self.enter(lane, i, rows, &start, self.gangs.live[i]):
                return 0
        return self.resume(lane, i, rows.start)

    cdef int resume(self, Py_ssize_t lane, Py_ssize_t i, Py_ssize_t row) except -1 nogil:
        """Record stretch i from some row on, one by one, until a lane can take the rest.

        Tries grow rarer, so that those that fail cost a bounded share of the time.
        """
        cdef Segment rest = self.stretches.own_rows(i)
        cdef Py_ssize_t first = rest.start
        cdef Learner* learner = self.stream.learners
        self.recall(i, row)
        while True:
            if self.stretches.slides(i):  # a lane must not add to the digits that these rows cancel
                rest.start = rest.stop
            elif row == first and self.stretches.is_head(i):
                rest.start = first + self.prior.flat_count + SETTLING_ROWS
            else:
                rest.start = row + max(row - first, self.gang.size + SETTLING_ROWS)
            self.trace.follow(self.stream, self.work, row, row, min(rest.start, rest.stop))
            row = rest.start
            if row >= rest.stop or self.enter(lane, i, rest, &learner.data, learner.live):
                return 0

    cdef bint enter(
        self, Py_ssize_t lane, Py_ssize_t i, Segment rest, const Triangle* data, Py_ssize_t live
    ) noexcept nogil:
        """Start a lane on the rest of stretch i; false unless the posterior suits it."""
        cdef double margin
        cdef Py_ssize_t j
        if not (
            data.tally[<int>COUNT] > self.gang.least_count
            and (self.stretches.window or live >= self.trace.min_rows)
            and self.prior.condition(data, &self.post, self.stream.scratch, &margin) == Status.OK
            and margin > LANE_MARGIN
        ):
            return False
        for j in range(self.post.width):
            if not self.post.pivots[j] > LEAST_LANE_PIVOT:
                return False
        if self.prior_swamps(&self.post):
            return False
        self.members[lane], self.leaving_counts[lane] = i, 0
        if self.stretches.slides(i):
            self.leaving_counts[lane] = self.gang.forget ** self.stretches.window
        self.places.models[lane], self.places.firsts[lane] = rest.model, rest.start
        self.places.left[lane] = rest.stop - rest.start
        kernels.enter_lane(&self.gang, lane, &self.post)
        return True

    cdef bint prior_swamps(self, const Triangle* post) noexcept nogil:
        """Whether the rounding of the prior's rows would show, if each step added them back."""
        cdef const double* row
        cdef double weight, entry
        cdef bint swamps = False
        cdef Py_ssize_t i, j
        for i in range(self.gang.faded_count):
            row = self.gang.faded_prior + i * (post.size + 2)
            weight = row[post.width] / (1 - self.gang.forget)
            for j in range(post.width):
                entry = row[j] - row[0] * post.origin[j]
                swamps |= weight * entry * entry > MOST_PRIOR_SHARE * post.pivots[j]
        return swamps

    cdef int recall(self, Py_ssize_t i, Py_ssize_t row) except -1 nogil:
        """Make the stream as it was before some row of stretch i."""
        cdef Segment rows = self.stretches.own_rows(i)
        cdef Learner* learner = self.stream.learners
        cdef Triangle start
        self.work.series = rows.model
        self.work.events.turn_to(rows)
        self.stream.restart(learner)
        if self.stretches.window:
            rows.start = self.stretches.held_from(i, row)
        elif not self.stretches.is_head(i):
            start = self.stretches.part(i - 1)
            assign(&learner.data, &start)
            learner.live = self.gangs.live[i]
            learner.ledger.scale = self.stretches.model.learners.ledger.scale
        self.trace.follow(self.stream, self.work, rows.start, row, row)
        return 0

    cdef int rescue(self, Py_ssize_t lane, Py_ssize_t row) except -1 nogil:
        """Carry on with a lane's stretch from the row that stopped it."""
        cdef Py_ssize_t at = self.stretches.rows.position(row) * self.trace.k, j
        cdef Py_ssize_t parts = 0 if self.trace.forecasts == NULL else 4
        cdef Py_ssize_t step = self.trace.n * self.trace.k
        cdef double[4] kept
        at += self.places.models[lane]
        # That row keeps its forecast, which must not depend on its response.
        for j in range(parts):
            kept[j] = self.trace.forecasts[at + j * step]
        self.places.left[lane] = 0
        self.resume(lane, self.members[lane], row)
        for j in range(parts):
            self.trace.forecasts[at + j * step] = kept[j]
        return 0

    cdef int advance(self, Py_ssize_t steps) except -1 nogil:
        """Take all the lanes through their next rows."""
        cdef simd.Places* at = &self.places
        cdef simd.Places oldest = at[0]
        cdef uint64_t[PADDING] spoilt
        cdef Py_ssize_t m
        self.load(&self.entering, at, steps)
        if self.stretches.window:
            for m in range(kernels.lanes):
                oldest.firsts[m] -= self.stretches.window if self.leaving_counts[m] else 0
            self.load(&self.leaving, &oldest, steps)
        kernels.run_lanes(&self.gang, steps, spoilt, self.next_lines(steps))
        self.unload(steps)
        for m in range(kernels.lanes):
            if at.left[m] and spoilt[m]:
                self.rescue(m, at.firsts[m] + steps - <Py_ssize_t>spoilt[m])
            elif at.left[m]:
                at.firsts[m] += steps
                at.left[m] -= steps
        return 0

    cdef Lookahead next_lines(self, Py_ssize_t steps) noexcept nogil:
        """The memory of the next block, which lies in too many places for the hardware to guess."""
        cdef Lookahead ahead = Lookahead(self.entering.lines, self.entering.lines)
        cdef Segment part
        cdef Py_ssize_t m
        if self.stretches.rows.n * self.stretches.rows.width <= CACHED_VALUES:
            return ahead
        for m in range(kernels.lanes):
            part.model, part.start = self.places.models[m], self.places.firsts[m] + steps
            part.stop = part.start + min(self.places.left[m] - steps, self.gang.height)
            if part.start < part.stop:
                ahead.end = self.stretches.rows.list_lines(&part, 1, ahead.end, self.entering.limit)
        return ahead

    cdef void load(self, Block* block, const simd.Places* at, Py_ssize_t steps) noexcept nogil:
        """Pack the next rows of each lane as [x, y, weight, count]."""
        cdef Py_ssize_t count = self.stretches.rows.span_count, i
        cdef const Span* span
        cdef double* out = block.values
        for i in range(count + 2):
            span = (
                &self.stretches.rows.spans[i] if i < count
                else &self.stretches.rows.weights if i == count else &self.stretches.rows.counts
            )
            if span.width:
                kernels.pack_lanes(span, at, steps, block.zeros, out, block.stride)
            out += (span.width if i < count else 1) * block.stride

    cdef void unload(self, Py_ssize_t steps) noexcept nogil:
        cdef Py_ssize_t k = self.trace.k, q = self.trace.q, j
        cdef const simd.Places* at = &self.places
        cdef const double* records
        cdef double* out
        for j in range(6):
            records = self.gang.records + j * self.gang.height * kernels.lanes
            out = self.trace.forecasts if j < 4 else self.trace.noises
            if out != NULL:
                kernels.deal_lanes(records, 1, steps, at, out + j % 4 * self.trace.n * k, k)
        if self.trace.coefs != NULL:
            kernels.deal_lanes(self.gang.coefficients, q, steps, at, self.trace.coefs, k)
        if self.trace.spreads != NULL:
            kernels.deal_lanes(self.gang.spreads, q, steps, at, self.trace.spreads, k)
