/* The weights and counts of a block's rows: their roots, and the sums that a triangle tallies. */
#include "elementary.h"

/* roots = sqrt(weights * counts), padded with zeros, for up to 4,000 rows. Adds to `tally` the
 * counts of the rows of any weight, and then the sum of counts * log(weights). If models are
 * `abreast`, each of those two is a vector. Returns 0 at a negative or NaN weight or count. */
static int weigh(const double *weights, const double *counts, ptrdiff_t count, int abreast,
                 double *roots, double *tally)
{
    vec counted = splat(0), logs = splat(0), product = splat(1), doublings = splat(0), exponents;
    mask valid = ~(mask){0};
    for (ptrdiff_t i = 0; i < count + (-count & (BLM_PADDING - 1)); i += LANES) {
        vec weight = load(weights + i), copies = load(counts + i);
        if (i + LANES > count) {
            const mask present = ~lanes_from(larger(count - i, 0));
            weight = keep(present, weight), copies = keep(present, copies);
        }
        store(roots + i, square_root(weight * copies));
        /* A logarithm a row would cost more than all the rest, so plain weights are multiplied. */
        if (!any_lane((mask)(copies != 1) | ~(mask)(weight >= DBL_MIN))) {
            product *= mantissas(weight, &exponents);
            doublings += exponents, counted += 1;
            continue;
        }
        const mask live = (mask)(weight > 0) & (mask)(copies > 0), tiny = (mask)(weight < DBL_MIN);
        valid &= (mask)(weight >= 0) & (mask)(copies >= 0);
        counted += keep(live, copies);
        if (!any_lane(live & (mask)(weight != 1))) continue;
        logs += keep(live, copies * logarithm(choose(tiny, weight * 0x1p64, weight)));
        doublings -= keep(live & tiny, 64 * copies);
    }
    logs += logarithm(product) + doublings * (LOG_2_HIGH + LOG_2_LOW);
    if (abreast) {
        store(tally, load(tally) + counted);
        store(tally + LANES, load(tally + LANES) + logs);
    } else
        tally[0] += sum(counted), tally[1] += sum(logs);
    return !any_lane(~valid);
}
