/* Multilevel models, with one value of the variances in each lane. kernels.h gives the layouts.
 *
 * The factor with the most levels is the head. Its levels are independent given the other
 * coefficients, so each is integrated out on its own. A level's rows have been rotated to q rows
 * [R | T], where R multiplies its own effects. If those have covariance Λ = root rootᵀ in units of
 * the noise, the rows have covariance V = I + R Λ Rᵀ, and add Tᵀ V⁻¹ T to the cross products of the
 * other columns. Nothing is subtracted, so large variances cost no digits. */
#include "elementary.h"

#define FEW_COLUMNS 5 /* the most for which `add_levels` has loops of a fixed length */

/* The cross product of columns i <= j. */
INLINE vec *entry(const blm_levels *s, vec *gram, ptrdiff_t i, ptrdiff_t j)
{
    if (j >= s->nested) return gram + s->first[i + 1] - (s->m - j);
    ptrdiff_t k = s->row_starts[i];
    while (k + 1 < s->row_starts[i + 1] && s->row_columns[k] < j) k++;
    return gram + s->first[i] + (k - s->row_starts[i]);
}

/* A product of positive numbers, with its exponent apart so that it cannot overflow. */
typedef struct {
    vec mantissa;
    mask exponent;
} long_product;

INLINE void multiply(long_product *product, vec factor)
{
    const bits raw = (bits)(product->mantissa * factor), one = (bits)splat(1);
    product->exponent += (mask)(raw >> 52) - 1023;
    product->mantissa = (vec)((raw & ((1ULL << 52) - 1)) | one);
}

INLINE vec log_of(long_product product)
{
    vec exponent;
    for (int i = 0; i < LANES; i++) exponent[i] = product.exponent[i];
    return logarithm(product.mantissa) + exponent * 0.69314718055994531;
}

/* Sets B = R root, and `factor` to L D Lᵀ = I + B Bᵀ, or to I + Bᵀ B if `inner`. The diagonal of
 * `factor` holds 1 / D, and L lies below it. */
INLINE void factor_level(const double *R, const vec *root, vec *restrict B, vec *restrict factor,
                         long_product *determinant, const ptrdiff_t q, const int inner)
{
    const ptrdiff_t row = inner ? 1 : q, column = inner ? q : 1;
    for (ptrdiff_t i = 0; i < q; i++)
        for (ptrdiff_t j = 0; j < q; j++) {
            vec total = splat(0);
            for (ptrdiff_t k = larger(i, j); k < q; k++) total += R[i * q + k] * root[k * q + j];
            B[i * q + j] = total;
        }
    for (ptrdiff_t i = 0; i < q; i++)
        for (ptrdiff_t j = 0; j <= i; j++) {
            vec total = splat(i == j);
            for (ptrdiff_t k = 0; k < q; k++)
                total += B[i * row + k * column] * B[j * row + k * column];
            /* Above the diagonal, `factor` holds D Lᵀ. */
            for (ptrdiff_t k = 0; k < j; k++) total -= factor[k * q + i] * factor[j * q + k];
            if (j < i) {
                factor[j * q + i] = total;
                factor[i * q + j] = total * factor[j * q + j];
            } else {
                total = choose((mask)(total > 1), total, splat(1)); /* as it is, but for rounding */
                multiply(determinant, total);
                factor[i * q + i] = 1 / total;
            }
        }
}

/* out = L⁻¹ x, for q numbers `step` apart. */
INLINE void whiten(const vec *factor, const double *x, ptrdiff_t step, vec *restrict out,
                   const ptrdiff_t q)
{
    for (ptrdiff_t i = 0; i < q; i++) {
        vec total = splat(x[i * step]);
        for (ptrdiff_t k = 0; k < i; k++) total -= factor[i * q + k] * out[k];
        out[i] = total;
    }
}

/* `few` is 0, or else the number of columns, if every level has them all and none is nested. Their
 * sums then stay in registers. */
