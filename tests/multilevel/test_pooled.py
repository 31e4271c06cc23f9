"""`Pooled`, against the dense likelihood and statsmodels' mixed model."""

import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import blm
from blm._solvers.pooling import newton
from blm._solvers.pooling.deviance import Deviance

pytestmark = pytest.mark.filterwarnings("error::blm.ConvergenceWarning")


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray

    def fit(self, **options):
        return blm.fit(self.X, self.y, blm.Pooled(), groups=self.groups, **options)

    def design(self, intercept=True):
        return np.column_stack([np.ones(len(self.y)), self.X]) if intercept else self.X


def simulate(count=30, p=2, *, rank=None, sizes=(1, 12), noise=0.7, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(count), rng.integers(*sizes, count)))
    root = rng.normal(size=(p + 1, p + 1 if rank is None else rank))
    coef = (1 + rng.normal(size=(count, root.shape[1])) @ root.T)[groups]
    X = rng.normal(size=(len(groups), p))
    y = coef[:, 0] + np.vecdot(X, coef[:, 1:]) + noise * rng.normal(size=len(X))
    return Rows(X, y, groups)


def dense_evidence(rows, mean, cov, noise_var, intercept=True, weights=1.0):
    X = rows.design(intercept)
    V = X @ cov @ X.T * (rows.groups == rows.groups[:, None]) + np.eye(len(X)) * noise_var / weights
    r = rows.y - X @ mean
    return -(np.linalg.slogdet(2 * np.pi * V).logabsdet + r @ np.linalg.solve(V, r)) / 2


def assert_optimal(post, rows, intercept=True, weights=1.0):
    """Check the evidence, and the conditions for a maximum over semi-definite Σ."""
    prior, X = post.prior, rows.design(intercept)
    expected = dense_evidence(rows, prior.mean, prior.cov, prior.noise_var, intercept, weights)
    assert_allclose(post.log_evidence.sum(), expected, rtol=1e-9)
    same = rows.groups == rows.groups[:, None]
    inverse = np.linalg.inv(X @ prior.cov @ X.T * same + np.eye(len(X)) * prior.noise_var / weights)
    r = inverse @ (rows.y - X @ prior.mean)
    slope = np.outer(r, r) * same - inverse
    by_cov, scale = X.T @ slope @ X, np.trace(X.T @ inverse @ X)
    assert_allclose(X.T @ r / np.sqrt(scale), 0, atol=1e-7)
    assert abs(np.sum(np.diag(slope) / weights)) * prior.noise_var < 1e-6
    assert_allclose(by_cov @ prior.cov, 0, atol=1e-5)
    assert np.linalg.eigvalsh(by_cov).max() < 1e-7 * scale


