# How rows reach a stream.

cdef object RAISE = "raise", DROP = "drop"  # interned, as the literals of callers are


cdef class Learners(StreamAgeing):
    """Streams that take one row from Python's objects, or a block of rows."""

    cdef inline int take_row(self, x) noexcept:
        """Copy ``x`` to ``self.x`` if it is plainly one row.

        Returns 1 for a bare row, 2 for a block of one row, and otherwise 0.
        """
        cdef int axes = row_axes(x, self.p)
        cdef PyObject* value
        cdef Py_ssize_t j
        if self.keys is None:
            return 0
        if axes:
            read_row(x, self.x)
        elif type(x) is list and len(<list>x) == self.p:
            for j in range(self.p):
                if not take_number((<list>x)[j], self.x + j):
                    return 0
            axes = 1
        elif type(x) is dict:
            for j in range(self.p):
                value = PyDict_GetItem(x, self.keys[j])
                if value == NULL or not take_number(<object>value, self.x + j):
                    return 0
            return 1
        else:
            return self.p == 1 and take_number(x, self.x)
        return 2 if self.p == 1 else axes  # with one column, a vector is rows

    cdef inline bint take_event(self, x, y, weight, count, Event* event) noexcept:
        """Read the arguments of an update, if they are plainly one valid row."""
        event.x, event.elapsed = self.x, 1
        return (
            self.take_row(x) and take_number(y, &event.y)
            and take_factor(weight, self.reads_weights, &event.weight)
            and take_factor(count, self.reads_counts, &event.count) and is_valid(event, self.p)
        )

    cdef inline TimeKind take_time(self, time, Instant* instant) except *:
        """Read one time and return its kind, or ANY. Python code may run, so `wait` afterwards."""
        cdef TimeKind kind = take_instant(time, instant)
        if kind == TimeKind.ANY and (read := self._read_instant(time)) is not None:
            instant.whole, instant.part, kind = read
        return kind

    cdef inline bint learn_one(
        self, Py_ssize_t i, x, y, weight, count, time, missing
    ) except -1:
        """Let stream i learn the arguments of an update, if they are plainly one valid row."""
        cdef Event event
        cdef TimeKind kind = TimeKind.ANY if time is None else self.take_time(time, &event.time)
        self.wait()
        if not (
            0 <= i < self._count and (missing is RAISE or missing is DROP)
            and self.take_event(x, y, weight, count, &event)
        ):
            return False
        if self.timed or time is not None:
            if not self.is_next(self.learners + i, event.time, kind) or self.is_full(
                self.learners + i
            ):
                return False
        self.arrive(self.learners + i, &event)
        self.learn(self.learners + i, &event)
        return True

    def _learn_rows(
        self, Rows rows not None, const Py_ssize_t[::1] streams=None, Times times=None
    ):
        """Learn the rows [X, y] in order, or none if one is not valid; return which."""
        cdef Events events = new_events(rows, self.p, times)
        cdef Py_ssize_t first = 0, i
        cdef Py_ssize_t[::1] surplus = None
        cdef Learner* learner
        cdef Event* event
        cdef bint routed = streams is not None, valid, grows = False
        cdef Watch watch = new_watch(self.p)
        with self.alone():
            if routed:
                require(streams.shape[0] == rows.length(), "a stream for each row")
                for i in range(streams.shape[0]):
                    grows |= self.is_full(self.learner(streams[i]), rows.length())
            else:
                grows = self.is_full(self.learner(0), rows.length())
            self.check_times(times, &streams[0] if routed and rows.length() else NULL)
            # Rows that would pass right through a window leave no trace, so they are only checked.
            if self.windows is not None and not self.timed and self.errors is None:
                if not routed:
                    first = max(rows.length() - self.windows.length, 0)
                elif rows.length() > max(self.windows.length, self._count):
                    surplus = np.bincount(streams) - self.windows.length
            backup = None
            if grows or rows.length() * (self.p + 16.0) ** 2 > BRIEF_WORK:
                backup = self.back_up(np.flatnonzero(np.bincount(streams)) if routed else [0])
            try:
                with nogil:
                    valid = events.all_valid()
                    if valid:
                        self.settle_kind(times)
                        for i in range(first, rows.length()):
                            if surplus is not None and surplus[streams[i]] > 0:
                                surplus[streams[i]] -= 1
                                continue
                            learner = self.learners + (streams[i] if routed else 0)
                            event = events.at(i)
                            if rows.drop_missing:
                                events.admits(event)
                            self.arrive(learner, event)
                            self.learn(learner, event)
                            if backup is not None:
                                heed_signals(&watch)
            except BaseException:
                self.restore(backup)
                raise
        return valid
