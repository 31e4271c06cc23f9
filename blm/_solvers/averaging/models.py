"""A weighted list of models, which stands for the whole posterior where moments are not enough."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from blm._backend.blas import call_blas, dot, vecdot
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices
from blm._core import PriorRows, each_times
from blm._data.data import Data
from blm._data.query import coefficients
from blm._solvers.averaging.problem import Problem
from blm._solvers.averaging.thinning import thin
from blm._solvers.conjugate.solution import condition
from blm._solvers.tuned.base import profile
from blm._stats.reduce import reduce

#: The most nodes that intervals and draws come from.
MOST_COMPONENTS = 8192
#: Values that are gathered at a time.
_BLOCK = 2**22


class SlopeMoments(NamedTuple):
    """The slopes' mean and covariance, and the mean squared scale of the noise, in unit norms."""

    mean: Array
    cov: Array
    noise: float


class Kept(NamedTuple):
    """The K columns that every model has, taken out once so that no model pays for them.

    The p + 1 variables of a model are its slopes, and then s = g / (1 + g). Its kept slopes are
    ``lift`` (K, p + 1) times those, plus noise along ``root`` (K, K). ``rest`` (p + 1, r) is what
    the kept columns leave of each column and of y.
    """

    lift: Array
    root: Array
    rest: Array


class Fits(NamedTuple):
    """Least squares on `Kept.rest` for the models of one size, at ``models`` in the list.

    ``columns`` and ``slopes`` are (n, k), and end with the variable s, whose slope is 1. ``roots``
    is (n, k, k - 1), and each one times its transpose is the inverse of the cross products.
    """

    models: Indices
    columns: Indices
    slopes: Array
    roots: Array


class ModelNodes(NamedTuple):
    """Pairs of a model and a value of g, with s = g / (1 + g) and the noise's squared scale."""

    models: Indices
    weights: Array
    shares: Array
    noise: Array


