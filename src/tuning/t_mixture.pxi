# Passes over the components of mixtures of Student-t distributions, one mixture in each row.
# The rows of scales may be one row repeated in place, as `np.broadcast_to` gives.

def t_knots():
    """Return where `t_mixture` needs the Taylor series of the tail, and its number of terms."""
    return np.arange(simd.T_REACH * simd.T_STEPS + 1) / <double>simd.T_STEPS, simd.T_TERMS


cdef int check_mixtures(
    Py_ssize_t n, const double[:, ::1] weights, const double[:, ::1] means,
    const double[:, :] scales
) except -1:
    return require(
        means.shape[0] == scales.shape[0] == n and weights.shape[0] in (1, n)
        and weights.shape[1] == scales.shape[1] == means.shape[1] > 0
        and (scales.strides[1] == sizeof(double) or scales.shape[1] == 1 or n == 0),
        "components for each value",
    )


cdef inline simd.Mixture mixture_at(
    Py_ssize_t i, const double[:, ::1] weights, const double[:, ::1] means,
    const double[:, :] scales
) noexcept nogil:
    """Leave out the weightless components that pad a mixture to the length of the others."""
    cdef const double* own = &weights[min(i, weights.shape[0] - 1), 0]
    cdef Py_ssize_t count = means.shape[1]
    while count > 1 and own[count - 1] == 0:
        count -= 1
    return simd.Mixture(own, &means[i, 0], &scales[i, 0], count)


def t_mixture(
    const double[:] at not None, const double[:, ::1] weights not None,
    const double[:, ::1] means not None, const double[:, :] scales not None,
    const double[:] df not None, const double[:, ::1] table, bint with_series
):
    """Return each mixture's cdf and density at its value, and sum(weights / scales): (3, n).

    ``with_series``, return instead the cdf's Taylor series and its reach, which `invert` takes.
    A ``table`` has a row for each of `t_knots`. One row of ``weights`` may serve for all.
    """
    cdef Py_ssize_t n = at.shape[0], width = simd.T_ORDER + 2 if with_series else 3, i
    check_mixtures(n, weights, means, scales)
    require(df.shape[0] == n, "df for each value")
    cdef simd.Student student
    student.table, student.prepared_df = NULL, NAN
    if table is not None:
        require(
            table.shape[0] == simd.T_REACH * simd.T_STEPS + 1 and table.shape[1] == simd.T_TERMS,
            "a series at each knot",
        )
        student.table = &table[0, 0]
    cdef cnp.ndarray sums = new_matrix(n, width)
    cdef double* out = values_of(sums)
    cdef simd.Mixture mixture
    with nogil:
        for i in range(n):
            mixture = mixture_at(i, weights, means, scales)
            student.df = df[i] if df[i] > 0 else NAN
            kernels.t_sums(&mixture, &student, at[i], with_series, out + width * i)
    return sums.T


def bracket_quantiles(
    const double[:] standard not None, const double[:, ::1] weights not None,
    const double[:, ::1] means not None, const double[:, :] scales not None
):
    """Return the least and the greatest of each mixture's components' quantiles, and a guess.

    ``standard`` holds those of the standard distribution. A fourth row counts the point masses.
    """
    cdef Py_ssize_t n = standard.shape[0], i
    check_mixtures(n, weights, means, scales)
    cdef cnp.ndarray brackets = new_matrix(n, 4)
    cdef double* out = values_of(brackets)
    cdef simd.Mixture mixture
    with nogil:
        for i in range(n):
            mixture = mixture_at(i, weights, means, scales)
            kernels.t_bracket(&mixture, standard[i], out + 4 * i)
    return brackets.T
