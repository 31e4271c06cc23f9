/* A scan: the regressions of some responses on the covariates and each candidate column in turn.
 *
 * With an orthonormal basis of the covariates, and responses that are orthogonal to it, all that a
 * fit needs of its candidate is the squares, and the products with those columns. Candidates are
 * converted a tile at a time, along whichever axis is closer in memory. Include pack.h first. */
#include <stdlib.h>

#include "vector.h"

#define AT_ONCE (LANES == 8 ? 8 : 4) /* candidates whose three sums each fill the registers */
#define SCAN_PANEL 256               /* candidates that pass over the basis together */
#define WORD 64                      /* rows whose gaps are the bits of one integer */
/* A tile is WORD rows of WIDE candidates if those are neighbours, and else TALL rows of NARROW. */
enum { WIDE = 32, TALL = 256, NARROW = 8, TALL_STRIDE = TALL + BLM_PADDING };

/* A difference that keeps less than this share of its terms may have under ten digits. */
#define LEAST_SHARE 1e-4
/* Nearer than this to the rounding of its own offset, a candidate's rank needs a closer look. */
#define LEAST_OF_OFFSET 1e-20

INLINE void add_tile(const double *values, ptrdiff_t row_step, const ptrdiff_t column_step,
                     const double *basis, ptrdiff_t ld, ptrdiff_t count, double *sums,
                     blm_lookahead *lookahead, ptrdiff_t lines, const int vectors)
{
    blm_lookahead ahead = *lookahead;
    vec total[AT_ONCE][3];
    UNROLLED for (int c = 0; c < AT_ONCE; c++) zero_each(total[c], vectors);
    for (ptrdiff_t i = 0; i < count; i++, values += row_step, basis += ld) {
        vec row[3];
        fetch(&ahead, lines);
        UNROLLED for (int v = 0; v < vectors; v++) row[v] = in_register(load(basis + v * LANES));
        UNROLLED for (int c = 0; c < AT_ONCE; c++) {
            const vec value = splat(values[c * column_step]);
            UNROLLED for (int v = 0; v < vectors; v++) total[c][v] += value * row[v];
        }
    }
    UNROLLED for (int c = 0; c < AT_ONCE; c++)
        UNROLLED for (int v = 0; v < vectors; v++)
            store(sums + c * ld + v * LANES, load(sums + c * ld + v * LANES) + total[c][v]);
    *lookahead = ahead;
}

/* sums[c] += Σ values[i, c] * basis[i], over `count` rows, for at least the first `columns`. */
INLINE void add_products(const blm_scan *s, const double *values, ptrdiff_t row_step,
                         const ptrdiff_t column_step, ptrdiff_t columns, const double *basis,
                         ptrdiff_t count, double *sums, blm_lookahead ahead)
{
    const ptrdiff_t width = s->q + s->k;
    const ptrdiff_t lines = ahead.end - ahead.next > count * columns / AT_ONCE ? 2 : 1;
    for (ptrdiff_t j = 0; j < width; j += 3 * LANES)
        for (ptrdiff_t c = 0; c < columns; c += AT_ONCE) {
#define ADD_TILE(vectors)                                                              \
    add_tile(values + c * column_step, row_step, column_step, basis + j, s->ld, count, \
             sums + c * s->ld + j, &ahead, lines, vectors)
            if (width - j > 2 * LANES) ADD_TILE(3);
            else if (width - j > LANES) ADD_TILE(2);
            else ADD_TILE(1);
        }
}

/* The working memory of a panel of candidates. `gaps` has a row of words for each WORD rows. */
typedef struct {
    double *tile, *origins, *squares, *null_squares, *products, *matrix, *gap_rows;
    uint64_t *gaps;
} scan_memory;

/* Vector v of a run of values, less the origin. NaN becomes zero, and sets `bit` in `gaps`. */
INLINE vec read_vector(const char *run, ptrdiff_t v, vec origin, bits bit, bits *gaps,
                       const int type)
{
    if (type > BLM_FLOAT32) {
        const vec x = load_bytes(run + v * LANES, type == BLM_INT8);
        return (type == BLM_BOOL ? keep(x != 0, splat(1)) : x) - origin;
    }
    const int single = type == BLM_FLOAT32;
    const vec x = load_some(run + v * LANES * (single ? 4 : 8), LANES, single);
    *gaps |= bit & (bits)(x != x);
    return keep(x == x, x - origin);
}

