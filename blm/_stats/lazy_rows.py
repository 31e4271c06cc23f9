"""The arguments of a fit whose rows are read by batches, as many times as it needs."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from blm._common.progress import progress_bar
from blm._data import formulas
from blm._data.arguments import through_formula
from blm._data.binding import bind
from blm._data.blocks import Place, count_rows, has_rows, is_dask, is_dask_frame, take_rows
from blm._data.data import drops_missing
from blm._data.digests import Digest, digest
from blm._data.first_rows import needs_fit
from blm._data.frames import Frame, KeyNames, as_frame, is_list_of_names, names_keys
from blm._data.names import holders
from blm._data.schema import Schema
from blm._data.sources import READ_TWICE, DaskFrame, as_source, is_source
from blm._stats.tree import reduce_blocks

Sum = TypeVar("Sum")
Columns = tuple[str, ...]
#: A batch has about this many values, within these bounds on its rows.
_BATCH_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**21, 2**12, 2**17


def is_lazy(X: Any, y: Any, schema: Schema | None = None) -> bool:
    """Return whether `LazyRows` reads these arguments. With a ``schema``, they are later rows."""
    if isinstance(X, str):
        return is_source(y) or _is_dask_table(y)
    return is_source(X) or bool(schema and schema.formula and _is_dask_table(X))


def _is_dask_table(value: Any) -> bool:
    return is_dask_frame(value) and value.ndim == 2


def _is_name(value: Any) -> bool:
    return isinstance(value, (str, KeyNames)) or is_list_of_names(value)


class LazyRows:
    """A source with the arguments beside it, and any formula as fitted to all its rows.

    Parameters
    ----------
    missing : str
    rows : dict
        ``X``, ``y`` and the other arguments that may have an entry a row.
    schema : Schema, optional
        That of the model, if these are later rows.
    multilevel : bool
        Whether the caller can be given varying effects or smooths.
    rereads : str, optional
        What will call `sum` more than once, for messages.
    ordered : bool
        Whether that depends on the order of the rows.

    Attributes
    ----------
    is_kept : bool
        Whether the model needs all its rows at once, from `in_memory`.
    """

    def __init__(
        self,
        missing: str,
        rows: dict[str, Any],
        schema: Schema | None = None,
        *,
        multilevel: bool = True,
        rereads: str | None = None,
        ordered: bool = False,
    ) -> None:
        self._missing, self._drops = missing, drops_missing(missing)
        self._rereads, self._ordered = rereads, ordered
        self._text = rows["X"] if isinstance(rows["X"], str) else None
        self._others = dict(rows)
        native = self._others.pop("X")
        if self._text is not None:
            native = self._others.pop("y")
        self._source = source = DaskFrame(native) if is_dask(native) else as_source(native)
        self._digests: dict[Columns, Digest] = {}
        self._survey: formulas.Survey | None = None
        self._whole: formulas.Whole | None = None
        for name, value in self._others.items():
            if is_source(value):
                raise TypeError(f"{name} cannot be lazy too; make it a column, and pass its name")
        if names_keys(groups := rows["groups"], source.names):  # however few rows a batch has
            self._others["groups"] = KeyNames(groups)
        self._per_row = {name for name, value in self._others.items() if has_rows(name, value)}
        named = {k: v for k, v in self._others.items() if k not in self._per_row and v is not None}
        self._empty = as_frame(source.empty, "X" if self._text is None else "the frame")
        formula = schema.formula if schema else self._text
        used: Iterable[str] = source.names
        if schema:
            named = {k: v for k, v in schema.sources.items() if k != "y"} | named
            if schema.names is not None:
                used = schema.formula.variables if schema.formula else holders(schema.names, used)
            self.is_kept = bool(schema.formula and schema.formula.has_effects)
        else:
            naming = {name: value for name, value in named.items() if _is_name(value)}
            self._empty, self.is_kept = bind(self._empty, **naming).X, False
        if self._text is not None:
            used = formulas.Formula.names_in(self._text, self._empty.remaining())
            self.is_kept = formulas.needs_every_row(self._text, self._empty)
            if not multilevel and formulas.Formula.keeps_rows(self._text, self._empty.remaining()):
                raise needs_fit(self._text)
        self._groups = named.get("groups") if groups is None else self._others["groups"]
        self._columns = self._in_order(used, *map(self._names, named.values()))
        if formula is not None and not self.is_kept:
            self._survey = formulas.Survey(formula, self._empty)
        self._refuse_reader()

    def in_memory(self) -> dict[str, Any]:
        """Return the arguments, with a frame of the columns that they use."""
        frame, _ = self._gather(self._columns, self._columns, None, is_last=True)
        return _arguments(self._text, frame) | self._others

    def sum(self, function: Callable[..., Sum]) -> Sum:
        """Return the sum of a function of the arguments, over the batches."""
        if self._survey:
            self._prepare(self._survey)
            self._survey = None
        each = functools.partial(_with_arguments, function, self._text)
        return self._pass(each, self._columns, self._others, is_last=not self._rereads)

    def count(self) -> int:
        """Return the number of rows."""
        return self._pass(_count, self._columns[:1], {}, is_last=True)

    def _names(self, value: Any) -> list[str]:
        """Return the columns that an argument names."""
        names = [value] if isinstance(value, str) else value if _is_name(value) else []
        return [name for name in names if name in self._source.names]

    def _in_order(self, *names: Iterable[str]) -> Columns:
        wanted = set[str]().union(*names)
        return tuple(n for n in self._source.names if n in wanted) or self._source.names[:1]

    def _refuse_reader(self) -> None:
        if not self._source.is_reader or self.is_kept:
            return
        need, remedy = self._rereads, ""
        if self._survey and self._survey.held:
            need = f"{next(iter(self._survey.held))!r} may depend on all the rows, so it"
        elif self._survey and self._survey.unlisted and not need:
            need = f"finding the levels of {next(iter(self._survey.unlisted))!r}"
            remedy = "list them, as in C(column, levels=[...]), or "
        if need:
            raise ValueError(
                f"{need} needs a second pass, but a reader can be read only once; {remedy}"
                f"{READ_TWICE}"
            )

    def _prepare(self, survey: "formulas.Survey") -> None:
        """Make the passes that the formula needs before its columns can be built."""
        drops = self._drops and self._text is not None
        if survey.held:
            groups = self._groups if survey.has_lags else None
            keys = self._names(groups) if "groups" not in self._per_row else []
            held = self._in_order(survey.reads(survey.held.values()), keys)
            find = (
                functools.partial(_surveyed, formulas.Survey.find_gaps, survey, "drop")
                if drops
                else None
            )
            frame, found = self._gather(held, self._columns if drops else held, find)
            if not keys and "groups" not in self._per_row:  # one label for all the rows
                groups = None
            _surveyed(
                formulas.Survey.hold, survey, "raise", as_frame(frame, "X"), found, groups=groups
            )
            del frame, found
        self._whole, seen = survey.whole, _ByFactor()
        self._ordered |= bool(survey.whole.factors)
        if survey.unlisted:
            count = functools.partial(_count_levels, survey, self._missing)
            read = (
                self._columns if drops else self._in_order(survey.reads(survey.unlisted.values()))
            )
            seen = self._pass(count, read, self._others if drops else {})
        survey.finish(seen, self._empty)

    def _gather(
        self, held: Columns, read: Columns, find: Any, *, is_last: bool = False
    ) -> tuple[Any, list[Any]]:
        """Return some whole columns, and what ``find`` makes of each batch of those ``read``."""
        keep = functools.partial(_keep, self._source.keep, held, find)
        parts = self._pass(keep, read, self._others if find else {}, is_last=is_last)
        frame = self._source.join([part for part, _ in parts])
        return frame, [found for _, found in parts if find]

    def _pass(
        self,
        function: Callable[..., Sum],
        columns: Columns,
        others: dict[str, Any],
        *,
        is_last: bool = False,
    ) -> Sum:
        """Return the sum of ``function(frame, **others)``, or raise if the rows have changed."""
        watched = {seen for seen in self._digests if set(seen) <= set(columns)}
        watched |= set() if is_last else {columns}
        per_row = {name: value for name, value in others.items() if name in self._per_row}
        fixed = {name: value for name, value in others.items() if name not in per_row}
        (per_row if self._whole is not None and self._whole.factors else fixed)["whole"] = (
            self._whole
        )
        each = functools.partial(_visit, function, watched, **fixed)
        if isinstance(self._source, DaskFrame):
            labels = [label for label in self._source.native.columns if str(label) in columns]
            total = reduce_blocks(each, X=self._source.native[labels], **per_row)
        else:
            total = self._stream(each, columns, per_row)
        for seen, now in total.digests.items():
            before = self._digests.setdefault(seen, now)
            if before.n != now.n or before.contents != now.contents:
                raise _changed(f"{before.n:,} rows and then {now.n:,}" * (before.n != now.n))
            if self._ordered and before.order != now.order:
                raise _changed("its rows in another order")
        return total.value

    def _stream(
        self, each: Callable[..., "_Visited"], columns: Columns, per_row: dict[str, Any]
    ) -> "_Visited":
        def call(batch: Any, start: int) -> _Visited:
            stop = start + len(batch)
            return each(batch, **{k: take_rows(v, start, stop) for k, v in per_row.items()})

        call(self._source.empty, 0)  # mistakes fail before any rows are read
        width = max(len(columns), len(self._whole.formula.names) if self._whole is not None else 1)
        size = min(max(_BATCH_VALUES // width, _FEWEST_ROWS), _MOST_ROWS)
        total, start = None, 0
        with contextlib.closing(self._source.batches(columns, size)) as batches:
            for number, batch in enumerate(with_progress(batches)):
                _check_lengths(per_row, start + len(batch), is_all=False)
                with Place(number, start).numbering_rows():
                    part = call(batch, start)
                total, start = part if total is None else total + part, start + len(batch)
        _check_lengths(per_row, start, is_all=True)
        return total or call(self._source.keep(self._source.empty, columns), 0)


def with_progress(batches: Iterable[Any]) -> Iterator[Any]:
    """Yield the batches, and count them on a bar if they take long."""
    with progress_bar(None, None, "batch") as advance:
        for batch in batches:
            yield batch
            advance(1)


def _check_lengths(per_row: dict[str, Any], n: int, *, is_all: bool) -> None:
    for name, value in per_row.items():
        if (given := count_rows(value)) < n or (is_all and given > n):
            rows = f"{n:,} rows{'' if is_all else ' or more'}"
            if name == "whole":
                raise _changed(f"{given:,} rows and then {rows}")
            raise ValueError(
                f"{name} must have one value for each row of X, so {rows}; got {given:,}"
            )


def _changed(how: str) -> ValueError:
    return ValueError(
        f"the source was read twice, and gave {how or 'other values the second time'}. Make it "
        "repeatable, by sorting it and seeding anything random, or write it to a file first"
    )


class _Visited(NamedTuple):
    """A function's sum over some batches, and the digests of some sets of their columns."""

    value: Any
    digests: dict[Columns, Digest]

    def __add__(self, later: "_Visited") -> "_Visited":  # type: ignore[override]
        digests = {key: own.followed_by(later.digests[key]) for key, own in self.digests.items()}
        return _Visited(self.value + later.value, digests)


