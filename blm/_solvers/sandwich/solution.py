"""The posterior under a flat prior: a Student-t about least squares, scaled by the sandwich."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import call_blas, dot, vecdot
from blm._common.lazy import lazy
from blm._common.typing import Array, Values
from blm._data.query import Query, coefficients
from blm._solvers.absorbed.solution import AbsorbedConjugate
from blm._solvers.conjugate.solution import TriangularSolution
from blm._solvers.sandwich.covariances import root_of
from blm._solvers.solution import ConjugateSolution, Dependence, Draws, Solution
from blm.distributions import Distribution, StudentT
from blm.distributions.inverse_gamma import draw_inverse_gamma
from blm.noise import EstimatedSandwich

#: A function leans on a blind direction if that has this share of its classical variance.
_BLIND_SHARE = 1e-10
#: A variance is rounding under this share of the classical one, times the meat's trace.
_ROUNDING = 1e-15


def has_part_in(roots: Array, blind: Array) -> NDArray[np.bool_]:
    """Return whether each function, (..., m, size), leans on the ``blind`` directions."""
    return vecdot(dot(roots, blind), roots) > _BLIND_SHARE * vecdot(roots, roots)


def refuse_evidence() -> ValueError:
    """Return the error of `log_evidence`."""
    return ValueError(
        "log_evidence is undefined under Sandwich, whose likelihood is that of the estimate and "
        "not of the rows; judge a term by its interval, or fit without noise="
    )


class SandwichSolution(ConjugateSolution):
    """The coefficients are those of ``flat``, plus s times its roots times F u.

    s² is the mean residual variance, F Fᵀ is the meat, and u is a standard Student-t. What the
    sandwich cannot estimate is NaN. New noise is that of ``flat``, and independent of u: few
    clusters leave the coefficients in doubt, but not how far the rows scatter.
    """

    def __init__(self, flat: TriangularSolution, estimate: EstimatedSandwich) -> None:
        self.flat, self.estimate, self.noise_df = flat, estimate, flat.conditioned.df
        self.coef, self.variance, self.df = flat.coef, flat.variance, estimate.df
        size = flat.conditioned.prior.size
        if estimate.meat.shape != (len(self.coef), size, size):
            raise ValueError("expected a meat for each model, with a row for each coefficient")
        self._root, self._is_blind = root_of(estimate.meat), bool(estimate.blind.any())
        self._floors = _ROUNDING * np.maximum(estimate.meat.trace(axis1=1, axis2=2), 1)

    @property
    def triangular(self) -> TriangularSolution:
        return self.flat

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.flat.ok

    def is_exact(self) -> NDArray[np.bool_]:
        return self.flat.is_exact()

    def log_evidence(self) -> Array:
        raise refuse_evidence()

    def noise_var(self, models: Any) -> Distribution:
        return self.flat.noise_var(models)

    def distribution(self, query: Query) -> Distribution:
        if not query.noisy:
            return super().distribution(query)
        mean, spread = self.moments(query)
        return self.blend(self, query, mean, spread, 0.0)

    def blend(
        self, whole: Solution, query: Query, mean: Array, spread: Array, classical: Values
    ) -> Distribution:
        """Return a Student-t for a sum of two, with the right mean, squared scale and variance.

        The first has the sandwich's ``spread``. The second is the noise and any further
        ``classical`` spread, which have the degrees of freedom of the residuals.
        """
        few, many = query.by_line(self.estimate.df), query.by_line(self.noise_df)
        with np.errstate(divide="ignore", invalid="ignore"):
            share = 1 / (1 + (classical + query.noise) / spread)
            # A Student-t's variance is its squared scale times 1 + 2 / (df - 2).
            excess = share / (few - 2) + (1 - share) / (many - 2)
            is_blended = (share >= 0) & (few > 2) & (many > few)
            df = np.where(is_blended, 2 + 1 / excess, few)
            # Moving squares from one part to the other keeps the variance of each.
            kept = np.where(is_blended, many / (many - 2) * (df - 2) / df, 1)
            moved = np.where(kept < 1, (1 - kept) * query.noise, 0)
        moved[np.isinf(moved)] = 0
        return StudentT(
            query.arrange(mean),
            query.arrange(spread + classical + moved),
            query.arrange(query.noise - moved),
            query.per_model(self.variance),
            query.arrange(df),
            Dependence(whole, query, mean),
        )

    def loadings(self, query: Query) -> Array:
        """Return what multiplies s u in each function, (lines, m, size)."""
        roots = self.flat.roots(query)
        if query.index is None:
            return self.load(roots, slice(None))
        loadings = np.empty_like(roots)
        for model in np.unique(query.index):
            own = query.index == model
            loadings[:, own] = self.load(roots[:, own], [model])
        return loadings

    def load(self, roots: Array, models: slice | list[int]) -> Array:
        """Return the `loadings` of functions that have these roots in the flat fit."""
        loadings = dot(roots, self._root[models])
        unknown = vecdot(loadings, loadings) < self._floors[models, None] * vecdot(roots, roots)
        if self._is_blind:
            unknown |= has_part_in(roots, self.estimate.blind[models])
        loadings[unknown] = np.nan
        return loadings

    @lazy
    def coef_query(self) -> Query:
        """The query for the coefficients of every model."""
        intercept = self.flat.conditioned.prior.intercept
        return coefficients(self.coef.shape[1], intercept, self.coef.shape[:1])

    @lazy
    def _triangles(self) -> list[Array]:
        """Triangular roots of the meat and of any blind directions, which halve the products."""
        roots = [self._root, root_of(self.estimate.blind)] if self._is_blind else [self._root]
        return [call_blas(np.linalg.qr, root.mT, "r") for root in roots]

    def moments(self, query: Query) -> tuple[Array, Array]:
        mean, classical, spread = self.flat.loaded_moments(query, self._triangles[0])
        unknown = spread < query.by_line(self._floors) * classical
        for blind in self._triangles[1:]:
            unknown |= self.flat.loaded_moments(query, blind)[2] > _BLIND_SHARE * classical
        spread[unknown] = np.nan
        return mean, spread

    def unit_covariance(self, query: Query) -> Array:
        loadings = self.loadings(query)
        return dot(loadings, loadings.mT)

    @lazy
    def coef_roots(self) -> Array:
        """The `loadings` of the coefficients, with numbers even where those are NaN."""
        return dot(self.flat.roots(self.coef_query), self._root)

    def perturb(self, noise: Array) -> Array:
        # Without an intercept there is one normal fewer, and the meat's first eigenvalue is zero.
        roots = self.coef_roots[..., self.coef_roots.shape[2] - noise.shape[2] :]
        return self.coef + dot(noise.swapaxes(0, 1), roots.mT).swapaxes(0, 1)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        return self.draw_functions(self.coef_query, count, rng)

    def draw_functions(self, query: Query, count: int, rng: np.random.Generator) -> Draws:
        return self.completed(query, super().draw(count, rng).coef, rng)

    def completed(self, query: Query, coef: Array, rng: np.random.Generator) -> Draws:
        """Return a query's functions at drawn coefficients, NaN where unknown, and draws of σ²."""
        draws = np.where(np.isnan(self.moments(query)[1]), np.nan, query.apply(coef))
        return Draws(draws, draw_inverse_gamma(self.variance, self.noise_df, len(coef), rng))


class AbsorbedSandwich(AbsorbedConjugate):
    """Slopes with a sandwich. A level has too few rows for one, so its variance is classical."""

    def distribution(self, query: Query) -> Distribution:
        if not (query.ones or query.level_sums):
            return super().distribution(query)
        asked = self.within.read(query)
        mean, spread = self.base.moments(asked.slopes)
        levels = self.within.variances(asked)
        return self.base.blend(self, query, mean + asked.offset, spread, levels)
