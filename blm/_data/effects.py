"""The columns of a multilevel model whose coefficients share variances that the data tell."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from blm._common.typing import Array, Indices
from blm._data.batch import check_unseen, match_labels
from blm._data.groups import Groups, factorize, join_labels, label_array
from blm._data.names import Names


class Effects(NamedTuple):
    """Terms that vary by one factor, or the bends of one smooth.

    Attributes
    ----------
    name : str
        The factor, such as "school" or "school:class", or the smooth, such as "s(x)".
    terms : tuple of str
    blocks : tuple of int
        The sizes of the runs of terms that are correlated.
    columns : array of shape (n, terms)
    groups : Groups, or None for a smooth
    """

    name: str
    terms: Names
    blocks: tuple[int, ...]
    columns: Array
    groups: Groups | None

    def followed_by(self, other: "Effects") -> "Effects":
        """Return these rows and then the others, which may bring new levels."""
        groups = None
        if self.groups is not None and other.groups is not None:
            (ours, first), second = self.groups, other.groups.codes
            theirs, _ = self._match(other.groups.labels)
            labels, places = factorize(join_labels(ours, theirs), len(ours) + len(theirs), False)
            groups = Groups(labels, places[np.concatenate([first, len(ours) + second])])
        return self._replace(columns=np.vstack([self.columns, other.columns]), groups=groups)

    def take(self, rows: Indices) -> "Effects":
        """Return some of the rows."""
        groups = self.groups and self.groups._replace(codes=self.groups.codes[rows])
        return self._replace(columns=self.columns[rows], groups=groups)

    def positions_of(self, asked: Groups) -> Indices:
        """Return each asked row's level. Unseen ones are numbered on from the last; none is -1."""
        assert self.groups is not None
        known = self.groups.labels
        if asked.labels is known:
            return asked.codes
        _, places = self._match(asked.labels)
        places[places < 0] = len(known) + np.arange(np.count_nonzero(places < 0))
        return np.append(places, -1)[asked.codes]

    def _match(self, labels: np.ndarray) -> tuple[np.ndarray, Indices]:
        """Return labels as the fit writes them, and their levels or -1. A likely slip raises."""
        assert self.groups is not None
        known, name = self.groups.labels, repr(self.name)
        places = match_labels(known, labels)
        if ":" in self.name and len(known) and isinstance(known[0], tuple) and (places < 0).any():
            # Libraries differ in their types for dates, so combinations are matched part by part.
            parts = [
                _respelt(ours, theirs, name)
                for ours, theirs in zip(
                    zip(*known, strict=True), zip(*labels, strict=True), strict=True
                )
            ]
            labels = np.fromiter(zip(*parts, strict=True), object, len(labels))
            places = match_labels(known, labels)
        check_unseen(known, labels[places < 0], name)
        return labels, places


class LevelSums(NamedTuple):
    """Functions that each take a weighted sum of one factor's effects, over many levels.

    ``weights`` is a sparse array, (functions, labels × terms), with a label's terms side by side.
    """

    name: str
    labels: np.ndarray
    weights: Any

    def positions_in(self, fitted: Effects) -> Indices:
        """Return each label's level, as `Effects.positions_of` numbers them."""
        return fitted.positions_of(Groups(self.labels, np.arange(len(self.labels))))


def _respelt(known: tuple[object, ...], asked: tuple[object, ...], name: str) -> list[object]:
    """Return labels with each that is known replaced by its known form."""
    distinct = list(dict.fromkeys(known))
    ours, theirs = label_array(distinct), label_array(list(asked))
    places = match_labels(ours, theirs)
    check_unseen(ours, theirs[places < 0], name)
    return [label if i < 0 else distinct[i] for i, label in zip(places, asked, strict=True)]


def named(known: Sequence[Effects], factor: str) -> Effects:
    """Return the effects of a factor, whose columns may be named in any order."""
    for effects in known:
        if sorted(effects.name.split(":")) == sorted(str(factor).split(":")):
            return effects
    names = [effects.name for effects in known]
    raise ValueError(f"no effect varies by {factor!r}; the model's factors are {names}")


def crossed(parts: list[Groups]) -> Groups:
    """Return the combinations of some factors that occur, each labelled by a tuple."""
    if len(parts) == 1:
        return parts[0]
    codes, firsts = parts[0].codes, np.empty(0, np.intp)
    for part in parts[1:]:
        whole = np.flatnonzero((codes >= 0) & (part.codes >= 0))
        pairs = codes[whole] * len(part.labels) + part.codes[whole]
        _, firsts, ranks = np.unique(pairs, return_index=True, return_inverse=True)
        codes, firsts = np.full(len(codes), -1), whole[firsts]
        codes[whole] = ranks
    labels = zip(*(_scalars(part.labels[part.codes[firsts]]) for part in parts), strict=True)
    return Groups(np.fromiter(labels, object, len(firsts)), codes)


def _scalars(labels: np.ndarray) -> list[object]:
    return list(labels) if labels.dtype.kind in "Mm" else labels.tolist()  # which keeps dates
