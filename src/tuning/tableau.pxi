# The cross products of the standardised [X y], with a prior variance for each slope built in.
#
# The columns whose variance is positive when the tableau is made come first, and are swept. With
# C = I + X @ diag(variances) @ X.T, the blocks are then
#
#                 swept                       the others and y, as Z
#     swept       -(posterior covariance)     posterior means of Z's slopes
#     Z                                       Z.T @ inv(C) @ Z
#
# Changing one variance changes the tableau by rank one. That loses digits, so `make` starts again
# from the data by rotations.

# A column may enter the model, or stay in it, only if its residual squares on the other columns
# are this many times what rounding could leave.
cdef double ENTERS = 1e4
cdef double STAYS = 1e2


@cython.final
@cython.internal
@cython.no_gc
cdef class Tableau:
    """Scratch for triangles of ``p`` columns, one after another. A *place* is a row of it."""

    cdef Py_ssize_t p, ld, swept, steps, capacity
    cdef Py_ssize_t[::1] columns  # the column at each place
    cdef Buffer memory
    cdef Triangle factor
    cdef double* rows  # p + 1 rows with the cross products of [X y]
    cdef double* floors  # by column: the squares that rounding can leave
    cdef double* entries  # as `make` left them
    cdef double* changes  # step i subtracted amounts[i] * outer(changes[i], changes[i])
    cdef double* amounts
    cdef double* diagonal  # as it is now
    cdef double* response  # y's row as it is now
    cdef double* scratch

    def __cinit__(self, Py_ssize_t p):
        cdef Py_ssize_t ld = leading_dimension(p + 1)
        cdef Py_ssize_t spare = (p + 4 + CONDITION_ROWS) * leading_dimension(p + 2)
        self.p, self.ld, self.capacity = p, ld, 2 * p + 64
        self.columns = np.empty(p + 1, np.intp)
        self.memory = new_buffer((3 * p + 8 + self.capacity) * ld + padded(self.capacity) + spare)
        self.factor = triangle_at(self.memory.values, p, p + 1)
        self.rows = self.memory.values + extent(&self.factor)
        self.entries = self.rows + (p + 1) * ld
        self.floors = self.entries + (p + 1) * ld
        self.diagonal = self.floors + ld
        self.response = self.diagonal + ld
        self.changes = self.response + ld
        self.amounts = self.changes + self.capacity * ld
        self.scratch = self.amounts + padded(self.capacity)

    cdef Py_ssize_t load(self, const Triangle* data, PriorRows flat) noexcept nogil:
        """Take a triangle of one response. Return how many columns vary, or 0 if y does not."""
        cdef Triangle t = triangle_at(self.scratch, data.size, data.width)
        cdef double* scales = self.scratch + extent(&t)
        cdef double* squares = scales + t.ld
        cdef Py_ssize_t p = self.p, varying = 0, i, j
        cdef double floor, root
        assign(&t, data)
        flat.add_rows(&t, scales)
        column_variances(data, flat.intercept, scales)
        kernels.column_squares(&t, squares)
        for j in range(1, p + 2):
            floor = rounding_floor(&t, j, squares[j])
            if j > p:
                if not squares[j] > 1e-3 * floor:
                    return 0
                scales[j] = squares[j]
            varying += j <= p and squares[j] > ENTERS * floor
            self.floors[j - 1] = floor / scales[j]
            scales[j] = 1 / sqrt(scales[j])
        clear(self.rows, (p + 1) * self.ld)
        for i in range(p + 1):
            root = sqrt(t.pivots[1 + i])
            self.rows[i * self.ld + i] = root * scales[1 + i]
            for j in range(i + 1, p + 1):
                self.rows[i * self.ld + j] = root * t.upper[(1 + i) * t.ld + 1 + j] * scales[1 + j]
        return varying

    cdef double make(self, double* variances) noexcept nogil:
        """Start afresh, and return log det C. A column that others replace exactly is pruned."""
        cdef Py_ssize_t place, column, weakest = 0
        cdef double volume = 0, worst = 0, rounding
        self.triangulate(variances)
        self.sweep()
        for place in range(self.swept):
            column = self.columns[place]
            volume += log(self.factor.pivots[place] * variances[column])
            rounding = -self.entries[place * self.ld + place] * self.floors[column]
            if rounding > worst:
                worst, weakest = rounding, column
        if STAYS * worst > 1:
            variances[weakest] = 0
            return self.make(variances)
        for place in range(self.p + 1):
            self.diagonal[place] = self.entries[place * self.ld + place]
        copy(self.response, self.entries + self.p * self.ld, self.ld)
        self.steps = 0
        return volume

    cdef void triangulate(self, const double* variances) noexcept nogil:
        cdef Queue queue = new_queue(&self.factor, self.scratch)
        cdef Py_ssize_t p = self.p, place = 0, i, j
        cdef double* row
        for j in range(p):
            if variances[j] > 0:
                self.columns[place] = j
                place += 1
        self.swept = place
        for j in range(p + 1):
            if j == p or not variances[j] > 0:
                self.columns[place] = j
                place += 1
        reset(&self.factor)
        for i in range(p, -1, -1):  # the last rows are mostly zero, which rotations skip
            row = enqueue(&queue, 1)
            for place in range(p + 1):
                row[place] = self.rows[i * self.ld + self.columns[place]]
        for place in range(self.swept):
            enqueue(&queue, 1 / variances[self.columns[place]])[place] = 1
        flush(&queue)
        # Residuals count as no smaller than rounding, which bounds the evidence of an exact fit.
        self.factor.pivots[p] += 1e-3 * self.floors[p]

    cdef void sweep(self) noexcept nogil:
        """Fill ``entries`` from the factor."""
        cdef Py_ssize_t p = self.p, k = self.swept, ld = self.ld, start = k & -<Py_ssize_t>PADDING
        cdef double* upper = self.factor.upper
        cdef double* pivots = self.factor.pivots
        cdef double* solved = self.changes  # inv(U11) @ [I U12]
        cdef double* turned = self.changes + p * ld  # its transpose
        cdef double* row
        cdef Py_ssize_t i, j, last
        clear(self.changes, (2 * p + 1) * ld)
        clear(self.entries, (p + 1) * ld)
        for i in range(k - 1, -1, -1):
            row = solved + i * ld
            row[i] = 1
            copy(row + k, upper + i * ld + k, p + 1 - k)
            kernels.combine(row, row + ld, ld, upper + i * ld + i + 1, k - i - 1, p + 1)
            for j in range(i, p + 1):
                turned[j * ld + i] = row[j]
        for i in range(k):
            row = self.entries + i * ld
            for j in range(i, k):
                self.scratch[j] = solved[i * ld + j] / pivots[j]
            kernels.combine(row, turned + i * ld, ld, self.scratch + i, k - i, k)
            copy(row + k, solved + i * ld + k, p + 1 - k)
        for i in range(k, p + 1):
            row, last = self.entries + i * ld, min(i + 1, p)
            if i < p:
                upper[i * ld + i] = 1
            for j in range(k, last):
                self.scratch[j] = -pivots[j] * upper[j * ld + i]
            kernels.combine(
                row + start, upper + k * ld + start, ld, self.scratch + k, last - k, p + 1 - start
            )
            copy(row, turned + i * ld, k)
        self.entries[p * ld + p] += pivots[p]

    cdef inline bint is_stale(self, Py_ssize_t place) noexcept nogil:
        """Whether steps have cancelled too many digits of a diagonal entry."""
        return not self.diagonal[place] / self.entries[place * self.ld + place] > 1e-4

    cdef void change(self, Py_ssize_t place, double before, double after) noexcept nogil:
        """Change a slope's variance. Only the diagonal and y's row are brought up to date."""
        cdef double* row = self.changes + self.steps * self.ld
        cdef Py_ssize_t i
        for i in range(self.steps):
            self.scratch[i] = self.amounts[i] * self.changes[i * self.ld + place]
        copy(row, self.entries + place * self.ld, self.ld)
        kernels.combine(row, self.changes, self.ld, self.scratch, self.steps, self.p + 1)
        cdef double step = (before * after if place < self.swept else 1) / (after - before)
        cdef double amount = 1 / (row[place] + step), along = amount * row[self.p]
        for i in range(self.p + 1):
            self.diagonal[i] -= amount * row[i] * row[i]
            self.response[i] -= along * row[i]
        self.amounts[self.steps] = amount
        self.steps += 1
