"""Rows cut into folds: the problem without each fold, and the error on it."""

import copy
import itertools
import numbers
import operator
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from blm._backend.linalg import matmul
from blm._common.arguments import whole_number
from blm._common.typing import Array, Indices
from blm._data.batch import SINGLE
from blm._data.blocks import is_dask, is_dask_frame
from blm._data.data import Data
from blm._data.groups import Groups
from blm._data.schema import Schema
from blm._stats.lasso_rows import least_squares, prefers_rows, read
from blm._stats.lazy_rows import LazyRows, is_lazy
from blm._stats.least_squares import LeastSquares, from_rows, total_weight
from blm._stats.rows import KeptRows, keep_rows
from blm._stats.sufficient import SufficientStats, summarize


class TriangleFolds:
    """Folds as the groups of some statistics, so that no row is read again.

    Attributes
    ----------
    sizes : array of shape (K,)
        The rows counted in each fold that has any.
    whole : LeastSquares
    """

    def __init__(self, stats: SufficientStats, intercept: bool) -> None:
        counted = np.asarray(stats.n, np.float64)
        self.sizes, self._intercept = _require_two(counted[counted > 0]), intercept
        self._parts = [stats.select(i) for i in np.flatnonzero(counted).tolist()]
        # Sums from each end give every training set by one merge, and with no subtraction.
        self._tails = list(itertools.accumulate(self._parts[::-1], operator.add))[::-1]
        self.whole = least_squares(self._tails[0], intercept, None)

    def training_sets(self) -> Iterator[LeastSquares]:
        """Yield the problem without each fold in turn."""
        yield least_squares(self._tails[1], self._intercept, None)
        for i, head in enumerate(itertools.accumulate(self._parts[:-1], operator.add)):
            yield least_squares(sum(self._tails[i + 2 : i + 3], head), self._intercept, None)

    def squared_error(self, fold: int, intercepts: Array, slopes: Array) -> Array:
        """Return a fold's weighted sum of squared residuals under each of A fits."""
        part = self._parts[fold]
        combinations = np.c_[-slopes, np.ones(len(slopes))]
        deviations = matmul(part.factor(), combinations.T)
        bias = np.einsum("aj,j->a", combinations, part.mean) - intercepts
        return (deviations**2).sum(axis=0) + (np.sqrt(total_weight(part)) * bias) ** 2


class RowFolds:
    """Folds as rows, for data whose triangle would be larger. It reads as `TriangleFolds` does."""

    def __init__(self, data: Data, intercept: bool) -> None:
        assert data.groups is not None
        self._schema = Schema.of(data).with_batch(SINGLE)
        intercept = self._schema.settle_intercept(intercept)
        self._data, self._codes, self._intercept = data, data.groups.codes, intercept
        rows = keep_rows(data, copy=False)  # which also checks the rows that have no label
        if (self._codes < 0).any():
            rows = self._rows(self._codes >= 0)
        self.whole = from_rows(rows, intercept, self._schema)
        counted = np.array(
            [self._rows(self._codes == i).tally[0] for i in range(len(data.groups.labels))]
        )
        self.sizes, self._folds = _require_two(counted[counted > 0]), np.flatnonzero(counted)

    def _rows(self, chosen: Any) -> KeptRows:
        data = copy.copy(self._data)
        data.counts = np.where(chosen, 1 if data.counts is None else data.counts, 0)
        return keep_rows(data, copy=False)

    def training_sets(self) -> Iterator[LeastSquares]:
        for fold in self._folds:
            rows = self._rows((self._codes >= 0) & (self._codes != fold))
            yield from_rows(rows, self._intercept, self._schema)

    def squared_error(self, fold: int, intercepts: Array, slopes: Array) -> Array:
        X, Y, weights, _ = self._rows(self._codes == self._folds[fold])
        return np.einsum("i,ia->a", weights, (Y - intercepts - matmul(X, slopes.T)) ** 2)


def make_folds(
    X: Any, y: Any, folds: Any, rng: Any, intercept: bool, workers: int | None, **options: Any
) -> TriangleFolds | RowFolds:
    """Return the folds that the arguments of `blm.lasso_cv` stand for."""
    is_count = isinstance(folds, numbers.Number) or folds is None
    count = whole_number(folds, "folds, unless it labels the rows,", 2) if is_count else 0
    labels = None if is_count else folds
    if isinstance(X, SufficientStats) and (X.groups is None or not is_count):
        raise ValueError(
            "statistics cannot be cut into folds; pass the rows, or statistics whose groups are "
            "the folds, from SufficientStats.from_data(X, y, groups=labels)"
        )
    if is_count and is_dask(X):
        labels = _deal(_count_rows(X), count, rng)
    elif is_count and is_lazy(X, y):
        rows = {"X": X, "y": y, "groups": None}
        labels = _deal(LazyRows("drop", rows, rereads="dealing folds").count(), count, rng)
    try:
        source = read(X, y, groups=labels, **options)
    except (TypeError, ValueError) as error:  # the labels go through the checks of groups
        argument = r"(^|^with |^the indexes of \S+ and )groups\b|\bgroups(?=\.loc|\.to_numpy)"
        error.args = (re.sub(argument, r"\1folds", str(error)),)
        raise
    if isinstance(source, Data):
        if is_count:
            source.groups = Groups(np.arange(count), _deal(source.n, count, rng))
        if prefers_rows(source):
            return RowFolds(source, intercept)
        source = summarize(source, workers)
    return TriangleFolds(source, intercept)


def _count_rows(X: Any) -> int:
    """Return the length of a Dask collection, which takes a pass unless its chunks are known."""
    is_known = is_dask_frame(X) or not np.isnan(X.shape[:1]).any()
    return len(X if is_known else X.copy().compute_chunk_sizes())


def _deal(n: int, count: int, rng: Any) -> Indices:
    """Return a random fold for each of ``n`` rows, so that sizes differ by at most one."""
    if count > n:
        raise ValueError(f"folds must be at most the number of rows, {n:,}; got {count:,}")
    codes = np.arange(n) % count
    np.random.default_rng(rng).shuffle(codes)
    return codes


def _require_two(sizes: Array) -> Array:
    if len(sizes) < 2:
        raise ValueError(f"cross-validation needs at least two folds with rows; got {len(sizes)}")
    return sizes
