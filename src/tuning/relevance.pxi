# One prior variance for each slope, by greedy coordinate ascent on the evidence. This follows
# Tipping and Faul (2003), with the noise variance integrated out.
#
# Given the other slopes' priors, let s be the precision of a slope's least-squares estimate, and
# let that estimate explain some squares and leave the rest. The evidence peaks where the slope's
# variance times s is ratio = (df - 1) * explained / rest - 1, or at zero if that is negative.
# The best of many useless columns always adds some evidence, so a slope stays only if it adds more
# than that, which is called its price.

cdef Py_ssize_t LOOKAHEAD = 16  # slopes that may enter at a loss, in the hope of a joint gain
cdef double SIGNAL_WORK = 1e8  # multiply-adds between looks for an interrupt


cdef struct Step:
    Py_ssize_t place
    double variance, ratio
    double size  # the relative change in the variance plus 1 / s


@cython.final
@cython.no_gc
cdef class Ascent:
    """Tunes triangles of ``p`` columns and one response. Each thread needs its own.

    Parameters
    ----------
    flat : PriorRows
        The flat prior, which says whether there is an intercept.
    tolerance : float
        The largest step that may be left, unless the rounding of tiny residuals makes larger ones.
    most_rounds : int
        A round is a fresh tableau and the steps that it has room for.
    candidates : int
        If the triangles hold only some of the columns, how many vary in all; otherwise zero.
    """

    cdef PriorRows flat
    cdef Tableau tableau
    cdef Py_ssize_t most_rounds, candidates, kept
    cdef double asked, tolerance, df, price, objective, work
    cdef double* variances
    cdef double[::1] saved
    cdef Py_ssize_t[::1] falls  # by column: its steps down in this round

    def __cinit__(
        self, PriorRows flat not None, double tolerance, Py_ssize_t most_rounds,
        Py_ssize_t candidates
    ):
        self.flat, self.tableau = flat, Tableau(flat.size - 1)
        self.asked, self.most_rounds, self.candidates = tolerance, most_rounds, candidates
        self.saved, self.falls = np.empty(flat.size), np.empty(flat.size, np.intp)

    def run(
        self, Triangles data not None, double[:, ::1] variances not None,
        double[::1] left not None, Py_ssize_t first, Py_ssize_t last
    ):
        """Improve the standardised slopes' ``variances`` in place, and set ``left``.

        That is zero for a model that converged, and otherwise the size of its next step.
        """
        require(
            data.k == 1 and 0 < data.p == self.tableau.p == variances.shape[1]
            and 0 <= first <= last <= data.count == variances.shape[0] == left.shape[0],
            "a variance for each slope of triangles in range",
        )
        cdef Py_ssize_t i
        cdef Triangle t
        with nogil:
            for i in range(first, last):
                t, self.variances = data.at(i), &variances[i, 0]
                left[i] = self.tune(&t)

    cdef double tune(self, const Triangle* data) except -1 nogil:
        cdef Py_ssize_t varying = 0, rounds
        self.df = data.tally[<int>COUNT] - self.flat.intercept
        if self.df > 1 + 1e-9 and data.pivots[0] > 0:
            varying = self.tableau.load(data, self.flat)
        if varying == 0:
            clear(self.variances, self.tableau.p)
            return 0
        self.price = log(max(varying, self.candidates))  # so one column, with no search, is free
        self.refresh()
        for rounds in range(self.most_rounds):
            if self.best_step(False).size > self.tolerance:
                self.climb()
                if rounds >= 3:
                    self.shortcut()
            elif not (self.price > 0 and self.look_ahead()):
                return 0
        cdef double left = self.best_step(False).size
        return left if left > self.tolerance else 0

    cdef int refresh(self) except -1 nogil:
        cdef Py_ssize_t p = self.tableau.p, kept
        cdef double volume = self.tableau.make(self.variances)
        cdef double squares = self.tableau.diagonal[p]  # as a share of y's
        self.kept = self.tableau.swept
        self.tolerance = max(self.asked, min(8 * DBL_EPSILON * sqrt(self.df / squares), 0.5))
        self.objective = -(volume + self.df * log(squares)) / 2
        if self.price > 0:
            for kept in range(self.kept):
                self.objective -= self.price_after(kept)
        self.work += 4.0 * p * p * p + 2000 * p
        if self.work > SIGNAL_WORK:
            self.work = 0
            with gil:
                PyErr_CheckSignals()
        return 0

    cdef inline double price_after(self, Py_ssize_t kept) noexcept nogil:
        """The evidence that one more slope must add: more than the best of many by chance."""
        return self.price * self.df / (self.df - kept - 1) if self.df > kept + 1 else INFINITY

    cdef inline double gain(self, double ratio) noexcept nogil:
        """The evidence that a slope adds at its best variance."""
        return (self.df * log1p(ratio / self.df) - log1p(ratio)) / 2

    cdef Step best_step(self, bint forced) noexcept nogil:
        """Return the largest exact update; if ``forced``, the best entry whatever its price."""
        cdef Py_ssize_t p = self.tableau.p, place, column
        cdef double squares = self.tableau.diagonal[p]
        cdef double variance, entry, along, s, q, rest, ratio, size, share
        cdef Step best = Step(0, 0, 0, 0)
        for place in range(p):
            column = self.tableau.columns[place]
            variance = self.variances[column]
            entry, along = self.tableau.diagonal[place], self.tableau.response[place]
            if (forced and variance > 0) or self.tableau.is_stale(place):
                continue
            if place < self.tableau.swept:
                s, q = max(-1 / entry - 1 / variance, 1e-16 / variance), -along / entry
                rest = squares - along * q / (variance * s)
            elif variance > 0 or entry > ENTERS * self.tableau.floors[column]:
                share = 1 / (1 - variance * entry)
                s, q, rest = entry * share, along * share, squares - along * along / entry
            else:
                continue
            # A smaller rest has cancelled. Overstating it only shortens the step.
            ratio = max((self.df - 1) * q * q / (s * max(rest, 1e-6 * squares)) - 1, 0)
            if self.price > 0 and ratio > 0 and not forced:
                ratio *= self.gain(ratio) > self.price_after(self.kept - (variance > 0))
            size = fabs(ratio - variance * s) / (1 + min(ratio, variance * s))
            if variance == 0:  # so a duplicate never shares the variance of a kept column
                size /= 2
            elif ratio == 0:  # pruning is exact, so it is never left undone
                size = max(size, 2 * self.tolerance)
            if size > best.size * (1 + 1e-9):
                best = Step(place, ratio / s, ratio, size)
        return best

    cdef void take(self, Step step) noexcept nogil:
        cdef Py_ssize_t column = self.tableau.columns[step.place]
        cdef double before = self.variances[column]
        self.tableau.change(step.place, before, step.variance)
        self.variances[column] = step.variance
        self.kept += (step.variance > 0) - (before > 0)
        self.falls[column] += step.variance < before

    cdef int climb(self) except -1 nogil:
        """Take steps for as long as the tableau serves, and make a fresh one."""
        cdef Step step
        self.falls[:] = 0
        while self.tableau.steps < self.tableau.capacity:
            step = self.best_step(False)
            if step.size <= self.tolerance / 4 or self.tableau.is_stale(self.tableau.p):
                break
            self.take(step)
        return self.refresh()

    cdef int shortcut(self) except -1 nogil:
        """Try pruning a slope that keeps falling: one of two near twins does, by tiny steps."""
        cdef Py_ssize_t column, worst = 0
        cdef double before = self.objective
        for column in range(self.tableau.p):
            if self.falls[column] > self.falls[worst]:
                worst = column
        if self.falls[worst] < 8 or self.variances[worst] == 0:
            return 0
        copy(&self.saved[0], self.variances, self.tableau.p)
        self.variances[worst] = 0
        self.refresh()
        self.climb()
        if self.objective < before:
            copy(self.variances, &self.saved[0], self.tableau.p)
            self.refresh()
        return 0

    cdef int look_ahead(self) except -1 nogil:
        """Let in slopes that pay their price only together. Return whether there were any."""
        cdef Py_ssize_t _step
        cdef double profit = 0
        cdef Step step
        copy(&self.saved[0], self.variances, self.tableau.p)
        for _step in range(LOOKAHEAD):
            step = self.best_step(True)
            if step.size == 0 or self.tableau.is_stale(self.tableau.p):
                break
            profit += self.gain(step.ratio) - self.price_after(self.kept)
            self.take(step)
            if profit > 1e-6:
                self.refresh()
                return True
        copy(self.variances, &self.saved[0], self.tableau.p)
        return False