/* Converts a tile whose rows are `step` bytes apart, for the candidates from c on. */
INLINE void read_wide(const blm_scan *s, const scan_memory *w, const char *data, ptrdiff_t step,
                      ptrdiff_t start, ptrdiff_t count, ptrdiff_t c, const int type)
{
    const double *weights = s->weights + start;
    double *tile = w->tile;
    for (int first = 0; first < WIDE / LANES; first += 4) {
        vec squares[4], origins[4];
        bits gaps[4], bit = (bits){0} + 1;
        UNROLLED for (int v = 0; v < 4; v++) {
            squares[v] = splat(0), gaps[v] = (bits){0};
            origins[v] = load(w->origins + c + (first + v) * LANES);
        }
        for (ptrdiff_t i = 0; i < count; i++, bit += bit) {
            const vec weight = splat(weights[i]);
            const char *run = data + i * step;
            UNROLLED for (int v = 0; v < 4; v++) {
                const vec x = read_vector(run, first + v, origins[v], bit, &gaps[v], type);
                store(tile + i * WIDE + (first + v) * LANES, x);
                squares[v] += weight * x * x;
            }
        }
        UNROLLED for (int v = 0; v < 4; v++) {
            const ptrdiff_t at = c + (first + v) * LANES;
            store(w->squares + at, load(w->squares + at) + squares[v]);
            if (type <= BLM_FLOAT32)
                memcpy(w->gaps + start / WORD * SCAN_PANEL + at, &gaps[v], sizeof(bits));
        }
    }
}

/* The same for a tile whose columns are `step` bytes apart, in whole vectors of rows. */
INLINE void read_tall(const blm_scan *s, const scan_memory *w, const char *data, ptrdiff_t step,
                      ptrdiff_t start, ptrdiff_t count, ptrdiff_t c, const int type)
{
    static const uint64_t first_bits[8] = {1, 2, 4, 8, 16, 32, 64, 128};
    const double *weights = s->weights + start;
    double *tile = w->tile;
    vec squares[NARROW], origins[NARROW];
    UNROLLED for (int j = 0; j < NARROW; j++)
        squares[j] = splat(0), origins[j] = splat(w->origins[c + j]);
    for (ptrdiff_t first = 0; first < count; first += WORD) {
        bits gaps[NARROW], bit;
        memcpy(&bit, first_bits, sizeof bit);
        UNROLLED for (int j = 0; j < NARROW; j++) gaps[j] = (bits){0};
        for (ptrdiff_t i = first; i < smaller(first + WORD, count); i += LANES, bit <<= LANES) {
            const vec weight = load(weights + i);
            UNROLLED for (int j = 0; j < NARROW; j++) {
                const char *run = data + j * step;
                const vec x = read_vector(run, i / LANES, origins[j], bit, &gaps[j], type);
                store(tile + j * TALL_STRIDE + i, x);
                squares[j] += weight * x * x;
            }
        }
        if (type <= BLM_FLOAT32) {
            uint64_t *words = w->gaps + (start + first) / WORD * SCAN_PANEL + c;
            UNROLLED for (int j = 0; j < NARROW; j += LANES) {
                const bits joined = join_each(gaps + j);
                memcpy(words + j, &joined, sizeof joined);
            }
        }
    }
    UNROLLED for (int j = 0; j < NARROW; j += LANES)
        store(w->squares + c + j, load(w->squares + c + j) + sum_each(squares + j));
}

/* The same values with the axes swapped. */
INLINE blm_span transposed(blm_span span)
{
    const ptrdiff_t row_stride = span.row_stride;
    span.row_stride = span.column_stride, span.column_stride = row_stride;
    return span;
}

/* Fills the tile with `count` rows of the candidates in `part`, which are those from c on. */
static void read_tile(const blm_scan *s, const scan_memory *w, blm_span part, ptrdiff_t start,
                      ptrdiff_t count, ptrdiff_t c, int wide)
{
    const char *data = part.data + start * part.row_stride;
    const blm_span runs = wide ? transposed(part) : part;
    const int is_whole = wide ? part.width == WIDE : part.width == NARROW && count % LANES == 0;
    ptrdiff_t step = runs.column_stride;
    int type = part.type;
    if (!is_whole || part.swapped || runs.row_stride != part.itemsize ||
        (type > BLM_FLOAT32 && part.itemsize > 1)) {
        /* Anything else becomes doubles first, and is then read where it lies. */
        const ptrdiff_t stride = wide ? WIDE : TALL_STRIDE;
        if (!is_whole) memset(w->tile, 0, NARROW * TALL_STRIDE * sizeof(double));
        for (ptrdiff_t i = 0; i < (wide ? count : part.width); i++)
            pack_column(&runs, data + i * step, NULL, wide ? part.width : count, 0,
                        w->tile + i * stride);
        data = (const char *)w->tile, step = stride * sizeof(double), type = BLM_FLOAT64;
    }
#define READ_AS(TYPE)                                                     \
    case TYPE:                                                            \
        if (wide) read_wide(s, w, data, step, start, count, c, TYPE);     \
        else read_tall(s, w, data, step, start, count, c, TYPE);          \
        break;
    switch (type) {
        READ_AS(BLM_FLOAT64) READ_AS(BLM_FLOAT32)
        READ_AS(BLM_INT8) READ_AS(BLM_UINT8) READ_AS(BLM_BOOL)
    }
}

