"""The findings that the statistics alone can give.

Each needs an effect that is large enough to matter. Where chance alone could produce one, it must
also pass a test that a sound model fails with probability ``chance``.
"""

from collections.abc import Iterator
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy import special

from blm._common.lazy import lazy
from blm._common.typing import Array, Values
from blm._solvers.conjugate.solution import TriangularSolution, condition
from blm._solvers.solution import ConjugateSolution
from blm._solvers.solved import Solved
from blm._solvers.tuned.ridge import RidgeSolution
from blm.checks.findings import Finding, listed
from blm.checks.shrinkage import shrinkage
from blm.priors.flat import Flat, flat_rows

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
#: Models are checked together, as many as have this many values in their triangles.
_BLOCK = 2**18

#: Findings, each with the position of its model.
Found = Iterator[tuple[int, Finding]]


def model_findings(solved: Solved, chance: float) -> dict[int, list[Finding]]:
    """Return the findings of the proper models that have any, by position."""
    solution, models = solved.solution, np.flatnonzero(solved.solution.ok)
    share_a_prior = (
        isinstance(solution, TriangularSolution)
        and solved.prior.response_means is None
        and not solution.tuned()
    )
    together = share_a_prior or _differ_in_penalty(solved)
    step = _BLOCK // (solved.stats.p + 2) ** 2 + 1 if together else 1
    found: dict[int, list[Finding]] = {}
    for start in range(0, len(models), step):
        some = models[start : start + step]
        part = solved.select(some if len(some) > 1 else int(some[0]))
        with np.errstate(divide="ignore", invalid="ignore"):  # in models that a check passes over
            for i, finding in _Checks(part, chance).findings():
                found.setdefault(int(some[i]), []).append(finding)
    return found


def _differ_in_penalty(solved: Solved) -> bool:
    """Return whether the models are tuned ridges that `Solved.conjugate` can solve in one call."""
    solution, (designs, _, responses) = solved.solution, solved.stats.form.shape
    is_plain = isinstance(solution, RidgeSolution) and solved.noise_model is None
    return is_plain and designs > 1 and responses == 1


