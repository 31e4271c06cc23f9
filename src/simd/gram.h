/* The fast route to a triangle: the cross products of a block. */
#ifndef BLM_GRAM_H
#define BLM_GRAM_H

#include "vector.h"

#define GRAM_ROWS 3   /* GRAM_ROWS x LANES sums and their operands fill the registers */
#define GRAM_BAND 144 /* columns of a block that stay in the second cache, in whole tiles */

/* out[:rows, :columns] += left[:, :rows].T @ right[:, :columns], vectorised down the block.
 * A tile that starts on the `diagonal` skips the products below it. If models are `abreast`, their
 * sums stay apart, and each entry of `out` is a vector. */
INLINE void gram_tile(const double *left, const double *right, ptrdiff_t stride, ptrdiff_t count,
                      ptrdiff_t rows, const int columns, double *out, ptrdiff_t ld,
                      blm_lookahead *ahead, ptrdiff_t lines, const int diagonal, const int abreast)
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
            UNROLLED for (int r = 0; r < GRAM_ROWS; r++)
                if (!diagonal || r <= c) sums[r][c] += a[r] * b;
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

#define GRAM_TILE_AT(columns, diagonal)                                                    \
    gram_tile(block + i * stride, block + begin * stride, stride, count, bottom - i,       \
              smaller(columns, LANES), out + (i * ld + begin) * (abreast ? LANES : 1), ld, \
              &ahead, lines, diagonal, abreast)
#define GRAM_TILE(columns)                        \
    case columns:                                 \
        if (begin == i) GRAM_TILE_AT(columns, 1); \
        else GRAM_TILE_AT(columns, 0);            \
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
    if (!sums->pivots) return;
    for (ptrdiff_t j = height; j < width; j++)
        sums->pivots[j] += sum_of_squares(block + j * stride, count);
}

#endif
