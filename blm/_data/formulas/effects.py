"""The columns of a formula's bars and smooths."""

from typing import Any

import numpy as np

from blm._data.effects import Effects
from blm._data.formulas.factors import Levels, Mask
from blm._data.formulas.sparse_terms import densified
from blm._data.formulas.splines import learn_spline, spline_columns
from blm._data.formulas.syntax import Side
from blm._data.formulas.terms import Factors, multiply_out
from blm._data.groups import Groups, crossed


def varying_effects(side: Side, factors: Factors, by: dict[str, Groups], n: int) -> list[Effects]:
    """Return the effects of each factor. Bars with one factor are uncorrelated parts of those."""
    found: dict[frozenset[str], Effects] = {}
    for bar in side.bars:
        name, ones = ":".join(bar.by), bar.terms.has_intercept
        X, _ = multiply_out(bar.terms, factors, n)
        if not (terms := ("Intercept",) * ones + (X.names or ())):
            raise ValueError(f"no term varies by {name!r}; for an intercept, write (1 | {name})")
        old = found.get(frozenset(bar.by)) or Effects(
            name, (), (), np.empty((n, 0)), crossed([by[column] for column in bar.by])
        )
        if twice := [term for term in terms if term in old.terms]:
            raise ValueError(
                f"{twice[0]!r} varies by {name!r} twice; a bar has an intercept unless it starts "
                f"with '0 +', as in (1 | {name}) + (0 + x | {name})"
            )
        found[frozenset(bar.by)] = old._replace(
            terms=old.terms + terms,
            blocks=old.blocks + ((len(terms),) if bar.correlated else (1,) * len(terms)),
            columns=np.column_stack([old.columns, np.ones((n, int(ones))), *densified(X).arrays]),
        )
    return list(found.values())


def learn_smooths(side: Side, factors: Factors, dropped: Mask | None) -> dict[str, Any]:
    """Return each smooth's spline, by its name, from the rows that stay."""
    splines = {}
    for expression, knots in side.smooths:
        name, x = _argument(expression.text, factors)
        kept = np.isfinite(x) if dropped is None else np.isfinite(x) & ~dropped
        splines[name] = learn_spline(x[kept], knots, name)
    return splines


def smooth_effects(side: Side, factors: Factors, splines: dict[str, Any]) -> list[Effects]:
    """Return the bends of each smooth."""
    found = []
    for expression, _ in side.smooths:
        name, x = _argument(expression.text, factors)
        with np.errstate(invalid="ignore"):  # an infinity is refused with the straight line
            bends = spline_columns(x, splines[name])
        found.append(Effects(name, (name,) * bends.shape[1], (1,) * bends.shape[1], bends, None))
    return found


def _argument(text: str, factors: Factors) -> tuple[str, Any]:
    """Return the name of the smooth of a factor, and that factor's values."""
    if isinstance(factor := factors[text], Levels) or len(factor.columns) != 1:
        raise TypeError(f"s({text}) needs one column of numbers; for labels, write (1 | {text})")
    (column,) = factor.columns.values()
    return f"s({text})", np.asarray(column, np.float64)
