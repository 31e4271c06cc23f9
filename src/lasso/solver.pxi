# Minimise ½‖y − Xβ‖² + Σ l1ⱼ|βⱼ| + ½ Σ l2ⱼβⱼ², for y and columns of unit or zero norm.
#
# Each pass solves a working set on its Gram matrix, then returns to the design for the residual,
# the duality gap and the columns to admit next. So the gap is free of the Gram matrix's
# rounding, and a further pass is a step of iterative refinement.

# Columns are admitted at least this many at a time, to keep their products in level-3 BLAS.
cdef Py_ssize_t LEAST_ADMISSION = 32
# A direct sweep is a round of coordinate descent on the columns themselves. Such sweeps are tried
# once ENOUGH_SWEEPS of them cost less than Newton steps, and get DIRECT_PASSES passes to finish.
cdef double ENOUGH_SWEEPS = 80
cdef Py_ssize_t DIRECT_PASSES = 20
# A first solve starts by sweeps if MANY_CANDIDATES columns would move. To form and factor the Gram
# matrix of the nonzero slopes costs about SWEEPS_PER_GRAM_COLUMN sweeps for each of them.
cdef Py_ssize_t MANY_CANDIDATES = 128
cdef double SWEEPS_PER_GRAM_COLUMN = 0.12
# Its first pass stops at this gap, since that pass mostly lacks some columns of the solution.
cdef double ROUGH_GAP = 1e-3


@cython.final
@cython.internal
cdef class ScreenedCorrelation:
    """Xᵀv for a slowly changing v: exact where it may pass a threshold, estimated elsewhere."""

    cdef UnitColumns design
    cdef double[::1] vector, value
    cdef double[::1] error  # bounds |value − Xᵀv|
    cdef Py_ssize_t[::1] stale  # scratch, for the columns whose bound has become too loose
    cdef double norm

    def __init__(self, UnitColumns design):
        self.design = design
        self.vector = np.zeros(design.n)
        self.value = np.zeros(design.p)
        self.error = np.zeros(design.p)
        self.stale = np.zeros(design.p, np.intp)

    cdef void update(self, const double[::1] vector, const double[::1] threshold,
                     const unsigned char[::1] required) noexcept nogil:
        cdef Py_ssize_t j, stale = 0, p = self.design.p, n = self.design.n
        cdef double ratio = 0, drift = 0, value, error
        # With v = ratio·(old v) + e, a unit column's product with e is at most ‖e‖.
        if self.norm > 0:
            ratio = blas.dot(n, &vector[0], &self.vector[0]) / self.norm / self.norm
        for j in range(n):
            drift += (vector[j] - ratio * self.vector[j]) ** 2
            self.vector[j] = vector[j]
        self.design.aim(&self.vector[0])
        self.norm = sqrt(blas.dot(n, &vector[0], &vector[0]))
        drift = sqrt(drift) + PRODUCT_ERROR * self.norm
        for j in range(p):
            value, error = ratio * self.value[j], fabs(ratio) * self.error[j] + drift
            self.value[j], self.error[j], self.stale[stale] = value, error, j
            stale += (required[j] != 0) | (fabs(value) + error >= threshold[j])  # with no branch
        if 3 * stale > p:
            self.design.dots(&self.value[0])
            self.error[:] = 0
            return
        for j in range(stale):
            self.make_exact(self.stale[j])

    cdef void make_exact(self, Py_ssize_t j) noexcept nogil:
        self.value[j] = self.design.dot(j)
        self.error[j] = 0


