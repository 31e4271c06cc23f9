"""scikit-learn's train and test splits, as the lasso's folds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing, indexable

from blm._backend.blas import dot
from blm._common.typing import Array, Indices
from blm._stats.folds import RowFolds, TriangleFolds, make_folds
from blm._stats.lasso_rows import least_squares, read
from blm._stats.least_squares import LeastSquares
from blm.sklearn.base import times_slopes


class AnySplits:
    """Splits that overlap or leave rows out, each read by itself. It reads as `RowFolds` does."""

    def __init__(
        self, splits: list[tuple[Indices, Indices]], X: Any, y: Array, counts: Any, intercept: bool
    ) -> None:
        (self._X,), self._y, self._intercept = indexable(X), y, intercept
        self._counts = np.ones(len(y)) if counts is None else counts.astype(np.float64)
        self.whole = self._problem(self._counts)
        self._splits = [(train, test) for train, test in splits if self._counts[test].any()]
        if not self._splits:
            raise ValueError("cv must hold out at least one row of positive weight; got none")
        self.sizes = np.array([self._counts[test].sum() for _, test in self._splits])

    def _problem(self, counts: Array) -> LeastSquares:
        return least_squares(read(self._X, self._y, counts=counts), self._intercept, None)

    def training_sets(self) -> Iterator[LeastSquares]:
        for train, _ in self._splits:
            yield self._problem(self._counts * np.bincount(train, minlength=len(self._y)))

    def squared_error(self, fold: int, intercepts: Array, slopes: Array) -> Array:
        _, test = self._splits[fold]
        fitted = times_slopes(_safe_indexing(self._X, test), slopes)
        return dot(self._counts[test], (self._y[test, None] - intercepts - fitted) ** 2)


def folds_from(
    splits: list[tuple[Any, Any]], X: Any, y: Array, counts: Array | None, intercept: bool
) -> TriangleFolds | RowFolds | AnySplits:
    """Return the folds. If each row is held out once and trained on otherwise, X is read once."""
    rows = np.arange(len(y))
    splits = [(rows[train], rows[test]) for train, test in splits]  # they may be masks
    if len(splits) < 2 or not (
        _has_each_row_once([test for _, test in splits], len(y))
        and all(_has_each_row_once(split, len(y)) for split in splits)
    ):
        return AnySplits(splits, X, y, counts, intercept)
    labels = np.empty_like(rows)
    for fold, (_, test) in enumerate(splits):
        labels[test] = fold
    return make_folds(X, y, labels, None, intercept, None, counts=counts)


def _has_each_row_once(parts: Any, n: int) -> bool:
    seen = np.zeros(n, bool)
    for part in parts:
        seen[part] = True
    return sum(map(len, parts)) == n and bool(seen.all())
