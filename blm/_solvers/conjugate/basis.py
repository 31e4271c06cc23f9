"""Priors whose covariance is singular, or nearly so, and has no usable inverse."""

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot
from blm._backend.range import out_of_range
from blm._common.typing import Array
from blm._core import Triangles
from blm._data.query import Query
from blm._solvers.conjugate.solution import TriangularSolution, condition
from blm._solvers.solution import ConjugateSolution
from blm._stats.triangles import transform
from blm.priors.base import Root


def solve_by_root(
    root: Root, data: Triangles, intercept: bool, workers: int | None
) -> "BasisSolution":
    """Return the posteriors, found in the basis of the prior covariance's root."""
    if root.diagonal.loses_digits(data):
        raise out_of_range("underflow")
    inner = condition(root.rows, transform(data, root.basis, root.mean), root.names, workers)
    skipped, unused = int(not intercept), int(not root.rows.intercept)
    return BasisSolution(inner, root.basis[skipped:, unused:], root.mean[skipped:])


class BasisSolution(ConjugateSolution):
    """Coefficients ``offset + basis @ z``, where ``inner`` is the posterior of z."""

    def __init__(self, inner: TriangularSolution, basis: Array, offset: Array) -> None:
        self.inner, self.basis, self.offset = inner, basis, offset
        self.variance, self.df = inner.variance, inner.df
        self.coef = dot(inner.coef, basis.T) + offset
        self.coef.flags.writeable = False

    @property
    def ok(self) -> NDArray[np.bool_]:
        return self.inner.ok

    @property
    def triangular(self) -> TriangularSolution:
        return self.inner

    def is_exact(self) -> NDArray[np.bool_]:
        return self.inner.is_exact()

    def moments(self, query: Query) -> tuple[Array, Array]:
        query.reject_infinite()
        spread = query.by_blocks(lambda block: self.inner.moments(self._mapped(block))[1])
        return query.apply(self.coef), spread

    def unit_covariance(self, query: Query) -> Array:
        return self.inner.unit_covariance(self._mapped(query))

    def perturb(self, noise: Array) -> Array:
        inner = self.inner.perturb(np.ascontiguousarray(noise[..., : self.basis.shape[1]]))
        return dot(inner, self.basis.T) + self.offset

    def log_evidence(self) -> Array:
        return self.inner.log_evidence()

    def _mapped(self, query: Query) -> Query:
        return query.mapped(self.basis, self.inner.conditioned.prior.intercept)
