"""Each row's predictive from all the others, in closed form wherever that keeps its digits."""

import copy
import warnings
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Array, Indices, Values
from blm._core import leave_row_out
from blm._data.data import Data
from blm._data.query import Query
from blm._solvers.base import ConjugateSolution
from blm._solvers.literal import held
from blm._stats import summarize
from blm.checks.fitted_rows import each_model, fitted_rows, take_rows
from blm.checks.subject import Subject, conjugate_batch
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

    def distribution(self, post: Subject) -> LocationScale:
        """Return the predictives."""
        known = hasattr(post.prior, "noise_var")
        return Normal(*self[:4]) if known else StudentT(*self[:5])


def loo(post: Subject, **rows: Any) -> LocationScale:
    """Return the leave-one-out predictives, in the shape of y."""
    post._require_conjugate("loo")
    data = fitted_rows(post, **rows)
    left = leave_out(post, data) if post.stats._batch is None else _leave_out_of_batch(post, data)
    is_nan = np.isnan(left.mean)
    if np.count_nonzero(is_nan) and len(needed := np.argwhere(is_nan & ~np.isnan(left.leverage))):
        warnings.warn(
            f"loo gives NaN for {len(needed):,} row{'s' * (len(needed) > 1)} without which there "
            f"is no proper posterior. The first is at y{needed[0].tolist()}",
            ImproperPosteriorWarning,
            stacklevel=3,
        )
    return left.distribution(post).labelled(post.stats.schema.row_axes(data.labels.rows))


def factors(data: Data) -> tuple[Array, Array]:
    """Return each row's weight and count, in the shape of y."""
    y = data.y
    weights, counts = (np.broadcast_to(_factor(a, y), y.shape) for a in (data.weights, data.counts))
    return weights, counts


def _factor(given: Array | None, y: Array) -> Values:
    """Return weights or counts so that they broadcast against y."""
    if given is None:
        return 1.0
    return np.asarray(given[:, None] if given.ndim < y.ndim else given, np.float64)


def leave_out(post: Subject, data: Data) -> LeftOut:
    """Return the results for the rows of one model. A row that counts often loses one count."""
    solution = post._solution
    if not isinstance(solution, ConjugateSolution):
        prior = post._untuned_prior("loo")
        solution = cast(ConjugateSolution, prior._solve(post.stats, post.intercept, post._workers))
    left, cancels = _closed_form(solution, _query(post, data), data)
    if np.count_nonzero(cancels):
        _refit(post, data, np.flatnonzero(cancels), left)
    return left


def _leave_out_of_batch(post: Subject, data: Data) -> LeftOut:
    """Take all the models at once, and then those that need it one by one."""
    alone = post.ok
    if solution := conjugate_batch(post):
        query = _query(post, data)
        if data.groups is not None:  # a row with no label was dropped
            y, data = np.where(data.groups.codes < 0, np.nan, data.y), copy.copy(data)
            data.y = y
        left, cancels = _closed_form(solution, query, data)
        models = np.broadcast_to(query.per_model(np.arange(len(post))), cancels.shape)
        alone = np.isin(np.arange(len(post)), models[cancels])
    else:
        left = LeftOut(*np.full((len(LeftOut._fields), *data.y.shape), np.nan))
    for i, place, own in each_model(data, alone):
        for column, values in zip(left, leave_out(post[i], own), strict=True):
            column[place] = values
    return left


def _closed_form(
    solution: ConjugateSolution, query: Query, data: Data
) -> tuple[LeftOut, NDArray[np.bool_]]:
    """Return the results in the shape of y, and where they have lost their digits."""
    df = np.full(len(solution.coef), np.nan) if solution.df is None else solution.df
    with np.errstate(all="ignore"):
        *left, cancels = leave_row_out(
            data.y,
            _factor(data.weights, data.y),
            _factor(data.counts, data.y),
            *map(query.arrange, solution.moments(query)),
            *map(query.per_model, (solution.variance, df, solution.is_exact())),
        )
    return LeftOut(*left), cancels.view(bool)


def _query(post: Subject, data: Data) -> Query:
    """Return the query for the fitted value of each row, in the shape of y."""
    models = () if post.stats._batch is None else (len(post),)
    return Query(
        data.X,
        data.p + post.intercept,
        post.intercept,
        models,
        ones=True,
        models_last=data.y.ndim > 1 and not data.stacked,
        index=np.maximum(data.groups.codes, 0) if models and data.groups else None,
    )


def _refit(post: Subject, data: Data, rows: Indices, left: LeftOut) -> None:
    """Replace the results of some rows by fits without them. The other rows are read once."""
    prior = held(post._untuned_prior("loo"), post.stats, post.intercept)
    (weights, counts), others = factors(data), copy.copy(data)
    others.counts = np.where(np.isin(np.arange(data.n), rows), 0, counts)
    common, X = summarize(others, post._workers), take_rows(data, rows)
    for j, row in enumerate(rows):
        kept = np.maximum(counts[rows] - (rows == row), 0)
        stats = common + summarize(Data(X, data.y[rows], weights[rows], kept), post._workers)
        try:
            solution = cast(ConjugateSolution, prior._solve(stats, post.intercept, post._workers))
        except ImproperPosteriorError:
            left.mean[row] = left.spread[row] = left.variance[row] = np.nan
            continue
        mean, spread = solution.moments(_query(post, Data(X[[j]], np.zeros(1))))
        left.mean[row], left.spread[row] = mean.item(), spread.item()
        left.variance[row] = solution.variance[0]
