"""A bank is k separate streams, and Thompson sampling over them."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_posterior, assert_same_posterior
from scipy import stats

import blm

KNOWN = {"mean": 0.2, "cov": 2.0, "noise_var": 0.5, "include_intercept": True}
X, Y = oracle.make_data(120, 4)
ARM = np.random.default_rng(3).permutation(np.arange(120) % 3)


def trained(prior=None, **options):
    bank = blm.StreamBank(3, 4, prior or blm.Gaussian(**KNOWN), **options)
    bank.update(ARM, X, Y)
    return bank


@pytest.mark.parametrize("memory", [{}, {"forget": 0.95}, {"forget": 0.98, "window": 25}], ids=str)
def test_each_stream_is_the_fit_of_its_own_events(model, intercept, memory, rng):
    w, c = rng.choice([0, 0.5, 1, 1, 1, 2, 3], (2, 120))
    bank = blm.StreamBank(3, 4, model.prior, intercept=intercept, **memory)
    for events in (0, slice(1, 100), slice(0), *range(100, 120)):
        bank.update(ARM[events], X[events], Y[events], weight=w[events], count=c[events])
        if events == 110:
            bank.predict(X[0])  # the updates after a read must reach later reads
    one, many = bank.predict(X[0]), bank.predict(X[:7], noise=False)
    assert (len(bank), one.mean.shape, many.mean.shape) == (3, (3,), (7, 3))
    for i in range(3):
        own = np.equal(ARM, i)
        counts = c[own] * oracle.aged_counts(40, **memory)
        exact = model.exact(X[own], Y[own], intercept=intercept, weights=w[own], counts=counts)
        assert_posterior(bank[i], exact)
        assert_allclose(one.quantile(0.9)[i], exact.predict(X[:1]).ppf(0.9)[0], rtol=1e-8)
        assert_allclose(many.interval()[1][:, i], exact.predict(X[:7], False).ppf(0.975), 1e-8)


def test_thompson_draws_each_mean_response_independently(model):
    bank = blm.StreamBank(3, 4, model.prior)
    bank.update(ARM[:30], X[:30], Y[:30])  # few rows, so that a t differs from a Normal
    draws = bank.thompson(np.tile(X[-1], (20_000, 1)), rng=0)
    rng = np.random.default_rng(0)
    singles = np.array([bank.thompson(X[-1], rng=rng) for _ in range(300)])
    for i in range(3):
        own = np.flatnonzero(ARM[:30] == i)
        cdf = model.exact(X[own], Y[own]).contrast(oracle.design(X)[-1]).cdf
        assert stats.kstest(draws[:, i], cdf).pvalue > 1e-4
        assert stats.kstest(singles[:, i], cdf).pvalue > 1e-4
    assert_allclose(stats.spearmanr(draws).statistic, np.eye(3), atol=0.03)


def test_thompson_follows_its_seed():
    bank = trained()
    assert_array_equal(bank.thompson(X[0], rng=1), bank.thompson(X[0], np.random.default_rng(1)))
    assert (bank.thompson(X[0]) != bank.thompson(X[0])).all()


def test_with_one_column_a_vector_is_rows():
    bank = blm.StreamBank(3, 1, blm.Gaussian(cov=1.0, noise_var=1.0, include_intercept=True))
    one = np.array([2.0])
    assert bank.predict(one).mean.shape == (1, 3)
    assert_allclose(bank.thompson(one, 0), [bank.thompson(2.0, 0)], strict=True)


@pytest.mark.parametrize("active", [[0, 2], np.array([2, 0]), [True, False, True]], ids=str)
@pytest.mark.parametrize("rows", [0, slice(5)], ids=["row", "rows"])
def test_only_active_streams_are_drawn_or_need_be_proper(active, rows):
    bank = trained(blm.Flat())
    bank.reset(1)
    draws = bank.thompson(X[rows], rng=0, active=active)
    assert np.isfinite(draws[..., [0, 2]]).all()
    assert_array_equal(draws[..., 1], -np.inf)
    for read in (bank.thompson, bank.predict, lambda _: bank[1]):
        with pytest.raises(blm.ImproperPosteriorError, match="stream 1"):
            read(X[rows])


@pytest.mark.parametrize("active", [[], np.zeros(3, bool)], ids=["indices", "mask"])
@pytest.mark.parametrize("rows", [0, slice(5)], ids=["row", "rows"])
def test_a_draw_needs_an_arm_on_offer(active, rows):
    with pytest.raises(ValueError, match="at least one stream"):
        trained().thompson(X[rows], active=active)
    with pytest.raises(ValueError, match=r"add\(\)"):
        blm.StreamBank(0, 4, blm.Gaussian(**KNOWN)).thompson(X[rows])


@pytest.mark.parametrize("prior", [blm.NormalInverseGamma(cov=1.0), blm.Ridge(1.0)], ids=repr)
def test_an_arm_with_no_reward_does_not_become_certain(prior):
    bank = blm.StreamBank(3, 4, prior)
    bank.update(ARM, X, np.where(ARM == 2, 0, Y))
    with pytest.raises(ValueError, match="stream 2"):
        bank.thompson(X[0])


@pytest.mark.parametrize("memory", [{}, {"window": 25}], ids=str)
def test_streams_are_added_and_reset_in_place(memory):
    bank = trained(**memory)
    before, prior = bank[2], oracle.conjugate(X[:0], [], **KNOWN)
    bank.thompson(X[0])
    assert [bank.add() for _ in range(40)] == list(range(3, 43))
    bank.reset(0)
    for i in (0, 3, 42):
        assert_posterior(bank[i], prior)
        assert_allclose(bank.predict(X[0]).std[i], prior.predict(X[:1]).std()[0])
    assert_same_posterior(bank[2], before, tol=0)
    for i in (0, 42):
        bank.update(i, X[:30], Y[:30])
        counts = oracle.aged_counts(30, **memory)
        assert_posterior(bank[i], oracle.conjugate(X[:30], Y[:30], counts=counts, **KNOWN))


@pytest.mark.parametrize(("which", "aged"), [(None, [0, 1, 2]), (1, [1]), ([2, 0], [0, 2])])
def test_decay_ages_the_chosen_streams(which, aged):
    bank = trained()
    bank.predict(X[0])
    bank.decay(0.25, which)
    for i in range(3):
        own, counts = np.equal(ARM, i), np.full(40, 0.25 if i in aged else 1)
        exact = oracle.conjugate(X[own], Y[own], counts=counts, **KNOWN)
        assert_posterior(bank[i], exact)
        assert_allclose(bank.predict(X[0]).std[i], exact.predict(X[:1]).std()[0])


REFUSED = {
    "index too large": lambda bank: bank.update(3, X[0], Y[0]),
    "negative index": lambda bank: bank.update(-1, X[0], Y[0]),
    "fractional index": lambda bank: bank.update(1.5, X[0], Y[0]),
    "late bad index": lambda bank: bank.update([0, 1, 3], X[:3], Y[:3]),
    "too few indices": lambda bank: bank.update([0, 1], X[:3], Y[:3]),
    "late NaN": lambda bank: bank.update([0, 1, 2], X[:3], [1, 2, np.nan]),
    "late negative weight": lambda bank: bank.update([0, 1], X[:2], Y[:2], weight=[1, -1]),
    "decay index": lambda bank: bank.decay(0.5, [0, 3]),
    "decay factor": lambda bank: bank.decay(2.0),
    "reset index": lambda bank: bank.reset(-1),
    "short mask": lambda bank: bank.thompson(X[0], active=[True, False]),
    "active index": lambda bank: bank.thompson(X[0], active=[3]),
    "short row": lambda bank: bank.thompson(X[0, :3]),
    "infinite row": lambda bank: bank.thompson(np.full(4, np.inf)),
    "item": lambda bank: bank[3],
}


@pytest.mark.parametrize("call", REFUSED.values(), ids=REFUSED)
def test_a_call_that_raises_changes_no_stream(call):
    bank, twin = trained(forget=0.9), trained(forget=0.9)
    with pytest.raises((ValueError, TypeError, IndexError)):
        call(bank)
    for i in range(3):
        assert_same_posterior(bank[i], twin[i], tol=0)


def test_threads_lose_no_event_while_the_bank_grows():
    X, y = oracle.make_data(48_000, 8)
    arm, bank = np.arange(len(y)) % 3, blm.StreamBank(3, 8, blm.Gaussian(**KNOWN))

    def feed(rows):
        bank.update(arm[rows[100:]], X[rows[100:]], y[rows[100:]])
        added = []
        for row in rows[:100]:
            bank.update(arm[row], X[row], y[row])
            added.append(bank.add())
            assert np.isfinite(bank.thompson(X[:2])).all()
        return added

    with ThreadPoolExecutor(4) as pool:
        added = np.concatenate(list(pool.map(feed, np.split(np.arange(len(y)), 4))))
    assert_array_equal(np.sort(added), np.arange(3, 403))
    for i in range(3):
        assert_posterior(bank[i], oracle.conjugate(X[i::3], y[i::3], **KNOWN))


def test_every_way_to_make_a_stream_offers_its_keywords():
    def defaults(function):
        return {name: p.default for name, p in inspect.signature(function).parameters.items()}

    stream = defaults(blm.Stream)
    for maker, lacking in [
        (blm.StreamBank, set()),
        (blm.rolling, {"p", "timed"}),
        (blm.Posterior.stream, {"p", "prior", "intercept", "window"}),
    ]:
        assert {name for name, _ in stream.items() - defaults(maker).items()} == lacking
