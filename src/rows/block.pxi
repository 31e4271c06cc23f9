# A block of rows in scratch memory, as the kernels read it, and the weights of those rows.

cdef struct Block:
    double* values  # the columns [1, X, Y], one after another and `stride` apart
    double* spare  # two more columns, for the rows' weights and counts
    double* zeros  # a zero for each column, to serve as an origin that shifts nothing
    Lookahead ahead  # the memory that the next block will read, to be fetched in the meantime
    const char** lines  # the room for that list, which ends at `limit`
    const char** limit
    Py_ssize_t height, stride, count  # it has room for `height` rows, and holds `count`
    Py_ssize_t ones  # how many ones column 0 is known to hold, so that they need no refilling
    Py_ssize_t abreast  # models whose rows alternate, each with up to `height` of the `count`


cdef inline Py_ssize_t block_height(Py_ssize_t ld) noexcept:
    """Rows enough to pay for the work between blocks, or fewer if those fit the first cache."""
    return BLOCK_ROWS // 2 if PADDING < ld <= 64 else BLOCK_ROWS


cdef Buffer new_block(
    Block* block, Py_ssize_t height, Py_ssize_t ld, Py_ssize_t extra, Py_ssize_t abreast=1
):
    """Allocate a block of ``ld`` columns; the buffer starts with ``extra`` doubles of scratch."""
    block.height, block.abreast, block.ones = max(height, 1), abreast, 0
    # An odd number of cache lines, so that the columns spread over the cache's sets.
    block.stride = padded(block.height * abreast) | PADDING
    cdef Py_ssize_t lines = (ld // PADDING + 4) * block.stride + ld
    cdef Py_ssize_t zeros = ld * abreast
    cdef Buffer buffer = new_buffer(extra + (ld + 2) * block.stride + zeros + lines)
    block.values = buffer.values + extra
    block.spare = block.values + ld * block.stride
    block.zeros = block.spare + 2 * block.stride
    block.lines = <const char**>(block.zeros + zeros)
    block.ahead = Lookahead(block.lines, block.lines)
    block.limit = block.lines + lines
    clear(block.zeros, zeros)
    return buffer


cdef inline void list_values(
    const double* values, Py_ssize_t count, Lookahead* ahead, const char** limit
) noexcept nogil:
    """Add to a lookahead some values that will be written, since a store waits for its line too."""
    cdef Span span = Span(<const char*>values, 0, 8, 0, 1, simd.BLM_FLOAT64, 8, False)
    ahead.end = kernels.list_lines(&span, 0, 0, NULL, count, ahead.end, limit)


cdef inline void set_ones(Block* block) noexcept nogil:
    if block.ones != block.count:
        block.ones = block.count
        fill_ones(block.values, block.count)


cdef inline void fill_ones(double* column, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    clear(column + padded(count) - PADDING, PADDING)
    for i in range(count):
        column[i] = 1


cdef inline bint has_gaps(const Block* block, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(1, width):
        if kernels.has_nan(block.values + j * block.stride, block.count):
            return True
    return False


cdef bint drop_missing_rows(Block* block, Py_ssize_t width, double* tally) noexcept nogil:
    """Zero each row that holds a NaN, with its weight and count; false at an infinity."""
    cdef double* probe = block.values
    cdef double* weights = block.spare
    cdef double* counts = block.spare + block.stride
    cdef Py_ssize_t i, j
    # Zero times a row's values is NaN just when one of them is not finite.
    clear(probe, padded(block.count))
    kernels.combine(probe, probe + block.stride, block.stride, block.zeros, width - 1, block.count)
    kernels.combine(probe, block.spare, block.stride, block.zeros, 2, block.count)
    for i in range(block.count):
        if probe[i] == 0:
            continue
        if isinf(weights[i]) or isinf(counts[i]) or weights[i] < 0 or counts[i] < 0:
            return False
        for j in range(1, width):
            if isinf(block.values[j * block.stride + i]):
                return False
            block.values[j * block.stride + i] = 0
        weights[i] = counts[i] = 0
        tally[DROPPED * block.abreast + i % block.abreast] += 1
    if block.count % PADDING:  # the padding may copy a row that was just dropped
        for j in range(1, width):
            clear(block.values + j * block.stride + block.count, -block.count & (PADDING - 1))
    return True
