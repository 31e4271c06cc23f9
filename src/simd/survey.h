/* One look at a block of rows, to check their range and count what a ledger needs. */
#include "vector.h"

#define PLAINLY_IN_RANGE 1e80

/* The lanes of some magnitudes that are not small integers. */
INLINE mask fractional(vec v) { return (v > 100) | (v + ROUNDER - ROUNDER != v); }

/* Whether a column starts with a fraction of some weight, and has no zero and nothing out of range.
 * Most do, and need no closer look. The bits of magnitudes are in the order of their values. */
INLINE int is_ordinary(const double *column, const double *roots, ptrdiff_t count,
                       blm_lookahead *ahead, ptrdiff_t lines)
{
    if (count < LANES || !any_lane((load(roots) > 0) & fractional(magnitude(load(column)))))
        return 0;
    mask signs = {0};
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const mask v = (mask)magnitude(load(column + smaller(i, count - LANES)));
        signs |= (v - 1) | ((mask)splat(PLAINLY_IN_RANGE) - v);
        fetch(ahead, lines);
    }
    return !any_lane(signs < 0);
}

/* Looks over a block [x, y], given the `roots` of its weights. Returns how many have any weight, or -1
 * unless all are plainly in range. Adds the zeros in those rows to `zeros`, by column, and to
 * `fractions` something positive unless they hold small integers and have ordinary weights. */
static ptrdiff_t survey(const double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t width,
                        const double *roots, double *zeros, double *fractions,
                        blm_lookahead ahead)
{
    const ptrdiff_t whole = vector_start(count - 1);
    const mask all = ~(mask){0}, last = ~lanes_from(count - whole);
    const vec one = splat(1);
    const ptrdiff_t lines = pace(ahead, width * count / LANES);
    vec live = splat(0), wild = splat(0), unusual = splat(0);
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const mask real = i < whole ? all : last;
        const vec w = load(roots + i);
        live += keep(real & (w > 0), one);
        wild += keep(real & ~((w >= 0) & (w < 1e25)), one);
        unusual += keep(real & (w > 0) & ((w <= 0.1) | (w >= 10)), one);
    }
    for (ptrdiff_t j = 0; j < width; j++) {
        if (is_ordinary(block + j * stride, roots, count, &ahead, lines)) {
            fractions[j] += 1;
            continue;
        }
        vec zero = splat(0), fraction = unusual, size = splat(0);
        for (ptrdiff_t i = 0; i < count; i += LANES) {
            const mask real = i < whole ? all : last, counts = real & (load(roots + i) > 0);
            const vec v = magnitude(keep(real, load(block + j * stride + i)));
            fetch(&ahead, lines);
            size += v;
            zero += keep(counts & (v == 0), one);
            fraction += keep(counts & fractional(v), one);
        }
        wild += keep(~(size < PLAINLY_IN_RANGE), one);
        zeros[j] += sum(zero), fractions[j] += sum(fraction);
    }
    return sum(wild) > 0 ? -1 : (ptrdiff_t)sum(live);
}
