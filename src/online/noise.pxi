# What a stream makes of a row's forecast error, before it learns the row.

@cython.final
@cython.internal
@cython.no_gc
cdef class Errors:
    """Scores rows for streams with heavy-tailed noise, or with a separate memory for σ²."""

    cdef PriorRows prior
    cdef PriorRows fixed_noise  # the same with σ² known, which forecasts before σ² is determined
    cdef double tails  # the noise's degrees of freedom
    cdef double last_weight  # that the last row was left with
    cdef Triangle pinned
    cdef double* floors
    cdef Buffer memory

    cdef inline void score(
        self, const Triangle* data, const Triangle* post, Ledger* ledger, Event* event,
        double* scratch
    ) noexcept nogil:
        """Lighten a row by its error, and enter that in σ². ``post`` is NULL if it is improper."""
        cdef Moments moments
        if post != NULL:
            moments = predict_row(post, event.x, scratch)
        elif condition_pinned(self.fixed_noise, data, &self.pinned, self.floors, scratch):
            post, moments = &self.pinned, predict_row(&self.pinned, event.x, scratch)
            if find_departure(post, self.floors, moments, scratch + post.ld):
                return
        else:
            return
        cdef double squared = (event.y - moments.mean) ** 2, weight
        if not isfinite(squared + moments.variance):
            return
        if self.tails < INFINITY and self.has_scale(post):
            event.weight *= (self.tails + 1) / (
                self.tails
                + squared / (self.prior.variance(post, 0) * (moments.variance + 1 / event.weight))
            )
        if self.prior.own_noise:
            weight = event.weight * event.count
            ledger.noise_squares += squared / (moments.variance + 1 / weight)
            ledger.noise_df += event.count

    cdef void inherit(self, const Triangle* data, Ledger* ledger, double* scratch) noexcept:
        """Take σ² over from rows that were not scored, and so need no `noise_gain`."""
        cdef Triangle* post = &self.pinned
        if not self.prior.own_noise:
            data.pivots[data.size] /= self.prior.noise_gain
        elif condition_pinned(self.fixed_noise, data, post, self.floors, scratch):
            ledger.noise_squares = post.pivots[post.size] / self.prior.noise_gain
            ledger.noise_df = max(post.tally[<int>COUNT] - self.prior.flat_count, 0)

    cdef inline bint has_scale(self, const Triangle* post) noexcept nogil:
        """Whether errors can be measured. After an exact fit, every row would be an outlier."""
        if self.prior.noise_var > 0:
            return True
        return (
            self.prior.has_df(post) and self.prior.variance(post, 0) >= LEAST_SQUARES
            and (self.prior.s > 0 or not fits_exactly(post, 0))
        )


cdef Errors new_errors(PriorRows prior, double tails, Triangles like):
    require(prior is not None and tails > 0, "a conjugate prior, and positive degrees of freedom")
    cdef Errors errors = Errors.__new__(Errors)
    errors.prior, errors.fixed_noise, errors.tails = prior, prior.replace(noise_var=1.0), tails
    errors.memory = new_buffer(like.step + like.ld())
    errors.pinned = triangle_at(errors.memory.values, like.p + 1, like.p + 2)
    errors.floors = errors.memory.values + like.step
    return errors


cdef inline void fade_noise(Ledger* ledger, double factor) noexcept nogil:
    if ledger.noise_df * factor < LEAST_SQUARES:
        factor = 0
    ledger.noise_squares *= factor
    ledger.noise_df *= factor


cdef inline void show_noise(const Ledger* ledger, const Triangle* t) noexcept nogil:
    """Copy σ²'s memory to where a prior reads it. Rebuilding a triangle wipes that place."""
    t.tally[<int>NOISE_SQUARES], t.tally[<int>NOISE_DF] = ledger.noise_squares, ledger.noise_df
