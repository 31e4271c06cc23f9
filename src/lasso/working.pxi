# The lasso restricted to a working set of columns, solved exactly on their Gram matrix.
#
# Coordinate descent gives a sign and a first value to each zero coefficient that should move.
# With the signs fixed the objective is quadratic, so a Newton step finishes the support, and
# coefficients that the step would carry through zero leave it. Every move lowers the objective.
#
# A large support is often cheaper to sweep directly, with no Gram matrix (`relax`).

# Added to the Hessian's unit diagonal, so that dependent columns can share the support. It makes
# each Newton step a proximal one, which changes the route and not the minimiser.
cdef double LEAST_DAMPING = 1e-13
# The rounding error allowed in the product of two unit vectors.
cdef double PRODUCT_ERROR = 8 * DBL_EPSILON
# Sweeps between two checks against the design, which clear the accumulated rounding.
cdef Py_ssize_t MAX_SWEEPS = 30
# A sweep may always bring in this many coefficients.
cdef Py_ssize_t LEAST_ENTRIES = 8
# Costs, in units of the time that a direct sweep spends on one entry of X. The first is the fixed
# cost of visiting a column. The second is that of Newton steps, per entry of their Gram matrix.
cdef Py_ssize_t COLUMN_OVERHEAD = 10
cdef double NEWTON_COST = 8
# Direct sweeps visit the zero coefficients once in this many. After as many, steps are lengthened.
cdef Py_ssize_t SWEEP_CYCLE = 4
cdef double OVER_RELAXATION = 1.2


