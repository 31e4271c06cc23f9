"""How much of the responses' variation some coefficients explain."""

from functools import partial

import numpy as np

from blm._backend.blas import dot
from blm._common.typing import Array
from blm._stats.forms import Form, WideForm
from blm._stats.rows import KeptRows
from blm._stats.triangles import unit_rows


def r_squared(form: Form, coef: Array, intercept: bool) -> Array:
    """Return each model's R² at its ``coef``, (models, q). With no intercept it is about zero."""
    slopes, level = coef[:, int(intercept) :], coef[:, 0] if intercept else np.zeros(len(coef))
    if isinstance(form, WideForm):
        return r_squared_of_rows(form.rows, dot(form.rows.X, slopes.T) + level, intercept)
    (designs, p, k), triangles = form.shape, form.triangles
    # The triangle's rows have the data's weighted sums of squares. Its first is the means.
    rows, weights = unit_rows(triangles)[..., 1:], triangles.pivots[:, : 1 + p]
    rows[:, 0] += triangles.origin[:, 1:]
    residuals = rows[..., p:] - dot(rows[..., :p], slopes.reshape(designs, k, p).mT)
    residuals[:, 0] -= level.reshape(designs, k)
    rows[:, 0] *= not intercept
    left, whole = (
        np.einsum("di,dik,dik->dk", weights, part, part) + triangles.pivots[:, 1 + p :]
        for part in (residuals, rows[..., p:])
    )
    return np.ravel(1 - left / whole)


def r_squared_of_rows(rows: KeptRows, fitted: Array, centred: bool) -> Array:
    """Return the R² of each response, given its ``fitted`` values, (n, k)."""
    weights, Y = rows.weights, rows.Y
    total = partial(np.einsum, "i,ij->j", weights)  # for which BLAS would wake its threads
    centre = total(Y) / weights.sum() if centred else 0
    return 1 - total((Y - fitted) ** 2) / total((Y - centre) ** 2)
