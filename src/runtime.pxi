# What every part of the core shares: imports, the choice of kernels, status codes and memory.

import os
from functools import partial

import numpy as np

cimport blas
cimport cython
cimport numpy as cnp
cimport simd
from cpython.dict cimport PyDict_GetItem
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_AsDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport (
    INFINITY, M_E, M_PI, NAN, exp, fabs, isfinite, isinf, isnan, lgamma, log, log1p, nearbyint, sqrt
)
from libc.string cimport memcpy, memset
from simd cimport ABREAST, BATCH, BLOCK_ROWS, PADDING, Lookahead, Span, Triangle


cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.dtype descr, void* base)

cnp.import_array()


cpdef enum Status:
    OK
    BAD_VALUE  # a value that is not finite, a negative weight, or squares that overflow
    UNDERFLOW
    TOO_FEW_ROWS
    COLLINEAR
    STIFF_PRIOR  # a precision that overflows once it is standardised


# Sums of squares are exact to rounding between these bounds.
cdef double LEAST_SQUARES = 1e-280
cdef double MOST_SQUARES = 1e290
# Beside a prior's term this large, a sum under LEAST_SQUARES is lost in rounding.
cdef double SWAMPING = 1e-260
# What others leave of a column is rounding if it has under this share of the uncentred squares.
cdef double ROUNDING_SHARE = 1e-26
# Stands for a sum of squares that underflowed, to tell such a column from a constant one.
cdef double UNDERFLOWED = 1e-295

cdef const simd.Kernels* kernels = NULL


cdef str choose_kernels():
    global kernels
    wanted = os.environ.get("BLM_SIMD")
    for name in [wanted] if wanted else ["avx512", "avx2", "baseline"]:
        kernels = simd.find_kernels(name.encode())
        if kernels != NULL:
            return name
    raise ImportError(
        f"BLM_SIMD must be baseline, avx2 or avx512, and one that this CPU runs; got {wanted!r}"
    )


cdef str chosen_kernels = choose_kernels()


def instruction_set():
    """Return the vector kernels in use: ``"baseline"``, ``"avx2"`` or ``"avx512"``."""
    return chosen_kernels


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return (count + PADDING - 1) & -<Py_ssize_t>PADDING


cdef inline void clear(double* values, Py_ssize_t count) noexcept nogil:
    memset(values, 0, count * sizeof(double))


cdef inline void copy(double* to, const double* source, Py_ssize_t count) noexcept nogil:
    memcpy(to, source, count * sizeof(double))


cdef inline void fill_nan(double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        values[i] = NAN


cdef inline bint all_finite(const double* values, Py_ssize_t count) noexcept nogil:
    # On the bits, because compilers vectorise an integer reduction but not a floating one.
    cdef unsigned long long bits, carries = 0
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&bits, values + i, sizeof(double))
        carries |= (bits & 0x7FF0000000000000ULL) + 0x0010000000000000ULL
    return carries >> 63 == 0


cdef inline cnp.ndarray new_vector(cnp.npy_intp length, int dtype=cnp.NPY_FLOAT64):
    return cnp.PyArray_EMPTY(1, &length, dtype, 0)


cdef inline cnp.ndarray new_matrix(cnp.npy_intp rows, cnp.npy_intp columns):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)


cdef inline cnp.ndarray as_vector(values, int dtype):
    """A contiguous array of one axis, or of none. It takes a tenth of a memoryview's time."""
    return cnp.PyArray_FROMANY(values, dtype, 0, 1, cnp.NPY_ARRAY_CARRAY_RO)


cdef inline cnp.ndarray as_matrix(values):
    return cnp.PyArray_FROMANY(values, cnp.NPY_FLOAT64, 2, 2, cnp.NPY_ARRAY_CARRAY_RO)


cdef inline double* values_of(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef inline cnp.ndarray view_of(cnp.ndarray owner, Py_ssize_t start, int axes, cnp.npy_intp* shape):
    cdef cnp.ndarray view = cnp.PyArray_SimpleNewFromData(
        axes, shape, cnp.NPY_FLOAT64, values_of(owner) + start
    )
    cnp.set_array_base(view, owner)
    return view


cdef inline cnp.ndarray frozen(cnp.ndarray array):
    cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef inline object scalar(double value):
    """A NumPy scalar, so that one row reads like many: it has a shape, and divides by zero."""
    return PyArray_Scalar(&value, FLOAT64, NULL)


cdef cnp.dtype FLOAT64 = np.dtype(np.float64)


# The last field of one thread's scratch object, so that the next thread's shares no line with it.
ctypedef char[128] CacheLines


@cython.final
@cython.internal
@cython.no_gc
cdef class Buffer:
    """Uninitialised doubles that NumPy owns, starting on a cache line."""

    cdef cnp.ndarray owner
    cdef double* values


cdef Buffer new_buffer(Py_ssize_t count):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    # The system hands out a large buffer afresh, and fastest as whole huge pages.
    cdef size_t unit = 1 << 21 if count >= 1 << 22 else 64
    buffer.owner = new_vector(count + 2 * unit // sizeof(double))
    buffer.values = <double*>((<size_t>values_of(buffer.owner) + unit - 1) & -unit)
    return buffer


cdef inline int require(bint holds, str what) except -1:
    """Guard the raw pointers. The Python layer checks first, with better words."""
    if not holds:
        raise ValueError(f"expected {what}")
    return 0
