"""The standardised columns in orthogonal directions, which every ridge penalty shares."""

import math
from abc import ABC, abstractmethod

import numpy as np

from blm._backend.blas import THIN, dot, thin_dot, vecdot
from blm._backend.linalg import blas_for, matmul, rounding_floor
from blm._backend.range import check_underflow
from blm._backend.threads import default_workers, run_ranges
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices, Matrix
from blm._core import PriorRows, Spectra, Triangles, each_times, instruction_set
from blm._solvers.repeats import Credit, Repeats
from blm._solvers.tuned.eigenvectors import Eigenvectors
from blm._solvers.wide.spectrum import Spectrum
from blm._stats.centring import centre_rows, column_variances
from blm._stats.forms import WideForm
from blm._stats.row_products import WideMatrix
from blm._stats.triangles import check_room

#: From this many rows of a triangle, LAPACK finds the directions faster than the core does.
_LAPACK_ROWS = 128 if instruction_set() == "baseline" else 200
#: LAPACK takes a stack's triangles in turn where the core's threads share them, so it gains later.
_LAPACK_STACK_ROWS = 256
#: Products with wide rows keep about ten digits while their values span no more than this.
_WIDE_CONDITION = 1e12
#: Up to this many columns, the triangle takes seconds at most.
_AFFORDABLE_COLUMNS = 4000
#: The multiply-adds that repay a call of BLAS for the vectors in a row that share a matrix.
_WORTH_BLAS = 1_000_000


class Directions(ABC):
    """For each of T designs, a matrix B of r orthogonal rows with the scaled X's cross products.

    There are M models, which share the designs evenly.

    Attributes
    ----------
    values : array of shape (T, r)
        The rows' squared norms.
    scales, origin, offset : arrays of shape (T, p)
        The scaled X is ``(X - origin - offset) * scales``.
    responses : array of shape (M, r)
        The responses' coordinates along the left singular vectors.
    residual, level : arrays of shape (M,)
        The squares that those leave over, and the responses' means.
    weight, df : arrays of shape (T,)
        The rows' total weight, and their count less one for an intercept.
    """

    values: Array
    scales: Array
    origin: Array
    offset: Array
    responses: Array
    residual: Array
    level: Array
    weight: Array
    df: Array
    #: Whether the squares of some model underflow, and whether the fitted rows are kept.
    underflows = holds_rows = False

    def credit(self, repeats: Repeats) -> Credit | None:
        """Return the rows that each model is credited with, or None if all count in full."""
        rank = (self.values > 0).sum(axis=1)  # one for all the responses of a design
        return repeats.credit(rank, self.residual, vecdot(self.responses, self.responses))

    @abstractmethod
    def log_weights(self) -> Array:
        """Return the sum of count * log(weight) over each design's rows."""

    @abstractmethod
    def project(self, vectors: Matrix, designs: Indices) -> Array:
        """Return ``B @ vector`` for each vector, (n, p), and the B of its design."""

    @abstractmethod
    def combine(self, amounts: Array, designs: Indices) -> Array:
        """Return ``amount @ B`` for each row of amounts, (n, r), and the B of its design."""


def times(vectors: Matrix, matrices: Array, which: Indices) -> Array:
    """Return ``vectors[i] @ matrices[which[i]]`` for each i."""
    if len(matrices) == 1:
        is_thin = matrices.shape[1] <= THIN and isinstance(vectors, np.ndarray)
        return (thin_dot if is_thin else matmul)(vectors, matrices[0])
    starts = np.flatnonzero(np.diff(which, prepend=-1))
    if len(which) * math.prod(matrices.shape[1:]) > _WORTH_BLAS * len(starts):
        runs = zip(np.split(vectors, starts[1:]), which[starts], strict=True)
        return np.concatenate([dot(run, matrices[i]) for run, i in runs])
    return each_times(vectors, matrices, which)