@cython.final
@cython.internal
cdef class WorkingSet:
    """`size` of the unit `columns`, each in a slot, and the state of the descent on them."""

    cdef Py_ssize_t size
    cdef double damping
    cdef bint has_gram
    cdef bint positive  # whether no coefficient may fall below zero
    cdef UnitColumns columns
    cdef SupportFactor factor
    # By slot. `correlation` is Xᵀ(y − Xβ), and `move` is scratch for a change in β.
    cdef Py_ssize_t[::1] index
    cdef double[:, ::1] gram
    cdef double[::1] coef, correlation, l1, l2, move
    # By position in the factor: the slots of the nonzero coefficients, and scratch.
    cdef Py_ssize_t[::1] support, leaving
    cdef double[::1] force, step, overshoot

    def __init__(self, UnitColumns columns, bint positive):
        self.positive = positive
        self.damping = LEAST_DAMPING
        self.has_gram = True
        self.factor = SupportFactor()
        self.columns = columns
        self.gram = np.zeros((0, 0))
        self.index = self.support = np.zeros(0, dtype=np.intp)
        self.coef = self.l2 = np.zeros(0)

    cdef reserve(self, Py_ssize_t capacity):
        capacity = (capacity + 7) // 16 * 16 + 8  # a power of two as stride would thrash the cache
        if self.has_gram:
            self.factor.reserve(capacity)
            self.gram = enlarged(self.gram[:self.size, :self.size], (capacity, capacity))
        self.index = enlarged(self.index, capacity)
        self.support = enlarged(self.support, capacity)
        self.coef = enlarged(self.coef, capacity)
        self.l2 = enlarged(self.l2, capacity)
        self.leaving = np.empty(capacity, dtype=np.intp)
        self.correlation, self.l1, self.move = np.empty((3, capacity))
        self.force, self.step, self.overshoot = np.empty((3, capacity))

    cdef void admit(self, const Py_ssize_t[::1] chosen) noexcept nogil:
        """Give reserved slots to the `chosen` columns, and extend the Gram matrix."""
        cdef Py_ssize_t i, old = self.size, count = chosen.shape[0]
        for i in range(count):
            self.index[old + i] = chosen[i]
            self.coef[old + i] = 0
            self.columns.place(chosen[i], old + i)
        self.size += count
        if self.has_gram:
            self.extend_gram(old)

    cdef void extend_gram(self, Py_ssize_t old) noexcept nogil:
        cdef Py_ssize_t i, j
        self.columns.extend_gram(&self.index[0], old, self.size, self.gram)
        for i in range(self.size):
            for j in range(max(old, i + 1), self.size):
                self.gram[i, j] = self.gram[j, i]

    cdef drop_gram(self):
        self.has_gram = False
        self.gram = np.zeros((0, 0))
        self.factor = SupportFactor()

    cdef restore_gram(self):
        cdef Py_ssize_t slot, count = 0, capacity = self.index.shape[0]
        self.factor.reserve(capacity)
        self.gram = np.zeros((capacity, capacity))
        self.has_gram = True
        with nogil:
            self.extend_gram(0)
            for slot in range(self.size):
                self.support[count] = slot
                count += self.coef[slot] != 0
            self.factor_support(count)

    cdef Py_ssize_t nonzeros(self) noexcept nogil:
        cdef Py_ssize_t slot, count = 0
        for slot in range(self.size):
            count += self.coef[slot] != 0
        return count

    cdef double affordable_sweeps(self) noexcept nogil:
        """How many direct sweeps take about as long as solving by Newton steps."""
        cdef Py_ssize_t slot, entries = 1
        for slot in range(self.size):
            entries += COLUMN_OVERHEAD + self.columns.entries(self.index[slot])
        return NEWTON_COST * (<double>self.nonzeros()) ** 2 / entries

    cdef void evict(self, Py_ssize_t slot) noexcept nogil:
        """Hand the slot of a zero coefficient to the last column."""
        cdef Py_ssize_t i, last = self.size - 1
        self.size = last
        if slot == last:
            return
        self.index[slot] = self.index[last]
        self.coef[slot] = self.coef[last]
        self.l2[slot] = self.l2[last]
        self.columns.place(self.index[slot], slot)
        if not self.has_gram:
            return
        self.gram[last, slot] = self.gram[last, last]
        for i in range(last):
            self.gram[slot, i] = self.gram[last, i]
            self.gram[i, slot] = self.gram[last, i]
        for i in range(self.factor.size):
            if self.support[i] == last:
                self.support[i] = slot

    cdef void load(self, const double[::1] correlation, const double[::1] l1,
                   const double[::1] l2) noexcept nogil:
        """Take this set's part of the whole problem's vectors."""
        cdef Py_ssize_t slot, j, count = self.factor.size
        for slot in range(self.size):
            j = self.index[slot]
            if self.coef[slot] != 0 and self.l2[slot] != l2[j]:
                self.factor.size = 0  # its diagonal is out of date
            self.correlation[slot] = correlation[j]
            self.l1[slot] = l1[j]
            self.l2[slot] = l2[j]
        self.factor_support(count)

    cdef void factor_support(self, Py_ssize_t count) noexcept nogil:
        """Extend the factor to the first `count` members of `support`."""
        cdef Py_ssize_t i, j, start
        cdef const double* products
        while self.factor.size < count:
            start = self.factor.size
            for j in range(start, count):
                products = &self.gram[self.support[j], 0]
                for i in range(j + 1):
                    self.factor.rows[i, j] = products[self.support[i]]
                self.factor.rows[j, j] += self.l2[self.support[j]] + self.damping
            if not self.factor.extend(count - start):
                self.damping *= 10
                self.factor.size = 0

    cdef void account_for(self, Py_ssize_t slot, double change) noexcept nogil:
        """Update the correlations for a `change` in one coefficient."""
        blas.add_multiple(self.size, -change, &self.gram[slot, 0], &self.correlation[0])

    cdef inline double pull(self, double correlation) noexcept nogil:
        """How hard a correlation draws a zero coefficient in a direction that it may take."""
        return correlation if self.positive else fabs(correlation)

    cdef Py_ssize_t keenest_zero(self) noexcept nogil:
        """The slot of the zero coefficient that most wants to move, or -1 if none does."""
        cdef Py_ssize_t slot, keenest = -1
        cdef double excess, largest = PRODUCT_ERROR
        for slot in range(self.size):
            excess = (self.pull(self.correlation[slot]) - self.l1[slot]) * (self.coef[slot] == 0)
            if excess > largest:
                keenest, largest = slot, excess
        return keenest

    cdef bint sweep(self) noexcept nogil:
        """Run greedy coordinate descent over the zero coefficients. Returns whether any moved."""
        cdef Py_ssize_t slot, count = self.factor.size, n = self.columns.n
        cdef double excess
        # A lasso keeps at most n columns, and any more would have to leave one step at a time.
        cdef Py_ssize_t most = max(count, n) + LEAST_ENTRIES + n // 32
        for _ in range(self.size - count):
            slot = self.keenest_zero()
            if slot < 0 or (count >= most and self.l2[slot] == 0):
                break
            excess = fabs(self.correlation[slot]) - self.l1[slot]
            self.coef[slot] = copysign(excess, self.correlation[slot]) / (1 + self.l2[slot])
            self.account_for(slot, self.coef[slot])
            self.support[count] = slot
            count += 1
        if count == self.factor.size:
            return False
        self.factor_support(count)
        return True

    cdef double newton_step(self) noexcept nogil:
        """Set `force`, minus the gradient on the support, and `step`. Returns their product."""
        cdef Py_ssize_t i, slot
        for i in range(self.factor.size):
            slot = self.support[i]
            self.force[i] = (self.correlation[slot] - copysign(self.l1[slot], self.coef[slot])
                             - self.l2[slot] * self.coef[slot])
            self.step[i] = self.force[i]
        self.factor.solve(&self.step[0])
        return blas.dot(self.factor.size, &self.force[0], &self.step[0])

    cdef double reach(self, Py_ssize_t position) noexcept nogil:
        """The length along `step` at which a coefficient meets the kink in its penalty."""
        cdef Py_ssize_t slot = self.support[position]
        cdef bint is_smooth = self.l1[slot] == 0 and not self.positive
        if is_smooth or (self.step[position] > 0) == (self.coef[slot] > 0):
            return INFINITY
        return fabs(self.coef[slot] / self.step[position])

    cdef Py_ssize_t clip(self, double length) noexcept nogil:
        """List in `leaving` the coefficients that a step of `length` brings to zero."""
        cdef Py_ssize_t i, count = 0
        cdef double value
        for i in range(self.factor.size):
            value = self.coef[self.support[i]] + length * self.step[i]
            if value == 0 or self.reach(i) <= length:
                self.leaving[count] = i
                self.overshoot[count] = value
                count += 1
        return count

    cdef double clipping_cost(self, double length, Py_ssize_t count) noexcept nogil:
        """What it adds to the objective to take the overshoots e back: (1 − t)fᵀe + ½eᵀHe."""
        cdef Py_ssize_t a, b, slot
        cdef double product, cost = 0
        for a in range(count):
            slot = self.support[self.leaving[a]]
            product = (self.l2[slot] + self.damping) * self.overshoot[a]
            for b in range(count):
                product += self.gram[slot, self.support[self.leaving[b]]] * self.overshoot[b]
            cost += self.overshoot[a] * ((1 - length) * self.force[self.leaving[a]] + product / 2)
        return cost

    cdef bint descend(self) noexcept nogil:
        """Take a Newton step within the present signs. Returns whether it kept the support."""
        cdef Py_ssize_t i, count
        cdef double gain, length = 1, first_kink = 1, decrement = self.newton_step()
        for i in range(self.factor.size):
            first_kink = min(first_kink, self.reach(i))
        # Stopping at the first kink always descends, but a longer step sheds many at once. It
        # must keep half its gain: on dependent columns, gain and cost are huge and all but cancel.
        while True:
            count = self.clip(length)
            gain = length * (1 - length / 2) * decrement
            if length == first_kink or self.clipping_cost(length, count) < gain / 2:
                break
            length = max(length / 2, first_kink) if length > 0.01 else first_kink
        self.advance(length, count)
        return count == 0

    cdef void account_for_move(self, double length) noexcept nogil:
        """Update the correlations for `move`, through the fewer rows of the Gram matrix."""
        cdef Py_ssize_t i, slot
        if 2 * self.factor.size < self.size:
            for i in range(self.factor.size):
                self.account_for(self.support[i], self.move[self.support[i]])
            return
        for slot in range(self.size):
            if self.coef[slot] == 0:
                self.correlation[slot] -= blas.dot(self.size, &self.gram[slot, 0], &self.move[0])
        for i in range(self.factor.size):  # on the support, Newton's equations give the product
            slot = self.support[i]
            self.correlation[slot] -= (length * self.force[i]
                                       - (self.l2[slot] + self.damping) * self.move[slot])

    cdef void advance(self, double length, Py_ssize_t count) noexcept nogil:
        """Move `length` along `step`, and drop the `count` coefficients in `leaving`."""
        cdef Py_ssize_t i, slot, kept = 0
        clear(&self.move[0], self.size)
        for i in range(self.factor.size):
            self.move[self.support[i]] = length * self.step[i]
        self.account_for_move(length)
        for i in range(self.factor.size):
            self.coef[self.support[i]] += self.move[self.support[i]]
        for i in range(count):
            slot = self.support[self.leaving[i]]
            self.account_for(slot, -self.coef[slot])
            self.coef[slot] = 0
        for i in range(self.factor.size):
            if self.coef[self.support[i]] != 0:
                self.support[kept] = self.support[i]
                kept += 1
        self.factor.remove(&self.leaving[0], count)

    cdef solve(self):
        """Alternate Newton steps and sweeps until no zero coefficient wants to move."""
        cdef Py_ssize_t sweeps = 0
        cdef bint solved = False
        while not solved and sweeps < MAX_SWEEPS:
            PyErr_CheckSignals()
            with nogil:
                if self.descend():
                    solved = not self.sweep()
                    sweeps += 1

    cdef double direct_sweep(self, double* residual, bint zeros_too, double stretch) noexcept nogil:
        """Update each coefficient in turn. Returns the largest change times ‖β‖₁.

        A step that keeps its coefficient's sign is taken `stretch` times as far.
        """
        cdef Py_ssize_t slot
        cdef double coef, target, change, largest = 0, total = 0
        for slot in range(self.size):
            coef = self.coef[slot]
            if coef == 0 and not zeros_too:
                continue
            target = coef + self.columns.dot(self.index[slot])
            target = copysign(max(self.pull(target) - self.l1[slot], 0.0), target)
            change = target / (1 + self.l2[slot]) - coef
            if coef * (coef + stretch * change) > 0:
                change *= stretch
            if change != 0:
                self.coef[slot] += change
                self.columns.add_to_target(self.index[slot], -change, residual)
            largest = max(largest, fabs(change))
            total += fabs(self.coef[slot])
        return largest * total

    cdef bint relax(self, double[::1] residual, double goal, double sweeps_per_nonzero) except -1:
        """Sweep until the gap is about `goal`, or return false once that looks too costly.

        It may spend `affordable_sweeps`, and `sweeps_per_nonzero` more for each nonzero. It spoils
        `residual`, and the aim of the columns.
        """
        cdef Py_ssize_t done = 0
        cdef double budget, first = 0, estimate = INFINITY
        cdef bint zeros_too
        self.columns.aim(&residual[0])
        while True:
            PyErr_CheckSignals()
            with nogil:
                zeros_too = done % SWEEP_CYCLE == 0 or estimate <= goal
                estimate = self.direct_sweep(
                    &residual[0], zeros_too, OVER_RELAXATION if done >= SWEEP_CYCLE else 1
                )
                budget = self.affordable_sweeps() + sweeps_per_nonzero * self.nonzeros()
            if estimate <= goal and zeros_too:
                return True
            first, done = max(first, estimate), done + 1
            # The rate so far flatters the sweeps to come, so this gives up on no quick solve.
            if done > budget or (8 * done > budget and done > SWEEP_CYCLE
                                 and done * log(first / goal) > budget * log(first / estimate)):
                return False

    cdef void subtract_fit(self, const double[::1] coef, double[::1] vector) noexcept nogil:
        """vector ← vector − X coef, with `coef` by slot."""
        self.columns.subtract_fit(&self.index[0], self.size, &coef[0], &vector[0])

    cdef void subtract_newton_fit(self, double[::1] vector) noexcept nogil:
        """vector ← vector − X d, for the Newton step d from here, which is not taken."""
        cdef Py_ssize_t i
        self.newton_step()
        clear(&self.move[0], self.size)
        for i in range(self.factor.size):
            self.move[self.support[i]] = self.step[i]
        self.subtract_fit(self.move, vector)