@pytest.mark.parametrize("p", [0, 1, 2])
def test_matches_mixedlm(p):
    sm = pytest.importorskip("statsmodels.api")
    rows = simulate(40, p, sizes=(3, 12), seed=1)  # the peer fails to converge on a singular Σ
    post, X = rows.fit(), rows.design()
    with warnings.catch_warnings(action="ignore"):
        peer = sm.MixedLM(rows.y, X, rows.groups, exog_re=X).fit(reml=False, gtol=1e-8)
    assert peer.converged
    assert_allclose(post.log_evidence.sum(), peer.llf, rtol=1e-9)
    assert_allclose(post.prior.mean, peer.fe_params, atol=1e-5)
    assert_allclose(post.prior.cov, peer.cov_re, atol=1e-4)
    assert_allclose(post.prior.noise_var, peer.scale, rtol=1e-5)
    effects = np.array(list(peer.random_effects.values()))
    assert_allclose(post.coef.mean, peer.fe_params + effects, atol=1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_reaches_an_optimum_of_any_rank(seed):
    rng = np.random.default_rng(seed)
    p, intercept = rng.integers(1, 5), bool(seed % 3)
    rows = simulate(rng.integers(8, 40), p, rank=rng.integers(p + 2), seed=seed)
    weights = rng.uniform(0.2, 5, len(rows.y)) if seed % 2 else np.ones(len(rows.y))
    assert_optimal(rows.fit(intercept=intercept, weights=weights), rows, intercept, weights)


@pytest.mark.parametrize("seed", range(3))
def test_a_general_optimiser_does_no_better(seed):
    rows = simulate(6, 1, rank=1, seed=seed)

    def loss(v):
        root = np.array([[v[2], 0], [v[3], v[4]]])
        return -dense_evidence(rows, v[:2], root @ root.T, np.exp(v[5]))

    best = min(optimize.minimize(loss, np.full(6, start)).fun for start in (0.1, 1.0))
    assert -1e-9 < rows.fit().log_evidence.sum() + best < 1e-5


def test_derivatives_match_differences():
    rng = np.random.default_rng(0)
    deviance = Deviance(rng.normal(size=(7, 3, 4)), 5.0, 40.0, None)
    point = deviance.at(rng.normal(size=(3, 3)))
    gradient, hessian, units = deviance.expand(point)
    for step in 1e-4 * rng.normal(size=(8, 6)):
        up, down = (deviance.moved(point, units, s).value - point.value for s in (step, -step))
        assert_allclose((up - down) / 2, gradient @ step, rtol=1e-5)
        assert_allclose(up + down, step @ hessian @ step, rtol=1e-4)


def test_escapes_the_stationary_point_at_zero():
    rows = np.random.default_rng(0).normal(size=(50, 3, 4)) * [1, 1, 1, 3]
    deviance = Deviance(rows, 300.0, 450.0, None)
    zero = deviance.at(np.zeros((3, 3)))
    assert not deviance.expand(zero).gradient.any()
    best = newton.minimize(deviance, 0).point
    assert best.value < zero.value - 1
    assert_allclose(newton._descend(deviance, zero, 0).point.value, best.value, rtol=1e-12)


@pytest.mark.parametrize("noise", [1e-8, 1e-4, 1.0])
def test_balanced_intercepts_have_the_closed_form(noise):
    rng = np.random.default_rng(0)
    y = 2 * rng.normal(size=(20, 1)) + noise * rng.normal(size=(20, 5))
    prior = blm.fit(np.empty((20, 5, 0)), y, blm.Pooled()).prior
    within = y.var(axis=1, ddof=1).mean()
    assert_allclose(prior.noise_var, within, rtol=1e-6)
    assert_allclose(prior.cov, y.mean(axis=1).var() - within / 5, rtol=1e-6)


def test_identical_groups_have_no_spread():
    X, y, _ = simulate(3, 2, sizes=(5, 6))
    post = Rows(np.tile(X, (4, 1)), np.tile(y, 4), np.repeat(range(4), len(y))).fit()
    assert not post.prior.cov.any()
    assert not post.coef.std.any()
    assert_allclose(post.coef.mean, np.tile(blm.fit(X, y).coef.mean, (4, 1)))


def test_pure_noise_and_columns_of_the_group():
    rows, rng = simulate(60), np.random.default_rng(1)
    noise = rows._replace(y=rng.normal(size=len(rows.y)))
    assert_optimal(noise.fit(), noise)
    for level in (rng.normal(size=60), rng.integers(2, size=60)):
        wider = rows._replace(X=np.column_stack([rows.X, level[rows.groups]]))
        assert_optimal(wider.fit(), wider)


@pytest.mark.parametrize(("p", "seed"), [(2, 0), (5, 216)])
def test_groups_may_all_have_fewer_rows_than_coefficients(p, seed):
    rows = simulate(200, p, rank=3, sizes=(1, 3), noise=1, seed=seed)
    assert_optimal(rows.fit(), rows)


def test_fewer_groups_than_coefficients_and_little_noise():
    rows = simulate(3, 4, noise=1e-3, seed=246)
    post = rows.fit()
    prior = post.prior
    expected = dense_evidence(rows, prior.mean, prior.cov, prior.noise_var)
    assert_allclose(post.log_evidence.sum(), expected, rtol=1e-6)
    assert np.linalg.matrix_rank(prior.cov) == 2


def test_each_group_is_its_fit_under_the_learnt_prior():
    rows = simulate(rank=1)
    post = rows.fit()
    assert type(post.prior) is blm.Gaussian
    assert post.prior.include_intercept
    assert post.ok.all()
    fixed = blm.fit(rows.X, rows.y, post.prior, groups=rows.groups)
    assert_allclose(post.coef.mean, fixed.coef.mean, atol=1e-10)
    assert_allclose(post.coef.cov, fixed.coef.cov, atol=1e-10)
    assert_allclose(post.log_evidence, fixed.log_evidence)
    assert_allclose(post.noise_var.mean, post.prior.noise_var)
    assert f"noise_var={post.prior.noise_var:.6g}" in str(post.summary())


@pytest.mark.parametrize(
    ("scale", "offset", "unit", "weight"),
    [([1e-60, 1e40], 0, 1e-30, 1), ([60, 1], [1.7e9, -1e4], 1e6, 1e-12), (-1, 3, 1, 1e20)],
)
def test_units_and_offsets_do_not_matter(scale, offset, unit, weight):
    rows = simulate(rank=2)
    moved = Rows(rows.X * scale + offset, (rows.y + 1e4) * unit, rows.groups)
    post = moved.fit(weights=np.full(len(rows.y), weight))
    asked = rows.groups + 5  # some are unseen
    ours, expected = post.predict(moved.X, groups=asked, weights=weight), rows.fit()
    expected = expected.predict(rows.X, groups=asked)
    assert_allclose(ours.mean / unit - 1e4, expected.mean, atol=1e-6)
    assert_allclose(ours.std / unit, expected.std, rtol=1e-6)
    first = rows.groups == 0
    assert_allclose(
        post[0].predict(moved.X[first]).mean, post[:2].predict(moved.X[first], groups=0).mean
    )
    assert_allclose(post[0].log_evidence, post.log_evidence[0])


def test_counts_repeat_rows_and_an_empty_group_has_the_prior():
    rows = simulate()
    counts = np.random.default_rng(0).integers(1, 4, len(rows.y)) * (rows.groups != 3)
    post, repeated = rows.fit(counts=counts), Rows(*(a.repeat(counts, 0) for a in rows)).fit()
    assert_allclose(np.delete(post.coef.mean, 3, 0), repeated.coef.mean, atol=1e-7)
    assert_allclose(post.coef.mean[3], post.prior.mean)
    assert_allclose(post.coef.cov[3], post.prior.cov)
    assert post.log_evidence[3] == 0


def test_unseen_labels_get_the_prior_predictive():
    rows = simulate()
    post, labels = rows.fit(), np.array([99, 4, -7, 99, 2])
    X, prior = rows.design()[:5], post.prior
    new = post.predict(X[:, 1:], groups=labels)
    cov = X @ prior.cov @ X.T * (labels == labels[:, None]) + prior.noise_var * np.eye(5)
    mean, seen = X @ prior.mean, [1, 4]
    known = post.predict(X[seen, 1:], groups=labels[seen])
    mean[seen], cov[np.ix_(seen, seen)] = known.mean, known.cov
    assert_allclose(new.mean, mean)
    assert_allclose(new.cov, cov)
    assert_allclose(new.var, np.diag(cov))
    draws = (new.sample(40_000, rng=0) - mean) / new.std
    assert_allclose(draws.T @ draws / len(draws), cov / np.outer(new.std, new.std), atol=0.03)
    assert_allclose(post.predict(X[0, 1:], groups="new").mean, mean[0])
    with pytest.raises(ValueError, match="unseen"):
        post.group(99)


@pytest.mark.parametrize("index", [slice(None), slice(3, 9), 4])
def test_parts_and_copies_keep_the_learnt_prior(index, tmp_path):
    post = simulate(rank=2).fit()
    part = post[index]
    blm.save(part, tmp_path / "part")
    for copy in (part, pickle.loads(pickle.dumps(part)), blm.load(tmp_path / "part")):
        assert copy.prior == post.prior
        assert_allclose(copy.coef.mean, post.coef.mean[index], rtol=1e-12)


def test_update_tunes_afresh_but_not_in_a_part(tmp_path):
    rows = simulate()
    early = rows.groups < 20
    blm.save(Rows(*(a[early] for a in rows)).fit(), tmp_path / "post")
    post, (X, y, groups) = blm.load(tmp_path / "post"), (a[~early] for a in rows)
    assert_allclose(post.update(X, y, groups=groups).coef.mean, rows.fit().coef.mean, atol=1e-7)
    one, stream = post.group(2).update(X, y), post.group(2).stream()
    stream.update(X, y)
    assert one.prior == post.prior
    assert_allclose(stream.posterior.coef.mean, one.coef.mean)


def test_stacks_and_responses_are_groups():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8, 2))
    Y = X @ rng.normal(size=(2, 15)) + rng.normal(size=(8, 15))
    expected = Rows(np.tile(X, (15, 1)), Y.T.ravel(), np.repeat(range(15), 8)).fit()
    stack, responses = (
        blm.fit(np.tile(X, (15, 1, 1)), Y.T, blm.Pooled()),
        blm.fit(X, Y, blm.Pooled()),
    )
    assert_allclose(stack.coef.mean, expected.coef.mean, atol=1e-7)
    assert_allclose(responses.predict(X).std, stack.predict(X).std.T, atol=1e-7)
    assert_allclose(responses.log_evidence, expected.log_evidence, atol=1e-7)


