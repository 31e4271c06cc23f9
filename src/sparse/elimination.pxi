# The steps that take summed cross products to a triangle, for `blm._stats.sparse` to put together.

def eliminate_sums(Triangles sums not None, Rows rows not None, bint use_blas):
    """Turn the sums of some ``rows`` into a triangle in place, as `reduce_rows` does.

    Return the inflation of its columns, which is infinite if that failed, whether a response
    needs refinement, and the dependences, (r, 1 + p + k), that the rows must obey for this to hold.
    """
    require(sums.count == 1, "one triangle")
    cdef Reducer reducer = new_reducer(rows, sums, use_blas)
    cdef Triangle t = sums.at(0)
    cdef Py_ssize_t j
    cdef double inflated = INFINITY
    cdef bint close
    with nogil:
        for j in range(t.width):
            reducer.squares[j] = t.upper[j * t.ld + j] if j < t.size else t.pivots[j]
        if reducer.factor(&t) or reducer.find_dependences(&t):  # with no rows in its block
            inflated = reducer.inflation(&t)
        close = inflated <= MOST_INFLATION and reducer.fits_closely(&t, inflated)
    dependences = np.empty((reducer.dependences, t.ld))
    copy(values_of(dependences), reducer.spare, dependences.size)
    return inflated, close, dependences[:, :t.width]


def eliminate_roughly(Triangles sums not None, double share, bint use_blas):
    """Raise the diagonal by a share of itself, and eliminate; false unless pivots stay positive."""
    require(sums.count == 1, "one triangle")
    cdef Triangle t = sums.at(0)
    cdef Buffer memory = new_buffer(2 * t.ld)
    cdef double* floors = memory.values + t.ld
    cdef Py_ssize_t j
    cdef bint positive
    with nogil:
        for j in range(t.size):
            floors[j] = UNDERFLOWED if t.upper[j * t.ld + j] >= LEAST_SQUARES else 0
            t.upper[j * t.ld + j] *= 1 + share
        positive = eliminate(&t, floors, memory.values, use_blas)
    return positive


def substitute(Triangles triangle not None, right, bint forward):
    """Return inv(U) @ right, or inv(U.T) @ right if ``forward``, for U less its responses."""
    require(triangle.count == 1 and len(right) == 1 + triangle.p, "a row for each regressor")
    cdef Triangle t = triangle.at(0)
    cdef double[:, ::1] columns = np.zeros((right.shape[1], t.ld))
    solved = np.asarray(columns)[:, :t.size].T
    solved[...] = right
    cdef Py_ssize_t i
    t.width = t.size
    with nogil:
        for i in range(columns.shape[0]):
            (kernels.forward if forward else kernels.backward)(&t, &columns[i, 0])
    return solved


def add_residual_fits(Triangles fits not None, Triangles sums not None):
    """Refine each response, given the sums of its residuals in that response's column."""
    require(fits.count == sums.count == 1 and (fits.p, fits.k) == (sums.p, sums.k), "equal shapes")
    cdef Buffer scratch = new_buffer(fits.ld())
    cdef Triangle t = fits.at(0), residuals = sums.at(0)
    cdef Py_ssize_t response
    for response in range(fits.k):
        add_response(&t, &residuals, response, scratch.values)
