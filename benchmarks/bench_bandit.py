"""`StreamBank` as the arms of a Thompson-sampling bandit, beside bayesianbandits and NumPy.

Every side has a standard normal prior on all coefficients and unit noise variance. The peers get
the intercept as a column of ones. The times are per decision.
"""

import numpy as np
import pytest

import blm

ARMS, STEPS = 20, 100
PRIOR = blm.Gaussian(cov=1.0, noise_var=1.0, include_intercept=True)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


@pytest.mark.parametrize("p", [4, 32])
def test_thompson(race, problem, p):
    """The libraries draw in different ways, so it is the arms' posterior means that must agree."""
    bandits = pytest.importorskip("bayesianbandits")
    X, y = problem(100 * ARMS, p)
    pulled = np.arange(len(y)) % ARMS
    x, context = X[0], with_ones(X[:1])
    rng = np.random.default_rng(0)

    bank = blm.StreamBank(ARMS, X.shape[1], PRIOR)
    bank.update(pulled, X, y)
    learners = [
        bandits.NormalRegressor(alpha=1.0, beta=1.0, random_state=rng).fit(
            with_ones(X[pulled == arm]), y[pulled == arm]
        )
        for arm in range(ARMS)
    ]
    arms = [bandits.Arm(arm, learner=learner) for arm, learner in enumerate(learners)]
    agent = bandits.ContextualAgent(arms, bandits.ThompsonSampling(), random_seed=rng)

    def blm_means():
        return bank.predict(x).mean

    def peer_means():
        return np.concatenate([learner.predict(context) for learner in learners])

    def with_blm():
        bank.thompson(x, rng)
        return blm_means

    def with_learners():
        for learner in learners:
            learner.sample(context)
        return peer_means

    def with_agent():
        agent.pull(context)
        return peer_means

    race(
        f"StreamBank.thompson, {ARMS} arms, p = {X.shape[1]}",
        100,
        blm=with_blm,
        peers={"bayesianbandits sample": with_learners, "bayesianbandits pull": with_agent},
    )


def steps_with_blm(X, rewards):
    bank = blm.StreamBank(ARMS, X.shape[1], PRIOR)
    rng = np.random.default_rng(0)
    steps = list(zip(X, rewards.tolist(), strict=True))

    def play():
        for x, reward in steps:
            arm = bank.thompson(x, rng).argmax()
            bank.update(arm, x, reward[arm])
        return lambda: np.array([bank[arm].coef.mean for arm in range(ARMS)])

    return play


def steps_with_numpy(X, rewards):
    q = X.shape[1] + 1
    means, covs = np.zeros((ARMS, q)), np.tile(np.eye(q), (ARMS, 1, 1))
    rng = np.random.default_rng(0)
    steps = list(zip(with_ones(X), rewards.tolist(), strict=True))

    def play():
        for x, reward in steps:
            cov_x = covs @ x
            mean, var = means @ x, cov_x @ x
            arm = (mean + np.sqrt(var) * rng.standard_normal(ARMS)).argmax()
            gain = cov_x[arm] / (1.0 + var[arm])
            means[arm] += gain * (reward[arm] - mean[arm])
            covs[arm] -= np.outer(gain, cov_x[arm])
        return means

    return play


@pytest.mark.parametrize("p", [4, 12, 32])
def test_step(race, problem, p):
    """From one seed both sides draw the same normals, so they must pull and learn alike."""
    X, y = problem(STEPS, p)
    rewards = np.outer(y, np.linspace(-1, 1, ARMS))
    race(
        f"bandit step, {ARMS} arms, p = {X.shape[1]}",
        4,
        blm=steps_with_blm(X, rewards),
        peers={"NumPy Sherman-Morrison": steps_with_numpy(X, rewards)},
        per=len(y),
    )


@pytest.mark.parametrize(("arms", "p"), [(100, 4), (10_000, 4), (10_000, 12)])
def test_each_row_through_its_own_stream(race, problem, arms, p):
    """Each side gives the mean and standard deviation of every row's forecast."""
    X, y = problem(20 * arms, p)
    arms = len(y) // 20  # fewer under --tiny
    post = blm.fit(X, y, PRIOR, groups=np.arange(len(y)) % arms)
    bank, streams = post.stream(), [model.stream() for model in post]
    rows = np.resize(X, (10_000, X.shape[1]))
    chosen = np.random.default_rng(0).permutation(len(rows)) % arms

    def with_bank():
        forecast = bank.predict(rows, i=chosen)
        return np.array([forecast.mean, forecast.std])

    def with_streams():
        forecasts = (streams[i].predict(x) for i, x in zip(chosen.tolist(), rows, strict=True))
        return np.array([(forecast.mean, forecast.std) for forecast in forecasts]).T

    race(
        f"StreamBank.predict(i=), {arms:,} arms, p = {X.shape[1]}",
        100,
        blm=with_bank,
        peers={"a list of streams": with_streams},
        per=len(rows),
    )
