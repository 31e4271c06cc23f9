"""`sample`: posteriors under the priors that have no closed form."""

import warnings
from typing import Any, NoReturn

import numpy as np

from blm._backend.memory import check_memory
from blm._backend.threads import check_workers
from blm._common.arguments import flag, whole_number
from blm._common.extras import require
from blm._common.typing import Array, Seed
from blm._solvers.base import Draws
from blm._solvers.gibbs.chains import Schedule, draw_chains
from blm._solvers.gibbs.convergence import Convergence, convergence
from blm._solvers.gibbs.design import reduce_design
from blm._solvers.gibbs.solution import SampledSolution
from blm._solvers.improper import too_few_rows
from blm._solvers.repeats import credit_rows
from blm._stats import SufficientStats, collect
from blm._stats.ranges import check_range_for_averages
from blm.errors import ConvergenceWarning
from blm.posterior import Posterior
from blm.priors import Gaussian, Laplace
from blm.priors.base import Prior, check_prior, y_and_prior
from blm.priors.mixing import ScaleMixture
from blm.summary import Summary

#: The bounds that Vehtari and others (2021) advise.
_MOST_RHAT, _LEAST_ESS_A_CHAIN = 1.01, 100


def sample(
    X: Any,
    y: Any = None,
    prior: Prior | None = None,
    *,
    data: Any = None,
    draws: int = 2000,
    chains: int = 4,
    warmup: int = 1000,
    thin: int = 1,
    rng: Seed = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    missing: str = "raise",
    workers: int | None = None,
    progress: bool | None = None,
) -> "SampledPosterior":
    """Return the posterior under a sparse prior, by Gibbs sampling.

    Parameters
    ----------
    X : array-like of shape (n, p) or (n,), or SufficientStats
    y : array-like of shape (n,)
        Left out with `SufficientStats`.
    prior : BayesianLasso, Horseshoe or Laplace
    draws : int
        The draws that each chain keeps, at least 4.
    chains : int
        The number of chains, which start apart and run in parallel.
    warmup : int
        The sweeps that each chain discards first.
    thin : int
        The sweeps for each draw kept. Raising it gives better draws in the same memory.
    rng : seed or numpy.random.Generator, optional
        The same seed gives the same draws, whatever ``workers`` is.
    data, intercept, weights, counts, missing, workers
        As in `blm.fit`.
    progress : bool, optional
        Whether to show a progress bar. By default a long call shows one on a terminal or in a
        notebook, if tqdm is installed.

    Raises
    ------
    ImproperPosteriorError
        If there are too few rows for the intercept and the noise variance.

    Warns
    -----
    ConvergenceWarning
        If a coefficient, σ² or the hyperparameter has an R-hat over 1.01, or an effective sample
        size under 100 a chain.
    """
    y, prior = y_and_prior(X, y, prior, None, data)
    prior = None if prior is None else check_prior(prior)
    if not isinstance(prior, ScaleMixture):
        raise TypeError(
            "prior must be blm.BayesianLasso(), blm.Horseshoe() or blm.Laplace(...); "
            f"got {prior!r}. For exact draws under another prior, use blm.fit(X, y, prior).sample()"
        )
    schedule = Schedule(
        whole_number(chains, "chains", 1),
        whole_number(draws, "draws", 4),
        whole_number(warmup, "warmup", 0),
        whole_number(thin, "thin", 1),
        check_workers(workers),
        None if progress is None else flag(progress, "progress"),
    )
    intercept, generator = flag(intercept, "intercept"), np.random.default_rng(rng)
    stats = collect(X, y, weights, counts, missing, schedule.workers)
    stats._require_one_model("sample")
    intercept = stats.schema.settle_intercept(intercept)
    size = (stats.p + 3) * schedule.chains * schedule.draws
    check_memory(size, "the draws", "lower draws, and raise thin to run as long")

    table = _draw(stats, prior, intercept, schedule, generator)
    solution = SampledSolution(table, stats.p + intercept)
    result = SampledPosterior(
        stats, prior, intercept, solution, convergence(table, schedule.workers)
    )
    result._warn_if_unconverged()
    return result


def _draw(
    stats: SufficientStats,
    prior: ScaleMixture,
    intercept: bool,
    schedule: Schedule,
    rng: np.random.Generator,
) -> Array:
    """Return the table that `SampledSolution` reads."""
    if isinstance(prior, Laplace) and prior.rate == 0:  # flat, so exact or improper
        flat = Gaussian(precision=0.0, noise_var=prior.noise_var)
        posterior = Posterior(stats, flat, intercept, schedule.workers)
        coef, noise_var = posterior.sample((schedule.chains, schedule.draws), rng=rng)
        return np.array([*np.moveaxis(coef, -1, 0), noise_var])

    check_range_for_averages(stats)
    mixing = prior._mixing()
    if mixing.noise_var is None and not stats.n > intercept * (1 + 1e-12):
        raise too_few_rows(stats.n, stats.dropped, intercept, 0, False)
    design = reduce_design(stats, intercept, mixing.standardize, mixing.noise_var)
    df = stats.n - intercept
    if mixing.scale is not None:
        return draw_chains(design, mixing, df, schedule, rng)[:-1]

    if credit := credit_rows(df, len(design.y), design.residual, np.sum(design.y**2), intercept):
        design, df = design.with_share(float(credit.share))._replace(residual=0.0), float(credit.df)
    median = prior._median_scale(stats.p)
    table = draw_chains(design.with_scale(median), mixing, df, schedule, rng)
    table[-1] = prior._hyper(table[-1] * median)
    return table


