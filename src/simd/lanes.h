/* The fast route for small models, with one model in each lane.
 *
 * A small model alone spends its time summing across lanes and waiting for divisions. Here every
 * step is plain arithmetic on whole vectors. The models' sums lie as a triangle with one response
 * does, but each entry is a vector. The tally's row holds whether each column varies.
 */
#include "gram.h"

/* `locate`, for each model. The first row is the anchor. */
INLINE void locate_abreast(const double *block, ptrdiff_t stride, ptrdiff_t count, ptrdiff_t width,
                           vec *origin)
{
    vec total = {0};
    for (ptrdiff_t i = 0; i < count; i += LANES) total += load(block + i) * load(block + i);
    const vec reciprocal = keep((mask)(total >= DBL_MIN), 1 / total);
    for (ptrdiff_t j = 1; j < width; j++) {
        const double *column = block + j * stride;
        vec offset = {0};
        for (ptrdiff_t i = LANES; i < count; i += LANES)
            offset += load(block + i) * load(block + i) * (load(column + i) - load(column));
        origin[j] = load(column) + offset * reciprocal;
    }
}

/* Shifts and weights a block of models abreast, and adds its cross products to `sums`.
 * The `first` block clears them, and sets the origin. */
static void gram_abreast(double *block, ptrdiff_t stride, ptrdiff_t count, int first,
                         const blm_triangle *like, double *sums, blm_lookahead ahead)
{
    const ptrdiff_t width = like->width, ld = like->ld;
    vec *origin = (vec *)sums + width * ld;
    mask *varies = (mask *)origin + ld;
    if (first) {
        for (ptrdiff_t i = 0; i < width + 2; i++)
            for (ptrdiff_t l = i < like->size ? vector_start(i) : 0; l < width; l += LANES)
                zero_each((vec *)sums + i * ld + l, LANES);
        locate_abreast(block, stride, count, width, origin);
    }
    for (ptrdiff_t j = 1; j < width; j++) {
        double *column = block + j * stride;
        const vec centre = origin[j];
        mask seen = varies[j];
        fetch(&ahead, count / (4 * LANES));
        for (ptrdiff_t i = 0; i < count; i += LANES) {
            const vec shifted = (load(column + i) - centre) * load(block + i);
            store(column + i, shifted);
            seen |= (mask)shifted;
        }
        varies[j] = seen & INT64_MAX;
    }
    gram_tiles(block, stride, count, 0, width, width, sums, ld, ahead, 1);
}

/* Writes a row of the sums to each model's triangle, with zeros before column `first`. */
INLINE void scatter_row(const vec *row, ptrdiff_t first, ptrdiff_t width, ptrdiff_t ld, double *out,
                        ptrdiff_t extent)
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
        UNROLLED for (int m = 0; m < LANES; m++) store(out + m * extent + l, tile[m]);
    }
}

/* `eliminate`, from the sums that `gram_abreast` left to the LANES triangles that follow `first`.
 * Their tallies are left alone. `squares` gets the diagonal of the sums, a vector for each column.
 *
 * losses[m] bounds the factor by which model m's rounding errors grew. It is NaN if the triangle is
 * of no use: a sum of squares is outside the limits, a pivot is under its floor, or a mean lies far
 * from the origin.
 */
static void eliminate_abreast(double *memory, const blm_triangle *first, blm_limits limits,
                              double *diagonal, double *losses)
{
    const ptrdiff_t size = first->size, width = first->width, ld = first->ld;
    vec *sums = (vec *)memory, *pivots = sums + size * ld, *squares = (vec *)diagonal;
    mask *varies = (mask *)(pivots + 2 * ld), usable = lanes_from(0);
    for (ptrdiff_t j = 0; j < width; j++) {
        squares[j] = sums[j * ld + j];
        varies[j] = j ? (mask)(varies[j] != 0) : lanes_from(0);
        usable &= (mask)(squares[j] < limits.most_squares) &
                  ((mask)(squares[j] > limits.least_squares) | ~varies[j]);
        if (j) usable &= (mask)(sums[j] / sums[0] * sums[j] <= limits.most_offset * squares[j]);
    }

    /* e over the determinant of the regressors' correlations, which bounds their inflation. */
    vec growth = splat(2.7182818284590452);
    for (ptrdiff_t j = 0; j < size; j++) {
        vec *row = sums + j * ld;
        const vec pivot = row[j], reciprocal = keep(varies[j], 1 / pivot);
        usable &= (mask)(pivot * limits.most_inflation >= squares[j]);
        growth *= squares[j] * reciprocal + keep(~varies[j], splat(1));
        for (ptrdiff_t i = j + 1; i < width; i++) {
            const vec u = row[i] * reciprocal;
            for (ptrdiff_t l = i; l < width; l++) sums[i * ld + l] -= u * row[l];
            row[i] = u;
        }
        pivots[j] = pivot;
    }
    const vec closeness = keep(varies[size], squares[size] / pivots[size]);
    const vec loss = growth * (1 + growth) * (1 + closeness);
    const mask unbounded = ~(mask)(loss > 0) | (mask)(closeness < 0);
    store(losses, keep(~unbounded, loss) + keep(unbounded, splat(INFINITY)) +
                      keep(~usable, splat(NAN)));

    for (ptrdiff_t i = 0; i < size + 2; i++)
        scatter_row(sums + i * ld, i < size ? i + 1 : 0, width, ld, first->upper + i * ld,
                    (size + 3) * ld);
}
