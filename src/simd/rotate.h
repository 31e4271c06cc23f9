/* Givens rotations without square roots (Gentleman, 1973): rows into a triangle, or out of it. */
#include "vector.h"

#define LEAST_PIVOT 1e-300 /* smaller pivots count as zero, so that reciprocals stay finite */

typedef struct {
    double lead, cosine, sine;
    double scale; /* of what is left of the incoming row, whose weight makes up for it */
} rotation;

/* The rotation that moves `lead`, of a row with `weight`, into `pivot`; updates those two.
 * An infinite weight makes the row a constraint, and an infinite pivot is one. */
INLINE rotation find_rotation(double *pivot, double *weight, double lead)
{
    const double before = *pivot, scaled = *weight * lead, after = before + scaled * lead;
    if (__builtin_expect(after > LEAST_PIVOT && after <= DBL_MAX, 1)) {
        const double reciprocal = 1 / after, cosine = before * reciprocal;
        *pivot = after;
        /* A row that swamps a pivot leaves huge values of tiny weight. After several pivots that
         * hold only rounding, as collinear columns have, that weight would underflow. */
        if (__builtin_expect(cosine < 1e-10 && before > 0, 0)) {
            *weight = before * (scaled * lead * reciprocal);
            return (rotation){lead, cosine, scaled * reciprocal, 1 / lead};
        }
        *weight *= cosine;
        return (rotation){lead, cosine, scaled * reciprocal, 1};
    }
    if (lead == 0 || *weight == 0) return (rotation){0, 1, 0, 1};
    if (isinf(*weight) && !isinf(before)) {
        *pivot = INFINITY;
        *weight = before;
        return (rotation){lead, 0, 1 / lead, 1 / lead};
    }
    *pivot = after > LEAST_PIVOT ? after : 0;
    return (rotation){lead, 1, 0, 1};
}

/* Applies one column's rotations to a vector of the triangle's row and of the incoming rows. Adding
 * a correction is the more accurate form, unless the incoming rows outweigh the triangle's. */
INLINE void rotate_vector(double *upper, double *rows, ptrdiff_t ld, mask live, const rotation *by,
                          const int count, const int outweighed)
{
    vec u = load(upper);
    if (count == 1) __builtin_prefetch(upper + ld, 1); /* one row is bound by memory */
    UNROLLED for (int i = 0; i < count; i++) {
        const vec x = load(rows + i * ld), rest = x - by[i].lead * u;
        u = outweighed ? by[i].cosine * u + by[i].sine * x : u + by[i].sine * rest;
        store(rows + i * ld, keep(live, outweighed ? rest * by[i].scale : rest));
    }
    store(upper, keep(live, u));
}

INLINE void apply_rotations(double *upper, double *rows, ptrdiff_t ld, ptrdiff_t first,
                            ptrdiff_t width, const rotation *by, const int count,
                            const int outweighed)
{
    ptrdiff_t l = vector_start(first);
    if (l >= width) return;
    rotate_vector(upper + l, rows + l, ld, lanes_from(first - l), by, count, outweighed);
    for (l += LANES; l < width; l += LANES)
        rotate_vector(upper + l, rows + l, ld, ~(mask){0}, by, count, outweighed);
}

INLINE void rotate_together(const blm_triangle *t, double *rows, double *weights, const int count)
{
    const ptrdiff_t size = t->size, width = t->width, ld = t->ld;
    double *upper = t->upper, *pivots = t->pivots, left[BLM_BATCH], unscale[BLM_BATCH];
    UNROLLED for (int i = 0; i < count; i++) left[i] = weights[i], unscale[i] = 1;

    for (ptrdiff_t j = 0; j < size; j++) {
        int empty = 1;
        UNROLLED for (int i = 0; i < count; i++) empty = empty && rows[i * ld + j] == 0;
        if (empty) continue;

        rotation by[BLM_BATCH];
        double pivot = pivots[j];
        UNROLLED for (int i = 0; i < count; i++)
            by[i] = find_rotation(&pivot, &left[i], rows[i * ld + j]);
        const int outweighed = pivot > 2 * pivots[j];
        pivots[j] = pivot;
        if (outweighed) {
            apply_rotations(upper + j * ld, rows, ld, j + 1, width, by, count, 1);
            UNROLLED for (int i = 0; i < count; i++) unscale[i] *= by[i].scale * by[i].scale;
        } else
            apply_rotations(upper + j * ld, rows, ld, j + 1, width, by, count, 0);
    }

    UNROLLED for (int i = 0; i < count; i++) {
        if (left[i] != 0)
            for (ptrdiff_t l = size; l < width; l++)
                pivots[l] += left[i] * rows[i * ld + l] * rows[i * ld + l];
        weights[i] = left[i] * unscale[i];
    }
}

/* Adds rows.T @ diag(weights) @ rows to the triangle's matrix, for up to BLM_BATCH rows `ld` apart
 * with zero padding. A negative weight removes a row. On exit the rows are spent, and
 * each weight is divided by one plus its row's weighted leverage. */
static void rotate(const blm_triangle *t, double *rows, double *weights, ptrdiff_t count)
{
    if (count == BLM_BATCH) rotate_together(t, rows, weights, BLM_BATCH);
    else
        for (ptrdiff_t i = 0; i < count; i++) rotate_together(t, rows + i * t->ld, weights + i, 1);
}
