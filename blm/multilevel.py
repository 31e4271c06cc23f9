"""The posterior of a model with varying effects or smooths."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from blm._common.arguments import flag
from blm._common.typing import Array
from blm._data.axes import Axis
from blm._data.effects import Effects, named
from blm._data.query import effects_query
from blm._solvers.multilevel.solution import MultilevelSolution
from blm.checks.findings import Findings
from blm.checks.multilevel import diagnose, loo
from blm.distributions import Distribution
from blm.distributions.sampled import Sampled
from blm.posterior import Posterior, not_offered
from blm.summary import printable


class MultilevelPosterior(Posterior):
    """What `blm.fit` returns for a formula with ``(terms | factor)`` or ``s(x)``.

    `coef` and `names` are the population-level coefficients. Every result is integrated over the
    variances of the effects. It holds the fitted rows, and so does its file or pickle.
    """

    __slots__ = ()

    _needs_effects = True

    stream = not_offered("stream", "each new row changes the variances of the effects; use update")
    shrinkage = not_offered("shrinkage", "that needs one Gaussian prior; read group_sd and varying")
    group = not_offered("group", "it is one model; read varying for the effects of a level")

    @property
    def _solution(self) -> MultilevelSolution:
        return cast(MultilevelSolution, self._solved.solution)

    def _effects(self, factor: str) -> Effects:
        return named([varying.effects for varying in self._solution.model.factors], factor)

    def levels(self, factor: str) -> NDArray[Any]:
        """Return the sorted labels of a factor. Those of ``"a:b"`` are tuples."""
        groups = self._effects(factor).groups
        assert groups is not None
        return groups.labels

    def varying(self, factor: str) -> Distribution:
        """Return the distribution of each level's deviations from `coef`, (levels, terms)."""
        query = effects_query(self._effects(factor), len(self.names), self.intercept)
        return self._solution.distribution(query).labelled(query.axes)

    def _covariances(self, factor: str) -> tuple[Array, Array, Axis]:
        effects, (weights, covariances) = self._effects(factor), self._solution.covariances
        return covariances[effects.name], weights, Axis("term", effects.terms)

    def group_sd(self, factor: str) -> Distribution:
        """Return the distribution of each term's standard deviation across levels, (terms,)."""
        cov, weights, terms = self._covariances(factor)
        return Sampled.of(np.sqrt(cov.diagonal(0, 1, 2)), weights).labelled((terms,))

    def group_corr(self, factor: str) -> Distribution:
        """Return the distribution of the terms' correlations across levels, (terms, terms)."""
        cov, weights, terms = self._covariances(factor)
        sds = np.sqrt(cov.diagonal(0, 1, 2))
        correlations = np.clip(cov / sds[:, None] / sds[..., None], -1, 1)
        correlations[:, np.eye(cov.shape[1], dtype=bool)] = 1
        return Sampled.of(correlations, weights).labelled((terms, terms))

    def predict(
        self,
        X: Any,
        *,
        noise: bool = True,
        weights: Any = None,
        groups: Any = None,
        varying: bool = True,
    ) -> Distribution:
        """Return the distribution of the responses at the rows of a frame.

        An unseen level gets the population's distribution of effects, which its rows share. With
        ``varying=False`` the varying effects are left out, and their columns are not needed. The
        other arguments are those of `Posterior.predict`.
        """
        noise, varying = flag(noise, "noise"), flag(varying, "varying")
        return self._solved.predict(X, weights, groups, noise=noise, varying=varying)

    def loo(
        self, X: Any, y: Any = None, *, weights: Any = None, counts: Any = None, groups: Any = None
    ) -> Distribution:
        """Return the predictive of each fitted row from all the others, variances included.

        The arguments must be those of the fit. The other rows of its levels stay in.
        """
        return loo(self._solved, X=X, y=y, weights=weights, counts=counts, groups=groups)

    def diagnose(
        self,
        X: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        groups: Any = None,
    ) -> Findings:
        """Return the factors with too few levels, and given the rows, the residuals' faults."""
        return diagnose(self._solved, X=X, y=y, weights=weights, counts=counts, groups=groups)

    def _notes(self, level: float) -> list[str]:
        tail, lines = (1 - level) / 2, []
        for effects, _, count in self._solution.model.factors:
            lines.append(f"Varying by {effects.name}: {count:,} levels")
            sds = self.group_sd(effects.name)
            ends = np.array([sds.quantile(u) for u in (0.5, tail, 1 - tail)]).T
            for term, (middle, lower, upper) in zip(effects.terms, ends, strict=True):
                lines.append(f"  Std of {term}: {middle:.4g} ({lower:.4g} to {upper:.4g})")
        lines += [f"Smooth: {name}" for name in self._solution.model.smooths]
        return list(map(printable, lines))