INLINE vec add_levels_of(const blm_levels *s, const vec *root, vec *restrict gram,
                         vec *restrict scratch, const ptrdiff_t q, const ptrdiff_t few)
{
    vec small[3 * 9], *B = q <= 3 ? small : scratch, *factor = B + q * q, *scaled = factor + q * q;
    vec whitened[3 * FEW_COLUMNS], *T = few ? whitened : scratch + 3 * q * q;
    long_product determinant = {splat(1), {0}};
    for (ptrdiff_t level = 0; level < s->count; level++) {
        const ptrdiff_t start = s->starts[level], count = few ? few : s->starts[level + 1] - start;
        const ptrdiff_t *columns = s->columns + start;
        vec *next = gram;
        factor_level(s->factors + level * q * q, root, B, factor, &determinant, q, 0);
        for (ptrdiff_t i = 0; i < count; i++)
            whiten(factor, s->values + (start + i) * q, 1, T + i * q, q);
        for (ptrdiff_t i = 0; i < count; i++) {
            vec *row = gram + s->first[columns[i] + 1] - s->m;
            for (ptrdiff_t k = 0; k < q; k++) scaled[k] = T[i * q + k] * factor[k * q + k];
            for (ptrdiff_t j = i; j < count; j++) {
                vec *sum = few                      ? next++
                           : columns[j] < s->nested ? entry(s, gram, columns[i], columns[j])
                                                    : row + columns[j];
                vec total = *sum;
                for (ptrdiff_t k = 0; k < q; k++) total += scaled[k] * T[j * q + k];
                *sum = total;
            }
        }
    }
    return log_of(determinant);
}

/* Adds each level's Tᵀ V⁻¹ T to `gram`, and the sum of log |V| to `logs`. */
static void add_levels(const blm_levels *s, const double *root, double *gram, double *scratch,
                       double *logs)
{
    const ptrdiff_t few = !s->nested && s->starts[s->count] == s->count * s->m ? s->m : 0;
#define WITH(q, few) add_levels_of(s, (const vec *)root, (vec *)gram, (vec *)scratch, q, few)
#define OF(q) (few == 3 ? WITH(q, 3) : few == 4 ? WITH(q, 4) : few == 5 ? WITH(q, 5) : WITH(q, 0))
    const vec own = s->q == 1 ? OF(1) : s->q == 2 ? OF(2) : s->q == 3 ? OF(3) : WITH(s->q, 0);
    store(logs, load(logs) + own);
#undef OF
#undef WITH
}

/* Gaussian elimination of the first `count` columns. Each of their rows is left as it stood at its
 * turn, with its pivot first. Adds the logarithms of the pivots to `logs`, or NaN if one is not
 * positive. */
static void eliminate_columns(const blm_levels *s, double *sums, ptrdiff_t count, double *logs)
{
    vec *gram = (vec *)sums, spoilt = splat(0);
    long_product determinant = {splat(1), {0}};
    for (ptrdiff_t i = 0; i < count; i++) {
        const vec *row = gram + s->first[i], *end = gram + s->first[i + 1];
        const ptrdiff_t listed = i < s->nested ? s->row_starts[i + 1] - s->row_starts[i] : 0;
        const ptrdiff_t *columns = s->row_columns + (listed ? s->row_starts[i] : 0);
        const vec reciprocal = 1 / row[0];
        spoilt += keep(~(mask)(row[0] > LEAST_PIVOT), splat(NAN));
        multiply(&determinant, row[0]);
        for (ptrdiff_t k = 1; row + k < end; k++) {
            if (sum(row[k] * row[k]) == 0) continue;
            const ptrdiff_t j = k < listed ? columns[k] : s->m - (end - row - k);
            const vec share = row[k] * reciprocal;
            ptrdiff_t l = k;
            for (; l < listed; l++) *entry(s, gram, j, columns[l]) -= share * row[l];
            vec *target = gram + s->first[j + 1];
            for (l = row + l - end; l < 0; l++) target[l] -= share * end[l];
        }
    }
    store(logs, load(logs) + log_of(determinant) + spoilt);
}

/* Adds to a function's multiplier of a column. */
INLINE void add_to(blm_function *f, ptrdiff_t column, vec amount)
{
    if (f->slots[column] < 0) {
        f->slots[column] = f->count;
        f->columns[f->count] = column;
        ((vec *)f->values)[f->count++] = splat(0);
    }
    ((vec *)f->values)[f->slots[column]] += amount;
}