def test_frames_and_sparse_rows():
    pd = pytest.importorskip("pandas")
    rows = simulate()
    frame = pd.DataFrame(rows.X, columns=["a", "b"]).assign(y=rows.y, g=rows.groups.astype(str))
    post, expected = blm.fit(frame, "y", blm.Pooled(), groups="g"), rows.fit()
    expected = expected.predict(rows.X, groups=rows.groups + 1000 * (rows.groups == 1)).std
    assert_allclose(post.predict(frame.replace({"g": {"1": "new"}})).std, expected)
    X = sparse.csr_array(rows.X)
    post = rows._replace(X=X).fit()
    assert_allclose(post.predict(X, groups=rows.groups + 1000 * (rows.groups == 1)).std, expected)


def test_dask_chunks_agree_on_an_unseen_group():
    da = pytest.importorskip("dask.array")
    rows = simulate()
    post = Rows(*(da.from_array(a, chunks=50) for a in rows)).fit()
    assert_allclose(post.coef.mean, rows.fit().coef.mean, atol=1e-7)
    labels = da.from_array(np.array([3, 77, 88, 88, 99, 3]), chunks=3)
    new = post.predict(da.ones((6, 2), chunks=3), groups=labels, noise=False)
    draws = np.asarray(new.sample(5, rng=0))
    assert_allclose(draws[:, [0, 2]], draws[:, [5, 3]])
    assert len(np.unique(draws[0, [1, 2, 4]])) == 3


