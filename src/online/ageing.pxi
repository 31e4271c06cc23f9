# What happens to a stream between its rows.

@cython.internal
cdef class StreamAgeing(StreamUpdates):
    """The passing of time: half-lives, drift and windows of time."""

    cdef inline int arrive(self, Learner* learner, Event* event) except -1 nogil:
        """Bring a stream to a row's time, which comes before forecasting or learning it."""
        if self.timed:
            event.elapsed = self.advance(learner, event.time)
            if self.is_full(learner):
                with gil:
                    self.lengthen_windows()
        elif self.walk is not None:
            self.wander(learner, self.steps_ahead(learner))
            learner.ledger.has_time = True
        return 0

    cdef inline double steps_ahead(self, const Learner* learner) noexcept nogil:
        """The step of the walk that comes before the next row, where there are no times."""
        return self.walk is not None and not self.timed and (
            learner.ledger.has_time != 0 or learner.data.tally[<int>COUNT] > 0
        )

    cdef inline void wander(self, Learner* learner, double elapsed) noexcept nogil:
        self.walk.step(&learner.data, elapsed, self.scratch)
        if learner.post.upper != learner.data.upper and learner.margin > 1:
            self.walk.step(&learner.post, elapsed, self.scratch)

    cdef inline double advance(self, Learner* learner, Instant time) noexcept nogil:
        """Move a stream on to a time, and return how much has passed: none, before a first row."""
        cdef double elapsed = self.elapsed_by(learner, time)
        learner.ledger.has_time, learner.ledger.time = True, time
        if elapsed > 0:
            self.elapse(learner, elapsed)
            if self.windows is not None and not self.shed(learner):
                self.rebuild(learner)
        return elapsed

    cdef inline double elapsed_by(self, const Learner* learner, Instant time) noexcept nogil:
        if not learner.ledger.has_time:
            return 0
        return time_between(learner.ledger.time, time, self._time_kind)

    cdef inline void elapse(self, Learner* learner, double elapsed) noexcept nogil:
        """Let the half-lives and the drift act."""
        cdef double factor = left_after(elapsed, self.clock.half_life)
        if factor < 1:
            self.age(learner, factor)
        if self.walk is not None:
            self.wander(learner, elapsed)
        if self.own_noise:
            fade_noise(learner.ledger, left_after(elapsed, self.clock.noise_half_life))
            self.show_noise(learner)

    cdef inline bint shed(self, Learner* learner) noexcept nogil:
        """Unlearn the rows that have left a window of time; false if it must now be rebuilt."""
        cdef Ledger* ledger = learner.ledger
        cdef Py_ssize_t i, first = self.windows.first_within(
            learner.index, ledger, earlier_by(ledger.time, self.clock.span), self._time_kind
        )
        cdef bint sound = first == ledger.gone or 2 * first < ledger.seen
        for i in range(<Py_ssize_t>ledger.gone, first):
            sound = self.let_go(learner, self.windows.slot(learner.index, i), sound)
            ledger.has_shed = True
        ledger.gone = first
        return sound

    cdef inline bint is_full(self, const Learner* learner, Py_ssize_t rows=1) noexcept nogil:
        """Whether a window of time may have no room for more rows."""
        return (
            self.timed and self.windows is not None
            and learner.ledger.seen + rows > self.windows.length
        )

    cdef int lengthen_windows(self) except -1:
        cdef Windows old = self.windows
        rings = np.zeros((self.data.count, 2 * old.length, old.width))
        rings[:, :old.length] = old.rings
        self.windows = new_windows(rings, self.data, True)
        return 0

    cdef inline bint is_next(self, Learner* learner, Instant time, TimeKind kind) noexcept:
        """Whether a stream can plainly move on to a time."""
        return (
            self.timed and kind == self._time_kind and kind != TimeKind.ANY
            and self.elapsed_by(learner, time) >= 0
        )

    cdef int check_times(self, Times times, const Py_ssize_t* streams) except -1:
        """Raise unless some rows' times follow those of their streams, which default to 0."""
        require(self.timed == (times is not None), "times for a timed stream alone")
        if times is None or times.n == 0:
            return 0
        self.check_kind(times.kind)
        cdef Py_ssize_t row, i
        cdef Py_ssize_t[::1] last = np.zeros(1 if streams == NULL else self._count, np.intp)
        cdef double gap
        for row in range(times.n):
            i = 0 if streams == NULL else streams[row]
            if last[i]:
                gap = ticks_between(times.instants[last[i] - 1], times.instants[row], times.kind)
            else:
                gap = self.elapsed_by(self.learner(i), times.instants[row])
            if gap < 0:
                raise ValueError(
                    f"time goes backwards at row {row}, which is earlier than the last row of its "
                    "stream; sort the rows by time"
                )
            last[i] = row + 1
        return 0

    cdef int check_kind(self, TimeKind kind) except -1:
        if not can_follow(self._time_kind, kind):
            self._refuse_kind(kind)
        return 0

    def _advance(self, Times times not None, streams=None):
        """Move some streams, or all, on to the first of ``times``, without a row."""
        cdef Py_ssize_t i
        require(self.timed and times.n > 0, "a timed stream and a time")
        with self.alone():
            self.check_kind(times.kind)
            streams = range(self._count) if streams is None else list(streams)
            for i in streams:
                if self.elapsed_by(self.learner(i), times.instants[0]) < 0:
                    raise ValueError(
                        "time is earlier than the last row of "
                        f"{'the stream' if self._count == 1 else f'stream {i}'}, which cannot go "
                        "backwards"
                    )
            for i in streams:
                if self.learner(i).ledger.has_time:
                    self.advance(self.learner(i), times.instants[0])

    def _take_step(self):
        """Take the step of the walk that comes before each stream's next row, and end the walk."""
        cdef Py_ssize_t i
        with self.alone():
            if self.walk is not None:
                for i in range(self._count):
                    self.wander(self.learners + i, self.steps_ahead(self.learners + i))
            self.walk = None

    cdef inline void settle_kind(self, Times times) noexcept nogil:
        if times is not None and times.n > 0:
            self._time_kind = times.kind
