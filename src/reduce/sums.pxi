# Sums of cross products, which are gathered in a triangle's memory and then factored in place.
# This file chooses the origin that they are taken about, and marks sums that have underflowed.

# If a column's mean accounts for more than this share of its squares, centring would lose digits.
cdef double MOST_OFFSET = 0.9999
cdef simd.Limits LIMITS = simd.Limits(LEAST_SQUARES, MOST_SQUARES, MOST_INFLATION, MOST_OFFSET)
cdef Py_ssize_t ORIGIN_ROWS = 64  # the origin is the mean of this many first rows
cdef Py_ssize_t BLAS_PANEL = 96  # rows that are eliminated between calls to BLAS, in whole vectors


cdef inline bint locate(const Triangle* t, const Block* block) noexcept nogil:
    """Set the origin from a block's first rows of any weight, if any; then shift and scale it."""
    cdef Py_ssize_t anchor = 0, first
    while anchor < block.count and block.values[anchor] == 0:
        anchor += 1
    if anchor < block.count:
        first = anchor - anchor % PADDING
        kernels.locate(
            block.values + first, block.stride, min(block.count - first, ORIGIN_ROWS), t.width,
            anchor - first, t.origin,
        )
    kernels.shift(block.values, block.stride, block.count, t.width, t.origin)
    return anchor < block.count


cdef bint move_origin(const Triangle* t) noexcept nogil:
    """If a mean lies far from the origin, move the origin to the means and clear the sums.

    That happens when the first block has next to no weight and is unlike the rest.
    """
    cdef double weight = t.upper[0], squares, step
    cdef bint far = False
    cdef Py_ssize_t j
    if not weight >= LEAST_SQUARES:
        return False
    for j in range(1, t.width):
        squares = t.upper[j * t.ld + j] if j < t.size else t.pivots[j]
        step = t.upper[j] / weight
        far |= step * t.upper[j] > MOST_OFFSET * squares and t.origin[j] + step != t.origin[j]
    if far:
        for j in range(1, t.width):
            t.origin[j] += t.upper[j] / weight
        clear(t.upper, t.origin - t.upper)
        clear(t.tally, TALLIES)
    return far


cdef inline double trusted(double squares) noexcept nogil:
    return squares if squares >= LEAST_SQUARES else 0


cdef inline void mark_underflow(
    const Triangle* t, const double* columns, const Block* block
) noexcept nogil:
    """Tell columns too small to square from constant ones, by a sum of UNDERFLOWED for zero."""
    cdef double* squares
    cdef Py_ssize_t width = t.width, i, j
    cdef bint varies
    if t.pivots == NULL:  # a band of the sums, which leaves the responses' squares to the last band
        width = t.size
    for j in range(width):
        squares = t.upper + j * t.ld + j if j < t.size else t.pivots + j
        if squares[0] == 0:
            varies = False
            for i in range(block.count):
                varies |= columns[j * block.stride + i] != 0
            squares[0] = UNDERFLOWED * varies


cdef void add_response(
    const Triangle* t, const Triangle* sums, Py_ssize_t response, double* scratch
) noexcept nogil:
    """Add to a response's column of U the fit of a vector whose cross products are in ``sums``.

    The residual sum of squares becomes that vector's.
    """
    cdef Py_ssize_t column = t.size + response, j
    cdef Triangle regressors = t[0]
    cdef double residual = sums.pivots[column], step
    regressors.width = t.size
    read_response(sums, response, scratch)
    kernels.forward(&regressors, scratch)
    for j in range(t.size):
        step = scratch[j] / t.pivots[j] if t.pivots[j] > 0 else 0
        residual -= step * scratch[j]
        t.upper[j * t.ld + column] += step
    t.pivots[column] = max(residual, 0)


cdef bint eliminate(
    const Triangle* t, const double* floors, double* scratch, bint use_blas
) noexcept nogil:
    """Do as the kernel `eliminate`. With ``use_blas``, that takes only the diagonal's blocks."""
    cdef Triangle rest = t[0], corner
    cdef bint kept_all = True
    while use_blas and rest.size > BLAS_PANEL:
        corner = rest
        corner.size = corner.width = BLAS_PANEL
        kept_all &= kernels.eliminate(&corner, floors, scratch)
        finish_panel(&rest, scratch)
        rest, floors = band_of(&rest, BLAS_PANEL, rest.size), floors + BLAS_PANEL
    return kernels.eliminate(&rest, floors, scratch) and kept_all


cdef void finish_panel(const Triangle* t, double* scales) noexcept nogil:
    """Extend an eliminated corner to its whole rows, and take those from the sums below them."""
    cdef Py_ssize_t height = BLAS_PANEL, ld = t.ld, below = t.size - height, i, j
    cdef double* border = t.upper + height
    cdef double* rest = border + height * ld
    for i in range(height):
        t.upper[i * ld + i] = 1
        scales[i] = 1 / sqrt(t.pivots[i]) if t.pivots[i] > 0 else 0
    blas.divide_by_transpose(t.width - height, height, t.upper, ld, border, ld)
    scale_rows(border, height, t.width - height, ld, scales)  # to those of a Cholesky factor
    blas.add_outer(below, height, -1, border, ld, rest, ld)
    blas.subtract_outer(t.width - t.size, below, height, border + below, border, rest + below, ld)
    for i in range(height):
        t.upper[i * ld + i] = 0
        for j in range(t.size, t.width):
            t.pivots[j] -= t.upper[i * ld + j] * t.upper[i * ld + j]
    scale_rows(border, height, t.width - height, ld, scales)


cdef inline void scale_rows(
    double* rows, Py_ssize_t count, Py_ssize_t length, Py_ssize_t ld, const double* scales
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double scale
    for i in range(count):
        scale = scales[i]
        for j in range(length):
            rows[i * ld + j] *= scale
