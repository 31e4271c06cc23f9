# Triangles that learn a row at a time.
#
# The data's triangle is the truth. The posterior's is a cache, updated beside it for as long as
# reads keep using it.

@cython.internal
cdef class StreamUpdates(StreamStore):
    """What a row does to a stream's triangles, window and noise."""

    cdef inline void learn(self, Learner* learner, const Event* event) noexcept nogil:
        if self.errors is None:
            self.absorb(learner, event)
        else:
            self.score_and_absorb(learner, event[0])

    cdef void score_and_absorb(self, Learner* learner, Event event) noexcept nogil:
        cdef const Triangle* post = &learner.post if self.refresh(learner) else NULL
        if self.own_noise and not self.timed:
            fade_noise(learner.ledger, left_after(1, self.clock.noise_half_life))
        if event.weight * event.count > 0:
            self.errors.score(&learner.data, post, learner.ledger, &event, self.scratch)
        self.errors.last_weight = event.weight
        self.absorb(learner, &event)
        self.show_noise(learner)

    cdef inline void absorb(self, Learner* learner, const Event* event) noexcept nogil:
        if self.forget < 1:
            self.age(learner, self.forget)
        if event.weight * event.count > 0:
            mark_tiny_values(&learner.data, event)
            self.mirror(learner, event, 1, rotate_event(&learner.data, event, 1, self.scratch))
            if self.removable:
                note_row(&learner.data, event, learner.ledger)
        if self.windows is not None:
            self.slide(learner, event)

    cdef inline void mirror(
        self, Learner* learner, const Event* event, double sign, double ratio
    ) noexcept nogil:
        """Follow a change of the data, whose determinant moved by ``ratio``, in the cache."""
        learner.live += <Py_ssize_t>sign
        learner.unread += 1
        if learner.post.upper == learner.data.upper:
            learner.margin *= ratio
        # Conditioning afresh costs about as much as p updates.
        elif self.follows and learner.margin > 1 and learner.unread <= self.p + 2:
            ratio = rotate_event(&learner.post, event, sign, self.scratch)
            # A proper prior's margin is infinite, but one row can still lose it in rounding.
            learner.margin = learner.margin * ratio if ratio > DBL_EPSILON else 0
        else:
            learner.margin = 0

    cdef inline void age(self, Learner* learner, double factor) noexcept nogil:
        cdef bint intact = fade(&learner.data, factor, self.scratch)
        if not (intact and self.fades):
            learner.margin = 0
        elif learner.post.upper != learner.data.upper and learner.margin > 1:
            learner.margin *= fade(&learner.post, factor, self.scratch)
        if self.windows is None:
            learner.ledger.scale = min(learner.ledger.scale, FORGOTTEN)
            return
        learner.ledger.scale *= factor
        if learner.ledger.scale < LEAST_SCALE:
            self.rebuild(learner)

    cdef inline void slide(self, Learner* learner, const Event* event) noexcept nogil:
        """Put a row that was just learnt in the window, and unlearn the one that it displaces."""
        cdef Ledger* ledger = learner.ledger
        cdef Py_ssize_t seen = <Py_ssize_t>ledger.seen
        cdef double* slot = self.windows.slot(learner.index, seen)
        cdef bint sound = self.timed or (seen + 1) % self.windows.length != 0
        if self.timed:
            self.windows.time_of(learner.index, seen)[0] = event.time
        elif seen >= self.windows.length:
            sound = self.let_go(learner, slot, sound)
        self.windows.hold(slot, event, ledger.scale)
        ledger.seen = seen + 1
        if not sound:
            self.rebuild(learner)

    cdef inline bint let_go(self, Learner* learner, const double* slot, bint sound) noexcept nogil:
        """Unlearn a window's row, if the triangle is still ``sound``; return whether it then is."""
        cdef Event oldest = self.windows.held(slot, learner.ledger.scale)
        cdef double ratio
        if sound and oldest.weight * oldest.count > 0:
            note_peaks(&learner.data, learner.ledger)
            ratio = rotate_event(&learner.data, &oldest, -1, self.scratch)
            sound = ratio * MOST_FALL > 1 and not has_fallen(&learner.data, learner.ledger)
            learner.data.pivots[self.p + 1] = max(learner.data.pivots[self.p + 1], 0)
            self.mirror(learner, &oldest, -1, ratio)
            learner.post.pivots[self.p + 1] = max(learner.post.pivots[self.p + 1], 0)
        elif oldest.weight > 0:
            learner.live -= 1
        return sound

    cdef inline void rebuild(self, Learner* learner) noexcept nogil:
        self.windows.rebuild(learner.index, &learner.data, learner.ledger, self.scratch)
        learner.margin = 0
        self.show_noise(learner)

    cdef inline void restart(self, Learner* learner) noexcept nogil:
        reset(&learner.data)
        reset_ledger(&learner.data, learner.ledger)
        if self.walk is not None:
            self.walk.begin(&learner.data)
        learner.live = learner.unread = 0
        learner.margin = 0

    cdef inline bint refresh(self, Learner* learner) noexcept nogil:
        """Bring the posterior's triangle up to date; false if Python must take over."""
        learner.unread = 0
        if learner.margin > 1 and not 0 < learner.data.pivots[self.p + 1] < LEAST_SQUARES:
            return self.prior.has_df(&learner.post)
        if self.prior is not None and Status.OK == self.prior.condition(
            &learner.data, &learner.post, self.scratch, &learner.margin
        ):
            return True
        learner.margin = 0
        return False

    cdef inline bint is_past_its_start(self, const Learner* learner) noexcept nogil:
        """Whether a stream has more rows than coefficients, and has begun to let rows go."""
        cdef double count = learner.data.tally[<int>COUNT]
        if count <= self.p + 1:
            return False
        if self.windows is not None and (
            learner.ledger.has_shed != 0 if self.timed
            else learner.ledger.seen >= self.windows.length
        ):
            return True
        if self.clock.half_life < INFINITY:
            return 1.4 * count < learner.live
        if self.forget < 1:
            return 2 * max(count, learner.live) * (1 - self.forget) > 1
        return learner.ledger.scale < 1

    def _inherit_noise(self, streams):
        """Let streams that were given a fit's rows start from its σ², whatever their noise."""
        with self.alone():
            for i in streams:
                self.inherit_noise(self.learner(i))

    cdef inline void inherit_noise(self, Learner* learner) noexcept:
        if self.errors is not None:
            self.errors.inherit(&learner.data, learner.ledger, self.scratch)
            learner.margin = 0
            self.show_noise(learner)

    def _conditioned(self):
        """Return a copy of the data and the cached posteriors, or None unless all have one."""
        cdef Conditioned posteriors
        cdef Triangle post
        cdef Py_ssize_t i
        with self.alone():
            for i in range(self._count):
                if not self.refresh(self.learners + i):
                    return None
            if self.prior is None:
                return None
            posteriors = Conditioned(self.prior, self.data.take(slice(self._count)))
            for i in range(self._count):
                post = posteriors.triangles.at(i)
                assign(&post, &self.learners[i].post)
                posteriors.statuses[i] = Status.OK
                posteriors.record(i, self.scratch)
            return posteriors

    def _decay(self, double factor, streams=None):
        """Multiply the counts in some streams, or in all, by ``factor``."""
        cdef Py_ssize_t i
        if self.walk is not None:
            raise ValueError("decay cannot be used with drift; give the rows times for a gap")
        with self.alone():
            if streams is None:
                streams = range(self._count)
            if factor < 1:
                for i in streams:
                    self.age(self.learner(i), factor)
                    fade_noise(self.learner(i).ledger, factor)
                    self.show_noise(self.learner(i))
