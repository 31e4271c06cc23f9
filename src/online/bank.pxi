# The calls of a bank of streams.

cdef class BankCore(Learners):
    """The calls of `blm.StreamBank` that take one row. Anything else goes on to that class."""

    def update(self, i, x, y, weight=None, count=None, *, time=None, missing="raise"):
        """Let stream ``i`` learn a row, or give arrays of events. Only that stream ages.

        Parameters
        ----------
        i : int or array-like of shape (m,)
        x, y, weight, count, time, missing
            As in `Stream.update`.
        """
        cdef double index = -1
        if type(i) is int or type(i) is NUMPY_INT64:
            take_number(i, &index)
        if not self.learn_one(<Py_ssize_t>min(index, 1e18), x, y, weight, count, time, missing):
            self._update_rows(i, x, y, weight, count, time, missing)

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

    def thompson(self, x, rng=None, active=None, *, time=None):
        """Return a draw of each stream's mean response: shape (k,), or (m, k) for m rows.

        Parameters
        ----------
        x : array-like of shape (p,) or (m, p), or mapping from column name to value
            Each row is a decision of its own, and gets independent draws.
        rng : Generator or seed, optional
        active : array-like, optional
            The streams on offer, as a boolean mask or as indices. The others get ``-inf``.
        time : date or number, optional
            As in `predict`.

        Raises
        ------
        ImproperPosteriorError
            If an active stream's rows do not determine its mean at ``x``, or show no noise at all.
        ValueError
            If no stream is active.
        """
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

        cdef Py_ssize_t k = table.shape[1], i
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
            for i in range(k):
                draws[i] = -INFINITY
                if on == NULL or on[i]:
                    draws[i] = mean[i] + sqrt(spread[i]) * sqrt(variance[i]) * (
                        random_standard_normal(bits) if known else random_standard_t(bits, df[i])
                    )
                    overflows |= not isfinite(draws[i])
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
                if not self.refresh(self.learners + i) or (
                    drawing and self.prior.noise_var == self.prior.s == 0
                    and fits_exactly(post, 0)
                ):
                    return None
                out[2 * k + i], out[3 * k + i] = self.prior.variance(post, 0), self.prior.df(post)
        return table if offered and self.fill_moments(noise, active, out, out + k) else None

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
                kernels.forecast(posts, waiting, self.scratch, solved, variances)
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
