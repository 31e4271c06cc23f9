"""Linear functions of a multilevel model's coefficients and effects, given its variances."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use

from blm._backend.blas import call_blas, dot, thin_dot, vecdot
from blm._common.typing import Array, Indices
from blm._core import is_surely_finite
from blm._data.query import Query
from blm._solvers.multilevel.model import Model
from blm._solvers.multilevel.system import Functions, Given


class Asked(NamedTuple):
    """Some functions, in the units of the system but for the ``offset`` (n,) that each adds.

    ``plain`` (n, plain - 1) multiplies the plain columns. ``whole`` has the fitted levels too, or
    is None if none is asked about. ``unseen`` lists for some factors the level of each function,
    counted among the unseen ones, and its columns, which are zero at a fitted level.

    The core reads one level of a factor at a time. So for averages over levels, ``whole`` and
    ``unseen`` hold pieces, and the sparse ``sums`` (n, pieces) adds those up.
    """

    offset: Array
    plain: Array
    whole: Functions | None
    unseen: dict[int, tuple[Indices, Array]]
    sums: Any = None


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
        model = self._model
        ones, slopes = self._query.functions(rows, sparse=False)
        L = np.column_stack([ones, slopes]) if self._query.intercept else slopes
        offset, plain = vecdot(L, model.offset), thin_dot(L, model.basis)
        for name, (place, scale) in model.smooths.items():
            if name in self._effects:
                plain[:, place] = self._effects[name].columns[rows] * scale
        if not is_surely_finite(plain):
            offset[np.isnan(plain).any(axis=1)] = np.nan
        if self._query.level_sums:
            return self._in_pieces(rows, offset, plain)
        if not self._levels:
            return Asked(offset, plain, None, {})
        varying = {}
        for i, positions in self._levels.items():
            levels, z = varying[i] = (
                positions[rows],
                self._effects[model.factors[i].effects.name].columns[rows],
            )
            offset[(levels < 0) | np.isnan(z).any(axis=1)] = np.nan
        return Asked(offset, plain, *self._with_levels(plain, varying))

    def _in_pieces(self, rows: Indices, offset: Array, plain: Array) -> Asked:
        """Return the functions as sums of their plain parts and of single effects."""
        given = {part.name: part for part in self._query.level_sums}
        parts = [given[factor.effects.name] for factor in self._model.factors]
        tables = [part.weights[rows] for part in parts]
        used = [np.unique(table.indices) for table in tables]
        ends, varying = np.cumsum([len(rows), *map(len, used)]), {}
        for i, (factor, part) in enumerate(zip(self._model.factors, parts, strict=True)):
            width, own = len(factor.effects.terms), np.arange(ends[i], ends[i + 1])
            levels, z = varying[i] = np.zeros(ends[-1], np.intp), np.zeros((ends[-1], width))
            levels[own] = part.positions_in(factor.effects)[used[i] // width]
            z[own, used[i] % width] = 1
        kept = [table[:, columns] for table, columns in zip(tables, used, strict=True)]
        sums = scipy.sparse.hstack([scipy.sparse.eye_array(len(rows)), *kept], format="csr")
        padded = np.pad(plain, ((0, ends[-1] - len(rows)), (0, 0)))
        return Asked(offset, plain, *self._with_levels(padded, varying), sums)

    def _with_levels(
        self, plain: Array, varying: dict[int, tuple[Indices, Array]]
    ) -> tuple[Functions, dict[int, tuple[Indices, Array]]]:
        """Return `Asked.whole` and `Asked.unseen`, given each factor's levels and columns."""
        model, layout, n = self._model, self._model.system.layout, len(plain)
        # The column of y is listed with a zero, so that no function is left without a column.
        own = np.arange(layout.m - model.system.plain, layout.m)
        columns, unseen = [np.broadcast_to(own, (n, len(own)))], {}
        values = [plain, np.zeros((n, 1))]
        head, head_z = np.full(n, -1), np.zeros((n, layout.factors.shape[1]))
        for i, (levels, terms) in varying.items():
            factor = model.factors[i]
            z = dot(terms, factor.scaling)
            if (is_new := levels >= factor.size).any():
                unseen[i] = np.where(is_new, levels - factor.size, 0), z * is_new[:, None]
            levels, z = np.clip(levels, 0, factor.size - 1), z * ~is_new[:, None]
            if i == layout.head:
                head, head_z = levels, z
            else:
                columns.append(layout.columns_of(i, levels, z.shape[1]))
                values.append(z)
        parts = head, head_z, np.hstack(columns), np.hstack(values)
        return Functions(*map(np.ascontiguousarray, parts)), unseen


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

    def variances(self) -> Array:
        """Return the diagonal of `covariance`."""
        shared = self.shared.multiply(dot(self.shared, self.cov))
        return self.apart.power(2).sum(axis=1) + shared.sum(axis=1)

    def deviations(self, count: int, rng: np.random.Generator) -> Array:
        """Return draws of the functions about their means, over σ: (count, n)."""
        root = call_blas(np.linalg.cholesky, self.cov)
        shared = dot(self.shared, dot(root, rng.standard_normal((len(root), count))))
        return (dot(self.apart, rng.standard_normal((self.apart.shape[1], count))) + shared).T


def loadings(model: Model, asked: Asked, given: Given, theta: Array) -> Iterator[Loadings]:
    """Yield the joint distribution of some functions at each node of a run."""
    assert asked.whole is not None
    layout, n = model.system.layout, len(asked.whole.levels)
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
        node = Loadings(
            means[:, k],
            scipy.sparse.csr_array((sizes[:, k], apart)),
            scipy.sparse.csr_array((shared[:, k], (of_entry[dense], places)), shape=(n, len(used))),
            cov[np.ix_(used, used)],
        )
        if (sums := asked.sums) is not None:
            node = Loadings(
                dot(sums, node.mean), dot(sums, node.apart), dot(sums, node.shared), node.cov
            )
        yield node
