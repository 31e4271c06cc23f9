"""The cross products of the residuals of responses that share their rows.

They are kept as a root, which never squares a small residual beside a large fit. It is the corner
of the *whole* triangle: that of ``[1 X Y]``, in which earlier responses are regressors too.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._backend.range import LEAST_SQUARES, out_of_range
from blm._common.typing import Array, Indices
from blm._core import Triangles, substitute
from blm._data.data import Data
from blm._data.sparse import to_scipy
from blm._stats.forms import Form, TriangleForm, WideForm
from blm._stats.merging import merge_rows, merge_triangles
from blm._stats.reduce import reduce, reduce_columns
from blm._stats.rows import rows_are_cheaper
from blm._stats.sparse import is_sparse_enough
from blm._stats.triangles import new_triangles, transform, unit_rows

#: By default, up to this many responses keep their cross products.
MOST_TOGETHER = 128
#: A fit that leaves under this share of a response's squares is made apart from the others too,
#: since whether it counts as exact must not depend on them.
_NEARLY_EXACT = 1e-20
#: Cross products are subtracted only if that leaves this share of each response's squares.
_LEAST_SHARE = 1e-3
#: Up to this many values, a copy of the rows costs less than the root, which is seldom read.
_MOST_DEFERRED = 2**13


class JointForm(TriangleForm):
    """One triangle for k responses, and a ``root``, (rows, k), of their residual cross products."""

    __slots__ = ("_root",)

    def __init__(self, triangles: Triangles, root: Array | Callable[[], Array]) -> None:
        self.triangles, self._root = triangles, root

    @property
    def root(self) -> Array:
        """The root, which may have come as a function to call when it is first read."""
        if callable(root := self._root):
            root = self._root = root()
        return root

    def __reduce__(self) -> tuple[Any, ...]:
        return JointForm, (self.triangles, self.root)  # since that function holds rows

    @classmethod
    def from_saved(cls, form: Form, root: Any) -> "JointForm":
        """Return a form with the root that a file holds, or raise if that is damaged."""
        root, (designs, _, k) = np.array(root, np.float64), form.shape
        if type(form) is not TriangleForm or designs != 1 or root.shape[1:] != (k,):
            raise ValueError("expected residuals for each response of one triangle")
        if not np.isfinite(root).all():
            raise ValueError("expected finite residuals")
        return cls(form.triangles, root)

    def select(self, models: Indices) -> Form:
        if len(models) < 2:
            return super().select(models)
        p = self.triangles.p
        part = new_triangles(1, p, len(models))
        _copy_columns(self.triangles, part, np.r_[: 1 + p, 1 + p + models])
        return JointForm(part, self.root[:, models])

    def state(self, responses: bool) -> dict[str, Any]:
        return super().state(responses) | {"residuals": self.root}

    def whole(self) -> Triangles:
        """Return the triangle of ``[1 X Y]``."""
        p, k = self.triangles.p, self.triangles.k
        whole = new_triangles(1, p + k - 1, 1)
        _copy_columns(self.triangles, whole, slice(None))
        whole.pivots[:, 1 + p :] = 0
        rows = np.zeros((1, len(self.root), 1 + p + k))
        rows[0, :, 1 + p :] = self.root
        whole.absorb(rows, np.ones(rows.shape[:2]))
        return whole


def is_wanted(correlated: bool | None, k: int) -> bool:
    """Return whether the argument ``correlated`` asks for the cross products of k responses."""
    return k > 1 and (k <= MOST_TOGETHER if correlated is None else correlated)


def with_shared_rows(data: Data) -> Data | None:
    """Return the rows with one weight and count each, or None if the responses differ in them."""
    if not data.responses_differ_in_rows():
        return data
    gaps = np.isnan(data.y) if data.drop_missing else None
    for each in data.weights, data.counts, gaps:
        if each is not None and each.ndim == 2 and (each != each[:, :1]).any():
            return None
    shared = copy.copy(data)
    shared.weights, shared.counts = (
        a if a is None or a.ndim == 1 else a[:, 0] for a in (data.weights, data.counts)
    )
    return shared


def reduce_to_form(data: Data, workers: int | None, correlated: bool | None) -> Form:
    """Return the triangles of some rows, with the cross products if those are wanted and exist."""
    if correlated is not False and is_wanted(correlated, data.k):
        if shared := with_shared_rows(data):
            return reduce_together(shared, workers)
        if correlated:
            raise ValueError(
                "correlated=True needs responses that share their rows, but their gaps, weights or "
                "counts differ; keep the complete rows, or pass correlated=False"
            )
    return TriangleForm(reduce(data, workers))


def reduce_together(data: Data, workers: int | None) -> JointForm:
    """Return the statistics of responses that share their rows."""
    p, k, apart = data.p, data.k, None
    if data.sparse is None and data.n * (p + k) <= _MOST_DEFERRED:
        return JointForm(reduce(data, workers, shared=True), partial(_root_of, data.copy()))
    if data.sparse is not None and is_sparse_enough(data.sparse):
        apart = reduce(data, workers, shared=True)
        if (root := _sparse_root(data, apart, workers)) is not None:
            return JointForm(apart, root)
    form = _split(reduce_columns(data, p + k - 1, workers), p)
    if apart is None and _needs_own_fits(form.triangles):
        apart = reduce(data, workers, shared=True)
    return JointForm(apart or form.triangles, form.root)


def _root_of(data: Data) -> Array:
    return _split(reduce_columns(data, data.p + data.k - 1, 1), data.p).root


def merge_together(first: Form, second: Form, order: list[int] | None, targets: Indices) -> Form:
    """Return the sum of two joint or wide forms. The last arguments are those of `merge_rows`."""
    if isinstance(first, WideForm) and isinstance(second, WideForm):
        wide = WideForm(merge_rows(first.rows, second.rows, order, targets))
        return wide if rows_are_cheaper(*wide.rows.X.shape) else _joint(wide)
    ours, theirs, p = _joint(first), _joint(second), first.shape[1]
    if (np.diff(targets) != 1).any():
        theirs = _joint(theirs.select(np.argsort(targets)))
    if order is not None:
        moved = transform(theirs.triangles, np.eye(1 + p)[:, np.r_[-1, order] + 1])
        theirs = JointForm(moved, _reordered_root(theirs, order))
    alone = [np.zeros(1, np.intp)] * 2
    form = _split(merge_triangles(ours.whole(), theirs.whole(), None, 1, alone), p)
    if _needs_own_fits(form.triangles):
        form.triangles = merge_triangles(
            ours.triangles, theirs.triangles, None, len(targets), alone
        )
    return form


def residual_rows(form: Form, coef: Array, intercept: bool) -> Array | Callable[[], Array]:
    """Return rows, (rows, k), with the cross products of the weighted residuals of ``coef``.

    They come as a function to call, unless that would hold the rows of X.
    """
    find = partial(_residual_rows, form, coef, intercept)
    return find() if isinstance(form, WideForm) else find


def _residual_rows(form: Form, coef: Array, intercept: bool) -> Array:
    slopes, level = coef[:, int(intercept) :].T, coef[:, 0] if intercept else 0
    if isinstance(form, WideForm):
        X, Y, weights, _ = form.rows
        return np.sqrt(weights)[:, None] * (Y - level - dot(X, slopes))
    assert isinstance(form, JointForm)
    triangles, size = form.triangles, 1 + len(slopes)
    rows = unit_rows(triangles)[0]
    rows[0] += triangles.origin[0]
    misfit = rows[:, size:] - dot(rows[:, 1:size], slopes)
    misfit[0] -= level
    # What is only the rounding of large terms would swamp the residuals of a close fit.
    terms = np.abs(rows[:, size:]) + dot(np.abs(rows[:, 1:size]), np.abs(slopes))
    misfit[np.abs(misfit) <= 1e-15 * terms] = 0
    return np.vstack([np.sqrt(triangles.pivots[0, :size, None]) * misfit, form.root])


def _joint(form: Form) -> JointForm:
    if isinstance(form, JointForm):
        return form
    assert isinstance(form, WideForm)
    X, Y, weights, tally = form.rows
    joint = reduce_together(Data(X, Y, weights), None)
    joint.triangles.tally[0] = tally
    return joint


def _reordered_root(form: JointForm, order: list[int]) -> Array:
    """Where columns are collinear, their order decides how much of Y counts as residual."""
    p, k = form.triangles.p, form.triangles.k
    basis = np.eye(p + k)[:, np.r_[0, np.add(order, 1), 1 + p : p + k]]
    return _split(transform(form.whole(), basis), p).root


def _copy_columns(source: Triangles, target: Triangles, columns: Indices | slice) -> None:
    size = 1 + min(source.p, target.p)
    target.upper[:, :size] = source.upper[:, :size, columns]
    target.pivots[...], target.origin[...] = source.pivots[:, columns], source.origin[:, columns]
    target.tally[...] = source.tally


def _split(whole: Triangles, p: int) -> JointForm:
    """Undo `JointForm.whole`."""
    size, k = 1 + p, whole.p + 1 - p
    root = np.eye(k)
    root[:-1] += whole.upper[0, size:, size:]
    root *= np.sqrt(whole.pivots[0, size:, None])
    triangles = new_triangles(1, p, k)
    _copy_columns(whole, triangles, slice(None))
    triangles.pivots[0, size:] = np.einsum("ij,ij->j", root, root)
    if not np.isfinite(triangles.pivots).all():
        raise out_of_range("overflow")
    return JointForm(triangles, root)


def _squares(triangles: Triangles) -> tuple[Array, Array]:
    """Return each response's residual squares, and the centred squares that X explains."""
    size, pivots = 1 + triangles.p, triangles.pivots[0]
    fitted = triangles.upper[0, 1:, size:]
    return pivots[size:], np.einsum("i,ij,ij->j", pivots[1:size], fitted, fitted)


