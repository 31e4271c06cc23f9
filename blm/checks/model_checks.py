"""The findings that the statistics alone can give.

Each needs an effect that is large enough to matter. Where chance alone could produce one, it must
also pass a test that a sound model fails with probability ``chance``.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from blm._common.lazy import lazy
from blm._common.typing import Array
from blm._solvers.conjugate.solution import TriangularSolution, condition
from blm._solvers.solved import Solved
from blm.checks.findings import Finding, listed
from blm.checks.shrinkage import shrinkage
from blm.priors.flat import flat_rows

_MOST_SCALE_RATIO = 100
_MOST_INFLATION = 30
#: A conflict matters if it changes the noise variance by this factor,
_MOST_NOISE_RATIO = 2
#: or moves a coefficient by this many standard errors.
_MOST_SHIFT = 2
#: With so few degrees of freedom for the noise, the coefficients have no finite variance.
_FEW_NOISE_ROWS = 2
#: A fit is nearly exact if it leaves under this share of the squares of y.
_NEARLY_EXACT = 1e-12


class ModelChecks:
    """The checks of one model, with its prior fixed at any tuned values."""

    def __init__(self, solved: Solved, chance: float) -> None:
        self.solved, self.stats, self.chance = solved, solved.stats, chance
        self.prior, self.first = solved.fixed_prior("diagnose"), int(solved.intercept)
        self.solution = solved.under(self.prior)
        self.query = self.stats.schema.coefficients[solved.intercept]
        self.coef = solved.solution.distribution(self.query)

    def findings(self) -> Iterator[Finding]:
        """Yield the findings, likely causes before their effects."""
        yield from self._few_noise_rows()
        yield from self._noise_conflict()
        if self.stats.p:
            yield from self._scales()
            yield from self._dominance()
            yield from self._coef_conflict()
            yield from self._collinearity()
            yield from self._shrinkage()

    @lazy
    def _squares(self) -> Array:
        """The columns' sums of squares, about their means if there is an intercept."""
        own = self.stats.form.moments()
        squares = own.squares * (own.squares > 1e-28 * own.weight * own.mean**2)
        return (squares if self.first else squares + own.weight * own.mean**2)[0, :-1]

    @lazy
    def _least_squares(self) -> TriangularSolution | None:
        """The flat prior's posterior, if it is proper and has some noise."""
        stats = self.stats
        if min(stats.n, stats.form.most_rank) <= stats.p:
            return None
        flat = condition(flat_rows(stats.p, self.solved.intercept), stats.form.triangles)
        return flat if flat.is_proper() and not flat.is_exact()[0] else None

    @lazy
    def _shifts(self) -> Array:
        """How far each coefficient is from least squares, in the standard errors of that."""
        flat = self._least_squares
        assert flat is not None
        errors = np.sqrt(flat.variance[0] * flat.moments(self.query)[1][0])
        return np.abs(self.coef.mean - flat.coef[0]) / errors

    def _scales(self) -> Iterator[Finding]:
        rows = self.prior.rows_for(self.stats.p, self.stats.schema.names, self.solved.intercept)
        if rows is None or rows.standardize or rows.zellner or rows.directions is not None:
            return
        # A tuned penalty that is infinite is one scale still, and the widest column chose it.
        weights, tuned = rows.weights[1:], not getattr(self.prior, "standardize", True)
        covered = np.flatnonzero((weights > 0) & (tuned | (weights < np.inf)) & (self._squares > 0))
        if len(covered) < 2 or (weights[covered] != weights[covered[0]]).any():
            return
        narrow, wide = covered[np.argsort(self._squares[covered])[[0, -1]]]
        ratio = np.sqrt(self._squares[wide]) / np.sqrt(self._squares[narrow])
        if ratio > _MOST_SCALE_RATIO and weights[narrow] > 1e-6 * self._squares[narrow]:
            names = self.stats.columns
            yield Finding(
                "scales",
                f"One prior scale covers columns of very different scales: {names[wide]!r} varies "
                f"{ratio:,.0f} times as much as {names[narrow]!r}, so their units decide which is "
                "shrunk. Standardize the columns, use Ridge(standardize=True), or give each "
                "column a prior variance of its own.",
            )

    def _dominance(self) -> Iterator[Finding]:
        solution = self.solved.solution
        if solution.tuned() or solution.shared_prior or not self._squares.any():
            return
        if self.solution.triangular.conditioned.prior.flat_count == self.query.q:
            return
        _, factors, effective = shrinkage(self.solved)
        if factors.max(initial=0) < 0.5:
            yield Finding(
                "dominance",
                "The prior dominates the data: they decide at most "
                f"{factors.max(initial=0):.0%} of any direction of the slopes, and "
                f"{effective:.2g} effective parameters of {self.stats.p:,}. If that is not meant, "
                "widen the prior or let Ridge() choose its scale; see blm.sensitivity.",
            )

    def _few_noise_rows(self) -> Iterator[Finding]:
        if self.solution.df is None or self.solved.noise.is_proper:
            return
        df, squares = self.solution.df[0], self.stats.form.moments().squares[0, -1]
        left = 0 if self.solution.is_exact()[0] else self.solution.variance[0] * df
        if df <= _FEW_NOISE_ROWS:
            cause = (
                f"Only {df:g} degree{'s' * int(df != 1)} of freedom {'is' if df == 1 else 'are'} "
                "left to measure the noise, so intervals are erratic and rest wholly on its being "
                "Normal. Add rows, drop columns, use blm.Ridge(),"
            )
        elif left <= _NEARLY_EXACT * squares and self.stats.n > self.query.q:
            cause = (
                "The fit is exact or nearly so, which leaves the intervals almost no width. Check "
                "whether a column was computed from y,"
            )
        else:
            return
        yield Finding(
            "few_noise_rows",
            f"{cause} or say what is known of the noise, as in "
            "blm.NormalInverseGamma(cov=np.inf, nu=..., s=...).",
        )

    def _noise_conflict(self) -> Iterator[Finding]:
        """Under a proper noise prior, the part of sₙ that the rows add is chi-squared or F."""
        fitted = self.solution.triangular.conditioned
        prior, df = fitted.prior, self.stats.n - fitted.prior.flat_count
        if df <= 0 or not self.solved.noise.is_proper:
            return
        ratio = fitted.triangles.pivots[0, -1] / df / (prior.noise_var or prior.s / prior.nu)
        above = _tail(ratio, df, np.inf if prior.noise_var else prior.nu)
        is_large = not 1 / _MOST_NOISE_RATIO < ratio < _MOST_NOISE_RATIO
        if not (is_large and min(above, 1 - above) < self.chance / 2):
            return
        if self.solved.solution.noise_prior:
            yield Finding(
                "conflict",
                f"The noise is unlike that of the other models: y scatters {np.sqrt(ratio):.3g} "
                "times as widely as is typical, so moderation makes its intervals too "
                f"{'narrow' if ratio > 1 else 'wide'}. Check its units and look for outliers, or "
                "fit it without Moderated().",
            )
        else:
            yield Finding(
                "conflict",
                f"The prior conflicts with the data: y scatters {np.sqrt(ratio):.3g} times as "
                f"widely as it predicts. Check {'noise_var' if prior.noise_var else 'nu and s'}, "
                "and the prior's mean and scale, against the units of y; or leave the noise "
                "unknown, as Ridge() does.",
            )

    def _coef_conflict(self) -> Iterator[Finding]:
        """Box's test: what the prior adds to the residual sum of squares, against that sum."""
        flat, fitted = self._least_squares, self.solution.triangular.conditioned
        covered = self.query.q - fitted.prior.flat_count
        if flat is None or not covered:
            return
        df = flat.conditioned.df[0]
        residual = flat.variance[0] * df
        added = fitted.triangles.pivots[0, -1] - residual
        noise = (residual + fitted.prior.s) / (df + fitted.prior.nu)
        if is_known := self.solved.noise.is_known:  # one that is too small is another conflict
            noise, df = max(noise, fitted.prior.noise_var), np.inf
        ratio, shift = added / covered / noise, self._shifts.max()
        inflation = 1 if is_known else self.solution.variance[0] / noise
        is_large = shift > _MOST_SHIFT or inflation > _MOST_NOISE_RATIO
        if is_large and _tail(ratio, covered, df + fitted.prior.nu) < self.chance:
            effect = f", which makes the noise seem {np.sqrt(inflation):.3g} times as large"
            yield Finding(
                "conflict",
                "The prior conflicts with the data: least squares puts the coefficients "
                f"{np.sqrt(ratio):.3g} times as far from the prior's mean as it expects"
                f"{effect * int(inflation > 1.1)}. Check the prior's mean and units, or widen it.",
            )

    def _collinearity(self) -> Iterator[Finding]:
        p, spare = self.stats.p, self.stats.n - self.first - self.stats.p + 1
        if p < 2 or spare <= 0:
            return
        inflation = self.solution.moments(self.query)[1][0, self.first :] * self._squares
        # Among few rows even independent columns explain each other, with a beta share.
        by_chance = 1 / special.betaincinv(spare / 2, (p - 1) / 2, self.chance / p)
        order = np.argsort(-inflation)
        if len(unstable := order[inflation[order] > max(_MOST_INFLATION, by_chance)]):
            columns = self.stats.columns
            yield Finding(
                "collinearity",
                f"The coefficients of {listed([columns[j] for j in unstable])} are unstable: "
                "their columns are nearly collinear with others, which widens their intervals up "
                f"to {np.sqrt(inflation.max()):,.0f} times. Predictions at rows like the fitted "
                "ones are not affected. Read these coefficients together with contrast, combine "
                "or drop columns, or use a prior that shrinks more.",
            )

    def _shrinkage(self) -> Iterator[Finding]:
        if (flat := self._least_squares) is None:
            return
        shifts, df = self._shifts[self.first :], flat.conditioned.df[0]
        order = np.argsort(-shifts)
        moved = order[shifts[order] > -special.stdtrit(df, self.chance / 2 / len(shifts))]
        if not len(moved):
            return
        before, after = (
            np.sign(coef.interval()).sum(axis=0)[self.first :] / 2
            for coef in (flat.distribution(self.query), self.coef)
        )
        changed = np.count_nonzero(np.trunc(before) != np.trunc(after))
        columns, worst = self.stats.columns, self.first + moved[0]
        yield Finding(
            "shrinkage",
            f"Shrinkage moved {listed([columns[j] for j in moved])} far from least squares: "
            f"{columns[moved[0]]!r} went from {flat.coef[0, worst]:.4g} to "
            f"{self.coef.mean[worst]:.4g}, or {shifts.max():,.1f} standard errors. The sign "
            f"that a 95% interval supports changed for {changed:,} of {len(shifts):,} slopes. "
            "Report the fit under Flat() beside this one, and check with blm.sensitivity.",
        )


def _tail(ratio: float, above: float, below: float) -> float:
    """Return the upper tail of the F distribution, whose second df may be infinite."""
    if below == np.inf:
        return special.chdtrc(above, max(ratio, 0) * above)
    return special.fdtrc(above, below, max(ratio, 0))
