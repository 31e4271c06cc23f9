# A Gibbs sampler for groups whose coefficients are N(μ, Σ), with Σ = L Lᵀ and L lower triangular.
#
# A group's coefficients are μ + L z. Each sweep draws them all, moves μ and L with the scores z
# held, and moves them again with the coefficients held (Yu and Meng, 2011). The first kind of move
# mixes well where the groups' own rows say little, and the second where they say much.
#
# Under half-Cauchy sds of scale s σ and uniform correlations, the density of Σ is the product of
# σ Σⱼⱼ^(-q/2) / (s² σ² + Σⱼⱼ). Each factor is a mixture of exp(-tⱼ Σⱼⱼ / 2), so given the tⱼ the
# entries of L are Normal, but for the Jacobian |Lⱼⱼ|^(q - j).

@cython.final
@cython.no_gc
cdef class GroupChain:
    """A chain over μ, L and σ², for groups with ``products`` as simd/groups.h lays them out.

    The first ``count`` groups are real, and ``scale`` is s. The y have about unit variance.
    """

    cdef const double[:, ::1] products
    cdef double[:, ::1] columns  # μ, and then the columns of L
    cdef double[:, ::1] scores, scatter, pulls, inverse, precision
    cdef double[::1] changes, tightness, shears
    cdef Buffer scratch
    cdef Py_ssize_t q, count, stride
    cdef double scale, noise

    def __cinit__(
        self, const double[:, ::1] products not None, Py_ssize_t q, Py_ssize_t count, double scale
    ):
        require(0 < q < 1e4 and products.shape[0] == (q + 1) * (q + 2) // 2, "a triangle a group")
        require(0 < count <= products.shape[1] and products.shape[1] % 8 == 0, "groups in eights")
        self.products, self.q, self.count, self.stride = products, q, count, products.shape[1]
        self.scale, self.noise = scale, 1 / (1 + scale * scale)
        self.columns = np.eye(q + 1, q, -1) / sqrt(q)
        self.scores, self.pulls = np.zeros((2, q + 1, self.stride))
        self.scores[0, :count] = 1
        self.scatter, self.changes = np.zeros((q + 1, q + 1)), np.zeros(self.stride)
        self.inverse, self.precision = np.zeros((2, q, q))
        self.tightness, self.shears = np.zeros((2, q + 1))
        self.scratch = new_buffer(8 * (q + 5) * (q + 5))

    def run(
        self, double[:, :, ::1] deviations not None, const double[:, :, :, ::1] normals not None,
        const double[:, :, ::1] uniforms not None, const double[:, :, ::1] squares not None,
    ):
        """Return μ and the columns of L after each sweep, over σ: (sweeps, q + 1, q).

        For each sweep, ``deviations`` (q, stride) and ``normals`` (2, q + 1, q + 1) are standard
        Normal, and the first are overwritten. ``uniforms`` is (4, q). The rows of ``squares``
        (4, q) are χ² with q, 2, n + q and 2 degrees of freedom, for n rows in all the groups.
        """
        cdef Py_ssize_t sweeps = deviations.shape[0], q = self.q, i, j, k
        require(
            np.shape(deviations) == (sweeps, q, self.stride)
            and np.shape(normals) == (sweeps, 2, q + 1, q + 1)
            and np.shape(uniforms) == (sweeps, 4, q) and np.shape(squares) == (sweeps, 4, q),
            "random numbers for each sweep",
        )
        cdef double[:, :, ::1] states = np.empty((sweeps, q + 1, q))
        cdef double residuals, reciprocal
        with nogil:
            for i in range(sweeps):
                residuals = self.draw_groups(&deviations[i, 0, 0])
                self.move_noise(residuals / squares[i, 2, 0], uniforms[i, 0, 0])
                for j in range(q):
                    self.move_row(
                        j, &deviations[i, j, 0], normals[i, 0, q, j], &normals[i, 0, j, 0],
                        &uniforms[i, 1, j], &squares[i, 0, j],
                    )
                for k in range(q + 1):
                    if k:
                        self.scale_column(k, uniforms[i, 3, k - 1], squares[i, 3, k - 1])
                    self.shear_column(k, &normals[i, 1, k, 0])
                reciprocal = 1 / sqrt(self.noise)
                for k in range(q + 1):
                    for j in range(q):
                        states[i, k, j] = self.columns[k, j] * reciprocal
        return np.asarray(states)

    cdef double draw_groups(self, double* deviations) noexcept nogil:
        cdef Py_ssize_t q = self.q, i, j, k
        cdef double* inverse = &self.inverse[0, 0]
        cdef double* precision = &self.precision[0, 0]
        clear(inverse, q * q)
        clear(precision, q * q)
        for i in range(q):
            inverse[i * q + i] = 1 / self.columns[i + 1, i]
            for k in range(i):
                add_times(
                    inverse + i * q, -self.columns[k + 1, i] * inverse[i * q + i], inverse + k * q,
                    k + 1,
                )
            for j in range(i + 1):
                add_times(
                    precision + j * q, self.noise * inverse[i * q + j], inverse + i * q, j + 1
                )
        return kernels.draw_groups(
            &self.products[0, 0], self.stride, q, &self.columns[0, 0], precision, inverse,
            sqrt(self.noise), deviations, &self.scores[0, 0], &self.scatter[0, 0],
            &self.pulls[0, 0], self.scratch.values,
        )

    cdef double variance(self, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t k
        cdef double total = 0
        for k in range(1, j + 2):
            total += self.columns[k, j] * self.columns[k, j]
        return total

    cdef void move_noise(self, double proposed, double uniform) noexcept nogil:
        """The residuals propose σ², and the prior of Σ accepts or refuses it.

        The proposal's q extra degrees of freedom bound its weights, so a small σ² cannot stick.
        """
        cdef Py_ssize_t j
        cdef double gain = self.q * log(proposed / self.noise), own
        for j in range(self.q):
            own = self.variance(j) / (self.scale * self.scale)
            gain += log((self.noise + own) / (proposed + own))
        if log(uniform) < gain:
            self.noise = proposed

    cdef void move_row(
        self, Py_ssize_t j, const double* deviations, double normal, const double* normals,
        const double* uniforms, const double* squares,
    ) noexcept nogil:
        """With the scores held, rescale row j of L, draw tⱼ, and then draw μⱼ and each entry."""
        cdef Py_ssize_t q = self.q, stride = self.stride, k
        cdef const double* curvatures = &self.products[j * (j + 3) // 2, 0]
        cdef const double* last = deviations
        cdef double* changes = &self.changes[0]
        cdef double* pulls = &self.pulls[j, 0]
        cdef double[2] fit
        cdef double prior = self.scale * self.scale * self.noise, own = self.variance(j)
        clear(changes, stride)
        kernels.move_groups(curvatures, pulls, changes, last, 0, last, stride, fit)
        cdef double step = (fit[0] + normal * sqrt(self.noise * fit[1])) / fit[1]
        if not uniforms[0] * (prior + own * (1 + step) * (1 + step)) < prior + own:
            step = 0
        for k in range(1, j + 2):
            self.columns[k, j] *= 1 + step
        own *= (1 + step) * (1 + step)
        self.tightness[j] = squares[0] / own + squares[q] / (prior + own)

        cdef double value, precision, pull
        for k in range(j + 2):
            kernels.move_groups(
                curvatures, pulls, changes, last, step, &self.scores[k, 0], stride, fit
            )
            value, last = self.columns[k, j], &self.scores[k, 0]
            precision = fit[1] / self.noise + (self.tightness[j] if k else 0)
            pull = (fit[0] + fit[1] * value) / self.noise
            if k <= j:
                self.columns[k, j] = (pull + normals[k] * sqrt(precision)) / precision
            else:
                self.columns[k, j] = move_pivot(
                    value, q - j, pull, precision, normals[k], uniforms[q]
                )
            step = self.columns[k, j] - value
        add_times(changes, step, last, stride)
        for k in range(j + 1, q):
            curvatures, pulls = &self.products[k * (k + 1) // 2 + j, 0], &self.pulls[k, 0]
            subtract_products(pulls, curvatures, changes, stride)

    cdef double prior_product(self, Py_ssize_t k, Py_ssize_t i) noexcept nogil:
        """Return that of columns 0 < k <= i, weighted by the tⱼ."""
        cdef Py_ssize_t j
        cdef double total = 0
        for j in range(i - 1, self.q):
            total += self.tightness[j] * self.columns[k, j] * self.columns[i, j]
        return total

    cdef void scale_column(self, Py_ssize_t k, double place, double square) noexcept nogil:
        """Multiply a column by eʷ and divide its scores by that. A logistic proposes w."""
        cdef double power = 2 * (self.q - k + 1) - self.count
        cdef double scores = self.scatter[k, k], prior = self.prior_product(k, k)
        cdef double root = sqrt(power * power + 4 * prior * scores)
        cdef double best = (power + root) / prior / 2 if power > 0 else 2 * scores / (root - power)
        cdef double width = 0.6 / sqrt(2 * root), mode = log(best) / 2
        cdef double w = mode + width * log(place / (1 - place)), factor = exp(w)
        cdef double away = fabs(mode) / width, grown = factor * factor
        cdef double gain = power * w - (scores * (1 / grown - 1) + prior * (grown - 1)) / 2
        gain -= away + 2 * log(1 + exp(-away)) + log(place * (1 - place))
        if not -square / 2 < gain:  # half of a χ² with 2 degrees is minus the log of a uniform
            return
        cdef Py_ssize_t i
        self.scatter[k, k] /= factor
        for i in range(k, self.q + 1):
            self.scatter[i, k] /= factor
            self.columns[k, i - 1] *= factor

    cdef void shear_column(self, Py_ssize_t k, const double* normals) noexcept nogil:
        """Add a multiple of each later column to this one, and make up for it in their scores."""
        cdef Py_ssize_t q = self.q, i, j
        cdef double own = self.scatter[k, k], precision, pull, shear
        for i in range(k + 1, q + 1):
            precision = own + (self.prior_product(i, i) if k else 0)
            pull = self.scatter[i, k] - (self.prior_product(k, i) if k else 0)
            self.shears[i] = shear = (pull + normals[i] * sqrt(precision)) / precision
            add_times(&self.columns[k, i - 1], shear, &self.columns[i, i - 1], q - i + 1)
            pull = self.scatter[i, k] - shear * own
            for j in range(k + 1, i + 1):
                self.scatter[i, j] -= shear * self.scatter[j, k] + self.shears[j] * pull


cdef inline double move_pivot(
    double value, double power, double pull, double precision, double normal, double uniform
) noexcept nogil:
    """A Metropolis step for |x|^power exp(pull x - precision x² / 2), which keeps the sign of x."""
    cdef double sign = 1 if value > 0 else -1
    cdef double mode = (pull + sign * sqrt(pull * pull + 4 * precision * power)) / (2 * precision)
    cdef double proposed = mode + normal / sqrt(precision)
    cdef double gain = power * (log(proposed / value) - (proposed - value) / mode)
    return proposed if log(uniform) < gain else value


cdef inline void add_times(double* out, double a, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += a * x[i]


cdef inline void subtract_products(
    double* out, const double* x, const double* y, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] -= x[i] * y[i]
