# Products of thin matrices, or of many small ones. They use no BLAS, so they wake no threads.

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
