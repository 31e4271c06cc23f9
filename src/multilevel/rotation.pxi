# The one pass over the rows of a multilevel model.

def rotate_levels(
    double[:, ::1] rows not None, const Py_ssize_t[::1] bounds not None, Py_ssize_t q
):
    """Return the first q rows of each level's triangular factor, (levels, q, width).

    The rows of a level lie between two ``bounds``. In place, the first q columns become
    orthonormal within each level, and the others become what those leave of them. A column that
    the earlier ones explain to rounding becomes zero, and so does its row of the factor.
    """
    cdef Py_ssize_t width = rows.shape[1], levels = bounds.shape[0] - 1, level
    require(0 < q <= width and levels >= 0, "some of the columns, and bounds")
    for level in range(levels):
        require(0 <= bounds[level] <= bounds[level + 1] <= rows.shape[0], "rising bounds")
    result = np.zeros((levels, q, width))
    cdef double* factors = values_of(result)
    cdef Buffer memory = new_buffer(width)
    with nogil:
        for level in range(levels):
            if bounds[level] < bounds[level + 1]:
                rotate_level(
                    &rows[bounds[level], 0], bounds[level + 1] - bounds[level], width, q,
                    factors + level * q * width, memory.values,
                )
    return result


cdef inline void rotate_level(
    double* rows, Py_ssize_t n, Py_ssize_t width, Py_ssize_t q, double* factor, double* along
) noexcept nogil:
    """Modified Gram-Schmidt, whose factor and residuals are as good as those of reflections."""
    cdef Py_ssize_t a, i, j
    cdef double explained, scale, value
    cdef double* row
    for a in range(q):
        explained = 0
        for i in range(a):
            explained += factor[i * width + a] * factor[i * width + a]
        clear(along, width)
        for i in range(n):
            row = rows + i * width
            value = row[a]
            for j in range(a, width):
                along[j] += value * row[j]
        scale = 1 / sqrt(along[a]) if along[a] > 1e-20 * explained and along[a] > 0 else 0
        for j in range(a, width):
            along[j] *= scale
            factor[a * width + j] = along[j]
        for i in range(n):
            row = rows + i * width
            row[a] = value = row[a] * scale
            for j in range(a + 1, width):
                row[j] -= value * along[j]
