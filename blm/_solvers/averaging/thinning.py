"""A few weighted entries in place of many."""

import numpy as np

from blm._common.typing import Array, Indices


def thin(weights: Array, count: int) -> tuple[Indices, Array]:
    """Return about ``count`` indices and weights that stand for all of ``weights``, without bias.

    Heavy entries are kept as they are, and the rest are sampled systematically.
    """
    if np.count_nonzero(weights) <= count:
        kept = np.flatnonzero(weights)
        return kept, weights[kept] / weights.sum()
    rising = np.sort(weights)
    thresholds = rising.cumsum()[-count:] / np.arange(1, count + 1)
    threshold = thresholds[thresholds >= rising[-count:]][-1]
    reached = np.floor(np.minimum(weights / threshold, 1).cumsum() + 0.5)
    kept = np.flatnonzero(np.diff(reached, prepend=0))
    thinned = np.maximum(weights[kept], threshold)
    return kept, thinned / thinned.sum()