class SampledPosterior(Posterior):
    """A `Posterior` known through Markov chains, as `blm.sample` returns it.

    Its results have Monte Carlo error. `sample` picks among the stored draws, with replacement.
    """

    __slots__ = ("_convergence",)
    _prior: ScaleMixture
    _solution: SampledSolution

    def __init__(
        self,
        stats: SufficientStats,
        prior: ScaleMixture,
        intercept: bool,
        solution: SampledSolution,
        convergence: Convergence,
    ) -> None:
        super().__init__(stats, prior, intercept, None, solution)
        self._convergence = convergence

    @property
    def prior(self) -> Any:
        """The prior. A rate that the data chose is filled in with its posterior median."""
        if (hyper := self.hyper) is None:
            return self._prior
        return self._prior._with(self._prior._tuned(float(hyper.quantile(0.5))))

    @property
    def rhat(self) -> Array:
        """The rank-normalised split R-hat of each coefficient, (q,). Near 1 is good."""
        return self._convergence.rhat[: self._q].copy()

    @property
    def ess(self) -> Array:
        """The bulk effective sample size of each coefficient, (q,), over all chains."""
        return self._convergence.ess[: self._q].copy()

    @property
    def draws(self) -> Draws:
        """All the draws in order: ``coef``, (chains, draws, q), and ``noise_var``. Read-only."""
        table = self._solution.table
        return Draws(np.moveaxis(table[: self._q], 0, -1), table[self._q])

    @property
    def _q(self) -> int:
        return self._solution.coef.shape[1]

    def summary(self, level: float = 0.95) -> Summary:
        """Return a table of the coefficients, under the worst diagnostics of any parameter."""
        summary, (rhat, ess) = super().summary(level), self._convergence
        _, chains, draws = self._solution.table.shape
        summary._heading = [
            *summary._heading,
            f"Draws: {chains:,} × {draws:,} "
            f"(R-hat at most {rhat.max():.3f}, effective size at least {ess.min():,.0f})",
        ]
        return summary

    def to_arviz(self) -> Any:
        """Return the draws as an ``InferenceData`` under ArviZ 0, or a ``DataTree`` under 1.

        Its posterior group holds ``coef``, along the dimension ``term``; ``noise_var``, unless
        that is known; and ``hyper``, if the prior has a hyperprior.
        """
        arviz, draws = require("arviz", "arviz"), self.draws
        posterior = {"coef": draws.coef.copy()}
        if self._prior._mixing().noise_var is None:
            posterior["noise_var"] = draws.noise_var.copy()
        if self.hyper is not None:
            posterior["hyper"] = self._solution.table[-1].copy()
        labels = {"coords": {"term": self.names}, "dims": {"coef": ["term"]}}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=posterior, **labels)
        return arviz.from_dict({"posterior": posterior}, **labels)

    def _warn_if_unconverged(self) -> None:
        rhat, ess = self._convergence
        _, chains, draws = self._solution.table.shape
        least = _LEAST_ESS_A_CHAIN * chains
        poor = ~(rhat <= _MOST_RHAT) | ~(ess >= least)
        if poor.any():
            names = [*map(repr, self.names), "noise_var", "hyper"]
            warnings.warn(
                f"the chains have not converged in {draws:,} draws each: R-hat reaches "
                f"{rhat.max():.3f} for {names[rhat.argmax()]} (at most {_MOST_RHAT} is good), "
                f"and the effective sample size falls to {ess.min():,.0f} for "
                f"{names[ess.argmin()]} (at least {least:,} is good); raise draws or thin",
                ConvergenceWarning,
                stacklevel=3,
            )

    def update(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise: new rows need new chains."""
        raise TypeError(
            "draws cannot be updated; call blm.sample on "
            "post.stats + blm.SufficientStats.from_data(X, y)"
        )

    def stream(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise: a stream needs a posterior in closed form."""
        raise TypeError("draws cannot become a stream, which needs a prior that blm.fit takes")

    def _state(self) -> NoReturn:
        raise TypeError(
            "blm.save does not keep draws; use pickle or post.to_arviz(), or save post.stats"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self._stats, self._prior, self._intercept, self._solution, self._convergence
        return type(self), parts

    def __repr__(self) -> str:
        return f"Sampled{super().__repr__()}"
