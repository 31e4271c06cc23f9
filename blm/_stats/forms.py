"""The two forms that statistics take: triangles, and rows that are fewer than their columns.

Both hold a batch of models, on arrays alone. Models that share their X, as several responses do,
share one *design*.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from blm._backend.blas import dot
from blm._backend.memory import check_memory
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices
from blm._core import Triangles, from_fields
from blm._data.data import Data
from blm._data.effects import Effects
from blm._data.sparse import dense, is_sparse
from blm._stats.centring import centre, column_variances
from blm._stats.merging import merge_rows, merge_triangles
from blm._stats.moments import Moments
from blm._stats.reduce import reduce
from blm._stats.rows import KeptRows, rows_are_cheaper, rows_state, saved_rows
from blm._stats.triangles import select, separate, unit_rows


class Form(ABC):
    """What the solvers need of some rows.

    Attributes
    ----------
    triangles : Triangles
        The factor of ``[1 X y]`` for each design.
    effects : tuple of Effects
        Any varying effects, smooths or absorbed effects of the same rows.
    """

    __slots__ = ()

    triangles: Triangles
    effects: tuple[Effects, ...] = ()

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int]:
        """The designs, the columns of X, and the responses of each design."""

    @property
    @abstractmethod
    def tally(self) -> Array:
        """The rows counted, the sum of count * log(weight), and the rows dropped: (designs, 3)."""

    @property
    def most_rank(self) -> float:
        """A bound on the number of distinct rows in a design."""
        return np.inf

    @abstractmethod
    def means(self) -> Array:
        """Return the weighted means of ``[X y]``, (models, p + 1)."""

    @abstractmethod
    def variances(self, centred: bool) -> Array:
        """Return the variances that standardise the columns, (designs, p); 1 for a constant."""

    @abstractmethod
    def moments(self) -> Moments:
        """Return the first two moments of each model."""

    @abstractmethod
    def slope_squares(self) -> tuple[float, float]:
        """Return the least and the most that the sum of squares of y is, over a column's."""

    @abstractmethod
    def select(self, models: Indices) -> "Form":
        """Return some of the models."""

    @abstractmethod
    def state(self, responses: bool) -> dict[str, Any]:
        """Return the entries of a file. y has a second axis if it is several ``responses``."""

    def merge(
        self, other: "Form", order: list[int] | None, count: int, targets: list[Indices]
    ) -> "Form":
        """Return ``count`` models, to which each side adds its own at its ``targets``.

        ``order`` gives the position of each column in ``other``, unless they are in order.
        """
        return TriangleForm(merge_triangles(self.triangles, other.triangles, order, count, targets))

    def less_fits(self, coef: Array) -> "Form":
        """Return the same models with ``[1 X] @ coef[i]`` taken from the response of model i."""
        triangles, (designs, p, k) = self.triangles.take(slice(None)), self.shape
        each = coef.reshape(designs, k, 1 + p).mT
        triangles.upper[..., 1 + p :] -= dot(unit_rows(triangles)[..., 1 : 1 + p], each[:, 1:])
        at_origin = dot(triangles.origin[:, None, 1 : 1 + p], each[:, 1:])[:, 0]
        triangles.origin[:, 1 + p :] -= each[:, 0] + at_origin
        return TriangleForm(triangles)

    def is_identical(self, other: "Form") -> bool:
        """Return whether it is quick to see that both have the same bits."""
        return False

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Form":
        """Undo `state`."""
        if "rows" in state:
            return WideForm(saved_rows(state["rows"]))
        return TriangleForm(from_fields(state["triangles"]))


class TriangleForm(Form):
    """A triangle for each design, in O(p²) memory."""

    __slots__ = ("triangles",)

    def __init__(self, triangles: Triangles) -> None:
        self.triangles = triangles

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.triangles.count, self.triangles.p, self.triangles.k

    @property
    def tally(self) -> Array:
        return self.triangles.tally

    def means(self) -> Array:
        triangles = separate(self.triangles)
        return (triangles.origin + triangles.upper[:, 0])[:, 1:]

    def variances(self, centred: bool) -> Array:
        return self.triangles.variances(centred)

    def moments(self) -> Moments:
        triangles = separate(self.triangles)
        upper, pivots = triangles.upper[:, 1:, 1:], triangles.pivots[:, 1:]
        squares = pivots + np.einsum("mi,mij,mij->mj", pivots[:, :-1], upper, upper)
        with_y = pivots[:, :-1] * upper[..., -1]
        products = np.einsum("mi,mij->mj", with_y, upper) + np.hstack([with_y, pivots[:, -1:]])
        n, log_weight = triangles.tally[:, :1], triangles.tally[:, 1:2]
        return Moments(n, triangles.pivots[:, :1], log_weight, self.means(), squares, products)

    def slope_squares(self) -> tuple[float, float]:
        return self.triangles.slope_squares()

    def select(self, models: Indices) -> Form:
        return TriangleForm(select(self.triangles, models))

    def state(self, responses: bool) -> dict[str, Any]:
        return {"triangles": self.triangles.fields()}

    def is_identical(self, other: Form) -> bool:
        return isinstance(other, TriangleForm) and self.triangles.is_identical(other.triangles)


