/* Logarithms, exponentials and normal variates, to about one unit in the last place. The libraries'
 * take one value at a time, and would be most of the cost of visiting a subset, or of a draw. */
#ifndef BLM_ELEMENTARY_H
#define BLM_ELEMENTARY_H
#include "vector.h"

#define LOG_2_HIGH 0x1.62e42feep-1 /* so few bits that its product with an exponent is exact */
#define LOG_2_LOW 0x1.a39ef35793c76p-33

/* Positive normal numbers are their mantissas, between √½ and √2, times 2 to their `exponents`. */
INLINE vec mantissas(vec values, vec *exponents)
{
    const bits root_half = (bits)splat(0.70710678118654752), one = (bits)splat(1);
    const bits raw = (bits)values, biased = (raw - root_half + one) >> 52;
    *exponents = (vec)(biased + (bits)splat(ROUNDER)) - (ROUNDER + 1023);
    return (vec)(raw - (biased << 52) + one);
}

INLINE vec logarithm(vec values)
{
    vec exponent;
    const vec mantissa = mantissas(values, &exponent);
    /* log(m) = 2 atanh(z), where |z| < 0.172 */
    const vec z = (mantissa - 1) / (mantissa + 1), square = z * z;
    vec series = {0};
    _Pragma("GCC unroll 10") for (int power = 21; power > 1; power -= 2)
        series = (series + 2.0 / power) * square;
    return exponent * LOG_2_HIGH + (2 * z + (z * series + exponent * LOG_2_LOW));
}

/* values = log(values), for positive normal numbers; `count` is a multiple of BLM_PADDING. */
static void logs(double *values, ptrdiff_t count)
{
    for (ptrdiff_t i = 0; i < count; i += LANES) store(values + i, logarithm(load(values + i)));
}

/* For values under 700; those under -700 give zero. */
INLINE vec exponential(vec values)
{
    const mask in_range = (mask)(values > -700);
    const vec x = keep(in_range, values);
    const vec rounded = x * 1.4426950408889634 + ROUNDER, exponent = rounded - ROUNDER;
    const vec rest = x - exponent * LOG_2_HIGH - exponent * LOG_2_LOW;
    double term = 1.0 / 6227020800; /* 1 / 13! */
    vec series = splat(term);
    _Pragma("GCC unroll 13") for (int power = 13; power > 0; power--)
        series = series * rest + (term *= power);
    return keep(in_range, (vec)((bits)series + ((bits)rounded << 52)));
}

/* values = exp(values - shift). */
static void exps(double *values, ptrdiff_t count, double shift)
{
    for (ptrdiff_t i = 0; i < count; i += LANES)
        store(values + i, exponential(load(values + i) - shift));
}

/* Uniform on [1, 2), from the high bits of random words. */
INLINE vec one_to_two(const uint64_t *words)
{
    return (vec)((bits)load(words) >> 12 | (bits)splat(1));
}

/* Box and Muller's transform of 2 * `pairs` random words into as many standard normal values. Pair
 * i is at i and at pairs + i, and `pairs` is a multiple of BLM_PADDING. */
static void normals(const uint64_t *words, ptrdiff_t pairs, double *out)
{
    for (ptrdiff_t i = 0; i < pairs; i += LANES) {
        const vec radius = square_root(-2 * logarithm(2 - one_to_two(words + i)));
        const vec half_angle = (one_to_two(words + pairs + i) - 1.5) * 3.141592653589793;
        const vec square = half_angle * half_angle;
        vec sine = splat(1), cosine = splat(1);
        _Pragma("GCC unroll 10") for (int power = 20; power > 0; power -= 2) {
            sine = 1 - sine * (square * (1.0 / (power * (power + 1))));
            cosine = 1 - cosine * (square * (1.0 / (power * (power - 1))));
        }
        sine *= half_angle;
        store(out + i, radius * (cosine - sine) * (cosine + sine));
        store(out + pairs + i, radius * 2 * sine * cosine);
    }
}

#endif
