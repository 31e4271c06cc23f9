/* Householder reflections: a block of rows into a triangle. They pay for one division a column,
 * where rotations pay for one a value, but need rows of like weight to be as accurate. */
#include "vector.h"

/* later -= outer(x, factors), and then returns next @ later, where `next` may be its first column.
 * There are `columns` in `later`, which are at most `most`, and the other factors are zero. */
INLINE vec reflect_tile(const double *x, const double *next, double *later, ptrdiff_t stride,
                        ptrdiff_t count, vec factors, ptrdiff_t columns, const int most)
{
    vec sums[LANES];
    zero_each(sums, LANES);
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const vec lead = load(x + i);
        vec following;
        UNROLLED for (int c = 0; c < most; c++) {
            double *column = later + smaller(c, columns - 1) * stride + i;
            const vec rest = load(column) - factors[c] * lead;
            store(column, rest);
            if (c == 0) following = load(next + i);
            sums[c] += following * rest;
        }
    }
    return sum_each(sums);
}

/* Takes factors[l] times x from each column l from `first` on, and replaces that factor by the
 * column's product with column `first`. */
INLINE void reflect_columns(const double *x, double *block, ptrdiff_t stride, ptrdiff_t count,
                            ptrdiff_t first, ptrdiff_t width, double *factors)
{
    const double *next = block + first * stride;
    for (ptrdiff_t l = first; l < width; l += LANES) {
        const ptrdiff_t columns = smaller(width - l, LANES);
        const vec some = keep(~lanes_from(columns), load(factors + l));
        double *later = block + l * stride;
        store(factors + l,
              columns > LANES / 2
                  ? reflect_tile(x, next, later, stride, count, some, columns, LANES)
                  : reflect_tile(x, next, later, stride, count, some, columns, LANES / 2));
    }
}

/* Adds block.T @ block to the triangle's matrix, whose pivots are finite. The block is spent.
 * `scratch` holds two rows. */
static void reflect(const blm_triangle *t, double *block, ptrdiff_t stride, ptrdiff_t count,
                    double *scratch, blm_lookahead ahead)
{
    const ptrdiff_t size = t->size, width = t->width, lines = pace(ahead, size);
    memset(scratch, 0, (width + LANES) * sizeof(double));
    reflect_columns(block, block, stride, count, 0, width, scratch);
    for (ptrdiff_t j = 0; j < size; j++) {
        double *upper = t->upper + j * t->ld;
        const double before = t->pivots[j], after = before + scratch[j];
        if (after > LEAST_PIVOT) {
            const double reciprocal = 1 / after, kept = before * reciprocal, root = sqrt(kept);
            t->pivots[j] = after;
            for (ptrdiff_t l = j + 1; l < width; l++) {
                const double old = upper[l];
                upper[l] = kept * old + scratch[l] * reciprocal;
                /* The rows lose a mean of the two fits, weighted by the roots of their pivots. */
                scratch[l] = (root * old + upper[l]) * (1 / (root + 1));
            }
        } else
            memset(scratch, 0, width * sizeof(double));
        fetch(&ahead, lines);
        reflect_columns(block + j * stride, block, stride, count, j + 1, width, scratch);
    }
    for (ptrdiff_t j = size; j < width; j++)
        t->pivots[j] += sum_of_squares(block + j * stride, count);
    fetch(&ahead, PTRDIFF_MAX);
}
