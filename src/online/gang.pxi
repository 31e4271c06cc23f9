# Recording stretches of series side by side, one in each lane of a vector.
#
# A stretch goes row by row whenever no lane can vouch for its results.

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
    cdef const Py_ssize_t[::1] queue  # the longest first, so that the short ones fill the gaps
    cdef Py_ssize_t first_stretch  # that is left to the lanes, or -1 until they may start
    cdef double scale  # of the model's ledger, which tells whether it has ever faded
    cdef Triangles opening  # the posterior of no rows, with which each series starts
    cdef double opening_margin  # zero unless that is proper
    cdef list idle  # streams for crews to overwrite, kept since a window's rows may be many

    def __cinit__(self, Trace trace not None, Stretches stretches not None):
        require(
            trace.p == stretches.parts.p and trace.n == stretches.rows.n
            and trace.k == stretches.rows.models and trace.before is trace.after is None
            and can_gang(stretches.model, 0),
            "a trace without triangles, and a prior that lanes can follow",
        )
        stretches.model.learner(0)
        self.trace, self.stretches, self.first_stretch = trace, stretches, -1
        self.idle = []
        cdef cnp.ndarray keys = new_vector(stretches.count)
        cdef Py_ssize_t i
        # Among equals, the responses of one row go together, as their results lie in memory.
        for i in range(stretches.count):
            values_of(keys)[i] = stretches.own_rows(i).start / (1.0 + trace.n) - stretches.length(i)
        self.queue = cnp.PyArray_ArgSort(keys, 0, cnp.NPY_MERGESORT)
        self.count = (stretches.count + kernels.lanes - 1) // kernels.lanes

    def chain(self):
        """Find the state before each stretch, for series that start from nothing.

        The model is overwritten, now and by `run`.
        """
        cdef Learners model = self.stretches.model
        self.stretches.check_ready(model)
        model.restart(model.learners)
        if model.refresh(model.learners):
            self.opening, self.opening_margin = model.cache.take(slice(1)), model.learners.margin
        self.link(0)
        self.idle = [model]

    cdef void link(self, Py_ssize_t first) noexcept:
        """Leave the stretches from one on to the lanes."""
        if not self.stretches.window:
            with nogil:
                self.stretches.accumulate(first)
        self.first_stretch, self.scale = first, self.stretches.model.learners.ledger.scale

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
                self.link(1)
                share(self.run, self.count)
            except BaseException:
                stream.restore(backup)
                raise

    def run(self, Py_ssize_t first, Py_ssize_t last):
        """Record some of the gangs, each of which has a stretch for every lane."""
        require(self.first_stretch >= 0 and 0 <= first <= last <= self.count, "gangs in range")
        stream = self.idle.pop() if self.idle else self.stretches.model.blank_twin()
        cdef Crew crew = Crew(self, stream)
        with nogil:
            crew.run(first * kernels.lanes, min(last * kernels.lanes, self.stretches.count))
        self.idle.append(stream)


@cython.final
@cython.internal
@cython.no_gc
cdef class Crew:
    """One thread's `Lanes`, and its stream for the rows that go one by one."""

    cdef Gangs gangs
    cdef Stretches stretches
    cdef Trace trace
    cdef Lanes lanes
    cdef Learners stream
    cdef Pass work

    def __cinit__(self, Gangs gangs not None, Learners stream not None):
        self.gangs, self.stretches, self.trace = gangs, gangs.stretches, gangs.trace
        self.lanes, self.stream = Lanes(self.trace, self.stretches), stream
        self.work = self.trace.new_pass(stream, self.stretches.rows, 0, None)
        self.work.interruptible = True

    cdef int run(self, Py_ssize_t first, Py_ssize_t last) except -1 nogil:
        """Record a range of the queue. A lane takes the next stretch as soon as it is free."""
        cdef simd.Places* at = &self.lanes.places
        cdef uint64_t[PADDING] spoilt
        cdef Py_ssize_t steps, busy, m
        while not self.trace.cancelled:
            steps, busy = self.lanes.gang.height, -1
            for m in range(kernels.lanes):
                while at.left[m] == 0 and first < last:
                    if self.gangs.queue[first] >= self.gangs.first_stretch:
                        self.begin(m, self.gangs.queue[first])
                    first += 1
                if at.left[m]:
                    steps, busy = min(steps, at.left[m]), m
            if busy < 0:
                break
            self.lanes.advance(steps, busy, spoilt)
            for m in range(kernels.lanes):
                if at.left[m] and spoilt[m]:
                    self.rescue(m, at.firsts[m] + steps - <Py_ssize_t>spoilt[m])
                elif at.left[m]:
                    at.firsts[m] += steps
                    at.left[m] -= steps
            heed_signals(&self.work.watch)
        return 0

    cdef int begin(self, Py_ssize_t lane, Py_ssize_t i) except -1 nogil:
        """Put stretch i in a lane, at once if the state before it suits one."""
        cdef Segment rows = self.stretches.own_rows(i)
        cdef Triangle start
        if not self.stretches.is_head(i):
            start = self.stretches.part(i - 1)
            if self.lanes.enter(lane, i, rows, &start, self.stretches.live_before(i)):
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
                rest.start = first + self.stream.prior.flat_count + SETTLING_ROWS
            else:
                rest.start = row + max(row - first, self.trace.p + 1 + SETTLING_ROWS)
            # What follows a stretch that ends here may be the next one, and is worth reading too.
            self.work.events.stop = (
                rest.start if rest.start < rest.stop else self.stretches.rows.length()
            )
            self.trace.follow(self.stream, self.work, row, row, min(rest.start, rest.stop))
            row = rest.start
            if row >= rest.stop or self.lanes.enter(lane, i, rest, &learner.data, learner.live):
                return 0

    cdef int recall(self, Py_ssize_t i, Py_ssize_t row) except -1 nogil:
        """Make the stream as it was before some row of stretch i."""
        cdef Segment rows = self.stretches.own_rows(i)
        cdef Learner* learner = self.stream.learners
        cdef Triangle start
        if self.work.series != rows.model:
            self.work.events.turn_to(rows)
        self.work.series, self.work.events.stop = rows.model, row
        self.stream.restart(learner)
        if row == rows.start and self.stretches.is_head(i) and self.gangs.opening_margin:
            start = self.gangs.opening.at(0)
            assign(&learner.post, &start)
            learner.margin = self.gangs.opening_margin
        elif self.stretches.window:
            rows.start = self.stretches.held_from(i, row)
        elif not self.stretches.is_head(i):
            start = self.stretches.part(i - 1)
            assign(&learner.data, &start)
            learner.live = self.stretches.live_before(i)
            learner.ledger.scale = self.gangs.scale
        self.trace.follow(self.stream, self.work, rows.start, row, row)
        return 0

    cdef int rescue(self, Py_ssize_t lane, Py_ssize_t row) except -1 nogil:
        """Carry on with a lane's stretch from the row that stopped it."""
        cdef Py_ssize_t at = self.stretches.rows.position(row) * self.trace.k, j
        cdef Py_ssize_t parts = 0 if self.trace.forecasts == NULL else 4
        cdef Py_ssize_t step = self.trace.n * self.trace.k
        cdef double[4] kept
        at += self.lanes.places.models[lane]
        # That row keeps its forecast, which must not depend on its response.
        for j in range(parts):
            kept[j] = self.trace.forecasts[at + j * step]
        self.lanes.places.left[lane] = 0
        self.resume(lane, self.lanes.members[lane], row)
        for j in range(parts):
            self.trace.forecasts[at + j * step] = kept[j]
        return 0
