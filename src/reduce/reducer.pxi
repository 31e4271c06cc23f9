# Rows to triangles.
#
# The fast route sums cross products and eliminates, which squares the condition number. Where that
# would leave under about ten digits, a second pass replaces it: reflections or rotations if the
# columns of X are the cause, or a step of refinement if they only fit a response almost exactly.
# Exact dependences among the columns need only be checked, as dependences.pxi explains.

# How often the origin may move to the means. Each move brings it about 15 digits closer.
cdef Py_ssize_t MOST_MOVES = 10
# So few rows cost little to rotate, and so get a second pass unless twelve digits would be left.
cdef Py_ssize_t FEW_ROWS = 100
cdef Py_ssize_t CACHED_COLUMNS = 400  # a broader block does not fit in the second cache
cdef Py_ssize_t BLAS_BLOCK_ROWS = 1024


@cython.final
@cython.internal
@cython.no_gc
cdef class Reducer:
    """One thread's scratch for `reduce_rows`."""

    cdef Rows rows
    cdef Segment segment, next_segment
    cdef Block block
    cdef Buffer memory
    cdef bint use_blas
    cdef unsigned char* deferred  # if not NULL, set to leave a second pass to `reflect_rows`
    cdef double* squares  # each column's sum of squares about the origin
    cdef double* scales
    cdef double* scratch  # BATCH rows
    cdef double[TALLIES] recount  # takes the tally of a second pass
    cdef double* spare  # room for one more triangle, for a second pass
    cdef double* coef  # the first pass's coefficients, in a padded column for each response
    cdef Py_ssize_t dependences  # how many `find_dependences` has left in the rows of `spare`
    cdef CacheLines apart

    cdef bint reduce(self, const Triangle* t) noexcept nogil:
        """Reduce the segment's rows; false at a bad value."""
        reset(t)
        return self.sum_products(t, False, 0, t.size) and self.finish(t)

    cdef bint sum_products(
        self, const Triangle* t, bint located, Py_ssize_t top, Py_ssize_t bottom
    ) noexcept nogil:
        """The first pass, for some rows of the triangle. It also tallies and sets the origin."""
        cdef Block* block = &self.block
        cdef Segment rest = self.segment
        cdef const double* columns = block.values + top * block.stride
        cdef Triangle band = band_of(t, top, bottom)
        while rest.start < rest.stop:
            if not self.load(t, &rest, t.tally):
                return False
            if located:
                self.rows.scale(block)
            else:
                located = locate(t, block)
            if self.use_blas:
                blas.add_gram(band.size, block.count, columns, block.stride, band.upper, t.ld)
            kernels.gram(
                columns, block.stride, block.count, band.size * self.use_blas, &band, block.ahead
            )
            mark_underflow(&band, columns, block)
        return True

    cdef bint finish(self, const Triangle* t) noexcept nogil:
        """Turn the first pass's sums into the triangle; false at a bad value."""
        cdef Py_ssize_t j
        for j in range(MOST_MOVES):
            if not move_origin(t):
                break
            self.sum_products(t, True, 0, t.size)
        for j in range(t.width):
            self.squares[j] = t.upper[j * t.ld + j] if j < t.size else t.pivots[j]
            if not self.squares[j] <= MOST_SQUARES:
                return False
        cdef bint stands = self.factor(t) or self.has_exact_dependences(t)
        self.repair(t, self.inflation(t) if stands else INFINITY)
        return True

    cdef bint factor(self, const Triangle* t) noexcept nogil:
        """Eliminate the sums in place; false if a column had to be set aside."""
        cdef double* floors = self.scratch + t.ld
        cdef Py_ssize_t j
        for j in range(t.size):
            floors[j] = trusted(self.squares[j]) * (1 / MOST_INFLATION)
        return eliminate(t, floors, self.scratch, self.use_blas)

    cdef bint has_exact_dependences(self, const Triangle* t) noexcept nogil:
        """Whether every row bears out `find_dependences`. A few rows are better rotated."""
        cdef Segment rest = self.segment
        cdef Py_ssize_t i
        if rest.stop - rest.start <= FEW_ROWS:
            return False
        self.load(t, &rest, self.recount)
        if not self.find_dependences(t):
            return False
        while rest.start < rest.stop:
            self.load(t, &rest, self.recount)
            for i in range(self.dependences):
                if not block_obeys(&self.block, self.spare + i * t.ld, t.size):
                    return False
        return True

    cdef bint find_dependences(self, const Triangle* t) noexcept nogil:
        """Make dependent each column that was set aside, if the rows in the block allow that."""
        cdef double* dependence
        cdef Py_ssize_t j
        self.dependences = 0
        for j in range(1, t.size):
            if t.pivots[j] == 0 and trusted(self.squares[j]) > 0:
                dependence = self.spare + self.dependences * t.ld
                if not (
                    make_dependent(t, j, self.squares, dependence, self.scratch)
                    and block_obeys(&self.block, dependence, t.size)
                ):
                    return False
                self.squares[j] = 0  # which leaves it out of the inflation
                self.dependences += 1
        return True

    cdef inline double inflation(self, const Triangle* t) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(t.size):
            self.scales[j] = trusted(self.squares[j])
        return inflation(t, self.squares, self.scales, 100, self.scratch)

    cdef void repair(self, const Triangle* t, double inflated) noexcept nogil:
        """Make a second pass, if elimination lost too many digits."""
        cdef Py_ssize_t j
        cdef bint cheap = self.segment.stop - self.segment.start <= FEW_ROWS
        if not inflated <= MOST_INFLATION / (100 if cheap else 1):
            clear(t.upper, t.origin - t.upper)
            if self.deferred != NULL and not cheap and self.suits_lapack(t):
                self.deferred[0] = True
            elif cheap or self.rows.is_weighted() or t.width > CACHED_COLUMNS:
                self.rotate(t)
            else:
                self.reflect(t)
        elif self.fits_closely(t, inflated):
            self.refine(t)
        for j in range(t.width):
            if 0 < self.squares[j] < LEAST_SQUARES:
                t.pivots[j] = UNDERFLOWED

    cdef bint suits_lapack(self, const Triangle* t) noexcept nogil:
        """Whether the rows that count are enough to fill the triangle, and of like weight."""
        cdef Segment rest = self.segment
        cdef double least = INFINITY, most = 0, root
        cdef Py_ssize_t count = 0, i
        if self.rows.is_plain():
            return rest.stop - rest.start >= t.size
        while self.reload(t, &rest):
            for i in range(self.block.count):
                root = self.block.values[i]
                if root > 0:
                    least, most, count = min(least, root), max(most, root), count + 1
        return count >= t.size and most <= sqrt(MOST_WEIGHT_RATIO) * least

    cdef inline bint load(self, const Triangle* t, Segment* rest, double* tally) noexcept nogil:
        """Move the first rows of ``rest`` into the block."""
        if not self.use_blas and t.width <= CACHED_COLUMNS:
            self.rows.look_ahead(&self.block, rest[0], self.next_segment)
        cdef bint valid = self.rows.load(&self.block, rest[0], t.origin, tally)
        rest.start += self.block.count
        return valid

    cdef inline bint reload(self, const Triangle* t, Segment* rest) noexcept nogil:
        """Get the next block of a second pass, if there is one."""
        if rest.start == rest.stop:
            return False
        self.load(t, rest, self.recount)
        self.rows.scale(&self.block)
        return True

    cdef bint fits_closely(self, const Triangle* t, double inflated) noexcept nogil:
        """Whether rounding in the sums could show beside a response's residuals."""
        cdef double limit = min(MOST_INFLATION, 100 * MOST_INFLATION / inflated)
        cdef Py_ssize_t response, j
        cdef double terms
        cdef double* coef
        cdef bint close = False
        # The fitted terms' squares sum to at most the response's times the inflation.
        for j in range(t.size, t.width):
            close |= not (1 + inflated) * self.squares[j] <= limit * t.pivots[j]
        if not close:
            return False
        close = False
        for response in range(t.width - t.size):
            coef = self.coef + response * padded(t.size)
            read_response(t, response, coef)
            kernels.backward(t, coef)
            terms = self.squares[t.size + response]
            for j in range(t.size):
                terms += coef[j] * self.squares[j] * coef[j]
            close |= not terms <= limit * t.pivots[t.size + response]
        return close

    cdef void refine(self, const Triangle* t) noexcept nogil:
        """Regress the residuals of ``self.coef`` on X, and add that fit to the first."""
        cdef Triangle sums = triangle_at(self.spare, t.size, t.width)
        cdef Block* block = &self.block
        cdef Segment rest = self.segment
        cdef Py_ssize_t response
        reset(&sums)
        while self.reload(t, &rest):
            for response in range(t.width - t.size):
                kernels.combine(
                    block.values + (t.size + response) * block.stride, block.values, block.stride,
                    self.coef + response * padded(t.size), t.size, block.count,
                )
            kernels.gram(block.values, block.stride, block.count, t.size, &sums, block.ahead)
        for response in range(t.width - t.size):
            add_response(t, &sums, response, self.scratch)

    cdef void reflect(self, const Triangle* t) noexcept nogil:
        cdef Block* block = &self.block
        cdef Segment rest = self.segment
        while self.reload(t, &rest):
            kernels.reflect(t, block.values, block.stride, block.count, self.scratch, block.ahead)

    cdef void rotate(self, const Triangle* t) noexcept nogil:
        cdef Queue queue = new_queue(t, self.scratch)
        cdef Block* block = &self.block
        cdef Segment rest = self.segment
        cdef Py_ssize_t i, j
        cdef double* row
        while self.reload(t, &rest):
            for i in range(block.count):
                if block.values[i] != 0:
                    row = enqueue(&queue, 1)
                    for j in range(t.width):
                        row[j] = block.values[j * block.stride + i]
        flush(&queue)


