/* Rows into lanes that each have a place of their own in the arrays, and results back out. */
#include "pack.h"

INLINE ptrdiff_t row_at(const blm_places *at, int lane, ptrdiff_t step)
{
    return at->order ? at->order[at->firsts[lane] + step] : at->firsts[lane] + step;
}

/* As `pack_abreast`, for lanes that each have a place of their own. `zeros` is its origin. */
static void pack_lanes(const blm_span *span, const blm_places *at, ptrdiff_t steps,
                       const double *zeros, double *block, ptrdiff_t stride)
{
    blm_lookahead nothing = {NULL, NULL};
    blm_span part = *span;
    if (!at->order && span->row_stride == span->itemsize) part.width = smaller(span->width, 1);
    if (!at->order && has_runs(&part)) {
        ptrdiff_t offsets[LANES];
        UNROLLED for (int m = 0; m < LANES; m++)
            offsets[m] = at->models[m] * span->model_stride + at->firsts[m] * span->row_stride;
        for (ptrdiff_t j = 0; j < span->width; j += part.width)
            pack_runs(&part, span->data + j * span->column_stride, offsets, steps * LANES, zeros,
                      block + j * stride, stride, &nothing);
        return;
    }
    ptrdiff_t offsets[BLM_BLOCK_ROWS];
    for (int m = 0; m < LANES; m++)
        for (ptrdiff_t i = 0; i < steps; i++)
            offsets[i * LANES + m] =
                at->models[m] * span->model_stride + row_at(at, m, i) * span->row_stride;
    part = *span, part.row_stride = 1;
    pack(&part, 0, 0, offsets, steps * LANES, zeros, block, stride, &nothing);
}

/* Transposes LANES vectors, and stores the first `count` values of each busy lane. */
INLINE void deal_tile(const double *vectors, const blm_places *at, double *const to[LANES],
                      ptrdiff_t offset, ptrdiff_t count, ptrdiff_t ahead)
{
    vec tile[LANES];
    UNROLLED for (int m = 0; m < LANES; m++) tile[m] = load(vectors + (offset + m) * LANES);
    transpose(tile);
    UNROLLED for (int m = 0; m < LANES; m++) {
        if (!at->left[m]) continue;
        store_some(to[m] + offset, tile[m], count);
        __builtin_prefetch(to[m] + offset + ahead, 1);
    }
}

/* Deals out vectors, `each` to a step, to an array of shape (rows, `models`, `each`). */
static void deal_lanes(const double *vectors, ptrdiff_t each, ptrdiff_t steps,
                       const blm_places *places, double *out, ptrdiff_t models)
{
    const blm_places at = *places;
    const ptrdiff_t ahead = steps * models * each;
    /* Where a lane's steps lie end to end, they go as one. */
    const ptrdiff_t joined = at.order || models > 1 ? 1 : steps, length = joined * each;
    for (ptrdiff_t i = 0; i < steps; i += joined, vectors += length * LANES) {
        double *to[LANES];
        UNROLLED for (int m = 0; m < LANES; m++)
            to[m] = out + (row_at(&at, m, i) * models + at.models[m]) * each;
        if (length == 1) {
            UNROLLED for (int m = 0; m < LANES; m++)
                if (at.left[m]) *to[m] = vectors[m];
            continue;
        }
        ptrdiff_t j = 0;
        for (; j + LANES <= length; j += LANES) deal_tile(vectors, &at, to, j, LANES, ahead);
        if (j < length) deal_tile(vectors, &at, to, j, length - j, ahead);
    }
}