/* out = the sum of `term` for k from `first` to `end`, in four parts that do not wait in turn. */
#define SUM_OVER(out, k, first, end, term)                                          \
    do {                                                                            \
        vec parts[4];                                                               \
        zero_each(parts, 4);                                                        \
        ptrdiff_t k = first;                                                        \
        while (k + 4 <= (end))                                                      \
            UNROLLED for (int part = 0; part < 4; part++, k++) parts[part] += term; \
        for (; k < (end); k++) parts[0] += term;                                    \
        out = (end) < 4 ? parts[0] : parts[0] + parts[1] + (parts[2] + parts[3]);   \
    } while (0)

/* Replaces the function zᵀ(the effects of a level) by its mean given the other coefficients, which
 * is linear in them, and by q independent parts. */
INLINE void absorb_level(const blm_levels *s, const vec *root, ptrdiff_t level, const double *z,
                         blm_function *f, vec *restrict scratch, const ptrdiff_t q)
{
    vec *B = scratch, *factor = B + q * q, *solved = factor + q * q, *gains = solved + q;
    long_product unused = {splat(1), {0}};
    if (level != f->level)
        factor_level(s->factors + level * q * q, root, B, factor, &unused, q, 1);
    f->level = level;
    for (ptrdiff_t i = 0; i < q; i++) {
        vec total, known;
        SUM_OVER(total, k, i, q, z[k] * root[k * q + i]);
        SUM_OVER(known, k, 0, i, factor[i * q + k] * solved[k]);
        solved[i] = total -= known;
        ((vec *)f->own)[i] = total * square_root(factor[i * q + i]);
    }
    for (ptrdiff_t i = 0; i < q; i++) solved[i] *= factor[i * q + i];
    for (ptrdiff_t k = q - 1; k > 0; k--)
        for (ptrdiff_t i = 0; i < k; i++) solved[i] -= factor[k * q + i] * solved[k];
    for (ptrdiff_t i = 0; i < q; i++) SUM_OVER(gains[i], k, 0, q, B[i * q + k] * solved[k]);
    for (ptrdiff_t i = s->starts[level]; i < s->starts[level + 1]; i++) {
        vec total;
        SUM_OVER(total, k, 0, q, gains[k] * s->values[i * q + k]);
        add_to(f, s->columns[i], -total);
    }
}

/* Does the same for the nested columns, in order. Each is left as the multiplier of its own part. */
INLINE void absorb_nested(const blm_levels *s, const vec *gram, blm_function *f)
{
    for (ptrdiff_t done = -1;;) {
        ptrdiff_t i = s->nested;
        for (ptrdiff_t k = 0; k < f->count; k++)
            if (f->columns[k] > done && f->columns[k] < i) i = f->columns[k];
        if (i == s->nested) return;
        const vec *row = gram + s->first[i], *end = gram + s->first[i + 1];
        const ptrdiff_t listed = s->row_starts[i + 1] - s->row_starts[i];
        vec *own = (vec *)f->values + f->slots[i];
        const vec share = -*own / row[0];
        *own /= square_root(row[0]);
        for (ptrdiff_t k = 1; row + k < end; k++)
            add_to(f, k < listed ? s->row_columns[s->row_starts[i] + k] : s->m - (end - row - k),
                   share * row[k]);
        done = i;
    }
}

/* Writes a linear function of the effects in terms of independent parts and of the dense columns,
 * and gives its mean and variance. It has `given` multipliers of columns, and multipliers z of one
 * level of the head, unless that is negative. The dense rows of `gram` must hold those columns'
 * posterior covariance, with their means in the column of y. */