class ModelList:
    """Models, each as an array of its columns, with their weights and their shares of squares."""

    def __init__(
        self, problem: Problem, models: list[Indices], weights: Array, ratios: Array
    ) -> None:
        self.problem, self.models, self.ratios = problem, models, ratios
        self.weights, self.sizes = weights / weights.sum(), np.array(list(map(len, models)))
        self.widths = self.sizes - len(problem.terms.kept) + 1

    def _by_size(self) -> Iterator[tuple[int, Indices]]:
        for size in np.unique(self.sizes):
            yield int(size), np.flatnonzero(self.sizes == size)

    @lazy
    def kept(self) -> Kept:
        """The regression of the other columns and y on the kept ones."""
        factor, kept = self.problem.factor, self.problem.terms.kept
        basis, triangle = call_blas(np.linalg.qr, factor[:, kept])
        along = dot(basis.T, factor)
        lift = call_blas(scipy.linalg.solve_triangular, triangle, along)
        root, rest = call_blas(np.linalg.inv, triangle), factor.T - dot(along.T, basis.T)
        lift[:, :-1] *= -1
        lift[:, kept] = 0
        return Kept(lift, root, np.ascontiguousarray(rest))

    @lazy
    def fits(self) -> list[Fits]:
        """Least squares for each model."""
        p, kept, rest, fits = self.problem.p, self.problem.terms.kept, self.kept.rest, []
        for size, models in self._by_size():
            k = size - len(kept)
            flat = PriorRows(
                np.r_[np.inf, np.zeros(k)], np.zeros(k + 1), intercept=False, noise_var=1
            )
            parts = min(len(models) * rest.shape[1] * k // _BLOCK + 1, len(models))
            for part in np.array_split(models, parts):
                n, members = len(part), np.concatenate([self.models[i] for i in part])
                columns = np.c_[members[~np.isin(members, kept)].reshape(n, k), np.full(n, p)]
                slopes, roots = np.ones((n, k + 1)), np.zeros((n, k + 1, k))
                if k:
                    y = np.broadcast_to(rest[p], (n, rest.shape[1]))
                    solved = condition(flat, reduce(Data(rest[columns[:, :k]].mT, y), None))
                    slopes[:, :k] = solved.coef
                    roots[:, :k] = solved.roots(coefficients(k, False, (n,)))[..., 1:]
                fits.append(Fits(part, columns, slopes, roots))
        return fits

    @lazy
    def readings(self) -> Array:
        """Each model's log Bayes factor, E[s], var(s), E[s noise] and E[noise]: (5, models)."""
        evidence = self.problem.evidence(int(self.sizes.max()), many=len(self.sizes) > 512)
        return evidence(self.sizes, self.ratios)

    @lazy
    def nodes(self) -> ModelNodes:
        """The mixture over the models and g, thinned to `MOST_COMPONENTS`."""
        problem, prior = self.problem, self.problem.prior
        parts: list[Any]
        if not isinstance(prior.g, str) or prior.g in ("n", "eb"):
            parts = [np.arange(len(self.sizes)), self.weights, self.readings[1], self.readings[4]]
        else:
            pieces, hyperprior = [], prior.hyperprior(problem.n)
            for k, models in self._by_size():
                ratios, ones = self.ratios[models], np.ones((1, 1))
                explained = np.sqrt(1 - ratios)[:, None]
                profiles = profile(ones, explained, ratios, problem.df, hyperprior, None, k)
                weights, g, noise, _ = profiles.nodes(np.arange(len(models)))
                weights *= self.weights[models, None]
                pieces.append([models.repeat(g.shape[1]), weights, g / (1 + g), noise])
            parts = [np.concatenate(part, axis=None) for part in zip(*pieces, strict=True)]
        kept, weights = thin(parts[1], MOST_COMPONENTS)
        return ModelNodes(parts[0][kept], weights, parts[2][kept], parts[3][kept])

    def project(self, functions: Array) -> tuple[Array, Array]:
        """Return functions' least-squares values, and their variances over σ²: (n, models)."""
        values, spreads = np.zeros((2, len(self.sizes), len(functions)))
        on_kept = functions[:, self.problem.terms.kept]
        lifted, common = dot(on_kept, self.kept.lift), dot(on_kept, self.kept.root)
        lifted[:, :-1] += functions
        for fits in self.fits:
            chosen = lifted.T[fits.columns].mT
            values[fits.models] = vecdot(chosen, fits.slopes[:, None])
            whitened = dot(chosen, fits.roots)
            spreads[fits.models] = vecdot(whitened, whitened)
        return values.T, (spreads + vecdot(common, common)).T

    def moments(self) -> SlopeMoments:
        """Return the moments over the list."""
        _, shares, share_variances, shrunk_noise, noise = self.readings
        p, kept, (lift, root, _) = self.problem.p + 1, self.problem.terms.kept, self.kept
        shrunk_noise = shrunk_noise * self.problem.inflation
        mean, cov = np.zeros(p), np.zeros(p * p)
        for fits in self.fits:
            np.add.at(mean, fits.columns, (self.weights * shares)[fits.models, None] * fits.slopes)
        # Columns that every model has are taken about their mean, so that nothing cancels.
        everywhere = np.bincount(np.concatenate(self.models), minlength=p) == len(self.models)
        shift = mean * everywhere
        shift[-1] = mean[-1]
        for models, columns, slopes, roots in self.fits:
            weights, cells = (
                self.weights[models, None, None],
                columns[..., None] * p + columns[:, None],
            )
            offsets = shares[models, None] * slopes - shift[columns]
            between = offsets[..., None] * offsets[:, None]
            between += share_variances[models, None, None] * slopes[..., None] * slopes[:, None]
            within = shrunk_noise[models, None, None] * dot(roots, roots.mT)
            np.add.at(cov, cells, weights * (between + within))
        cov = cov.reshape(p, p) - np.outer(mean - shift, mean - shift)
        mean[kept], cov[kept] = dot(lift, mean), dot(lift, cov)
        cov[:, kept] = dot(cov, lift.T)
        cov[np.ix_(kept, kept)] += dot(self.weights, shrunk_noise) * dot(root, root.T)
        return SlopeMoments(mean[:-1], cov[:-1, :-1], float(dot(self.weights, noise)))

    def draw(self, models: Indices, shares: Array, noise: Array, rng: np.random.Generator) -> Array:
        """Return slopes drawn given each of some models, with its s and σ²."""
        draws, place = np.zeros((len(models), self.problem.p + 1)), np.full(len(self.sizes), -1)
        for fits in self.fits:
            place[:] = -1
            place[fits.models] = np.arange(len(fits.models))
            rows = np.flatnonzero(place[models] >= 0)
            which = place[models[rows]]
            standard = rng.standard_normal((len(rows), fits.roots.shape[2]))
            deviation = (
                each_times(standard, fits.roots.mT, which) * np.sqrt(noise * shares)[rows, None]
            )
            draws[rows[:, None], fits.columns[which]] = (
                shares[rows, None] * fits.slopes[which] + deviation
            )
        kept, (lift, root, _) = self.problem.terms.kept, self.kept
        deviation = rng.standard_normal((len(models), len(kept))) * np.sqrt(noise * shares)[:, None]
        draws[:, kept] = dot(draws, lift.T) + dot(deviation, root.T)
        return draws[:, :-1]
