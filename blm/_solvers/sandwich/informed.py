"""A Gaussian prior times the sandwich's Student-t likelihood.

That likelihood is a mixture of Normals over a factor λ of the covariance. The prior states that
some functions of the coefficients are Normal about targets, and given λ those statements are
observations of the u of `SandwichSolution`. One rotation of u makes them independent for every λ,
so each node is a list of one-dimensional Normal updates.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from blm._backend.blas import call_blas, dot, vecdot
from blm._common.typing import Array, Indices
from blm._core import draw_normal, noise_mean
from blm._data.names import Names
from blm._data.query import Query
from blm._solvers.mixture import MixtureSolution, Parts, PartsReader
from blm._solvers.sandwich.solution import SandwichSolution, refuse_evidence
from blm._solvers.solution import Draws
from blm.distributions import Distribution
from blm.distributions.nodes import GivenNodes, NodeValues
from blm.priors import Prior

#: The nodes, which are evenly spaced in log λ, and the fall in log density at which they stop.
_NODES, _DEPTH = 160, 24.0
#: With fewer, a new row's noise is given the variance that it has at these degrees of freedom.
_LEAST_NOISE_DF = 2.25


class Statements(NamedTuple):
    """A prior: ``functions @ coef`` are independent Normals about ``targets``.

    The targets may have a row for each model.
    """

    functions: Array
    targets: Array
    variances: Array

    @classmethod
    def of(cls, prior: Prior, p: int, names: Names | None, intercept: bool) -> "Statements":
        """Return those of a Gaussian prior whose ``noise_var`` is 1."""
        if (rows := prior.rows_for(p, names, intercept)) is not None:
            functions = np.eye(p + 1) if rows.directions is None else rows.directions
            targets, weights = rows.targets, rows.weights
        else:  # the coefficients are mean + basis @ z, and so fixed in all other directions
            root = prior.as_root(p, names, intercept)
            fixed = call_blas(np.linalg.qr, root.basis, "complete").Q.T[root.basis.shape[1] :]
            functions = np.vstack([call_blas(np.linalg.pinv, root.basis), fixed])
            targets = dot(functions, root.mean)
            weights = np.r_[root.rows.weights, np.full(len(fixed), np.inf)]
        functions = functions[:, 1 - intercept :]
        stated = (weights > 0) & functions.any(axis=1)
        return cls(functions[stated], targets[stated], 1 / weights[stated])


def _rotate(loadings: Array, gaps: Array, variances: Array) -> tuple[Array, Array, Array, Array]:
    """Turn ``loadings @ u ~ N(gaps, variances)`` into the same for each element of ``turn.T @ u``.

    Return ``turn``, and the elements' loadings, gaps and variances.
    """
    size, scales = loadings.shape[1], np.sqrt(vecdot(loadings, loadings) + variances)
    loadings, gaps, variances = loadings / scales[:, None], gaps / scales, variances / scales**2
    values, vectors = call_blas(np.linalg.eigh, dot(loadings, loadings.T) + np.diag(variances))
    kept = values > 1e-14
    whiten = (vectors[:, kept] / np.sqrt(values[kept])).T
    left, strengths, right = call_blas(np.linalg.svd, dot(whiten, loadings))
    whiten, rest = dot(left.T, whiten), (0, size - len(strengths))
    return (
        right.T,
        np.pad(strengths, rest),
        np.pad(dot(whiten, gaps), rest),
        np.pad(dot(whiten**2, variances), rest, constant_values=1),
    )


def _nodes(loadings: Array, gaps: Array, variances: Array, df: float) -> tuple[Array, Array]:
    """Return values of λ and their posterior weights."""
    logs = np.linspace(-12, 120, _NODES)
    for _ in range(5):  # each round closes in on the range that matters to the variances
        totals = variances + np.exp(logs)[:, None] * loadings**2
        density = -df * (logs + np.expm1(-logs)) - (np.log(totals) + gaps**2 / totals).sum(axis=1)
        nodes, density = logs, density / 2
        reach = density + np.maximum(logs, 0) * (df > 3)
        inside = np.flatnonzero(np.maximum(density - density.max(), reach - reach.max()) > -_DEPTH)
        first, last = logs.take([inside[0] - 1, inside[-1] + 1], mode="clip")
        logs = np.linspace(first, last, _NODES)
    return np.exp(nodes), special.softmax(density)


class InformedSolution(MixtureSolution):
    """A mixture over λ, for the ``likelihood`` that is the posterior under a flat prior.

    Attributes
    ----------
    gaps : array of shape (models, size)
        Independent measures of how far least squares lies from the prior's mean, each over the
        spread that the prior and the sandwich expect of it. The spare places are NaN.
    """

    def __init__(self, likelihood: SandwichSolution, prior: Statements) -> None:
        self._likelihood = likelihood
        models, _, size = likelihood.coef_roots.shape
        roots = dot(prior.functions, likelihood.flat.roots(likelihood.coef_query))
        sigma = np.sqrt(likelihood.variance)[:, None, None]
        loadings = sigma * likelihood.load(roots, slice(None))
        gaps = prior.targets - dot(likelihood.coef, prior.functions.T)
        self._turns = np.zeros((models, size, size))
        # The means and variances of the turned u at each node, in the units of y.
        self._means, self._variances = np.zeros((2, models, _NODES, size))
        weights, self.gaps = np.full((models, _NODES), np.nan), np.full((models, size), np.nan)
        for i in np.flatnonzero(likelihood.ok):
            seen = ~np.isnan(loadings[i, :, 0])  # the rest stay unknown, whatever the prior says
            stated = loadings[i, seen], gaps[i, seen], prior.variances[seen]
            turn, strength, gap, variance = _rotate(*stated)
            self.gaps[i] = np.where(strength > 1e-12, gap / np.sqrt(variance + strength**2), np.nan)
            scales, weights[i] = _nodes(strength, gap, variance, likelihood.estimate.df[i])
            gain = scales[:, None] / (variance + scales[:, None] * strength**2)
            self._turns[i], self._means[i] = turn, sigma[i] * gain * strength * gap
            self._variances[i] = sigma[i] ** 2 * gain * variance
        # The nodes are Normal, so their noise takes the variance of the flat fit's Student-t.
        noise = noise_mean(likelihood.variance, np.maximum(likelihood.noise_df, _LEAST_NOISE_DF))
        self._weights, self._noise = weights, np.tile(noise[:, None], _NODES)
        self.nodes = GivenNodes(weights, self._noise, np.full(models, np.inf))
        self._coef_roots = dot(likelihood.coef_roots, self._turns)
        self._centre = dot(weights[:, None], self._means)
        self.coef = likelihood.coef + vecdot(self._coef_roots, self._centre)

    def failure(self) -> ValueError | None:
        return self._likelihood.failure()

    def log_evidence(self) -> Array:
        raise refuse_evidence()

    def noise_var(self, models: Any) -> Distribution:
        return self._likelihood.noise_var(models)

    def moments(self, query: Query) -> tuple[Array, Array]:
        # A function that has no variance still has a mean.
        mean = query.apply(self.coef)
        return mean, super().moments(query)[1]

    def parts(self, query: Query) -> PartsReader:
        means = self._likelihood.flat.moments(query)[0].ravel()
        loadings = self._likelihood.loadings(query).reshape(len(means), self._turns.shape[1])

        def parts(elements: Indices) -> Parts:
            models = query.models_of(elements)
            centres, squares = np.empty((2, len(elements), _NODES))
            for i in np.unique(models):
                turned = dot(loadings[elements[models == i]], self._turns[i])
                centres[models == i] = dot(turned, self._means[i].T)
                squares[models == i] = dot(turned**2, self._variances[i].T)
            centres += means[elements, None]
            return Parts(self._weights[models], centres, squares, self._noise[models])

        return parts

    def covariance(self, query: Query) -> Array:
        weights, spread = self._weights[..., None], self._means - self._centre
        inner = dot((weights * spread).mT, spread)
        inner += (weights * self._variances).sum(axis=1)[:, None] * np.eye(inner.shape[1])
        inner, loadings = dot(dot(self._turns, inner), self._turns.mT), self._likelihood.loadings
        each = loadings(query)
        if query.index is None:
            return dot(dot(each, inner), each.mT)
        return dot(vecdot(inner[query.index], each[0, :, None]), each[0].T)[None]

    def coef_given(self, node: NodeValues, factor: Array, rng: np.random.Generator) -> Array:
        at = np.arange(len(self.coef)), node[1]
        u = self._means[at] + np.sqrt(self._variances[at]) * draw_normal(rng, self._means[at].shape)
        return self._likelihood.coef + dot(u.swapaxes(0, 1), self._coef_roots.mT).swapaxes(0, 1)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        return self.draw_functions(self._likelihood.coef_query, count, rng)

    def draw_functions(self, query: Query, count: int, rng: np.random.Generator) -> Draws:
        return self._likelihood.completed(query, super().draw(count, rng).coef, rng)
