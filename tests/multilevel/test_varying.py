"""Varying effects against a dense quadrature of the same model, and their coverage."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import blm

pytest.importorskip("formulaic")

LOG_SDS = np.linspace(-7, 7, 57)


def dummies(labels):
    return (np.asarray(labels)[:, None] == np.unique(labels)).astype(float)


def sech(x):
    return 1 / np.cosh(x)


def within_scale(X, Z, y):
    """The scale of the half-Cauchy priors: sd(y) over the σ left by unpooled effects."""
    both = np.hstack([X, Z])
    residuals = y - both @ np.linalg.lstsq(both, y)[0]
    sigma = np.sqrt(residuals @ residuals / (len(y) - np.linalg.matrix_rank(both)))
    return max(y.std(ddof=1) / sigma, 1)


class Quadrature:
    """Sums over a grid of covariances G of the effects, in units of σ², with dense algebra."""

    def __init__(self, X, Z, y, grid, precision=0.0, known=False):
        W, p = np.hstack([X, Z]), X.shape[1]
        self.df = len(y) - np.count_nonzero(np.broadcast_to(precision, p) == 0)
        priors, G = map(np.array, zip(*grid, strict=True))
        P = np.tile(W.T @ W, (len(G), 1, 1))
        P[:, p:, p:] += np.linalg.inv(G)
        P[:, range(p), range(p)] += precision
        self.covs = np.linalg.inv(P)
        self.means = self.covs @ (W.T @ y)
        self.squares = y @ y - self.means @ (W.T @ y)
        logs = np.log(priors) - (np.linalg.slogdet(P)[1] + np.linalg.slogdet(G)[1]) / 2
        logs -= self.squares / 2 if known else self.df / 2 * np.log(self.squares)
        self.log_mass, self.weights = special.logsumexp(logs), special.softmax(logs)
        self.noise = np.ones(len(G)) if known else self.squares / (self.df - 2)
        self.mean = self.weights @ self.means
        between = self.means - self.mean
        self.cov = np.tensordot(self.weights * self.noise, self.covs, 1)
        self.cov += between.T * self.weights @ between

    def check(self, distribution, L):
        std = np.sqrt(np.einsum("ij,jk,ik->i", L, self.cov, L))
        np.testing.assert_array_less(abs(np.ravel(distribution.mean) - L @ self.mean), 0.05 * std)
        np.testing.assert_allclose(np.ravel(distribution.std), std, rtol=0.05)

    def check_sd(self, distribution, ratios):
        """Compare the distribution of σ times some ratios, by its cdf at the fit's quantiles."""
        for u in (0.025, 0.5, 0.975):
            limits = (ratios / distribution.quantile(u)[0]) ** 2 * self.squares
            assert self.weights @ stats.chi2.sf(limits, self.df) == pytest.approx(u, abs=0.012)


def one_way(groups, sd, seed, rows=6):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), rng.integers(2, 2 * rows, groups))
    x, effects = rng.normal(size=len(g)), sd * rng.normal(size=groups)
    y = 1 + 2 * x + effects[g] + rng.normal(size=len(g))
    return pd.DataFrame({"y": y, "x": x, "g": g}), effects


def arrays(frame, *factors):
    X = np.column_stack([np.ones(len(frame)), frame.x])
    return X, np.hstack([dummies(frame[name]) for name in factors]), frame.y.to_numpy()


@pytest.mark.parametrize(("groups", "sd"), [(5, 0.1), (5, 3.0), (8, 0.7), (30, 0.2), (30, 30.0)])
def test_intercepts_match_a_dense_quadrature(groups, sd):
    frame, _ = one_way(groups, sd, seed=groups)
    X, Z, y = arrays(frame, "g")
    logs = np.linspace(-9, 7, 801)
    ratios = within_scale(X, Z, y) * np.exp(logs)
    grid = [(sech(t), r**2 * np.eye(groups)) for t, r in zip(logs, ratios, strict=True)]
    exact, post = Quadrature(X, Z, y, grid), blm.fit("y ~ x + (1 | g)", frame)
    exact.check(post.coef, np.eye(2 + groups)[:2])
    exact.check(post.varying("g"), np.eye(2 + groups)[2:])
    exact.check(post.predict(frame, noise=False), np.hstack([X, Z]))
    exact.check_sd(post.group_sd("g"), ratios)
    assert post.noise_var.mean == pytest.approx(exact.weights @ exact.noise, rel=0.01)


