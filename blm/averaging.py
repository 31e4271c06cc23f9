"""`average_models`, and its result."""

from typing import Any, NamedTuple, cast

import numpy as np

from blm._backend.blas import call_blas
from blm._backend.memory import check_memory
from blm._backend.threads import check_workers
from blm._common.arguments import flag, whole_number
from blm._common.typing import Array, Seed
from blm._solvers.averaging.chains import default_steps, sample_models
from blm._solvers.averaging.enumeration import MOST_COLUMNS, MOST_TERMS, enumerate_models
from blm._solvers.averaging.problem import Problem
from blm._solvers.averaging.solution import AveragedSolution
from blm._solvers.averaging.terms import Candidates
from blm._solvers.solved import Solved
from blm._stats import SufficientStats, collect
from blm._stats.ranges import check_range_for_averages
from blm.base_posterior import WITHOUT_CHECKS, PartialPosterior
from blm.errors import ImproperPosteriorError
from blm.priors import GPrior
from blm.priors.base import check_prior, y_and_prior

_DEFAULT_PRIOR = GPrior()
#: The best models that enumeration keeps. Asking for more enumerates again.
_BEST = 256


class Model(NamedTuple):
    """One subset of the columns. Its Bayes factor is against the model with none."""

    names: list[str]
    probability: float
    log_bayes_factor: float


def average_models(
    X: Any,
    y: Any = None,
    prior: GPrior = _DEFAULT_PRIOR,
    *,
    data: Any = None,
    model_prior: Any = "beta-binomial",
    keep: Any = (),
    rng: Seed = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    missing: str = "raise",
    method: str = "auto",
    steps: int | None = None,
    chains: int = 4,
    workers: int | None = None,
    progress: bool | None = None,
) -> "ModelAverage":
    """Return the posterior over all subsets of the columns, and the average of their fits.

    Parameters
    ----------
    X, y, data, intercept, weights, counts, missing, workers
        As in `blm.fit`, for one model. The intercept is in every subset.
    prior : GPrior
        Each subset's prior, with any ``g``, and a mean of zero. A subset of collinear columns has
        no such prior, and so probability zero.
    model_prior : {"beta-binomial", "uniform"}, pair (a, b) or float
        The prior over subsets of the columns outside ``keep``. Each is in with one probability,
        which is given (1/2 for ``"uniform"``) or is Beta(a, b) (uniform by default). An
        interaction comes only with its main effects. If the columns are more than half the rows,
        larger subsets are discounted.
    keep : sequence of str or int
        The columns, or terms of a formula, that are in every subset. The columns of one term
        always come and go together, and a kept interaction keeps its main effects.
    rng : Generator or seed, optional
        For the chains.
    method : {"auto", "enumeration", "mcmc"}
        By default all subsets of up to 30 free columns are visited, and more are sampled.
    steps, chains : int
        The length of each chain after its warm-up, and their number. By default a chain tries
        each column about a thousand times.
    progress : bool, optional
        Whether to show a progress bar; by default, on a terminal or in a notebook.

    Warns
    -----
    ConvergenceWarning
        If the chains disagree about an inclusion probability by more than 0.1.
    """
    y, prior = y_and_prior(X, y, prior, _DEFAULT_PRIOR, data)
    if not isinstance(check_prior(prior), GPrior):
        raise TypeError(f"prior must be a blm.GPrior; got {prior!r}")
    prior.refuse_changed_noise()
    mean = prior.arguments()["mean"]
    if np.any(list(mean.values()) if isinstance(mean, dict) else mean):
        raise ValueError("prior must have mean 0, since leaving a column out sets its slope to 0")
    if method not in ("auto", "enumeration", "mcmc"):
        raise ValueError(f'method must be "auto", "enumeration" or "mcmc"; got {method!r}')
    intercept, workers = flag(intercept, "intercept"), check_workers(workers)
    chains, rng = whole_number(chains, "chains", 1), np.random.default_rng(rng)
    steps = None if steps is None else whole_number(steps, "steps", 1)

    stats = collect(X, y, weights, counts, missing, workers)
    stats.schema.batch.require_single("model averaging")
    check_range_for_averages(stats)
    check_memory(3 * stats.p**2, f"averaging over {stats.p:,} columns", "use fewer columns")
    intercept, formula = stats.schema.settle_intercept(intercept), stats.schema.formula
    terms = Candidates.of(stats.columns, keep, formula)
    count = len(terms.free)
    problem = Problem(stats, prior, intercept, terms, model_prior)
    _check_kept(problem, stats)
    enumerable = count <= MOST_TERMS and stats.p <= MOST_COLUMNS
    if not enumerable and (method == "enumeration" or count == 0):
        raise ValueError(
            f"enumeration takes at most {MOST_TERMS} free columns and {MOST_COLUMNS} in all; got "
            f'{count:,} and {stats.p:,}. Use method="mcmc" if some are free, and otherwise blm.fit'
        )
    if enumerable and (method != "mcmc" or count == 0):
        search = enumerate_models(problem, _BEST, workers, progress)
    else:
        steps, names = steps or default_steps(count), list(stats.columns)
        search = sample_models(problem, names, steps, chains, rng, workers, progress)
    solution = AveragedSolution(problem, search)
    return ModelAverage.of(Solved(stats, prior, intercept, workers, solution))