@cython.final
cdef class UnitLasso:
    """The solver for one `design` and `response`. Solves start warm.

    `check_room(m)` is called before a Gram matrix grows to m columns, and may raise. With
    `positive`, no coefficient falls below zero. `passes` counts those of all the solves.
    """

    cdef readonly Py_ssize_t passes
    cdef UnitColumns design
    cdef object check_room
    cdef bint sweeps_failed
    cdef double sweeps_per_nonzero
    cdef const double[::1] response, l1, l2
    cdef double[::1] residual, dual_point, priority
    cdef unsigned char[::1] is_working
    cdef ScreenedCorrelation correlation
    cdef WorkingSet working

    def __cinit__(self, UnitColumns design not None, const double[::1] response not None,
                  check_room, bint positive=False):
        cdef Py_ssize_t p = design.p, n = design.n
        require(p > 0 and 0 < n <= INT_MAX, "a design that is not empty, and that BLAS can index")
        require(response.shape[0] == n, "one response for each row")
        require(not design.has_solver, "columns that no other solver uses")
        self.design, design.has_solver = design, True
        self.response = response
        self.check_room = check_room
        self.l1 = self.l2 = np.zeros(p)
        self.residual, self.dual_point = np.empty((2, n))
        self.priority = np.empty(p)
        self.is_working = np.zeros(p, dtype=np.uint8)
        self.correlation = ScreenedCorrelation(design)
        self.working = WorkingSet(design, positive)
        self.working.reserve(min(p, 2 * LEAST_ADMISSION))
        with nogil:
            self.refresh()

    def coef(self):
        """Return the present coefficients, of shape (p,)."""
        cdef Py_ssize_t slot
        result = np.zeros(self.design.p)
        cdef double[::1] values = result
        for slot in range(self.working.size):
            values[self.working.index[slot]] = self.working.coef[slot]
        return result

    def correlations(self):
        """Return the product of each column with the present residual, of shape (p,)."""
        with nogil:
            self.design.dots(&self.correlation.value[0])
        return np.array(self.correlation.value)

    def start_by_sweeps(self, const double[::1] l1 not None):
        """Prepare a new solver to go straight to `l1` with no Gram matrix, if that may pay.

        Returns whether it may: the columns that would move must be many, but fewer than the rows.
        """
        require(l1.shape[0] == self.design.p, "a penalty for each column")
        values = np.asarray(self.correlation.value)
        chosen = np.flatnonzero((values if self.working.positive else abs(values)) > np.asarray(l1))
        if self.working.size or not MANY_CANDIDATES <= len(chosen) < self.design.n:
            return False
        self.sweeps_per_nonzero = SWEEPS_PER_GRAM_COLUMN
        self.working.drop_gram()
        self.working.reserve(len(chosen))
        self.admit(chosen)
        return True

    def solve(self, const double[::1] l1 not None, const double[::1] l2 not None, double tol,
              Py_ssize_t max_passes):
        """Descend until the duality gap is at most `tol`, and return the gap reached.

        The penalties must be finite and not negative, and the caller must leave them unchanged.
        """
        cdef Py_ssize_t done
        cdef double gap = INFINITY, goal = tol
        cdef bint is_rough
        require(l1.shape[0] == l2.shape[0] == self.design.p, "penalties for each column")
        self.rank_columns(l1)
        self.l1, self.l2 = l1, l2
        if self.working.size >= 2 * (self.working.nonzeros() + LEAST_ADMISSION):
            self.evict_idle()
        for done in range(max_passes):
            self.passes += 1
            self.admit_promising()
            with nogil:
                self.working.load(self.correlation.value, l1, l2)
            is_rough = done == 0 and self.sweeps_per_nonzero > 0 and not self.working.has_gram
            try:
                self.descend(max(goal, ROUGH_GAP) if is_rough else goal, done)
            finally:  # an interrupted solver can be used again
                with nogil:
                    self.refresh()
            with nogil:
                gap = self.duality_gap(self.residual)
                if self.rank_columns(l1) == 0 and gap > tol and not is_rough:
                    goal /= 4
                    if self.working.has_gram:
                        gap = min(gap, self.corrected_gap())
            if gap <= tol:
                break
        return gap

    cdef descend(self, double goal, Py_ssize_t passes):
        """Solve the working set by direct sweeps while those are cheaper, or by Newton steps."""
        cdef WorkingSet working = self.working
        if not self.sweeps_failed and working.has_gram:
            if working.affordable_sweeps() >= ENOUGH_SWEEPS:
                working.drop_gram()
        if not working.has_gram:
            if passes < DIRECT_PASSES:
                if working.relax(self.residual, goal, self.sweeps_per_nonzero):
                    return
            with nogil:
                self.refresh()
                self.rank_columns(self.l1)
                self.evict_idle()
            self.check_room(working.index.shape[0])
            self.sweeps_failed = True
            working.restore_gram()
            with nogil:
                working.load(self.correlation.value, self.l1, self.l2)
        working.solve()

    cdef void refresh(self) noexcept nogil:
        """Compute the residual and its correlations from the design."""
        copy(&self.residual[0], &self.response[0], self.residual.shape[0])
        self.working.subtract_fit(self.working.coef, self.residual)
        self.correlation.update(self.residual, self.l1, self.is_working)

    cdef Py_ssize_t rank_columns(self, const double[::1] l1) noexcept nogil:
        """Set `priority`, positive for the columns likely to be in the solution at `l1`.

        This is the sequential strong rule: a correlation seldom moves faster than its penalty.
        Returns how many such columns are outside the working set.
        """
        cdef Py_ssize_t j, outside = 0
        for j in range(l1.shape[0]):
            self.priority[j] = (self.working.pull(self.correlation.value[j]) - l1[j]
                                + max(self.l1[j] - l1[j], 0.0))
            outside += self.priority[j] > 0 and not self.is_working[j]
        return outside

    cdef void evict_idle(self) noexcept nogil:
        """Drop unpromising zero coefficients."""
        cdef Py_ssize_t slot, j
        for slot in reversed(range(self.working.size)):
            j = self.working.index[slot]
            if self.working.coef[slot] == 0 and self.priority[j] <= 0:
                self.is_working[j] = False
                self.working.evict(slot)

    cdef admit_promising(self):
        """Add the columns of highest priority, if any outside the working set is positive."""
        cdef Py_ssize_t j, count = 0, p = self.design.p, size = self.working.size
        cdef const Py_ssize_t[::1] chosen
        for j in range(p):
            if self.is_working[j]:
                self.priority[j] = -INFINITY
            count += self.priority[j] > 0
        if count == 0:
            return
        count = min(count, self.working.nonzeros())  # at most double the support
        count = min(max(count, size // 6, LEAST_ADMISSION), p - size)
        chosen = np.argpartition(self.priority, p - count)[p - count:]
        if size + count > self.working.index.shape[0]:
            capacity = min(3 * (size + count), p)
            if self.working.has_gram:
                self.check_room(capacity)
            self.working.reserve(capacity)
        self.admit(chosen)

    cdef admit(self, const Py_ssize_t[::1] chosen):
        cdef Py_ssize_t j
        with nogil:
            self.working.admit(chosen)
            for j in range(chosen.shape[0]):
                self.is_working[chosen[j]] = True
                self.correlation.make_exact(chosen[j])

    cdef double duality_gap(self, const double[::1] point) noexcept nogil:
        """The gap at θ, the `point` last correlated, shrunk until it is feasible.

        With h a column's penalty and h* its conjugate, it is a sum of terms that are not negative:
        ½‖r − θ‖² + Σ (h(βⱼ) + h*(xⱼᵀθ) − βⱼxⱼᵀθ). Feasibility is judged to the rounding
        error of xⱼᵀθ, since nothing else could satisfy an unpenalised column.
        """
        cdef Py_ssize_t j, slot
        cdef double product, coef, shrink = 1, gap = 0
        cdef double slack = PRODUCT_ERROR * self.correlation.norm
        for j in range(self.l1.shape[0]):
            product = self.working.pull(self.correlation.value[j])
            if self.l2[j] == 0 and shrink * product > self.l1[j] + slack:
                shrink = self.l1[j] / product
        for j in range(point.shape[0]):
            gap += (self.residual[j] - shrink * point[j]) ** 2 / 2
        for j in range(self.l1.shape[0]):
            product = shrink * self.working.pull(self.correlation.value[j])
            if self.l2[j] > 0 and product > self.l1[j] + slack:
                gap += (product - self.l1[j]) ** 2 / (2 * self.l2[j])
        for slot in range(self.working.size):
            j = self.working.index[slot]
            coef = self.working.coef[slot]
            gap += (self.l1[j] * fabs(coef)
                    + coef * (self.l2[j] * coef / 2 - shrink * self.correlation.value[j]))
        return fabs(gap)

    cdef double corrected_gap(self) noexcept nogil:
        """The gap at the residual of one more Newton step.

        Rounding β moves its residual's correlations by more than a tiny penalty allows. The
        corrected point has no such error, because the step is never rounded into β.
        """
        cdef double gap
        self.working.load(self.correlation.value, self.l1, self.l2)
        copy(&self.dual_point[0], &self.residual[0], self.residual.shape[0])
        self.working.subtract_newton_fit(self.dual_point)
        self.correlation.update(self.dual_point, self.l1, self.is_working)
        gap = self.duality_gap(self.dual_point)
        self.correlation.update(self.residual, self.l1, self.is_working)
        return gap
