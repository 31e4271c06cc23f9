"""The elastic net's penalty, and the path that it traces as alpha falls."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from blm._backend.memory import check_memory
from blm._backend.range import out_of_range
from blm._common.arguments import flag, positive_number, real_number
from blm._common.typing import Array
from blm._data.arrays import finite_array, real_array
from blm._data.binding import by_name
from blm._data.names import Names, default_names
from blm._solvers.lasso import LassoSolver
from blm._stats.least_squares import LeastSquares
from blm.errors import ImproperPosteriorError
from blm.lasso.results import LassoPath, Terms

_GRID_SIZE = 100
#: The last alpha of the default grid, as a share of the first.
_TALL_END, _WIDE_END = 1e-3, 1e-2


class Penalty:
    """The checked options of a path. Its parameters are those of `blm.lasso_path`."""

    def __init__(
        self, alphas: Any, l1_ratio: float, penalty_factor: Any, standardize: bool, tol: float
    ) -> None:
        self.alphas = None if alphas is None else _check_alphas(alphas)
        self.l1_ratio = real_number(l1_ratio, "l1_ratio")
        if not 0 <= self.l1_ratio <= 1:
            raise ValueError(f"l1_ratio must be from 0 to 1; got {l1_ratio}")
        if self.l1_ratio == 0 and alphas is None:
            raise ValueError(
                "with l1_ratio=0 no alpha makes the slopes zero, so there is no default grid; "
                "give alphas, or use blm.fit(X, y, blm.Ridge())"
            )
        self.factor = penalty_factor
        self.standardize = flag(standardize, "standardize")
        self.tol = positive_number(tol, "tol")

    def __len__(self) -> int:
        return _GRID_SIZE if self.alphas is None else len(self.alphas)

    def trace(
        self,
        problem: LeastSquares,
        advance: Callable[[int], None],
        alphas: Array | None = None,
        solver: LassoSolver | None = None,
    ) -> LassoPath:
        """Return the path of ``problem``, at ``alphas`` and by ``solver`` if those are given."""
        if (n := problem.n) == 0:
            raise ImproperPosteriorError("a lasso path needs at least one row; got none")
        solver = solver or LassoSolver(problem.X, problem.y)
        p = len(solver.norms)
        check_memory(2 * len(self) * p, f"a path of {len(self):,} alphas", "give fewer alphas")
        factor = _check_factor(self.factor, p, problem.schema.names)
        sd = solver.norms / math.sqrt(n) if self.standardize else 1.0
        is_barred = np.isinf(factor)
        scale = n * np.where(is_barred, 0, factor) * sd
        l1 = np.where(is_barred, np.inf, self.l1_ratio * scale)
        l2 = (1 - self.l1_ratio) * scale * sd

        alphas = self.alphas if alphas is None else alphas
        if alphas is None:
            end = _WIDE_END if p > n else _TALL_END
            alphas = self._largest_alpha(solver, l1) * end ** np.linspace(0, 1, _GRID_SIZE)
        slopes, gaps = solver.path(l1, l2, alphas, tol=self.tol, advance=advance)
        terms = Terms(problem.schema, problem.mean is not None)
        return LassoPath(alphas, problem.coef(slopes), gaps, terms)

    def _largest_alpha(self, solver: LassoSolver, l1: Array) -> float:
        """Return the least alpha that keeps every penalised slope at zero, or 1 if any does."""
        is_penalised = l1 > 0
        if not is_penalised.all():
            solver.solve(np.where(is_penalised, np.inf, 0), tol=self.tol)
        with np.errstate(over="ignore"):
            largest = (solver.entry_penalties()[is_penalised] / l1[is_penalised]).max(initial=0)
        if not np.isfinite(largest):
            raise out_of_range("overflow")
        return float(largest) or 1.0


def _check_alphas(alphas: Any) -> Array:
    values = np.atleast_1d(finite_array(alphas, "alphas"))
    if values.ndim != 1 or not len(values):
        raise ValueError(f"alphas must be a vector of one or more values; got shape {values.shape}")
    if values.min() < 0:
        raise ValueError(f"alphas must not be negative; got {values.min()}")
    return values


def _check_factor(factor: Any, p: int, columns: Names | None) -> Array:
    if factor is None:
        return np.ones(p)
    if isinstance(factor := by_name(factor, columns), Mapping):
        factors = dict.fromkeys(columns or default_names(p), 1.0)
        if unknown := [name for name in factor if name not in factors]:
            raise ValueError(f"penalty_factor names the column {unknown[0]!r}, which X lacks")
        factor = list((factors | dict(factor)).values())
    values = real_array(factor, "penalty_factor").astype(np.float64)
    if values.shape != (p,):
        raise ValueError(
            f"penalty_factor must have one value for each column of X, so shape ({p},); "
            f"got shape {values.shape}"
        )
    if len(bad := np.flatnonzero(~(values >= 0))):
        raise ValueError(
            f"penalty_factor must be zero or positive; got {values[bad[0]]} at column {bad[0]}"
        )
    return values