def _check_kept(problem: Problem, stats: SufficientStats) -> None:
    """Raise if the columns that every model has are collinear."""
    kept = problem.terms.kept
    if len(kept) == 0:
        return
    scaled = problem.factor[:, kept] / np.sqrt(problem.floors[kept])
    if len(kept) > len(scaled) or call_blas(np.linalg.svd, scaled, compute_uv=False)[-1] <= 10:
        raise ImproperPosteriorError(
            f"no proper posterior: the columns in keep, {[stats.columns[j] for j in kept[:20]]}, "
            "are constant, collinear or more than the rows; keep fewer"
        )


class ModelAverage(PartialPosterior):
    """The result of `average_models`. It reads as a `Posterior` does.

    Its distributions include the uncertainty about the model, so a coefficient has a point mass
    at zero. After enumeration, means and variances are exact. Intervals and draws come from a
    weighted sample of about 4,000 models, which is all of them up to 12 free columns.
    """

    __slots__ = ()
    _instead = WITHOUT_CHECKS | dict.fromkeys(
        ("update", "stream", "state"),
        "a model average cannot be updated, streamed or saved; keep its .stats, which can be added "
        "to and saved, and pass them to average_models again. It does pickle",
    )

    @property
    def _solution(self) -> AveragedSolution:
        return cast(AveragedSolution, self._solved.solution)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood, averaged over the models."""
        return self._solution.log_evidence()[0]

    @property
    def method(self) -> str:
        """How the models were searched: ``"enumeration"`` or ``"mcmc"``."""
        return self._solution.search.method

    @property
    def inclusion(self) -> Array:
        """The posterior probability that each column is in the model, (p,)."""
        return self._solution.search.inclusion.copy()

    @property
    def inclusion_error(self) -> Array:
        """The Monte Carlo standard errors of `inclusion`; zero after enumeration."""
        return self._solution.search.error.copy()

    def top(self, count: int = 5) -> list[Model]:
        """Return the most probable models, best first; from a chain, the best that it visited."""
        count, best = whole_number(count, "count", 0), self._solution.search.best
        if count > len(best) == _BEST and self.method == "enumeration":
            problem = self._solution.problem
            count = min(count, 2 ** len(problem.terms.free))
            check_memory(count * (2 * problem.p + 60), f"{count:,} models", "ask for fewer")
            best = enumerate_models(problem, count, self._solved.workers, None).best
        columns = self.stats.columns
        return [Model([columns[j] for j in model], *rest) for model, *rest in best[:count]]

    def _columns(self) -> dict[str, Array]:
        return {"inclusion": np.r_[np.ones(int(self.intercept)), self.inclusion]}

    def _notes(self, level: float) -> list[str]:
        search, free = self._solution.search, len(self._solution.problem.terms.free)
        models = f"Models: all {2**free:,}, by enumeration"
        if any(self._solution.problem.terms.needs):
            models = "Models: all in which interactions have their main effects, by enumeration"
        if search.method == "mcmc":
            models = f"Models: sampled by MCMC; errors of inclusion up to {search.error.max():.2g}"
        return [models]

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix(')')}, {self.method})"
