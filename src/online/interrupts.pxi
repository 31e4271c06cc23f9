# Letting Ctrl-C into a loop over rows that runs without the GIL.

# Seconds between looks for a signal. Each takes the GIL, and may have to wait for it.
cdef double LOOK_EVERY = 0.1
# Multiply-adds, roughly, of a call that ends soon enough with no look at all.
cdef double BRIEF_WORK = 2e8


cdef struct Watch:
    Py_ssize_t stride, countdown  # rows between readings of the clock, and until the next
    double last_look


cdef inline Watch new_watch(Py_ssize_t p) noexcept nogil:
    cdef Py_ssize_t stride = 1 + <Py_ssize_t>(1e7 / (p + 16.0) ** 3)
    return Watch(stride, stride, monotonic())


cdef inline int heed_signals(Watch* watch) except -1 nogil:
    """Call this at each row. Now and then it runs Python's signal handlers, which may raise."""
    watch.countdown -= 1
    if watch.countdown == 0:
        watch.countdown = watch.stride
        if monotonic() - watch.last_look > LOOK_EVERY:
            with gil:
                PyErr_CheckSignals()
            watch.last_look = monotonic()
    return 0
