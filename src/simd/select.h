/* The values of a given rank, by a selection that takes no branch on a value. Its pivots come from
 * a sample, and lie just inside the rank, so one round leaves few values if that is in a tail. */
#include "vector.h"

#define PIVOT_SAMPLE 16

/* Up to LANES values from the i-th of `count`, and then NaN, which no comparison picks. */
INLINE vec load_from(const double *values, ptrdiff_t i, ptrdiff_t count)
{
    if (i + LANES <= count) return load(values + i);
    const vec some = load_some((const char *)(values + i), count - i, 0);
    return choose(lanes_from(count - i), splat(NAN), some);
}

INLINE double pivot_near(const double *values, ptrdiff_t count, ptrdiff_t rank)
{
    const ptrdiff_t size = smaller(count, PIVOT_SAMPLE), step = count / size;
    const ptrdiff_t place = count == size ? rank : rank * size / count + (2 * rank < count ? 1 : -1);
    double sample[PIVOT_SAMPLE], pivot = -INFINITY;
    for (ptrdiff_t i = 0; i < PIVOT_SAMPLE; i++) sample[i] = i < size ? values[i * step] : NAN;
    for (ptrdiff_t l = 0; l < size; l += LANES) {
        const vec own = load(sample + l);
        vec below = {0};
        for (ptrdiff_t i = 0; i < size; i++) below += keep((mask)(sample[i] < own), splat(1));
        const vec early = choose((mask)(below <= (double)place), own, splat(NAN));
        UNROLLED for (int i = 0; i < LANES; i++) pivot = early[i] > pivot ? early[i] : pivot;
    }
    return pivot;
}

/* pair = what would be at `rank` and after it if the values were sorted, with infinity at the end.
 * `scratch` has room for count + LANES. With NaNs among the values, the pair is arbitrary. */
static void select_pair(const double *values, ptrdiff_t count, ptrdiff_t rank, double *scratch,
                        double *pair)
{
    for (pair[1] = INFINITY;; values = scratch) {
        const double pivot = pivot_near(values, count, rank);
        mask under = {0}, over = {0};
        for (ptrdiff_t i = 0; i < count; i += LANES) {
            const vec v = load_from(values, i, count);
            under -= (mask)(v < pivot), over -= (mask)(v > pivot);
        }
        ptrdiff_t below = 0, through = count, kept = 0;
        UNROLLED for (int i = 0; i < LANES; i++) below += under[i], through -= over[i];
        if (rank < below || rank + 1 < through) pair[1] = pivot;
        pair[0] = pivot;
        if (below <= rank && rank + 1 < through) return;

        const double sign = rank < below ? 1 : -1;
        for (ptrdiff_t i = 0; i < count; i += LANES) {
            const vec v = load_from(values, i, count);
            kept += store_chosen(scratch + kept, v, (mask)(sign * v < sign * pivot));
        }
        if (below <= rank && rank < through) { /* so the next is the least that was kept */
            while (kept--) pair[1] = scratch[kept] < pair[1] ? scratch[kept] : pair[1];
            return;
        }
        rank -= rank < below ? 0 : through, count = kept;
    }
}
