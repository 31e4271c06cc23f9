# NumPy's bit generators, through their C interface.

cdef object GENERATOR = np.random.Generator
# For calls with no ``rng``: seeding a generator would cost more than the call.
cdef object unseeded = None


def _forget_unseeded():
    global unseeded
    unseeded = None


after_fork(_forget_unseeded)


cpdef object generator_for(rng):
    """As `numpy.random.default_rng`."""
    global unseeded
    if type(rng) is GENERATOR:
        return rng
    if rng is not None:
        return np.random.default_rng(rng)
    if unseeded is None:
        unseeded = np.random.default_rng()
    return unseeded


cdef inline bitgen_t* bits_of(bit_generator) except NULL:
    """The C state of a bit generator. Keep that alive, and hold its lock, while using it."""
    return <bitgen_t*>PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")


cdef enum:
    NORMAL_PAIRS = 256  # the most pairs of normal draws that are made at a time


cdef void fill_normal(bitgen_t* bits, double* out, Py_ssize_t count) noexcept nogil:
    cdef uint64_t[2 * NORMAL_PAIRS] words
    cdef Py_ssize_t pairs, i
    while count >= 2 * PADDING:
        pairs = min(count // 2 & -<Py_ssize_t>PADDING, <Py_ssize_t>NORMAL_PAIRS)
        for i in range(2 * pairs):
            words[i] = bits.next_uint64(bits.state)
        kernels.normals(words, pairs, out)
        out, count = out + 2 * pairs, count - 2 * pairs
    for i in range(count):
        out[i] = random_standard_normal(bits)


def draw_normal(rng, shape, variances=None):
    """Return centred normal draws, of variance 1 or of one variance along each last axis."""
    cdef cnp.ndarray draws = np.empty(shape), given
    cdef double* out = values_of(draws)
    cdef const double* variance = NULL
    cdef Py_ssize_t size = cnp.PyArray_SIZE(draws), rows = 0, width = 0, i, j
    cdef double scale
    if variances is not None:
        given = cnp.PyArray_FROM_OTF(variances, cnp.NPY_FLOAT64, cnp.NPY_ARRAY_CARRAY_RO)
        variance, rows = values_of(given), cnp.PyArray_SIZE(given)
        width = draws.shape[draws.ndim - 1] if draws.ndim else 1
        require(rows * width == size, "a variance for each row")
    source = generator_for(rng).bit_generator
    cdef bitgen_t* bits = bits_of(source)
    with source.lock, nogil:
        fill_normal(bits, out, size)
        for i in range(rows):
            scale = sqrt(variance[i])
            for j in range(i * width, (i + 1) * width):
                out[j] *= scale
    return draws


def draw_variances(rng, Py_ssize_t count, variances, dfs):
    """Return draws of ``variances * dfs / chi2(dfs)``, (count, models); None if one overflows."""
    cdef cnp.ndarray scales = as_vector(variances, cnp.NPY_FLOAT64)
    cdef cnp.ndarray shapes = as_vector(dfs, cnp.NPY_FLOAT64)
    cdef Py_ssize_t models = cnp.PyArray_SIZE(scales), model, _draw
    require(cnp.PyArray_SIZE(shapes) == models, "degrees of freedom for each variance")
    cdef cnp.ndarray draws = new_matrix(count, models)
    if models == 0:
        return draws
    cdef double* out = values_of(draws)
    cdef const double* variance = values_of(scales)
    cdef const double* df = values_of(shapes)
    cdef double shape, gamma
    cdef bint overflows = False
    source = generator_for(rng).bit_generator
    cdef bitgen_t* bits = bits_of(source)
    with source.lock, nogil:
        for _draw in range(count):
            for model in range(models):
                shape = df[model] / 2  # which is NaN for a model with no posterior
                gamma = random_standard_gamma(bits, shape if 0 < shape <= DBL_MAX else 1)
                out[model] = variance[model] * (shape / gamma) if variance[model] != 0 else 0
                overflows |= isinf(out[model]) != 0
            out += models
    return None if overflows else draws
