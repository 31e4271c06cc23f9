"""A model's columns averaged over rows, with some of the frame's columns set to given values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use
from numpy.typing import NDArray

from blm._backend.blas import dot
from blm._common.extras import require
from blm._common.typing import Array, Indices, Matrix
from blm._core import SparseRows
from blm._data.arguments import through_formula
from blm._data.binding import by_name, formula_frame
from blm._data.columns import is_block, is_pandas, is_series
from blm._data.description import Description
from blm._data.effects import Effects, LevelSums
from blm._data.formulas import Formula
from blm._data.formulas.sparse_terms import densified
from blm._data.frames import Columns, as_frame, is_frame, numbers
from blm._data.groups import Groups, factorize, label_array
from blm._data.later_rows import read_columns
from blm._data.margins.slopes import slopes
from blm._data.names import lacks_columns
from blm._data.products import product

#: The values of the model's columns that are made at a time.
_BLOCK = 2**19

#: The values of some columns, all of one length. Each position is one setting of them all.
Settings = Mapping[str, NDArray[Any]]


class Averages(NamedTuple):
    """Linear functions of a model's coefficients: ``columns`` has a column of ones, then X."""

    columns: Array
    smooths: tuple[Effects, ...] = ()
    level_sums: tuple[LevelSums, ...] = ()


