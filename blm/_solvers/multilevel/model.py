"""A multilevel model in units that do not depend on the data's, with its default prior."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use

from blm._backend.blas import dot, thin_dot
from blm._common.typing import Array, Indices
from blm._data.effects import Effects
from blm._data.query import coefficients
from blm._solvers.multilevel.crossed import quickest
from blm._solvers.multilevel.layout import Factor
from blm._solvers.multilevel.system import System
from blm._solvers.solution import ConjugateSolution
from blm._stats.effects import EffectsForm
from blm.errors import ImproperPosteriorError
from blm.noise import GaussianNoise

#: Effects with this many times the variance of a level's mean are as good as fixed.
_UNPOOLED = 1e8
#: Residual squares under this share of the total are rounding.
_EXACT = 1e-14
#: The population's columns reproduce an effect's if they leave under this share of its squares.
_REPRODUCED = 1e-9


class Varying(NamedTuple):
    """A factor of ``size`` levels. Its effects are ``scaling`` (q, q) times standardised ones."""

    effects: Effects
    scaling: Array
    size: int


class Model:
    """The `System` of some rows, and the way back from its coefficients to the user's.

    Parameters
    ----------
    base : ConjugateSolution
        The posterior if there were no effects. The population's columns are whitened by it, and y
        becomes its residual, so that cross products lose no digits to offsets or collinearity.
    shrunk : array of shape (q, k), optional
        Further directions of the coefficients, which are independent with one unknown variance.
    tied : bool
        Whether that variance is instead 1, whatever σ² is. The base's prior must then be flat.

    Attributes
    ----------
    unit : float
        The system's unit of y.
    offset, basis : arrays of shapes (q,) and (q, plain - 1)
        The coefficients are ``offset + unit * basis @ c``, where c is those of the plain columns.
    factors : list of Varying
    smooths : dict from str to (slice, float)
        Each smooth's place among the plain columns, and what its columns are multiplied by.
    redundant : list of str
        Descriptions of the effects that the population's terms already fit without shrinkage.
    """

    def __init__(
        self,
        form: EffectsForm,
        base: ConjugateSolution,
        intercept: bool,
        shrunk: Array | None,
        workers: int | None,
        *,
        tied: bool = False,
    ) -> None:
        (X, Y, weights, tally), prior = form.rows, base.triangular.conditioned.prior
        self.base, self.offset, self.unit = base, base.coef[0], float(np.sqrt(base.variance[0]))
        if base.is_exact()[0] or not self.unit > 0:
            raise _exact_fit()
        n, roots = float(tally[0]), np.sqrt(weights)[:, None]

        def times(directions: Array) -> Array:
            columns = _combined(X, directions[intercept:])
            columns += directions[:intercept].sum(axis=0)
            columns *= roots
            return columns

        whitening, prior_rows = _whitening(base, self.unit)
        population = times(np.column_stack([whitening, -self.offset]))
        residuals = population[:, -1]
        residuals += Y[:, 0] * roots[:, 0]
        residuals /= self.unit
        self.factors, self.smooths = [], {}
        self.redundant: list[str] = []
        factors, blocks, start = [], [], 0
        for part in form.effects:
            self.redundant += _redundant(part, population[:, :-1], roots)
            if part.groups is None:
                blocks.append(columns := part.columns * roots)
                columns *= (scale := np.sqrt(n / (columns**2).sum()))
                self.smooths[part.name] = slice(start, start := start + len(part.terms)), scale
                continue
            labels, codes = part.groups
            _check_levels(part, n, weights, bool(prior.noise_var))
            scaling, columns = _standardised(part, weights, roots, n)
            factor = Factor(part.name, codes, len(labels), columns)
            if max(part.blocks) > 2:
                order = _weakest_last(factor, part.blocks, residuals)
                factor, scaling = factor._replace(columns=columns[:, order]), scaling[:, order]
            self.factors.append(Varying(part, scaling, len(labels)))
            factors.append(factor)
        directions = [np.zeros((len(self.offset), start))]
        if shrunk is not None:
            if tied:  # taking out what the flat columns explain saves digits, and changes nothing
                explained = dot(whitening, dot(population[:, :-1].T, times(shrunk)))
                shrunk = (shrunk - explained) / self.unit
            blocks.append(times(shrunk))
            directions.append(shrunk)
        self.basis = np.hstack([*directions, whitening])

        noise = GaussianNoise(float(prior.noise_var > 0), prior.nu, prior.s / self.unit**2)
        df = np.inf if base.df is None else float(base.df[0])
        sizes = [factor.effects.blocks for factor in self.factors]
        self.system = quickest(
            System(factors, sizes, blocks, population, prior_rows, noise, df, workers)
        )
        self._squares = np.array([dot(residuals, residuals) + (prior_rows[:, -1] ** 2).sum()])

        scale = self._prior_scale(form.moments().squares[0, -1] / self.unit**2 / max(n - 1, 1), n)
        count = len(factors) + len(self.smooths)
        self.system.variances.set_scales([scale] * count + [1.0] * (shrunk is not None))
        if tied and shrunk is not None:
            self.system.tie()

    def _prior_scale(self, variance: float, n: float) -> float:
        """Return the sd of y over the σ that is left when the effects are not shrunk at all."""
        system = self.system
        if system.noise.is_known:
            return max(variance, 1) ** 0.5
        sds = np.sqrt(_UNPOOLED * np.array(system.counts) / n)
        theta = np.array([system.variances.at_sds(sds * factor) for factor in (1, 10**0.5)])
        logs, corners = system.evaluate(theta)
        # Tenfold variances multiply the determinant by ten for each direction that the effects
        # take up, and leave a tenth of the squares that shrinkage had left.
        df = system.df - (logs[1] - logs[0]) / np.log(10)
        squares = system.noise.s + (10 * corners[1, -1, -1] - corners[0, -1, -1]) / 9
        if not df > 0.5:
            return 1.0
        if not squares > _EXACT * self._squares[0]:
            raise _exact_fit()
        return max(variance * df / squares, 1) ** 0.5

    def log_evidence(self, log_mass: float) -> Array:
        """Return the log marginal likelihood, given the log integral of the system's density."""
        without_effects = self.system.log_likelihood(np.zeros(1), self._squares, None)
        return self.base.log_evidence() + log_mass - without_effects


