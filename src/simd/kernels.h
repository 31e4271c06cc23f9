/* The vector kernels that the Cython core calls, one table per instruction set.
 *
 * A *block* holds rows of data column by column: column j starts at block + j * stride, and is
 * read and written in whole vectors. A *triangle* stands for the matrix U' diag(pivots) U, where U
 * has `size` rows, `width` columns and a unit diagonal. `upper` holds U strictly above that diagonal
 * and zeros elsewhere, in rows `ld` apart. Strides and `ld` are multiples of BLM_PADDING.
 */
#ifndef BLM_KERNELS_H
#define BLM_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#define BLM_PADDING 8 /* doubles in the widest vector */
#define BLM_BLOCK_ROWS 256 /* that a block usually has */
#define BLM_BATCH 8   /* rows that `rotate` takes at once */
#define BLM_TALLIES 3 /* entries in a triangle's tally */
#define BLM_ABREAST 4 /* triangles that `forecast` takes at once */

enum blm_type {
    BLM_FLOAT64, BLM_FLOAT32,
    BLM_INT64, BLM_INT32, BLM_INT16, BLM_INT8,
    BLM_UINT64, BLM_UINT32, BLM_UINT16, BLM_UINT8,
    BLM_BOOL,
};

/* Adjacent columns of the caller's data. Strides are in bytes, and may be zero or negative. */
typedef struct {
    const char *data;
    ptrdiff_t model_stride, row_stride, column_stride, width;
    int type, itemsize, swapped;
} blm_span;

typedef struct {
    double *upper, *pivots, *origin, *tally;
    ptrdiff_t size, width, ld;
} blm_triangle;

/* The mean and covariance of `size` coefficients. `between` has the covariances, in rows `ld` apart,
 * and zeros in place of the `diagonal`. All are padded with zeros. */
typedef struct {
    double *between, *diagonal, *mean, *gain;
    ptrdiff_t size, ld;
} blm_covariance;

/* Stretches of series side by side, each with `size` regressors, of which the last `terms` are
 * reported. `entering` is a block [x, y, weight, count] whose row i * LANES + m is step i of lane m.
 * The last two columns, and NaN, are looked for only if it is `weighted`. `leaving` is NULL, or the
 * rows that leave a window, with a count for each lane. `records` has six runs of `height` vectors:
 * a forecast's mean, spread, variance and df, and the variance and df after the row. Those two need
 * `coefficients`. That and `spreads` are NULL, or have `terms` vectors a step.
 *
 * Two tables have rows [regressors, y, weight] that all lanes share, and then a row of zeros:
 * the `faded_count` rows of the prior that each step adds back, and the `identity`, for `spreads`. */
typedef struct {
    double *state, *records, *coefficients, *spreads, *entering, *leaving, *leaving_counts;
    double *faded_prior, *identity;
    ptrdiff_t size, terms, stride, height, faded_count;
    int weighted;
    double forget, noise_var, extra_squares, extra_df, least_count, most_change;
} blm_gang;
static inline ptrdiff_t blm_gang_entries(ptrdiff_t size) /* the vectors in its `state` */
{
    return 6 + 9 * size + size * (size - 1) / 2;
}

/* Where each lane is in the caller's data: its model, its next row in the `order` of the rows, if
 * there is one, and the rows that it has `left`. A lane with none is read, but not written. */
typedef struct {
    ptrdiff_t models[BLM_PADDING], firsts[BLM_PADDING], left[BLM_PADDING];
    const ptrdiff_t *order;
} blm_places;

/* Cache lines of the caller's data that the next block will read. The kernels fetch them as they
 * work on this one, so that memory and the multipliers work at the same time. */
typedef struct {
    const char **next, **end;
} blm_lookahead;

/* Within these, cross products keep about ten digits. reduce/sums.pxi gives them. */
typedef struct {
    double least_squares, most_squares, most_inflation, most_offset;
} blm_limits;

