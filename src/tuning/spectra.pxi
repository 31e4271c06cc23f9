# The singular values of triangles, after which the evidence at any penalty costs O(p).

cdef int MOST_SWEEPS = 60
# Eigenvectors of cross products need no polish by Jacobi rotations up to this condition number.
cdef double GRAM_CONDITION = 1e5
# With fewer rows than this, the rotations alone are quicker.
cdef Py_ssize_t EIGEN_ROWS = 7


@cython.final
@cython.no_gc
cdef class Spectra:
    """For each triangle, orthogonal rows B that have the cross products of the scaled X.

    `prepare` fills ``rows`` with the scaled factor and, from ``first_response`` on, the responses.
    `finish` makes them orthogonal, which the caller may have begun, and sets the rest.

    Attributes
    ----------
    rows : array of shape (count, p, ld)
    filled : array of shape (count,)
        How many of the rows, which come first, are not zero after `prepare`.
    scales : array of shape (count, p)
        The reciprocals of the columns' standard deviations, or ones.
    values : array of shape (count, p)
        The squared norms of the rows. A row that held only rounding has become zero.
    responses : array of shape (count * k, p)
        The coordinates of each response along the rows' left singular vectors.
    residual, level : arrays of shape (count * k,)
        The squares that those leave, which are zero if only rounding, and the responses' means.
    origin, offset : arrays of shape (count, p)
        Their sum is the columns' means. These three are zero without an intercept.
    weight, df : arrays of shape (count,)
    underflows : bool
        Whether a column was too small to square.
    """

    gram_condition = GRAM_CONDITION

    cdef readonly cnp.ndarray rows, filled, scales, values, responses, residual
    cdef readonly cnp.ndarray level, origin, offset, weight, df
    cdef readonly Py_ssize_t first_response
    cdef readonly bint underflows
    cdef Triangles data
    cdef PriorRows flat
    cdef bint standardize
    cdef Buffer floors  # for each column, the squares that rounding can leave in it
    cdef Py_ssize_t ld
    cdef Py_ssize_t* filled_values
    cdef double* row_values
    cdef double* scale_values
    cdef double* square_values
    cdef double* response_values
    cdef double* residual_values

    def __cinit__(self, Triangles data not None, PriorRows flat not None, bint standardize):
        """``flat`` is the flat prior, which says whether there is an intercept."""
        require(flat.size == 1 + data.p, "a prior for each coefficient")
        self.data, self.flat, self.standardize = data, flat, standardize
        self.first_response = padded(data.p)
        self.ld = self.first_response + padded(data.k)
        cdef cnp.npy_intp[3] shape = [data.count, data.p, self.ld]
        self.rows = cnp.PyArray_ZEROS(3, shape, cnp.NPY_FLOAT64, 0)
        self.filled = frozen(cnp.PyArray_ZEROS(1, shape, cnp.NPY_INTP, 0))
        self.filled_values = <Py_ssize_t*>cnp.PyArray_DATA(self.filled)
        self.scales, self.values = new_matrix(data.count, data.p), new_matrix(data.count, data.p)
        self.responses = new_matrix(data.count * data.k, data.p)
        self.residual = new_vector(data.count * data.k)
        self.origin, self.offset = new_matrix(data.count, data.p), new_matrix(data.count, data.p)
        self.level = new_vector(data.count * data.k)
        self.weight, self.df = new_vector(data.count), new_vector(data.count)
        self.read_means()
        self.floors = new_buffer(data.count * data.ld())
        self.row_values, self.scale_values = values_of(self.rows), values_of(self.scales)
        self.square_values, self.response_values = values_of(self.values), values_of(self.responses)
        self.residual_values = values_of(self.residual)

    cdef void read_means(self) noexcept:
        cdef Py_ssize_t p = self.data.p, k = self.data.k, i, j
        cdef bint intercept = self.flat.intercept
        cdef Triangle t
        for i in range(self.data.count):
            t = self.data.at(i)
            values_of(self.weight)[i] = t.pivots[0]
            values_of(self.df)[i] = t.tally[<int>COUNT] - intercept
            for j in range(p):
                values_of(self.origin)[i * p + j] = intercept * t.origin[1 + j]
                values_of(self.offset)[i * p + j] = intercept * t.upper[1 + j]
            for j in range(k):
                values_of(self.level)[i * k + j] = intercept * centre(&t, t.size + j)

    def prepare(self, Py_ssize_t first, Py_ssize_t last):
        """Scale triangles ``first`` to ``last``."""
        require(0 <= first <= last <= self.data.count, "triangles in range")
        cdef Buffer memory = new_buffer(self.data.step + CONDITION_ROWS * self.data.ld())
        cdef bint underflows = False
        cdef Py_ssize_t i
        with nogil:
            for i in range(first, last):
                underflows |= not self.scale(i, memory.values, memory.values + self.data.step)
                self.drop_rounding(i)
                self.filled_values[i] = self.move_zeros_last(i)
        self.underflows |= underflows

    def finish(self, Py_ssize_t first, Py_ssize_t last, double condition=0):
        """Make the rows orthogonal, and read the results off.

        A caller that has diagonalised their cross products gives the ``condition`` of those.
        """
        require(0 <= first <= last <= self.data.count, "triangles in range")
        cdef Py_ssize_t p = self.data.p, length = self.first_response, count, i, _sweep
        cdef bint is_begun = condition != 0
        cdef Buffer memory = new_buffer(0 if is_begun else eigen_scratch(p, self.ld))
        cdef double* rows
        with nogil:
            for i in range(first, last):
                rows, count = self.row_values + i * p * self.ld, self.filled_values[i]
                if not is_begun:
                    condition = INFINITY
                    if count >= EIGEN_ROWS:
                        condition = diagonalize(rows, count, length, self.ld, memory.values)
                if not condition <= GRAM_CONDITION:
                    for _sweep in range(MOST_SWEEPS):
                        self.drop_rounding(i)
                        if kernels.orthogonalize(rows, count, length, self.ld):
                            break
                self.drop_rounding(i)
                self.read(i)

    cdef bint scale(self, Py_ssize_t i, double* spare, double* scratch) noexcept nogil:
        cdef Triangle data = self.data.at(i), t = data
        cdef Py_ssize_t p = self.data.p, row, j
        cdef double* scales = self.scale_values + i * p
        cdef double* floors = self.floors.values + i * t.ld
        cdef double* out
        cdef double root
        cdef bint valid = not self.flat.underflows(&data, scratch)
        if self.flat.adds_rows:
            t = triangle_at(spare, data.size, data.width)
            assign(&t, &data)
            self.flat.add_rows(&t, scratch)
        column_variances(&data, self.flat.intercept, scratch)
        kernels.column_squares(&t, floors)
        for j in range(1, t.width):
            floors[j] = rounding_floor(&t, j, floors[j])
        for j in range(p):
            scales[j] = 1 / sqrt(scratch[1 + j]) if self.standardize else 1
            floors[1 + j] *= scales[j] * scales[j]
        for row in range(p):
            out, root = self.row_values + (i * p + row) * self.ld, sqrt(t.pivots[1 + row])
            out[row] = root * scales[row]
            for j in range(row + 1, p):
                out[j] = root * t.upper[(1 + row) * t.ld + 1 + j] * scales[j]
            for j in range(self.data.k):
                out[self.first_response + j] = root * t.upper[(1 + row) * t.ld + t.size + j]
        copy(self.residual_values + i * self.data.k, t.pivots + t.size, self.data.k)
        if not valid:  # which leaves the model with no posterior
            fill_nan(self.residual_values + i * self.data.k, self.data.k)
        return valid

    cdef void drop_rounding(self, Py_ssize_t i) noexcept nogil:
        """Zero the rows that are no more than rounding in every column."""
        cdef Py_ssize_t p = self.data.p, row, j
        cdef const double* floors = self.floors.values + i * self.data.ld() + 1
        cdef double* entries
        for row in range(p):
            entries = self.row_values + (i * p + row) * self.ld
            j = p
            while j > 0 and entries[j - 1] * entries[j - 1] <= floors[j - 1]:
                j -= 1
            if j == 0:
                clear(entries, p)

    cdef Py_ssize_t move_zeros_last(self, Py_ssize_t i) noexcept nogil:
        """Return how many rows are not zero, once those come first."""
        cdef Py_ssize_t p = self.data.p, filled = 0, row, j
        cdef double* entries
        cdef double* place
        for row in range(p):
            entries, j = self.row_values + (i * p + row) * self.ld, p
            while j > 0 and entries[j - 1] == 0:
                j -= 1
            if j > 0:
                place = self.row_values + (i * p + filled) * self.ld
                if filled < row:
                    for j in range(self.ld):
                        place[j], entries[j] = entries[j], place[j]
                filled += 1
        return filled

    cdef void read(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t p = self.data.p, k = self.data.k, row, j
        cdef const double* floors = self.floors.values + i * self.data.ld() + 1 + p
        cdef double* residual = self.residual_values + i * k
        cdef const double* entries
        cdef double squares, along
        for row in range(p):
            entries, squares = self.row_values + (i * p + row) * self.ld, 0
            for j in range(p):
                squares += entries[j] * entries[j]
            self.square_values[i * p + row] = squares
            for j in range(k):
                along = entries[self.first_response + j]
                self.response_values[(i * k + j) * p + row] = along if squares > 0 else 0
                residual[j] += 0 if squares > 0 else along * along
        for j in range(k):
            if residual[j] <= floors[j]:
                residual[j] = 0


def restore_units(slopes, level, designs, scales, origin, offset, bint intercept):
    """Return coefficients, from rows of slopes on the scaled columns and their mean responses.

    Row i belongs to ``designs[i]``, a row of the last three arrays; see `Spectra`.
    """
    cdef cnp.ndarray scaled = as_matrix(slopes), means = as_vector(level, cnp.NPY_FLOAT64)
    cdef cnp.ndarray which = as_vector(designs, cnp.NPY_INTP), units = as_matrix(scales)
    cdef cnp.ndarray origins = as_matrix(origin), offsets = as_matrix(offset)
    cdef Py_ssize_t n = scaled.shape[0], p = scaled.shape[1], design, i, j
    require(
        cnp.PyArray_SIZE(means) == cnp.PyArray_SIZE(which) == n and units.shape[1] == p
        and cnp.PyArray_SAMESHAPE(units, origins) and cnp.PyArray_SAMESHAPE(units, offsets),
        "a level and a design for each row",
    )
    cdef cnp.ndarray coef = new_matrix(n, intercept + p)
    cdef double* out = values_of(coef)
    cdef double rest
    for i in range(n):
        design, rest = (<Py_ssize_t*>cnp.PyArray_DATA(which))[i], values_of(means)[i]
        require(0 <= design < units.shape[0], "designs in range")
        out += intercept
        for j in range(design * p, (design + 1) * p):
            out[0] = values_of(scaled)[j + (i - design) * p] * values_of(units)[j]
            rest -= out[0] * (values_of(origins)[j] + values_of(offsets)[j])
            out += 1
        if intercept:
            values_of(coef)[i * (p + 1)] = rest
    return coef
