"""The way from rows, or from their statistics and an estimated sandwich, to a solution."""

import dataclasses
from typing import Any

from blm._backend.blas import dot
from blm._backend.threads import default_workers
from blm._common.arguments import flag
from blm._data.clusters import ways_of
from blm._solvers.absorbed.solution import AbsorbedSolution
from blm._solvers.absorbed.within import Within
from blm._solvers.conjugate.solution import TriangularSolution, condition
from blm._solvers.coupling import OR_APART, Coupling
from blm._solvers.own_means import own_means
from blm._solvers.sandwich.estimate import Estimate
from blm._solvers.sandwich.informed import InformedSolution, Statements
from blm._solvers.sandwich.solution import AbsorbedSandwich, SandwichSolution
from blm._solvers.solution import Solution
from blm._stats import SufficientStats
from blm._stats.effects import EffectsForm
from blm._stats.passes import Passes
from blm._stats.triangles import separate
from blm.noise import EstimatedSandwich, Sandwich
from blm.priors import Flat, Gaussian, Prior
from blm.priors.flat import flat_rows


class LeastSquares:
    """The flat fit of some statistics, after any effects are absorbed."""

    def __init__(
        self, stats: SufficientStats, prior: Prior, intercept: bool, workers: int | None
    ) -> None:
        form, schema, self._prior = stats.form, stats.schema, _in_own_units(prior)
        self.within, self._schema, self._means = None, schema, None
        self._are_correlated = stats.correlated is not False
        if prior.response_means is not None:
            self._means, self._prior = own_means(stats, prior, intercept), self._prior.about(0.0)
        if isinstance(form, EffectsForm):
            if not (schema.formula and schema.formula.absorbed):
                raise ValueError(
                    "Sandwich takes no varying effects or smooths, which model the dependence "
                    "themselves; absorb the factor, as in y ~ x | g, or leave out noise="
                )
            with default_workers(workers):
                self.within = Within(form, schema, self._prior)
            form, intercept = self.within.stats.form, True
        if form.most_rank <= schema.p:
            raise ValueError("Sandwich needs least squares, and so more rows than columns")
        self._intercept, rows = intercept, flat_rows(schema.p, intercept)
        self.flat: TriangularSolution = condition(
            rows, separate(form.triangles), schema.names, workers
        )
        is_alone = not schema.model_axes
        if is_alone and (failure := self.flat.failure()):
            cause = str(failure).partition(", or use a prior")[0]
            raise type(failure)(f"{cause}. No prior helps, since Sandwich needs least squares")

    def solution(self, estimate: Sandwich) -> Solution:
        """Return the posterior, given the sandwich that was estimated from the same rows."""
        if not isinstance(estimate, EstimatedSandwich):
            raise ValueError("expected a sandwich that was estimated from the rows")
        solution = self._given(estimate)
        if self._are_correlated and len(solution.coef) > 1:
            solution.coupling = Coupling(
                "Sandwich is estimated for each response alone, so it gives no joint results; fit "
                f"the sum or the difference that you need as a response of its own, or {OR_APART}"
            )
        return solution

    def _given(self, estimate: EstimatedSandwich) -> Solution:
        likelihood = SandwichSolution(self.flat, estimate)
        if isinstance(self._prior, Flat):
            return AbsorbedSandwich(self.within, likelihood) if self.within else likelihood
        layout = self._schema.p, self._schema.names, self._intercept
        stated = Statements.of(self._prior, *layout)
        if self._means is not None:
            means = self._means[:, int(not self._intercept) :]
            stated = stated._replace(targets=dot(means, stated.functions.T))
        solution = InformedSolution(likelihood, stated)
        return AbsorbedSolution.of(self.within, solution) if self.within else solution


def fit_sandwich(
    noise: Sandwich,
    prior: Prior,
    intercept: bool,
    missing: str,
    workers: int | None,
    correlated: bool | None,
    **rows: Any,
) -> tuple[SufficientStats, Solution, EstimatedSandwich]:
    """Return the parts of a `Solved`, after two passes over the rows."""
    _in_own_units(prior)  # a wrong prior fails before any rows are read
    if correlated is not None and (correlated := flag(correlated, "correlated")):
        raise ValueError(
            "correlated=True cannot go with Sandwich, which is estimated for each response alone; "
            "fit the sum or the difference that you need as a response of its own"
        )
    if noise.lags is not None and rows["counts"] is not None:
        raise ValueError(
            "lags needs the rows in order of time, which counts do not give; repeat the rows"
        )
    ways = ways_of(noise.clusters)
    with default_workers(workers):
        passes = Passes(missing, workers, correlated, noise.lags is not None, **rows, **ways)
        if (schema := passes.stats.schema).names is not None:
            intercept = schema.settle_intercept(intercept)
        fit = LeastSquares(passes.stats, prior, intercept, workers)
        if fit.within:
            passes.replace(fit.within.rows)
        estimate = Estimate(passes, fit.flat, fit.within).of(noise, ways)
    return passes.stats, fit.solution(estimate), estimate


def _in_own_units(prior: Prior) -> Prior:
    """Return a prior whose rows are in the units of the coefficients, or raise if it has none."""
    if isinstance(prior, Flat):
        return prior
    if isinstance(prior, Gaussian) and not prior.noise.is_known:
        return dataclasses.replace(prior, noise_var=1.0)
    raise ValueError(
        "Sandwich takes the prior Flat(), or Gaussian without noise_var, since the others assume "
        f"one noise variance; got {prior!r}"
    )
