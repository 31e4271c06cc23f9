# Passes over wide data, which have too few rows for a triangle and so are kept as they came. Each
# pass centres and scales the columns as it reads them, so that one copy of X serves every model.
#
# A dense `columns` is X.T, of shape (p, n). A sparse one is the three arrays of a CSC matrix.

# Values of X that are centred at a time, and the least columns that make a product worth a call.
cdef Py_ssize_t WIDE_BLOCK = 16384
cdef Py_ssize_t LEAST_WIDE_COLUMNS = 192
# A copy goes through a tile, so that both its reads and its writes come in runs.
cdef Py_ssize_t TILE_ROWS = 256, TILE_COLUMNS = 128

cdef enum:
    QUEUED_PRODUCTS = 1024


def copy_columns(cnp.ndarray columns not None, double[:, ::1] out not None):
    """Copy ``columns`` of any type and layout, and return whether all are finite."""
    cdef Rows rows = Rows((columns.T,))
    cdef Py_ssize_t p = rows.width, n = rows.n, first = 0, start, count, j
    require(out.shape[0] == p and out.shape[1] == n, "room for the columns")
    cdef Py_ssize_t stride = padded(min(n, TILE_ROWS)) | PADDING
    cdef Buffer memory = new_buffer((1 + stride) * TILE_COLUMNS)
    cdef double* tile = memory.values + TILE_COLUMNS
    cdef Span span = rows.spans[0]
    cdef Lookahead nothing = Lookahead(NULL, NULL)
    cdef bint finite = True
    with nogil:
        clear(memory.values, TILE_COLUMNS)
        while first < p:
            span.width, start = min(TILE_COLUMNS, p - first), 0
            while start < n:
                count = min(TILE_ROWS, n - start)
                kernels.pack(&span, 0, start, NULL, count, memory.values, tile, stride, &nothing)
                for j in range(span.width):
                    finite &= all_finite(tile + j * stride, count)
                    copy(&out[first + j, start], tile + j * stride, count)
                start += count
            first += span.width
            span.data += span.width * span.column_stride
    return finite


def measure_columns(
    const double[:, ::1] columns not None, const double[::1] origin not None,
    double[::1] offset not None, double[::1] squares not None, const double[::1] shares not None,
    const double[::1] weights not None
):
    """Set ``offset = shares @ (X - origin)``, and the weighted squares about both."""
    cdef Py_ssize_t p = columns.shape[0], n = columns.shape[1], i, j
    require(n > 0 and shares.shape[0] == weights.shape[0] == n, "rows, and a weight for each")
    require(0 < p == origin.shape[0] == offset.shape[0] == squares.shape[0], "one for each column")
    with nogil:
        kernels.measure_columns(
            &columns[0, 0], n, p, &shares[0], &weights[0], &origin[0], &offset[0], &squares[0]
        )
        for j in range(p):
            if squares[j] == 0:
                for i in range(n):
                    if columns[j, i] - origin[j] != offset[j]:
                        squares[j] = UNDERFLOWED


def centre_columns(
    const double[:, ::1] columns not None, const double[::1] origin not None,
    const double[::1] offset not None, const double[::1] scales not None,
    double[:, ::1] out not None
):
    """Set ``out.T = (X - origin - offset) * scales``."""
    cdef Py_ssize_t p = columns.shape[0], n = columns.shape[1]
    require(p == origin.shape[0] == offset.shape[0] == scales.shape[0], "one for each column")
    require(out.shape[0] == p and out.shape[1] == n, "room for the columns")
    if n and p:
        with nogil:
            kernels.centre_columns(
                &columns[0, 0], n, p, &origin[0], &offset[0], &scales[0], &out[0, 0]
            )


def dot_columns(
    const double[:, ::1] columns not None, const double[::1] origin not None,
    const double[::1] offset not None, const double[::1] scales not None,
    double[::1] out not None, const double[::1] vector not None
):
    """Set ``out = vector @ Z``, where Z is as `centre_columns` sets it."""
    cdef Py_ssize_t p = columns.shape[0], n = columns.shape[1]
    require(p == origin.shape[0] == offset.shape[0] == scales.shape[0], "one for each column")
    require(0 < p == out.shape[0] and 0 < n == vector.shape[0], "a value for each row and column")
    with nogil:
        kernels.dot_columns(
            &columns[0, 0], n, p, &origin[0], &offset[0], &scales[0], &vector[0], &out[0]
        )


