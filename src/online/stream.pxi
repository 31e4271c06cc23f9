# The calls of one stream.

cdef class StreamCore(Unlearners):
    """The calls of `blm.Stream` that take one row. Anything else goes on to that class."""

    def update(self, x, y=None, weight=None, count=None):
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
        """
        cdef Event event
        self.wait()
        if self.take_event(x, y, weight, count, &event):
            self.learn(self.learner(0), &event)
        else:
            self._update_rows(x, y, weight, count)

    def predict(self, x, bint noise=True, weights=None):
        """Return the distribution of the response at ``x``, as `Posterior.predict` does.

        Where the posterior is improper, the rows that the data determine are still predicted.
        """
        self.wait()
        cdef Learner* learner = self.learner(0)
        cdef bint weighted = noise and (self.reads_weights or weights is not None)
        cdef int axes = 0 if weighted else self.take_row(x)
        if axes and self.refresh(learner):
            predictive = row_predictive(
                self.prior, &learner.post, predict_row(&learner.post, self.x, self.scratch),
                axes == 1, noise, self.normal, self.student_t,
            )
            if predictive is not None:
                return predictive
        return self._predictor().predict(x, noise=noise, weights=weights)

    def remove(self, x, y=None, weight=None, count=None):
        """Unlearn rows that `update` was given, in O(p²) a row.

        The stream holds no rows to fall back on. So it raises, and stays as it was, if a row
        cannot have been in it, or outweighs the rest so far that too few digits would be left.
        It also raises with a window, or after any forgetting.
        """
        if not self.unlearn_one(0, x, y, weight, count):
            self._remove_rows(x, y, weight, count)
