"""Mixtures of Student-t components that differ in their degrees of freedom."""

import numpy as np
from scipy import special

from blm._common.typing import Array, Indices
from blm._core import invert
from blm.distributions.mixture import Components
from blm.distributions.standard_t import t_quantile

#: Components share a table of the cdf if their 1 / df round to the same multiple of this.
_STEP = 1 / 64


class VariedTails(Components):
    """Equally weighted `Components`, whose ``df`` is (1, K): one for each component."""

    __slots__ = ()

    def take(self, which: Indices | slice) -> "VariedTails":
        return self._replace(means=self.means[which], scales=self.scales[which])

    def _rounded_df(self) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / (np.rint(1 / self.df[0] / _STEP) * _STEP)

    def _groups(self) -> tuple[Array, list[Components]]:
        """Return the mixtures of the components that share each df, and their shares."""
        dfs, which, sizes = np.unique(self._rounded_df(), return_inverse=True, return_counts=True)
        groups = [
            Components(
                np.full((1, len(own)), 1 / len(own)),
                self.means.take(own, axis=1),
                self.scales.take(own, axis=1),
                np.full(len(self.means), df),
            )
            for df, own in zip(dfs, np.split(which.argsort(), sizes.cumsum()[:-1]), strict=True)
        ]
        return sizes[:, None] / sizes.sum(), groups

    def cdf(self, v: Array) -> Array:
        shares, groups = self._groups()
        return np.minimum((shares * [group.cdf(v) for group in groups]).sum(axis=0), 1)

    def logpdf(self, v: Array) -> Array:
        shares, groups = self._groups()
        return special.logsumexp(np.log(shares) + [group.logpdf(v) for group in groups], axis=0)

    def far_logsf(self, v: Array) -> Array:
        shares, groups = self._groups()
        return special.logsumexp(np.log(shares) + [group.far_logsf(v) for group in groups], axis=0)

    def quantile(self, u: Array) -> Array:
        # Reflecting the upper half keeps the digits of its tail probability.
        sign, tail = np.where(u > 0.5, -1.0, 1.0), np.minimum(u, 1 - u)
        means = self.means * sign[:, None]
        shares, groups = self._replace(means=means)._groups()
        # Each component's own quantile lies between those with the least and the most df.
        lower, upper = (
            means + self.scales * t_quantile(group.df, tail)[:, None]
            for group in (groups[0], groups[-1])
        )
        evaluators = [group.evaluator(tail.min()) for group in groups]

        def evaluate(v: Array, which: Indices) -> Array:
            each = [evaluator(v, which) for evaluator in evaluators]
            rows = min(map(len, each))
            series = np.array([own[:rows] for own in each])
            total = (shares[..., None] * series).sum(axis=0)
            if rows > 2:  # the last is then the reach of a Taylor series
                total[-1] = series[:, -1].min(axis=0)
            return total

        start = upper.mean(axis=1)
        return sign * invert(evaluate, tail, lower.min(axis=1), upper.max(axis=1), start) + 0.0
