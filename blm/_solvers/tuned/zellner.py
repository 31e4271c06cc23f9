"""The g-prior with g chosen by the data, or averaged over.

Given g, the posterior lies a share s = g / (1 + g) of the way from that at g = 0, where the slopes
are their prior mean, to that at g = ∞, which is least squares: in its mean and in its covariance.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from blm._backend.blas import vecdot
from blm._backend.range import beyond_range
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Values
from blm._core import PriorRows, draw_normal, new_table, noise_mean
from blm._data.names import Names
from blm._data.query import Query
from blm._solvers.conjugate.solution import condition
from blm._solvers.mixture import Parts, PartsReader
from blm._solvers.repeats import Repeats
from blm._solvers.tuned.base import TunedSolution, profile
from blm._stats.forms import Form
from blm.distributions.nodes import MODELS_IN_BLOCK, NodeValues
from blm.priors.hyperprior import Hyperprior


class ZellnerSolution(TunedSolution):
    """The posteriors of `GPrior` with no given g.

    ``ends`` are its rows at g = 0 and g = ∞, and ``hyperprior_for`` takes the number of rows.
    """

    field, power = "g", 1

    def __init__(
        self,
        form: Form,
        names: Names | None,
        ends: Sequence[PriorRows],
        hyperprior_for: Callable[[Values], Hyperprior],
        workers: int | None,
        repeats: Repeats | None,
    ) -> None:
        self.full = condition(ends[1], form.triangles, names, workers)
        self.null = condition(ends[0], form.triangles, names, workers)
        surprise, residual, farthest = self.full.conditioned.surprise()
        _check_reach(form, surprise, farthest, ends[0].targets)
        n, df, intercept = form.triangles.tally[:, 0], self.full.df, ends[0].intercept
        assert df is not None
        counted = n - intercept
        self._credited: Values = 1.0  # each model's share of its rows; see `repeats`
        if repeats and (credit := repeats.credit(form.shape[1], residual, surprise[:, 0] ** 2)):
            self._credited, residual = credit.share, credit.residual
            n, df = n * credit.share, credit.df + (df - counted)  # the prior's nu stays
            surprise = surprise * np.sqrt(credit.share)[:, None]
        values, hyperprior = new_table(form.triangles.count, (1.0,)), hyperprior_for(n)
        profiles = profile(values, surprise, residual, df, hyperprior, workers, form.shape[1])
        super().__init__(profiles, hyperprior)
        self.coef = self.null.coef + profiles.gains * (self.full.coef - self.null.coef)
        self.coef.setflags(write=False)

    def failure(self) -> ValueError | None:
        return self.full.failure() or self.null.failure()

    @lazy
    def _averages(self) -> Array:
        """The means of noise * (1 - s) and of noise * s, and the variance of s: (3, models)."""
        averages = np.empty((3, len(self.coef)))
        for start in range(0, len(self.coef), MODELS_IN_BLOCK):
            models = np.arange(start, min(start + MODELS_IN_BLOCK, len(self.coef)))
            weight, noise, t, _ = self.nodes.table(models)
            share, left = _shares(t)
            scatter = (left - vecdot(weight, left)[:, None]) ** 2
            averages[:, models] = vecdot(weight, [noise * left, noise * share, scatter])
        averages[:2] /= self._credited
        return averages

    def moments(self, query: Query) -> tuple[Array, Array]:
        (start, fixed), (end, free) = self.null.moments(query), self.full.moments(query)
        of_fixed, of_free, of_gap = query.by_line(self._averages)
        gap, df = end - start, query.by_line(self.df)
        variance = noise_mean(of_fixed * fixed + of_free * free, df) + of_gap * gap * gap
        return start + query.by_line(self.profiles.gains[:, 0]) * gap, variance

    def covariance(self, query: Query) -> Array:
        of_fixed, of_free, of_gap = query.by_line(self._averages)[..., None]
        gap = self.full.moments(query)[0] - self.null.moments(query)[0]
        within = of_fixed * self.null.unit_covariance(query)
        within += of_free * self.full.unit_covariance(query)
        between = of_gap * gap[..., None] * gap[:, None]
        return noise_mean(within, query.by_line(self.df)[..., None]) + between

    def parts(self, query: Query) -> PartsReader:
        ends = (*self.null.moments(query), *self.full.moments(query))
        credited = np.broadcast_to(self._credited, len(self.coef))

        def read(elements: Indices) -> Parts:
            start, fixed, end, free = (values.flat[elements][:, None] for values in ends)
            models, which = np.unique(query.models_of(elements), return_inverse=True)
            weight, t, noise, _ = self.profiles.nodes(models)[:, which if len(models) > 1 else [0]]
            share, left = _shares(t)
            squares = noise / credited[models[which], None] * (left * fixed + share * free)
            return Parts(weight, start + share * (end - start), squares, noise)

        return read

    def coef_given(
        self, node: NodeValues, factor: Array, rng: np.random.Generator, normal: Any = draw_normal
    ) -> Array:
        noise, t = node[0] * factor, node[1]
        draws = np.zeros(t.shape + self.coef.shape[1:])
        shocks, shares = normal(rng, draws.shape, noise / self._credited), _shares(t[..., None])
        # Both ends move the level, which so takes its whole shock whatever g is.
        sizes = np.sqrt(shares[0]), 1 - np.sqrt(shares[0])
        for end, share, size in zip((self.full, self.null), shares, sizes, strict=True):
            draws += end.perturb(size * shocks) - (1 - share) * end.coef
        return draws

    def log_evidence(self) -> Array:
        # The evidence at g = 0 has all the constants, and the profile gives the ratio to it.
        assert self.null.df is not None
        squares = self.null.variance * self.null.df * self._credited
        with np.errstate(divide="ignore", invalid="ignore"):
            at_zero = -self.df / 2 * np.log(squares)
            gain = self.profiles.log_mass - at_zero + self.hyperprior.log_constant()
        return self.null.log_evidence() + np.where(np.isposinf(at_zero), 0, gain)


def _check_reach(form: Form, surprise: Array, farthest: float, mean: Array) -> None:
    """Raise if g would be out of range, or if the prior's mean would swamp the fit's digits."""
    if farthest > 1e120:
        raise beyond_range("g", "overflow", "check the prior's mean and s against the units of y")
    if np.count_nonzero(mean):
        y = form.moments().of_response()
        size = np.hypot(np.sqrt(y.squares), np.sqrt(y.weight) * y.mean)[:, 0]
        if ((surprise[:, 0] * 1e-9 > size) & (size > 0)).any():
            raise ValueError(
                "the prior's mean predicts values over 1e9 times the size of y, so the fit would "
                "underflow its rounding; check the units of mean"
            )


def _shares(g: Array) -> tuple[Array, Array]:
    """Return s and 1 - s, each to full precision."""
    with np.errstate(divide="ignore"):
        return 1 / (1 + 1 / g), 1 / (1 + g)
