/* The fast route for small models, with one model in each lane.
 *
 * A small model alone spends its time summing across lanes and waiting for divisions. Here every
 * step is plain arithmetic on whole vectors. The models' sums lie as a triangle with one response
 * does, but each entry is a vector.
 */
#include "gram.h"
#include "substitute.h"

/* Clears the sums and their tally, and sets their origin from a block, as `locate` does with the
 * first row for its anchor. */
static void start_abreast(const double *block, ptrdiff_t stride, ptrdiff_t count,
                          const blm_triangle *like, double *sums)
{
    const ptrdiff_t width = like->width, ld = like->ld;
    vec *origin = (vec *)sums + width * ld, total = splat(0);
    for (ptrdiff_t i = 0; i < like->size + 3; i++) {
        const ptrdiff_t first = i < like->size ? vector_start(i) : 0;
        for (ptrdiff_t l = first; l < larger(width, BLM_TALLIES); l += LANES)
            zero_each((vec *)sums + i * ld + l, LANES);
    }
    for (ptrdiff_t i = 0; i < count; i += LANES) total += load(block + i) * load(block + i);
    const vec reciprocal = keep((mask)(total >= DBL_MIN), 1 / total);
    for (ptrdiff_t j = 1; j < width; j++) {
        const double *column = block + j * stride;
        vec offset = splat(0);
        for (ptrdiff_t i = LANES; i < count; i += LANES)
            offset += load(block + i) * load(block + i) * (load(column + i) - load(column));
        origin[j] = load(column) + offset * reciprocal;
    }
}

/* Adds a block's cross products to the sums. A sum of squares that underflows becomes DBL_MIN, to
 * tell its column from a constant one. */
static void gram_abreast(const double *block, ptrdiff_t stride, ptrdiff_t count,
                         const blm_triangle *like, double *sums, blm_lookahead ahead)
{
    const ptrdiff_t width = like->width, ld = like->ld;
    mask vanishes = {0};
    gram_tiles(block, stride, count, 0, width, width, sums, ld, ahead, 1);
    for (ptrdiff_t j = 0; j < width; j++) vanishes |= (mask)(((vec *)sums)[j * ld + j] == 0);
    if (!any_lane(vanishes)) return;
    for (ptrdiff_t j = 0; j < width; j++) {
        vec *squares = (vec *)sums + j * ld + j;
        mask varies = {0};
        for (ptrdiff_t i = 0; i < count; i += LANES)
            varies |= (mask)(load(block + j * stride + i) != 0);
        *squares += keep(varies & (mask)(*squares == 0), splat(DBL_MIN));
    }
}

/* Writes a row of the sums to each model's triangle, with zeros before column `first`. */
INLINE void scatter_row(const vec *row, ptrdiff_t first, ptrdiff_t width, ptrdiff_t ld, double *out,
                        ptrdiff_t extent, int uncached)
{
    for (ptrdiff_t l = 0; l < ld; l += LANES) {
        vec tile[LANES];
        if (l + LANES > first && l < width) {
            const mask live = lanes_from(larger(first - l, 0));
            UNROLLED for (int c = 0; c < LANES; c++) tile[c] = row[l + c];
            transpose(tile);
            UNROLLED for (int m = 0; m < LANES; m++) tile[m] = keep(live, tile[m]);
        } else
            zero_each(tile, LANES);
        UNROLLED for (int m = 0; m < LANES; m++) {
            if (uncached) store_uncached(out + m * extent + l, tile[m]);
            else store(out + m * extent + l, tile[m]);
        }
    }
}

/* The factor by which rounding errors grow, or 1e4 if that is more. `inflation` bounds that of the
 * regressors, and `closeness` the squares of the fitted terms over those of the residuals. */
INLINE vec loss_of(vec inflation, vec closeness)
{
    return (100 + inflation) * (100 + 0.01 * closeness);
}

/* The loss from the factor's inverse, which bounds it closely. Column j of the inverse takes the
 * unused place before the diagonal in row j. */
