# What a stream remembers beside its triangle, to tell when taking a row out has cost digits.
#
# A ledger is a row of doubles, and is saved as one: these fields, then the peak of each pivot, and
# then a census of each column's zeros and fractions. A peak is the largest value that a pivot has
# had. Peaks are stored divided by `scale`, so that forgetting need not update each one.

cdef struct Ledger:
    double seen  # rows that the stream has been given, less any removed
    double scale  # the product of the forgetting factors since the triangle was last rebuilt
    double residual_floor  # a residual sum under this is rounding, whose falls mean nothing
    double count_peak  # the peak of the number of rows held
    # Files hold the rest apart, and only for streams that need it.
    double has_time  # whether `time` is set
    Instant time  # of the last row
    double gone  # of the rows `seen` in a window of time, those that have left it
    double has_shed  # whether any ever has
    double noise_squares, noise_df  # σ²'s own memory


LEDGER_EXTRAS = (4, sizeof(Ledger) // sizeof(double))  # where that rest starts and stops


# The scale of a stream with no window once it has faded at all, after which `remove` is refused.
cdef double FORGOTTEN = 0.5
# The rows seen by a stream that started from a fit, and so knows nothing of them one by one.
cdef double UNCOUNTED = 2.0**52


cdef inline Py_ssize_t ledger_length(Py_ssize_t width) noexcept nogil:
    return sizeof(Ledger) // sizeof(double) + 2 * width


cdef inline Ledger* ledger_at(cnp.ndarray ledgers, Py_ssize_t i) noexcept:
    return <Ledger*>(values_of(ledgers) + i * ledgers.shape[1])


cdef inline double* peaks_of(Ledger* ledger) noexcept nogil:
    return <double*>(ledger + 1)


cdef inline double* census_of(const Triangle* t, Ledger* ledger) noexcept nogil:
    """For each column, twice the number of its zeros, plus one once it `has_fractions`.

    The intercept's entry is one once all the columns have, after which rows need no such test.
    """
    return peaks_of(ledger) + t.width


cdef inline bint has_fractions(double census) noexcept nogil:
    """Whether a column has held anything but small integers, in rows of ordinary weight."""
    return <long long>census & 1


cdef inline bint is_all_zero(const Triangle* t, Ledger* ledger, Py_ssize_t j) noexcept nogil:
    return census_of(t, ledger)[j] >= 2 * ledger.seen


cdef inline void reset_ledger(const Triangle* t, Ledger* ledger) noexcept nogil:
    clear(<double*>ledger, ledger_length(t.width))
    ledger.scale = 1


cdef inline void note_peaks(const Triangle* t, Ledger* ledger) noexcept nogil:
    cdef double unscale = 1 / ledger.scale
    cdef double* peaks = peaks_of(ledger)
    cdef Py_ssize_t j
    ledger.count_peak = max(ledger.count_peak, t.tally[<int>COUNT] * unscale)
    for j in range(t.width):
        peaks[j] = max(peaks[j], t.pivots[j] * unscale)


cdef inline void note_row(const Triangle* t, const Event* event, Ledger* ledger) noexcept nogil:
    """Enter a row that was learnt in the census."""
    cdef double* census = census_of(t, ledger)
    cdef bint ordinary = 0.01 < event.weight * event.count < 100
    cdef double value
    cdef Py_ssize_t j
    ledger.seen += 1
    for j in range(1, t.size):
        census[j] += 2.0 if event.x[j - 1] == 0 else 0.0
    census[t.size] += 2 * (event.y == 0)
    if census[0] == 0:
        census[0] = 1
        for j in range(1, t.width):
            if not has_fractions(census[j]):
                value = value_in(t, event, j)
                if ordinary and fabs(value) <= 100 and value == <int>value:
                    census[0] = 0
                else:
                    census[j] += 1


cdef inline void note_rows(const Triangle* t, const double* more, Ledger* ledger) noexcept nogil:
    """Enter the census of ``more`` rows, which has their number in the intercept's place."""
    cdef double* census = census_of(t, ledger)
    cdef Py_ssize_t j
    ledger.seen += more[0]
    for j in range(1, t.width):
        census[j] += more[j] - (has_fractions(census[j]) and has_fractions(more[j]))


cdef inline void strike_row(const Triangle* t, const Event* event, Ledger* ledger) noexcept nogil:
    """Take a row out of the census."""
    cdef double* census = census_of(t, ledger)
    cdef Py_ssize_t j
    ledger.seen = max(ledger.seen - 1, 1)
    for j in range(1, t.width):
        if value_in(t, event, j) == 0 and census[j] >= 2:
            census[j] -= 2


cdef cnp.ndarray new_ledgers(Triangles data):
    """Ledgers for streams that start from ``data``."""
    cdef cnp.ndarray ledgers = new_matrix(data.count, ledger_length(data.p + 2))
    cdef Ledger* ledger
    cdef Triangle t
    cdef Py_ssize_t i
    for i in range(data.count):
        t, ledger = data.at(i), ledger_at(ledgers, i)
        reset_ledger(&t, ledger)
        note_uncounted(&t, ledger)
    return ledgers


cdef inline void note_uncounted(const Triangle* t, Ledger* ledger) noexcept nogil:
    """Mark a ledger that has counted none of the rows in its triangle."""
    cdef Py_ssize_t j
    if t.pivots[0] > 0 and ledger.seen == 0:
        ledger.seen = UNCOUNTED
        for j in range(t.width):
            census_of(t, ledger)[j] = 1


cdef bint are_ledgers_of(cnp.ndarray ledgers, Triangles data) except -1:
    """Whether an array, which may come from a file, can serve as the streams' ledgers."""
    cdef Ledger* ledger
    cdef const double* values
    cdef Py_ssize_t length = ledger_length(data.p + 2), i, j
    if not (
        ledgers.ndim == 2 and ledgers.shape[0] == data.count and ledgers.shape[1] == length
        and is_float64(ledgers) and cnp.PyArray_ISCARRAY(ledgers)
    ):
        return False
    for i in range(data.count):
        ledger = ledger_at(ledgers, i)
        values = <double*>ledger
        for j in range(length):
            if not (values[j] >= 0 or 5 <= j < 7):  # all but the time
                return False
        if not (
            all_finite(&ledger.has_time, peaks_of(ledger) - &ledger.has_time)
            and ledger.gone <= ledger.seen <= 2 * UNCOUNTED and 0 < ledger.scale <= 1
        ):
            return False
    return True
