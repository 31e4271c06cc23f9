"""How the models of a batch are told apart."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.memory import check_memory
from blm._typing import Indices
from blm.inputs.data import Data
from blm.inputs.frames import Frame, numbers
from blm.inputs.groups import factorize, join_labels, label_each
from blm.inputs.labelled import bind, named_row
from blm.inputs.names import Names, saved_names
from blm.inputs.new_rows import noise_from_weights
from blm.inputs.saved_labels import labels_from_state, labels_state


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """A stack of models, responses that share X, or groups of rows.

    Attributes
    ----------
    kind : {"model", "response", "group"}
    labels : array, or None
        Those of the groups, sorted.
    unlabelled : int
        The rows dropped because their label was missing.
    column : str, or None
        The column of a frame that the labels of the groups came from.
    responses : tuple of str, or None
        The names of the responses, if they came in a frame.
    """

    kind: str
    labels: NDArray[Any] | None = None
    unlabelled: int = 0
    column: str | None = None
    responses: Names | None = None

    def keys(self, count: int) -> Any:
        """Return what each model is called: its label, its name or its position."""
        return self.labels if self.labels is not None else self.responses or range(count)

    def describe(self, count: int) -> str:
        """Return words such as "3 groups"."""
        return f"{count:,} {self.kind}{'s' * (count != 1)}"

    def name(self, index: int) -> str:
        """Return words such as "group 'a'"."""
        return f"{self.kind} {_show(self.keys(index + 1)[index])}"

    def select(self, models: Indices) -> "Batch":
        """Return the batch of some of the models."""
        if self.responses is not None:
            names = tuple(self.responses[i] for i in models)
            return Batch(self.kind, responses=names) if len(set(names)) == len(names) else RESPONSES
        if self.labels is None:
            return self
        if (np.diff(models) <= 0).any():
            raise ValueError("groups must be picked in their order, and each only once")
        return dataclasses.replace(self, labels=self.labels[models], unlabelled=0)

    def find(self, groups: Any, m: int) -> tuple[Indices, NDArray[Any]]:
        """Return the model of each of ``m`` rows, and the labels that have none.

        A row with the j-th of those labels gets -1 - j.
        """
        assert self.labels is not None
        asked, codes = factorize(groups, m, allow_missing=False)
        try:
            both = factorize(join_labels(self.labels, asked), len(self.labels) + len(asked), True)
        except (TypeError, ValueError):  # labels of another kind match none
            return -1 - codes, asked
        model_of = np.full(len(both.labels), -1)
        model_of[both.codes[: len(self.labels)]] = np.arange(len(self.labels))
        models = model_of[both.codes[len(self.labels) :]]
        unseen = models < 0
        models[unseen] = -1 - np.arange(np.count_nonzero(unseen))
        return models[codes], asked[unseen]

    def locate(self, groups: Any, m: int) -> Indices:
        """Return the model of each of ``m`` rows, or raise at a label that has none."""
        models, unseen = self.find(groups, m)
        if len(unseen):
            raise ValueError(
                f"groups has {len(unseen):,} unseen label{'s' * (len(unseen) > 1)}, which the fit "
                f"has no model for: {', '.join(map(_show, unseen[:5]))}"
            )
        return models

    def _state(self) -> dict[str, Any]:
        labels = None if self.labels is None else labels_state(self.labels)
        names = {"column": self.column, "responses": self.responses and list(self.responses)}
        state = {"kind": self.kind, "labels": labels, "unlabelled": self.unlabelled}
        return state | {key: value for key, value in names.items() if value is not None}

    @classmethod
    def _from_state(cls, state: dict[str, Any], count: int) -> "Batch":
        if state["kind"] == "response" and "responses" in state:
            return cls("response", responses=saved_names(state["responses"], count))
        if state["kind"] != "group":
            return {"model": MODELS, "response": RESPONSES}[state["kind"]]
        labels, codes = factorize(labels_from_state(state["labels"]), count, allow_missing=False)
        if (codes != np.arange(count)).any():
            raise ValueError("expected distinct labels in order")
        if not isinstance(column := state.get("column"), str | None):
            raise ValueError(f"expected the name of the groups' column; got {column!r}")
        return cls("group", labels, int(state["unlabelled"]), column)


MODELS, RESPONSES = Batch("model"), Batch("response")


def batch_of(data: Data) -> Batch | None:
    """Return how the models of these rows are told apart, or None if there is only one."""
    if data.groups is not None:
        unlabelled = int(np.count_nonzero(data.groups.codes < 0))
        return Batch("group", data.groups.labels, unlabelled, data.labels.group_column)
    if data.y.ndim == 1:
        return None
    if data.stacked:
        return MODELS
    return Batch("response", responses=names) if (names := data.labels.responses) else RESPONSES


def has_responses(batch: Batch | None) -> bool:
    """Return whether the models are responses that share X."""
    return batch is not None and batch.kind == "response"


def box_tuple_label(batch: Batch | None, groups: Any) -> Any:
    """Return one label of several parts as an array of no axes, and anything else as it is."""
    if (
        isinstance(groups, tuple)
        and batch is not None
        and batch.labels is not None
        and any(isinstance(label, tuple) for label in batch.labels[:1])
        and not all(isinstance(part, tuple) for part in groups)
    ):
        return np.fromiter([groups], object).reshape(())
    return groups


def bind_new_rows(
    batch: Batch | None, names: Names | None, X: Any, groups: Any, **others: Any
) -> tuple[Any, ...]:
    """Return ``X``, ``groups`` and the others as `bind` does, for rows that come after a fit.

    The labels come by default from the column that the fit's did. Other text is the name of a
    column if it can be nothing else, and otherwise one label for all the rows.
    """
    (X,) = bind(named_row(X, names))
    if batch is not None and batch.labels is not None and isinstance(X, (Frame, Mapping)):
        column = batch.column if groups is None else groups
        if (
            isinstance(column, str)
            and column in X
            and (column == batch.column or column not in (*(names or ()), *batch.labels.tolist()))
        ):
            return bind(X, groups=column, **others)
    if not isinstance(groups, str):
        return bind(X, groups=groups, **others)
    X, *values = bind(X, **others)
    return X, groups, *values


def _show(label: Any) -> str:
    return repr(str(label)) if isinstance(label, str) else str(label)


def unite(
    first: Batch | None, first_count: int, second: Batch | None, second_count: int
) -> tuple[Batch | None, int, list[Indices]]:
    """Return the batch of merged statistics, its size, and where each side's models go in it."""
    if first and second and first.labels is not None and second.labels is not None:
        joined = join_labels(first.labels, second.labels)
        labels, codes = factorize(joined, len(joined), allow_missing=False)
        batch = dataclasses.replace(
            first,
            labels=labels,
            unlabelled=first.unlabelled + second.unlabelled,
            column=first.column or second.column,
        )
        return batch, len(labels), np.split(codes, [first_count])
    if first and second and first.responses and second.responses:
        if differing := set(first.responses) ^ set(second.responses):
            raise ValueError(
                f"rows must have the same responses to be merged; only one has {sorted(differing)}"
            )
        place = {name: i for i, name in enumerate(first.responses)}
        targets = np.array([place[name] for name in second.responses])
        return first, first_count, [np.arange(first_count), targets]
    if (first and first.kind) != (second and second.kind) or first_count != second_count:
        ours, theirs = (
            "one model" if batch is None else batch.describe(count)
            for batch, count in [(first, first_count), (second, second_count)]
        )
        raise ValueError(f"rows must be for the same models to be merged; got {ours} and {theirs}")
    return second if first is RESPONSES else first, first_count, [np.arange(first_count)] * 2


