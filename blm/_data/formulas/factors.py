"""The value of one factor of a formula: numbers, or labels and their coding."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use
from numpy.typing import NDArray

from blm._backend.memory import check_memory
from blm._common.typing import Indices
from blm._data.arrays import ancestry
from blm._data.cells import looks_numeric, measured_cell
from blm._data.columns import (
    declared_levels,
    is_series,
    is_text,
    read_numbers,
    refuse_numbers_as_text,
)
from blm._data.frames import Columns, numbers
from blm._data.groups import Groups, factorize, factorize_as, join_labels
from blm._data.spellings import MOST_COMPARED, two_spellings

Mask = NDArray[np.bool_]

#: From this many levels, dummies are built sparse.
_SPARSE_LEVELS = 500


class Categories(NamedTuple):
    """What ``C(...)`` gives. It takes the arguments of formulaic's, and leaves the coding to us."""

    data: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None
    spans_intercept: bool = True


@dataclasses.dataclass
class Numbers:
    """A numeric factor. If its columns sum to a constant, ``spare`` is the one to give up."""

    columns: dict[str, NDArray[Any]]
    spare: str | None = None

    @property
    def spans_intercept(self) -> bool:
        return self.spare is not None

    def missing(self) -> list[Mask]:
        return [np.isnan(column) for column in self.columns.values()]

    def blank(self, rows: Mask) -> None:
        self.columns = {name: np.where(rows, np.nan, c) for name, c in self.columns.items()}

    def take(self, rows: slice) -> "Numbers":
        return Numbers({name: c[rows].copy() for name, c in self.columns.items()}, self.spare)

    def extremes(self) -> list[int]:
        """Return the rows with the least and greatest values of the first and last columns."""
        columns = list(self.columns.values())
        return [row for column in columns[:1] + columns[1:][-1:] for row in extreme_rows(column)]

    def agrees(self, part: "Numbers | Levels", rows: Indices) -> bool:
        """Return whether ``part`` has, up to rounding, the values of these rows."""
        if not isinstance(part, Numbers):
            return False
        for name in self.columns.keys() & part.columns.keys():  # `Formula` refuses any others
            ours, theirs = self.columns[name][rows], part.columns[name]
            rounding = np.finfo(ours.dtype if ours.dtype.kind == "f" else float).eps ** 0.75
            sample = self.columns[name][:: len(self.columns[name]) // 16 + 1]
            size = np.abs(sample[np.isfinite(sample)], dtype=float).max(initial=0)
            if not np.allclose(theirs, ours, rounding, rounding * size, equal_nan=True):
                return False
        return True

    def coded(self, reduced: bool) -> Columns:
        names = tuple(name for name in self.columns if not (reduced and name == self.spare))
        return Columns(tuple(self.columns[name] for name in names), names)


@dataclasses.dataclass
class Seen:
    """The sorted labels of some rows, their counts, and any order that their type declares."""

    labels: NDArray[Any]
    counts: NDArray[Any]
    declared: list[Any] | None

    def __add__(self, later: "Seen") -> "Seen":
        both = join_labels(self.labels, later.labels)
        labels, codes = factorize(both, len(both), allow_missing=False)
        counts = np.bincount(codes, np.r_[self.counts, later.counts]).astype(np.int64)
        declared = later.declared
        if self.declared is not None:
            declared = list(dict.fromkeys(self.declared + (declared or [])))
        return Seen(labels, counts, declared)

    def levels(self) -> list[Any]:
        """Return the labels in the order of a model's columns."""
        used = _plain(self.labels.tolist())
        present = set(used)
        return used if self.declared is None else [a for a in self.declared if a in present]


class Levels:
    """A categorical factor: its ``levels``, and each row's index into them, or -1 at a null."""

    def __init__(self, text: str, given: Categories, n: int) -> None:
        self._text, self._given, self.spans_intercept = text, given, given.spans_intercept
        labels, self._codes = factorize_as(repr(text), given.data, n, allow_missing=True)
        if labels.dtype.kind in "Mm" and np.datetime_data(labels.dtype)[0] == "ns":
            labels = labels.astype(f"{labels.dtype.kind}8[us]")  # tolist makes integers of ns
        self._labels, self.levels = labels, _plain(labels.tolist())

    def missing(self) -> list[Mask]:
        return [self._codes < 0]

    def blank(self, rows: Mask) -> None:
        self._codes = np.where(rows, -1, self._codes)

    def take(self, rows: slice) -> "Levels":
        part = copy.copy(self)
        part._given, part._codes = self._given._replace(data=None), self._codes[rows].copy()
        return part

    def extremes(self) -> list[int]:
        """Return a row with the first level and a row with the last."""
        return extreme_rows(np.where(self._codes < 0, np.nan, self._codes))

    def agrees(self, part: "Numbers | Levels", rows: Indices) -> bool:
        """Return whether ``part`` has the labels of these rows."""
        if not isinstance(part, Levels):
            return False
        place = {level: i for i, level in enumerate(self.levels)}
        places = np.array([*(place.get(level, len(place)) for level in part.levels), -1])
        return np.array_equal(places[part._codes], self._codes[rows])

    def _counts(self, dropped: Mask | None) -> Indices:
        codes = self._codes if dropped is None else self._codes[~dropped]
        return np.bincount(codes + 1)[1:]

    def choose_levels(self, dropped: Mask | None) -> list[Any]:
        """Return the levels given to ``C``, or else those of the rows that stay, in order."""
        if self._given.levels is not None:
            return _plain(self._given.levels)
        return self.seen(dropped).levels()

    def seen(self, dropped: Mask | None) -> Seen:
        """Return the labels of the rows that stay. It must come before `recode`."""
        counts, declared = self._counts(dropped), declared_levels(self._given.data)
        used = np.flatnonzero(counts)
        return Seen(self._labels[used], counts[used], declared and _plain(declared))

    def recode(self, levels: list[Any], dropped: Mask | None) -> None:
        """Index the rows into other levels. Only a dropped row may have none of them."""
        if levels == self.levels:
            self.levels = levels  # 6 equals 6.0, but they would name their columns differently
            return
        place = {level: i for i, level in enumerate(levels)}
        places = np.array([*(place.get(level, -1) for level in self.levels), -1])
        used = np.flatnonzero(self._counts(dropped))
        if unseen := [self.levels[i] for i in used if places[i] < 0]:
            raise ValueError(
                f"{self._text!r} has the unseen level{'s' * (len(unseen) > 1)} "
                f"{', '.join(map(repr, unseen[:5]))}; the model has {levels[:20]}. To allow for "
                "more, list them all when fitting, as in C(column, levels=[...])"
            )
        self.levels, self._codes = levels, places[self._codes]

    def coded(self, reduced: bool) -> Columns:
        """Return a vector for each column, or one sparse matrix for the dummies of many levels."""
        levels = self.levels
        if len(levels) <= reduced:
            return Columns((), ())
        contrasts = _contrasts(self._given.contrasts)
        label = contrasts.get_factor_format(levels, reduced_rank=reduced).format
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
        names = tuple(label(name=self._text, field=field) for field in fields)
        if len(levels) >= _SPARSE_LEVELS and type(contrasts).__name__ == "TreatmentContrasts":
            coding = contrasts.get_coding_matrix(levels, reduced_rank=reduced, sparse=True)
            gap = scipy.sparse.csr_array(([np.nan], ([0], [0])), shape=(1, len(names)))
            table = scipy.sparse.vstack([scipy.sparse.csr_array(coding), gap], format="csr")
            return Columns((table[self._codes],), names)
        check_memory(
            len(levels) * (len(self._codes) + 3 * len(levels)),
            f"the {len(levels):,} levels of {self._text!r}",
            "absorb it, as in 'y ~ x | g', pass it as groups=, or encode it as a sparse matrix",
        )
        table = np.full((len(names), len(levels) + 1), np.nan)
        if self._given.contrasts is None:  # plain dummies, for which formulaic would build a frame
            table[:, :-1] = np.eye(len(names), len(levels), int(reduced))
        else:
            table[:, :-1] = contrasts.get_coding_matrix(levels, reduced_rank=reduced).to_numpy().T
        return Columns(tuple(table.take(self._codes, axis=1)), names)


def extreme_rows(values: NDArray[Any]) -> list[int]:
    """Return where a vector of numbers or times is least and greatest, unless it is all missing."""
    present = np.flatnonzero(~np.isnan(values))
    if not len(present):
        return []
    values = values[present]
    return [int(present[values.argmin()]), int(present[values.argmax()])]


def refuse_misread_numbers(name: str, column: Any) -> None:
    """Raise if a column is text only because some of its numbers could not be read."""
    quoted = name if name.isidentifier() else f"`{name}`"
    refuse_numbers_as_text(column, f"column {name!r}", f"If it holds categories, write C({quoted})")


def read_column(name: str, column: Any, n: int, categorical: bool | None) -> Numbers | Levels:
    """Return a column as a factor. A fit checks that its text is meant as categories."""
    if categorical is not None or not is_text(column):
        return read_factor(name, column, n, bool(categorical))
    try:
        labels = Levels(name, Categories(column), n)
    except TypeError:  # numbers and text cannot be sorted together
        refuse_misread_numbers(name, column)
        raise
    if any(map(looks_numeric, labels.levels)) or measured_cell(labels.levels, n):
        refuse_misread_numbers(name, column)
    _refuse_two_spellings(name, labels.levels, "put the column in C(...)")
    return labels


def read_groups(name: str, column: Any, n: int, first: bool) -> Groups:
    """Return a column that effects vary by. Its ``first`` rows are checked for slips."""
    groups = factorize_as(repr(name), column, n, allow_missing=True)
    if first and groups.labels.dtype.kind in "UO" and len(groups.labels) <= MOST_COMPARED:
        _refuse_two_spellings(name, groups.labels.tolist(), "number the levels")
    return groups


def _refuse_two_spellings(name: str, levels: list[Any], remedy: str) -> None:
    if twins := two_spellings(levels, any_case=True):
        raise ValueError(
            f"column {name!r} has the levels {twins[0]!r} and {twins[1]!r}, which look like two "
            f"spellings of one; make them agree, or {remedy} to keep them apart"
        )


def _plain(labels: Any) -> list[Any]:
    """Return labels as text and numbers, which a file can hold. Others go by how they print."""
    items = (label.item() if isinstance(label, np.generic) else label for label in labels)
    return [item if isinstance(item, (str, int, float)) else str(item) for item in items]


def _contrasts(given: Any) -> Any:
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

    if given is None or isinstance(given, type):
        given = (given or TreatmentContrasts)()
    return given if isinstance(given, Contrasts) else CustomContrasts(given)


def read_factor(text: str, value: Any, n: int, categorical: bool | None) -> Numbers | Levels:
    """Return what a factor evaluated to. Its type decides, unless the fit has done so."""
    if not isinstance(value, Categories) and (
        is_text(value) if categorical is None else categorical
    ):
        value = Categories(value)
    if isinstance(value, Categories):
        return Levels(text, value, n)

    # pandas is slow to deny an attribute. formulaic's wrappers borrow its class, but not its type.
    kind: Any = type(value)
    is_bare = ("pandas", "Series") in ancestry(kind)
    about = None if is_bare else getattr(value, "__formulaic_metadata__", None)
    if about is not None:
        if about.encoder is not None:
            raise ValueError(f"{text!r} has an encoder of its own, which is not supported; use C()")
        value = value.__wrapped__
    if not is_series(value) and hasattr(value, "items"):
        fields = dict(value.items())
    else:
        array = read_numbers(value, repr(text)) if is_series(value) else numbers(value, repr(text))
        if array.ndim != 2:
            return Numbers({text: _column(text, array, n)})
        names = (about and about.column_names) or range(array.shape[1])
        fields = dict(zip(names, array.T, strict=True))
    columns = {f"{text}[{field}]": _column(text, part, n) for field, part in fields.items()}
    spans = about is not None and about.spans_intercept
    return Numbers(columns, f"{text}[{about.drop_field}]" if about and spans else None)


def _column(text: str, value: Any, n: int) -> NDArray[Any]:
    array = numbers(value, repr(text))
    if array.shape != (n,):
        raise ValueError(f"{text!r} must have a value for each of {n:,} rows; got {array.shape}")
    return array
