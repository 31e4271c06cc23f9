# The calls of a bank of streams.

cdef enum:
    ROUTED_ROWS = 8


cdef struct Routes:  # rows that each go through one stream, and where their forecasts go
    const double* rows
    const Py_ssize_t* streams
    Py_ssize_t count
    bint drawing
    double* table
    double* squares


cdef class BankCore(Unlearners):
    """The calls of `blm.StreamBank` that take one row. Anything else goes on to that class."""

    def update(self, i, x, y=None, weight=None, count=None, *, time=None, missing="raise"):
        """Let stream ``i`` learn a row, or give arrays of events. Only that stream ages.

        Parameters
        ----------
        i : int or array-like of shape (m,)
        x, y, weight, count, time, missing
            As in `Stream.update`.
        """
        cdef double index = -1
        if type(i) is int or type(i) in NUMPY_INTEGERS:
            take_number(i, &index)
        if not self.learn_one(<Py_ssize_t>min(index, 1e18), x, y, weight, count, time, missing):
            self._update_rows(i, x, y, weight, count, time, missing)

    def remove(self, i, x, y=None, weight=None, count=None):
        """Let stream ``i`` unlearn a row, as `Stream.remove` does, or give arrays of events."""
        cdef double index = -1
        if type(i) is int or type(i) in NUMPY_INTEGERS:
            take_number(i, &index)
        if not self.unlearn_one(<Py_ssize_t>min(index, 1e18), x, y, weight, count):
            self._remove_rows(i, x, y, weight, count)

    def predict(self, x, bint noise=True):
        """Return each stream's distribution of the response: shape (k,), or (m, k) for m rows.

        It raises if a stream's rows do not determine its prediction.
        """
        cdef int axes
        cdef cnp.ndarray table = self.forecast(x, &axes, noise, NULL)
        if table is None or axes != 1:
            return self._predict_rows(x, noise)
        if self.prior.noise_var > 0:
            return self.normal(table[0], table[1], <double>noise, self.prior.noise_var)
        return self.student_t(table[0], table[1], <double>noise, table[2], table[3])

    def thompson(self, x, rng=None, active=None, *, i=None, time=None):
        """Return a draw of each stream's mean response: shape (k,), or (m, k) for m rows.

        Parameters
        ----------
        x : array-like of shape (p,) or (m, p), or mapping from column name to value
            Each row is a decision of its own, and gets independent draws.
        rng : Generator or seed, optional
        active : array-like, optional
            The streams on offer, as a boolean mask or as indices. The others get ``-inf``.
        i : int or array-like of shape (m,), optional
            The one stream to draw from for each row. The result then has shape (m,).
        time : date or number, optional
            As in `predict`.

        Raises
        ------
        ImproperPosteriorError
            If an active stream's rows do not determine its mean at ``x``, or show no noise at all.
        ValueError
            If no stream is active.
        """
        if i is not None:
            return self._thompson_each(x, generator_for(rng), active, i, time)
        if time is not None:
            aged, x = self._at_time(x, time)
            return aged.thompson(x, rng, active)
        cdef cnp.ndarray mask = None if active is None else self._mask(active), table = None
        cdef const unsigned char* on = NULL
        cdef int axes
        rng = generator_for(rng)
        if mask is not None:
            on = <unsigned char*>cnp.PyArray_DATA(mask)
        table = self.forecast(x, &axes, False, on, -1 if mask is None else len(mask), True)
        if table is None:
            return self._thompson_rows(x, rng, mask)

        cdef Py_ssize_t k = table.shape[1], j
        cdef cnp.ndarray result = new_vector(k)
        cdef double* draws = values_of(result)
        cdef double* mean = values_of(table)
        cdef double* spread = mean + k
        cdef double* variance = spread + k
        cdef double* df = variance + k
        cdef bint known = self.prior.noise_var > 0, overflows = False
        source = rng.bit_generator
        cdef bitgen_t* bits = bits_of(source)
        with source.lock:
            for j in range(k):
                draws[j] = -INFINITY
                if on == NULL or on[j]:
                    draws[j] = mean[j] + sqrt(spread[j]) * sqrt(variance[j]) * (
                        random_standard_normal(bits) if known else random_standard_t(bits, df[j])
                    )
                    overflows |= not isfinite(draws[j])
        if overflows:
            self._refuse_draw()
        return result if axes == 1 else result[None]

    cdef cnp.ndarray forecast(
        self, x, int* axes, bint noise, const unsigned char* active, Py_ssize_t marked=-1,
        bint drawing=False
    ):
        """The rows [mean, spread, variance, df] for one row; None if Python must take over.

        ``axes`` becomes what `take_row` returns.
        """
        cdef Py_ssize_t k = self._count, offered = 0, i
        cdef cnp.ndarray table = new_matrix(4, k)
        cdef double* out = values_of(table)
        cdef Triangle* post
        self.wait()
        axes[0] = self.take_row(x)
        if not axes[0] or k != self._count or marked not in (-1, k) or self.prior is None:
            return None
        for i in range(k):
            if active == NULL or active[i]:
                post, offered = &self.learners[i].post, offered + 1
                if not self.can_forecast(self.learners + i, drawing):
                    return None
                out[2 * k + i], out[3 * k + i] = self.prior.variance(post, 0), self.prior.df(post)
        return table if offered and self.fill_moments(noise, active, out, out + k) else None

    cdef inline bint can_forecast(self, Learner* learner, bint drawing) noexcept nogil:
        """Refresh a stream; false if it is improper, or too certain to be drawn from."""
        return self.refresh(learner) and not (
            drawing and self.prior.noise_var == self.prior.s == 0 and fits_exactly(&learner.post, 0)
        )

    cdef bint fill_moments(
        self, bint noise, const unsigned char* active, double* means, double* spreads
    ) noexcept:
        """Set each active stream's moments at the row in hand; false if one may be out of range."""
        cdef const Triangle* posts[ABREAST]
        cdef Py_ssize_t[ABREAST] streams
        cdef double[ABREAST] variances
        cdef Py_ssize_t ld = self.data.ld(), waiting = 0, i, j
        cdef double* solved = self.scratch + ld
        new_row(&self.learners.post, self.x, self.scratch)
        for i in range(self._count):
            if active == NULL or active[i]:
                posts[waiting], streams[waiting] = &self.learners[i].post, i
                waiting += 1
            if waiting == ABREAST or i == self._count - 1:
                kernels.forecast(posts, waiting, self.scratch, 0, solved, variances)
                for j in range(waiting):
                    means[streams[j]] = 0 - solved[j * ld + self.p + 1]
                    if self.steps_ahead(self.learners + streams[j]):
                        variances[j] += self.walk.widening(self.x)
                    spreads[streams[j]] = variances[j]
                    if not isfinite(means[streams[j]] + variances[j]):
                        return False
                    if not noise and is_faint(Moments(means[streams[j]], variances[j])):
                        return False
                waiting = 0
        return True

    def _forecast_each(self, X, indices, bint drawing):
        """Forecast each row of a plain matrix by its own stream; None if Python must take over.

        Returns the rows [mean, spread, variance, df], and the signed squares of roots, (m, 1 + p),
        whose products are the covariances of one stream's rows in units of σ². There are none if
        the rows are drawn apart, or if the streams rise and so cannot repeat.
        """
        if is_readable(X) and cnp.PyArray_NDIM(X) == 2:
            X = as_matrix(X)
        self.wait()
        if not (
            is_float64(X) and cnp.PyArray_NDIM(X) == 2
            and type(indices) is cnp.ndarray and cnp.PyArray_TYPE(indices) == cnp.NPY_INTP
            and cnp.PyArray_NDIM(indices) == 1 and cnp.PyArray_ISCARRAY_RO(indices)
            and cnp.PyArray_DIMS(X)[0] == len(indices) and cnp.PyArray_DIMS(X)[1] == self.p
        ):
            return None
        cdef Routes routes = Routes(
            values_of(X), <Py_ssize_t*>cnp.PyArray_DATA(indices), len(indices), drawing, NULL, NULL
        )
        cdef Py_ssize_t row
        cdef bint apart = True, done = self.prior is not None and (self.walk is None or self.timed)
        for row in range(1, 0 if drawing else routes.count):
            apart &= routes.streams[row - 1] < routes.streams[row]
        cdef cnp.ndarray table = new_matrix(4, routes.count)
        cdef cnp.ndarray squares = None if apart else new_matrix(routes.count, 1 + self.p)
        cdef Buffer memory = new_buffer(2 * ROUTED_ROWS * self.data.ld())
        cdef Watch watch = new_watch(self.p)
        routes.table, routes.squares = values_of(table), NULL if apart else values_of(squares)
        with self.alone(), nogil:
            row = 0
            while done and row < routes.count:
                done = self.forecast_some(&routes, row, memory.values)
                row += ROUTED_ROWS
                heed_signals(&watch)
        return (table, squares) if done else None

    cdef bint forecast_some(
        self, const Routes* routes, Py_ssize_t first, double* rows
    ) noexcept nogil:
        """Forecast a few rows, one stage at a time, so that their chains of steps overlap."""
        cdef Py_ssize_t m = routes.count, count = min(<Py_ssize_t>ROUTED_ROWS, m - first)
        cdef Py_ssize_t ld = self.data.ld(), size = 1 + self.p, i, r, j
        cdef double* solved = rows + ROUTED_ROWS * ld
        cdef double* out = routes.table + first
        cdef const Triangle* posts[ROUTED_ROWS]
        for r in range(first + count, min(first + count + ROUTED_ROWS, m)):
            i = routes.streams[r]
            if 0 <= i < self._count and self._count * self.data.step > CACHED_VALUES:
                self.cache.prefetch(i)
                simd.prefetch(<double*>(self.learners + i))
                simd.prefetch(<double*>(self.learners + i + 1) - 1)
                simd.prefetch(self.data.first + i * self.data.step + size * ld + size)
        for r in range(count):
            i = routes.streams[first + r]
            if not (0 <= i < self._count and self.can_forecast(self.learners + i, routes.drawing)):
                return False
            posts[r] = &self.learners[i].post
            new_row(posts[r], routes.rows + (first + r) * self.p, rows + r * ld)
            out[2 * m + r] = self.prior.variance(posts[r], 0)
            out[3 * m + r] = self.prior.df(posts[r])
        for i in range((count + ABREAST - 1) // ABREAST):
            r = i * ABREAST
            kernels.forecast(
                posts + r, min(<Py_ssize_t>ABREAST, count - r), rows + r * ld, ld, solved + r * ld,
                out + m + r,
            )
        for r in range(count):
            out[r] = 0 - solved[r * ld + size]
            if not isfinite(out[r] + out[m + r]) or is_faint(Moments(out[r], out[m + r])):
                return False
            for j in range(0 if routes.squares == NULL else size):
                routes.squares[(first + r) * size + j] = (
                    solved[r * ld + j] / posts[r].pivots[j] * fabs(solved[r * ld + j])
                )
        return True

    def _data_of(self, streams):
        """Return a copy of the data of the streams at some indices."""
        with self.alone():
            return self.data.take(streams)

    def _load(self, Py_ssize_t i, Triangles rows not None):
        """Let stream i hold the rows behind a triangle, and no others."""
        require(rows.count == rows.k == 1 and rows.p == self.p, "one triangle of the bank's width")
        cdef cnp.ndarray ledgers = new_ledgers(rows)
        cdef Triangle source = rows.at(0)
        cdef Learner* learner
        with self.alone():
            require(self.windows is None, "no window")
            learner = self.learner(i)
            self.restart(learner)
            assign(&learner.data, &source)
            copy(<double*>learner.ledger, values_of(ledgers), ledgers.shape[1])
            self.inherit_noise(learner)

    def _advance_each(self, Times times not None):
        """Move each stream on to its own time; return -1, or the first that is past it already."""
        cdef Py_ssize_t i
        with self.alone():
            require(self.timed and times.n == self._count, "a time for each timed stream")
            self.check_kind(times.kind)
            for i in range(self._count):
                if self.elapsed_by(self.learners + i, times.instants[i]) < 0:
                    return i
                if self.learners[i].ledger.has_time:
                    self.advance(self.learners + i, times.instants[i])
        return -1

    def add(self):
        """Add a stream that has seen nothing, and return its index."""
        cdef Triangles data
        with self.alone():
            if self._count == self.data.count:
                window = None if self.windows is None else self.windows.length
                data, ledgers, rings = new_state(
                    2 * self._count + 1, self.p, window, None, self.timed
                )
                copy(data.first, self.data.first, self._count * data.step)
                ledgers[:self._count] = self.ledgers
                if rings is not None:
                    rings[:self._count] = self.windows.rings
                self.adopt(data, ledgers, rings, self._count)
            self.restart(self.learners + self._count)
            self._count += 1
            return self._count - 1

    def _restart(self, streams):
        with self.alone():
            for i in streams:
                self.restart(self.learner(i))
