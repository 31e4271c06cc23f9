"""Linear functions of a multilevel model's coefficients and effects, given its variances."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array, Indices
from blm._data.query import Query
from blm._solvers.multilevel.model import Model
from blm._solvers.multilevel.system import Functions, Given


class Asked(NamedTuple):
    """Some functions, in the units of the system but for the ``offset`` (n,) that each adds.

    ``plain`` (n, plain - 1) multiplies the plain columns. ``whole`` has the fitted levels too, or
    is None if none is asked about. ``unseen`` lists for some factors the level of each function,
    counted among the unseen ones, and its columns, which are zero at a fitted level.
    """

    offset: Array
    plain: Array
    whole: Functions | None
    unseen: dict[int, tuple[Indices, Array]]


class Reader:
    """Turns a query's rows into `Asked`. A row with a missing value has an offset of NaN."""

    def __init__(self, model: Model, query: Query) -> None:
        self._model, self._query = model, query
        self._effects = {part.name: part for part in query.effects}
        self._levels = {
            i: factor.effects.positions_of(part.groups)
            for i, factor in enumerate(model.factors)
            if (part := self._effects.get(factor.effects.name)) and part.groups is not None
        }
        for part in query.effects:
            if np.isinf(part.columns).any():
                raise ValueError(f"the terms of {part.name!r} must be finite; got infinity")

    def __call__(self, rows: Indices) -> Asked:
        model, layout = self._model, self._model.system.layout
        ones, slopes = self._query.functions(rows, sparse=False)
        L = np.column_stack([ones, slopes]) if self._query.intercept else slopes
        offset, plain = dot(L, model.offset), dot(L, model.basis)
        for name, (place, scale) in model.smooths.items():
            if name in self._effects:
                plain[:, place] = self._effects[name].columns[rows] * scale
        offset[np.isnan(plain).any(axis=1)] = np.nan
        if not self._levels:
            return Asked(offset, plain, None, {})

        # The column of y is listed with a zero, so that no function is left without a column.
        own = np.arange(layout.m - model.system.plain, layout.m)
        columns, unseen = [np.broadcast_to(own, (len(rows), len(own)))], {}
        values = [plain, np.zeros((len(rows), 1))]
        head, head_z = np.full(len(rows), -1), np.zeros((len(rows), layout.factors.shape[1]))
        for i, positions in self._levels.items():
            factor, levels = model.factors[i], positions[rows]
            z = dot(self._effects[factor.effects.name].columns[rows], factor.scaling)
            offset[(levels < 0) | np.isnan(z).any(axis=1)] = np.nan
            if (is_new := levels >= factor.size).any():
                unseen[i] = np.where(is_new, levels - factor.size, 0), z * is_new[:, None]
            levels, z = np.clip(levels, 0, factor.size - 1), z * ~is_new[:, None]
            if i == layout.head:
                head, head_z = levels, z
            else:
                columns.append(layout.columns_of(i, levels, z.shape[1]))
                values.append(z)
        parts = head, head_z, np.hstack(columns), np.hstack(values)
        return Asked(offset, plain, Functions(*map(np.ascontiguousarray, parts)), unseen)


class Loadings(NamedTuple):
    """At one node, functions are ``mean`` plus σ times ``apart`` @ ε + ``shared`` @ δ.

    ε is standard Normal, and δ is Normal with the covariance ``cov``. Both matrices are sparse.
    """

    mean: Array
    apart: Any
    shared: Any
    cov: Array

    def covariance(self) -> Array:
        """Return that of the functions, over σ²."""
        return dot(self.apart, self.apart.T).toarray() + dot(
            self.shared, dot(self.shared, self.cov).T
        )

    def deviations(self, count: int, rng: np.random.Generator) -> Array:
        """Return draws of the functions about their means, over σ: (count, n)."""
        root = call_blas(np.linalg.cholesky, self.cov)
        shared = dot(self.shared, dot(root, rng.standard_normal((len(root), count))))
        return (dot(self.apart, rng.standard_normal((self.apart.shape[1], count))) + shared).T


def loadings(model: Model, asked: Asked, given: Given, theta: Array) -> Iterator[Loadings]:
    """Yield the joint distribution of some functions at each node of a run."""
    assert asked.whole is not None
    layout, n = model.system.layout, len(asked.offset)
    own, starts, reached, amounts = given.read(asked.whole, joint=True)
    of_entry = np.repeat(np.arange(n), np.diff(starts))
    nested, dense = reached < layout.nested, (reached >= layout.nested) & (reached < layout.m - 1)

    # Each independent part has a key, which the functions that share it have in common.
    by_level = [(np.maximum(asked.whole.levels, 0), own)]
    for i, (levels, z) in asked.unseen.items():
        root = model.system.variances.components[i].root(theta)
        by_level.append((levels, np.einsum("ni,kij->njk", z, root)))
    rows, keys, values, first = [of_entry[nested]], [reached[nested]], [amounts[nested]], layout.m
    for levels, parts in by_level:
        q = parts.shape[1]
        rows.append(np.repeat(np.arange(n), q))
        keys.append((first + q * levels[:, None] + np.arange(q)).ravel())
        values.append(parts.reshape(n * q, -1))
        first += q * (levels.max(initial=0) + 1)
    apart = np.concatenate(rows), np.unique(np.concatenate(keys), return_inverse=True)[1]
    used, places = np.unique(reached[dense] - layout.nested, return_inverse=True)
    means, sizes, shared = given.read(asked.whole)[0], np.concatenate(values), amounts[dense]
    for k, cov in enumerate(given.dense_covariance()):
        yield Loadings(
            means[:, k],
            scipy.sparse.csr_array((sizes[:, k], apart)),
            scipy.sparse.csr_array((shared[:, k], (of_entry[dense], places)), shape=(n, len(used))),
            cov[np.ix_(used, used)],
        )
