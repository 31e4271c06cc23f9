"""How the models of a fit are told apart."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.arguments import position_in
from blm._common.typing import Indices
from blm._data.frames import KeyNames
from blm._data.groups import factorize, join_labels, paired_parts
from blm._data.names import Names, saved_names


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """The models of a fit: one alone, a stack, responses that share X, or groups of rows.

    Attributes
    ----------
    kind : {"single", "model", "response", "group"}
    count : int
    labels : array, or None
        Those of the groups, sorted.
    unlabelled : int
        The rows dropped because their label was missing.
    responses : tuple of str, or None
        The names of the responses, if they came in a frame.
    shape : tuple of int
        The leading axes of a result: none for a single model.
    each : int or slice
        The index that takes an array with a row for each model to the shape of a result.
    """

    kind: str
    count: int
    labels: NDArray[Any] | None = None
    unlabelled: int = 0
    responses: Names | None = None
    shape: tuple[int, ...] = dataclasses.field(init=False)
    each: Any = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        is_single = self.kind == "single"
        object.__setattr__(self, "shape", () if is_single else (self.count,))
        object.__setattr__(self, "each", 0 if is_single else slice(None))

    @classmethod
    def numbered(cls, count: int) -> "Batch":
        """Return groups that are labelled by their positions."""
        labels = np.arange(count)
        labels.flags.writeable = False
        return cls("group", count, labels)

    @property
    def index(self) -> dict[str, Any]:
        """The level that the models add to the index of a table, if they add one."""
        return {} if self.kind == "single" else {self.kind: self.keys}

    @property
    def keys(self) -> Any:
        """What each model is called: its label, its name or its position."""
        return self.labels if self.labels is not None else self.responses or range(self.count)

    def describe(self) -> str:
        """Return words such as "3 groups"."""
        if self.kind == "single":
            return "one model"
        return f"{self.count:,} {self.kind}{'s' * (self.count != 1)}"

    def name(self, index: int) -> str:
        """Return words such as "group 'a'"."""
        return f"{self.kind} {_show(self.keys[index])}"

    def place(self, index: int) -> str:
        """Return words such as "In group 'a': ", to start a sentence about one of several."""
        return "" if self.kind == "single" else f"In {self.name(index)}: "

    def is_same(self, other: "Batch") -> bool:
        """Return whether both have the same models, in the same order."""
        if (self.kind, self.count) != (other.kind, other.count):
            return False
        if self.responses and other.responses:
            return self.responses == other.responses
        return self.labels is None or np.array_equal(self.labels, np.asarray(other.labels))

    def require_single(self, what: str) -> None:
        """Raise unless there is one model, with no axis of its own."""
        if self.kind != "single":
            raise ValueError(f"{what} needs one model; got {self.describe()}")

    def positions(self, index: Any) -> int | Indices:
        """Return the models that a position, a slice, a mask or several positions pick."""
        if isinstance(index, (slice, list)) or np.ndim(index) == 1:
            return np.arange(len(self))[index]
        return position_in(index, len(self), "models")

    def __len__(self) -> int:
        if self.kind == "single":
            raise TypeError("this posterior is of one model, so it has no length or index")
        return self.count

    def select(self, models: int | Indices) -> "Batch":
        """Return the batch of one model, or of several."""
        if isinstance(models, int):
            return SINGLE
        if self.labels is not None:
            if (np.diff(models) <= 0).any():
                raise ValueError("groups must be picked in their order, and each only once")
            return Batch(self.kind, len(models), self.labels[models])
        names = tuple(self.responses[i] for i in models) if self.responses else ()
        is_named = bool(names) and len(set(names)) == len(names)
        return Batch(self.kind, len(models), responses=names if is_named else None)

    def unite(self, other: "Batch") -> tuple["Batch", list[Indices]]:
        """Return the batch of merged statistics, and where each side's models go in it."""
        if self.labels is not None and other.labels is not None:
            joined = join_labels(self.labels, other.labels)
            labels, codes = factorize(joined, len(joined), allow_missing=False)
            united = Batch(self.kind, len(labels), labels, self.unlabelled + other.unlabelled)
            return united, np.split(codes, [self.count])
        own = np.arange(self.count)
        if self.responses and other.responses:
            if differing := sorted(set(self.responses) ^ set(other.responses)):
                raise ValueError(
                    f"rows must have the same responses to be merged; only one has {differing}"
                )
            place = {name: i for i, name in enumerate(self.responses)}
            return self, [own, np.array([place[name] for name in other.responses])]
        if (self.kind, self.count) != (other.kind, other.count):
            raise ValueError(
                "rows must be for the same models to be merged; "
                f"got {self.describe()} and {other.describe()}"
            )
        return other if other.responses else self, [own, own]

    @property
    def has_tuples(self) -> bool:
        """Whether the models are groups whose labels have several parts."""
        return self.labels is not None and any(isinstance(v, tuple) for v in self.labels[:1])

    def boxed(self, groups: Any) -> Any:
        """Return one label of several parts as an array of no axes, and anything else as it is."""
        if (
            isinstance(groups, tuple)
            and not isinstance(groups, KeyNames)
            and self.has_tuples
            and not all(isinstance(part, tuple) for part in groups)
        ):
            return np.fromiter([groups], object).reshape(())
        return groups

    def locate(self, labels: Any) -> Indices:
        """Return the model of each of some distinct labels, or raise at one that has none."""
        if self.labels is None:
            raise ValueError("this posterior has no groups; pass groups= to fit")
        asked, codes = factorize(labels, len(labels), allow_missing=False)
        models = match_labels(self.labels, asked)
        if len(unseen := asked[models < 0]):
            raise ValueError(
                f"groups has {len(unseen):,} unseen label{'s' * (len(unseen) > 1)}, which the fit "
                f"has no model for: {', '.join(map(_show, unseen[:5]))}"
            )
        return models[codes]

    def state(self) -> dict[str, Any]:
        """Return the batch as a file holds it."""
        from blm._data.saved_labels import labels_state

        labels = None if self.labels is None else labels_state(self.labels)
        state = {"kind": self.kind, "labels": labels, "unlabelled": self.unlabelled}
        return state | ({"responses": list(self.responses)} if self.responses else {})

    @classmethod
    def from_state(cls, state: dict[str, Any], count: int) -> "Batch":
        """Undo `state`, for statistics of ``count`` models."""
        from blm._data.saved_labels import labels_from_state

        kind = state["kind"]
        if kind == "response" and "responses" in state:
            return cls(kind, count, responses=saved_names(state["responses"], count))
        if kind in ("model", "response"):
            return cls(kind, count)
        if kind != "group":
            raise ValueError(f"expected a kind of batch; got {kind!r}")
        labels, codes = factorize(labels_from_state(state["labels"]), count, allow_missing=False)
        if (codes != np.arange(count)).any():
            raise ValueError("expected distinct labels in order")
        return cls(kind, count, labels, int(state["unlabelled"]))


