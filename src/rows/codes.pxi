# Passes over rows that belong to levels. `codes` has a line for each factor, which gives each
# row's place in one table of the levels of all the factors.

cdef enum:
    SWEPT_ROWS = 256  # are worked on at a time, so that they stay in the first cache


def sweep_levels(
    const double[:] column not None, const int[:, ::1] codes not None, const double[::1] weights,
    double[::1] sums not None, double centre=0, const double[::1] effects=None,
    double[::1] out=None
):
    """Add each row's weighted value to the ``sums`` of its levels, and return the squares.

    The value is the column's, less ``centre`` and any ``effects`` of the row's levels. It is also
    written to any ``out``, which may be the column itself. Without ``weights`` they are all one.
    """
    cdef Py_ssize_t n = column.shape[0], start = 0, count, i, j
    cdef size_t levels = sums.shape[0]
    require(codes.shape[1] == n and (out is None or out.shape[0] == n), "equal lengths")
    require(weights is None or weights.shape[0] == n, "one weight a row")
    require(effects is None or effects.shape[0] == sums.shape[0], "one effect a level")
    cdef double[SWEPT_ROWS] values, products
    cdef double* weighted = &values[0] if weights is None else &products[0]
    cdef double squares = 0
    cdef bint valid = True
    with nogil:
        while start < n and valid:
            count = min(<Py_ssize_t>SWEPT_ROWS, n - start)
            for i in range(count):
                values[i] = column[start + i] - centre
            if effects is not None:
                for j in range(codes.shape[0]):
                    valid &= subtract_at(values, &codes[j, start], count, &effects[0], levels)
            if out is not None:
                copy(&out[start], values, count)
            if weights is not None:
                for i in range(count):
                    weighted[i] = weights[start + i] * values[i]
            for j in range(codes.shape[0]):
                valid &= add_at(weighted, &codes[j, start], count, &sums[0], levels)
            squares += sum_of_products(values, weighted, count)
            start += count
    require(valid, "codes in range")
    return squares


