"""The directions along which both a Gaussian prior and the rows are uncorrelated."""

import numpy as np

from blm._backend.blas import call_blas, dot, vecdot
from blm._backend.range import in_range, out_of_range
from blm._common.typing import Array
from blm._core import PriorRows, Triangles
from blm._data.names import coefficient_names
from blm._solvers.conjugate.basis import BasisSolution
from blm._solvers.conjugate.solution import check_has_evidence, condition
from blm._solvers.repeats import find_repeats
from blm._solvers.tuned.directions import TallDirections, WideDirections
from blm._stats import SufficientStats
from blm._stats.forms import WideForm
from blm._stats.triangles import transform, unit_rows
from blm.errors import ImproperPosteriorError
from blm.priors.flat import flat_rows
from blm.priors.gaussian import StandardForm


def no_noise_left() -> ImproperPosteriorError:
    """Return the error for rows that the columns would fit exactly, whatever y was."""
    return ImproperPosteriorError(
        "no proper posterior: there are too few rows for the columns, which fit them exactly and "
        "so cannot rule out σ² = 0. Add rows, give Gaussian a noise_var, or use a prior that "
        "scales with the noise, such as NormalInverseGamma or Ridge()"
    )


class PriorAxes:
    """Coefficients ``centre + loadings @ amounts``, for T designs and M models.

    The first ``flat`` amounts have a flat prior, and the others are standard Normal. The rows
    observe each amount on its own, with precision value / σ².

    Attributes
    ----------
    centre : array of shape (M, q)
        The prior's mean, with least squares in its flat directions.
    loadings, values : arrays of shapes (T, q, r) and (T, r)
    responses : array of shape (M, r - flat)
        The responses' coordinates, as in `Directions`.
    residual, df, designs : arrays of shape (M,)
        The squares that least squares leaves, or NaN for a model with no posterior; the rows less
        ``flat``; and each model's design.
    at_mean : BasisSolution
        The posterior if only the flat directions were free.
    root : array of shape (q, r - flat)
        A root of the prior's covariance in the others.
    failure : ValueError or None
        Why the rows do not determine some model's flat directions.
    """

    def __init__(
        self, stats: SufficientStats, prior: StandardForm, intercept: bool, workers: int | None
    ) -> None:
        flat, proper = prior.flat_and_root()
        # A flat intercept stays in the triangle's first column, which keeps the others centred.
        centred = bool(flat.size and flat[0, 0] and not flat[1:, 0].any())
        flat = flat[:, centred:]
        basis, head = np.hstack([np.eye(len(flat), 1), flat, proper]), 1 + flat.shape[1]
        with in_range("X times the prior's mean or spread", "check the prior's units"):
            data = transform(stats.form.triangles, basis, prior.mean)

        terms = coefficient_names(stats.p, stats.schema.names)
        names = tuple(terms[j] for j in np.abs(basis[:, 1:]).argmax(axis=0))
        weights = np.where(np.arange(1 + data.p) < head, 0, np.inf)
        weights[0] = 0 if centred else np.inf
        self._flat_prior = PriorRows(weights, np.zeros(len(weights)), intercept=centred)
        held = condition(self._flat_prior, data, names, workers)
        self.failure, self.flat = held.failure(), head - 1 + centred
        first = int(not intercept)
        self.at_mean = BasisSolution(held, basis[first:, int(not centred) :], prior.mean[first:])
        self.root = proper[first:]
        self.designs = np.arange(data.count).repeat(data.k)

        # The flat columns come first, so the rest of the triangle is what they leave unexplained.
        sizes = _sizes(stats.form.triangles, basis, prior.mean)
        means = data.origin + data.upper[:, 0]
        if not centred:
            data.absorb(means[:, None].copy(), data.pivots[:, :1].copy())
        rest = _rest(data, head, sizes)
        directions = TallDirections(rest, flat_rows(rest.p, True), False, workers)
        if directions.underflows:
            self.failure = self.failure or out_of_range("underflow")

        own, r = slice(int(not centred), head), rest.p
        rows = unit_rows(data)[:, :head]
        rows[:, 0, 1:] = means[:, 1:]
        inverse = call_blas(np.linalg.inv, np.nan_to_num(rows[:, own, own]))
        fits = dot(basis[:, own], inverse)
        explained = dot(fits, rows[:, own, head:])
        pivots = np.where(data.pivots[:, own] > 0, data.pivots[:, own], np.nan)
        shrunk = dot(proper - explained[..., :r], _unit_axes(directions).mT)
        self.loadings = np.concatenate([fits / np.sqrt(pivots)[:, None], shrunk], axis=2)[:, first:]
        self.centre = (explained[..., r:].mT + prior.mean).reshape(-1, len(basis))[:, first:]
        self.values = np.hstack([np.ones(pivots.shape), directions.values])
        self.responses, self.df = directions.responses, (data.tally[:, 0] - self.flat)[self.designs]
        self._log_volume = (data.tally[:, 1] - np.log(pivots).sum(axis=1))[self.designs]

        self.residual = np.where(held.ok, directions.residual, np.nan)
        if repeats := find_repeats(stats, intercept):  # copies of rows do not show that σ² is zero
            rank = (self.values > 0).sum(axis=1) - intercept
            squares = vecdot(self.responses, self.responses)
            if credit := repeats.credit(rank, self.residual, squares):
                self.residual[(credit.share < 1) & (credit.residual == 0)] = np.nan

    def log_constant(self) -> Array:
        """Return the part of each log evidence that does not depend on σ²."""
        check_has_evidence(self._flat_prior)
        return (self._log_volume - self.df * np.log(2 * np.pi)) / 2


