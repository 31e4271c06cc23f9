"""The posterior as a triangle: the data's, with the prior's rows rotated in."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import call_blas, dot
from blm._backend.threads import run_ranges
from blm._common.typing import Array
from blm._core import (
    Conditioned,
    PriorRows,
    Projection,
    Status,
    Triangles,
    leave_out_plain,
    perturb,
    project_plain,
)
from blm._data.names import Names
from blm._data.query import Query
from blm._solvers.improper import explain
from blm._solvers.solution import ConjugateSolution, Dependence, log_evidence
from blm._stats.sparse_projection import project_ahead
from blm._stats.triangles import unit_rows
from blm.distributions import Distribution, Normal, StudentT
from blm.distributions.base import Joint

_OK = np.uint8(Status.OK)


def condition(
    prior: PriorRows,
    data: Triangles,
    names: Names | None = None,
    workers: int | None = None,
    weights: Array | None = None,
) -> "TriangularSolution":
    """Return the posteriors. ``weights`` replaces the prior's with a row for each triangle."""
    conditioned = Conditioned(prior, data, weights)
    if data.count == 1:
        conditioned.run(0, 1)
    else:
        size = prior.size + 4
        cost = size * size * (2 + size * (conditioned.triangles is not data)) + 3000
        run_ranges(conditioned.run, data.count, cost, workers)
    if data.k > 1:
        cost = 2 * (prior.size + 4) ** 2 + 3000
        run_ranges(conditioned.solve_responses, data.count * data.k, cost, workers)
    return TriangularSolution(conditioned, names, workers)


def check_has_evidence(prior: PriorRows) -> None:
    """Raise if the prior has no marginal likelihood."""
    if prior.flat[1:].any() and not prior.zellner:
        raise ValueError(
            "log_evidence is undefined where a slope's prior is flat; "
            "use a proper prior, such as GPrior() or Ridge()"
        )


