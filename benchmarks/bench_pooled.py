"""`Pooled()` against statsmodels' linear mixed model, by REML."""

import numpy as np
import pytest

import blm


@pytest.mark.parametrize("p", [1, 3, 5])
def test_pooled(race, pytestconfig, p):
    sm = pytest.importorskip("statsmodels.api")
    rng = np.random.default_rng(0)
    count = 60 if pytestconfig.option.tiny else 2_400
    groups = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 26, count)))
    design = np.column_stack([np.ones(len(groups)), rng.standard_normal((len(groups), p))])
    coef = 1 + rng.standard_normal((count, 1 + p)) @ np.linalg.cholesky(np.eye(1 + p) + 0.5).T / 2
    X, y = design[:, 1:].copy(), np.vecdot(design, coef[groups]) + rng.standard_normal(len(groups))

    def with_blm():
        post = blm.fit(X, y, blm.Pooled(), groups=groups)
        return post.population.mean, post.noise_var.mean[0]

    def with_statsmodels():
        result = sm.MixedLM(y, design, groups, exog_re=design).fit()
        return result.fe_params, result.scale

    race(
        f"fit under Pooled(), {count:,} groups of 1 to 25 × {p}",
        100,
        blm=with_blm,
        peers={"MixedLM": with_statsmodels},
        rtol=2e-2,  # a posterior mean is only near the peer's point estimate
    )
