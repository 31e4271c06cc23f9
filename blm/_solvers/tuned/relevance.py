"""A prior precision for each slope, chosen by the evidence, and the posterior given those."""

import numpy as np
import scipy  # which loads scipy.sparse, a slow import, on first use
import scipy.linalg

from blm._backend.blas import call_blas, dot, vecdot
from blm._backend.memory import check_memory
from blm._backend.threads import run_ranges
from blm._common.typing import Array, Indices
from blm._common.warn import warn
from blm._core import Ascent, PriorRows, Triangles
from blm._data.names import Names
from blm._data.parts import take_terms
from blm._data.query import Query
from blm._data.shifted import ShiftedRows
from blm._data.sparse import dense
from blm._solvers.conjugate.basis import BasisSolution
from blm._solvers.conjugate.solution import TriangularSolution, condition
from blm._solvers.repeats import Repeats
from blm._solvers.tuned.directions import TallDirections
from blm._stats.centring import centre_rows, column_variances
from blm._stats.forms import WideForm
from blm._stats.triangles import separate
from blm.errors import ConvergenceWarning

#: The share by which a slope's exact update may still change its prior plus sampling variance.
TOLERANCE = 1e-8
MOST_ROUNDS = 1000
#: The pruned columns of wide data that a working set takes in at a time.
_NEWCOMERS = 64


class RelevanceSolution(TriangularSolution):
    """Conjugate posteriors, each with prior precisions of its own."""

    def tuned(self) -> dict[str, Array]:
        assert self.conditioned.weights is not None
        return {"precision": np.where(self.ok[:, None], self.conditioned.weights[:, 1:], np.nan)}


class SubsetSolution(BasisSolution):
    """The posteriors of some of ``p`` columns, with the other slopes zero."""

    def __init__(self, inner: RelevanceSolution, columns: Indices, p: int) -> None:
        lead = int(inner.conditioned.prior.intercept)
        self.columns, self.p, self._terms = columns, p, np.r_[:lead, lead + columns]
        size = len(self._terms)
        entries = np.ones(size), (self._terms, np.arange(size))
        basis = scipy.sparse.csr_array(entries, shape=(lead + p, size))
        super().__init__(inner, basis, np.zeros(lead + p))

    def tuned(self) -> dict[str, Array]:
        precision = np.full((len(self.coef), self.p), np.inf)
        precision[:, self.columns] = self.inner.tuned()["precision"]
        return {"precision": precision}

    def perturb(self, noise: Array) -> Array:
        draws = np.zeros_like(noise)
        draws[..., self._terms] = self.inner.perturb(np.take(noise, self._terms, axis=-1))
        return draws + 0 * self.coef  # NaN throughout for a model with no posterior

    def _mapped(self, query: Query) -> Query:
        rows = dense(self.basis) if query.arrays is None else take_terms(query, self._terms)
        return Query((rows,), len(self._terms), query.intercept, query.models, index=query.index)


def solve_relevance(
    data: Triangles,
    names: Names | None,
    flat: PriorRows,
    workers: int | None,
    repeats: Repeats | None,
) -> RelevanceSolution:
    """Return the posteriors at the precisions that maximise each model's evidence."""
    triangles = separate(data)
    variances = np.zeros((triangles.count, data.p))
    recounted, shares = _credit_tall(triangles, flat, workers, repeats)
    _warn_of_misses(_ascend(recounted, flat, variances, workers))
    return _at_variances(triangles, names, flat, variances, shares, workers)


def solve_wide_relevance(
    form: WideForm,
    names: Names | None,
    flat: PriorRows,
    workers: int | None,
    repeats: Repeats | None,
) -> SubsetSolution:
    """Do the same for wide rows, with a triangle of just the columns that are kept."""
    shares = np.ones(form.shape[2])
    # With more columns than rows the fit is exact, so the residual is 0 and the rank is known.
    if repeats and (credit := repeats.credit(repeats.distinct - flat.intercept, 0.0, 1.0)):
        shares = credit.share
    columns, variances, left = _tune_wide(form, flat, shares)
    _warn_of_misses(left)
    triangles = separate(form.part(columns, slice(None)).triangles)
    names = tuple(np.take(names, columns).tolist()) if names else None
    inner = _at_variances(triangles, names, flat, variances, shares, workers)
    return SubsetSolution(inner, columns, form.shape[1])


def _at_variances(
    triangles: Triangles,
    names: Names | None,
    flat: PriorRows,
    variances: Array,
    shares: Array,
    workers: int | None,
) -> RelevanceSolution:
    variances *= shares[:, None]  # a smaller count made the columns' variances larger

    weights, shape = np.empty((len(variances), 1 + triangles.p)), np.ones(1 + triangles.p)
    weights[:, 0] = shape[0] = flat.weights[0]
    with np.errstate(divide="ignore"):
        weights[:, 1:] = 1 / variances
    prior = PriorRows(shape, np.zeros(len(shape)), intercept=flat.intercept, standardize=True)
    conditioned = condition(prior, triangles, names, workers, weights).conditioned
    return RelevanceSolution(conditioned, names, workers)


