/* A row of the Kalman filter in covariance form, which takes O(p²) where `wander` takes O(p³). */
#include "vector.h"

/* Takes a step of the walk, and sets `gain` to the covariance times `row`. `out` becomes the row's
 * mean, its variance, and the variance that it would have if the coefficients were independent. */
static void foresee(const blm_covariance *c, const double *row, const double *variances,
                    double elapsed, double *out)
{
    const ptrdiff_t size = c->size, ld = c->ld;
    vec mean = {0}, variance = {0}, apart = {0};
    for (ptrdiff_t l = 0; l < size; l += LANES) {
        const vec x = load(row + l);
        const vec diagonal = load(c->diagonal + l) + elapsed * load(variances + l);
        vec gain = diagonal * x, other = {0};
        apart += gain * x;
        ptrdiff_t i = 0;
        for (; i + 1 < size; i += 2) {
            gain += row[i] * load(c->between + i * ld + l);
            other += row[i + 1] * load(c->between + (i + 1) * ld + l);
        }
        if (i < size) gain += row[i] * load(c->between + i * ld + l);
        gain += other;
        store(c->diagonal + l, diagonal);
        store(c->gain + l, gain);
        mean += load(c->mean + l) * x;
        variance += gain * x;
    }
    out[0] = sum(mean), out[1] = sum(variance), out[2] = sum(apart);
}

/* Learns the row of `foresee`, given its error and the precision of that. Taking away the square
 * of one vector keeps the matrix exactly symmetric. */
static void correct(const blm_covariance *c, double error, double precision)
{
    const ptrdiff_t size = c->size, ld = c->ld;
    const double root = sqrt(precision);
    double *gain = c->gain, *between = c->between;
    for (ptrdiff_t l = 0; l < size; l += LANES) {
        const vec scaled = load(gain + l) * root;
        store(c->mean + l, load(c->mean + l) + scaled * (root * error));
        store(c->diagonal + l, load(c->diagonal + l) - scaled * scaled);
        store(gain + l, scaled);
    }
    for (ptrdiff_t l = 0; l < size; l += LANES) {
        const vec scaled = load(gain + l);
        mask columns;
        UNROLLED for (int lane = 0; lane < LANES; lane++) columns[lane] = l + lane;
        for (ptrdiff_t i = 0; i < size; i++) {
            double *at = between + i * ld + l;
            store(at, keep(columns != i, load(at) - gain[i] * scaled));
        }
    }
}
