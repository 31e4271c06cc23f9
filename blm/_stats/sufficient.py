"""Sufficient statistics: all that a fit needs to know of its rows, and what those mean."""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.threads import check_workers, default_workers
from blm._common.arguments import flag
from blm._common.typing import Array, Indices, Values
from blm._common.words import extent
from blm._core import reduce_plain
from blm._data.binding import UNLABELLED, formula_frame, index_of, shared_index, y_or_data
from blm._data.blocks import has_lazy_rows, is_dask
from blm._data.columns import is_series, read_numbers
from blm._data.data import Data, drops_missing
from blm._data.first_rows import needs_fit
from blm._data.frames import Frame, KeyNames, as_frame, is_frame, is_list_of_names
from blm._data.names import Names
from blm._data.schema import Schema, named_schema, plain_schema
from blm._data.slabs import slabs
from blm._stats.census import Census, named_data, plain_census, take_census
from blm._stats.covariance import from_covariance
from blm._stats.effects import EffectsForm
from blm._stats.forms import Form, TriangleForm, WideForm
from blm._stats.lazy_rows import LazyRows, is_lazy, with_progress
from blm._stats.rows import is_wide, keep_rows
from blm._stats.together import (
    JointForm,
    is_wanted,
    merge_together,
    reduce_to_form,
)
from blm._stats.tree import reduce_blocks
from blm._stats.triangles import factors


