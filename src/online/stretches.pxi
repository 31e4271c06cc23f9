# Series cut into stretches, whose rows are reduced as a fit's are and then merged.
#
# That is all that a block of updates needs. It also gives the state at the start of each stretch,
# from which gang.pxi follows them side by side. A cut depends only on its distance from the start
# of its series, so no result depends on a later row, or on the number of threads.

cdef enum:  # the columns of a table of stretches
    MODEL
    SERIES
    SERIES_START
    FIRST
    LAST
    PART  # the index of its triangle, or -1 if it needs none
    STRETCH_COLUMNS


def can_merge(Learners stream not None, Py_ssize_t longest):
    """Return whether rows may be reduced ``longest`` at a time, and not learnt in turn."""
    return (
        not stream.timed and stream.errors is None and stream.walk is None
        and stream.forget ** longest > LEAST_SCALE
    )


cdef cnp.ndarray cut_series(
    Rows rows, Py_ssize_t head, Py_ssize_t shortest, Py_ssize_t longest, Py_ssize_t alike,
    Py_ssize_t window
):
    """Stretches that double from ``shortest`` rows to ``longest``, with ``alike`` of each length.

    They start after a ``head``, if that is not zero. One starts where a window fills.
    """
    cdef cnp.ndarray table = None
    cdef Py_ssize_t* stretch
    cdef Py_ssize_t segments = 1 if rows.bounds == NULL else rows.segments
    cdef Py_ssize_t count = 0, model, series, first, last, length
    cdef Segment whole
    for listing in (False, True):  # to count them, and to list them
        if listing:
            table, count = np.empty((count, STRETCH_COLUMNS), np.intp), 0
        for model in range(rows.models):
            for series in range(segments):
                whole = rows.segment(series)
                first, length = whole.start, shortest
                while first < whole.stop:
                    if first - whole.start >= 2.0 * alike * length:
                        length = min(2 * length, longest)
                    last = first + min(
                        head if head and first == whole.start else length, whole.stop - first
                    )
                    if first < whole.start + window < last and first >= whole.start + head:
                        last = whole.start + window
                    if listing:
                        stretch = <Py_ssize_t*>cnp.PyArray_GETPTR1(table, count)
                        stretch[<int>MODEL], stretch[<int>SERIES] = model, series
                        stretch[<int>SERIES_START] = whole.start
                        stretch[<int>FIRST], stretch[<int>LAST] = first, last
                    first, count = last, count + 1
    return table


