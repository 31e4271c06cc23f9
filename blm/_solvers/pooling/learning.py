"""From the groups' statistics to the Gaussian that maximises their summed evidence."""

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array
from blm._common.warn import warn
from blm._core import PriorRows, Triangles
from blm._data.names import Names
from blm._solvers.conjugate.solution import condition
from blm._solvers.pooling.deviance import Deviance
from blm._solvers.pooling.newton import TOLERANCE, minimize
from blm._stats.triangles import separate, unit_rows
from blm.errors import ConvergenceWarning, ImproperPosteriorError

#: A step of the search costs the sixth power of the number of coefficients.
MOST_COEFFICIENTS = 64


def learn(
    data: Triangles, names: Names | None, flat: PriorRows, workers: int | None
) -> tuple[Array, Array, float]:
    """Return μ, a root of Σ / σ², and σ². ``flat`` is the flat prior, with or without intercept."""
    q = data.p + flat.intercept
    if not 0 < q <= MOST_COEFFICIENTS:
        raise ValueError(f"Pooled() takes 1 to {MOST_COEFFICIENTS} coefficients; got {q:,}")
    groups = separate(data)
    groups = groups.take(np.flatnonzero(groups.pivots[:, 0] > 0))
    if groups.count < 2:
        raise ImproperPosteriorError(
            "Pooled() learns how groups differ, so it needs at least two that have rows; "
            f"got {groups.count}"
        )
    total = _merged(names, groups, flat)
    origin = total.origin[0] * flat.intercept
    rows = unit_rows(groups)
    rows[:, 0] += groups.origin - origin
    rows = (rows * np.sqrt(groups.pivots[:, :-1, None]))[..., -q - 1 :]
    n, residual = total.tally[0, 0], groups.pivots[:, -1].sum()
    uncentred = total.pivots[0, -1] + dot(total.pivots[0, :-1], total.upper[0, :, -1] ** 2)
    uncentred += total.pivots[0, 0] * total.origin[0, -1] ** 2

    # New coordinates, which no change of units or offsets alters: the groups' mean XᵀX is the
    # identity, and y is the residual of one fit to all the rows, with a mean square of 1.
    factor = call_blas(np.linalg.qr, rows.reshape(-1, q + 1), mode="r")
    squares = residual + factor[q, q] ** 2
    if squares <= 1e-29 * uncentred:
        raise _no_noise()
    inverse, unit = call_blas(np.linalg.inv, factor[:q, :q]), np.sqrt(squares / n)
    basis, common = inverse * np.sqrt(groups.count), dot(inverse, factor[:q, q])
    change = np.block([[basis, -common[:, None] / unit], [np.zeros(q), 1 / unit]])
    deviance = Deviance(dot(rows, change), residual / unit**2, n, workers)
    if n <= groups.count * q * (1 + 1e-9) and deviance.confounds_noise():
        raise ImproperPosteriorError(
            "Pooled() cannot tell the noise from the differences between groups, as when "
            "each has one row; it needs a group with more rows than coefficients"
        )
    # With no rows to spare in any group, a search may chase a spike at σ² = 0; stop it sooner.
    least = 1e-20 if n > np.minimum(groups.tally[:, 0], q).sum() else 1e-14
    best = minimize(deviance, n * max(1e-29 * uncentred / squares, least))
    if best is None:
        raise _no_noise()
    point, gain, converged = best
    if not converged:
        _warn_of_miss(gain)

    mean, root = common + dot(unit * basis, point.mean), dot(basis, point.root)
    if flat.intercept:
        mean[0] += origin[-1] - dot(origin[1:-1], mean[1:])
        root[0] -= dot(origin[1:-1], root[1:])
    return mean, root, float(squares / n * point.squares / n)


def _merged(names: Names | None, groups: Triangles, flat: PriorRows) -> Triangles:
    """Return the triangle of all the rows, or raise if they do not determine μ."""
    total = Triangles(1, groups.p, 1)
    total.merge(groups, np.zeros(groups.count, np.intp))
    if failure := condition(flat, total, names).failure():
        raise type(failure)(
            f"Pooled() cannot learn the groups' mean, even from all their rows together: {failure}"
        )
    return total


def _no_noise() -> ImproperPosteriorError:
    return ImproperPosteriorError(
        "Pooled() finds no noise: the groups can fit their rows exactly, and the evidence keeps "
        "growing as σ² goes to zero. Use fewer columns, or a Gaussian with a known noise_var"
    )


def _warn_of_miss(gain: float) -> None:
    warn(
        f"Pooled() stopped where a step still promised {gain:.2g} in log evidence, over its "
        f"tolerance of {TOLERANCE:g}; the groups may be too few or too small for their columns",
        ConvergenceWarning,
    )