class SufficientStats:
    """The counts, means and centred triangular factor of ``[X y]``, in O(p²) memory.

    They serve any prior, with or without an intercept. Build them with `from_data`,
    `from_batches` or `from_moments`, and merge them with ``+`` or `sum`. They are immutable.
    They may describe a batch of models, as `blm.fit` does. Those of wide data, with more columns
    than rows, may hold the rows themselves, in O(np) memory.

    Attributes
    ----------
    form, schema
        The numbers, and what their columns and models stand for. These, `distinct_rows` and
        `has_plenty_of_rows` are for code that extends blm, and may change between releases.
    correlated : bool or None
        The argument of `blm.fit`, for several responses; otherwise False.
    """

    __slots__ = ("_census", "correlated", "form", "schema")

    def __init__(
        self,
        form: Form,
        schema: Schema,
        census: Census | None = None,
        correlated: bool | None = False,
    ) -> None:
        self.form, self.schema, self._census, self.correlated = form, schema, census, correlated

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
        correlated: bool | None = None,
        workers: int | None = None,
    ) -> "SufficientStats":
        """Return the statistics of some rows. The arguments are those of `blm.fit`."""
        y = y_or_data(X, y, data)
        return collect(
            X, y, weights, counts, missing, check_workers(workers), groups, False, correlated
        )

    @classmethod
    def from_batches(
        cls,
        batches: Iterable[tuple[Any, ...]],
        *,
        missing: str = "raise",
        correlated: bool | None = None,
        workers: int | None = None,
    ) -> "SufficientStats":
        """Return the statistics of an iterable of ``(X, y)``, holding one batch at a time.

        A batch may go on to give weights, then counts, then group labels; any may be None. It may
        start with a formula and a frame, and then the first batch sets the levels and transforms.
        """
        total: SufficientStats | None = None
        workers = check_workers(workers)
        for number, batch in enumerate(with_progress(batches)):
            if not isinstance(batch, (tuple, list)) or not 2 <= len(batch) <= 5:
                raise TypeError(f"batch {number} must be a pair (X, y); got {type(batch).__name__}")
            X, y, weights, counts, groups = (*batch, None, None, None)[:5]
            has_keys = total and total.schema.batch.has_tuples
            if has_keys and is_list_of_names(groups):
                groups = KeyNames(groups or ())  # even if the batch has as many rows as names
            formula = total.schema.formula if total else None
            try:
                if total and formula and isinstance(X, str) and formula.text == X:
                    # Of a mapping, the schema takes only the entries that it needs.
                    frame = y if isinstance(y, Mapping) or is_lazy(X, y) else formula_frame(y)
                    others = {"weights": weights, "counts": counts, "groups": groups}
                    total = add_rows(total, missing, workers, X=frame, y=None, **others)
                else:
                    part = collect(
                        X, y, weights, counts, missing, workers, groups, False, correlated
                    )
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
        return cls(TriangleForm(triangles), Schema(triangles.p, names))

    @property
    def n(self) -> Values:
        """The rows counted: the sum of the counts of those with positive weight."""
        if not self.schema.batch.shape:
            return as_count(self.form.tally.item(0))
        counts = np.repeat(self.form.tally[:, 0], self.form.shape[2])
        whole = (counts % 1 == 0).all() and counts.max(initial=0) < 2**63
        return counts.astype(np.int64) if whole else counts

    @property
    def dropped(self) -> Values:
        """The rows left out because a value was missing."""
        if not self.schema.batch.shape:
            return int(self.form.tally[0, 2])
        return np.repeat(self.form.tally[:, 2], self.form.shape[2]).astype(np.int64)

    @property
    def groups(self) -> NDArray[Any] | None:
        """The sorted labels of the groups, if the rows had any."""
        return self.schema.batch.labels

    @property
    def p(self) -> int:
        """The number of columns of X."""
        return self.schema.p

    @property
    def columns(self) -> Names:
        """The names of the columns of X; ``"x0"``, ``"x1"`` and so on for arrays."""
        return self.schema.columns

    @property
    def mean(self) -> Array:
        """The weighted means of the columns ``[X y]``: (p + 1,) for each model."""
        return self.form.means()[self.schema.batch.each]

    def factor(self, centred: bool = True) -> Array:
        """Return the upper triangular R, (p + 1, p + 1), of the weighted columns ``[X y]``.

        ``R.T @ R`` holds their cross products, about their means if ``centred``.
        """
        self.schema.batch.require_single("a factor")
        return factors(self.form.triangles, centred)[0]

    @property
    def has_plenty_of_rows(self) -> bool:
        """Whether this is one model with so many distinct rows that copies cannot matter."""
        return not self.schema.batch.shape and bool(self._census and self._census.is_complete)

    @property
    def has_cross_products(self) -> bool:
        """Whether these are several responses, whose residual covariance can be found."""
        return isinstance(self.form, (JointForm, WideForm)) and is_wanted(
            self.correlated, self.form.shape[2]
        )

    def count_responses(self, what: str) -> int:
        """Return the number of columns of y, or raise that ``what`` needs it to have columns."""
        if (batch := self.schema.batch).kind != "response":
            raise ValueError(f"{what} needs a y of shape (n, k); got {batch.describe()}")
        return batch.count

    def distinct_rows(self) -> Array | None:
        """Return each model's distinct rows, or None if unknown. Plenty may show as infinity."""
        if isinstance(self.form, WideForm):
            Y = self.form.rows.Y
            if np.diff(np.sort(Y, axis=0), axis=0).all():  # which spares a pass over X
                return np.full(Y.shape[1], float(len(Y)))
        census = self._known_census()
        return census.distinct(self.schema.batch.count) if census else None

    def _known_census(self) -> Census | None:
        if not isinstance(self.form, WideForm):
            return self._census
        data = named_data(self.form.rows.X, self.form.rows.Y, None, self.schema.names)
        return take_census(data, shared=True)

    def select(self, models: int | Indices) -> "SufficientStats":
        """Return the statistics of the model at one position, or of the batch at several."""
        if not self.schema.batch.shape:
            return self
        each = np.atleast_1d(models)
        form = self.form.select(each)
        census = self._census and self._census.select(
            each % max(self.schema.batch.count, 1), self.p
        )
        correlated = not isinstance(models, int) and self.correlated
        if self.has_cross_products and not is_wanted(correlated, len(each)) and len(each) > 1:
            correlated = True  # since responses were picked more than once
        return SufficientStats(form, self.schema.select(models), census, correlated)

    def _asking(self, correlated: bool | None) -> "SufficientStats":
        """Return the same rows, for a fit that gives its own value of ``correlated``."""
        if correlated in (None, self.correlated) or self.schema.batch.kind != "response":
            return self
        form = self.form
        if isinstance(form, JointForm) and not correlated:
            form = TriangleForm(form.triangles)
        stats = SufficientStats(form, self.schema, self._census, correlated)
        if is_wanted(correlated, self.schema.batch.count) and not stats.has_cross_products:
            raise ValueError(
                "these statistics did not keep the cross products of their responses; "
                "pass correlated=True where they are made"
            )
        return stats

    def less_fits(self, coef: Array) -> "SufficientStats":
        """Return those of each response less ``[1 X]`` times its row of ``coef``."""
        return SufficientStats(self.form.less_fits(coef), self.schema, self._census)

    def difference(self, other: "SufficientStats") -> str | None:
        """Return in words how other statistics differ by more than rounding, if they do."""
        if not self.schema.batch.is_same(other.schema.batch):
            return "the models differ"
        if self.form.is_identical(other.form):  # as those of the same rows mostly are
            return None
        return self.form.moments().difference(other.form.moments())

    def __add__(self, other: "SufficientStats") -> "SufficientStats":
        if not isinstance(other, SufficientStats):
            return NotImplemented
        schema, order, targets = self.schema.merge(other.schema)
        count = schema.batch.count
        census: Census | None = None
        correlated: bool | None = False if False in (self.correlated, other.correlated) else None
        if correlated is None and self.has_cross_products and other.has_cross_products:
            form = merge_together(self.form, other.form, order, targets[1])
            correlated = self.correlated or other.correlated
        else:
            form = self.form.merge(other.form, order, count, targets)
        if count == 1 and self._census and self._census.is_complete:
            census = self._census
        elif not isinstance(form, WideForm):  # which holds the rows themselves
            ours, theirs = self._known_census(), other._known_census()
            census = ours and theirs and ours.merge(theirs, count, targets, schema.p)
        return SufficientStats(form, schema, census, correlated)

    def __radd__(self, other: int) -> "SufficientStats":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def state(self) -> dict[str, Any]:
        """Return the entries that `blm.save` writes."""
        state = self.form.state(bool(self.schema.batch.shape)) | self.schema.state()
        if self.correlated is not False:
            state["correlated"] = self.correlated
        return state | ({"census": self._census.table} if self._census else {})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "SufficientStats":
        """Undo `state`, or raise if its entries do not agree."""
        form = (EffectsForm if "effects" in state else Form).from_state(state)
        designs, p, k = form.shape
        schema = Schema.from_state(state, p, designs * k)
        kind = schema.batch.kind
        if isinstance(form, EffectsForm) != bool(schema.formula and schema.formula.has_effects):
            raise ValueError("expected effects if the formula has any, and only then")
        if "rows" in state and kind != (
            "response" if np.ndim(state["rows"]["y"]) > 1 else "single"
        ):
            raise ValueError("expected responses that share their rows")
        if schema.batch.count != designs * k or (k > 1 and (designs, kind) != (1, "response")):
            raise ValueError("expected a triangle for each model")
        census = Census.from_state(state["census"], designs * k, p) if "census" in state else None
        if (correlated := state.get("correlated", False)) is not False and kind != "response":
            raise ValueError("expected only responses to be correlated")
        if "residuals" in state:
            form = JointForm.from_saved(form, state["residuals"])
        return cls(form, schema, census, _checked(correlated))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.state(),)

    def __repr__(self) -> str:
        return f"SufficientStats({describe_size(self)})"


