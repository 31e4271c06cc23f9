"""What a model's columns mean, and the one reader of the rows that it learns from and predicts."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Indices
from blm._common.versions import since
from blm._data import first_rows, formulas, later_rows
from blm._data.axes import Axes, Axis
from blm._data.batch import SINGLE, Batch
from blm._data.blocks import has_lazy_rows
from blm._data.contrasts import contrast_rows
from blm._data.data import Data
from blm._data.description import Description
from blm._data.frames import KeyNames, as_frame, is_frame, is_list_of_names
from blm._data.lazy_predictive import LazyPredictive
from blm._data.names import Names, saved_names
from blm._data.query import Query
from blm._data.sources import is_source

#: The arguments whose column a model remembers, to find it again in later frames.
_REMEMBERED = ("y", "weights", "counts", "groups")
#: With up to this many names, a schema costs enough beside its fit to be kept for the next.
_FEW_NAMES = 256


class Schema(Description):
    """A `Description` that reads rows, and that can be cut, merged and saved."""

    @staticmethod
    def of(data: Data) -> "Schema":
        """Return the schema of some rows."""
        labels = data.labels
        if data.groups is not None:
            if data.y.ndim > 1:
                raise ValueError(f"with groups, y must have shape (n,); got shape {data.y.shape}")
            unlabelled = int(np.count_nonzero(data.groups.codes < 0))
            batch = Batch("group", len(data.groups.labels), data.groups.labels, unlabelled)
        elif data.stacked:
            batch = Batch("model", len(data.y))
        elif data.y.ndim > 1:
            batch = Batch("response", data.k, responses=labels.responses)
        elif labels.names is None and not labels.sources:
            return plain_schema(data.p)
        elif labels.formula is None and data.p <= _FEW_NAMES:
            return named_schema(data.p, labels.names, *labels.sources.items())
        else:
            batch = SINGLE
        return Schema(data.p, labels.names, batch, _remembered(labels.sources), labels.formula)

    # Reading rows

    read_first = staticmethod(first_rows.read_first)
    read_regressors = staticmethod(first_rows.read_regressors)
    read_more = later_rows.read_more
    read_new = later_rows.read_new
    read_columns = later_rows.read_columns

    def read_contrast(self, L: Any, intercept: bool) -> Query:
        """Return the linear functions of the coefficients that `Posterior.contrast` is given."""
        q = self.p + intercept
        L = contrast_rows(L, q, lambda: list(self.terms(intercept)))
        axes = self.model_axes + (Axis("contrast"),) * (L.ndim - 1)
        return Query(
            (np.atleast_2d(L),), q, intercept, self.batch.shape, bare=L.ndim == 1, axes=axes
        )

    def fitted(self, data: Data, intercept: bool) -> Query:
        """Return the query for the fitted value of each of some rows, in the shape of their y."""
        batch = self.batch
        index = np.maximum(data.groups.codes, 0) if batch.shape and data.groups else None
        query = Query(
            data.X,
            self.p + intercept,
            intercept,
            batch.shape,
            ones=True,
            models_last=batch.kind == "response",
            index=index,
            axes=self.row_axes(data.labels.rows),
        )
        query.effects = data.effects
        return query

    def small_frame(self, X: Any) -> tuple[NDArray[Any], Axes] | None:
        """Return the model's columns and the axes of its results, if X is a small plain frame."""
        if not (self.names and is_frame(X)) or is_source(X):
            return None
        rows = (frame := as_frame(X, "X")).small_matrix(self.names)
        return None if rows is None else (rows, self.row_axes(frame.index))

    def predict_by(self, predict: Callable[..., Any], X: Any, weights: Any, groups: Any) -> Any:
        """Return ``predict(X, weights, groups)``, or for a Dask collection its lazy equivalent."""
        if type(X) is np.ndarray or not has_lazy_rows(X, self.p):
            return predict(X, weights, groups)
        # All blocks must share each draw of the coefficients. The quick path would draw a block of
        # one row independently of them.
        each, axis = partial(predict, quick=False), -2 if self.batch.kind == "response" else -1
        return LazyPredictive(each, axis, X=X, weights=weights, groups=self.batch.boxed(groups))

    # Parts and sums of statistics

    def with_batch(self, batch: Batch) -> "Schema":
        """Return the same columns, for other models."""
        sources = {k: v for k, v in self.sources.items() if k != "groups" or batch.kind == "group"}
        return Schema(self.p, self.names, batch, sources, self.formula)

    def remembering(self, sources: Mapping[str, str]) -> "Schema":
        """Return the schema with the columns that a call has named for the first time, if any."""
        if sources.keys() <= self.sources.keys():
            return self
        return dataclasses.replace(self, sources={**sources, **self.sources})

    def select(self, models: int | Indices) -> "Schema":
        """Return the schema of some of the models. A formula keeps only their responses."""
        selected = self.with_batch(self.batch.select(models))
        if not (responses := self.batch.responses):
            return selected
        kept = tuple(responses[i] for i in np.atleast_1d(models))
        if not self.formula:
            return selected.remembering({"y": kept[0]}) if isinstance(models, int) else selected
        return dataclasses.replace(
            selected, formula=dataclasses.replace(self.formula, responses=kept)
        )

    def merge(self, other: "Schema") -> tuple["Schema", list[int] | None, list[Indices]]:
        """Return the schema of merged statistics, and how the two sides fit into it.

        That is the position in ``other`` of each column, or None if they are in order, and where
        each side's models go.
        """
        if other is self and self.batch is SINGLE:
            return self, None, SINGLE.unite(SINGLE)[1]
        if other.p != self.p:
            raise ValueError(
                f"statistics must have the same columns to be merged; got {self.p} and {other.p}"
            )
        if self.formula and other.formula:
            self.formula.check_same(other.formula)
        elif (only := self.formula or other.formula) and only.has_effects:
            raise ValueError(f"the statistics of {only.text!r} merge only with that formula's")
        names, order = self.names if self.names is not None else other.names, None
        if self.names and other.names and self.names != other.names:
            if differing := sorted(set(self.names) ^ set(other.names)):
                raise ValueError(
                    f"statistics to merge must have the same columns; only one has {differing}"
                )
            place = {name: j for j, name in enumerate(other.names)}
            order = [place[name] for name in self.names]
        batch, targets = self.batch.unite(other.batch)
        formula = self.formula or (other.formula if order is None else None)
        sources = {**other.sources, **self.sources}
        return Schema(self.p, names, batch, sources, formula), order, targets

    def state(self) -> dict[str, Any]:
        """Return the entries that describe the schema in a file."""
        state: dict[str, Any] = {"names": self.formula or (self.names and list(self.names))}
        if self.batch is not SINGLE:
            source = self.sources.get("groups")
            state["batch"] = self.batch.state() | ({} if source is None else {"column": source})
            if isinstance(source, KeyNames):
                state["batch"] = since(5, state["batch"] | {"column": list(source)})
        if sources := {k: v for k, v in self.sources.items() if k != "groups"}:
            state["sources"] = sources
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any], p: int, count: int) -> "Schema":
        """Undo `state`, for statistics of ``p`` columns and ``count`` models."""
        batch, sources = SINGLE, dict(state.get("sources", {}))
        if "batch" in state:
            batch = Batch.from_state(state["batch"], count)
            if batch.kind == "group" and state["batch"].get("column") is not None:
                sources["groups"] = state["batch"]["column"]
        for name, column in sources.items():
            if name == "groups" and is_list_of_names(column):
                sources[name] = KeyNames(column)
            elif name not in _REMEMBERED or not isinstance(column, str):
                raise ValueError(f"expected the name of the {name}' column; got {column!r}")
        formula = state["names"] if isinstance(state["names"], formulas.Formula) else None
        names = saved_names(list(formula.names) if formula else state["names"], p)
        return cls(p, names, batch, sources, formula)

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema.from_state, (self.state(), self.p, self.batch.count)


def _remembered(sources: Mapping[str, Any]) -> dict[str, Any]:
    return {name: sources[name] for name in _REMEMBERED if name in sources}


@lru_cache(64)
def named_schema(p: int, names: Names | None, *sources: tuple[str, Any]) -> Schema:
    """Return the schema of one model, given the items of its ``sources``."""
    return Schema(p, names, SINGLE, _remembered(dict(sources)))


@lru_cache(64)
def plain_schema(p: int, models: int | None = None) -> Schema:
    """Return the schema of ``p`` columns with no names, for one model or else a stack."""
    return Schema(p, None, SINGLE if models is None else Batch("model", models))