@pytest.mark.parametrize("nested", [False, True])
def test_two_factors_match_a_dense_quadrature(nested):
    frame, _ = one_way(14, 1.0, seed=1)
    rng = np.random.default_rng(2)
    frame["h"] = frame.g // 2 if nested else rng.integers(0, 7, len(frame))
    frame["y"] += rng.normal(size=7)[frame.h]
    X, Z, y = arrays(frame, "g", "h")
    scale, pairs = within_scale(X, Z, y), itertools.product(LOG_SDS, repeat=2)
    grid = [(sech(t).prod(), np.diag(np.repeat(scale * np.exp(t), [14, 7]) ** 2)) for t in pairs]
    exact, post = Quadrature(X, Z, y, grid), blm.fit("y ~ x + (1 | g) + (1 | h)", frame)
    exact.check(post.coef, np.eye(23)[:2])
    exact.check(post.varying("g"), np.eye(23)[2:16])
    exact.check(post.varying("h"), np.eye(23)[16:])

    W, fitted = np.hstack([X, Z])[::5], post.predict(frame[::5], noise=False)
    cov = W @ exact.cov @ W.T
    np.testing.assert_allclose(fitted.cov, cov, atol=0.03 * cov.max())
    np.testing.assert_allclose(np.cov(fitted.sample(20_000, rng=0).T), cov, atol=0.06 * cov.max())


def test_correlated_slopes_match_a_dense_quadrature():
    frame, _ = one_way(8, 1.0, seed=3)
    frame["y"] += np.random.default_rng(4).normal(size=8)[frame.g] * frame.x
    frame["x"] = 5 + 3 * frame.x
    X, D, y = arrays(frame, "g")
    z = np.column_stack([X[:, 0], stats.zscore(X[:, 1])])
    Z = (D[:, :, None] * z[:, None]).reshape(len(y), -1)
    scale, grid = within_scale(X, Z, y), []
    for *t, angle in itertools.product(LOG_SDS[8:-16], LOG_SDS[:-16], np.linspace(-4, 4, 25)):
        sds, r = scale * np.exp(t), np.tanh(angle)
        G = np.kron(np.eye(8), np.outer(sds, sds) * [[1, r], [r, 1]])
        grid.append((sech(t).prod() * sech(angle) ** 2, G))
    exact, post = Quadrature(X, Z, y, grid), blm.fit("y ~ x + (x | g)", frame)
    exact.check(post.coef, np.eye(18)[:2])
    exact.check(post.predict(frame, noise=False), np.hstack([X, Z]))
    to_units = np.array([[1, -X[:, 1].mean() / X[:, 1].std()], [0, 1 / X[:, 1].std()]])
    exact.check(post.varying("g"), np.hstack([np.zeros((16, 2)), np.kron(np.eye(8), to_units)]))
    exact.check_sd(
        post.group_sd("g"), np.sqrt([to_units[0] @ G[:2, :2] @ to_units[0] for _, G in grid])
    )


def test_known_noise_gives_a_meta_analysis():
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])  # Rubin (1981)
    se = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    prior, frame = blm.Gaussian(cov=np.inf, noise_var=1.0), {"y": y, "school": np.arange(8)}
    post = blm.fit("y ~ (1 | school)", frame, prior, weights=se**-2)
    spread = np.sqrt(((y - np.average(y, weights=se**-2)) ** 2 / se**2).sum() / 7)
    scale = max(spread, 1) / np.sqrt(np.mean(se**-2))
    grid = [(sech(t), (scale * np.exp(t)) ** 2 * np.eye(8)) for t in LOG_SDS]
    exact = Quadrature(1 / se[:, None], np.diag(1 / se), y / se, grid, known=True)
    exact.check(post.coef, np.eye(9)[:1])
    exact.check(post.varying("school"), np.eye(9)[1:])


def test_a_proper_prior_and_its_evidence_match_a_dense_quadrature():
    frame, _ = one_way(10, 1.0, seed=5)
    X, Z, y = arrays(frame, "g")
    prior = blm.Ridge(30.0, standardize=False)
    post, plain = blm.fit("y ~ x + (1 | g)", frame, prior), blm.fit("y ~ x", frame, prior)
    unpooled = Quadrature(X, Z, y, [(1, 1e7 * np.eye(10))], [0, 30.0])
    scale = y.std(ddof=1) / np.sqrt(unpooled.squares[0] / (len(y) - 10))
    grid = [(sech(t) / np.pi / 4, (scale * np.exp(t)) ** 2 * np.eye(10)) for t in LOG_SDS]
    exact = Quadrature(X, Z, y, grid, [0, 30.0])
    exact.check(post.coef, np.eye(12)[:2])
    without = Quadrature(X, Z, y, [(1, 1e-12 * np.eye(10))], [0, 30.0])
    gain = post.log_evidence - plain.log_evidence
    assert gain == pytest.approx(exact.log_mass - without.log_mass, abs=0.03)
    assert blm.compare({"plain": plain, "varying": post}).names == ["varying", "plain"]


