# The only file that names BLAS and LAPACK: wrappers that take their arguments by value.

from blas_int cimport blas_int
from scipy.linalg.cython_blas cimport daxpy, ddot, dgemm, dgemv, drot, dsyrk, dtrsm, dtrsv
from scipy.linalg.cython_blas cimport dnrm2, dswap
from scipy.linalg.cython_lapack cimport dpotrf, dtpmqrt, dtpqrt


# C += A.T @ A on the lower triangle, for column-major A (k, n) and C (n, n)
cdef inline void add_gram(
    blas_int n, blas_int k, const double* A, blas_int lda, double* C, blas_int ldc
) noexcept nogil:
    cdef double one = 1
    dsyrk("L", "T", &n, &k, &one, <double*>A, &lda, &one, C, &ldc)


# A = L with L @ L.T = A, on the lower triangle of column-major A (n, n); false if A is not definite
cdef inline bint cholesky(blas_int n, double* A, blas_int lda) noexcept nogil:
    cdef blas_int info
    dpotrf("L", &n, A, &lda, &info)
    return info == 0


# R = the first n rows of Q.T @ [R; B], for the orthogonal Q that zeroes the first n columns of B.
# R (n, n + k) is upper triangular, as B (m, n + k) may be, and both are column-major. The last k
# columns of B become their residuals. `work` holds 2 * panel * (n + k) doubles, with panel <= n.
cdef inline void update_qr(
    blas_int m, blas_int n, blas_int k, bint triangular, blas_int panel, double* R, double* B,
    blas_int ldb, double* work
) noexcept nogil:
    cdef blas_int sloping = m if triangular else 0, info
    cdef double* T = work + <Py_ssize_t>panel * (n + k)
    dtpqrt(&m, &n, &sloping, &panel, R, &n, B, &ldb, T, &panel, work, &info)
    dtpmqrt(
        "L", "T", &m, &k, &n, &sloping, &panel, B, &ldb, T, &panel, R + <Py_ssize_t>n * n, &n,
        B + <Py_ssize_t>n * ldb, &ldb, work, &info,
    )


# x @ y
cdef inline double dot(blas_int n, const double* x, const double* y) noexcept nogil:
    cdef blas_int step = 1
    return ddot(&n, <double*>x, &step, <double*>y, &step)


# sqrt(x @ x), without overflow or underflow
cdef inline double norm(blas_int n, const double* x) noexcept nogil:
    cdef blas_int step = 1
    return dnrm2(&n, <double*>x, &step)


# y += a * x
cdef inline void add_multiple(blas_int n, double a, const double* x, double* y) noexcept nogil:
    cdef blas_int step = 1
    daxpy(&n, &a, <double*>x, &step, y, &step)


# x, y = y, x
cdef inline void swap(blas_int n, double* x, double* y) noexcept nogil:
    cdef blas_int step = 1
    dswap(&n, x, &step, y, &step)


# x, y = c * x + s * y, c * y - s * x
cdef inline void rotate(blas_int n, double* x, double* y, double c, double s) noexcept nogil:
    cdef blas_int step = 1
    drot(&n, x, &step, y, &step, &c, &s)


# y = A.T @ x, for column-major A (m, n)
cdef inline void column_dots(
    blas_int m, blas_int n, const double* A, const double* x, double* y
) noexcept nogil:
    cdef blas_int step = 1
    cdef double one = 1, zero = 0
    dgemv("T", &m, &n, &one, <double*>A, &m, <double*>x, &step, &zero, y, &step)


# y -= A @ x, for column-major A (m, n)
cdef inline void subtract_columns(
    blas_int m, blas_int n, const double* A, const double* x, double* y
) noexcept nogil:
    cdef blas_int step = 1
    cdef double one = 1, minus_one = -1
    dgemv("N", &m, &n, &minus_one, <double*>A, &m, <double*>x, &step, &one, y, &step)


# C = A.T @ B, for column-major A (k, m), B (k, n) and C (m, n)
cdef inline void cross_product(
    blas_int m, blas_int n, blas_int k, const double* A, const double* B, double* C, blas_int ldc
) noexcept nogil:
    cdef double one = 1, zero = 0
    dgemm("T", "N", &m, &n, &k, &one, <double*>A, &k, <double*>B, &k, &zero, C, &ldc)


# C = A.T @ A on the upper triangle, for column-major A (k, n) and C (n, n)
cdef inline void own_product(
    blas_int n, blas_int k, const double* A, double* C, blas_int ldc
) noexcept nogil:
    cdef double one = 1, zero = 0
    dsyrk("U", "T", &n, &k, &one, <double*>A, &k, &zero, C, &ldc)


# C += a * A @ A.T on the lower triangle, for column-major A (n, k) and C (n, n)
cdef inline void add_outer(
    blas_int n, blas_int k, double a, const double* A, blas_int lda, double* C, blas_int ldc
) noexcept nogil:
    cdef double one = 1
    dsyrk("L", "N", &n, &k, &a, <double*>A, &lda, &one, C, &ldc)


# C -= A @ B.T, for column-major A (m, k), B (n, k) and C (m, n) that share a leading dimension
cdef inline void subtract_outer(
    blas_int m, blas_int n, blas_int k, const double* A, const double* B, double* C, blas_int ld
) noexcept nogil:
    cdef double one = 1, minus_one = -1
    dgemm("N", "T", &m, &n, &k, &minus_one, <double*>A, &ld, <double*>B, &ld, &one, C, &ld)


# B = B @ inv(L.T), for column-major lower-triangular L (n, n) and B (m, n)
cdef inline void divide_by_transpose(
    blas_int m, blas_int n, const double* L, blas_int ldl, double* B, blas_int ldb
) noexcept nogil:
    cdef double one = 1
    dtrsm("R", "L", "T", "N", &m, &n, &one, <double*>L, &ldl, B, &ldb)


# x = inv(L @ L.T) @ x, for column-major lower-triangular L (n, n)
cdef inline void cholesky_solve(
    blas_int n, const double* L, blas_int ldl, double* x
) noexcept nogil:
    cdef blas_int step = 1
    dtrsv("L", "N", "N", &n, <double*>L, &ldl, x, &step)
    dtrsv("L", "T", "N", &n, <double*>L, &ldl, x, &step)
