# The evidence as a function of one scale, t = exp(x), with the noise variance integrated out.
#
# The coefficients along orthogonal directions have variance t σ². With the directions' squared
# singular values, and the response's coordinates z along them, the evidence is proportional to
#
#     prod(1 + t values) ** (-repeats / 2) * S ** (-df / 2)
#     S = residual + sum(z² / (1 + t values))
#
# Ridge has a direction for each singular value, and a g-prior has one, repeated p times.
#
# If the coefficients have variance 1 whatever the noise is, t is *tied* to it as 1 / σ². Then
# t ** (df / 2) * exp(-t S / 2) takes the place of S ** (-df / 2), and x has a flat prior.

cdef double LARGEST_X = 600
cdef double SCAN_STEP = 0.7  # the slope varies on a scale of 1 in x, however sharp the peak

cdef enum:
    MOST_PEAKS = 16


cdef inline double baseline(const Profile* f) noexcept nogil:
    """The constant that `height` leaves out. With many rows, its rounding would hide the rest."""
    return -f.df / 2 * log(f.residual) if f.residual > 0 and not f.tied else 0


cdef inline void measure(
    const Profile* f, Points* points, double start, double step, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """Fill in ``count`` points, at ``start + step * i`` from i = ``first`` on."""
    cdef Py_ssize_t i
    for i in range(POINTS):
        points.x[i] = start + step * (first + i)
    kernels.measure_profile(f, points, count)


cdef double height(const Profile* f, double x) noexcept nogil:
    """The log of the evidence times the hyperprior, less the `baseline`."""
    cdef Points points
    measure(f, &points, x, 0, 0, 1)
    return points.height[0]


cdef double slope(const Profile* f, double x) noexcept nogil:
    """The derivative of `height` in x."""
    cdef double t = exp(x), fitted = 0, squares = f.residual, falling = 0, left, share, part
    cdef Py_ssize_t i
    for i in range(f.count):
        left = 1 / (1 + t * f.values[i])
        share, part = t * f.values[i] * left, f.responses[i] * f.responses[i] * left
        fitted += share
        squares += part
        falling += part * share
    if f.tied:
        return (f.df - t * (squares - falling) - f.repeats * fitted) / 2
    return (
        (f.df * falling / squares - f.repeats * fitted) / 2
        + f.prior.power - f.prior.decay * t / (t + f.prior.scale) + f.prior.barrier / t
    )


cdef double drift(const Profile* f, double x) noexcept nogil:
    """The squared rate, in posterior standard deviations, at which x moves σ² and the means."""
    cdef double t = exp(x), squares = f.residual, falling = 0, moving = 0, left, part
    cdef Py_ssize_t i
    for i in range(f.count):
        left = 1 / (1 + t * f.values[i])
        part = f.responses[i] * f.responses[i] * left
        squares += part
        falling += part * (1 - left)
        moving += part * (1 - left) * left
    if f.tied:
        return 0.5 + t * moving
    return f.df * (falling / squares * falling / squares / 2 + moving / squares)


cdef struct Reach:  # sums over the directions that have a singular value
    double rank, least, most, total, signal


cdef Reach reach_of(const Profile* f) noexcept nogil:
    """``signal`` is the limit of t S where there is no residual."""
    cdef Reach reach = Reach(0, INFINITY, 0, 0, 0)
    cdef Py_ssize_t i
    for i in range(f.count):
        if f.values[i] > 0:
            reach.rank += f.repeats
            reach.least, reach.most = min(reach.least, f.values[i]), max(reach.most, f.values[i])
            reach.total += f.responses[i] * f.responses[i]
            reach.signal += f.responses[i] * f.responses[i] / f.values[i]
    return reach


cdef inline bint is_unbounded(const Profile* f, Reach reach) noexcept nogil:
    """Whether the fit is exact with rows to spare, so that the evidence grows without limit."""
    return f.residual == 0 and (f.df > reach.rank + 1e-9 or (reach.total == 0 and not f.tied))


cdef Py_ssize_t find_peaks(const Profile* f, Reach reach, double* peaks) noexcept nogil:
    """Set every local maximum, from the left, and return how many there are."""
    # Outside these bounds the slope keeps its sign. With no hyperprior to tilt them, both ends
    # are flat, and are followed until they no longer differ from their limits.
    cdef double margin = 3 if f.prior.power or f.tied else 18
    cdef double x = log(f.prior.scale), stop = log(max(f.prior.scale, f.prior.barrier))
    if f.tied:
        x = log(f.df) - log(f.residual + reach.total + reach.most * reach.rank)
        stop = log(f.df) - log(f.residual)
    elif reach.rank:
        x = min(x, -log(reach.most * (f.df + reach.rank)))
        stop = max(stop, -log(reach.least / (f.df + reach.rank)))
        if f.residual > 0:
            stop = max(stop, log(f.df * reach.signal) - log(f.residual))
    x, stop = max(x - margin, -LARGEST_X), min(stop + margin, LARGEST_X)
    cdef double before = slope(f, x), after
    cdef Py_ssize_t found = 0
    while (x < stop or (f.prior.power and before > 0 and x < LARGEST_X)) and found < MOST_PEAKS:
        after = slope(f, x + SCAN_STEP)
        if before > 0 >= after:
            peaks[found] = root_of_slope(f, x, x + SCAN_STEP, before, after)
            found += 1
        x, before = x + SCAN_STEP, after
    return found


cdef double root_of_slope(
    const Profile* f, double a, double b, double at_a, double at_b
) noexcept nogil:
    """The Illinois method, which keeps the root between a and b."""
    cdef double x, at_x
    cdef int _step
    for _step in range(100):
        if at_b == 0 or fabs(b - a) < 1e-12:
            break
        x = b - at_b * (b - a) / (at_b - at_a)
        at_x = slope(f, x)
        if (at_x > 0) == (at_b > 0):
            at_a /= 2
        else:
            a, at_a = b, at_b
        b, at_b = x, at_x
    return b
