# What every part of the core shares: imports, status codes, the limits of float64, the choice of
# kernels, memory, and the reading of NumPy's arrays.
#
# Some words recur. A *kernel* is an inner loop in simd/. It uses vectors of several doubles, each
# in its own *lane*. A length is *padded* to a whole number of the widest vectors, and `ld` is the
# distance between the rows of a matrix. The *squares* of a column are its weighted sum of squares.
# *Scratch* is working memory that the caller provides. triangle.pxi explains *triangles*.

import os
from functools import partial
from threading import RLock

import numpy as np

cimport blas
cimport cython
cimport numpy as cnp
cimport simd
from cpython.dict cimport PyDict_GetItem
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_AsDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.ref cimport _Py_REFCNT
from cpython.time cimport monotonic
from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.limits cimport INT_MAX
from libc.math cimport (
    INFINITY, M_E, M_LN2, M_PI, NAN, asinh, copysign, cos, exp, fabs, frexp, hypot, isfinite, isinf,
    isnan, ldexp, lgamma, log, log1p, nearbyint, sinh, sqrt
)
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy, memmove, memset
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_standard_exponential, random_standard_gamma, random_standard_normal, random_standard_t,
    random_standard_uniform
)
from simd cimport (
    ABREAST, BATCH, BLOCK_ROWS, DEFICIENT, FLOORS, MASS, NODE_NOISE, PADDING, POINTS, SIZE, SUBSET,
    TERMS, Covariance, Hyperprior, Lookahead, Points, Profile, Span, Triangle, ascent_entries,
    descent_entries
)


cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.dtype descr, void* base)

cdef extern from "guards.h":
    void set_guards "blm_set_guards"(double* block, size_t size, double* values, size_t count)
    void check_guards "blm_check_guards"(double* block, size_t size, double* values, size_t count)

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
# If the prior adds this much to a sum under LEAST_SQUARES, that sum's lost digits do not matter.
cdef double SWAMPING = 1e-260
# A column's residuals on other columns are only rounding under this share of its uncentred squares.
cdef double ROUNDING_SHARE = 1e-26
# Stands for a sum of squares that underflowed, to tell such a column from a constant one.
cdef double UNDERFLOWED = 1e-295
# Cross products magnify rounding by the columns' variance inflation. Up to here, ten digits remain.
cdef double MOST_INFLATION = 1e6
# A prior's precision must leave this much room to be added to the data's without overflow.
cdef double MOST_PRECISION = 1e305


def sum_limits():
    """Return the bounds on sums of squares, so that the Python layer uses the same ones."""
    return {
        "most_inflation": MOST_INFLATION,
        "least_squares": LEAST_SQUARES,
        "most_squares": MOST_SQUARES,
        "most_precision": MOST_PRECISION,
        "rounding_share": ROUNDING_SHARE,
    }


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


