/* From cross products to a triangle. */
#include "vector.h"

INLINE void combine_vectors(double *out, const double *rows, ptrdiff_t ld, const double *factors,
                            ptrdiff_t count, const int vectors)
{
    vec rest[4];
    UNROLLED for (int v = 0; v < vectors; v++) rest[v] = load(out + v * LANES);
    for (ptrdiff_t i = 0; i < count; i++)
        UNROLLED for (int v = 0; v < vectors; v++)
            rest[v] -= factors[i] * load(rows + i * ld + v * LANES);
    UNROLLED for (int v = 0; v < vectors; v++) store(out + v * LANES, rest[v]);
}

/* out[:length] -= factors[:count] @ rows[:count, :length] */
static inline void combine(double *out, const double *rows, ptrdiff_t ld, const double *factors,
                           ptrdiff_t count, ptrdiff_t length)
{
    ptrdiff_t l = 0;
    for (; l + 3 * LANES < length; l += 4 * LANES)
        combine_vectors(out + l, rows + l, ld, factors, count, 4);
    for (; l < length; l += LANES) combine_vectors(out + l, rows + l, ld, factors, count, 1);
}

/* Takes what the rows above explain from PANEL rows, in some `vectors` from column l on. */
INLINE void eliminate_strip(const blm_triangle *t, ptrdiff_t top, ptrdiff_t l, const int vectors)
{
    const ptrdiff_t ld = t->ld;
    double *out = t->upper + top * ld + l;
    vec rest[PANEL][STRIP];
    UNROLLED for (int r = 0; r < PANEL; r++)
        UNROLLED for (int v = 0; v < vectors; v++) rest[r][v] = load(out + r * ld + v * LANES);
    for (ptrdiff_t i = 0; i < top; i++) {
        const double *above = t->upper + i * ld;
        vec scaled[STRIP];
        UNROLLED for (int v = 0; v < vectors; v++)
            scaled[v] = t->pivots[i] * load(above + l + v * LANES);
        UNROLLED for (int r = 0; r < PANEL; r++)
            UNROLLED for (int v = 0; v < vectors; v++) rest[r][v] -= above[top + r] * scaled[v];
    }
    UNROLLED for (int r = 0; r < PANEL; r++)
        UNROLLED for (int v = 0; v < vectors; v++) store(out + r * ld + v * LANES, rest[r][v]);
}

/* Cholesky without square roots: turns the sums that `gram` left into a triangle, in place.
 * Column j counts as zero where floors[j] is zero. One whose pivot is under its floor is set aside:
 * it keeps its fit on the earlier columns, with a zero pivot. Returns whether none was. */
static int eliminate(const blm_triangle *t, const double *floors, double *scratch)
{
    const ptrdiff_t size = t->size, width = t->width, ld = t->ld;
    double *upper = t->upper, *pivots = t->pivots;
    int kept_all = 1;
    for (ptrdiff_t j = 0, top = 0; j < size; j++) {
        double *row = upper + j * ld;
        const ptrdiff_t begin = vector_start(j);
        /* Rows go in panels, which read those above only once. The last few go alone. */
        if (j % PANEL == 0) top = j + PANEL <= size ? j : 0;
        if (j == top && j > 0) {
            ptrdiff_t l = begin;
            for (; l + (STRIP - 1) * LANES < width; l += STRIP * LANES)
                eliminate_strip(t, top, l, STRIP);
            for (; l < width; l += LANES) eliminate_strip(t, top, l, 1);
        }
        for (ptrdiff_t i = top; i < j; i++) scratch[i] = pivots[i] * upper[i * ld + j];
        combine(row + begin, upper + top * ld + begin, ld, scratch + top, j - top, width - begin);

        double pivot = floors[j] > 0 ? row[j] : 0;
        if (__builtin_expect(!(pivot >= floors[j]), 0)) pivot = kept_all = 0;
        const double reciprocal = pivot > 0 ? 1 / pivot : 0;
        pivots[j] = pivot;
        for (ptrdiff_t l = larger(begin - PANEL, 0); l < begin; l++) row[l] = 0;
        store(row + begin, keep(lanes_from(j + 1 - begin), load(row + begin) * reciprocal));
        for (ptrdiff_t l = begin + LANES; l < width; l += LANES)
            store(row + l, load(row + l) * reciprocal);
        for (ptrdiff_t l = size; l < width; l++) pivots[l] -= pivot * row[l] * row[l];
    }
    return kept_all;
}
