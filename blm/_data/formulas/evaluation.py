"""Running the code of a formula's factors on the columns of a frame."""

import contextlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from blm._common.lazy import lazy
from blm._common.typing import Indices
from blm._data.columns import is_pandas, is_series, to_pandas
from blm._data.formulas.expressions import (
    BOOLEAN,
    CALL,
    COUNT,
    COUNTS_SO_FAR,
    NOTE,
    SUMMARIES,
    TRUTH,
    Expression,
    Part,
)
from blm._data.formulas.factors import (
    Categories,
    Levels,
    Mask,
    Numbers,
    read_column,
    read_factor,
    refuse_misread_numbers,
)
from blm._data.formulas.functions import (
    BooleanCounts,
    as_boolean,
    built_in,
    lag_within,
    mark_full_basis,
    works_row_by_row,
)
from blm._data.frames import is_frame

#: Gives each row's group as an integer, which is -1 for none; or None if there are no groups.
GroupCodes = Callable[[], Indices | None]
#: These ufuncs get booleans as they are. The others get 0 and 1, since NumPy would add booleans
#: as "or", and take their logarithms in float16.
_LOGICAL = (
    np.invert,
    np.bitwise_and,
    np.bitwise_or,
    np.bitwise_xor,
    np.multiply,
    np.maximum,
    np.minimum,
)


class Memory(NamedTuple):
    """The attributes of a `Formula` that its code reads. A fit adds to them."""

    scope: dict[str, Any]
    transforms: dict[str, Any]
    summaries: dict[str, Any]
    legacy: bool


