/* Mixtures of Student-t distributions that share their degrees of freedom.
 *
 * The incomplete beta function would be nearly all of their cost, so the tail of the one standard
 * distribution comes from a table. Row i of it is the Taylor series about i / BLM_T_STEPS. */
#include "vector.h"

/* The polynomials in some rows of the table, and their derivatives, at an offset for each. */
INLINE vec read_table(const double *table, bits rows, vec offset, vec *slope)
{
    vec value = *slope = splat(0);
    UNROLLED for (int first = BLM_T_TERMS - LANES; first >= 0; first -= LANES) {
        vec terms[LANES];
        UNROLLED for (int i = 0; i < LANES; i++)
            terms[i] = load(table + BLM_T_TERMS * rows[i] + first);
        transpose(terms);
        UNROLLED for (int i = LANES - 1; i >= 0; i--) {
            *slope = *slope * offset + value;
            value = value * offset + terms[i];
        }
    }
    return value;
}

/* The tail and the density past the table, by the hypergeometric series in -df / z². */
static double far_tail(double z, double df, double peak, double *density)
{
    *density = 0;
    if (!(df < 60 && z < 1e100)) return isnan(z) ? z : 0; /* under 1e-22 is left */
    double term = 1, total = 1;
    for (double i = 0; fabs(term) > 1e-14; i++)
        total += term *= -df / (z * z) * (i + 0.5) / (df / 2 + 1 + i);
    *density = peak * exp(-(df + 1) / 2 * log1p(z * z / df));
    return *density * total * (df + z * z) / (df * z);
}

INLINE vec load_up_to(const double *from, ptrdiff_t count)
{
    return load_some((const char *)from, count, 0);
}

/* sums = the cdf at `at`, the density less any point masses, and sum(weights / scales). */
static void t_sums(const blm_mixture *m, const double *table, double df, double at, double *sums)
{
    vec below = {0}, density = {0}, height = {0};
    for (ptrdiff_t l = 0; l < m->count; l += LANES) {
        const ptrdiff_t left = smaller(m->count - l, LANES);
        const mask live = ~lanes_from(left);
        const vec weight = load_up_to(m->weights + l, left);
        const vec gap = at - load_up_to(m->means + l, left);
        const vec precision = 1 / choose(live, load_up_to(m->scales + l, left), splat(1));
        const vec z = keep(live & ~(mask)splat(-0.0), gap * precision); /* without its sign */
        const mask near = (mask)(z < BLM_T_REACH);
        const vec rounded = keep(near, z) * BLM_T_STEPS + ROUNDER;
        const vec offset = z - (rounded - ROUNDER) / BLM_T_STEPS;
        vec slope, tail = read_table(table, (bits)rounded - (bits)splat(ROUNDER), offset, &slope);
        vec fall = -slope * precision;
        if (sum(keep(~near, splat(1))))
            for (ptrdiff_t i = 0; i < left; i++) {
                if (near[i]) continue;
                const int atom = m->scales[l + i] == 0 && !isnan(gap[i]);
                double standard;
                tail[i] = far_tail(atom ? INFINITY : z[i], df, -table[1], &standard);
                fall[i] = atom ? 0 : standard * precision[i];
            }
        below += weight * choose((mask)(gap >= 0), 1 - tail, tail);
        density += weight * fall;
        height += weight * precision;
    }
    sums[0] = sum(below), sums[1] = sum(density), sums[2] = sum(height);
}

/* out = the least and the greatest of means + standard * scales, their weighted mean, and the
 * number of point masses. These do not move, even if `standard` is infinite. */
static void t_bracket(const blm_mixture *m, double standard, double *out)
{
    vec least = splat(INFINITY), most = splat(-INFINITY), mean = {0}, atoms = {0};
    for (ptrdiff_t l = 0; l < m->count; l += LANES) {
        const ptrdiff_t left = smaller(m->count - l, LANES);
        const vec scale = load_up_to(m->scales + l, left);
        const mask live = ~lanes_from(left), atom = (mask)(scale == 0);
        const vec own = load_up_to(m->means + l, left) + keep(~atom, standard * scale);
        least = choose(live & ((mask)(own < least) | (mask)(own != own)), own, least);
        most = choose(live & (mask)(own > most), own, most);
        mean += load_up_to(m->weights + l, left) * own;
        atoms += keep(live & atom, splat(1));
    }
    out[0] = least[0], out[1] = most[0], out[2] = sum(mean), out[3] = sum(atoms);
    for (int i = 1; i < LANES; i++) {
        if (least[i] < out[0] || isnan(least[i])) out[0] = least[i];
        if (most[i] > out[1]) out[1] = most[i];
    }
}
