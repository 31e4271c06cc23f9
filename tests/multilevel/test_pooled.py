"""`Pooled`, against the same model as a formula, a dense quadrature and known truths."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import blm

pytestmark = pytest.mark.filterwarnings("error::blm.ConvergenceWarning")


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray

    def fit(self, **options):
        return blm.fit(self.X, self.y, blm.Pooled(), groups=self.groups, **options)

    def design(self, intercept=True):
        return np.column_stack([np.ones(len(self.y)), self.X]) if intercept else self.X


def simulate(count=30, p=1, *, rank=None, sizes=(1, 12), noise=0.7, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(count), rng.integers(*sizes, count)))
    root = rng.normal(size=(p + 1, p + 1 if rank is None else rank))
    coef = (1 + rng.normal(size=(count, root.shape[1])) @ root.T)[groups]
    X = rng.normal(size=(len(groups), p))
    y = coef[:, 0] + np.vecdot(X, coef[:, 1:]) + noise * rng.normal(size=len(X))
    return Rows(X, y, groups)


def assert_alike(ours, theirs):
    """Two integrations of one model agree to a twentieth of a standard deviation."""
    assert_allclose((ours.mean - theirs.mean) / theirs.std, 0, atol=0.05)
    assert_allclose(ours.std, theirs.std, rtol=0.05)


def correlations(cov, std):
    return cov / std[..., None] / std[..., None, :]


@pytest.mark.parametrize(("p", "intercept"), [(0, True), (1, True), (2, True), (2, False)])
def test_is_the_formula_in_which_every_term_varies(p, intercept):
    rows, rng, names = simulate(12, p, seed=p), np.random.default_rng(0), ["a", "b"][:p]
    rows = rows._replace(X=rows.X + 2)
    given = {"weights": rng.uniform(0.2, 5, len(rows.y)), "counts": rng.integers(1, 3, len(rows.y))}
    frame = pd.DataFrame(rows.X, columns=names).assign(y=rows.y, g=rows.groups)
    terms = " + ".join([str(int(intercept)), *names])
    post, same = (
        rows.fit(intercept=intercept, **given),
        blm.fit(f"y ~ {terms} + ({terms} | g)", frame, **given),
    )
    assert_alike(post.population, same.coef)
    assert_alike(post.noise_var, same.noise_var)
    labels = np.array([99, 4, -7, 99, 2, 4])
    ours = post.predict(rows.X[:6], groups=labels, noise=False, weights=1.0)
    theirs = same.predict(frame[:6].assign(g=labels), noise=False, weights=1.0)
    assert_alike(ours, theirs)
    assert_allclose(correlations(ours.cov - theirs.cov, theirs.std), 0, atol=0.05)


def test_gibbs_chains_agree_with_the_formula():
    rows, names = simulate(15, 6, rank=1, sizes=(5, 25)), list("abcdef")
    frame = pd.DataFrame(rows.X, columns=names).assign(y=rows.y, g=rows.groups)
    terms, post = " + ".join(names), rows.fit(workers=1)
    same = blm.fit(f"y ~ {terms} + ({terms} | g)", frame)
    assert_alike(post.population, same.coef)
    assert_alike(post.noise_var, same.noise_var)
    labels = np.array([99, 4, -7, 0, 2, 9])
    assert_alike(
        post.predict(rows.X[:6], groups=labels, noise=False),
        same.predict(frame[:6].assign(g=labels), noise=False),
    )
    assert_array_equal(rows.fit(workers=3).coef.mean, post.coef.mean)


def test_compare_gives_one_row_a_model():
    rows = simulate()
    posts = {
        "apart": blm.fit(rows.X, rows.y, rows.fit().prior, groups=rows.groups),
        "no slope": rows._replace(X=rows.X[:, :0]).fit(),
    }
    table = blm.compare(dict(reversed(posts.items())))
    assert table.names == list(posts)
    assert_allclose(table.log_evidence, [post.log_evidence.sum() for post in posts.values()])


def test_matches_a_dense_quadrature():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(6, 1)) + rng.normal(size=(6, 4))
    post = blm.fit(np.empty((6, 4, 0)), y, blm.Pooled())
    Z, n = np.eye(6).repeat(4, axis=0), y.size
    scale = np.sqrt(max(y.var(ddof=1) / y.var(axis=1, ddof=1).mean(), 1))
    design, each = np.column_stack([np.ones(n), Z]), np.column_stack([np.ones(7), np.eye(7)[:, 1:]])
    logs, means, variances = [], [], []
    for sd in np.geomspace(1e-4, 1e3, 400):
        precision = design.T @ design + np.diag(np.r_[0, np.full(6, sd**-2)])
        mean = np.linalg.solve(precision, design.T @ y.ravel())
        squares = y.ravel() @ (y.ravel() - design @ mean)
        volume = np.linalg.slogdet(precision).logabsdet + 12 * np.log(sd)
        prior = stats.halfcauchy.logpdf(sd, scale=scale) + np.log(sd)
        logs.append(prior - (volume + (n - 1) * np.log(squares)) / 2)
        means.append(each @ mean)
        variances.append(np.diag(each @ np.linalg.solve(precision, each.T)) * squares / (n - 3))
    weights = np.exp(logs - np.max(logs))
    mean = np.average(means, 0, weights)
    std = np.sqrt(np.average(variances + (means - mean) ** 2, 0, weights))
    assert_allclose((np.r_[post.population.mean, post.coef.mean[:, 0]] - mean) / std, 0, atol=0.02)
    assert_allclose(np.r_[post.population.std, post.coef.std[:, 0]], std, rtol=0.03)


@pytest.mark.parametrize("count", [3, 5, 8])
def test_intervals_cover_with_few_groups(count):
    rng, hits = np.random.default_rng(count), []
    for sd in np.tile([0.2, 1, 4], 50):
        truth = sd * rng.normal(size=(count, 1))
        post = blm.fit(np.empty((count, 6, 0)), truth + rng.normal(size=(count, 6)), blm.Pooled())
        hits.append(
            [
                np.mean(abs(d.cdf(v) - 0.5) < 0.475)
                for d, v in [(post.coef, truth), (post.population, 0)]
            ]
        )
    assert (np.mean(hits, axis=0) >= 0.92).all()


def test_identical_groups_stay_uncertain():
    X, y, _ = simulate(3, sizes=(5, 6))
    post = Rows(np.tile(X, (4, 1)), np.tile(y, 4), np.repeat(range(4), len(y))).fit()
    alone = blm.fit(X, y).coef
    assert_allclose(post.coef.mean, np.tile(alone.mean, (4, 1)))
    assert (post.coef.std > 0.4 * alone.std).all()
    assert (np.diag(post.prior.cov) > 0.2 * alone.var).all()


def test_groups_may_all_have_fewer_rows_than_coefficients():
    population = simulate(200, 2, sizes=(1, 3), noise=1).fit().population
    assert (abs(population.mean - 1) < 3 * population.std).all()


def test_draws_and_covariances_are_joint_across_groups():
    post = simulate(10, rank=0).fit()
    coef, draws = post.coef, post.sample(20_000, rng=0)
    joint = post.predict(np.zeros(10), groups=np.arange(10), noise=False)
    assert correlations(joint.cov, joint.std).mean() > 0.2
    assert_allclose(correlations(np.cov(draws.coef[..., 0].T) - joint.cov, joint.std), 0, atol=0.05)
    own = post.predict([0, 1], groups=3, noise=False).cov
    assert_allclose(post.contrast([[1, 0], [1, 1]]).cov[3], own)
    assert_allclose(coef.cov.diagonal(0, 1, 2), coef.var)
    assert not np.ptp(draws.noise_var, axis=1).any()


@pytest.mark.parametrize("count", [3, 8, 100])
def test_the_prior_has_the_intervals_of_a_new_group(count):
    post, x = simulate(count, sizes=(4, 12)).fit(), np.array([-2.0, 0, 3])
    lower, upper = post.predict(x, groups="new", noise=False).interval(0.95)
    X = np.column_stack([np.ones(3), x])
    assert_allclose(2 * 1.96 * np.sqrt(np.diag(X @ post.prior.cov @ X.T)), upper - lower, rtol=0.15)
    assert_allclose(post.prior.mean, post.population.mean)


def test_parts_and_evidence_hold_the_prior_fixed():
    rows = simulate(rank=1)
    post = rows.fit()
    assert type(post.prior) is blm.Gaussian
    assert post.prior.include_intercept
    assert post.ok.all()
    fixed = blm.fit(rows.X, rows.y, post.prior, groups=rows.groups)
    assert_allclose(post[:].coef.mean, fixed.coef.mean, atol=1e-10)
    assert_allclose(post[:].coef.cov, fixed.coef.cov, atol=1e-10)
    assert_allclose(post.log_evidence, fixed.log_evidence)
    assert_allclose(post.noise_var.quantile(0.5), post.prior.noise_var)
    assert post[0].population is fixed.population is None
    assert f"noise_var={post.prior.noise_var:.6g}" in str(post.summary())


@pytest.mark.parametrize(
    ("scale", "offset", "unit", "weight"),
    [([1e-60, 1e40], 0, 1e-30, 1), ([60, 1], [1.7e9, -1e4], 1e6, 1e-12), (-1, 3, 1, 1e20)],
)
def test_units_and_offsets_do_not_matter(scale, offset, unit, weight):
    rows = simulate(p=2)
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
    assert_allclose(post.coef.var[3, 0], post.predict(0.0, groups=99, noise=False).var)
    assert post.log_evidence[3] == 0


def test_rows_of_an_unseen_label_share_a_new_group():
    rows = simulate()
    post, labels = rows.fit(), np.array([99, 4, -7, 99, 2])
    new = post.predict(rows.X[:5], groups=labels)
    assert_allclose(new.mean[[0, 2, 3]], rows.design()[[0, 2, 3]] @ post.population.mean)
    assert_allclose(new.var, np.diag(new.cov))
    for copy in (new, pickle.loads(pickle.dumps(new))):
        draws = copy.sample(40_000, rng=0)
        assert_allclose(correlations(np.cov(draws.T) - new.cov, new.std), 0, atol=0.03)
    none = post.predict(rows.X[:0], groups=labels[:0])
    assert (none.cov.shape, none.sample(2, rng=0).shape) == ((0, 0), (2, 0))
    with pytest.raises(ValueError, match="unseen"):
        post.group(99)


@pytest.mark.parametrize("index", [slice(None), slice(3, 9), 4])
def test_parts_and_copies_keep_the_learnt_prior(index, tmp_path):
    post = simulate(rank=2).fit()
    part = post[index]
    blm.save(part, tmp_path / "part")
    for copy in (part, pickle.loads(pickle.dumps(part)), blm.load(tmp_path / "part")):
        assert copy.prior == post.prior
        assert_allclose(copy.coef.mean, post[:].coef.mean[index], rtol=1e-12)


def test_update_learns_afresh_but_not_in_a_part(tmp_path):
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
    rows = simulate()
    frame = pd.DataFrame(rows.X, columns=["a"]).assign(y=rows.y, g=rows.groups.astype(str))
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
    new = post.predict(da.ones((6, 1), chunks=3), groups=labels, noise=False)
    draws = np.asarray(new.sample(5, rng=0))
    assert_allclose(draws[:, [0, 2]], draws[:, [5, 3]])
    assert len(np.unique(draws[0, [1, 2, 4]])) == 3


def test_workers_do_not_matter():
    rows = simulate(2_000)
    assert_array_equal(rows.fit(workers=1).coef.mean, rows.fit(workers=3).coef.mean)


REFUSED = {
    "constant": (lambda r: r._replace(X=r.X * [1, 0] + 3), "mean.*x1"),
    "zero": (lambda r: r._replace(X=r.X * [1, 0]), "mean.*x1"),
    "duplicate": (lambda r: r._replace(X=r.X[:, [0, 0]]), "mean.*x0.*x1"),
    "one group": (lambda r: r._replace(groups=0 * r.groups), "at least two"),
    "one row each": (lambda r: r._replace(groups=np.arange(len(r.y))), "cannot tell the noise"),
    "constant y": (lambda r: r._replace(y=0 * r.y + 0.1), "no noise"),
    "one exact fit": (lambda r: r._replace(y=r.X @ [0.1, 3] + 1e5), "no noise"),
    "exact fits": (lambda r: simulate(p=2, noise=0), "no noise"),
    "exact fits of rank one": (lambda r: simulate(noise=0, rank=1), "no noise"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_says_why_there_is_no_answer(case):
    change, message = REFUSED[case]
    with pytest.raises(blm.ImproperPosteriorError, match=message):
        change(simulate(p=2)).fit()


def test_refuses_what_is_not_groups():
    X, y, groups = simulate(p=2)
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
