"""Learning the prior of σ² across a batch, by the moments of log s² (Smyth, 2004)."""

from typing import Any, cast

import numpy as np
from scipy import special

from blm._common.typing import Array
from blm._common.warn import warn
from blm._core import PriorRows
from blm._data.names import Names
from blm._solvers.solution import ConjugateSolution, Solution
from blm._stats import SufficientStats
from blm.errors import ImproperPosteriorWarning
from blm.noise import GaussianNoise, Moderated
from blm.priors import ARD, Pooled, Prior
from blm.priors.base import Root

#: A variance counts as at least this share of the median one, so that zero has a logarithm.
_LEAST_SHARE = 1e-5


class WithNoise(Prior, saved=False):
    """A conjugate prior with another belief about σ². Its covariance stays in units of σ²."""

    prior: Prior
    belief: GaussianNoise

    @property
    def noise(self) -> GaussianNoise:
        return self.belief

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        rows = self.prior.rows_for(p, names, intercept)
        return rows and self._changed(rows)

    def as_root(self, p: int, names: Names | None, intercept: bool) -> Root:
        root = self.prior.as_root(p, names, intercept)
        return root._replace(rows=self._changed(root.rows))

    def _changed(self, rows: PriorRows) -> PriorRows:
        kept = ("intercept", "directions", "standardize", "g_per_row")
        options: dict[str, Any] = {name: getattr(rows, name) for name in kept} | vars(self.belief)
        return PriorRows(rows.weights, rows.targets, g=rows.g if rows.zellner else None, **options)

    def describe(self, *, exact: bool = False) -> str:
        return self.prior.describe(exact=exact)


def check_can_moderate(stats: SufficientStats, prior: Prior, noise: Moderated) -> None:
    """Raise unless the models and the prior leave σ² to be moderated."""
    schema, models = stats.schema, stats.schema.batch.count
    if schema.formula and schema.formula.has_effects:
        raise ValueError("Moderated noise takes no varying effects, smooths or absorbed effects")
    if noise.df is None and models < 2:
        raise ValueError(
            "Moderated noise is learnt across many models, so it needs several responses, "
            f"groups= or a stack; got {schema.batch.describe()}"
        )
    if prior.noise != GaussianNoise():
        given = "noise_var" if prior.noise.is_known else "nu and s"
        raise ValueError(
            f"Moderated noise learns the prior of σ², which {prior!r} already sets by {given}; "
            "use Flat(), or NormalInverseGamma(cov=...) without nu and s"
        )
    if prior.is_averaged or prior.awaits_noise or isinstance(prior, (ARD, Pooled)):
        raise ValueError(
            "Moderated noise takes the prior Flat, NormalInverseGamma, Ridge with a penalty, or "
            f'GPrior with a number or "n" for g; got {prior!r}'
        )


def learn_noise(plain: Solution) -> Moderated:
    """Return the prior of σ² that the models' own variances, under p(σ²) ∝ 1/σ², suggest."""
    own = cast(ConjugateSolution, plain)
    assert own.df is not None
    variance, df = np.where(own.is_exact(), 0, own.variance)[own.ok], own.df[own.ok]
    if len(df) < 2:
        raise ValueError(
            "Moderated noise needs two or more models with a posterior of their own, and so with "
            f"rows to spare for σ²; got {len(df)}"
        )
    if not (typical := np.median(variance)):
        warn(
            "over half of the models fit exactly, so the learnt prior of σ² is not to be trusted; "
            "leave out those with a constant response",
            ImproperPosteriorWarning,
        )
    variance = np.maximum(variance, _LEAST_SHARE * (typical or 1))
    shapes, which, counts = np.unique(df / 2, return_inverse=True, return_counts=True)
    logs = np.log(variance) + _log_bias(shapes)[which]
    excess = logs.var(ddof=1) - np.average(special.polygamma(1, shapes), weights=counts)
    if excess <= 0:  # the variances differ no more than chance would make them
        return Moderated(np.inf, variance.mean())
    shape = _inverse_trigamma(excess)
    return Moderated(2 * shape, np.exp(logs.mean() - _log_bias(shape)))


def _log_bias(shape: Array | float) -> Any:
    """Return how far the mean of the log of a gamma variable lies under the log of its mean."""
    return np.log(shape) - special.digamma(shape)


def _inverse_trigamma(value: float) -> float:
    """Use Newton's method on 1 / trigamma, which is convex and so is approached from one side."""
    x = 0.5 + 1 / value
    for _ in range(100):
        trigamma = special.polygamma(1, x)
        step = trigamma * (1 - trigamma / value) / special.polygamma(2, x)
        x += step
        if -step < 1e-12 * x:
            break
    return float(x)