class _ByFactor(dict[str, Any]):
    def __add__(self, later: "_ByFactor") -> "_ByFactor":
        return _ByFactor({text: seen + later[text] for text, seen in self.items()})


# What is done with each batch. These are plain functions, since Dask sends them to its workers.


def _visit(function: Any, watched: set[Columns], X: Any, whole: Any, **others: Any) -> _Visited:
    frame = as_frame(X, "X")
    frame.whole = whole
    return _Visited(function(frame, **others), {key: digest(frame, key) for key in watched})


def _arguments(text: str | None, frame: Any) -> dict[str, Any]:
    return {"X": frame} if text is None else {"X": text, "y": frame}


def _with_arguments(function: Any, text: str | None, frame: Frame, **others: Any) -> Any:
    return function(**_arguments(text, frame), **others)


def _count(frame: Frame) -> int:
    return len(frame)


def _keep(keep: Any, held: Columns, find: Any, frame: Frame, **others: Any) -> list[Any]:
    return [(keep(frame.native, held), find and find(frame, **others))]


def _count_levels(
    survey: "formulas.Survey", missing: str, frame: Frame, **others: Any
) -> _ByFactor:
    return _ByFactor(_surveyed(formulas.Survey.count_levels, survey, missing, frame, **others))


def _surveyed(
    step: Any, survey: Any, missing: str, frame: Frame, found: Any = None, **others: Any
) -> Any:
    """Take a step of a survey, with the gaps and the groups that the other arguments give."""
    values = bind(frame, **{name: others.get(name) for name in ("weights", "counts", "groups")})
    options = {} if found is None else {"found": found}
    return through_formula(step, survey, frame, values.values, missing, **options)
