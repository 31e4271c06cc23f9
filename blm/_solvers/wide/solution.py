"""The posterior of wide data under a diagonal prior, with no p × p matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot, vecdot
from blm._backend.linalg import blas_for, matmul
from blm._backend.threads import default_workers
from blm._common.typing import Array, Indices, Matrix
from blm._core import PriorRows
from blm._data.names import Names
from blm._data.query import Query
from blm._data.sparse import dense, is_sparse
from blm._solvers.hat import spectrum
from blm._solvers.solution import ConjugateSolution
from blm._solvers.wide.split import Split
from blm._solvers.wide.undetermined import Undetermined
from blm._stats.centring import centre
from blm._stats.forms import Form, WideForm
from blm._stats.row_products import BLOCK
from blm.errors import ImproperPosteriorError

#: A variance is not found by subtraction if it is under this share of its prior's, and also under
#: this share times the tail's condition number.
_LEAST_SHARE, _SHARE_PER_CONDITION = 0.05, 1e-5
#: Under this condition number, two passes of refinement leave only the rounding of the rows.
_TWO_PASS_CONDITION = 1e14


def solve_wide(
    prior: PriorRows, form: WideForm, names: Names | None, workers: int | None
) -> ConjugateSolution:
    """Return the posteriors."""
    try:
        with default_workers(workers), blas_for(len(form.rows.Y) ** 2):
            return WideSolution(Split(prior, form, names))
    except ImproperPosteriorError as error:  # the responses share the columns that are at fault
        return Undetermined(prior, form, error.with_traceback(None))


class _Functions(NamedTuple):
    """Functions ``ones * level + (slopes - outer(ones, centre)) @ β``.

    The level is the head's intercept. Dense rows are centred already, and have a centre of zero.
    """

    ones: Array
    slopes: Matrix
    centre: Array

    def explicit(self, which: Indices) -> Array:
        """Return the multipliers of β in some of the functions."""
        return dense(self.slopes[which]) - np.outer(self.ones[which], self.centre)


class WideSolution(ConjugateSolution):
    """The head's posterior, and the tail's given the head, which is a ridge regression.

    Below, l holds a function's multipliers of the tail's u, B is that of `Tail`, and the
    gains are c = (BBᵀ + I)⁻¹B l. Given the head, the function's variance is ‖l‖² - c · B l,
    and also ‖l - Bᵀc‖² + ‖c‖², which cannot cancel.
    """

    holds_rows = True

    def __init__(self, split: Split) -> None:
        self.split, self.head = split, split.solve_head()
        self.variance, self.df = self.head.variance, self.head.df
        self._first = int(split.prior.intercept)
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

    def hat(self, form: Form, intercept: bool) -> tuple[Array, Array]:
        """With the rows for R, each column of BₙRᵀ is a fit to one unit response."""
        prior, rows = self.split.prior, self.split.form.rows
        X, _, weights, _ = rows
        if not len(weights):
            return np.empty((1, 0, X.shape[1])), np.empty((1, 0))
        columns = centre(X, weights, intercept)
        units = centre(np.diag(1 / np.sqrt(weights)), weights, intercept).scaled()
        about_zero = PriorRows(
            prior.weights,
            0 * prior.targets,
            intercept=intercept,
            standardize=prior.standardize,
            noise_var=1,
        )
        probes = solve_wide(about_zero, WideForm(rows._replace(Y=units)), None, None)
        gains = probes.coef[:, int(intercept) :]
        factors, vectors = spectrum(
            dot((weights[:, None] * units).T, dot(columns.scaled(), gains.T))
        )
        return (dot(vectors, gains) * (factors > 0)[:, None])[None], factors[None]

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
        with np.errstate(over="ignore", invalid="ignore"):
            for block, functions in self._blocks(query):
                at_zero = level - _dots(slopes.T, functions.centre)
                mean[:, block] = matmul(functions.slopes, slopes).T
                mean[:, block] += np.outer(at_zero, functions.ones)
                variance[block] = self._variances(functions, many=query.m >= query.q)
        return mean, np.broadcast_to(variance, mean.shape)

    def _variances(self, functions: _Functions, *, many: bool) -> Array:
        split = self.split
        whitened, variance, cancelling = self._subtract(functions, many=many)
        absorbed = matmul(whitened, split.whitened[:, : split.design.shape[1]])
        step = BLOCK // len(split.scales) + 1
        for start in range(0, len(cancelling), step):
            which = cancelling[start : start + step]
            gains, left = self._refine(functions, which)
            variance[which] = vecdot(left, left) + vecdot(gains, gains)
            absorbed[which] = matmul(gains, split.design)
        if np.isinf(variance).any():
            raise ValueError("a variance overflows float64; rescale X")
        return variance + self.head.moments(self._head_query(functions, absorbed))[1][0]

    def unit_covariance(self, query: Query) -> Array:
        tail, scales = self.split.tail, self.split.scales
        functions = self._functions(query, slice(None))
        whitened, _, cancelling = self._subtract(functions, many=False)
        gains = tail.finish_solve(whitened)
        gains[cancelling] = self._refine(functions, cancelling)[0]
        left = functions.explicit(np.arange(query.m)) * scales - tail.rows.combine(gains)
        cov = dot(functions.slopes, (left * scales).T)
        cov -= np.outer(functions.ones, dot(left, functions.centre * scales))
        cov[cancelling] = dot(left[cancelling], left.T) + dot(gains[cancelling], gains.T)
        cov[:, cancelling] = cov[cancelling].T
        del left
        cov = (cov + cov.T) / 2
        absorbed = matmul(gains, self.split.design)
        return cov + self.head.unit_covariance(self._head_query(functions, absorbed))

    def _subtract(self, functions: _Functions, *, many: bool) -> tuple[Array, Array, Indices]:
        """Return each L⁻¹B l, the variances given the head, and which of those have cancelled."""
        tail, scales, ones = self.split.tail, self.split.scales, functions.ones
        scaled, sparse = functions.slopes * scales, is_sparse(functions.slopes)
        whitened = tail.whitened_products(scaled, many=many and not sparse)
        prior = variance = scaled.power(2).sum(axis=1) if sparse else vecdot(scaled, scaled)
        if sparse and ones.any():
            centre = functions.centre * scales
            whitened -= np.outer(ones, tail.whitened_products(centre[None]))
            prior = prior + ones**2 * dot(centre, centre)
            variance = prior - 2 * ones * dot(scaled, centre)
        explained = np.einsum("ij,ij->i", whitened, whitened)
        variance = np.where(np.isinf(prior), np.inf, variance - explained)
        least = min(_LEAST_SHARE, _SHARE_PER_CONDITION * tail.condition)
        return whitened, variance, np.flatnonzero(variance < least * prior)

    def _refine(self, functions: _Functions, which: Indices) -> tuple[Array, Array]:
        """Return c and l - Bᵀc for some of the functions, with no digits lost."""
        tail, left = self.split.tail, functions.explicit(which) * self.split.scales
        gains = np.zeros((len(which), len(self.split.design)))
        # Each pass takes up the rounding of the one before.
        for _ in range(2 if tail.condition < _TWO_PASS_CONDITION else 5):
            change = tail.solve(tail.rows.project(left) - gains)
            gains += change
            left -= tail.rows.combine(change)
        return gains, left

    def _head_query(self, functions: _Functions, absorbed: Array) -> Query:
        """Return how the functions depend on the head: directly, less what the tail absorbs."""
        split, ones = self.split, functions.ones
        rows = dense(functions.slopes[:, split.head]) - np.outer(ones, functions.centre[split.head])
        if self._first:
            rows = np.column_stack([ones, rows])
        rows[:, int(split.centred) :] -= absorbed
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
        for shift in (split.origin, split.offset) if split.centred else ():
            matrix -= shift if query.ones else np.outer(ones, shift)
        return _Functions(ones, matrix, np.zeros_like(split.origin))


def _dots(rows: Array, vector: Array) -> Array:
    """Return ``rows @ vector`` without BLAS, whose threads would go on to spin."""
    return np.einsum("ij,j->i", rows, vector)