class TriangularSolution(ConjugateSolution):
    """Reads a conjugate posterior off its triangles."""

    def __init__(
        self, conditioned: Conditioned, names: Names | None = None, workers: int | None = None
    ) -> None:
        self.conditioned, self.names, self.workers = conditioned, names, workers
        self.coef, self.variance = conditioned.coef, conditioned.variance
        self.df = None if conditioned.prior.noise_var else conditioned.df

    @property
    def ok(self) -> NDArray[np.bool_]:
        ok, k = self.conditioned.status == _OK, self.conditioned.data.k
        return ok if k == 1 else np.repeat(ok, k)

    def is_proper(self) -> bool:
        return not self.conditioned.failures

    def failure(self) -> ValueError | None:
        if not self.conditioned.failures:
            return None
        return explain(self.conditioned, int((self.conditioned.status != _OK).argmax()), self.names)

    def is_exact(self) -> NDArray[np.bool_]:
        prior = self.conditioned.prior
        return self.conditioned.triangles.exact_fits() & (prior.noise_var == prior.s == 0)

    def predict_plain(self, x: Any, noise: bool) -> Distribution | None:
        return project_plain(self.conditioned, x, noise, Normal, StudentT, self._joint)

    def leave_out_plain(self, X: Any, y: Any) -> Distribution | None:
        return leave_out_plain(self.conditioned, X, y, Normal, StudentT)

    def _joint(self, rows: Array, noise: float, mean: Array) -> Joint:
        query = Query(
            (rows,), self.coef.shape[1], self.conditioned.prior.intercept, ones=True, noise=noise
        )
        return Dependence(self, query, mean[..., 0])

    def moments(self, query: Query) -> tuple[Array, Array]:
        projection = self._project(query, roots=False)
        if self.conditioned.data.k == 1:
            return projection.mean[..., 0], projection.variance
        mean = projection.mean[0].T
        return mean, np.broadcast_to(projection.variance, mean.shape)

    def roots(self, query: Query) -> Array:
        """Return for each triangle a matrix, (m, 1 + p), whose square is `unit_covariance`."""
        return self._project(query, roots=True).root

    def loaded_moments(self, query: Query, loadings: Array) -> tuple[Array, Array, Array]:
        """Return `moments`, and the squared norms of ``loadings`` (upper triangles) @ `roots`."""
        pivots = self.conditioned.triangles.pivots[:, None, : loadings.shape[1]]
        with np.errstate(divide="ignore", invalid="ignore"):  # in improper models
            scaled = np.ascontiguousarray(loadings / np.sqrt(pivots))
        projection = self._project(query, roots=False, loadings=scaled)
        return projection.mean[..., 0], projection.variance, projection.loaded

    def unit_covariance(self, query: Query) -> Array:
        root = self.roots(query)
        cov, k = dot(root, root.mT), self.conditioned.data.k
        return cov if k == 1 else np.repeat(cov, k, axis=0)

    def perturb(self, noise: Array) -> Array:
        count, models, q = noise.shape
        cost = (q + 40) * q + 3000 / (count + 1)
        run_ranges(partial(perturb, self.conditioned, noise), count * models, cost, self.workers)
        return noise

    def penalty_rows(self) -> Array:
        prior, data = self.conditioned.prior, self.conditioned.data
        coef = np.pad(self.coef, [(0, 0), (int(not prior.intercept), 0)]).T
        values = coef if prior.directions is None else dot(prior.directions, coef)
        offsets = deviations(values, prior.targets[:, None])
        if prior.zellner:
            rows, g = unit_rows(data)[0, :, 1 : prior.size], self._g()[0]
            rows[0] = 0 if prior.intercept else rows[0] + data.origin[0, 1 : prior.size]
            offsets = dot(rows, offsets[1:])
            roots = np.sqrt(data.pivots[0, : prior.size]) / np.sqrt(g or np.inf)
        else:
            roots = np.sqrt(np.where(prior.weights < np.inf, prior.weights, 0))
            if prior.standardize:
                roots[1:] *= np.sqrt(data.variances(prior.intercept)[0])
        return np.vstack([roots[:, None] * offsets, np.sqrt(prior.s) * np.eye(data.k)])

    def log_evidence(self) -> Array:
        prior, data, post = (
            self.conditioned.prior,
            self.conditioned.data,
            self.conditioned.triangles,
        )
        check_has_evidence(prior)
        n, log_weight, _ = data.tally.T
        with np.errstate(all="ignore"):  # the triangles of improper models are undefined
            evidence = log_evidence(
                n - prior.flat_count,
                post.pivots[:, prior.size :].ravel(),
                self._log_volume() + log_weight,
                noise_var=prior.noise_var,
                nu=prior.nu,
                s=prior.s,
            )
        return np.where(self.ok, evidence, np.nan)

    def tuned(self) -> dict[str, Array]:
        prior = self.conditioned.prior
        return {"g": np.repeat(self._g(), self.conditioned.data.k)} if prior.g_per_row else {}

    def _g(self) -> Array:
        prior = self.conditioned.prior
        return prior.g + prior.g_per_row * self.conditioned.data.tally[:, 0]

    def _log_volume(self) -> Array:
        prior, data = self.conditioned.prior, self.conditioned.data
        pivots = self.conditioned.triangles.pivots[:, : prior.size]
        if prior.zellner:
            return -data.p * np.log1p(self._g()) - _log_product(pivots[:, :1])
        weights = prior.weights if self.conditioned.weights is None else self.conditioned.weights
        if prior.standardize:
            weights = weights[..., 1:] * data.variances(prior.intercept)
        volume = _log_product(weights) - _log_product(pivots)
        if prior.directions is not None:
            volume += 2 * call_blas(np.linalg.slogdet, prior.directions).logabsdet
        return volume

    def _project(self, query: Query, *, roots: bool, loadings: Array | None = None) -> Projection:
        rows = query.rows()
        projection = Projection(self.conditioned, rows, roots, loadings)
        count = projection.variance.size
        if not roots and loadings is None:
            count = project_ahead(self.conditioned, query, rows, projection, self.workers)
        # Setting up each model costs about as much as predicting 16 rows.
        cost = (query.q + 1) * (query.q * (1 if loadings is None else 3) + 61) / 2
        cost *= 1 + 16 * min(self.conditioned.data.count / max(count, 1), 1)
        run_ranges(projection.run, count, cost, self.workers)
        if not projection.finite:
            query.reject_infinite()
            if np.isinf(projection.variance).any():
                raise ValueError("a variance overflows float64; rescale X")
        return projection


def deviations(values: Array, targets: Array) -> Array:
    """Return the differences, without the rounding that a stiff prior would magnify."""
    return np.where(np.abs(values - targets) <= 1e-15 * np.abs(targets), 0, values - targets)


def _log_product(precisions: Array) -> Array:
    """Flat and fixed directions have no volume to count."""
    return np.log(np.where((precisions > 0) & (precisions < np.inf), precisions, 1)).sum(axis=-1)
