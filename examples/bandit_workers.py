"""A bandit served by several processes, which merge what they learn and restart from a file.

In each round, every worker loads the checkpoint and serves some visitors. It hands back the
statistics of those visitors alone, since the checkpoint's own rows must be counted only once.
"""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import blm

FEATURES, WORKERS, VISITORS = 3, 2, 400
PRIOR = blm.NormalInverseGamma(cov=1.0, nu=4, s=4, include_intercept=True)
TRUTH = np.random.default_rng(0).normal(size=(5, FEATURES))  # each arm's true slopes


def serve(checkpoint, seed):
    """Serve some visitors. Return their statistics, and the mean reward lost to wrong choices."""
    rng, serving = np.random.default_rng(seed), blm.load(checkpoint)
    fresh = blm.StreamBank(len(serving), FEATURES, PRIOR)
    regret = 0.0
    for x in rng.normal(size=(VISITORS, FEATURES)):
        arm = serving.thompson(x, rng).argmax()
        means = TRUTH[: len(serving)] @ x
        reward = means[arm] + rng.normal()
        serving.update(arm, x, reward)
        fresh.update(arm, x, reward)
        regret += means.max() - means[arm]
    return fresh.stats, regret / VISITORS


def run(checkpoint, rounds):
    """Start workers and play some rounds. All that outlasts them is in the checkpoint."""
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        for number in rounds:
            jobs = [pool.submit(serve, checkpoint, (number, worker)) for worker in range(WORKERS)]
            news, regrets = zip(*(job.result() for job in jobs), strict=True)
            total = blm.load(checkpoint).stats + sum(news)
            # A save replaces the file in one step, so a crash loses at most the round in hand.
            blm.save(blm.fit(total, PRIOR).stream(), checkpoint)
            print(f"round {number}: regret {np.mean(regrets):.3f}, pulls so far {total.n}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "bandit.npz"
        blm.save(blm.StreamBank(4, FEATURES, PRIOR), checkpoint)
        run(checkpoint, range(3))

        bank = blm.load(checkpoint)
        print(f"restarting from the checkpoint, with a new arm at index {bank.add()}")
        blm.save(bank, checkpoint)
        run(checkpoint, range(3, 6))

        bank = blm.load(checkpoint)
        print(f"{bank.stats.n.sum():,} rows held, of {6 * WORKERS * VISITORS:,} visitors served")


if __name__ == "__main__":
    main()
