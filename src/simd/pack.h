/* From the caller's arrays, in any layout and type, to a shifted and weighted block. */
#ifndef BLM_PACK_H
#define BLM_PACK_H

#include "vector.h"

/* Takes `columns` from j on, which are at most `most`. Models `abreast` have an origin each. */
INLINE void pack_tile(const char *const rows[LANES], ptrdiff_t j, ptrdiff_t columns, const int most,
                      const double *origin, double *out, ptrdiff_t stride, const int type,
                      const int abreast)
{
    const vec centre = abreast ? splat(0) : load_some((const char *)(origin + j), columns, 0);
    vec tile[LANES];
    const int single = type == BLM_FLOAT32;
    UNROLLED for (int r = 0; r < LANES; r++) {
        const vec v = load_some(rows[r] + j * (single ? 4 : 8), columns, single);
        tile[r] = (type == BLM_INT64 ? __builtin_convertvector((mask)v, vec) : v) - centre;
    }
    transpose(tile);
    UNROLLED for (int c = 0; c < most; c++)
        if (c < columns)
            store(out + (j + c) * stride, tile[c] - (abreast ? ((vec *)origin)[j + c] : splat(0)));
}

#define PACK_TILE(j, columns, most) \
    pack_tile(rows, j, columns, most, origin, block + i, stride, type, abreast)

/* Row-major floats or int64: LANES x LANES tiles, transposed in registers. */
INLINE void pack_tiles(const blm_span *span, const char *data, const ptrdiff_t *order,
                       ptrdiff_t count, const double *origin, double *block, ptrdiff_t stride,
                       blm_lookahead *lookahead, const int type, const int abreast)
{
    blm_lookahead ahead = *lookahead;
    const ptrdiff_t width = span->width, whole = vector_start(width), rest = width - whole;
    const ptrdiff_t step = abreast ? span->model_stride : span->row_stride;
    const ptrdiff_t leap = abreast ? span->row_stride : LANES * step;
    const char *next = data;
    for (ptrdiff_t i = 0; i < count; i += LANES, next += leap) {
        const char *rows[LANES];
        if (abreast || (!order && i + LANES <= count))
            UNROLLED for (int r = 0; r < LANES; r++) rows[r] = next + r * step;
        else
            UNROLLED for (int r = 0; r < LANES; r++) {
                ptrdiff_t row = smaller(i + r, count - 1);
                rows[r] = data + (order ? order[row] : row) * step;
            }
        fetch(&ahead, smaller(width * LANES / 16, LANES));
        for (ptrdiff_t j = 0; j < whole; j += LANES) PACK_TILE(j, LANES, LANES);
        if (rest > LANES / 2) PACK_TILE(whole, rest, LANES);
        else if (rest > 2) PACK_TILE(whole, rest, LANES / 2);
        else if (rest) PACK_TILE(whole, rest, 2);
    }
    *lookahead = ahead;
}

/* `pack_tiles`, if the span's rows suit it. Returns whether they do. */
INLINE int pack_row_major(const blm_span *span, const char *data, const ptrdiff_t *order,
                          ptrdiff_t count, const double *origin, double *block, ptrdiff_t stride,
                          blm_lookahead *ahead, const int abreast)
{
    if (span->width < 2 || span->column_stride != span->itemsize || span->swapped) return 0;
    if (span->type == BLM_FLOAT64)
        pack_tiles(span, data, order, count, origin, block, stride, ahead, BLM_FLOAT64, abreast);
    else if (span->type == BLM_FLOAT32)
        pack_tiles(span, data, order, count, origin, block, stride, ahead, BLM_FLOAT32, abreast);
    else if (span->type == BLM_INT64)
        pack_tiles(span, data, order, count, origin, block, stride, ahead, BLM_INT64, abreast);
    else
        return 0;
    return 1;
}

INLINE void pack_contiguous(const char *data, ptrdiff_t count, double origin, double *out,
                            int single)
{
    const ptrdiff_t itemsize = single ? 4 : 8;
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(out + i, load_some(data + i * itemsize, LANES, single) - origin);
    if (i < count) store(out + i, load_some(data + i * itemsize, count - i, single) - origin);
}

/* As in NumPy, a boolean is true if its byte is anything but zero. A carry says so, since a
 * comparison compiles to a branch that the data defeat. */
#define GATHER(TYPE, ctype)                                                             \
    case TYPE:                                                                          \
        for (ptrdiff_t i = 0; i < count; i++) {                                         \
            const char *from = data + (order ? order[i] : i) * step;                    \
            ctype value;                                                                \
            if (swapped)                                                                \
                for (size_t byte = 0; byte < sizeof value; byte++)                      \
                    ((char *)&value)[byte] = from[sizeof value - 1 - byte];             \
            else                                                                        \
                memcpy(&value, from, sizeof value);                                     \
            if (TYPE == BLM_BOOL) value = ((int)value + 255) >> 8;                      \
            out[i] = value - origin;                                                    \
        }                                                                               \
        break;

