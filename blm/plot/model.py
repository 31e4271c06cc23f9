"""Pictures of one posterior as a whole."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from blm._common.typing import Array
from blm._data.binding import bind, formula_frame
from blm._data.data import per_row
from blm._data.frames import numbers
from blm.checks.shrinkage import Shrinkage
from blm.plot.canvas import GUIDE, LITERAL, add_legend, axes, estimates, label, require_kind
from blm.posterior import BasePosterior, Posterior

#: With more directions than this, bars merge into one outline.
_MOST_BARS = 40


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
        The horizontal axis. By default the model's only column, or else the predicted mean.
    level, ax
        As in `coefficients`.
    """
    require_kind(post, BasePosterior, "blm.fit")
    post.stats.schema.batch.require_single("a picture of predictions")
    y_name = y if isinstance(y, str) else getattr(y, "name", None)
    formula = post.stats.schema.formula
    if formula and isinstance(y, str) and y in formula.response_variables:
        y_name, y = formula.response_name, formula.apply(formula_frame(X), response=True).y
    y = bind(X, y=y).values["y"]
    centre, *new = estimates(post.predict(X), level).reshape(3, -1)
    _, *mean = estimates(post.predict(X, noise=False), level).reshape(3, -1)
    x, x_name = _horizontal(post, X, against, centre)
    y = None if y is None else per_row(numbers(y, "y"), "y", centre.shape)
    order = np.argsort(x, kind="stable")
    order = order[np.isfinite(x + centre)[order]]

    ax = axes(ax)
    (line,) = ax.plot(x[order], centre[order])
    handles: list[Artist] = [line]
    for (lower, upper), alpha in [(mean, 0.4), (new, 0.15)]:
        style: dict[str, Any] = {"color": line.get_color(), "alpha": alpha}
        if len(np.unique(x[order])) > 1:
            handles += [ax.fill_between(x[order], lower[order], upper[order], lw=0, **style)]
        else:  # a band would have no width
            handles += [ax.vlines(x[order], lower[order], upper[order], lw=8, **style)]
            line.set_marker("o")
    names = ["Predicted mean", f"{100 * level:g}% for the mean", f"{100 * level:g}% for a new row"]
    if y is not None:
        size = np.clip(4000 / max(len(y), 1), 2, 12)
        handles += [ax.scatter(x, y, size, "0.25", alpha=0.7, linewidths=0)]
        names += ["Observed"]
    ax.set_xlabel(label(x_name), **LITERAL)
    ax.set_ylabel(label(y_name or "Response"), **LITERAL)
    add_legend(ax, handles, names)
    return ax


def _horizontal(post: BasePosterior, X: Any, against: Any, centre: Array) -> tuple[Array, Any]:
    """Return the values on the horizontal axis, and what they are called."""
    stats = post.stats
    if against is None:
        if stats.p != 1:
            return centre, "Predicted mean"
        against = stats.columns[0]
    name = against if isinstance(against, str) else getattr(against, "name", None)
    if isinstance(against, str) and against in stats.columns:
        unit = np.eye(1, stats.p, stats.columns.index(against))
        return stats.schema.read_new(X, noise=False).apply(unit)[0], name
    values = bind(X, against=against).values["against"]
    if isinstance(values, str):
        raise ValueError(f"against names {values!r}, which is not among {list(stats.columns[:20])}")
    return per_row(numbers(values, "against"), "against", centre.shape), name or ""


def shrinkage(post: Posterior | Shrinkage, *, ax: Axes | None = None) -> Axes:
    """Draw the share of least squares that the posterior keeps along each direction.

    Parameters
    ----------
    post : Posterior of one model, or the result of its ``shrinkage()``
    ax
        As in `coefficients`.
    """
    require_kind(post, (BasePosterior, Shrinkage), "blm.fit or post.shrinkage()")
    if not isinstance(post, Shrinkage):
        post.stats.schema.batch.require_single("a picture of shrinkage")
        post = post.shrinkage()
    if (factors := post.factors).ndim != 1:
        raise ValueError(f"a picture of shrinkage needs one model; got {len(factors):,}")

    ax, count = axes(ax), len(factors)
    if count <= _MOST_BARS:
        ax.bar(np.arange(1, count + 1), factors, width=0.7)
    else:
        ax.stairs(factors, np.arange(count + 1) + 0.5, fill=True)
    ax.axhline(1, linestyle="--", **GUIDE)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlim=(0.4, count + 0.6), xlabel="Direction, from least shrunk to most")
    ax.set(ylim=(0, 1.05), ylabel="Share of least squares kept")
    slopes = post.directions.shape[1]
    title = f"Effective parameters: {post.effective_parameters:,.1f} of {slopes:,}"
    ax.set_title(title, fontsize="medium")
    return ax
