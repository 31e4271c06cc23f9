# A Metropolis chain over subsets of the terms. It adds, drops or swaps one, or flips a term and
# its partner together: near twins may matter only through their difference. An interaction
# may likewise be all that matters, so it is also flipped with some of the terms that it needs.
#
# A move updates the Cholesky factor of the model's cross products, in O(k²). Cross products lose
# the digits of a model that is nearly collinear or fits almost exactly. Such a model is judged by
# rotating the columns themselves instead, and its factor is never handed on.

# The factor keeps its digits while earlier columns leave this share of each column unexplained.
# The share is raised for a column with large slopes on them, which inherits their rounding.
cdef double LEAST_PIVOT = 1e-6
cdef Py_ssize_t MOVES_PER_REFACTOR = 2000


cdef struct Subset:
    Py_ssize_t size
    Py_ssize_t* columns
    double* lower  # unit lower triangle, packed by rows
    double* pivots
    double* response  # y's row of that triangle
    double residual
    bint exact  # whether the factor holds its digits


@cython.final
@cython.no_gc
cdef class ModelChain:
    """One chain, for a problem whose columns have unit norm. It starts with the kept columns.

    Parameters
    ----------
    columns : array of shape (p + 1, r)
        The columns of a factor of [X y], as rows.
    gram : array of shape (p + 1, p + 1)
    floors : array of shape (p,)
    members, bounds : arrays
        Term t has the columns ``members[bounds[t]:bounds[t + 1]]``; those before are kept.
    partners : array
        The term that each is flipped with.
    prior, evidence, added, least
        As for `Enumeration`.
    """

    cdef const double[:, ::1] columns, gram
    cdef const double[::1] floors
    cdef const Py_ssize_t[::1] members, bounds, partners
    cdef ModelPrior prior
    cdef Evidence evidence
    cdef object source
    cdef bitgen_t* bits
    cdef double added, least
    cdef readonly double log_mass, ratio
    cdef Py_ssize_t p, terms, chosen, moves, largest
    cdef Py_ssize_t[::1] order  # the terms, the chosen ones first
    cdef Py_ssize_t[::1] places  # of each term in that order
    cdef Py_ssize_t[::1] lacking  # how many of the terms that each needs are out
    cdef Py_ssize_t eligible, orphans  # the terms that lack none, and the chosen that lack some
    cdef Py_ssize_t[::1] flips
    cdef unsigned char[::1] marked  # the chosen terms, as a move that is being tried leaves them
    cdef Subset current, trial
    cdef Buffer memory, triangle
    cdef cnp.ndarray indices
    cdef double* scratch

    def __cinit__(
        self, const double[:, ::1] columns not None, const double[:, ::1] gram not None,
        const double[::1] floors not None, const Py_ssize_t[::1] members not None,
        const Py_ssize_t[::1] bounds not None, const Py_ssize_t[::1] partners not None,
        ModelPrior prior not None, Evidence evidence not None, double added,
        double least, bit_generator
    ):
        self.p, self.terms, self.largest = floors.shape[0], bounds.shape[0] - 1, evidence.largest
        require(
            columns.shape[0] == gram.shape[0] == gram.shape[1] == self.p + 1
            and np.array_equal(np.sort(members), np.arange(self.p))
            and prior.terms == self.terms > 0 and prior.p == self.p
            and (np.diff(bounds) > 0).all()
            and 0 <= bounds[0] <= self.largest and bounds[self.terms] == self.p
            and partners.shape[0] == self.terms
            and 0 <= np.min(partners) <= np.max(partners) < self.terms,
            "a factor, its cross products, and terms that cover its columns",
        )
        self.columns, self.gram, self.floors, self.prior = columns, gram, floors, prior
        self.members, self.bounds, self.evidence = members, bounds, evidence
        self.partners, self.added, self.least = partners, added, least
        self.source, self.bits = bit_generator, bits_of(bit_generator)
        self.order, self.places = np.arange(self.terms), np.arange(self.terms)
        self.lacking, self.flips = np.diff(prior.parent_bounds), np.empty(self.terms + 1, np.intp)
        self.eligible = self.terms - np.count_nonzero(self.lacking)
        self.marked = np.zeros(self.terms, np.uint8)

        cdef Py_ssize_t k = self.largest, each = k * (k + 3) // 2, ld = leading_dimension(k + 2)
        self.memory = new_buffer(2 * each + 2 * k + 1)
        self.triangle = new_buffer((k + 4 + BATCH) * ld)
        self.indices = new_vector(2 * k + 1, cnp.NPY_INTP)
        cdef Py_ssize_t* indices = <Py_ssize_t*>cnp.PyArray_DATA(self.indices)
        self.current = new_subset(indices, self.memory.values, k)
        self.trial = new_subset(indices + k, self.memory.values + each, k)
        self.scratch = self.memory.values + 2 * each
        for k in range(bounds[0]):
            self.current.columns[k] = members[k]
        self.current.size = bounds[0]
        self.refactor(&self.current)
        self.log_mass = self.judge(&self.current, &self.ratio)
        self.log_mass += prior.of_counts(0, self.eligible, self.current.size)

    def flip(self, Py_ssize_t term):
        """Add or drop a term, unless that leaves a model of probability zero."""
        require(0 <= term < self.terms, "a term in range")
        self.move(&term, 1, -INFINITY)

    def run(self, Py_ssize_t steps, Py_ssize_t snapshots):
        """Take some steps; return the share of them that each term was in for, and some states.

        The states are evenly spaced: rows of (log posterior, size, ratio), and each one's chosen
        terms, padded with -1.
        """
        require(0 < snapshots <= steps, "a step for each snapshot")
        cdef double[::1] shares = np.zeros(self.terms)
        cdef double[:, ::1] states = np.empty((snapshots, 3))
        cdef int[:, ::1] subsets = np.full((snapshots, min(self.largest, self.terms)), -1, np.intc)
        cdef Py_ssize_t step, taken = 0, i
        cdef Py_ssize_t* flips = &self.flips[0]
        with nogil:
            for i in range(self.chosen):
                shares[self.order[i]] = steps
            for step in range(steps):
                for i in range(self.step(flips)):
                    shares[flips[i]] += steps - step if self.holds(flips[i]) else step - steps
                if (step + 1) * snapshots >= (taken + 1) * steps:
                    states[taken, 0], states[taken, 2] = self.log_mass, self.ratio
                    states[taken, 1] = self.current.size
                    for i in range(self.chosen):
                        subsets[taken, i] = self.order[i]
                    taken += 1
        return np.asarray(shares) / steps, np.asarray(states), np.asarray(subsets)

    cdef inline Py_ssize_t below(self, Py_ssize_t count) noexcept nogil:
        return <Py_ssize_t>(self.bits.next_double(self.bits.state) * count)

    cdef inline bint holds(self, Py_ssize_t term) noexcept nogil:
        return self.places[term] < self.chosen

    cdef Py_ssize_t step(self, Py_ssize_t* flips) noexcept nogil:
        """Take one step; set the terms that came or went, and return how many did."""
        cdef Py_ssize_t kind = self.below(7) // 2, count = 2
        cdef Py_ssize_t inside = self.chosen, outside = self.terms - inside
        cdef bint adds = kind != 1, drops = kind != 0
        cdef double odds = 1  # the chance of proposing the reverse move, over that of this one
        if kind == 3:
            flips[0] = self.below(self.terms)
            count = self.choose_companions(flips)
            if count == 0:
                return 0
        elif (adds and outside == 0) or (drops and inside == 0):
            return 0
        else:
            count = adds + drops
            if drops:
                flips[0] = self.order[self.below(inside)]
            if adds:
                flips[count - 1] = self.order[inside + self.below(outside)]
            if count == 1:
                odds = outside / (inside + 1.0) if adds else inside / (outside + 1.0)
        cdef double bar = self.log_mass + log(self.bits.next_double(self.bits.state) / odds)
        return count if self.move(flips, count, bar) else 0

    cdef Py_ssize_t choose_companions(self, Py_ssize_t* flips) noexcept nogil:
        """Choose terms to flip along with the first; return how many there are in all, or 0.

        The choice ignores the current model, so the proposal is symmetric.
        """
        cdef Py_ssize_t term = flips[0], count = 1, i
        cdef Py_ssize_t first = self.prior.parent_bounds[term]
        cdef Py_ssize_t last = self.prior.parent_bounds[term + 1]
        if first == last or self.below(4) == 0:
            flips[1] = self.partners[term]
            return 0 if flips[1] == term else 2
        cdef double share = self.bits.next_double(self.bits.state)  # so that all are often taken
        for i in range(first, last):
            if self.bits.next_double(self.bits.state) < share:
                flips[count] = self.prior.parents[i]
                count += 1
        return count

    cdef void mark(self, const Py_ssize_t* flips, Py_ssize_t count) noexcept nogil:
        """Flip some terms in the counts of eligible terms. A second call undoes the first."""
        cdef Py_ssize_t term, child, change, i
        for term in flips[:count]:
            change = -1 if self.marked[term] else 1
            self.marked[term] ^= 1
            self.orphans += change * (self.lacking[term] > 0)
            for i in range(self.prior.child_bounds[term], self.prior.child_bounds[term + 1]):
                child = self.prior.children[i]
                self.lacking[child] -= change
                if self.lacking[child] == (change < 0):  # it has crossed between 0 and 1
                    self.eligible += change
                    self.orphans -= change * self.marked[child]

    cdef bint move(self, const Py_ssize_t* flips, Py_ssize_t count, double bar) noexcept nogil:
        """Flip some terms, if the log posterior is then over ``bar``; return whether it is."""
        cdef Py_ssize_t chosen = self.chosen, i, here, there
        cdef double ratio = 1, log_mass = -INFINITY
        self.mark(flips, count)
        if self.orphans == 0 and self.propose(flips, count):
            for i in range(count):
                chosen += -1 if self.holds(flips[i]) else 1
            log_mass = self.judge(&self.trial, &ratio)
            log_mass += self.prior.of_counts(chosen, self.eligible, self.trial.size)
        if not log_mass > bar:
            self.mark(flips, count)
            return False

        self.current, self.trial = self.trial, self.current
        self.log_mass, self.ratio = log_mass, ratio
        for i in range(count):
            here, there = self.places[flips[i]], self.chosen - self.holds(flips[i])
            self.chosen += -1 if self.holds(flips[i]) else 1
            self.order[here], self.order[there] = self.order[there], self.order[here]
            self.places[self.order[here]], self.places[self.order[there]] = here, there
        self.moves += 1
        if self.moves % MOVES_PER_REFACTOR == 0:
            self.refactor(&self.current)
        return True

    cdef bint propose(self, const Py_ssize_t* flips, Py_ssize_t count) noexcept nogil:
        """Make the trial the current model with some terms flipped; false if too large."""
        cdef Subset* trial = &self.trial
        cdef Py_ssize_t k = self.current.size, term, i
        trial.size, trial.residual, trial.exact = k, self.current.residual, self.current.exact
        memcpy(trial.columns, self.current.columns, k * sizeof(Py_ssize_t))
        if trial.exact:
            copy(trial.lower, self.current.lower, k * (k - 1) // 2)
            copy(trial.pivots, self.current.pivots, k)
            copy(trial.response, self.current.response, k)
        for term in flips[:count]:
            if self.holds(term):
                for i in range(self.bounds[term], self.bounds[term + 1]):
                    drop_column(trial, self.members[i], self.scratch)
        for term in flips[:count]:
            if not self.holds(term):
                if trial.size + self.bounds[term + 1] - self.bounds[term] > self.largest:
                    return False
                for i in range(self.bounds[term], self.bounds[term + 1]):
                    self.add_column(trial, self.members[i])
        if not self.current.exact:
            self.refactor(trial)
        return True

    cdef void add_column(self, Subset* subset, Py_ssize_t column) noexcept nogil:
        cdef Py_ssize_t k = subset.size, i, j
        cdef const double* products = &self.gram[column, 0]
        cdef const double* earlier = subset.lower
        cdef double* row = subset.lower + k * (k - 1) // 2
        cdef double* solved = self.scratch
        cdef double pivot = products[column], cross = products[self.p], rounding = 1, value
        subset.columns[k] = column
        subset.size += 1
        if not subset.exact:
            return
        for i in range(k):
            value = products[subset.columns[i]]
            for j in range(i):
                value -= earlier[j] * solved[j]
            earlier += i
            solved[i], row[i] = value, value / subset.pivots[i]
            pivot -= value * row[i]
            cross -= value * subset.response[i]
            rounding += row[i] * row[i]
        subset.pivots[k], subset.response[k] = pivot, cross / pivot
        subset.residual -= cross * subset.response[k]
        subset.exact = pivot > max(LEAST_PIVOT, 1e6 * self.floors[column]) * rounding and (
            subset.residual + self.added > 10 * LEAST_PIVOT
        )

    cdef void refactor(self, Subset* subset) noexcept nogil:
        cdef Py_ssize_t size = subset.size, i
        subset.size, subset.residual, subset.exact = 0, self.gram[self.p, self.p], True
        for i in range(size):
            self.add_column(subset, subset.columns[i])

    cdef double judge(self, const Subset* subset, double* ratio) noexcept nogil:
        """The log Bayes factor of a model."""
        cdef double residual = subset.residual if subset.exact else self.rotated_residual(subset)
        if residual != residual:
            return -INFINITY
        ratio[0] = min(max(residual + self.added, self.least), 1)
        return self.evidence.log_factor(subset.size, ratio[0])

    cdef double rotated_residual(self, const Subset* subset) noexcept nogil:
        """The residual squares, from the columns themselves; NaN if they are dependent."""
        cdef Py_ssize_t k = subset.size, i, j
        cdef Triangle t = triangle_at(self.triangle.values, k + 1, k + 2)
        cdef double* scratch = t.upper + extent(&t)
        cdef Queue queue = new_queue(&t, scratch)
        cdef double* row
        reset(&t)
        for i in range(self.columns.shape[1]):
            row = enqueue(&queue, 1)
            for j in range(k):
                row[1 + j] = self.columns[subset.columns[j], i]
            row[1 + k] = self.columns[self.p, i]
        flush(&queue)
        t.pivots[0], scratch[0], scratch[t.ld] = 1, 1, 0
        for j in range(k):
            scratch[1 + j], scratch[t.ld + 1 + j] = 1, self.floors[subset.columns[j]]
        if not inflation(&t, scratch, scratch + t.ld, 1, scratch + 2 * t.ld) < 1:
            return NAN
        return t.pivots[k + 1]


cdef inline Subset new_subset(Py_ssize_t* columns, double* memory, Py_ssize_t most) noexcept nogil:
    return Subset(0, columns, memory + 2 * most, memory, memory + most, 0, True)


cdef void drop_column(Subset* subset, Py_ssize_t column, double* scratch) noexcept nogil:
    """Remove a column, whose part of the factor becomes a rank-one update of the later rows."""
    cdef Py_ssize_t k = subset.size, at = 0, i, j
    while subset.columns[at] != column:
        at += 1
    subset.size -= 1
    for i in range(at, k - 1):
        subset.columns[i] = subset.columns[i + 1]
    if not subset.exact:
        return

    cdef double weight = subset.pivots[at], lead, pivot
    cdef double* leads = scratch
    cdef double* sines = scratch + k
    cdef double* source
    cdef double* row
    for i in range(at + 1, k + 1):
        source = subset.lower + i * (i - 1) // 2 if i < k else subset.response
        row = subset.lower + (i - 1) * (i - 2) // 2 if i < k else subset.response
        lead = source[at]
        for j in range(at):
            row[j] = source[j]
        for j in range(at + 1, i):
            lead -= leads[j] * source[j]
            row[j - 1] = source[j] + sines[j] * lead
        if i == k:
            subset.residual += weight * lead * lead
        else:
            pivot = subset.pivots[i] + weight * lead * lead
            leads[i], sines[i] = lead, weight * lead / pivot
            weight *= subset.pivots[i] / pivot
            subset.pivots[i - 1] = pivot
