/* Stretches of series, one in each lane: each row is forecast and then rotated in.
 *
 * The lanes hold the pivots' reciprocals, so a column takes one division, and a constraint is a
 * zero. They know no hard cases. A lane is vouched for only while its pivots stay near those that
 * it started with, which also bounds the digits that a row can cancel on its way out of a window.
 */
#include "vector.h"

#define PLAINLY_IN_RANGE 1e100

typedef struct {
    vec origin, reciprocal, lowest, highest; /* the last two bound the reciprocal */
    vec response;                            /* this row's entry in U's column for y */
    vec lead, sine;                          /* of the rotation in hand */
} lane_column;

typedef struct {
    vec origin, squares, lowest, highest; /* as above, for y and its residuals */
    vec count, sound;
    lane_column columns[]; /* and then U's columns, each down to its diagonal */
} lane_state;

typedef struct { /* a row on its way through the columns */
    vec y, weight, fit, spread;
    vec stiffness, share; /* one plus the weighted leverage so far, and its reciprocal */
    mask sound;
} passage;

INLINE vec *column_of_upper(lane_state *s, ptrdiff_t size, ptrdiff_t j)
{
    return (vec *)(s->columns + size) + j * (j - 1) / 2;
}

INLINE void store_first(double *to, vec v, ptrdiff_t count)
{
    UNROLLED for (int i = 0; i < LANES - 1; i++)
        if (i < count) to[i] = v[i];
}

/* Starts a lane from a posterior's triangle. */
static void enter_lane(const blm_gang *g, ptrdiff_t lane, const blm_triangle *t)
{
    lane_state *s = (lane_state *)g->state;
    const double squares = t->pivots[t->size];
    s->origin[lane] = t->origin[t->size], s->squares[lane] = squares;
    s->lowest[lane] = squares / g->most_change;
    s->highest[lane] = g->leaving ? squares * g->most_change : INFINITY;
    s->count[lane] = t->tally[0], s->sound[lane] = 1;
    for (ptrdiff_t j = 0; j < t->size; j++) {
        lane_column *c = s->columns + j;
        const double reciprocal = 1 / t->pivots[j];
        c->origin[lane] = t->origin[j], c->reciprocal[lane] = reciprocal;
        c->lowest[lane] = reciprocal / g->most_change;
        c->highest[lane] = reciprocal * g->most_change;
        c->response[lane] = t->upper[j * t->ld + t->size];
        vec *upper = column_of_upper(s, t->size, j);
        for (ptrdiff_t i = 0; i < j; i++) upper[i][lane] = t->upper[i * t->ld + j];
    }
}

/* Finds the rotation of one column, whose pivot first fades by 1 / growth. The fit is summed apart
 * from y, so that no rounding carries a response into its own forecast. */
INLINE void settle_column(lane_column *c, vec lead, passage *row, double growth)
{
    const vec gain = c->reciprocal * lead, weight = row->weight * growth;
    const vec kept = c->reciprocal * growth * row->stiffness;
    row->spread += gain * lead;
    row->stiffness = 1 + weight * row->spread;
    row->share = 1 / row->stiffness;
    const vec sine = weight * gain * row->share, reciprocal = kept * row->share;
    row->fit += lead * c->response;
    c->response += sine * (row->y - row->fit);
    c->lead = lead, c->sine = sine, c->reciprocal = reciprocal;
    row->sound &= (reciprocal >= c->lowest) & (reciprocal <= c->highest);
}

/* Takes a row through `count` columns from `first` on, whose chains of steps overlap. */
INLINE void pass_columns(lane_state *s, ptrdiff_t size, ptrdiff_t first, const int count,
                         const double *values, ptrdiff_t stride, mask known, passage *row,
                         double growth)
{
    vec x[PANEL], *upper[PANEL];
    UNROLLED for (int c = 0; c < count; c++) {
        x[c] = keep(known, load(values + (first + c - 1) * stride) - s->columns[first + c].origin);
        upper[c] = column_of_upper(s, size, first + c);
    }
    for (ptrdiff_t j = 0; j < first; j++) {
        const vec lead = s->columns[j].lead, sine = s->columns[j].sine;
        UNROLLED for (int c = 0; c < count; c++) {
            const vec u = in_register(upper[c][j]);
            x[c] -= lead * u;
            upper[c][j] = u + sine * x[c];
        }
    }
    UNROLLED for (int j = 0; j < count; j++) {
        settle_column(s->columns + first + j, x[j], row, growth);
        UNROLLED for (int c = j + 1; c < count; c++) {
            const vec u = upper[c][first + j];
            x[c] -= x[j] * u;
            upper[c][first + j] = u + s->columns[first + j].sine * x[c];
        }
    }
}

