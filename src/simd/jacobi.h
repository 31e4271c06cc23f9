/* Plane rotations of whole rows, which keep each column's own relative accuracy. */
#include "vector.h"

INLINE void turn_vectors(double *rows, ptrdiff_t count, ptrdiff_t ld, const double *cosines,
                         const double *sines, const int vectors)
{
    vec carried[4];
    UNROLLED for (int v = 0; v < vectors; v++) carried[v] = load(rows + v * LANES);
    for (ptrdiff_t i = 0; i < count; i++, rows += ld) {
        const double cosine = cosines[i], sine = sines[i];
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vec next = load(rows + ld + v * LANES);
            store(rows + v * LANES, cosine * carried[v] + sine * next);
            carried[v] = cosine * next - sine * carried[v];
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) store(rows + v * LANES, carried[v]);
}

/* For each i under `count` in turn, rows i and i + 1 go from (a, b) to (c a + s b, c b - s a). */
static void turn_rows(double *rows, ptrdiff_t count, ptrdiff_t ld, const double *cosines,
                      const double *sines)
{
    ptrdiff_t l = 0;
    for (; l + 3 * LANES < ld; l += 4 * LANES) turn_vectors(rows + l, count, ld, cosines, sines, 4);
    for (; l < ld; l += LANES) turn_vectors(rows + l, count, ld, cosines, sines, 1);
}

/* One sweep of one-sided Jacobi rotations, which make the first `length` entries of `count` rows
 * more nearly orthogonal; the rest of each row, up to `ld`, turns with them. Returns whether every
 * cosine that it met was small enough for this sweep to be the last, since convergence is
 * quadratic. Pairs go by distance, so that neighbouring ones do not wait for each other. */
static int orthogonalize(double *rows, ptrdiff_t count, ptrdiff_t length, ptrdiff_t ld)
{
    int settled = 1;
    for (ptrdiff_t distance = 1; distance < count; distance++)
        for (ptrdiff_t i = 0; i + distance < count; i++) {
            double *a = rows + i * ld, *b = a + distance * ld;
            vec aa = {0}, ab = {0}, bb = {0};
            for (ptrdiff_t l = 0; l < length; l += LANES) {
                aa += load(a + l) * load(a + l);
                ab += load(a + l) * load(b + l);
                bb += load(b + l) * load(b + l);
            }
            const double scale = 1 / sum(aa + bb), cross = sum(ab) * scale;
            const double first = sum(aa) * scale, second = sum(bb) * scale;
            if (!(cross * cross > 1e-28 * first * second)) continue;
            settled &= cross * cross < 1e-15 * first * second;

            const double half = (second - first) / 2;
            const double tangent = cross / (half + copysign(sqrt(half * half + cross * cross), half));
            const double cosine = 1 / sqrt(1 + tangent * tangent), sine = cosine * tangent;
            for (ptrdiff_t l = 0; l < ld; l += LANES) {
                const vec u = load(a + l), v = load(b + l);
                store(a + l, cosine * u - sine * v);
                store(b + l, sine * u + cosine * v);
            }
        }
    return settled;
}
