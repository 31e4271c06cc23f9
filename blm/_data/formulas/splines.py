"""The basis of a smooth: a natural cubic spline whose roughness is its coefficients' squares."""

import numpy as np

from blm._backend.blas import call_blas, dot
from blm._common.typing import Array


def learn_spline(x: Array, most_knots: int, name: str) -> dict[str, Array]:
    """Return the knots for some finite values, and the matrix that `spline_columns` needs.

    Each column is uncorrelated with x, so that the straight line keeps a coefficient of its own.
    Only distinct values are used, so that counts and repeated rows give the same spline.
    """
    if len(distinct := np.unique(x)) < 3:
        raise ValueError(f"{name} needs at least 3 distinct values; got {len(distinct)}")
    knots = np.quantile(distinct, np.linspace(0, 1, min(most_knots, len(distinct))))
    at_knots = _radial(knots, knots)
    # Cubes whose weights are orthogonal to 1 and x sum to a straight line beyond the knots.
    free = call_blas(np.linalg.svd, at_knots[:, -2:]).U[:, 2:]
    roughness, shapes = call_blas(np.linalg.eigh, dot(dot(free.T, at_knots[:, :-2]), free))
    resolved = roughness > 1e-13 * roughness[-1]
    weights = dot(free, shapes[:, resolved] / np.sqrt(roughness[resolved]))
    at_values = _radial(distinct, knots)
    line, bends = at_values[:, -2:], dot(at_values[:, :-2], weights)
    trend = call_blas(np.linalg.solve, dot(line.T, line), dot(line.T, bends))
    return {"knots": knots, "weights": np.vstack([weights, -trend])}


def spline_columns(x: Array, spline: dict[str, Array]) -> Array:
    """Return the bends at some values, (n, k). They are straight beyond the knots."""
    return dot(_radial(x, spline["knots"]), spline["weights"])


def _radial(x: Array, knots: Array) -> Array:
    """Return |x - knot|³ for each knot, then 1 and x, all with the knots scaled to [0, 1]."""
    x, knots = ((values - knots[0]) / (knots[-1] - knots[0]) for values in (x, knots))
    inside = np.clip(x, 0, 1)[:, None]
    offsets = inside - knots
    # Tangents stand in beyond the ends, where the cubes would cancel.
    cubes = np.abs(offsets) * offsets * (offsets + 3 * (x[:, None] - inside))
    return np.column_stack([cubes, np.ones(len(x)), x])