class PlainRows:
    """The rows of a model with no formula, whose prediction is linear in each column."""

    def __init__(self, schema: Description, frame: Any, counts: Any) -> None:
        self._schema, self._counts = schema, counts
        self._frame = as_frame(frame, "frame") if is_frame(frame) else by_name(frame, schema.names)
        self._arrays: tuple[Any, ...] = read_columns(schema, self._frame)
        if self._arrays[0].ndim == 3:
            raise ValueError(f"frame must have shape (m, p); got shape {self._arrays[0].shape}")
        self.names = schema.columns

    def column(self, name: str) -> Any:
        """Return one of the model's columns, as it was given if it has a name."""
        is_named = is_frame(self._frame) or isinstance(self._frame, Mapping)
        if self._schema.names and is_named and name in self._frame:  # a block's columns are not
            return self._frame[name]
        return product(self._arrays, np.eye(1, len(self.names), self.names.index(name)))[0]

    def means(self, settings: Settings) -> Averages:
        """Return the averages at each setting."""
        places, n = [self.names.index(name) for name in settings], len(self._arrays[0])
        shares, sums = _read_counts(self._schema, self._frame, self._counts, n), 0.0
        for start in range(0, n, step := _BLOCK // len(self.names) + 1):
            rows = np.arange(start, min(start + step, n))
            parts = [a.dense(rows) if isinstance(a, SparseRows) else a[rows] for a in self._arrays]
            block = Columns((np.ones(len(rows)), *parts), None).matrix()
            block[:, 1:][:, places] = 0
            whole = ~np.isnan(block).any(axis=1)
            sums += dot(shares[rows][whole], block[whole])
        columns = np.tile(sums / _total(np.ravel(sums)[0]), (_length(settings), 1))
        for j, (name, values) in zip(places, settings.items(), strict=True):
            columns[:, 1 + j] = numbers(values, f"the values of {name!r}")
        return Averages(columns)

    def changes(self, settings: Settings) -> Averages:
        """Return the averages at each setting but the first, less those at the first."""
        columns = self.means(settings).columns
        return Averages(columns[1:] - columns[0])

    def slope(self, name: str) -> Averages:
        """Return the average derivative by a column."""
        return Averages(np.eye(1, 1 + len(self.names), 1 + self.names.index(name)))


class FormulaRows:
    """The rows of a model with a formula, which is evaluated on a block of them at a time.

    Sums are held as one sparse row for each setting. It has a place for the ones and each column
    of X and of the effects, and then places for the terms of each level, as the levels turn up.
    """

    def __init__(
        self, schema: Description, effects: tuple[Effects, ...], frame: Any, counts: Any
    ) -> None:
        assert schema.formula is not None
        self._formula, self._effects = schema.formula, effects
        self.names = self._formula.regressors
        self._given = formula_frame(by_name(frame, self.names))
        self._n, self._grouping = len(self._given), schema.group_columns
        self._columns = {
            name: _as_pandas(self._given[name])
            for name in (*self.names, *self._grouping)
            if name in self._given
        }
        self._counts = _read_counts(schema, self._given, counts, self._n)
        self._edges = np.cumsum([1 + schema.p, *(len(part.terms) for part in effects)])
        self._places: list[dict[Any, int]] = [{} for _ in effects]
        self._width = int(self._edges[-1])
        self._is_whole = self._formula.reads_other_rows
        self._step = max(self._n, 1) if self._is_whole else _BLOCK // self._width + 64

    def column(self, name: str) -> Any:
        """Return a column of the frame."""
        if name not in self._columns:
            raise lacks_columns("frame", [name], self._given)
        return self._columns[name]

    def means(self, settings: Settings) -> Averages:
        """Return the averages at each setting."""
        first, changes = self._first_and_changes(settings)
        return self._unpack(first[np.zeros(changes.shape[0], np.intp)] + changes)

    def changes(self, settings: Settings) -> Averages:
        """Return the averages at each setting but the first, less those at the first."""
        return self._unpack(self._first_and_changes(settings)[1][1:])

    def slope(self, name: str) -> Averages:
        """Return the average derivative by a column."""
        x = numbers(self.column(name), f"column {name!r}").astype(np.float64)
        shares = self._first({})[1]
        if self._formula.linear_in([name]) and self._is_number(name) and not self._is_whole:
            return self._unpack(self._changes({name: np.arange(2.0)}, shares)[1:])
        rows, shares, _ = self._distinct(shares, [name, *self._formula.partners([name])])
        ends, sums = (np.nanmin(x[rows]), np.nanmax(x[rows])), self._no_sums(1)
        for block in self._blocks(len(rows)):
            some = rows[block]
            found = slopes(
                lambda values, some=some: self._evaluate(some, {name: values})[0],  # type: ignore[misc]
                x[some],
                ends,
            )
            if (fails := np.isnan(found).any(axis=1) & (shares[block] > 0)).any():
                raise ValueError(
                    f"the prediction has no finite slope where {name!r} is {x[some][fails][0]:g}; "
                    "leave such rows out, or compare two values with means"
                )
            sums = self._add(sums, found, self._evaluate(some, {})[1], shares[block], 0)
        return self._unpack(sums)

    def _first_and_changes(self, settings: Settings) -> tuple[Matrix, Matrix]:
        """Return the averages at the first setting, and how those at each differ from them."""
        first, shares = self._first({name: values[:1] for name, values in settings.items()})
        changes = self._changes(settings, shares)
        first.resize((1, self._width))
        return first, changes

    def _changes(self, settings: Settings, shares: Array) -> Matrix:
        """Return how the averages at each setting differ from those at the first.

        A change depends only on the columns that interact with those set, so rows that agree in
        these are evaluated once. Where it is linear in one, rows need not agree: their mean serves.
        """
        partners = self._formula.partners(settings)
        linear = [name for name in self._formula.linear_in(partners) if self._is_number(name)]
        others = [name for name in partners if name not in linear]
        rows, shares, means = self._distinct(shares, others, linear)
        sums = self._no_sums(count := _length(settings))
        for block in self._blocks(len(rows)):
            size = len(rows[block])
            for start in range(0, count, at_once := max(self._step // size, 1)):
                lines = np.arange(start, min(start + at_once, count))
                each, at = np.tile(shares[block], len(lines)), lines.repeat(size)
                values = {name: column[at] for name, column in settings.items()}
                rest = {name: np.tile(mean[block], len(lines)) for name, mean in means.items()}
                matrix, groups = self._evaluate(np.tile(rows[block], len(lines)), values | rest)
                if (fails := ~np.isfinite(matrix).all(axis=1) & (each > 0)).any():
                    where = {name: column[fails].tolist()[0] for name, column in values.items()}
                    raise ValueError(f"the formula has no finite value at {where}")
                sums = self._add(sums, matrix, groups, each, at)
        return sums - sums[np.zeros(count, np.intp)]

    def _first(self, setting: Settings) -> tuple[Matrix, Array]:
        """Return the averages at one setting, and each row's share, which is 0 if it has a gap."""
        if absent := [name for name in self.names if name not in self._columns | dict(setting)]:
            raise lacks_columns("frame", absent, self._given)
        counts, sums = self._counts.copy(), self._no_sums(1)
        for block in self._blocks(self._n):
            rows = np.arange(*block.indices(self._n))
            values = {name: value.repeat(len(rows)) for name, value in setting.items()}
            matrix, groups = self._evaluate(rows, values)
            gaps = [np.isnan(matrix).any(axis=1), *(part.codes < 0 for part in groups if part)]
            counts[rows[np.any(gaps, axis=0)]] = 0
            sums = self._add(sums, matrix, groups, counts[block], 0)
        total = _total(counts.sum())
        return sums / total, counts / total

    def _is_number(self, name: str) -> bool:
        column = self._columns[name]
        return column.ndim == 1 and column.dtype.kind in "iuf"

    def _distinct(
        self, shares: Array, names: list[str], averaged: Sequence[str] = ()
    ) -> tuple[Indices, Array, dict[str, Array]]:
        """Return a row for each combination of some columns' values, and their total shares.

        Also return the means, in each combination, of any columns that can be ``averaged``.
        """
        if self._is_whole:
            return np.arange(self._n), shares, {}
        rows = np.flatnonzero(shares)
        codes, firsts = np.zeros(len(rows), np.intp), np.zeros(1, np.intp)
        for name in names:
            if self._columns[name].ndim > 1 or is_block(self._columns[name]):
                return rows, shares[rows], {}
            labels, own = factorize(self._columns[name], self._n, allow_missing=True)
            pairs = codes * (len(labels) + 1) + own[rows] + 1
            _, firsts, codes = np.unique(pairs, return_index=True, return_inverse=True)
        totals, means = np.asarray(np.bincount(codes, shares[rows]), np.float64), {}
        for name in averaged:
            x = numbers(self._columns[name], f"column {name!r}")[rows].astype(np.float64)
            origins = x[firsts]  # which keep the digits of a column with a large offset
            means[name] = origins + np.bincount(codes, shares[rows] * (x - origins[codes])) / totals
        return rows[firsts], totals, means

    def _blocks(self, count: int) -> Iterator[slice]:
        return (slice(start, start + self._step) for start in range(0, count, self._step))

    def _evaluate(self, rows: Indices, values: Settings) -> tuple[Array, list[Groups | None]]:
        """Return the ones, X and the effects' columns at some rows, and the effects' levels."""
        columns = {name: column.array.take(rows) for name, column in self._columns.items()}
        index = None if self._given.index is None else self._given.index[rows]
        table = require("pandas", "formula").DataFrame(columns | dict(values), index)
        frame, keys = as_frame(table, "frame"), list(self._grouping)
        groups = table.get(keys) if keys else None
        with np.errstate(all="ignore"):
            X, _, _, effects = through_formula(
                Formula.apply, self._formula, frame, {"groups": groups}, response=False
            )
        parts = np.ones(len(rows)), *densified(X).arrays, *(part.columns for part in effects)
        return Columns(parts, None).matrix(), [part.groups for part in effects]

    def _no_sums(self, count: int) -> Matrix:
        return scipy.sparse.csr_array((count, self._width))

    def _add(
        self, sums: Matrix, matrix: Array, groups: list[Groups | None], shares: Array, lines: Any
    ) -> Matrix:
        """Return ``sums`` with each row of ``matrix``, times its share, added to its line."""
        kept = np.flatnonzero(shares)
        places = np.tile(np.arange(matrix.shape[1]), (len(kept), 1))
        for i, part in enumerate(groups):
            if part is not None:
                first, last = self._edges[i : i + 2]
                starts = [self._place(i, label, last - first) for label in part.labels]
                places[:, first:last] += np.array(starts, np.intp)[part.codes[kept], None] - first
        starts = matrix.shape[1] * np.arange(len(kept) + 1)
        rows = matrix[kept].ravel(), places.ravel(), starts
        weights = shares[kept], (np.broadcast_to(lines, shares.shape)[kept], np.arange(len(kept)))
        sums.resize((sums.shape[0], self._width))
        return sums + dot(
            scipy.sparse.csr_array(weights, shape=(sums.shape[0], len(kept))),
            scipy.sparse.csr_array(rows, shape=(len(kept), self._width)),
        )

    def _place(self, factor: int, label: Any, terms: int) -> int:
        if (place := self._places[factor].setdefault(label, self._width)) == self._width:
            self._width += int(terms)
        return place

    def _unpack(self, sums: Matrix) -> Averages:
        smooths, level_sums = [], []
        for i, (part, places) in enumerate(zip(self._effects, self._places, strict=True)):
            first, last = self._edges[i : i + 2]
            if part.groups is None:
                smooths.append(part._replace(columns=sums[:, first:last].toarray()))
            else:
                own = np.add.outer(list(places.values()), np.arange(last - first)).ravel()
                level_sums.append(LevelSums(part.name, label_array(list(places)), sums[:, own]))
        return Averages(sums[:, : self._edges[0]].toarray(), tuple(smooths), tuple(level_sums))


def _as_pandas(column: Any) -> Any:
    if is_pandas(column) or not is_series(column):
        return column
    if is_block(column):  # which would otherwise become a column of objects
        pd, pa = require("pandas", "formula"), require("pyarrow", "formula")
        return pd.Series(pd.arrays.ArrowExtensionArray(pa.chunked_array(column)))
    return column.to_pandas()


def _length(settings: Settings) -> int:
    return len(next(iter(settings.values())))


def _read_counts(schema: Description, frame: Any, counts: Any, n: int) -> Array:
    """Return the weight of each row in an average. A missing count is zero."""
    columns = frame if is_frame(frame) or isinstance(frame, Mapping) else ()
    if counts is None and schema.sources.get("counts") in columns:
        counts = schema.sources["counts"]
    if isinstance(counts, str):
        if counts not in columns:
            raise ValueError(f"counts names the column {counts!r}, which the frame lacks")
        counts = frame[counts]
    counts = numbers(1.0 if counts is None else counts, "counts").astype(np.float64)
    if counts.shape not in ((), (n,)) or (counts < 0).any() or np.isinf(counts).any():
        raise ValueError(f"counts must be finite and not negative, with one for each of {n:,} rows")
    return np.broadcast_to(np.nan_to_num(counts), n)


def _total(counts: float) -> float:
    if not counts > 0:
        raise ValueError("there is no row to average over, once those with no prediction are out")
    return counts
