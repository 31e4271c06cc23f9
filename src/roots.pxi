# Quantiles from a cdf and its density: Newton's method, with a bisection wherever its step is slow
# or leaves the bracket.

cdef int MOST_ROOT_STEPS = 200


cdef struct RootSearch:
    double u, lower, upper, v, last_step
    Py_ssize_t index


cdef inline bint advance_root(RootSearch* search, double below, double density) noexcept nogil:
    """Take a step, given the cdf and the density at ``v``; return whether another is needed."""
    if below < search.u:
        search.lower = search.v
    else:
        search.upper = search.v
    cdef double step = (search.u - below) / density
    # The step squares a relative error this small, so it need not be checked.
    cdef bint close = fabs(search.u - below) <= 1e-6 * min(search.u, 1 - search.u)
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

    ``evaluate(v, which)`` gives the cdfs and densities of the distributions ``which`` at ``v``.
    """
    cdef Py_ssize_t n = u.shape[0], active = 0, going, i
    require(lower.shape[0] == upper.shape[0] == start.shape[0] == n, "a bracket for each value")
    cdef cnp.ndarray memory = new_vector(n * sizeof(RootSearch), cnp.NPY_UINT8), v, which
    cdef RootSearch* searches = <RootSearch*>cnp.PyArray_DATA(memory)
    cdef cnp.ndarray roots = new_vector(n)
    cdef double* root = values_of(roots)
    cdef const double[:] below, density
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
        below, density = evaluate(v, which if active < n else slice(None))[:2]
        require(
            below is not None and density is not None
            and below.shape[0] == density.shape[0] == active,
            "a cdf and a density for each value",
        )
        going = 0
        for i in range(active):
            searches[going] = searches[i]
            unfinished = advance_root(searches + going, below[i], density[i])
            root[searches[going].index] = searches[going].v
            going += unfinished
        active = going
    return roots