def _needs_own_fits(triangles: Triangles) -> bool:
    left, explained = _squares(triangles)
    return bool((left <= _NEARLY_EXACT * explained + 1e20 * LEAST_SQUARES).any())


def _sparse_root(data: Data, triangles: Triangles, workers: int | None) -> Array | None:
    """Return the root at a cost that follows the stored entries, or None if that loses digits."""
    assert data.sparse is not None
    size, origin = 1 + data.p, triangles.origin[0]
    left, explained = _squares(triangles)
    if not triangles.tally[0, 2]:  # with no rows dropped, Y alone gives its own cross products
        total = _centred_root(data, data.y, workers)
        fitted = np.sqrt(triangles.pivots[0, 1:size, None]) * triangles.upper[0, 1:, size:]
        with suppress(np.linalg.LinAlgError):
            root = call_blas(np.linalg.cholesky, dot(total.T, total) - dot(fitted.T, fitted)).T
            if (root.diagonal() ** 2 > _LEAST_SHARE * (left + explained)).all():
                return root
    with np.errstate(all="ignore"):
        slopes = substitute(triangles, triangles.upper[0, :, size:], forward=False)[1:]
        residuals = data.y - origin[size:]
        residuals -= dot(to_scipy(data.sparse), slopes)
    if np.isinf(residuals).any() or not np.isfinite(slopes).all():
        return None
    root = _centred_root(data, residuals, workers)
    error = np.abs(np.square(root).sum(axis=0) - left)
    return root if (error <= 1e-9 * left + 1e-26 * explained).all() else None


def _centred_root(data: Data, columns: Array, workers: int | None) -> Array:
    """Return a root of the centred cross products of k columns, weighted as the data are."""
    rows = Data(np.empty((data.n, 0)), columns, data.weights, data.counts)
    rows.drop_missing = data.drop_missing
    return _split(reduce_columns(rows, data.k - 1, workers), 0).root
