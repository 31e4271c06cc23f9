"""The findings of patterns in the residuals: curvature, spread and serial correlation.

Each can pass for another. So a curve is taken out before the other two are sought, and the tests
of curves and of spread allow for the serial correlation that remains.
"""

import dataclasses
import math
import re
from collections.abc import Iterator

import numpy as np
from scipy import special

from blm._backend.blas import dot
from blm._backend.linalg import blas_for
from blm._common.typing import Array
from blm._data.data import Data
from blm._solvers.solved import Solved
from blm.checks.curvature import Curve, best_curves, curves
from blm.checks.findings import Finding, Findings
from blm.checks.residuals import LEAST_DF, MOST_SEARCHED, Residuals
from blm.checks.spread import Sizes, disagreement
from blm.noise import Noise, Sandwich

#: Neighbours' correlation matters from this size, which widens a mean's interval by a fifth.
_LEAST_CORRELATION = 0.2
#: Matches the columns that a formula makes from others, along which a curve says little.
_DERIVED = re.compile(r"[:\[]|\*\*")
_ALL_KINDS = "curvature, spread and serial correlation"


def pattern_findings(solved: Solved, data: Data, noise: Noise | None, chance: float) -> Findings:
    """Return the findings of one model. Each test fails a sound one with ``chance``."""
    formula, residuals = solved.stats.schema.formula, Residuals.of(solved, data)
    absorbs = bool(formula and formula.absorbed)
    if absorbs or not data.effects:
        residuals = residuals.of_least_squares(solved.intercept, absorbs)
    if residuals.df < LEAST_DF:
        return Findings([], [f"{_ALL_KINDS}, for which too few rows are spare"])
    size = np.abs(residuals.errors).max()
    if size <= 1e-11 * np.abs(residuals.y * np.sqrt(residuals.weights)).max():
        return Findings([], [f"{_ALL_KINDS}, since the residuals are only rounding"])
    residuals.errors = residuals.errors / size
    with blas_for(MOST_SEARCHED**2):  # the search makes thousands of thin products
        return _Patterns(solved, data, residuals, noise, chance).findings()


def group_findings(solved: Solved, data: Data, chance: float) -> list[Finding]:
    """Return a finding if the groups of a pooled fit differ in noise."""
    residuals = Residuals.of(solved, data)
    if residuals.df < LEAST_DF or not residuals.errors.any():
        return []
    residuals.errors = residuals.errors / np.abs(residuals.errors).max()
    remedy = "or fit without Pooled(), which gives each group its own"
    return list(_unequal_groups(residuals, Sizes(residuals), chance, remedy))


def _unequal_groups(
    residuals: Residuals, sizes: Sizes, chance: float, remedy: str
) -> Iterator[Finding]:
    for name, (labels, codes) in residuals.factors.items():
        if sizes.among(codes) < chance / len(residuals.factors):
            *ends, ratio = sizes.extremes(codes)
            noisy, quiet = labels[ends].tolist()
            which = "groups" if name == "groups" else f"levels of {name!r}"
            yield Finding(
                "spread",
                f"The {which} differ in noise: {noisy!r} scatters {ratio:,.1f} times as widely as "
                f"{quiet!r}, though the model gives them one variance, so the intervals of noisy "
                "ones are too narrow. Pass weights= of one over each one's residual variance, "
                f"{remedy}.",
            )


