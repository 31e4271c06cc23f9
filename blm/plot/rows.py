"""Pictures of one posterior along some rows: its predictions, its residuals, a column's effect."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy import special

from blm._common.typing import Array
from blm._data.binding import bind, formula_frame
from blm._data.data import per_row
from blm._data.frames import Frame, numbers
from blm.base_posterior import BasePosterior
from blm.checks.residuals import Residuals
from blm.checks.spread import ranks
from blm.plot.canvas import (
    GUIDE,
    LITERAL,
    add_legend,
    axes,
    estimates,
    label,
    mark_unknown,
    require_kind,
)

#: The values at which a number's effect is drawn, and the most ticks that mark its rows.
_GRID, _MOST_MARKS = 100, 500
#: The most bins in which residuals are averaged, and the rows that each needs.
_MOST_BINS, _ROWS_A_BIN = 20, 12
#: The most levels that are named, and the characters of their names that fit unturned.
_MOST_LABELS, _LEVEL_CHARACTERS = 40, 36


def predictive(
    post: BasePosterior,
    X: Any,
    y: Any = None,
    *,
    against: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the intervals for new responses, and inside them those for the mean response.

    Parameters
    ----------
    post : Posterior
        Of one model.
    X : array-like of shape (m, p)
        The rows to predict, in any order, as `Posterior.predict` takes them.
    y : array-like of shape (m,), or the name of a column of X, optional
        Responses to draw as points. After a formula such as ``log(y) ~ x``, the name ``"y"``
        gives them on the model's scale.
    against : array-like of shape (m,), or the name of a column, optional
        The horizontal axis. By default the model's only column, or else the predicted mean. Where
        other columns also move the predictions, each row has bars of its own, and none are joined.
    level, ax
        As in `coefficients`.
    """
    _require_one(post, "predictions")
    y_name = y if isinstance(y, str) else getattr(y, "name", None)
    formula = post.stats.schema.formula
    if formula and isinstance(y, str) and y in formula.response_variables:
        y_name, y = formula.response_name, formula.apply(formula_frame(X), response=True).y
    y = bind(X, y=y).values["y"]
    centre, *new = estimates(post.predict(X), level).reshape(3, -1)
    _, *mean = estimates(post.predict(X, noise=False), level).reshape(3, -1)
    if against is None and post.stats.p == 1:
        against = post.stats.columns[0]
    x, x_name = centre, "Predicted mean"
    if against is not None:
        x, x_name = _column(post, X, against, len(centre))
    y = None if y is None else per_row(numbers(y, "y"), "y", centre.shape)
    order = np.argsort(x, kind="stable")
    order = order[np.isfinite(x + centre)[order]]

    ax = axes(ax)
    is_curve = _is_curve(x[order], centre[order])
    width = np.clip(200 / max(len(order), 1), 1, 8)
    (line,) = ax.plot(x[order], centre[order], "-" if is_curve else "o", ms=max(width, 2.5))
    handles: list[Artist] = [line]
    for (lower, upper), alpha in [(mean, 0.4), (new, 0.15)]:
        style: dict[str, Any] = {"color": line.get_color(), "alpha": alpha}
        if is_curve:
            handles += [ax.fill_between(x[order], lower[order], upper[order], lw=0, **style)]
        else:
            handles += [ax.vlines(x[order], lower[order], upper[order], lw=width, **style)]
    names = ["Predicted mean", f"{100 * level:g}% for the mean", f"{100 * level:g}% for a new row"]
    if y is not None:
        handles += [_points(ax, x, y)]
        names += ["Observed"]
    ax.set_xlabel(label(x_name), **LITERAL)
    ax.set_ylabel(label(y_name or _response_name(post) or "Response"), **LITERAL)
    add_legend(ax, handles, names)
    return ax


