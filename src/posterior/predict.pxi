# Means and variances of linear functions of the coefficients, by forward substitution.
# Variances are in units of the noise variance.

# A predictive keeps a copy of rows with up to this many values, so the caller may reuse the array.
cdef Py_ssize_t FEW_VALUES = 1 << 14
MOST_COPIED = FEW_VALUES
# Measured crossovers. Models with more rows or columns are as fast one at a time.
cdef Py_ssize_t FEW_PROJECTED_ROWS = 20, FEW_PROJECTED_COLUMNS = 30


cdef enum:  # the piece of a product with loadings that is held at a time
    LOADED_LINES = 8
    LOADED_ROWS = 96


cdef struct Moments:
    double mean, variance


cdef inline object one_value(double value, bint bare):
    if bare:
        return scalar(value)
    cdef cnp.ndarray vector = new_vector(1)
    values_of(vector)[0] = value
    return vector


cdef inline void new_row(const Triangle* t, const double* x, double* row) noexcept nogil:
    """Set ``row`` to [1, x] and zeros, whose response `forecast` turns into minus its mean."""
    clear(row + padded(t.width) - PADDING, PADDING)
    row[0] = 1
    copy(row + 1, x, t.size - 1)


cdef inline Moments predict_row(const Triangle* t, const double* x, double* rows) noexcept nogil:
    """The moments at ``x`` of a triangle with one response. ``rows`` is two rows of scratch."""
    cdef double variance
    new_row(t, x, rows)
    kernels.forecast(&t, 1, rows, 0, rows + t.ld, &variance)
    return Moments(0 - rows[t.ld + t.size], variance)


cdef inline bint is_faint(Moments moments) noexcept nogil:
    """Whether the variance may have underflowed."""
    return moments.variance < LEAST_SQUARES


cdef object row_predictive(
    PriorRows prior, const Triangle* t, Moments moments, bint bare, bint noise, normal, student_t
):
    """The distribution with these moments, or None if they may be out of range."""
    if not isfinite(moments.mean + moments.variance) or (not noise and is_faint(moments)):
        return None
    # Everything is read before the first allocation, which could let another thread in.
    cdef double variance = prior.variance(t, 0), df = prior.df(t)
    mean, spread = one_value(moments.mean, bare), one_value(moments.variance, bare)
    if prior.noise_var > 0:
        return normal(mean, spread, <double>noise, scalar(variance))
    return student_t(mean, spread, <double>noise, scalar(variance), scalar(df))


def project_plain(Conditioned posterior not None, x, bint noise, normal, student_t, joint):
    """Return the predictive at a few finite rows of a plain array, or None for any other ``x``.

    ``joint(rows, noise, mean)`` says how several results depend on each other, if that is asked.
    """
    cdef Triangles triangles = posterior.triangles
    if not triangles.count == triangles.k == 1:
        return None
    cdef int axes = row_axes(x, triangles.p)
    if not axes:
        return project_few(posterior, x, noise, normal, student_t, joint)
    cdef Triangle t = triangles.at(0)
    cdef double* row = <double*>PyMem_Malloc(3 * t.ld * sizeof(double))
    if row == NULL:
        raise MemoryError
    read_row(x, row)
    cdef Moments moments = predict_row(&t, row, row + t.ld)
    PyMem_Free(row)
    cdef bint bare = axes == 1 and triangles.p != 1  # with one column, a vector is rows
    return row_predictive(posterior.prior, &t, moments, bare, noise, normal, student_t)


cdef object project_few(Conditioned posterior, x, bint noise, normal, student_t, joint):
    cdef Triangle t = posterior.triangles.at(0)
    if not (is_readable(x) and cnp.PyArray_NDIM(x) == 2):
        return None
    cdef Py_ssize_t m = cnp.PyArray_DIMS(x)[0], p = cnp.PyArray_DIMS(x)[1]
    if p != t.size - 1 or not is_small(m, p):
        return None
    rows = x if m * p > FEW_VALUES else cnp.PyArray_NewCopy(x, cnp.NPY_KEEPORDER)
    cdef Projection projection = Projection(posterior, Rows((rows,)))
    projection.run(0, m)
    if not projection.finite:
        return None
    cdef Py_ssize_t i
    if not noise:
        for i in range(m):
            if is_faint(Moments(projection.means[i], projection.variances[i])):
                return None
    cdef cnp.npy_intp length = m
    return (normal if posterior.prior.noise_var > 0 else student_t)(
        view_of(projection.mean, 0, 1, &length), view_of(projection.variance, 0, 1, &length),
        <double>noise, scalar(posterior.variances[0]), scalar(posterior.dfs[0]),
        partial(joint, rows, <double>noise, projection.mean),
    )


