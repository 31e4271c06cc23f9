# Responses that lack the same rows can share a triangle. This file finds and parts them.

def hash_gaps(
    const cython.floating[:, :] y not None, uint64_t[::1] keys not None, Py_ssize_t first,
    Py_ssize_t last,
):
    """Add to the keys of some columns a hash of each row in which they have a NaN."""
    require(0 <= first <= last <= y.shape[1] == keys.shape[0], "columns in range")
    cdef Py_ssize_t i, j
    cdef uint64_t key
    cdef uint64_t* out = &keys[0]
    cdef const cython.floating* row
    with nogil:
        if y.strides[1] == sizeof(cython.floating):
            for i in range(y.shape[0]):
                row, key = &y[i, 0], row_key(i)
                if cython.floating is double:
                    if kernels.has_nan(row + first, last - first) == 0:
                        continue
                for j in range(first, last):
                    out[j] += key & -<uint64_t>(row[j] != row[j])
        else:
            for j in range(first, last):
                for i in range(y.shape[0]):
                    if y[i, j] != y[i, j]:
                        out[j] += row_key(i)


cdef inline uint64_t row_key(uint64_t row) noexcept nogil:
    """Scrambled bits, so that the sums of two different sets agree only by a chance of 2⁻⁶⁴."""
    cdef uint64_t key = row + 1
    cdef int _round
    for _round in range(3):
        key *= 0x9E3779B97F4A7C15ULL
        key ^= key >> 32
    return key


def gather_columns(const double[:, ::1] y not None, const Py_ssize_t[::1] columns not None):
    """Return ``y.take(columns, axis=1)``, in a fraction of NumPy's time."""
    cdef Py_ssize_t count = columns.shape[0], i, j
    for j in range(count):
        require(0 <= columns[j] < y.shape[1], "columns in range")
    cdef cnp.ndarray gathered = new_matrix(y.shape[0], count)
    cdef double* out = values_of(gathered)
    cdef const double* row
    cdef const double* following
    with nogil:
        for i in range(y.shape[0]):
            row, following = &y[i, 0], &y[min(i + 1, y.shape[0] - 1), 0]
            for j in range(count):
                simd.prefetch(following + columns[j])
                out[i * count + j] = row[columns[j]]
    return gathered


def copy_models(
    Triangles source not None, const Py_ssize_t[::1] models not None, Triangles out not None,
    const Py_ssize_t[::1] targets not None,
):
    """Give ``models[i]``, which may be one of several responses, the triangle ``targets[i]``."""
    require(source is not out and source.p == out.p and out.k == 1, "equal columns")
    require(models.shape[0] == targets.shape[0], "a target for each model")
    cdef Py_ssize_t size = 1 + out.p, i, row, column, last = -1
    for i in range(models.shape[0]):
        require(0 <= models[i] < source.count * source.k, "models in range")
        require(0 <= targets[i] < out.count, "targets in range")
    cdef Buffer memory = new_buffer(out.step)
    cdef Triangle shared, to, own = triangle_at(memory.values, size, size + 1)
    with nogil:
        reset(&own)
        for i in range(models.shape[0]):
            shared, to = source.at(models[i] // source.k), out.at(targets[i])
            if models[i] // source.k != last:
                last = models[i] // source.k
                for row in range(size + 2):  # the pivots and the origin follow the rows of U
                    copy(own.upper + row * own.ld, shared.upper + row * shared.ld, size)
                copy(own.tally, shared.tally, TALLIES)
            if i + 2 < targets.shape[0]:
                out.prefetch(targets[i + 2])
            assign(&to, &own)
            column = size + models[i] % source.k
            for row in range(size + 2):
                to.upper[row * to.ld + size] = shared.upper[row * shared.ld + column]
