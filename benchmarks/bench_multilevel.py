"""Varying effects against statsmodels' linear mixed model, which gives only a point estimate."""

import numpy as np
import pandas as pd
import pytest

import blm


@pytest.mark.parametrize(("levels", "terms"), [(18, "1 + x"), (2_400, "1"), (2_400, "1 + x")])
def test_varying(race, pytestconfig, levels, terms):
    smf = pytest.importorskip("statsmodels.formula.api")
    rng = np.random.default_rng(0)
    levels = min(levels, 60) if pytestconfig.option.tiny else levels
    g = np.arange(levels).repeat(12)
    x, (intercepts, slopes) = rng.standard_normal(len(g)), 1 + rng.standard_normal((2, levels))
    y = intercepts[g] + (slopes[g] if "x" in terms else 1) * x + rng.standard_normal(len(g))
    frame = pd.DataFrame({"y": y, "x": x, "g": g})

    def with_statsmodels():
        model = smf.mixedlm("y ~ x", frame, groups="g", re_formula=terms)
        return model.fit().fe_params.to_numpy()

    race(
        f"fit y ~ x + ({terms} | g), {levels:,} levels of 12",
        10,
        blm=lambda: blm.fit(f"y ~ x + ({terms} | g)", frame).coef.mean,
        peers={"MixedLM": with_statsmodels},
        rtol=1e-2,  # a posterior mean is not quite the estimate at one value of the variances
    )
