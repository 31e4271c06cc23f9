"""Penalised least squares in the caller's units, on the compiled solver."""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from blm._backend.blas import call_blas
from blm._backend.linalg import EPSILON, blas_for
from blm._backend.memory import check_memory
from blm._common.typing import Array
from blm._common.warn import warn
from blm._core import UnitLasso
from blm._stats.least_squares import WeightedColumns, normalize, unit_columns
from blm.errors import ConvergenceWarning

#: Growing the working set takes about log₂(p) passes, and refinement a few more.
MAX_PASSES = 100
#: Between unit vectors no correlation passes 1, so any larger l1 penalty is as good as infinite.
_PROHIBITIVE_L1 = 2.0
_PROHIBITIVE_L2 = 1e300
#: A far smaller penalty is approached in rough stages, this far apart and down to this size.
_STAGE_RATIO = 3.0
_LAST_STAGE = 1e-12
_STAGE_PASSES = 5
#: Stages are closer once a wide lasso keeps this share of the n columns that it can.
_CLOSE_RATIO, _CROWDED = 1.25, 0.9
#: The share of the design that a call to BLAS typically works on.
_WORKING_SHARE = 1 / 16


class Minimum(NamedTuple):
    """The slopes, of shape (p,), and their duality gap divided by ‖y‖²."""

    slopes: Array
    gap: float