static void pack_column(const blm_span *span, const char *data, const ptrdiff_t *order,
                        ptrdiff_t count, double origin, double *restrict out)
{
    const ptrdiff_t step = span->row_stride;
    const int swapped = span->swapped;
    if (!order && !swapped && step == span->itemsize) {
        if (span->type == BLM_FLOAT64) { pack_contiguous(data, count, origin, out, 0); return; }
        if (span->type == BLM_FLOAT32) { pack_contiguous(data, count, origin, out, 1); return; }
    }
    store(out + vector_start(count - 1), splat(0));
    switch (span->type) {
        GATHER(BLM_FLOAT64, double) GATHER(BLM_FLOAT32, float)
        GATHER(BLM_INT64, int64_t) GATHER(BLM_UINT64, uint64_t)
        GATHER(BLM_INT32, int32_t) GATHER(BLM_UINT32, uint32_t)
        GATHER(BLM_INT16, int16_t) GATHER(BLM_UINT16, uint16_t)
        GATHER(BLM_INT8, int8_t) GATHER(BLM_UINT8, uint8_t)
        GATHER(BLM_BOOL, uint8_t)
    }
}

/* block = span[model, start:start + count], or span[model, order[start:start + count]], less
 * the origin, for count > 0. The rest of the last vector is finite if the last row is. */
static void pack(const blm_span *span, ptrdiff_t model, ptrdiff_t start, const ptrdiff_t *order,
                 ptrdiff_t count, const double *origin, double *block, ptrdiff_t stride,
                 blm_lookahead *ahead)
{
    const char *data = span->data + model * span->model_stride;
    if (order) order += start;
    else data += start * span->row_stride;

    if (!pack_row_major(span, data, order, count, origin, block, stride, ahead, 0))
        for (ptrdiff_t j = 0; j < span->width; j++) {
            pack_column(span, data + j * span->column_stride, order, count, origin[j],
                        block + j * stride);
            fetch(ahead, count / 32);
        }
}

/* The place of a run's next value in a block of `width` columns, and the origin of its column. */
typedef struct {
    double *out;
    const vec *centre, *end;
    ptrdiff_t width, stride;
} blm_cursor;

INLINE void pack_run_tile(const char *from, const ptrdiff_t offsets[LANES], ptrdiff_t count,
                          blm_cursor *at, const int single)
{
    vec tile[LANES];
    UNROLLED for (int m = 0; m < LANES; m++) tile[m] = load_some(from + offsets[m], count, single);
    transpose(tile);
    UNROLLED for (int c = 0; c < LANES; c++) {
        if (c == count) break;
        store(at->out, tile[c] - *at->centre);
        at->out += at->stride;
        if (++at->centre == at->end)
            at->centre -= at->width, at->out += LANES - at->width * at->stride;
    }
}

INLINE void pack_typed_runs(ptrdiff_t width, const char *data, const ptrdiff_t offsets[LANES],
                            ptrdiff_t count, const double *origin, double *block, ptrdiff_t stride,
                            blm_lookahead *lookahead, const int single)
{
    blm_lookahead ahead = *lookahead;
    const ptrdiff_t length = count / LANES * width;
    const ptrdiff_t whole = vector_start(length), itemsize = single ? 4 : 8;
    blm_cursor at = {block, (const vec *)origin, (const vec *)origin + width, width, stride};
    for (ptrdiff_t i = 0; i < whole; i += LANES) {
        fetch(&ahead, (LANES + 2) / 3);
        pack_run_tile(data + i * itemsize, offsets, LANES, &at, single);
    }
    if (whole < length)
        pack_run_tile(data + whole * itemsize, offsets, length - whole, &at, single);
    *lookahead = ahead;
}

/* Whether a span's rows are floats that follow each other without a gap. */
INLINE int has_runs(const blm_span *span)
{
    return span->row_stride == span->width * span->itemsize && !span->swapped &&
           (span->width == 1 || span->column_stride == span->itemsize) && span->width &&
           span->type <= BLM_FLOAT32;
}

/* Such rows abreast, which start at some `offsets`. Each lane is one run of values, so the tiles
 * are full whatever the width. */
INLINE void pack_runs(const blm_span *span, const char *data, const ptrdiff_t offsets[LANES],
                      ptrdiff_t count, const double *origin, double *block, ptrdiff_t stride,
                      blm_lookahead *ahead)
{
    if (span->type == BLM_FLOAT64)
        pack_typed_runs(span->width, data, offsets, count, origin, block, stride, ahead, 0);
    else
        pack_typed_runs(span->width, data, offsets, count, origin, block, stride, ahead, 1);
}

/* As `pack`, with LANES models abreast: row i * LANES + m of the block is span[model + m, start + i],
 * less lane m of the origin, which is aligned. Each model has at most BLM_BLOCK_ROWS. */