class WideForm(Form):
    """The rows of one design, in O(np) memory. Their triangle is made only if it is needed."""

    def __init__(self, rows: KeptRows) -> None:
        self.rows = rows

    @lazy
    def triangles(self) -> Triangles:
        X, Y, weights, tally = self.rows
        check_memory(
            2 * X.shape[1] ** 2,
            f"the triangle of {X.shape[1]:,} columns",
            "wide data avoids it in fit and update, under Ridge or a prior with a diagonal cov",
        )
        triangles = reduce(Data(X, Y[:, 0] if Y.shape[1] == 1 else Y, weights), None)
        triangles.tally[0] = tally
        return triangles

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, self.rows.X.shape[1], self.rows.Y.shape[1]

    @property
    def tally(self) -> Array:
        return self.rows.tally[None]

    @property
    def most_rank(self) -> float:
        return len(self.rows.Y)

    def part(self, columns: Indices, responses: slice) -> "WideForm":
        """Return a few of the columns, made dense, with some of the responses."""
        X, Y, *_ = self.rows
        return WideForm(self.rows._replace(X=dense(X[:, columns]), Y=Y[:, responses]))

    def means(self) -> Array:
        X, Y, weights, _ = self.rows
        return np.c_[np.tile(centre(X, weights).mean, (Y.shape[1], 1)), centre(Y, weights).mean]

    def variances(self, centred: bool) -> Array:
        X, _, weights, tally = self.rows
        return column_variances(centre(X, weights, centred), weights.sum(), tally[0])[None]

    def moments(self) -> Moments:
        X, Y, weights, tally = self.rows
        columns, responses, k = centre(X, weights), centre(Y, weights), Y.shape[1]
        squares = np.c_[np.tile(columns.squares, (k, 1)), responses.squares]
        with_y = dot(columns.scaled().T, weights[:, None] * responses.scaled()).T
        n, weight, log_weight = np.tile([[[tally[0]]], [[weights.sum()]], [[tally[1]]]], (k, 1))
        products = np.c_[with_y, responses.squares]
        return Moments(n, weight, log_weight, self.means(), squares, products)

    def slope_squares(self) -> tuple[float, float]:
        X, Y, _, _ = self.rows
        if not len(Y):
            return 1, 1
        # Ranges stand in for standard deviations, which would take a copy of the rows.
        sizes = [dense(abs(A).max(axis=0)) if is_sparse(A) else np.ptp(A, axis=0) for A in (X, Y)]
        columns, responses = np.r_[1, sizes[0].ravel()], sizes[1]
        columns = columns[columns > 0]
        with np.errstate(over="ignore"):
            ratios = (responses[responses > 0, None] / [columns.min(), columns.max()]) ** 2
        return ratios.min(initial=1), ratios.max(initial=1)

    def select(self, models: Indices) -> Form:
        if not len(models):
            return TriangleForm(Triangles(0, self.rows.X.shape[1], 1))
        return WideForm(self.rows._replace(Y=self.rows.Y[:, models]))

    def less_fits(self, coef: Array) -> Form:
        X, Y, *_ = self.rows
        return WideForm(self.rows._replace(Y=Y - coef[:, 0] - dot(X, coef[:, 1:].T)))

    def state(self, responses: bool) -> dict[str, Any]:
        return {"rows": rows_state(self.rows, responses=responses)}

    def merge(
        self, other: Form, order: list[int] | None, count: int, targets: list[Indices]
    ) -> Form:
        if not isinstance(other, WideForm):
            return super().merge(other, order, count, targets)
        total = WideForm(merge_rows(self.rows, other.rows, order, targets[1]))
        return total if rows_are_cheaper(*total.rows.X.shape) else TriangleForm(total.triangles)
