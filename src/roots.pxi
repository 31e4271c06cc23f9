# Quantiles from a cdf and its density: Newton's method, with a bisection wherever its step is slow
# or leaves the bracket. Given more of the cdf's Taylor series, a step goes to the root of that.

cdef int MOST_ROOT_STEPS = 200


cdef struct RootSearch:
    double u, lower, upper, v, last_step
    Py_ssize_t index


cdef inline bint refine_step(
    double u, const double* series, Py_ssize_t order, double* step
) noexcept nogil:
    """Move Newton's step to the root of a Taylor series; return whether that is the cdf's root.

    The series is followed by its reach, a distance within which its terms fall steadily.
    """
    cdef double root = step[0], reach = series[order + 1], value, slope, change = 0
    cdef Py_ssize_t _round, k
    for _round in range(3):
        value, slope = series[order], 0
        for k in range(order - 1, -1, -1):
            slope = slope * root + value
            value = value * root + series[k]
        change = (u - value) / slope
        root += change
    # Past a reach of 1e30 the higher terms may have underflowed.
    if not (fabs(root - step[0]) < fabs(step[0]) / 2 and reach < 1e30):
        return False
    step[0] = root
    # The last two terms bound the error, since one alone may be small by chance.
    cdef double error = fabs(series[order]) + fabs(series[order - 1]) / reach
    for k in range(order):
        error *= fabs(root)
    return 8 * fabs(root) < reach and error + fabs(change * slope) < 1e-12 * min(u, 1 - u)


cdef inline bint advance_root(
    RootSearch* search, double below, double density, const double* series=NULL, Py_ssize_t order=1
) noexcept nogil:
    """Take a step, given the cdf and the density at ``v``; return whether another is needed."""
    if below < search.u:
        search.lower = search.v
    else:
        search.upper = search.v
    cdef double step = (search.u - below) / density
    # The step squares a relative error this small, so it need not be checked.
    cdef bint close = fabs(search.u - below) <= 1e-6 * min(search.u, 1 - search.u)
    if order > 1:
        close |= refine_step(search.u, series, order, &step)
    cdef bint useful = (
        search.lower <= search.v + step <= search.upper
        and (close or 2 * fabs(step) < search.last_step)
    )
    if not useful:
        step = (search.lower + search.upper) / 2 - search.v
    search.v += step
    search.last_step = fabs(step)
    return not (close and useful) and search.lower < search.v < search.upper


def invert(
    evaluate, const double[:] u not None, const double[:] lower not None,
    const double[:] upper not None, const double[:] start not None
):
    """Return where each of n cdfs reaches its ``u``, between ``lower`` and ``upper``.

    ``evaluate(v, which)`` gives the cdfs and densities of the distributions ``which`` at ``v``,
    as rows. Any more rows continue the cdfs' Taylor series, and the last is the reach of that.
    """
    cdef Py_ssize_t n = u.shape[0], active = 0, going, i
    require(lower.shape[0] == upper.shape[0] == start.shape[0] == n, "a bracket for each value")
    cdef cnp.ndarray memory = new_vector(n * sizeof(RootSearch), cnp.NPY_UINT8), v, which
    cdef RootSearch* searches = <RootSearch*>cnp.PyArray_DATA(memory)
    cdef cnp.ndarray roots = new_vector(n)
    cdef double* root = values_of(roots)
    cdef const double[:, ::1] series
    cdef int _step, unfinished
    for i in range(n):
        root[i] = lower[i]
        if lower[i] < upper[i]:
            root[i] = min(max(start[i], lower[i]), upper[i])
            searches[active] = RootSearch(u[i], lower[i], upper[i], root[i], upper[i] - lower[i], i)
            active += 1
    for _step in range(MOST_ROOT_STEPS):
        if not active:
            break
        v, which = new_vector(active), new_vector(active, cnp.NPY_INTP)
        for i in range(active):
            values_of(v)[i] = searches[i].v
            (<Py_ssize_t*>cnp.PyArray_DATA(which))[i] = searches[i].index
        found = evaluate(v, which if active < n else slice(None))
        series = np.ascontiguousarray(np.transpose(found))
        require(series.shape[0] == active and series.shape[1] > 1, "a cdf and a density for each")
        going = 0
        for i in range(active):
            searches[going] = searches[i]
            unfinished = advance_root(
                searches + going, series[i, 0], series[i, 1], &series[i, 0], series.shape[1] - 2
            )
            root[searches[going].index] = searches[going].v
            going += unfinished
        active = going
    return roots
