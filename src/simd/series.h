/* Stretches of series, one in each lane: each row is forecast and then rotated in.
 *
 * The lanes hold the pivots' reciprocals, so a column takes one division, and a constraint is a
 * zero. They know no hard cases. A lane is vouched for only while its pivots stay near those that
 * it started with, which also bounds the digits that a row can cancel on its way out of a window.
 */
#include "pack.h"

#define PLAINLY_IN_RANGE 1e80

typedef struct {
    vec origin, reciprocal, lowest, highest; /* the last two bound the reciprocal */
    vec response;                            /* this row's entry in U's column for y */
    vec lead[2], sine[2];                    /* of the rows in hand */
} lane_column;

typedef struct {
    vec origin, squares, lowest, highest; /* as above, for y and its residuals */
    vec count;
    bits faults;           /* the top bit is set once a lane is not vouched for */
    lane_column columns[]; /* and then U's columns, each down to its diagonal */
} lane_state;

typedef struct { /* a row on its way through the columns, which first fade by `forget` */
    vec y, weight, count, unknown; /* the last is NaN if x has one, and otherwise zero */
    double forget, growth;
    vec fit, spread;
    vec stiffness, share; /* one plus the weighted leverage so far, and its reciprocal */
    bits faults;
} passage;

/* Sets the top bit unless 0 <= low <= v <= high. Comparisons would each wait for the one before. */
INLINE bits outside(vec v, vec low, vec high)
{
    return ((bits)v - (bits)low) | ((bits)high - (bits)v);
}

INLINE vec *column_of_upper(lane_state *s, ptrdiff_t size, ptrdiff_t j)
{
    return (vec *)(s->columns + size) + j * (j - 1) / 2;
}

/* Starts a lane from a posterior's triangle. If the model lacks an intercept, the lanes skip its
 * column, and the origin takes over what that would subtract. */
static void enter_lane(const blm_gang *g, ptrdiff_t lane, const blm_triangle *t)
{
    lane_state *s = (lane_state *)g->state;
    const double squares = t->pivots[t->size], skipped = g->size - g->terms;
    /* Unless rows leave, a rise is not followed by a subtraction, so it may take the fall's share. */
    const int slides = g->leaving && g->leaving_counts[lane] > 0;
    const double most_rise = slides ? g->most_change : g->most_change * g->most_change;
    s->origin[lane] = t->origin[t->size] + skipped * t->upper[t->size];
    s->squares[lane] = squares;
    s->lowest[lane] = squares / g->most_change;
    s->highest[lane] = slides ? squares * most_rise : INFINITY;
    s->count[lane] = t->tally[0], s->faults[lane] = 0;
    for (ptrdiff_t j = 0; j < t->size; j++) {
        lane_column *c = s->columns + j;
        const double reciprocal = 1 / t->pivots[j];
        c->origin[lane] = t->origin[j] + skipped * t->upper[j], c->reciprocal[lane] = reciprocal;
        c->lowest[lane] = reciprocal / most_rise;
        c->highest[lane] = reciprocal * g->most_change;
        c->response[lane] = t->upper[j * t->ld + t->size];
        vec *upper = column_of_upper(s, t->size, j);
        for (ptrdiff_t i = 0; i < j; i++) upper[i][lane] = t->upper[i * t->ld + j];
    }
}

INLINE passage new_passage(vec y, vec weight, vec count, vec unknown, double forget)
{
    return (passage){
        y, weight, count, unknown, forget, 1 / forget, splat(0), splat(0), splat(1), splat(1), {0},
    };
}

/* Takes in hand, as row r, `times` a step of a block. A row with a NaN teaches nothing. */
INLINE passage take_step(const blm_gang *g, int r, const double *values, vec times, double forget)
{
    lane_state *s = (lane_state *)g->state;
    const ptrdiff_t size = g->size, stride = g->stride;
    vec y = load(values + (size - 1) * stride) - s->origin, weight = splat(1), count = times;
    vec unknown = splat(0);
    if (g->weighted) {
        weight = load(values + size * stride), count *= load(values + (size + 1) * stride);
        for (ptrdiff_t j = 0; j < size - 1; j++) unknown += 0 * load(values + j * stride);
        const mask counts = (unknown + 0 * y + weight * magnitude(count)) > 0;
        y = keep(counts, y), weight = keep(counts, weight), count = keep(counts, count);
    }
    const mask known = unknown == 0;
    s->columns[0].lead[r] = splat(1);
    for (ptrdiff_t j = 1; j < size; j++)
        s->columns[j].lead[r] = keep(known, load(values + (j - 1) * stride) - s->columns[j].origin);
    return new_passage(y, weight * count, count, unknown, forget);
}

