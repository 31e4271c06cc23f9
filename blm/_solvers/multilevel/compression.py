"""A few of the nodes, weighted so that they give smooth functions the same means as all do.

Results are analytic in θ over distances of about 1. So a term of their Taylor series is about as
large as the product of its variables' standard deviations, and with many levels few terms count.
"""

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array
from blm._solvers.multilevel.integration import Nodes

#: Products of θ's deviations keep their means if they are typically larger than this.
_NEGLIGIBLE = 1e-4


def compressed(nodes: Nodes) -> Nodes:
    """Return at most half of the nodes, or all if so few could not stand for them."""
    theta, weights = nodes
    deviations = theta - dot(weights, theta)
    sds = np.sqrt(dot(weights, deviations**2))
    if not (terms := _terms(sds, len(weights) // 2)):
        return nodes
    products = np.column_stack([(deviations / sds)[:, term].prod(axis=1) for term in terms])
    weights = _recombined(weights, products)
    return Nodes(theta[weights > 0], weights[weights > 0] / weights.sum())


def _terms(sds: Array, most: int) -> list[list[int]]:
    """Return the variables of each product that counts, or nothing if there are over ``most``."""
    terms: list[list[int]] = [[]]
    for term in terms:
        longer = ([*term, i] for i in range(term[-1] if term else 0, len(sds)))
        terms.extend(new for new in longer if len(new) <= 2 or sds[new].prod() > _NEGLIGIBLE)
        if len(terms) > most:
            return []
    return terms


def _recombined(weights: Array, features: Array) -> Array:
    """Return weights with the same sums of k features, of which at most k are not zero.

    As in Carathéodory's theorem, they move in a direction that changes no sum until one is zero.
    """
    basis = call_blas(np.linalg.qr, features, "complete")[0]
    free, weights = basis[:, features.shape[1] :].T, weights.copy()
    while len(free):
        direction, free = free[0], free[1:]
        # Of the two ways, the shorter step keeps the weights nearest to what they were.
        dropped = (np.abs(direction) / np.where(weights > 0, weights, np.inf)).argmax()
        weights = np.maximum(weights - direction * (weights[dropped] / direction[dropped]), 0)
        free = free - np.outer(free[:, dropped] / direction[dropped], direction)
        weights[dropped] = free[:, dropped] = 0
    return weights