class LassoSolver:
    """Minimise ½‖y − Xβ‖² + Σ l1ⱼ|βⱼ| + ½ Σ l2ⱼβⱼ², each solve starting from the last.

    Only the products of the columns of ``[X y]`` matter, so for tall data pass their triangular
    factor in place of the rows.

    Parameters
    ----------
    X : ndarray of shape (n, p), or WeightedColumns
    y : ndarray of shape (n,)
        Finite values. Both are copied.
    positive : bool
        Whether to minimise over slopes that are not negative.
    max_passes : int
        The most passes to spend on one penalty, the stages that approach it included.

    Attributes
    ----------
    norms : ndarray of shape (p,)
        The norms of the columns, with 1 in place of 0.
    passes : int
        The passes spent on the last penalty.
    """

    def __init__(
        self,
        X: Array | WeightedColumns,
        y: Array,
        *,
        positive: bool = False,
        max_passes: int = sys.maxsize,
    ) -> None:
        p = X.shape[1]
        self._positive, self._max_passes, self.passes = positive, max_passes, 0
        # No product is larger than the Gram matrix of the columns that can be nonzero together.
        self._blas = partial(call_blas, cost=len(y) * p * min(len(y), p))
        self._threads = partial(blas_for, len(y) * p, _WORKING_SHARE)
        self._solver: UnitLasso | None = None
        with self._threads():
            columns, self.norms, self._can_sweep = unit_columns(X)
            response = np.array(y, np.float64, ndmin=2)
            self._response_norm = float(normalize(response)[0]) or 1.0
            if len(y) and p:
                self._solver = self._blas(UnitLasso, columns, response[0], _check_room, positive)
        self._rows = len(y)
        self._last_l1 = np.ones(len(self.norms))

    def solve(self, l1: ArrayLike, l2: ArrayLike = 0.0, *, tol: float) -> Minimum:
        """Solve for penalties from 0 to infinity, each a number or of shape (p,).

        A gap above `tol` in the result means that the solver gave up.
        """
        slopes, gaps = self.path(l1, l2, np.ones(1), tol=tol)
        return Minimum(slopes[0], float(gaps[0]))

    def path(
        self,
        l1: ArrayLike,
        l2: ArrayLike,
        multiples: Array,
        *,
        tol: float,
        advance: Callable[[int], object] = int,
    ) -> tuple[Array, Array]:
        """Return the slopes (A, p) and gaps (A,) at A multiples of the penalties.

        An infinite penalty stays so at a multiple of 0. ``advance(1)`` follows each solve.
        """
        norms, solver = self.norms, self._solver
        slopes, gaps = np.zeros((len(multiples), len(norms))), np.zeros(len(multiples))
        if solver is None:
            return slopes, gaps
        # Forming XᵀX pays off over a path of penalties, but may not for one. Unpenalised columns
        # need it either way.
        last, may_sweep = np.inf, self._can_sweep and len(multiples) == 1
        with self._threads(), np.errstate(over="ignore", invalid="ignore"):
            unit_l1 = np.divide(l1, norms) / self._response_norm
            step_l2 = unit_l2 = np.divide(l2, norms) / norms
            has_l2 = np.count_nonzero(unit_l2)
            # To need no more memory, each row holds its l1 penalties until it is solved.
            np.fmin(np.multiply(multiples[:, None], unit_l1, slopes), _PROHIBITIVE_L1, slopes)
            for i in (-multiples).argsort().tolist():
                multiple, step_l1, self.passes = multiples.item(i), slopes[i].copy(), 0
                if has_l2:
                    step_l2 = np.fmin(multiple * unit_l2, _PROHIBITIVE_L2)
                swept = may_sweep and step_l1.all() and self._blas(solver.start_by_sweeps, step_l1)
                if last > _STAGE_RATIO * multiple and not swept:
                    self._approach(solver, step_l1, step_l2, tol)
                gaps[i] = self._descend(solver, step_l1, step_l2, tol, MAX_PASSES)
                slopes[i], self._last_l1, last = solver.coef(), step_l1, multiple
                advance(1)
        slopes *= self._response_norm
        slopes /= norms
        return slopes, gaps

    def entry_penalties(self) -> Array:
        """Return the l1 penalty under which each zero slope would move: |Xᵀ(y − Xβ)|."""
        if self._solver is None:
            return np.zeros(len(self.norms))
        with self._threads():
            correlations = self._blas(self._solver.correlations)
        if not self._positive:
            correlations = np.abs(correlations)
        correlations[correlations < 64 * EPSILON] = 0
        return correlations * self.norms * self._response_norm

    def _descend(self, solver: UnitLasso, l1: Array, l2: Array, tol: float, most: int) -> float:
        """Take up to ``most`` of the passes that remain, and return the gap reached."""
        before = solver.passes
        gap = self._blas(solver.solve, l1, l2, tol, min(most, self._max_passes - self.passes))
        self.passes += solver.passes - before
        return gap

    def _approach(self, solver: UnitLasso, l1: Array, l2: Array, tol: float) -> None:
        """Lower the penalties towards `l1` in stages.

        One long drop lets in more columns than the rank of X, and those leave one at a time.
        """
        crowd = _CROWDED * self._rows if len(l1) > self._rows and not l2.any() else np.inf
        while self.passes + _STAGE_PASSES <= self._max_passes // 2:  # `l1` itself gets the rest
            is_crowded = crowd < np.inf and np.count_nonzero(solver.coef()) > crowd
            floor = self._last_l1 / (_CLOSE_RATIO if is_crowded else _STAGE_RATIO)
            is_above = floor > np.maximum(l1, _LAST_STAGE)
            self._last_l1 = np.where(is_above, floor, l1)
            if not np.count_nonzero(is_above):
                return
            self._descend(solver, self._last_l1, l2, tol, _STAGE_PASSES)


def warn_of_misses(
    gaps: ArrayLike, tol: float, limits: str = "tol", category: type[Warning] = ConvergenceWarning
) -> None:
    """Warn the caller of a public function if a gap is above ``tol``, to raise its ``limits``."""
    gaps = np.ravel(gaps)
    if misses := np.count_nonzero(~(gaps <= tol)):
        share = f" ({misses:,} of {len(gaps):,} fits missed it)" * (len(gaps) > 1)
        warn(
            f"the lasso stopped at a duality gap of {gaps.max():.3g}, above tol={tol:.3g}{share}; "
            f"raise {limits}, or if some columns are nearly collinear, drop them or raise the "
            "penalty",
            category,
        )


def _check_room(columns: int) -> None:
    what = f"the lasso's working set of {columns:,} columns"
    check_memory(2 * columns**2, what, "raise the l1 penalty, so that fewer slopes are nonzero")
