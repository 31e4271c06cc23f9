/* The fast route to a triangle: the cross products of a block, and their elimination. */
#ifndef BLM_GRAM_H
#define BLM_GRAM_H

#include "vector.h"

#define GRAM_ROWS 3   /* GRAM_ROWS x LANES sums and their operands fill the registers */
#define GRAM_BAND 144 /* columns of a block that stay in the second cache, in whole tiles */

/* out[:rows, :columns] += left[:, :rows].T @ right[:, :columns], vectorised down the block.
 * If models are `abreast`, their sums stay apart, and each entry of `out` is a vector. */
INLINE void gram_tile(const double *left, const double *right, ptrdiff_t stride, ptrdiff_t count,
                      ptrdiff_t rows, const int columns, double *out, ptrdiff_t ld,
                      blm_lookahead *ahead, ptrdiff_t lines, const int abreast)
{
    const double *lefts[GRAM_ROWS];
    vec sums[GRAM_ROWS][LANES];
    UNROLLED for (int r = 0; r < GRAM_ROWS; r++) {
        lefts[r] = left + smaller(r, rows - 1) * stride;
        zero_each(sums[r], LANES);
        if (!abreast) __builtin_prefetch(out + r * ld);
    }
    ptrdiff_t i = 0;
    do {
        vec a[GRAM_ROWS];
        fetch(ahead, lines);
        UNROLLED for (int r = 0; r < GRAM_ROWS; r++) a[r] = load(lefts[r] + i);
        UNROLLED for (int c = 0; c < columns; c++) {
            const vec b = in_register(load(right + c * stride + i));
            UNROLLED for (int r = 0; r < GRAM_ROWS; r++) sums[r][c] += a[r] * b;
        }
    } while ((i += LANES) < count);
    UNROLLED for (int r = 0; r < GRAM_ROWS; r++) {
        if (r == rows) break;
        if (abreast)
            UNROLLED for (int c = 0; c < columns; c++) ((vec *)out)[r * ld + c] += sums[r][c];
        else
            store(out + r * ld, load(out + r * ld) + sum_each(sums[r]));
    }
}

#define GRAM_TILE(columns)                                                                     \
    case columns:                                                                              \
        gram_tile(block + i * stride, block + begin * stride, stride, count, bottom - i,       \
                  smaller(columns, LANES), out + (i * ld + begin) * (abreast ? LANES : 1), ld, \
                  &ahead, lines, abreast);                                                     \
        break;

/* out[i, j] += (block.T @ block)[i, j] for i < height and max(i, first) <= j < width. */
INLINE void gram_tiles(const double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t first,
                       ptrdiff_t height, ptrdiff_t width, double *out, ptrdiff_t ld,
                       blm_lookahead ahead, const int abreast)
{
    const ptrdiff_t tiles = (height + LANES) * (2 * width - height) / (2 * GRAM_ROWS * LANES);
    const ptrdiff_t lines = pace(ahead, tiles * count / LANES);
    for (ptrdiff_t top = 0; top < height; top += GRAM_BAND)
        for (ptrdiff_t j = larger(first, top); j < width; j += LANES) {
            const ptrdiff_t end = smaller(j + LANES, width);
            const ptrdiff_t bottom = smaller(smaller(end, height), top + GRAM_BAND);
            for (ptrdiff_t i = top; i < bottom; i += GRAM_ROWS) {
                const ptrdiff_t begin = larger(i, j);
                switch (end - begin) {
                    GRAM_TILE(1) GRAM_TILE(2)
#if LANES > 2
                    GRAM_TILE(3) GRAM_TILE(4)
#endif
#if LANES > 4
                    GRAM_TILE(5) GRAM_TILE(6) GRAM_TILE(7) GRAM_TILE(8)
#endif
                }
            }
        }
    fetch(&ahead, PTRDIFF_MAX);
}

/* With G = block.T @ block, for count > 0: upper[i, j] += G[i, j] for j >= max(i, first), and
 * pivots[j] += G[j, j] for the responses, unless `pivots` is NULL. Entries just below the diagonal,
 * and the other pivots, are left undefined. */
static void gram(const double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t first,
                 const blm_triangle *sums, blm_lookahead ahead)
{
    const ptrdiff_t size = sums->size, width = sums->width, ld = sums->ld;
    /* Where the pivots follow as one more row, a lone response needs no loop of its own. */
    const ptrdiff_t height = size + (width == size + 1 && sums->pivots == sums->upper + size * ld);
    gram_tiles(block, stride, count, first, height, width, sums->upper, ld, ahead, 0);
    for (ptrdiff_t j = height; sums->pivots && j < width; j++) {
        vec squares = {0};
        for (ptrdiff_t i = 0; i < count; i += LANES)
            squares += load(block + j * stride + i) * load(block + j * stride + i);
        sums->pivots[j] += sum(squares);
    }
}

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

/* Cholesky without square roots: turns the sums that `gram` left into a triangle, in place.
 * Column j counts as zero where floors[j] is zero. Returns 0 at the first pivot under its floor. */
static int eliminate(const blm_triangle *t, const double *floors, double *scratch)
{
    const ptrdiff_t size = t->size, width = t->width, ld = t->ld;
    double *upper = t->upper, *pivots = t->pivots;
    for (ptrdiff_t j = 0; j < size; j++) {
        double *row = upper + j * ld;
        const ptrdiff_t begin = vector_start(j);
        for (ptrdiff_t i = 0; i < j; i++) scratch[i] = pivots[i] * upper[i * ld + j];
        combine(row + begin, upper + begin, ld, scratch, j, width - begin);

        const double pivot = floors[j] > 0 ? row[j] : 0;
        if (!(pivot >= floors[j])) return 0;
        const double reciprocal = pivot > 0 ? 1 / pivot : 0;
        pivots[j] = pivot;
        if (begin > 0) store(row + begin - LANES, splat(0));
        store(row + begin, keep(lanes_from(j + 1 - begin), load(row + begin) * reciprocal));
        for (ptrdiff_t l = begin + LANES; l < width; l += LANES)
            store(row + l, load(row + l) * reciprocal);
        for (ptrdiff_t l = size; l < width; l++) pivots[l] -= pivot * row[l] * row[l];
    }
    return 1;
}

#endif
