/* A vector of LANES doubles, and all that differs between instruction sets. */
#ifndef BLM_VECTOR_H
#define BLM_VECTOR_H

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernels.h"

#if LANES > 2
#include <immintrin.h>
#endif

/* Forced, so that constant arguments specialise a loop and its arrays stay in registers. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

#define LEAST_PIVOT 1e-300 /* smaller pivots count as zero, so that reciprocals stay finite */

/* A tile of PANEL x STRIP vectors and its operands fill the registers. */
#define PANEL 4
#define STRIP (LANES == 8 ? 4 : 3)

typedef double vec __attribute__((vector_size(8 * LANES)));
typedef double loose_vec __attribute__((vector_size(8 * LANES), aligned(1)));
typedef int64_t mask __attribute__((vector_size(8 * LANES)));
typedef uint64_t bits __attribute__((vector_size(8 * LANES)));

#define ROUNDER 0x1.8p52 /* adding this leaves an integer in the low bits */

#if LANES == 8
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14
#define ODD_LANES 1, 3, 5, 7, 9, 11, 13, 15
#elif LANES == 4
#define EVEN_LANES 0, 2, 4, 6
#define ODD_LANES 1, 3, 5, 7
#else
#define EVEN_LANES 0, 2
#define ODD_LANES 1, 3
#endif

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
#endif

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
INLINE ptrdiff_t larger(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
INLINE ptrdiff_t vector_start(ptrdiff_t i) { return i & -(ptrdiff_t)LANES; }

INLINE vec load(const void *from) { return *(const loose_vec *)from; }
INLINE void store(double *to, vec v) { *(loose_vec *)to = v; }
INLINE vec splat(double x) { return x - (vec){0}; }
INLINE vec keep(mask lanes, vec v) { return (vec)((mask)v & lanes); }

INLINE vec magnitude(vec v) { return (vec)((mask)v & INT64_MAX); }

/* Stores an aligned vector in memory alone, which spares reading the line that it replaces. Other
 * threads see it after the next atomic instruction, such as that which takes the GIL. */
INLINE void store_uncached(double *to, vec v)
{
#if LANES == 8
    _mm512_stream_pd(to, v);
#elif LANES == 4
    _mm256_stream_pd(to, v);
#else
    store(to, v);
#endif
}

/* An initialiser would keep the array in memory, and clear it there by a slow string operation. */
INLINE void zero_each(vec *v, const int count)
{
    UNROLLED for (int i = 0; i < count; i++) v[i] = splat(0);
}

INLINE vec choose(mask lanes, vec a, vec b)
{
    return (vec)(((mask)a & lanes) | ((mask)b & ~lanes));
}

/* Stops the compiler from loading a value again at each use, which starves the multipliers. */
INLINE vec in_register(vec v)
{
#if LANES > 2
    __asm__("" : "+v"(v));
#endif
    return v;
}

INLINE vec square_root(vec v)
{
#if LANES == 8
    return _mm512_sqrt_pd(v);
#elif LANES == 4
    return _mm256_sqrt_pd(v);
#else
    return (vec){sqrt(v[0]), sqrt(v[1])};
#endif
}

INLINE int any_lane(mask lanes)
{
#if LANES == 8
    return _mm512_test_epi64_mask((__m512i)lanes, (__m512i)lanes) != 0;
#elif LANES == 4
    return _mm256_movemask_pd((vec)lanes) != 0;
#else
    return (lanes[0] | lanes[1]) != 0;
#endif
}

/* All bits set in the lanes from `first` on, for 0 <= first <= LANES. */
INLINE mask lanes_from(ptrdiff_t first)
{
    static const int64_t edge[16] = {0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1};
    mask lanes;
    memcpy(&lanes, edge + 8 - first, sizeof lanes);
    return lanes;
}

/* The first `count` lanes from memory, as doubles; nothing beyond them is touched. */
INLINE vec load_some(const char *from, ptrdiff_t count, int single)
{
    if (count == LANES && !single) return load(from);
#if LANES == 8
    __mmask8 lanes = (1u << count) - 1;
    return single ? _mm512_cvtps_pd(_mm256_maskz_loadu_ps(lanes, from))
                  : _mm512_maskz_loadu_pd(lanes, from);
#elif LANES == 4
    __m128i lanes = _mm_cmpgt_epi32(_mm_set1_epi32(count), _mm_setr_epi32(0, 1, 2, 3));
    return single ? _mm256_cvtps_pd(_mm_maskload_ps((const float *)from, lanes))
                  : _mm256_maskload_pd((const double *)from, _mm256_cvtepi32_epi64(lanes));
#else
    if (single) {
        float pair[2] = {0};
        memcpy(pair, from, count == 2 ? 8 : 4);
        return (vec){pair[0], pair[1]};
    }
    vec pair = {0};
    memcpy(&pair, from, 8);
    return pair;
#endif
}

/* The first `count` lanes to memory; nothing beyond them is touched. */
INLINE void store_some(double *to, vec v, ptrdiff_t count)
{
    if (count == LANES) {
        store(to, v);
        return;
    }
#if LANES == 8
    _mm512_mask_storeu_pd(to, (1u << count) - 1, v);
#else
    UNROLLED for (int i = 0; i < LANES - 1; i++)
        if (i < count) to[i] = v[i];
#endif
}

/* Some lanes to memory, side by side, and their number. A whole vector may be overwritten. */
INLINE int store_chosen(double *to, vec v, mask lanes)
{
#if LANES == 8
    const __mmask8 chosen = _mm512_movepi64_mask((__m512i)lanes);
    store(to, _mm512_mask_compress_pd(v, chosen, v));
    return __builtin_popcount(chosen);
#else
    int count = 0;
    UNROLLED for (int i = 0; i < LANES; i++) to[count] = v[i], count -= lanes[i];
    return count;
#endif
}

/* LANES bytes from memory, as doubles. */
INLINE vec load_bytes(const char *from, const int is_signed)
{
#if LANES == 8
    const __m128i bytes = _mm_loadl_epi64((const __m128i *)from);
    const __m512i whole = is_signed ? _mm512_cvtepi8_epi64(bytes) : _mm512_cvtepu8_epi64(bytes);
    return _mm512_cvtepi64_pd(whole);
#elif LANES == 4
    int32_t four;
    memcpy(&four, from, sizeof four);
    const __m128i bytes = _mm_cvtsi32_si128(four);
    return _mm256_cvtepi32_pd(is_signed ? _mm_cvtepi8_epi32(bytes) : _mm_cvtepu8_epi32(bytes));
#else
    return is_signed ? (vec){(int8_t)from[0], (int8_t)from[1]}
                     : (vec){(uint8_t)from[0], (uint8_t)from[1]};
#endif
}

/* Fetches the next few lines of a lookahead. */
INLINE void fetch(blm_lookahead *ahead, ptrdiff_t lines)
{
    for (; lines > 0 && ahead->next < ahead->end; lines--) __builtin_prefetch(*ahead->next++);
}

/* The lines to fetch at each of about `steps` steps, so that all are fetched by the end. */
INLINE ptrdiff_t pace(blm_lookahead ahead, ptrdiff_t steps)
{
    return ahead.end > ahead.next ? 1 + (int)(ahead.end - ahead.next) / (float)(steps + 1) : 0;
}

/* Shuffles each pair of vectors that lie `apart`, into the lanes `low` and `high` of the two. */
#define LIST(...) __VA_ARGS__
#define EXCHANGE(v, apart, low, high)                               \
    UNROLLED for (int i = 0; i < LANES; i++)                        \
        if (!(i & apart)) {                                         \
            const vec first = v[i], second = v[i + apart];          \
            v[i] = SHUFFLE(first, second, LIST low);                \
            v[i + apart] = SHUFFLE(first, second, LIST high);       \
        }

/* Halves go first, so that the compiler drops most of the work for vectors that are not used. */
INLINE void transpose(vec v[LANES])
{
#if LANES == 8
    EXCHANGE(v, 4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15));
    EXCHANGE(v, 2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15));
    EXCHANGE(v, 1, (0, 8, 2, 10, 4, 12, 6, 14), (1, 9, 3, 11, 5, 13, 7, 15));