/* A node of the tree of subsets, on the way down, with m columns undecided: its last choice, its
 * subset as bits, its terms, its columns, m rounding floors, and the rows of a triangle from their
 * diagonal on, which end with the residual squares. A dependent column adds BLM_DEFICIENT. */
enum { BLM_CHOICE, BLM_SUBSET, BLM_TERMS, BLM_SIZE, BLM_FLOORS };
#define BLM_DEFICIENT 1000000
static inline ptrdiff_t blm_descent_entries(ptrdiff_t m)
{
    return BLM_FLOORS + m + (m + 1) * (m + 2) / 2;
}

/* And on the way up: its mass, the mean of σ² times the shrinkage, and then for each variable its
 * mean and its covariances with those up to itself. */
enum { BLM_MASS, BLM_NOISE };
static inline ptrdiff_t blm_ascent_entries(ptrdiff_t variables)
{
    return 2 + variables * (variables + 3) / 2;
}

/* What the candidates of a scan share. Times the roots of the weights, q columns are an orthonormal
 * basis of the covariates, and k more are the responses' residuals, of length 1. `basis` has their
 * n rows, `ld` apart, times the whole weights. The weights are padded with zeros, and are largest
 * in row `anchor`. */
typedef struct {
    const double *basis, *weights;
    double total_weight;
    ptrdiff_t n, q, k, ld, anchor;
    int drop_missing;
} blm_scan;

/* A candidate's record: the squares that the covariates leave of it, the rows that it lacks, k
 * slopes, and k residual squares. The first is 0 for a constant, and NaN if digits may be lost. */
enum { BLM_SCAN_SQUARES, BLM_SCAN_GAPS, BLM_SCAN_SLOPES };

typedef struct { /* unpadded, with its steps in doubles */
    const double *values;
    ptrdiff_t rows, columns, row_step, column_step;
} blm_matrix;

typedef struct { /* its log density in x is power x - decay log(1 + t / scale) - barrier / t */
    double power, decay, scale, barrier;
} blm_hyperprior;

typedef struct { /* the evidence for a scale t = exp(x), as tuning/profile.pxi describes it */
    const double *values, *responses;
    ptrdiff_t count;
    double repeats, residual, df;
    blm_hyperprior prior;
    int tied;
} blm_profile;

/* Values of x, and at each: t, S less the residual, and the log of the evidence times the
 * hyperprior, less the baseline. */
enum { BLM_POINTS = 16 };
typedef struct {
    double x[BLM_POINTS], t[BLM_POINTS], rest[BLM_POINTS], height[BLM_POINTS];
} blm_points;

/* The table of a Student-t: its knots to a unit, the units that it covers, and a knot's terms. */
enum { BLM_T_STEPS = 32, BLM_T_REACH = 16, BLM_T_TERMS = 8 };
/* The most terms that a tail takes without a table, and the last power in a mixture's series. */
enum { BLM_T_DEPTH = 64, BLM_T_ORDER = 7 };

typedef struct { /* the kernel fills in the fields after `prepared_df` whenever that is not `df` */
    const double *table; /* or NULL */
    double df, prepared_df, peak, ratios[BLM_T_DEPTH], numerators[BLM_T_DEPTH];
} blm_student;

typedef struct { /* unpadded; a scale of zero is a point mass */
    const double *weights, *means, *scales;
    ptrdiff_t count;
} blm_mixture;

/* The levels of a multilevel model, as `Levels` in multilevel/levels.pxi describes them. Cross
 * products, roots and scratch hold a whole aligned vector for each number, with a node a lane. */
typedef struct {
    ptrdiff_t count, q, m, nested;
    const double *factors;
    const ptrdiff_t *starts, *columns;
    const double *values;
    const ptrdiff_t *row_starts, *row_columns, *first;
} blm_levels;

/* A linear function of the coefficients, with `count` columns and a vector of values for each.
 * `slots` gives each column's place among those, or -1. `level` is the last that was factored. */
