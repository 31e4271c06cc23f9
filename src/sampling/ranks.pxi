# Ranks of draws, for the diagnostics of convergence and for quantiles.

def score_ranks(const double[:, ::1] values not None, const double[::1] scores not None):
    """Replace each value by ``scores[2 * rank]``. Ranks in a row count from 0; ties share."""
    cdef Py_ssize_t count = values.shape[1], row, first, last, k
    require(scores.shape[0] == 2 * count - 1, "a score for each half rank")
    cdef const Py_ssize_t[:, ::1] order = np.argsort(values, axis=1)
    result = new_matrix(values.shape[0], count)
    cdef double[:, ::1] out = result
    with nogil:
        for row in range(values.shape[0]):
            first = 0
            for last in range(count):
                if (
                    last + 1 == count
                    or values[row, order[row, last + 1]] != values[row, order[row, last]]
                ):
                    for k in range(first, last + 1):
                        out[row, order[row, k]] = scores[first + last]
                    first = last + 1
    return result


def values_of_rank(const double[:, ::1] rows not None, const Py_ssize_t[::1] ranks not None):
    """Return what each row would have at its rank and at the next, if it were sorted: (2, n).

    After the last rank comes infinity.
    """
    cdef Py_ssize_t n = rows.shape[0], count = rows.shape[1], i
    require(ranks.shape[0] == n, "a rank for each row")
    for i in range(n):
        require(0 <= ranks[i] < count, "ranks in range")
    cdef cnp.ndarray pairs = new_matrix(n, 2)
    cdef double* out = values_of(pairs)
    cdef Buffer scratch = new_buffer(count + PADDING)
    with nogil:
        for i in range(n):
            kernels.select_pair(&rows[i, 0], count, ranks[i], scratch.values, out + 2 * i)
    return pairs.T
