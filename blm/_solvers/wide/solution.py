"""The posterior of wide data under a diagonal prior, with no p × p matrix."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot, vecdot
from blm._backend.linalg import blas_for, matmul
from blm._backend.threads import default_workers
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices
from blm._core import PriorRows
from blm._data.names import Names
from blm._data.query import Query
from blm._data.shifted import ShiftedRows
from blm._solvers.conjugate.solution import TriangularSolution, condition, deviations
from blm._solvers.hat import spectrum
from blm._solvers.solution import ConjugateSolution
from blm._solvers.wide.spectrum import GRAM_CONDITION
from blm._solvers.wide.split import Split
from blm._solvers.wide.undetermined import Undetermined
from blm._stats.centring import centre
from blm._stats.forms import Form, WideForm
from blm._stats.row_products import BLOCK
from blm.distributions import Distribution
from blm.errors import ImproperPosteriorError

#: A variance is not found by subtraction if it is under this share of its prior's, and also under
#: this share times the tail's condition number.
_LEAST_SHARE, _SHARE_PER_CONDITION = 0.05, 1e-5
#: Under this condition number, two passes of refinement leave only the rounding of the rows.
_TWO_PASS_CONDITION = 1e14
#: A prediction costs p²/2 on a triangle and np on the rows, so a triangle can pay up to this p/n.
_BARELY_WIDE = 2
#: Building it is repaid by a call with this many rows for each column,
_ROWS_PER_COLUMN = 10
#: or, up to this many columns, by this many calls with one row.
_FEW_COLUMNS, _SINGLE_ROWS = 1000, 100


def solve_wide(
    prior: PriorRows, form: WideForm, names: Names | None, workers: int | None
) -> ConjugateSolution:
    """Return the posteriors."""
    try:
        with default_workers(workers), blas_for(len(form.rows.Y) ** 2):
            return WideSolution(Split(prior, form, names))
    except ImproperPosteriorError as error:  # the responses share the columns that are at fault
        return Undetermined(prior, form, error.with_traceback(None))


class WideSolution(ConjugateSolution):
    """The head's posterior, and the tail's given the head, which is a ridge regression.

    The head is the intercept and the few columns whose prior is flat or diffuse. The tail is the
    other columns, scaled so that their slopes u have a standard Normal prior in units of σ.

    Below, B holds the tail's rows, LLᵀ = BBᵀ + I, and l holds a function's multipliers of u. Its
    gains are c = (BBᵀ + I)⁻¹B l. Given the head, its variance over σ² is ‖l‖² - c · B l, which is
    quick, and also ‖l - Bᵀc‖² + ‖c‖², which cannot cancel.
    """

    holds_rows = True

    def __init__(self, split: Split) -> None:
        self.split, self.head = split, split.solve_head()
        self.variance, self.df = self.head.variance, self.head.df
        self._first, self._single_rows = int(split.prior.intercept), 0
        self.coef = self._complete(self.head.coef, split.responses.T, 0.0)
        self.coef[~self.ok] = np.nan
        self.coef.flags.writeable = False

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.head.ok

    @property
    def triangular(self) -> ConjugateSolution:
        return self.head

    def is_exact(self) -> NDArray[np.bool_]:
        return self.head.is_exact()

    def log_evidence(self) -> Array:
        return self.head.log_evidence() - self.split.tail.log_determinant()

    def penalty_rows(self) -> Array:
        split, tail = self.split, self.split.scales > 0
        offsets = deviations(self.coef[:, self._first :], split.tail_mean)[:, tail]
        return np.vstack([self.head.penalty_rows(), (offsets / split.scales[tail]).T])

    def hat(self, form: Form, intercept: bool) -> tuple[Array, Array]:
        """The hat matrix is linear in y, so fits to each unit response in turn give all of it."""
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

    @lazy
    def _whole(self) -> TriangularSolution | None:
        """The same posterior as one triangle, if that predicts a row more quickly and as well."""
        prior, form = self.split.prior, self.split.form
        if prior.size > _BARELY_WIDE * len(form.rows.Y):
            return None
        # Rows that repeat leave rounding in a triangle, which a faint prior would take for data.
        if self.split.tail.condition > GRAM_CONDITION:
            return None
        whole = condition(prior, form.triangles, self.split.names)
        return whole if whole.is_proper() and self.is_proper() else None

    def predict_plain(self, x: Any, noise: bool) -> Distribution | None:
        if isinstance(x, np.ndarray) and x.size == len(self.split.scales) <= _FEW_COLUMNS:
            self._single_rows += 1
            if self._single_rows > _SINGLE_ROWS and self._whole:
                return self._whole.predict_plain(x, noise)
        return None

    def moments(self, query: Query) -> tuple[Array, Array]:
        if query.stored >= _ROWS_PER_COLUMN * query.q**2 and self._whole:
            return self._whole.moments(query)
        query.reject_infinite()
        mean, variance = np.empty((len(self.coef), query.m)), np.empty(query.m)
        slopes = self.coef[:, self._first :].T
        level = self.head.coef[:, 0] if self._first else np.zeros(len(mean))
        with np.errstate(over="ignore", invalid="ignore"):
            for block, functions in self._blocks(query):
                mean[:, block] = functions.mapped(lambda rows: matmul(rows, slopes)).T
                mean[:, block] += np.outer(level, functions.ones)
                variance[block] = self._variances(functions, many=query.stored >= query.q**2)
        return mean, np.broadcast_to(variance, mean.shape)

    def _variances(self, functions: ShiftedRows, *, many: bool) -> Array:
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
        functions = query.centred(np.arange(query.m), self.split.origin, self.split.offset)
        whitened, _, cancelling = self._subtract(functions, many=False)
        gains = tail.finish_solve(whitened)
        gains[cancelling] = self._refine(functions, cancelling)[0]
        left = functions.rows(slice(None)) * scales - tail.rows.combine(gains)
        cov = functions.mapped(partial(dot, second=(left * scales).T))
        cov[cancelling] = dot(left[cancelling], left.T) + dot(gains[cancelling], gains.T)
        cov[:, cancelling] = cov[cancelling].T
        del left
        cov = (cov + cov.T) / 2
        absorbed = matmul(gains, self.split.design)
        return cov + self.head.unit_covariance(self._head_query(functions, absorbed))

    def _subtract(self, functions: ShiftedRows, *, many: bool) -> tuple[Array, Array, Indices]:
        """Return each L⁻¹B l, the variances given the head, and which of those have cancelled."""
        tail, scaled = self.split.tail, functions.scaled(self.split.scales)
        whitened = scaled.mapped(partial(tail.whitened_products, many=many))
        variance, prior = scaled.squares()
        explained = np.einsum("ij,ij->i", whitened, whitened)
        variance = np.where(np.isinf(prior), np.inf, variance - explained)
        least = min(_LEAST_SHARE, _SHARE_PER_CONDITION * tail.condition)
        return whitened, variance, np.flatnonzero(variance < least * prior)

    def _refine(self, functions: ShiftedRows, which: Indices) -> tuple[Array, Array]:
        """Return c and l - Bᵀc for some of the functions, with no digits lost."""
        tail, left = self.split.tail, functions.rows(which) * self.split.scales
        gains = np.zeros((len(which), len(self.split.design)))
        # Each pass takes up the rounding of the one before.
        for _ in range(2 if tail.condition < _TWO_PASS_CONDITION else 5):
            change = tail.solve(tail.rows.project(left) - gains)
            gains += change
            left -= tail.rows.combine(change)
        return gains, left

    def _head_query(self, functions: ShiftedRows, absorbed: Array) -> Query:
        """Return how the functions depend on the head: directly, less what the tail absorbs."""
        split, ones = self.split, functions.ones
        rows = functions.columns(split.head)
        if self._first:
            rows = np.column_stack([ones, rows])
        rows[:, int(split.centred) :] -= absorbed
        return Query((rows,), rows.shape[1], split.centred)

    def _blocks(self, query: Query) -> Iterator[tuple[Indices, ShiftedRows]]:
        split = self.split
        step = max(16, BLOCK // max(1 + len(split.design), query.stored // max(query.m, 1)))
        for start in range(0, query.m, step):
            block = np.arange(start, min(start + step, query.m))
            yield block, query.centred(block, split.origin, split.offset)


def _dots(rows: Array, vector: Array) -> Array:
    """Return ``rows @ vector`` without BLAS, whose threads would go on to spin."""
    return np.einsum("ij,j->i", rows, vector)