/* Takes in hand a pair of rows that all lanes share, and returns the first column that they reach. */
INLINE ptrdiff_t take_shared(const blm_gang *g, const double *pair, passage rows[2])
{
    lane_state *s = (lane_state *)g->state;
    const ptrdiff_t size = g->size, apart = size + 2;
    ptrdiff_t from = size - g->terms;
    while (from < size && pair[from] == 0 && pair[apart + from] == 0) from++;
    UNROLLED for (int r = 0; r < 2; r++) {
        const double *row = pair + r * apart;
        for (ptrdiff_t j = from; j < size; j++)
            s->columns[j].lead[r] = row[j] - row[0] * s->columns[j].origin;
        const vec y = row[size] - row[0] * s->origin;
        rows[r] = new_passage(y, splat(row[size + 1]), splat(0), splat(0), 1);
    }
    return from;
}

/* Finds the rotation of one column for row r. The fit is summed apart from y, so that no rounding
 * carries a response into its own forecast. */
INLINE void settle_column(lane_column *c, int r, vec lead, passage *row, const int learns)
{
    const vec gain = c->reciprocal * lead, weight = row->weight * row->growth;
    const vec kept = c->reciprocal * row->growth * row->stiffness;
    c->lead[r] = lead;
    row->spread += gain * lead;
    if (!learns) return;
    row->stiffness = 1 + weight * row->spread;
    row->share = 1 / row->stiffness;
    const vec sine = weight * gain * row->share, reciprocal = kept * row->share;
    row->fit += lead * c->response;
    c->response += sine * (row->y - row->fit);
    c->sine[r] = sine, c->reciprocal = reciprocal;
    row->faults |= outside(reciprocal, c->lowest, c->highest);
}

/* Takes the rows in hand through `width` columns from `first` on, whose chains of steps overlap. */
INLINE void sweep_panel(lane_state *s, ptrdiff_t size, ptrdiff_t from, ptrdiff_t first,
                        const int width, passage *rows, const int count, const int learns)
{
    vec x[2][PANEL], *upper[PANEL];
    UNROLLED for (int c = 0; c < width; c++) {
        UNROLLED for (int r = 0; r < count; r++) x[r][c] = s->columns[first + c].lead[r];
        upper[c] = column_of_upper(s, size, first + c);
    }
    for (ptrdiff_t j = from; j < first; j++) {
        vec u[PANEL];
        UNROLLED for (int c = 0; c < width; c++) u[c] = in_register(upper[c][j]);
        UNROLLED for (int r = 0; r < count; r++)
            UNROLLED for (int c = 0; c < width; c++) {
                x[r][c] -= s->columns[j].lead[r] * u[c];
                if (learns) u[c] += s->columns[j].sine[r] * x[r][c];
            }
        UNROLLED for (int c = 0; c < width * learns; c++) upper[c][j] = u[c];
    }
    UNROLLED for (int r = 0; r < count; r++)
        UNROLLED for (int j = 0; j < width; j++) {
            lane_column *column = s->columns + first + j;
            settle_column(column, r, x[r][j], rows + r, learns);
            UNROLLED for (int c = j + 1; c < width; c++) {
                const vec u = upper[c][first + j];
                x[r][c] -= x[r][j] * u;
                if (learns) upper[c][first + j] = u + column->sine[r] * x[r][c];
            }
        }
}

/* Takes `count` rows through the columns `from` one on, in a single pass over U. Unless it `learns`
 * them, it finds only their spreads. */
INLINE void sweep(const blm_gang *g, ptrdiff_t from, passage *rows, const int count,
                  const int learns)
{
    lane_state *s = (lane_state *)g->state;
    const ptrdiff_t size = g->size;
    ptrdiff_t j = from;
    if ((size - j) & 1) sweep_panel(s, size, from, j, 1, rows, count, learns), j += 1;
    if ((size - j) & 2) sweep_panel(s, size, from, j, 2, rows, count, learns), j += 2;
    for (; j < size; j += PANEL) sweep_panel(s, size, from, j, PANEL, rows, count, learns);
}

/* Adds a row that has been swept to the residuals and the count, and checks the lanes. */
INLINE void close_row(const blm_gang *g, const passage *row)
{
    lane_state *s = (lane_state *)g->state;
    const vec error = row->y - row->fit;
    const double most = g->most_change * g->most_change;
    /* The barrier leaves one way to fuse the sum, so every copy of this code rounds alike. */
    s->squares = row->forget * s->squares + in_register(row->weight * row->share * error * error);
    s->count = row->forget * s->count + in_register(row->count);
    s->faults |= row->faults | outside(s->squares, s->lowest, s->highest) |
                 outside(row->stiffness, splat(1 / most), splat(most)) |
                 (bits)(s->count - g->least_count);
}

