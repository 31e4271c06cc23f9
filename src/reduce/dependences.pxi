# Exact dependences among the columns, such as a factor's dummies adding up to one.
#
# Elimination sets aside a column that earlier ones explain, since the sums cannot tell what is left
# of it from rounding. If it follows from them by whole factors, a quick look at the rows can show
# that nothing is left. The triangle then stands, and needs no orthogonal pass.
#
# A *dependence* is a combination of the columns [1, X - origin] that should be zero in every row.
# It is scaled so that a value from -1 to 1 is mere rounding.

cdef double NEARLY_WHOLE = 1e-3
# The share of a combination's typical terms, about their means, that counts as rounding: a tenth
# of what the test of rank asks. Each row must meet it, however light.
cdef double DEPENDENCE_ROUNDING = 1e-14


cdef bint make_dependent(
    const Triangle* t, Py_ssize_t column, const double* squares, double* dependence, double* scratch
) noexcept nogil:
    """Round the fit of a column that was set aside to whole factors; false if it is far from those.

    This sets the ``dependence``, and the column of U to match it.
    """
    cdef Triangle earlier = t[0]
    cdef double terms = squares[column] - t.pivots[0] * t.upper[column] ** 2, whole, scale
    cdef Py_ssize_t j
    cdef int exponent
    earlier.size = column
    clear(dependence, t.ld)
    for j in range(column):
        dependence[j] = -t.upper[j * t.ld + column]
    kernels.backward(&earlier, dependence)
    for j in range(1, column):
        whole = nearbyint(dependence[j])
        if not fabs(dependence[j] - whole) <= NEARLY_WHOLE:
            return False
        dependence[j] = whole
        terms += whole * whole * (squares[j] - t.pivots[0] * t.upper[j] ** 2)

    # The constant is whatever gives the combination a mean of zero.
    dependence[0] = 0
    kernels.upper_times(&earlier, dependence, scratch)
    dependence[0], dependence[column] = -scratch[0] - t.upper[column], 1
    for j in range(1, column):
        t.upper[j * t.ld + column] = -scratch[j]

    scale = sqrt(t.pivots[0]) / sqrt(terms) / DEPENDENCE_ROUNDING
    frexp(scale, &exponent)
    for j in range(column + 1):  # by a power of two, which keeps the sums of dummies exact
        dependence[j] *= ldexp(0.5, exponent)
    return 0 < scale <= DBL_MAX


cdef bint block_obeys(const Block* block, const double* dependence, Py_ssize_t size) noexcept nogil:
    """Whether a dependence holds in a block that has not been scaled by its weights."""
    cdef double* values = block.spare
    cdef double constant = -dependence[0]
    cdef Py_ssize_t i
    for i in range(padded(block.count)):
        values[i] = constant
    kernels.combine(
        values, block.values + block.stride, block.stride, dependence + 1, size - 1, block.count
    )
    return is_rounding(values, block)


cdef inline bint is_rounding(const double* values, const Block* block) noexcept nogil:
    """Whether the values of a dependence are within rounding, in each row of any weight."""
    cdef Py_ssize_t i
    for i in range(block.count):
        if not fabs(values[i]) <= 1 and block.values[i] != 0:
            return False
    return True
