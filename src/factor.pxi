# Operations on one triangle: update, merge, solve and rank.

cdef struct Queue:  # rows on their way into a triangle, which takes them fastest in batches
    const Triangle* into
    double* rows
    double[BATCH] weights
    Py_ssize_t count


cdef inline Queue new_queue(const Triangle* into, double* scratch) noexcept nogil:
    """Return an empty queue of rows for a triangle. ``scratch`` holds BATCH rows."""
    cdef Queue queue
    queue.into, queue.rows, queue.count = into, scratch, 0
    return queue


cdef inline void flush(Queue* queue) noexcept nogil:
    kernels.rotate(queue.into, queue.rows, queue.weights, queue.count)
    queue.count = 0


cdef inline double* enqueue(Queue* queue, double weight) noexcept nogil:
    """Return a row of zeros for the caller to fill."""
    if queue.count == BATCH:
        flush(queue)
    cdef double* row = queue.rows + queue.count * queue.into.ld
    clear(row, queue.into.ld)
    queue.weights[queue.count] = weight
    queue.count += 1
    return row


cdef inline void recentre(const Triangle* t) noexcept nogil:
    """Move the origin to the means. Row 0 keeps what rounding drops, so nothing is lost."""
    cdef Py_ssize_t j
    cdef double moved
    for j in range(1, t.width):
        moved = t.origin[j] + t.upper[j]
        t.upper[j] -= moved - t.origin[j]
        t.origin[j] = moved


cdef inline void adopt_origin(const Triangle* t, Py_ssize_t column, double origin) noexcept nogil:
    """Take the origin of rows that outweigh the triangle's own, so that they keep their digits."""
    t.upper[column] += t.origin[column] - origin
    t.origin[column] = origin


cdef inline bint is_blank(const Triangle* t) noexcept nogil:
    """Whether a triangle holds nothing. The rows of a prior may leave its first pivot zero."""
    cdef Py_ssize_t j
    for j in range(1, t.size):
        if t.pivots[j] > UNDERFLOWED:
            return False
    return t.pivots[0] == 0


cdef void merge(
    const Triangle* to, const Triangle* source, double* scratch, double* lapack_memory
) noexcept nogil:
    """Add the rows behind ``source`` to ``to``. ``scratch`` holds BATCH rows.

    LAPACK may do the work unless ``lapack_memory``, of `merge_scratch` doubles, is NULL.
    """
    cdef Queue queue = new_queue(to, scratch)
    cdef double* row
    cdef Py_ssize_t rows_to_rotate = to.size, i, j
    for j in range(TALLIES):
        to.tally[j] += source.tally[j]
    if is_blank(source):
        return
    if is_blank(to):
        copy(to.upper, source.upper, to.tally - to.upper)
        return
    if source.pivots[0] > to.pivots[0]:
        for j in range(1, to.width):
            adopt_origin(to, j, source.origin[j])

    if lapack_memory != NULL and suits_reflections(to, source, scratch):
        merge_centred_rows(to, source, scratch, lapack_memory)
        rows_to_rotate = 1  # the intercept's, since the two sets of means may lie far apart
    for i in range(rows_to_rotate):
        if source.pivots[i] > 0:
            row = enqueue(&queue, source.pivots[i])
            copy(row, source.upper + i * to.ld, to.width)
            row[i] = 1
            if i == 0:
                for j in range(1, to.width):
                    row[j] += source.origin[j] - to.origin[j]
    flush(&queue)
    for j in range(to.size, to.width):
        to.pivots[j] += source.pivots[j]
    recentre(to)


cdef inline void read_response(const Triangle* t, Py_ssize_t response, double* out) noexcept nogil:
    cdef Py_ssize_t j
    clear(out + padded(t.size) - PADDING, PADDING)
    for j in range(t.size):
        out[j] = t.upper[j * t.ld + t.size + response]


cdef inline void solve(const Triangle* t, Py_ssize_t response, double* column) noexcept nogil:
    """Turn a response's column of U, perhaps perturbed, into the intercept and the slopes."""
    cdef double offset = t.origin[t.size + response]
    cdef Py_ssize_t j
    kernels.backward(t, column)
    for j in range(1, t.size):
        offset -= t.origin[j] * column[j]
    column[0] += offset


