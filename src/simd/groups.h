/* Gibbs sampling of groups that share a distribution of coefficients, with a group in each lane.
 *
 * Arrays have a row of `stride` groups for each entry, and `stride` is a multiple of any LANES.
 * `products` has the lower triangle of [X y]ᵀ [X y] row by row, and zeros for the spare groups. */

INLINE ptrdiff_t lower(ptrdiff_t i, ptrdiff_t j) { return i * (i + 1) / 2 + j; }

/* out = Xᵀ y - Xᵀ X coef, for the groups whose products start at `products`. */
INLINE void residual_products(const double *products, ptrdiff_t stride, ptrdiff_t q,
                              const vec *coef, vec *restrict out)
{
    for (ptrdiff_t i = 0; i < q; i++) {
        vec total = load(products + lower(q, i) * stride);
        total -= load(products + lower(i, i) * stride) * coef[i];
        for (ptrdiff_t j = 0; j < i; j++) {
            const vec product = load(products + lower(i, j) * stride);
            total -= product * coef[j];
            out[j] -= product * coef[i];
        }
        out[i] = total;
    }
}

/* Replaces a lower triangle of q rows by its Cholesky factor, with reciprocals on the diagonal.
 * Rows are taken PANEL at a time, so up to PANEL spare ones must follow. */
INLINE void factor_groups(vec *a, ptrdiff_t q)
{
    for (ptrdiff_t j = 0; j < q; j++) {
        vec *pivot = a + lower(j, 0);
        for (ptrdiff_t i = j; i < q; i += PANEL) {
            vec totals[PANEL];
            UNROLLED for (int r = 0; r < PANEL; r++) totals[r] = a[lower(i + r, j)];
            for (ptrdiff_t k = 0; k < j; k++)
                UNROLLED for (int r = 0; r < PANEL; r++) totals[r] -= a[lower(i + r, k)] * pivot[k];
            const vec reciprocal = i == j ? 1 / square_root(totals[0]) : pivot[j];
            UNROLLED for (int r = 0; r < PANEL; r++) a[lower(i + r, j)] = totals[r] * reciprocal;
            pivot[j] = reciprocal;
        }
    }
}

/* Draws each group's deviation from `mean`, and returns the squares of the residuals that are left.
 *
 * `precision` is σ² Σ⁻¹, and `inverse` is the inverse of the lower root of Σ. Both are (q, q).
 * `deviations` comes with standard Normal numbers. The first row of `scores` has a one for each
 * real group, and the next q get the deviations times `inverse`. `scatter` (q + 1, q + 1) gets the
 * lower triangle of the products of those rows, and `pulls` gets Xᵀ times the residuals. */
static double draw_groups(const double *products, ptrdiff_t stride, ptrdiff_t q, const double *mean,
                          const double *precision, const double *inverse, double sigma,
                          double *deviations, double *scores, double *scatter, double *pulls,
                          double *scratch)
{
    vec *coef = (vec *)scratch, *b = coef + q, *a = b + q, squares = splat(0);
    for (ptrdiff_t i = lower(q, 0); i < lower(q + PANEL, 0); i++) a[i] = splat(0);
    for (ptrdiff_t g = 0; g < stride; g += LANES) {
        for (ptrdiff_t i = 0; i < q; i++) {
            coef[i] = splat(mean[i]);
            for (ptrdiff_t j = 0; j <= i; j++)
                a[lower(i, j)] = load(products + lower(i, j) * stride + g) + precision[i * q + j];
        }
        residual_products(products + g, stride, q, coef, b);
        factor_groups(a, q);
        for (ptrdiff_t i = 0; i < q; i++) {
            vec total = b[i];
            for (ptrdiff_t k = 0; k < i; k++) total -= a[lower(i, k)] * b[k];
            b[i] = total * a[lower(i, i)];
        }
        for (ptrdiff_t i = 0; i < q; i++) b[i] += sigma * load(deviations + i * stride + g);
        for (ptrdiff_t i = q - 1; i >= 0; i--) {
            const vec own = b[i] = b[i] * a[lower(i, i)] * load(scores + g);
            for (ptrdiff_t k = 0; k < i; k++) b[k] -= a[lower(i, k)] * own;
        }
        for (ptrdiff_t i = 0; i < q; i++) {
            vec total = splat(0);
            for (ptrdiff_t k = 0; k <= i; k++) total += inverse[i * q + k] * b[k];
            store(scores + (i + 1) * stride + g, total);
            store(deviations + i * stride + g, b[i]);
            coef[i] += b[i];
        }
        residual_products(products + g, stride, q, coef, b);
        vec left = load(products + lower(q, q) * stride + g);
        for (ptrdiff_t i = 0; i < q; i++) {
            store(pulls + i * stride + g, b[i]);
            left -= coef[i] * (b[i] + load(products + lower(q, i) * stride + g));
        }
        squares += left;
    }
    for (ptrdiff_t i = 0; i <= q; i++)
        for (ptrdiff_t j = 0; j <= i; j++) {
            vec total = splat(0);
            for (ptrdiff_t g = 0; g < stride; g += LANES)
                total += load(scores + i * stride + g) * load(scores + j * stride + g);
            scatter[i * (q + 1) + j] = sum(total);
        }
    return sum(squares);
}

/* Adds `amount` times `last` to the `changes` of one coefficient. Then gives the slope and the
 * curvature of minus half the residual squares, as that coefficient moves along `next`. */
static void move_groups(const double *curvatures, const double *pulls, double *changes,
                        const double *last, double amount, const double *next, ptrdiff_t stride,
                        double *out)
{
    vec slope = splat(0), curvature = splat(0);
    for (ptrdiff_t g = 0; g < stride; g += LANES) {
        const vec change = load(changes + g) + amount * load(last + g);
        const vec own = load(curvatures + g), along = load(next + g);
        store(changes + g, change);
        slope += along * (load(pulls + g) - own * change);
        curvature += own * along * along;
    }
    out[0] = sum(slope);
    out[1] = sum(curvature);
}
