"""Statistics as plain least squares, with the weights and the intercept taken out.

The lasso, the samplers and model averaging all start from this form.
"""

from typing import NamedTuple, cast

import numpy as np

from blm._backend.blas import call_blas
from blm._backend.linalg import EPSILON
from blm._backend.memory import check_memory
from blm._backend.range import check_underflow, out_of_range
from blm._common.typing import Array, Matrix
from blm._core import DenseColumns, SparseColumns, UnitColumns, normalize_rows
from blm._data.schema import Schema
from blm._data.sparse import dense, is_sparse
from blm._stats.centring import Centred, centre, compressed
from blm._stats.forms import WideForm
from blm._stats.rows import KeptRows
from blm._stats.sufficient import SufficientStats
from blm.errors import ImproperPosteriorError


class WeightedColumns(NamedTuple):
    """Centred ``columns`` with each row times the root of its weight, not yet multiplied out.

    If they are ``disposable``, `scaled` may overwrite them, and so can be called only once.
    """

    columns: Centred
    roots: Array
    disposable: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.columns.source.shape

    def scaled(self, scales: Array | None = None) -> Matrix:
        """Return them as `Centred.scaled` does, so that sparse ones keep their offset."""
        matrix = self.columns.scaled(scales, overwrite=self.disposable)
        if is_sparse(matrix):
            matrix.data *= self.roots[matrix.indices]
        elif (self.roots != 1).any():
            matrix *= self.roots[:, None]
        return matrix


class LeastSquares(NamedTuple):
    """Columns for which ‖y − Xβ‖² is the weighted residual sum of squares of ``n`` counted rows.

    ``weight`` is their total weight. ``mean`` holds the means that were taken from ``[X y]``, and
    is None without an intercept.
    """

    X: Array | WeightedColumns
    y: Array
    n: float
    weight: float
    mean: Array | None
    schema: Schema

    def coef(self, slopes: Array) -> Array:
        """Return slopes of shape (..., p), after the best intercept for them if there is one."""
        if self.mean is None:
            return slopes
        intercept = self.mean[-1] - np.einsum("...j,j->...", slopes, self.mean[:-1])
        return np.concatenate([intercept[..., None], slopes], axis=-1)


def from_stats(stats: SufficientStats, intercept: bool) -> LeastSquares:
    """Return the problem of one model: a triangle, or the rows if the statistics keep those."""
    if isinstance(stats.form, WideForm):
        return from_rows(stats.form.rows, intercept, stats.schema)
    if intercept:
        _require_a_row(float(stats.n))
    factor, mean = stats.factor(intercept), stats.mean if intercept else None
    squares = np.einsum("ij,ij->j", factor, factor)
    if mean is not None:  # standardising would blow the rounding of a constant up to a column
        rounding = 4 * EPSILON * np.abs(mean) * np.sqrt(total_weight(stats))
        is_constant = np.sqrt(squares) < rounding
        factor[:, is_constant] = squares[is_constant] = 0
    check_underflow(squares)
    return LeastSquares(
        factor[:, :-1], factor[:, -1], float(stats.n), total_weight(stats), mean, stats.schema
    )


def dense_problem(stats: SufficientStats, intercept: bool) -> LeastSquares:
    """Return the problem of `from_stats` with an array for X, even if the rows are sparse."""
    if not isinstance(stats.form, WideForm):
        return from_stats(stats, intercept)
    rows = stats.form.rows
    check_memory(5 * len(rows.Y) * stats.p, "the dense copies of X", "drop columns")
    problem = from_rows(rows._replace(X=dense(rows.X)), intercept, stats.schema)
    return problem._replace(X=cast(WeightedColumns, problem.X).scaled())


def total_weight(stats: SufficientStats) -> float:
    """Return the sum of the rows' weights times their counts."""
    return float(stats.form.triangles.pivots[0, 0])


def from_rows(
    rows: KeptRows, intercept: bool, schema: Schema, *, disposable: bool = False
) -> LeastSquares:
    """Return the problem as its centred and weighted rows. Sparse ones stay sparse."""
    if intercept:
        _require_a_row(len(rows.weights))
    design, response = (centre(part, rows.weights, intercept) for part in (rows.X, rows.Y))
    with np.errstate(over="ignore"):
        if not np.isfinite(design.squares.sum() + response.squares.sum()):
            raise out_of_range("overflow")
    check_underflow(np.r_[design.squares, response.squares])
    roots = np.sqrt(rows.weights)
    X, y = WeightedColumns(design, roots, disposable), response.scaled()[:, 0] * roots
    mean = np.r_[design.mean, response.mean] if intercept else None
    n, weight = float(rows.tally[0]), float(rows.weights.sum())
    return LeastSquares(X, y, n, weight, mean, schema)


def unit_columns(X: Array | WeightedColumns) -> tuple[UnitColumns, Array, bool]:
    """Return a copy with columns of unit norm, and the divisors: 1 for a column of zeros.

    The third value says whether sweeps of coordinate descent over them can start a solve.
    """
    if not isinstance(X, WeightedColumns):
        columns = np.array(X.T, np.float64, order="C")
        norms = normalize(columns)
        return DenseColumns(columns), np.where(norms > 0, norms, 1), True
    norms = np.sqrt(np.where(X.columns.squares > 0, X.columns.squares, 1))
    matrix = X.scaled(1 / norms)
    if not is_sparse(matrix):
        return DenseColumns(matrix.T), norms, True
    axis = np.array(X.roots, ndmin=2)
    shift = X.columns.offset * normalize(axis) / norms
    return SparseColumns(*compressed(matrix), axis[0], shift), norms, False


def normalize(rows: Array) -> Array:
    return call_blas(normalize_rows, rows, cost=rows.shape[1])


def _require_a_row(n: float) -> None:
    if n == 0:
        raise ImproperPosteriorError(
            "the intercept has a flat prior, so it needs at least one row; got none"
        )
