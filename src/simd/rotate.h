/* Givens rotations without square roots (Gentleman, 1973): rows into a triangle, or out of it. */
#include "vector.h"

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

/* Applies one column's rotations to the triangle's row `upper` and to the incoming rows. Adding a
 * correction is the more accurate form, unless the incoming rows outweigh the triangle's. */
INLINE void apply_rotations(double *upper, double *rows, ptrdiff_t ld, ptrdiff_t first,
                            ptrdiff_t width, const rotation *by, const int count,
                            const int outweighed)
{
    mask live = lanes_from(first - vector_start(first));
    for (ptrdiff_t l = vector_start(first); l < width; l += LANES) {
        vec u = load(upper + l);
        UNROLLED for (int i = 0; i < count; i++) {
            const vec x = load(rows + i * ld + l), rest = x - by[i].lead * u;
            u = outweighed ? by[i].cosine * u + by[i].sine * x : u + by[i].sine * rest;
            store(rows + i * ld + l, keep(live, outweighed ? rest * by[i].scale : rest));
        }
        store(upper + l, keep(live, u));
        live = lanes_from(0);
    }
}

/* Applies two columns' rotations to a vector of the triangle's two rows and of one incoming row. */
INLINE void rotate_pair(double *upper, double *row, ptrdiff_t ld, const mask *live,
                        const double *leads, const double *sines)
{
    vec x = load(row);
    UNROLLED for (int c = 0; c < 2; c++) {
        const vec u = load(upper + c * ld);
        __builtin_prefetch(upper + (c + 2) * ld, 1);
        x = keep(live[c], x - leads[c] * u);
        store(upper + c * ld, u + sines[c] * x);
    }
    store(row, x);
}

/* Takes one row through the columns while it changes their pivots by under half, and returns the
 * first that is left. A lone row would wait at each column for a division and for its own store.
 * So this tracks the weight's reciprocal, which only adds, and takes two columns a sweep. */
INLINE ptrdiff_t rotate_gently(const blm_triangle *t, double *row, double *weight)
{
    const ptrdiff_t size = t->size, width = t->width, ld = t->ld;
    const mask all[2] = {~(mask){0}, ~(mask){0}};
    double *pivots = t->pivots, left = *weight, variance = 1 / left;
    ptrdiff_t j = 0;
    if (!(fabs(left) > 1e-200 && fabs(left) < 1e200)) return 0;
    for (; j + 1 < size; j += 2) {
        double *upper = t->upper + j * ld;
        const double leads[2] = {row[j], row[j + 1] - row[j] * upper[j + 1]};
        const double gains[2] = {leads[0] * (1 / pivots[j]), leads[1] * (1 / pivots[j + 1])};
        const double between = variance + gains[0] * leads[0];
        const double after = between + gains[1] * leads[1];
        if (!(fabs(after - variance) < fabs(variance) / 2)) break;
        if (leads[0] == 0 && leads[1] == 0) continue;

        const double weights[2] = {1 / between, 1 / after};
        const double sines[2] = {weights[0] * gains[0], weights[1] * gains[1]};
        pivots[j] += left * leads[0] * leads[0];
        pivots[j + 1] += weights[0] * leads[1] * leads[1];
        left = weights[1], variance = after;

        ptrdiff_t l = vector_start(j);
        const mask live[2] = {lanes_from(j + 1 - l), lanes_from(j + 2 - l)};
        rotate_pair(upper + l, row + l, ld, live, leads, sines);
        for (l += LANES; l < width; l += LANES)
            rotate_pair(upper + l, row + l, ld, all, leads, sines);
    }
    *weight = left;
    return j;
}

INLINE void rotate_together(const blm_triangle *t, double *rows, double *weights, const int count)
{
    const ptrdiff_t size = t->size, width = t->width, ld = t->ld;
    double *upper = t->upper, *pivots = t->pivots, left[BLM_BATCH], unscale[BLM_BATCH];
    UNROLLED for (int i = 0; i < count; i++) left[i] = weights[i], unscale[i] = 1;

    const ptrdiff_t first = count == 1 ? rotate_gently(t, rows, left) : 0;
    for (ptrdiff_t j = first; j < size; j++) {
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
