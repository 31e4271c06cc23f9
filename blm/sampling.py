"""`sample`: posteriors that have no closed form."""

from typing import Any, cast

import numpy as np

from blm._backend.memory import check_memory
from blm._backend.threads import check_workers
from blm._common.arguments import flag, whole_number
from blm._common.extras import require
from blm._common.typing import Array, Seed
from blm._common.warn import warn
from blm._solvers.convergence import convergence
from blm._solvers.gibbs.chains import Schedule
from blm._solvers.gibbs.draws import draw_table
from blm._solvers.gibbs.heavy import draw_heavy_table
from blm._solvers.gibbs.heavy_solution import HeavySolution
from blm._solvers.gibbs.solution import SampledSolution
from blm._solvers.solution import Draws
from blm._solvers.solved import Solved
from blm._stats import collect
from blm._stats.counted_rows import counted_rows
from blm.base_posterior import WITHOUT_CHECKS, PartialPosterior
from blm.distributions import Distribution
from blm.errors import ConvergenceWarning
from blm.noise import HeavyTailed, check_noise
from blm.priors import Ridge
from blm.priors.base import Prior, check_prior, y_and_prior
from blm.priors.flat import FLAT
from blm.priors.mixing import ScaleMixture

#: The bounds that Vehtari and others (2021) advise.
_MOST_RHAT, _LEAST_ESS_A_CHAIN = 1.01, 100