/* Fades the lanes by `forget`, and adds `times` a row [x, y, weight, count] to each. A row with a
 * NaN teaches nothing. Returns the forecast that came first. */
INLINE passage lane_step(const blm_gang *g, const double *values, vec times, double forget,
                         double growth)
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
    passage row = {y, weight * count, splat(0), splat(0), splat(1), splat(1), ~(mask){0}};

    settle_column(s->columns, splat(1), &row, growth);
    ptrdiff_t j = 1;
    for (; j + PANEL <= size; j += PANEL)
        pass_columns(s, size, j, PANEL, values, stride, known, &row, growth);
    if ((size - j) & 2) pass_columns(s, size, j, 2, values, stride, known, &row, growth);
    if ((size - j) & 1) pass_columns(s, size, size - 1, 1, values, stride, known, &row, growth);

    const vec error = y - row.fit;
    s->squares = forget * s->squares + row.weight * row.share * error * error;
    s->count = forget * s->count + count;
    const double most = g->most_change * g->most_change;
    s->sound = keep(row.sound & (s->squares >= s->lowest) & (s->squares <= s->highest) &
                        (row.stiffness < most) & (row.share < most) & (s->count > g->least_count),
                    s->sound);
    row.fit += s->origin + unknown, row.spread += unknown;
    return row;
}

/* Writes the variance of the noise and, `apart` from it, its degrees of freedom. */
INLINE void write_noise(const blm_gang *g, vec *out, ptrdiff_t apart)
{
    const lane_state *s = (lane_state *)g->state;
    const vec df = s->count + g->extra_df;
    out[0] = g->noise_var > 0 ? splat(g->noise_var) : (g->extra_squares + s->squares) / df;
    out[apart] = df;
}

/* Sets out[j] to coefficient j, but for an intercept that the model lacks. */
INLINE void write_coefficients(const blm_gang *g, vec *restrict out)
{
    lane_state *s = (lane_state *)g->state;
    vec offset = s->origin;
    for (ptrdiff_t j = g->size - 1; j >= g->size - g->terms; j--) {
        vec value = s->columns[j].response;
        for (ptrdiff_t l = g->size - 1; l > j; l--)
            value -= column_of_upper(s, g->size, l)[j] * out[l];
        offset -= s->columns[j].origin * value;
        out[j] = j ? value : value + offset;
    }
}

/* Takes each lane through `steps` rows of the gang's blocks, and fills its records. Adds to
 * `vouched` the rows after which each lane was still sound. */
static void run_lanes(const blm_gang *gang, ptrdiff_t steps, double *vouched, blm_lookahead ahead)
{
    const blm_gang g = *gang;
    lane_state *s = (lane_state *)g.state;
    vec *records = (vec *)g.records, sound_rows = load(vouched);
    const double growth = 1 / g.forget;
    const ptrdiff_t lines = pace(ahead, steps);
    for (ptrdiff_t i = 0; i < steps; i++) {
        fetch(&ahead, lines);
        write_noise(&g, records + 2 * g.height + i, g.height);
        const passage row = lane_step(&g, g.entering + i * LANES, splat(1), g.forget, growth);
        records[i] = row.fit, records[g.height + i] = row.spread;
        if (g.leaving) lane_step(&g, g.leaving + i * LANES, -load(g.leaving_counts), 1, 1);
        if (g.coefficients) {
            write_noise(&g, records + 4 * g.height + i, g.height);
            write_coefficients(&g, (vec *)g.coefficients + i * g.terms - (g.size - g.terms));
        }
        sound_rows += s->sound;
    }
    store(vouched, sound_rows);
}

/* Deals out vectors, `each` to a step. Lane m has counts[m] steps, and those of its step i go to
 * out + places[i * LANES + m] * apart. With `in_order`, a lane's steps lie end to end there. */
