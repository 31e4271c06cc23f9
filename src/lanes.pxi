# Stacks of small models, a vector of models at a time. The kernels take the fast route only. A
# model that they cannot vouch for is checked, or reduced again, on its own.

# Measured crossovers: larger models gain nothing from sharing a vector.
cdef Py_ssize_t MOST_LANE_ROWS = 400
cdef Py_ssize_t MOST_LANE_COLUMNS = 40


cdef bint suits_lanes(Rows rows, Triangles out) noexcept:
    return (
        rows.models >= PADDING and rows.bounds == NULL and rows.sparse is None and out.k == 1
        and out.p <= MOST_LANE_COLUMNS and out.p + 1 < rows.n <= MOST_LANE_ROWS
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
    cdef double* sums
    cdef double* squares
    cdef double[PADDING] losses
    cdef double[PADDING * TALLIES] tallies

    cdef bint reduce(self, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        """Reduce the vector of models from ``first`` on; false at a bad value."""
        cdef Block* block = &self.block
        cdef Py_ssize_t lanes = block.abreast, n = self.rows.n, lane
        cdef Segment rest = Segment(first, 0, n)
        cdef Segment following = Segment(first + lanes, 0, n) if first + lanes < last else NO_ROWS
        cdef Triangle t = self.out.at(first)
        clear(self.tallies, PADDING * TALLIES)
        while rest.start < n:
            self.rows.look_ahead(block, rest, following)
            if not self.rows.load(block, rest, block.zeros, self.tallies):
                return False
            kernels.gram_abreast(
                block.values, block.stride, block.count, rest.start == 0, &t, self.sums, block.ahead
            )
            rest.start += block.height
        kernels.eliminate_abreast(self.sums, &t, LIMITS, self.squares, self.losses)
        for lane in range(lanes):
            if not self.finish(first + lane, lane):
                return False
        return True

    cdef inline bint finish(self, Py_ssize_t model, Py_ssize_t lane) noexcept nogil:
        cdef Triangle t = self.out.at(model)
        cdef Py_ssize_t j
        for j in range(t.ld // PADDING):  # in constant lengths, which need no call
            clear(t.tally + j * PADDING, PADDING)
        copy(t.tally, self.tallies + lane * TALLIES, TALLIES)
        if self.losses[lane] <= MOST_INFLATION:
            return True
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
    cdef Py_ssize_t blocks = 1 + (rows.n * lanes - 1) // block_height(ld)
    reducer.rows, reducer.out, reducer.alone = rows, out, new_reducer(rows, out, False)
    reducer.memory = new_block(
        &reducer.block, 1 + (rows.n - 1) // blocks, ld, (out.step + ld) * lanes, lanes
    )
    reducer.sums = reducer.memory.values
    reducer.squares = reducer.sums + out.step * lanes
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


MODELS_PER_VECTOR = PADDING
