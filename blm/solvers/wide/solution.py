"""The posterior of wide data under a diagonal prior, with no p × p matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._core import PriorRows
from blm._linalg import blas_for, matmul
from blm._threads import blas_lock, default_workers
from blm._typing import Array, Matrix
from blm.errors import ImproperPosteriorError
from blm.inputs.sparse import dense, is_sparse
from blm.solvers.base import ConjugateSolution
from blm.solvers.query import Query
from blm.solvers.wide.design import BLOCK
from blm.solvers.wide.split import Split
from blm.solvers.wide.undetermined import Undetermined
from blm.stats import WideStats

#: A variance that is a smaller share than this of its prior's is not found by subtraction.
_LEAST_SHARE = 0.05


def solve_wide(prior: PriorRows, stats: WideStats, workers: int | None) -> ConjugateSolution:
    """Return the posteriors. For one model that has none, raise an error that says why."""
    try:
        with default_workers(workers), blas_for(len(stats._rows.Y) ** 2):
            return WideSolution(Split(prior, stats))
    except ImproperPosteriorError:
        if stats._batch is None:
            raise
        return Undetermined(prior, stats)  # the responses share the columns that are at fault


class _Functions(NamedTuple):
    """Functions ``ones * level + (slopes - outer(ones, centre)) @ β``.

    The level is the head's intercept. Dense rows are centred already, and have a centre of zero.
    """

    ones: Array
    slopes: Matrix
    centre: Array

    def explicit(self, which: NDArray[np.intp]) -> Array:
        """Return the multipliers of β in some of the functions."""
        return dense(self.slopes[which]) - np.outer(self.ones[which], self.centre)


class WideSolution(ConjugateSolution):
    """The head's posterior, and the tail's given the head, which is a ridge regression.

    Below, l holds a function's multipliers of the tail's u, B is that of `Tail`, and the
    gains are c = (BBᵀ + I)⁻¹B l. Given the head, the function's variance is ‖l‖² - c · B l,
    and also ‖l - Bᵀc‖² + ‖c‖², which cannot cancel.
    """

    def __init__(self, split: Split) -> None:
        self.split, self.head = split, split.solve_head()
        self.variance, self.df = self.head.variance, self.head.df
        self._first = int(split.prior.intercept)
        with blas_lock:
            self.coef = self._complete(self.head.coef, split.responses.T, 0.0)
        self.coef[~self.ok] = np.nan
        self.coef.flags.writeable = False

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.head.ok

    @property
    def core(self) -> ConjugateSolution:
        return self.head

    def is_exact(self) -> NDArray[np.bool_]:
        return self.head.is_exact()

    def log_evidence(self) -> Array:
        return self.head.log_evidence() - self.split.tail.log_determinant()

    def _complete(self, head: Array, targets: Array, start: Array | float) -> Array:
        """Return coefficients whose u is ``start`` plus a fit to what the head leaves over."""
        split, first = self.split, self._first
        left = targets - matmul(head[:, int(split.centred) :], split.design.T)
        coef = np.empty((len(head), first + len(split.scales)))
        slopes = coef[:, first:]
        np.multiply(split.tail.ridge(left) + start, split.scales, out=slopes)
        slopes += split.tail_mean
        slopes[:, split.head] = head[:, first:]
        if first:
            coef[:, 0] = head[:, 0] - _dots(slopes, split.offset) - _dots(slopes, split.origin)
        return coef

    def perturb(self, noise: Array) -> Array:
        split, first = self.split, self._first
        count, k, q = noise.shape
        head = np.ascontiguousarray(noise[..., np.r_[:first, first + split.head]])
        head = self.head.perturb(head).reshape(count * k, head.shape[-1])
        draws, step = noise.reshape(count * k, q), max(1, 8 * BLOCK // q)
        with blas_lock:
            for start in range(0, count * k, step):
                block = slice(start, start + step)
                prior = draws[block, first:].copy()
                responses = split.responses.T[(start + np.arange(len(prior))) % k]
                targets = responses - split.tail.excess(prior)
                draws[block] = self._complete(head[block], targets, prior)
        return draws.reshape(noise.shape)

    def moments(self, query: Query) -> tuple[Array, Array]:
        query.reject_infinite()
        mean, variance = np.empty((len(self.coef), query.m)), np.empty(query.m)
        slopes = self.coef[:, self._first :].T
        level = self.head.coef[:, 0] if self._first else np.zeros(len(mean))
        with blas_lock, np.errstate(over="ignore", invalid="ignore"):
            for block, functions in self._blocks(query):
                at_zero = level - _dots(slopes.T, functions.centre)
                mean[:, block] = matmul(functions.slopes, slopes).T
                mean[:, block] += np.outer(at_zero, functions.ones)
                gains, tail, _ = self._tail(functions)
                if np.isinf(tail).any():
                    raise ValueError("a variance overflows float64; rescale X")
                variance[block] = tail + self.head.moments(self._head_query(functions, gains))[1][0]
        return mean, np.broadcast_to(variance, mean.shape)

    def unit_covariance(self, query: Query) -> Array:
        rows, scales = self.split.tail.rows, self.split.scales
        with blas_lock:
            functions = self._functions(query, slice(None))
            gains, _, cancelling = self._tail(functions)
            left = functions.explicit(np.arange(query.m)) * scales - rows.combine(gains)
            cov = functions.slopes @ (left * scales).T
            cov -= np.outer(functions.ones, left @ (functions.centre * scales))
            cov[cancelling] = left[cancelling] @ left.T + gains[cancelling] @ gains.T
            cov[:, cancelling] = cov[cancelling].T
            del left
            cov = (cov + cov.T) / 2
            return cov + self.head.unit_covariance(self._head_query(functions, gains))

    def _tail(self, functions: _Functions) -> tuple[Array, Array, NDArray[np.intp]]:
        """Return the gains, the variances given the head, and which of those would cancel."""
        tail, scales, ones = self.split.tail, self.split.scales, functions.ones
        scaled, centre = functions.slopes * scales, functions.centre * scales
        sparse = is_sparse(scaled)
        fitted = tail.rows.project(scaled)
        prior = variance = scaled.power(2).sum(axis=1) if sparse else np.vecdot(scaled, scaled)
        if sparse and ones.any():
            fitted -= np.outer(ones, tail.rows.project(centre[None]))
            prior = prior + ones**2 * (centre @ centre)
            variance = prior - 2 * ones * (scaled @ centre)
        gains = tail.solve(fitted)
        variance = np.where(np.isinf(prior), np.inf, variance - np.vecdot(gains, fitted))

        cancelling, step = np.flatnonzero(variance < _LEAST_SHARE * prior), BLOCK // len(scales) + 1
        for start in range(0, len(cancelling), step):
            which = cancelling[start : start + step]
            left = functions.explicit(which) * scales
            gains[which] = 0
            for _ in range(2):  # the second pass takes up the rounding of the first
                change = tail.solve(tail.rows.project(left) - gains[which])
                gains[which] += change
                left -= tail.rows.combine(change)
            variance[which] = np.vecdot(left, left) + (gains[which] ** 2).sum(axis=1)
        return gains, variance, cancelling

    def _head_query(self, functions: _Functions, gains: Array) -> Query:
        """Return how the functions depend on the head, directly and through the tail."""
        split, ones = self.split, functions.ones
        rows = dense(functions.slopes[:, split.head]) - np.outer(ones, functions.centre[split.head])
        if self._first:
            rows = np.c_[ones, rows]
        rows[:, int(split.centred) :] -= matmul(gains, split.design)
        return Query((rows,), rows.shape[1], split.centred)

    def _blocks(self, query: Query) -> Iterator[tuple[slice, _Functions]]:
        sparse = query.arrays is None or query.sparse is not None
        step = max(16, BLOCK // (1 + len(self.split.design) if sparse else query.q))
        for start in range(0, query.m, step):
            block = slice(start, start + step)
            yield block, self._functions(query, block)

    def _functions(self, query: Query, block: slice) -> _Functions:
        split = self.split
        ones, matrix = query.functions(np.arange(*block.indices(query.m)), sparse=True)
        if is_sparse(matrix):
            return _Functions(ones, matrix, split.origin + split.offset)
        if split.centred:
            matrix -= np.outer(ones, split.origin)
            matrix -= np.outer(ones, split.offset)
        return _Functions(ones, matrix, np.zeros_like(split.origin))


def _dots(rows: Array, vector: Array) -> Array:
    """Return ``rows @ vector`` without BLAS, whose threads would go on to spin."""
    return np.einsum("ij,j->i", rows, vector)
