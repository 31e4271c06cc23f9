# Series cut into stretches, whose rows are reduced as a fit's are and then merged.
#
# That is all that a block of updates needs. It also gives the state at the start of each stretch,
# from which gang.pxi follows them side by side. A cut depends only on its distance from the start
# of its series, so no result depends on a later row, or on the number of threads.

cdef enum:  # the columns of a table of stretches
    SERIES
    SERIES_START
    FIRST
    LAST


def can_merge(Learners stream not None, Py_ssize_t longest):
    """Return whether rows may be reduced ``longest`` at a time, and not learnt in turn."""
    return (
        not stream.timed and stream.errors is None and stream.walk is None
        and stream.forget ** longest > LEAST_SCALE
    )


cdef Rows twin_of(Rows rows):
    """The same rows in the same order, as an object that can be changed."""
    cdef Rows twin = Rows(*rows.owners[:3], rows.drop_missing)
    twin.owners, twin.order = rows.owners, rows.order
    twin.segments, twin.bounds = rows.segments, rows.bounds
    return twin


cdef cnp.ndarray cut_series(
    Rows rows, Py_ssize_t head, Py_ssize_t longest, Py_ssize_t alike, Py_ssize_t window
):
    """Stretches that double from ``head`` rows to ``longest``, with ``alike`` of each length.

    One starts where a window fills.
    """
    cdef Py_ssize_t[:, ::1] table = None
    cdef Py_ssize_t count = 0, series, first, last, length
    cdef Segment whole
    for _ in range(2):  # to count them, and to list them
        table, count = np.empty((count, 4), np.intp), 0
        for series in range(rows.segments):
            whole = rows.segment(series)
            first, length = whole.start, head
            while first < whole.stop:
                if (first - whole.start) // alike >= 2 * length:
                    length = min(2 * length, longest)
                last = min(first + length, whole.stop)
                if whole.start < first < whole.start + window < last:
                    last = whole.start + window
                if count < table.shape[0]:
                    table[count, <int>SERIES], table[count, <int>SERIES_START] = series, whole.start
                    table[count, <int>FIRST], table[count, <int>LAST] = first, last
                first, count = last, count + 1
    return table.base


