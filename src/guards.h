/* Checks on the core's buffers, which only a build with the option guard_buffers makes.
 *
 * A buffer is `count` doubles at `values`, inside a block of `size` that leaves room to align them.
 * The address sanitizer knows only the block, and takes no interest in values that were never set.
 */
#ifndef BLM_GUARDS_H
#define BLM_GUARDS_H

#if BLM_GUARD_BUFFERS

#include <Python.h>
#include <sanitizer/asan_interface.h>

#define BLM_NAN_BYTE 0xFF /* eight of these make a NaN, which spoils any result that reads it */
#define BLM_MOST_GUARDED ((size_t)1 << 22) /* a larger block may be memory that is never touched */

static void blm_set_guards(double *block, size_t size, double *values, size_t count)
{
    if (size > BLM_MOST_GUARDED) return;
    memset(block, BLM_NAN_BYTE, size * sizeof(double));
    ASAN_POISON_MEMORY_REGION(block, (values - block) * sizeof(double));
    ASAN_POISON_MEMORY_REGION(values + count, (block + size - values - count) * sizeof(double));
}

static void blm_check_margin(const double *start, const double *end)
{
    ASAN_UNPOISON_MEMORY_REGION(start, (end - start) * sizeof(double));
    for (const unsigned char *byte = (const void *)start; byte < (const unsigned char *)end; byte++)
        if (*byte != BLM_NAN_BYTE) Py_FatalError("something wrote beyond the end of a buffer");
}

/* The sanitizer stops our own code as it strays. This catches BLAS, which it does not watch. */
static void blm_check_guards(double *block, size_t size, double *values, size_t count)
{
    if (size > BLM_MOST_GUARDED) return;
    blm_check_margin(block, values);
    blm_check_margin(values + count, block + size);
}

#else

#define blm_set_guards(block, size, values, count) ((void)0)
#define blm_check_guards(block, size, values, count) ((void)0)

#endif
#endif
