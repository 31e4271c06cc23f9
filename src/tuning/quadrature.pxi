# Averaging over the scale of a `Profile`, or choosing it.
#
# The integrand is analytic and dies away at both ends, so the error of the trapezoid rule falls
# exponentially: halving the step squares it. The step is cut until the odd and the even nodes
# agree to AGREEMENT, which leaves the whole rule with about the square of that. It must also be
# so fine that neighbouring nodes' posteriors overlap, or their mixture's cdf would be a staircase.

cdef double AGREEMENT = 3e-5
cdef double NEGLIGIBLE = 25  # nodes this far below the peak, in logs, end the grid
cdef double OVERLAP = 19  # the steps of that staircase are under exp(-OVERLAP)
cdef Py_ssize_t MOST_NODES = 5000
cdef Py_ssize_t LONGEST_WALK = 1_000_000  # only a step that is lost in rounding needs more


cdef struct Grid:  # nodes at start + step * i; one node may be at either infinity
    double start, step, count
    double log_mass  # of the evidence times the hyperprior; less the baseline


cdef Grid choose(const Profile* f, Reach reach) noexcept nogil:
    """The one node where the evidence is greatest."""
    cdef double[MOST_PEAKS] peaks
    cdef double at_zero = (
        -f.df / 2 * (log1p(reach.total / f.residual) if f.residual > 0 else log(reach.total))
    )
    cdef Grid best = Grid(-INFINITY, 0, 1, at_zero)
    cdef double found, rounding
    cdef Py_ssize_t i
    # An interior peak must win by more than rounding, or a flat profile would pick one at random.
    for i in range(find_peaks(f, reach, peaks)):
        found = height(f, peaks[i])
        if found > best.log_mass + 1e-12 * (1 + fabs(found)):
            best.start, best.log_mass = peaks[i], found
    if f.residual == 0 and f.df >= reach.rank - 1e-9:  # the evidence has a limit as t grows
        found = -f.df / 2 * log(reach.signal)
        for i in range(f.count):
            found -= f.repeats / 2 * log(f.values[i]) if f.values[i] > 0 else 0
        rounding = 1e-12 * (1 + fabs(found))
        if found > best.log_mass + (rounding if best.start == -INFINITY else -rounding):
            best.start, best.log_mass = INFINITY, found
    return best


cdef struct Sums:  # over the nodes of a grid, weighted by their heights over the highest
    double[2] mass  # of the even and the odd nodes
    double overlap  # the largest need of any node for close neighbours, which limits the step
    double noise
    double* gains


cdef Grid integrate(const Profile* f, Reach reach, double* gains, double* noise) noexcept nogil:
    """A grid through the highest peak that covers all the mass, and the means over it."""
    cdef double[MOST_PEAKS] peaks, heights
    cdef Py_ssize_t count = find_peaks(f, reach, peaks), top = 0, i
    if count == 0:
        return Grid(NAN, 0, 1, NAN)
    for i in range(count):
        heights[i] = height(f, peaks[i])
        top = i if heights[i] > heights[top] else top
    cdef double mode = peaks[top], left = mode, right = mode
    for i in range(count):
        if heights[i] > heights[top] - NEGLIGIBLE:
            left, right = min(left, peaks[i]), max(right, peaks[i])

    cdef double curvature = (slope(f, mode - 0.01) - slope(f, mode + 0.01)) / 0.02
    cdef double step = min(0.4, 0.5 / sqrt(max(curvature, 1)), 0.9 / sqrt(drift(f, mode)))
    # The variance of a direction that the data never saw grows with t, and needs a longer tail.
    cdef bint tilted = f.residual > 0 and 2 <= reach.rank < f.count and not f.tied
    cdef Sums sums
    cdef double finest, mass
    cdef Py_ssize_t below, above
    sums.gains = gains
    while True:
        sums.mass[0] = sums.mass[1] = sums.overlap = sums.noise = 0
        clear(gains, f.count)
        below = walk(f, mode, -step, 1, left, heights[top], False, &sums)
        above = walk(f, mode, step, 0, right, heights[top], tilted, &sums)
        if max(below, above) == LONGEST_WALK:
            return Grid(NAN, 0, 1, NAN)
        mass, finest = sums.mass[0] + sums.mass[1], M_PI * sqrt(2 / sums.overlap)
        if fabs(sums.mass[0] - sums.mass[1]) > AGREEMENT * mass:
            finest = min(finest, 0.7 * step)
        if not finest < step or below + above > MOST_NODES:
            break
        step = 0.95 * finest
    noise[0] = sums.noise / mass
    for i in range(f.count):
        gains[i] /= mass
    return Grid(mode - below * step, step, below + 1 + above, heights[top] + log(step * mass))


