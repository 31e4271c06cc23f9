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