class _Checks:
    """The checks of proper models that have one prior, fixed at any tuned values.

    Ridges may each have a penalty of their own. It is then in ``_own_weights``, and not the prior.
    """

    def __init__(self, solved: Solved, chance: float) -> None:
        self.solved, self.stats, self.chance = solved, solved.stats, chance
        self.first, self._own_weights = int(solved.intercept), None
        if _differ_in_penalty(solved):
            self.prior = solved.prior.filled({"penalty": 1.0})
            self.solution = cast(ConjugateSolution, solved.conjugate())
            self._own_weights = self.solution.triangular.conditioned.weights
        else:
            self.prior = solved.fixed_prior("diagnose")
            self.solution = solved.under(self.prior)
        self.query = self.stats.schema.coefficients[solved.intercept]
        self.coef = solved.solution.distribution(self.query)
        self.moments = self.stats.form.moments()
        self.n = self.moments.n[:, 0]

    def findings(self) -> Found:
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
        own = self.moments
        squares = own.squares * (own.squares > 1e-28 * own.weight * own.mean**2)
        return (squares if self.first else squares + own.weight * own.mean**2)[:, :-1]

    @lazy
    def _residual_squares(self) -> Array:
        """What the rows add to the sum of squares sₙ."""
        fitted = self.solution.triangular.conditioned
        return fitted.triangles.pivots[:, fitted.prior.size :].ravel()

    @lazy
    def _least_squares(self) -> TriangularSolution | None:
        """The flat prior's posteriors, unless they are these, or the rows are too few for any."""
        stats = self.stats
        if type(self.prior) is Flat or min(self.n.max(), stats.form.most_rank) <= stats.p:
            return None
        return condition(flat_rows(stats.p, self.solved.intercept), stats.form.triangles)

    @lazy
    def _shifts(self) -> Array:
        """How far each coefficient is from least squares, in the standard errors of that.

        It is NaN unless least squares is proper and has some noise.
        """
        flat = self._least_squares
        assert flat is not None
        errors = np.sqrt(flat.variance[:, None] * flat.moments(self.query)[1])
        usable = flat.ok & ~flat.is_exact() & (self.n > self.stats.p)
        return np.where(usable[:, None], np.abs(self.coef.mean - flat.coef) / errors, np.nan)

    def _scales(self) -> Found:
        rows = self.prior.rows_for(self.stats.p, self.stats.schema.names, self.solved.intercept)
        if rows is None or rows.standardize or rows.zellner or rows.directions is not None:
            return
        # A tuned penalty that is infinite is one scale still, and the widest column chose it.
        weights = (rows.weights if self._own_weights is None else self._own_weights)[..., 1:]
        tuned = self.prior.has_raw_penalty
        covered = (weights > 0) & (tuned | (weights < np.inf)) & (self._squares > 0)
        scale = np.where(covered, weights, 0).max(axis=1)
        has_one = ((weights == scale[:, None]) | ~covered).all(axis=1)
        low, high = np.where(covered, self._squares, np.inf), np.where(covered, self._squares, 0)
        ratio = np.sqrt(high.max(axis=1)) / np.sqrt(least := low.min(axis=1))
        for i in _where(has_one & (ratio > _MOST_SCALE_RATIO) & (scale > 1e-6 * least)):
            wide, narrow = (self.stats.columns[j] for j in (high[i].argmax(), low[i].argmin()))
            text = (
                f"One prior scale covers columns of very different scales: {wide!r} varies "
                f"{ratio[i]:,.0f} times as much as {narrow!r}, so their units decide which is "
                "shrunk. Standardize the columns, use Ridge(standardize=True), or give each "
                "column a prior variance of its own."
            )
            yield i, Finding("scales", text)

    def _dominance(self) -> Found:
        solution = self.solved.solution
        if solution.tuned() or solution.shared_prior or not self._squares.any():
            return
        if self.solution.triangular.conditioned.prior.flat_count == self.query.q:
            return
        factors = np.atleast_2d(shrinkage(self.solved).factors)
        largest = factors.max(axis=1, initial=0)
        for i in _where((largest < 0.5) & self._squares.any(axis=1)):
            text = (
                "The prior dominates the data: they decide at most "
                f"{largest[i]:.0%} of any direction of the slopes, and {factors[i].sum():.2g} "
                f"effective parameters of {self.stats.p:,}. If that is not meant, "
                "widen the prior or let Ridge() choose its scale; see blm.sensitivity."
            )
            yield i, Finding("dominance", text)

    def _few_noise_rows(self) -> Found:
        if (dfs := self.solution.df) is None or self.solved.noise.is_proper:
            return
        left = np.where(self.solution.is_exact(), 0, self.solution.variance * dfs)
        is_exact = (left <= _NEARLY_EXACT * self.moments.squares[:, -1]) & (self.n > self.query.q)
        for i in _where((dfs <= _FEW_NOISE_ROWS) | is_exact):
            if (df := dfs[i]) <= _FEW_NOISE_ROWS:
                cause = (
                    f"Only {df:g} {'degree of freedom is' if df == 1 else 'degrees of freedom are'}"
                    " left to measure the noise, so intervals are erratic and rest wholly on its "
                    "being Normal. Add rows, drop columns, use blm.Ridge(),"
                )
            else:
                cause = (
                    "The fit is exact or nearly so, which leaves the intervals almost no width. "
                    "Check whether a column was computed from y,"
                )
            text = (
                f"{cause} or say what is known of the noise, as in "
                "blm.NormalInverseGamma(cov=np.inf, nu=..., s=...)."
            )
            yield i, Finding("few_noise_rows", text)

    def _noise_conflict(self) -> Found:
        """Under a proper noise prior, the part of sₙ that the rows add is chi-squared or F."""
        if not self.solved.noise.is_proper:
            return
        prior = self.solution.triangular.conditioned.prior
        df = self.n - prior.flat_count
        ratio = self._residual_squares / df / (prior.noise_var or prior.s / prior.nu)
        above = _tail(ratio, df, None if prior.noise_var else prior.nu)
        is_large = (ratio <= 1 / _MOST_NOISE_RATIO) | (ratio >= _MOST_NOISE_RATIO)
        for i in _where((df > 0) & is_large & (np.minimum(above, 1 - above) < self.chance / 2)):
            if self.solved.solution.noise_prior:
                text = (
                    "The noise is unlike that of the other models: y scatters "
                    f"{np.sqrt(ratio[i]):.3g} times as widely as is typical, so moderation makes "
                    f"its intervals too {'narrow' if ratio[i] > 1 else 'wide'}. Check its units "
                    "and look for outliers, or fit it without Moderated()."
                )
            else:
                text = (
                    f"The prior conflicts with the data: y scatters {np.sqrt(ratio[i]):.3g} times "
                    "as widely as it predicts. Check "
                    f"{'noise_var' if prior.noise_var else 'nu and s'}, and the prior's mean and "
                    "scale, against the units of y; or leave the noise unknown, as Ridge() does."
                )
            yield i, Finding("conflict", text)

    def _coef_conflict(self) -> Found:
        """Box's test: what the prior adds to the residual sum of squares, against that sum."""
        prior = self.solution.triangular.conditioned.prior
        covered = self.query.q - prior.flat_count
        if not covered or (flat := self._least_squares) is None:
            return
        df = flat.conditioned.df
        residual = flat.variance * df
        noise = (residual + prior.s) / (df + prior.nu)
        inflation = self.solution.variance / noise
        if is_known := self.solved.noise.is_known:  # one that is too small is another conflict
            noise, inflation = np.maximum(noise, prior.noise_var), np.ones(len(noise))
        ratio, shift = (self._residual_squares - residual) / covered / noise, self._shifts.max(1)
        is_large = ~np.isnan(shift) & ((shift > _MOST_SHIFT) | (inflation > _MOST_NOISE_RATIO))
        is_rare = _tail(ratio, covered, None if is_known else df + prior.nu) < self.chance
        for i in _where(is_large & is_rare):
            effect = f", which makes the noise seem {np.sqrt(inflation[i]):.3g} times as large"
            text = (
                "The prior conflicts with the data: least squares puts the coefficients "
                f"{np.sqrt(ratio[i]):.3g} times as far from the prior's mean as it expects"
                f"{effect * int(inflation[i] > 1.1)}. Check the prior's mean and units, or widen "
                "it."
            )
            yield i, Finding("conflict", text)

    def _collinearity(self) -> Found:
        p, spare = self.stats.p, self.n - self.first - self.stats.p + 1
        if p < 2 or spare.max() <= 0:
            return
        inflations = self.solution.moments(self.query)[1][:, self.first :] * self._squares
        for i in _where((spare > 0) & (inflations > _MOST_INFLATION).any(axis=1)):
            # Among few rows even independent columns explain each other, with a beta share.
            by_chance = 1 / special.betaincinv(spare[i] / 2, (p - 1) / 2, self.chance / p)
            if unstable := _above(inflations[i], max(_MOST_INFLATION, by_chance)):
                text = (
                    f"The coefficients of {self._named(unstable)} are unstable: their columns are "
                    "nearly collinear with others, which widens their intervals up to "
                    f"{np.sqrt(inflations[i].max()):,.0f} times. Predictions at rows like the "
                    "fitted ones are not affected. Read these coefficients together with "
                    "contrast, combine or drop columns, or use a prior that shrinks more."
                )
                yield i, Finding("collinearity", text)

    def _shrinkage(self) -> Found:
        if (flat := self._least_squares) is None:
            return
        shifts, p = self._shifts[:, self.first :], self.stats.p
        limit = -special.stdtrit(flat.conditioned.df, self.chance / 2 / p)
        if not (models := _where(shifts.max(axis=1) > limit)):
            return
        before, after = (
            np.trunc(np.sign(coef.interval()).sum(axis=0) / 2).reshape(len(shifts), -1)
            for coef in (flat.distribution(self.query), self.coef)
        )
        changed = np.count_nonzero((before != after)[:, self.first :], axis=1)
        for i in models:
            moved = _above(shifts[i], limit[i])
            worst = i, self.first + moved[0]
            text = (
                f"Shrinkage moved {self._named(moved)} far from least squares: "
                f"{self._named(moved[:1])} went from {flat.coef[worst]:.4g} to "
                f"{np.atleast_2d(self.coef.mean)[worst]:.4g}, or {shifts[i].max():,.1f} standard "
                f"errors. The sign that a 95% interval supports changed for {changed[i]:,} of "
                f"{p:,} slopes. Report the fit under Flat() beside this one, and check with "
                "blm.sensitivity."
            )
            yield i, Finding("shrinkage", text)

    def _named(self, columns: list[int]) -> str:
        names = self.stats.columns
        return listed([names[j] for j in columns])


def _where(mask: NDArray[np.bool_]) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _above(values: Array, limit: float) -> list[int]:
    """Return the positions of the values over a limit, the largest first."""
    order = np.argsort(-values)
    return order[values[order] > limit].tolist()


def _tail(ratio: Array, above: Values, below: Values | None) -> Array:
    """Return the upper tail of the F distribution, whose second df is infinite if it is None."""
    if below is None:
        return special.chdtrc(above, np.maximum(ratio, 0) * above)
    return special.fdtrc(above, below, np.maximum(ratio, 0))