/* Writes the variance of the noise and, in the next run of records, its degrees of freedom. */
INLINE void write_noise(const blm_gang *g, vec *out)
{
    const lane_state *s = (lane_state *)g->state;
    const vec df = s->count + g->extra_df;
    out[0] = g->noise_var > 0 ? splat(g->noise_var) : (g->extra_squares + s->squares) / df;
    out[g->height] = df;
}

/* Records the forecast of step i, whose row has been swept but not closed. */
INLINE void write_forecast(const blm_gang *g, ptrdiff_t i, const passage *row)
{
    vec *out = (vec *)g->records + i;
    out[0] = row->fit + (((lane_state *)g->state)->origin + row->unknown);
    out[g->height] = row->spread + row->unknown;
    write_noise(g, out + 2 * g->height);
}

/* Back substitution for `height` rows of U from `first` on, whose sums overlap. */
INLINE void solve_panel(lane_state *s, ptrdiff_t size, ptrdiff_t first, const int height,
                        vec *restrict out, vec *offset)
{
    vec values[PANEL];
    UNROLLED for (int r = 0; r < height; r++) values[r] = s->columns[first + r].response;
    const vec *upper = column_of_upper(s, size, size - 1) + first;
    for (ptrdiff_t l = size - 1; l >= first + height; upper -= --l)
        UNROLLED for (int r = 0; r < height; r++) values[r] -= upper[r] * out[l];
    UNROLLED for (int l = height - 1; l >= 0; l--) {
        UNROLLED for (int r = 0; r < l; r++) values[r] -= upper[r] * values[l];
        out[first + l] = values[l];
        *offset -= s->columns[first + l].origin * values[l];
        upper -= first + l - 1;
    }
}

/* Sets out[j] to coefficient j, but for an intercept that the model lacks. */
INLINE void write_coefficients(const blm_gang *g, vec *restrict out)
{
    lane_state *s = (lane_state *)g->state;
    const ptrdiff_t size = g->size;
    vec offset = s->origin;
    ptrdiff_t j = size;
    if (g->terms & 1) solve_panel(s, size, j -= 1, 1, out, &offset);
    if (g->terms & 2) solve_panel(s, size, j -= 2, 2, out, &offset);
    while (j > size - g->terms) solve_panel(s, size, j -= PANEL, PANEL, out, &offset);
    if (j == 0) out[0] += offset;
}

/* The spreads of the coefficients are those of the rows of the identity. */
static void write_spreads(const blm_gang *g, vec *out)
{
    for (ptrdiff_t j = 0; j < g->terms; j += 2) {
        passage rows[2];
        sweep(g, take_shared(g, g->identity + j * (g->size + 2), rows), rows, 2, 0);
        out[j] = rows[0].spread, out[j + 1] = rows[1].spread;
    }
}

/* Gives back the share of the prior that a step's forgetting took. */
static void restore_prior(const blm_gang *g)
{
    for (ptrdiff_t j = 0; j < g->faded_count; j += 2) {
        passage rows[2];
        sweep(g, take_shared(g, g->faded_prior + j * (g->size + 2), rows), rows, 2, 1);
        close_row(g, rows), close_row(g, rows + 1);
    }
}

/* Takes each lane through `steps` rows of the gang's blocks, and fills its records. Sets `spoilt`
 * to the number of last steps that each lane cannot vouch for. */
static void run_lanes(const blm_gang *gang, ptrdiff_t steps, uint64_t *spoilt, blm_lookahead ahead)
{
    const blm_gang g = *gang;
    const lane_state *s = (lane_state *)g.state;
    const ptrdiff_t lines = pace(ahead, steps), from = g.size - g.terms;
    const int has_work_between = g.leaving || g.coefficients || g.spreads || g.faded_count;
    bits faults = {0};
    passage rows[2];
    ptrdiff_t i = 0;
    for (; i + 1 < steps && !has_work_between; i += 2) {
        fetch(&ahead, 2 * lines);
        UNROLLED for (int r = 0; r < 2; r++)
            rows[r] = take_step(&g, r, g.entering + (i + r) * LANES, splat(1), g.forget);
        sweep(&g, from, rows, 2, 1);
        UNROLLED for (int r = 0; r < 2; r++) {
            write_forecast(&g, i + r, rows + r), close_row(&g, rows + r);
            faults += s->faults >> 63;
        }
    }
    for (; i < steps; i++) {
        fetch(&ahead, lines);
        rows[0] = take_step(&g, 0, g.entering + i * LANES, splat(1), g.forget);
        if (g.leaving) {
            rows[1] = take_step(&g, 1, g.leaving + i * LANES, -load(g.leaving_counts), 1);
            sweep(&g, from, rows, 2, 1);
        } else
            sweep(&g, from, rows, 1, 1);
        write_forecast(&g, i, rows), close_row(&g, rows);
        if (g.leaving) close_row(&g, rows + 1);
        if (g.faded_count) restore_prior(gang);
        if (g.coefficients) {
            write_noise(&g, (vec *)g.records + 4 * g.height + i);
            write_coefficients(&g, (vec *)g.coefficients + i * g.terms - from);
        }
        if (g.spreads) write_spreads(gang, (vec *)g.spreads + i * g.terms);
        faults += s->faults >> 63;
    }
    memcpy(spoilt, &faults, sizeof faults);
}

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

