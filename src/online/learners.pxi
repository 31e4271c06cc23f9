# Triangles that learn a row at a time.
#
# The data's triangle is the truth. The posterior's is a cache, updated beside it for as long as
# reads keep using it.

cdef Py_ssize_t forks = 0  # how many forks lie between the first process and this one


def _count_fork():
    global forks
    forks += 1


os.register_at_fork(after_in_child=_count_fork)


cdef object RAISE = "raise", DROP = "drop"  # interned, as the literals of callers are


cdef struct Learner:  # one stream
    Triangle data, post
    Ledger* ledger
    Py_ssize_t index
    Py_ssize_t live  # rows held that have weight; only `rolling` relies on it
    Py_ssize_t unread  # updates since the cache was last read
    # The factor by which the cached posterior passed its test of rank, less what later updates may
    # have used up. The cache is stale unless this is over 1.
    double margin


def new_state(Py_ssize_t count, Py_ssize_t p, window, Triangles rows=None, bint timed=False):
    """Return the (data, ledgers, rings) of streams that hold nothing, or a copy of ``rows``.

    A ``timed`` window is one of time, which starts with room for ``window`` rows.
    """
    cdef Triangles data = Triangles(count, p, 1) if rows is None else rows.take(slice(None))
    require(data.count == count and data.p == p, "a triangle for each stream")
    rings = None if window is None else np.zeros((count, window, p + 3 + 2 * timed))
    return data, new_ledgers(data), rings