cdef after_fork(hook):
    """Have each forked child call ``hook``. Windows has no fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)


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
    return kernels.all_finite(values, count)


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


cdef int element_type(cnp.ndarray array) noexcept:
    """The kernels' code for an array's type, or -1 if they cannot read it."""
    cdef int number = cnp.PyArray_TYPE(array), size = cnp.PyArray_ITEMSIZE(array)
    cdef int halvings = (size < 8) + (size < 4) + (size < 2)
    if number == cnp.NPY_FLOAT64 or number == cnp.NPY_FLOAT32:
        return simd.BLM_FLOAT64 + halvings
    if cnp.PyTypeNum_ISSIGNED(number):
        return simd.BLM_INT64 + halvings
    if cnp.PyTypeNum_ISUNSIGNED(number):
        return simd.BLM_UINT64 + halvings
    return simd.BLM_BOOL if number == cnp.NPY_BOOL else -1


cpdef bint is_readable(value):
    """Whether ``value`` is a plain NumPy array of a type that the kernels read in place."""
    return type(value) is cnp.ndarray and element_type(value) >= 0


cdef inline bint is_small(Py_ssize_t n, Py_ssize_t p) noexcept:
    """Whether a fit or a prediction is too little work for a second thread, or for BLAS."""
    return p < 128 and <double>n * (p + 1) * (p + 61) < 32e6


cdef inline bint is_float64(x) noexcept:
    """Whether ``x`` is a plain array of aligned, native doubles."""
    return (
        type(x) is cnp.ndarray
        and cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT64
        and cnp.PyArray_ISBEHAVED_RO(x)
    )


def is_surely_finite(values):
    """Whether ``values`` is one finite float, or one unbroken block of them."""
    if isinstance(values, float):
        return isfinite(values) != 0
    return (
        is_float64(values)
        and cnp.PyArray_ISONESEGMENT(values)
        and all_finite(values_of(values), cnp.PyArray_SIZE(values))
    )


cdef inline int row_axes(x, Py_ssize_t p) noexcept:
    """1 or 2 if ``x`` is a plain array of shape (p,) or (1, p), and otherwise 0."""
    if not (is_readable(x) and cnp.PyArray_ISBEHAVED_RO(x)):
        return 0
    cdef int axes = cnp.PyArray_NDIM(x)
    cdef cnp.npy_intp* shape = cnp.PyArray_DIMS(x)
    return axes if (axes == 1 or axes == 2 and shape[0] == 1) and shape[axes - 1] == p else 0


ctypedef fused Common:  # the types that are worth a loop of their own
    double
    float
    cnp.int64_t
    cnp.int32_t


cdef inline void widen(const Common* row, Py_ssize_t stride, Py_ssize_t p, double* out) noexcept:
    cdef Py_ssize_t j
    for j in range(p):
        out[j] = (<const Common*>(<const char*>row + j * stride))[0]


cdef inline void read_row(cnp.ndarray x, double* out) noexcept:
    """Convert a row that `row_axes` accepts. ``out`` is padded."""
    cdef const char* data = cnp.PyArray_BYTES(x)
    cdef Py_ssize_t stride = x.strides[x.ndim - 1], p = x.shape[x.ndim - 1]
    cdef int kind = element_type(x)
    cdef Span column
    cdef Lookahead nothing = Lookahead(NULL, NULL)
    cdef double origin = 0
    if kind == simd.BLM_FLOAT64 and stride == sizeof(double):
        copy(out, <const double*>data, p)
    elif kind == simd.BLM_FLOAT64:
        widen(<double*>data, stride, p, out)
    elif kind == simd.BLM_FLOAT32:
        widen(<float*>data, stride, p, out)
    elif kind == simd.BLM_INT64:
        widen(<cnp.int64_t*>data, stride, p, out)
    elif kind == simd.BLM_INT32:
        widen(<cnp.int32_t*>data, stride, p, out)
    elif p > 0:
        column = Span(data, 0, stride, 0, 1, kind, cnp.PyArray_ITEMSIZE(x), False)
        kernels.pack(&column, 0, 0, NULL, p, &origin, out, 0, &nothing)


cdef inline cnp.ndarray frozen(cnp.ndarray array):
    cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef inline object scalar(double value):
    """A NumPy scalar, so that one row reads like many: it has a shape, and divides by zero."""
    return PyArray_Scalar(&value, FLOAT64, NULL)


cdef cnp.dtype FLOAT64 = np.dtype(np.float64)


# Ends each thread's scratch object. Threads that write to one cache line would slow each other.
ctypedef char[128] CacheLines


@cython.final
@cython.internal
@cython.no_gc
cdef class Buffer:
    """Uninitialised doubles that NumPy owns, starting on a cache line."""

    cdef cnp.ndarray owner
    cdef double* values
    cdef Py_ssize_t count  # of the values in use

    cdef inline void begin_use(self, Py_ssize_t count) noexcept:
        self.count = count
        set_guards(values_of(self.owner), self.owner.shape[0], self.values, count)

    cdef inline void end_use(self) noexcept:
        check_guards(values_of(self.owner), self.owner.shape[0], self.values, self.count)

    def __dealloc__(self):
        if self.values != NULL:
            self.end_use()


cdef Buffer new_buffer(Py_ssize_t count):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    # The system hands out a large buffer afresh, and fastest as whole huge pages.
    cdef size_t unit = 1 << 21 if count >= 1 << 22 else 64
    buffer.owner = new_vector(count + 2 * unit // sizeof(double))
    buffer.values = <double*>((<size_t>values_of(buffer.owner) + unit) & -unit)
    buffer.begin_use(count)
    return buffer


# The C library reuses freed memory only in small pieces, and fresh pages can cost a third of a
# fit. So the last triangles of 16 MiB or more leave their buffers for the next, to 128 MiB in all.
cdef Py_ssize_t LEAST_SPARE = 1 << 21, MOST_SPARE = 1 << 24
cdef list spare_buffers = []


cdef void offer_buffer(Buffer buffer) noexcept:
    if buffer is None or not LEAST_SPARE <= cnp.PyArray_SIZE(buffer.owner) <= MOST_SPARE:
        return
    if _Py_REFCNT(<PyObject*>buffer.owner) > 1:  # some array is a view of it
        return
    cdef Py_ssize_t total = 0
    spare_buffers.append(buffer)
    for buffer in spare_buffers:
        total += cnp.PyArray_SIZE(buffer.owner)
    while total > MOST_SPARE:
        buffer = spare_buffers.pop(0)
        total -= cnp.PyArray_SIZE(buffer.owner)


cdef Buffer reuse_buffer(Py_ssize_t count):
    """As `new_buffer`, but take a spare one if it fits closely, and free those that do not."""
    cdef Buffer spare
    cdef Py_ssize_t room
    while count >= LEAST_SPARE and spare_buffers:
        spare = spare_buffers.pop()
        room = values_of(spare.owner) + cnp.PyArray_SIZE(spare.owner) - spare.values
        if count <= room <= count + count // 2:
            spare.end_use()
            spare.begin_use(count)
            return spare
        spare = None
    return new_buffer(count)


cdef inline int require(bint holds, str what) except -1:
    """Refuse arguments that would take a pointer out of bounds. Users meet earlier checks."""
    if not holds:
        raise ValueError(f"expected {what}")
    return 0