cdef Py_ssize_t walk(
    const Profile* f, double mode, double step, Py_ssize_t node, double last_peak, double top,
    bint tilted, Sums* sums
) noexcept nogil:
    """Add the nodes on one side of the mode to ``sums``, from ``node`` on; return the last."""
    cdef Points points
    measure(f, &points, mode, 0, 0, 1)
    cdef double exp_mode = points.t[0], at_mode = f.residual + points.rest[0]
    cdef double negligible = exp(-NEGLIGIBLE), x, t, rest, drop, weight, growth
    cdef Py_ssize_t at = 0, i
    while True:
        if at == 0:
            measure(f, &points, mode, step, node, POINTS)
        x, t, rest, drop = points.x[at], points.t[at], points.rest[at], points.height[at] - top
        weight = exp(drop)
        sums.mass[node % 2] += weight
        sums.noise += weight * noise_at(f, t, rest)
        for i in range(f.count):
            sums.gains[i] += weight * gain(t, f.values[i])
        if node % 4 == 0 and drop > -OVERLAP:
            sums.overlap = max(sums.overlap, (OVERLAP + drop) * drift(f, x))
        # To the left the noise grows, and far nodes can still carry its moments.
        growth = max((f.residual + rest) / at_mode, 1)
        if f.tied:  # σ² has a mean from 2 degrees of freedom, and a variance from 4
            growth = max(exp_mode / t, 1) if f.df > 2 else 1
            growth = growth if f.df > 4 else sqrt(growth)
        if not fabs(x) <= LARGEST_X or node == LONGEST_WALK or (
            (x - last_peak) * step > 0
            and not weight * growth * growth * (t / exp_mode if tilted else 1) > negligible
        ):
            return node
        node, at = node + 1, (at + 1) % POINTS


cdef inline double noise_at(const Profile* f, double t, double rest) noexcept nogil:
    """σ², or its squared scale, given t and S less the residual."""
    return 1 / t if f.tied else (f.residual + rest) / f.df


cdef struct Node:
    double weight, t
    double noise, signal  # `noise_at`, and t times that


cdef inline Node node_of(
    const Profile* f, const Grid* grid, Py_ssize_t i, Points* points
) noexcept nogil:
    """Nodes must be asked for in turn from the first, since ``points`` holds the next few."""
    cdef Py_ssize_t at = i % POINTS, some = min(<Py_ssize_t>grid.count - i, <Py_ssize_t>POINTS)
    if at == 0:
        measure(f, points, grid.start, grid.step, i, some)
        kernels.exps(points.height, some, grid.log_mass)
    cdef double t = points.t[at], noise = noise_at(f, t, points.rest[at])
    if t == INFINITY:
        return Node(1, t, 0, 1 if f.tied else reach_of(f).signal / f.df)
    return Node(grid.step * points.height[at] if grid.step else 1, t, noise, t * noise)


cdef inline double gain(double t, double value) noexcept nogil:
    """One over the value plus the penalty, in a direction that has a value."""
    return 1 / (value + 1 / t) if value > 0 else 0


cdef double mass_between(const Profile* f, const Grid* grid, double a, double b) noexcept nogil:
    """The posterior probability of a stretch of at most one step, by Gauss-Legendre."""
    cdef double[2] near = [sqrt(5 - 2 * sqrt(10 / 7.0)) / 3, (322 + 13 * sqrt(70)) / 900]
    cdef double[2] far = [sqrt(5 + 2 * sqrt(10 / 7.0)) / 3, (322 - 13 * sqrt(70)) / 900]
    cdef double[5] places = [0, -near[0], near[0], -far[0], far[0]]
    cdef double[5] weights = [128 / 225.0, near[1], near[1], far[1], far[1]]
    cdef double middle = (a + b) / 2, half = (b - a) / 2, total = 0
    cdef Points points
    cdef Py_ssize_t i
    for i in range(POINTS):
        points.x[i] = middle + half * (places[i] if i < 5 else 0)
    kernels.measure_profile(f, &points, 5)
    kernels.exps(points.height, 5, grid.log_mass)
    for i in range(5):
        total += weights[i] * points.height[i]
    return half * total


