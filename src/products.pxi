# Products of tiny or thin matrices, without BLAS, whose guard and threads would cost them more.

cdef Py_ssize_t MOST_MULTIPLY_ADDS = 2048


cdef struct Stack:
    const char* data
    Py_ssize_t count, rows, columns
    Py_ssize_t step, row_step, column_step  # in bytes


cdef inline Stack as_stack(cnp.ndarray array) noexcept:
    """An array of two or three axes as matrices. A single one is repeated by its step of zero."""
    cdef int lead = array.ndim - 2
    cdef Py_ssize_t count = array.shape[0] if lead else 1
    return Stack(
        cnp.PyArray_BYTES(array), count, array.shape[lead], array.shape[lead + 1],
        array.strides[0] * (count > 1), array.strides[lead], array.strides[lead + 1],
    )


cdef inline double entry_of(const Stack* stack, Py_ssize_t m, Py_ssize_t i, Py_ssize_t j) noexcept:
    return (<const double*>(
        stack.data + m * stack.step + i * stack.row_step + j * stack.column_step
    ))[0]


def tiny_product(first, second):
    """Return ``first @ second`` if it is finite and of tiny matrices or stacks, or else None."""
    if not (is_float64(first) and is_float64(second)):
        return None
    cdef int axes = max(cnp.PyArray_NDIM(first), cnp.PyArray_NDIM(second))
    if axes > 3 or min(cnp.PyArray_NDIM(first), cnp.PyArray_NDIM(second)) < 2:
        return None
    cdef Stack a = as_stack(first), b = as_stack(second)
    cdef cnp.npy_intp[3] shape = [b.count if a.count == 1 else a.count, a.rows, b.columns]
    if a.columns != b.rows or b.count not in (1, shape[0]):
        return None
    if not 0 < <double>shape[0] * a.rows * a.columns * b.columns <= MOST_MULTIPLY_ADDS:
        return None
    cdef cnp.ndarray product = cnp.PyArray_EMPTY(axes, &shape[3 - axes], cnp.NPY_FLOAT64, 0)
    cdef double* out = values_of(product)
    cdef double total
    cdef Py_ssize_t m, i, j, inner
    for m in range(shape[0]):
        for i in range(a.rows):
            for j in range(b.columns):
                total = 0
                for inner in range(a.columns):
                    total += entry_of(&a, m, i, inner) * entry_of(&b, m, inner, j)
                out[(m * a.rows + i) * b.columns + j] = total
    return product if all_finite(out, cnp.PyArray_SIZE(product)) else None


def each_times(
    const double[:, :] vectors not None, const double[:, :, :] matrices not None,
    const Py_ssize_t[::1] which=None
):
    """Return the rows ``vectors[i] @ matrices[which[i]]``. Without ``which``, take the first."""
    cdef Py_ssize_t n = vectors.shape[0], inner = vectors.shape[1], width = matrices.shape[2]
    cdef Py_ssize_t first = 0, last = n, own = 0, size = sizeof(double), i, j
    require(matrices.shape[1] == inner, "a row for each entry of a vector")
    if which is None:
        require(matrices.shape[0] > 0, "a matrix")
    else:
        require(which.shape[0] == n, "a matrix for each vector")
        for i in range(n):
            require(0 <= which[i] < matrices.shape[0], "matrices in range")
    if not (n and inner and width):
        return np.zeros((n, width))
    require(not (vectors.strides[0] | vectors.strides[1] | matrices.strides[1]) % size, "alignment")
    cdef cnp.ndarray result = new_matrix(n, width)
    cdef double* out = values_of(result)
    cdef bint in_rows = matrices.strides[2] == size
    cdef Buffer rows = new_buffer(0 if in_rows else inner * width)
    cdef simd.Matrix run = simd.Matrix(
        NULL, 0, inner, vectors.strides[0] // size, vectors.strides[1] // size
    )
    with nogil:
        while first < n:
            if which is not None:
                own, last = which[first], first + 1
                while last < n and which[last] == own:
                    last += 1
            for i in range(0 if in_rows else inner):
                for j in range(width):
                    rows.values[i * width + j] = matrices[own, i, j]
            run.values, run.rows = &vectors[first, 0], last - first
            kernels.product(
                &run, &matrices[own, 0, 0] if in_rows else rows.values,
                matrices.strides[1] // size if in_rows else width, width, out + first * width, width
            )
            first = last
    return result
