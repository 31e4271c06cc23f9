# Stacks of small models, reduced several at a time with one model in each lane of a vector. These
# kernels only sum cross products and factor them. A model that may have lost too many digits that
# way is checked, or reduced again, on its own.

# Measured crossovers. Longer models gain nothing, and two vectors of larger ones leave the cache.
cdef Py_ssize_t MOST_LANE_ROWS = 500
cdef Py_ssize_t MOST_LANE_VALUES = 7000
cdef Py_ssize_t HEAD_ROWS = 8  # the origin is the mean of this many first rows


cdef bint suits_lanes(Rows rows, Triangles out) noexcept:
    return (
        rows.models >= PADDING and rows.bounds == NULL and rows.sparse is None and out.k == 1
        and out.p + 1 < rows.n <= MOST_LANE_ROWS and rows.n * rows.width <= MOST_LANE_VALUES
    )


@cython.final
@cython.internal
@cython.no_gc
cdef class LaneReducer:
    """One thread's scratch for a vector of models."""

    cdef Rows rows
    cdef Triangles out
    cdef Reducer alone
    cdef Block block
    cdef Buffer memory
    cdef Py_ssize_t blocks, share
    cdef Lookahead unfetched
    cdef const char** lines
    cdef const char** limit
    cdef double* sums
    cdef double* squares
    cdef double[PADDING] losses
    cdef CacheLines apart

    cdef bint reduce(self, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        """Reduce the vector of models from ``first`` on; false at a bad value."""
        cdef Block* block = &self.block
        cdef Py_ssize_t lanes = block.abreast, n = self.rows.n, lane
        cdef Segment rest = Segment(first, 0, n)
        cdef Triangle t = self.out.at(first)
        cdef const double* origin = self.sums + (t.origin - t.upper) * lanes
        cdef double* tally = self.sums + (t.tally - t.upper) * lanes
        self.look_ahead(first + lanes, min(lanes, last - first - lanes))
        if not self.rows.load(block, Segment(first, 0, min(n, HEAD_ROWS)), block.zeros, tally):
            return False
        kernels.start_abreast(block.values, block.stride, block.count, &t, self.sums)
        while rest.start < n:
            block.ahead = self.take_shares(2)
            if not self.rows.load(block, rest, origin, tally):
                return False
            self.rows.scale(block)
            kernels.gram_abreast(
                block.values, block.stride, block.count, &t, self.sums, block.ahead
            )
            rest.start += block.height
        kernels.eliminate_abreast(
            self.sums, &t, LIMITS, self.out.count * self.out.step > CACHED_VALUES, self.squares,
            self.losses, self.take_shares(1),
        )
        for lane in range(lanes):
            if not (self.losses[lane] <= MOST_INFLATION or self.mend(first + lane, lane)):
                return False
        return True

    cdef inline void look_ahead(self, Py_ssize_t first, Py_ssize_t models) noexcept nogil:
        """List the lines of the next models' rows, in the order of memory.

        Every step fetches a share, since memory cannot keep up with a burst.
        """
        cdef Segment whole = Segment(first, 0, self.rows.n)
        self.block.ahead = Lookahead(self.lines, self.lines)
        self.unfetched = Lookahead(
            self.lines, self.rows.list_lines(&whole, models, self.lines, self.limit)
        )
        self.share = 1 + (self.unfetched.end - self.lines) // (2 * self.blocks + 1)

    cdef inline Lookahead take_shares(self, Py_ssize_t shares) noexcept nogil:
        cdef const char** start = self.unfetched.next
        self.unfetched.next += min(shares * self.share, self.unfetched.end - start)
        return Lookahead(start, self.unfetched.next)

    cdef bint mend(self, Py_ssize_t model, Py_ssize_t lane) noexcept nogil:
        """Check or reduce again a model that its lane could not vouch for; false at a bad value."""
        cdef Triangle t = self.out.at(model)
        cdef Py_ssize_t j
        self.alone.segment = self.rows.segment(model)
        if isnan(self.losses[lane]):
            return self.alone.reduce(&t)
        for j in range(t.width):
            self.alone.squares[j] = self.squares[j * self.block.abreast + lane]
        self.alone.repair(&t, self.alone.inflation(&t))
        return True


cdef LaneReducer new_lane_reducer(Rows rows, Triangles out):
    cdef LaneReducer reducer = LaneReducer.__new__(LaneReducer)
    cdef Py_ssize_t lanes = kernels.lanes, ld = out.ld()
    # Blocks of equal height, so that no last one is too short to pay its way.
    reducer.blocks = 1 + (rows.n - 1) // (block_height(ld) // lanes)
    cdef Py_ssize_t lines = lanes * (rows.n + 16) * (rows.width + 2) // PADDING
    reducer.rows, reducer.out, reducer.alone = rows, out, new_reducer(rows, out, False)
    reducer.memory = new_block(
        &reducer.block, 1 + (rows.n - 1) // reducer.blocks, ld,
        (out.step + ld) * lanes + padded(lines), lanes,
    )
    reducer.sums = reducer.memory.values
    clear(reducer.sums, out.step * lanes)
    reducer.squares = reducer.sums + out.step * lanes
    reducer.lines = <const char**>(reducer.squares + ld * lanes)
    reducer.limit = reducer.lines + lines
    return reducer


def reduce_stack(Rows rows not None, Triangles out not None, Py_ssize_t first, Py_ssize_t last):
    """As `reduce_rows`, counting MODELS_PER_VECTOR at a time, so that a model's route is fixed."""
    require(0 <= first <= last <= padded(out.count) // PADDING, "models in range")
    first, last = first * PADDING, min(last * PADDING, out.count)
    require(rows.width == out.p + out.k and rows.models == out.count, "a triangle a model")
    cdef Py_ssize_t whole = last - last % PADDING
    cdef LaneReducer reducer
    if first < whole and suits_lanes(rows, out):
        reducer = new_lane_reducer(rows, out)
        with nogil:
            while first < whole and reducer.reduce(first, whole):
                first += kernels.lanes
        if first < whole:
            return False
    return reduce_rows(rows, out, False, first, last)


MODELS_PER_VECTOR, MOST_ROWS_IN_LANES = PADDING, MOST_LANE_ROWS
