# Cross products of sparse rows, at a cost that follows the stored entries.

@cython.final
@cython.internal
@cython.no_gc
cdef class StagedSums:
    """Rows of running sums, which reach ``total`` in stages of a few hundred terms.

    A long run of equal terms, as a dummy column gives, rounds the same way again and again. A row's
    first stage goes straight to the total, so rows that are seldom used touch no more memory.
    """

    cdef double* total
    cdef Buffer stages
    cdef double** targets  # where each row's terms go now,
    cdef Py_ssize_t* room  # and how many more may go there
    cdef Py_ssize_t rows, ld, terms
    cdef bint upper  # whether the terms of row j all lie from column j on

    cdef inline double* row(self, Py_ssize_t j) noexcept nogil:
        """Where to add the next term of row j."""
        self.room[j] -= 1
        if cython.unlikely(self.room[j] < 0):
            self.next_stage(j)
        return self.targets[j]

    cdef void next_stage(self, Py_ssize_t j) noexcept nogil:
        self.add_stage(j)
        self.targets[j], self.room[j] = self.stages.values + j * self.ld, self.terms
        clear(self.targets[j] + self.start(j), self.ld - self.start(j))

    cdef void add_stage(self, Py_ssize_t j) noexcept nogil:
        cdef double* total = self.total + j * self.ld
        cdef Py_ssize_t start = self.start(j)
        cdef double factor = -1  # as the kernel subtracts
        if self.targets[j] != total:
            kernels.combine(total + start, self.targets[j] + start, 0, &factor, 1, self.ld - start)

    cdef inline Py_ssize_t start(self, Py_ssize_t j) noexcept nogil:
        return j & -<Py_ssize_t>PADDING if self.upper else 0

    cdef void finish(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.rows):
            self.add_stage(j)


