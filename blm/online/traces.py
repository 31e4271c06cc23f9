"""The core's record of a run of rows, as distributions.

The core applies most priors as it goes. For the others it records the data's triangles, which are
then solved as a stack.
"""

from collections.abc import Sequence

import numpy as np

from blm._backend.memory import check_memory
from blm._backend.range import out_of_range
from blm._common.typing import Array, Values
from blm._core import Learners, Rows, Times, Trace
from blm._data.data import Data
from blm._data.query import Query
from blm._stats.triangles import footprint
from blm.distributions import Distribution, Normal, StudentT
from blm.distributions.base import Joint
from blm.online.settings import Settings

#: What has to be recorded in place of each part, under a prior that the core cannot apply.
_TRIANGLES_FOR = {"forecast": "before", "coef": "after", "after": "after"}


def new_trace(
    settings: Settings, n: int, k: int, wanted: Sequence[str], min_rows: int = 0
) -> Trace:
    """Return an empty record of ``k`` series of ``n`` rows."""
    p = settings.p
    if not settings.is_compiled:
        wanted = [_TRIANGLES_FOR[part] for part in wanted]
    each = sum(
        footprint(p) if part in ("before", "after", "smoothed") else p + 4 for part in wanted
    )
    check_memory(n * k * each, f"the results for {n * k:,} rows", "take fewer rows at a time")
    return Trace(n, k, p, settings.intercept, wanted, min_rows)


def conjugate(
    settings: Settings,
    mean: Array,
    spread: Values,
    noise: Values,
    variance: Array,
    df: Array,
    joint: Joint | None = None,
) -> Distribution:
    """Return a Normal if the prior knows the noise variance, and otherwise a Student-t."""
    rows = settings.prior.rows_for(settings.p, settings.names, settings.intercept)
    assert rows is not None
    return (Normal if rows.noise_var else StudentT)(mean, spread, noise, variance, df, joint)


def forecasts(settings: Settings, trace: Trace, data: Data, shape: tuple[int, ...]) -> Distribution:
    """Return the one-step-ahead predictives, (n,) or (n, k)."""
    noise: Values = 1.0
    if data.weights is not None:
        with np.errstate(divide="ignore"):
            noise = np.divide(1, np.abs(data.weights), dtype=np.float64)
        noise = np.broadcast_to(noise.T, shape[::-1]).T
    if settings.is_compiled:
        mean, spread, variance, df = trace.forecast.reshape(4, *shape)
        return conjugate(settings, mean, spread, noise, variance, df)
    # The trace holds a triangle for each row, beside which dense rows are small.
    X = np.repeat(data.matrix(), int(np.prod(shape[1:])), axis=0)
    query = Query(
        (X[:, None],),
        settings.p + settings.intercept,
        settings.intercept,
        shape,
        ones=True,
        bare=True,
        noise=noise if data.weights is None else noise.reshape(-1, 1),
    )
    return settings.solve(trace.before, "model").solution.distribution(query)


def forecasts_ahead(
    settings: Settings, stream: Learners, query: Query, times: Times
) -> Distribution:
    """Return each row's predictive at its own time, by running ``stream`` past weightless rows."""
    if not settings.is_compiled or query.lacks_weights:
        raise ValueError(
            "rows of different times need a fixed prior, and weights= if the stream reads them; "
            "otherwise predict the rows of each time in turn"
        )
    X = query.matrix()[0]
    zeros, trace = np.zeros(len(X)), new_trace(settings, len(X), 1, ["forecast"])
    rows = Rows((X, zeros), zeros, None, True)
    if trace.carry_on(stream, rows, lambda: True, times) is None:
        query.reject_infinite()
        raise out_of_range("overflow")
    mean, spread, variance, df = trace.forecast.reshape(4, -1)
    return (
        conjugate(settings, mean, spread, query.noise, variance, df)
        .labelled(query.axes)
        .cautioned("predictions at different times are drawn independently of each other")
    )