cdef Reducer new_reducer(Rows rows, Triangles like, bint use_blas):
    cdef Py_ssize_t ld = like.ld()
    cdef Py_ssize_t height = min(rows.n, BLAS_BLOCK_ROWS if use_blas else block_height(ld))
    cdef Reducer reducer = Reducer.__new__(Reducer)
    reducer.rows, reducer.use_blas = rows, use_blas
    reducer.memory = new_block(
        &reducer.block, height, ld, (2 + BATCH) * ld + like.step + like.k * padded(1 + like.p)
    )
    reducer.squares = reducer.memory.values
    reducer.scales = reducer.squares + ld
    reducer.scratch = reducer.scales + ld
    reducer.spare = reducer.scratch + BATCH * ld
    reducer.coef = reducer.spare + like.step
    return reducer


def reduce_rows(
    Rows rows not None, Triangles out not None, bint use_blas, Py_ssize_t first, Py_ssize_t last,
    bint summed=False, unsigned char[::1] deferred=None,
):
    """Reduce segments ``first`` to ``last`` to the same triangles; false at a bad value.

    They may be ``summed`` already, by `sum_band`. If ``deferred`` is given, a second pass that
    suits LAPACK is only marked there, and the caller must finish that segment by `reflect_rows`.
    """
    require(rows.width == out.p + out.k and rows.segments == out.count, "a triangle a segment")
    require(0 <= first <= last <= out.count, "segments in range")
    require(deferred is None or deferred.shape[0] == out.count, "a mark for each segment")
    cdef Reducer reducer = new_reducer(rows, out, use_blas)
    cdef Py_ssize_t i
    cdef bint valid = True
    cdef Triangle t
    with nogil:
        for i in range(first, last):
            t = out.at(i)
            reducer.segment = rows.segment(i)
            reducer.next_segment = rows.segment(i + 1) if i + 1 < last else NO_ROWS
            if deferred is not None:
                reducer.deferred = &deferred[i]
            valid = reducer.finish(&t) if summed else reducer.reduce(&t)
            if not valid:
                break
    return valid


