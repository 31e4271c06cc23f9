"""Wide data and the shape of a diagonal prior, decomposed."""

import numpy as np
from numpy.typing import NDArray

from blm._backend.linalg import matmul
from blm._backend.range import MOST_PRECISION, check_underflow, stiff_prior
from blm._common.typing import Array, Indices
from blm._core import PriorRows, Triangles
from blm._data.names import Names
from blm._data.sparse import dense
from blm._solvers.conjugate.solution import TriangularSolution, condition
from blm._solvers.improper import too_few_rows
from blm._solvers.wide.tail import Tail
from blm._stats.centring import centre_rows, column_variances
from blm._stats.forms import WideForm
from blm._stats.row_products import WideMatrix, check_room_for_products
from blm._stats.rows import KeptRows
from blm.errors import ImproperPosteriorError

#: A column is diffuse if its prior lets it explain this many times more than the n-th column.
_DIFFUSE = 1e4
#: Beside a prior's term this large, digits lost to underflow do not count.
_SWAMPING = 1e-260


class Split:
    """The columns as a small head, which goes in a triangle, and a `Tail`.

    The head is the intercept and the columns whose prior is flat or diffuse: they would swamp the
    rest. A tail slope is ``prior.targets + scales * u``, where u has a prior of precision 1.

    Attributes
    ----------
    head : array of indices into the columns of X
    scales : array of shape (p,)
        Zero in the head, and for a fixed slope.
    origin, offset : arrays of shape (p,)
        Their sum was taken from the columns. It is zero unless the intercept is flat.
    design, responses : arrays of shapes (directions, head) and (directions, k)
        The head, and y less the tail's prior mean, in the tail's coordinates. An intercept that
        has a prior of its own is the first column of ``design``.
    whitened : array of shape (directions, head + k)
        Those two side by side, with the tail's correlation of their rows taken out.
    """

    def __init__(self, prior: PriorRows, form: WideForm, names: Names | None) -> None:
        _check_enough_rows(prior, form.rows)
        check_room_for_products(len(form.rows.Y))  # before the head is made dense
        _check_flat_columns(prior, form, names)
        self.prior, self.form, self.names = prior, form, names
        _, _, weights, tally = form.rows
        self.centred = bool(prior.flat[0])
        columns, responses = centre_rows(form.rows, self.centred)
        if prior.noise_var + prior.s < _SWAMPING:
            check_underflow(responses.squares)
        check_underflow(columns.squares[prior.weights[1:] < _SWAMPING])
        self.origin, self.offset, self._level = columns.origin, columns.offset, responses.mean

        precisions = prior.weights[1:]
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            if prior.standardize:
                precisions = precisions * column_variances(columns, weights.sum(), tally[0])
                if (np.isfinite(prior.weights[1:]) & (precisions > MOST_PRECISION)).any():
                    raise stiff_prior()
            in_head = (precisions == 0) | _is_diffuse(columns.squares / precisions, len(weights))
            self.scales = np.where(in_head, 0, 1 / np.sqrt(precisions))
        self.head = np.flatnonzero(in_head)
        self._precisions = precisions[self.head]

        self.tail_mean = np.where(in_head, 0, prior.targets[1:])
        design, targets = dense(columns.take(self.head).scaled()), responses.scaled()
        if prior.intercept and not self.centred:
            design = np.c_[np.ones(len(design)), design]
        if self.tail_mean.any():
            targets -= matmul(columns.scaled(), self.tail_mean[:, None])
        self.tail = Tail(WideMatrix(columns, self.scales, weights, self.centred))
        self.design, self.responses = (self.tail.rows.coordinates(a.T).T for a in (design, targets))
        self.whitened = self.tail.whiten(np.hstack([self.design, self.responses]).T).T

    def solve_head(self) -> TriangularSolution:
        """Return the posterior of the head, with the tail integrated out as more noise.

        A flat intercept becomes the response at the means of the columns.
        """
        prior, rows = self.prior, self.form.rows
        triangles = Triangles(1, self.design.shape[1], rows.Y.shape[1])
        block = np.zeros((1, len(self.design), 1 + triangles.p + triangles.k))
        block[0, :, 1:] = self.whitened
        triangles.absorb(block, np.ones(block.shape[:2]))
        triangles.pivots[0, 0], triangles.tally[0] = rows.weights.sum(), rows.tally
        triangles.origin[0, 1 + triangles.p :] = self._level

        weights = np.r_[prior.weights[0], self._precisions]
        targets = prior.targets[np.r_[0, 1 + self.head]]
        names = _names(self.names, self.head)
        if prior.intercept and not self.centred:  # the ones are then a column like any other
            weights, targets = np.r_[np.inf, weights], np.r_[0, targets]
            names = ("Intercept", *names)
        head_prior = _like(prior, weights, targets, self.centred)
        return condition(head_prior, triangles, names)


def _check_enough_rows(prior: PriorRows, rows: KeptRows) -> None:
    needed, (n, _, dropped) = int(prior.flat.sum()), rows.tally
    if needed > len(rows.Y):
        if not prior.noise_var and n + prior.nu <= prior.flat_count:
            raise too_few_rows(n, dropped, prior.flat_count, prior.nu, False)
        raise ImproperPosteriorError(
            f"no proper posterior: too few rows. The prior leaves {needed:,} coefficient"
            f"{'s' * (needed != 1)} to the data alone; got {len(rows.Y):,} rows. "
            "Add rows, or use a prior that shrinks, such as Ridge()"
        )


def _check_flat_columns(prior: PriorRows, form: WideForm, names: Names | None) -> None:
    """Raise unless the rows determine the coefficients whose prior is flat."""
    flat = np.flatnonzero(prior.flat[1:])
    if len(flat):
        part = form.part(flat, slice(1)).triangles
        weights = np.r_[0 if prior.flat[0] else np.inf, np.zeros(len(flat))]
        flat_prior = _like(prior, weights, np.zeros_like(weights), bool(prior.flat[0]))
        if failure := condition(flat_prior, part, _names(names, flat)).failure():
            raise failure


def _like(prior: PriorRows, weights: Array, targets: Array, intercept: bool) -> PriorRows:
    """Return a prior on other coefficients, with the same prior on the noise."""
    return PriorRows(
        weights, targets, intercept=intercept, nu=prior.nu, s=prior.s, noise_var=prior.noise_var
    )


def _names(names: Names | None, columns: Indices) -> Names:
    return tuple(names[j] if names else f"x{j}" for j in columns)


def _is_diffuse(reach: Array, n: int) -> NDArray[np.bool_]:
    """Return which columns, at most ``n``, have a sum of squares far above the others'."""
    reach = np.fmax(reach, 0)  # which takes the NaN of an empty, flat column to zero
    rank = max(len(reach) - 1 - n, 0)
    return reach > _DIFFUSE * np.partition(reach, rank)[rank]