def as_count(rows: float) -> float:
    """Return a number of rows, as an integer if it is one."""
    return int(rows) if rows.is_integer() and rows < 2.0**63 else rows


def describe_size(stats: SufficientStats) -> str:
    """Return words such as "n=40, p=3"."""
    batch = stats.schema.batch
    return f"{batch.describe() if batch.shape else f'n={stats.n}'}, p={stats.p}"


def describe_rows(stats: SufficientStats) -> str:
    """Return the line of a summary that counts the rows used and those dropped."""
    batch = stats.schema.batch
    line = f"Rows: {extent(stats.n)}" + f" for each {batch.kind}" * len(batch.shape)
    if dropped := int(np.asarray(stats.dropped).sum()) + batch.unlabelled:
        line += f" ({dropped:,} dropped for missing values)"
    return line


def _checked(correlated: Any) -> bool | None:
    return None if correlated is None else flag(correlated, "correlated")


def summarize(
    data: Data, workers: int | None, *, census: bool = True, correlated: bool | None = False
) -> SufficientStats:
    """Return the statistics of rows whose shapes have been checked, with or without a census."""
    schema = Schema.of(data)
    if data.effects:
        return SufficientStats(EffectsForm.of(data), schema)
    if schema.batch.kind != "response":
        correlated = False
    if data.p > data.n and is_wide(data):
        with default_workers(workers):
            return SufficientStats(WideForm(keep_rows(data)), schema, None, correlated)
    form = reduce_to_form(data, workers, correlated)
    return SufficientStats(form, schema, take_census(data) if census else None, correlated)