cpdef Triangles reduce_plain(X, y, weights=None):
    """Return the triangle of a small, tall and finite problem in plain arrays, or else None."""
    if not (is_readable(X) and cnp.PyArray_NDIM(X) == 2):
        return None
    cdef Py_ssize_t n = cnp.PyArray_DIMS(X)[0], p = cnp.PyArray_DIMS(X)[1]
    if not (is_small(n, p) and p < n and is_vector(y, n)):
        return None
    if not (weights is None or is_vector(weights, n)):
        return None
    cdef Rows rows = Rows.__new__(Rows, (X, y), weights)
    cdef Triangles out = Triangles.__new__(Triangles, 1, p, 1, False)
    cdef Triangle t = out.at(0)
    cdef Reducer reducer = new_reducer(rows, out, False)
    cdef bint valid
    reducer.segment, reducer.next_segment = rows.segment(0), NO_ROWS
    with nogil:
        valid = reducer.reduce(&t)
    return out if valid else None


cdef inline bint is_vector(values, Py_ssize_t n):
    return (
        is_readable(values) and cnp.PyArray_NDIM(values) == 1 and cnp.PyArray_DIMS(values)[0] == n
    )


cdef cnp.ndarray head_of(cnp.ndarray values, Py_ssize_t length):
    """A vector of doubles that starts with the first values of another."""
    require(values.ndim == 1 and values.shape[0] >= length, "a value for each row")
    return values if is_float64(values) else as_vector(values[:length], cnp.NPY_FLOAT64)


def starts_distinct(
    cnp.ndarray values not None, Py_ssize_t count, cnp.ndarray weights=None, cnp.ndarray counts=None
):
    """Return whether a vector has ``count`` different numbers near its start, where rows count."""
    require(values.ndim == 1 and count > 0, "a vector and a positive count")
    if values.shape[0] < count:
        return False
    cdef Py_ssize_t length = min(values.shape[0], count + count // 4), size = 4, i, slot
    values = head_of(values, length)
    weights = None if weights is None else head_of(weights, length)
    counts = None if counts is None else head_of(counts, length)
    while size < 2 * length:
        size *= 2
    cdef double* seen = <double*>PyMem_Malloc(size * sizeof(double))
    if seen == NULL:
        raise MemoryError
    fill_nan(seen, size)  # a hash table, with NaN in its free slots
    cdef double value
    cdef unsigned long long bits
    for i in range(length):
        if not (is_positive_at(weights, i) and is_positive_at(counts, i)):
            continue
        value = (<double*>cnp.PyArray_GETPTR1(values, i))[0] + 0.0  # so that -0 is 0
        memcpy(&bits, &value, 8)
        slot = ((bits ^ bits >> 32) * 0x9E3779B97F4A7C15ULL >> 32) & (size - 1)
        while seen[slot] == seen[slot] and seen[slot] != value:
            slot = (slot + 1) & (size - 1)
        count -= seen[slot] != value
        seen[slot] = value
    PyMem_Free(seen)
    return count <= 0


cdef inline bint is_positive_at(cnp.ndarray factors, Py_ssize_t i) noexcept:
    return factors is None or (<double*>cnp.PyArray_GETPTR1(factors, i))[0] > 0
