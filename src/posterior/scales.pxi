# The scale of a predictive, sqrt((spread + noise) * variance). `variance` is the noise variance.
# In units of it, `spread` is the variance of the mean, and `noise` is what a new row adds. In NumPy
# this would take most of the time of one prediction, and a good share of that of a million.

cdef extern from "math.h" nogil:
    bint islessequal(double a, double b)  # which, unlike <=, flags no error at a NaN

cdef Py_ssize_t MANY_ROOTS = 1 << 18


def noise_mean(variance, df):
    """Return the mean of a scaled inverse chi-squared; it is infinite for ``df <= 2``."""
    if isinstance(df, float) and isinstance(variance, float):
        mean = mean_of_noise(variance, df)
        if isfinite(mean):  # or else NumPy has an overflow to report
            return scalar(mean)
    return _noise_means(variance, df)


cdef inline double mean_of_noise(double variance, double df) noexcept nogil:
    if variance == 0:
        return 0
    return variance * INFINITY if islessequal(df, 2) else variance * (df / (df - 2))


@cython.ufunc
cdef double _noise_means(double variance, double df) noexcept nogil:
    return mean_of_noise(variance, df)


def scaled_root(spread, noise, variance, run_ranges):
    """Return ``sqrt(spread + noise) * sqrt(variance)`` in one pass; 0 times infinity is 0.

    The product of the squares could overflow where the answer does not. ``run_ranges`` shares a
    long pass between threads.
    """
    if not (isinstance(noise, float) and isinstance(variance, float) and isfinite(variance)):
        scales = np.sqrt(variance)
        if isinstance(noise, float) and np.size(spread) > 2000 and not np.isinf(scales).any():
            return scaled_root(spread, noise, 1.0, run_ranges) * scales
        return _root_times(spread, noise, scales)
    cdef double scale = sqrt(variance)
    if isinstance(spread, float):
        return scalar(sqrt(<double>spread + <double>noise) * scale)
    if not (is_float64(spread) and cnp.PyArray_IS_C_CONTIGUOUS(spread)):
        return _root_times(spread, noise, scale)
    cdef Py_ssize_t count = cnp.PyArray_SIZE(spread)
    roots = cnp.PyArray_EMPTY(
        cnp.PyArray_NDIM(spread), cnp.PyArray_DIMS(spread), cnp.NPY_FLOAT64, 0
    )
    if count < MANY_ROOTS:
        kernels.scaled_roots(values_of(spread), count, noise, scale, values_of(roots))
    else:
        fill = partial(_fill_roots, spread.ravel(), noise, scale, roots.ravel())
        run_ranges(fill, count, 40, None)
    return roots


def own_deviations(spread, noise, variance, df, run_ranges):
    """Return the standard deviations of many elements that each have a noise variance, in one pass.

    ``df`` is None for a Normal. The result is None unless the arrays and their values are plain.
    """
    arrays = (spread, variance) if df is None else (spread, variance, df)
    cdef bint shares_noise = isinstance(noise, float)
    for array in arrays if shares_noise else (*arrays, noise):
        if not (
            is_float64(array) and cnp.PyArray_IS_C_CONTIGUOUS(array) and array.shape == spread.shape
        ):
            return None
    if spread.size < 2:
        return None
    out = np.empty(spread.shape)

    def fill(Py_ssize_t first, Py_ssize_t last):
        require(0 <= first <= last <= cnp.PyArray_SIZE(out), "values in range")
        cdef const double* spreads = values_of(spread) + first
        cdef const double* variances = values_of(variance) + first
        cdef const double* dfs = NULL if df is None else values_of(df) + first
        cdef double* deviations = values_of(out) + first
        cdef const double* noises = NULL if shares_noise else values_of(noise) + first
        cdef double shared = noise if shares_noise else 0
        cdef bint plain
        with nogil:
            plain = kernels.t_deviations(
                spreads, shared, noises, variances, dfs, last - first, deviations
            )
        return plain

    return out if all(run_ranges(fill, out.size, 100, None)) else None


def _fill_roots(
    const double[::1] spread not None, double noise, double scale, double[::1] out not None,
    Py_ssize_t first, Py_ssize_t last,
):
    require(0 <= first < last <= min(len(spread), len(out)), "values in range")
    with nogil:
        kernels.scaled_roots(&spread[first], last - first, noise, scale, &out[first])


@cython.ufunc
cdef double _root_times(double spread, double noise, double scale) noexcept nogil:
    cdef double root = sqrt(spread + noise)
    return 0 if root == 0 or (scale == 0 and root == INFINITY) else root * scale