static void read_function(const blm_levels *s, const double *root, const double *sums,
                          ptrdiff_t level, const double *z, const ptrdiff_t *columns,
                          const double *values, ptrdiff_t given, blm_function *f, double *scratch)
{
    const vec *gram = (const vec *)sums, *u = (const vec *)f->values;
    vec mean = splat(0), variance = splat(0);
    while (f->count) f->slots[f->columns[--f->count]] = -1;
    for (ptrdiff_t i = 0; i < given; i++) add_to(f, columns[i], splat(values[i]));
    for (ptrdiff_t i = 0; i < s->q; i++) ((vec *)f->own)[i] = splat(0);
#define OF(q) absorb_level(s, (const vec *)root, level, z, f, (vec *)scratch, q)
    if (level >= 0) s->q == 1 ? OF(1) : s->q == 2 ? OF(2) : OF(s->q);
#undef OF
    if (s->nested) absorb_nested(s, gram, f);

    for (ptrdiff_t i = 0; i < s->q; i++) variance += ((vec *)f->own)[i] * ((vec *)f->own)[i];
    for (ptrdiff_t i = 0; i < f->count; i++) {
        const ptrdiff_t column = f->columns[i], y = s->m - 1;
        const vec *row = gram + s->first[column + 1] - s->m;
        if (column < s->nested) {
            variance += u[i] * u[i];
        } else if (column == y) {
            mean -= u[i];
        } else {
            vec beside = splat(0);
            for (ptrdiff_t j = 0; j < f->count; j++)
                if (f->columns[j] > column && f->columns[j] < y) beside += u[j] * row[f->columns[j]];
            variance += u[i] * (u[i] * row[column] + 2 * beside);
            mean += u[i] * row[y];
        }
    }
    store(f->moments, mean);
    store(f->moments + LANES, variance);
}

/* Sets `slope` to twice the derivative of the log evidence in Λ: the sum of C Ω Cᵀ - Rᵀ V⁻¹ R,
 * where C = Rᵀ V⁻¹ T. The dense rows of `second` hold Ω, the posterior mean of c cᵀ / σ², where c
 * is the coefficients and then -1. There must be no nested columns. */
static void slope_of_levels(const blm_levels *s, const double *roots, const double *second,
                            double *scratch, double *out)
{
    const ptrdiff_t q = s->q;
    vec *slope = (vec *)out, *B = (vec *)scratch, *factor = B + q * q, *R = factor + q * q;
    vec *C = R + q * q, *along = B; /* which is free once the level is factored */
    long_product unused = {splat(1), {0}};
    for (ptrdiff_t i = 0; i < q * q; i++) slope[i] = splat(0);
    for (ptrdiff_t level = 0; level < s->count; level++) {
        const ptrdiff_t start = s->starts[level], count = s->starts[level + 1] - start;
        const ptrdiff_t *columns = s->columns + start;
        factor_level(s->factors + level * q * q, (const vec *)roots, B, factor, &unused, q, 0);
        for (ptrdiff_t a = 0; a < q; a++) whiten(factor, s->factors + level * q * q + a, q, R + a * q, q);
        for (ptrdiff_t i = -q; i < count; i++) { /* the columns of R, and then those of T */
            if (i >= 0) whiten(factor, s->values + (start + i) * q, 1, along, q);
            for (ptrdiff_t k = 0; k < q; k++)
                along[k] = (i < 0 ? R[(i + q) * q + k] : along[k]) * factor[k * q + k];
            for (ptrdiff_t a = 0; a < q; a++) {
                vec total = splat(0);
                for (ptrdiff_t k = 0; k < q; k++) total += R[a * q + k] * along[k];
                if (i < 0) slope[(i + q) * q + a] -= total;
                else C[i * q + a] = total;
            }
        }
        for (ptrdiff_t i = 0; i < count; i++) {
            for (ptrdiff_t a = 0; a < q; a++) along[a] = splat(0);
            for (ptrdiff_t j = 0; j < count; j++) {
                const vec omega = *entry(s, (vec *)second, smaller(columns[i], columns[j]),
                                         larger(columns[i], columns[j]));
                for (ptrdiff_t a = 0; a < q; a++) along[a] += omega * C[j * q + a];
            }
            for (ptrdiff_t a = 0; a < q; a++)
                for (ptrdiff_t b = 0; b < q; b++) slope[a * q + b] += C[i * q + a] * along[b];
        }
    }
}