cdef void column_variances(const Triangle* t, bint centred, double* out) noexcept nogil:
    """The variances that standardise the columns: 1 for a column that has none."""
    cdef double offset
    cdef Py_ssize_t j
    kernels.column_squares(t, out)
    out[0] = 1
    for j in range(1, t.size):
        offset = t.pivots[0] * centre(t, j) * centre(t, j)
        if not centred:
            out[j] += offset
        if out[j] > DBL_EPSILON * DBL_EPSILON * offset:
            out[j] /= t.tally[<int>COUNT]
        else:
            out[j] = 1


cdef double inflation(
    const Triangle* t, const double* squares, const double* scales, double enough, double* scratch
) noexcept nogil:
    """Estimate the largest variance of a unit combination of the scaled coefficients.

    That is the top eigenvalue of S @ inv(A) @ S, for the triangle's matrix A with diagonal
    ``squares``, and S = diag(sqrt(scales)). A column whose scale is zero takes no part. Where a
    cheap upper bound is under ``enough``, that is returned. ``scratch`` holds two rows.
    """
    # The bound holds since a correlation matrix has no eigenvalue under its determinant over e.
    cdef double determinant = 1, worst = 0, reciprocal
    cdef Py_ssize_t j
    for j in range(t.size):
        if t.pivots[j] == 0:
            if scales[j] > 0:
                return INFINITY
        elif t.pivots[j] <= DBL_MAX:
            reciprocal = 1 / squares[j]
            determinant *= t.pivots[j] * reciprocal
            worst = max(worst, scales[j] * reciprocal)
    if M_E * worst < enough * determinant:
        return M_E * worst / determinant
    return power_iteration(t, scales, scratch, scratch + t.ld) if worst > 0 else 0


cdef double power_iteration(
    const Triangle* t, const double* scales, double* vector, double* roots
) noexcept nogil:
    """Two steps of the power method for `inflation`: accurate when one direction is weak."""
    cdef double norm = 0, seen = 0
    cdef Py_ssize_t _step, j
    for j in range(t.size):
        roots[j] = sqrt(scales[j])
        # Irregular, so that no dependence between real columns is orthogonal to the start.
        vector[j] = 0.5 + ((j + 1) * (j + 40503) * 2654435761ULL % 65521) / 65521.0
        norm += vector[j] * vector[j]
        if scales[j] > 0:
            seen = max(seen, scales[j] / t.pivots[j])
    norm = sqrt(norm)
    for _step in range(2):
        for j in range(t.size):
            vector[j] *= roots[j] / norm
        clear(vector + t.size, t.ld - t.size)
        kernels.forward(t, vector)
        for j in range(t.size):
            vector[j] = vector[j] / t.pivots[j] if t.pivots[j] > 0 else 0
        clear(vector + t.size, t.ld - t.size)
        kernels.backward(t, vector)
        norm = 0
        for j in range(t.size):
            vector[j] *= roots[j]
            norm += vector[j] * vector[j]
        norm = sqrt(norm)
        if not norm <= DBL_MAX:
            return INFINITY
    return max(norm, seen)


cdef inline double rounding_floor(
    const Triangle* t, Py_ssize_t column, double squares
) noexcept nogil:
    """The sum of squares that rounding alone can leave in a column that others explain exactly.

    One part is the data's own rounding, relative to the uncentred column: that is what hides
    start + duration = end. The other is the random walk of a long run of rotations.
    """
    cdef double mean = centre(t, column)
    cdef double walk = 16 * DBL_EPSILON * DBL_EPSILON * min(t.tally[<int>COUNT], 1e10)
    cdef double weight = t.pivots[0] if t.pivots[0] <= DBL_MAX else 0
    return (ROUNDING_SHARE + walk) * squares + ROUNDING_SHARE * weight * mean * mean


cdef bint fits_exactly(const Triangle* t, Py_ssize_t response) noexcept nogil:
    """Whether a response's residuals are no more than rounding."""
    cdef Py_ssize_t column = t.size + response, j
    cdef double squares = t.pivots[column], u
    for j in range(1, t.size):
        u = t.upper[j * t.ld + column]
        if t.pivots[j] <= DBL_MAX:
            squares += t.pivots[j] * u * u
    return t.pivots[column] <= 1e-3 * rounding_floor(t, column, squares)
