"""Coefficients that follow a random walk, as the core's streams need them described.

A step of the walk loosens what the prior said as much as what the rows did. So the prior cannot be
added on each read, as it is without drift: it goes into the stream's triangle before the first row.
"""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from blm._common.typing import Array
from blm._core import PriorRows, Triangles
from blm._data.names import coefficient_names
from blm._data.schema import Schema
from blm.priors import Flat, Gaussian, NormalInverseGamma, Prior
from blm.priors.parameters import is_named_matrix, parameter, per_term

#: A coefficient that starts at a known value has this share of one step's variance.
_NEGLIGIBLE = 1e-30


@dataclasses.dataclass(frozen=True, eq=False)
class Drift:
    """A random walk from a prior.

    Attributes
    ----------
    values : ndarray of shape (q,)
        The variance that each coefficient gains in a unit of time, in the units of the prior.
    prior : Prior
        As it was given.
    variances : ndarray of shape (1 + p,)
        The same as ``values``, over σ², and with a zero for an intercept that the model lacks.
    start : Triangles
        What a stream holds before its first row.
    rest : Prior
        What ``start`` leaves to be added on each read: the belief about the noise, and the
        coefficients that are fixed for good.
    """

    values: Array
    prior: Prior
    variances: Array
    start: Triangles
    rest: Prior

    @classmethod
    def checked(
        cls, drift: Any, prior: Prior, schema: Schema, intercept: bool, own_noise: bool
    ) -> Self:
        """Return the walk that a user's ``drift`` stands for.

        With ``own_noise``, a stream counts the degrees of freedom of σ² for itself.
        """
        values, rows = _per_coefficient(drift, schema, intercept), _rows(prior, schema, intercept)
        variances = np.pad(values, (int(not intercept), 0)) / (rows.noise_var or 1)
        fixed = np.isinf(rows.weights) & (variances == 0)
        with np.errstate(divide="ignore", over="ignore"):
            stiff = np.minimum(1 / (_NEGLIGIBLE * variances), 1e250)
        # A fixed coefficient's row agrees with its constraint, so any weight will do.
        weights = np.where(np.isinf(rows.weights), np.where(fixed, 1, stiff), rows.weights)
        directions = np.eye(rows.size) if rows.directions is None else rows.directions
        start = Triangles(1, schema.p, 1)
        start.absorb(np.column_stack([directions, rows.targets])[None], weights[None])
        rest = prior if isinstance(prior, Flat) else _rest(rows, fixed, own_noise)
        return cls(values, prior, variances, start, rest)

    @cached_property
    def prior_state(self) -> dict[str, Any]:
        """The state of ``prior``, which every snapshot keeps."""
        return self.prior.state()

    def starts(self, count: int) -> Triangles:
        """Return the triangles of ``count`` new streams."""
        return self.start.take(np.zeros(count, np.intp))


def _per_coefficient(drift: Any, schema: Schema, intercept: bool) -> Array:
    if isinstance(drift, str):
        raise ValueError(
            f"drift must be a number, a vector or a mapping; got {drift!r}. Only rolling takes "
            '"auto", since that needs all the rows; a stream can then take fits.drift'
        )
    drift = parameter(drift, "drift", scale=True)
    if is_named_matrix(drift) or np.ndim(drift) > 1:
        raise ValueError("drift must be a number, a vector or a mapping; got a matrix")
    terms = list(coefficient_names(schema.p, schema.names, intercept))
    if isinstance(drift, Mapping) and (unknown := sorted(drift.keys() - set(terms))):
        raise ValueError(f"drift names {unknown}, but the coefficients are {terms}")
    values = per_term(drift, "drift", schema.p, schema.names, intercept=intercept, default=0)
    if np.isinf(values).any():
        raise ValueError("drift must be finite; got inf")
    values.flags.writeable = False
    return values


def _rows(prior: Prior, schema: Schema, intercept: bool) -> PriorRows:
    if not isinstance(prior, (Flat, Gaussian, NormalInverseGamma)) or prior.awaits_noise:
        raise ValueError(
            "drift takes the prior Flat, Gaussian with noise_var, or NormalInverseGamma; "
            f"got {prior!r}"
        )
    if (rows := prior.rows_for(schema.p, schema.names, intercept)) is None:
        raise ValueError(
            "drift needs a prior whose cov can be inverted, and this one is singular or nearly "
            "so; add to its diagonal, or give its precision"
        )
    return rows


def _rest(rows: PriorRows, fixed: Any, own_noise: bool) -> Prior:
    first = int(not rows.intercept)
    fields: dict[str, Any] = {
        "mean": np.where(fixed, rows.targets, 0)[first:],
        "precision": np.where(fixed, np.inf, 0)[first:],
        "include_intercept": rows.intercept,
    }
    if rows.noise_var:
        return Gaussian(noise_var=rows.noise_var, **fields)
    # A flat coefficient costs a degree of freedom, which those that had a prior must get back.
    absorbed = 0 if own_noise else np.count_nonzero(~fixed) - rows.flat_count
    return NormalInverseGamma(nu=rows.nu + absorbed, s=rows.s, **fields)