cdef inline bint subtract_at(
    double* values, const int* codes, Py_ssize_t count, const double* effects, size_t levels
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if <size_t>codes[i] >= levels:
            return False
        values[i] -= effects[codes[i]]
    return True


cdef inline bint add_at(
    const double* values, const int* codes, Py_ssize_t count, double* sums, size_t levels
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if <size_t>codes[i] >= levels:
            return False
        sums[codes[i]] += values[i]
    return True


cdef inline double sum_of_products(
    const double* first, const double* second, Py_ssize_t count
) noexcept nogil:
    cdef double[4] parts = [0, 0, 0, 0]  # so that no addition waits for the one before
    cdef Py_ssize_t i, j
    for i in range(count // 4):
        for j in range(4):
            parts[j] += first[4 * i + j] * second[4 * i + j]
    for i in range(count - count % 4, count):
        parts[0] += first[i] * second[i]
    return (parts[0] + parts[1]) + (parts[2] + parts[3])


def link_levels(const int[::1] first not None, const int[::1] second not None, int levels):
    """Return for each level the last one that rows link it to, by any chain of their two codes."""
    require(first.shape[0] == second.shape[0] and levels >= 0, "equal lengths, and levels")
    require(are_codes(first, levels) and are_codes(second, levels), "codes in range")
    cdef int[::1] parents = np.arange(levels, dtype=np.intc)
    cdef int a, b
    cdef Py_ssize_t i
    with nogil:
        for i in range(first.shape[0]):
            a, b = find_root(&parents[0], first[i]), find_root(&parents[0], second[i])
            if a != b:
                parents[min(a, b)] = max(a, b)
        for a in range(levels):
            parents[a] = find_root(&parents[0], a)
    return np.asarray(parents)


cdef inline int find_root(int* parents, int level) noexcept nogil:
    level = parents[level]
    while parents[level] != level:
        parents[level] = parents[parents[level]]  # which shortens the next search
        level = parents[level]
    return level


cdef bint are_codes(const int[::1] codes, int levels) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint outside = False
    for i in range(codes.shape[0]):
        outside |= <unsigned int>codes[i] >= <unsigned int>levels
    return not outside


def cross_levels(
    const int[::1] lines not None, const int[:, ::1] codes not None, const double[::1] weights,
    const int[::1] places not None, int height
):
    """Return the table of total weights by two kinds of level, as (data, indices, indptr).

    A row counts in one of ``height`` lines, and there in column ``places[code]`` for each of its
    codes, unless that is negative. The columns of a line are distinct, but in no order.
    """
    cdef Py_ssize_t n = lines.shape[0], factors = codes.shape[0], i, j, at = 0, kept = 0, first
    require(codes.shape[1] == n and (weights is None or weights.shape[0] == n), "equal lengths")
    require(height >= 0 and are_codes(lines, height), "lines in range")
    require(places.shape[0] < INT_MAX, "fewer levels")
    for j in range(factors):
        require(are_codes(codes[j], places.shape[0]), "codes in range")
    require(np.max(places, initial=-1) < places.shape[0], "no more columns than levels")
    cdef Py_ssize_t[::1] ends = np.zeros(<Py_ssize_t>height + 2, np.intp)
    cdef Py_ssize_t[::1] seen_at = np.full(places.shape[0], -1, np.intp)
    cdef double[::1] data = np.empty(n * factors)
    cdef int[::1] indices = np.empty(n * factors, np.intc)
    cdef double weight
    cdef int place
    with nogil:
        # A counting sort by line, and then the entries of each line that share a column are merged.
        for i in range(n):
            ends[<Py_ssize_t>lines[i] + 2] += factors
        for i in range(height):
            ends[i + 2] += ends[i + 1]
        for i in range(n):
            first = ends[lines[i] + 1]
            ends[lines[i] + 1] += factors
            for j in range(factors):
                indices[first + j] = places[codes[j, i]]
                if weights is not None:
                    data[first + j] = weights[i]
        for i in range(height):
            first = kept
            for j in range(at, ends[i + 1]):
                place, weight = indices[j], 1 if weights is None else data[j]
                if place < 0:
                    continue
                if seen_at[place] >= first:
                    data[seen_at[place]] += weight
                else:
                    seen_at[place], indices[kept], data[kept] = kept, place, weight
                    kept += 1
            at, ends[i + 1] = ends[i + 1], kept
    return np.asarray(data)[:kept], np.asarray(indices)[:kept], np.asarray(ends)[:height + 1]


def square_table(
    const double[::1] data not None, const int[::1] indices not None,
    const Py_ssize_t[::1] indptr not None, const double[::1] totals not None, int width
):
    """Return B' diag(1 / totals) B as a dense matrix, for some lines B from `cross_levels`."""
    cdef Py_ssize_t height = totals.shape[0], i, a, b
    require_table(data, indices, indptr, height, width)
    half = np.zeros((width, width))  # each pair is added once, on either side of the diagonal
    cdef double* products = values_of(half)
    cdef double* line
    cdef double share
    with nogil:
        for i in range(height):
            for a in range(indptr[i], indptr[i + 1]):
                line, share = products + <Py_ssize_t>indices[a] * width, data[a] / totals[i]
                line[indices[a]] += share * data[a] / 2
                for b in range(indptr[i], a):
                    line[indices[b]] += share * data[b]
    return half + half.T


def square_times(
    const double[::1] data not None, const int[::1] indices not None,
    const Py_ssize_t[::1] indptr not None, const double[::1] totals not None,
    const double[::1] x not None
):
    """Return the product of `square_table` with x, in one pass over B."""
    cdef Py_ssize_t height = totals.shape[0], i, a
    require_table(data, indices, indptr, height, x.shape[0])
    result = np.zeros(x.shape[0])
    cdef double* product = values_of(result)
    cdef double mean
    with nogil:
        for i in range(height):
            mean = 0
            for a in range(indptr[i], indptr[i + 1]):
                mean += data[a] * x[indices[a]]
            mean /= totals[i]
            for a in range(indptr[i], indptr[i + 1]):
                product[indices[a]] += data[a] * mean
    return result


cdef int require_table(
    const double[::1] data, const int[::1] indices, const Py_ssize_t[::1] indptr, Py_ssize_t height,
    Py_ssize_t width
) except -1:
    require(indptr.shape[0] == height + 1 and data.shape[0] == indices.shape[0], "equal lengths")
    cdef bint valid = 0 <= indptr[0] and indptr[height] <= data.shape[0] and 0 <= width < INT_MAX
    cdef Py_ssize_t i
    with nogil:
        for i in range(height):
            valid &= indptr[i] <= indptr[i + 1]
        valid = valid and are_codes(indices[indptr[0]:indptr[height]], width)
    return require(valid, "rising bounds, and columns in range")