class TallDirections(Directions):
    """The directions of triangles."""

    def __init__(
        self, data: Triangles, flat: PriorRows, standardize: bool, workers: int | None
    ) -> None:
        p = data.p
        check_room(2 * data.count, p, data.k)
        spectra = Spectra(data, flat, standardize)
        run_ranges(spectra.prepare, data.count, 20 * (p + 10) * (p + data.k), workers)
        self.underflows = spectra.underflows
        self._pending: Eigenvectors | None = None
        least = _LAPACK_ROWS if data.count == 1 else _LAPACK_STACK_ROWS
        if p < least or spectra.filled.min(initial=p) < least:
            run_ranges(spectra.finish, data.count, (1000 + 10 * p) * p * p, workers)
        else:
            for i in range(data.count):
                self._finish_by_lapack(spectra, i, p)
        self._unturned = spectra.rows[..., :p]  # B, once `_pending` has rotated it
        self.values, self.scales = spectra.values, spectra.scales
        self.responses, self.residual = spectra.responses, spectra.residual
        self.origin, self.offset, self.level = spectra.origin, spectra.offset, spectra.level
        self.weight, self.df, self._data = spectra.weight, spectra.df, data

    def _finish_by_lapack(self, spectra: Spectra, i: int, p: int) -> None:
        rows = spectra.rows[i, : spectra.filled[i]]
        vectors = Eigenvectors(rows[:, :p])
        if len(spectra.rows) > 1 or len(rows) < p or vectors.condition > spectra.gram_condition:
            rows[...] = vectors.turn(rows)
            spectra.finish(i, i + 1, vectors.condition)
        else:  # the means need only y rotated, so rotating X waits until a variance is read
            spectra.finish(i, i + 1, vectors.condition)
            spectra.values[0] = vectors.values
            spectra.responses[...] = vectors.turn(spectra.responses.T).T
            self._pending = vectors

    @lazy
    def rows(self) -> Array:
        """B, (T, p, p)."""
        return self._pending.turn(self._unturned[0])[None] if self._pending else self._unturned

    def log_weights(self) -> Array:
        return self._data.tally[:, 1]

    def project(self, vectors: Matrix, designs: Indices) -> Array:
        return times(vectors, self.rows.mT, designs)

    def combine(self, amounts: Array, designs: Indices) -> Array:
        if self._pending and len(amounts) == 1:
            return matmul(self._pending.turn_back(amounts.T).T, self._unturned[0])
        return times(amounts, self.rows, designs)


class WideDirections(Directions):
    """The directions of rows that are fewer than their columns."""

    holds_rows = True

    def __init__(
        self, form: WideForm, intercept: bool, standardize: bool, workers: int | None
    ) -> None:
        _, _, weights, tally = form.rows
        with default_workers(workers), blas_for(len(weights) ** 2):
            columns, responses = centre_rows(form.rows, intercept)
            check_underflow(responses.squares)
            variances = column_variances(columns, weights.sum(), tally[0])
            scales = 1 / np.sqrt(variances) if standardize else np.ones(len(variances))
            self.spectrum = Spectrum(WideMatrix(columns, scales, weights, intercept), 0.0)

        seen = self.spectrum.values > 0
        along = self.spectrum.coordinates(responses.scaled().T)
        residual = vecdot(along, along * ~seen)
        rounding = rounding_floor(responses.squares, weights.sum(), responses.mean)
        self.values, self.scales = self.spectrum.values[None], scales[None]
        self.responses, self.residual = along * seen, np.where(residual > rounding, residual, 0)
        self.origin, self.offset = columns.origin[None], columns.offset[None]
        self.level, self.weight = responses.mean, weights.sum()[None]
        self.df, self._tally = tally[:1] - intercept, tally

    def log_weights(self) -> Array:
        return self._tally[1:2]

    def project(self, vectors: Matrix, designs: Indices) -> Array:
        return self.spectrum.project(vectors)

    def combine(self, amounts: Array, designs: Indices) -> Array:
        return self.spectrum.combine(amounts)


def wide_directions(
    form: WideForm, intercept: bool, standardize: bool, workers: int | None
) -> WideDirections | None:
    """Return the directions of wide rows, or None if they lose digits that a triangle keeps."""
    if not form.tally[0, 0] > 0:
        return None
    wide, p = WideDirections(form, intercept, standardize, workers), form.shape[1]
    least = wide.values.min(initial=np.inf, where=wide.values > 0)
    condition, weights = wide.spectrum.largest / least, form.rows.weights
    if condition <= _WIDE_CONDITION:
        return wide
    if p > 2 * len(weights):
        # This route loses digits only if the weights differ widely and rows are nearly dependent.
        if not 1e3 * weights.min() < weights.max() < 1e-4 * condition * weights.min():
            return wide
        if p > _AFFORDABLE_COLUMNS:
            raise ValueError(
                "the rows nearly depend on each other and their weights differ widely, so "
                f"with {p:,} columns a tuned fit would lose its digits; fix the "
                "penalty, as in Ridge(1.0), or narrow the weights"
            )
    return None
