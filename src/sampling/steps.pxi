# The Gaussian step of a sampler: the slopes given β[j] ~ N(0, σ² * overall * local[j]).
#
# A step keeps two factorisations, so that a proposal for `overall` can be weighed against the
# current value. Each is tried by elimination, and done again by rotations if that lost digits.

# Elimination is kept if each pivot has this share of the diagonal entry that it came from.
cdef double LEAST_SHARE = 1e-5
# The best share of proposals to accept, for a random walk in one dimension.
cdef double BEST_ACCEPTANCE = 0.44

cdef enum:
    PANEL = 256  # columns of wide data, or weighted rows, that are scaled and multiplied at a time


cdef struct Factored:
    Triangle t
    double overall
    double squares  # y' inv(I + X V X') y, for the prior variances V
    bint rotated


cdef class GaussianStep:
    """What the steps share. Each chain needs its own."""

    cdef Py_ssize_t flat, p  # the coefficients with a flat prior, which come first, and the slopes
    cdef Buffer memory
    cdef Triangle products
    cdef Factored current, proposed
    cdef double* floors
    cdef double* scratch  # BATCH rows
    cdef const double* local

    cdef double* allocate(self, Py_ssize_t size, Py_ssize_t width, Py_ssize_t more) except NULL:
        """Lay out the triangles, and return ``more`` doubles after them. All start as zeros."""
        cdef Py_ssize_t ld = leading_dimension(width), each = (size + 3) * ld
        cdef Py_ssize_t shared = 3 * each + (1 + BATCH) * ld
        self.memory = new_buffer(shared + more)
        cdef double* start = self.memory.values
        clear(start, shared + more)
        self.products = triangle_at(start, size, width)
        self.current.t = triangle_at(start + each, size, width)
        self.proposed.t = triangle_at(start + 2 * each, size, width)
        self.floors, self.scratch = start + 3 * each, start + 3 * each + ld
        return start + shared

    cdef void set_local(self, const double* local) noexcept nogil:
        self.local = local

    cdef void factor(self, Factored* f, double overall) noexcept nogil:
        pass

    cdef double log_determinant(self, const Factored* f) noexcept nogil:
        """log |I + X V X'|, less any term that is free of `overall`."""
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(f.t.size):
            total += log(f.t.pivots[i])
        return total

    cdef void draw(self, double sigma, bitgen_t* bits, double* slopes) noexcept nogil:
        """Draw from the current factorisation. ``slopes`` is padded with zeros."""


@cython.internal
cdef class PrecisionStep(GaussianStep):
    """Factors X'X + inv(V), in O(p³)."""

    cdef void start_rotations(self, const Triangle* t) noexcept nogil:
        """Set a triangle to that of the rows."""

    cdef void factor(self, Factored* f, double overall) noexcept nogil:
        cdef Py_ssize_t flat = self.flat, p = flat + self.p, j
        cdef double* diagonal
        cdef Queue queue
        assign(&f.t, &self.products)
        for j in range(p):
            diagonal = f.t.upper + j * f.t.ld + j
            if j >= flat:
                diagonal[0] += 1 / (overall * self.local[j - flat])
            self.floors[j] = LEAST_SHARE * diagonal[0]
        f.rotated = not (
            kernels.eliminate(&f.t, self.floors, self.scratch)
            and f.t.pivots[p] >= LEAST_SHARE * self.products.pivots[p]
        )
        if f.rotated:
            self.start_rotations(&f.t)
            queue = new_queue(&f.t, self.scratch)
            for j in range(self.p):
                enqueue(&queue, 1 / (overall * self.local[j]))[flat + j] = 1
            flush(&queue)
        f.overall, f.squares = overall, f.t.pivots[p]

    cdef double log_determinant(self, const Factored* f) noexcept nogil:
        return GaussianStep.log_determinant(self, f) + self.p * log(f.overall)

    cdef void draw(self, double sigma, bitgen_t* bits, double* slopes) noexcept nogil:
        cdef const Triangle* t = &self.current.t
        cdef Py_ssize_t j
        read_response(t, 0, slopes)
        for j in range(t.size):
            slopes[j] += sigma / sqrt(t.pivots[j]) * random_standard_normal(bits)
        kernels.backward(t, slopes)


@cython.final
cdef class TallStep(PrecisionStep):
    """For rows that stay as they are. The residual is the part of ‖y‖² outside these rows."""

    cdef Triangle data

    def __cinit__(self, const double[:, ::1] X not None, const double[::1] y not None,
                  double residual):
        require(X.shape[0] == y.shape[0] and X.shape[1] > 0, "columns, and a y for each row")
        cdef Py_ssize_t p = X.shape[1], ld = leading_dimension(p + 1), i, j
        self.p = p
        self.data = triangle_at(self.allocate(p, p + 1, (p + 3) * ld), p, p + 1)
        self.data.pivots[p] = self.products.pivots[p] = residual
        cdef Queue queue = new_queue(&self.data, self.scratch)
        cdef double* row
        cdef double negated
        for i in range(X.shape[0]):
            row = enqueue(&queue, 1)
            copy(row, &X[i, 0], p)
            row[p] = y[i]
            self.products.pivots[p] += y[i] * y[i]
            for j in range(p):
                negated = -row[j]
                kernels.combine(self.products.upper + j * ld, row, ld, &negated, 1, p + 1)
        flush(&queue)
        for i in range(p):
            clear(self.products.upper + i * ld, i)

    cdef void start_rotations(self, const Triangle* t) noexcept nogil:
        assign(t, &self.data)


