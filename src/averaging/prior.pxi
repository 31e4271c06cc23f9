# The prior over models. A term is eligible when the model has all the terms that it needs, and a
# model with a term that is not eligible has probability zero.

cdef enum:  # a model's log prior probability is a sum, with a function of each of these counts
    CHOSEN_TERMS
    DECLINED_TERMS  # terms that are eligible and left out
    ELIGIBLE_TERMS
    MODEL_COLUMNS
    PRIOR_COUNTS


@cython.final
@cython.no_gc
cdef class ModelPrior:
    """The log prior probabilities of subsets of some terms.

    Parameters
    ----------
    table : array of shape (PRIOR_COUNTS, p + 1)
        What each value of each count adds.
    terms : int
    links : array of shape (links, 2)
        Pairs of a term and one that it needs, in order of the first.
    """

    cdef const double[:, ::1] table
    cdef Py_ssize_t terms, p, dependents
    cdef const Py_ssize_t[::1] parents, parent_bounds, children, child_bounds
    cdef long long[63] dependent_bits, parent_bits  # of the terms that need others

    def __cinit__(self, const double[:, ::1] table not None, Py_ssize_t terms, links):
        child, parent = np.array(links, np.intp).reshape(-1, 2).T.copy()
        require(
            table.shape[0] == PRIOR_COUNTS and 0 <= terms < table.shape[1]
            and (np.diff(child) >= 0).all()
            and ((0 <= child) & (child < terms) & (0 <= parent) & (parent < terms)).all()
            and len(np.unique(child * terms + parent)) == len(child) and (child != parent).all(),
            "a row for each count, and distinct links between terms, in order",
        )
        self.table, self.terms, self.p = table, terms, table.shape[1] - 1
        order, each = np.argsort(parent, kind="stable"), np.arange(terms + 1)
        self.parents, self.parent_bounds = parent, np.searchsorted(child, each)
        self.children, self.child_bounds = child[order], np.searchsorted(parent[order], each)
        if terms < 63:
            for term in np.unique(child):
                self.dependent_bits[self.dependents] = 1 << term
                self.parent_bits[self.dependents] = (1 << parent[child == term]).sum()
                self.dependents += 1

    cdef inline double of_counts(
        self, Py_ssize_t chosen, Py_ssize_t eligible, Py_ssize_t columns
    ) noexcept nogil:
        return (
            self.table[<int>CHOSEN_TERMS, chosen]
            + self.table[<int>DECLINED_TERMS, eligible - chosen]
            + self.table[<int>ELIGIBLE_TERMS, eligible]
            + self.table[<int>MODEL_COLUMNS, columns]
        )

    cdef inline double of_subset(
        self, long long subset, Py_ssize_t chosen, Py_ssize_t columns
    ) noexcept nogil:
        """For under 63 terms, with a bit of ``subset`` for each."""
        cdef Py_ssize_t eligible = self.terms, i
        for i in range(self.dependents):
            if self.parent_bits[i] & ~subset:
                if self.dependent_bits[i] & subset:
                    return -INFINITY
                eligible -= 1
        return self.of_counts(chosen, eligible, columns)