@cython.final
@cython.no_gc
cdef class Stretches:
    """The segments of the rows [X, y], cut up for streams like ``model``.

    `reduce` gives each stretch the triangle of its rows, or of the window that comes before it.
    """

    cdef readonly Py_ssize_t count
    cdef Learners model
    cdef Rows rows, faded
    cdef Py_ssize_t window
    cdef const Py_ssize_t[:, ::1] table
    cdef Triangles parts
    cdef double[:, ::1] censuses  # of each stretch, with its rows of any weight in front
    cdef unsigned char[::1] reduced
    cdef cnp.ndarray fades

    def __cinit__(
        self, Learners model not None, Rows rows not None, Py_ssize_t head, Py_ssize_t longest,
        Py_ssize_t alike=1
    ):
        model.wait()
        require(rows.width == model.p + 1 and rows.models == 1, "a response after the columns")
        require(rows.sparse is None and 0 < head <= longest <= INT_MAX, "dense rows and lengths")
        require(alike > 0, "some stretches of each length")
        self.window = 0 if model.windows is None else model.windows.length
        require(can_merge(model, longest) and self.window <= longest, "rows that can be merged")
        self.model, self.rows, self.faded = model, twin_of(rows), twin_of(rows)
        self.table = cut_series(rows, head, longest, alike, self.window)
        self.count = self.table.shape[0]
        self.parts = Triangles(self.count, model.p, 1, False)
        self.censuses = np.zeros((self.count, model.p + 2))
        self.reduced = np.zeros(self.count, np.uint8)
        if model.forget < 1:
            self.fades = model.forget ** np.arange(min(longest, rows.length()) + 1.0)
            self.faded.fades = values_of(self.fades)

    def reduce(self, Py_ssize_t first, Py_ssize_t last):
        """Check and reduce some of the stretches; false at a row that is not valid."""
        require(0 <= first <= last <= self.count, "stretches in range")
        cdef Reducer reducer = new_reducer(self.faded, self.parts, False)
        cdef Events events = new_events(self.rows, self.parts.p)
        cdef Buffer memory = new_buffer(2 * self.parts.ld())
        cdef Block block
        cdef Buffer _block_memory = new_block(&block, reducer.block.height, self.parts.ld(), 0)
        cdef Triangle part
        cdef Py_ssize_t i
        with nogil:
            for i in range(first, last):
                part = self.parts.at(i)
                reducer.segment = self.own_rows(i)
                if self.window:
                    reducer.segment = Segment(0, self.held_from(i, 0), self.table[i, <int>FIRST])
                if not (reducer.reduce(&part) and self.survey(i, &block, events, memory.values)):
                    break
                part.tally[<int>DROPPED] = 0
                self.reduced[i] = True
        return first == last or self.reduced[last - 1] != 0

    cdef inline Segment own_rows(self, Py_ssize_t i) noexcept nogil:
        return Segment(0, self.table[i, <int>FIRST], self.table[i, <int>LAST])

    cdef inline Py_ssize_t length(self, Py_ssize_t i) noexcept nogil:
        return self.table[i, <int>LAST] - self.table[i, <int>FIRST]

    cdef inline bint is_head(self, Py_ssize_t i) noexcept nogil:
        return self.table[i, <int>FIRST] == self.table[i, <int>SERIES_START]

    cdef inline Py_ssize_t held_from(self, Py_ssize_t i, Py_ssize_t step) noexcept nogil:
        """The oldest row in the window, before some step of stretch i."""
        return max(self.table[i, <int>FIRST] + step - self.window, self.table[i, <int>SERIES_START])

    cdef bint survey(
        self, Py_ssize_t i, Block* block, Events events, double* zeros
    ) noexcept nogil:
        """Take the census of a stretch; false at a row that is not valid."""
        cdef Segment rest = self.own_rows(i)
        cdef Py_ssize_t width = self.rows.width, live, j
        cdef double* census = &self.censuses[i, 0]
        cdef double* fractions = zeros + width
        cdef double* counts = block.spare + block.stride
        cdef bint is_plain = self.rows.is_plain(), plausible
        cdef double[TALLIES] ignored = [0, 0, 0]
        clear(zeros, 2 * width)
        while rest.start < rest.stop:
            # Without a window, the reduction has just brought this stretch into the cache.
            if self.window or rest.stop - rest.start <= block.height:
                self.rows.look_ahead(block, rest, self.own_rows(min(i + 1, self.count - 1)))
            self.rows.pack(block, rest, block.zeros, 1)
            plausible = True
            if is_plain:
                set_ones(block)
            else:
                self.rows.pack_factors(block, rest)
                if self.rows.drop_missing and not drop_missing_rows(block, 1 + width, ignored):
                    return False
                for j in range(block.count):
                    block.values[j] = block.spare[j] * counts[j]
                    plausible &= (block.spare[j] >= 0) & (0 <= counts[j]) & (counts[j] < 1e50)
            live = kernels.survey(
                block.values + block.stride, block.stride, block.count, width, block.values, zeros,
                fractions, block.ahead,
            )
            if live < 0 or not plausible:
                live = 0
                for j in range(block.count):
                    if not events.admits(events.at(rest.start + j)):
                        return False
                    live += block.values[j] > 0
            census[0] += live
            rest.start += block.count
        for j in range(width):
            census[1 + j] = 2 * zeros[j] + (fractions[j] > 0)
        return True

    cdef int check_ready(self, Learners stream) except -1:
        require(
            stream.p == self.parts.p and stream.forget == self.model.forget and can_merge(stream, 0)
            and self.window == (0 if stream.windows is None else stream.windows.length),
            "a stream like the model",
        )
        require(0 not in bytes(self.reduced), "stretches that have been reduced")
        return 0

    cdef void fold(self, Learners stream, Learner* learner, Py_ssize_t i) noexcept nogil:
        """Let a stream with no window learn stretch i."""
        cdef Triangle part = self.parts.at(i)
        if stream.forget < 1:
            stream.age(learner, self.faded.fades[self.length(i)])
        merge(&learner.data, &part, stream.scratch, NULL)
        learner.live += <Py_ssize_t>self.censuses[i, 0]
        learner.margin = 0
        if stream.removable:
            note_rows(&learner.data, &self.censuses[i, 0], learner.ledger)

    def merge_into(self, Learners streams not None):
        """Let stream i learn segment i."""
        cdef Py_ssize_t i
        with streams.alone():
            self.check_ready(streams)
            require(self.window == 0, "no window")
            if self.count:
                streams.learner(self.table[self.count - 1, <int>SERIES])
            with nogil:
                for i in range(self.count):
                    self.fold(streams, streams.learners + self.table[i, <int>SERIES], i)
