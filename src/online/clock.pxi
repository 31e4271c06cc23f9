# Times, as pairs of doubles that keep every nanosecond. `blm/online/times.py` makes them.

cdef double NANOSECONDS_A_DAY = 86400e9
cdef double EXACT_INTEGERS = 2.0**53


cdef extern from "<math.h>":
    double exp2(double) nogil


cpdef enum TimeKind:
    ANY  # nothing has settled it yet
    NUMBERS
    DATES  # one of the next two
    NAIVE
    ZONED


cdef struct Instant:  # or a duration
    double whole, part  # days and nanoseconds; or a number, and what rounding it left over


cdef inline double ticks_between(Instant start, Instant end, TimeKind kind) noexcept nogil:
    """The nanoseconds, or the plain difference. Its sign is exact."""
    cdef double parts = 1 if kind == TimeKind.NUMBERS else NANOSECONDS_A_DAY
    return (end.whole - start.whole) * parts + (end.part - start.part)


cdef inline double time_between(Instant start, Instant end, TimeKind kind) noexcept nogil:
    """The days, or the plain difference."""
    cdef double ticks = ticks_between(start, end, kind)
    return ticks if kind == TimeKind.NUMBERS else ticks * (1 / NANOSECONDS_A_DAY)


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


cdef inline TimeKind take_instant(value, Instant* out) noexcept:
    """Read a number or a NumPy date, and return its kind; ANY if Python must read it."""
    cdef long long ticks, tick, days
    cdef int unit
    out.part = 0
    if type(value) is NUMPY_DATE:
        ticks, unit = cnp.get_datetime64_value(value), <int>cnp.get_datetime64_unit(value)
        tick = nanoseconds_in(unit) * (<cnp.PyDatetimeScalarObject*>value).obmeta.num
        if not 0 < tick <= NANOSECONDS_A_DAY or <long long>NANOSECONDS_A_DAY % tick or ticks < 0:
            return TimeKind.ANY
        days = ticks // (<long long>NANOSECONDS_A_DAY // tick)
        out.whole, out.part = days, ticks % (<long long>NANOSECONDS_A_DAY // tick) * tick
        return TimeKind.NAIVE
    if type(value) is bool or type(value) is NUMPY_BOOL or not take_number(value, &out.whole):
        return TimeKind.ANY
    return TimeKind.NUMBERS if fabs(out.whole) < EXACT_INTEGERS else TimeKind.ANY


cdef object NUMPY_DATE = np.datetime64


cdef inline long long nanoseconds_in(int unit) noexcept:
    if unit == <int>cnp.NPY_FR_D:
        return <long long>NANOSECONDS_A_DAY
    if unit == <int>cnp.NPY_FR_h or unit == <int>cnp.NPY_FR_m:
        return (3600 if unit == <int>cnp.NPY_FR_h else 60) * <long long>1e9
    if <int>cnp.NPY_FR_s <= unit <= <int>cnp.NPY_FR_ns:
        return <long long>(1000.0 ** (<int>cnp.NPY_FR_ns - unit))
    return 0


cdef inline double left_after(double elapsed, double half_life) noexcept nogil:
    return 1 if half_life == INFINITY else exp2(-elapsed / half_life)


@cython.final
cdef class Clock:
    """What the passing of time does to streams. ``span`` is their window, as a pair.

    Without ``timed``, each row takes one unit of time. ``kind`` is what their times must be.
    """

    cdef bint timed
    cdef TimeKind kind
    cdef Instant span
    cdef double half_life, noise_half_life

    def __cinit__(
        self, bint timed=False, int kind=0, span=(0, 0), double half_life=INFINITY,
        double noise_half_life=INFINITY
    ):
        require(TimeKind.ANY <= kind <= TimeKind.ZONED, "a kind of time")
        require(half_life > 0 and noise_half_life > 0, "positive half-lives")
        self.timed, self.kind = timed, <TimeKind>kind
        self.span.whole, self.span.part = span
        self.half_life, self.noise_half_life = half_life, noise_half_life
