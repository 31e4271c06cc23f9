"""Charts with a curve for each term: along a penalty, a prior's scale, or time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from blm._common.arguments import position_in
from blm._common.typing import Array, Indices
from blm.lasso.results import CrossValidatedPath, LassoPath
from blm.online.rolling import Rolling
from blm.plot.canvas import (
    GUIDE,
    LITERAL,
    add_legend,
    axes,
    choose_terms,
    clarity,
    estimates,
    require_kind,
)
from blm.refitting import Sensitivity

#: Rolling intervals this many times wider than the median one do not set the vertical limits.
_OUTSIZED = 3


def path(result: LassoPath, *, terms: Any = None, top: int = 7, ax: Axes | None = None) -> Axes:
    """Draw each slope against the lasso's penalty.

    Parameters
    ----------
    result : LassoPath
        From `blm.lasso_path`, or from `blm.lasso_cv`, whose two choices of alpha are marked.
    terms, top, ax
        As in `coefficients`. The ``top`` that enter first are named, and the others are grey.
    """
    require_kind(result, LassoPath, "blm.lasso_path or blm.lasso_cv")
    order = np.argsort(-result.alphas)
    alphas, coef = result.alphas[order], result.coef[order]
    is_in = coef != 0
    entry = np.where(is_in.any(axis=0), is_in.argmax(axis=0), len(alphas))
    sizes = np.abs(coef).max(axis=0)
    interest = sizes / (2 * sizes.max(initial=0) or 1) - entry  # size only breaks ties
    shown, rest = choose_terms(result.names, terms, top, interest, result.terms.intercept)

    ax = axes(ax)
    if alphas[-1] > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min(initial=1))
    handles, names = _curves(ax, alphas, coef[None], result.names, shown, rest)
    if isinstance(result, CrossValidatedPath):
        handles += [ax.axvline(result.alpha, linestyle="--", **GUIDE)]
        handles += [ax.axvline(result.alpha_1se, linestyle=":", **GUIDE)]
        names += ["Least error", "Within one s.e."]
    ax.xaxis.set_inverted(True)  # so that slopes enter from left to right
    ax.set(xlabel="Penalty, alpha", ylabel="Coefficient")
    add_legend(ax, handles, names)
    return ax


def sensitivity(
    result: Sensitivity,
    *,
    level: float = 0.95,
    terms: Any = None,
    top: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Draw each slope's mean and interval against the scale of the prior.

    Parameters
    ----------
    result : Sensitivity
        From `blm.sensitivity`, for one model.
    level, terms, top, ax
        As in `coefficients`. The ``top`` that get furthest from zero are named, and the others'
        means are grey.
    """
    require_kind(result, Sensitivity, "blm.sensitivity")
    first, order = result.posteriors[0], np.argsort(result.scales)
    first.stats.schema.batch.require_single("a picture of sensitivity")
    table = estimates(result.coef, level)[:, order]
    interest = clarity(*table).max(axis=0)
    shown, rest = choose_terms(result.names, terms, top, interest, first.intercept)

    ax = axes(ax)
    ax.set_xscale("log")
    handles, names = _curves(ax, result.scales[order], table, result.names, shown, rest)
    handles += [ax.axvline(1, linestyle="--", **GUIDE)]
    ax.set_xlabel("Multiple of the prior's standard deviations")
    ax.set_ylabel(f"Coefficient, with {100 * level:g}% interval", **LITERAL)
    add_legend(ax, handles, [*names, "The prior as fitted"])
    return ax


def rolling(
    result: Rolling,
    *,
    level: float = 0.95,
    terms: Any = None,
    top: int = 5,
    rows: Any = None,
    response: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each slope's mean and interval along the rows, or along their dates.

    The first fits have few rows, and their intervals may run past the vertical limits.

    Parameters
    ----------
    result : Rolling
        From `blm.rolling`.
    level, terms, top, ax
        As in `coefficients`. ``top`` keeps those furthest from zero on average.
    rows : slice, mask or positions, optional
        The rows to draw. After ``groups=``, those of one group.
    response : int, optional
        The position of the response to draw, if there are several.
    """
    require_kind(result, Rolling, "blm.rolling")
    rows, table = _one_series(result, rows), estimates(result.coef, level)
    if table.ndim == 4:
        if response is None and table.shape[2] > 1:
            raise ValueError(f"there are {table.shape[2]} responses; pick one, as in response=0")
        table = table[:, :, position_in(response or 0, table.shape[2], "responses")]
    table, time = table[:, rows], _time(result)[rows]
    interest = np.minimum(clarity(*table), 1e3).sum(axis=0)
    shown, rest = choose_terms(result.names, terms, top, interest, result.intercept)

    ax = axes(ax)
    handles, names = _curves(ax, time, table, result.names, shown, rest[:0])
    _ignore_outsized(ax, table[1][:, shown], table[2][:, shown])
    if isinstance(locator := ax.xaxis.get_major_locator(), AutoDateLocator):
        # Full dates would overlap.
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        ax.set_xlabel("Row")
    ax.set_ylabel(f"Coefficient, with {100 * level:g}% interval", **LITERAL)
    if len(rest):
        title = f"The {len(shown):,} furthest from zero, of {len(shown) + len(rest):,}"
        ax.set_title(title, fontsize="medium")
    add_legend(ax, handles, names)
    return ax


def _curves(
    ax: Axes, x: Any, table: Array, names: Sequence[str], shown: Indices, rest: Indices
) -> tuple[list[Artist], list[str]]:
    """Draw the centres in ``table[0]`` and any bounds after them; return the legend's entries."""
    handles: list[Artist] = []
    for j in shown:
        (line,) = ax.plot(x, table[0, :, j], marker="o" if len(x) == 1 else "")
        if len(table) > 1:
            lower, upper = table[1:, :, j]
            ax.fill_between(x, lower, upper, color=line.get_color(), alpha=0.15, linewidth=0)
        handles.append(line)
    labels = [names[j] for j in shown]
    if len(rest):
        moving = table[0][:, rest[table[0][:, rest].any(axis=0)]].T
        points = np.stack(np.broadcast_arrays(x, moving), axis=-1)
        others = LineCollection(list(points), colors="0.75", linewidths=0.7, zorder=0.5)
        handles.append(ax.add_collection(others))
        labels.append(f"{len(rest):,} more")
        ax.autoscale_view()
    ax.axhline(0, **GUIDE)
    ax.margins(x=0.01)
    return handles, labels


def _one_series(result: Rolling, rows: Any) -> Indices:
    """Return the positions of ``rows``, if they are all of one group."""
    series = result.series
    positions = np.arange(len(series))[slice(None) if rows is None else rows]
    if (count := len(np.unique(series[positions]))) > 1:
        raise ValueError(
            f"the rows are of {count:,} groups; pick one's, as in rows=(groups == label)"
        )
    return positions


def _time(result: Rolling) -> Any:
    """Return the rows' dates or numeric labels if they had any, and else their positions."""
    index = result.index
    if hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    is_plottable = index is not None and index.dtype.kind in "Miuf"
    return index.to_numpy() if is_plottable else np.arange(len(result.ok))


def _ignore_outsized(ax: Axes, lower: Array, upper: Array) -> None:
    widths = (upper - lower).max(axis=1)
    if not np.isfinite(widths).any():
        return
    is_usual = widths <= _OUTSIZED * np.nanmedian(widths)
    bottom, top = lower[is_usual].min(initial=0), upper[is_usual].max(initial=0)
    if top > bottom:
        ax.set_ylim(bottom - (top - bottom) / 20, top + (top - bottom) / 20)