static void deal_lanes(const double *vectors, ptrdiff_t each, const ptrdiff_t *counts,
                       const ptrdiff_t *places, double *out, ptrdiff_t apart, int in_order)
{
    ptrdiff_t most = 0;
    for (int m = 0; m < LANES; m++) most = larger(most, counts[m] * each);
    if (!in_order) {
        for (ptrdiff_t i = 0; i * each < most; i++)
            for (int m = 0; m < LANES; m++)
                for (ptrdiff_t j = 0; j < each && i < counts[m]; j++)
                    out[places[i * LANES + m] * apart + j] = vectors[(i * each + j) * LANES + m];
        return;
    }
    for (ptrdiff_t i = 0; i < most; i += LANES) {
        vec tile[LANES];
        UNROLLED for (int m = 0; m < LANES; m++) tile[m] = load(vectors + (i + m) * LANES);
        transpose(tile);
        UNROLLED for (int m = 0; m < LANES; m++) {
            double *to = out + places[m] * apart + i;
            const ptrdiff_t left = counts[m] * each - i;
            if (left >= LANES) store(to, tile[m]);
            else if (left > 0) store_first(to, tile[m], left);
            __builtin_prefetch(to + most, 1);
        }
    }
}

/* The lanes of some magnitudes that are not small integers. */
INLINE mask fractional(vec v) { return (v > 100) | (v + ROUNDER - ROUNDER != v); }

/* Whether a column starts with a fraction of some weight, and has no zero and nothing out of range.
 * Most do, and need no closer look. The bits of magnitudes are in the order of their values. */
INLINE int is_ordinary(const double *column, const double *weights, ptrdiff_t count,
                       blm_lookahead *ahead, ptrdiff_t lines)
{
    if (count < LANES || !any_lane((load(weights) > 0) & fractional(magnitude(load(column)))))
        return 0;
    mask signs = {0};
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const mask v = (mask)magnitude(load(column + smaller(i, count - LANES)));
        signs |= (v - 1) | ((mask)splat(PLAINLY_IN_RANGE) - v);
        fetch(ahead, lines);
    }
    return !any_lane(signs < 0);
}

/* Looks over a block [x, y] whose rows have some `weights`. Returns how many have any weight, or -1
 * unless all are plainly in range. Adds the zeros in those rows to `zeros`, by column, and to
 * `fractions` something positive unless they hold small integers and have ordinary weights. */
static ptrdiff_t survey(const double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t width,
                        const double *weights, double *zeros, double *fractions,
                        blm_lookahead ahead)
{
    const ptrdiff_t whole = vector_start(count - 1);
    const mask all = ~(mask){0}, last = ~lanes_from(count - whole);
    const vec one = splat(1);
    const ptrdiff_t lines = pace(ahead, width * count / LANES);
    vec live = splat(0), wild = splat(0), unusual = splat(0);
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const mask real = i < whole ? all : last;
        const vec w = load(weights + i);
        live += keep(real & (w > 0), one);
        wild += keep(real & ~((w >= 0) & (w < 1e50)), one);
        unusual += keep(real & (w > 0) & ((w <= 0.01) | (w >= 100)), one);
    }
    for (ptrdiff_t j = 0; j < width; j++) {
        if (is_ordinary(block + j * stride, weights, count, &ahead, lines)) {
            fractions[j] += 1;
            continue;
        }
        vec zero = splat(0), fraction = unusual, size = splat(0);
        for (ptrdiff_t i = 0; i < count; i += LANES) {
            const mask real = i < whole ? all : last, counts = real & (load(weights + i) > 0);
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
 * NULL. Returns whether there was no overflow, and no zero to multiply by infinity. */
static int t_deviations(const double *spreads, double noise, const double *variances,
                        const double *dfs, ptrdiff_t count, double *out)
{
    vec doubts = splat(0);
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const ptrdiff_t some = smaller(count - i, LANES);
        const vec share = load_some((const char *)(spreads + i), some, 0) + noise;
        vec variance = load_some((const char *)(variances + i), some, 0);
        mask doubtful = (share == 0) | (share == INFINITY);
        if (dfs) {
            const vec df = load_some((const char *)(dfs + i), some, 0);
            const vec mean = variance * choose(df <= 2, splat(INFINITY), df / (df - 2));
            variance = keep(variance != 0, mean);
            doubtful |= (df > 2) & (variance == INFINITY);
        }
        doubts += keep(doubtful & ~lanes_from(some), splat(1));
        const vec deviation = square_root(share) * square_root(variance);
        if (some == LANES) store(out + i, deviation);
        else store_first(out + i, deviation, some);
    }
    return sum(doubts) == 0;
}