def _credit_tall(
    triangles: Triangles, flat: PriorRows, workers: int | None, repeats: Repeats | None
) -> tuple[Triangles, Array]:
    """Return the triangles with the counts that they are credited with, and those shares."""
    n, shares = triangles.tally[:, 0], np.ones(triangles.count)
    if repeats is None:
        return triangles, shares
    suspects = np.flatnonzero(repeats.distinct < n)
    if np.isnan(repeats.distinct).any():
        # The distinct rows were not counted, so only an exact fit with dependent columns is put
        # down to copies. Noise-free data of full rank needs all its rows to justify its slopes.
        # The pivots that are clearly over zero give a cheap lower bound on the rank.
        squares = triangles.variances(True) * n[:, None]
        clear = np.count_nonzero(triangles.pivots[:, 1:-1] > 1e-12 * squares, axis=1)
        suspects = np.flatnonzero(triangles.exact_fits() & (clear < np.minimum(n - 1, triangles.p)))
    if len(suspects):
        part = TallDirections(triangles.take(suspects), flat, True, workers)
        if credit := part.credit(
            repeats._replace(n=n[suspects], distinct=repeats.distinct[suspects])
        ):
            triangles, shares[suspects] = triangles.take(np.arange(len(n))), credit.share
            triangles.tally[:, 0] *= shares
    return triangles, shares


def _ascend(
    triangles: Triangles,
    flat: PriorRows,
    variances: Array,
    workers: int | None,
    candidates: int = 0,
) -> Array:
    """Improve ``variances``, (count, p), in place, and return each model's miss, or zero."""
    p, left = triangles.p, np.zeros(triangles.count)
    if p:
        check_memory(6 * p * p, f"tuning {p:,} precisions", "use fewer columns")
        flat = PriorRows(flat.weights[: 1 + p], flat.targets[: 1 + p], intercept=flat.intercept)

        def run(first: int, last: int) -> None:
            Ascent(flat, TOLERANCE, MOST_ROUNDS, candidates).run(
                triangles, variances, left, first, last
            )

        run_ranges(run, triangles.count, 20 * p**3 + 10_000 * p, workers)
    return left


def _tune_wide(form: WideForm, flat: PriorRows, shares: Array) -> tuple[Indices, Array, Array]:
    """Return the columns that any response keeps, their variances, and the misses.

    Each response is tuned on a working set: its kept columns, and those that would gain the most.
    """
    X, Y, weights, tally = form.rows
    columns, responses = centre_rows(form.rows, flat.intercept)
    variances, left = np.zeros((Y.shape[1], X.shape[1])), np.zeros(Y.shape[1])
    if tally[0] > flat.intercept:
        scales = column_variances(columns, weights.sum(), tally[0]) ** -0.5
        unit, squares = columns.shifted(scales), columns.squares * scales**2
        candidates, targets = int(np.count_nonzero(columns.squares)), responses.scaled()
        for i, own in enumerate(variances):
            for _ in range(MOST_ROUNDS):
                kept = np.flatnonzero(own)
                merits = _merits(unit, squares, targets[:, i], weights, own * shares[i])
                merits[kept] = np.inf
                working = np.sort(np.argsort(-merits, kind="stable")[: len(kept) + _NEWCOMERS])
                tuned, part = (
                    own[None, working].copy(),
                    form.part(working, slice(i, i + 1)).triangles,
                )
                part.tally[:, 0] *= shares[i]
                left[i] = _ascend(part, flat, tuned, 1, candidates)[0]
                settled = np.array_equal(tuned[0], own[working])
                own[working] = tuned[0]
                if settled or left[i]:
                    break
            else:
                left[i] = np.inf
    used = np.flatnonzero(variances.any(axis=0))
    return used, variances[:, used], left


def _merits(X: ShiftedRows, totals: Array, y: Array, weights: Array, variances: Array) -> Array:
    """Return the squares of ``y`` that each column explains beyond the kept ones, in any unit.

    ``totals`` holds the weighted sum of squares of each column of ``X``.
    """
    kept, root = np.flatnonzero(variances), np.sqrt(weights)
    design = X.columns(kept) * np.sqrt(variances[kept])
    basis, values, _ = call_blas(scipy.linalg.svd, root[:, None] * design, full_matrices=False)
    # With the kept slopes integrated out, y has the precision I - basis @ basis.T in units of σ².
    basis *= values / np.hypot(1, values)
    residual = root * y - dot(basis, dot(basis.T, root * y))
    vectors = root[:, None] * np.c_[residual / (np.abs(residual).max() or 1), basis]
    products = X.combined(vectors)
    squares = totals - vecdot(products[:, 1:], products[:, 1:])
    squares = np.maximum(squares, 1e-12 * totals)
    merits = np.divide(products[:, 0] ** 2, squares, np.zeros_like(squares), where=squares > 0)
    return merits.astype(np.float32).astype(np.float64)  # so that duplicates tie, in their order


def _warn_of_misses(left: Array) -> None:
    if missed := np.count_nonzero(left):
        where = f" in {missed:,} of {len(left):,} models" * (len(left) > 1)
        warn(
            f"ARD did not converge{where}: after {MOST_ROUNDS:,} rounds a variance would still "
            f"change by a share of {left.max():.2g}, over the tolerance of {TOLERANCE:g}. The "
            "posterior is exact for the precisions reached. Nearly collinear columns can cause "
            "this; drop some, or use Ridge()",
            ConvergenceWarning,
        )