def sample(
    X: Any,
    y: Any = None,
    prior: Prior | None = None,
    *,
    noise: HeavyTailed | None = None,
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
    """Return the posterior under a sparse prior or Student-t noise, by Gibbs sampling.

    Parameters
    ----------
    X : array-like of shape (n, p) or (n,), or SufficientStats
    y : array-like of shape (n,)
        Left out with `SufficientStats`.
    prior : BayesianLasso, Horseshoe or Laplace
        With ``noise``, also `Flat`, which is then the default, `Gaussian`, `NormalInverseGamma`,
        `GPrior` or `Ridge`.
    noise : HeavyTailed, optional
        The default is Normal noise. Student-t noise needs the rows, not their statistics.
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
        If a coefficient, σ², df or the hyperparameter has an R-hat over 1.01, or an effective
        sample size under 100 a chain.
    """
    y, prior = y_and_prior(X, y, prior, None, data)
    noise = check_noise(noise, "sample", HeavyTailed)
    prior = (FLAT if noise else None) if prior is None else check_prior(prior)
    if prior is None or not (noise or isinstance(prior, ScaleMixture)):
        raise TypeError(
            "prior must be blm.BayesianLasso(), blm.Horseshoe() or blm.Laplace(...); "
            f"got {prior!r}. For exact draws under another prior, use blm.fit(X, y, prior).sample()"
        )
    if prior.is_averaged or isinstance(prior, ScaleMixture):
        prior.refuse_changed_noise()
    schedule = Schedule(
        whole_number(chains, "chains", 1),
        whole_number(draws, "draws", 4),
        whole_number(warmup, "warmup", 0),
        whole_number(thin, "thin", 1),
        check_workers(workers),
        None if progress is None else flag(progress, "progress"),
    )
    intercept, generator = flag(intercept, "intercept"), np.random.default_rng(rng)
    arguments = X, y, weights, counts, missing, schedule.workers
    rows = counted_rows("HeavyTailed noise", *arguments) if noise else None
    stats = rows.stats if rows else collect(*arguments)
    stats.schema.batch.require_single("sample")
    intercept = stats.schema.settle_intercept(intercept)
    size = (stats.p + 3) * schedule.chains * schedule.draws
    check_memory(size, "the draws", "lower draws, and raise thin to run as long")

    if noise and rows:
        table = draw_heavy_table(rows, prior, noise.df, intercept, schedule, generator)
    else:
        table = draw_table(stats, cast(ScaleMixture, prior), intercept, schedule, generator)
    kind = HeavySolution if noise else SampledSolution
    solution = kind(table, stats.p + intercept, convergence(table, schedule.workers))
    result = SampledPosterior.of(Solved(stats, prior, intercept, None, solution, noise))
    result._warn_if_unconverged()
    return result


class SampledPosterior(PartialPosterior):
    """A posterior known through Markov chains, as `blm.sample` returns it.

    Its results have Monte Carlo error. `sample` picks among the stored draws, with replacement.
    """

    __slots__ = ()
    _instead = WITHOUT_CHECKS | {
        "update": "draws cannot be updated; call blm.sample on "
        "all the rows, or under Normal noise on post.stats + blm.SufficientStats.from_data(X, y)",
        "stream": "draws cannot become a stream, which needs a prior that blm.fit takes",
        "state": "blm.save does not keep draws; use pickle or post.to_arviz(), or save post.stats",
        "log_evidence": "it is not available from draws; compare sampled models by how well they "
        "predict rows that were held out",
    }

    @property
    def _solution(self) -> SampledSolution:
        return cast(SampledSolution, self._solved.solution)

    @property
    def prior(self) -> Any:
        """The prior. A scale that the data chose is filled in with its posterior median."""
        prior = self._solved.prior
        if (hyper := self.hyper) is None:
            return prior
        median = float(hyper.quantile(0.5))
        if isinstance(prior, ScaleMixture):
            return prior.filled(prior.tuned_from(median))
        return prior.filled({"penalty" if isinstance(prior, Ridge) else "g": median})

    @property
    def noise_df(self) -> Distribution | None:
        """Under `HeavyTailed`, the distribution of its df, a point if given; otherwise None."""
        return self._solution.noise_df()

    @property
    def _learns_df(self) -> bool:
        return self._solved.noise_model == HeavyTailed(None)

    @property
    def rhat(self) -> Array:
        """The rank-normalised split R-hat of each coefficient, (q,). Near 1 is good."""
        return self._solution.convergence.rhat[: self._q].copy()

    @property
    def ess(self) -> Array:
        """The bulk effective sample size of each coefficient, (q,), over all chains."""
        return self._solution.convergence.ess[: self._q].copy()

    @property
    def draws(self) -> Draws:
        """All the draws in order: ``coef``, (chains, draws, q), and ``noise_var``. Read-only."""
        table = self._solution.table
        return Draws(np.moveaxis(table[: self._q], 0, -1), table[self._q])

    @property
    def _q(self) -> int:
        return self._solution.coef.shape[1]

    def _notes(self, level: float) -> list[str]:
        (rhat, ess), (_, chains, draws) = self._solution.convergence, self._solution.table.shape
        notes = []
        if self._learns_df and (df := self.noise_df) is not None:
            lower, middle, upper = df.quantile([(1 - level) / 2, 0.5, (1 + level) / 2])
            notes.append(f"Noise df: {middle:.3g} ({lower:.3g} to {upper:.3g})")
        return [
            *notes,
            f"Draws: {chains:,} × {draws:,} "
            f"(R-hat at most {rhat.max():.3f}, effective size at least {ess.min():,.0f})",
        ]

    def to_arviz(self) -> Any:
        """Return the draws as an ``InferenceData`` under ArviZ 0, or a ``DataTree`` under 1.

        Its posterior group holds ``coef``, along the dimension ``term``; ``noise_var``, unless
        that is known; ``noise_df``, if that is learnt; and ``hyper``, if there is one.
        """
        arviz, draws = require("arviz", "arviz"), self.draws
        posterior = {"coef": draws.coef.copy()}
        if not self._solved.noise.is_known:
            posterior["noise_var"] = draws.noise_var.copy()
        if self._learns_df:
            posterior["noise_df"] = self._solution.table[self._q + 1].copy()
        if self.hyper is not None:
            posterior["hyper"] = self._solution.table[-1].copy()
        labels = {"coords": {"term": self.names}, "dims": {"coef": ["term"]}}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=posterior, **labels)
        return arviz.from_dict({"posterior": posterior}, **labels)

    def _warn_if_unconverged(self) -> None:
        rhat, ess = self._solution.convergence
        _, chains, draws = self._solution.table.shape
        least = _LEAST_ESS_A_CHAIN * chains
        poor = ~(rhat <= _MOST_RHAT) | ~(ess >= least)
        if poor.any():
            noise = ["noise_var", "noise_df"][: self._solution.noise_rows]
            names = [*map(repr, self.names), *noise, "hyper"]
            warn(
                f"the chains have not converged in {draws:,} draws each: R-hat reaches "
                f"{rhat.max():.3f} for {names[rhat.argmax()]} (at most {_MOST_RHAT} is good), "
                f"and the effective sample size falls to {ess.min():,.0f} for "
                f"{names[ess.argmin()]} (at least {least:,} is good); raise draws or thin",
                ConvergenceWarning,
            )
