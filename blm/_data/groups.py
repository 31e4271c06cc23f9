"""Group labels of any ordinary type, as integer codes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Indices
from blm._core import number_labels
from blm._data.arrays import is_foreign_array, real_array
from blm._data.columns import is_series, read_labels, without_unused
from blm._data.frames import as_frame, is_frame, is_list_of_names

#: With fewer rows, a hash table takes less time than the calls that would avoid it.
_MANY_LABELS = 2000


class Groups(NamedTuple):
    """The distinct labels in order, and each row's index into them; -1 where it has no label."""

    labels: NDArray[Any]
    codes: Indices


@dataclasses.dataclass(frozen=True)
class KeyColumns:
    """Columns, by name, whose values together make each row's label, a tuple."""

    columns: Mapping[str, Any]


def factorize(groups: Any, n: int, allow_missing: bool) -> Groups:
    """Return the groups of ``n`` rows. Those of `KeyColumns` or a frame are labelled by tuples."""
    if is_frame(groups) and (frame := as_frame(groups, "groups")).names:
        groups = KeyColumns({name: frame[name] for name in frame})
    if isinstance(groups, KeyColumns):
        return _combine([_factorize_key(*key, n, allow_missing) for key in groups.columns.items()])
    if isinstance(groups, str):
        raise ValueError(
            f"groups must have one label for each row, so shape ({n},); got {groups!r}, "
            "which can name a column only if X is a frame"
        )
    groups, codes = read_labels(groups) if is_series(groups) else (groups, None)
    labels = _label_array(groups)
    shape = labels.shape if codes is None else codes.shape
    if shape != (n,):
        hint = ". A list can name columns only of a frame X that has them"
        raise ValueError(
            f"groups must have one label for each row, so shape ({n},); got shape {shape}"
            + hint * (codes is None and is_list_of_names(groups))
        )
    if codes is None and (dense := _dense_integers(labels)):
        return dense
    try:
        if codes is None:
            firsts, codes = number_labels(labels)
            labels = labels[firsts]
        distinct, ranks = _sort(labels)
    except TypeError as error:
        kinds = {type(label): label for label in labels.tolist() if not _is_missing(label)}
        cause = f"got {' and '.join(map(repr, kinds.values()))}" if len(kinds) > 1 else error
        raise TypeError(
            f"groups must be labels of one kind, which can be sorted: {cause}"
        ) from None
    if codes.dtype != np.intp or (ranks != np.arange(len(ranks))).any():
        codes = np.append(ranks, -1).take(codes)
    distinct.flags.writeable = False
    if not allow_missing and n and codes.min() < 0:
        raise ValueError(
            f"groups has a missing label at row {codes.argmin()}; "
            'pass missing="drop" to leave such rows out'
        )
    return Groups(distinct, codes)


def _dense_integers(labels: NDArray[Any]) -> Groups | None:
    """Return the groups of many integers that lie close together, which need no hash or sort."""
    if len(labels) < _MANY_LABELS or labels.dtype.kind != "i":
        return None
    if (span := int(labels.max()) - (least := int(labels.min())) + 1) > len(labels):
        return None
    used, codes = without_unused(np.subtract(labels, least, dtype=np.intp), span)
    distinct = (used + least).astype(labels.dtype)
    distinct.flags.writeable = False
    return Groups(distinct, codes)


def factorize_as(name: str, labels: Any, n: int, allow_missing: bool) -> Groups:
    """Do as `factorize` does, for labels that an error should call ``name`` and not groups."""
    try:
        return factorize(labels, n, allow_missing)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("groups", name, 1)) from None


def _factorize_key(name: str, column: Any, n: int, allow_missing: bool) -> Groups:
    try:
        return factorize(label_each(column, n), n, allow_missing)
    except (TypeError, ValueError) as error:
        raise type(error)(f"column {name!r} of {error}") from None


def crossed(parts: list[Groups]) -> Groups:
    """Return the combinations of some factors that occur. One factor keeps its own labels."""
    return parts[0] if len(parts) == 1 else _combine(parts)


def _combine(parts: list[Groups]) -> Groups:
    """Return the combinations that occur, as tuples. A row that lacks any part has no label."""
    codes, places = parts[0].codes, [np.arange(len(parts[0].labels))]
    for part in parts[1:]:
        width = max(len(part.labels), 1)
        pairs = codes * width + part.codes
        pairs[(codes < 0) | (part.codes < 0)] = -1
        distinct, codes = factorize(pairs, len(pairs), allow_missing=True)
        if len(distinct) and distinct[0] < 0:
            distinct, codes = distinct[1:], codes - 1
        earlier, own = np.divmod(distinct, width)
        places = [*(place[earlier] for place in places), own]
    values = (_scalars(part.labels[place]) for part, place in zip(parts, places, strict=True))
    labels = np.fromiter(zip(*values, strict=True), object, len(places[0]))
    labels.flags.writeable = False
    return Groups(labels, codes)


