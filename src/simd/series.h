/* Stretches of series, one in each lane: each row is forecast and then rotated in.
 *
 * The lanes hold the pivots' reciprocals, so a column takes one division, and a constraint is a
 * zero. They know no hard cases. A lane is vouched for only while its pivots stay near those that
 * it started with, which also bounds the digits that a row can cancel on its way out of a window.
 */
#include "vector.h"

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
