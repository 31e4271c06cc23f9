"""Saying why a model has no proper posterior."""

import numpy as np
import scipy.linalg

from blm._backend.blas import call_blas
from blm._backend.range import beyond_range, out_of_range, stiff_prior
from blm._core import Conditioned, Status
from blm._data.names import Names, coefficient_names
from blm._stats.triangles import unit_rows
from blm.errors import ImproperPosteriorError

_MOST_NAMED = 12


def explain(conditioned: Conditioned, index: int, names: Names | None) -> ValueError:
    """Return the error for the triangle at ``index``, whose status is not OK."""
    prior, status = conditioned.prior, conditioned.status[index]
    if status == Status.UNDERFLOW:
        return out_of_range("underflow")
    if status == Status.STIFF_PRIOR:
        return stiff_prior()
    if status == Status.BAD_VALUE:
        return beyond_range("the squared distance from the prior's mean to the fit", "overflow")
    n, _, dropped = conditioned.data.tally[index]
    if status == Status.TOO_FEW_ROWS:
        return too_few_rows(n, dropped, prior.flat_count, prior.nu, bool(prior.noise_var))
    terms = coefficient_names(prior.size - 1, names)
    dependent = _dependent_columns(conditioned, index)
    columns = [terms[j] for j in dependent]
    listed = ", ".join(map(repr, columns[:_MOST_NAMED]))
    if len(columns) > _MOST_NAMED:
        listed += f" and {len(columns) - _MOST_NAMED} more"
    remedy = "use a prior that shrinks, such as Ridge()"
    data = conditioned.data
    is_zero = ~(
        data.upper[index].any(axis=0) | (data.origin[index] != 0) | (data.pivots[index] > 0)
    )
    if not prior.flat[dependent[-1]]:
        cause = f"the columns {listed} are collinear, and the prior is too weak to tell them apart"
        remedy = "make the prior narrower"
    elif is_zero[dependent].all():
        cause = f"{listed} {'is' if len(columns) == 1 else 'are'} zero in every row"
    elif n < np.count_nonzero(prior.flat) and data.pivots[index, 0] > 0:
        cause = f"too few rows, {n:g}, so the columns {listed} are collinear"
    elif len(columns) == 2 and columns[0] == "Intercept":
        cause = f"the column {columns[1]!r} is constant, so it is collinear with 'Intercept'"
    else:
        cause = f"the columns {listed} are collinear"
    return ImproperPosteriorError(
        f"no proper posterior: {cause}. Drop the columns that add nothing, or {remedy}"
    )


def too_few_rows(
    n: float, dropped: float, flat: int, nu: float, known_noise: bool
) -> ImproperPosteriorError:
    """Return the error for a model with ``flat`` flat coefficients and only ``n`` rows."""
    parts = [f"{flat:d} coefficient{'s' * (flat != 1)} with a flat prior"] * (flat > 0)
    parts += ["the unknown noise variance"] * (not known_noise)
    needed = "At least one is"
    if flat > nu and not known_noise:
        needed = f"More than {flat - nu:g} {'is' if flat - nu == 1 else 'are'}"
    return ImproperPosteriorError(
        f"no proper posterior: too few rows. {needed} needed for "
        f"{' and '.join(parts) or 'a prior that takes its scale from X'}; got {n:g}"
        + (f" after dropping {dropped:g} with missing values" if dropped else "")
        + (". Add rows, or use a prior that shrinks, such as Ridge()" if flat > 1 else "")
    )


def _dependent_columns(conditioned: Conditioned, index: int) -> list[int]:
    """Return the columns that take part in the directions that the posterior leaves open."""
    post = conditioned.triangles.take(slice(index, index + 1))
    size = 1 + post.p
    rows, pivots = unit_rows(post)[0, :, :size], post.pivots[0, :size]
    rows[0, 1:] += post.origin[0, 1:size]
    free = np.flatnonzero(np.isfinite(pivots))
    factor = np.sqrt(pivots[free, None]) * rows[np.ix_(free, free)]
    norms = np.linalg.norm(factor, axis=0)
    _, values, vectors = call_blas(scipy.linalg.svd, factor / np.where(norms > 0, norms, 1))
    tolerance = max(1e-13, values[-1])
    weak = values <= 10 * tolerance
    # An entry of a weak direction counts if rounding in the others could not have made it.
    noise = tolerance * np.linalg.norm(vectors[~weak] / values[~weak, None], axis=0)
    share = np.linalg.norm(vectors[weak], axis=0)
    return free[(share > noise) | (share == share.max())].tolist()
