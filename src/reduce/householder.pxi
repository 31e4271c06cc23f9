# Orthogonal reductions and merges by LAPACK's blocked Householder QR, for broad triangles.
#
# LAPACK works on the ordinary factor R = diag(sqrt(pivots)) @ U, stored by columns. Its rounding is
# relative to the norm of a whole column, so a heavy row can wipe out what light rows know. Givens
# rotations have no such fault, and so they still take every case in which it could show.

cdef Py_ssize_t PANEL_COLUMNS = 16  # that LAPACK reflects at a time
# Rows are reflected only if the largest weight is within this factor of the smallest.
cdef double MOST_WEIGHT_RATIO = 1e4
# A pivot with under this share of its column's squares is far below the rounding of that column.
cdef double NEGLIGIBLE_SHARE = 1e-40

cdef enum:
    STRIP_ROWS = 16  # rows that are transposed together, so that memory is touched in runs


cdef inline Py_ssize_t reflection_scratch(Py_ssize_t width) noexcept nogil:
    return 2 * PANEL_COLUMNS * width


cdef void reflect_into(
    double* factor, const Triangle* t, double* rows, Py_ssize_t count, Py_ssize_t stride,
    bint triangular, double* scratch
) noexcept nogil:
    """Add ``count`` rows to a factor of t's shape, and their residual squares to t's pivots.

    The rows are stored by columns that lie ``stride`` apart, and are overwritten.
    """
    cdef double* residuals
    cdef Py_ssize_t j
    blas.update_qr(
        count, t.size, t.width - t.size, triangular, min(PANEL_COLUMNS, t.size), factor, rows,
        stride, scratch,
    )
    for j in range(t.size, t.width):
        residuals = rows + j * stride
        t.pivots[j] += blas.dot(count, residuals, residuals)


cdef void write_factor(const Triangle* t, double* factor) noexcept nogil:
    """Set ``factor``, (size, width), to the triangle's R with a zero row for the intercept."""
    cdef Py_ssize_t top = 1, count, i, j
    cdef double[STRIP_ROWS] roots
    clear(factor, t.size * t.width)
    while top < t.size:
        count = min(<Py_ssize_t>STRIP_ROWS, t.size - top)
        for i in range(count):
            roots[i] = sqrt(t.pivots[top + i])
        for j in range(top, t.width):
            for i in range(count):
                factor[j * t.size + top + i] = roots[i] * t.upper[(top + i) * t.ld + j]
        for i in range(count):
            factor[(top + i) * (t.size + 1)] = roots[i]
        top += count


cdef void read_factor(
    const Triangle* t, double* factor, Py_ssize_t first, double* scratch
) noexcept nogil:
    """Set the triangle's rows from ``first`` on to those of R. ``scratch`` holds BATCH rows.

    Collinear columns can leave a diagonal entry too small to divide by, in a row that still says
    something of later columns. Such a row is rotated into the rows below it.
    """
    cdef Queue queue = new_queue(t, scratch)
    cdef Py_ssize_t top = first, count, i, j
    cdef double* column
    cdef double* row
    cdef double* reciprocals = scratch
    for i in range(first, t.size):
        column = factor + i * t.size
        if column[i] * column[i] <= NEGLIGIBLE_SHARE * blas.dot(i, column, column):
            column[i] = 0
        t.pivots[i] = trusted(column[i] * column[i])
        reciprocals[i] = 1 / column[i] if t.pivots[i] > 0 else 0
    while top < t.size:
        count = min(<Py_ssize_t>STRIP_ROWS, t.size - top)
        for j in range(top + 1, t.width):
            for i in range(top, min(top + count, j)):
                t.upper[i * t.ld + j] = factor[j * t.size + i] * reciprocals[i]
        top += count
    for i in range(first, t.size):
        if trusted(factor[i * t.size + i] ** 2) == 0:
            row = enqueue(&queue, 1)
            for j in range(i, t.width):
                row[j] = factor[j * t.size + i]
    flush(&queue)


def reflect_rows(Rows rows not None, Triangles out not None, Py_ssize_t i):
    """Make the second pass over segment i, which `reduce_rows` has deferred."""
    require(rows.width == out.p + out.k and rows.segments == out.count, "a triangle a segment")
    require(0 <= i < out.count, "a segment in range")
    cdef Reducer reducer = new_reducer(rows, out, True)
    cdef Triangle t = out.at(i)
    cdef Buffer memory = new_buffer(reflection_scratch(t.width))
    cdef Block* block = &reducer.block
    cdef Segment rest = rows.segment(i)
    cdef double* factor = reducer.spare
    cdef double* marks = reducer.squares  # UNDERFLOWED for the columns too small to square
    cdef Py_ssize_t j
    with nogil:
        copy(marks, t.pivots, t.width)
        clear(factor, t.size * t.width)
        while reducer.reload(&t, &rest):
            reflect_into(factor, &t, block.values, block.count, block.stride, False, memory.values)
            block.ones = 0  # since LAPACK has overwritten the intercept's column
        read_factor(&t, factor, 0, reducer.scratch)
        for j in range(t.width):
            if marks[j] > 0:
                t.pivots[j] = marks[j]


cdef inline Py_ssize_t merge_scratch(Py_ssize_t size, Py_ssize_t width) noexcept nogil:
    return 2 * size * width + reflection_scratch(width)


cdef bint suits_reflections(
    const Triangle* to, const Triangle* source, double* scratch
) noexcept nogil:
    """Whether LAPACK would merge two triangles faster than rotations, and keep their digits.

    It loses at most about three digits if the earlier columns leave a millionth of each column's
    squares unexplained. A merged pivot is at least the sum of the two. ``scratch`` holds two rows.
    """
    cdef Py_ssize_t filled = 0, j
    cdef double pivot, squares
    kernels.column_squares(to, scratch)
    kernels.column_squares(source, scratch + to.ld)
    for j in range(1, to.width):
        pivot, squares = to.pivots[j] + source.pivots[j], scratch[j] + scratch[to.ld + j]
        if not (pivot == 0 or LEAST_SQUARES <= pivot <= MOST_SQUARES):
            return False
        if not squares <= MOST_INFLATION * pivot:
            return False
        filled += source.pivots[j] > 0
    return 2 * filled > to.size  # rotations skip empty rows, and LAPACK does not


cdef void merge_centred_rows(
    const Triangle* to, const Triangle* source, double* scratch, double* memory
) noexcept nogil:
    """Add all but the intercept's row of ``source``. ``memory`` holds `merge_scratch` doubles."""
    cdef double* factor = memory
    cdef double* rows = factor + to.size * to.width
    write_factor(to, factor)
    write_factor(source, rows)
    reflect_into(factor, to, rows, to.size, to.size, True, rows + to.size * to.width)
    read_factor(to, factor, 1, scratch)
