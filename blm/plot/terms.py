"""Charts with a row for each term or level."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from blm._common.arguments import whole_number
from blm._common.typing import Array, Indices
from blm.averaging import ModelAverage
from blm.base_posterior import BasePosterior
from blm.lasso.results import MapEstimate
from blm.multilevel import MultilevelPosterior
from blm.plot.canvas import (
    GUIDE,
    LITERAL,
    add_legend,
    axes,
    choose_terms,
    clarity,
    estimates,
    label,
    mark_unknown,
    require_kind,
)

#: Matplotlib's default cycle has this many colours.
_MOST_MODELS = 10
#: The most rows in a chart that has one for each model and term.
_MOST_ROWS = 60


def coefficients(
    post: Any, *, level: float = 0.95, terms: Any = None, top: int = 25, ax: Axes | None = None
) -> Axes:
    """Draw each coefficient's posterior mean and central interval.

    Parameters
    ----------
    post : Posterior, MapEstimate, or mapping from label to either
        Up to ten models, from a mapping or a batch, stand side by side with terms matched by name.
        More get a row for each model and term: up to 60, or ``top`` if that is more.
    level : float
        The probability in each interval.
    terms : str or sequence of str, optional
        The terms to draw, in order. By default the slopes, without the intercept.
    top : int
        Without ``terms``, the most to draw: those furthest from zero for their uncertainty.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.
    """
    models = _models(post, level)
    names = list(dict.fromkeys(name for _, own, _ in models for name in own))
    names.sort(key=lambda name: name != "Intercept")
    place = {name: j for j, name in enumerate(names)}
    table = np.full((3, len(models), len(names)), np.nan)
    for i, (_, own, values) in enumerate(models):
        table[:, i, [place[name] for name in own]] = values
    interest = clarity(*table).max(axis=0)
    if not interest.any():  # point estimates have only their sizes
        interest = np.fmax.reduce(np.abs(table[0]))
    shown, rest = choose_terms(names, terms, top, interest, "Intercept" in place)

    keys, named = [key for key, _, _ in models], len(shown)
    if len(models) > _MOST_MODELS:  # colours could not tell them apart, so labels do
        names = [f"{names[j]}, {key}" for j in shown for key in keys]
        table = table[..., shown].swapaxes(1, 2).reshape(3, 1, -1)
        ranked = np.argsort(-clarity(*table)[0], kind="stable")
        shown = np.sort(ranked[: max(top, _MOST_ROWS)])
        rest = np.arange(len(shown), (named + len(rest)) * len(keys))
        keys = [None]

    ax = axes(ax, len(shown) * max(1, 0.6 * len(keys)))
    ax.axvline(0, **GUIDE)
    if len(keys) < len(models):
        for row in np.flatnonzero(np.diff(shown // len(models))):
            ax.axhline(row + 0.5, linestyle=":", **GUIDE)
    handles = []
    for i, (centre, lower, upper) in enumerate(table[..., shown].swapaxes(0, 1)):
        rows = np.arange(len(shown)) + (i - (len(keys) - 1) / 2) * 0.6 / len(keys)
        handles += ax.plot(centre, rows, "o", markersize=4)
        ax.hlines(rows, lower, upper, colors=handles[-1].get_color())
        if np.isfinite(table[1]).any():
            mark_unknown(ax, centre, rows, lower)
    _label_rows(ax, names, shown, rest, "furthest from zero")
    has_intervals = np.isfinite(table[1]).any()
    ax.set_xlabel(
        "Coefficient" + f", with {100 * level:g}% interval" * int(has_intervals), **LITERAL
    )
    if keys[0] is not None:
        add_legend(ax, handles, keys)
    return ax


def inclusion(
    average: ModelAverage, *, terms: Any = None, top: int = 25, ax: Axes | None = None
) -> Axes:
    """Draw the posterior probability that each column is in the model, largest first.

    Parameters
    ----------
    average : ModelAverage
        The result of `blm.average_models`. After MCMC, whiskers span two standard errors each way.
    terms, top, ax
        As in `coefficients`. ``top`` keeps the most probable.
    """
    require_kind(average, ModelAverage, "blm.average_models")
    names, probability = average.names[int(average.intercept) :], average.inclusion
    shown, rest = choose_terms(names, terms, top, probability, intercept=False)
    if terms is None:
        shown = shown[np.argsort(-probability[shown], kind="stable")]
    error = 2 * average.inclusion_error[shown] if average.method == "mcmc" else None

    ax = axes(ax, len(shown))
    ax.barh(np.arange(len(shown)), probability[shown], height=0.7, xerr=error, zorder=2)
    ax.axvline(0.5, linestyle="--", **GUIDE)
    _label_rows(ax, names, shown, rest, "most probable")
    ax.set(xlim=(0, 1), xlabel="Posterior inclusion probability")
    return ax


def varying(
    post: MultilevelPosterior,
    factor: str,
    *,
    term: str | None = None,
    level: float = 0.95,
    top: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Draw each level's deviation from the population, with its central interval, largest first.

    Parameters
    ----------
    post : MultilevelPosterior
    factor : str
        What the effects vary by, as `MultilevelPosterior.varying` takes it.
    term : str, optional
        The term whose effects to draw. By default the factor's first, such as its intercept.
    top : int
        The most levels to draw: those furthest from zero for their uncertainty.
    level, ax
        As in `coefficients`.
    """
    require_kind(post, MultilevelPosterior, "blm.fit on a formula with (terms | factor)")
    effects = post.varying(factor)
    labels, terms = (axis.labels for axis in effects.axes)
    if (term := terms[0] if term is None else term) not in terms:
        raise ValueError(f"term names {term!r}, which is not among {list(terms[:20])}")
    table = estimates(effects, level)[..., terms.index(term)]
    ranked = np.argsort(-clarity(*table), kind="stable")
    shown, rest = np.split(ranked, [whole_number(top, "top", 1)])
    shown = shown[np.argsort(-table[0, shown], kind="stable")]
    names = [":".join(map(str, x)) if isinstance(x, tuple) else x for x in labels]

    ax, rows = axes(ax, len(shown)), np.arange(len(shown))
    ax.axvline(0, **GUIDE)
    (points,) = ax.plot(table[0, shown], rows, "o", markersize=4)
    ax.hlines(rows, table[1, shown], table[2, shown], colors=points.get_color())
    _label_rows(ax, names, shown, rest, "furthest from zero")
    ax.set_xlabel(f"Deviation in {label(term)}, with {100 * level:g}% interval", **LITERAL)
    ax.set_ylabel(label(factor), **LITERAL)
    return ax