@cython.final
@cython.no_gc
cdef class Stretches:
    """The segments of the rows [X, y], in each of their models, cut up for streams like ``model``.

    `reduce` gives each stretch the triangle of its rows, or of the window that ends with it. The
    last of a series gets one only if it is to be ``learnt``, since no other starts from it.
    """

    cdef readonly Py_ssize_t count
    cdef Learners model
    cdef Rows rows, faded
    cdef Py_ssize_t window
    cdef bint learnt
    cdef Py_ssize_t[:, ::1] table
    cdef Triangles parts
    cdef cnp.ndarray censuses  # of each part, with its rows of any weight in front
    cdef bytearray reduced
    cdef cnp.ndarray fades

    def __cinit__(
        self, Learners model not None, Rows rows not None, Py_ssize_t shortest, Py_ssize_t longest,
        Py_ssize_t alike=1, Py_ssize_t head=0, bint learnt=True
    ):
        model.wait()
        require(rows.width == model.p + 1 and rows.models > 0, "a response after the columns")
        require(rows.sparse is None and 0 < shortest <= longest <= INT_MAX, "dense rows, lengths")
        require(alike > 0 and 0 <= head <= longest, "some stretches of each length")
        self.window = 0 if model.windows is None else model.windows.length
        require(can_merge(model, longest) and self.window <= longest, "rows that can be merged")
        self.model, self.learnt = model, learnt and not self.window
        self.rows, self.faded = rows.twin(), rows.twin()
        self.table = cut_series(rows, head, shortest, longest, alike, self.window)
        self.count = self.table.shape[0]
        cdef Py_ssize_t parts = 0, i
        cdef bint has_part
        for i in range(self.count):
            has_part = self.learnt or i + 1 < self.count and not self.is_head(i + 1)
            self.table[i, <int>PART] = parts if has_part else -1
            parts += has_part
        self.parts = Triangles(parts, model.p, 1, False)
        self.censuses, self.reduced = new_matrix(parts, model.p + 2), bytearray(self.count)
        if model.forget < 1:
            self.fades = model.forget ** np.arange(min(longest, rows.length()) + 1.0)
            self.faded.fades = values_of(self.fades)

    def reduce(self, Py_ssize_t first, Py_ssize_t last):
        """Check and reduce some of the stretches; false at a row that is not valid."""
        require(0 <= first <= last <= self.count, "stretches in range")
        cdef Reducer reducer = new_reducer(self.faded, self.parts, False)
        cdef Events events = new_events(self.faded, self.parts.p)
        # The fades cover only one stretch, and a check needs none.
        cdef Events unfaded = events if self.fades is None else new_events(self.rows, self.parts.p)
        cdef char* reduced = self.reduced
        cdef Py_ssize_t i
        cdef bint valid = True
        with nogil:
            for i in range(first, last):
                if i + 1 < last and self.shares_check(i):
                    continue
                if self.has_part(i):
                    valid = self.reduce_one(i, reducer, events)
                else:
                    valid = self.survey(first, i, &reducer.block, unfaded, NULL) >= 0
                if not valid:
                    break
                while first <= i:
                    reduced[first] = True
                    first += 1
        return valid

    cdef inline Segment own_rows(self, Py_ssize_t i) noexcept nogil:
        return Segment(
            self.table[i, <int>MODEL], self.table[i, <int>FIRST], self.table[i, <int>LAST]
        )

    cdef inline Py_ssize_t length(self, Py_ssize_t i) noexcept nogil:
        return self.table[i, <int>LAST] - self.table[i, <int>FIRST]

    cdef inline bint is_head(self, Py_ssize_t i) noexcept nogil:
        return self.table[i, <int>FIRST] == self.table[i, <int>SERIES_START]

    cdef inline bint slides(self, Py_ssize_t i) noexcept nogil:
        """Whether a row leaves the window at each step of stretch i."""
        return 0 < self.window <= self.table[i, <int>FIRST] - self.table[i, <int>SERIES_START]

    cdef inline Py_ssize_t held_from(self, Py_ssize_t i, Py_ssize_t row) noexcept nogil:
        """The oldest row in the window, before some row of the series that stretch i is in."""
        return max(row - self.window, self.table[i, <int>SERIES_START])

    cdef inline bint has_part(self, Py_ssize_t i) noexcept nogil:
        return self.table[i, <int>PART] >= 0

    cdef inline bint shares_check(self, Py_ssize_t i) noexcept nogil:
        """Whether stretch i and the next, which may be very short, need only one check of both."""
        return (
            not (self.has_part(i) or self.has_part(i + 1))
            and self.table[i, <int>MODEL] == self.table[i + 1, <int>MODEL]
        )

    cdef inline Triangle part(self, Py_ssize_t i) noexcept nogil:
        return self.parts.at(self.table[i, <int>PART])

    cdef inline double* census(self, Py_ssize_t i) noexcept nogil:
        cdef double* censuses = <double*>cnp.PyArray_DATA(self.censuses)
        return censuses + self.table[i, <int>PART] * (self.parts.p + 2)

    cdef inline Py_ssize_t live_before(self, Py_ssize_t i) noexcept nogil:
        """The rows of any weight before a stretch that is no head, after `accumulate`."""
        return <Py_ssize_t>self.census(i - 1)[0]

    cdef bint reduce_one(self, Py_ssize_t i, Reducer reducer, Events events) noexcept nogil:
        cdef Triangle part = self.part(i)
        cdef double* census = self.census(i)
        cdef Py_ssize_t j
        cdef bint valid
        reducer.segment = self.own_rows(i)
        reset(&part)
        census[0] = self.survey(i, i, &reducer.block, events, NULL if self.window else &part)
        if census[0] < 0:
            return False
        for j in range(self.rows.width):
            census[1 + j] = 2 * events.zeros[j] + (events.fractions[j] > 0)
        if self.window:
            reducer.segment.start = self.held_from(i, reducer.segment.stop)
        valid = reducer.reduce(&part) if self.window else reducer.finish(&part)
        part.tally[<int>DROPPED] = 0
        return valid

    cdef Py_ssize_t survey(
        self, Py_ssize_t first, Py_ssize_t final, Block* block, Events events, const Triangle* sums
    ) noexcept nogil:
        """As `Events.survey`, for a run of one model's stretches; perhaps take their ``sums`` too.

        The census needs the rows as they are, so they are shifted only afterwards.
        """
        cdef Segment rest = self.own_rows(first)
        cdef Py_ssize_t total = 0, live
        cdef double[TALLIES] ignored = [0, 0, 0]
        cdef bint located = False
        rest.stop = self.own_rows(final).stop
        clear(events.zeros, self.rows.width)
        clear(events.fractions, self.rows.width)
        while rest.start < rest.stop:
            self.rows.look_ahead(block, rest, self.own_rows(min(final + 1, self.count - 1)))
            live = events.survey(block, rest, &ignored[0] if sums == NULL else sums.tally)
            if live < 0:
                return -1
            total += live
            rest.start += block.count
            if sums == NULL:
                continue
            if located:
                kernels.shift(block.values, block.stride, block.count, sums.width, sums.origin)
            else:
                located = locate(sums, block)
            kernels.gram(block.values, block.stride, block.count, 0, sums, Lookahead(NULL, NULL))
            mark_underflow(sums, block.values, block)
        return total

    cdef int check_ready(self, Learners stream) except -1:
        require(
            stream.p == self.parts.p and stream.forget == self.model.forget and can_merge(stream, 0)
            and self.window == (0 if stream.windows is None else stream.windows.length),
            "a stream like the model",
        )
        require(0 not in self.reduced, "stretches that have been reduced")
        return 0

    cdef void fold(self, Learners stream, Learner* learner, Py_ssize_t i) noexcept nogil:
        """Let a stream with no window learn stretch i."""
        cdef Triangle part = self.part(i)
        if stream.forget < 1:
            stream.age(learner, self.faded.fades[self.length(i)])
        merge(&learner.data, &part, stream.scratch, NULL)
        learner.live += <Py_ssize_t>self.census(i)[0]
        learner.margin = 0
        if stream.removable:
            note_rows(&learner.data, self.census(i), learner.ledger)

    cdef void accumulate(self, Py_ssize_t first) noexcept nogil:
        """Let the model learn the stretches from one on, and replace each part with its state."""
        cdef Learner* learner = self.model.learners
        cdef Triangle start
        cdef Py_ssize_t i
        for i in range(first, self.count):
            if not self.is_head(i):
                start = self.part(i - 1)
                assign(&start, &learner.data)
                self.census(i - 1)[0] = learner.live
            if self.has_part(i):
                if self.is_head(i):
                    self.model.restart(learner)
                self.fold(self.model, learner, i)

    def merge_into(self, Learners streams not None):
        """Let stream i learn segment i."""
        cdef Py_ssize_t i
        with streams.alone():
            self.check_ready(streams)
            require(self.learnt and self.rows.models == 1, "one model to learn, and no window")
            if self.count:
                streams.learner(self.table[self.count - 1, <int>SERIES])
            with nogil:
                for i in range(self.count):
                    self.fold(streams, streams.learners + self.table[i, <int>SERIES], i)