cdef double mass_below(const Profile* f, const Grid* grid, double x) noexcept nogil:
    cdef double total = 0, edge = grid.start
    if x >= grid.start + grid.step * (grid.count - 1):
        return 1
    while edge < x:
        total += mass_between(f, grid, edge, min(edge + grid.step, x))
        edge += grid.step
    return min(total, 1) if x == x else NAN


cdef double quantile_of(const Profile* f, const Grid* grid, double u) noexcept nogil:
    cdef double edge = grid.start, mass = 0, x, change
    cdef Py_ssize_t _i
    if grid.step == 0 or not 0 < u < 1:
        return grid.start if grid.step == 0 else (u - 0.5) * INFINITY
    for _i in range(<Py_ssize_t>grid.count - 1):
        mass = mass_between(f, grid, edge, edge + grid.step)
        if mass >= u:
            break
        u, edge = u - mass, edge + grid.step
    else:
        return edge
    x = edge + grid.step * u / mass
    for _i in range(30):
        change = (u - mass_between(f, grid, edge, x)) / exp(height(f, x) - grid.log_mass)
        x = min(max(x + change, edge), edge + grid.step)
        if fabs(change) < 1e-7 * grid.step:
            break
    return x


cpdef enum Reading:
    LOG_DENSITY
    CDF
    QUANTILE


