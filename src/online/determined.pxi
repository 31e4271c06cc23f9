# Predicting from rows that leave some slopes undetermined, as when a column has been stuck at one
# value for as long as a stream remembers.
#
# Such a column follows from the columns before it. A new row in which it follows from them in the
# same way has the same prediction whatever the slope is, so the slope is pinned at zero: the fit is
# that without the column. Any other row has no prediction.

# A column with more of its squares than this left unexplained is plainly not a combination.
cdef double PLAINLY_FREE = 1e-4
# A new row may break a dependence by ten times what rounding could have left in the rows held.
cdef double ALLOWED_SQUARES = 100

cdef enum:
    PINNING_ROWS = BATCH + 2


cdef bint condition_pinned(
    PriorRows prior, const Triangle* data, const Triangle* post, double* floors, double* scratch
) noexcept nogil:
    """Set ``post`` to the posterior with its undetermined slopes pinned; false if there is none.

    ``floors`` becomes the squares that rounding may leave in each pinned column, and -1 for the
    others. ``scratch`` holds PINNING_ROWS rows.
    """
    cdef double* squares = scratch
    cdef double floor
    cdef Py_ssize_t j
    if data.pivots[0] == 0 or prior.underflows(data, scratch):
        return False
    kernels.column_squares(data, squares)
    if not could_have_df(prior, data, squares):
        return False
    assign(post, data)
    if prior.adds_rows:
        if not prior.add_rows(post, scratch):
            return False
        kernels.column_squares(post, squares)

    floors[0] = -1
    for j in range(1, post.size):
        floor = dependence_floor(prior, post, j, squares, scratch + post.ld)
        floors[j] = -1
        if post.pivots[j] <= floor:
            hand_down(post, j, scratch + post.ld)
            # Forgetting leaves values that are too small to square in a column of zeros.
            floors[j] = max(floor, LEAST_SQUARES)
    if prior.zellner:
        prior.shrink(post)
    for j in range(1, post.size):
        if floors[j] >= 0:
            post.pivots[j] = INFINITY
            # A pin does the work of a row, and so gives back the slope's degree of freedom.
            if prior.is_flat[j] and not prior.zellner:
                post.tally[<int>COUNT] += 1
    return prior.has_df(post) and prior.s + post.pivots[post.size] <= DBL_MAX


cdef bint could_have_df(
    PriorRows prior, const Triangle* data, const double* squares
) noexcept nogil:
    """Whether pinning could leave any degrees of freedom. This quickly rules out the first rows."""
    cdef double df = prior.df(data)
    cdef Py_ssize_t j
    for j in range(1, data.size):
        df += data.pivots[j] <= (
            PLAINLY_FREE * squares[j] + data.size * rounding_floor(data, j, squares[j])
        )
    return prior.noise_var > 0 or df > 0


cdef double dependence_floor(
    PriorRows prior, const Triangle* t, Py_ssize_t j, const double* squares, double* slopes
) noexcept nogil:
    """The pivot at or under which column j follows from those before it.

    It counts their rounding too, by the column's slopes on them. The factor of ``t.size`` makes
    sure that the columns which are kept pass the test of rank together.
    """
    cdef double floor = own_floor(prior, t, j, squares)
    cdef Triangle earlier = t[0]
    cdef Py_ssize_t i
    if squares[j] > t.size * floor and t.pivots[j] < PLAINLY_FREE * squares[j]:
        earlier.size = j + 1
        clear(slopes, t.ld)
        slopes[j] = 1
        kernels.backward(&earlier, slopes)
        for i in range(1, j):
            floor += slopes[i] * own_floor(prior, t, i, squares) * slopes[i]
    return t.size * floor


cdef inline double own_floor(
    PriorRows prior, const Triangle* t, Py_ssize_t j, const double* squares
) noexcept nogil:
    if isinf(t.pivots[j]):  # the prior fixes this slope
        return 0
    return rounding_floor(t, j, squares[j]) if prior.is_flat[j] else ROUNDING_SHARE * squares[j]


cdef Py_ssize_t find_departure(
    const Triangle* post, const double* floors, Moments moments, const double* solved
) noexcept nogil:
    """The first pinned column whose dependence a row breaks, or 0.

    ``moments`` and ``solved`` are what `predict_row` made of the row.
    """
    cdef Py_ssize_t j
    for j in range(1, post.size):
        if floors[j] >= 0:
            if fabs(solved[j]) > sqrt(ALLOWED_SQUARES * floors[j]) * sqrt(moments.variance):
                return j
    return 0


@cython.final
cdef class Pinned:
    """The posteriors of a stack of triangles, for predictions at the rows that they determine."""

    cdef readonly Conditioned posteriors
    cdef cnp.ndarray floors

    def __cinit__(self, PriorRows prior not None, Triangles data not None):
        require(data.k == 1, "one response")
        cdef Conditioned posteriors = Conditioned(prior, data)
        cdef Buffer memory = new_buffer(PINNING_ROWS * data.ld())
        cdef Triangle rows, post
        cdef double* floors
        cdef double margin
        cdef Status status
        cdef Py_ssize_t i
        posteriors.triangles = Triangles(data.count, data.p, 1)
        self.posteriors, self.floors = posteriors, np.full((data.count, 1 + data.p), -1.0)
        for i in range(data.count):
            rows, post = data.at(i), posteriors.triangles.at(i)
            floors = values_of(self.floors) + i * rows.size
            status = prior.condition(&rows, &post, memory.values, &margin)
            if status != Status.OK and condition_pinned(prior, &rows, &post, floors, memory.values):
                status = Status.OK
            posteriors.statuses[i] = status
            posteriors.failures += status != Status.OK
            posteriors.record(i, memory.values)

    def __reduce__(self):
        return Pinned, (self.posteriors.prior, self.posteriors.data)

    def departures(self, const double[:, ::1] X not None, const Py_ssize_t[::1] own=None):
        """Return, for each triangle and row of X, the column of [1 X] that departs, or 0.

        If each row has its ``own`` triangle, the result has one line.
        """
        cdef Triangles triangles = self.posteriors.triangles
        require(X.shape[1] == triangles.p, "a column for each slope")
        cdef Buffer memory = new_buffer(2 * triangles.ld())
        cdef bint shared = own is None
        require(shared or own.shape[0] == X.shape[0], "a triangle for each row")
        cdef Py_ssize_t[:, ::1] columns = np.zeros(
            (triangles.count if shared else 1, X.shape[0]), np.intp
        )
        cdef Py_ssize_t i, row
        cdef Triangle post
        for i in np.flatnonzero((self.floors >= 0).any(axis=1)):
            post = triangles.at(i)
            for row in range(X.shape[0]):
                if shared or own[row] == i:
                    columns[i * shared, row] = find_departure(
                        &post, values_of(self.floors) + i * post.size,
                        predict_row(&post, &X[row, 0], memory.values), memory.values + post.ld,
                    )
        return np.asarray(columns)
