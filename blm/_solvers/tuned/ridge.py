"""Ridge regression with its penalty chosen by the data, or averaged over.

The prior variance of a standardised slope is t σ², where t = 1 / penalty. The data's directions are
the orthogonal rows of a matrix B with BᵀB = XᵀX, and a direction's value is its squared norm.

A linear function with multipliers l on the standardised slopes has coordinates f = B l along the
data's directions, and a part that they miss. Given t, its mean is Σ f z gain, where z holds the
response's coordinates and gain = 1 / (value + 1 / t). Its variance is σ² Σ f² gain / value from
the directions, and t σ² times the squares of the missed part. The code carries f / value, since f²
has the fourth power of the columns' units.

Where a model is credited with only a share of its rows (see `repeats`), the weights shrink by that
share and the scaled columns grow by its inverse root, which leaves B and the meaning of t alone.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from blm._backend.blas import call_blas, dot, vecdot
from blm._backend.range import out_of_range
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Values
from blm._core import PriorRows, Triangles, draw_normal, noise_mean, restore_units
from blm._data.query import Query, coefficients
from blm._solvers.conjugate.solution import TriangularSolution, condition
from blm._solvers.mixture import Parts, PartsReader
from blm._solvers.repeats import Repeats
from blm._solvers.tuned.base import NodeTable, TunedSolution, profile
from blm._solvers.tuned.directions import Directions, times
from blm.distributions.nodes import NodeValues
from blm.priors import Ridge

#: Predictions come from a p × p matrix if it has at most this many columns. A larger one needs
#: this many new rows for each column to repay it, and at most this many columns for each direction.
_FEW_COLUMNS, _ROWS_PER_COLUMN, _NEARLY_TALL = 128, 16, 3
#: The entries of a table of directions and nodes, over all the models that are read at a time.
_TABLE_SIZE = 2**22


class _Resolved(NamedTuple):
    """Some of a query's functions, each with its model.

    ``ones`` multiplies the intercept, ``along`` is f / value, and no direction sees ``missed``.
    """

    ones: Array
    along: Array
    missed: Array  # the part itself, or just its norm in one column
    models: Indices

    def part(self, block: slice) -> "_Resolved":
        return _Resolved(
            self.ones[block], self.along[block], self.missed[block], self.models[block]
        )


class _Tables:
    """Some models' nodes, and the share of each direction that is kept at them, (models, r, K)."""

    def __init__(self, nodes: NodeTable, values: Array, responses: Array) -> None:
        self.nodes, self.responses = nodes, responses
        with np.errstate(divide="ignore"):
            totals = np.where(values > 0, values, 1)[..., None] + 1 / nodes.t[:, None]
        self.shares = np.divide(values[..., None], totals, out=totals)

    @lazy
    def averaged(self) -> tuple[Array, Array, Array]:
        """The directions' means, their root mean squared scales, and the means' deviations."""
        weights, means = self.nodes.weight[:, None], self.shares * self.responses[..., None]
        mean = vecdot(means, weights)
        deviations = (means - mean[..., None]) * np.sqrt(weights)
        return mean, np.sqrt(vecdot(self.shares, weights * self.nodes.noise[:, None])), deviations


