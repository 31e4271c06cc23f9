"""Each row's predictive from all the others, in closed form wherever that keeps its digits."""

import copy
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Array, Values
from blm._common.warn import warn
from blm._core import leave_row_out
from blm._data.data import Data
from blm._data.parts import each_model, labelled_y, take_rows
from blm._data.query import Query
from blm._solvers.literal import literal_prior
from blm._solvers.solution import ConjugateSolution
from blm._solvers.solve import solve
from blm._solvers.solved import Solved
from blm._stats import summarize
from blm.checks.fitted_rows import fitted_rows
from blm.distributions import Normal, StudentT
from blm.distributions.location_scale import LocationScale
from blm.errors import ImproperPosteriorError, ImproperPosteriorWarning


class LeftOut(NamedTuple):
    """The arguments of each row's `LocationScale`, and its leverage. ``df`` is NaN for a Normal."""

    mean: Array
    spread: Array
    noise: Array
    variance: Array
    df: Array
    leverage: Array

    def distribution(self, solved: Solved) -> LocationScale:
        """Return the predictives."""
        return Normal(*self[:4]) if solved.noise.is_known else StudentT(*self[:5])


def loo(solved: Solved, **rows: Any) -> LocationScale:
    """Return the leave-one-out predictives, in the shape of y."""
    data = fitted_rows(solved, **rows)
    return predictives(solved, data, leave_out(solved, data))


def predictives(solved: Solved, data: Data, left: LeftOut) -> LocationScale:
    """Return the labelled predictives, with a warning if some rows have none."""
    is_nan = np.isnan(left.mean)
    if np.count_nonzero(is_nan) and len(needed := np.argwhere(is_nan & ~np.isnan(left.leverage))):
        warn(
            f"loo gives NaN for {len(needed):,} row{'s' * (len(needed) > 1)} without which there "
            f"is no proper posterior. The first is at y{needed[0].tolist()}",
            ImproperPosteriorWarning,
        )
    return left.distribution(solved).labelled(solved.stats.schema.row_axes(data.labels.rows))


def weights_and_counts(data: Data) -> tuple[Array, Array]:
    """Return each row's weight and count, in the shape of y."""
    y = data.y
    weights, counts = (
        np.broadcast_to(_against_y(a, y), y.shape) for a in (data.weights, data.counts)
    )
    return weights, counts


def _against_y(given: Array | None, y: Array) -> Values:
    """Return weights or counts so that they broadcast against y."""
    if given is None:
        return 1.0
    return np.asarray(given[:, None] if given.ndim < y.ndim else given, np.float64)


def leave_out(solved: Solved, data: Data) -> LeftOut:
    """Return the results for all the rows. A row that counts often loses one count.

    All the models are taken at once if they can be, and then those that need it one by one.
    """
    pending = solved.solution.ok
    if solution := solved.conjugate():
        query = solved.stats.schema.fitted(data, solved.intercept)
        left, cancels = closed_form(solution, query, data, solved)
        if not np.count_nonzero(cancels):
            return left
        models = np.arange(len(pending))
        pending = np.isin(models, np.broadcast_to(query.per_model(models), cancels.shape)[cancels])
    else:
        left = LeftOut(*np.full((len(LeftOut._fields), *data.y.shape), np.nan))
    for i, place, own in each_model(data, pending):
        for column, values in zip(left, _with_refits(solved.select(i), own), strict=True):
            column[place] = values
    return left


def closed_form(
    solution: ConjugateSolution, query: Query, data: Data, solved: Solved
) -> tuple[LeftOut, NDArray[np.bool_]]:
    """Return the results in the shape of y, and where they have lost their digits."""
    df = np.full(len(solution.coef), np.nan) if solution.df is None else solution.df
    variance, df = solved.solution.matched_noise() or (solution.variance, df)
    with np.errstate(all="ignore"):
        *left, cancels = leave_row_out(
            labelled_y(data),
            _against_y(data.weights, data.y),
            _against_y(data.counts, data.y),
            *map(query.arrange, solution.moments(query)),
            *map(query.per_model, (variance, df, solution.is_exact() | (variance == 0))),
        )
    return LeftOut(*left), cancels.view(bool)


def _with_refits(solved: Solved, data: Data) -> LeftOut:
    """Return one model's results, fitting again without each row that the closed form fails at.

    The other rows are read once.
    """
    prior, schema = solved.fixed_prior("loo"), solved.stats.schema
    query = schema.fitted(data, solved.intercept)
    left, cancels = closed_form(solved.under(prior), query, data, solved)
    if not len(rows := np.flatnonzero(cancels)):
        return left
    prior = literal_prior(prior, solved.stats, solved.intercept)
    (weights, counts), others = weights_and_counts(data), copy.copy(data)
    others.counts = np.where(np.isin(np.arange(data.n), rows), 0, counts)
    common, X = summarize(others, solved.workers), take_rows(data, rows)
    for j, row in enumerate(rows):
        kept = np.maximum(counts[rows] - (rows == row), 0)
        stats = common + summarize(Data(X, data.y[rows], weights[rows], kept), solved.workers)
        try:
            if solved.prior.awaits_noise:
                prior = Solved(stats, solved.prior, solved.intercept).fixed_prior("loo")
            solution = cast(
                ConjugateSolution, solve(stats, prior, solved.intercept, solved.workers)
            )
        except ImproperPosteriorError:
            left.mean[row] = left.spread[row] = left.variance[row] = np.nan
            continue
        mean, spread = solution.moments(schema.fitted(Data(X[[j]], np.zeros(1)), solved.intercept))
        left.mean[row], left.spread[row] = mean.item(), spread.item()
        left.variance[row] = solution.variance[0]
    return left
