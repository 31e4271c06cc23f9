# One row of data: reading it, checking it, and what it and the passing of time do to a triangle.

cdef double LARGEST_VALUE = 1e140  # its square still leaves room to sum


cdef struct Event:
    const double* x
    double y, weight, count
    Instant time  # only a timed stream reads it
    double elapsed  # since the stream's last row: 1 without times, else set by `Learners.arrive`


cdef inline double value_in(const Triangle* t, const Event* event, Py_ssize_t j) noexcept nogil:
    """A row's entry in column j of a triangle, after the intercept's."""
    return event.y if j == t.size else event.x[j - 1]


cdef extern from "numpy/arrayscalars.h":  # read in place, since converting one allocates a float
    ctypedef struct PyFloatScalarObject:
        float obval
    ctypedef struct PyLongScalarObject:
        long obval
    ctypedef struct PyIntScalarObject:
        int obval


cdef inline bint take_number(value, double* out) noexcept:
    """Read a float or a small integer. No Python code runs."""
    cdef int overflow = 0
    if type(value) is NUMPY_FLOAT32:
        out[0] = (<PyFloatScalarObject*><PyObject*>value).obval
    elif type(value) is NUMPY_LONG:
        out[0] = (<PyLongScalarObject*><PyObject*>value).obval
    elif type(value) is NUMPY_INT:
        out[0] = (<PyIntScalarObject*><PyObject*>value).obval
    elif isinstance(value, float):
        out[0] = PyFloat_AS_DOUBLE(value)
    elif isinstance(value, int):
        out[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
    elif type(value) in NUMPY_INTEGERS or type(value) is NUMPY_BOOL:
        out[0] = PyFloat_AsDouble(value)
    else:
        return False
    return not overflow


cdef inline bint take_factor(value, bint has_column, double* out) noexcept:
    """Read a weight or a count. None means 1, unless there is a column for Python to read."""
    out[0] = 1
    return not has_column if value is None else take_number(value, out)


cdef object NUMPY_FLOAT32 = np.float32, NUMPY_LONG = np.dtype("l").type, NUMPY_INT = np.intc
cdef object NUMPY_BOOL = np.bool_
cdef frozenset NUMPY_INTEGERS = frozenset([np.dtype(code).type for code in "bBhHiIlLqQ"])


cdef inline bint is_valid(const Event* event, Py_ssize_t p) noexcept nogil:
    """Whether a row is finite, with a weight and count that are too, and cannot overflow."""
    cdef double weight = event.weight * event.count, size = 1 + fabs(event.y)
    cdef Py_ssize_t j
    for j in range(p):
        size += fabs(event.x[j])
    return (
        event.weight >= 0 and 0 <= event.count < LARGEST_VALUE
        and size < LARGEST_VALUE and weight * size * size < MOST_SQUARES * 1e-10
    )


cdef bint is_missing(const Event* event, Py_ssize_t p) noexcept nogil:
    """Whether a row has a NaN, and nothing else that is wrong."""
    cdef bint missing = isnan(event.y) or isnan(event.weight) or isnan(event.count)
    cdef bint bad = isinf(event.y) or isinf(event.count) or event.count < 0
    cdef Py_ssize_t j
    for j in range(p):
        missing |= isnan(event.x[j]) != 0
        bad |= isinf(event.x[j]) != 0
    return missing and not (bad or isinf(event.weight) or event.weight < 0)


cdef inline void shift_event(const Triangle* t, const Event* event, double* row) noexcept nogil:
    cdef Py_ssize_t j
    clear(row + padded(t.width) - PADDING, PADDING)
    row[0] = 1
    for j in range(1, t.size):
        row[j] = event.x[j - 1] - t.origin[j]
    row[t.size] = event.y - t.origin[t.size]


cdef inline void tally_event(const Triangle* t, const Event* event, double sign) noexcept nogil:
    t.tally[<int>COUNT] += sign * event.count
    if event.weight != 1:
        t.tally[<int>LOG_WEIGHT] += sign * event.count * log(event.weight)


cdef inline double rotate_event(
    const Triangle* t, const Event* event, double sign, double* row
) noexcept nogil:
    """Add a row, or with ``sign`` -1 remove it; return the smaller determinant over the larger.

    No eigenvalue of the regressors' matrix changes by more than that ratio.
    """
    cdef double before = sign * event.weight * event.count, after = before
    cdef Py_ssize_t j
    if before > t.pivots[0]:
        for j in range(1, t.width):
            adopt_origin(t, j, value_in(t, event, j))
    shift_event(t, event, row)
    kernels.rotate(t, row, &after, 1)
    recentre(t)
    tally_event(t, event, sign)
    return after / before if sign > 0 else before / after


cdef inline void mark_tiny_values(const Triangle* t, const Event* event) noexcept nogil:
    """Give a column that varies too little to square the pivot UNDERFLOWED, in place of zero."""
    cdef double value, change
    cdef Py_ssize_t j
    for j in range(t.width):
        if t.pivots[j] < UNDERFLOWED:
            value = 1 if j == 0 else value_in(t, event, j)
            change = value - t.origin[j]
            if value and change and event.weight * event.count * change * change < LEAST_SQUARES:
                t.pivots[j] = UNDERFLOWED


cdef inline bint fade(const Triangle* t, double factor, double* scratch) noexcept nogil:
    """Multiply the count of every row by ``factor``; false if that erased a pivot.

    ``scratch`` holds BATCH rows.
    """
    cdef bint erased = False
    cdef Py_ssize_t j
    t.tally[<int>COUNT] *= factor
    t.tally[<int>LOG_WEIGHT] *= factor
    for j in range(t.width):
        if t.pivots[j] * factor >= LEAST_SQUARES:
            t.pivots[j] *= factor
        elif 0 < t.pivots[j] <= DBL_MAX:
            erase_pivot(t, j, scratch)
            erased = True
    if t.pivots[0] == 0:
        reset(t)
    return not erased


cdef void erase_pivot(const Triangle* t, Py_ssize_t j, double* scratch) noexcept nogil:
    """Zero a pivot that forgetting has all but erased, since subnormal numbers are slow."""
    cdef Py_ssize_t i
    # In tiny units, a column with such a pivot may still explain much of the later ones.
    hand_down(t, j, scratch)
    for i in range(min(j, t.size)):
        if fabs(t.upper[i * t.ld + j]) < 1 / LARGEST_VALUE:
            t.upper[i * t.ld + j] = 0
    if fabs(t.origin[j]) < 1 / LARGEST_VALUE:
        t.origin[j] = 0


def erase_quiet_columns(Triangles data not None):
    """Finish forgetting each column, of X or y, that is next to nothing beside the other side.

    A column in tiny units is as small, but its correlation with y has not faded below rounding.
    """
    cdef Buffer memory = new_buffer(data.ld())
    cdef double* squares = memory.values
    cdef Py_ssize_t y = 1 + data.p, model, quiet, i, j
    cdef double slope, other
    cdef Triangle t
    for model in range(data.count):
        t = data.at(model)
        kernels.column_squares(&t, squares)
        for j in range(1, y):
            slope = fabs(t.upper[j * t.ld + y])
            quiet, other = j if squares[j] < squares[y] else y, max(squares[j], squares[y])
            if not (
                LEAST_SQUARES <= squares[quiet] < 1e-200 * other
                and 0 < slope < 1e-50 * sqrt(squares[y]) / sqrt(squares[j])
            ):
                continue
            t.pivots[quiet] = 0
            for i in range(quiet):
                t.upper[i * t.ld + quiet] = 0
            if t.pivots[0] * t.origin[quiet] * t.origin[quiet] < 1e-200 * other:
                t.origin[quiet] = 0


@cython.final
@cython.internal
@cython.no_gc
cdef class Events:
    """The rows [X, y] of one model of a `Rows`, one at a time."""

    cdef Rows rows
    cdef Times times
    cdef Buffer memory
    cdef Block block
    cdef Py_ssize_t model, start, stop
    cdef Event event
    cdef double* zeros  # what `survey` has found in each column
    cdef double* fractions

    cdef inline void turn_to(self, Segment rows) noexcept nogil:
        """Read these rows next, and none beyond them."""
        self.model, self.stop, self.block.count = rows.model, rows.stop, 0

    cdef inline Event* at(self, Py_ssize_t i) noexcept nogil:
        cdef Block* block = &self.block
        cdef Py_ssize_t p = self.rows.width - 1, j
        cdef Segment rest = Segment(self.model, i, self.stop)
        cdef double* x = self.memory.values
        if not self.start <= i < self.start + block.count:
            self.start = i
            self.rows.pack(block, rest, block.zeros, 1)
            self.rows.pack_factors(block, rest)
        if self.times is not None:
            self.event.time = self.times.instants[self.rows.position(i)]
        i -= self.start
        for j in range(p):
            x[j] = block.values[(1 + j) * block.stride + i]
        self.event.y = block.values[(1 + p) * block.stride + i]
        self.event.weight, self.event.count = block.spare[i], block.spare[block.stride + i]
        return &self.event

    cdef bint all_valid(self) noexcept nogil:
        cdef Segment rest = Segment(self.model, 0, self.stop)
        cdef double[TALLIES] ignored = [0, 0, 0]
        while rest.start < rest.stop:
            if self.survey(&self.block, rest, ignored) < 0:
                return False
            rest.start += self.block.height
        self.turn_to(rest)
        return True

    cdef Py_ssize_t survey(self, Block* block, Segment rest, double* tally) noexcept nogil:
        """Load a block, unshifted; return its rows of any weight, or -1 if one is not valid."""
        if not self.rows.load(block, rest, block.zeros, tally):
            return -1
        cdef Py_ssize_t count = block.count, i
        cdef Py_ssize_t live = kernels.survey(
            block.values + block.stride, block.stride, count, self.rows.width, block.values,
            self.zeros, self.fractions, block.ahead,
        )
        cdef bint is_plausible = live >= 0
        for i in range(count if self.rows.counts.width else 0):
            is_plausible &= block.spare[block.stride + i] < 1e50
        if is_plausible:
            return live
        live = 0
        self.turn_to(rest)
        for i in range(count):
            if not self.admits(self.at(rest.start + i)):
                return -1
            live += self.event.weight * self.event.count > 0
        return live

    cdef inline bint admits(self, Event* event) noexcept nogil:
        """Whether a row can be learnt. One that is to be dropped loses its weight."""
        if is_valid(event, self.rows.width - 1):
            return True
        if not (self.rows.drop_missing and is_missing(event, self.rows.width - 1)):
            return False
        event.weight = event.count = 0
        return True


cdef Events new_events(Rows rows, Py_ssize_t p, Times times=None):
    require(rows.width == p + 1 and rows.models >= 1, "a response after the columns")
    require(times is None or times.n == rows.n, "a time for each row")
    cdef Events events = Events.__new__(Events)
    events.rows, events.times, events.stop = rows, times, rows.length()
    cdef Py_ssize_t ld = padded(rows.width)
    events.memory = new_block(&events.block, min(rows.n, 64), 1 + rows.width, 3 * ld)
    events.zeros, events.fractions = events.memory.values + ld, events.memory.values + 2 * ld
    clear(events.zeros, 2 * ld)
    events.event.x, events.event.elapsed = events.memory.values, 1
    return events
