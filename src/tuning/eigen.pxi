# Makes rows orthogonal by diagonalising their cross products, and turning the rows alike.
#
# This is the symmetric QR algorithm: reflections to a tridiagonal matrix, then sweeps of rotations.
# Under about 200 rows it beats LAPACK, and it wakes none of the threads of BLAS.

cdef Py_ssize_t MOST_QR_SWEEPS = 30  # for each row; about two are needed


cdef struct Eigen:
    Triangle gram  # held in full, and scaled to entries of at most 1
    double* rows
    Py_ssize_t ld
    double* diagonal
    double* beside  # the entries between those of the diagonal
    double* scratch  # two rows of gram and one of rows


cdef inline Py_ssize_t eigen_scratch(Py_ssize_t count, Py_ssize_t ld) noexcept nogil:
    return (count + 4) * leading_dimension(count) + ld


cdef double diagonalize(
    double* rows, Py_ssize_t count, Py_ssize_t length, Py_ssize_t ld, double* memory
) noexcept nogil:
    """Make the first ``length`` entries of ``count`` rows orthogonal; the rest turn with them.

    Returns the condition number of their cross products, by which rounding is multiplied.
    """
    cdef Triangle gram = triangle_at(memory, count, count)
    cdef Eigen e = Eigen(gram, rows, ld, gram.pivots, gram.origin, gram.tally)
    cdef Py_ssize_t i, j
    cdef double least = INFINITY, most = 0
    reset(&gram)
    kernels.gram(rows, ld, length, 0, &gram, Lookahead(NULL, NULL))
    for i in range(count):
        most = max(most, gram.upper[i * gram.ld + i])
    if not LEAST_SQUARES < most < MOST_SQUARES:
        return INFINITY
    for i in range(count):
        for j in range(i, count):
            gram.upper[i * gram.ld + j] *= 1 / most
            gram.upper[j * gram.ld + i] = gram.upper[i * gram.ld + j]

    for i in range(count):
        e.diagonal[i] = gram.upper[i * gram.ld + i]
        e.beside[i] = reflect(&e, i + 1) if i + 1 < count else 0
    if not sweep_until_diagonal(&e):
        return INFINITY
    most = 0
    for i in range(count):
        least, most = min(least, e.diagonal[i]), max(most, e.diagonal[i])
    return most / least if least > 0 else INFINITY


cdef double reflect(const Eigen* e, Py_ssize_t first) noexcept nogil:
    """Reflect the rows from ``first`` on, so that only one has a product with the row before.

    Returns that product. The reflection is I - v vᵀ, and takes v wᵀ + w vᵀ from the products.
    """
    cdef Py_ssize_t count = e.gram.size, ld = e.gram.ld, begin = first - first % PADDING, i
    cdef const double* x = e.gram.upper + (first - 1) * ld
    cdef double* v = e.scratch
    cdef double* w = v + ld
    cdef double* along = w + ld
    cdef double squares = 0, product, scale, half = 0
    cdef double[2] factors
    for i in range(first + 1, count):
        squares += x[i] * x[i]
    if not squares > DBL_EPSILON ** 4:
        return x[first]
    product = -copysign(sqrt(squares + x[first] * x[first]), x[first])
    scale = 1 / sqrt(product * (product - x[first]))
    clear(v, 2 * ld + e.ld)
    for i in range(first, count):
        v[i] = x[i] * scale
    v[first] -= product * scale

    kernels.combine(
        w + begin, e.gram.upper + first * ld + begin, ld, v + first, count - first, count - begin
    )
    kernels.combine(along, e.rows + first * e.ld, e.ld, v + first, count - first, e.ld)
    for i in range(first, count):
        half += v[i] * w[i] / 2
    for i in range(begin, count):
        w[i] = half * v[i] - w[i] if i >= first else 0
    for i in range(first, count):
        factors[0], factors[1] = w[i], v[i]
        kernels.combine(e.gram.upper + i * ld + begin, v + begin, ld, factors, 2, count - begin)
        factors[0] = -v[i]
        kernels.combine(e.rows + i * e.ld, along, 0, factors, 1, e.ld)
    return product


cdef bint sweep_until_diagonal(const Eigen* e) noexcept nogil:
    cdef Py_ssize_t last = e.gram.size - 1, first, sweeps = 0
    while last > 0 and sweeps < MOST_QR_SWEEPS * e.gram.size:
        first = last
        while first > 0 and fabs(e.beside[first - 1]) > DBL_EPSILON:
            first -= 1
        if first == last:
            last -= 1
        else:
            qr_sweep(e, first, last)
            sweeps += 1
    return last <= 0


cdef void qr_sweep(const Eigen* e, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """One implicit QR step with Wilkinson's shift, on rows ``first`` to ``last`` inclusive."""
    cdef double* d = e.diagonal
    cdef double* beside = e.beside
    cdef double* cosines = e.scratch
    cdef double* sines = cosines + e.gram.ld
    cdef double half = (d[last - 1] - d[last]) / 2, square = beside[last - 1] * beside[last - 1]
    cdef double shift = d[last] - square / (half + copysign(sqrt(half * half + square), half))
    cdef double x = d[first] - shift, bulge = beside[first], root, c, s, moved
    cdef Py_ssize_t k
    for k in range(first, last):
        square = x * x + bulge * bulge
        root, c, s = sqrt(square), 1, 0
        if square > LEAST_SQUARES:  # so written that the root and the division overlap
            c, s = x * (1 / square) * root, bulge * (1 / square) * root
        if k > first:
            beside[k - 1] = root
        moved = s * (d[k + 1] - d[k]) + 2 * c * beside[k]
        d[k] += s * moved
        d[k + 1] -= s * moved
        beside[k] = x = c * moved - beside[k]
        if k + 1 < last:
            bulge = s * beside[k + 1]
            beside[k + 1] *= c
        cosines[k], sines[k] = c, s
    kernels.turn_rows(e.rows + first * e.ld, last - first, e.ld, cosines + first, sines + first)