@cython.final
cdef class WideStep(GaussianStep):
    """Factors I + X V X', in O(n²p), and draws as Bhattacharya, Chakraborty and Mallick do.

    The arguments are those of `TallStep`. Chains share the rows.
    """

    cdef const double[:, ::1] X
    cdef const double[::1] y
    cdef Py_ssize_t n
    cdef double residual
    cdef double* block
    cdef double* roots
    cdef double* target
    cdef double* solved

    def __cinit__(self, const double[:, ::1] X not None, const double[::1] y not None,
                  double residual):
        require(X.shape[0] == y.shape[0] > 0 and X.shape[1] > 0, "rows, and a y for each")
        cdef Py_ssize_t n = X.shape[0], ld = leading_dimension(n)
        self.X, self.y, self.residual, self.n, self.p = X, y, residual, n, X.shape[1]
        self.block = self.allocate(n, n, n * (PANEL + PADDING) + padded(self.p) + 2 * ld)
        self.roots = self.block + n * (PANEL + PADDING)
        self.target = self.roots + padded(self.p)
        self.solved = self.target + ld

    cdef void set_local(self, const double* local) noexcept nogil:
        """Sum X diag(local) X', which serves every value of `overall`."""
        cdef Py_ssize_t start = 0, count, i, j
        cdef const double* row
        cdef double* scaled
        self.local = local
        kernels.scaled_roots(local, self.p, 0, 1, self.roots)
        reset(&self.products)
        while start < self.p:
            count = min(<Py_ssize_t>PANEL, self.p - start)
            for i in range(self.n):
                row, scaled = &self.X[i, start], self.block + i * (PANEL + PADDING)
                for j in range(count):
                    scaled[j] = row[j] * self.roots[start + j]
                clear(scaled + count, padded(count) - count)
            kernels.gram(
                self.block, PANEL + PADDING, padded(count), 0, &self.products, Lookahead(NULL, NULL)
            )
            start += count

    cdef void factor(self, Factored* f, double overall) noexcept nogil:
        cdef Py_ssize_t n = self.n, ld = f.t.ld, i, j
        cdef double* row
        cdef Queue queue
        for i in range(n):
            row = f.t.upper + i * ld
            for j in range(i, n):
                row[j] = overall * self.products.upper[i * ld + j]
            row[i] += 1
            self.floors[i] = LEAST_SHARE * row[i]
        f.rotated = not kernels.eliminate(&f.t, self.floors, self.scratch)
        if f.rotated:
            reset(&f.t)
            for i in range(n):
                f.t.pivots[i] = 1
            queue = new_queue(&f.t, self.scratch)
            for j in range(self.p):
                row = enqueue(&queue, overall * self.local[j])
                for i in range(n):
                    row[i] = self.X[i, j]
            flush(&queue)
        copy(self.solved, &self.y[0], n)
        kernels.forward(&f.t, self.solved)
        f.overall, f.squares = overall, self.residual
        for i in range(n):
            f.squares += self.solved[i] / f.t.pivots[i] * self.solved[i]

    cdef void draw(self, double sigma, bitgen_t* bits, double* slopes) noexcept nogil:
        """Correct a draw from the prior by the misfit of the data that it would have given."""
        cdef double spread = sigma * sqrt(self.current.overall)
        cdef Py_ssize_t i, j
        for j in range(self.p):
            slopes[j] = spread * self.roots[j] * random_standard_normal(bits)
        for i in range(self.n):
            self.target[i] = self.y[i] + sigma * random_standard_normal(bits)
        self.correct(slopes)
        if self.current.rotated:  # a huge prior variance magnifies rounding, so refine twice
            self.correct(slopes)
            self.correct(slopes)

    cdef void correct(self, double* slopes) noexcept nogil:
        """With w = solve(I + X V X', target - X @ slopes): slopes += V X' w, and target -= w."""
        cdef const Triangle* t = &self.current.t
        cdef Py_ssize_t i, j
        cdef const double* row
        cdef double* pulls = self.roots  # which the next `set_local` fills again
        cdef double misfit, weight
        for i in range(self.n):
            row, misfit = &self.X[i, 0], self.target[i]
            for j in range(self.p):
                misfit -= row[j] * slopes[j]
            self.solved[i] = misfit
        kernels.forward(t, self.solved)
        for i in range(self.n):
            self.solved[i] /= t.pivots[i]
        kernels.backward(t, self.solved)
        clear(pulls, self.p)
        for i in range(self.n):
            row, weight = &self.X[i, 0], self.solved[i]
            self.target[i] -= weight
            for j in range(self.p):
                pulls[j] += weight * row[j]
        for j in range(self.p):
            slopes[j] += self.current.overall * self.local[j] * pulls[j]
