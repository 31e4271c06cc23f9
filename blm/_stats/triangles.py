"""Making triangles, and rearranging their columns and responses."""

import numpy as np

from blm._backend.blas import dot
from blm._backend.memory import NOT_WORTH_CHECKING, check_memory
from blm._common.typing import Array, Indices
from blm._core import Triangles, copy_models


def footprint(p: int, k: int = 1) -> int:
    """Return a bound on the values in a padded triangle and in its posterior's."""
    return 2 * (p + 4) * (p + k + 8)


def check_room(count: int, p: int, k: int) -> None:
    """Raise unless there is room for triangles and for their posteriors."""
    if (values := count * footprint(p, k)) <= NOT_WORTH_CHECKING:  # nor is its message worth making
        return
    check_memory(
        values,
        f"the statistics of {count * k:,} model{'s' * (count * k != 1)} of {p:,} columns",
        "use fewer columns" + ", or fit fewer models at a time" * (count * k > 1),
    )


def new_triangles(count: int, p: int, k: int, *, cleared: bool = True) -> Triangles:
    """Return triangles, if there is room for them."""
    check_room(count, p, k)
    return Triangles(count, p, k, cleared)


def select(triangles: Triangles, models: Indices) -> Triangles:
    """Return a triangle for each of some models, even if they were responses that shared one."""
    if triangles.k == 1:
        return triangles.take(models)
    out = new_triangles(len(models), triangles.p, 1, cleared=False)
    copy_models(triangles, np.asarray(models, np.intp) % triangles.k, out, np.arange(len(models)))
    return out


def separate(triangles: Triangles) -> Triangles:
    """Return a triangle for each model."""
    return triangles if triangles.k == 1 else select(triangles, np.arange(triangles.k))


def side_by_side(panels: list[Triangles]) -> Triangles:
    """Return one triangle with the responses of several that have the same rows of X."""
    size = 1 + panels[0].p
    out = new_triangles(1, size - 1, sum(panel.k for panel in panels))
    for name in ("upper", "pivots", "origin"):
        parts = [getattr(panel, name) for panel in panels]
        np.concatenate(
            [parts[0], *(part[..., size:] for part in parts[1:])], axis=-1, out=getattr(out, name)
        )
    out.tally[...] = panels[0].tally
    return out


def unit_rows(triangles: Triangles) -> Array:
    """Return U with its unit diagonal, (count, 1 + p, 1 + p + k)."""
    return triangles.upper + np.eye(*triangles.upper.shape[1:])


def transform(triangles: Triangles, basis: Array, offset: Array | None = None) -> Triangles:
    """Return the triangles of ``[1, X] @ basis`` and ``Y - [1, X] @ offset``.

    Column 0 of ``basis`` must keep the ones.
    """
    size, k = 1 + triangles.p, triangles.k
    # The origin goes through the map as one more row, with a one for the intercept.
    rows = np.concatenate([unit_rows(triangles), triangles.origin[:, None]], axis=1)
    rows[:, 0, 0], rows[:, -1, 0] = 0, 1
    regressors, responses = rows[..., :size], rows[..., size:]
    if offset is not None:
        responses = responses - dot(regressors, offset)[..., None]
    mapped = np.concatenate([dot(regressors, basis), responses], axis=-1)
    mapped[:, 0, 0] = 1

    out = Triangles(triangles.count, basis.shape[1] - 1, k)
    out.origin[:, 1:] = mapped[:, -1, 1:]
    out.absorb(mapped[:, :-1].copy(), triangles.pivots[:, :size].copy())
    out.pivots[:, -k:] += triangles.pivots[:, size:]
    out.tally[...] = triangles.tally
    return out


def factors(triangles: Triangles, centred: bool) -> Array:
    """Return the Cholesky factors of ``[X y]``, (count, p + 1, p + 1), for one response each."""
    if not centred:
        triangles = triangles.take(slice(None))
        means = triangles.origin + triangles.upper[:, 0]
        triangles.absorb(means[:, None], triangles.pivots[:, :1].copy())
    roots, diagonal = np.sqrt(triangles.pivots[:, 1:]), np.arange(triangles.p + 1)
    result = np.zeros((triangles.count, len(diagonal), len(diagonal)))
    np.multiply(roots[:, :-1, None], triangles.upper[:, 1:, 1:], out=result[:, :-1])
    result[:, diagonal, diagonal] = roots
    return result
