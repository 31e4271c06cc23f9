# A sliding window: the rows held, and the downdates that take the oldest away.
#
# Removing a row subtracts, which loses as many digits as the pivots fall. So the triangle is
# rebuilt from the rows when a pivot falls far below its peak, and in any case each time that all
# the window's rows have been replaced.

cdef double MOST_FALL = 1e4
cdef double LEAST_SCALE = 1e-50  # forgetting is entered in the rows' counts before it passes this


cdef inline bint has_fallen(const Triangle* t, Ledger* ledger) noexcept nogil:
    cdef double least = ledger.scale / MOST_FALL
    cdef const double* peaks = peaks_of(ledger)
    cdef bint fallen = not t.tally[<int>COUNT] >= ledger.count_peak * least
    cdef Py_ssize_t j
    for j in range(t.size):
        fallen |= not t.pivots[j] >= peaks[j] * least
    if peaks[t.size] > ledger.residual_floor:
        fallen |= not t.pivots[t.size] >= peaks[t.size] * least
    # A collinear column's pivot can absorb the residuals, and their own sum then turns negative.
    return fallen or t.pivots[t.size] < -ledger.residual_floor * ledger.scale


@cython.final
@cython.internal
@cython.no_gc
cdef class Windows:
    """A ring of rows [x, y, weight, count] for each stream.

    A window of time adds each row's `Instant`, and does not wrap round. It holds the rows from the
    ledger's ``gone`` to its ``seen``, which a rebuild moves to the front.
    """

    cdef cnp.ndarray rings
    cdef double* first
    cdef Py_ssize_t length, p, width
    cdef bint timed
    cdef Reducer reducer

    cdef inline double* slot(self, Py_ssize_t stream, Py_ssize_t seen) noexcept nogil:
        if not self.timed:
            seen %= self.length
        return self.first + (stream * self.length + seen) * self.width

    cdef inline Instant* time_of(self, Py_ssize_t stream, Py_ssize_t seen) noexcept nogil:
        return <Instant*>(self.slot(stream, seen) + self.p + 3)

    cdef inline Py_ssize_t first_within(
        self, Py_ssize_t stream, const Ledger* ledger, Instant edge, TimeKind kind
    ) noexcept nogil:
        """The first row that is later than ``edge``. Rows at the stream's own time always stay."""
        cdef Py_ssize_t i = <Py_ssize_t>ledger.gone
        cdef Instant time
        while i < <Py_ssize_t>ledger.seen:
            time = self.time_of(stream, i)[0]
            if ticks_between(edge, time, kind) > 0 or ticks_between(time, ledger.time, kind) == 0:
                break
            i += 1
        return i

    cdef inline Event held(self, const double* slot, double scale) noexcept nogil:
        return Event(
            slot, slot[self.p], slot[self.p + 1], slot[self.p + 2] * scale, Instant(0, 0), 0
        )

    cdef inline void hold(self, double* slot, const Event* event, double scale) noexcept nogil:
        if event.weight * event.count > 0:
            copy(slot, event.x, self.p)
            slot[self.p], slot[self.p + 1] = event.y, event.weight
            slot[self.p + 2] = event.count / scale
        else:
            clear(slot, self.p + 3)

    cdef void rebuild(
        self, Py_ssize_t stream, const Triangle* t, Ledger* ledger, double* scratch
    ) noexcept nogil:
        cdef Py_ssize_t rows = min(<Py_ssize_t>ledger.seen, self.length), i
        cdef double* counts = self.slot(stream, 0) + self.p + 2
        cdef Py_ssize_t gone = <Py_ssize_t>ledger.gone
        if self.timed:
            rows -= gone
            memmove(
                self.slot(stream, 0), self.slot(stream, gone), rows * self.width * sizeof(double)
            )
            ledger.seen, ledger.gone = rows, 0
        if ledger.scale != 1:
            for i in range(rows):
                counts[i * self.width] *= ledger.scale
        self.reducer.segment = Segment(stream, 0, rows)
        self.reducer.reduce(t)
        clear(peaks_of(ledger), t.width)
        ledger.scale, ledger.count_peak = 1, 0
        kernels.column_squares(t, scratch)
        ledger.residual_floor = 1e-3 * rounding_floor(t, t.size, scratch[t.size])


cdef Windows new_windows(cnp.ndarray rings, Triangles like, bint timed):
    cdef Py_ssize_t p = like.p, width = p + 3 + 2 * timed
    require(
        rings.ndim == 3 and rings.dtype == FLOAT64 and cnp.PyArray_ISCARRAY(rings)
        and rings.shape[0] == like.count and rings.shape[1] > 0 and rings.shape[2] == width,
        "a ring of rows for each stream",
    )
    cdef Windows windows = Windows.__new__(Windows)
    windows.rings, windows.first = rings, values_of(rings)
    windows.length, windows.p = rings.shape[1], p
    windows.width, windows.timed = width, timed
    rows = Rows((rings[..., :p + 1],), rings[..., p + 1], rings[..., p + 2], stacked=True)
    windows.reducer = new_reducer(rows, like, False)
    return windows
