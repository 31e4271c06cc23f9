"""The columns of a multilevel model whose coefficients share variances that the data tell."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from blm._common.typing import Array, Indices
from blm._data.batch import check_unseen, match_labels
from blm._data.groups import Groups, factorize, join_labels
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
            theirs = other.groups.labels
            check_unseen(ours, theirs[match_labels(ours, theirs) < 0], repr(self.name))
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
        places = match_labels(known, asked.labels)
        check_unseen(known, asked.labels[places < 0], repr(self.name))
        places[places < 0] = len(known) + np.arange(np.count_nonzero(places < 0))
        return np.append(places, -1)[asked.codes]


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


def named(known: Sequence[Effects], factor: str) -> Effects:
    """Return the effects of a factor, whose columns may be named in any order."""
    for effects in known:
        if sorted(effects.name.split(":")) == sorted(str(factor).split(":")):
            return effects
    names = [effects.name for effects in known]
    raise ValueError(f"no effect varies by {factor!r}; the model's factors are {names}")