cdef class Learners:
    """Streams of one shape and prior, in one block of memory.

    Calls for one row hold the GIL throughout, and run no Python code once they have waited.
    Any other call sets ``busy`` under ``lock``, and others wait for it.
    """

    cdef PriorRows prior  # None where Python must condition on each read
    cdef Triangles data, cache
    cdef Windows windows
    cdef cnp.ndarray ledgers, learner_memory
    cdef Learner* learners
    cdef readonly Py_ssize_t _count
    cdef Py_ssize_t p
    cdef double forget
    cdef Clock clock
    cdef bint timed
    cdef readonly TimeKind _time_kind  # what the times so far, or the durations, have settled
    cdef Errors errors  # None for Gaussian noise that shares the coefficients' memory
    cdef RandomWalk walk  # None unless the coefficients drift
    cdef bint own_noise
    cdef tuple keys  # the names of the columns, or None if only Python may read a row
    cdef public bint reads_weights, reads_counts  # whether those come from a column of x
    cdef object normal, student_t
    cdef Buffer memory
    cdef double* x  # the row in hand
    cdef double* scratch
    cdef bint follows  # whether an update of the data is the same update of the posterior
    cdef bint fades  # likewise for forgetting, so the prior's weights must be zero or infinite
    cdef bint removable  # whether `remove` may be called, and so needs its ledger kept
    cdef bint busy
    cdef object lock
    cdef Py_ssize_t forks  # as of the last use of the lock

    def _start(
        self, state, PriorRows prior, double forget, tuple keys, normal, student_t, sources=(),
        Clock clock=None, double tails=INFINITY, RandomWalk walk=None
    ):
        """Take over ``state``, which is as `new_state` makes it."""
        require(self.data is None, "a new stream")
        cdef Triangles data
        data, ledgers, rings = state
        require(data is not None, "triangles")
        require(prior is None or prior.size == 1 + data.p, "a prior for each coefficient")
        require(keys is None or len(keys) == data.p, "a name for each column")
        require(walk is None or walk.start.p == data.p and rings is None, "a walk, and no window")
        self.walk = walk
        self.p, self.prior, self.forget, self.keys = data.p, prior, forget, keys
        self.clock = Clock() if clock is None else clock
        self.timed, self._time_kind = self.clock.timed, self.clock.kind
        self.own_noise = prior is not None and prior.own_noise
        self.errors = None
        if self.own_noise or tails < INFINITY:
            self.errors = new_errors(prior, tails, data)
        self.removable = (
            forget == 1 and rings is None and isinstance(self, Unlearners)
            and self.errors is None and self.clock.half_life == INFINITY and walk is None
        )
        self.reads_weights, self.reads_counts = "weights" in sources, "counts" in sources
        self.normal, self.student_t = normal, student_t
        self.follows = prior is not None and not (prior.standardize or prior.zellner)
        self.fades = self.follows and np.isin(prior.weights, [0, np.inf]).all()
        self.memory = new_buffer((1 + max(<int>REMOVAL_ROWS, <int>PINNING_ROWS)) * data.ld())
        self.x = self.memory.values
        self.scratch = self.x + data.ld()
        self.lock, self.forks = RLock(), forks
        self.adopt(data, ledgers, rings, data.count)
        cdef Py_ssize_t i
        for i in range(data.count if self.removable else 0):  # older files' banks kept no count
            note_uncounted(&self.learners[i].data, self.learners[i].ledger)

    cdef int adopt(
        self, Triangles data, cnp.ndarray ledgers, cnp.ndarray rings, Py_ssize_t count
    ) except -1:
        """Hold these streams, of which the first ``count`` are in use."""
        cdef Py_ssize_t i
        require(data.k == 1 and are_ledgers_of(ledgers, data), "a ledger for each stream")
        cdef Windows windows = None if rings is None else new_windows(rings, data, self.timed)
        if windows is not None and self.timed:
            require((ledgers[:, 0] <= windows.length).all(), "a window with room for its rows")
        cdef bint separate = self.prior is not None and self.prior.changes_triangle()
        cdef Triangles cache = Triangles(data.count, data.p, 1) if separate else data
        self.learner_memory = new_vector(data.count * sizeof(Learner), cnp.NPY_UINT8)
        self.learners = <Learner*>cnp.PyArray_DATA(self.learner_memory)
        for i in range(data.count):
            self.learners[i] = Learner(data.at(i), cache.at(i), ledger_at(ledgers, i), i, 0, 0, 0)
            self.show_noise(self.learners + i)
        self.cache, self.ledgers, self.windows, self._count = cache, ledgers, windows, count
        self.data = data
        return 0

    cdef inline int wait(self) except -1:
        require(self.data is not None, "a stream that has been initialised")
        if self.busy:
            with self.alone():
                pass
        return 0

    cdef inline Alone alone(self):
        """A context in which no other call runs, even if the GIL is let go."""
        require(self.data is not None, "a stream that has been initialised")
        cdef Alone context = Alone.__new__(Alone)
        context.owner = self
        return context

    cdef inline Learner* learner(self, Py_ssize_t i) except NULL:
        require(0 <= i < self._count, "a stream's index")
        return self.learners + i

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

    cdef inline void learn(self, Learner* learner, const Event* event) noexcept nogil:
        if self.errors is None:
            self.absorb(learner, event)
        else:
            self.score_and_absorb(learner, event[0])

    cdef void score_and_absorb(self, Learner* learner, Event event) noexcept nogil:
        cdef const Triangle* post = &learner.post if self.refresh(learner) else NULL
        if self.own_noise and not self.timed:
            fade_noise(learner.ledger, left_after(1, self.clock.noise_half_life))
        if event.weight * event.count > 0:
            self.errors.score(&learner.data, post, learner.ledger, &event, self.scratch)
        self.errors.last_weight = event.weight
        self.absorb(learner, &event)
        self.show_noise(learner)

    cdef inline void show_noise(self, Learner* learner) noexcept nogil:
        if self.own_noise:
            show_noise(learner.ledger, &learner.data)
            show_noise(learner.ledger, &learner.post)

    cdef inline void absorb(self, Learner* learner, const Event* event) noexcept nogil:
        if self.forget < 1:
            self.age(learner, self.forget)
        if event.weight * event.count > 0:
            mark_tiny_values(&learner.data, event)
            self.mirror(learner, event, 1, rotate_event(&learner.data, event, 1, self.scratch))
            if self.removable:
                note_row(&learner.data, event, learner.ledger)
        if self.windows is not None:
            self.slide(learner, event)

    cdef inline void mirror(
        self, Learner* learner, const Event* event, double sign, double ratio
    ) noexcept nogil:
        """Follow a change of the data, whose determinant moved by ``ratio``, in the cache."""
        learner.live += <Py_ssize_t>sign
        learner.unread += 1
        if learner.post.upper == learner.data.upper:
            learner.margin *= ratio
        # Conditioning afresh costs about as much as p updates.
        elif self.follows and learner.margin > 1 and learner.unread <= self.p + 2:
            learner.margin *= rotate_event(&learner.post, event, sign, self.scratch)
        else:
            learner.margin = 0

    cdef inline void age(self, Learner* learner, double factor) noexcept nogil:
        cdef bint intact = fade(&learner.data, factor)
        if not (intact and self.fades):
            learner.margin = 0
        elif learner.post.upper != learner.data.upper and learner.margin > 1:
            learner.margin *= fade(&learner.post, factor)
        if self.windows is None:
            learner.ledger.scale = min(learner.ledger.scale, FORGOTTEN)
            return
        learner.ledger.scale *= factor
        if learner.ledger.scale < LEAST_SCALE:
            self.rebuild(learner)

    cdef inline void slide(self, Learner* learner, const Event* event) noexcept nogil:
        """Put a row that was just learnt in the window, and unlearn the one that it displaces."""
        cdef Ledger* ledger = learner.ledger
        cdef Py_ssize_t seen = <Py_ssize_t>ledger.seen
        cdef double* slot = self.windows.slot(learner.index, seen)
        cdef bint sound = self.timed or (seen + 1) % self.windows.length != 0
        if self.timed:
            self.windows.time_of(learner.index, seen)[0] = event.time
        elif seen >= self.windows.length:
            sound = self.let_go(learner, slot, sound)
        self.windows.hold(slot, event, ledger.scale)
        ledger.seen = seen + 1
        if not sound:
            self.rebuild(learner)

    cdef inline bint let_go(self, Learner* learner, const double* slot, bint sound) noexcept nogil:
        """Unlearn a window's row, if the triangle is still ``sound``; return whether it then is."""
        cdef Event oldest = self.windows.held(slot, learner.ledger.scale)
        cdef double ratio
        if sound and oldest.weight * oldest.count > 0:
            note_peaks(&learner.data, learner.ledger)
            ratio = rotate_event(&learner.data, &oldest, -1, self.scratch)
            sound = ratio * MOST_FALL > 1 and not has_fallen(&learner.data, learner.ledger)
            learner.data.pivots[self.p + 1] = max(learner.data.pivots[self.p + 1], 0)
            self.mirror(learner, &oldest, -1, ratio)
            learner.post.pivots[self.p + 1] = max(learner.post.pivots[self.p + 1], 0)
        elif oldest.weight > 0:
            learner.live -= 1
        return sound

    cdef inline void rebuild(self, Learner* learner) noexcept nogil:
        self.windows.rebuild(learner.index, &learner.data, learner.ledger, self.scratch)
        learner.margin = 0
        self.show_noise(learner)

    cdef inline void restart(self, Learner* learner) noexcept nogil:
        reset(&learner.data)
        reset_ledger(&learner.data, learner.ledger)
        if self.walk is not None:
            self.walk.begin(&learner.data)
        learner.live = learner.unread = 0
        learner.margin = 0

    cdef inline bint refresh(self, Learner* learner) noexcept nogil:
        """Bring the posterior's triangle up to date; false if Python must take over."""
        learner.unread = 0
        if learner.margin > 1 and not 0 < learner.data.pivots[self.p + 1] < LEAST_SQUARES:
            return self.prior.has_df(&learner.post)
        if self.prior is not None and Status.OK == self.prior.condition(
            &learner.data, &learner.post, self.scratch, &learner.margin
        ):
            return True
        learner.margin = 0
        return False

    cdef inline bint is_past_its_start(self, const Learner* learner) noexcept nogil:
        """Whether a stream has more rows than coefficients, and has begun to let rows go."""
        cdef double count = learner.data.tally[<int>COUNT]
        if count <= self.p + 1:
            return False
        if self.windows is not None and (
            learner.ledger.has_shed != 0 if self.timed
            else learner.ledger.seen >= self.windows.length
        ):
            return True
        if self.clock.half_life < INFINITY:
            return 1.4 * count < learner.live
        if self.forget < 1:
            return 2 * max(count, learner.live) * (1 - self.forget) > 1
        return learner.ledger.scale < 1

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

    cdef inline bint is_next(self, Learner* learner, Instant time, TimeKind kind) noexcept:
        """Whether a stream can plainly move on to a time."""
        return (
            self.timed and kind == self._time_kind and kind != TimeKind.ANY
            and self.elapsed_by(learner, time) >= 0
        )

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

    def _inherit_noise(self, streams):
        """Let streams that were given a fit's rows start from its σ², whatever their noise."""
        with self.alone():
            for i in streams:
                self.inherit_noise(self.learner(i))

    cdef inline void inherit_noise(self, Learner* learner) noexcept:
        if self.errors is not None:
            self.errors.inherit(&learner.data, learner.ledger, self.scratch)
            learner.margin = 0
            self.show_noise(learner)

    def _counts(self):
        """Return the rows counted in each stream."""
        with self.alone():
            return self.data.tally[:self._count, <int>COUNT].copy()

    def _data(self, first=0, last=None):
        """Return a copy of some streams' data."""
        with self.alone():
            return self.data.take(slice(first, self._count if last is None else last))

    def _copy_state(self, streams=None):
        """Return a copy of all that `_start` needs, perhaps for the streams at some indices."""
        with self.alone():
            used = slice(self._count) if streams is None else streams
            rings = None if self.windows is None else self.windows.rings[used].copy()
            return self.data.take(used), self.ledgers[used].copy(), rings

    def _conditioned(self):
        """Return a copy of the data and the cached posteriors, or None unless all have one."""
        cdef Conditioned posteriors
        cdef Triangle post
        cdef Py_ssize_t i
        with self.alone():
            for i in range(self._count):
                if not self.refresh(self.learners + i):
                    return None
            if self.prior is None:
                return None
            posteriors = Conditioned(self.prior, self.data.take(slice(self._count)))
            for i in range(self._count):
                post = posteriors.triangles.at(i)
                assign(&post, &self.learners[i].post)
                posteriors.statuses[i] = Status.OK
                posteriors.record(i, self.scratch)
            return posteriors

    def _learn_rows(
        self, Rows rows not None, const Py_ssize_t[::1] streams=None, Times times=None
    ):
        """Learn the rows [X, y] in order, or none if one is not valid; return which."""
        cdef Events events = new_events(rows, self.p, times)
        cdef Py_ssize_t i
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
            backup = None
            if grows or rows.length() * (self.p + 16.0) ** 2 > BRIEF_WORK:
                backup = self.back_up(np.flatnonzero(np.bincount(streams)) if routed else [0])
            try:
                with nogil:
                    valid = events.all_valid()
                    if valid:
                        self.settle_kind(times)
                        for i in range(rows.length()):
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

    cdef inline void settle_kind(self, Times times) noexcept nogil:
        if times is not None and times.n > 0:
            self._time_kind = times.kind

    cdef tuple back_up(self, streams):
        """What `restore` needs to put some streams back as they are now."""
        rings = None if self.windows is None else self.windows.rings[streams]
        live = [self.learner(i).live for i in streams]
        data = self.data.records()[streams]
        return streams, live, data, self.ledgers[streams], rings, self._time_kind

    cdef int restore(self, tuple backup) except -1:
        streams, live, data, ledgers, rings, self._time_kind = backup
        self.data.records()[streams], self.ledgers[streams] = data, ledgers
        if rings is not None:
            self.windows.rings[streams, :rings.shape[1]] = rings
        for i, rows in zip(streams, live):
            self.learner(i).live, self.learner(i).margin = rows, 0
        return 0

    def _decay(self, double factor, streams=None):
        """Multiply the counts in some streams, or in all, by ``factor``."""
        cdef Py_ssize_t i
        if self.walk is not None:
            raise ValueError("decay cannot be used with drift; give the rows times for a gap")
        with self.alone():
            if streams is None:
                streams = range(self._count)
            if factor < 1:
                for i in streams:
                    self.age(self.learner(i), factor)
                    fade_noise(self.learner(i).ledger, factor)
                    self.show_noise(self.learner(i))


@cython.final
@cython.internal
cdef class Alone:
    cdef Learners owner

    def __enter__(self):
        if self.owner.forks != forks:  # a thread that held the lock did not come along
            self.owner.forks = forks
            self.owner.lock._at_fork_reinit()
        self.owner.lock.acquire()
        if self.owner.busy:  # and waiting would never end
            self.owner.lock.release()
            raise RuntimeError(
                "the stream is in the middle of a call, which this one interrupted or which "
                "another thread was making when the process forked"
            )
        self.owner.busy = True

    def __exit__(self, *_):
        self.owner.busy = False
        self.owner.lock.release()
