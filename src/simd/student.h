/* Mixtures of Student-t distributions that share their degrees of freedom.
 *
 * The incomplete beta function would be nearly all of their cost. If many mixtures share their df,
 * the standard tail comes from a table, whose row i is the Taylor series about i / BLM_T_STEPS.
 * Otherwise, and past the table, it comes from a series or a continued fraction in each lane. */
#include "elementary.h"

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

/* Finds what `exact_tail` needs to know about the df. */
static void prepare_student(blm_student *t)
{
    const double r = 1 / t->df;
    /* The peak is a ratio of gamma functions, whose asymptotic series serves from 32 df. */
    double df = t->df, above = 1, below = 1;
    for (; df < 32; df += 2) above *= df, below *= df + 1;
    const double s = 1 / (df * df);
    const double log_ratio =
        (-1. / 4 + s * (1. / 24 + s * (-1. / 20 + s * (17. / 112 - s * 31 / 36)))) / df;
    t->peak = 0.3989422804014327 * exp(log_ratio) * above / below * (r ? sqrt(df / t->df) : 1);
    for (int first = 0; first < BLM_T_DEPTH; first += LANES) {
        vec n = splat(first + 1);
        UNROLLED for (int i = 0; i < LANES; i++) n[i] += i;
        store(t->ratios + first, (1 + (2 * n - 1) * r) / (2 * n + 1));
        store(t->numerators + first,
              n * (1 + (n - 1) * r) / ((1 + (2 * n - 2) * r) * (1 + 2 * n * r)));
    }
    t->prepared_df = t->df;
}

/* The mass between 0 and z over z f(z): a series of positive terms in z² / (1 + z² / df). */
INLINE vec central_series(const blm_student *t, vec x)
{
    vec term = splat(1), total = term;
    for (int n = 0; n < BLM_T_DEPTH && any_lane((mask)(term > 1e-16 * total)); n += 8)
        UNROLLED for (int i = 0; i < 8; i++) total += term *= t->ratios[n + i] * x;
    return total;
}

/* Gauss's continued fraction for 2F1(1/2, 1; df / 2 + 1; -df x), whose terms are positive too. */
INLINE vec tail_fraction(const blm_student *t, vec x)
{
    vec above = splat(1), below = above, last_above = {0}, last_below = above, gap = above;
    for (int n = 0; n < BLM_T_DEPTH && any_lane((mask)(gap > 1e-15 * above * last_below)); n += 8) {
        UNROLLED for (int i = 0; i < 8; i++) {
            const vec numerator = t->numerators[n + i] * x;
            const vec next_above = above + numerator * last_above;
            const vec next_below = below + numerator * last_below;
            last_above = above, last_below = below, above = next_above, below = next_below;
            gap *= numerator;
        }
    }
    return above / below;
}

/* The tail and the density at 0 <= z < 1e100, to about 13 digits, or 0 under 1e-300. */
INLINE vec exact_tail(blm_student *t, vec z, vec *density)
{
    if (t->prepared_df != t->df) prepare_student(t);
    const double r = t->df > 1e30 ? 0 : 1 / t->df;
    const vec square = z * z, growth = 1 + square * r, shrink = r ? 1 / growth : growth;
    vec logs = square;
    if (r) logs = (t->df - 1) * (logarithm(growth) + (square * r - (growth - 1)) * shrink);
    const vec grown = t->peak * exponential(-0.5 * logs);
    const mask far = (mask)(square * (1. / 9 + r) > 1);
    *density = grown * shrink;
    vec tail = 0.5 - z * *density * central_series(t, keep(~far, square * shrink));
    if (any_lane(far)) {
        const vec inverse = keep(far, 1 / z);
        tail = choose(far, grown * inverse * tail_fraction(t, inverse * inverse), tail);
    }
    return tail;
}

INLINE vec load_up_to(const double *from, ptrdiff_t count)
{
    return load_some((const char *)from, count, 0);
}

/* Adds the Taylor coefficients of the components' cdfs from the second on, each times its power.
 * They follow from the density by (1 + z² / df) f' = -(1 + 1 / df) z f. */
INLINE void add_curvature(vec *totals, vec density, vec z, vec precision, double r)
{
    const vec rate = r ? precision / (1 + z * z * r) : precision;
    const vec once = z * rate, twice = precision * rate;
    vec last = {0};
    UNROLLED for (int k = 0; k < BLM_T_ORDER - 1; k++) {
        const vec next = (1 + (2 * k + 1) * r) * (-1. / (k + 1)) * once * density +
                         (1 + k * r) * (-1. / (k + 1)) * twice * last;
        last = density;
        totals[k] += density = next;
    }
}

