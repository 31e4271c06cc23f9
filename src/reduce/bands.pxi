# One triangle's cross products, shared between threads a band of its rows each.

def sum_band(
    Rows rows not None, Triangles out not None, Py_ssize_t i, Py_ssize_t band, Py_ssize_t bands
):
    """Add to a band of rows of the empty triangle i their cross products; false at a bad weight.

    Threads can share one triangle so. Each sum is the same, however many bands there are.
    """
    require(rows.width == out.p + out.k and rows.segments == out.count, "a triangle a segment")
    require(0 <= i < out.count and 0 <= band < bands, "a band in range")
    cdef Reducer reducer = new_reducer(rows, out, False)
    cdef Triangle t = out.at(i)
    cdef Py_ssize_t top = band_top(&t, band, bands), bottom = band_top(&t, band + 1, bands)
    cdef bint valid
    if top == bottom:
        return True
    if bottom < t.size:  # every band finds the same origin and tally, and the last one keeps them
        t.origin, t.tally = reducer.squares, reducer.recount
        clear(t.origin, t.ld)
    reducer.segment = rows.segment(i)
    with nogil:
        valid = reducer.sum_products(&t, False, top, bottom)
    return valid


cdef Py_ssize_t band_top(const Triangle* t, Py_ssize_t band, Py_ssize_t bands) noexcept:
    """The first row of one of some bands of about equal area."""
    cdef double below = (1 - <double>band / bands) * t.size * (2 * t.width - t.size)
    cdef double top = t.width - sqrt(below + <double>(t.width - t.size) ** 2)
    return t.size if band == bands else min(<Py_ssize_t>top, t.size - 1) & -<Py_ssize_t>PADDING


cdef inline Triangle band_of(const Triangle* t, Py_ssize_t top, Py_ssize_t bottom) noexcept nogil:
    """Some rows of a triangle's sums, from their diagonal on. The last band has the pivots."""
    cdef Triangle band = t[0]
    band.upper += top * (t.ld + 1)
    band.pivots += top
    band.size, band.width = bottom - top, t.width - top
    if bottom < t.size:
        band.pivots = NULL
    return band
