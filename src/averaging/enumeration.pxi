# Every subset of the terms, visited by the kernels of simd/subsets.h.
#
# Subsets are the leaves of a tree that includes or omits one term at each level. A subtree covers
# every choice of the last few terms. Its prefix is the choice of the earlier ones, and each lane of
# a vector has its own. The way down finds each model's residuals, and the way up averages their
# coefficients. Each subtree starts afresh from the root, so no rounding carries over.

cdef enum:
    KEPT = -1  # in place of a term's number, for a column that is in every model


@cython.final
@cython.no_gc
cdef class Enumeration:
    """The subsets of the terms of a problem whose columns have unit norm.

    Parameters
    ----------
    root : array
        The rounding floor of each column, then the rows of the triangle of [X y] from their
        diagonal on, ending with the residual squares. Those and ``added`` are shares of the total.
    terms : array of shape (p,)
        Each column's term, rising from 0 after any that are -1, for kept.
    branching : int
        How many of the last terms make up a subtree.
    prior : ModelPrior
    evidence : Evidence
    added, least : float
        What the prior adds to the residual squares, and the least that is not rounding.
    inflation : float
        The mean of the noise variance over its squared scale.
    """

    cdef Evidence evidence
    cdef ModelPrior prior
    cdef const double[::1] root
    cdef const Py_ssize_t[::1] terms
    cdef Py_ssize_t p, prefix_terms, leaves
    cdef readonly Py_ssize_t subtrees, subtree_models
    cdef double added, least, inflation

    def __cinit__(
        self, const double[::1] root not None, const Py_ssize_t[::1] terms not None,
        Py_ssize_t branching, ModelPrior prior not None, Evidence evidence not None,
        double added, double least, double inflation
    ):
        self.root, self.terms, self.prior, self.evidence = root, terms, prior, evidence
        self.added, self.least, self.inflation = added, least, inflation
        self.p, self.prefix_terms = terms.shape[0], prior.terms - branching
        steps = np.diff(terms, prepend=<int>KEPT)
        require(
            root.shape[0] == descent_entries(self.p) - FLOORS and evidence.largest >= self.p
            and ((steps == 0) | (steps == 1)).all() and steps.sum() == prior.terms <= 40
            and 0 <= branching <= 16 and self.prefix_terms >= 0 and prior.p == self.p,
            "a triangle, and terms in order",
        )
        self.subtree_models = self.leaves = PADDING << branching
        self.subtrees = padded(1LL << self.prefix_terms) // PADDING

    def run(self, Py_ssize_t first, Py_ssize_t last, double least_log, double least_key):
        """Visit subtrees ``first`` to ``last``; return (log scale, moments, sums, candidates).

        ``moments`` is (entries, lanes), laid out as the kernels' nodes. ``sums`` has the mass of
        the models with each column, then the mass times the noise. Masses are over the scale.
        ``candidates`` has rows (subset, log posterior, key, size, ratio) for the models that pass
        either threshold. A key adds to the log posterior an exponential that the subset fixes.
        """
        require(0 <= first <= last <= self.subtrees, "subtrees in range")
        cdef Walk walk = Walk(self)
        cdef Py_ssize_t subtree
        cdef cnp.ndarray candidates = new_matrix((last - first) * self.leaves, 5)
        walk.candidates = values_of(candidates)
        walk.least_log, walk.least_key = least_log, least_key
        with nogil:
            for subtree in range(first, last):
                walk.descend(subtree)
                if walk.weigh(subtree):
                    walk.ascend()
        return walk.log_scale, walk.moments, walk.sums, candidates[:walk.found].copy()


