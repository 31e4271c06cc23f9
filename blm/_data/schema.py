"""What a model's columns mean, and the one reader of the rows that it learns from and predicts."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.memory import check_memory
from blm._common.lazy import lazy
from blm._common.typing import Indices, Values
from blm._data.arrays import real_array
from blm._data.axes import Axes, Axis
from blm._data.batch import SINGLE, Batch, check_unseen, match_labels
from blm._data.binding import (
    UNLABELLED,
    Bound,
    bind,
    by_name,
    formula_frame,
    is_one_row,
    read_mapping,
)
from blm._data.blocks import has_lazy_rows
from blm._data.columns import is_pandas, is_series, read_numbers
from blm._data.contrasts import contrast_rows
from blm._data.data import Data, Labels, drops_missing, noise_from_weights, readable
from blm._data.formulas import Evaluated, Formula
from blm._data.frames import Columns, Frame, as_frame, is_frame, numbers
from blm._data.groups import factorize, label_array, label_each
from blm._data.lazy_predictive import LazyPredictive
from blm._data.names import Names, coefficient_names, default_names, saved_names
from blm._data.query import Query
from blm._data.sparse import is_sparse

#: The arguments whose column a model remembers, so that later frames need not name it again.
_REMEMBERED = ("weights", "counts", "groups")


@dataclasses.dataclass(frozen=True, eq=False)
class Schema:
    """What the columns of a fit mean, and how its models are told apart.

    Attributes
    ----------
    p : int
        The number of columns of X, without any intercept.
    names : tuple of str, or None if the columns go by position
    batch : Batch
    sources : dict from str to str
        The columns that ``weights``, ``counts`` and ``groups`` came from, where they named one.
    formula : Formula, or None
        What makes the columns from a frame.
    """

    p: int
    names: Names | None = None
    batch: Batch = SINGLE
    sources: Mapping[str, str] = dataclasses.field(default_factory=dict)
    formula: Formula | None = None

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
        elif labels.names is None:
            return plain_schema(data.p)
        else:
            batch = SINGLE
        sources = {name: labels.sources[name] for name in _REMEMBERED if name in labels.sources}
        return Schema(data.p, labels.names, batch, sources, labels.formula)

    @property
    def columns(self) -> Names:
        """The names of the columns; "x0", "x1" and so on if they have none."""
        return self.names or default_names(self.p)

    def terms(self, intercept: bool) -> Names:
        """Return the names of the coefficients."""
        return coefficient_names(self.p, self.names, intercept)

    def settle_intercept(self, intercept: bool) -> bool:
        """Return whether a model of these columns has an intercept. A formula has the last word."""
        if formula := self.formula:
            if formula.intercept and not intercept:
                raise ValueError(
                    f"intercept=False conflicts with the formula {formula.text!r}, which has an "
                    "intercept and codes its categories for one; start its terms with '0 +' instead"
                )
            intercept = formula.intercept
        if intercept and self.names and "Intercept" in self.names:
            raise ValueError(
                "X has a column called 'Intercept', which is the name of the intercept that is "
                "added; drop or rename the column, or pass intercept=False to use it in its place"
            )
        return intercept

    @lazy
    def takes_plain_rows(self) -> bool:
        """Whether an array alone is all that a prediction of one model needs."""
        return self.batch is SINGLE and self.formula is None and "weights" not in self.sources

    # Labels for results

    @lazy
    def model_axes(self) -> Axes:
        """The axes of a result that has one value for each model."""
        batch = self.batch
        labels = batch.responses if batch.labels is None else batch.labels
        return (Axis(batch.kind, labels),) * len(batch.shape)

    @lazy
    def coefficients(self) -> tuple[Query, Query]:
        """The queries for the coefficients themselves: without an intercept, and with one."""

        def query(intercept: bool) -> Query:
            axes = (*self.model_axes, Axis("term", self.terms(intercept) if self.names else None))
            return Query(None, self.p + intercept, intercept, self.batch.shape, axes=axes)

        return query(False), query(True)

    def row_axes(self, index: Any, *, bare: bool = False) -> Axes:
        """Return the axes of a result that has a value for each response at each row."""
        rows = () if bare else (Axis("row", index),)
        if self.batch.kind == "group":
            return rows
        return rows + self.model_axes if self.batch.kind == "response" else self.model_axes + rows

    # Reading rows

    @staticmethod
    def read_first(
        X: Any,
        y: Any,
        weights: Any = None,
        counts: Any = None,
        groups: Any = None,
        missing: str = "raise",
    ) -> Data:
        """Return the rows that a model starts from. The arguments are those of `blm.fit`."""
        if type(X) is type(y) is np.ndarray and UNLABELLED.issuperset(
            (type(weights), type(counts), type(groups))
        ):
            return Data(X, y, weights, counts, missing, groups)
        others = {"weights": weights, "counts": counts, "groups": groups}
        if isinstance(X, str):  # and y is the frame
            bound = bind(formula_frame(y), **others)
            columns, y, formula = _through(Formula.fit, X, bound.X, bound.values, missing)
            if y is None:
                raise ValueError(f"the formula needs a response, as in 'y ~ x'; got {X!r}")
        else:
            bound = bind(X, y=y, **others)
            columns, y, formula = _first_columns(bound.X), bound.values["y"], None
        return _data(columns, y, bound, missing, formula)

    @staticmethod
    def read_regressors(X: Any, frame: Any, weights: Any) -> Data:
        """Return first rows that have no response, with zeros for it. A formula has a ``frame``."""
        bound = bind(
            X if frame is None else formula_frame(frame), weights=weights, counts=None, groups=None
        )
        formula = None
        if isinstance(X, str):
            X, _, formula = Formula.fit(X, bound.X, [], response=False)
        elif not isinstance(X := _first_columns(bound.X), Columns):
            X = readable(X)
        return _data(X, np.zeros(X.shape[: 1 + (X.ndim == 3)]), bound, "drop", formula)

    def read_more(
        self,
        X: Any,
        y: Any = None,
        weights: Any = None,
        counts: Any = None,
        groups: Any = None,
        missing: str = "raise",
    ) -> Data:
        """Return further rows to learn from. One row may come without an axis of its own."""
        bound = self._bind(X, y=y, weights=weights, counts=counts, groups=groups)
        y, formula = bound.values["y"], self.formula
        for name in ("weights", "counts"):
            if bound.values[name] is None and name in self.sources:
                raise ValueError(self.why_lacking(name))
        if formula and (frame := self._formula_frame(bound.X)) is not None:
            if y is not None and formula.computes_response:
                raise TypeError(f"leave y out, since {formula.text!r} computes it from the frame")
            columns, response, _ = _through(
                Formula.apply, formula, frame, bound.values, missing, response=y is None
            )
            arrays, y = columns.arrays, response if y is None else y
            bare = isinstance(bound.X, Mapping) and is_one_row(bound.X)
        else:
            arrays, bare = self._columns(bound.X)
        if y is None:
            raise TypeError("y is needed, unless the model has a formula and the rows are a frame")
        if bare:  # a Series then labels its columns, and not its rows
            bound = bound._replace(rows=None)
        bound.values["groups"] = label_each(bound.values["groups"], len(arrays[0]))
        X = arrays[0] if len(arrays) == 1 else Columns(arrays, None)
        data = _data(X, self._responses(y, bare), bound, missing)
        data.labels = data.labels._replace(names=self.names, formula=formula)
        return data

    def read_new(
        self,
        X: Any,
        intercept: bool = False,
        weights: Any = None,
        groups: Any = None,
        *,
        noise: bool = True,
        allow_unseen: bool = False,
    ) -> Query:
        """Return rows to predict. Without ``allow_unseen``, a label that has no model raises."""
        bound, batch = self._bind(X, weights=weights, groups=groups), self.batch
        weights, groups = bound.values["weights"], bound.values["groups"]
        if (formula := self.formula) and (frame := self._formula_frame(bound.X)) is not None:
            arrays = _through(Formula.apply, formula, frame, bound.values, response=False)[0].arrays
            bare = isinstance(bound.X, Mapping) and is_one_row(bound.X)
        else:
            arrays, bare = self._columns(bound.X)

        shape, grouped = arrays[0].shape, batch.kind == "group"
        if len(shape) == 3 and (batch.kind != "model" or shape[0] != batch.count):
            stacked = f" or ({batch.count}, m, p)" * (batch.kind == "model")
            raise ValueError(f"X must have shape (m, p){stacked}; got shape {shape}")
        if grouped != (groups is not None):
            column = (
                f", or the column {self.sources['groups']!r} in X" if self._group_column else ""
            )
            raise ValueError(
                f"the fit had groups, so predict needs groups=, a label for each row{column}"
                if grouped
                else "the fit had no groups, so predict takes none"
            )
        m = shape[len(shape) == 3]
        results = (m,) if grouped else (*batch.shape, m)
        check_memory(2 * math.prod(results), "the predictions", "predict fewer rows at a time")

        lacks_weights = noise and weights is None and "weights" in self.sources
        scatter: Values = float(noise and not lacks_weights)
        if noise and weights is not None:
            if batch.kind == "response":
                weights = _factor(weights, "weights", batch.responses).T
            scatter = noise_from_weights(weights, results)
        index, unseen = None, ()
        if grouped:
            arrays, index, unseen = self._route(arrays, groups, allow_unseen)
        query = Query(
            arrays,
            self.p + intercept,
            intercept,
            batch.shape,
            ones=True,
            bare=bare,
            models_last=batch.kind == "response",
            index=index,
            noise=scatter,
            names=self.names,
            axes=self.row_axes(bound.rows, bare=bare),
        )
        query.unseen, query.lacks_weights = unseen, lacks_weights
        return query

    def read_columns(self, X: Any) -> tuple[NDArray[Any], ...]:
        """Return the model's columns as they stand in X, side by side."""
        return self._columns(self._bind(X, groups=None).X)[0]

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
        return Query(
            data.X,
            self.p + intercept,
            intercept,
            batch.shape,
            ones=True,
            models_last=batch.kind == "response",
            index=index,
            axes=self.row_axes(data.labels.rows),
        )

    def predict_by(self, predict: Callable[..., Any], X: Any, weights: Any, groups: Any) -> Any:
        """Return ``predict(X, weights, groups)``, or for a Dask collection its lazy equivalent."""
        if type(X) is np.ndarray or not has_lazy_rows(X, self.p):
            return predict(X, weights, groups)
        # Blocks draw together through the coefficients, which the quick way omits for a lone row.
        each, axis = partial(predict, quick=False), -2 if self.batch.kind == "response" else -1
        return LazyPredictive(each, axis, X=X, weights=weights, groups=self.batch.boxed(groups))

    def why_lacking(self, name: str) -> str:
        """Return the message for later rows that lack the column of the weights or the counts."""
        return (
            f"the fit took its {name} from the column {self.sources[name]!r}, which these rows "
            f"lack; add that column, or pass their {name}, which may be one number for all"
        )

    @property
    def _group_column(self) -> str | None:
        return self.sources.get("groups")

    def _bind(self, X: Any, **given: Any) -> Bound:
        """Do as `bind`, where the columns that the fit named stand in for absent arguments."""
        formula = self.formula
        X = by_name(X, (formula.regressors or formula.variables) if formula else self.names)
        if is_sparse(X):  # one of whose formats would pass for a mapping
            X = readable(X)
        elif type(X) is not np.ndarray and not isinstance(X, Mapping):
            X = bind(X).X
        columns = X if isinstance(X, (Frame, Mapping)) else ()
        for name, column in self.sources.items():
            if name in given and given[name] is None and column in columns:
                given[name] = column
        groups = given["groups"]
        if isinstance(groups, str) and not self._names_a_column(groups, columns):
            given["groups"] = label_array([groups]).reshape(())
        elif groups is not None:
            given["groups"] = self.batch.boxed(groups)
        return bind(X, **given)

    def _names_a_column(self, groups: str, columns: Any) -> bool:
        """Return whether text for ``groups`` names a column, or else is one label for all rows."""
        if self.batch.labels is None:
            return False
        if groups == self._group_column and groups in columns:
            return True
        if groups in self.batch.labels.tolist():
            return False
        if groups in columns and groups not in (self.names or ()):
            return True
        for column in (self._group_column, *columns):
            if column is not None and str(column).strip().casefold() == groups.strip().casefold():
                raise ValueError(
                    f"groups={groups!r} is an unseen label, and like the name of the column "
                    f"{column!r}. To take the labels from a column, pass it; for a new group of "
                    "that name, pass a label for each row"
                )
        return False

    def _formula_frame(self, X: Any) -> Frame | None:
        """Return rows as the frame that the formula reads, or None if they have no names."""
        assert self.formula is not None
        if is_series(X) and len(regressors := self.formula.regressors) == 1:
            X = {regressors[0]: X if is_pandas(X) else np.asarray(X)}
        return formula_frame(X) if isinstance(X, (Frame, Mapping)) else None

    def _columns(self, X: Any) -> tuple[tuple[NDArray[Any], ...], bool]:
        """Return the model's columns as they stand in X, and whether X was one bare row."""
        p, plural = self.p, "s" * (self.p != 1)
        if isinstance(X, Frame):
            columns = X.read(self.names if p else ())
            if columns.shape[1] != p:
                raise ValueError(
                    f"X must have the model's {p} column{plural}, which have no names and so go "
                    f"by position; got a frame of {columns.shape[1]}"
                )
            return columns.arrays, False
        if type(X) is not np.ndarray and isinstance(X, Mapping):
            rows, bare = read_mapping(X, self.columns, "X")
            return (rows,), bare
        if (formula := self.formula) and formula.makes_columns:
            raise TypeError(
                f"X must be a frame or a mapping with {list(formula.regressors)}, for "
                f"{formula.text!r} to work on; an array could hold those columns or the ones made "
                "from them"
            )
        array = readable(X)
        if array.ndim in (2, 3) and array.shape[-1] == p:
            return (array,), False
        if p == 1 and array.ndim <= 1:
            return (array.reshape(-1, 1),), array.ndim == 0
        if array.shape == (p,):
            return (array[None],), True
        raise ValueError(
            f"X must have the model's {p} column{plural}, so shape (m, {p}) or, "
            f"for one row, ({p},); got shape {array.shape}"
        )

    def _responses(self, y: Any, bare: bool) -> Any:
        """Return y with an axis for the rows."""
        names, several = self.batch.responses, self.batch.kind == "response"
        if bare and several and is_pandas(y, "Series"):
            return y.to_frame().T
        if is_frame(y) or is_series(y) or type(y) is Columns:
            return y
        if names and isinstance(y := by_name(y, names), Mapping):
            return Columns((read_mapping(y, names, "y")[0],), names)
        y = real_array(y, "y")
        return y[None] if y.ndim == 0 or (bare and several and y.ndim == 1) else y

    def _route(
        self, arrays: tuple[NDArray[Any], ...], groups: Any, allow_unseen: bool
    ) -> tuple[tuple[NDArray[Any], ...], Indices, Any]:
        """Return rows, and their `Query.index` and `Query.unseen`. One with no label is NaN."""
        (first, *others), known = arrays, self.batch.labels
        assert known is not None
        labels, codes = factorize(label_each(groups, len(first)), len(first), allow_missing=True)
        models = match_labels(known, labels) if allow_unseen else self.batch.locate(labels)
        check_unseen(known, unseen := labels[models < 0], "groups")
        models[models < 0] = -1 - np.arange(len(unseen))
        if (unlabelled := codes < 0).any():
            if not (isinstance(first, np.ndarray) and first.size):
                raise ValueError(
                    f"groups has a missing label at row {unlabelled.argmax()}; leave such rows out"
                )
            first = np.where(unlabelled, np.nan, first.T).T
        return (first, *others), np.append(models, 0)[codes], unseen

    # Parts and sums of statistics

    def with_batch(self, batch: Batch) -> "Schema":
        """Return the same columns, for other models."""
        sources = {k: v for k, v in self.sources.items() if k != "groups" or batch.kind == "group"}
        return Schema(self.p, self.names, batch, sources, self.formula)

    def select(self, models: int | Indices) -> "Schema":
        """Return the schema of some of the models. A formula keeps only their responses."""
        selected = self.with_batch(self.batch.select(models))
        if not (self.formula and (responses := self.batch.responses)):
            return selected
        kept = tuple(responses[i] for i in np.atleast_1d(models))
        return dataclasses.replace(
            selected, formula=dataclasses.replace(self.formula, responses=kept)
        )

    def merge(self, other: "Schema") -> tuple["Schema", list[int] | None, list[Indices]]:
        """Return the schema of merged statistics, and how the two sides fit into it.

        That is the position in ``other`` of each column, or None if they are in order, and where
        each side's models go.
        """
        if other.p != self.p:
            raise ValueError(
                f"statistics must have the same columns to be merged; got {self.p} and {other.p}"
            )
        if self.formula and other.formula:
            self.formula.check_same(other.formula)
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
            column = {"column": self._group_column} if self._group_column is not None else {}
            state["batch"] = self.batch.state() | column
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
            if name not in _REMEMBERED or not isinstance(column, str):
                raise ValueError(f"expected the name of the {name}' column; got {column!r}")
        formula = state["names"] if isinstance(state["names"], Formula) else None
        names = saved_names(list(formula.names) if formula else state["names"], p)
        return cls(p, names, batch, sources, formula)

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema.from_state, (self.state(), self.p, self.batch.count)


