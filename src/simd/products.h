/* Products of small or thin matrices, where a call of BLAS, or waking its threads, would cost more
 * than the arithmetic. */
#include "vector.h"

/* Some rows of the product, in some vectors of columns. The last vector has `last` lanes. */
INLINE void product_tile(const blm_matrix *a, const double *from, const double *b, ptrdiff_t ld,
                         double *out, ptrdiff_t out_ld, const int rows, const int vectors,
                         ptrdiff_t last)
{
    vec sums[PANEL][STRIP];
    UNROLLED for (int r = 0; r < rows; r++) zero_each(sums[r], vectors);
    for (ptrdiff_t k = 0; k < a->columns; k++, b += ld, from += a->column_step)
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vec column =
                in_register(load_some((const char *)(b + v * LANES), vectors > 1 ? LANES : last, 0));
            UNROLLED for (int r = 0; r < rows; r++) sums[r][v] += from[r * a->row_step] * column;
        }
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++)
            store_some(out + r * out_ld + v * LANES, sums[r][v], vectors > 1 ? LANES : last);
}

INLINE void product_rows(const blm_matrix *a, ptrdiff_t first, const double *b, ptrdiff_t ld,
                         ptrdiff_t width, double *out, ptrdiff_t out_ld, const int rows)
{
    const double *from = a->values + first * a->row_step;
    ptrdiff_t l = 0;
    out += first * out_ld;
    for (; l + STRIP * LANES <= width; l += STRIP * LANES)
        product_tile(a, from, b + l, ld, out + l, out_ld, rows, STRIP, LANES);
    for (; l + 2 * LANES <= width; l += 2 * LANES)
        product_tile(a, from, b + l, ld, out + l, out_ld, rows, 2, LANES);
    for (; l < width; l += LANES)
        product_tile(a, from, b + l, ld, out + l, out_ld, rows, 1, smaller(width - l, LANES));
}

/* out[:, :width] = a @ b[:, :width], whose rows are `ld` and `out_ld` apart, and unpadded. */
static void product(const blm_matrix *a, const double *b, ptrdiff_t ld, ptrdiff_t width,
                    double *out, ptrdiff_t out_ld)
{
    const ptrdiff_t band = 96; /* columns of b, which stay in the cache for all the rows of a */
    for (ptrdiff_t l = 0; l < width; l += band) {
        const ptrdiff_t some = smaller(width - l, band);
        ptrdiff_t i = 0;
        for (; i + PANEL <= a->rows; i += PANEL)
            product_rows(a, i, b + l, ld, some, out + l, out_ld, PANEL);
        for (; i < a->rows; i++) product_rows(a, i, b + l, ld, some, out + l, out_ld, 1);
    }
}