def check_wide(form: WideForm, prior: StandardForm, intercept: bool, workers: int | None) -> None:
    """Raise if the columns span the rows, as wide ones mostly do, before making their triangle."""
    if (rows := len(form.rows.Y)) and np.isfinite(prior.precision[1:]).all():
        values = WideDirections(form, intercept, True, workers).values
        if np.count_nonzero(values) + intercept >= rows:
            raise no_noise_left()


def _sizes(data: Triangles, basis: Array, mean: Array) -> Array:
    """Return the norms of the terms that make up each new column and response, about zero."""
    rows = unit_rows(data)
    rows[:, 0, 1:] += data.origin[:, 1:]
    size = len(basis)
    squares = np.einsum("ti,tij,tij->tj", data.pivots[:, :size], rows, rows)
    squares[:, size:] += data.pivots[:, size:]
    columns, responses = np.sqrt(squares[:, :size]), np.sqrt(squares[:, size:])
    return np.hstack([dot(columns, np.abs(basis)), responses + dot(columns, np.abs(mean))[:, None]])


def _rest(data: Triangles, head: int, sizes: Array) -> Triangles:
    """Return the triangles after their first columns, with ``sizes`` to tell what is rounding."""
    rest = Triangles(data.count, data.p + 1 - head, data.k)
    rest.upper[:, 1:, 1:], rest.pivots[:, 1:] = data.upper[:, head:, head:], data.pivots[:, head:]
    rest.origin[:, 1:], rest.pivots[:, 0], rest.tally[...] = sizes[:, head:], 1, data.tally
    return rest


def _unit_axes(directions: TallDirections) -> Array:
    """Return the directions as orthonormal rows, with the unseen ones in the empty places."""
    seen = directions.values > 0
    axes = directions.rows / np.sqrt(np.where(seen, directions.values, np.inf))[..., None]
    if len(short := np.flatnonzero(~seen.all(axis=1))):
        known = np.nan_to_num(axes[short])
        vectors = call_blas(np.linalg.eigh, dot(known.mT, known))[1].mT  # the unseen come first
        designs, places = np.nonzero(~seen[short])
        turns = (~seen[short]).cumsum(axis=1)[designs, places] - 1
        axes[short[designs], places] = vectors[designs, turns]
    return axes