def residuals(
    post: BasePosterior,
    X: Any,
    y: Any = None,
    *,
    against: Any = None,
    normal: bool = False,
    weights: Any = None,
    counts: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the residuals, with their mean and spread in bins. A sound model has both level.

    Parameters
    ----------
    post : Posterior
        Of one model.
    X, y, weights, counts
        The rows, as `Posterior.loo` takes them. After a formula, ``X`` is the frame. Each residual
        is multiplied by the root of its weight.
    against : array-like of shape (n,), or the name of a column, optional
        The horizontal axis. By default the fitted values; ``range(n)`` shows serial correlation.
    normal : bool
        Whether to draw the sorted residuals against Normal quantiles instead, to show their tails.
    ax
        As in `coefficients`.
    """
    _require_one(post, "residuals")
    if normal and against is not None:
        raise ValueError("normal=True draws against Normal quantiles; leave against out")
    rows = {"X": X, "y": y, "weights": weights, "counts": counts, "groups": None}
    data = post.stats.schema.read_more(missing="drop", **rows)
    own = Residuals.of(post.solved, data)
    if not len(own.y):
        raise ValueError("there must be at least one complete row to draw; got none")
    errors, x, name = own.errors / np.sqrt(own.counts), own.fitted, "Fitted value"
    if against is not None:
        x, name = _column(post, X, against, data.n)
        x = x[own.positions]
    elif normal:
        x, name = special.ndtri(ranks(errors, own.counts)), "Normal quantile"

    ax = axes(ax)
    handles, names = [_points(ax, x, errors)], ["Rows"]
    if normal:
        deviation = np.sqrt(np.average(errors**2, weights=own.counts))
        handles += [ax.axline((0, 0), slope=deviation, color="C0")]
        names += ["Normal noise"]
    else:
        ax.axhline(0, **GUIDE)
        if len(bins := _binned(x, errors, own.counts)) > 1:
            centre, mean, deviation = bins.T
            handles += ax.plot(centre, mean, "o-", markersize=3)
            ends = mean - 2 * deviation, mean + 2 * deviation
            colour = ax.lines[-1].get_color()
            handles += [ax.fill_between(centre, *ends, color=colour, alpha=0.15, lw=0)]
            names += ["Mean in bins", "± 2 sd in bins"]
    ax.set_xlabel(label(name), **LITERAL)
    ax.set_ylabel("Residual" if data.weights is None else "Weighted residual")
    add_legend(ax, handles, names)
    return ax


def effect(
    post: BasePosterior,
    frame: Any,
    column: str,
    *,
    at: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean response against one number or factor, averaged over the other columns.

    Parameters
    ----------
    post : Posterior
        Of one model.
    frame, column, at
        As `Posterior.means` takes them. By default a number runs over its range in the frame,
        where ticks mark its values, and a factor has a point for each level.
    level, ax
        As in `coefficients`.
    """
    _require_one(post, "an effect")
    is_number = np.ndim(post.effect(frame, column).mean) == 0
    if is_number:
        x = _column(post, frame, column)[0]
        x = x[np.isfinite(x)]
        at = np.linspace(x.min(), x.max(), _GRID) if at is None else np.sort(np.atleast_1d(at))
    means = post.means(frame, column, at=at)
    (centre, lower, upper), levels = estimates(means, level), means.axes[-1].labels

    ax = axes(ax)
    if is_number and len(at) > 1:
        (line,) = ax.plot(at, centre)
        ax.fill_between(at, lower, upper, color=line.get_color(), alpha=0.25, lw=0)
        marks = np.unique(np.quantile(x, np.linspace(0, 1, _MOST_MARKS), method="nearest"))
        marks = marks[(at[0] <= marks) & (marks <= at[-1])]
        ax.vlines(marks, 0, 0.025, "0.25", lw=0.5, transform=ax.get_xaxis_transform())
    else:
        places = np.arange(len(centre))
        (line,) = ax.plot(places, centre, "o", markersize=4)
        ax.vlines(places, lower, upper, colors=line.get_color())
        mark_unknown(ax, places, centre, lower)
        step = len(places) // _MOST_LABELS + 1
        names = [label(one) for one in levels[::step]]
        turn = 90 * (len(names) * max(map(len, names)) > _LEVEL_CHARACTERS)
        ax.set_xticks(places[::step], names, rotation=turn, **LITERAL)
        ax.set_xlim(-0.5, len(places) - 0.5)
    ax.set_xlabel(label(column), **LITERAL)
    interval = f"{100 * level:g}% interval" if np.isfinite(lower).any() else "unknown uncertainty"
    ax.set_ylabel(f"Mean {label(_response_name(post) or 'response')}, with {interval}", **LITERAL)
    return ax


def _binned(x: Array, values: Array, counts: Array) -> Array:
    """Return the mean of x, and the values' mean and sd, in bins of about equal count."""
    x, values, counts = (part[np.isfinite(x)] for part in (x, values, counts))
    if not len(x):
        return np.empty((0, 3))
    count = min(_MOST_BINS, len(x) // _ROWS_A_BIN, int(2 * np.cbrt(len(x))))
    bins = np.unique((count * ranks(x, counts)).astype(np.intp), return_inverse=True)[1]

    def mean(part: Array) -> Array:
        return np.bincount(bins, counts * part) / np.bincount(bins, counts)

    centres = mean(values)
    return np.column_stack([mean(x), centres, np.sqrt(mean((values - centres[bins]) ** 2))])


def _require_one(post: BasePosterior, subject: str) -> None:
    require_kind(post, BasePosterior, "blm.fit")
    post.stats.schema.batch.require_single(f"a picture of {subject}")


def _response_name(post: BasePosterior) -> Any:
    schema = post.stats.schema
    return schema.formula.response_name if schema.formula else schema.sources.get("y")


def _points(ax: Axes, x: Array, y: Array) -> Artist:
    return ax.scatter(x, y, np.clip(4000 / max(len(y), 1), 2, 12), "0.25", alpha=0.7, linewidths=0)


def _column(post: BasePosterior, X: Any, against: Any, n: int | None = None) -> tuple[Array, Any]:
    """Return the values on the horizontal axis, and what they are called."""
    stats = post.stats
    name = against if isinstance(against, str) else getattr(against, "name", None)
    if isinstance(against, str) and against in stats.columns and not _has_column(X, against):
        unit = np.eye(1, stats.p, stats.columns.index(against))
        return stats.schema.read_new(X, noise=False).apply(unit)[0], name
    values = bind(X, against=against).values["against"]
    if isinstance(values, str):
        raise ValueError(f"against names {values!r}, which is not among {list(stats.columns[:20])}")
    values = numbers(values, "against")
    return values if n is None else per_row(values, "against", (n,)), name or ""


def _has_column(X: Any, name: str) -> bool:
    return isinstance(X := bind(X).X, (Frame, Mapping)) and name in X


def _is_curve(x: Array, centre: Array) -> bool:
    """Return whether predictions, in order of x, follow x alone and so can be joined."""
    steps, is_tie = np.diff(centre), np.diff(x) == 0
    moves = np.abs(steps) > 1e-9 * np.abs(steps).max(initial=0)
    turns = int(np.count_nonzero(np.diff(np.sign(steps[moves]))))
    return not (is_tie.all() or (moves & is_tie).any()) and turns <= max(len(x) // 6, 1)