@cython.final
@cython.internal
@cython.no_gc
cdef class Walk:
    """One thread's scratch and totals for `Enumeration.run`."""

    cdef Enumeration tree
    cdef Buffer memory
    cdef cnp.ndarray moments, sums, offsets
    cdef double log_scale, least_log, least_key
    cdef Py_ssize_t found
    cdef Py_ssize_t* starts  # where each level of the descent begins
    cdef Py_ssize_t* groups  # and how many groups of nodes it has
    cdef double* total
    cdef double* masses
    cdef double* candidates
    cdef double* scratch
    cdef double* table  # rows for the leaves: READINGS, then sizes and ratios
    cdef double* nodes
    cdef double* spare_nodes

    def __cinit__(self, Enumeration tree not None):
        cdef Py_ssize_t p = tree.p, used = 0, widest = 0, j, entry
        self.tree, self.log_scale = tree, -INFINITY
        self.offsets = new_vector(2 * (p + 1), cnp.NPY_INTP)
        self.starts = <Py_ssize_t*>cnp.PyArray_DATA(self.offsets)
        self.groups = self.starts + p + 1
        for j in range(p + 1):
            self.groups[j] = self.groups[j - 1] << self.branches(j - 1) if j else 1
            self.starts[j] = used
            used += self.groups[j] * descent_entries(p - j) * PADDING
            widest = max(widest, self.groups[j] * self.ascent_step(j) * PADDING)
        self.memory = new_buffer(
            used + 2 * widest + (READINGS + 2) * tree.leaves + (p + 2) * PADDING
        )
        self.nodes = self.memory.values + used
        self.spare_nodes = self.nodes + widest
        self.table = self.spare_nodes + widest
        self.scratch = self.table + (READINGS + 2) * tree.leaves
        self.moments = np.zeros((ascent_entries(p + 1), <int>PADDING))
        self.sums = np.zeros(p + 1)
        self.total, self.masses = values_of(self.moments), values_of(self.sums)
        for entry in range(descent_entries(p)):
            for j in range(PADDING):
                self.memory.values[entry * PADDING + j] = (
                    tree.root[entry - FLOORS] if entry >= FLOORS else 0
                )

    cdef inline bint opens_term(self, Py_ssize_t j) noexcept nogil:
        return self.tree.terms[j] != (self.tree.terms[j - 1] if j else KEPT)

    cdef inline bint branches(self, Py_ssize_t j) noexcept nogil:
        return self.opens_term(j) and self.tree.terms[j] >= self.tree.prefix_terms

    cdef inline double* level(self, Py_ssize_t j) noexcept nogil:
        return self.memory.values + self.starts[j]

    cdef inline double* children(self, Py_ssize_t j, Py_ssize_t half) noexcept nogil:
        """Those of level j. Where it branches, the second half include column j."""
        cdef Py_ssize_t entries = descent_entries(self.tree.p - j - 1)
        return self.level(j + 1) + half * self.groups[j] * entries * PADDING

    cdef Py_ssize_t ascent_step(self, Py_ssize_t j) noexcept nogil:
        """The entries that a node of level j needs, to grow until it is next merged."""
        while j > 0:
            j -= 1
            if self.branches(j):
                break
        return ascent_entries(self.tree.p - j + 1)

    cdef void descend(self, Py_ssize_t subtree) noexcept nogil:
        cdef Py_ssize_t p = self.tree.p, term, half, j, lane
        cdef double[PADDING] choices
        cdef double bit
        for j in range(p):
            term = self.tree.terms[j]
            bit = (1LL << term) if self.opens_term(j) else 0
            for half in range(1 + self.branches(j)):
                for lane in range(PADDING):
                    if term == KEPT:
                        choices[lane] = 1
                    elif term >= self.tree.prefix_terms:
                        choices[lane] = half
                    else:  # fuller models come first, and soon raise the thresholds
                        choices[lane] = 1 - ((subtree * PADDING + lane) >> term & 1)
                kernels.decide_column(
                    self.level(j), self.children(j, half), self.groups[j], p - j - 1,
                    &choices[0] if bit or term == KEPT else NULL, bit, self.scratch,
                )

    cdef bint weigh(self, Py_ssize_t subtree) noexcept nogil:
        """Turn the leaves into nodes for the ascent; false if none has any probability."""
        cdef Py_ssize_t n = self.tree.leaves, step = descent_entries(0) * PADDING, i, lane
        cdef Py_ssize_t lanes = min(PADDING, (1LL << self.tree.prefix_terms) - subtree * PADDING)
        cdef const double* leaves = self.level(self.tree.p)
        cdef const double* leaf
        cdef double* logs = self.table
        cdef double* sizes = logs + READINGS * n
        cdef double* ratios = sizes + n
        cdef double top = -INFINITY, added = self.tree.added, least = self.tree.least
        cdef bint sound
        for i in range(n // PADDING):
            leaf = leaves + i * step
            for lane in range(PADDING):
                sound = leaf[SIZE * PADDING + lane] < DEFICIENT
                sizes[i * PADDING + lane] = leaf[SIZE * PADDING + lane] if sound else 0
                ratios[i * PADDING + lane] = (
                    min(max(leaf[FLOORS * PADDING + lane] + added, least), 1) if sound else 1
                )
        self.tree.evidence.evaluate(sizes, ratios, n, logs)
        for i in range(n):
            lane = <size_t>i % PADDING
            leaf = leaves + <size_t>i // PADDING * step + lane
            if leaf[SIZE * PADDING] < DEFICIENT and lane < lanes:
                logs[i] += self.tree.prior.of_subset(
                    <long long>leaf[SUBSET * PADDING], <Py_ssize_t>leaf[TERMS * PADDING],
                    <Py_ssize_t>sizes[i],
                )
            else:
                logs[i] = -INFINITY
            if logs[i] > -INFINITY:
                top = max(top, logs[i])
                self.consider(leaf[SUBSET * PADDING], logs[i], sizes[i], ratios[i])
        if not top > self.log_scale - 700:
            return False
        self.rescale(max(top, self.log_scale))
        kernels.exps(logs, n, self.log_scale)
        self.make_nodes()
        return True

    cdef inline void consider(
        self, double subset, double log_mass, double size, double ratio
    ) noexcept nogil:
        # SplitMix64's mixing function. Its leading zeros bound the exponential, and save the log.
        cdef unsigned long long mixed = (<long long>subset + 1) * 0x9E3779B97F4A7C15ULL
        mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9ULL
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBULL | 1
        cdef double key = log_mass + (simd.leading_zeros(mixed) + 1) * M_LN2
        cdef double* out = self.candidates + 5 * self.found
        if key >= self.least_key or log_mass >= self.least_log:
            key = log_mass - log(mixed / 18446744073709551616.0)
            out[0], out[1], out[2], out[3], out[4] = subset, log_mass, key, size, ratio
            self.found += key >= self.least_key or log_mass >= self.least_log

    cdef void rescale(self, double log_scale) noexcept nogil:
        cdef double factor = exp(self.log_scale - log_scale), mass
        cdef Py_ssize_t i
        self.log_scale = log_scale
        for i in range(PADDING):
            mass = self.total[MASS * PADDING + i] * factor
            self.total[MASS * PADDING + i] = mass if mass > 1e-305 else 0  # else 1 / mass overflows
        for i in range(self.tree.p + 1):
            self.masses[i] *= factor

    cdef void make_nodes(self) noexcept nogil:
        cdef Py_ssize_t n = self.tree.leaves, step = self.ascent_step(self.tree.p), i, lane
        cdef double[PADDING] noise
        cdef double inflation = self.tree.inflation
        cdef const double* leaf
        cdef double* node
        clear(noise, PADDING)
        for i in range(n // PADDING):
            leaf, node = self.table + i * PADDING, self.nodes + i * step * PADDING
            copy(node + MASS * PADDING, leaf, PADDING)
            copy(node + ascent_entries(0) * PADDING, leaf + SHRINKAGE * n, PADDING)
            copy(node + (ascent_entries(0) + 1) * PADDING, leaf + SHRINKAGE_VARIANCE * n, PADDING)
            for lane in range(PADDING):
                node[NODE_NOISE * PADDING + lane] = inflation * leaf[SHRUNK_NOISE * n + lane]
                noise[lane] += leaf[lane] * leaf[NOISE * n + lane]
        for lane in range(PADDING):
            self.masses[self.tree.p] += noise[lane]

    cdef void ascend(self) noexcept nogil:
        cdef Py_ssize_t p = self.tree.p, step, groups, half, j
        cdef double* nodes = self.nodes
        cdef double* spare = self.spare_nodes
        for j in range(p - 1, -1, -1):
            step, groups = self.ascent_step(j + 1), self.groups[j]
            for half in range(1 + self.branches(j)):
                self.masses[j] += kernels.recall_column(
                    nodes + half * groups * step * PADDING, step, self.level(j),
                    self.children(j, half), groups, p - j - 1, self.scratch,
                )
            if self.branches(j):
                kernels.merge_nodes(
                    nodes, nodes + groups * step * PADDING, step, spare, self.ascent_step(j),
                    groups, p - j + 1, self.scratch,
                )
                nodes, spare = spare, nodes
        kernels.merge_nodes(self.total, nodes, 0, self.total, 0, 1, p + 1, self.scratch)
