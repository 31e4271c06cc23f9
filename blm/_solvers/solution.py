"""What a posterior asks of its solution, and the part that all conjugate ones share."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np
from numpy.typing import NDArray
from scipy import special

from blm._backend.memory import check_memory
from blm._common.typing import Array, Indices, Values
from blm._core import draw_normal, noise_mean
from blm._data.query import Query
from blm._solvers.coupling import Coupling, Shocks
from blm._solvers.detached import Conjugate, Detached
from blm._solvers.hat import hat_of_triangles
from blm._stats.forms import Form
from blm.distributions import Distribution, InverseGamma, Normal, StudentT
from blm.distributions.inverse_gamma import draw_inverse_gamma
from blm.noise import Moderated

#: A pickle without rows keeps a covariance of up to this many values, if computing that takes
#: dense functions of up to this many.
_KEPT_COV, _KEPT_FUNCTIONS = 10**6, 2 * 10**7


class Draws(NamedTuple):
    """Joint draws from a posterior."""

    coef: Values
    noise_var: Values


class Solution(ABC):
    """The posteriors of a stack of models. Every array has the models on its first axis.

    Attributes
    ----------
    coef : array of shape (models, q)
        The posterior means.
    shared_prior : Prior or None
        The one prior that the models learnt together, if they did. Any part of them keeps it.
    population : Solution or None
        The posterior of the mean of the models' coefficients, if they are drawn about one.
    noise_prior : Moderated or None
        The prior of σ² that the models learnt together, if they did. Any part of them keeps it.
    are_independent : bool
        Whether the models' posteriors are independent of each other.
    coupling : Coupling or None
        What ties the models together, if they are responses whose noise is correlated.
    holds_rows : bool
        Whether it holds the fitted rows, which the pickles of its distributions must leave out.
    """

    coef: Array
    shared_prior: Any = None
    population: "Solution | None" = None
    noise_prior: Moderated | None = None
    are_independent = True
    coupling: Coupling | None = None
    holds_rows = False

    @property
    @abstractmethod
    def ok(self) -> NDArray[np.bool_]:
        """Whether each model has a proper posterior. The results of the others are NaN."""

    @abstractmethod
    def is_exact(self) -> NDArray[np.bool_]:
        """Return whether each model is certain that there is no noise."""

    @abstractmethod
    def distribution(self, query: Query) -> Distribution:
        """Return the distribution of the query's functions, with its noise."""

    @abstractmethod
    def noise_var(self, models: Any) -> Distribution:
        """Return the distribution of σ² in the models that an index or a slice picks."""

    @abstractmethod
    def covariance(self, query: Query) -> Array:
        """Return the covariance of the query's functions, without noise: (lines, m, m)."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """Return draws of shapes (count, models, q) and (count, models)."""

    @abstractmethod
    def log_evidence(self) -> Array:
        """Return the log marginal likelihoods."""

    def draw_functions(self, query: Query, count: int, rng: np.random.Generator) -> Draws:
        """Return draws of the query's functions without noise, (count, lines, m), and of σ²."""
        coef, noise_var = self.draw(count, rng)
        return Draws(query.apply(coef), noise_var)

    def draw_given(self, shocks: Shocks, rng: np.random.Generator) -> Draws:
        """Do as `draw` does, for responses with these draws of their noise covariance."""
        raise NotImplementedError

    def draw_jointly(self, count: int, rng: np.random.Generator) -> Draws:
        """Do as `draw` does, with any `coupling`."""
        if self.coupling is None:
            return self.draw(count, rng)
        draws = Draws(np.empty((count, *self.coef.shape)), np.empty((count, len(self.coef))))
        for block, shocks in self.coupling.correlation(self).shocks(count, rng):
            draws.coef[block], draws.noise_var[block] = self.draw_given(shocks, rng)
        return draws

    def is_proper(self) -> bool:
        """Return whether every model is `ok`."""
        return bool(self.ok.all())

    def failure(self) -> ValueError | None:
        """Return the error that says why the first model that is not `ok` has no posterior."""
        return None

    def predict_plain(self, x: Any, noise: bool) -> Distribution | None:
        """Return the predictive of one model at a small array, if there is a quick way."""
        return None

    def leave_out_plain(self, X: Any, y: Any) -> Distribution | None:
        """Return the leave-one-out predictives of one small model, if there is a quick way."""
        return None

    def tuned(self) -> dict[str, Array]:
        """Return the values that the data chose for fields of the prior."""
        return {}

    def fixed_values(self) -> dict[str, Array]:
        """Return values like those of `tuned` that give this posterior when they are fixed."""
        return self.tuned()

    def matched_noise(self) -> tuple[Array, Array] | None:
        """Return the s² and df of an inverse gamma close to σ², if `fixed_values` fixes that."""
        return None

    def with_unseen(self, index: Any, labels: NDArray[Any]) -> "tuple[Solution, Indices]":
        """Return a solution that also covers groups the fit never saw, and each row's model in it.

        Such a group has the `shared_prior`. The arguments are `Query.index` and `Query.unseen`.
        """
        raise NotImplementedError

    def hyper(self, models: Any) -> Distribution | None:
        """Return the distribution of the prior's scale, if it has a hyperprior."""
        return None


