# Streams that can take rows back. A refusal changes nothing.

cdef class Unlearners(Learners):
    """The `remove` of a stream and of a bank."""

    cdef Buffer trial  # room for a copy of a stream: two triangles and a ledger

    cdef int prepare_trial(self) except -1:
        self.wait()
        if self.trial is None:
            self.trial = new_buffer(2 * self.data.step + ledger_length(self.p + 2))
        return 0

    cdef bint unlearn_one(self, Py_ssize_t i, x, y, weight, count) except -1:
        """Remove what is plainly one row from stream i; false if Python must take over."""
        cdef Event event
        self.prepare_trial()
        self.wait()
        if not (0 <= i < self._count and self.take_event(x, y, weight, count, &event)):
            return False
        cdef Learner* learner = self.unlearner(i)
        cdef Triangle trial = triangle_at(self.trial.values, self.p + 1, self.p + 2)
        cdef double* support = self.trial.values + self.data.step
        cdef Ledger* ledger = <Ledger*>(support + self.data.step)
        cdef Py_ssize_t entries = ledger_length(trial.width)
        assign(&trial, &learner.data)
        copy(<double*>ledger, <double*>learner.ledger, entries)
        self.find_support(support)
        if not withdraw(&trial, &event, ledger, support, self.scratch):
            return False
        assign(&learner.data, &trial)
        copy(<double*>learner.ledger, <double*>ledger, entries)
        if learner.post.upper == learner.data.upper:
            learner.margin = 0
        elif event.weight * event.count > 0:
            self.unlearn_in_cache(learner, &event)
        return True

    def _unlearn_rows(self, Rows rows not None, const Py_ssize_t[::1] streams not None):
        """Remove each row from its stream and return -1, or none and the first that could not be.

        Returns None if a row is not valid.
        """
        cdef Events events = new_events(rows, self.p)
        cdef Py_ssize_t refused = 0
        require(streams.shape[0] == rows.length(), "a stream for each row")
        self.prepare_trial()
        distinct = np.unique(streams)
        with self.alone():
            for i in distinct:
                self.unlearner(i)
            if not events.all_valid():
                return None
            backup = self.back_up(distinct)
            try:
                refused = self.withdraw_each(events, streams)
            finally:
                if refused >= 0:
                    self.restore(backup)
        return refused

    cdef Py_ssize_t withdraw_each(self, Events events, const Py_ssize_t[::1] streams) except -2:
        """Remove rows in place; return -1, or the index of the row that stopped it."""
        cdef double* support = self.trial.values
        cdef Learner* learner
        cdef Py_ssize_t i
        self.find_support(support)
        for i in range(streams.shape[0]):
            learner = self.learner(streams[i])
            learner.margin = 0
            if not withdraw(&learner.data, events.at(i), learner.ledger, support, self.scratch):
                return i
            PyErr_CheckSignals()
        return -1

    cdef Learner* unlearner(self, Py_ssize_t i) except NULL:
        """Stream i, if rows can be taken from it."""
        cdef Learner* learner = self.learner(i)
        if not self.removable or learner.ledger.scale < 1:
            raise ValueError(
                "remove cannot be used with a window or after forgetting, nor with HeavyTailed, "
                "a half-life or drift, since the weight that a row still has is not known"
            )
        return learner

    cdef void unlearn_in_cache(self, Learner* learner, const Event* event) noexcept:
        """The cache follows a removal only if that leaves most of it standing."""
        cdef double* residual = learner.post.pivots + self.p + 1
        cdef double before = residual[0], ratio = 0
        cdef Py_ssize_t j
        if self.follows and learner.margin > 1 and learner.data.pivots[0] > 0:
            ratio = rotate_event(&learner.post, event, -1, self.scratch)
        learner.margin = learner.margin * ratio if ratio > 0.5 and 2 * residual[0] >= before else 0
        for j in range(learner.post.size):
            if learner.post.pivots[j] == 0:
                learner.margin = 0

    cdef void find_support(self, double* support) noexcept:
        """The least that the prior adds to each pivot."""
        clear(support, self.p + 2)
        if self.follows and self.prior.direction == NULL:
            copy(support + 1, self.prior.weight + 1, self.p)
        if self.prior is not None:
            support[self.p + 1] = self.prior.s + self.prior.noise_var
