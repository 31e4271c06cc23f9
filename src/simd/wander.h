/* A step of a random walk of the coefficients: the time update of an information filter.
 *
 * The step of coefficient j is one more unknown, with a row of its own for its prior. It enters row
 * i of the triangle with the entry U[i, j], and rotating rows j, ..., 0 into its own row eliminates
 * it. From the bottom up they stay triangular, and each pivot is only multiplied by a number
 * between 0 and 1, so the matrix cannot lose its definiteness. */
#include "vector.h"

/* Takes row i, at one vector, through an elimination. `gathered` sums the rows below it. */
INLINE vec pass_row(double *upper, vec gathered, double loss, double share, ptrdiff_t diagonal)
{
    static const double unit[2 * BLM_PADDING] = {[BLM_PADDING] = 1};
    const vec u = load(upper);
    store(upper, u - loss * gathered);
    return gathered + share * (diagonal < 0 ? u : u + load(unit + BLM_PADDING - diagonal));
}

/* Adds elapsed * variances[j] to the variance of each coefficient. `scratch` holds two rows. */
static void wander(const blm_triangle *t, const double *variances, double elapsed, double *scratch)
{
    const ptrdiff_t size = t->size, ld = t->ld, last = vector_start(t->width - 1);
    double *upper = t->upper, *pivots = t->pivots, *losses = scratch, *shares = scratch + ld;
    for (ptrdiff_t j = size - 1; j >= 0; j--) {
        const double step = elapsed * variances[j];
        if (!(step > LEAST_PIVOT)) continue;
        double reciprocal = step < 1e200 ? step : 1e200, total = 1 / reciprocal, lead = 1;
        vec gathered = splat(0);
        for (ptrdiff_t i = j; i >= 0; i--) {
            const double pivot = pivots[i], before = total;
            losses[i] = shares[i] = 0;
            /* An empty row says nothing, and a constraint is on a coefficient that stays put. */
            if (pivot > 0 && pivot <= DBL_MAX) {
                const double loss = lead * reciprocal, share = pivot * lead;
                total += share * lead;
                reciprocal = 1 / total;
                pivots[i] = pivot * (before * reciprocal);
                losses[i] = loss, shares[i] = share;
                gathered = pass_row(upper + i * ld + last, gathered, loss, share, i - last);
            }
            /* Row 0 is that of the level at the origin, which a slope's step moves too. */
            lead = i > 1 ? upper[(i - 1) * ld + j] : upper[j] + t->origin[j];
        }
        for (ptrdiff_t l = 0; l < last; l += LANES) {
            ptrdiff_t i = smaller(j, l + LANES - 1);
            gathered = splat(0);
            for (; i >= l; i--)
                gathered = pass_row(upper + i * ld + l, gathered, losses[i], shares[i], i - l);
            for (; i >= 0; i--)
                gathered = pass_row(upper + i * ld + l, gathered, losses[i], shares[i], -1);
        }
    }
}