static vec loss_by_inverse(vec *sums, ptrdiff_t size, ptrdiff_t ld, const vec *squares)
{
    vec inflation = splat(0);
    for (ptrdiff_t j = 0;; j++) {
        vec terms = squares[j];
        for (ptrdiff_t i = 0; i < j; i++) {
            vec entry = -sums[i * ld + j];
            for (ptrdiff_t m = i + 1; m < j; m++) entry -= sums[m * ld + i] * sums[m * ld + j];
            if (j < size) sums[j * ld + i] = entry;
            terms += entry * squares[i] * entry;
        }
        const vec ratio = keep((mask)(squares[j] > 0), terms / sums[size * ld + j]);
        if (j == size) return loss_of(inflation, ratio);
        inflation += ratio;
    }
}

/* `eliminate`, from the sums that `gram_abreast` left to the LANES triangles that follow `first`,
 * which may be left `uncached`. `squares` gets the diagonal of the sums, a vector for each column.
 *
 * losses[m] bounds the factor by which model m's rounding errors grew. It is NaN if the triangle is
 * of no use: a sum of squares is outside the limits, a pivot is under its floor, or a mean lies far
 * from the origin.
 */
static void eliminate_abreast(double *memory, const blm_triangle *first, blm_limits limits,
                              int uncached, double *diagonal, double *losses, blm_lookahead ahead)
{
    const ptrdiff_t size = first->size, width = first->width, ld = first->ld;
    vec *sums = (vec *)memory, *pivots = sums + size * ld, *squares = (vec *)diagonal;
    const ptrdiff_t lines = pace(ahead, size * width / 2 + size + 1);
    const vec per_weight = 1 / sums[0];
    mask usable = (mask)(sums[0] > 0);
    for (ptrdiff_t j = 0; j < width; j++) {
        squares[j] = sums[j * ld + j];
        usable &= (mask)(squares[j] < limits.most_squares) &
                  ((mask)(squares[j] > limits.least_squares) | (mask)(squares[j] == 0));
        if (j) usable &= (mask)(sums[j] * per_weight * sums[j] <= limits.most_offset * squares[j]);
    }

    /* e over the determinant of the regressors' correlations, which bounds their inflation. */
    vec growth = splat(2.7182818284590452);
    for (ptrdiff_t j = 0; j < size; j++) {
        vec *row = sums + j * ld;
        const mask varies = (mask)(squares[j] > 0);
        const vec pivot = row[j], reciprocal = keep(varies, 1 / pivot);
        usable &= (mask)(pivot * limits.most_inflation >= squares[j]);
        growth *= squares[j] * reciprocal + keep(~varies, splat(1));
        for (ptrdiff_t i = j + 1; i < width; i++) {
            const vec u = row[i] * reciprocal;
            fetch(&ahead, lines);
            for (ptrdiff_t l = i; l < width; l++) sums[i * ld + l] -= u * row[l];
            row[i] = u;
        }
        pivots[j] = pivot;
    }
    const vec closeness = keep((mask)(squares[size] > 0), squares[size] / pivots[size]);
    vec loss = loss_of(growth, (1 + growth) * closeness);
    if (any_lane(usable & (mask)(loss > limits.most_inflation)))
        loss = loss_by_inverse(sums, size, ld, squares);
    const mask unbounded = ~(mask)(loss > 0) | (mask)(closeness < 0);
    store(losses, keep(~unbounded, loss) + keep(unbounded, splat(INFINITY)) +
                      keep(~usable, splat(NAN)));

    for (ptrdiff_t i = 0; i < size + 3; i++) {
        fetch(&ahead, lines);
        scatter_row(sums + i * ld, i < size ? i + 1 : 0, larger(width, BLM_TALLIES), ld,
                    first->upper + i * ld, (size + 3) * ld, uncached);
    }
}

/* Undoes `scatter_row` for the triangles that lie `offsets` from `from`, from column `first` on. */
INLINE void gather_row(const double *from, const ptrdiff_t offsets[LANES], ptrdiff_t first,
                       ptrdiff_t width, vec *row)
{
    for (ptrdiff_t l = vector_start(first); l < width; l += LANES) {
        vec tile[LANES];
        UNROLLED for (int m = 0; m < LANES; m++) tile[m] = load(from + offsets[m] + l);
        transpose(tile);
        UNROLLED for (int c = 0; c < LANES; c++) row[l + c] = tile[c];
    }
}

