# The one data structure: a stack of triangles.
#
# A triangle stands for the weighted cross products of the columns [1, X - origin, Y - origin] as
# U.T @ diag(pivots) @ U, with U unit upper triangular. It has a row for each of its `size` = 1 + p
# regressors, and `width` = size + k columns. So pivots[0] is the total weight, the rest of row 0 is
# the means less the origin, later rows are centred, and pivots[size:] are the residual sums of
# squares. The origin is a point near the means, which is subtracted so that large means cost no
# digits. In memory come the rows of U, the pivots, the origin and the tally, each `ld` long.

cdef enum:  # the entries of a triangle's tally
    COUNT  # the number of rows, each taken as often as its count says
    LOG_WEIGHT  # the sum of count * log(weight)
    DROPPED  # the number of rows left out as missing
    TALLIES

cdef enum:  # beyond the tally, for a stream whose σ² has a memory of its own; not merged or saved
    NOISE_SQUARES = 3
    NOISE_DF = 4


cdef inline Py_ssize_t leading_dimension(Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t ld = padded(width)
    # Rows a power of two apart would compete for the same cache sets.
    return ld + PADDING if ld % 128 == 0 else ld


cdef inline Py_ssize_t extent(const Triangle* t) noexcept nogil:
    return (t.size + 3) * t.ld


cdef inline Triangle triangle_at(double* memory, Py_ssize_t size, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t ld = leading_dimension(width)
    cdef double* pivots = memory + size * ld
    return Triangle(memory, pivots, pivots + ld, pivots + 2 * ld, size, width, ld)


cdef inline void reset(const Triangle* t) noexcept nogil:
    clear(t.upper, extent(t))


cdef inline void assign(const Triangle* to, const Triangle* source) noexcept nogil:
    copy(to.upper, source.upper, extent(to))


cdef inline double centre(const Triangle* t, Py_ssize_t column) noexcept nogil:
    return t.origin[column] + t.upper[column]


@cython.final
@cython.no_gc
cdef class Triangles:
    """``count`` triangles of ``p`` columns and ``k`` responses. They start with no rows."""

    cdef readonly Py_ssize_t count, p, k
    cdef Buffer memory
    cdef double* first
    cdef Py_ssize_t step

    def __cinit__(self, Py_ssize_t count, Py_ssize_t p, Py_ssize_t k, bint cleared=True):
        require(
            count >= 0 and p >= 0 and k >= 1 and (count + 1.0) * (p + 4.0) * (k + 17.0 + p) < 1e17,
            "a valid shape",
        )
        self.count, self.p, self.k = count, p, k
        self.step = (p + 4) * leading_dimension(1 + p + k)
        self.memory = reuse_buffer(count * self.step)
        self.first = self.memory.values
        if cleared:
            clear(self.first, count * self.step)

    def __dealloc__(self):
        offer_buffer(self.memory)

    cdef inline Triangle at(self, Py_ssize_t i) noexcept nogil:
        return triangle_at(self.first + i * self.step, 1 + self.p, 1 + self.p + self.k)

    cdef inline void prefetch(self, Py_ssize_t i) noexcept nogil:
        """Start to read triangle i, if there is one. A large stack is not in the cache."""
        cdef Py_ssize_t line
        if i < self.count:
            for line in range(min(self.step // PADDING, 128)):
                simd.prefetch(self.first + i * self.step + line * PADDING)

    cdef inline Py_ssize_t ld(self) noexcept nogil:
        return leading_dimension(1 + self.p + self.k)

    cdef cnp.ndarray records(self):
        cdef cnp.npy_intp[3] shape = [self.count, self.p + 4, self.ld()]
        return view_of(self.memory.owner, self.first - values_of(self.memory.owner), 3, shape)

    @property
    def upper(self):
        """U less its unit diagonal, (count, 1 + p, 1 + p + k). A view, like the other fields."""
        return self.records()[:, :1 + self.p, :1 + self.p + self.k]

    @property
    def pivots(self):
        return self.records()[:, self.p + 1, :1 + self.p + self.k]

    @property
    def origin(self):
        return self.records()[:, self.p + 2, :1 + self.p + self.k]

    @property
    def tally(self):
        """Rows counted, the sum of count * log(weight), and rows dropped: (count, 3)."""
        return self.records()[:, self.p + 3, :<int>TALLIES]

    @property
    def own_noise(self):
        """The squares and degrees of freedom that a prior with ``own_noise`` reads: (count, 2)."""
        return self.records()[:, self.p + 3, <int>NOISE_SQUARES:<int>NOISE_DF + 1]

    def fields(self):
        """Return the four fields by name, as `from_fields` takes them."""
        return {name: getattr(self, name) for name in ("upper", "pivots", "origin", "tally")}

    def __reduce__(self):
        return from_fields, (self.fields(),)

    def take(self, indices):
        """Return a copy of the triangles at ``indices``, a slice or an integer array."""
        chosen = self.records()[indices]
        cdef Triangles taken = Triangles(len(chosen), self.p, self.k, False)
        taken.records()[...] = chosen
        return taken

    def equals(self, Triangles other not None):
        """Return whether two stacks hold the same numbers."""
        return (self.p, self.k) == (other.p, other.k) and np.array_equal(
            self.records(), other.records()
        )

    cpdef bint is_identical(self, Triangles other):
        """Return whether the `fields` of two stacks have the same bits."""
        if other is None or not (self.count, self.p, self.k) == (other.count, other.p, other.k):
            return False
        cdef Py_ssize_t ld = self.ld(), lines = self.p + 4, line, length
        for line in range(self.count * lines):
            length = <int>TALLIES if line % lines == lines - 1 else 1 + self.p + self.k
            if memcmp(self.first + line * ld, other.first + line * ld, length * sizeof(double)):
                return False
        return True

    def variances(self, bint centred):
        """Return the variance that standardises each column of X; 1 where it has none."""
        cdef cnp.ndarray out = new_matrix(self.count, self.ld())
        cdef Triangle t
        cdef Py_ssize_t i
        for i in range(self.count):
            t = self.at(i)
            column_variances(&t, centred, values_of(out) + i * t.ld)
        return out[:, 1:1 + self.p]

    def slope_squares(self):
        """Return the least and greatest ratios of a response's sum of squares to a column's."""
        cdef Buffer memory = new_buffer(self.ld())
        cdef double* squares = memory.values
        cdef double least = 1, most = 1, narrowest, widest
        cdef Triangle t
        cdef Py_ssize_t i, j
        for i in range(self.count):
            t = self.at(i)
            kernels.column_squares(&t, squares)
            narrowest, widest = INFINITY, 0
            for j in range(t.width):
                if squares[j] < LEAST_SQUARES:
                    continue
                if j < t.size:
                    narrowest, widest = min(narrowest, squares[j]), max(widest, squares[j])
                elif widest > 0:
                    least, most = min(least, squares[j] / widest), max(most, squares[j] / narrowest)
        return least, most

    def exact_fits(self):
        """Return whether each response's residuals are no more than rounding, (count * k,)."""
        cdef cnp.ndarray exact = new_vector(self.count * self.k, cnp.NPY_BOOL)
        cdef Triangle t
        cdef Py_ssize_t model
        for model in range(exact.shape[0]):
            t = self.at(model // self.k)
            (<cnp.npy_bool*>cnp.PyArray_DATA(exact))[model] = fits_exactly(&t, model % self.k)
        return exact

    def merge(
        self, Triangles other not None, const Py_ssize_t[::1] targets not None, bint use_blas=False
    ):
        """Add the rows behind ``other[i]`` to ``self[targets[i]]``, in order."""
        require(other is not self and other.p == self.p and other.k == self.k, "equal widths")
        require(targets.shape[0] == other.count, "a target for each triangle")
        cdef Buffer scratch = new_buffer(BATCH * self.ld())
        cdef Buffer memory
        cdef double* lapack_memory = NULL
        cdef Triangle to, source
        cdef Py_ssize_t i
        if use_blas:
            memory = new_buffer(merge_scratch(1 + self.p, 1 + self.p + self.k))
            lapack_memory = memory.values
        for i in range(other.count):
            require(0 <= targets[i] < self.count, "targets in range")
        with nogil:
            for i in range(other.count):
                to, source = self.at(targets[i]), other.at(i)
                merge(&to, &source, scratch.values, lapack_memory)

    def absorb(self, const double[:, :, ::1] rows not None, const double[:, ::1] weights not None):
        """Rotate ``rows[i]``, already relative to the origin, into triangle i. Not tallied."""
        require(
            rows.shape[0] == weights.shape[0] == self.count
            and rows.shape[1] == weights.shape[1]
            and rows.shape[2] == 1 + self.p + self.k,
            "weighted rows for each triangle",
        )
        cdef Buffer scratch = new_buffer(BATCH * self.ld())
        cdef Triangle t
        cdef Queue queue
        cdef Py_ssize_t i, row
        with nogil:
            for i in range(self.count):
                t = self.at(i)
                queue = new_queue(&t, scratch.values)
                for row in range(rows.shape[1]):
                    copy(enqueue(&queue, weights[i, row]), &rows[i, row, 0], t.width)
                flush(&queue)


def from_fields(fields):
    """Return the triangles with these fields, which are checked: they come from outside."""
    require(np.ndim(fields["upper"]) == 3, "a stack of triangles")
    count, size, width = np.shape(fields["upper"])
    shapes = [np.shape(fields[name]) for name in ("pivots", "origin", "tally")]
    require(shapes == [(count, width), (count, width), (count, TALLIES)], "matching fields")
    cdef Triangles triangles = Triangles(count, size - 1, width - size)
    for name, view in triangles.fields().items():
        view[...] = fields[name]
    require(np.isfinite(triangles.records()).all(), "finite statistics")
    require(
        (triangles.pivots >= 0).all() and (triangles.tally[:, <int>COUNT] >= 0).all()
        and is_strictly_upper(triangles)
        and not triangles.origin[:, 0].any(),
        "upper triangles with no negative pivot or count",
    )
    return triangles


cdef bint is_strictly_upper(Triangles triangles) noexcept:
    cdef bint stray = False
    cdef Triangle t
    cdef Py_ssize_t model, i, j
    for model in range(triangles.count):
        t = triangles.at(model)
        for i in range(t.size):
            for j in range(i + 1):
                stray |= t.upper[i * t.ld + j] != 0
    return not stray