class Evaluation:
    """The factors of one set of rows.

    Parameters
    ----------
    columns : mapping from name to series
    n, index
        The number of rows, and their pandas index if they have one.
    memory : Memory
    groups : callable, or None

    Attributes
    ----------
    dropped : array of bool, or None
        The rows that nothing is learnt from.
    stateful : set of str
        The factors that have learnt something.
    lags : dict
        The argument and the result of each call of ``lag``, by its text.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        n: int,
        index: Any,
        memory: Memory,
        groups: GroupCodes | None = None,
    ) -> None:
        self.columns, self.n, self.memory = columns, n, memory
        self._index, self._groups = index, groups
        self._operands: dict[str, tuple[Any, Mask | None]] = {}
        self._whole: tuple[Evaluation, Indices] | None = None
        self._booleans = BooleanCounts()
        self.dropped: Mask | None = None
        self.stateful: set[str] = set()
        self.lags: dict[str, tuple[Any, Any]] = {}

    def factor(self, expression: Expression, categorical: bool | None) -> Numbers | Levels:
        """Return a factor, which is missing wherever a column that it computes with is.

        ``categorical`` is None in a fit, which learns from the rows.
        """
        text, learn = expression.text, categorical is None
        if expression.code is None:
            return read_column(text, self.columns[text], self.n, categorical)
        try:
            value = self._learn(expression) if learn else self._run(expression)
            factor = read_factor(text, value, self.n, categorical)
        except (TypeError, ValueError):
            self._refuse_misread_numbers(expression)
            raise
        is_text = isinstance(factor, Levels) and not isinstance(value, Categories)
        # Arithmetic on numbers that were read as text may raise nothing, since 2 * "1" is "11".
        if learn and is_text and self.is_row_by_row(expression):
            self._refuse_misread_numbers(expression)
        for name in self._computed(expression):  # restore gaps, which x > 0 would turn into False
            if (rows := self._operands[name][1]) is not None:
                factor.blank(rows)
        return factor

    def operand(self, name: str) -> Any:
        """Return a column as a pandas Series with numbers in float64."""
        if name not in self._operands:
            series, missing = to_pandas(self.columns[name], repr(name), self._index)
            if series.dtype == np.float64:
                _refuse_infinity(np.asarray(series), f"column {name!r}")
            self._operands[name] = series, missing if missing.any() else None
        return self._operands[name][0]

    def gaps(self, expression: Expression) -> Mask:
        """Return the rows that lack a column that a factor computes with."""
        for name in self._computed(expression):
            self.operand(name)
        masks = (self._operands[name][1] for name in self._computed(expression))
        return np.any([np.zeros(self.n, bool), *(m for m in masks if m is not None)], axis=0)

    def skipped(self, expression: Expression) -> Mask:
        """Return the rows that a factor learns nothing from: its gaps, and those dropped."""
        gaps = self.gaps(expression)
        return gaps if self.dropped is None else gaps | self.dropped

    def take(
        self, expression: Expression, rows: Indices, *, renumber: bool = False
    ) -> "Evaluation":
        """Return an evaluation of some rows alone, except that ``lag`` keeps its values.

        With ``renumber``, an index of numbers starts again from 0, as that of a mapping does.
        """
        index = self._index
        index = None if index is None or (renumber and index.dtype.kind in "iuf") else index[rows]
        names = [name for name in expression.names if name in self.columns]
        columns = {name: _rows_of(self.operand(name), rows, index) for name in names}
        memory = self.memory._replace(transforms=dict(self.memory.transforms))
        some = Evaluation(columns, len(rows), index, memory)
        some._operands = {name: (column, None) for name, column in columns.items()}
        some._whole = self, rows
        return some

    def is_row_by_row(self, expression: Expression) -> bool:
        """Return whether a factor is sure to give each row a value from that row alone."""
        summaries = self.memory.summaries
        values = [summaries[text] for text in expression.summarised(summaries)]
        for use in expression.live_uses(summaries):
            if use.opaque:
                return False
            value = None if use.name in self.columns else self._outside(use.name)
            if use.attribute and not isinstance(value, (ModuleType, type)):
                return False
            values.append(getattr(value, use.attribute, None) if use.attribute else value)
        return all(map(self._keeps_rows_apart, values))

    def calls_transform(self, expression: Expression) -> bool:
        """Return whether a factor calls a function that learns from the rows, such as ``scale``."""
        uses = (use for use in expression.uses if use.name not in self.columns)
        values = ((self._outside(use.name), use.attribute) for use in uses)
        return any(_is_transform(getattr(v, name, None) if name else v) for v, name in values)

    def _keeps_rows_apart(self, value: Any) -> bool:
        if isinstance(value, (list, tuple)):
            return len(value) != self.n
        return value is None or _is_scalar(value) or works_row_by_row(value)

    def _computed(self, expression: Expression) -> list[str]:
        return [n for n in expression.names if n in expression.computed and n in self.columns]

    def _outside(self, name: str) -> Any:
        scope = self.memory.scope
        return scope[name] if name in scope else built_in(name, self.memory.legacy)

    def _refuse_misread_numbers(self, expression: Expression) -> None:
        for name in self._computed(expression):
            refuse_misread_numbers(name, self.columns[name])

    def _run(
        self, expression: Expression, note: Callable[..., Any] = lambda _, value, *__: value
    ) -> Any:
        def call(key: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not _is_transform(function):
                return self._call(key, function, *args, **kwargs)
            self.stateful.add(expression.text)
            return self._transform(key, function, *args, **kwargs)

        names = {CALL: call, NOTE: note, SUMMARIES: self.memory.summaries}
        names |= {COUNT: self._booleans.as_count, BOOLEAN: as_boolean}
        names |= {COUNTS_SO_FAR: self._booleans.so_far, TRUTH: self._booleans.as_truth}
        for name in expression.names:
            if name not in self.columns:
                names[name] = self._outside(name)
            else:
                names[name] = (
                    self.operand(name) if name in expression.computed else self.columns[name]
                )
        try:
            value = eval(expression.code or "", names)
            if isinstance(value, Categories):
                return value._replace(data=self._in_order(value.data))
            return self._in_order(value)
        except Exception as error:
            raise ValueError(f"cannot evaluate {expression.text!r}: {error!r}") from error

    def _learn(self, expression: Expression) -> Any:
        """Return a factor's value, and remember its summaries of the rows that stay in the fit."""
        _, transforms, summaries, _ = self.memory
        known = set(transforms)
        value, found = self._find_summaries(expression)
        if found or expression.summarised(summaries):
            self.stateful.add(expression.text)
        if not found:
            return value
        skipped = self.skipped(expression)
        if skipped.any() and not skipped.all():
            learnt = {key: transforms.pop(key) for key in transforms.keys() - known}
            with contextlib.suppress(ValueError):  # code such as x[0] may need the skipped rows
                _, kept = self.take(expression, np.flatnonzero(~skipped))._find_summaries(
                    expression
                )
                summaries.update({key: kept.get(key, found[key]) for key in found})
                return self._run(expression)
            transforms.update(learnt)
        summaries.update(found)
        return value

    def _find_summaries(self, expression: Expression) -> tuple[Any, dict[str, Any]]:
        """Return a factor's value, and those of its parts that later rows must not recompute."""
        parts = {part.text: part for part in expression.parts}
        found: dict[str, Any] = {}
        varying: set[str] = set()

        def note(key: str, value: Any, *local: Any) -> Any:
            if key in varying:
                return value
            # Inside a lambda or a loop, a value is a summary only if it is worked out once, and
            # from whole columns.
            if local:
                if key in found or any(getattr(v, "shape", ())[:1] != (self.n,) for v in local):
                    varying.add(key)
                elif _is_scalar(value) and not key.startswith("len("):
                    found[key] = value
            elif self._is_summary(parts[key], value):
                found[key] = value
            return value

        value = self._run(expression, note)
        return value, {key: summary for key, summary in found.items() if key not in varying}

    def _is_summary(self, part: Part, value: Any) -> bool:
        """Return whether a part sums columns up, or draws something from the caller's objects."""
        if columns := [use for use in part.uses if use.name in self.columns]:
            # A length is not remembered, since np.ones(len(x)) must fit each later frame.
            return _is_scalar(value) and not all(use.counted for use in columns)
        scope = self.memory.scope
        sources = [scope[use.name] for use in part.uses if use.name in scope]
        if _is_scalar(value):
            return any(not isinstance(source, ModuleType) for source in sources)
        return (_is_table(value) or isinstance(value, (list, dict))) and any(
            map(_is_table, sources)
        )

    def _call(self, key: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.memory.legacy:  # a file of format 2 keeps its summaries among the transforms
            known = self.memory.transforms.get(key)
            return function(*args, **kwargs) if known is None else known["value"]
        if isinstance(function, np.ufunc) or getattr(function, "__name__", None) == "add":
            args = args if function in _LOGICAL else tuple(map(self._booleans.as_count, args))
        elif function is np.where:
            args = tuple(map(self._in_order, args))
        elif function is built_in("lag"):
            return self._lag(key, *args, **kwargs)
        return function(*args, **kwargs)

    @lazy
    def _codes(self) -> Indices | None:
        return self._groups() if self._groups else None

    def _lag(self, key: str, data: Any, /, *args: Any, **kwargs: Any) -> Any:
        data = self._in_order(data)
        if self._whole:
            whole, rows = self._whole
            result = _rows_of(whole.lags[key][1], rows, self._index)
        elif self._codes is None:
            result = built_in("lag")(data, *args, **kwargs)
        else:
            result = lag_within(self._codes, data, *args, **kwargs)
        self.lags[key] = data, result
        return result

    def _in_order(self, value: Any) -> Any:
        """Return a pandas result in the order of the frame's rows, which ``groupby`` can change."""
        if self.memory.legacy or not is_pandas(value) or len(value) != self.n:
            return value
        import pandas as pd

        positions = pd.RangeIndex(self.n)
        index = positions if self._index is None else self._index
        if value.index.equals(index):
            return value
        keys = (pd.Index(series) for series, _ in self._operands.values() if series.ndim == 1)
        # A look-up such as prices[item] is indexed by the items, and is in the right order already.
        if any(map(value.index.equals, keys)):
            return value
        is_comparable = value.index.is_unique and value.index.nlevels == index.nlevels
        order = value.index.get_indexer(index) if is_comparable and index.is_unique else None
        is_shuffled = order is not None and order.min() >= 0
        # Two cases are safe: the frame's labels in another order, and a new index 0, 1, 2, ... that
        # has other labels than the frame. An index that is both, or neither, could mean any order.
        if is_shuffled == value.index.equals(positions):
            raise ValueError(
                "its index differs from the frame's, so its rows may be in another order; make it "
                "a column of the frame, or add .to_numpy() to take the rows as they come"
            )
        return value.take(order) if is_shuffled else value

    def _transform(self, key: str, function: Any, data: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Apply a stateful transform to the rows that have a value, as one NaN would spoil all."""
        state = self.memory.transforms.setdefault(key, {})

        def apply(rows: Any) -> Any:
            result = function(rows, *args, _state=state, **kwargs)
            return (
                result if self.memory.legacy else mark_full_basis(function, result, state, kwargs)
            )

        values = np.asarray(data := self._in_order(data))
        if values.dtype.kind not in "fiub" or values.shape[:1] != (self.n,):
            return apply(data)
        _refuse_infinity(values, f"the argument of {key}")
        skipped = np.isnan(values).any(axis=tuple(range(1, values.ndim)))
        if self.dropped is not None:
            skipped |= self.dropped
        if not skipped.any():
            return apply(data)
        if skipped.all() and not state:
            raise ValueError("every row has a missing value")
        return _with_gaps(apply(data[~skipped] if is_pandas(data) else values[~skipped]), ~skipped)


def _rows_of(value: Any, rows: Indices, index: Any) -> Any:
    """Return some rows of a series or an array, as a frame with this index would give them."""
    if not is_pandas(value):
        return np.asarray(value)[rows]
    return value.take(rows).set_axis(range(len(rows)) if index is None else index)


def _is_scalar(value: Any) -> bool:
    from pandas.api.types import is_scalar

    # pandas would call an array a scalar if formulaic has wrapped it, so ask for a length first.
    if value is None or hasattr(value, "__len__"):
        return isinstance(value, str)
    return is_scalar(value)


def _is_transform(function: Any) -> bool:
    return getattr(function, "__is_stateful_transform__", False) is True


def _is_table(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_series(value) or is_frame(value)


def _refuse_infinity(values: Any, what: str) -> None:
    if (infinite := np.isinf(values)).any():
        raise ValueError(f"{what} must be finite; got infinity at row {infinite.nonzero()[0][0]}")


def _with_gaps(result: Any, kept: Mask) -> Any:
    """Return a transform's result for all the rows, with NaN in those that it did not see."""
    if about := getattr(result, "__formulaic_metadata__", None):
        return type(result)(_with_gaps(result.__wrapped__, kept), metadata=about)
    if isinstance(result, dict) or is_pandas(result, "DataFrame"):
        return {field: _with_gaps(column, kept) for field, column in result.items()}
    whole = np.full((len(kept), *np.shape(result)[1:]), np.nan)
    whole[kept] = result
    return whole