SINGLE = Batch("single", 1)


def match_labels(known: NDArray[Any], asked: NDArray[Any]) -> Indices:
    """Return the position among the ``known`` labels of each of some others, or -1."""
    try:
        both = factorize(join_labels(known, asked), len(known) + len(asked), allow_missing=True)
    except (TypeError, ValueError):  # labels of another kind match none
        return np.full(len(asked), -1)
    position = np.full(len(both.labels), -1)
    position[both.codes[: len(known)]] = np.arange(len(known))
    return position[both.codes[len(known) :]]


def check_unseen(known: NDArray[Any], unseen: NDArray[Any], name: str) -> None:
    """Raise if labels that would make new groups look like slips for the ``known`` ones."""
    if not (len(known) and len(unseen)):
        return
    for ours, theirs in paired_parts(known, unseen):
        _check_unseen_part(ours, theirs, name)
    try:
        factorize(join_labels(known[:1], unseen), 1 + len(unseen), allow_missing=True)
    except (TypeError, ValueError):
        # A word such as "new" cannot have been meant for a number or a date, but "309" can.
        text = [label for label in (*unseen, *known) if isinstance(label, str)]
        if text and not any(label.lstrip(" +-.")[:1].isdigit() for label in text):
            return
        raise ValueError(
            f"{name} has the unseen label {_show(unseen[0])}, which is of another type than the "
            f"fit's labels, such as {_show(known[0])}; convert the labels to that type"
        ) from None
    if not isinstance(known[0], str):
        return
    spellings = {_plainly(label): label for label in known.tolist()}
    if len(spellings) < len(known):  # case or spaces tell these labels apart, so they are meant
        return
    for label in unseen.tolist():
        if (meant := spellings.get(_plainly(label))) is not None:
            raise ValueError(
                f"{name} has the unseen label {label!r}, which differs only in case or spaces from "
                f"the fit's {meant!r}; spell it that way, or give a new group a distinct label"
            )


def _check_unseen_part(known: NDArray[Any], asked: NDArray[Any], name: str) -> None:
    try:
        known, asked = (factorize(part, len(part), True).labels for part in (known, asked))
    except TypeError:  # a part whose kind varies from label to label
        return
    check_unseen(known, asked[match_labels(known, asked) < 0], name)


def _plainly(label: str) -> str:
    return label.strip().casefold()


def _show(label: Any) -> str:
    return repr(str(label)) if isinstance(label, str) else str(label)
