"""A solution, with the statistics and the prior that it came from."""

import math
from typing import Any, cast

import numpy as np

from blm._backend.range import beyond_range, in_range
from blm._common.typing import Indices
from blm._common.warn import warn
from blm._data.query import Query
from blm._solvers.moderation import WithNoise
from blm._solvers.responses import couple
from blm._solvers.solution import ConjugateSolution, Solution
from blm._solvers.solve import solve, solve_each
from blm._stats import SufficientStats
from blm.distributions import Distribution
from blm.distributions.mean_only import MeanOnly
from blm.errors import ImproperPosteriorError, ImproperPosteriorWarning
from blm.noise import GaussianNoise, Noise, StreamNoise
from blm.priors import Prior


class Solved:
    """What stands behind a posterior, and all that the checks need of one.

    Attributes
    ----------
    stats : SufficientStats
    prior : Prior
        As it was given, with nothing tuned.
    intercept : bool
    workers : int or None
    solution : Solution
    noise_model : Noise or None
        The verb's ``noise``, which is None for independent Gaussian noise.
    """

    __slots__ = ("intercept", "noise_model", "prior", "solution", "stats", "workers")

    def __init__(
        self,
        stats: SufficientStats,
        prior: Prior,
        intercept: bool,
        workers: int | None = None,
        solution: Solution | None = None,
        noise_model: Noise | None = None,
    ) -> None:
        if stats.schema.names is not None:
            intercept = stats.schema.settle_intercept(intercept)
        self.stats, self.prior, self.intercept, self.workers = stats, prior, intercept, workers
        self.noise_model = noise_model
        if solution is None:
            solution = solve(stats, prior, intercept, workers, noise_model)
            if stats.correlated is not False and solution.coupling is None:
                solution.coupling = couple(solution, stats, prior, intercept, noise_model)
        self.solution = solution

    @property
    def noise(self) -> GaussianNoise:
        """What is believed about the noise. Models that learnt a prior together learnt this too."""
        return self._moderated(self.solution.shared_prior or self.prior).noise

    @property
    def walked_from(self) -> Prior | None:
        """The prior that drifting coefficients started from, of which `prior` is the remainder."""
        if isinstance(noise := self.noise_model, StreamNoise) and noise.walked_from is not None:
            return Prior.from_state(noise.walked_from)
        return None

    def _moderated(self, prior: Prior) -> Prior:
        learnt = self.solution.noise_prior
        return WithNoise(prior, learnt.belief) if learnt else prior

    def select(self, models: int | Indices) -> "Solved":
        """Return one model alone, or a smaller batch. They keep a prior that all have learnt."""
        if (stats := self.stats.select(models)) is self.stats:
            return self
        prior = self.solution.shared_prior or self.prior
        if (means := prior.response_means) is not None:
            prior = prior.about(means[:, models])
        noise = self.solution.noise_prior or (self.noise_model and self.noise_model.select(models))
        return Solved(stats, prior, self.intercept, self.workers, None, noise)

    def allowing(self, verb: str) -> "Solved":
        """Return this, or raise if its noise model rules out ``verb``."""
        if self.noise_model:
            self.noise_model.check_allows(verb)
        return self

    def warn_of_failures(self) -> None:
        """Count the models that have no proper posterior, if there are any."""
        if self.solution.is_proper():
            return
        batch, ok = self.stats.schema.batch, self.solution.ok
        first, cause = int(ok.argmin()), ""
        try:
            self.select(first)
        except ValueError as error:
            cause = "" if isinstance(error, ImproperPosteriorError) else f": {error}"
        warn(
            f"{np.count_nonzero(~ok):,} of {batch.describe()} had no proper posterior, and so NaN "
            f"results; see post.ok. The first is {batch.name(first)}, and post[{first}] says "
            f"why{cause}",
            ImproperPosteriorWarning,
        )

    def tuned_prior(self) -> Prior:
        """Return the prior with the values that the data chose. A batch has an array of each."""
        if (shared := self.solution.shared_prior) is not None:
            return shared.gaussian
        return self._filled(self.solution.tuned())

    def fixed_prior(self, check: str) -> Prior:
        """Return the one conjugate prior that stands for a tuned one in a ``check``."""
        if (formula := self.allowing(check).stats.schema.formula) and formula.has_effects:
            if formula.absorbed:
                raise ValueError(f"{check} takes no absorbed effects; fit them with C(...)")
            raise ValueError(f"{check} needs one Gaussian prior, which a multilevel model lacks")
        prior = self.solution.shared_prior or self._filled(self.solution.fixed_values())
        if prior.is_per_model:
            raise ValueError(
                f"{check} needs one prior, but each model of this batch tunes its own; "
                "pass one model's rows, such as post[i].stats"
            )
        return self._moderated(prior)

    def _filled(self, values: dict[str, Any]) -> Prior:
        each = self.stats.schema.batch.each
        return self.prior.filled({k: v[each] for k, v in values.items()}) if values else self.prior

    def under(self, prior: Prior) -> ConjugateSolution:
        """Return the solution of the same rows under a prior that is not tuned."""
        return cast(ConjugateSolution, solve(self.stats, prior, self.intercept, self.workers))

    def conjugate(self) -> ConjugateSolution | None:
        """Return the solution with any tuned values fixed, or None if each model needs a refit."""
        if isinstance(solution := self.solution, ConjugateSolution):
            return solution
        values = solution.fixed_values()
        if not (prior := solution.shared_prior or self._filled(values)).is_per_model:
            return self.under(prior)
        return solve_each(self.stats, self.prior, values, self.intercept, self.workers)

    def predict(
        self,
        X: Any,
        weights: Any = None,
        groups: Any = None,
        *,
        noise: bool,
        quick: bool = True,
        varying: bool = True,
    ) -> Distribution:
        """Return the predictive at rows in memory.

        With ``quick``, a single row may be drawn from its own distribution directly. Without it,
        every row is drawn through the coefficients, so that calls with one seed share those.
        """
        schema, solution = self.stats.schema, self.solution
        query = schema.read_new(
            X,
            self.intercept,
            weights,
            groups,
            noise=noise,
            varying=varying,
            allow_unseen=bool(solution.shared_prior),
        )
        result = None
        if quick and (plain := query.plain_rows(noise)) is not None:
            result = solution.predict_plain(plain, noise)
        result = result or self.ask(query)
        if query.lacks_weights:
            result = MeanOnly(result, schema.why_lacking("weights"))
        return result.labelled(query.axes)

    def ask(self, query: Query) -> Distribution:
        """Return the distribution of a query's functions, or raise if it is out of range."""
        solution = self.solution
        if len(query.unseen):
            solution, index = solution.with_unseen(query.index, query.unseen)
            query = query.rerouted(index, len(solution.coef))
        with in_range("the results at these rows", "rescale X"):
            result = solution.distribution(query)
            if not (query.noisy or (self.intercept and query.ones)):
                self._check_underflow(result, query)
        return result.labelled(query.axes)

    def _check_underflow(self, result: Distribution, query: Query) -> None:
        """With no noise and no intercept to add to it, the variance at a tiny row can vanish."""
        if not (np.abs(result.mean) < 1e-20).any():
            return
        medians = self.solution.noise_var(slice(None)).quantile(0.5)
        sigma = np.sqrt(np.nanmax(np.append(medians, 0)))
        faint = np.abs(result.mean) < 1e-130 * max(sigma, 1)
        if not (sigma and faint.any()):
            return
        if not (faint := faint & (result.std < 1e-150 * max(sigma, 1))).any():
            return
        sizes = query.by_blocks(lambda block: np.abs(block.matrix()).max(axis=-1, initial=0))
        sizes = query.arrange(np.broadcast_to(sizes, (math.prod(query.lines), query.m)))
        if (faint & ((result.mean != 0) | ((sizes > 0) & (sizes < 1e-20)))).any():
            raise beyond_range("the variance at these rows", "underflow", "rescale X")