def test_workers_do_not_matter():
    rows = simulate(5_000, 5)
    assert_array_equal(rows.fit(workers=1).coef.mean, rows.fit(workers=3).coef.mean)


def test_a_miss_warns(monkeypatch):
    monkeypatch.setattr(newton, "MOST_STEPS", 1)
    with pytest.warns(blm.ConvergenceWarning, match="still promised") as caught:
        simulate().fit()
    assert caught[0].filename == __file__


REFUSED = {
    "constant": (lambda r: r._replace(X=r.X * [1, 0] + 3), "mean.*x1"),
    "zero": (lambda r: r._replace(X=r.X * [1, 0]), "mean.*x1"),
    "duplicate": (lambda r: r._replace(X=r.X[:, [0, 0]]), "mean.*x0.*x1"),
    "one group": (lambda r: r._replace(groups=0 * r.groups), "at least two"),
    "one row each": (lambda r: r._replace(groups=np.arange(len(r.y))), "cannot tell the noise"),
    "constant y": (lambda r: r._replace(y=0 * r.y + 0.1), "no noise"),
    "one exact fit": (lambda r: r._replace(y=r.X @ [0.1, 3] + 1e5), "no noise"),
    "exact fits": (lambda r: simulate(noise=0), "no noise"),
    "exact fits of rank one": (lambda r: simulate(noise=0, rank=1), "no noise"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_says_why_there_is_no_answer(case):
    change, message = REFUSED[case]
    with pytest.raises(blm.ImproperPosteriorError, match=message):
        change(simulate()).fit()


def test_refuses_what_is_not_groups():
    X, y, groups = simulate()
    with pytest.raises(ValueError, match="needs groups="):
        blm.fit(X, y, blm.Pooled())
    with pytest.raises(ValueError, match="1 to 64 coefficients; got 65"):
        blm.fit(np.ones((len(y), 64)), y, blm.Pooled(), groups=groups)
    for start in (
        lambda: blm.Stream(2, blm.Pooled()),
        lambda: blm.StreamBank(3, 2, blm.Pooled()),
        lambda: blm.rolling(X, y, blm.Pooled(), groups=groups),
    ):
        with pytest.raises(TypeError, match="cannot go row by row"):
            start()
