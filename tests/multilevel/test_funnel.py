"""Terms that hardly vary over many levels, against a fine grid on a design with closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_less
from scipy import special, stats

import blm
from blm._solvers.multilevel.funnel import Straightened
from blm._solvers.multilevel.mode import find_mode

pytest.importorskip("formulaic")

X = stats.zscore(np.arange(10.0))
N = len(X)


def balanced(levels, sds, seed):
    """Responses (levels, N) at the same x, whose columns 1 and x are orthogonal."""
    rng = np.random.default_rng(seed)
    effects = rng.normal(size=(2, levels, 1)) * np.reshape(sds, (2, 1, 1))
    Y = effects[0] + effects[1] * X + rng.normal(size=(levels, N))
    g = np.arange(levels).repeat(N)
    return Y, pd.DataFrame({"y": Y.ravel(), "x": np.tile(X, levels), "g": g})


def on_a_grid(Y):
    """Return the weights, sds, correlations and first level's effects at each point that counts.

    A level's own least squares is Normal about the mean, with covariance σ² (Λ + I / N).
    """
    levels, own = len(Y), np.c_[Y.mean(axis=1), Y @ X / N]
    within = ((Y - own[:, :1] - own[:, 1:] * X) ** 2).sum()
    scale = max(Y.std(ddof=1) / np.sqrt(within / (Y.size - 2 * levels)), 1)
    own -= own.mean(axis=0)
    (a, b), (_, c) = own.T @ own
    # Even steps in the sds and in the correlation, where the likelihood has no narrow feature.
    middles, ends = (np.arange(70) + 0.5) / 70, np.sqrt(np.maximum(own.var(axis=0) - 1 / N, 0))
    lows, highs = np.maximum(ends - 5 / levels**0.5, 0), ends + 5 / levels**0.5
    axes = [low + (high - low) * middles for low, high in zip(lows, highs, strict=True)]
    s, t, r = (v.ravel() for v in np.meshgrid(*axes, np.linspace(-1, 1, 201)[1::2]))
    ss, st, tt = s * s + 1 / N, s * t * r, t * t + 1 / N
    det = ss * tt - st * st
    squares, df = within + (a * tt - 2 * b * st + c * ss) / det, Y.size - 2
    logs = -((levels - 1) * np.log(det) + df * np.log(squares)) / 2
    weights = special.softmax(logs - np.log((scale**2 + s * s) * (scale**2 + t * t)))
    kept = weights > 1e-10
    V = np.array([[ss, st], [st, tt]]).T[kept]
    shared, noise = V - np.eye(2) / N, squares[kept, None] / (df - 2)
    gain = shared @ np.linalg.inv(V)
    variances = noise * (shared - (1 - 1 / levels) * gain @ shared).diagonal(0, 1, 2)
    return weights[kept], np.c_[s, t][kept] * noise**0.5, r[kept], gain @ own[0], variances


def assert_matches_the_grid(Y, frame):
    weights, spreads, correlations, means, variances = on_a_grid(Y)
    post = blm.fit("y ~ x + (x | g)", frame)
    for found, values, within in [
        (post.varying("g")[0], means, variances),
        (post.group_sd("g"), spreads, spreads**2 / (2 * Y.size)),  # for the doubt about σ
        (post.group_corr("g")[0, 1], correlations, 0),
    ]:
        mean = weights @ values
        std = np.sqrt(weights @ ((values - mean) ** 2 + within))
        assert_array_less(abs(found.mean - mean), 0.05 * std)
        assert_allclose(found.std, std, rtol=0.05)


@pytest.mark.parametrize("levels", [40, 600])
@pytest.mark.parametrize("sds", [(1, 0), (1, 0.1), (0, 1), (0, 0)], ids=str)
def test_small_variances_match_a_grid(levels, sds):
    assert_matches_the_grid(*balanced(levels, sds, seed=levels))


def test_costly_nodes_do_not_leave_the_variances_to_a_poor_model(monkeypatch):
    monkeypatch.setattr("blm._solvers.multilevel.components._BUDGET", 0)
    assert_matches_the_grid(*balanced(600, (0.08, 1), seed=25))


def test_a_steady_intercept_before_two_varying_slopes_needs_few_points():
    rng, g = np.random.default_rng(0), np.arange(300).repeat(N)
    x, z, noise = rng.normal(size=(3, len(g)))
    slopes = rng.normal(size=(300, 2)) * [0.3, 1]
    y = slopes[g, 0] * x + slopes[g, 1] * z + noise
    post = blm.fit("y ~ x + z + (x + z | g)", pd.DataFrame({"y": y, "x": x, "z": z, "g": g}))
    pooled = blm.fit(np.c_[x, z], y, blm.Pooled(), groups=g)
    for solution in post.solved.solution, pooled.solved.solution.population:
        assert len(solution._integral.sample.weights) < 4000
    sds, effects = post.group_sd("g"), post.varying("g")
    assert_array_less(abs(sds.mean - [0, 0.3, 1]), 3 * sds.std)
    assert_array_less(abs(effects.mean - np.c_[np.zeros(300), slopes]), 5 * effects.std)


def test_the_straightened_gradient_matches_differences(rng):
    _, frame = balanced(200, (1, 0), seed=0)
    frame["z"] = rng.normal(size=len(frame))
    system = blm.fit("y ~ x + (x + z | g)", frame).solved.solution.model.system
    mode, axes = find_mode(system, system.start(), lambda steps: None)
    target, steps = Straightened(system, mode, axes), 1e-5 * np.eye(6)
    assert len(target.entries) == 3
    for point in mode + rng.normal(size=(4, 6)) @ axes.T:
        differences = target.log_density(point + steps) - target.log_density(point - steps)
        assert_allclose(target.gradient(point[None])[1][0], differences / 2e-5, atol=1e-4)
