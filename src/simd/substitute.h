/* Reading a triangle: substitution with U and its transpose, and the norms of its columns. */
#ifndef BLM_SUBSTITUTE_H
#define BLM_SUBSTITUTE_H

#include "vector.h"

#define BROAD_TRIANGLE 200 /* columns, beyond which a strip of rows outgrows the first cache */

/* One vector of `forward`: `rest` holds its entries from l on, and row[:l] is solved. */
INLINE vec forward_vector(const blm_triangle *t, const double *row, ptrdiff_t l, vec rest)
{
    const ptrdiff_t size = t->size, ld = t->ld, solved = smaller(l, size);
    const double *upper = t->upper + l;
    vec other = {0};
    ptrdiff_t j = 0;
    for (; j + 1 < solved; j += 2) {
        rest -= row[j] * load(upper + j * ld);
        other -= row[j + 1] * load(upper + (j + 1) * ld);
    }
    if (j < solved) rest -= row[j] * load(upper + j * ld);
    rest += other;
    UNROLLED for (int c = 0; c < LANES - 1; c++)
        if (l + c < size) rest -= rest[c] * load(upper + (l + c) * ld);
    return rest;
}

/* row[:size] = solve(U.T, row[:size]); each response loses its prediction from those entries. */
static void forward(const blm_triangle *t, double *row)
{
    for (ptrdiff_t l = 0; l < t->width; l += LANES)
        store(row + l, forward_vector(t, row, l, load(row + l)));
}

INLINE void forecast_together(const blm_triangle *const *t, const double *rows, ptrdiff_t apart,
                              double *solved, double *variances, const int count)
{
    const ptrdiff_t size = t[0]->size, width = t[0]->width, ld = t[0]->ld;
    vec squares[BLM_ABREAST] = {0};
    for (ptrdiff_t l = 0; l < width; l += LANES) {
        const mask regressors = ~lanes_from(larger(0, smaller(size - l, LANES)));
        UNROLLED for (int i = 0; i < count; i++) {
            double *out = solved + i * ld;
            const vec shifted = load(rows + i * apart + l) - load(t[i]->origin + l);
            const vec z = forward_vector(t[i], out, l, shifted);
            store(out + l, z);
            squares[i] += keep(regressors, z / load(t[i]->pivots + l) * z);
        }
    }
    UNROLLED for (int i = 0; i < count; i++) variances[i] = sum(squares[i]);
}

/* For up to BLM_ABREAST triangles of one shape: solved[i] = `forward` of rows[i * apart:] - origin,
 * and variances[i] = sum(solved[i, :size] ** 2 / pivots). Each is one long chain of dependent
 * steps, so several cost little more than one. */
static void forecast(const blm_triangle *const *t, ptrdiff_t count, const double *rows,
                     ptrdiff_t apart, double *solved, double *variances)
{
    if (count == BLM_ABREAST) forecast_together(t, rows, apart, solved, variances, BLM_ABREAST);
    else
        for (ptrdiff_t i = 0; i < count; i++)
            forecast_together(t + i, rows + i * apart, 0, solved + i * t[0]->ld, variances + i, 1);
}

/* An entry of a triangle's arrays, which is a vector already if there are models `abreast`. */
#define ENTRY(array, i) (abreast ? ((const vec *)(array))[i] : splat((array)[i]))

/* Solves the `panel` columns from l on, for some vectors of rows. */
INLINE void forward_panel(const blm_triangle *t, const double *reciprocals, double *block,
                          ptrdiff_t stride, ptrdiff_t l, const int panel, const int vectors,
                          vec *squares, blm_lookahead *ahead, ptrdiff_t lines, const int abreast)
{
    const ptrdiff_t size = t->size, ld = t->ld;
    const double *upper = t->upper + l * (abreast ? LANES : 1);
    vec z[2 * PANEL][STRIP];
    UNROLLED for (int c = 0; c < panel; c++)
        UNROLLED for (int v = 0; v < vectors; v++)
            z[c][v] = load(block + (l + c) * stride + v * LANES) -
                      ENTRY(t->origin, l + c) * load(block + v * LANES);
    for (ptrdiff_t j = 0; j < smaller(l, size); j++) {
        vec solved[STRIP];
        fetch(ahead, lines);
        UNROLLED for (int v = 0; v < vectors; v++)
            solved[v] = in_register(load(block + j * stride + v * LANES));
        UNROLLED for (int c = 0; c < panel; c++)
            UNROLLED for (int v = 0; v < vectors; v++)
                z[c][v] -= ENTRY(upper, j * ld + c) * solved[v];
    }
    UNROLLED for (int c = 0; c < panel; c++)
        UNROLLED for (int v = 0; v < vectors; v++) {
            store(block + (l + c) * stride + v * LANES, z[c][v]);
            if (l + c >= size) continue;
            if (v == 0) fetch(ahead, lines);
            squares[v] += z[c][v] * ENTRY(reciprocals, l + c) * z[c][v];
            UNROLLED for (int later = c + 1; later < panel; later++)
                z[later][v] -= ENTRY(upper, (l + c) * ld + later) * z[c][v];
        }
}

