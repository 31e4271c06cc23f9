"""`sensitivity`: how the results move as the prior is widened or narrowed."""

from typing import Any

import numpy as np

from blm._common.lazy import lazy
from blm._common.typing import Array
from blm._data.arrays import finite_array
from blm._data.axes import Axis
from blm._stats.sufficient import describe_rows
from blm.distributions import Distribution
from blm.distributions.base import table_columns
from blm.distributions.stacked import stack
from blm.fitting import fit
from blm.posterior import Posterior
from blm.priors import Prior
from blm.priors.base import y_and_prior
from blm.summary import Summary

_SCALES = Axis("scale")


class Sensitivity:
    """The posteriors of the same rows under S scalings of one prior.

    For a batch, each result has the axis of the models after that of the scales.

    Attributes
    ----------
    scales : array of shape (S,)
        What the prior's standard deviations were multiplied by.
    prior : Prior
        The prior at scale 1, with any tuned values filled in.
    posteriors : tuple of Posterior
    predictions : Distribution of shape (S, m), or None
        The predictives at the rows ``at``.
    """

    def __init__(
        self, scales: Array, prior: Prior, posteriors: tuple[Any, ...], predictions: Any
    ) -> None:
        self.scales, self.prior, self.posteriors = scales, prior, posteriors
        self.predictions: Distribution | None = predictions

    @property
    def names(self) -> list[str]:
        """The names of the coefficients."""
        return self.posteriors[0].names

    @lazy
    def coef(self) -> Distribution:
        """The distribution of the coefficients at each scale, (S, q)."""
        return stack([post.coef for post in self.posteriors], _SCALES)

    @property
    def log_evidence(self) -> Array:
        """The log marginal likelihoods, (S,). It raises where a slope's prior is flat."""
        return np.array([post.log_evidence for post in self.posteriors])

    def summary(self, level: float = 0.95) -> Summary:
        """Return a table of the coefficients at each scale."""
        stats = self.posteriors[0].stats
        models = stats.schema.batch.index
        index: dict[str, Any] = {"scale": self.scales, **models, "term": self.names}
        heading = [f"Prior at scale 1: {self.prior.describe()}", describe_rows(stats)]
        columns = table_columns(self.coef, level)
        return Summary([*heading, f"Intervals: {100 * level:g}%"], index, columns, "scale")

    def to_pandas(self, level: float = 0.95) -> Any:
        """Return the columns ``mean``, ``std``, ``lower`` and ``upper``, by scale and term."""
        return self.summary(level).to_pandas()

    def __repr__(self) -> str:
        ends = f"{self.scales.min():g} to {self.scales.max():g}"
        return f"Sensitivity({len(self.scales)} scales from {ends}, prior={self.prior!r})"


def sensitivity(
    X: Any,
    y: Any = None,
    prior: Prior | None = None,
    scales: Any = None,
    at: Any = None,
    *,
    data: Any = None,
    noise: bool = True,
    **options: Any,
) -> Sensitivity:
    """Refit with the prior's standard deviations multiplied by each of some scales.

    The rows are read once. The prior's mean, and the prior of the noise, stay as they are.

    Parameters
    ----------
    X, y, data
        As in `blm.fit`.
    prior : Prior
        Any that `blm.fit` takes, but `Flat`. A tuned prior is scaled from its tuned value.
    scales : array-like of shape (S,), optional
        Positive numbers. The default is 21, log-spaced from 0.01 to 100.
    at : array-like of shape (m, p), optional
        Rows to predict at each scale, as `Posterior.predict` takes them.
    noise : bool
        Whether those predictions are of new responses, or only of their mean.
    **options
        The other arguments of `blm.fit`, such as ``intercept`` and ``weights``.
    """
    y, prior = y_and_prior(X, y, prior, None, data)
    if prior is None:
        raise TypeError("sensitivity needs a prior to scale, such as blm.Ridge()")
    scales = np.logspace(-2, 2, 21) if scales is None else finite_array(scales, "scales")
    if scales.ndim != 1 or not len(scales):
        raise ValueError(
            f"scales must be a vector of one or more numbers; got shape {scales.shape}"
        )
    if len(outside := scales[(scales < 1e-100) | (scales > 1e100)]):
        raise ValueError(f"scales must be positive, from 1e-100 to 1e100; got {outside[0]}")

    post = fit(X, y, prior, **options)
    base = prior if prior.awaits_noise else post.solved.fixed_prior("sensitivity")
    posteriors = tuple(
        Posterior(post.stats, base.widened(scale * scale), post.intercept, post.solved.workers)
        for scale in scales.tolist()
    )
    each: Any = [] if at is None else [other.predict(at, noise=noise) for other in posteriors]
    return Sensitivity(scales, post.prior, posteriors, stack(each, _SCALES) if each else None)
