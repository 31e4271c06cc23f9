"""The findings that need the rows: outliers, leverage and calibration."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from blm._backend.blas import dot
from blm._common.typing import Array, Indices
from blm._data.data import Data
from blm._data.parts import take_rows
from blm._data.sparse import dense
from blm._solvers.solved import Solved
from blm.checks.findings import Finding, listed
from blm.checks.leave_one_out import leave_out, weights_and_counts

#: Above this, a row's own response decides most of its fitted value.
_MOST_LEVERAGE = 0.5
#: Above this, leverage is reported even in the tail of a skewed column.
_ALL_ITS_OWN = 0.999
#: The most values of X that are copied to look for such a tail.
_MOST_DENSE = 2**24
#: Ranges of the predictives' probability, how far their share of rows may be off, and their names.
_RANGES = [
    (0.025, 0.975, 0.03, "inside their 95% intervals"),
    (0.1, 0.9, 0.06, "inside their 80% intervals"),
    (0.25, 0.75, 0.08, "inside their 50% intervals"),
    (0.0, 0.5, 0.08, "below their medians"),
]


def row_findings(
    solved: Solved, data: Data, positions: Indices, chance: float
) -> Iterator[Finding]:
    """Yield the findings of one model, whose rows are at ``positions`` among the caller's."""
    left, (weights, counts) = leave_out(solved, data), weights_and_counts(data)
    used = ~np.isnan(left.leverage) & (weights > 0) & (counts > 0)
    if not used.any():
        return
    yield from _leverage(data, used, left.leverage[used], counts[used], positions[used], chance)

    below = left.distribution(solved).cdf(data.y)
    used &= ~np.isnan(below) & (left.variance > 0)
    if used.any():
        yield from _outliers(below[used], counts[used], positions[used], 5 * chance)
        yield from _calibration(below[used], counts[used], left.leverage[used], 5 * chance)


def _rows(positions: Indices, severity: Array) -> str:
    worst_first = positions[np.argsort(-severity, kind="stable")].tolist()
    return f"row{'s' * (len(positions) > 1)} {listed(worst_first)}"


def _leverage(
    data: Data, used: Any, leverage: Array, counts: Array, positions: Indices, chance: float
) -> Iterator[Finding]:
    n, total = np.maximum(counts, 1).sum(), dot(np.maximum(counts, 1), leverage)
    # The leverages of Normal columns are about beta, and all are high when rows are few.
    by_chance = 1 - special.betaincinv((n - total) / 2, total / 2, chance / n)
    high = leverage > max(_MOST_LEVERAGE, 2 * total / n, min(by_chance, 1 - 1e-9))
    if high.any() and data.n * data.p < _MOST_DENSE:
        X = dense(take_rows(data, np.flatnonzero(used)))
        high[high] = ~_in_skewed_tail(X[high], X[~high], chance) | (leverage[high] > _ALL_ITS_OWN)
    if high.any():
        yield Finding(
            "leverage",
            f"High leverage at {_rows(positions[high], leverage[high])}: up to "
            f"{leverage.max():.2f}, against an average of {total / n:.2g}, so the fit follows y "
            "there whatever it is. Check X and the weights there for errors, transform skewed "
            "columns, or see whether the conclusions hold without such rows.",
        )


@np.errstate(all="ignore")
def _in_skewed_tail(rows: Array, others: Array, chance: float) -> Any:
    """Return whether each row's most extreme value is an ordinary one for a lognormal column."""
    n, p = others.shape
    if n < 3 or not p:
        return np.zeros(len(rows), bool)
    column = np.nan_to_num(np.abs(rows - others.mean(axis=0)) / others.std(axis=0)).argmax(axis=1)
    values, others = rows[np.arange(len(rows)), column], others[:, column]
    # Rounding makes zeros of a lognormal's smallest values.
    shift = np.where(others > 0, others, np.inf).min(axis=0) / 2 * (others == 0).any(axis=0)
    values, logs = values + shift, np.log(others + shift)
    # The log likelihood of a lognormal for the other rows, less that of a Normal.
    support = n * (np.log(others.std(axis=0) / logs.std(axis=0)) - logs.mean(axis=0))
    distance = np.abs(np.log(values) - logs.mean(axis=0)) / logs.std(axis=0, ddof=1)
    return (
        (support > -2) & (others >= 0).all(axis=0) & (special.stdtr(n - 1, -distance) > chance / n)
    )


def _outliers(below: Array, counts: Array, positions: Indices, chance: float) -> Iterator[Finding]:
    tails = 2 * np.minimum(below, 1 - below)
    if (far := tails < chance / np.maximum(counts, 1).sum()).any():
        yield Finding(
            "outliers",
            f"Outlying y at {_rows(positions[far], -tails[far])}: the other rows give so extreme "
            f"a value a probability under {max(2 * tails[far].max(), 1e-15):.0e}. Check each "
            "outlier for an error; if it is right, add the column that explains it, transform y, "
            "or fit with blm.sample(..., noise=blm.HeavyTailed()).",
        )


def _calibration(below: Array, counts: Array, leverage: Array, chance: float) -> Iterator[Finding]:
    # Rows' errors are correlated through the fit, so they are worth fewer independent ones.
    total = counts.sum()
    n = total**2 / dot(counts, counts) * (1 - dot(counts, leverage) / total)
    for lower, upper, allowed, where in _RANGES:
        expected = upper - lower
        share = counts[(lower <= below) & (below <= upper)].sum() / total
        seen, rate = (share, expected) if share > expected else (1 - share, 1 - expected)
        tail = special.betainc(n * seen, n * (1 - seen) + 1, rate)  # of the binomial
        if abs(share - expected) > allowed and tail < chance / 2 / len(_RANGES):
            yield Finding(
                "calibration",
                f"Leave-one-out predictions are poorly calibrated: {share:.0%} of the rows fall "
                f"{where}, so predictive intervals will mislead. Look for outliers, skew or a "
                "spread that changes; then transform y, pass weights, or correct the prior of "
                "the noise.",
            )
            return
