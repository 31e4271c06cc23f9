"""Stacks, groups and many responses: each model is its own single fit."""

import datetime
import pickle
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
import oracle
import pandas as pd
import pytest
import specimens
from numpy.testing import assert_allclose, assert_array_equal

import blm

KINDS = ["stack", "responses", "groups"]


class Case(NamedTuple):
    """A stack of rows, which can be handed to blm as any kind of batch."""

    kind: str
    X: np.ndarray
    y: np.ndarray

    def arguments(self, rows=slice(None), **factors):
        """Return the keywords of a fit on some rows of each model. Factors are (B, n)."""
        X = self.X[:, rows]
        per_row = {name: value[:, rows] for name, value in {"y": self.y, **factors}.items()}
        if self.kind == "stack":
            return {"X": X, **per_row}
        if self.kind == "responses":
            return {"X": X[0]} | {name: value.T for name, value in per_row.items()}
        B, n, p = X.shape
        order = np.random.default_rng(0).permutation(B * n)
        flat = {name: value.ravel()[order] for name, value in per_row.items()}
        return {"X": X.reshape(B * n, p)[order], "groups": 10 * (order // n), **flat}

    def predict(self, post, X, **options):
        """Return every model's predictive at X, and a function that lays it out as (..., B, m)."""
        if self.kind == "groups":
            groups = np.repeat(post.groups, len(X))
            options = {k: np.tile(v, len(post)) if np.ndim(v) else v for k, v in options.items()}
            new = post.predict(np.tile(X, (len(post), 1)), groups=groups, **options)
            return new, lambda values: values.reshape(*values.shape[:-1], len(post), len(X))
        return post.predict(X, **options), (lambda v: v.mT if self.kind == "responses" else v)


def make_case(kind, B=5, n=40, p=4):
    rng = np.random.default_rng([B, n, p])
    X = rng.normal(rng.normal(size=(B, 1, p)), 1, (B, n, p))
    if kind == "responses":
        X[:] = X[0]
    signal = np.vecdot(X, rng.normal(size=(B, 1, p))) + rng.normal(size=(B, 1))
    return Case(kind, X, signal + rng.uniform(0.3, 2, (B, 1)) * rng.normal(size=(B, n)))


@pytest.fixture(params=KINDS)
def case(request):
    return make_case(request.param)


def assert_identical(actual, desired):
    assert_array_equal(actual.coef.mean, desired.coef.mean)
    assert_array_equal(actual.coef.std, desired.coef.std)
    assert_array_equal(actual.groups, desired.groups, strict=True)


def test_each_model_matches_the_dense_formula(case, model, intercept, weighting):
    factors = {name: np.array([np.roll(v, i) for i in range(5)]) for name, v in weighting.items()}
    post = blm.fit(**case.arguments(**factors), prior=model.prior, intercept=intercept)
    assert post.ok.tolist() == [True] * 5
    for i, one in enumerate(post):
        own = {name: values[i] for name, values in factors.items()}
        exact = model.exact(case.X[i], case.y[i], intercept=intercept, **own)
        oracle.assert_posterior(one, exact)
    oracle.assert_members(post, list(post))


def test_each_read_is_that_of_the_single_fit(case, model, intercept):
    options = {"prior": model.prior, "intercept": intercept}
    post = blm.fit(**case.arguments(), **options)
    singles = [blm.fit(X, y, **options) for X, y in zip(case.X, case.y, strict=True)]
    reads = [
        lambda post: post.coef.cov,
        lambda post: np.stack(post.coef.interval(0.9), axis=-1),
        lambda post: post.coef.logpdf(0.3),
        lambda post: post.noise_var.quantile(0.2),
        lambda post: post.contrast(np.ones((2, len(post.names)))).cov,
        lambda post: post.contrast(np.ones(len(post.names))).std,
    ]
    for read in reads:
        assert_allclose(read(post), [read(one) for one in singles], rtol=1e-8, atol=1e-13)
    X_new = np.random.default_rng(0).normal(size=(5, 4))  # as many rows as models
    for keywords in [{}, {"noise": False}, {"weights": np.arange(1.0, 6)}]:
        new, by_model = case.predict(post, X_new, **keywords)
        for name in ["mean", "std", "mean_var", "noise_var"]:
            expected = [getattr(one.predict(X_new, **keywords), name) for one in singles]
            assert_allclose(by_model(getattr(new, name)), expected, rtol=1e-8, err_msg=name)


@pytest.mark.parametrize(
    "prior", [blm.GPrior(), blm.Ridge(2.0), blm.Gaussian(cov=1.0, noise_var=2.0)], ids=repr
)
def test_evidence(case, prior):
    weights = 1 + np.arange(200).reshape(5, 40) % 7
    post = blm.fit(**case.arguments(weights=weights), prior=prior)
    rows = zip(case.X, case.y, weights, strict=True)
    expected = [blm.fit(X, y, prior, weights=w).log_evidence for X, y, w in rows]
    assert_allclose(post.log_evidence, expected, rtol=1e-11)


@pytest.mark.parametrize("kind", ["stack", "responses"])
def test_one_vector_of_weights_serves_every_model(kind, weighting):
    case = make_case(kind)
    singles = [blm.fit(X, y, **weighting) for X, y in zip(case.X, case.y, strict=True)]
    oracle.assert_members(blm.fit(**case.arguments(), **weighting), singles)


def test_each_model_drops_its_own_missing_rows(case):
    case.y[1, :3] = case.y[4, 20] = case.X[:, 7, 2] = np.nan
    with pytest.raises(ValueError, match=r"missing value .* row \d+, column 2"):
        blm.fit(**case.arguments())
    post = blm.fit(**case.arguments(), missing="drop")
    assert post.n.tolist() == [39, 36, 39, 39, 38]
    assert "9 dropped" in str(post.summary())
    keep = np.isfinite(case.y + case.X.sum(axis=-1))
    oracle.assert_members(post, [blm.fit(case.X[i, k], case.y[i, k]) for i, k in enumerate(keep)])
    case.y[2, 9] = np.inf
    with pytest.raises(ValueError, match="y must be finite"):
        blm.fit(**case.arguments(), missing="drop")


@pytest.mark.parametrize(("B", "n"), [(700, 60), (3, 30_000)])
@pytest.mark.parametrize("kind", KINDS)
def test_workers_change_no_bit(kind, B, n):
    case = make_case(kind, B, n, 9)
    post = blm.fit(**case.arguments(), workers=1)
    oracle.assert_members(post, [blm.fit(X, y) for X, y in zip(case.X, case.y, strict=True)])
    for workers in (2, 7):
        assert_identical(blm.fit(**case.arguments(), workers=workers), post)


def test_joint_predictive_covariance(case):
    post, X_new = blm.fit(**case.arguments()), case.X[0, :3]
    blocks = [one.predict(X_new).cov for one in post]
    if case.kind == "groups":
        blocks = np.block([[a * (i == j) for j in range(5)] for i, a in enumerate(blocks)])
    assert_allclose(case.predict(post, X_new)[0].cov, blocks, rtol=1e-9)


def test_a_stack_predicts_rows_of_each_models_own():
    case = make_case("stack")
    post = blm.fit(case.X, case.y)
    expected = [one.predict(X).std for one, X in zip(post, case.X, strict=True)]
    assert_allclose(post.predict(case.X).std, expected, rtol=1e-10)
    with pytest.raises(ValueError, match=r"\(5, m, p\)"):
        post.predict(case.X[:4])


def test_draws(case):
    post, S = blm.fit(**case.arguments(), correlated=False), 20_000
    coef, noise_var = post.sample(S, rng=0)
    assert (coef.shape, noise_var.shape) == ((S, 5, 5), (S, 5))
    assert post.sample().coef.shape == (5, 5)
    assert_allclose(noise_var.mean(axis=0), post.noise_var.mean, rtol=0.02)
    new, by_model = case.predict(post, case.X[0, :3])
    for draws, mean, std in [
        (coef, post.coef.mean, post.coef.std),
        (by_model(new.sample(S, rng=1)), by_model(new.mean), by_model(new.std)),
    ]:
        z = (draws - mean) / std
        assert np.abs(z.mean(axis=0)).max() < 4.5 / S**0.5
        assert_allclose(z.std(axis=0), 1, atol=0.03)
        assert np.abs((z[:, 0] * z[:, 1]).mean(axis=0)).max() < 4.5 / S**0.5  # independent models


def test_tables(case):
    post = blm.fit(**case.arguments())
    table = post.to_pandas(0.8)
    label = 30 if case.kind == "groups" else 3
    assert table.index.names[1:] == ["term"]
    pd.testing.assert_frame_equal(table.loc[label], blm.fit(case.X[3], case.y[3]).to_pandas(0.8))
    assert "Models: 5" in str(post.summary())
    assert post.summary()._repr_html_().count("<tr>") == 1 + 25


def test_update_is_a_fit_on_all_the_rows(case, model):
    weights = 1 + np.arange(200).reshape(5, 40) % 7
    first = blm.fit(**case.arguments(slice(15), weights=weights), prior=model.prior)
    post = first.update(**case.arguments(slice(15, None), weights=weights))
    rows = zip(case.X, case.y, weights, strict=True)
    oracle.assert_members(post, [blm.fit(X, y, model.prior, weights=w) for X, y, w in rows])
    assert first.n.tolist() == [15] * 5


def test_update_refuses_other_models(case):
    post = blm.fit(**case.arguments())
    with pytest.raises(ValueError, match="same models"):
        post.update(case.X[0], case.y[0])


def test_update_brings_new_groups(data):
    X, y = data
    groups = np.array(["m", "z"] * 10 + ["a", "m"] * 10)
    post = blm.fit(X[:20], y[:20], groups=groups[:20]).update(X[20:], y[20:], groups=groups[20:])
    assert post.groups.tolist() == ["a", "m", "z"]
    oracle.assert_members(post, [blm.fit(X[groups == g], y[groups == g]) for g in "amz"])
    assert post.update(X[0], y[0], groups="z").n.tolist() == [10, 20, 11]


def test_indexing(case):
    post = blm.fit(**case.arguments())
    for index in [slice(1, None, 2), [0, 4], np.arange(5) > 2]:
        assert_allclose(post[index].coef.mean, post.coef.mean[index], rtol=1e-12)
    assert_allclose(post[-1].coef.mean, post.coef.mean[4], rtol=1e-12)
    with pytest.raises(IndexError, match="out of range"):
        post[5]


def test_one_column_of_responses_is_a_batch_of_one(data):
    X, y = data
    post = blm.fit(X, y[:, None])
    assert (post.coef.mean.shape, post.predict(X).mean.shape) == ((1, 5), (40, 1))


def test_save_and_pickle(case, model, tmp_path):
    post = blm.fit(**case.arguments(), prior=model.prior)
    blm.save(post, tmp_path / "batch")
    for twin in [blm.load(tmp_path / "batch"), pickle.loads(pickle.dumps(post))]:
        assert_identical(twin, post)
        assert_identical(twin.update(**case.arguments()), post.update(**case.arguments()))


@pytest.mark.parametrize("kind", KINDS)
def test_files_of_version_1_stay_readable(kind):
    post = blm.load(Path(__file__).parents[1] / "saved" / f"v1-{kind}.npz")
    X, Y = specimens.X, specimens.Y
    members = {
        "stack": [(X[:20], Y[:20]), (X[20:], Y[20:])],
        "responses": [(X, Y), (X, Y**2), (X, -Y)],
        "groups": [(X[arm == specimens.ARMS], Y[arm == specimens.ARMS]) for arm in range(3)],
    }[kind]
    for one, rows in zip(post, members, strict=True):
        oracle.assert_posterior(one, oracle.ridge(*rows, 0.5))
    if kind == "groups":
        assert post.groups.tolist() == [("a", datetime.date(2020, 1, day)) for day in (1, 2, 3)]


def test_very_unequal_groups(rng):
    sizes = [200_000, 1, 2, 3, 17, 9_000, 1, 64, 65]
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X, y = oracle.make_data(len(groups), 4)
    X += 1e6 * groups[:, None]  # each group needs an origin of its own
    prior = blm.NormalInverseGamma(cov=1.0, nu=3.0, s=1.0)
    post = blm.fit(X, y, prior, groups=groups)
    assert post.n.tolist() == sizes
    oracle.assert_members(
        post, [blm.fit(X[groups == g], y[groups == g], prior) for g in post.groups]
    )


def test_one_bad_group_does_not_stop_the_others():
    with pytest.warns(UserWarning, match="1 of 2 groups"):
        post = blm.fit([1, 2, 3, 4, 0, 0, 0], [3, 5, 8, 9, 1, 2, 4], groups=[0] * 4 + [1] * 3)
    assert post.ok.tolist() == [True, False]
    assert_allclose(post.coef.mean, [[1, 2.1], [np.nan, np.nan]])


@pytest.mark.parametrize("prior", [blm.Flat(), blm.GPrior(), blm.Ridge(1.0)], ids=repr)
def test_flagged_models_are_nan_and_spoil_no_other(case, prior):
    counts = np.ones((5, 40))
    counts[1], counts[3, 1:] = 0, 0
    with pytest.warns(UserWarning, match="2 of 5") as caught:
        post = blm.fit(**case.arguments(counts=counts), prior=prior, correlated=False)
    assert [warning.filename for warning in caught] == [__file__]
    assert post.ok.tolist() == [True, False, True, False, True]
    whole = blm.fit(**case.arguments(), prior=prior)

    def reads(post):
        new, by_model = case.predict(post, case.X[0, :3])
        yield from [post.coef.mean, post.coef.std, post.coef.cov, *post.coef.interval()]
        yield from [post.noise_var.mean, post.noise_var.std, post.noise_var.cdf(1.0)]
        yield from map(by_model, [new.mean, new.std, new.logpdf(0.0), new.noise_var])
        if prior != blm.Flat():
            yield post.log_evidence

    for ours, theirs in zip(reads(post), reads(whole), strict=True):
        assert np.isnan(ours[~post.ok]).all()
        assert_allclose(ours[post.ok], theirs[post.ok], rtol=1e-9)
    assert_array_equal(np.isfinite(post.sample(2, rng=0).coef[1, :, 0]), post.ok)
    assert "2 with no posterior" in str(post.summary())
    with pytest.raises(blm.ImproperPosteriorError):
        post[1]
    assert post.update(**case.arguments()).ok.all()


@pytest.mark.parametrize("kind", ["stack", "groups"])
def test_hard_members_take_their_own_routes(kind):
    case = make_case(kind, B=19)
    easy = blm.fit(**case.arguments())
    case.X[2] = case.X[2, :, :1] + 1e-6 * case.X[2]
    case.y[9] = case.X[9].sum(axis=1) + 1e-7 * case.y[9]
    post = blm.fit(**case.arguments())
    for i in (2, 9):
        exact = oracle.conjugate(case.X[i], case.y[i])
        assert_allclose([post.coef.scale[i]], [exact.scale], rtol=1e-7)
        oracle.assert_within(post.coef.mean[i], exact.mean, exact.scale, 1e-6)
    others = np.delete(np.arange(19), [2, 9])
    assert_array_equal(post.coef.mean[others], easy.coef.mean[others])


@pytest.mark.parametrize("k", [104, 105, 431])
@pytest.mark.parametrize("hard", ["none", "X", "y"])
def test_hundreds_of_responses(k, hard, rng):
    X = rng.normal(size=(90, 6))
    if hard == "X":
        X = X[:, :1] + 1e-5 * X
    noise = np.where((np.arange(k) % 100 == 3) & (hard == "y"), 1e-7, 1)
    Y = X @ rng.normal(size=(6, k)) + noise * rng.normal(size=(90, k))
    Y *= 10.0 ** rng.integers(-6, 7, k)
    post = blm.fit(X[:50], Y[:50]).update(X[50:], Y[50:])
    for ours in (post, blm.fit(X, Y)):
        oracle.assert_members(ours, [blm.fit(X, y) for y in Y.T], 1e-9 if hard == "none" else 1e-6)


def test_batches_of_batches(case):
    def batch(rows):
        arguments = case.arguments(rows)
        return arguments["X"], arguments["y"], None, None, arguments.get("groups")

    stats = blm.SufficientStats.from_batches(map(batch, [slice(0), slice(1), slice(1, None)]))
    oracle.assert_members(blm.fit(stats), list(blm.fit(**case.arguments())))


def test_a_memory_map_is_read_in_constant_memory(tmp_path):
    table = np.column_stack(oracle.make_data(400_000, 5)).astype("f4")
    np.save(tmp_path / "table.npy", table)
    mapped = np.load(tmp_path / "table.npy", mmap_mode="r")
    stack = mapped.reshape(4, -1, 6)
    pieces = ((part[:, :4], part[:, 4:]) for part in np.split(mapped, 50))
    tracemalloc.start()
    try:
        stacked = blm.fit(stack[..., :5], stack[..., 5], workers=2)
        responses = blm.fit(mapped[:, :4], mapped[:, 4:], workers=2)
        merged = blm.fit(blm.SufficientStats.from_batches(pieces))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(table)
    oracle.assert_members(
        stacked, [blm.fit(part[:, :5], part[:, 5]) for part in np.split(table, 4)]
    )
    for post in (responses, merged):
        oracle.assert_members(post, [blm.fit(table[:, :4], y) for y in table.T[4:]])


def test_what_cannot_fit_in_memory_is_refused():
    def ones(*shape):
        return np.broadcast_to(1.0, shape)

    post = blm.fit(**make_case("stack", 3000, 8, 1).arguments())
    requests = [
        lambda: blm.fit(ones(10**10, 30, 20), ones(10**10, 30)),
        lambda: blm.fit(ones(10**5, 3000), ones(10**5), groups=np.arange(10**5)),
        lambda: blm.fit(ones(30, 20), ones(30, 10**11)),
        lambda: post.sample(10**9),
        lambda: post.predict(ones(10**9, 1)),
        lambda: post.predict(ones(4000, 1)).cov,
    ]
    for request in requests:
        with pytest.raises(MemoryError, match=r"would take [\d,.]+ GiB.*; \w+"):
            request()


def test_a_stack_of_no_models():
    post = blm.fit(np.empty((0, 9, 2)), np.empty((0, 9)))
    assert (len(post), post.coef.std.shape) == (0, (0, 3))
    assert post.predict(np.ones((4, 2))).mean.shape == (0, 4)
