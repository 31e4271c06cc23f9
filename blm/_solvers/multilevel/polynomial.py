"""Polynomials through the values of a smooth function, near the middle of a Normal density."""

from itertools import combinations_with_replacement

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array, Indices

#: Each degree adds the next of these coordinates, in standard deviations, and keeps all points.
_ABSCISSAS = np.array([0, 2, -2, 3.5, -3.5, 1, -1, 5, -5])
MOST_DEGREE = len(_ABSCISSAS) - 1


def interpolation_points(d: int, degree: int) -> Array:
    """Return as many points (n, d) as fix a polynomial. Those of lower degrees come first."""
    return _ABSCISSAS[_exponents(d, degree)]


class Polynomial:
    """The one of some degree that has ``values`` (n, k) at the `interpolation_points`."""

    def __init__(self, d: int, degree: int, values: Array) -> None:
        self._exponents = _exponents(d, degree)
        self._is_highest = self._exponents.sum(axis=1) == degree
        basis = self._basis(interpolation_points(d, degree))
        self._level = values[0]
        self._coef = call_blas(np.linalg.solve, basis, values - self._level)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Return its values, and those of the polynomial of one degree less."""
        basis = self._basis(points)
        lower = self._level + dot(basis * ~self._is_highest, self._coef)
        return lower + dot(basis * self._is_highest, self._coef), lower

    def _basis(self, points: Array) -> Array:
        """Return Newton's, whose terms are zero at the points of lower degrees."""
        factors = np.ones((*points.shape, len(_ABSCISSAS)))
        factors[..., 1:] = points[..., None] - _ABSCISSAS[:-1]
        return factors.cumprod(axis=-1)[:, np.arange(points.shape[1]), self._exponents].prod(axis=2)


def _exponents(d: int, degree: int) -> Indices:
    return np.array(
        [
            np.bincount(np.array(variables, np.intp), minlength=d)
            for total in range(degree + 1)
            for variables in combinations_with_replacement(range(d), total)
        ]
    )