@lru_cache(64)
def plain_schema(p: int, models: int | None = None) -> Schema:
    """Return the schema of ``p`` columns with no names, for one model or else a stack."""
    return Schema(p, None, SINGLE if models is None else Batch("model", models))


def _first_columns(X: Any) -> Any:
    """Return a frame or a series as `Columns`, and anything else as it is."""
    if isinstance(X, Frame):
        return X.read()
    if not is_series(X):
        return X
    name = getattr(X, "name", None)
    return Columns((read_numbers(X, "X"),), None if name is None or name == "" else (str(name),))


def _through(
    evaluate: Callable[..., Any],
    formula: str | Formula,
    frame: Frame,
    values: dict[str, Any],
    missing: str = "raise",
    **options: Any,
) -> Evaluated:
    """Return a formula's columns and response. It learns nothing from rows that will be dropped."""
    n, gaps, groups = len(frame), None, values["groups"]

    def codes() -> Indices | None:
        return None if groups is None else factorize(label_each(groups, n), n, True).codes

    if drops_missing(missing):
        given = [name for name in ("weights", "counts") if values[name] is not None]
        masks = [np.isnan(numbers(values[name], name)) for name in given]
        masks += [] if (labelled := codes()) is None else [labelled < 0]
        gaps = [mask for mask in masks if mask.shape == (n,)]
    return evaluate(formula, frame, gaps=gaps, groups=codes, **options)


def _data(X: Any, y: Any, bound: Bound, missing: str, formula: Formula | None = None) -> Data:
    """Return columns that have been read, with the other arguments as numbers."""
    responses = None
    if type(y) is not np.ndarray:
        if is_series(y):
            y = read_numbers(y, "y")
        elif is_frame(y):
            y = as_frame(y, "y").read()
        if isinstance(y, Columns):
            y, responses = y.matrix(), y.names
    weights, counts = bound.values["weights"], bound.values["counts"]
    weights = None if weights is None else _factor(weights, "weights", responses)
    counts = None if counts is None else _factor(counts, "counts", responses)
    data = Data(X, y, weights, counts, missing, bound.values["groups"])
    names = X.names if type(X) is Columns else None
    data.labels = Labels(names, responses, bound.sources, bound.rows, formula)
    return data


def _factor(value: Any, name: str, responses: Names | None) -> NDArray[Any]:
    """Return weights or counts. A frame with a column for each response is matched by name."""
    if is_frame(value) and responses and set(frame := as_frame(value, name)) == set(responses):
        return frame.read(responses).matrix()
    return numbers(value, name)