@cython.final
@cython.no_gc
cdef class Profiles:
    """The posteriors of x for a stack of models, once `run` has covered them.

    ``values`` is (triangles, r) and ``responses`` (models, r), where the models share the
    triangles evenly. ``table`` has for each model its residual, its df, and the power, decay,
    scale and barrier of its hyperprior. With no power, the evidence is maximised instead.
    If t is ``tied``, it is 1 / σ², which stands for S / df below, and the hyperprior is not read.

    ``gains`` (models, r) and ``noise`` are the posterior means of 1 / (value + 1 / t) and of
    S / df. ``log_mass`` is the log of the integral, or of the maximum. All are NaN, and so is
    ``df``, where that is not positive.
    """

    cdef readonly cnp.ndarray gains, noise, df, log_mass, grids
    cdef readonly cnp.ndarray values, responses, table
    cdef readonly double repeats
    cdef readonly bint tied
    cdef Py_ssize_t count, models, sharing
    cdef const double* value_rows
    cdef const double* response_rows
    cdef const double* table_rows
    cdef Grid* grid_rows

    def __cinit__(self, values, responses, table, double repeats=1, bint tied=False):
        self.values, self.responses = as_matrix(values), as_matrix(responses)
        self.table, self.repeats, self.tied = as_matrix(table), repeats, tied
        self.models, self.count = self.responses.shape[0], self.responses.shape[1]
        self.sharing = max(self.models // max(self.values.shape[0], 1), 1)
        require(
            self.values.shape[0] * self.sharing == self.models == self.table.shape[0]
            and self.values.shape[1] == self.count and self.table.shape[1] == 6,
            "values, responses and a table for each model",
        )
        self.gains, self.grids = new_matrix(self.models, self.count), new_matrix(self.models, 4)
        self.noise, self.log_mass = new_vector(self.models), new_vector(self.models)
        self.df = new_vector(self.models)
        self.value_rows, self.response_rows = values_of(self.values), values_of(self.responses)
        self.table_rows, self.grid_rows = values_of(self.table), <Grid*>values_of(self.grids)
        clear(<double*>self.grid_rows, 4 * self.models)

    def __reduce__(self):
        return _profile_all, (self.values, self.responses, self.table, self.repeats, self.tied)

    cdef inline Profile at(self, Py_ssize_t model) noexcept nogil:
        cdef const double* row = self.table_rows + 6 * model
        return Profile(
            self.value_rows + model // self.sharing * self.count,
            self.response_rows + model * self.count,
            self.count, self.repeats, row[0], row[1], Hyperprior(row[2], row[3], row[4], row[5]),
            self.tied,
        )

    def run(self, Py_ssize_t first, Py_ssize_t last):
        """Integrate or maximise models ``first`` to ``last``."""
        require(0 <= first <= last <= self.models, "models in range")
        cdef double* gains = values_of(self.gains)
        cdef double* noise = values_of(self.noise)
        cdef double* df = values_of(self.df)
        cdef double* log_mass = values_of(self.log_mass)
        cdef Py_ssize_t model
        cdef Profile f
        cdef Reach reach
        cdef Grid* grid
        with nogil:
            for model in range(first, last):
                f, grid = self.at(model), self.grid_rows + model
                reach = reach_of(&f)
                if not (f.df > 0 and f.residual >= 0):
                    grid[0] = Grid(NAN, 0, 1, NAN)
                elif is_unbounded(&f, reach):
                    grid[0] = Grid(INFINITY, 0, 1, INFINITY)
                elif f.tied and f.residual == 0:  # the evidence stays level as σ² goes to zero
                    grid[0] = Grid(NAN, 0, 1, NAN)
                elif f.prior.power or f.tied:
                    grid[0] = integrate(&f, reach, gains + model * self.count, noise + model)
                else:
                    grid[0] = choose(&f, reach)
                log_mass[model] = grid.log_mass + baseline(&f)
                df[model] = f.df if grid.start == grid.start else NAN
                if grid.step == 0:
                    noise[model] = read_node(&f, grid, gains + model * self.count)

    def nodes(self, const Py_ssize_t[::1] models not None):
        """Return the weight, t, noise and signal of some models' nodes: (4, models, nodes).

        Models with fewer nodes repeat their last, with no weight.
        """
        cdef Py_ssize_t most = 1, i, j
        for i in range(models.shape[0]):
            require(0 <= models[i] < self.models, "models in range")
            most = max(most, <Py_ssize_t>self.grid_rows[models[i]].count)
        cdef double[:, :, ::1] out = np.empty((4, models.shape[0], most))
        cdef const Grid* grid
        cdef Profile f
        cdef Points points
        cdef Node node = Node(0, NAN, NAN, NAN)
        with nogil:
            for i in range(models.shape[0]):
                f, grid = self.at(models[i]), self.grid_rows + models[i]
                for j in range(most):
                    node.weight = 0
                    if j < grid.count:
                        node = node_of(&f, grid, j, &points)
                    out[0, i, j], out[1, i, j] = node.weight, node.t
                    out[2, i, j], out[3, i, j] = node.noise, node.signal
        return np.asarray(out)

    def read(
        self, Reading what, const Py_ssize_t[::1] models not None, const double[::1] at not None
    ):
        """Return the log density, the cdf or the quantile of x, for each model at its argument."""
        cdef Py_ssize_t i
        require(models.shape[0] == at.shape[0], "an argument for each model")
        for i in range(models.shape[0]):
            require(0 <= models[i] < self.models, "models in range")
        cdef double[::1] out = np.empty(models.shape[0])
        cdef const Grid* grid
        cdef Profile f
        with nogil:
            for i in range(models.shape[0]):
                f, grid = self.at(models[i]), self.grid_rows + models[i]
                if what == Reading.LOG_DENSITY:
                    out[i] = height(&f, at[i]) - grid.log_mass
                elif what == Reading.CDF:
                    out[i] = mass_below(&f, grid, at[i]) if grid.start == grid.start else NAN
                else:
                    out[i] = quantile_of(&f, grid, at[i])
        return np.asarray(out)


cdef double read_node(const Profile* f, const Grid* grid, double* gains) noexcept nogil:
    """Set each direction's `gain` at a grid's only node, and return the noise there."""
    cdef Points points
    cdef Node node = node_of(f, grid, 0, &points)
    cdef Py_ssize_t i
    for i in range(f.count):
        gains[i] = gain(node.t, f.values[i]) if node.t == node.t else NAN
    return node.noise if node.t == node.t else NAN


def new_table(Py_ssize_t count, tuple columns not None):
    """Return the matrix with these columns, each a number or a vector of 1 or ``count``."""
    cdef Py_ssize_t width = len(columns), i, j
    cdef cnp.ndarray table = new_matrix(count, width), column
    for j in range(width):
        column = as_vector(columns[j], cnp.NPY_FLOAT64)
        require(cnp.PyArray_SIZE(column) in (1, count), "an entry for each row")
        for i in range(count):
            values_of(table)[i * width + j] = values_of(column)[i * (cnp.PyArray_SIZE(column) > 1)]
    return table


def _profile_all(values, responses, table, repeats, tied=False):
    profiles = Profiles(values, responses, table, repeats, tied)
    profiles.run(0, len(responses))
    return profiles
