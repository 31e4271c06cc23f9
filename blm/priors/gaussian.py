"""Gaussian priors that take their numbers literally, with a known or an unknown noise variance."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blm._backend.blas import dot
from blm._backend.linalg import graded_rows, semidefinite_parts
from blm._backend.range import beyond_range, in_range
from blm._common.arguments import flag, positive_number
from blm._common.lazy import lazy
from blm._common.typing import Array, Indices
from blm._common.versions import since
from blm._core import PriorRows
from blm._data.names import Names, coefficient_names
from blm.noise import GaussianNoise
from blm.priors.base import Prior, Root
from blm.priors.parameters import Parameter, is_named_matrix, multiplied, parameter, per_term

#: A covariance less well conditioned than this is applied through its root, not its inverse.
_MOST_CONDITION = 1e6
_FOR_THE_LIMIT = "rescale X or y, or give a variance of 0 to fix a slope and inf to leave it flat"


class _Correlated(NamedTuple):
    """The part of a matrix that is not diagonal, as `semidefinite_parts` gives it."""

    terms: Indices
    scales: Array
    values: Array
    vectors: Array


class StandardForm(NamedTuple):
    """The coefficients ``mean + basis @ z``, where the zⱼ are independent N(0, 1 / precisionⱼ).

    There are 1 + p of each, the intercept first. A precision of zero is flat, and an infinite one
    fixes its z at zero, as it does the intercept of a model with none. ``basis`` is invertible,
    and None for the identity. It mixes only terms that are correlated.
    """

    mean: Array
    precision: Array
    basis: Array | None

    def flat_and_root(self) -> tuple[Array, Array]:
        """Return as columns the flat directions, and a root of the covariance in the others."""
        basis = np.eye(len(self.mean)) if self.basis is None else self.basis
        proper = (self.precision > 0) & (self.precision < np.inf)
        return basis[:, self.precision == 0], basis[:, proper] / np.sqrt(self.precision[proper])


class _Normal(Prior, saved=False):
    _: KW_ONLY
    mean: Parameter = 0.0
    cov: Parameter | None = None
    precision: Parameter | None = None
    include_intercept: bool = False

    def __post_init__(self) -> None:
        if (self.cov is None) == (self.precision is None):
            given = "neither" if self.cov is None else "both"
            raise ValueError(f"exactly one of cov and precision must be given; got {given}")
        self._set(
            mean=parameter(self.mean, "mean", scale=False),
            include_intercept=flag(self.include_intercept, "include_intercept"),
            **{self._given: parameter(getattr(self, self._given), self._given, scale=True)},
        )
        _ = self._correlated  # refuses a bad matrix now

    @property
    def covers_intercept(self) -> bool:
        return self.include_intercept

    @property
    def _given(self) -> str:
        return "precision" if self.cov is None else "cov"

    def widened(self, factor: float) -> Prior:
        fields, factor = self.arguments(), 1 / factor if self.cov is None else factor
        fields[self._given] = multiplied(fields[self._given], factor)
        return type(self)(**fields)

    @lazy
    def _correlated(self) -> _Correlated | None:
        matrix = getattr(self, self._given)
        if is_named_matrix(matrix):
            matrix = per_term(matrix, self._given, len(matrix), tuple(matrix))
        if np.ndim(matrix) < 2:
            return None
        linked = (matrix != 0) & ~np.eye(len(matrix), dtype=bool)
        terms = np.flatnonzero(linked.any(axis=0) | linked.any(axis=1) | (np.diag(matrix) < 0))
        if not len(terms):
            return None
        block = matrix[np.ix_(terms, terms)]
        if np.isinf(block).any():
            raise ValueError(f"an infinite entry of {self._given} must be alone in its row")
        return _Correlated(terms, *semidefinite_parts(block, self._given))

    def _correlated_among(self, p: int, names: Names | None, first: int) -> _Correlated:
        """Return `_correlated`, with its terms as positions among those that the prior covers."""
        assert self._correlated is not None
        if not is_named_matrix(matrix := getattr(self, self._given)):
            return self._correlated
        place = {term: j for j, term in enumerate(coefficient_names(p, names)[first:])}
        positions = np.array([place[term] for term in matrix])
        return self._correlated._replace(terms=positions[self._correlated.terms])

    def _diagonal(self, p: int, names: Names | None, intercept: bool) -> tuple[Array, Array, int]:
        """Return the precisions and means of [intercept, slopes], and the first that is covered."""
        first = 0 if intercept and self.include_intercept else 1
        given, flat = getattr(self, self._given), 0 if self.cov is None else np.inf
        scale = per_term(given, self._given, p, names, intercept=not first, default=flat)
        diagonal = np.diag(scale) if scale.ndim == 2 else scale
        precision, mean = np.full(1 + p, 0.0 if intercept else np.inf), np.zeros(1 + p)
        with np.errstate(divide="ignore"), in_range("1 / cov", _FOR_THE_LIMIT):
            precision[first:] = diagonal if self.cov is None else 1 / np.abs(diagonal)
        mean[first:] = per_term(self.mean, "mean", p, names, intercept=not first, default=0)
        return precision, mean, first

    def standard_form(self, p: int, names: Names | None, intercept: bool) -> StandardForm:
        """Return the prior of a model with ``p`` columns, in the units that it was given in."""
        precision, mean, first = self._diagonal(p, names, intercept)
        if self._correlated is None:
            return StandardForm(mean, precision, None)
        terms, scales, values, vectors = self._correlated_among(p, names, first)
        terms, basis = first + terms, np.eye(1 + p)
        with np.errstate(divide="ignore"):
            if self.cov is not None:
                scales, values = 1 / scales, 1 / np.abs(values)
        basis[np.ix_(terms, terms)], precision[terms] = vectors / scales[:, None], values
        return StandardForm(mean, precision, basis)

    def _weighted_rows(self, precision: Array, targets: Array, **options: Any) -> PriorRows:
        noise = self.noise
        with np.errstate(over="ignore"):
            weights = precision * (noise.noise_var or 1)
        proper = weights[(precision > 0) & (precision < np.inf)]
        if len(outside := proper[~((proper >= 1e-305) & (proper <= 1e305))]):
            direction = "overflow" if outside[0] > 1 else "underflow"
            raise beyond_range("the prior's precision, in units of σ²,", direction, _FOR_THE_LIMIT)
        return PriorRows(weights, targets, **options, **vars(noise))

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        precision, mean, first = self._diagonal(p, names, intercept)
        if self._correlated is None:
            return self._weighted_rows(precision, mean, intercept=intercept)
        self._weighted_rows(precision, mean, intercept=intercept)  # refuses a scale out of range
        terms, scales, values, vectors = self._correlated_among(p, names, first)
        if self.cov is not None:
            if values[0] * _MOST_CONDITION < values[-1]:
                return None
            scales, values = 1 / scales, 1 / values
        block, kept = vectors.T * scales, values > 0
        block[kept] = graded_rows(np.sqrt(values[kept, None]) * block[kept])
        directions = np.eye(1 + p)
        directions[np.ix_(first + terms, first + terms)] = block
        precision[first + terms] = kept
        return self._weighted_rows(
            precision, dot(directions, mean), intercept=intercept, directions=directions
        )

    def flat_terms(self, p: int, names: Names | None, intercept: bool) -> NDArray[np.bool_]:
        rows = self.rows_for(p, names, intercept)
        if rows is not None:
            return rows.flat
        _, precision, basis = self.standard_form(p, names, intercept)
        return precision == 0 if basis is None else np.abs(basis[:, precision == 0]).sum(axis=1) > 0

    def as_root(self, p: int, names: Names | None, intercept: bool) -> Root:
        precision, mean, first = self._diagonal(p, names, intercept)
        diagonal = self._weighted_rows(precision, mean, intercept=intercept)
        terms, scales, values, vectors = self._correlated_among(p, names, first)
        terms, kept = first + terms, values > 0
        root = np.zeros((len(mean), np.count_nonzero(kept)))
        root[terms] = graded_rows(np.sqrt(values[kept, None]) * vectors.T[kept] * scales).T

        # The new columns are the ones, the slopes that stand alone, and the root's directions.
        alone = np.union1d([0], np.setdiff1d(np.arange(len(mean)), terms))
        basis = np.hstack([np.eye(len(mean))[:, alone], root])
        precision[terms] = np.inf
        rows = self._weighted_rows(
            np.r_[precision[alone], np.ones(root.shape[1])],
            np.zeros(basis.shape[1]),
            intercept=bool(precision[0] < np.inf),
        )
        columns = coefficient_names(p, names)
        parts = (*(columns[j] for j in alone[1:]), *("the prior",) * root.shape[1])
        return Root(mean, basis, rows, parts, diagonal)


class Gaussian(_Normal):
    """β ~ N(mean, cov), in the coefficients' own units, whatever the noise is.

    Parameters
    ----------
    mean : float, array-like, or mapping from column name to float
        Columns that a mapping leaves out have mean zero. For k responses it may be (p, k).
    cov, precision : float, vector, matrix, or mapping from column name to float
        Exactly one of the two. A frame, or a mapping of mappings, is a matrix matched by name.
        A slope is flat if a mapping leaves it out or its variance is infinite, and a singular
        ``cov`` fixes those directions at ``mean``.
    noise_var : float, optional
        σ², if it is known. Otherwise p(σ²) ∝ 1/σ², and the results are averaged over σ².
    include_intercept : bool
        Whether the prior covers the intercept, which then comes first. Otherwise that is flat.
    """

    _: KW_ONLY
    noise_var: float | None = None

    def __post_init__(self) -> None:
        if self.noise_var is not None:
            self._set(noise_var=positive_number(self.noise_var, "noise_var"))
        super().__post_init__()

    @property
    def noise(self) -> GaussianNoise:
        return GaussianNoise() if self.noise_var is None else GaussianNoise(self.noise_var)

    @property
    def awaits_noise(self) -> bool:
        return self.noise_var is None

    def as_rows(self, p: int, names: Names | None, intercept: bool) -> PriorRows | None:
        # The rows' weights are in units of σ², so they need its value.
        return None if self.noise_var is None else super().as_rows(p, names, intercept)

    def state(self) -> dict[str, Any]:
        return since(5, super().state()) if self.noise_var is None else super().state()


class NormalInverseGamma(_Normal):
    """β | σ² ~ N(mean, σ² cov) and σ² ~ InvGamma(nu/2, s/2).

    Parameters
    ----------
    mean, cov, precision, include_intercept
        As for `Gaussian`.
    nu, s : float
        The worth of ``nu`` rows whose squared residuals sum to ``s``. The default is p(σ²) ∝ 1/σ².
    """

    _: KW_ONLY
    nu: float = 0.0
    s: float = 0.0

    def __post_init__(self) -> None:
        self._set(
            nu=positive_number(self.nu, "nu", zero=True), s=positive_number(self.s, "s", zero=True)
        )
        super().__post_init__()

    @property
    def noise(self) -> GaussianNoise:
        return GaussianNoise(nu=self.nu, s=self.s)
