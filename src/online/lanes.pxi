# The lanes of a vector, each following the posterior down a stretch of its own.
#
# Their kernel (simd/series.h) takes only well-determined posteriors that change gently.

# The factor by which a lane's posterior must pass the test of rank, which the lanes do not repeat.
cdef double LANE_MARGIN = 1e6
# A lane's pivots stay so far above LEAST_SQUARES that nothing in it underflows.
cdef double LEAST_LANE_PIVOT = 1e-200
# The most that a prior's row may outweigh a pivot, which its rounding enters at each step.
cdef double MOST_PRIOR_SHARE = 1e16


@cython.final
@cython.internal
@cython.no_gc
cdef class Lanes:
    """One thread's lanes: their memory, the rows that go in, and the records that come out."""

    cdef Stretches stretches
    cdef Trace trace
    cdef PriorRows prior
    cdef simd.Gang gang
    cdef simd.Places places
    cdef Py_ssize_t[PADDING] members  # the stretch in each lane
    cdef double[PADDING] leaving_counts
    cdef Block entering, leaving
    cdef Triangle post
    cdef double* scratch
    cdef list memory
    cdef CacheLines padding

    def __cinit__(self, Trace trace not None, Stretches stretches not None):
        cdef PriorRows prior = stretches.model.prior
        cdef simd.Gang* gang = &self.gang
        cdef Py_ssize_t size = 1 + trace.p, j
        self.stretches, self.trace, self.prior, self.memory = stretches, trace, prior, []
        self.places.order = stretches.rows.order
        self.scratch = self.reserve(<int>CONDITION_ROWS * stretches.parts.ld())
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

    cdef bint enter(
        self, Py_ssize_t lane, Py_ssize_t i, Segment rest, const Triangle* data, Py_ssize_t live
    ) noexcept nogil:
        """Start a lane on the rest of stretch i; false unless the posterior suits it."""
        cdef double margin
        cdef Py_ssize_t j
        if not (
            data.tally[<int>COUNT] > self.gang.least_count
            and (self.stretches.window or live >= self.trace.min_rows)
            and self.prior.condition(data, &self.post, self.scratch, &margin) == Status.OK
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

    cdef void advance(self, Py_ssize_t steps, Py_ssize_t busy, uint64_t* spoilt) noexcept nogil:
        """Record each lane's next rows, and say how many of the last ones are ``spoilt``."""
        cdef simd.Places* at = &self.places
        cdef Py_ssize_t m
        for m in range(kernels.lanes):
            if at.left[m] == 0:  # an idle lane reads the rows of a busy one
                at.models[m], at.firsts[m] = at.models[busy], at.firsts[busy]
                self.leaving_counts[m] = 0
        self.load(&self.entering, at, steps)
        cdef simd.Places oldest = at[0]
        if self.stretches.window:
            for m in range(kernels.lanes):
                oldest.firsts[m] -= self.stretches.window if self.leaving_counts[m] else 0
            self.load(&self.leaving, &oldest, steps)
        kernels.run_lanes(&self.gang, steps, spoilt, self.next_lines(steps))
        self.unload(steps)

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
