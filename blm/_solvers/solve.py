"""Statistics and a prior to a solution. This is the one place that chooses the route.

The large routes are imported where they are taken, so that a plain fit does not wait for them.
"""

from typing import cast

import numpy as np

from blm._backend.blas import dot
from blm._backend.range import beyond_range
from blm._backend.threads import default_workers
from blm._common.typing import Array
from blm._core import PriorRows
from blm._solvers.conjugate.basis import solve_by_root
from blm._solvers.conjugate.solution import condition
from blm._solvers.improper import too_few_rows
from blm._solvers.literal import literal_prior
from blm._solvers.moderation import WithNoise, check_can_moderate, learn_noise
from blm._solvers.own_means import moved, own_means
from blm._solvers.repeats import find_repeats
from blm._solvers.solution import ConjugateSolution, Solution
from blm._solvers.tuned.directions import Directions, TallDirections, wide_directions
from blm._solvers.tuned.relevance import solve_relevance, solve_wide_relevance
from blm._solvers.tuned.ridge import RidgeSolution
from blm._solvers.tuned.zellner import ZellnerSolution
from blm._stats import SufficientStats
from blm._stats.effects import EffectsForm
from blm._stats.forms import TriangleForm, WideForm
from blm._stats.ranges import check_range_for_averages
from blm.noise import Moderated, Noise, Sandwich, StreamNoise
from blm.priors import ARD, Gaussian, GPrior, Pooled, Prior, Ridge
from blm.priors.flat import flat_rows
from blm.priors.pooled import LearntGaussian


def solve(
    stats: SufficientStats,
    prior: Prior,
    intercept: bool,
    workers: int | None = None,
    noise: Noise | None = None,
) -> Solution:
    """Return the posteriors. One model alone raises if it has none; a batch flags it in ``ok``."""
    if noise is not None and isinstance(noise, Sandwich):
        from blm._solvers.sandwich.route import LeastSquares

        return LeastSquares(stats, prior, intercept, workers).solution(noise)
    if prior.response_means is not None:
        means = own_means(stats, prior, intercept)
        inner = solve(stats.less_fits(means), prior.about(0.0), intercept, workers, noise)
        return moved(inner, means[:, int(not intercept) :])
    if noise is not None and isinstance(noise, Moderated):
        return _solve_moderated(stats, prior, intercept, workers, noise)
    form, schema = stats.form, stats.schema
    if type(form) is EffectsForm and schema.formula and schema.formula.absorbed:
        from blm._solvers.absorbed.solution import AbsorbedSolution
        from blm._solvers.absorbed.within import Within

        with default_workers(workers):
            within = Within(form, schema, prior)
        return AbsorbedSolution.of(within, solve(within.stats, prior, True, workers))
    rows = prior.rows_for(schema.p, schema.names, intercept)
    solution: Solution
    if noise is not None and isinstance(noise, StreamNoise):
        solution = _solve_streamed(stats, rows, workers, noise)
    elif type(form) is EffectsForm:
        solution = _solve_multilevel(stats, form, prior, intercept, workers)
    elif rows is None:
        check_range(stats, prior)
        solution = _solve_without_rows(stats, prior, intercept, workers)
    elif type(form) is WideForm and rows.directions is None:
        from blm._solvers.wide.solution import solve_wide

        solution = solve_wide(rows, form, schema.names, workers)
    else:
        solution = condition(rows, form.triangles, schema.names, workers)
    if not schema.batch.shape and (failure := solution.failure()):
        raise failure
    return solution


def _solve_moderated(
    stats: SufficientStats, prior: Prior, intercept: bool, workers: int | None, noise: Moderated
) -> Solution:
    """Solve each model alone to learn the prior of σ², unless that is given, and then under it."""
    check_can_moderate(stats, prior, noise)
    if noise.df is None:
        noise = learn_noise(solve(stats, prior, intercept, workers))
    solution = solve(stats, WithNoise(prior, noise.belief), intercept, workers)
    solution.noise_prior = noise
    return solution


def _solve_streamed(
    stats: SufficientStats, rows: PriorRows | None, workers: int | None, noise: StreamNoise
) -> Solution:
    """Solve the snapshot of a stream that has a σ² of its own making."""
    if rows is None:
        raise ValueError("expected a fixed Gaussian prior with the noise of a stream")
    triangles = stats.form.triangles
    if noise.own is not None:
        triangles = triangles.take(slice(None))
        triangles.own_noise[:] = noise.own
    return condition(noise.applied_to(rows), triangles, stats.schema.names, workers)


