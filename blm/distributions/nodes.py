"""The nodes of a mixture: the weighted values of the hyperparameters that it averages over."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import vecdot
from blm._common.typing import Array, Indices, Values
from blm._core import noise_mean
from blm.distributions.inverse_gamma import draw_inverse_gamma

#: Models whose nodes are read at a time.
MODELS_IN_BLOCK = 4096

#: Several values of each of some nodes, as arrays of one shape.
NodeValues = Sequence[NDArray[Any]]


class Nodes(Protocol):
    """The nodes of each of a stack of models.

    At a node, σ² is the node's ``noise`` times df / χ²(df). So with infinite df it is that value.
    """

    @property
    def df(self) -> Array:
        """Each model's degrees of freedom. They are infinite in every model or in none."""

    @property
    def noise(self) -> Array:
        """Each model's weighted mean of its nodes' noise."""

    @property
    def count(self) -> int:
        """The most nodes that a model has."""

    def table(self, models: Indices) -> NodeValues:
        """Return the weights, the noise, and any other values of the nodes, each (models, K)."""


class GivenNodes:
    """Nodes from arrays (models, K), with ``df`` (models,). Each model's weights sum to 1.

    The third value in their table is each node's position, from 0 to K - 1.
    """

    def __init__(self, weights: Array, noise: Array, df: Array) -> None:
        self.df, self.count, self._columns = df, weights.shape[1], (weights, noise)
        self.noise = average(weights, noise)

    def table(self, models: Indices) -> NodeValues:
        weights, noise = (column.take(models, axis=0) for column in self._columns)
        return weights, noise, np.broadcast_to(np.arange(self.count), weights.shape)


def average(weights: Array, values: Array) -> Array:
    """Return each row's weighted mean. That of a constant row, even of infinity, is exact."""
    constant = (values == values[:, :1]).all(axis=1)
    return np.where(constant, values[:, 0], vecdot(weights, values))


def mean_of_scaled(squares: Values, df: Values) -> Values:
    """Return the mean of ``squares`` * df / χ²(df), for df up to and including infinity."""
    return noise_mean(squares, np.minimum(df, 1e300))


def pick(weights: Array, u: Array) -> Indices:
    """Turn uniform draws, (count, n), into positions that have the chances ``weights``, (n, K)."""
    rows, width = np.arange(len(weights)), weights.shape[1]
    if (weights == weights[:, :1]).all():
        return (u * width).astype(np.intp)
    # Each row's cumulative weights climb from its own row number, so one search serves all.
    ladder = np.minimum(np.nan_to_num(weights).cumsum(axis=1), 1) + rows[:, None]
    return np.clip(np.searchsorted(ladder.ravel(), u + rows, "right") - rows * width, 0, width - 1)


def draw_nodes(
    nodes: Nodes, models: Indices, count: int, rng: np.random.Generator
) -> tuple[NodeValues, Array]:
    """Draw nodes by their weights, and for each a factor df / χ²(df) that turns its noise into σ².

    Return the values that follow the weights in the table, and the factors, each (count, models).
    """
    drawn, df = nodes_at(nodes, models, rng.random((count, len(models)))), nodes.df[models]
    if np.isinf(df).any():
        return drawn, np.ones((count, len(models)))
    return drawn, draw_inverse_gamma(np.ones(len(df)), df, count, rng)


def nodes_at(nodes: Nodes, models: Indices, u: Array) -> NodeValues:
    """Return the values of the nodes that uniform draws, (count, models), pick."""
    blocks = []
    for start in range(0, max(len(models), 1), MODELS_IN_BLOCK):
        block = slice(start, start + MODELS_IN_BLOCK)
        weights, *values = nodes.table(models[block])
        found = np.arange(len(weights)), pick(weights, u[:, block])
        blocks.append([column[found] for column in values])
    return [np.hstack(column) for column in zip(*blocks, strict=True)]
