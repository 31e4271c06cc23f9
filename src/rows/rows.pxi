# The caller's arrays, read a block of rows at a time and never copied whole.

# Data with no more values than this are likely to be in the cache, and are not fetched ahead.
cdef Py_ssize_t CACHED_VALUES = 400_000


@cython.final
@cython.no_gc
cdef class Rows:
    """Arrays side by side: the columns of X, then any responses.

    Each array is (n,) or (n, width), after an axis of models if ``stacked``. The rows fall into
    segments: one a model, unless `split` says otherwise. The first array may be `SparseRows`,
    which all models share.
    """

    cdef readonly Py_ssize_t models, n, width, segments
    cdef readonly bint drop_missing
    cdef bint stacked
    cdef SparseRows sparse
    cdef Span* spans
    cdef Py_ssize_t span_count
    cdef Span weights, counts
    cdef const Py_ssize_t* order
    cdef const Py_ssize_t* bounds
    cdef const double* fades  # NULL, or what a count is multiplied by at each age in its segment
    cdef tuple owners

    def __cinit__(
        self, tuple arrays not None, weights=None, counts=None, bint drop_missing=False,
        bint stacked=False
    ):
        require(len(arrays) > 0, "an array")
        self.owners = (arrays, weights, counts)
        self.drop_missing, self.stacked = drop_missing, stacked
        self.n = -1
        self.spans = <Span*>PyMem_Malloc(len(arrays) * sizeof(Span))
        if self.spans == NULL:
            raise MemoryError
        if isinstance(arrays[0], SparseRows):
            self.sparse, arrays = arrays[0], arrays[1:]
            self.width = self.sparse.p
        for array in arrays:
            self.spans[self.span_count] = self.describe(array, stacked)
            self.width += self.spans[self.span_count].width
            self.span_count += 1
        if self.sparse is not None:
            if not arrays:
                self.models, self.n = 1, self.sparse.n
            require(self.n == self.sparse.n, "equal lengths")
        if weights is not None:
            self.weights = self.describe(weights, stacked)
        if counts is not None:
            self.counts = self.describe(counts, stacked)
        require(self.weights.width <= 1 and self.counts.width <= 1, "one weight a row")
        self.segments = self.models

    def __dealloc__(self):
        PyMem_Free(self.spans)

    cdef Span describe(self, cnp.ndarray array, bint stacked) except *:
        require(array is not None and 1 <= array.ndim - stacked <= 2, "rows or a column")
        cdef Py_ssize_t models = array.shape[0] if stacked else 1
        cdef bint column = array.ndim - stacked == 1
        if self.n < 0:
            self.models, self.n = models, array.shape[stacked]
        require(models == self.models and array.shape[stacked] == self.n, "equal lengths")
        require(element_type(array) >= 0, "real numbers")
        return Span(
            data=cnp.PyArray_BYTES(array),
            model_stride=array.strides[0] if models > 1 else 0,
            row_stride=array.strides[stacked],
            column_stride=0 if column else array.strides[stacked + 1],
            width=1 if column else array.shape[stacked + 1],
            type=element_type(array),
            itemsize=cnp.PyArray_ITEMSIZE(array),
            swapped=cnp.PyArray_ISBYTESWAPPED(array),
        )

    def split(self, const Py_ssize_t[::1] bounds not None, const Py_ssize_t[::1] order=None):
        """Make segment i the rows ``order[bounds[i]:bounds[i + 1]]``, or that range itself.

        In a stack, the segments are then those of the first model.
        """
        cdef Py_ssize_t i, segments = bounds.shape[0] - 1
        cdef Py_ssize_t length = self.n if order is None else order.shape[0]
        cdef bint valid = self.models >= 1 and segments >= 0 and 0 <= bounds[0] <= length
        for i in range(segments):
            valid &= bounds[i] <= bounds[i + 1] <= length
        cdef bint moves = False  # rows that stay in place are read faster without an order
        if order is not None:
            for i in range(order.shape[0]):
                valid &= 0 <= order[i] < self.n
                moves |= order[i] != i
        require(valid, "rising bounds and rows in range")
        self.owners += (bounds, order)
        self.segments, self.bounds = segments, &bounds[0]
        self.order = &order[0] if moves else NULL

    cdef Rows twin(self):
        """The same rows in the same order, as an object that can be changed."""
        cdef Rows twin = Rows(*self.owners[:3], self.drop_missing, self.stacked)
        twin.owners, twin.order = self.owners, self.order
        twin.segments, twin.bounds = self.segments, self.bounds
        return twin

    cdef inline Segment segment(self, Py_ssize_t i) noexcept nogil:
        if self.bounds != NULL:
            return Segment(0, self.bounds[i], self.bounds[i + 1])
        return Segment(i if self.models > 1 else 0, 0, self.n)

    cdef inline Py_ssize_t length(self) noexcept nogil:
        """The rows of one model that lie in some segment."""
        return self.n if self.bounds == NULL else self.bounds[self.segments]

    cdef inline Py_ssize_t position(self, Py_ssize_t i) noexcept nogil:
        return i if self.order == NULL else self.order[i]

    cdef inline void pack(
        self, Block* block, Segment rest, const double* origin, Py_ssize_t column
    ) noexcept nogil:
        """Put the first rows of ``rest``, less ``origin``, in the block from ``column`` on."""
        cdef Py_ssize_t i
        block.count = min(block.height, rest.stop - rest.start) * block.abreast
        if self.sparse is not None:
            self.sparse.pack(
                rest.start, self.order, block.count, origin + column,
                block.values + column * block.stride, block.stride,
            )
            column += self.sparse.p
        for i in range(self.span_count):
            self.pack_span(
                &self.spans[i], block, rest, origin + column * block.abreast,
                block.values + column * block.stride,
            )
            column += self.spans[i].width

    cdef inline void pack_span(
        self, const Span* span, Block* block, Segment rest, const double* origin, double* out
    ) noexcept nogil:
        if block.abreast > 1:
            kernels.pack_abreast(
                span, rest.model, rest.start, block.count, origin, out, block.stride, &block.ahead
            )
        else:
            kernels.pack(
                span, rest.model, rest.start, self.order, block.count, origin, out, block.stride,
                &block.ahead,
            )

    cdef void pack_factors(self, Block* block, Segment rest) noexcept nogil:
        """Put the weights and the counts of the block's rows in its spare columns."""
        cdef const Span* factor
        cdef Py_ssize_t i
        for i in range(2):
            factor = &self.counts if i else &self.weights
            if factor.width:
                self.pack_span(factor, block, rest, block.zeros, block.spare + i * block.stride)
            else:
                fill_ones(block.spare + i * block.stride, block.count)

    cdef void look_ahead(self, Block* block, Segment rest, Segment following) noexcept nogil:
        """List the memory of the block after the first of ``rest``, unless it is likely cached."""
        rest.start += block.height
        if rest.start >= rest.stop:
            rest = following
        rest.stop = min(rest.stop, rest.start + block.height)
        block.ahead = Lookahead(block.lines, block.lines)
        if rest.start < rest.stop and self.models * self.n * self.width > CACHED_VALUES:
            block.ahead.end = self.list_lines(&rest, 1, block.lines, block.limit)

    cdef const char** list_lines(
        self, const Segment* part, Py_ssize_t models, const char** lines, const char** limit
    ) noexcept nogil:
        """List the cache lines of the same rows in some ``models``, and return the list's end."""
        cdef const Span* span
        cdef Py_ssize_t count = part.stop - part.start, i, model, together
        for i in range(-2, self.span_count):
            span = &self.weights if i == -2 else &self.counts if i == -1 else &self.spans[i]
            if not span.width:
                continue
            # Whole models that follow each other in memory are one run of rows.
            together = models if span.model_stride == count * span.row_stride > 0 else 1
            model = part.model
            while model < part.model + models:
                lines = kernels.list_lines(
                    span, model, part.start, self.order, count * together, lines, limit
                )
                model += together
        return lines

    cdef bint load(
        self, Block* block, Segment rest, const double* origin, double* tally
    ) noexcept nogil:
        """Fill a block with [sqrt(weight * count), [X, Y] - origin[1:]]; false at a bad weight.

        Models abreast alternate in the origin and the tally.
        """
        self.pack(block, rest, origin, 1)
        return self.weigh_block(block, rest, 1 + self.width, tally)

    cdef inline bint weigh_block(
        self, Block* block, Segment rest, Py_ssize_t width, double* tally
    ) noexcept nogil:
        """Finish `load` for a block of ``width`` columns, of which all but the first are packed."""
        cdef Py_ssize_t lane, i
        if not (self.is_weighted() or self.drop_missing and has_gaps(block, width)):
            set_ones(block)
            for lane in range(block.abreast):
                tally[COUNT * block.abreast + lane] += min(block.height, rest.stop - rest.start)
            return True
        block.ones = 0
        self.pack_factors(block, rest)
        if self.drop_missing and not drop_missing_rows(block, width, tally):
            return False
        if self.fades != NULL:
            for i in range(block.count):
                block.spare[block.stride + i] *= self.fades[rest.stop - rest.start - 1 - i]
        return kernels.weigh(
            block.spare, block.spare + block.stride, block.count, block.abreast > 1, block.values,
            tally,
        )

    cdef inline bint is_weighted(self) noexcept nogil:
        return self.weights.width or self.counts.width or self.fades

    cdef inline bint is_plain(self) noexcept nogil:
        return not (self.is_weighted() or self.drop_missing)

    cdef inline void scale(self, Block* block) noexcept nogil:
        """Multiply a loaded block by its first column, which also zeroes the padding."""
        if block.ones != block.count or block.count % PADDING:
            kernels.shift(block.values, block.stride, block.count, 1 + self.width, block.zeros)


cdef struct Segment:  # a range of one model's rows
    Py_ssize_t model, start, stop


cdef Segment NO_ROWS = Segment(0, 0, 0)
