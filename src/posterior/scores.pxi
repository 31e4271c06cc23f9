# A second pass over fitted rows, for the sandwich covariance of least squares.
#
# Forward substitution turns a row [1, x, y] into z and its residual e. The columns of z are
# orthogonal over the fitted rows, with the pivots as their sums of squares.

# A row whose leverage is this near 1 fits itself, so its residual says nothing about its noise.
cdef double LEAST_FREEDOM = 1e-8
# The sums of a row's cluster are fetched this many rows before they are needed.
cdef Py_ssize_t CLUSTERS_AHEAD = 8


@cython.final
@cython.no_gc
cdef class ScorePass:
    """Reads ``rows``, the columns [X, y] of one design, against one of a posterior's triangles."""

    cdef Conditioned posterior
    cdef Rows rows
    cdef Triangle t

    def __cinit__(self, Conditioned posterior not None, Py_ssize_t model, Rows rows not None):
        cdef Triangles triangles = posterior.triangles
        require(0 <= model < triangles.count and triangles.k == 1, "a model of one response")
        require(rows.width == triangles.p + 1 and rows.models == 1, "the columns of that model")
        self.posterior, self.rows, self.t = posterior, rows, triangles.at(model)

    cdef Buffer prepare(self, Block* block):
        """Return scratch that holds the pivots' reciprocals, and ends in two spare columns."""
        cdef Py_ssize_t height = block_height(self.t.ld), j
        cdef Py_ssize_t extra = self.t.ld + 2 * (padded(height) | PADDING)
        cdef Buffer memory = new_block(block, height, self.t.ld, extra)
        for j in range(self.t.size):
            memory.values[j] = 1 / self.t.pivots[j]
        return memory

    cdef double* solve(self, Block* block, Segment rest, const double* reciprocals) noexcept nogil:
        """Fill a block with [z, e] * sqrt(weight * count), and return the rows' leverages.

        Those count all of a row's copies. A dropped row is zero, and a bad one gives NULL.
        """
        cdef Triangle t = self.t
        cdef double* leverages = block.values - 2 * block.stride
        cdef double[3] tally = [0, 0, 0]
        self.rows.look_ahead(block, rest, NO_ROWS)
        block.ones = 0
        if not self.rows.load(block, rest, t.origin, tally):
            return NULL
        self.rows.scale(block)
        t.origin = block.zeros
        clear(block.values + t.width * block.stride, (-t.width & 3) * block.stride)
        kernels.forward_block(
            &t, reciprocals, block.values, block.stride, block.count, leverages, block.ahead
        )
        return leverages

    def whiten(self, Py_ssize_t first, double[:, :] out not None):
        """Write the columns of `solve` as the lines of ``out``, for rows from ``first`` on.

        The first is sqrt(weight * count). The rest of z is scaled to have squares that sum to 1.
        """
        require(0 <= first <= self.rows.n - out.shape[1], "rows in range")
        require(out.shape[0] == self.t.width, "a line for each column")
        require(out.shape[1] < 2 or out.strides[1] == sizeof(double), "contiguous lines")
        cdef Block block
        cdef Buffer memory = self.prepare(&block)
        cdef Segment rest = Segment(0, first, first + out.shape[1])
        cdef Py_ssize_t i, j
        cdef double scale
        cdef double* line
        with nogil:
            while rest.start < rest.stop and self.solve(&block, rest, memory.values) != NULL:
                for j in range(self.t.width):
                    scale = sqrt(memory.values[j]) if 0 < j < self.t.size else 1
                    line = &out[j, rest.start - first]
                    for i in range(block.count):
                        line[i] = scale * block.values[j * block.stride + i]
                rest.start += block.count
        require(rest.start == rest.stop, "the rows that were fitted")

    def sum_squares(self, Py_ssize_t first, Py_ssize_t last, double unit, bint inflate):
        """Return the upper triangles of two sums over rows ``first`` to ``last``, (2, size, size).

        The first is of z zᵀ (e / unit)², where ``inflate`` divides e by 1 - leverage. The second
        is of z zᵀ over the rows of leverage 1, which the first leaves out.
        """
        require(0 <= first <= last <= self.rows.n, "rows in range")
        cdef Py_ssize_t size = self.t.size, ld = padded(size) + PADDING
        cdef cnp.ndarray out = np.zeros((2, size, ld))
        cdef Triangle sums = Triangle(values_of(out), NULL, NULL, NULL, size, size, ld)
        cdef Block block
        cdef Buffer memory = self.prepare(&block)
        cdef Segment rest = Segment(0, first, last)
        cdef double* leverages
        cdef double* factors = block.values - block.stride
        cdef Lookahead nothing = Lookahead(block.lines, block.lines)
        with nogil:
            while rest.start < last:
                leverages = self.solve(&block, rest, memory.values)
                if leverages == NULL:
                    break
                self.set_factors(&block, leverages, factors, 1 / unit, inflate)
                add_lone_rows(&block, leverages, factors, size, sums.upper + size * ld, ld)
                kernels.shift(factors, block.stride, block.count, 1 + size, block.zeros)
                kernels.gram(block.values, block.stride, block.count, 0, &sums, nothing)
                rest.start += block.count
        require(rest.start == last, "the rows that were fitted")
        return np.triu(out[:, :, :size])

    def sum_clusters(
        self, Py_ssize_t first, Py_ssize_t last, double unit, const Py_ssize_t[::1] codes not None,
        Py_ssize_t clusters, const double[:, ::1] mixing not None
    ):
        """Return a line of sums for each cluster, over its rows from ``first`` to ``last``.

        They are the sums of c², c e, e², z e, c s and s², where c is the root of a row's count,
        s is ``mixing @ z``, and e is in multiples of ``unit``.
        """
        cdef Py_ssize_t size = self.t.size, terms = mixing.shape[0], width = 3 + size + 2 * terms
        require(0 <= first <= last <= self.rows.n == codes.shape[0], "rows in range")
        require(mixing.shape[1] == size and clusters >= 0, "a column for each z, and clusters")
        cdef cnp.ndarray table = np.zeros((clusters, width))
        cdef double* lines = values_of(table)
        cdef Block block
        cdef Buffer memory = self.prepare(&block), shares = new_buffer(terms * block.stride)
        cdef simd.Matrix matrix = simd.Matrix(NULL, terms, size, size, 1)
        if terms:
            matrix.values = &mixing[0, 0]
        cdef Segment rest = Segment(0, first, last)
        cdef Py_ssize_t stride = block.stride, i, j
        cdef const double* z
        cdef double* line
        cdef double copies, each, e, share
        for i in range(first, last):
            require(0 <= codes[i] < clusters, "codes in range")
        with nogil:
            while rest.start < last and self.solve(&block, rest, memory.values) != NULL:
                kernels.product(&matrix, block.values, stride, block.count, shares.values, stride)
                for i in range(block.count):
                    line = lines + codes[min(rest.start + i + CLUSTERS_AHEAD, last - 1)] * width
                    for j in range((width - 1) // PADDING + 2):
                        simd.prefetch(line + min(j * PADDING, width - 1))
                    z, line = block.values + i, lines + codes[rest.start + i] * width
                    if not z[0] > 0:  # the fit left this row out
                        continue
                    copies = block.spare[stride + i] if self.rows.counts.width else 1
                    each, e = sqrt(copies), z[size * stride] / unit
                    line[0] += copies
                    line[1] += each * e
                    line[2] += e * e
                    for j in range(size):
                        line[3 + j] += z[j * stride] * e
                    line += 3 + size
                    for j in range(terms):
                        share = shares.values[j * stride + i]
                        line[j] += each * share
                        line[terms + j] += share * share
                rest.start += block.count
        require(rest.start == last, "the rows that were fitted")
        return table

    cdef inline void set_factors(
        self, const Block* block, double* leverages, double* factors, double scale, bint inflate
    ) noexcept nogil:
        """Set what multiplies each row's z. A count stands for copies, which share a leverage."""
        cdef double* residuals = block.values + self.t.size * block.stride
        cdef const double* counts = block.spare + block.stride
        cdef double share = inflate
        cdef Py_ssize_t i
        if self.rows.counts.width:
            for i in range(block.count):
                if counts[i] > 0:
                    leverages[i] /= max(counts[i], 1.0)
                    residuals[i] /= sqrt(counts[i])
        clear(factors + padded(block.count) - PADDING, PADDING)
        for i in range(block.count):
            factors[i] = scale * residuals[i] / (1 - share * leverages[i])


cdef inline void add_lone_rows(
    const Block* block, const double* leverages, double* factors, Py_ssize_t size, double* sums,
    Py_ssize_t ld
) noexcept nogil:
    """Add z zᵀ to ``sums`` for each row of leverage 1, and give that row a factor of zero."""
    cdef Py_ssize_t i, j, k
    cdef const double* z
    for i in range(block.count):
        if leverages[i] > 1 - LEAST_FREEDOM:
            factors[i], z = 0, block.values + i
            for j in range(size):
                for k in range(j, size):
                    sums[j * ld + k] += z[j * block.stride] * z[k * block.stride]