def add_rows(
    stats: SufficientStats, missing: str, workers: int | None, **rows: Any
) -> SufficientStats:
    """Return the statistics of the old rows and these, which are matched to the old columns."""
    schema = stats.schema
    more = schema is plain_schema(schema.p) and _plain_stats(missing=missing, **rows)
    if more and more.schema is schema:
        return stats + more
    rows["groups"] = schema.batch.boxed(rows.get("groups"))
    each = functools.partial(
        _summarize_more, schema, missing, workers, not stats.has_plenty_of_rows, stats.correlated
    )
    if type(rows["X"]) is np.ndarray:
        return stats + each(**rows)
    if is_lazy(rows["X"], None, schema):
        source = LazyRows(missing, rows, schema)
        return stats + (each(**source.in_memory()) if source.is_kept else source.sum(each))
    lazy = has_lazy_rows(rows["X"], stats.p)
    return stats + (reduce_blocks(each, **rows) if lazy else each(**rows))


def _summarize_more(
    schema: Schema,
    missing: str,
    workers: int | None,
    census: bool,
    correlated: bool | None,
    **rows: Any,
) -> SufficientStats:
    return summarize(
        schema.read_more(missing=missing, **rows), workers, census=census, correlated=correlated
    )


def _plain_stats(
    X: Any, y: Any, weights: Any, counts: Any, missing: str, groups: Any, names: Names | None = None
) -> SufficientStats | None:
    """Return the statistics of a few finite rows in plain arrays, and None for any others."""
    if not (counts is groups is None and type(missing) is str and missing == "raise"):
        return None
    if (triangles := reduce_plain(X, y, weights)) is None:
        return None
    schema = named_schema(len(names), names) if names else plain_schema(triangles.p)
    return SufficientStats(TriangleForm(triangles), schema, plain_census(X, y, weights, names))


def _frame_stats(
    frame: Frame,
    y: Any,
    weights: Any,
    counts: Any,
    missing: str,
    groups: Any,
    workers: int | None,
    correlated: bool | None,
) -> SufficientStats:
    """Return the statistics of a frame in memory."""
    is_plain = counts is groups is None and type(weights) in UNLABELLED
    has_column = type(y) is np.ndarray or is_series(y)
    if is_plain and has_column and (X := frame.small_matrix(frame.names)) is not None:
        if type(y) is not np.ndarray:
            shared_index({"X": frame.index, "y": index_of(y)})
            y = read_numbers(y, "y")
        if stats := _plain_stats(X, y, weights, counts, missing, groups, frame.names):
            return stats
    parts = slabs(frame, y, weights, counts, missing, groups)
    return functools.reduce(
        operator.add, (summarize(part, workers, correlated=correlated) for part in parts)
    )


def collect(
    X: Any,
    y: Any,
    weights: Any = None,
    counts: Any = None,
    missing: str = "raise",
    workers: int | None = None,
    groups: Any = None,
    multilevel: bool = False,
    correlated: bool | None = False,
) -> SufficientStats:
    """Return the statistics that a verb's arguments stand for: ``X`` may be them already.

    Only a ``multilevel`` caller can be given varying effects or smooths.
    """
    if correlated is not None:
        correlated = _checked(correlated)
    if type(X) is np.ndarray:
        return _plain_stats(X, y, weights, counts, missing, groups) or summarize(
            Schema.read_first(X, y, weights, counts, groups, missing),
            workers,
            correlated=correlated,
        )
    if is_lazy(X, y):
        rows = {"X": X, "y": y, "weights": weights, "counts": counts, "groups": groups}
        source = LazyRows(missing, rows, multilevel=multilevel)
        each = functools.partial(
            collect, missing=missing, workers=workers, multilevel=multilevel, correlated=correlated
        )
        return each(**source.in_memory()) if source.is_kept else source.sum(each)
    if is_frame(X):
        frame = as_frame(X, "X")
        return _frame_stats(frame, y, weights, counts, missing, groups, workers, correlated)
    if is_dask(X):
        each = functools.partial(collect, missing=missing, workers=workers, correlated=correlated)
        return reduce_blocks(each, X=X, y=y, weights=weights, counts=counts, groups=groups)
    if not isinstance(X, SufficientStats):
        data = Schema.read_first(X, y, weights, counts, groups, missing, multilevel=multilevel)
        return summarize(data, workers, correlated=correlated)
    drops_missing(missing)
    if not multilevel and (formula := X.schema.formula) and formula.has_effects:
        raise needs_fit(formula.text)
    for name, value in [("y", y), ("weights", weights), ("counts", counts), ("groups", groups)]:
        if value is not None:
            raise TypeError(
                f"{name} cannot be given with SufficientStats, which hold the rows already"
            )
    return X._asking(correlated)
