/* Columns that are held one after another, `n` long and with no padding, about their means. */
#include "vector.h"

/* With z = (column - origin - offset) * scale: weights @ z, or with `squared`, weights @ z**2. */
INLINE double weighted_sum(const double *column, const double *weights, ptrdiff_t n, double origin,
                           double offset, double scale, const int squared)
{
    vec total = {0};
    ptrdiff_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        const vec z = (load(column + i) - origin - offset) * scale;
        total += squared ? load(weights + i) * z * z : load(weights + i) * z;
    }
    if (i < n) {
        const vec some = load_some((const char *)(column + i), n - i, 0);
        const vec z = keep(~lanes_from(n - i), (some - origin - offset) * scale);
        const vec term = load_some((const char *)(weights + i), n - i, 0) * z;
        total += squared ? term * z : term;
    }
    return sum(total);
}

/* offset = shares @ (columns - origin), and squares = weights @ (columns - origin - offset)**2. */
static void measure_columns(const double *columns, ptrdiff_t n, ptrdiff_t count,
                            const double *shares, const double *weights, const double *origin,
                            double *offset, double *squares)
{
    for (ptrdiff_t j = 0; j < count; j++) {
        offset[j] = weighted_sum(columns + j * n, shares, n, origin[j], 0, 1, 0);
        squares[j] = weighted_sum(columns + j * n, weights, n, origin[j], offset[j], 1, 1);
    }
}

/* out = (columns - origin - offset) * scales, where out may be columns itself */
static void centre_columns(const double *columns, ptrdiff_t n, ptrdiff_t count,
                           const double *origin, const double *offset, const double *scales,
                           double *out)
{
    for (ptrdiff_t j = 0; j < count; j++) {
        const double from = origin[j], shift = offset[j], scale = scales[j];
        for (ptrdiff_t i = j * n; i < (j + 1) * n; i++)
            out[i] = (columns[i] - from - shift) * scale;
    }
}

/* out = vector @ ((columns - origin - offset) * scales) */
static void dot_columns(const double *columns, ptrdiff_t n, ptrdiff_t count, const double *origin,
                        const double *offset, const double *scales, const double *vector,
                        double *out)
{
    for (ptrdiff_t j = 0; j < count; j++)
        out[j] = weighted_sum(columns + j * n, vector, n, origin[j], offset[j], scales[j], 0);
}
