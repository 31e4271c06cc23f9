# The one pass over the rows of a multilevel model.

# The most plain columns whose products are summed here. BLAS is faster for more.
cdef enum:
    FEW_PLAIN = 8


def rotate_levels(
    Levels pattern not None,
    const double[:, ::1] head not None, const double[:, ::1] plain not None,
    const Py_ssize_t[:, ::1] indices not None, const double[:, ::1] entries not None,
    const Py_ssize_t[::1] bounds not None, const Py_ssize_t[::1] order not None,
):
    """Rotate each level's rows to q rows [R | T], and sum the products of what those leave.

    Each array has a column for each row: q values of the ``head``, the ``plain`` ones that end a
    row of the ``pattern``, and ``entries`` at some rising ``indices`` before those. A level's rows
    are those of ``order`` between two ``bounds``.

    Returns the first four arguments of `Levels`, the products, and residuals of the plain columns,
    (w, any), whose own products remain to be added.
    """
    cdef simd.Levels* s = &pattern.s
    cdef Py_ssize_t q = head.shape[0], w = plain.shape[0], e = indices.shape[0], n = head.shape[1]
    cdef Py_ssize_t levels = bounds.shape[0] - 1, longest = 0, level, size, i, j, k, a
    require(q > 0 and 0 < w <= s.m - s.nested and levels >= 0, "some columns, and bounds")
    require(plain.shape[1] == indices.shape[1] == entries.shape[1] == order.shape[0] == n, "n rows")
    require(entries.shape[0] == e, "an index for each entry")
    for level in range(levels):
        require(0 <= bounds[level] <= bounds[level + 1] <= n, "rising bounds")
        longest = max(longest, bounds[level + 1] - bounds[level])
    for i in range(n):
        require(0 <= order[i] < n, "an order of the rows")
        for j in range(e):
            require((indices[j - 1, i] if j else -1) < indices[j, i] < s.m - w, "rising indices")

    cdef Py_ssize_t room = min(n * e, levels * (s.m - w)) + levels * w
    factors, fixed = np.zeros((levels, q, q)), np.zeros(pattern.size)
    starts, columns = np.zeros(levels + 1, np.intp), np.empty(room, np.intp)
    values, residuals = np.empty((room, q)), np.zeros((w, n if w > FEW_PLAIN else 0))
    slots = np.full(s.m, -1, np.intp)
    cdef Buffer memory = new_buffer((q + w) * longest + 1)
    cdef double* block = memory.values
    cdef double* R = values_of(factors)
    cdef double* T = values_of(values)
    cdef double* sums = values_of(fixed)
    cdef double* left = values_of(residuals)
    cdef Py_ssize_t* ends = indices_of(starts) + 1
    cdef Py_ssize_t* listed = indices_of(columns)
    cdef Py_ssize_t* slot = indices_of(slots)
    cdef const Py_ssize_t* rows
    cdef Py_ssize_t first, last = 0, column, at
    cdef double value
    with nogil:
        for level in range(levels):
            rows, size = &order[0] + bounds[level], bounds[level + 1] - bounds[level]
            for j in range(q):
                gather_values(block + j * size, &head[j, 0], rows, size)
            for j in range(w):
                gather_values(block + (q + j) * size, &plain[j, 0], rows, size)

            # List the columns that the level reaches. A slot from before `first` is stale.
            first = last
            for j in range(e):
                for i in range(size):
                    column = indices[j, rows[i]]
                    if slot[column] < first:
                        slot[column] = first
                        insert_in_order(listed + first, last - first, column)
                        last += 1
            for k in range(first, last):
                slot[listed[k]] = k
            clear(T + first * q, (last - first) * q)
            for j in range(w):
                listed[last + j] = s.m - w + j
            rotate_level(block, size, q, w, R + level * q * q, T + last * q)

            # Within a level, the entries' products are their whole ones less those along the head.
            for j in range(e):
                for i in range(size):
                    column, value = indices[j, rows[i]], entries[j, rows[i]]
                    for a in range(q):
                        T[slot[column] * q + a] += value * block[a * size + i]
                    for k in range(j, e):
                        at = place_of(s, column, indices[k, rows[i]])
                        sums[at] += value * entries[k, rows[i]]
                    at = s.first[column + 1] - w
                    for k in range(w):
                        sums[at + k] += value * block[(q + k) * size + i]
            for j in range(first, last):
                for k in range(j, last):
                    sums[place_of(s, listed[j], listed[k])] -= inner(T + j * q, T + k * q, q)

            for j in range(w):
                if w > FEW_PLAIN:
                    copy(left + j * n + bounds[level], block + (q + j) * size, size)
                    continue
                at = s.first[s.m - w + j] - j
                for k in range(j, w):
                    sums[at + k] += inner(block + (q + j) * size, block + (q + k) * size, size)
            ends[level] = last = last + w
    return factors, starts, columns[:last], values[:last], fixed, residuals


cdef inline void rotate_level(
    double* block, Py_ssize_t n, Py_ssize_t q, Py_ssize_t w, double* R, double* T
) noexcept nogil:
    """Modified Gram-Schmidt, whose factor and residuals are as good as those of reflections.

    Of q + w columns of length n, the first q become orthonormal, and the others what those leave.
    A column that the earlier ones explain to rounding becomes zero, and so does its row of [R | T].
    """
    cdef Py_ssize_t a, i, j
    cdef double explained, squares, scale, along
    cdef double* own
    cdef double* other
    for a in range(q):
        own, explained = block + a * n, 0
        for i in range(a):
            explained += R[i * q + a] * R[i * q + a]
        squares = inner(own, own, n)
        scale = 1 / sqrt(squares) if squares > 1e-20 * explained and squares > 0 else 0
        R[a * q + a] = squares * scale
        for i in range(n):
            own[i] *= scale
        for j in range(a + 1, q + w):
            other = block + j * n
            along = inner(own, other, n)
            for i in range(n):
                other[i] -= along * own[i]
            if j < q:
                R[a * q + j] = along
            else:
                T[(j - q) * q + a] = along


cdef inline double inner(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef double even = 0, odd = x[n - 1] * y[n - 1] if n & 1 else 0
    cdef Py_ssize_t i
    for i in range(n >> 1):
        even += x[2 * i] * y[2 * i]
        odd += x[2 * i + 1] * y[2 * i + 1]
    return even + odd


cdef inline void gather_values(
    double* out, const double* values, const Py_ssize_t* rows, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = values[rows[i]]


cdef inline void insert_in_order(Py_ssize_t* items, Py_ssize_t n, Py_ssize_t item) noexcept nogil:
    while n and items[n - 1] > item:
        items[n] = items[n - 1]
        n -= 1
    items[n] = item


cdef inline Py_ssize_t place_of(const simd.Levels* s, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Return where the product of columns i <= j lies, as `entry` in simd/levels.h does."""
    if j >= s.nested:
        return s.first[i + 1] - (s.m - j)
    cdef Py_ssize_t k = s.row_starts[i]
    while k + 1 < s.row_starts[i + 1] and s.row_columns[k] < j:
        k += 1
    return s.first[i] + k - s.row_starts[i]