/* Each candidate's origin is one of its values, so that a constant becomes exactly zero. */
static void find_origins(const blm_scan *s, const blm_span *g, double *origins)
{
    const blm_span row = transposed(*g);
    pack_column(&row, g->data + s->anchor * g->row_stride, NULL, g->width, 0, origins);
    for (ptrdiff_t c = 0; c < g->width; c++)
        for (ptrdiff_t i = 0; i < s->n && isnan(origins[c]); i++) {
            double value[LANES];
            pack_column(g, g->data + i * g->row_stride + c * g->column_stride, NULL, 1, 0, value);
            if (s->weights[i] > 0) origins[c] = value[0];
        }
}

INLINE blm_span some_columns(blm_span span, ptrdiff_t first, ptrdiff_t most)
{
    span.data += first * span.column_stride, span.width = smaller(most, span.width - first);
    return span;
}

/* Sums the squares and the products of a panel of candidates, and marks their gaps. */
static void sum_panel(const blm_scan *s, const scan_memory *w, const blm_span *g)
{
    const int wide = g->width > 1 && labs(g->column_stride) < labs(g->row_stride);
    const ptrdiff_t height = wide ? WORD : TALL, width = wide ? WIDE : NARROW;
    const char *lines[5 * WORD];
    for (ptrdiff_t start = 0; start < s->n; start += height)
        for (ptrdiff_t c = 0; c < g->width; c += width) {
            const ptrdiff_t count = smaller(height, s->n - start);
            const int is_last = c + width >= g->width;
            const ptrdiff_t later = start + is_last * height;
            const blm_span part = some_columns(*g, c, width);
            const blm_span next = some_columns(*g, is_last ? 0 : c + width, width);
            blm_lookahead ahead = {lines, lines};
            if (later < s->n)
                ahead.end = list_lines(&next, 0, later, NULL, smaller(height, s->n - later), lines,
                                       lines + 5 * WORD);
            read_tile(s, w, part, start, count, c, wide);
            const double *basis = s->basis + start * s->ld;
            double *sums = w->products + c * s->ld;
            if (wide) add_products(s, w->tile, WIDE, 1, part.width, basis, count, sums, ahead);
            else add_products(s, w->tile, 1, TALL_STRIDE, part.width, basis, count, sums, ahead);
        }
}

/* Returns how many rows candidate c lacks, or -1 if it may lack none. Sums their cross products in
 * `matrix`, a row for each covariate, and takes their squares from those of the responses. */
static ptrdiff_t sum_gaps(const blm_scan *s, const scan_memory *w, ptrdiff_t c)
{
    const ptrdiff_t ld = s->ld, words = (s->n + WORD - 1) / WORD;
    ptrdiff_t total = 0, held = 0;
    for (ptrdiff_t word = 0; word < words; word++) {
        for (uint64_t left = w->gaps[word * SCAN_PANEL + c]; left; left &= left - 1) {
            const ptrdiff_t i = word * WORD + __builtin_ctzll(left);
            if (!s->drop_missing) return -1;
            if (s->weights[i] == 0) continue;
            if (!total++) memset(w->matrix, 0, (s->q + NARROW) * ld * sizeof(double));
            const double scale = 1 / sqrt(s->weights[i]);
            for (ptrdiff_t j = 0; j < ld; j += LANES) {
                const vec row = load(s->basis + i * ld + j) * scale;
                store(w->gap_rows + held * ld + j, row);
                store(w->null_squares + j, load(w->null_squares + j) - row * row);
            }
            held++;
        }
        if (held >= WORD || (held && word == words - 1)) {
            add_products(s, w->gap_rows, ld, 1, s->q, w->gap_rows, held, w->matrix,
                         (blm_lookahead){0});
            held = 0;
        }
    }
    return total;
}

