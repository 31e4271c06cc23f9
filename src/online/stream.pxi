# The calls of one stream.

cdef class StreamCore(Learners):
    """The calls of `blm.Stream` that take one row. Anything else goes on to that class."""

    # What `remove` works on, so that a refusal changes nothing: a triangle, a ledger, the support.
    # `predict` ages its copy there too: two triangles and a ledger.
    cdef Buffer trial

    def update(self, x, y=None, weight=None, count=None, *, time=None, missing="raise"):
        """Learn one row, or a block of rows in order, in O(p²) a row.

        Parameters
        ----------
        x : array-like of shape (p,) or (m, p), or mapping from column name to value
        y : float or array-like of shape (m,)
            Left out if the stream has a formula, which then reads it from ``x``.
        weight, count : float or array-like of shape (m,)
            A precision and a frequency, as in `blm.fit`. A row where either is zero teaches
            nothing, but still ages the others and moves the window. The default is 1, or the
            column that they came from in the fit that the stream carries on from.
        time : date, number or array-like of shape (m,), or the name of a column
            For a timed stream. It must not be earlier than the last row's.
        missing : {"raise", "drop"}
            A dropped row is like one of weight zero.
        """
        if not self.learn_one(0, x, y, weight, count, time, missing):
            self._update_rows(x, y, weight, count, time, missing)

    def predict(self, x, bint noise=True, weights=None, *, time=None):
        """Return the distribution of the response at ``x``, as `Posterior.predict` does.

        Where the posterior is improper, the rows that the data determine are still predicted.
        With ``time``, a copy of the stream is aged to that time, and the stream stays as it is.
        """
        cdef Instant instant
        cdef TimeKind kind = TimeKind.ANY
        if time is not None:
            kind = self.take_time(time, &instant)
            self.prepare_trial()
        self.wait()
        cdef Learner* learner = self.learner(0)
        cdef Learner aged
        cdef Moments moments
        if time is not None:
            if not (self.is_next(learner, instant, kind) and self.age_copy(&aged, instant)):
                return self._predict_at(time, x, noise, weights)
            learner = &aged
        cdef bint weighted = noise and (self.reads_weights or weights is not None)
        cdef int axes = 0 if weighted else self.take_row(x)
        if axes and self.refresh(learner):
            moments = predict_row(&learner.post, self.x, self.scratch)
            if self.steps_ahead(learner):
                moments.variance += self.walk.widening(self.x)
            predictive = row_predictive(
                self.prior, &learner.post, moments, axes == 1, noise, self.normal, self.student_t
            )
            if predictive is not None:
                return predictive
        if time is not None:
            return self._predict_at(time, x, noise, weights)
        return self._predictor().predict(x, noise=noise, weights=weights)

    cdef bint age_copy(self, Learner* aged, Instant time) noexcept:
        """Make the stream as it would be at a time; false if that would rebuild its window."""
        cdef Learner* learner = self.learners
        cdef double* memory = self.trial.values
        cdef double elapsed = self.elapsed_by(learner, time)
        if self.prior is None or self.windows is not None and (
            learner.ledger.scale * left_after(elapsed, self.clock.half_life) < LEAST_SCALE
        ):
            return False
        if self.fades or self.clock.half_life == INFINITY:  # the cache will outlast the ageing
            self.refresh(learner)
        aged[0] = learner[0]
        aged.post = aged.data = triangle_at(memory, self.p + 1, self.p + 2)
        assign(&aged.data, &learner.data)
        if learner.post.upper != learner.data.upper:
            aged.post = triangle_at(memory + self.data.step, self.p + 1, self.p + 2)
            assign(&aged.post, &learner.post)
        aged.ledger = <Ledger*>(memory + 2 * self.data.step)
        copy(<double*>aged.ledger, <double*>learner.ledger, ledger_length(self.p + 2))
        aged.ledger.time = time
        if elapsed > 0:
            self.elapse(aged, elapsed)
        return self.windows is None or self.shed(aged)

    def remove(self, x, y=None, weight=None, count=None):
        """Unlearn rows that `update` was given, in O(p²) a row.

        The stream holds no rows to fall back on. So it raises, and stays as it was, if a row
        cannot have been in it, or outweighs the rest so far that too few digits would be left.
        It also raises with a window, or after any forgetting.
        """
        cdef Event event
        self.prepare_trial()
        self.wait()
        if not (self.take_event(x, y, weight, count, &event) and self.unlearn(&event, None) < 0):
            self._remove_rows(x, y, weight, count)

    def _unlearn_rows(self, Rows rows not None):
        """Remove all the rows and return -1, or none and return the first that could not be.

        Returns None if a row is not valid.
        """
        cdef Events events = new_events(rows, self.p)
        self.prepare_trial()
        with self.alone():
            return self.unlearn(NULL, events) if events.all_valid() else None

    cdef int prepare_trial(self) except -1:
        self.wait()
        if self.trial is None:
            self.trial = new_buffer(2 * self.data.step + ledger_length(self.p + 2))
        return 0

    cdef Py_ssize_t unlearn(self, const Event* event, Events block) except -2:
        """Remove one row, or a block; return -1, or the index of the row that stopped it."""
        cdef Learner* learner = self.learner(0)
        if not self.removable or learner.ledger.scale < 1:
            raise ValueError(
                "remove cannot be used with a window or after forgetting, nor with HeavyTailed, "
                "a half-life or drift, since the weight that a row still has is not known"
            )
        cdef Triangle trial = triangle_at(self.trial.values, self.p + 1, self.p + 2)
        cdef double* support = self.trial.values + extent(&trial)
        cdef Ledger* ledger = <Ledger*>(support + trial.ld)
        cdef Py_ssize_t entries = ledger_length(trial.width), i
        assign(&trial, &learner.data)
        copy(<double*>ledger, <double*>learner.ledger, entries)
        self.find_support(support)
        if block is None:
            if not withdraw(&trial, event, ledger, support, self.scratch):
                return 0
        else:
            for i in range(block.rows.length()):
                if not withdraw(&trial, block.at(i), ledger, support, self.scratch):
                    return i
                PyErr_CheckSignals()
        assign(&learner.data, &trial)
        copy(<double*>learner.ledger, <double*>ledger, entries)
        if block is not None or learner.post.upper == learner.data.upper:
            learner.margin = 0
        elif event.weight * event.count > 0:
            self.unlearn_in_cache(learner, event)
        return -1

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