def _combined(columns: Array, mixing: Array) -> Array:
    """Return their product in Fortran order, in which NumPy is fast on few columns."""
    if len(mixing) == 1:
        return (mixing.T * columns.T).T
    return thin_dot(mixing.T, columns.T).T


def _whitening(base: Any, unit: float) -> tuple[Array, Array]:
    """Return a root of the base's covariance over σ², and the prior's rows in that basis."""
    core, prior = base.triangular, base.triangular.conditioned.prior
    root = core.roots(coefficients(core.coef.shape[1], prior.intercept))[0]
    root = root[:, root.any(axis=0)]  # a coefficient that the prior fixes needs no column
    directions = np.eye(prior.size) if prior.directions is None else prior.directions
    proper = (prior.weights > 0) & (prior.weights < np.inf)
    directions = directions[proper, int(not prior.intercept) :]
    misses = (prior.targets[proper] - dot(directions, core.coef[0])) / unit
    rows = np.column_stack([dot(directions, root), misses]) * np.sqrt(prior.weights[proper, None])
    return root if base is core else dot(base.basis, root), rows


def _standardised(part: Effects, weights: Array, roots: Array, n: float) -> tuple[Array, Array]:
    """Return the matrix that gives a factor's weighted columns squares of n, and those columns.

    Those that are correlated with an intercept are centred too, so that offsets change nothing.
    """
    q, total = len(part.terms), weights.sum()
    scaling, means, start = np.eye(q), np.zeros(q), 0
    for size in part.blocks:
        if size > 1 and part.terms[start] == "Intercept":
            slopes = slice(start + 1, start + size)
            means[slopes] = np.einsum("i,ij->j", weights, part.columns[:, slopes]) / total
            scaling[start, slopes] = -means[slopes]
        start += size
    columns = np.subtract(part.columns, means, order="F")
    columns *= roots
    squares = np.einsum("ij,ij->j", columns, columns)
    if (constant := squares <= 1e-28 * (squares + total * means**2)).any():
        raise ValueError(
            f"{part.terms[constant.argmax()]!r} is the same in every row, so its effect cannot "
            f"vary by {part.name!r}; leave it out"
        )
    scales = np.sqrt(n / squares)
    columns *= scales
    return scaling * scales, columns


def _weakest_last(factor: Factor, blocks: Sequence[int], y: Array) -> Indices:
    """Return an order of each block's columns by the squares of y that their effects explain.

    The model ignores the order, but θ holds correlations given the earlier terms. Given one that
    hardly varies, whose own are loose, a tight correlation becomes a thin curved ridge.
    """
    products, squares = factor.sums(y)
    explained = (products * products / np.maximum(squares, 1e-300)).sum(axis=1)
    return np.lexsort([-explained, np.arange(len(blocks)).repeat(blocks)])


def _redundant(part: Effects, whitened: Array, roots: Array) -> list[str]:
    """Describe the effects whose columns all lie in the span of those with a flat prior.

    The ``whitened`` columns keep the whole of a column's squares only if it lies in that span.
    """
    size = len(part.terms if part.groups is None else part.groups.labels)
    if size > whitened.shape[1]:
        return []
    columns = part.columns * roots
    if part.groups is None:
        kept = (dot(whitened.T, columns) ** 2).sum(axis=0)
        is_reproduced = (kept >= (1 - _REPRODUCED) * (columns**2).sum(axis=0)).all()
        return [f"the curve {part.name}"] if is_reproduced else []
    found, where = [], (part.groups.codes, np.arange(len(columns)))
    for term, column in zip(part.terms, columns.T, strict=True):
        by_level = scipy.sparse.coo_array((column, where), shape=(size, len(column)))
        kept = ((dot(by_level, whitened)) ** 2).sum(axis=1)
        if (kept >= (1 - _REPRODUCED) * (dot(by_level, column))).all():
            found.append(f"{term!r} for each level of {part.name!r}")
    return found


def _check_levels(part: Effects, n: float, weights: Array, is_noise_known: bool) -> None:
    assert part.groups is not None
    if (count := len(part.groups.labels)) < 2:
        raise ValueError(f"{part.name!r} needs at least 2 levels for effects to vary; got {count}")
    is_noise = count == len(weights) == n and "Intercept" in part.terms and not np.ptp(weights)
    if is_noise and not is_noise_known:
        raise ImproperPosteriorError(
            f"each level of {part.name!r} has one row, so its effects cannot be told from the "
            "noise; leave them out, or give the noise, as in Gaussian(cov=np.inf, noise_var=1.0) "
            "with weights=1 / se**2"
        )


def _exact_fit() -> ImproperPosteriorError:
    return ImproperPosteriorError(
        "the terms and their effects fit y exactly, so there is no noise to weigh the effects "
        "against; if y is constant within each level, fit one row a level without its effects"
    )
