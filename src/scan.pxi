# Many candidate columns, each regressed on in turn beside the same covariates. See simd/scan.h.

def scan_candidates(
    cnp.ndarray candidates not None, const double[:, ::1] basis not None,
    const double[::1] weights not None, Py_ssize_t q, Py_ssize_t k, Py_ssize_t anchor,
    double total_weight, bint drop_missing
):
    """Return a row for each column of ``candidates``, which simd/kernels.h describes."""
    cdef Rows rows = Rows((candidates,))
    cdef Py_ssize_t n = rows.n, ld = basis.shape[1]
    require(0 < q <= ld and 0 < k <= ld and ld == padded(q + k), "a padded basis")
    require(basis.shape[0] == n and weights.shape[0] == padded(n), "a row and a weight for each")
    require(0 <= anchor < n, "an anchor among the rows")
    cdef simd.Scan scan = simd.Scan(
        &basis[0, 0], &weights[0], total_weight, n, q, k, ld, anchor, drop_missing
    )
    cdef Buffer scratch = new_buffer(kernels.scan_scratch(&scan))
    cdef cnp.ndarray records = new_matrix(rows.width, simd.SCAN_SLOPES + 2 * k)
    cdef double* out = values_of(records)
    with nogil:
        kernels.scan(&scan, rows.spans, scratch.values, out)
    return records
