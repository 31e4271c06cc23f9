# One Markov chain for β[j] ~ N(0, σ² * overall * local[j]), with p(σ²) ∝ 1/σ² or σ² = 1.
#
# A sweep draws `overall` with β and σ² integrated out, σ² with β integrated out, then β,
# `overall` again given β, the local variances, and last the horseshoe's own moves. Under
# Student-t noise it ends with the degrees of freedom and the rows' weights.

cpdef enum Tails:
    EXPONENTIAL  # local[j] is exponential with mean 2, which makes β[j] Laplace
    CAUCHY  # sqrt(local[j]) is half-Cauchy: the horseshoe
    NORMAL  # local[j] is 1


cdef inline double laplace_local(double z, bitgen_t* bits) noexcept nogil:
    """Draw v given z ~ N(0, v). 1/v is inverse Gaussian, in a form that is sound at z = 0."""
    cdef double size = fabs(z), normal = random_standard_normal(bits)
    cdef double half = normal * normal / 2
    cdef double root = size + half + sqrt(half * (half + 2 * size))
    return root if random_standard_uniform(bits) * (root + size) <= root else size * size / root


cdef inline double horseshoe_local(double z, bitgen_t* bits) noexcept nogil:
    """Draw v given z ~ N(0, v), by rejection: h = 1/v has density exp(-rate * h) / (1 + h)."""
    cdef double rate = within(z * z / 2, 1e200), h, span, body
    if rate >= 1:
        while True:
            h = random_standard_exponential(bits) / rate
            if random_standard_uniform(bits) * (1 + h) <= 1:
                return 1 / h
    # The envelope is 1 / (1 + h) until 1 + h = 1 / rate, and exponential from there.
    span = -log(rate)
    body = span / (span + exp(rate - 1))
    while True:
        if random_standard_uniform(bits) < body:
            h = exp(span * random_standard_uniform(bits)) - 1
            if random_standard_exponential(bits) >= rate * h:
                return 1 / h
        else:
            h = (1 + random_standard_exponential(bits)) / rate - 1
            if random_standard_uniform(bits) * rate * (1 + h) <= 1:
                return 1 / h


