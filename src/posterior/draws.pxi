# Draws of the coefficients, by back substitution.

cdef enum:
    DRAW_LANES = 32


def perturb(
    Conditioned posterior not None, cnp.ndarray noise not None, Py_ssize_t first, Py_ssize_t last
):
    """Turn normal noise (draws, models, q) into coefficients, in place.

    Noise of variance v gives draws from the posterior given that the noise variance is v. This
    covers draws ``first`` to ``last``, counted model after model.
    """
    cdef Triangles triangles = posterior.triangles
    cdef Py_ssize_t k = triangles.k, models = triangles.count * k, ld = triangles.ld()
    cdef Py_ssize_t q = triangles.p + posterior.prior.intercept, model, draw, count, i
    require(
        is_float64(noise) and cnp.PyArray_ISCARRAY(noise) and noise.ndim == 3
        and noise.shape[1] == models and noise.shape[2] == q,
        "noise for each coefficient",
    )
    cdef Py_ssize_t draws = noise.shape[0], step = models * q
    require(0 <= first <= last <= draws * models, "draws in range")
    cdef Buffer scratch = new_buffer(ld if draws < PADDING else DRAW_LANES * ld)
    cdef double* values = values_of(noise)
    cdef double* out
    cdef Triangle t
    with nogil:
        while first < last:
            model, draw = first // draws, first % draws
            count = min(draws - draw, last - first, <Py_ssize_t>DRAW_LANES)
            t, out = triangles.at(model // k), values + draw * step + model * q
            if posterior.statuses[model // k] != Status.OK:
                for i in range(count):
                    fill_nan(out + i * step, q)
            elif count >= PADDING:
                draw_abreast(&t, model % k, out, q, count, step, scratch.values)
            else:
                for i in range(count):
                    draw_alone(&t, model % k, out + i * step, q, scratch.values)
            first += count


cdef inline void draw_alone(
    const Triangle* t, Py_ssize_t response, double* noise, Py_ssize_t q, double* column
) noexcept nogil:
    cdef Py_ssize_t skip = t.size - q, j
    read_response(t, response, column)
    for j in range(skip, t.size):
        column[j] += noise[j - skip] / sqrt(t.pivots[j])
    solve(t, response, column)
    copy(noise, column + skip, q)


cdef void draw_abreast(
    const Triangle* t, Py_ssize_t response, double* noise, Py_ssize_t q, Py_ssize_t count,
    Py_ssize_t step, double* block
) noexcept nogil:
    """`draw_alone` for draws that are ``step`` apart, with one in each lane."""
    cdef Py_ssize_t skip = t.size - q, column = t.size + response, i, j
    cdef double* row
    cdef const double* upper
    cdef double root, mean
    for j in range(t.size - 1, skip - 1, -1):
        row, upper = block + j * DRAW_LANES, t.upper + j * t.ld
        root, mean = 1 / sqrt(t.pivots[j]), upper[column]
        clear(row + padded(count) - PADDING, PADDING)
        for i in range(count):
            row[i] = mean + root * noise[i * step + j - skip]
        kernels.combine(row, row + DRAW_LANES, DRAW_LANES, upper + j + 1, t.size - j - 1, count)
    if not skip:
        for i in range(count):
            block[i] += t.origin[column]
        kernels.combine(block, block + DRAW_LANES, DRAW_LANES, t.origin + 1, q - 1, count)
    for i in range(count):
        for j in range(q):
            noise[i * step + j] = block[(skip + j) * DRAW_LANES + i]
