# What a trace adds for a random walk: a fast route down a series, and the way back that smooths.

# The covariance form subtracts. It gives up at a row that leaves less than this share of the terms.
cdef double LEAST_UNCANCELLED = 1e-4


cdef bint follow_walk(
    Trace trace, Learners stream, Pass work, Py_ssize_t first, Py_ssize_t last
) except -1 nogil:
    """As `Trace.follow`, but in covariance form from the first row at which that keeps its digits.

    A try that fails is done again on the triangle, which it has left as it was, so the stream does
    not end at the last row. Tries grow rarer, so that failures cost a bounded share of the time.
    """
    cdef Py_ssize_t span = 2 * (trace.p + 2), stop, reached
    while first < last:
        stop = reached = min(first + span, last)
        if not trace.follow(stream, work, first, first, stop):
            return False
        if stop < last and trace.is_ready(stream):
            reached = follow_covariance(trace, stream, work, stop, last)
        if reached == last:
            break
        first, span = stop, 2 * max(span, reached - stop)
    return True


cdef Py_ssize_t follow_covariance(
    Trace trace, Learners stream, Pass work, Py_ssize_t first, Py_ssize_t last
) except -1 nogil:
    """Record rows from the stream's present posterior; return the first that was not recorded."""
    cdef Triangle* noise = &work.pinned  # only its count and its residuals are kept up to date
    cdef Py_ssize_t size = noise.size, ld = noise.ld, step = trace.n * trace.k, i, at
    cdef Py_ssize_t skipped = size - trace.q
    cdef double* memory = work.covariance_memory.values
    cdef double* row = memory + 3 * ld
    cdef Covariance c = Covariance(row + ld, memory, memory + ld, memory + 2 * ld, size, ld)
    cdef Instant before = stream.learners.ledger.time
    cdef double[3] moments
    cdef double elapsed = 1, weight, error, kept, variance, df
    cdef Event* event
    clear(memory, (size + 4) * ld)
    assign(noise, &stream.learners.post)
    read_covariance(noise, &c, stream.scratch)
    variance, df, row[0] = stream.prior.variance(noise, 0), stream.prior.df(noise), 1
    for i in range(first, last):
        heed_signals(&work.watch)
        event = work.events.at(i)
        copy(row + 1, event.x, size - 1)
        if trace.cancelled or not work.events.admits(event):
            return i
        if stream.timed:
            elapsed, before = time_between(before, event.time, stream._time_kind), event.time
        kernels.foresee(&c, row, stream.walk.variances, elapsed, moments)
        at = work.events.rows.position(i) * trace.k + work.series
        if trace.forecasts != NULL:
            trace.forecasts[at], trace.forecasts[at + step] = moments[0], moments[1]
            trace.forecasts[at + 2 * step], trace.forecasts[at + 3 * step] = variance, df
        weight = event.weight * event.count
        kept = 1 / (1 + weight * moments[1]) if weight > 0 else 1
        if not LEAST_UNCANCELLED * moments[2] <= moments[1] * kept < LARGEST_VALUE:
            if weight > 0 or not isnan(moments[0]):
                return i
        if weight > 0:
            error = event.y - moments[0]
            kernels.correct(&c, error, weight * kept)
            noise.pivots[size] += weight * kept * error * error
            noise.tally[<int>COUNT] += event.count
            variance, df = stream.prior.variance(noise, 0), stream.prior.df(noise)
        if trace.coefs != NULL:
            copy(trace.coefs + at * trace.q, c.mean + skipped, trace.q)
            trace.noises[at], trace.noises[at + step] = variance, df
        if trace.spreads != NULL:
            copy(trace.spreads + at * trace.q, c.diagonal + skipped, trace.q)
    return last


cdef int smooth_back(
    Trace trace, Learners stream, Pass work, Py_ssize_t first, Py_ssize_t last
) except -1 nogil:
    """Add to the triangle recorded after each row what the later rows say of its coefficients.

    A random walk looks the same backwards, so that is the same filter, from a flat prior.
    """
    cdef Triangle* later = &work.pinned
    cdef Triangle here, earlier
    cdef Event* event
    cdef double[2] scores = [0, 0]  # of the later rows, for a σ² with a memory of its own
    cdef double elapsed = 1, factor, score
    cdef Py_ssize_t i, j, position, previous
    reset(later)
    for i in range(last - 1, first - 1, -1):
        heed_signals(&work.watch)
        if trace.cancelled:
            break
        position, previous = work.events.rows.position(i), work.events.rows.position(max(i - 1, 0))
        here = trace.after.at(position * trace.k + work.series)
        if stream.timed:
            elapsed = time_between(
                work.events.times.instants[previous], work.events.times.instants[position],
                stream._time_kind,
            )
        if stream.own_noise:
            earlier = trace.after.at(previous * trace.k + work.series)
            factor = left_after(elapsed, stream.clock.noise_half_life) if i > first else 0
            for j in range(2):
                score = here.tally[<int>NOISE_SQUARES + j]
                if i > first:
                    score -= factor * earlier.tally[<int>NOISE_SQUARES + j]
                here.tally[<int>NOISE_SQUARES + j] += scores[j]
                scores[j] = factor * (scores[j] + max(score, 0))
        merge(&here, later, stream.scratch, NULL)
        if stream.learners.live < trace.least_smoothed:
            reset(&here)
        if i < work.events.start:  # rows are read a block at a time, and forwards
            work.events.at(max(i - 63, first))
        event = work.events.at(i)
        event.weight = trace.weights[position * trace.k + work.series]
        if event.weight * event.count > 0:
            rotate_event(later, event, 1, stream.scratch)
        stream.walk.step(later, elapsed, stream.scratch)
    return 0