static void pack_abreast(const blm_span *span, ptrdiff_t model, ptrdiff_t start, ptrdiff_t count,
                         const double *origin, double *block, ptrdiff_t stride,
                         blm_lookahead *ahead)
{
    static const double zeros[BLM_BLOCK_ROWS];
    const char *data = span->data + model * span->model_stride + start * span->row_stride;
    if (has_runs(span)) {
        ptrdiff_t offsets[LANES];
        UNROLLED for (int m = 0; m < LANES; m++) offsets[m] = m * span->model_stride;
        pack_runs(span, data, offsets, count, origin, block, stride, ahead);
        return;
    }
    if (pack_row_major(span, data, NULL, count, origin, block, stride, ahead, 1)) return;
    /* One column at a time, as a span with a row for each model. */
    blm_span column = *span;
    column.row_stride = span->model_stride, column.column_stride = span->row_stride;
    column.width = count / LANES;
    for (ptrdiff_t j = 0; j < span->width; j++, block += stride) {
        const vec centre = ((vec *)origin)[j];
        column.data = data + j * span->column_stride;
        pack(&column, 0, 0, NULL, LANES, zeros, block, LANES, ahead);
        for (ptrdiff_t i = 0; i < count; i += LANES) store(block + i, load(block + i) - centre);
    }
}

INLINE const char **list_run(const char *from, ptrdiff_t bytes, const char **lines,
                             const char **limit)
{
    const ptrdiff_t count = smaller(((uintptr_t)from % 64 + bytes + 63) / 64, limit - lines);
    for (ptrdiff_t i = 0; i < count; i++) lines[i] = from + 64 * i;
    return lines + count;
}

/* Lists the cache lines that `pack` would read, as far as `limit`, and returns the list's end.
 * Layouts with gaps in both directions are left to the hardware. */
static const char **list_lines(const blm_span *span, ptrdiff_t model, ptrdiff_t start,
                               const ptrdiff_t *order, ptrdiff_t count, const char **lines,
                               const char **limit)
{
    const char *data = span->data + model * span->model_stride;
    const ptrdiff_t step = span->row_stride, row_bytes = span->width * span->itemsize;
    const int row_major = span->width == 1 || span->column_stride == span->itemsize;
    if (!order && row_major && 0 < step && step <= row_bytes + 64)
        return list_run(data + start * step, (count - 1) * step + row_bytes, lines, limit);
    if (row_major && step)
        for (ptrdiff_t i = start; i < start + count; i++)
            lines = list_run(data + (order ? order[i] : i) * step, row_bytes, lines, limit);
    else if (!order && step == span->itemsize)
        for (ptrdiff_t j = 0; j < span->width; j++)
            lines = list_run(data + j * span->column_stride + start * step, count * step, lines,
                             limit);
    return lines;
}

static int all_finite(const double *values, ptrdiff_t count)
{
    mask bad = {0};
    ptrdiff_t i = 0;
    for (; i + LANES <= count; i += LANES) bad |= ~(mask)(magnitude(load(values + i)) <= DBL_MAX);
    int finite = !any_lane(bad);
    for (; i < count; i++) finite &= fabs(values[i]) <= DBL_MAX;
    return finite;
}

static int has_nan(const double *values, ptrdiff_t count)
{
    const ptrdiff_t whole = vector_start(count);
    const vec rest = whole < count ? load_some((const char *)(values + whole), count - whole, 0)
                                   : splat(0);
    mask gaps = (mask)(rest != rest);
    for (ptrdiff_t i = 0; i < whole; i += LANES) gaps |= (mask)(load(values + i) != load(values + i));
    return any_lane(gaps);
}

/* origin[1:] = the means of the columns, weighted by the square of column 0. They are summed
 * relative to row `anchor`, so that a constant column gives its value exactly. */
static void locate(const double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t width,
                   ptrdiff_t anchor, double *origin)
{
    const double total = sum_of_squares(block, count);
    /* The reciprocal of a subnormal weight overflows; the anchor alone then serves. */
    const double reciprocal = total >= DBL_MIN ? 1 / total : 0;
    for (ptrdiff_t j = 1; j < width; j++) {
        const double *column = block + j * stride;
        vec offset = {0};
        for (ptrdiff_t i = 0; i < count; i += LANES)
            offset += load(block + i) * load(block + i) * (load(column + i) - column[anchor]);
        origin[j] = column[anchor] + sum(offset) * reciprocal;
    }
}

/* block[:, 1:] = (block[:, 1:] - origin[1:]) * block[:, :1] */
static void shift(double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t width,
                  const double *origin)
{
    for (ptrdiff_t j = 1; j < width; j++) {
        double *column = block + j * stride;
        const vec centre = splat(origin[j]);
        for (ptrdiff_t i = 0; i < count; i += LANES)
            store(column + i, (load(column + i) - centre) * load(block + i));
    }
}

#endif
