# Times, as pairs of doubles that keep every nanosecond. `blm/online/times.py` makes them.

cdef double NANOSECONDS_A_DAY = 86400e9
cdef double EXACT_INTEGERS = 2.0**53


cpdef enum TimeKind:
    ANY  # nothing has settled it yet
    NUMBERS
    DATES  # one of the next two
    NAIVE
    ZONED


cdef struct Instant:  # or a duration
    double whole, part  # days and nanoseconds; or a number, and what rounding it left over


cdef inline double time_between(Instant start, Instant end, TimeKind kind) noexcept nogil:
    """The days, or the plain difference. Its sign is exact."""
    cdef double parts = 1 if kind == TimeKind.NUMBERS else NANOSECONDS_A_DAY
    return ((end.whole - start.whole) * parts + (end.part - start.part)) / parts


cdef inline Instant earlier_by(Instant time, Instant span) noexcept nogil:
    cdef Instant edge = Instant(time.whole - span.whole, time.part - span.part)
    if fabs(edge.whole) + span.whole >= EXACT_INTEGERS:
        edge.part += (time.whole - edge.whole) - span.whole
    return edge


cdef inline bint can_follow(TimeKind settled, TimeKind kind) noexcept nogil:
    if settled == TimeKind.DATES:
        return kind != TimeKind.NUMBERS
    return settled == kind or settled == TimeKind.ANY or kind == TimeKind.ANY


@cython.final
@cython.no_gc
cdef class Times:
    """The times of some rows: finite ``pairs`` of shape (n, 2), all of one ``kind``."""

    cdef readonly cnp.ndarray pairs
    cdef readonly TimeKind kind
    cdef const Instant* instants
    cdef Py_ssize_t n

    def __cinit__(self, pairs, int kind):
        self.pairs = np.ascontiguousarray(pairs, np.float64)
        require(self.pairs.ndim == 2 and self.pairs.shape[1] == 2, "pairs")
        require(TimeKind.ANY <= kind <= TimeKind.ZONED, "a kind of time")
        self.instants, self.n = <Instant*>values_of(self.pairs), self.pairs.shape[0]
        self.kind = <TimeKind>kind

    def __reduce__(self):
        return Times, (self.pairs, <int>self.kind)
