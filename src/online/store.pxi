# The memory of some streams, and the lock on it.

cdef Py_ssize_t forks = 0  # how many forks lie between the first process and this one


def _count_fork():
    global forks
    forks += 1


after_fork(_count_fork)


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


@cython.internal
cdef class StreamStore:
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
        self.fades = self.follows and {0, INFINITY}.issuperset(prior.weights.tolist())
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

    cdef inline void show_noise(self, Learner* learner) noexcept nogil:
        if self.own_noise:
            show_noise(learner.ledger, &learner.data)
            show_noise(learner.ledger, &learner.post)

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

    cdef Learners blank_twin(self):
        """A stream like these that holds nothing, for those with no clock, walk or noise model."""
        cdef Learners twin = Learners.__new__(Learners)
        data, ledgers, rings = new_state(1, self.p, None)
        if self.windows is not None:  # most twins use little of it, and none is saved
            rings = np.empty((1, self.windows.length, self.windows.width))
        twin._start((data, ledgers, rings), self.prior, self.forget, None, None, None)
        return twin

    cdef tuple back_up(self, streams):
        """What `restore` needs to put some streams back as they are now."""
        cdef Py_ssize_t step = self.data.step, ledger = ledger_length(self.p + 2), ring = 0, i
        if self.windows is not None:
            ring = self.windows.length * self.windows.width
        cdef Buffer memory = new_buffer(len(streams) * (1 + step + ledger + ring))
        cdef double* kept = memory.values
        cdef Learner* learner
        for i in streams:
            learner = self.learner(i)
            kept[0] = learner.live
            copy(kept + 1, learner.data.upper, step)
            copy(kept + 1 + step, <double*>learner.ledger, ledger)
            if ring:
                copy(kept + 1 + step + ledger, self.windows.slot(i, 0), ring)
            kept += 1 + step + ledger + ring
        return streams, memory, ring, self._time_kind

    cdef int restore(self, tuple backup) except -1:
        cdef Py_ssize_t step = self.data.step, ledger = ledger_length(self.p + 2), ring, i
        cdef Buffer memory
        streams, memory, ring, self._time_kind = backup
        cdef const double* kept = memory.values
        cdef Learner* learner
        for i in streams:
            learner = self.learner(i)
            learner.live, learner.margin = <Py_ssize_t>kept[0], 0
            copy(learner.data.upper, kept + 1, step)
            copy(<double*>learner.ledger, kept + 1 + step, ledger)
            if ring:
                copy(self.windows.slot(i, 0), kept + 1 + step + ledger, ring)
            kept += 1 + step + ledger + ring
        return 0


@cython.final
@cython.internal
cdef class Alone:
    cdef StreamStore owner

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