def _solve_without_rows(
    stats: SufficientStats, prior: Prior, intercept: bool, workers: int | None
) -> Solution:
    """Solve under a prior that the data tune, or whose covariance has no inverse."""
    form, p, names = stats.form, stats.p, stats.schema.names
    flat, single = flat_rows(p, intercept), not stats.schema.batch.shape
    wide = form if type(form) is WideForm else None
    match prior:
        case Ridge():
            if single and not stats.n > intercept * (1 + 1e-12):
                raise too_few_rows(stats.n, stats.dropped, intercept, 0, False)
            directions: Directions | None = None
            if wide:
                directions = wide_directions(wide, intercept, prior.standardize, workers)
            directions = directions or TallDirections(
                form.triangles, flat, prior.standardize, workers
            )
            return RidgeSolution(
                directions, prior, intercept, workers, find_repeats(stats, intercept)
            )
        case GPrior():
            ends = prior.extreme_rows(p, names, intercept)
            if wide:  # a g-prior needs full rank, which wide rows cannot have
                from blm._solvers.wide.solution import solve_wide
                from blm._solvers.wide.undetermined import UndeterminedG

                failure = solve_wide(ends[1], wide, names, workers).failure()
                return UndeterminedG(ends[1], wide, failure, averaged=prior.g != "eb")
            return ZellnerSolution(
                form, names, ends, prior.hyperprior, workers, find_repeats(stats, intercept)
            )
        case ARD() if wide:
            return solve_wide_relevance(wide, names, flat, workers, find_repeats(stats, intercept))
        case ARD():
            return solve_relevance(
                form.triangles, names, flat, workers, find_repeats(stats, intercept)
            )
        case Gaussian(noise_var=None):
            from blm._solvers.tuned.independent import IndependentSolution
            from blm._solvers.tuned.prior_axes import PriorAxes, check_wide

            prior.refuse_changed_noise()
            standard = prior.standard_form(p, names, intercept)
            if wide:
                check_wide(wide, standard, intercept, workers)
            return IndependentSolution(PriorAxes(stats, standard, intercept, workers), workers)
        case Pooled():
            from blm._solvers.pooling.integrated import IntegratedSolution

            if single:
                raise ValueError("Pooled() learns a prior across groups, so fit needs groups=")
            terms = tuple(stats.schema.terms(intercept))
            return IntegratedSolution(form.triangles, terms, intercept, workers)
        case LearntGaussian():
            from blm._solvers.pooling.solution import PooledSolution

            return PooledSolution(prior, form.triangles, intercept, workers)
    return solve_by_root(prior.as_root(p, names, intercept), form.triangles, intercept, workers)


def _solve_multilevel(
    stats: SufficientStats, form: EffectsForm, prior: Prior, intercept: bool, workers: int | None
) -> Solution:
    """Solve without the effects, then add them. An unknown ridge penalty is one more variance."""
    from blm._solvers.multilevel.model import Model
    from blm._solvers.multilevel.solution import MultilevelSolution
    from blm._solvers.tuned.independent import IndependentSolution

    shrunk, p = None, stats.p
    if isinstance(prior, Ridge) and prior.penalty is None and prior.tune == "integrate":
        if p:
            variances = form.variances(intercept)[0] * form.triangles.pivots[0, 0] / stats.n
            slopes = np.diag(
                (p * (variances if prior.standardize else np.full(p, variances.mean()))) ** -0.5
            )
            shrunk = np.vstack([-dot(stats.mean[:-1], slopes)] * intercept + [slopes])
        prior = Ridge(np.inf)
    elif prior.is_averaged or isinstance(prior, (Pooled, LearntGaussian, ARD)):
        raise ValueError(
            "varying effects and smooths take the prior Flat, Gaussian, NormalInverseGamma, "
            f"GPrior with a fixed g, or Ridge with its default tune; got {prior!r}"
        )
    plain = SufficientStats(TriangleForm(form.triangles), stats.schema)
    base = solve(plain, literal_prior(prior, plain, intercept), intercept, workers)
    tied = prior.awaits_noise
    if isinstance(base, IndependentSolution):
        shrunk = base.axes.root if base.axes.root.size else None
        base = base.axes.at_mean
    model = Model(form, cast(ConjugateSolution, base), intercept, shrunk, workers, tied=tied)
    if model.redundant:
        raise ValueError(
            f"the population-level terms already fit {model.redundant[0]} under a flat prior, so "
            "the data say nothing about those effects; keep either the terms or the effects, as "
            "in C(g) + (0 + x | g), or use a prior that shrinks, such as Ridge()"
        )
    return MultilevelSolution(model)


def solve_each(
    stats: SufficientStats,
    prior: Prior,
    tuned: dict[str, Array],
    intercept: bool,
    workers: int | None,
) -> ConjugateSolution | None:
    """Return a batch's posteriors, each at ``tuned`` values of its own, if one call can do that."""
    form, p = stats.form, stats.p
    if not isinstance(prior, Ridge) or isinstance(form, WideForm) or form.shape[2] > 1:
        return None
    rows: PriorRows = prior.slope_rows(
        np.ones(p), np.zeros(p), intercept, standardize=prior.standardize
    )
    penalties = tuned["penalty"]
    weights = np.tile(rows.weights, (len(penalties), 1))
    # A NaN penalty marks an improper model, which a penalty of 0 keeps so.
    weights[:, 1:] = np.where(np.isnan(penalties), 0, penalties)[:, None]
    return condition(rows, form.triangles, stats.schema.names, workers, weights)


def check_range(stats: SufficientStats, prior: Prior) -> None:
    """Raise if the prior needs a narrower range of units than the statistics do."""
    if not (prior.is_averaged or prior.awaits_noise):
        return
    check_range_for_averages(stats)
    if isinstance(prior, GPrior) and max(prior.a, prior.nu) > 1e14:
        raise ValueError(
            "with a or nu over 1e14, differences in the posterior of g underflow its "
            "rounding; give g as a number"
        )
    if isinstance(prior, Ridge) and not prior.standardize and stats.p:
        largest = stats.form.variances(True).max(axis=1)  # the penalty has the units of X²
        if len(outside := largest[(largest < 1e-220) | (largest > 1e220)]):
            direction = "overflow" if outside[0] > 1 else "underflow"
            raise beyond_range("the penalties to try", direction, "rescale or standardize X")