class _Deferred(ABC):
    """A part of a distribution that asks the solution when it is read.

    If the solution holds rows, a pickle gets the answers in its place.
    """

    __slots__ = ("_query", "_solution")

    _solution: Solution
    _query: Query

    @abstractmethod
    def _answers(self) -> Any: ...

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self._solution.holds_rows:
            return operator.getitem, ([self._answers()], 0)
        return super().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Self:
        """A copy stays in this process, so it can share the solution and lose no read."""
        return self


class _Spread(_Deferred):
    """The spreads of a query's results: their variances given σ², in units of σ²."""

    __slots__ = ("_moments",)

    def __init__(self, solution: Solution, query: Query, moments: Callable[[Query], Any]) -> None:
        self._solution, self._query, self._moments = solution, query, moments

    def __call__(self) -> Values:
        spread = self._moments(self._query)[1]
        return self._query.arrange(spread() if callable(spread) else spread)

    def _answers(self) -> Values:
        return self()


class Dependence(_Deferred):
    """The joint behaviour of a query's results, which comes through the coefficients."""

    __slots__ = ("_mean",)

    def __init__(self, solution: Solution, query: Query, mean: Array) -> None:
        self._solution, self._query, self._mean = solution, query, mean

    def cov(self) -> Array:
        solution, query = self._solution, self.checked_query()
        check_memory(2 * self._mean.size * query.m, "the covariance matrix", "read std instead")
        cov = solution.covariance(query)
        if query.index is not None and solution.are_independent:
            cov[0, query.index != query.index[:, None]] = 0
        if query.noisy:
            diagonal = np.arange(query.m)
            noise_var = query.by_line(solution.noise_var(slice(None)).mean)
            cov[:, diagonal, diagonal] += noise_var * query.noise
        return query.arrange_cov(cov)

    def draw(
        self, count: int, rng: np.random.Generator, noise_rng: np.random.Generator | None = None
    ) -> Array:
        query = self.checked_query()
        solution = self._solution

        def with_noise(draws: Array, noise_var: Array, normal: Callable[..., Array]) -> Array:
            if query.noisy:
                noise = normal(noise_rng or rng, draws.shape)
                noise *= np.sqrt(query.by_line(noise_var)) * np.sqrt(query.noise)
                draws += noise
            return draws

        if solution.coupling is None:
            return query.arrange(
                with_noise(*solution.draw_functions(query, count, rng), draw_normal)
            )
        draws = np.empty((count, *self._mean.shape))
        for block, shocks in solution.coupling.correlation(solution).shocks(count, rng):
            coef, noise_var = solution.draw_given(shocks, rng)
            draws[block] = with_noise(query.apply(coef), noise_var, shocks.normal)
        return query.arrange(draws)

    def narrowed(self, rows: Indices, count: int) -> "Dependence | None":
        """Return the dependence of some of ``count`` functions, if those are the query's."""
        query = self.checked_query().take(rows) if count == self._query.m else None
        return None if query is None else self._for(query, self._mean[..., rows])

    def _for(self, query: Query, mean: Array) -> "Dependence | None":
        """Return that of another query. A subclass that draws in its own way must override this."""
        return Dependence(self._solution, query, mean)

    def checked_query(self) -> Query:
        """Large rows are not copied, so make sure that they still give the same means."""
        query = self._query
        if query.borrowed:
            mean = self._solution.distribution(query).mean
            if not np.array_equal(mean, query.arrange(self._mean), equal_nan=True):
                raise ValueError("X was changed after predict; call predict again, or on a copy")
        return query

    def _answers(self) -> Detached:
        solution, query = self._solution, self._query
        cov = conjugate = None
        if self._mean.size * query.m <= _KEPT_COV and query.m * query.q <= _KEPT_FUNCTIONS:
            cov = self.cov()
            coupling = solution.coupling
            if isinstance(solution, ConjugateSolution) and (not coupling or coupling.is_known):
                parts = solution.unit_covariance(query), solution.variance, solution.df
                conjugate = Conjugate(
                    self._mean, *parts, coupling.correlation(solution) if coupling else None
                )
        return Detached(query.without_rows(), cov, conjugate)


