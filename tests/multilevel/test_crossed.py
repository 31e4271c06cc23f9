"""Models with many crossed levels, whose costly part is interpolated, against exact nodes."""

import pickle

import numpy as np
import pandas as pd
import pytest

import blm

pytest.importorskip("formulaic")


def ratings(n, sd):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=n), "w": rng.uniform(0.5, 2, n)})
    frame["y"] = frame.x + rng.normal(size=n) / np.sqrt(frame.w)
    for name, levels, scale in [("a", 300, 1), ("b", 40, sd), ("c", 6, 0.3)]:
        frame[name] = rng.integers(0, levels, n)
        frame["y"] += scale * rng.normal(size=levels)[frame[name]]
    frame["block"] = frame.a // 10
    return frame


@pytest.mark.parametrize(
    ("terms", "n", "sd"),
    [
        ("(1 | a) + (1 | b) + (1 | c)", 4_000, 0.7),
        ("(1 | a) + (1 | b)", 900, 0.0),  # where the variance of b has a long tail
        ("(1 | a) + (1 | block) + (1 | b) + (1 + x | c)", 3_000, 0.7),
    ],
)
def test_interpolation_changes_no_result(monkeypatch, terms, n, sd):
    frame, prior = ratings(n, sd), blm.Ridge(1.0)
    # Lower limits send a small model down the path of a large one.
    monkeypatch.setattr("blm._solvers.multilevel.crossed._MOST_TAIL", 16)
    monkeypatch.setattr("blm._solvers.multilevel.crossed._LEAST_LARGE", 16)
    quick = pickle.loads(pickle.dumps(blm.fit(f"y ~ x + {terms}", frame, prior, weights="w")))
    monkeypatch.setattr("blm._solvers.multilevel.crossed._LEAST_LARGE", np.inf)
    exact = blm.fit(f"y ~ x + {terms}", frame, prior, weights="w")
    for read in (lambda p: p.coef, lambda p: p.group_sd("a"), lambda p: p.group_sd("b")):
        ours, theirs = read(quick), read(exact)
        np.testing.assert_array_less(abs(ours.mean - theirs.mean), 0.01 * theirs.std)
        np.testing.assert_allclose(ours.std, theirs.std, rtol=0.01)
    assert quick.log_evidence == pytest.approx(exact.log_evidence, abs=0.01)


def test_a_few_costly_nodes_stand_for_all(monkeypatch):
    frame = ratings(6_000, 0.7)
    formula, new = "y ~ x + (1 | a) + (1 | b)", frame[:20].assign(b=np.r_[:10, 100:110])
    every = blm.fit(formula, frame)
    monkeypatch.setattr("blm._solvers.multilevel.solution._COSTLY_NODE", 0)
    few = blm.fit(formula, frame)
    assert 2 * few.solved.solution.nodes.count <= every.solved.solution.nodes.count
    for read in (lambda p: p.coef, lambda p: p.varying("b"), lambda p: p.predict(new, noise=False)):
        ours, theirs = read(few), read(every)
        np.testing.assert_allclose(ours.std, theirs.std, rtol=2e-4)
        errors = np.subtract(ours.interval(0.99), theirs.interval(0.99))
        assert (abs(errors) < 2e-3 * theirs.std).all()


@pytest.mark.parametrize("terms", ["(1 + x | a) + (1 | b)", "(1 | a) + (1 | block) + (1 | c)"])
def test_many_predictions_are_as_a_few_at_a_time(terms):
    frame = ratings(900, 0.7)
    post, new = blm.fit(f"y ~ x + {terms}", frame), frame.copy()
    new.loc[:4, "a"], new.loc[3:8, ["b", "c"]], new.loc[10, "x"] = 999, 999, np.nan
    many, few = post.predict(new), post.predict(new[:30])
    np.testing.assert_allclose(many.mean[:30], few.mean, atol=1e-11)
    np.testing.assert_allclose(many.std[:30], few.std, rtol=1e-11)