typedef struct {
    ptrdiff_t count, level;
    ptrdiff_t *slots, *columns;
    double *values, *own, *moments;
} blm_function;

typedef struct {
    ptrdiff_t lanes;
    void (*pack)(const blm_span *span, ptrdiff_t model, ptrdiff_t start, const ptrdiff_t *order,
                 ptrdiff_t count, const double *origin, double *block, ptrdiff_t stride,
                 blm_lookahead *ahead);
    void (*pack_abreast)(const blm_span *span, ptrdiff_t model, ptrdiff_t start, ptrdiff_t count,
                         const double *origin, double *block, ptrdiff_t stride,
                         blm_lookahead *ahead);
    const char **(*list_lines)(const blm_span *span, ptrdiff_t model, ptrdiff_t start,
                               const ptrdiff_t *order, ptrdiff_t count, const char **lines,
                               const char **limit);
    int (*all_finite)(const double *values, ptrdiff_t count);
    int (*has_nan)(const double *values, ptrdiff_t count);
    int (*weigh)(const double *weights, const double *counts, ptrdiff_t count, int abreast,
                 double *roots, double *tally);
    void (*locate)(const double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t width,
                   ptrdiff_t anchor, double *origin);
    void (*shift)(double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t width,
                  const double *origin);
    void (*gram)(const double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t first,
                 const blm_triangle *sums, blm_lookahead ahead);
    void (*combine)(double *out, const double *rows, ptrdiff_t ld, const double *factors,
                    ptrdiff_t count, ptrdiff_t length);
    int (*eliminate)(const blm_triangle *t, const double *floors, double *scratch);
    void (*start_abreast)(const double *block, ptrdiff_t stride, ptrdiff_t count,
                          const blm_triangle *like, double *sums);
    void (*gram_abreast)(const double *block, ptrdiff_t stride, ptrdiff_t count,
                         const blm_triangle *like, double *sums, blm_lookahead ahead);
    void (*eliminate_abreast)(double *sums, const blm_triangle *first, blm_limits limits,
                              int uncached, double *squares, double *losses, blm_lookahead ahead);
    void (*forward_abreast)(const blm_triangle *first, ptrdiff_t following, double *scratch,
                            double *block, ptrdiff_t stride, ptrdiff_t count, double *variances);
    void (*solve_abreast)(const blm_triangle *first, ptrdiff_t count, ptrdiff_t following,
                          blm_limits limits, double *scratch, double *risks);
    void (*reflect)(const blm_triangle *t, double *block, ptrdiff_t stride, ptrdiff_t count,
                    double *scratch, blm_lookahead ahead);
    void (*rotate)(const blm_triangle *t, double *rows, double *weights, ptrdiff_t count);
    void (*enter_lane)(const blm_gang *g, ptrdiff_t lane, const blm_triangle *t);
    void (*run_lanes)(const blm_gang *g, ptrdiff_t steps, uint64_t *spoilt, blm_lookahead ahead);
    void (*pack_lanes)(const blm_span *span, const blm_places *at, ptrdiff_t steps,
                       const double *zeros, double *block, ptrdiff_t stride);
    void (*deal_lanes)(const double *vectors, ptrdiff_t each, ptrdiff_t steps,
                       const blm_places *places, double *out, ptrdiff_t models);
    ptrdiff_t (*survey)(const double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t width,
                        const double *roots, double *zeros, double *fractions, blm_lookahead ahead);
    void (*wander)(const blm_triangle *t, const double *variances, double elapsed, double *scratch);
    void (*foresee)(const blm_covariance *c, const double *row, const double *variances,
                    double elapsed, double *out);
    void (*correct)(const blm_covariance *c, double error, double precision);
    void (*forward)(const blm_triangle *t, double *row);
    void (*forecast)(const blm_triangle *const *t, ptrdiff_t count, const double *rows,
                     ptrdiff_t apart, double *solved, double *variances);
    void (*forward_block)(const blm_triangle *t, const double *reciprocals, double *block,
                          ptrdiff_t stride, ptrdiff_t count, double *variances,
                          blm_lookahead ahead);
    void (*backward)(const blm_triangle *t, double *column);
    void (*upper_times)(const blm_triangle *t, const double *column, double *out);
    void (*column_squares)(const blm_triangle *t, double *squares);
    void (*measure_columns)(const double *columns, ptrdiff_t n, ptrdiff_t count,
                            const double *shares, const double *weights, const double *origin,
                            double *offset, double *squares);
    void (*centre_columns)(const double *columns, ptrdiff_t n, ptrdiff_t count,
                           const double *origin, const double *offset, const double *scales,
                           double *out);
    void (*dot_columns)(const double *columns, ptrdiff_t n, ptrdiff_t count, const double *origin,
                        const double *offset, const double *scales, const double *vector,
                        double *out);
    ptrdiff_t (*scan_scratch)(const blm_scan *s);
    void (*scan)(const blm_scan *s, const blm_span *candidates, double *scratch, double *records);
    void (*turn_rows)(double *rows, ptrdiff_t count, ptrdiff_t ld, const double *cosines,
                      const double *sines);
    int (*orthogonalize)(double *rows, ptrdiff_t count, ptrdiff_t length, ptrdiff_t ld);
    void (*logs)(double *values, ptrdiff_t count);
    void (*exps)(double *values, ptrdiff_t count, double shift);
    void (*normals)(const uint64_t *words, ptrdiff_t pairs, double *out);
    void (*product)(const blm_matrix *a, const double *b, ptrdiff_t ld, ptrdiff_t width,
                    double *out, ptrdiff_t out_ld);
    void (*measure_profile)(const blm_profile *f, blm_points *points, ptrdiff_t count);
    void (*select_pair)(const double *values, ptrdiff_t count, ptrdiff_t rank, double *scratch,
                        double *pair);
    void (*t_sums)(const blm_mixture *m, blm_student *t, double at, int with_series, double *sums);
    void (*t_bracket)(const blm_mixture *m, double standard, double *out);
    void (*decide_column)(const double *parents, double *children, ptrdiff_t groups, ptrdiff_t m,
                          const double *choices, double bit, double *scratch);
    double (*recall_column)(double *nodes, ptrdiff_t step, const double *parents,
                            const double *children, ptrdiff_t groups, ptrdiff_t m, double *scratch);
    void (*merge_nodes)(const double *a, const double *b, ptrdiff_t step, double *out,
                        ptrdiff_t out_step, ptrdiff_t groups, ptrdiff_t count, double *scratch);
    void (*scaled_roots)(const double *values, ptrdiff_t count, double offset, double scale,
                         double *out);
    int (*t_deviations)(const double *spreads, double noise, const double *noises,
                        const double *variances, const double *dfs, ptrdiff_t count, double *out);
    double (*draw_groups)(const double *products, ptrdiff_t stride, ptrdiff_t q, const double *mean,
                          const double *precision, const double *inverse, double sigma,
                          double *deviations, double *scores, double *scatter, double *pulls,
                          double *scratch);
    void (*move_groups)(const double *curvatures, const double *pulls, double *changes,
                        const double *last, double amount, const double *next, ptrdiff_t stride,
                        double *out);
    void (*add_levels)(const blm_levels *s, const double *root, double *gram, double *scratch,
                       double *logs);
    void (*eliminate_columns)(const blm_levels *s, double *sums, ptrdiff_t count, double *logs);
    void (*read_function)(const blm_levels *s, const double *root, const double *sums,
                          ptrdiff_t level, const double *z, const ptrdiff_t *columns,
                          const double *values, ptrdiff_t given, blm_function *f, double *scratch);
    void (*slope_of_levels)(const blm_levels *s, const double *roots, const double *second,
                            double *scratch, double *out);
} blm_kernels;

/* The kernels called "baseline", "avx2" or "avx512"; NULL if this CPU or build lacks them. */
const blm_kernels *blm_find_kernels(const char *name);

#endif
