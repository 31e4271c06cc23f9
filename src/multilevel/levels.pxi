# The levels of a multilevel model, at many values of its variances. simd/levels.h has the algebra.

@cython.final
@cython.no_gc
cdef class Levels:
    """The rows [R | T] of each level of the head, and the layout of the other columns' products.

    A *node* is one value of the variances. Nodes are taken `lanes` at a time, and the cross
    products of such a batch are an array (`size`, `lanes`). Row i of their upper triangle starts at
    ``first[i]``. It holds all the columns from ``nested`` on, and before those, in a row under
    ``nested``, just the ones that ``row_columns`` lists for it.

    Parameters
    ----------
    factors : array of shape (levels, q, q)
        R, which is upper triangular.
    starts, columns, values
        T, compressed by level. Each entry has a column and q values, and a level's columns rise.
    row_starts, row_columns
        The lists of the nested rows, compressed. Each starts with the row's own column.
    m : int
        The number of columns, of which the last is y.
    """

    cdef simd.Levels s
    cdef tuple arrays
    cdef Py_ssize_t room
    cdef readonly cnp.ndarray first
    cdef readonly Py_ssize_t size, lanes

    def __cinit__(
        self, const double[:, :, ::1] factors not None, starts, columns,
        const double[:, ::1] values not None, row_starts, row_columns, Py_ssize_t m,
    ):
        cdef Py_ssize_t count = factors.shape[0], q = factors.shape[1], i, widest = 1
        # Copies, since the kernels trust them.
        starts, columns = np.array(starts, np.intp), np.array(columns, np.intp)
        row_starts, row_columns = np.array(row_starts, np.intp), np.array(row_columns, np.intp)
        cdef Py_ssize_t nested = len(row_starts) - 1
        require(0 < q == factors.shape[2] == values.shape[1], "square factors, and q values")
        require(0 <= nested < m < 1e9 and len(starts) == count + 1, "a start for each level")
        require(len(columns) == values.shape[0], "a column for each entry")
        check_lists(starts, columns, m, False)
        check_lists(row_starts, row_columns, nested, True)
        lengths = m - np.maximum(np.arange(m), nested)
        lengths[:nested] += np.diff(row_starts)
        self.first = frozen(np.concatenate([[0], lengths.cumsum()]).astype(np.intp))
        self.arrays = factors, starts, columns, values, row_starts, row_columns
        self.s.count, self.s.q, self.s.m, self.s.nested = count, q, m, nested
        self.s.factors = &factors[0, 0, 0] if count else NULL
        self.s.values = &values[0, 0] if len(columns) else NULL
        self.s.starts, self.s.columns = indices_of(starts), indices_of(columns)
        self.s.row_starts, self.s.row_columns = indices_of(row_starts), indices_of(row_columns)
        self.s.first = indices_of(self.first)
        for i in range(count):
            widest = max(widest, self.s.starts[i + 1] - self.s.starts[i])
        self.size, self.lanes = self.s.first[m], kernels.lanes
        self.room = (3 * q + widest + 2) * q * self.lanes

    def __reduce__(self):
        return Levels, (*map(np.asarray, self.arrays), self.s.m)

    def reduce(
        self, const double[::1] fixed not None, const double[:, :, ::1] roots not None,
        const Py_ssize_t[::1] places not None, const double[:, ::1] added not None,
        Py_ssize_t eliminated,
    ):
        """Return the cross products, (batches, size, lanes), and each node's log determinant.

        They are ``fixed``, plus what the levels add under the node's ``roots`` (q, q), plus its row
        of ``added`` at ``places``. Then the first ``eliminated`` columns are eliminated.
        """
        cdef Py_ssize_t nodes = self.count_nodes(roots), lanes = self.lanes, batch, i, j
        cdef Py_ssize_t batches = (nodes + lanes - 1) // lanes
        require(fixed.shape[0] == self.size and 0 <= eliminated <= self.s.m, "fixed products")
        require(added.shape[0] == nodes and added.shape[1] == places.shape[0], "a row a node")
        for i in range(places.shape[0]):
            require(0 <= places[i] < self.size, "places among the products")
        cdef Buffer sums = new_buffer(batches * self.size * lanes)
        cdef Buffer root = new_buffer(self.room), scratch = new_buffer(self.room)
        logs = np.zeros(batches * lanes)
        cdef double* log_values = values_of(logs)
        cdef double* gram
        with nogil:
            for batch in range(batches):
                gram = sums.values + batch * self.size * lanes
                for i in range(self.size):
                    for j in range(lanes):
                        gram[i * lanes + j] = fixed[i]
                for i in range(places.shape[0]):
                    for j in range(lanes):
                        gram[places[i] * lanes + j] += added[min(batch * lanes + j, nodes - 1), i]
                self.spread_roots(roots, batch, root.values)
                kernels.add_levels(
                    &self.s, root.values, gram, scratch.values, log_values + batch * lanes
                )
                kernels.eliminate_columns(&self.s, gram, eliminated, log_values + batch * lanes)
        cdef cnp.npy_intp[3] shape = [batches, self.size, lanes]
        return view_of(sums.owner, sums.values - values_of(sums.owner), 3, shape), logs[:nodes]

    def unpack(self, const double[:, :, ::1] sums not None, Py_ssize_t count):
        """Return the last ``count`` rows and columns, (batches * lanes, count, count), as upper."""
        self.check_sums(sums, sums.shape[0] * self.lanes)
        require(0 <= count <= self.s.m - self.s.nested, "some of the dense columns")
        result = np.zeros((sums.shape[0] * self.lanes, count, count))
        cdef double[:, :, ::1] out = result
        cdef Py_ssize_t batch, lane, i, j, at
        with nogil:
            for batch in range(sums.shape[0]):
                for i in range(count):
                    at = self.s.first[self.s.m - count + i] - i
                    for lane in range(self.lanes):
                        for j in range(i, count):
                            out[batch * self.lanes + lane, i, j] = sums[batch, at + j, lane]
        return result

    def pack(self, const double[:, :, :] dense not None, double[:, :, ::1] sums not None):
        """Put each node's matrix of the dense columns in the place of their cross products."""
        cdef Py_ssize_t count = self.s.m - self.s.nested, batch, lane, node, i, j, at
        self.check_sums(sums, dense.shape[0])
        require(dense.shape[1] == dense.shape[2] == count, "a matrix of the dense columns")
        with nogil:
            for batch in range(sums.shape[0]):
                for i in range(count):
                    at = self.s.first[self.s.nested + i] - i
                    for lane in range(self.lanes):
                        node = min(batch * self.lanes + lane, dense.shape[0] - 1)
                        for j in range(i, count):
                            sums[batch, at + j, lane] = dense[node, i, j]

    def read(
        self, const double[:, :, ::1] roots not None, const double[:, :, ::1] sums not None,
        const Py_ssize_t[::1] levels not None, const double[:, ::1] z not None,
        const Py_ssize_t[:, ::1] columns not None, const double[:, ::1] values not None,
        bint joint,
    ):
        """Return the means of some functions, and their variances over σ²: (2, functions, nodes).

        Function i multiplies the effects of ``levels[i]`` by ``z[i]``, unless that level is
        negative, and the coefficients ``columns[i]`` by ``values[i]``. ``sums`` is as
        `read_function` needs it. With ``joint``, return instead how each depends on its level's own
        parts, (functions, q, nodes), and on the columns, compressed: starts, columns and values.
        """
        cdef Py_ssize_t nodes = self.count_nodes(roots), count = levels.shape[0], q = self.s.q
        cdef Py_ssize_t m = self.s.m, lanes = self.lanes, given = columns.shape[1], batch, i, j, k
        self.check_sums(sums, nodes)
        require(z.shape[0] == columns.shape[0] == values.shape[0] == count, "a row a function")
        require(z.shape[1] == q and values.shape[1] == given > 0, "a value for each column")
        for i in range(count):
            require(levels[i] < self.s.count, "levels of the head")
            for j in range(given):
                require(0 <= columns[i, j] < m, "columns of the model")
        cdef Buffer root = new_buffer(self.room), scratch = new_buffer(self.room)
        cdef Buffer memory = new_buffer((m + q + 2) * lanes)
        lists = np.full(2 * m, -1, np.intp)
        cdef simd.Function f
        f.count, f.level = 0, -1
        f.slots, f.columns = indices_of(lists), indices_of(lists) + m
        f.values, f.own = memory.values, memory.values + m * lanes
        f.moments = memory.values + (m + q) * lanes
        cdef double[:, :, ::1] first = np.empty([count, q, nodes] if joint else [2, count, nodes])
        cdef Py_ssize_t[::1] starts = np.zeros(count + 1, np.intp), reached = starts
        cdef double[:, ::1] amounts = None
        cdef Py_ssize_t node, used
        # A joint read starts with a pass that only counts the columns that each function reaches.
        for batch in range(-joint, sums.shape[0]):
            node = max(batch, 0) * lanes
            used, f.level = min(lanes, nodes - node), -1
            with nogil:
                self.spread_roots(roots, node // lanes, root.values)
                for i in range(count):
                    kernels.read_function(
                        &self.s, root.values, &sums[node // lanes, 0, 0], levels[i], &z[i, 0],
                        &columns[i, 0], &values[i, 0], given, &f, scratch.values,
                    )
                    if not joint:
                        copy(&first[0, i, node], f.moments, used)
                        copy(&first[1, i, node], f.moments + lanes, used)
                    elif batch < 0:
                        starts[i + 1] = starts[i] + f.count
                    else:
                        for k in range(q):
                            copy(&first[i, k, node], f.own + k * lanes, used)
                        for k in range(min(f.count, starts[i + 1] - starts[i])):
                            reached[starts[i] + k] = f.columns[k]
                            copy(&amounts[starts[i] + k, node], f.values + k * lanes, used)
            if batch < 0:
                reached = np.zeros(starts[count], np.intp)
                amounts = np.zeros((starts[count], nodes))
        if joint:
            return tuple(map(np.asarray, [first, starts, reached, amounts]))
        return np.asarray(first)

    def slopes(self, const double[:, :, ::1] roots not None, const double[:, :, ::1] sums not None):
        """Return what `slope_of_levels` gives for each node, (nodes, q, q)."""
        cdef Py_ssize_t nodes = self.count_nodes(roots), area = self.s.q * self.s.q, batch, i, j
        self.check_sums(sums, nodes)
        require(self.s.nested == 0, "no nested columns")
        cdef Buffer root = new_buffer(self.room), scratch = new_buffer(self.room)
        cdef Buffer slope = new_buffer(self.room)
        result = np.empty((nodes, self.s.q, self.s.q))
        cdef double* out = values_of(result)
        with nogil:
            for batch in range(sums.shape[0]):
                self.spread_roots(roots, batch, root.values)
                kernels.slope_of_levels(
                    &self.s, root.values, &sums[batch, 0, 0], scratch.values, slope.values
                )
                for j in range(min(self.lanes, nodes - batch * self.lanes)):
                    for i in range(area):
                        out[(batch * self.lanes + j) * area + i] = slope.values[i * self.lanes + j]
        return result

    cdef Py_ssize_t count_nodes(self, const double[:, :, ::1] roots) except -1:
        require(roots.shape[0] > 0 and roots.shape[1] == roots.shape[2] == self.s.q, "roots (q, q)")
        return roots.shape[0]

    cdef int check_sums(self, const double[:, :, ::1] sums, Py_ssize_t nodes) except -1:
        require(
            sums.shape[0] == (nodes + self.lanes - 1) // self.lanes > 0
            and sums.shape[1] == self.size and sums.shape[2] == self.lanes,
            "cross products for each batch of nodes",
        )
        return require(<size_t>&sums[0, 0, 0] % (8 * self.lanes) == 0, "the array from reduce")

    cdef inline void spread_roots(
        self, const double[:, :, ::1] roots, Py_ssize_t batch, double* out
    ) noexcept nogil:
        """Lay out one batch's roots in lanes. The last node fills any lanes that are left."""
        cdef Py_ssize_t i, lane
        cdef const double* root
        for lane in range(self.lanes):
            root = &roots[min(batch * self.lanes + lane, roots.shape[0] - 1), 0, 0]
            for i in range(self.s.q * self.s.q):
                out[i * self.lanes + lane] = root[i]


cdef inline Py_ssize_t* indices_of(cnp.ndarray array) noexcept:
    return <Py_ssize_t*>cnp.PyArray_DATA(array)


cdef int check_lists(
    const Py_ssize_t[::1] starts, const Py_ssize_t[::1] columns, Py_ssize_t width, bint own_first
) except -1:
    """Check compressed lists of rising columns. With ``own_first``, list i must start with i."""
    cdef Py_ssize_t i, k, last
    require(starts.shape[0] > 0 and starts[0] == 0, "lists that start at 0")
    for i in range(starts.shape[0] - 1):
        require(starts[i] + own_first <= starts[i + 1] <= columns.shape[0], "rising starts")
        require(not own_first or columns[starts[i]] == i, "each row's own column first")
        last = -1
        for k in range(starts[i], starts[i + 1]):
            require(last < columns[k] < width, "rising columns")
            last = columns[k]
    return 0
