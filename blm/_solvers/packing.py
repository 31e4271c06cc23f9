"""The components of many mixtures, in little room.

A component changes smoothly from node to node, and in much the same way for every function. So a
table of functions by nodes is very nearly of low rank.
"""

from typing import NamedTuple

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array, Indices
from blm.distributions.mixture import Components

#: The error allowed in a component's mean and scale, as a share of its scale.
_TOLERANCE = 1e-10
#: The basis comes from about this many rows. A table of no more is kept as it is.
_SAMPLE = 64


class _Table(NamedTuple):
    """The rows ``amounts @ basis``, but for those at the rising positions ``exact``."""

    amounts: Array
    basis: Array
    exact: Indices
    exact_rows: Array

    def take(self, which: Indices) -> Array:
        rows, kept = dot(self.amounts[which], self.basis), np.isin(which, self.exact)
        rows[kept] = self.exact_rows[np.searchsorted(self.exact, which[kept])]
        return rows


class Packed(NamedTuple):
    """`Components`, with the squares of their scales. Each distinct row of weights is kept once."""

    weights: Array
    weight_rows: Indices
    means: _Table
    squares: _Table
    df: Array

    def take(self, which: Indices) -> Components:
        """Return some of the mixtures."""
        weights = self.weights[self.weight_rows[which]] if len(self.weights) > 1 else self.weights
        scales = np.sqrt(self.squares.take(which))
        return Components(weights, self.means.take(which), scales, self.df[which])


def pack(parts: Components) -> Packed:
    """Return the components, each to within `_TOLERANCE`."""
    weights, weight_rows = parts.weights, np.zeros(1, np.intp)
    if len(weights) > 1:
        is_new = np.r_[True, (weights[1:] != weights[:-1]).any(axis=1)]
        weights, weight_rows = weights[is_new], is_new.cumsum() - 1
    with np.errstate(all="ignore"):  # a row that is out of range fails the check, and is kept
        squares = parts.scales**2
        tables = _reduce(parts.means, parts.scales), _reduce(squares, squares)
    return Packed(weights, weight_rows, *tables, parts.df)


def _reduce(values: Array, sizes: Array) -> _Table:
    """Fit the rows by a few directions, and keep whole any that miss by too much of ``sizes``."""
    n, width = values.shape
    whole = _Table(np.empty((n, 0)), np.empty((0, width)), np.arange(n), values)
    if n <= _SAMPLE:
        return whole
    chosen = slice(None, None, n // _SAMPLE)
    units = np.median(np.nan_to_num(sizes[chosen]), axis=0)
    units[units == 0] = 1
    scaled = values / units
    sample = scaled[chosen] / np.abs(scaled[chosen]).max(axis=1, keepdims=True)
    _, strengths, directions = call_blas(np.linalg.svd, np.nan_to_num(sample), full_matrices=False)
    directions = directions[strengths > _TOLERANCE / 1000]
    amounts, basis = dot(scaled, directions.T), directions * units
    close = np.abs(dot(amounts, basis) - values) <= _TOLERANCE * sizes
    exact = np.flatnonzero(~close.all(axis=1))
    amounts[exact] = 0
    if amounts.size + basis.size + len(exact) * width >= values.size:
        return whole
    return _Table(amounts, basis, exact, values[exact])
