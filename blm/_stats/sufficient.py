"""Sufficient statistics: all that a fit needs to know of its rows.

They take two forms, a triangle and wide rows, which turn into each other and so share this module.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.memory import check_memory
from blm._backend.threads import check_workers, default_workers
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Values
from blm._core import Triangles, from_fields, reduce_plain
from blm._data.batch import SINGLE, Batch
from blm._data.binding import formula_frame, y_or_data
from blm._data.blocks import is_dask
from blm._data.data import Data, drops_missing
from blm._data.frames import as_frame, is_frame
from blm._data.names import Names
from blm._data.schema import Schema, plain_schema
from blm._data.slabs import slabs
from blm._stats.centring import centre
from blm._stats.covariance import from_covariance
from blm._stats.merging import merge_rows, merge_triangles
from blm._stats.reduce import reduce
from blm._stats.rows import HeldRows, hold, is_wide, rows_are_cheaper, rows_state, saved_rows
from blm._stats.tree import reduce_blocks
from blm._stats.triangles import factors, select, separate


class SufficientStats:
    """The counts, means and centred triangular factor of ``[X y]``, in O(p²) memory.

    They serve any prior, with or without an intercept. Build them with `from_data`,
    `from_batches` or `from_moments`, and merge them with ``+`` or `sum`. They are immutable.
    They may describe a batch of models, as `blm.fit` does. Those of wide data, with more columns
    than rows, may hold the rows themselves, in O(np) memory.
    """

    __slots__ = ("_triangles", "schema")

    def __init__(self, triangles: Triangles, schema: Schema | None = None) -> None:
        self._triangles = triangles
        self.schema = schema or plain_schema(triangles.p)

    @property
    def _names(self) -> Names | None:
        return self.schema.names

    @property
    def _batch(self) -> Batch | None:
        return None if self.schema.batch is SINGLE else self.schema.batch

    @classmethod
    def from_data(
        cls,
        X: Any,
        y: Any = None,
        weights: Any = None,
        counts: Any = None,
        *,
        data: Any = None,
        groups: Any = None,
        missing: str = "raise",
        workers: int | None = None,
    ) -> "SufficientStats":
        """Return the statistics of some rows. The arguments are those of `blm.fit`."""
        y = y_or_data(X, y, data)
        return collect(X, y, weights, counts, missing, check_workers(workers), groups)

    @classmethod
    def from_batches(
        cls,
        batches: Iterable[tuple[Any, ...]],
        *,
        missing: str = "raise",
        workers: int | None = None,
    ) -> "SufficientStats":
        """Return the statistics of an iterable of ``(X, y)``, holding one batch at a time.

        A batch may go on to give weights, then counts, then group labels; any may be None. It may
        start with a formula and a frame, and then the first batch sets the levels and transforms.
        """
        total: SufficientStats | None = None
        workers = check_workers(workers)
        for number, batch in enumerate(batches):
            if not isinstance(batch, (tuple, list)) or not 2 <= len(batch) <= 5:
                raise TypeError(f"batch {number} must be a pair (X, y); got {type(batch).__name__}")
            X, y, weights, counts, groups = (*batch, None, None, None)[:5]
            try:
                if (
                    isinstance(X, str)
                    and total
                    and getattr(total.schema.formula, "text", None) == X
                ):
                    rows = total.schema.read_more(
                        formula_frame(y), None, weights, counts, groups, missing
                    )
                    part = summarize(rows, workers)
                else:
                    part = collect(X, y, weights, counts, missing, workers, groups)
                total = part if total is None else total + part
            except (TypeError, ValueError) as error:
                raise type(error)(f"in batch {number}: {error}") from None
        if total is None:
            raise ValueError("batches must hold at least one (X, y); got none")
        return total

    @classmethod
    def from_moments(cls, n: float, mean: Any, cov: Any) -> "SufficientStats":
        """Return the statistics of ``n`` rows from their moments.

        Parameters
        ----------
        n : float
            The number of rows, at least 1.
        mean : array-like of shape (p + 1,)
            The means of the columns ``[X y]``.
        cov : array-like of shape (p + 1, p + 1)
            Their covariance, with ``ddof=1``. A frame gives the columns their names.
        """
        triangles, names = from_covariance(n, mean, cov)
        return cls(triangles, Schema(triangles.p, names))

    @property
    def n(self) -> Values:
        """The rows counted: the sum of the counts of those with positive weight."""
        if self._batch is None:
            count = float(self._triangles.tally[0, 0])
            return int(count) if count.is_integer() and count < 2**63 else count
        counts = np.repeat(self._triangles.tally[:, 0], self._triangles.k)
        whole = (counts % 1 == 0).all() and counts.max(initial=0) < 2**63
        return counts.astype(np.int64) if whole else counts

    @property
    def dropped(self) -> Values:
        """The rows left out because a value was missing."""
        dropped = np.repeat(self._triangles.tally[:, 2], self._triangles.k).astype(np.int64)
        return int(dropped[0]) if self._batch is None else dropped

    @property
    def groups(self) -> NDArray[Any] | None:
        """The sorted labels of the groups, if the rows had any."""
        return self.schema.batch.labels

    @property
    def _count(self) -> int:
        """The number of models."""
        return self._triangles.count * self._triangles.k

    @property
    def _log_weight(self) -> float:
        """The sum of count * log(weight), for one model."""
        return self._triangles.tally[0, 1]

    @property
    def p(self) -> int:
        """The number of columns of X."""
        return self._triangles.p

    @property
    def columns(self) -> Names:
        """The names of the columns of X; ``"x0"``, ``"x1"`` and so on for arrays."""
        return self.schema.columns

    @property
    def mean(self) -> Array:
        """The weighted means of the columns ``[X y]``: (p + 1,) for each model."""
        triangles = separate(self._triangles)
        mean = (triangles.origin + triangles.upper[:, 0])[:, 1:]
        return mean[0] if self._batch is None else mean

    def factor(self, centred: bool = True) -> Array:
        """Return the upper triangular R, (p + 1, p + 1), of the weighted columns ``[X y]``.

        ``R.T @ R`` holds their cross products, about their means if ``centred``.
        """
        self._require_one_model("a factor")
        return factors(self._triangles, centred)[0]

    def _require_one_model(self, what: str) -> None:
        self.schema.batch.require_single(what)

    def _select(self, models: int | Indices) -> "SufficientStats":
        """Return the statistics of one model of a batch, or of a smaller batch."""
        schema = self.schema.select(models)
        return SufficientStats(select(self._triangles, np.atleast_1d(models)), schema)

    def __add__(self, other: "SufficientStats") -> "SufficientStats":
        if not isinstance(other, SufficientStats):
            return NotImplemented
        schema, order, targets = self.schema.merge(other.schema)
        count = schema.batch.count
        if isinstance(self, WideStats) and isinstance(other, WideStats):
            total = WideStats(merge_rows(self._rows, other._rows, order, targets[1]), schema)
            if rows_are_cheaper(*total._rows.X.shape):
                return total
            triangles = total._triangles
        else:
            triangles = merge_triangles(self._triangles, other._triangles, order, count, targets)
        return SufficientStats(triangles, schema)

    def __radd__(self, other: int) -> "SufficientStats":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def _state(self) -> dict[str, Any]:
        return {"triangles": self._triangles.fields()} | self.schema.state()

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "SufficientStats":
        if "rows" in state:
            return WideStats._from_state(state)
        triangles = from_fields(state["triangles"])
        count, k = triangles.count, triangles.k
        schema = Schema.from_state(state, triangles.p, count * k)
        if schema.batch.count != count * k or (
            k > 1 and (count, schema.batch.kind) != (1, "response")
        ):
            raise ValueError("expected a triangle for each model")
        return cls(triangles, schema)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_state, (self._state(),)

    def __repr__(self) -> str:
        return f"SufficientStats({self._describe()})"

    def _describe(self) -> str:
        size = f"n={self.n}" if self._batch is None else self._batch.describe()
        return f"{size}, p={self.p}"


class WideStats(SufficientStats):
    """The rows themselves, in O(np) memory. Their triangle is made only if something needs it."""

    def __init__(self, rows: HeldRows, schema: Schema | None = None) -> None:
        self._rows, self.schema = rows, schema or plain_schema(rows.X.shape[1])
        counted = Triangles(1, 0, rows.Y.shape[1])
        counted.tally[0] = rows.tally
        self._counted = SufficientStats(counted, self.schema)

    @lazy
    def _triangles(self) -> Triangles:
        check_memory(
            2 * self.p**2,
            f"the triangle of {self.p:,} columns",
            "wide data avoids it in fit and update, under Ridge or a prior with a diagonal cov",
        )
        X, Y, weights, tally = self._rows
        triangles = reduce(Data(X, Y if self._batch else Y[:, 0], weights), None)
        triangles.tally[0] = tally
        return triangles

    @property
    def n(self) -> Values:
        return self._counted.n

    @property
    def dropped(self) -> Values:
        return self._counted.dropped

    @property
    def _count(self) -> int:
        return self._counted._count

    @property
    def _log_weight(self) -> float:
        return self._counted._log_weight

    @property
    def p(self) -> int:
        return self._rows.X.shape[1]

    @property
    def mean(self) -> Array:
        X, Y, weights, _ = self._rows
        mean = np.c_[np.tile(centre(X, weights).mean, (self._count, 1)), centre(Y, weights).mean]
        return mean[0] if self._batch is None else mean

    def _select(self, models: int | Indices) -> SufficientStats:
        rows = self._rows._replace(Y=self._rows.Y[:, np.atleast_1d(models)])
        schema = self.schema.select(models)
        if not np.size(models):
            return SufficientStats(Triangles(0, self.p, 1), schema)
        return WideStats(rows, schema)

    def _state(self) -> dict[str, Any]:
        rows = rows_state(self._rows, responses=self._batch is not None)
        return {"rows": rows} | self.schema.state()

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "WideStats":
        rows = saved_rows(state["rows"])
        schema = Schema.from_state(state, rows.X.shape[1], rows.Y.shape[1])
        if schema.batch.kind != ("response" if np.ndim(state["rows"]["y"]) > 1 else "single"):
            raise ValueError("expected responses that share their rows")
        return cls(rows, schema)


def summarize(data: Data, workers: int | None) -> SufficientStats:
    """Return the statistics of rows whose shapes have been checked."""
    schema = Schema.of(data)
    if data.p > data.n and is_wide(data):
        with default_workers(workers):
            return WideStats(hold(data), schema)
    return SufficientStats(reduce(data, workers), schema)


def collect(
    X: Any,
    y: Any,
    weights: Any = None,
    counts: Any = None,
    missing: str = "raise",
    workers: int | None = None,
    groups: Any = None,
) -> SufficientStats:
    """Return the statistics that a verb's arguments stand for: ``X`` may be them already."""
    if type(X) is np.ndarray:
        plain = weights is counts is groups is None and type(missing) is str and missing == "raise"
        if plain and (triangles := reduce_plain(X, y)):
            return SufficientStats(triangles)
        return summarize(Schema.read_first(X, y, weights, counts, groups, missing), workers)
    if is_frame(X):
        parts = slabs(as_frame(X, "X"), y, weights, counts, missing, groups)
        return functools.reduce(operator.add, (summarize(part, workers) for part in parts))
    if is_dask(X):
        each = functools.partial(collect, missing=missing, workers=workers)
        return reduce_blocks(each, X=X, y=y, weights=weights, counts=counts, groups=groups)
    if not isinstance(X, SufficientStats):
        return summarize(Schema.read_first(X, y, weights, counts, groups, missing), workers)
    drops_missing(missing)
    for name, value in [("y", y), ("weights", weights), ("counts", counts), ("groups", groups)]:
        if value is not None:
            raise TypeError(
                f"{name} cannot be given with SufficientStats, which hold the rows already"
            )
    return X
