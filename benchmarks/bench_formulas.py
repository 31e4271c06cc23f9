"""`blm.fit` with a formula, beside statsmodels and formulaic on the same formula and frame."""

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from bench_fit import normal_equations

import blm

#: Each has a place for the sum of any further columns.
FORMULAS = {
    "numbers": "y ~ x0 + {}",
    "categories": "y ~ x0 + {} + g + C(k)",
    "transforms": "y ~ center(x0) * g + np.exp(x1) + I(x1 ** 2) + {}",
}


def race_formula(race, kind, X, y):
    """Race a formula of all the columns, of which there must be two or more."""
    names, i = [f"x{j}" for j in range(X.shape[1])], np.arange(len(y))
    frame = pd.DataFrame(X, columns=names).assign(y=y, k=i % 4)
    frame["g"] = np.array(["north", "south", "west"])[i % 3]
    formula = FORMULAS[kind].format(" + ".join(names[1:]))

    def with_formulaic():
        response, design = formulaic.model_matrix(formula, frame, output="numpy")
        return np.sort(normal_equations(np.asarray(design), response[:, 0]))

    race(  # they order their terms differently
        f"fit, {len(y):,} × {len(names)}, formula of {kind}",
        3,
        blm=lambda: np.sort(blm.fit(formula, frame).coef.mean),
        peers={
            "statsmodels": lambda: np.sort(smf.ols(formula, frame).fit().params),
            "formulaic and NumPy": with_formulaic,
        },
    )


@pytest.mark.parametrize("kind", FORMULAS)
@pytest.mark.parametrize("n", [30, 10_000, 1_000_000])
def test_formulas(race, problem, kind, n):
    race_formula(race, kind, *problem(n, 3))
