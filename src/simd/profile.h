/* The evidence for one scale t = exp(x), with a value of x in each lane. tuning/profile.pxi has the
 * formula. Far out in x the values leave the range of elementary.h, and the library takes over. */
#include "elementary.h"

static vec by_library(double (*function)(double), vec values)
{
    for (int i = 0; i < LANES; i++) values[i] = function(values[i]);
    return values;
}

INLINE int all_between(vec values, double least, double most)
{
    return !any_lane(~((mask)(values >= least) & (mask)(values <= most)));
}

INLINE vec any_log(vec values)
{
    return all_between(values, DBL_MIN, DBL_MAX) ? logarithm(values) : by_library(log, values);
}

INLINE vec any_log1p(vec values)
{
    if (!all_between(values, 0, DBL_MAX)) return by_library(log1p, values);
    const vec rounded = 1 + values;
    return logarithm(rounded) + (values - (rounded - 1)) / rounded;
}

/* Fills in the first `count` points, up to a whole vector, from their x. */
static void measure_profile(const blm_profile *f, blm_points *points, ptrdiff_t count)
{
    for (ptrdiff_t l = 0; l < count; l += LANES) {
        const vec x = load(points->x + l);
        const vec t = all_between(x, -699, 699) ? exponential(x) : by_library(exp, x);
        vec rest = {0}, logs = {0}, product = splat(1), height;
        for (ptrdiff_t i = 0; i < f->count; i++) {
            const vec factor = 1 + t * f->values[i];
            rest += f->responses[i] * f->responses[i] / factor;
            if (any_lane((mask)(product * factor > 1e300)))
                logs += any_log(product), product = splat(1);
            product *= factor;
        }
        logs = f->repeats * (logs + any_log(product));
        if (f->tied) {
            height = (f->df * x - t * (f->residual + rest) - logs) / 2;
        } else {
            const vec squares = f->residual > 0 ? any_log1p(rest / f->residual) : any_log(rest);
            height = -(logs + f->df * squares) / 2 + f->prior.power * x -
                     f->prior.decay * any_log(1 + t / f->prior.scale) - f->prior.barrier / t;
        }
        store(points->t + l, t), store(points->rest + l, rest), store(points->height + l, height);
    }
}