def _scalars(labels: NDArray[Any]) -> list[object]:
    return list(labels) if labels.dtype.kind in "Mm" else labels.tolist()  # which keeps dates


def label_each(groups: Any, n: int) -> Any:
    """Return a label for each of ``n`` rows, given those or one for all."""
    if groups is None or isinstance(groups, KeyColumns):
        return groups
    if getattr(groups, "ndim", 1) == 0 and hasattr(groups, "__len__"):  # an array of no axes
        return np.repeat(_label_array(groups), n)
    if hasattr(groups, "__len__") and not isinstance(groups, (str, bytes)):
        return groups
    return np.repeat(label_array([groups]), n)


def _label_array(groups: Any) -> NDArray[Any]:
    if isinstance(groups, Sequence) and not isinstance(groups, (str, bytes)):
        # NumPy would turn mixed labels into text, and tuples into columns.
        return np.fromiter(groups, object, len(groups))
    if np.ma.is_masked(groups):
        return np.where(groups.mask, np.array(None), groups.data.astype(object))
    if is_foreign_array(type(groups)):
        return real_array(groups, "groups")
    return np.asarray(groups)


def join_labels(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return two arrays of labels end to end, where 1 stays apart from "1"."""
    if not (len(first) and len(second)):
        return first if len(first) else second
    if _differ_in_times(first[0], second[0]) and (parts := paired_parts(first, second)):
        joined = (_scalars(join_labels(*pair)) for pair in parts)
        return np.fromiter(zip(*joined, strict=True), object, len(first) + len(second))
    kinds = {first.dtype.kind, second.dtype.kind}
    for kind, dtype in [("M", "datetime64"), ("m", "timedelta64")]:
        if kind in kinds:  # times may also be given as objects or text, but never as numbers
            if not kinds <= {kind, "O", "U", "T"}:
                raise TypeError(
                    f"groups must be labels of one kind; got {first.dtype} and {second.dtype}"
                )
            return np.concatenate([labels.astype(dtype) for labels in (first, second)])
    return np.concatenate([first, second], dtype=None if len(kinds) == 1 else object)


def _differ_in_times(first: Any, second: Any) -> bool:
    """Return whether two tuples write a date or a duration differently, as libraries do."""
    return (
        isinstance(first, tuple)
        and isinstance(second, tuple)
        and any(
            np.asarray(ours).dtype != np.asarray(theirs).dtype
            for ours, theirs in zip(first, second, strict=False)
            if {type(ours), type(theirs)} & {np.datetime64, np.timedelta64}
        )
    )


def paired_parts(first: NDArray[Any], second: NDArray[Any]) -> list[tuple[Any, Any]]:
    """Return both sides' values of each part, if all the labels are tuples of one length."""
    if not first.dtype.kind == second.dtype.kind == "O":
        return []
    sizes = {len(label) if isinstance(label, tuple) else 0 for label in (*first, *second)}
    if len(sizes) > 1:
        return []
    return [
        (label_array([label[j] for label in first]), label_array([label[j] for label in second]))
        for j in range(sizes.pop())
    ]


def _sort(labels: NDArray[Any]) -> Groups:
    """Return the groups of labels that differ as bytes. Equal ones, as 0.0 and -0.0, are joined."""
    if labels.dtype.kind in "OST":
        return _sort_objects(labels.tolist())
    distinct, codes = np.unique(labels, return_inverse=True)
    if len(distinct) and distinct[-1] != distinct[-1]:  # NaN and NaT sort last
        distinct = distinct[:-1]
        codes[codes == len(distinct)] = -1
    return Groups(distinct, codes)


def _sort_objects(labels: list[Any]) -> Groups:
    """Return the groups of distinct labels."""
    present = [i for i, label in enumerate(labels) if type(label) is str or not _is_missing(label)]
    present.sort(key=labels.__getitem__)
    codes = np.full(len(labels), -1, np.intp)
    codes[present] = np.arange(len(present))
    return Groups(label_array([labels[i] for i in present]), codes)


def label_array(labels: list[Any]) -> NDArray[Any]:
    """Return labels in an array of their own type, where NumPy has one that keeps them all."""
    boxed = np.fromiter(labels, object, len(labels))
    if all(issubclass(kind, (str, int, float, np.generic)) for kind in set(map(type, labels))):
        typed = np.array(labels)
        if (typed.astype(object) == boxed).all():
            return typed
    return boxed


def _is_missing(label: Any) -> bool:
    equal = label == label  # false for NaN and NaT, and neither true nor false for pandas' NA
    return label is None or not (equal is True or equal is np.True_)