INLINE void sum_components(
    const blm_mixture *m, blm_student *t, double at, const int with_series, double *sums)
{
    const double r = 1 / t->df;
    vec below = {0}, density = {0}, height = {0}, reach = splat(INFINITY), higher[BLM_T_ORDER - 1];
    zero_each(higher, BLM_T_ORDER - 1);
    for (ptrdiff_t l = 0; l < m->count; l += LANES) {
        const ptrdiff_t left = smaller(m->count - l, LANES);
        const mask live = ~lanes_from(left);
        const vec weight = load_up_to(m->weights + l, left);
        const vec gap = at - load_up_to(m->means + l, left);
        const vec scale = choose(live, load_up_to(m->scales + l, left), splat(INFINITY));
        vec precision = 1 / scale, z = keep(live, gap * precision), tail = {0}, fall = {0};
        const vec size = magnitude(z);
        const mask near = t->table ? (mask)(size < BLM_T_REACH) : (mask){0};
        height += weight * precision;
        if (t->table) {
            const vec rounded = keep(near, size) * BLM_T_STEPS + ROUNDER;
            const vec offset = size - (rounded - ROUNDER) / BLM_T_STEPS;
            tail = read_table(t->table, (bits)rounded - (bits)splat(ROUNDER), offset, &fall);
            fall = -fall;
        }
        if (any_lane(~near)) {
            const mask finite = (mask)(size < 1e100);
            const mask unknown = (mask)(z != z) & ~((mask)(scale == 0) & (mask)(gap == gap));
            vec standard;
            const vec exact = exact_tail(t, keep(finite & ~near, size), &standard);
            tail = choose(near, tail, choose(finite, exact, keep(unknown, z)));
            fall = choose(near, fall, keep(finite, standard));
            z = keep(finite, z), precision = keep(finite, precision);
        }
        below += weight * choose((mask)(gap >= 0), 1 - tail, tail);
        density += fall *= weight * precision;
        if (with_series) {
            const vec distance = choose((mask)(size > 1), magnitude(gap), scale);
            reach = choose((mask)(distance < reach), distance, reach);
            add_curvature(higher, fall, z, precision, r);
        }
    }
    sums[0] = sum(below), sums[1] = sum(density), sums[2] = sum(height);
    if (!with_series) return;
    UNROLLED for (int k = 2; k <= BLM_T_ORDER; k++) sums[k] = sum(higher[k - 2]) / k;
    double least = reach[0];
    for (int i = 1; i < LANES; i++) least = reach[i] < least ? reach[i] : least;
    sums[BLM_T_ORDER + 1] = least;
}

/* sums = the cdf at `at`, and the density less any point masses. Then comes sum(weights / scales),
 * or else the rest of the cdf's Taylor series up to BLM_T_ORDER, and its reach: the least that a
 * component has of the larger of its scale and its distance. */
static void t_sums(const blm_mixture *m, blm_student *t, double at, int with_series, double *sums)
{
    if (with_series) sum_components(m, t, at, 1, sums);
    else sum_components(m, t, at, 0, sums);
}

/* out = the least and the greatest of means + standard * scales, a guess at the mixture's quantile,
 * and the number of point masses. These do not move, even if `standard` is infinite. */
static void t_bracket(const blm_mixture *m, double standard, double *out)
{
    double origin = 0, heaviest = 0; /* a mean that counts, from which squares keep their digits */
    for (ptrdiff_t l = 0; l < m->count; l += 1 + m->count / 8)
        if (m->weights[l] > heaviest) heaviest = m->weights[l], origin = m->means[l];
    vec least = splat(INFINITY), most = splat(-INFINITY), atoms = {0};
    vec mean = {0}, square = {0}, width = {0};
    for (ptrdiff_t l = 0; l < m->count; l += LANES) {
        const ptrdiff_t left = smaller(m->count - l, LANES);
        const vec scale = load_up_to(m->scales + l, left);
        const vec weight = load_up_to(m->weights + l, left);
        const mask live = ~lanes_from(left), atom = (mask)(scale == 0);
        const vec own = load_up_to(m->means + l, left) + keep(~atom, standard * scale);
        least = choose(live & ((mask)(own < least) | (mask)(own != own)), own, least);
        most = choose(live & (mask)(own > most), own, most);
        mean += weight * (own - origin), square += weight * (own - origin) * (own - origin);
        width += weight * scale;
        atoms += keep(live & atom, splat(1));
    }
    /* The scatter of the components' own quantiles widens the mixture, as if it were Normal. */
    const double shift = sum(mean), scale = sum(width), scatter = sum(square) - shift * shift;
    const double widening = standard * (sqrt(scale * scale + scatter) - scale);
    out[2] = origin + shift + (fabs(widening) < fabs(standard) * scale ? widening : 0);
    out[0] = least[0], out[1] = most[0], out[3] = sum(atoms);
    for (int i = 1; i < LANES; i++) {
        if (least[i] < out[0] || isnan(least[i])) out[0] = least[i];
        if (most[i] > out[1]) out[1] = most[i];
    }
}
