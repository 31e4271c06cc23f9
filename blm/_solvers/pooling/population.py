"""The posterior of the distribution that groups share, and of the groups that were fitted."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from blm._backend.blas import call_blas, dot, vecdot
from blm._common.typing import Array, Indices
from blm._core import Triangles
from blm._data.groups import Groups
from blm._data.names import Names
from blm._data.query import Query
from blm._solvers.multilevel.reading import Reader, loadings
from blm._solvers.multilevel.solution import MultilevelSolution
from blm._solvers.pooling.chains import integrate_groups
from blm._solvers.pooling.model import pooled_model
from blm.distributions.nodes import draw_nodes
from blm.priors.pooled import LearntGaussian

#: The Gaussian that stands for a new group has the same width of central interval at this level.
_MATCHED = 0.95


class Population(MultilevelSolution):
    """Its own coefficients are μ. Its levels are the ``count`` groups, and any later ones are new.

    Attributes
    ----------
    scaling : array of shape (q, q)
        Coefficients are this times those of standardised columns.
    pairs : array of shape (q (q + 1) / 2, q)
        The functions that add two standardised coefficients, which may be the same one.
    """

    holds_rows = False  # those of its model only stand in for the triangles

    def __init__(
        self, groups: Triangles, terms: Names, intercept: bool, workers: int | None
    ) -> None:
        model, self._turn, rows = pooled_model(groups, terms, intercept, workers)
        super().__init__(model, partial(integrate_groups, rows))
        self._arguments, self._intercept = (groups, terms, intercept, workers), intercept
        self._effects, scaling, self.count = model.factors[0]
        self.scaling = dot(self._turn, scaling)
        self.q, self._pair = len(terms), np.triu_indices(len(terms))
        self._standard = call_blas(np.linalg.inv, self.scaling)
        self.pairs = self._standard[self._pair[0]] + self._standard[self._pair[1]]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def query(self, functions: Array, levels: Indices) -> Query:
        """Return the query for some functions, (m, q), each of its own level's coefficients."""
        query, known = Query((functions,), self.q, self._intercept), self._effects.groups
        assert known is not None
        groups = Groups(known.labels, levels)
        query.effects = (self._effects._replace(columns=dot(functions, self._turn), groups=groups),)
        return query

    def from_pairs(self, variances: Array) -> Array:
        """Turn the variances of `pairs`, on the last axis, into standardised covariances."""
        (i, j), cov = self._pair, np.empty((*variances.shape[:-1], self.q, self.q))
        own = variances[..., i == j] / 4
        cov[..., i, j] = cov[..., j, i] = (variances - own[..., i] - own[..., j]) / 2
        return cov

    def new_group(self) -> LearntGaussian:
        """Return the Gaussian that has a new group's intervals along its principal axes.

        With few groups a new one has no variance, so the axes come from the nodes' shapes alone.
        """
        query = self.query(self.pairs, np.full(len(self.pairs), self.count))
        parts = self.parts(query)(np.arange(query.m))
        apart = parts.means - vecdot(parts.weights, parts.means)[:, None]
        covs = self.from_pairs((parts.squares + apart**2).T)
        shape = np.einsum("k,kij->ij", self._weights / covs.trace(axis1=1, axis2=2), covs)
        axes = call_blas(np.linalg.eigh, shape)[1]
        query = self.query(dot(axes.T, self._standard), np.full(self.q, self.count))
        lower, upper = self.distribution(query).interval(_MATCHED)
        sds = (upper - lower) / (2 * special.ndtri((1 + _MATCHED) / 2))
        noise_var = float(self.noise_var(0).quantile(0.5))
        root = dot(self.scaling, axes * (sds / np.sqrt(noise_var)))
        return LearntGaussian(self.coef[0], root, noise_var)

    def draw_levels(
        self, keys: list[int], count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw the fitted levels and a new one for each key, (count, levels, q), and also σ².

        Chunks of a lazy prediction start from one state of ``rng``, and must agree on each group
        whatever others they hold. So a new level's deviation is seeded by its key.
        """
        model, q = self.model, self.q
        (noise, picks), factor = draw_nodes(self.nodes, np.zeros(1, np.intp), count, rng)
        sigma, (used, picks) = np.sqrt(noise * factor), np.unique(picks[:, 0], return_inverse=True)
        levels = np.arange(self.count + 1).repeat(q) % self.count
        query = self.query(np.tile(np.eye(q), (self.count + 1, 1)), levels)
        columns = query.effects[0].columns.copy()
        columns[-q:] = 0  # so that the last functions are μ
        query.effects = (query.effects[0]._replace(columns=columns),)
        asked, theta = Reader(model, query)(np.arange(query.m)), self._theta[used]
        runs = ((model.system.posterior(run), run) for run in model.system.runs(theta))
        draws = np.empty((count, query.m))
        for k, node in enumerate(node for run in runs for node in loadings(model, asked, *run)):
            own = np.flatnonzero(picks == k)
            draws[own] = node.mean * model.unit + sigma[own] * node.deviations(len(own), rng)
        coef = (draws + asked.offset).reshape(count, self.count + 1, q)

        new, seed = np.empty((count, len(keys), q)), int(rng.integers(2**63))
        for i, key in enumerate(keys):
            new[:, i] = sigma * np.random.default_rng([seed, key]).standard_normal((count, q))
        if new.size:
            roots = dot(self.scaling, model.system.variances.components[0].root(theta))
            new = coef[:, -1:] + dot(new, roots[picks].mT)
        return np.concatenate([coef[:, :-1], new], axis=1), noise * factor