@cython.final
@cython.no_gc
cdef class Projection:
    """The moments of rows under posteriors, once `run` has covered them.

    ``rows`` has p columns, or 1 + p to give the intercept a multiplier of its own. If it is split,
    segment i goes to triangle i and the results have one line. Otherwise there is a line for each
    triangle, which takes its own model's rows or the only ones.

    ``mean`` is (lines, n, k) and ``variance`` (lines, n). With ``roots``, ``root`` is
    (lines, n, 1 + p), and its product with its transpose is the covariance. Given upper
    triangular ``loadings`` for each model, ``loaded`` (lines, n) is |loadings @ solve(U.T, row)|².
    """

    cdef Conditioned posterior
    cdef Rows rows
    cdef readonly cnp.ndarray mean, variance, root, loaded
    cdef readonly bint finite
    cdef double* means
    cdef double* variances
    cdef double* roots
    cdef double* loads
    cdef const double[:, :, ::1] loadings

    def __cinit__(
        self, Conditioned posterior not None, Rows rows not None, bint roots=False,
        const double[:, :, ::1] loadings=None
    ):
        cdef Triangles t = posterior.triangles
        cdef bint split = rows.bounds != NULL
        require(0 <= rows.width - t.p <= 1, "a column for each coefficient")
        require(rows.segments == t.count or (rows.segments == 1 and not split), "rows for each")
        self.posterior, self.rows, self.finite = posterior, rows, True
        cdef cnp.npy_intp[3] shape = [1 if split else t.count, rows.n, t.k]
        # One allocation, since fresh pages cost as much as the arithmetic at small p.
        cdef cnp.ndarray results = new_vector(shape[0] * shape[1] * (1 + t.k))
        self.variance = view_of(results, 0, 2, shape)
        self.mean = view_of(results, shape[0] * shape[1], 3, shape)
        self.means, self.variances = values_of(self.mean), values_of(self.variance)
        self.loadings = loadings
        if loadings is not None:
            require(np.shape(loadings) == (t.count, 1 + t.p, 1 + t.p), "loadings for each triangle")
            self.loaded = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)
            self.loads = values_of(self.loaded)
        if roots:
            shape[2] = 1 + t.p
            self.root = cnp.PyArray_EMPTY(3, shape, cnp.NPY_FLOAT64, 0)
            self.roots = values_of(self.root)

    def run(self, Py_ssize_t first, Py_ssize_t last):
        """Project rows ``first`` to ``last``, counted line after line and segment after segment."""
        require(0 <= first <= last <= cnp.PyArray_SIZE(self.variance), "rows in range")
        require(self.rows.segments <= max(self.posterior.triangles.count, 1), "the same segments")
        cdef Py_ssize_t together = PADDING * self.rows.n
        if not self.suits_lanes() or last - first < 2 * together:
            return self.run_alone(first, last)
        cdef Py_ssize_t start = (first + together - 1) // together * together
        cdef Py_ssize_t stop = last // together * together
        self.run_alone(first, start)
        self.run_abreast(start // self.rows.n, stop // self.rows.n)
        self.run_alone(stop, last)

    cdef inline bint suits_lanes(self) noexcept:
        """Whether each model has so few rows that it is better to give it one lane."""
        cdef Triangles t = self.posterior.triangles
        return (
            0 < self.rows.n <= FEW_PROJECTED_ROWS and t.p <= FEW_PROJECTED_COLUMNS and t.k == 1
            and self.rows.bounds == NULL and self.rows.sparse is None
            and self.roots == NULL and self.loads == NULL
        )

    cdef run_abreast(self, Py_ssize_t first, Py_ssize_t last):
        """Project the rows of models ``first`` to ``last``, with a model in each lane."""
        cdef Triangles triangles = self.posterior.triangles
        cdef Py_ssize_t lanes = kernels.lanes, n = self.rows.n, lane, i
        cdef Block block
        cdef Buffer memory = new_block(&block, n, triangles.ld(), lanes * triangles.step, lanes)
        cdef Triangle t = triangles.at(first)
        cdef Py_ssize_t lead = t.size - self.rows.width
        cdef double* residuals = block.values + t.size * block.stride
        cdef bint finite = True, ok
        clear(memory.values, lanes * triangles.step)
        with nogil:
            while first < last:
                t = triangles.at(first)
                self.rows.pack(&block, self.rows.segment(first), block.zeros, lead)
                if lead:
                    set_ones(&block)
                clear(residuals, (((t.width + 3) & -4) - t.size) * block.stride)
                kernels.forward_abreast(
                    &t, min(lanes, last - first - lanes), memory.values, block.values, block.stride,
                    block.count, block.spare,
                )
                for lane in range(lanes):
                    ok = self.posterior.statuses[first] == Status.OK
                    for i in range(n):
                        self.means[first * n + i] = 0 - residuals[i * lanes + lane] if ok else NAN
                        self.variances[first * n + i] = block.spare[i * lanes + lane] if ok else NAN
                        finite &= not ok or isfinite(block.spare[i * lanes + lane]) != 0
                    block.ones *= ok  # since a triangle that is undefined may have spoilt them
                    first += 1
        self.finite &= finite

    cdef run_alone(self, Py_ssize_t first, Py_ssize_t last):
        cdef Py_ssize_t ld = self.posterior.triangles.ld(), n = self.rows.n
        cdef Block block
        # Many responses make a block wide; fewer rows keep it in the cache.
        cdef Py_ssize_t height = min(n, last - first, block_height(ld) if ld < 512 else 64)
        cdef Buffer memory = new_block(&block, height, ld, ld)
        cdef Py_ssize_t model = 0, offset = 0, stop
        cdef bint finite = True
        with nogil:
            while first < last:
                if self.rows.bounds == NULL:
                    model = first // n
                    offset = model * n
                    stop = min(offset + n, last)
                else:
                    while model < self.rows.segments and self.rows.bounds[model + 1] <= first:
                        model += 1
                    if model == self.rows.segments:
                        break
                    stop = min(self.rows.bounds[model + 1], last)
                finite &= self.project(
                    model, offset, first - offset, stop - offset, &block, memory.values
                )
                first = stop
        self.finite &= finite

    cdef bint project(
        self, Py_ssize_t model, Py_ssize_t offset, Py_ssize_t start, Py_ssize_t stop,
        Block* block, double* reciprocals
    ) noexcept nogil:
        cdef Triangle t = self.posterior.triangles.at(model)
        cdef bint ok = self.posterior.statuses[model] == Status.OK, finite = True
        cdef Py_ssize_t lead = t.size - self.rows.width, stride = block.stride, j, count
        cdef Segment rest = Segment(self.rows.segment(model).model, start, stop)
        cdef Segment following = NO_ROWS
        if model + 1 < self.rows.segments:
            following = self.rows.segment(model + 1)
        self.posterior.triangles.prefetch(model + 2)
        for j in range(t.size):
            reciprocals[j] = 1 / t.pivots[j]
        while rest.start < stop:
            self.rows.look_ahead(block, rest, following)
            if block.ahead.end > block.lines and self.rows.order == NULL and t.width == t.size + 1:
                count = min(block.height, stop - rest.start)
                list_values(self.means + offset + rest.start, count, &block.ahead, block.limit)
                list_values(self.variances + offset + rest.start, count, &block.ahead, block.limit)
            self.rows.pack(block, rest, block.zeros, lead)
            if ok:
                if lead:
                    set_ones(block)
                clear(block.values + t.size * stride, (((t.width + 3) & -4) - t.size) * stride)
                kernels.forward_block(
                    &t, reciprocals, block.values, stride, block.count, block.spare, block.ahead
                )
                finite &= all_finite(block.spare, block.count)
            else:
                fill_nan(block.values, (t.ld + 1) * stride)
                block.ones = 0
            self.unload(&t, block, reciprocals, offset, rest.start)
            if self.loads != NULL:
                self.load(model, block, offset, rest.start)
            rest.start += block.count
        return finite

    cdef void unload(
        self, const Triangle* t, const Block* block, const double* reciprocals,
        Py_ssize_t offset, Py_ssize_t start
    ) noexcept nogil:
        cdef const double* residuals = block.values + t.size * block.stride
        cdef Py_ssize_t k = t.width - t.size, i, j, row
        cdef double* means = self.means + offset + start
        cdef double scale
        if k == 1 and self.rows.order == NULL:
            copy(self.variances + offset + start, block.spare, block.count)
            for i in range(block.count):
                means[i] = 0 - residuals[i]
        else:
            for i in range(block.count):
                row = offset + self.rows.position(start + i)
                self.variances[row] = block.spare[i]
                for j in range(k):
                    self.means[row * k + j] = 0 - residuals[j * block.stride + i]
        if self.roots != NULL:
            for j in range(t.size):
                scale = sqrt(reciprocals[j])
                for i in range(block.count):
                    row = offset + self.rows.position(start + i)
                    self.roots[row * t.size + j] = scale * block.values[j * block.stride + i]

    cdef void load(
        self, Py_ssize_t model, const Block* block, Py_ssize_t offset, Py_ssize_t start
    ) noexcept nogil:
        """Set `loaded` for a block's rows, a few lines of the product at a time."""
        cdef Py_ssize_t size = self.loadings.shape[1], first = 0, count, line, i, j
        cdef double[LOADED_LINES * LOADED_ROWS] products
        cdef double[LOADED_ROWS] squares
        cdef const double* solved
        cdef simd.Matrix some = simd.Matrix(NULL, 0, size, size, 1)
        while first < block.count:
            count, line = min(block.count - first, <Py_ssize_t>LOADED_ROWS), 0
            clear(squares, count)
            while line < size:
                some.values, some.columns = &self.loadings[model, line, line], size - line
                some.rows = min(size - line, <Py_ssize_t>LOADED_LINES)
                solved = block.values + line * block.stride + first
                kernels.product(&some, solved, block.stride, count, products, count)
                for j in range(some.rows):
                    for i in range(count):
                        squares[i] += products[j * count + i] * products[j * count + i]
                line += some.rows
            for i in range(count):
                self.loads[offset + self.rows.position(start + first + i)] = squares[i]
            first += count