/* Fetches row i of the triangles from number `start` to `stop`, without its leading zeros. */
INLINE void fetch_rows(const blm_triangle *first, ptrdiff_t i, ptrdiff_t start, ptrdiff_t stop)
{
    const ptrdiff_t size = first->size, ld = first->ld;
    for (ptrdiff_t l = i < size ? i & -BLM_PADDING : 0; l < first->width; l += BLM_PADDING)
        for (ptrdiff_t m = start; m < stop; m++)
            __builtin_prefetch(first->upper + (m * (size + 3) + i) * ld + l);
}

/* `forward_block`, to the bit, for the rows of the LANES triangles that follow `first`. `scratch`
 * has room for as many triangles. `following` more are fetched ahead. */
static void forward_abreast(const blm_triangle *first, ptrdiff_t following, double *scratch,
                            double *block, ptrdiff_t stride, ptrdiff_t count, double *variances)
{
    const ptrdiff_t size = first->size, width = first->width, ld = first->ld;
    double *pivots = scratch + size * ld * LANES;
    const blm_triangle t = {scratch, pivots, pivots + ld * LANES, NULL, size, width, ld};
    blm_lookahead none = {0};
    ptrdiff_t offsets[LANES], i;
    UNROLLED for (int m = 0; m < LANES; m++) offsets[m] = m * (size + 3) * ld;
    for (i = 0; i < size + 2; i++) {
        fetch_rows(first, i, LANES, LANES + following);
        gather_row(first->upper + i * ld, offsets, i < size ? i + 1 : 0, width,
                   (vec *)scratch + i * ld);
    }
    for (i = 0; i < size; i++) ((vec *)pivots)[i] = 1 / ((vec *)pivots)[i];
    for (i = 0; i + (STRIP - 1) * LANES < count; i += STRIP * LANES)
        forward_strip(&t, pivots, block + i, stride, variances + i, STRIP, 0, &none, 0, 1);
    for (; i < count; i += LANES)
        forward_strip(&t, pivots, block + i, stride, variances + i, 1, 0, &none, 0, 1);
}

/* The coefficients of `count` <= LANES triangles with one response, which follow `first`. They are
 * the first `size` vectors of `scratch`, which has 5 * ld. `following` triangles are fetched ahead.
 *
 * risks[m] bounds the factor by which the rounding of model m's uncentred columns can grow in a
 * combination of them. It is NaN unless every pivot is within the limits.
 */
static void solve_abreast(const blm_triangle *first, ptrdiff_t count, ptrdiff_t following,
                          blm_limits limits, double *scratch, double *risks)
{
    const ptrdiff_t size = first->size, width = first->width, ld = first->ld;
    const ptrdiff_t extent = (size + 3) * ld;
    vec *coef = (vec *)scratch, *row = coef + ld, *pivots = row + ld, *origin = pivots + ld;
    vec *squares = origin + ld;
    ptrdiff_t offsets[LANES];
    UNROLLED for (int m = 0; m < LANES; m++) offsets[m] = smaller(m, count - 1) * extent;
    gather_row(first->pivots, offsets, 0, width, pivots);
    gather_row(first->origin, offsets, 0, width, origin);
    for (ptrdiff_t i = size + 2; i >= 0; i--) {
        fetch_rows(first, i, count, count + following);
        if (i >= size) continue;
        gather_row(first->upper + i * ld, offsets, i + 1, width, row);
        vec rest = row[size];
        squares[i] = pivots[i];
        for (ptrdiff_t j = size - 1; j > i; j--) {
            rest -= coef[j] * row[j];
            if (i) squares[j] += (pivots[i] * row[j]) * row[j];
        }
        coef[i] = rest;
    }

    vec level = origin[size], growth = splat(2.7182818284590452), uncentred = splat(1);
    for (ptrdiff_t j = 1; j < size; j++) {
        const vec mean = origin[j] + row[j];
        level -= origin[j] * coef[j];
        growth *= squares[j] / pivots[j];
        uncentred += pivots[0] * mean * mean / squares[j];
    }
    coef[0] += level;
    mask usable = ~(mask){0};
    for (ptrdiff_t j = 0; j < width; j++)
        usable &= (mask)(pivots[j] > limits.least_squares) & (mask)(pivots[j] < limits.most_squares);
    store(risks, choose(usable, growth * uncentred, splat(NAN)));
}
