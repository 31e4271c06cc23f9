# Taking a row out of a triangle when there are no rows to rebuild from.
#
# The result is kept only if about ten digits survive in each pivot, counting the prior's share of
# it. A pivot that falls to rounding has either been emptied, or was swamped by this row, and the
# pivot cannot tell which. `was_emptied` looks for other evidence.

cdef double MOST_LOSS = 1e6  # the factor by which a pivot may fall below its peak
# A removal that leaves under this share of the determinant may have left only rounding.
cdef double NEARLY_ZERO = 1e-8

cdef enum:
    REMOVAL_ROWS = BATCH + 2


cdef bint withdraw(
    const Triangle* t, const Event* event, Ledger* ledger, const double* support, double* scratch
) noexcept nogil:
    """Remove a row; false, with ``t`` spoilt, if it was never there or the answer would be lost.

    ``support`` is the least that the prior adds to each pivot. ``scratch`` is REMOVAL_ROWS rows.
    """
    cdef double* squares = scratch
    cdef double* row = scratch + t.ld
    cdef double* peaks = peaks_of(ledger)
    cdef double* census = census_of(t, ledger)
    cdef Py_ssize_t j
    if event.weight * event.count == 0:
        return True
    kernels.column_squares(t, squares)
    deflate(t, squares, census, row)
    note_peaks(t, ledger)

    cdef Py_ssize_t emptied = find_emptied(t, event, squares, row)
    cdef double remaining = t.tally[<int>COUNT] - event.count
    if emptied < 0 or remaining < -NEARLY_ZERO * event.count:
        return False
    if emptied == 0:
        reset(t)
        reset_ledger(t, ledger)
        return remaining <= NEARLY_ZERO * event.count

    strike_row(t, event, ledger)
    cdef bint settles = emptied < t.width and was_emptied(t, event, emptied, ledger, squares, row)
    downdate(t, event, emptied, row)
    if settles:
        peaks[emptied] = 0
        if not settle_columns(t, event, ledger, squares, support, row):
            return False
    for j in range(t.width):
        if not (t.pivots[j] + support[j]) * MOST_LOSS >= peaks[j]:
            return False
    return remaining * MOST_LOSS >= ledger.count_peak


cdef void deflate(
    const Triangle* t, const double* squares, const double* census, double* scratch
) noexcept nogil:
    """Zero the pivots that are only rounding."""
    cdef double floor
    cdef Py_ssize_t j
    for j in range(1, t.width):
        floor = rounding_floor(t, j, squares[j]) if has_fractions(census[j]) else 1e-16 * squares[j]
        if 0 < t.pivots[j] <= floor:
            hand_down(t, j, scratch)


cdef void hand_down(const Triangle* t, Py_ssize_t j, double* scratch) noexcept nogil:
    """Zero a pivot, handing what its row holds to the rows below. ``scratch`` is BATCH rows."""
    cdef Queue queue = new_queue(t, scratch)
    if j < t.size:
        if t.pivots[j] > 0:
            copy(enqueue(&queue, t.pivots[j]), t.upper + j * t.ld, t.width)
        clear(t.upper + j * t.ld, t.ld)
        flush(&queue)
    t.pivots[j] = 0


cdef Py_ssize_t find_emptied(
    const Triangle* t, const Event* event, const double* squares, double* row
) noexcept nogil:
    """The pivot that this row alone fills; the width if none, and -1 if the row cannot be held."""
    cdef double weight = event.weight * event.count, ratio = 1, share
    cdef Py_ssize_t emptied = t.width, j
    shift_event(t, event, row)
    kernels.forward(t, row)
    for j in range(t.width):
        share = weight * row[j] * row[j]
        if t.pivots[j] > 0 and emptied == t.width:
            ratio -= share / t.pivots[j]
            if ratio < -NEARLY_ZERO:
                return -1
            if ratio < NEARLY_ZERO:
                emptied = j
        elif share > DBL_EPSILON * uncentred_squares(t, j, squares[j]):
            return -1
    return emptied


