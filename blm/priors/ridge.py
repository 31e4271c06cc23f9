"""The ridge prior."""

from dataclasses import KW_ONLY

import numpy as np

from blm._backend.range import beyond_range
from blm._common.arguments import flag, positive_number
from blm._common.typing import Array, Values
from blm._core import PriorRows
from blm._data.names import Names
from blm._solvers.base import Solution
from blm._solvers.conjugate.solution import TriangularSolution, condition
from blm._solvers.improper import too_few_rows
from blm._solvers.literal import variances
from blm._solvers.tuned.base import Hyperprior
from blm._solvers.tuned.directions import find_directions
from blm._solvers.tuned.ridge import RidgeSolution
from blm._stats import SufficientStats, WideStats
from blm._stats.ranges import check_range_for_averages
from blm.priors.base import Prior, slope_rows
from blm.priors.flat import flat_rows


class Ridge(Prior):
    """βⱼ | σ² ~ N(0, σ² / (penalty · sdⱼ²)) and p(σ²) ∝ 1/σ².

    Parameters
    ----------
    penalty : float, optional
        Zero leaves the slopes flat, and infinity fixes them at zero. By default the data decide.
    standardize : bool
        Whether sdⱼ is the standard deviation of column j, or 1.
    tune : {"integrate", "evidence"}
        With no ``penalty``: whether to average over its posterior, under a half-Cauchy prior on the
        ratio of signal to noise, or to take the one value that maximises the evidence. The second
        gives intervals that are too narrow when rows are few.
    """

    penalty: float | None = None
    _: KW_ONLY
    standardize: bool = True
    tune: str = "integrate"

    def __post_init__(self) -> None:
        if self.penalty is not None:
            self._set(penalty=positive_number(self.penalty, "penalty", zero=True, infinite=True))
        if not (isinstance(self.tune, str) and self.tune in ("integrate", "evidence")):
            raise ValueError(f'tune must be "integrate" or "evidence"; got {self.tune!r}')
        self._set(standardize=flag(self.standardize, "standardize"))

    def _check_range(self, stats: SufficientStats) -> None:
        if self.penalty is not None:
            return
        check_range_for_averages(stats)
        if not self.standardize and stats.p:  # the penalty then has the units of X²
            wide = isinstance(stats, WideStats)
            each = variances(stats, True)[None] if wide else stats._triangles.variances(True)
            largest = each.max(axis=1)
            if len(outside := largest[(largest < 1e-220) | (largest > 1e220)]):
                direction = "overflow" if outside[0] > 1 else "underflow"
                raise beyond_range("the penalties to try", direction, "rescale or standardize X")

    def _make_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        if self.penalty is None:
            return None
        scaled = self.standardize and 0 < self.penalty < np.inf
        return slope_rows(np.full(p, self.penalty), np.zeros(p), intercept, standardize=scaled)

    def _solve_each(
        self, tuned: dict[str, Array], stats: SufficientStats, intercept: bool, workers: int | None
    ) -> TriangularSolution | None:
        if isinstance(stats, WideStats) or stats._triangles.k > 1:
            return None
        p, penalties = stats.p, tuned["penalty"]
        rows = slope_rows(np.ones(p), np.zeros(p), intercept, standardize=self.standardize)
        weights = np.tile(rows.weights, (len(penalties), 1))
        weights[:, 1:] = np.where(np.isnan(penalties), 0, penalties)[:, None]  # those stay improper
        return condition(rows, stats, workers, weights)

    def _widened(self, factor: float) -> Prior:
        assert self.penalty is not None
        return self._with({"penalty": self.penalty / factor})

    def _solve_without_rows(
        self, stats: SufficientStats, intercept: bool, workers: int | None
    ) -> Solution:
        if stats._batch is None and not stats.n > intercept * (1 + 1e-12):
            raise too_few_rows(stats.n, stats.dropped, intercept, 0, False)
        directions = find_directions(
            stats, flat_rows(stats.p, intercept), self.standardize, workers
        )
        # The value of t = 1 / penalty at which the signal is as large as the noise.
        even: Values = 1 / max(stats.p, 1)
        if not self.standardize:
            total = directions.values.sum(axis=1)
            even = np.divide(directions.df + intercept, total, np.ones_like(total), where=total > 0)
        if self.tune == "evidence":
            return RidgeSolution(directions, intercept, Hyperprior.none(even), workers)
        return RidgeSolution(directions, intercept, Hyperprior.beta_prime(0.5, 0.5, even), workers)