def _models(post: Any, level: float) -> list[tuple[Any, Sequence[str], Array]]:
    """Return each model's label, its names, and its centres and bounds, of shape (3, q)."""
    is_batch = isinstance(post, BasePosterior) and np.ndim(post.ok) > 0
    if not (is_batch or isinstance(post, Mapping)):
        return [(None, *_one_model(post, level))]
    if not len(post):
        raise ValueError("there must be at least one model to draw; got none")
    if not is_batch:
        return [(str(key), *_one_model(model, level)) for key, model in post.items()]
    table, keys = estimates(post.coef, level), post.stats.schema.batch.keys
    return [(str(key), post.names, table[:, i]) for i, key in enumerate(keys)]


def _one_model(model: Any, level: float) -> tuple[Sequence[str], Array]:
    require_kind(model, (BasePosterior, MapEstimate), "blm.fit or another verb that fits one model")
    if isinstance(model, MapEstimate):
        return model.names, np.vstack([model.coef, np.full((2, len(model.coef)), np.nan)])
    model.stats.schema.batch.require_single("each entry of the mapping")
    return model.names, estimates(model.coef, level)


def _label_rows(ax: Axes, names: Sequence[str], shown: Indices, rest: Indices, rule: str) -> None:
    ax.set_yticks(np.arange(len(shown)), [label(names[j]) for j in shown], **LITERAL)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    if len(rest):
        title = f"The {len(shown):,} {rule}, of {len(shown) + len(rest):,}"
        ax.set_title(title, fontsize="medium")
