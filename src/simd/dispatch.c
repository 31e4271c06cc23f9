#include <string.h>

#include "kernels.h"

extern const blm_kernels blm_kernels_baseline, blm_kernels_avx2, blm_kernels_avx512;

const blm_kernels *blm_find_kernels(const char *name)
{
#ifdef BLM_X86_KERNELS
    __builtin_cpu_init(); /* which Clang's runtime may not do by itself on Windows */
    if (strcmp(name, "avx512") == 0 && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return &blm_kernels_avx512;
    if (strcmp(name, "avx2") == 0 && __builtin_cpu_supports("avx2") &&
        __builtin_cpu_supports("fma"))
        return &blm_kernels_avx2;
#endif
    return strcmp(name, "baseline") == 0 ? &blm_kernels_baseline : NULL;
}
