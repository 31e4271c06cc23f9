/* The standard deviations of many normal or Student-t predictions. */
#include "vector.h"

/* out = sqrt(spreads + noise) * sqrt(variances * dfs / (dfs - 2)), or without that ratio if `dfs` is
 * NULL. Any `noises` take the place of `noise`. Returns whether there was no overflow, and no zero to
 * multiply by infinity. */
static int t_deviations(const double *spreads, double noise, const double *noises,
                        const double *variances, const double *dfs, ptrdiff_t count, double *out)
{
    vec doubts = splat(0);
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const ptrdiff_t some = smaller(count - i, LANES);
        const vec share = load_some((const char *)(spreads + i), some, 0) +
                          (noises ? load_some((const char *)(noises + i), some, 0) : splat(noise));
        vec variance = load_some((const char *)(variances + i), some, 0);
        mask doubtful = (share == 0) | (share == INFINITY);
        if (dfs) {
            const vec df = load_some((const char *)(dfs + i), some, 0);
            const vec mean = variance * choose(df <= 2, splat(INFINITY), df / (df - 2));
            variance = keep(variance != 0, mean);
            doubtful |= (df > 2) & (variance == INFINITY);
        }
        doubts += keep(doubtful & ~lanes_from(some), splat(1));
        store_some(out + i, square_root(share) * square_root(variance), some);
    }
    return sum(doubts) == 0;
}
