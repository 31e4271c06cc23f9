"""The picture of how much a posterior shrinks."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from blm.base_posterior import BasePosterior
from blm.checks.shrinkage import Shrinkage
from blm.plot.canvas import GUIDE, axes, require_kind
from blm.posterior import Posterior

#: With more directions than this, bars merge into one outline.
_MOST_BARS = 40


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