def row_products(
    const double[:, ::1] columns not None, const double[::1] origin not None,
    const double[::1] offset not None, const double[::1] scales not None
):
    """Return ``Z @ Z.T`` on its upper triangle alone, where Z is as `centre_columns` sets it."""
    cdef Py_ssize_t p = columns.shape[0], n = columns.shape[1], start = 0, count
    require(p == origin.shape[0] == offset.shape[0] == scales.shape[0], "one for each column")
    require(n > 0 and p > 0, "rows and columns")
    cdef Py_ssize_t step = max(padded(WIDE_BLOCK // n), LEAST_WIDE_COLUMNS)
    step = min(step, padded(p))
    cdef Py_ssize_t stride = leading_dimension(step), ld = leading_dimension(n)
    cdef Py_ssize_t line_count = n * step // PADDING + 1
    cdef Buffer result = new_buffer((n + 3) * ld)
    cdef Buffer zeros = new_buffer(ld + n * (stride + step) + line_count)  # and the rest of scratch
    cdef Triangle sums = triangle_at(result.values, n, n)
    cdef double* block = zeros.values + ld
    cdef double* centred = block + n * stride
    cdef const char** lines = <const char**>(centred + n * step)
    cdef Lookahead nothing = Lookahead(NULL, NULL), ahead = Lookahead(lines, lines)
    cdef Span transposed = Span(
        data=<char*>centred, model_stride=0, row_stride=n * sizeof(double),
        column_stride=sizeof(double), width=n, type=simd.BLM_FLOAT64, itemsize=sizeof(double),
        swapped=False,
    )
    cdef Span source = transposed
    source.data = <char*>&columns[0, 0]
    with nogil:
        reset(&sums)
        clear(zeros.values, ld)
        while start < p:
            count = min(step, p - start)
            kernels.centre_columns(
                &columns[start, 0], n, count, &origin[start], &offset[start], &scales[start],
                centred,
            )
            start += count
            clear(centred + n * count, n * (padded(count) - count))
            count = padded(count)
            kernels.pack(&transposed, 0, 0, NULL, count, zeros.values, block, stride, &nothing)
            ahead.end = lines
            if start < p:
                ahead.end = kernels.list_lines(
                    &source, 0, start, NULL, min(step, p - start), lines, lines + line_count
                )
            kernels.gram(block, stride, count, 0, &sums, ahead)
    cdef cnp.npy_intp[2] shape = [n, ld]
    return view_of(result.owner, result.values - values_of(result.owner), 2, shape)[:, :n]


def add_row_products(const double[:, ::1] columns not None, double[:, ::1] total not None):
    """Add ``columns.T @ columns`` to the upper triangle of ``total`` by BLAS, without the GIL."""
    cdef Py_ssize_t p = columns.shape[0], n = columns.shape[1]
    require(0 < n <= INT_MAX and 0 < p <= INT_MAX, "sizes that BLAS can index")
    require(total.shape[0] == total.shape[1] == n, "room for the products")
    with nogil:
        blas.add_outer(n, p, 1, &columns[0, 0], n, &total[0, 0], n)


cdef new_sums(shape):
    """Return zeros to add to. The system would map each page of `np.zeros` twice, which is slow."""
    return np.full(shape, 0.0)


def columns_of_entries(const Py_ssize_t[::1] starts not None):
    """Return the column of each stored entry.

    One loop over the entries is far quicker than a loop for each column, if those are so short that
    the processor cannot predict their ends.
    """
    cdef Py_ssize_t p = starts.shape[0] - 1, j, k, column = 0
    require(p >= 0 and starts[p] >= 0, "the starts of compressed columns")
    cdef size_t count = starts[p]
    cdef Py_ssize_t[::1] out = np.full(count + 1, 0, np.intp)
    with nogil:
        for j in range(p):
            out[min(<size_t>starts[j], count)] = j
        for k in range(<Py_ssize_t>count):
            out[k] = column = max(column, out[k])
    return np.asarray(out)[:count]


def measure_sparse(
    const double[::1] values not None, const Py_ssize_t[::1] rows not None,
    const Py_ssize_t[::1] starts not None, const double[::1] shares not None,
    const double[::1] weights not None
):
    """Return the offset and the squares of `measure_columns`, with an origin of zero."""
    require_compressed(values, rows, starts, weights.shape[0])
    require(shares.shape[0] == weights.shape[0], "a share for each row")
    cdef Py_ssize_t p = starts.shape[0] - 1, j, k
    cdef const Py_ssize_t[::1] columns = columns_of_entries(starts)
    cdef double[::1] mean = new_sums(p), squares = new_sums(p), stored = new_sums(p)
    cdef double total = np.sum(weights)
    with nogil:
        for k in range(columns.shape[0]):
            mean[columns[k]] += shares[rows[k]] * values[k]
            stored[columns[k]] += weights[rows[k]]
        for k in range(columns.shape[0]):
            j = columns[k]
            squares[j] += weights[rows[k]] * (values[k] - mean[j]) * (values[k] - mean[j])
            if squares[j] == 0 and values[k] != 0:
                squares[j] = UNDERFLOWED
        for j in range(p):
            squares[j] += max(total - stored[j], 0.0) * mean[j] * mean[j]
    return np.asarray(mean), np.asarray(squares)


def sparse_row_products(
    const double[::1] values not None, const Py_ssize_t[::1] rows not None,
    const Py_ssize_t[::1] starts not None, Py_ssize_t n
):
    """Return ``X @ X.T`` on its upper triangle alone."""
    require_compressed(values, rows, starts, n)
    cdef double[:, ::1] out = new_sums((n, n))
    cdef Py_ssize_t j, k, other, count = 0
    # Products wait in a queue, so that their cache misses overlap when they are added.
    cdef double* places[QUEUED_PRODUCTS]
    cdef double products[QUEUED_PRODUCTS]
    with nogil:
        for j in range(starts.shape[0] - 1):
            for k in range(starts[j], starts[j + 1]):
                for other in range(k, starts[j + 1]):
                    places[count] = &out[min(rows[k], rows[other]), max(rows[k], rows[other])]
                    products[count] = values[k] * values[other]
                    count += 1
                    if count == QUEUED_PRODUCTS:
                        add_queued(places, products, count)
                        count = 0
        add_queued(places, products, count)
    return np.asarray(out)


cdef inline void add_queued(double** places, const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        places[i][0] += values[i]