/* A `broad` strip goes by double panels, which ask half as much of the second cache. */
INLINE void forward_strip(const blm_triangle *t, const double *reciprocals, double *block,
                          ptrdiff_t stride, double *variances, const int vectors, const int broad,
                          blm_lookahead *ahead, ptrdiff_t lines, const int abreast)
{
    vec squares[STRIP] = {0};
    ptrdiff_t l = 0;
    for (; broad && l + 2 * PANEL <= t->width; l += 2 * PANEL)
        forward_panel(t, reciprocals, block, stride, l, 2 * PANEL, vectors, squares, ahead, lines,
                      abreast);
    for (; l < t->width; l += PANEL)
        forward_panel(t, reciprocals, block, stride, l, PANEL, vectors, squares, ahead, lines,
                      abreast);
    UNROLLED for (int v = 0; v < vectors; v++) store(variances + v * LANES, squares[v]);
}

/* `forward` on each row of block - block[:, :1] * origin, with the rows in the lanes; then
 * variances = block[:, :size] ** 2 @ reciprocals. The block has `ld` columns. */
static void forward_block(const blm_triangle *t, const double *reciprocals, double *block,
                          ptrdiff_t stride, ptrdiff_t count, double *variances,
                          blm_lookahead ahead)
{
    const ptrdiff_t steps = (t->size + PANEL) * (2 * t->width - t->size) / (2 * PANEL);
    const ptrdiff_t lines = pace(ahead, steps * count / (STRIP * LANES));
    ptrdiff_t i = 0;
    if (LANES == 8 && t->size > BROAD_TRIANGLE) { /* only then are there registers enough */
        for (; i + 2 * LANES < count; i += 3 * LANES)
            forward_strip(t, reciprocals, block + i, stride, variances + i, 3, 1, &ahead, lines, 0);
        for (; i + LANES < count; i += 2 * LANES)
            forward_strip(t, reciprocals, block + i, stride, variances + i, 2, 1, &ahead, lines, 0);
    }
    for (; i + (STRIP - 1) * LANES < count; i += STRIP * LANES)
        forward_strip(t, reciprocals, block + i, stride, variances + i, STRIP, 0, &ahead, lines, 0);
    for (; i < count; i += LANES)
        forward_strip(t, reciprocals, block + i, stride, variances + i, 1, 0, &ahead, lines, 0);
    fetch(&ahead, PTRDIFF_MAX);
}

/* column[:size] = solve(U[:, :size], column[:size]), for a column padded with zeros. */
static void backward(const blm_triangle *t, double *column)
{
    const ptrdiff_t size = t->size, ld = t->ld;
    for (ptrdiff_t top = vector_start(size - 1); top >= 0; top -= LANES) {
        const double *rows[LANES];
        vec rest = load(column + top), tile[LANES];
        /* The last row is zero in all of the first `size` columns, so it pads the tile. */
        UNROLLED for (int r = 0; r < LANES; r++)
            rows[r] = t->upper + smaller(top + r, size - 1) * ld;
        if (top + LANES < size) {
            vec sums[LANES];
            zero_each(sums, LANES);
            for (ptrdiff_t l = vector_start(size - 1); l > top; l -= LANES)
                UNROLLED for (int r = 0; r < LANES; r++)
                    sums[r] += load(rows[r] + l) * load(column + l);
            rest -= sum_each(sums);
        }
        UNROLLED for (int r = 0; r < LANES; r++) tile[r] = load(rows[r] + top);
        transpose(tile);
        UNROLLED for (int c = LANES - 1; c > 0; c--)
            if (top + c < size) rest -= rest[c] * tile[c];
        store(column + top, rest);
    }
}

/* out[:size] = U[:, :size] @ column[:size], for a column padded with zeros. */
static void upper_times(const blm_triangle *t, const double *column, double *out)
{
    for (ptrdiff_t j = 0; j < t->size; j++) {
        vec total = splat(0);
        for (ptrdiff_t l = vector_start(j); l < t->size; l += LANES)
            total += load(t->upper + j * t->ld + l) * load(column + l);
        out[j] = column[j] + sum(total);
    }
}

/* The diagonal of the triangle's matrix, without row 0 (so, centred) and without constraints. */
static void column_squares(const blm_triangle *t, double *squares)
{
    const ptrdiff_t size = t->size, width = t->width, ld = t->ld;
    for (ptrdiff_t l = 0; l < width; l += LANES) {
        vec total = load(t->pivots + l);
        for (ptrdiff_t j = 1; j < smaller(l + LANES, size); j++) {
            const vec u = load(t->upper + j * ld + l);
            if (t->pivots[j] <= DBL_MAX) total += (t->pivots[j] * u) * u;
        }
        store(squares + l, total);
    }
}

/* out = sqrt(values + offset) * scale. Nothing is read or written past `count`. */
static void scaled_roots(const double *values, ptrdiff_t count, double offset, double scale,
                         double *out)
{
    for (ptrdiff_t i = 0; i < count; i++) out[i] = sqrt(values[i] + offset) * scale;
}

#endif