def _blank(rows: tuple[NDArray[Any], ...], unlabelled: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Return the rows with a NaN in each that has no label, so that any model predicts NaN."""
    first, *others = rows
    if not (isinstance(first, np.ndarray) and first.size):
        raise ValueError(
            f"groups has a missing label at row {unlabelled.argmax()}; leave such rows out"
        )
    return np.where(unlabelled, np.nan, first.T).T, *others


def prediction_layout(
    batch: Batch | None,
    models: tuple[int, ...],
    rows: tuple[NDArray[Any], ...],
    groups: Any,
    weights: Any,
    allow_unseen: bool = False,
) -> dict[str, Any]:
    """Check new rows against the models; return the arguments of `Query` that pair them.

    With ``allow_unseen``, labels that have no model are listed under "unseen" rather than refused.
    "rows" are those given, with NaN where the label is missing.
    """
    shape, grouped = rows[0].shape, batch is not None and batch.labels is not None
    if len(shape) == 3 and (batch is not MODELS or shape[:1] != models):
        stacked = f" or ({models[0]}, m, p)" if batch is MODELS else ""
        raise ValueError(f"X must have shape (m, p){stacked}; got shape {shape}")
    if grouped != (groups is not None):
        column = f", or the column {batch.column!r} in X" if batch and batch.column else ""
        raise ValueError(
            f"the fit had groups, so predict needs groups=, a label for each row{column}"
            if grouped
            else "the fit had no groups, so predict takes none"
        )
    m = shape[len(shape) == 3]
    values = 2 * m * (models[0] if models and not grouped else 1)
    check_memory(values, "the predictions", "predict fewer rows at a time")
    if has_responses(batch) and weights is not None:
        weights = numbers(weights, "weights").T
    layout = {
        "noise": noise_from_weights(weights, (m,) if grouped else (*models, m)),
        "models_last": has_responses(batch),
        "rows": rows,
    }
    if batch and grouped:
        labels, codes = factorize(label_each(groups, m), m, allow_missing=True)
        if allow_unseen:
            index, layout["unseen"] = batch.find(labels, len(labels))
        else:
            index = batch.locate(labels, len(labels))
        layout["index"] = np.append(index, 0)[codes]
        if (unlabelled := codes < 0).any():
            layout["rows"] = _blank(rows, unlabelled)
    return layout
