"""The table of coefficients."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._common.extras import require
from blm._common.typing import Array
from blm._stats import SufficientStats
from blm._stats.sufficient import describe_rows
from blm.distributions import Distribution
from blm.priors import ARD

#: A longer table shows only its two ends; `Summary.to_pandas` has it all.
_MOST_ROWS = 60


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
        self._columns = {name: np.ravel(values) for name, values in columns.items()}
        self._pruned = None if pruned is None else np.ravel(pruned)

    def to_pandas(self) -> Any:
        """Return the table as a `pandas.DataFrame`."""
        pd = require("pandas", "pandas")
        index = pd.MultiIndex.from_product(list(self._index.values()), names=list(self._index))
        columns: dict[str, NDArray[Any]] = self._columns
        if self._pruned is not None:
            unknown = {
                name: np.where(self._pruned, np.nan, values)
                for name, values in columns.items()
                if name != "mean"
            }
            columns = columns | unknown | {"pruned": self._pruned}
        return pd.DataFrame(columns, index if index.nlevels > 1 else index.get_level_values(0))

    def _values(self, i: int) -> list[str]:
        """Return the cells of a row, after its labels."""
        if self._pruned is not None and self._pruned[i]:
            return ["0" if name == "mean" else "pruned" for name in self._columns]
        row = {name: values[i] for name, values in self._columns.items()}
        digits = _digits(row["mean"], row["std"]) if "std" in row else 6
        return [f"{v:#.{4 if name == 'std' else digits}g}".rstrip(".") for name, v in row.items()]

    def _cells(self) -> list[list[str]]:
        """Return the header and the rows that are shown."""
        shape = [len(level) for level in self._index.values()]
        count, end = int(np.prod(shape)), _MOST_ROWS // 2
        shown = range(count) if count <= _MOST_ROWS else [*range(end), *range(count - end, count)]
        cells = [[*self._index, *self._columns]]
        for i in shown:
            at = zip(self._index.items(), np.unravel_index(i, shape), strict=True)
            cells.append(
                [
                    f"{level[j]:g}" if name == self._rounded else printable(level[j])
                    for (name, level), j in at
                ]
                + self._values(i)
            )
        if count > _MOST_ROWS:
            cells.insert(
                1 + end, [f"({count - _MOST_ROWS:,} more)"] + ["..."] * (len(cells[0]) - 1)
            )
        return cells

    def __str__(self) -> str:
        cells, labels = self._cells(), len(self._index)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if j < labels else cell.rjust(width)
                for j, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            for row in cells
        ]
        return "\n".join([*self._heading, "", lines[0], "-" * len(lines[0]), *lines[1:]])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        header, *rows = self._cells()
        labels = len(self._index)

        def line(cells: list[str], headers: int) -> str:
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


def summarize_posterior(
    stats: SufficientStats,
    prior: Any,
    names: Sequence[str],
    coef: Distribution,
    noise_var: Distribution,
    level: float,
    notes: Sequence[str],
) -> Summary:
    """Return the table of a posterior, of one model or of a batch."""
    columns, index = coefficient_columns(coef, level), stats.schema.batch.index | {"term": names}
    heading = [
        f"Prior: {prior.describe()}",
        *map(printable, prior.notes(stats.columns)),
        describe_rows(stats),
    ]
    if not noise_var.axes:
        tail = (1 - level) / 2
        lower, middle, upper = np.sqrt(noise_var.quantile([tail, 0.5, 1 - tail]))
        heading += [
            f"Noise std: {middle:.4g}" + f" ({lower:.4g} to {upper:.4g})" * int(lower < upper)
        ]
    else:
        failed = np.count_nonzero(np.isnan(noise_var.mean))
        heading += [
            f"Models: {np.size(noise_var.mean):,}"
            + f" ({failed:,} with no posterior)" * int(failed > 0)
        ]
    pruned = None
    if isinstance(prior, ARD):
        pruned = np.zeros(np.shape(coef.mean), bool)
        pruned[..., len(names) - stats.p :] = prior.pruned
        pruned &= ~np.isnan(coef.mean)
    return Summary(
        [*heading, f"Intervals: {100 * level:g}%", *notes], index, columns, pruned=pruned
    )


def coefficient_columns(coef: Distribution, level: float) -> dict[str, Array]:
    """Return the columns that every table of coefficients has."""
    lower, upper = coef.interval(level)
    return {"mean": coef.mean, "std": coef.std, "lower": lower, "upper": upper}


def _digits(mean: float, std: float) -> int:
    """Enough significant digits to tell the bounds of the interval apart."""
    if not 0 < std < abs(mean) < np.inf:
        return 4
    return int(np.clip(np.log10(abs(mean)) - np.log10(std) + 3, 4, 10))


def printable(label: Any) -> str:
    """Return a label as one line, since control characters in it would move the cursor."""
    text = str(label)
    return text if text.isprintable() else repr(text)