def locate(
    solution: Solution, query: Query, moments: Callable[[Query], Any]
) -> tuple[Values, Any, Dependence]:
    """Return the arranged means and spreads that ``moments`` gives, and their dependence.

    A spread is a variance in units of σ². Those of the coefficients are costly and seldom read,
    so they come as a function to call, as do any for which ``moments`` gives one.
    """
    spread: Any
    if query.arrays is None:
        mean, spread = solution.coef, _Spread(solution, query, moments)
    else:
        mean, given = moments(query)
        if callable(given):
            spread = _Spread(solution, query, lambda _: (mean, given))
        else:
            spread = query.arrange(given)
    return query.arrange(mean), spread, Dependence(solution, query, mean)


class ConjugateSolution(Solution):
    """Coefficients that are Normal given σ², which is known or inverse gamma.

    Attributes
    ----------
    variance : array of shape (models,)
        σ² if it is known, and otherwise the s² for which σ² is s² times df / χ²(df).
    df : array of shape (models,), or None
        The posterior degrees of freedom, where σ² is unknown.
    """

    variance: Array
    df: Array | None

    @property
    def triangular(self) -> Any:
        """The `TriangularSolution` inside this one, which has its residuals and its noise prior."""
        return self

    @abstractmethod
    def moments(self, query: Query) -> tuple[Array, Array]:
        """Return the means of the query's functions and their variances over σ², (lines, m)."""

    def late_moments(self, query: Query) -> tuple[Array, Any]:
        """Return `moments`, with a function in place of variances that are costly to find."""
        return self.moments(query)

    @abstractmethod
    def unit_covariance(self, query: Query) -> Array:
        """Return `covariance` over σ²."""

    @abstractmethod
    def perturb(self, noise: Array) -> Array:
        """Turn Normal noise of variance σ², (count, models, q), into draws given that σ²."""

    def penalty_rows(self) -> Array:
        """Return what the one prior of k responses adds to their residuals, (rows, k)."""
        return self.triangular.penalty_rows()

    def failure(self) -> ValueError | None:
        return self.triangular.failure()

    def hat(self, form: Form, intercept: bool) -> tuple[Array, Array]:
        """Return the directions and factors of `blm.Shrinkage`, for the rows that were fitted."""
        return hat_of_triangles(form.triangles, self.ok, self.unit_covariance, intercept)

    def distribution(self, query: Query) -> Distribution:
        mean, spread, joint = locate(self, query, self.late_moments)
        variance = query.per_model(self.variance)
        noise = 0.0 if query.arrays is None else query.arranged_noise()
        if self.df is None:
            return Normal(mean, spread, noise, variance, None, joint)
        return StudentT(mean, spread, noise, variance, query.per_model(self.df), joint)

    def noise_var(self, models: Any) -> Distribution:
        variance = self.variance[models]
        if self.df is None:
            return Normal(variance, 0 * variance, 0.0, variance)
        return InverseGamma(variance, self.df[models])

    def covariance(self, query: Query) -> Array:
        cov = self.unit_covariance(query)
        factor = self.variance if self.df is None else noise_mean(self.variance, self.df)
        return np.multiply(cov, query.by_line(factor)[..., None], out=cov, where=cov != 0)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        if self.df is None:
            noise_var = np.tile(self.variance, (count, 1))
        else:
            noise_var = draw_inverse_gamma(self.variance, self.df, count, rng)
        noise = draw_normal(rng, (count, *self.coef.shape), noise_var)
        return Draws(self.perturb(noise), noise_var)

    def draw_given(self, shocks: Shocks, rng: np.random.Generator) -> Draws:
        noise_var = self.variance * shocks.factor
        noise = shocks.normal(rng, (len(noise_var), *self.coef.shape), noise_var)
        return Draws(self.perturb(noise), noise_var)


def log_evidence(
    rows: Values, squares: Values, log_volume: Values, *, noise_var: float, nu: float, s: float
) -> Values:
    """Return a conjugate model's log marginal likelihood.

    Parameters
    ----------
    rows
        The rows counted, less one for a flat intercept.
    squares
        The residual sum of squares plus the prior's penalty at the posterior mean.
    log_volume
        The log determinant of the posterior covariance less that of the prior covariance, both in
        units of σ², plus the sum of count * log(weight) over the rows.
    noise_var, nu, s
        σ² if it is known, and otherwise zero and its prior.
    """
    if noise_var:
        return (log_volume - rows * np.log(2 * np.pi * noise_var) - squares / noise_var) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        if nu > 0 and s > 0:  # as ratios, since a firm prior's terms are huge and cancel
            gammas = special.gammaln(rows / 2) - special.betaln(nu / 2, rows / 2)
            evidence = np.where(rows > 0, gammas, 0) - nu / 2 * np.log1p(squares / s)
            evidence -= rows / 2 * np.log(s + squares)
        else:
            evidence = special.gammaln((nu + rows) / 2) - (nu + rows) / 2 * np.log(s + squares)
    return evidence + (log_volume - rows * np.log(np.pi)) / 2
