# A row's predictive from all the others, in closed form.
#
# A row of weight w, residual r and leverage h = w xᵀBₙx has the residual r / (1 - h) once it is
# left out. That divides its spread xᵀBₙx by 1 - h, and takes w r² / (1 - h) from sₙ. Here σ²Bₙ is
# the coefficients' posterior covariance given σ², and sₙ is the posterior's residual squares.

# The digits are lost if a subtraction leaves less than this share of its terms.
cdef double LEAST_SHARE_LEFT = 1e-4


cdef inline (double, double, double, double, double, double, signed char) left_out(
    double y, double weight, double count, double fitted, double spread, double variance, double df,
    double is_exact
) noexcept nogil:
    """Return the mean, spread, noise, variance, df and leverage, and whether digits were lost.

    ``df`` is NaN where the noise is known. A row whose count is over 1 loses only 1 of it.
    """
    cdef double lost = (1 if count > 1 else count) * (weight > 0), residual = y - fitted
    cdef double leverage = lost * weight * spread if residual == residual else NAN
    if leverage != leverage or df - lost <= 1e-9:
        return NAN, NAN, NAN, NAN, NAN, leverage, False
    cdef double growth = 1 / (1 - leverage), noise = 1 / weight, whole = variance * df, squares
    cdef double mean = fitted - leverage * residual * growth
    cdef bint cancels = 1 - leverage < LEAST_SHARE_LEFT
    if df == df:
        squares = 0 if is_exact else whole - lost * weight * residual * residual * growth
        cancels |= not is_exact and squares < LEAST_SHARE_LEFT * growth * whole
        variance = squares / (df - lost)
    cdef double least = LEAST_SHARE_LEFT * sqrt(LEAST_SHARE_LEFT) * fabs(fitted)
    cancels |= fabs(mean) < least and fabs(mean) + sqrt(variance) * sqrt(noise) < least
    return mean, spread * growth, noise, variance, df - lost, leverage, cancels


@cython.ufunc
cdef (double, double, double, double, double, double, signed char) leave_row_out(
    double y, double weight, double count, double fitted, double spread, double variance, double df,
    double is_exact
) noexcept nogil:
    """`left_out` for arrays."""
    return left_out(y, weight, count, fitted, spread, variance, df, is_exact)


def leave_out_plain(Conditioned posterior not None, X, y, normal, student_t):
    """Return the predictives of the rows that were fitted, if they are a few in plain arrays.

    Other rows give None, as does an exact fit, or a row that has no result or loses its digits.
    """
    cdef Triangles given = reduce_plain(X, y)
    if given is None or not given.is_identical(posterior.data):
        return None
    cdef Triangle t = posterior.triangles.at(0)
    if not posterior.variances[0] > 0 or fits_exactly(&t, 0):
        return None
    cdef cnp.ndarray responses = as_vector(y, cnp.NPY_FLOAT64)
    cdef cnp.npy_intp n = responses.shape[0], i
    cdef Projection projection = Projection(posterior, Rows((X,)))
    projection.run(0, n)
    if not projection.finite:
        return None
    cdef bint is_known = posterior.prior.noise_var > 0
    cdef cnp.ndarray results = new_vector(5 * n)
    cdef double* out = values_of(results)
    cdef double _leverage
    cdef signed char cancels
    for i in range(n):
        out[i], out[n + i], out[2 * n + i], out[3 * n + i], out[4 * n + i], _leverage, cancels = (
            left_out(
                values_of(responses)[i], 1, 1, projection.means[i], projection.variances[i],
                posterior.variances[0], NAN if is_known else posterior.dfs[0], False,
            )
        )
        if cancels or isnan(out[i]):
            return None
    fields = [view_of(results, i * n, 1, &n) for i in range(5 - is_known)]
    return (normal if is_known else student_t)(*fields)
