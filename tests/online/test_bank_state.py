"""Banks that start from fits, merge, load, take rows back, and send each row to one stream."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import blm

KNOWN = blm.Gaussian(cov=2.0, noise_var=0.5, include_intercept=True)
UNKNOWN = blm.NormalInverseGamma(cov=1.0, nu=4, s=3, include_intercept=True)
PRIORS = [blm.Flat(), KNOWN, UNKNOWN, blm.GPrior(), blm.Ridge()]
each_prior = pytest.mark.parametrize("prior", PRIORS, ids=repr)

rng = np.random.default_rng(0)
X, ARMS = rng.normal(size=(160, 3)) + 5, rng.integers(4, size=160)
Y = (X * rng.normal(size=(4, 3))[ARMS]).sum(axis=1) + rng.normal(size=160)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y, arm=np.array(list("dcba"))[ARMS])


def fed(prior=UNKNOWN, rows=slice(None), k=4, p=3, **options):
    bank = blm.StreamBank(k, p, prior, **options)
    bank.update(ARMS[rows], X[rows], Y[rows])
    return bank


def assert_same(ours, theirs, rtol=1e-7):
    assert len(ours) == len(theirs)
    for i in range(len(ours)):
        assert_allclose(ours[i].coef.mean, theirs[i].coef.mean, rtol, 1e-10)
        assert_allclose(ours[i].coef.std, theirs[i].coef.std, rtol)


@each_prior
def test_a_bank_carries_on_from_groups(prior):
    bank = blm.fit(X[:99], Y[:99], prior, groups=ARMS[:99]).stream()
    bank.update(ARMS[99:], X[99:], Y[99:])
    assert_same(bank, [blm.fit(X[arm == ARMS], Y[arm == ARMS], prior) for arm in range(4)])


def test_a_bank_carries_on_from_any_batch():
    for post in (
        blm.fit(X.reshape(4, 40, 3), Y.reshape(4, 40)),
        blm.fit(X, np.c_[Y, Y**2]),
        blm.fit(X[:2], np.c_[Y, Y**2][:2], UNKNOWN),
        blm.fit(FRAME, "y", groups="arm"),
        blm.fit("y + a ~ b + np.log(c)", FRAME),
        blm.fit(X, Y, groups=np.zeros(160)),
    ):
        assert_same(pickle.loads(pickle.dumps(post.stream())), post)
    post = blm.fit("y ~ a + np.log(b)", FRAME, groups="arm")
    bank = post.stream()
    assert_allclose(bank.predict(FRAME, i=3 - ARMS).std, post.predict(FRAME).std)
    bank.update(3 - ARMS, FRAME)
    assert_same(bank, post.update(FRAME))
    with pytest.raises(ValueError, match="other streams' rows"):
        blm.fit("y ~ lag(a)", FRAME, groups="arm", missing="drop").stream()


def test_a_pooled_bank_starts_new_arms_from_the_population():
    post = blm.fit(X, Y, blm.Pooled(), groups=ARMS)
    bank = post.stream()
    assert_same(bank, blm.fit(X, Y, post.prior, groups=ARMS))
    assert_allclose(bank[bank.add()].coef.mean, post.prior.mean)
    bank[4] = post[1]
    assert_same([bank[4]], [bank[1]])


@pytest.mark.parametrize("prior", [KNOWN, UNKNOWN], ids=repr)
def test_merged_banks_equal_one_that_saw_every_row(prior, tmp_path):
    early = (np.arange(160) < 90) & (ARMS < 3)
    small, large, whole = fed(prior, early, k=3), fed(prior, ~early), fed(prior)
    assert large.add() == whole.add()
    blm.save(large.stats, tmp_path / "stats.npz")
    logs = blm.SufficientStats.from_data(X[early], Y[early], groups=ARMS[early])
    for first in (small.stats, logs):
        for total in (first + large.stats, sum([blm.load(tmp_path / "stats.npz"), first])):
            assert_same(blm.fit(total, prior).stream(), whole)
    snapshot = small.stats
    small.update(0, X[0], 1.0)
    assert_array_equal(snapshot.n, np.bincount(ARMS[early]))
    assert_same(blm.fit(blm.StreamBank(0, 3).stats + whole.stats, prior).stream(), whole)


def test_stats_hold_the_rows_that_a_bank_remembers():
    for options in ({"window": 12}, {"forget": 0.9}):
        bank = fed(**options)
        assert_same(blm.fit(bank.stats, UNKNOWN), bank)


def test_loading_an_arm():
    bank, post = fed(p=["a", "b", "c"]), blm.fit(FRAME[["c", "a", "b"]][:50], Y[:50], UNKNOWN)
    bank.predict(X[0])
    bank[2] = post
    assert_allclose(bank.predict(X[0]).std[2], post.predict(FRAME[:1]).std[0])
    bank.update(2, X[50:], Y[50:])
    bank.remove(2, X[0], Y[0])
    bank[-1] = blm.fit(X, Y).stats
    expected = [fed()[0], fed()[1], blm.fit(X[1:], Y[1:], UNKNOWN), blm.fit(X, Y, UNKNOWN)]
    for wrong, error, words in [
        (blm.fit(X, Y), ValueError, "assign post.stats"),
        (blm.fit(X, Y, UNKNOWN, intercept=False), ValueError, "intercept=False"),
        (blm.fit(X[:, :2], Y, UNKNOWN), ValueError, "same columns"),
        (blm.fit(X, Y, UNKNOWN, groups=ARMS), ValueError, "one model"),
        (blm.fit(X, Y, noise=blm.Sandwich()), ValueError, "Sandwich"),
        (blm.fit("y ~ a + b + c + (1 | arm)", FRAME).stats, ValueError, "merge only"),
        (X, TypeError, "got ndarray"),
    ]:
        with pytest.raises(error, match=words):
            bank[0] = wrong
    assert_same(bank, expected)
    with pytest.raises(ValueError, match="window"):
        fed(window=9)[0] = post


@each_prior
def test_taking_rows_back(prior):
    bank = fed(prior)
    for row in range(150, 160):
        bank.predict(X[0])
        bank.remove(ARMS[row], X[row], Y[row])
    bank.remove(ARMS[120:150], X[120:150], Y[120:150])
    assert_same(bank, fed(prior, slice(120)))
    assert_allclose(bank.predict(X[0]).std, fed(prior, slice(120)).predict(X[0]).std)


def test_a_refused_removal_changes_no_stream():
    bank = fed()
    bank.decay(0.5, 3)
    before, rows = pickle.dumps(bank), np.flatnonzero(ARMS < 3)[:9]
    with pytest.raises(ValueError, match="cannot remove row 8"):
        bank.remove(ARMS[rows], X[rows], Y[rows] + 1e3 * (np.arange(9) == 8))
    with pytest.raises(ValueError, match="cannot remove row 0"):
        bank.remove(0, X[0], 1e3)
    with pytest.raises(ValueError, match="after forgetting"):
        bank.remove(ARMS, X, Y)
    with pytest.raises(IndexError):
        bank.remove(4, X[0], Y[0])
    assert pickle.dumps(bank) == before


def test_removal_from_a_bank_saved_without_a_count_of_its_rows():
    bank = blm.StreamBank(1, 3, UNKNOWN)
    blank = bank.state()["ledgers"]
    bank.update(0, X[:3], Y[:3])
    bank = blm.StreamBank.from_state(bank.state() | {"ledgers": blank})
    bank.remove(0, X[2], Y[2])
    assert_same(bank, [blm.fit(X[:2], Y[:2], UNKNOWN)])


@each_prior
@pytest.mark.parametrize("intercept", [True, False])
def test_each_row_through_its_own_stream(prior, intercept):
    bank, arms = fed(prior, intercept=intercept), np.array([2, 0, 2, 3, 2])
    rows, weights = X[:5], np.arange(1.0, 6)
    for options in ({}, {"noise": False}, {"weights": weights}):
        found, cov = bank.predict(rows, i=arms, **options), np.zeros((5, 5))
        for arm in set(arms):
            own, expected = arms == arm, bank[arm].predict(rows, **options)
            assert_allclose(found.quantile(0.1)[own], expected.quantile(0.1)[own], 1e-6)
            cov[np.ix_(own, own)] = expected.cov[np.ix_(own, own)]
        assert_allclose(pickle.loads(pickle.dumps(found)).cov, cov, 1e-6)
    every = bank.predict(rows).mean
    assert_allclose(bank.predict(rows, i=1).mean, every[:, 1])
    assert_allclose(bank.predict(rows[0], i=arms).mean, every[0, arms])
    assert_allclose(bank.predict(scipy.sparse.csr_array(rows), i=1).mean, every[:, 1])
    assert bank.predict(rows[0], i=1).std.shape == bank.thompson(rows[0], 0, i=1).shape == ()
    assert bank.predict(rows[:0], i=[]).mean.shape == (0,)


@pytest.mark.parametrize("prior", [KNOWN, UNKNOWN], ids=repr)
def test_joint_draws_share_a_stream_and_decisions_do_not(prior):
    bank, arms = fed(prior, slice(60)), [1, 0, 1]
    found = bank.predict(X[:3] + 3, weights=[9, 1, 4], i=arms)
    cov, scale = found.cov, np.outer(found.std, found.std)
    bank.update(ARMS, X, Y)  # which leaves the earlier result alone
    assert_allclose(np.cov(found.sample(20_000, rng=0).T) / scale, cov / scale, atol=0.05)
    mean = bank.predict(X[0], False, i=1)
    draws = bank.thompson(np.tile(X[0], (20_000, 1)), 0, i=1)
    assert_allclose(np.mean(draws[:, None] < mean.quantile([0.1, 0.6]), 0), [0.1, 0.6], atol=0.012)


def test_only_the_streams_asked_must_be_able_to_answer():
    bank = fed(blm.Flat(), k=6)
    stuck = np.c_[X[:20, :2], np.ones(20)]
    bank.update(5, stuck, Y[:20])
    found = bank.predict([X[0], stuck[0], [np.nan, 1, 1]], i=[1, 5, 0]).mean
    own = blm.fit(X[:20, :2], Y[:20]).predict(X[0, :2]).mean
    assert_allclose(found, [bank[1].predict(X[0]).mean, own, np.nan])
    with pytest.raises(blm.ImproperPosteriorError, match="stream 5: cannot predict row 1"):
        bank.predict(X[:2], i=[1, 5])
    with pytest.raises(blm.ImproperPosteriorError, match="stream 4"):
        bank.thompson(X[:2], i=[1, 4])
    with pytest.raises(ValueError, match="one for each of the 3 rows"):
        bank.predict(X[:3], i=[0, 1])
    with pytest.raises(IndexError, match="got -1"):
        bank.predict(X[:2], i=[0, -1])
    with pytest.raises(TypeError, match="give active"):
        bank.thompson(X[0], 0, [0], i=0)
    with pytest.raises(ValueError, match="indexes of x and i differ"):
        bank.predict(FRAME[["a", "b", "c"]], i=pd.Series(ARMS)[::-1])


@pytest.mark.parametrize("prior", [UNKNOWN, blm.Ridge()], ids=repr)
@pytest.mark.parametrize("memory", ["half_life", "window"])
def test_each_row_at_its_own_time(prior, memory):
    bank, times = blm.StreamBank(4, 3, prior, timed=True, **{memory: 90}), np.arange(160.0)
    bank.update(ARMS, X, Y, time=times)
    before, arms, later = pickle.dumps(bank), [3, 1, 3, 3], [170, 165, 200, 170]
    found = bank.predict(X[:4], i=arms, time=later)
    for row, (arm, now) in enumerate(zip(arms, later, strict=True)):
        counts = 0.5 ** ((now - times) / 90) if memory == "half_life" else times > now - 90
        expected = blm.fit(X, Y, prior, counts=counts * (arm == ARMS)).predict(X[row])
        assert_allclose([found.mean[row], found.std[row]], [expected.mean, expected.std], 1e-6)
    assert_allclose(bank.predict(X[:4], i=1, time=165).std[1], found.std[1])
    with pytest.raises(ValueError, match="row 1 is earlier than the last row of stream 3"):
        bank.predict(X[:2], i=[1, 3], time=[170, 10])
    with pytest.raises(ValueError, match="remove cannot be used"):
        bank.remove(ARMS[0], X[0], Y[0])
    assert pickle.dumps(bank) == before


@pytest.mark.parametrize("options", [{"noise": blm.HeavyTailed()}, {"noise_half_life": 9}])
def test_noise_of_its_own_is_inherited_and_cannot_merge(options):
    post, loaded = blm.fit(X, Y, groups=ARMS), blm.StreamBank(4, 3, **options)
    for arm in range(4):
        loaded[arm] = post[arm]
    for bank in (loaded, post.stream(**options)):
        assert_allclose(bank.predict(X, i=ARMS).std, post.predict(X, groups=ARMS).std)
        with pytest.raises(ValueError, match="no sum over them"):
            _ = bank.stats


@pytest.mark.parametrize("time", [None, 7.0])
def test_a_drifting_bank_is_its_streams(time):
    post, options = blm.fit(X, Y, UNKNOWN, groups=ARMS), {"drift": 0.1, "timed": bool(time)}
    bank, stream = post.stream(**options), post[2].stream(**options)
    bank.update(2, X[0], Y[0], time=time)
    stream.update(X[0], Y[0], time=time)
    expected = stream.predict(X[:3], time=time and 9)
    found = bank.predict(X[:4], i=np.array([2, 2, 2, 0]), time=time and 9)
    assert_allclose(found.mean[:3], expected.mean)
    assert_allclose(found.cov[:3, :3], expected.cov)
    assert bank.thompson(X[:2], 0, i=[2, 0], time=time and 9).shape == (2,)
    for call in (
        lambda: bank.stats,
        lambda: bank.remove(2, X[0], Y[0]),
        lambda: bank.__setitem__(0, post[0]),
    ):
        with pytest.raises(ValueError, match="drift"):
            call()
