"""What the pictures share: their axes, their choice of terms, and labels that stay text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from blm._common.arguments import whole_number
from blm._common.typing import Array, Indices
from blm.distributions import Distribution
from blm.summary import printable

#: Text properties under which ``$`` and backslashes are ordinary characters.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
#: The style of a reference line, such as zero.
GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 0.8, "zorder": 1}
#: A longer name would squeeze the axes, so its middle is left out.
_LONGEST_NAME = 32
#: The inches that a row of a chart takes, and those around all the rows.
_ROW_HEIGHT, _MARGIN = 0.24, 1.1


def axes(ax: Axes | None, rows: float | None = None) -> Axes:
    """Return ``ax``, or those of a new figure, which is tall enough for any ``rows`` of labels."""
    if ax is None:
        import matplotlib.pyplot as plt  # which a caller with its own axes never needs

        height = 4 if rows is None else _MARGIN + _ROW_HEIGHT * max(rows, 4)
        return plt.subplots(figsize=(7, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes; got {type(ax).__name__}")
    return ax


def require_kind(value: Any, kind: type | tuple[type, ...], source: str) -> None:
    """Raise unless ``value`` is what a picture draws."""
    if not isinstance(value, kind):
        raise TypeError(f"expected the result of {source}; got {type(value).__name__}")


def label(name: Any) -> str:
    """Return a name as one line of modest length."""
    text, end = printable(name), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:end]}…{text[1 - end :]}"


def add_legend(ax: Axes, handles: Sequence[Artist], names: Sequence[Any]) -> None:
    """Put a legend beside the axes if the figure will make room, and else where it hides least."""
    place: dict[str, Any] = {"loc": "best"}
    if ax.figure.figure.get_layout_engine() is not None:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    # Names are set afterwards, since a legend may skip those that start with an underscore.
    legend = ax.legend(handles, ["-"] * len(names), fontsize="small", **place)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=label(name), **LITERAL)


def choose_terms(
    names: Sequence[str], terms: Any, top: int, interest: Array, intercept: bool
) -> tuple[Indices, Indices]:
    """Return the positions of the terms to name, and of the slopes that ``top`` leaves out.

    Unless ``terms`` asks for it, the intercept is drawn only if it is alone: it would set the
    scale. Slopes keep their order if they all fit, and are otherwise ranked by ``interest``.
    """
    top, none = whole_number(top, "top", 1), np.empty(0, np.intp)
    if terms is not None:
        terms = [terms] if isinstance(terms, str) else list(terms)
        place = {name: j for j, name in enumerate(names)}
        if unknown := [term for term in terms if term not in place]:
            raise ValueError(f"terms names {unknown[0]!r}, which is not among {list(names[:20])}")
        chosen = np.array([place[term] for term in terms], np.intp)
    else:
        chosen = np.arange(intercept and len(names) > 1, len(names))
    if not len(chosen):
        raise ValueError("there must be at least one term to draw; got none")
    if terms is not None or len(chosen) <= top:
        return chosen, none
    ranked = chosen[np.argsort(-interest[chosen], kind="stable")]
    return ranked[:top], ranked[top:]


def estimates(distribution: Distribution, level: float) -> Array:
    """Return the centre, lower and upper bounds. Where there is no mean, the median stands in."""
    (lower, upper), centre = distribution.interval(level), distribution.mean
    if (~np.isfinite(centre) & np.isfinite(lower)).any():
        centre = np.where(np.isfinite(centre), centre, distribution.quantile(0.5))
    return np.array([centre, lower, upper])


def mark_unknown(ax: Axes, x: Any, y: Any, lower: Array) -> None:
    """Put a question mark by each point whose ``lower`` bound is NaN, lest it pass for exact."""
    for i in np.flatnonzero(np.isnan(lower) & np.isfinite(x + y)):
        ax.annotate("?", (x[i], y[i]), (5, 0), textcoords="offset points", va="center")


def clarity(centre: Array, lower: Array, upper: Array) -> Array:
    """Return how many widths of its interval each estimate is from zero, which has no units."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.abs(centre) / (upper - lower), posinf=1e100)