@cython.final
cdef class Chain:
    """A chain that fills the columns of ``out``, with the coefficients, σ² and `overall`.

    ``df`` is the rows less the flat coefficients, or zero if σ² is known to be 1. With ``learn``,
    the root of ``overall`` is half-Cauchy, and the value given is a start. The chain must be the
    only user of ``step``, ``jumps`` and ``bit_generator``. Jumps are for Cauchy tails alone.

    Under Normal tails, a ``hyperprior`` (a, b, c) gives t = ``overall`` the density
    t^(a - 1) (1 + t)^-b exp(-c / t).

    A `HeavyStep` adds a last row to ``out``, for its degrees of freedom. It alone allows
    ``own_units``, where σ² does not scale the slopes' variances, and ``df`` is all the rows.
    """

    cdef GaussianStep step
    cdef HeavyStep heavy  # the step, if it is one
    cdef Jumps jumps
    cdef object bit_generator
    cdef bitgen_t* bits
    cdef Buffer memory
    cdef double* coef
    cdef double* slopes  # the coefficients that follow the flat ones
    cdef double* local
    cdef double[:, :] out
    cdef Tails tails
    cdef bint learn, own_units
    cdef double overall, df, stride, power, decay, barrier
    cdef Py_ssize_t warmup, thin, done

    def __cinit__(self, GaussianStep step not None, bit_generator, double[:, :] out not None, *,
                  Tails tails, double overall, bint learn, double df, Py_ssize_t warmup,
                  Py_ssize_t thin, Jumps jumps, hyperprior=(0.5, 1, 0), bint own_units=False):
        cdef Py_ssize_t size = step.flat + step.p
        self.heavy = step if isinstance(step, HeavyStep) else None
        require(
            size > 0 and out.shape[0] == size + 2 + (self.heavy is not None),
            "a row of output for each parameter",
        )
        require(jumps is None or jumps.columns.shape[0] == size, "a jump for each slope")
        require(self.heavy is not None or not own_units, "the rows, for a prior in its own units")
        self.power, self.decay, self.barrier = hyperprior
        self.own_units = own_units
        if self.heavy is not None:
            self.heavy.whole = jumps is not None
        require(warmup >= 0 and thin >= 1 and df >= 0, "a valid schedule")
        require(warmup + <double>thin * out.shape[1] < 1e18, "a number of sweeps that can end")
        self.step, self.bit_generator, self.bits = step, bit_generator, bits_of(bit_generator)
        self.out, self.tails, self.learn, self.df = out, tails, learn, df
        self.jumps, self.warmup, self.thin, self.stride = jumps, warmup, thin, 1
        self.memory = new_buffer(2 * padded(size))
        self.coef, self.local = self.memory.values, self.memory.values + padded(size)
        self.slopes = self.coef + step.flat
        clear(self.coef, padded(size))
        # Chains start apart, so that their agreement means something.
        if learn:
            overall *= exp(2 * random_standard_normal(self.bits))
        self.overall = within(overall, 1e200)
        cdef Py_ssize_t j
        for j in range(step.p):
            self.local[j] = 1 if tails == NORMAL else exp(2 * random_standard_normal(self.bits))

    def run(self, Py_ssize_t sweeps):
        """Carry on for some sweeps. The draws do not depend on how a run is cut up."""
        cdef Py_ssize_t p = self.step.flat + self.step.p, _sweep, kept, j
        cdef double noise_var
        require(sweeps <= self.warmup + self.thin * self.out.shape[1] - self.done, "room for draws")
        with nogil:
            for _sweep in range(sweeps):
                noise_var = self.sweep()
                self.done += 1
                if self.done > self.warmup and (self.done - self.warmup) % self.thin == 0:
                    kept = (self.done - self.warmup) // self.thin - 1
                    for j in range(p):
                        self.out[j, kept] = self.coef[j]
                    self.out[p, kept] = noise_var
                    self.out[p + 1, kept] = self.overall
                    if self.heavy is not None:
                        self.out[p + 2, kept] = self.heavy.df

    cdef double sweep(self) noexcept nogil:
        """Update everything once, and return σ²."""
        cdef double noise_var = 1, unit, z
        cdef Py_ssize_t j
        self.step.set_local(self.local)
        self.step.factor(&self.step.current, self.overall)
        if self.learn:
            self.walk_overall()
        if self.own_units:
            noise_var = 1 / self.overall
        elif self.df > 0:
            noise_var = self.step.current.squares / 2
            noise_var /= random_standard_gamma(self.bits, self.df / 2)
        self.step.draw(sqrt(noise_var), self.bits, self.coef)
        if self.learn:
            self.redraw_overall(sqrt(noise_var))
        unit = 1 / (sqrt(noise_var) * sqrt(self.overall))
        for j in range(0 if self.tails == NORMAL else self.step.p):
            z = self.slopes[j] * unit
            if isnan(z):  # which would never be accepted. The caller finds it in the draws.
                continue
            if self.tails == CAUCHY:
                self.local[j] = within(horseshoe_local(z, self.bits), 1e80)
            else:
                self.local[j] = within(laplace_local(z, self.bits), 1e80)
        if self.jumps is not None:
            if self.heavy is not None:
                self.jumps.measure(&self.step.products)
            self.jumps.sweep(
                self.coef, self.step.flat, self.local, self.overall, sqrt(noise_var), self.bits
            )
        if self.learn and self.tails == CAUCHY:
            self.trade_scales()
        return noise_var if self.heavy is None else self.redraw_noise(noise_var)

    cdef double redraw_noise(self, double noise_var) noexcept nogil:
        """Update the parts of Student-t noise given the coefficients, and return σ²."""
        cdef NoisePrior prior = NoisePrior(self.df, self.heavy.residual)
        cdef Py_ssize_t j
        self.heavy.square_residuals(self.coef)
        if self.own_units:
            noise_var = self.heavy.misfit() / (2 * random_standard_gamma(self.bits, self.df / 2))
        elif self.df > 0:
            prior.power += self.step.flat + self.step.p
            for j in range(self.step.p):
                prior.squares += self.slopes[j] ** 2 / (self.overall * self.local[j])
        if self.heavy.learn:
            noise_var = self.heavy.walk_df(noise_var, prior, self.adaptation(), self.bits)
        if self.own_units:
            self.overall = 1 / noise_var
        self.heavy.reweigh(noise_var, self.bits)
        return noise_var

    cdef inline double adaptation(self) noexcept nogil:
        """How far a random walk may change its stride, which is not at all after the warm-up."""
        return 1 / sqrt(1 + self.done) if self.done < self.warmup else 0

    cdef inline double log_prior(self, double overall) noexcept nogil:
        """The log density of log(overall), up to a constant."""
        return self.power * log(overall) - self.decay * log1p(overall) - self.barrier / overall

    cdef double log_marginal(self, const Factored* f) noexcept nogil:
        """The log density of log(overall) given the local variances, up to a constant."""
        cdef double misfit = self.df * log(f.squares) if self.df > 0 else f.squares
        return self.log_prior(f.overall) - (self.step.log_determinant(f) + misfit) / 2

    cdef void walk_overall(self) noexcept nogil:
        """A Metropolis step, which moves far where the data say little of the slopes."""
        cdef double jump = self.stride * random_standard_normal(self.bits)
        self.step.factor(&self.step.proposed, within(self.overall * exp(jump), 1e200))
        cdef double loss = self.log_marginal(&self.step.current)
        loss -= self.log_marginal(&self.step.proposed)
        cdef bint accepted = random_standard_exponential(self.bits) > loss
        if accepted:
            self.step.current, self.step.proposed = self.step.proposed, self.step.current
            self.overall = self.step.current.overall
        self.stride *= exp((accepted - BEST_ACCEPTANCE) * self.adaptation())

    cdef void redraw_overall(self, double sigma) noexcept nogil:
        """An independence step given the slopes, which moves far where the data fix them.

        The proposal is the conditional under a flat prior on log(overall). Exponential local
        variances are integrated out of it, so they must be drawn next.
        """
        cdef Py_ssize_t p = self.step.p, j
        cdef double total = 0, proposal
        if self.tails != EXPONENTIAL:
            for j in range(p):
                total += (self.slopes[j] / sigma) ** 2 / self.local[j]
            proposal = total / (2 * random_standard_gamma(self.bits, p / 2.0))
        else:
            for j in range(p):
                total += fabs(self.slopes[j])
            proposal = (total / sigma / random_standard_gamma(self.bits, p)) ** 2
        proposal = within(proposal, 1e200)
        cdef double ratio = exp(self.log_prior(proposal) - self.log_prior(self.overall))
        if random_standard_uniform(self.bits) < ratio:
            self.overall = proposal

    cdef void trade_scales(self) noexcept nogil:
        """A Metropolis step that keeps each overall * local[j], and so needs no data."""
        cdef Py_ssize_t p = self.step.p, j
        # The target's standard deviation is about sqrt(8 / p), and 2.4 times that is best.
        cdef double jump = 2.4 * sqrt(8.0 / (p + 1)) * random_standard_normal(self.bits)
        cdef double proposal = within(self.overall * exp(jump), 1e200)
        cdef double factor = self.overall / proposal
        cdef double loss = log(half_cauchy_density(self.overall) / half_cauchy_density(proposal))
        loss -= p * log(factor) / 2
        for j in range(p):
            loss += log((1 + self.local[j] * factor) / (1 + self.local[j]))
        if random_standard_exponential(self.bits) > loss:
            self.overall = proposal
            for j in range(p):
                self.local[j] *= factor