def test_leaving_a_row_out_matches_a_refit():
    frame, _ = one_way(8, 1.0, seed=6)
    left = blm.fit("y ~ x + (1 | g)", frame).loo(frame)
    for row in (0, 11, 25):
        refit = blm.fit("y ~ x + (1 | g)", frame.drop(row)).predict(frame.loc[[row]])
        assert left.mean[row] == pytest.approx(refit.mean[0], abs=0.02 * refit.std[0])
        assert left.std[row] == pytest.approx(refit.std[0], rel=0.02)


def test_units_and_offsets_change_nothing():
    frame, _ = one_way(9, 1.0, seed=7)
    moved = frame.assign(x=2000 + frame.x / 1e3, y=1e6 * frame.y - 1e9)
    ours, theirs = (blm.fit("y ~ x + (x | g)", f).predict(f) for f in (frame, moved))
    np.testing.assert_allclose((theirs.mean + 1e9) / 1e6, ours.mean, atol=1e-3)
    np.testing.assert_allclose(theirs.std / 1e6, ours.std, rtol=1e-3)


def test_a_smooth_follows_a_curve_and_is_straight_beyond_it():
    rng = np.random.default_rng(8)
    x = rng.uniform(0, 6, 400)
    post = blm.fit("y ~ s(x)", {"x": x, "y": np.sin(2 * x) + 0.3 * rng.normal(size=400)})
    curve = post.predict({"x": x}, noise=False)
    assert np.sqrt(np.mean((curve.mean - np.sin(2 * x)) ** 2)) < 0.08
    assert np.mean(abs(curve.mean - np.sin(2 * x)) < 2 * curve.std) > 0.85
    beyond = post.predict({"x": [7.0, 8.0, 9.0]}).mean
    assert np.diff(beyond, 2) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("groups", [3, 8])
@pytest.mark.parametrize("sd", [0.2, 5.0])
def test_intervals_cover_the_effects_of_few_groups(groups, sd):
    hits = []
    for seed in range(120):
        frame, effects = one_way(groups, sd, seed)
        rows = {"g": np.arange(groups), "x": np.zeros(groups)}
        post = blm.fit("y ~ x + (1 | g)", frame)
        lower, upper = post.predict(rows, noise=False).interval()
        hits += list((lower < 1 + effects) & (1 + effects < upper))
    assert np.mean(hits) > 0.92


def test_a_file_of_version_4_stays_readable():
    root = Path(__file__).parents[2]
    sleep = pd.read_csv(root / "docs/data/sleepstudy.csv")
    post = blm.load(root / "tests/saved/v4-multilevel.npz", trust_formula=True)
    ours, expected = post.predict(sleep), blm.fit(post.formula, sleep[:60]).predict(sleep)
    np.testing.assert_array_less(abs(ours.mean - expected.mean), 0.02 * expected.std)
    np.testing.assert_allclose(ours.std, expected.std, rtol=0.02)


def test_many_variances_are_sampled_to_the_same_posterior(monkeypatch):
    frame, _ = one_way(10, 1.0, seed=9)
    by_points = blm.fit("y ~ x + (x | g)", frame)
    monkeypatch.setattr("blm._solvers.multilevel.integration._MOST_DIMENSIONS", 0)
    by_chains = blm.fit("y ~ x + (x | g)", frame)
    ours, theirs = by_points.varying("g"), by_chains.varying("g")
    np.testing.assert_array_less(abs(ours.mean - theirs.mean), 0.05 * ours.std)
    np.testing.assert_allclose(ours.std, theirs.std, rtol=0.05)


def test_many_levels_give_the_estimates_of_the_analysis_of_variance():
    rng = np.random.default_rng(10)
    y = 3 + 2 * rng.normal(size=(5000, 1)) + rng.normal(size=(5000, 4))
    post = blm.fit("y ~ (1 | g)", {"y": y.ravel(), "g": np.arange(5000).repeat(4)})
    within = y.var(axis=1, ddof=1).mean()  # which for equal groups are those of REML
    between = y.mean(axis=1).var(ddof=1) - within / 4
    assert post.noise_var.mean == pytest.approx(within, rel=1e-3)
    assert post.group_sd("g").mean[0] == pytest.approx(between**0.5, rel=1e-3)


def test_too_many_crossed_levels_are_refused():
    rng = np.random.default_rng(11)
    a = np.arange(14_000) // 2
    with pytest.raises(ValueError, match="at most 6,000 coefficients"):
        blm.fit(
            "y ~ (1 | a) + (1 | b)", {"y": rng.normal(size=len(a)), "a": a, "b": rng.permutation(a)}
        )


def test_effects_need_no_population_terms():
    frame, effects = one_way(10, 3.0, seed=12)
    post = blm.fit("I(y - 1 - 2 * x) ~ 0 + (1 | g)", frame)
    assert post.names == []
    np.testing.assert_array_less(abs(post.varying("g").mean[:, 0] - effects), 2)