#elif LANES == 4
    EXCHANGE(v, 2, (0, 1, 4, 5), (2, 3, 6, 7));
    EXCHANGE(v, 1, (0, 4, 2, 6), (1, 5, 3, 7));
#else
    EXCHANGE(v, 1, (0, 2), (1, 3));
#endif
}

/* Lane i of the result is the sum of v[i]. Overwrites v. */
INLINE vec sum_each(vec v[LANES])
{
    UNROLLED for (int left = LANES / 2; left > 0; left /= 2)
        UNROLLED for (int i = 0; i < left; i++)
            v[i] = SHUFFLE(v[2 * i], v[2 * i + 1], EVEN_LANES) +
                   SHUFFLE(v[2 * i], v[2 * i + 1], ODD_LANES);
    return v[0];
}

/* The same for the union of bits. */
INLINE bits join_each(bits v[LANES])
{
    UNROLLED for (int left = LANES / 2; left > 0; left /= 2)
        UNROLLED for (int i = 0; i < left; i++)
            v[i] = SHUFFLE(v[2 * i], v[2 * i + 1], EVEN_LANES) |
                   SHUFFLE(v[2 * i], v[2 * i + 1], ODD_LANES);
    return v[0];
}

INLINE double sum(vec v)
{
    UNROLLED for (int left = LANES / 2; left > 0; left /= 2)
        v = SHUFFLE(v, v, EVEN_LANES) + SHUFFLE(v, v, ODD_LANES);
    return v[0];
}

INLINE double sum_of_squares(const double *column, ptrdiff_t count)
{
    vec total = splat(0);
    for (ptrdiff_t i = 0; i < count; i += LANES) total += load(column + i) * load(column + i);
    return sum(total);
}

#endif