/* Without a candidate's gaps the basis is not orthonormal: its cross products are I - matrix. This
 * eliminates those from the candidate and the responses, and returns the least pivot. */
static double eliminate_gaps(const blm_scan *s, const scan_memory *w, double *products,
                             double *squares)
{
    const ptrdiff_t q = s->q, ld = s->ld;
    double least = 1;
    for (ptrdiff_t a = 0; a < q; a++) {
        const double *row = w->matrix + a * ld, pivot = 1 - row[a], reciprocal = 1 / pivot;
        if (!(pivot > LEAST_SHARE)) return 0;
        least = pivot < least ? pivot : least;
        const double factor = products[a] * reciprocal;
        *squares -= factor * products[a];
        for (ptrdiff_t j = vector_start(a + 1); j < q + s->k; j += LANES) {
            const vec part = load(row + j), scaled = part * reciprocal;
            for (ptrdiff_t b = a + 1; b < smaller(q, j + LANES); b++)
                store(w->matrix + b * ld + j, load(w->matrix + b * ld + j) + row[b] * scaled);
            store(products + j, load(products + j) + factor * part);
            store(w->null_squares + j, load(w->null_squares + j) - part * scaled);
        }
    }
    return least;
}

/* Writes candidate c's record, as kernels.h describes it. */
static void finish_candidate(const blm_scan *s, const scan_memory *w, ptrdiff_t c, int has_gaps,
                             double *record)
{
    const double squares = w->squares[c], origin = w->origins[c];
    double *products = w->products + c * s->ld, left = squares, least_pivot = 1;
    for (ptrdiff_t j = 0; j < s->ld; j += LANES) store(w->null_squares + j, splat(1));
    const ptrdiff_t gaps = has_gaps ? sum_gaps(s, w, c) : 0;
    const int is_constant = squares == 0 && products[0] == 0;
    if (gaps > 0) least_pivot = eliminate_gaps(s, w, products, &left);
    else for (ptrdiff_t j = 0; j < s->q; j++) left -= products[j] * products[j];

    int is_sure = left * least_pivot > LEAST_SHARE * squares && 1e-250 < left && left < 1e250 &&
                  left > LEAST_OF_OFFSET * origin * origin * s->total_weight;
    for (ptrdiff_t j = 0; j < s->k; j++) {
        const double product = products[s->q + j], slope = product / left;
        const double residual = w->null_squares[s->q + j] - slope * product;
        /* The digits that `left` has lost are lost to the explained squares too. */
        is_sure &= residual * least_pivot > LEAST_SHARE * (1 + slope * slope * (squares - left));
        record[BLM_SCAN_SLOPES + j] = slope, record[BLM_SCAN_SLOPES + s->k + j] = residual;
    }
    record[BLM_SCAN_GAPS] = gaps;
    record[BLM_SCAN_SQUARES] = gaps < 0 ? NAN : is_constant ? 0 : is_sure ? left : NAN;
}

/* The doubles that `scan` shares out. */
static ptrdiff_t scan_scratch(const blm_scan *s)
{
    const ptrdiff_t like_basis = SCAN_PANEL + 1 + (s->q + NARROW) + 2 * WORD;
    return NARROW * TALL_STRIDE + like_basis * s->ld + (3 + s->n / WORD) * SCAN_PANEL;
}

/* Writes a record for each column of `candidates`. */
static void scan(const blm_scan *s, const blm_span *candidates, double *scratch, double *records)
{
    scan_memory w = {.tile = scratch};
    w.origins = w.tile + NARROW * TALL_STRIDE;
    w.squares = w.origins + SCAN_PANEL;
    w.products = w.squares + SCAN_PANEL;
    w.null_squares = w.products + SCAN_PANEL * s->ld;
    w.matrix = w.null_squares + s->ld;
    w.gap_rows = w.matrix + (s->q + NARROW) * s->ld;
    w.gaps = (uint64_t *)(w.gap_rows + 2 * WORD * s->ld);
    for (ptrdiff_t first = 0; first < candidates->width; first += SCAN_PANEL) {
        const blm_span panel = some_columns(*candidates, first, SCAN_PANEL);
        memset(w.origins, 0, (w.null_squares - w.origins) * sizeof(double));
        find_origins(s, &panel, w.origins);
        sum_panel(s, &w, &panel);
        for (ptrdiff_t c = 0; c < panel.width; c++, records += BLM_SCAN_SLOPES + 2 * s->k)
            finish_candidate(s, &w, c, panel.type <= BLM_FLOAT32, records);
    }
}
