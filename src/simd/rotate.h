/* Givens rotations without square roots (Gentleman, 1973): rows into a triangle, or out of it. */
#include "vector.h"

#define TILE_VECTORS (LANES == 8 ? 4 : 2) /* PANEL + 1 rows of as many fit in the registers */
#define BROAD_ROWS (8 * LANES)            /* columns still to go, from which tiles pay */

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

enum outcome { UNTOUCHED, CORRECTED, OUTWEIGHED };

/* Moves the rows' entries in column j into its pivot, and applies those rotations, `by`, as far as
 * column `end`. Updates the weights that are `left`, and the factors that `unscale` them. */
INLINE enum outcome rotate_column(const blm_triangle *t, ptrdiff_t j, ptrdiff_t end, double *rows,
                                  double *left, double *unscale, rotation *by, const int count)
{
    const ptrdiff_t ld = t->ld;
    int empty = 1;
    UNROLLED for (int i = 0; i < count; i++) empty = empty && rows[i * ld + j] == 0;
    if (empty) return UNTOUCHED;

    double pivot = t->pivots[j];
    UNROLLED for (int i = 0; i < count; i++)
        by[i] = find_rotation(&pivot, &left[i], rows[i * ld + j]);
    const int outweighed = pivot > 2 * t->pivots[j];
    t->pivots[j] = pivot;
    if (!outweighed) {
        apply_rotations(t->upper + j * ld, rows, ld, j + 1, end, by, count, 0);
        return CORRECTED;
    }
    apply_rotations(t->upper + j * ld, rows, ld, j + 1, end, by, count, 1);
    UNROLLED for (int i = 0; i < count; i++) unscale[i] *= by[i].scale * by[i].scale;
    return OUTWEIGHED;
}

/* Applies the corrections of PANEL columns to a tile of their rows of the triangle, and to a batch
 * of incoming rows, each of which is then read and written only once. */
INLINE void correct_tile(double *upper, double *rows, ptrdiff_t ld, rotation by[][BLM_BATCH])
{
    vec u[PANEL][TILE_VECTORS];
    UNROLLED for (int c = 0; c < PANEL; c++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
            u[c][v] = load(upper + c * ld + v * LANES);
            __builtin_prefetch(upper + (PANEL + c) * ld + v * LANES, 1, 2);
        }
    for (int i = 0; i < BLM_BATCH; i++) {
        vec x[TILE_VECTORS];
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) x[v] = load(rows + i * ld + v * LANES);
        UNROLLED for (int c = 0; c < PANEL; c++)
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
                x[v] -= by[c][i].lead * u[c][v];
                u[c][v] += by[c][i].sine * x[v];
            }
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) store(rows + i * ld + v * LANES, x[v]);
    }
    UNROLLED for (int c = 0; c < PANEL; c++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) store(upper + c * ld + v * LANES, u[c][v]);
}

/* Takes a batch through the columns of a broad triangle, PANEL at a time, and returns the first
 * that is left. The far part of the rows, in whole tiles, waits for all of a panel's rotations. */
static ptrdiff_t rotate_panels(const blm_triangle *t, double *rows, double *left, double *unscale)
{
    const ptrdiff_t ld = t->ld, end = vector_start(t->width + LANES - 1);
    const ptrdiff_t tile = TILE_VECTORS * LANES;
    ptrdiff_t top = 0;
    for (; top + PANEL <= t->size && top + BROAD_ROWS <= end; top += PANEL) {
        const ptrdiff_t far = end - (end - top - PANEL - 1) / tile * tile;
        double *upper = t->upper + top * ld;
        rotation by[PANEL][BLM_BATCH];
        enum outcome outcomes[PANEL];
        int corrected = 0;
        for (int c = 0; c < PANEL; c++) {
            outcomes[c] = rotate_column(t, top + c, far, rows, left, unscale, by[c], BLM_BATCH);
            corrected += outcomes[c] == CORRECTED;
        }
        if (corrected == PANEL)
            for (ptrdiff_t l = far; l < end; l += tile) correct_tile(upper + l, rows + l, ld, by);
        else
            for (int c = 0; c < PANEL; c++)
                if (outcomes[c] != UNTOUCHED)
                    apply_rotations(upper + c * ld, rows, ld, far, end, by[c], BLM_BATCH,
                                    outcomes[c] == OUTWEIGHED);
    }
    return top;
}

INLINE void rotate_together(const blm_triangle *t, double *rows, double *weights, const int count)
{
    const ptrdiff_t size = t->size, width = t->width, ld = t->ld;
    double *pivots = t->pivots, left[BLM_BATCH], unscale[BLM_BATCH];
    UNROLLED for (int i = 0; i < count; i++) left[i] = weights[i], unscale[i] = 1;

    ptrdiff_t j = count == 1           ? rotate_gently(t, rows, left)
                  : width > BROAD_ROWS ? rotate_panels(t, rows, left, unscale)
                                       : 0;
    for (; j < size; j++) {
        rotation by[BLM_BATCH];
        rotate_column(t, j, width, rows, left, unscale, by, count);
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
