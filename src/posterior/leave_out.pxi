# A row's predictive from all the others, in closed form.
#
# A row of weight w, residual r and leverage h = w xᵀBₙx has the residual r / (1 - h) once it is
# left out. That divides its spread xᵀBₙx by 1 - h, and takes w r² / (1 - h) from sₙ. Here σ²Bₙ is
# the coefficients' posterior covariance given σ², and sₙ is the posterior's residual squares.

# The digits are lost if a subtraction leaves less than this share of its terms.
cdef double LEAST_SHARE_LEFT = 1e-4


@cython.ufunc
cdef (double, double, double, double, double, double, signed char) leave_row_out(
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