/* The lanes of some magnitudes that are not small integers. */
INLINE mask fractional(vec v) { return (v > 100) | (v + ROUNDER - ROUNDER != v); }

/* Whether a column starts with a fraction of some weight, and has no zero and nothing out of range.
 * Most do, and need no closer look. The bits of magnitudes are in the order of their values. */
INLINE int is_ordinary(const double *column, const double *roots, ptrdiff_t count,
                       blm_lookahead *ahead, ptrdiff_t lines)
{
    if (count < LANES || !any_lane((load(roots) > 0) & fractional(magnitude(load(column)))))
        return 0;
    mask signs = {0};
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const mask v = (mask)magnitude(load(column + smaller(i, count - LANES)));
        signs |= (v - 1) | ((mask)splat(PLAINLY_IN_RANGE) - v);
        fetch(ahead, lines);
    }
    return !any_lane(signs < 0);
}

/* Looks over a block [x, y], given the `roots` of its weights. Returns how many have any weight, or -1
 * unless all are plainly in range. Adds the zeros in those rows to `zeros`, by column, and to
 * `fractions` something positive unless they hold small integers and have ordinary weights. */
static ptrdiff_t survey(const double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t width,
                        const double *roots, double *zeros, double *fractions,
                        blm_lookahead ahead)
{
    const ptrdiff_t whole = vector_start(count - 1);
    const mask all = ~(mask){0}, last = ~lanes_from(count - whole);
    const vec one = splat(1);
    const ptrdiff_t lines = pace(ahead, width * count / LANES);
    vec live = splat(0), wild = splat(0), unusual = splat(0);
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const mask real = i < whole ? all : last;
        const vec w = load(roots + i);
        live += keep(real & (w > 0), one);
        wild += keep(real & ~((w >= 0) & (w < 1e25)), one);
        unusual += keep(real & (w > 0) & ((w <= 0.1) | (w >= 10)), one);
    }
    for (ptrdiff_t j = 0; j < width; j++) {
        if (is_ordinary(block + j * stride, roots, count, &ahead, lines)) {
            fractions[j] += 1;
            continue;
        }
        vec zero = splat(0), fraction = unusual, size = splat(0);
        for (ptrdiff_t i = 0; i < count; i += LANES) {
            const mask real = i < whole ? all : last, counts = real & (load(roots + i) > 0);
            const vec v = magnitude(keep(real, load(block + j * stride + i)));
            fetch(&ahead, lines);
            size += v;
            zero += keep(counts & (v == 0), one);
            fraction += keep(counts & fractional(v), one);
        }
        wild += keep(~(size < PLAINLY_IN_RANGE), one);
        zeros[j] += sum(zero), fractions[j] += sum(fraction);
    }
    return sum(wild) > 0 ? -1 : (ptrdiff_t)sum(live);
}

/* out = sqrt(spreads + noise) * sqrt(variances * dfs / (dfs - 2)), or without that ratio if `dfs` is
 * NULL. Any `noises` take the place of `noise`. Returns whether there was no overflow, and no zero to
 * multiply by infinity. */
static int t_deviations(const double *spreads, double noise, const double *noises,
                        const double *variances, const double *dfs, ptrdiff_t count, double *out)
{
    vec doubts = splat(0);
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const ptrdiff_t some = smaller(count - i, LANES);
        const vec share = load_some((const char *)(spreads + i), some, 0) +
                          (noises ? load_some((const char *)(noises + i), some, 0) : splat(noise));
        vec variance = load_some((const char *)(variances + i), some, 0);
        mask doubtful = (share == 0) | (share == INFINITY);
        if (dfs) {
            const vec df = load_some((const char *)(dfs + i), some, 0);
            const vec mean = variance * choose(df <= 2, splat(INFINITY), df / (df - 2));
            variance = keep(variance != 0, mean);
            doubtful |= (df > 2) & (variance == INFINITY);
        }
        doubts += keep(doubtful & ~lanes_from(some), splat(1));
        store_some(out + i, square_root(share) * square_root(variance), some);
    }
    return sum(doubts) == 0;
}
