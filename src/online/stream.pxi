# The calls of one stream.

cdef class StreamCore(Unlearners):
    """The calls of `blm.Stream` that take one row. Anything else goes on to that class."""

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
        if not self.unlearn_one(0, x, y, weight, count):
            self._remove_rows(x, y, weight, count)
