"""Group labels of any ordinary type, as integer codes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._common.typing import Indices
from blm._core import number_labels
from blm._data.columns import is_series, read_labels


class Groups(NamedTuple):
    """The distinct labels in order, and each row's index into them; -1 where it has no label."""

    labels: NDArray[Any]
    codes: Indices


def factorize(groups: Any, n: int, allow_missing: bool) -> Groups:
    """Return the groups of ``n`` rows."""
    if isinstance(groups, str):
        raise ValueError(
            f"groups must have one label for each row, so shape ({n},); got {groups!r}, "
            "which can name a column only if X is a frame"
        )
    groups, codes = read_labels(groups) if is_series(groups) else (groups, None)
    labels = _label_array(groups)
    shape = labels.shape if codes is None else codes.shape
    if shape != (n,):
        raise ValueError(
            f"groups must have one label for each row, so shape ({n},); got shape {shape}"
        )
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


def label_each(groups: Any, n: int) -> Any:
    """Return a label for each of ``n`` rows, given those or one for all."""
    if isinstance(groups, np.ndarray) and groups.ndim == 0:
        return np.repeat(groups, n)
    if groups is None or (hasattr(groups, "__len__") and not isinstance(groups, (str, bytes))):
        return groups
    return np.repeat(label_array([groups]), n)


def _label_array(groups: Any) -> NDArray[Any]:
    if isinstance(groups, Sequence) and not isinstance(groups, (str, bytes)):
        # NumPy would turn mixed labels into text, and tuples into columns.
        return np.fromiter(groups, object, len(groups))
    if np.ma.is_masked(groups):
        return np.where(groups.mask, np.array(None), groups.data.astype(object))
    return np.asarray(groups)


def join_labels(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return two arrays of labels end to end, where 1 stays apart from "1"."""
    if not (len(first) and len(second)):
        return first if len(first) else second
    kinds = {first.dtype.kind, second.dtype.kind}
    for kind, dtype in [("M", "datetime64"), ("m", "timedelta64")]:
        if kind in kinds:  # times may also be given as objects or text, but never as numbers
            if not kinds <= {kind, "O", "U", "T"}:
                raise TypeError(
                    f"groups must be labels of one kind; got {first.dtype} and {second.dtype}"
                )
            return np.concatenate([labels.astype(dtype) for labels in (first, second)])
    return np.concatenate([first, second], dtype=None if len(kinds) == 1 else object)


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
