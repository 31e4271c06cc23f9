"""What a model's columns are called, and the labels of its results. Use it as a `Schema`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from blm._common.lazy import lazy
from blm._data import formulas
from blm._data.axes import Axes, Axis, ResponseAxes
from blm._data.batch import SINGLE, Batch
from blm._data.names import Names, coefficient_names, default_names
from blm._data.query import Query


@dataclasses.dataclass(frozen=True, eq=False)
class Description:
    """What the columns of a fit mean, and how its models are told apart.

    Attributes
    ----------
    p : int
        The number of columns of X, without any intercept.
    names : tuple of str, or None if the columns go by position
    batch : Batch
    sources : dict from str to str or KeyNames
        The column that each of ``y``, ``weights``, ``counts`` and ``groups`` first named, if any.
    formula : Formula, or None
        What makes the columns from a frame.
    model_axes : tuple of Axis
        The axes of a result that has one value for each model.
    takes_plain_rows : bool
        Whether an array alone is all that a prediction of one model needs.
    """

    p: int
    names: Names | None = None
    batch: Batch = SINGLE
    sources: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    formula: "formulas.Formula | None" = None
    model_axes: Axes = dataclasses.field(init=False)
    takes_plain_rows: bool = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        batch = self.batch
        labels = batch.responses if batch.labels is None else batch.labels
        object.__setattr__(self, "model_axes", (Axis(batch.kind, labels),) if batch.shape else ())
        is_plain = batch is SINGLE and self.formula is None and "weights" not in self.sources
        object.__setattr__(self, "takes_plain_rows", is_plain)

    @property
    def columns(self) -> Names:
        """The names of the columns; "x0", "x1" and so on if they have none."""
        return self.names or default_names(self.p)

    @property
    def group_columns(self) -> Names:
        """The columns that the labels of the groups came from, if they came from any."""
        source = self.sources.get("groups", ())
        return (source,) if isinstance(source, str) else source

    def terms(self, intercept: bool) -> Names:
        """Return the names of the coefficients."""
        return coefficient_names(self.p, self.names, intercept)

    def settle_intercept(self, intercept: bool) -> bool:
        """Return whether a model of these columns has an intercept. A formula has the last word."""
        if formula := self.formula:
            if not intercept and formula.intercept:
                raise ValueError(
                    f"intercept=False conflicts with the formula {formula.text!r}, which has an "
                    "intercept and codes its categories for one; start its terms with '0 +' instead"
                )
            intercept = formula.intercept
        if intercept and self.names and "Intercept" in self.names:
            raise ValueError(
                "X has a column called 'Intercept', which is the name of the intercept that is "
                "added; drop or rename the column, or pass intercept=False to use it in its place"
            )
        return intercept

    # Labels for results

    @lazy
    def coefficients(self) -> tuple[Query, Query]:
        """The queries for the coefficients themselves: without an intercept, and with one."""

        def query(intercept: bool) -> Query:
            terms = Axis("term", self.terms(intercept) if self.names else None, intercept)
            axes = (*self.model_axes, terms)
            return Query(None, self.p + intercept, intercept, self.batch.shape, axes=axes)

        return query(False), query(True)

    @lazy
    def _response_column(self) -> str | None:
        """The column of a frame that holds the one response as it stands, if that is known."""
        if (formula := self.formula) is None:
            return self.sources.get("y")
        columns = formula.responses or formula.response_variables
        return columns[0] if len(columns) == 1 and not formula.computes_response else None

    def row_axes(self, index: Any, *, bare: bool = False) -> Axes:
        """Return the axes of a result that has a value for each response at each row."""
        return self._unlabelled_rows if index is None and not bare else self._axes(index, bare)

    @lazy
    def _unlabelled_rows(self) -> Axes:
        return self._axes(None, False)

    def _axes(self, index: Any, bare: bool) -> Axes:
        rows = () if bare else (Axis("row", index),)
        if self.batch.kind in ("single", "group"):
            return ResponseAxes(rows, self._response_column)
        return rows + self.model_axes if self.batch.kind == "response" else self.model_axes + rows

    def why_lacking(self, name: str) -> str:
        """Return the message for later rows that lack the column of the weights or the counts."""
        return (
            f"the fit took its {name} from the column {self.sources[name]!r}, which these rows "
            f"lack; add that column, or pass their {name}, which may be one number for all"
        )
