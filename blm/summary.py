"""The table of coefficients."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._common.extras import require
from blm._common.typing import Array, Indices
from blm._common.words import extent
from blm._data.axes import table_index
from blm._data.query import Query
from blm._data.term_positions import term_positions
from blm._solvers.solved import Solved
from blm._stats.effects import EffectsForm
from blm._stats.explained import r_squared, r_squared_of_rows
from blm._stats.sufficient import describe_rows
from blm.distributions.base import table_columns
from blm.noise import HeavyTailed
from blm.priors import ARD

#: A longer table shows only its two ends; `Summary.to_pandas` has it all.
_MOST_ROWS = 60
#: A brief summary leaves R² out if that means predicting more rows than this.
_BRIEF_ROWS = 50_000
#: The column of the probabilities that the coefficients are positive.
POSITIVE = "P(>0)"
#: The format of a number, given its significant digits and its value.
_NUMBER = "%#.*g"


class Summary:
    """A table that prints in a terminal and renders in a notebook.

    Parameters
    ----------
    heading : sequence of str
        The lines above the table.
    index : dict from str to sequence
        The levels that label the rows, outermost first. There is a row for each combination.
    columns : dict from str to array
        The values, with an axis for each level.
    rounded : str, optional
        A level of numbers whose labels are shown to six digits.
    pruned : array of bool, optional
        The rows whose slopes were left out of the model. They have a mean and nothing else.
    """

    def __init__(
        self,
        heading: Sequence[str],
        index: dict[str, Sequence[Any]],
        columns: dict[str, Array],
        rounded: str | None = None,
        pruned: NDArray[np.bool_] | None = None,
    ) -> None:
        self._heading, self._index, self._rounded = heading, index, rounded
        self._columns = {name: np.asarray(values).ravel() for name, values in columns.items()}
        self._pruned = None if pruned is None else np.ravel(pruned)

    def to_pandas(self) -> Any:
        """Return the table as a `pandas.DataFrame`."""
        index = table_index(self._index.items())
        return require("pandas", "pandas").DataFrame(self._table(), index)

    def to_polars(self) -> Any:
        """Return the table as a `polars.DataFrame`, whose first columns are the labels."""
        pl, shape = require("polars", "polars"), [len(level) for level in self._index.values()]
        levels = zip(self._index.items(), np.indices(shape), strict=True)
        labels = {name: _series(pl, level).gather(at.ravel()) for (name, level), at in levels}
        return pl.DataFrame(labels | self._table())

    def _table(self) -> dict[str, NDArray[Any]]:
        if self._pruned is None:
            return self._columns
        unknown = {
            name: np.where(self._pruned, np.nan, values)
            for name, values in self._columns.items()
            if name != "mean"
        }
        table: dict[str, NDArray[Any]] = self._columns | unknown | {"pruned": self._pruned}
        return table | ({POSITIVE: table.pop(POSITIVE)} if POSITIVE in table else {})

    def _values(self, shown: Indices) -> list[list[str]]:
        """Return the cells of some rows, a column at a time."""
        columns = {name: values[shown].tolist() for name, values in self._columns.items()}
        fine = [6] * len(shown)
        if "std" in columns:
            fine = list(map(_digits, columns["mean"], columns["std"]))
        pruned = [] if self._pruned is None else self._pruned[shown].nonzero()[0].tolist()
        cells = []
        for name, values in columns.items():
            digits = [4] * len(shown) if name in ("std", POSITIVE) else fine
            column = [(_NUMBER % pair).rstrip(".") for pair in zip(digits, values, strict=True)]
            for i in pruned:
                column[i] = {"mean": "0", POSITIVE: ""}.get(name, "pruned")
            cells.append(column)
        return cells

    def _cells(self) -> list[Sequence[str]]:
        """Return the header and the rows that are shown."""
        shape = [len(level) for level in self._index.values()]
        count, end = math.prod(shape), _MOST_ROWS // 2
        shown = np.arange(min(count, _MOST_ROWS))
        shown[end:] += count - len(shown)
        places = np.unravel_index(shown, shape) if count else [shown] * len(shape)
        labels = [
            [f"{level[j]:g}" if name == self._rounded else printable(level[j]) for j in at.tolist()]
            for (name, level), at in zip(self._index.items(), places, strict=True)
        ]
        cells: list[Sequence[str]] = [[*self._index, *self._columns]]
        cells += zip(*labels, *self._values(shown), strict=True)
        if count > _MOST_ROWS:
            cells.insert(
                1 + end, [f"({count - _MOST_ROWS:,} more)"] + ["..."] * (len(cells[0]) - 1)
            )
        return cells

    def __str__(self) -> str:
        cells, labels = self._cells(), len(self._index)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        layout = "  ".join(f"{{:{'<' if j < labels else '>'}{w}}}" for j, w in enumerate(widths))
        lines = [layout.format(*row) for row in cells]
        return "\n".join([*self._heading, "", lines[0], "-" * len(lines[0]), *lines[1:]])

    __repr__ = __str__

    def to_html(self) -> str:
        """Return the heading and the table as a notebook shows them."""
        import html  # whose table of entities is slow to load

        header, *rows = self._cells()
        labels = len(self._index)

        def line(cells: Sequence[str], headers: int) -> str:
            tags = ["th"] * headers + ["td"] * (len(cells) - headers)
            pairs = zip(tags, cells, strict=True)
            return (
                f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for tag, cell in pairs)}</tr>"
            )

        # The classes keep a notebook from reading $...$ in a name as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p>{'<br>'.join(map(html.escape, self._heading))}</p>"
            f"<table><thead>{line(header, len(header))}</thead>"
            f"<tbody>{''.join(line(row, labels) for row in rows)}</tbody></table></div>"
        )

    _repr_html_ = to_html


def summarize_posterior(
    post: Any,
    level: float,
    terms: Any,
    notes: Sequence[str],
    extras: dict[str, Array],
    *,
    brief: bool = False,
) -> Summary:
    """Return the summary of a posterior, of one model or of a batch.

    ``extras`` are further columns, in the shape of the coefficients. A ``brief`` summary has only
    the rows that fit on a page, and reads nothing else that takes long.
    """
    table = coefficient_table(post, level, terms, extras, positive=True, brief=brief)
    solved, prior = post.solved, post.prior
    noise = "independent Gaussian, of " + "un" * (not solved.noise.is_known) + "known variance"
    heading = [
        f"Prior: {prior.describe()}",
        *map(printable, prior.notes(post.stats.columns)),
        printable(f"Noise: {solved.noise_model.describe() if solved.noise_model else noise}"),
        describe_rows(post.stats),
    ]
    if not (noise_var := post.noise_var).axes:
        tail = (1 - level) / 2
        size = "scale" if isinstance(solved.noise_model, HeavyTailed) else "std"
        lower, middle, upper = np.sqrt(noise_var.quantile(np.array([tail, 0.5, 1 - tail])))
        heading += [
            f"Noise {size}: {middle:.4g}" + f" ({lower:.4g} to {upper:.4g})" * int(lower < upper)
        ]
    else:
        failed = np.count_nonzero(~post.ok)
        heading += [
            f"Models: {len(post.ok):,}" + f" ({failed:,} with no posterior)" * int(failed > 0)
        ]
    shown, rows = table.columns["mean"].size, np.size(post.coef.mean)
    if solved.walked_from:  # no one vector of coefficients fitted all the rows, so there is no R²
        heading += ["Coefficients: drifting, as of the last row"]
    elif not brief or (shown == rows and _kept_rows(solved) <= _BRIEF_ROWS):
        heading += _describe_fit(solved)
    heading += [f"Intervals: {100 * level:g}%", *notes]
    if brief and shown < rows:
        heading += [f"The first {shown} of {rows:,} coefficients; summary() has them all"]
    return Summary(heading, table.levels, table.columns, pruned=table.pruned)


class Table(NamedTuple):
    """The arguments of a `Summary`, but for its heading."""

    levels: dict[str, Sequence[Any]]
    columns: dict[str, Array]
    pruned: NDArray[np.bool_] | None

    def bare(self) -> Summary:
        """Return the table with no heading."""
        return Summary([], self.levels, self.columns, pruned=self.pruned)


def coefficient_table(
    post: Any,
    level: float,
    terms: Any,
    extras: dict[str, Array],
    *,
    positive: bool = False,
    brief: bool = False,
) -> Table:
    """Return the rows of some terms, or of all for None. ``positive`` adds `POSITIVE`."""
    schema, coef, names = post.stats.schema, post.coef, post.names
    models, key = schema.batch.index, (...,)
    if terms is not None or brief:
        chosen = np.arange(len(names))[:_MOST_ROWS]
        if terms is not None:
            chosen = term_positions(schema, post.intercept, terms)
        first = slice(_MOST_ROWS // max(len(chosen), 1) if brief else None)
        models = {kind: labels[first] for kind, labels in models.items()}
        key = (*[first] * len(models), chosen)  # type: ignore[assignment]
        coef, names = coef[key], [names[j] for j in chosen]
    columns = table_columns(coef, level, **({POSITIVE: 0.0} if positive else {}))
    columns |= {name: values[key] for name, values in extras.items()}
    if positive:  # it comes last
        columns[POSITIVE] = columns.pop(POSITIVE)
    pruned = None
    if isinstance(prior := post.prior, ARD):
        pruned = np.zeros(np.shape(post.coef.mean), bool)
        pruned[..., int(post.intercept) :] = prior.pruned
        pruned = pruned[key] & ~np.isnan(coef.mean)
    return Table(models | {"term": names}, columns, pruned)


def _kept_rows(solved: Solved) -> int:
    """Return the number of rows whose effects R² must predict."""
    form = solved.stats.form
    return len(form.rows.Y) if isinstance(form, EffectsForm) else 0


def _describe_fit(solved: Solved) -> list[str]:
    """Return the line that gives R² at the posterior mean, or its range over a batch."""
    form, solution = solved.stats.form, solved.solution
    with np.errstate(all="ignore"):
        if isinstance(form, EffectsForm):
            query = Query((form.rows.X,), solution.coef.shape[1], solved.intercept, ones=True)
            query.effects = form.effects
            values = r_squared_of_rows(form.rows, solution.distribution(query).mean[:, None], True)
        else:
            values = r_squared(form, solution.coef, solved.intercept)
    if not len(values := values[np.isfinite(values)]):
        return []
    return [f"R²: {extent(values, 'z.4f')}"]


def _series(pl: Any, labels: Sequence[Any]) -> Any:
    """Return labels for Polars. A tuple, whose parts may differ in type, becomes a struct."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "Mm":
        return pl.Series(labels.astype(f"{labels.dtype.kind}8[us]"))
    items = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    if items and isinstance(items[0], tuple):
        items = [{f"field_{i}": part for i, part in enumerate(label)} for label in items]
    return pl.Series(items, strict=False)


def _digits(mean: float, std: float) -> int:
    """Enough significant digits to tell the bounds of the interval apart."""
    if not 0 < std < abs(mean) < np.inf:
        return 4
    return min(max(int(math.log10(abs(mean)) - math.log10(std) + 3), 4), 10)


def printable(label: Any) -> str:
    """Return a label as one line, since control characters in it would move the cursor."""
    text = str(label)
    return text if text.isprintable() else repr(text)