class RidgeSolution(TunedSolution):
    """The posteriors of `Ridge` with no given penalty."""

    field, power = "penalty", -1

    def __init__(
        self,
        directions: Directions,
        prior: Ridge,
        intercept: bool,
        workers: int | None,
        repeats: Repeats | None,
    ) -> None:
        self.directions, self.intercept, self.workers = directions, intercept, workers
        self.holds_rows = directions.holds_rows
        # The value of t = 1 / penalty at which the signal is as large as the noise.
        even: Values = 1 / max(directions.scales.shape[1], 1)
        if not prior.standardize:
            total = directions.values.sum(axis=1)
            even = np.divide(directions.df + intercept, total, np.ones_like(total), where=total > 0)
        hyperprior = prior.hyperprior(even)
        self._sharing = len(directions.residual) // max(len(directions.values), 1) or 1
        responses, residual, df = directions.responses, directions.residual, directions.df
        self._shares: Array | None = None
        if repeats and (credit := directions.credit(repeats)):
            self._shares, df, residual = credit
            responses = responses * np.sqrt(credit.share)[:, None]
            hyperprior = hyperprior._replace(scale=hyperprior.scale * credit.share)
        profiles = profile(directions.values, responses, residual, df, hyperprior, workers)
        super().__init__(profiles, hyperprior)
        self.coef = self._coef(
            profiles.gains * responses, directions.level, np.arange(len(responses))
        )
        if not responses.size:  # with no directions, an improper model's NaN has not reached coef
            self.coef[~self.ok] = np.nan
        self.coef.setflags(write=False)

    def failure(self) -> ValueError | None:
        return out_of_range("underflow") if self.directions.underflows else None

    def _coef(self, amounts: Array, level: Array, models: Indices, missed: Any = None) -> Array:
        """Return the coefficients with these amounts of each direction, and this mean response."""
        directions, designs = (
            self.directions,
            models if self._sharing == 1 else models // self._sharing,
        )
        slopes = directions.combine(amounts, designs)
        if missed is not None:
            slopes += missed
        units = directions.scales, directions.origin, directions.offset
        return restore_units(
            self._stretched(slopes, models), level, designs, *units, self.intercept
        )

    def _stretched(self, rows: Array, models: Indices) -> Array:
        """Return rows that are linear in the scaled columns, grown as those are for each model."""
        return rows if self._shares is None else rows / np.sqrt(self._shares[models])[:, None]

    @lazy
    def _weight(self) -> Array:
        """The total weight of the rows that each model is credited with."""
        weight = self.directions.weight.repeat(self._sharing)[: len(self.coef)]
        return weight if self._shares is None else weight * self._shares

    @lazy
    def _reciprocals(self) -> Array:
        """One over each value, and zero for a direction that has none."""
        values = self.directions.values
        return np.divide(1, values, out=np.zeros_like(values), where=values > 0)

    @lazy
    def _misses(self) -> Values:
        """Whether each design leaves some direction of the slopes unseen."""
        return (self.directions.values > 0).sum(axis=1) < self.directions.scales.shape[1]

    def _missed(self, vectors: Array, designs: Indices) -> Array:
        """Return the parts of dense vectors that the directions miss."""
        directions, whole = self.directions, vecdot(vectors, vectors)
        for _ in range(2):  # the second pass takes up the rounding of the first
            along = directions.project(vectors, designs) * self._reciprocals[designs]
            vectors = vectors - directions.combine(along, designs)
        return vectors * (vecdot(vectors, vectors) > 1e-24 * whole)[:, None]

    def _functions(self, query: Query, elements: Indices, *, joint: bool = False) -> _Resolved:
        directions, models = self.directions, query.models_of(elements)
        designs, one = models // self._sharing, len(directions.scales) == 1
        own = 0 if one else designs
        slopes = query.centred(elements, directions.origin[own], directions.offset[own])
        slopes, ones = slopes.scaled(directions.scales[own], overwrite=True), slopes.ones
        along = slopes.mapped(lambda rows: directions.project(rows, designs[: rows.shape[0]]))
        seen, along = along, along * self._reciprocals[own]
        if not self._misses[own].any():
            missed = np.zeros((len(ones), 0))
        elif joint:
            missed = self._missed(slopes.rows(slice(None)), designs)
        else:
            squares, size = slopes.squares()
            squares = squares - vecdot(seen, along)
            cancelling, step = np.flatnonzero(squares < 1e-3 * size), 2**20 // query.q + 1
            for which in np.split(cancelling, range(step, len(cancelling), step)):
                part = self._missed(slopes.rows(which), designs[which])
                squares[which] = vecdot(part, part)
            missed = np.sqrt(squares)[:, None]
        along, missed = self._stretched(along, models), self._stretched(missed, models)
        return _Resolved(ones, along, missed, models)

    def _tables(self, models: Indices) -> tuple[_Tables, Indices]:
        """Return the tables of the distinct models, and each model's index into those."""
        if len(self.coef) == 1:
            return self._first_tables, models
        distinct, which = np.unique(models, return_inverse=True)
        return self._make_tables(distinct), which

    def _make_tables(self, models: Indices) -> _Tables:
        values = self.directions.values[models // self._sharing]
        return _Tables(self.nodes.table(models), values, self.profiles.responses[models])

    @lazy
    def _first_tables(self) -> _Tables:
        return self._make_tables(np.zeros(1, np.intp))

    def _level(self, functions: _Resolved) -> tuple[Array, Array]:
        """Return the mean that comes from the intercept, and the root of its variance over σ²."""
        ones, models = functions.ones, functions.models
        with np.errstate(divide="ignore", invalid="ignore"):
            root = ones / np.sqrt(self._weight[models])
        return ones * self.directions.level[models], root

    def block_length(self, query: Query) -> int:
        models = _TABLE_SIZE // max(self.directions.values.shape[1] * self.nodes.count, 1) + 1
        if models >= len(self.coef):
            return super().block_length(query)
        in_a_row = max(query.m, 1) if query.index is None else 1  # functions that share a model
        return min(super().block_length(query), models * in_a_row)

    def parts(self, query: Query) -> PartsReader:
        return partial(self._parts, query)

    def _parts(self, query: Query, elements: Indices) -> Parts:
        functions = self._functions(query, elements)
        tables, which = self._tables(functions.models)
        (level, root), along, nodes = self._level(functions), functions.along, tables.nodes
        is_aligned = len(nodes.t) == 1 or np.array_equal(which, np.arange(len(which)))
        own = slice(None) if is_aligned else which
        noise, means = nodes.noise[own], times(along * tables.responses[own], tables.shares, which)
        squares = times(along * along, tables.shares, which)
        means += level[:, None]
        squares += root[:, None] ** 2
        squares *= noise
        if functions.missed.size:
            squares += functions.missed**2 * nodes.signal[own]
        return Parts(nodes.weight[own], means, squares, noise)

    def _roots(self, functions: _Resolved) -> tuple[Array, Array, Array]:
        """Return the means, and roots of the mean squared scale and of the means' variance."""
        tables, which = self._tables(functions.models)
        (level, root), along, nodes = self._level(functions), functions.along, tables.nodes
        mean, scale, deviations = tables.averaged
        own = which if len(mean) > 1 else slice(None)
        within = np.column_stack(
            [
                root * np.sqrt(self.profiles.noise[functions.models]),
                along * scale[own],
                functions.missed * np.sqrt(vecdot(nodes.signal, nodes.weight))[own, None],
            ]
        )
        return level + vecdot(along, mean[own]), within, times(along, deviations, which)

    def moments(self, query: Query) -> tuple[Array, Array]:
        if query.arrays is not None and self._repays_matching(query) and self._matched:
            return self._matched.moments(query)
        query.reject_infinite()
        mean, variance = np.empty((2, int(np.prod(query.lines)), query.m))
        for elements in self.element_blocks(query):
            functions = self._functions(query, elements)
            mean.flat[elements], within, between = self._roots(functions)
            at_nodes = noise_mean(vecdot(within, within), self.df[functions.models])
            at_nodes[self._unbounded[functions.models] & functions.missed.any(axis=1)] = np.inf
            variance.flat[elements] = at_nodes + vecdot(between, between)
        return mean, variance

    def _repays_matching(self, query: Query) -> bool:
        """Return whether there are enough new rows to be worth the making of `_matched`."""
        if not self.holds_rows and query.q <= _FEW_COLUMNS:
            return query.m > query.q or not query.models
        rank = self.directions.values.shape[1]
        return query.q <= _NEARLY_TALL * rank and query.m >= _ROWS_PER_COLUMN * query.q

    @lazy
    def _unbounded(self) -> Values:
        """Whether a model has too few directions to give the unseen ones a finite variance."""
        rank, residual = (self.directions.values > 0).sum(axis=1), self.profiles.table[:, 0]
        return (rank < 2) & (residual > 0) & self.is_mixture

    def covariance(self, query: Query) -> Array:
        shape = (int(np.prod(query.lines)), query.m)
        functions = self._functions(query, np.arange(shape[0] * query.m), joint=True)
        size, directions = len(functions.ones), functions.along.shape[1]
        within: Array = np.empty((size, 1 + directions + functions.missed.shape[1]))
        between: Array = np.zeros((size, self.nodes.count))
        for elements in self.element_blocks(query):
            block = slice(elements[0], elements[-1] + 1)
            _, within[block], part = self._roots(functions.part(block))
            between[block, : part.shape[1]] = part
        within, between = (root.reshape(*shape, root.shape[1]) for root in (within, between))
        cov = noise_mean(dot(within, within.mT), query.by_line(self.df)[..., None])
        if self._unbounded.any():
            missed = functions.missed.reshape(*shape, functions.missed.shape[1])
            unseen = dot(missed, missed.mT) * query.by_line(self._unbounded)[..., None]
            cov = np.where(unseen == 0, cov, np.copysign(np.inf, unseen))
        return cov + dot(between, between.mT)

    @lazy
    def _matched(self) -> TriangularSolution | None:
        """The Normal with the same means and covariance, which the core predicts from quickly."""
        directions, (models, q) = self.directions, self.coef.shape
        p, designs = q - self.intercept, np.arange(models) // self._sharing
        if not (p and models * p**3 < 1e10):
            return None
        query = coefficients(q, self.intercept, (models,))
        cov = self.covariance(query)[:, self.intercept :, self.intercept :]
        noise, scales = noise_mean(self.profiles.noise, self.df), np.sqrt(cov.diagonal(0, 1, 2))
        if not all(((a > 1e-100) & (a < 1e100)).all() for a in (noise, scales)):
            return None
        values, vectors = call_blas(np.linalg.eigh, cov / scales[:, None] / scales[..., None])
        if (values[:, -1] > 1e5 * values[:, 0]).any():
            return None

        rows = np.zeros((models, p, p + 2))
        rows[..., 1:-1] = vectors.mT / scales[:, None]
        rows[..., -1] = vecdot(rows[..., 1:-1], self.coef[:, None, self.intercept :])
        triangles = Triangles(models, p, 1)
        triangles.absorb(rows, 1 / values)
        triangles.pivots[:, 0] = self._weight / noise
        triangles.origin[:, 1:] = np.c_[directions.origin[designs], directions.level]
        triangles.upper[:, 0, 1:-1] = directions.offset[designs]
        weights = np.r_[0 if self.intercept else np.inf, np.zeros(p)]
        flat = PriorRows(weights, np.zeros(1 + p), intercept=self.intercept, noise_var=1)
        matched = condition(flat, triangles, None, self.workers)
        return matched if matched.ok.all() else None

    def coef_given(
        self, node: NodeValues, factor: Array, rng: np.random.Generator, normal: Any = draw_normal
    ) -> Array:
        directions, (count, total) = self.directions, factor.shape
        models = np.tile(np.arange(total), count)
        designs = models // self._sharing
        noise, t, signal = (a.ravel() for a in (node[0] * factor, node[1], node[2] * factor))
        gains = _gains(t[:, None], directions.values[designs])
        amounts = gains * self.profiles.responses[models]
        std = np.sqrt(gains * noise[:, None]) * np.sqrt(self._reciprocals[designs])
        amounts += std * normal(rng, std.shape)
        with np.errstate(divide="ignore", invalid="ignore"):
            std = np.sqrt(noise / self._weight[models])
        level = directions.level[models] + std * normal(rng, len(models))
        missed = None
        if self._misses.any():
            prior = normal(rng, (len(models), directions.scales.shape[1]))
            missed = self._missed(prior, designs) * np.sqrt(signal)[:, None]
        return self._coef(amounts, level, models, missed).reshape(count, *self.coef.shape)

    def fixed_values(self) -> dict[str, Array]:
        # A tuned penalty of zero is a limit, which exists even where a flat prior is improper.
        values, penalty = self.directions.values, self.tuned()["penalty"]
        least = values.min(axis=1, where=values > 0, initial=values.max(initial=1))
        return {"penalty": np.where(penalty == 0, 1e-12 * least.repeat(self._sharing), penalty)}

    def log_evidence(self) -> Array:
        log_weights = self.directions.log_weights() * (1 if self._shares is None else self._shares)
        with np.errstate(divide="ignore", invalid="ignore"):
            volume = log_weights - self.intercept * np.log(self._weight)
        constant = special.gammaln(self.df / 2) + (volume - self.df * np.log(np.pi)) / 2
        return self.profiles.log_mass + self.hyperprior.log_constant() + constant


def _gains(t: Array, values: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(values > 0, 1 / (values + 1 / t), 0 * t.clip(0, 1))