cdef bint was_emptied(
    const Triangle* t, const Event* event, Py_ssize_t j, Ledger* ledger, const double* squares,
    const double* residuals
) noexcept nogil:
    """Whether the other rows hold nothing of pivot j, rather than too little to see.

    ``residuals`` is the row as `find_emptied` left it, and ``ledger`` no longer counts it.
    """
    cdef double weight = event.weight * event.count, value = value_in(t, event, j)
    cdef Py_ssize_t rank = 0, i
    for i in range(t.width):
        rank += t.pivots[i] > 0
    if ledger.seen < rank or is_all_zero(t, ledger, j):
        return True
    if not has_fractions(census_of(t, ledger)[j]):  # small integers cannot swamp each other
        return True

    # What the others hold of a column is squared in its pivot, but not in its products with later
    # columns. So those show a remainder down to the rounding of this row's value, which has grown
    # as far as earlier removals have taken the pivot below its peak.
    cdef double fall = peaks_of(ledger)[j] / t.pivots[j]
    for i in range(j + 1, t.width):
        if weight * (residuals[i] / fall) ** 2 > rounding_floor(t, i, squares[i]):
            return False
    cdef double total = uncentred_squares(t, j, squares[j])
    return j < t.size and (
        (total - weight * value * value) * MOST_LOSS > total or may_stand_alone(ledger, value)
    )


cdef inline bint may_stand_alone(const Ledger* ledger, double value) noexcept nogil:
    """With no census, whether a value is too ordinary to have hidden all trace of the others."""
    return ledger.seen > UNCOUNTED / 2 and fabs(value) <= 100


cdef void downdate(
    const Triangle* t, const Event* event, Py_ssize_t emptied, double* row
) noexcept nogil:
    """Rotate a row out of the pivots before ``emptied``. That one held all the rest of it."""
    cdef Triangle upper_part = t[0]
    cdef double* later = row + t.ld
    cdef double weight = -event.weight * event.count
    upper_part.size = min(emptied, t.size)
    copy(later, t.pivots, t.width)
    shift_event(t, event, row)
    kernels.rotate(&upper_part, row, &weight, 1)
    if emptied < t.width:
        copy(t.pivots + emptied, later + emptied, t.width - emptied)
        t.pivots[emptied] = 0
    if emptied < t.size:
        clear(t.upper + emptied * t.ld, t.ld)
    t.pivots[t.size] = max(t.pivots[t.size], 0)
    recentre(t)
    tally_event(t, event, -1)


cdef bint settle_columns(
    const Triangle* t, const Event* event, Ledger* ledger, const double* before,
    const double* support, double* after
) noexcept nogil:
    """After a pivot was emptied, make the columns that are now constant exactly so.

    Returns whether the others are still large beside the rounding that the row left in them.
    """
    cdef double left
    cdef Py_ssize_t j
    kernels.column_squares(t, after)
    for j in range(1, t.width):
        left = uncentred_squares(t, j, after[j])
        if is_all_zero(t, ledger, j) or (
            left < ROUNDING_SHARE * before[j] and may_stand_alone(ledger, value_in(t, event, j))
        ):
            make_constant(t, ledger, j, 0)
        elif not has_fractions(census_of(t, ledger)[j]):
            if after[j] * MOST_LOSS**2 < before[j]:
                make_constant(t, ledger, j, nearbyint(centre(t, j)))
        elif (left + support[j]) * MOST_LOSS**2 < before[j]:
            return False
        elif after[j] < ROUNDING_SHARE * min(before[j], left):
            make_constant(t, ledger, j, centre(t, j))
    return True


cdef void make_constant(
    const Triangle* t, Ledger* ledger, Py_ssize_t j, double value
) noexcept nogil:
    cdef Py_ssize_t i
    t.origin[j] = value
    for i in range(min(j, t.size)):
        t.upper[i * t.ld + j] = 0
    if t.pivots[j] == 0:
        peaks_of(ledger)[j] = 0


cdef inline double uncentred_squares(
    const Triangle* t, Py_ssize_t j, double centred
) noexcept nogil:
    return centred + t.pivots[0] * centre(t, j) * centre(t, j)
