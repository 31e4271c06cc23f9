"""The posterior of a model with absorbed fixed effects."""

from typing import Any, cast

from numpy.typing import NDArray

from blm._data.effects import named
from blm._solvers.absorbed.solution import AbsorbedSolution
from blm._solvers.absorbed.within import Within
from blm.checks.absorbed import diagnose, loo
from blm.checks.findings import Findings
from blm.distributions import Distribution
from blm.posterior import Posterior, not_offered
from blm.summary import printable


class AbsorbedPosterior(Posterior):
    """What `blm.fit` returns for a formula such as ``"y ~ x | unit + year"``.

    `coef` and `names` are the slopes. The levels' effects have flat priors and are integrated out,
    and `predict` adds them back. It holds the fitted rows, and so does its file or pickle.
    """

    __slots__ = ()

    _needs_effects = True

    stream = not_offered("stream", "each new row changes the absorbed effects; use update")
    shrinkage = not_offered("shrinkage", "the effects are not columns; fit them with C(...)")
    group = not_offered("group", "it is one model; use predict for the effect of a level")

    @property
    def _within(self) -> Within:
        return cast(AbsorbedSolution, self._solved.solution).within

    def levels(self, factor: str) -> NDArray[Any]:
        """Return the sorted labels of an absorbed factor. Those of ``"a:b"`` are tuples."""
        groups = named(self._within.factors, str(factor).replace("^", ":")).groups
        assert groups is not None
        return groups.labels

    def loo(
        self, X: Any, y: Any = None, *, weights: Any = None, counts: Any = None, groups: Any = None
    ) -> Distribution:
        """Return the exact predictive of each fitted row from all the others.

        The arguments must be those of the fit. The only row of a level gives NaN.
        """
        solved = self._solved.allowing("loo")
        return loo(solved, X=X, y=y, weights=weights, counts=counts, groups=groups)

    def diagnose(
        self,
        X: Any = None,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        groups: Any = None,
    ) -> Findings:
        """Return what is wrong with the slopes, and given the fitted rows, the residuals."""
        return diagnose(self._solved, X=X, y=y, weights=weights, counts=counts, groups=groups)

    def _notes(self, level: float) -> list[str]:
        dummies = self._within.dummies
        pairs = zip(self._within.factors, dummies.sizes, strict=True)
        bound = "" if dummies.is_rank_exact else "at most "
        return [
            *(printable(f"Absorbed {part.name}: {size:,} levels") for part, size in pairs),
            f"Degrees of freedom absorbed: {bound}{dummies.rank:,}",
            *super()._notes(level),
        ]