cdef StagedSums staged_sums(double* total, Py_ssize_t rows, Py_ssize_t ld, bint upper=False):
    cdef StagedSums sums = StagedSums.__new__(StagedSums)
    cdef Py_ssize_t j
    sums.total, sums.rows, sums.ld, sums.upper = total, rows, ld, upper
    sums.terms = max(128, ld // 2)  # enough to pay for adding a row
    sums.stages = new_buffer(rows * (ld + 2) + PADDING)  # so that threads share no cache line
    sums.targets = <double**>(sums.stages.values + rows * ld)
    sums.room = <Py_ssize_t*>(sums.targets + rows)
    for j in range(rows):
        sums.targets[j], sums.room[j] = total + j * ld, sums.terms
    return sums


@cython.final
@cython.no_gc
cdef class SparsePass:
    """One thread's pass over a segment of sparse rows, as [1, X, Y] - origin.

    The ones, the shifted columns of X and the responses are dense, and go through the kernels in a
    block. Only the other columns are read entry by entry. ``others`` holds the responses, weights
    and counts of the same rows, and the segments.
    """

    cdef SparseRows X
    cdef Rows others
    cdef Segment segment
    cdef const Py_ssize_t[::1] columns  # of the block, among [1, X, Y]
    cdef const double[::1] origin  # of those columns
    cdef Py_ssize_t[::1] slots  # the place in the block of each column of X, or zero
    cdef Py_ssize_t size, width  # of the block, without and with the responses
    cdef Block block

    def __cinit__(self, SparseRows X not None, Rows others not None, Py_ssize_t segment, origin):
        require(others.n == X.n and others.models == 1, "the same rows")
        require(0 <= segment < others.segments, "a segment in range")
        origin = np.array(origin, np.float64)
        require(origin.shape == (1 + X.p + others.width,), "an origin for each column")
        self.X, self.others, self.segment = X, others, others.segment(segment)
        is_dense = origin != 0
        is_dense[0] = is_dense[1 + X.p:] = True
        self.columns, self.origin = is_dense.nonzero()[0], origin[is_dense]
        self.width = self.columns.shape[0]
        self.size = self.width - others.width
        self.slots = np.zeros(X.p + 1, np.intp)
        cdef Py_ssize_t slot
        for slot in range(1, self.size):
            self.slots[self.columns[slot] - 1] = slot

    def sum_products(self, Triangles out not None, Py_ssize_t at):
        """Set ``out[at]`` to the sums that the kernel `gram` would give; false at a bad value."""
        require(0 <= at < out.count and out.p == self.X.p, "a triangle for the rows")
        require(out.k == self.others.width, "a column for each response")
        require(self.segment.stop <= self.others.length(), "the same segments")
        cdef Triangles among_dense = Triangles(1, self.size - 1, out.k)
        cdef Triangle total = out.at(at), dense = among_dense.at(0)
        cdef double[:, ::1] crossed = np.zeros((total.size, padded(self.width + 1)))
        cdef StagedSums with_dense = staged_sums(&crossed[1, 0], out.p, crossed.shape[1])
        cdef StagedSums pairs = staged_sums(total.upper + total.ld, out.p, total.ld, True)
        cdef Buffer _memory = new_block(&self.block, BLOCK_ROWS, padded(self.width), 0)
        cdef Segment rest = self.segment
        cdef Py_ssize_t j, slot, column
        with nogil:
            reset(&total)
            while rest.start < rest.stop:
                if not self.load(rest, total.tally):
                    with gil:
                        return False
                self.add_block(rest, 0, &dense, with_dense, pairs)
                rest.start += self.block.count
            with_dense.finish()
            pairs.finish()
            for j in range(1, total.size):
                total.upper[j * total.ld + j] = crossed[j, self.width]
            # This also replaces the pairs with an entry in a shifted column.
            for slot in range(self.size):
                copy(&crossed[self.columns[slot], 0], dense.upper + slot * dense.ld, self.width)
            for slot in range(self.width):
                column = self.columns[slot]
                for j in range(total.size):
                    if j <= column:
                        total.upper[j * total.ld + column] = crossed[j, slot]
                    elif not self.slots[j - 1]:
                        total.upper[column * total.ld + j] = crossed[j, slot]
            copy(total.pivots + total.size, dense.pivots + self.size, self.others.width)
        return True

    def combination_products(self, const double[:, :] basis not None, bint crossed):
        """Return the weighted products of Z = ([1, X, Y] - origin) @ basis, of r columns.

        If ``crossed``, these are with [1, X, Y], and then with Z from the diagonal on. Otherwise
        they are with [1, X], and then the diagonal alone.
        """
        cdef Py_ssize_t p = self.X.p, k = self.others.width, r = basis.shape[1], j
        require(r > 0, "a combination")
        require(self.segment.stop <= self.others.length(), "the same segments")
        cdef Py_ssize_t width = self.width + r, size = width if crossed else self.size
        cdef Triangles among_dense = Triangles(1, size - 1, max(width - size, 1))
        cdef Triangle dense = among_dense.at(0)
        dense.width = width
        cdef const double[:, ::1] factors = self.arranged(basis.T)
        products = np.zeros((1 + p + k, padded(r + 1)))
        cdef StagedSums with_dense = staged_sums(
            values_of(products) + padded(r + 1), p, padded(r + 1)
        )
        cdef Buffer _memory = new_block(&self.block, BLOCK_ROWS, padded(width), 0)
        cdef Block* block = &self.block
        cdef double* Z = block.values + self.width * block.stride
        cdef double[TALLIES] recount = [0, 0, 0]
        cdef Segment rest = self.segment
        with nogil:
            while rest.start < rest.stop:
                self.load(rest, recount)
                for j in range(r):
                    self.combine(rest, &factors[j, 0], Z + j * block.stride)
                if any_nonzero(Z, r * block.stride):  # an exact dependence leaves only zeros
                    self.add_block(rest, self.width, &dense, with_dense, None)
                rest.start += block.count
            with_dense.finish()
        own = among_dense.upper[0, :, self.width:width]
        products = products[:, :r]
        products[np.asarray(self.columns)[:size]] = own[:self.width]
        if crossed:
            return products, own[self.width:]
        return products[:1 + p], among_dense.pivots[0, self.width:]

    def obeys(self, const double[:, :] dependences not None):
        """Return whether every row obeys the dependences that `eliminate_sums` gave."""
        require(self.segment.stop <= self.others.length(), "the same segments")
        cdef const double[:, ::1] factors = self.arranged(dependences)
        cdef Buffer _memory = new_block(&self.block, BLOCK_ROWS, padded(self.width), 0)
        cdef double[TALLIES] recount = [0, 0, 0]
        cdef Segment rest = self.segment
        cdef bint obeyed = True
        cdef Py_ssize_t j
        with nogil:
            while obeyed and rest.start < rest.stop:
                self.load(rest, recount)
                for j in range(factors.shape[0]):
                    self.combine(rest, &factors[j, 0], self.block.spare)
                    obeyed &= is_rounding(self.block.spare, &self.block)
                rest.start += self.block.count
        return obeyed

    cdef arranged(self, const double[:, :] combinations):
        """Return combinations of [1, X, Y], a row each, as `combine` reads them.

        Minus the factors of the block's columns come first, and then those of the rest of X.
        """
        cdef Py_ssize_t p = self.X.p, i, j
        require(combinations.shape[1] == 1 + p + self.others.width, "a factor for each column")
        cdef double[:, ::1] factors = np.empty((combinations.shape[0], self.width + p))
        for i in range(factors.shape[0]):
            for j in range(self.width):
                factors[i, j] = -combinations[i, self.columns[j]]
            for j in range(p):
                factors[i, self.width + j] = 0 if self.slots[j] else combinations[i, 1 + j]
        return factors

    cdef bint load(self, Segment rest, double* tally) noexcept nogil:
        """As `Rows.load`, for the dense columns."""
        cdef Compressed X = self.X.parts
        cdef Block* block = &self.block
        cdef double* response = block.values + self.size * block.stride
        cdef Py_ssize_t i, slot, row
        cdef size_t at
        self.others.pack(block, rest, &self.origin[0], self.size)
        for slot in range(1, self.size):
            block.ones = 0  # since column 0 takes the entries that have no slot
            for i in range(padded(block.count)):
                block.values[slot * block.stride + i] = -self.origin[slot]
        if self.size > 1:
            for i in range(block.count):
                row = self.others.position(rest.start + i)
                for at in range(row_start(X, row), row_start(X, row + 1)):
                    slot = self.slots[column_of(X, at)]
                    block.values[slot * block.stride + i] += X.values[at]
        if self.others.drop_missing:
            for i in range(block.count):
                row = self.others.position(rest.start + i)
                for at in range(row_start(X, row), row_start(X, row + 1)):
                    if isinf(X.values[at]):
                        return False
                    if isnan(X.values[at]) and isfinite(response[i]):
                        response[i] = NAN  # so that the row is dropped
        return self.others.weigh_block(block, rest, self.width, tally)

    cdef void combine(self, Segment rest, const double* factors, double* out) noexcept nogil:
        """Set a column of the block to the rows times some `arranged` factors."""
        cdef Compressed X = self.X.parts
        cdef Block* block = &self.block
        cdef const double* of_sparse = factors + self.width
        cdef Py_ssize_t i, row
        cdef size_t at
        cdef double total
        clear(out, block.stride)
        for i in range(block.count):
            if block.values[i] != 0:  # the root of its weight
                total, row = -factors[0], self.others.position(rest.start + i)
                for at in range(row_start(X, row), row_start(X, row + 1)):
                    total += X.values[at] * of_sparse[column_of(X, at)]
                out[i] = total
        kernels.combine(
            out, block.values + block.stride, block.stride, factors + 1, self.width - 1, block.count
        )

    cdef void add_block(
        self, Segment rest, Py_ssize_t first, const Triangle* dense, StagedSums with_dense,
        StagedSums pairs
    ) noexcept nogil:
        """Add the products with the block's columns from ``first`` on, and any ``pairs``.

        Each row of ``with_dense`` ends with the squares of its own column.
        """
        cdef Compressed X = self.X.parts
        cdef Block* block = &self.block
        cdef Py_ssize_t stride = block.stride, count = dense.width - first, i, j, row
        cdef const Py_ssize_t* slots = &self.slots[0]
        cdef const double* chosen = block.values + first * stride
        cdef size_t start, stop, at, other
        cdef double root, scaled, square
        cdef double* sums
        kernels.shift(block.values, stride, block.count, dense.width, block.zeros)
        kernels.gram(block.values, stride, block.count, first, dense, block.ahead)
        mark_underflow(dense, block.values, block)
        for i in range(block.count):
            root, row = block.values[i], self.others.position(rest.start + i)
            # Unless it is dropped, a NaN must reach the sums even with no weight.
            if self.others.drop_missing and root == 0:
                continue
            start = row_start(X, row)
            stop = min(row_start(X, row + 1), start + X.last_column + 1)  # even if X has changed
            for at in range(start, stop):
                j = column_of(X, at)
                if slots[j]:
                    continue
                sums, scaled = with_dense.row(j), root * X.values[at]
                add_strided(sums, scaled, chosen + i, stride, count)
                square = scaled * scaled
                if square < LEAST_SQUARES and root != 0 and X.values[at] != 0:
                    square = max(square, UNDERFLOWED)
                sums[count] += square
                if pairs is not None and at + 1 < stop:
                    sums, scaled = pairs.row(j) + 1, root * scaled
                    for other in range(at + 1, stop):
                        sums[column_of(X, other)] += scaled * X.values[other]


cdef inline void add_strided(
    double* to, double factor, const double* source, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t c
    if count == 2:  # the ones and a response, for which a loop would cost most of the pass
        to[0] += factor * source[0]
        to[1] += factor * source[stride]
    else:
        for c in range(count):
            to[c] += factor * source[c * stride]


cdef inline bint any_nonzero(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if values[i] != 0:
            return True
    return False