class _Patterns:
    """The search of one model's residuals. A column named None is the fitted values."""

    def __init__(
        self, solved: Solved, data: Data, residuals: Residuals, noise: Noise | None, chance: float
    ) -> None:
        self.residuals, self.chance, self.noise = residuals, chance, noise
        self.names, self.searched = solved.stats.columns, residuals.searched()
        formula = solved.stats.schema.formula
        self.has_formula = formula is not None
        self.is_multilevel = bool(data.effects) and not (formula and formula.absorbed)
        self.has_counts = data.counts is not None
        self.smooths = {part.name for part in data.effects if part.groups is None}
        self.columns: dict[str | None, Array] = {
            self.names[j]: residuals.column(j) for j in self.searched
        }
        if residuals.span is None:  # a posterior's fitted values lean towards each row's noise
            left_out = residuals.y - residuals.fitted
            self.columns[None] = residuals.y - left_out / np.maximum(1 - residuals.leverage, 1e-3)
        elif len(self.searched) > 1 or residuals.factors:
            fitted = residuals.fitted - residuals.fitted.mean()
            # Rounding must not tell apart the rows that have the same columns.
            self.columns[None] = (fitted / (np.abs(fitted).max() or 1)).round(9)
        self.unchecked: list[str] = []
        if len(self.searched) < len(self.names):
            self.unchecked.append(f"curvature and spread along all but {MOST_SEARCHED} columns")

    def findings(self) -> Findings:
        bendable = {name: x for name, x in self.columns.items() if self._can_bend(name)}
        candidates = sorted(best_curves(self.residuals, bendable), key=_preference)
        chance = self.chance / 2 / max(len(bendable), 1)
        suspects = [curve for curve in candidates if curve.is_clear(chance, 1)]

        # Where the rows are in order of a column, any curve along it makes neighbours alike.
        order = [name for name, x in bendable.items() if _is_sorted(x)]
        straight = self.residuals
        for name in list(dict.fromkeys([curve.name for curve in suspects[:1]] + order[:1])):
            for curve in curves(straight, name, bendable[name])[-1:]:
                straight = _without(straight, curve)
        serial = self._correlation(
            straight, [x for name, x in self.columns.items() if name is None or _is_sorted(x)]
        )
        inflation = (1 + serial) / (1 - serial)
        clear = [curve for curve in suspects if curve.is_clear(chance, inflation)]

        found = [self._curvature(clear)] if clear else []
        if not isinstance(self.noise, Sandwich):
            inflation = (1 + serial**2) / (1 - serial**2)
            found += self._spread(straight if clear else self.residuals, inflation, not clear)
        if serial and not self._allows_dependence():
            found.append(self._serial())
        return Findings(found, self.unchecked)

    def _allows_dependence(self) -> bool:
        noise = self.noise
        return isinstance(noise, Sandwich) and bool(noise.lags or noise.clusters)

    def _can_bend(self, name: str | None) -> bool:
        if name is None:
            return self.residuals.span is not None
        return not (self.has_formula and _DERIVED.search(name)) and f"s({name})" not in self.smooths

    def _curvature(self, clear: list[Curve]) -> Finding:
        best = clear[0]
        if best.name is None:
            return Finding(
                "curvature",
                f"The residuals curve along the fitted values, which explains {best.share:.0%} of "
                "their squares, so predictions are biased. Transform y, as in log(y), or add an "
                "interaction such as a:b, or a smooth such as s(x).",
            )
        own = [curve for curve in clear if curve.name == best.name]
        term = best.name if self.has_formula or best.name.isidentifier() else f"`{best.name}`"
        share = max(curve.share for curve in own)
        is_parabola = any(len(c.coef) == 1 and c.share > 0.6 * share for c in own)
        terms = [f"I({term}**2)"] * is_parabola
        if not (self.residuals.span and self.residuals.span.dummies):
            terms.append(f"s({term})")
        remedy = " or ".join(terms) or f"bs({term}, df=6)"
        return Finding(
            "curvature",
            f"The residuals curve along {best.name!r}, which explains {share:.0%} of their "
            f"squares, so its slope and the predictions are biased. Add {remedy} to "
            f"{'the' if self.has_formula else 'a'} formula.",
        )

    def _spread(self, residuals: Residuals, inflation: float, compare: bool) -> list[Finding]:
        sizes, words = Sizes(residuals, inflation), []
        tails = {name: sizes.along(x) for name, x in self.columns.items()}
        name = min(tails, key=tails.__getitem__, default=None)
        if tails and tails[name] < self.chance / len(tails):
            where = "the fitted values" if name is None else repr(name)
            words.append(
                f"The spread of the residuals changes {sizes.ratio_along(self.columns[name]):,.1f}"
                f"-fold along {where}, so intervals will mislead."
            )
        if residuals.span is not None and len(self.searched) and (compare or words):
            each = (disagreement(self.residuals, j, inflation) for j in self.searched)
            worst = min(each)
            if worst.tail < (0.05 if words else self.chance / len(self.searched)):
                words.append(
                    f"The sandwich standard error of {self.names[worst.column]!r}, which allows "
                    f"for unequal noise, is {worst.ratio:.2f} times that of least squares."
                )
        remedy = "Transform y, as in log(y), or pass weights= of one over the noise's variance."
        other = "or transform y"
        if not self.is_multilevel:
            remedy = (
                "Fit with noise=blm.Sandwich() for the coefficients; for predictions, pass "
                "weights= or transform y."
            )
            other = "or fit with noise=blm.Sandwich()"
        found = [Finding("spread", " ".join([*words, remedy]))] if words else []
        return found or list(_unequal_groups(residuals, sizes, self.chance, other))

    def _correlation(self, residuals: Residuals, order: list[Array]) -> float:
        """Return the correlation of neighbouring rows if it is clear, and otherwise zero."""
        if self.has_counts or any(_breaks_ties(residuals.y, x) for x in order):
            self.unchecked.append("serial correlation, since the rows have counts or sorted ties")
            return 0
        value = beyond = _lag_one(residuals.errors)
        if _is_sorted(y := residuals.y):  # which alone gives a correlation of about 1 - R²
            beyond -= np.var(y - residuals.fitted) / np.var(y)
        is_rare = special.ndtr(-beyond * np.sqrt(max(residuals.df, 0))) < self.chance
        return min(value, 0.99) if beyond > _LEAST_CORRELATION and is_rare else 0

    def _serial(self) -> Finding:
        errors = self.residuals.errors
        value, n = min(_lag_one(errors), 0.99), len(errors)
        # The bandwidth that is best for an AR(1) process (Andrews, Econometrica, 1991).
        lags = 1.1447 * (n * (2 * value / (1 - value**2)) ** 2) ** (1 / 3)
        remedy = (
            f"If the rows are in order of time, fit with noise=blm.Sandwich(lags="
            f"{max(min(math.ceil(lags), n // 4), 1)}); if they come in groups, with "
            "noise=blm.Sandwich(clusters=...)."
        )
        if self.is_multilevel:
            remedy = "Add what neighbours share, such as s(time), a varying slope or lag(y)."
        durbin_watson = (np.diff(errors) ** 2).sum() / dot(errors, errors)
        return Finding(
            "serial",
            f"Neighbouring rows have residuals with a correlation of {value:.2f} (Durbin-Watson "
            f"{durbin_watson:.2f}), so intervals are likely too narrow. {remedy}",
        )


def _preference(curve: Curve) -> float:
    """Rank by evidence, but name a column before the fitted values unless it is far weaker."""
    k, df = len(curve.coef), (1 - curve.leverage).sum()
    gain = -df * np.log(max(1 - curve.share, 1e-30)) - 3 * k
    return -gain / (2 if curve.name is None else 1)


def _without(residuals: Residuals, curve: Curve) -> Residuals:
    return dataclasses.replace(residuals, errors=curve.errors, leverage=curve.leverage)


def _lag_one(errors: Array) -> float:
    return dot(errors[1:], errors[:-1]) / max(dot(errors, errors), 1e-20)


def _breaks_ties(y: Array, x: Array) -> bool:
    """Return whether y rises wherever x repeats, more often than chance would have it."""
    steps = np.diff(y)[np.diff(x) == 0]
    return len(steps) >= 8 and bool((steps >= 0).all())


def _is_sorted(x: Array) -> bool:
    steps = np.diff(x)
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))
