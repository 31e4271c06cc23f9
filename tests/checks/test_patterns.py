"""`diagnose` finds curves, unequal spread and serial correlation, and not in sound models."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import blm

SLOW = ["pooled", "multilevel"]
LAYOUTS = ["plain", "sorted", "counts", "sparse", "absorbed", "groups", *SLOW]


def sound_model(seed, layout):
    """A sound fit with skewed columns and dummies, and the arguments that diagnose takes."""
    rng = np.random.default_rng(seed)
    has_levels = LAYOUTS.index(layout) >= LAYOUTS.index("absorbed")
    n = rng.choice([60, 200, 600] if has_levels else [12, 20, 50, 200, 2000])
    p = rng.choice([1, 2, 3] if has_levels or n < 50 else [1, 3, 8, 20])
    shapes = [
        lambda: rng.normal(size=n),
        lambda: rng.uniform(size=n),
        lambda: rng.lognormal(size=n),
        lambda: rng.permutation(np.arange(n) < max(6, n * rng.uniform(0.05, 0.5))),
    ]
    X = np.column_stack([shapes[rng.integers(3 if has_levels else 4)]() for _ in range(p)]) * 1.0
    if layout == "sorted":
        X = X[np.argsort(X[:, 0])]
    w = rng.uniform(0.3, 3, n) if rng.integers(2) else np.ones(n)
    y = 3 + X @ rng.normal(size=p) + rng.normal(size=n) / np.sqrt(w)
    given = {"X": X, "y": y, "weights": w}
    if not has_levels:
        priors = [blm.Flat(), blm.Ridge(), blm.GPrior(), blm.NormalInverseGamma(cov=1, nu=4, s=4)]
        if layout == "sparse":
            given["X"] = sparse.csr_array(X)
        if layout == "counts":  # a table of rounded rows
            rows, counts = np.unique(np.c_[X.round(1), y.round(1), w], axis=0, return_counts=True)
            given = {"X": rows[:, :p], "y": rows[:, p], "weights": rows[:, -1], "counts": counts}
        return blm.fit(prior=priors[rng.integers(4)], **given), given
    levels = rng.choice([5, 10, n // 3]) if layout in ("absorbed", "multilevel") else 5
    g = np.arange(n) * levels // n
    y += rng.normal(size=levels)[g]
    if layout in ("groups", "pooled"):
        given["groups"] = g
        return blm.fit(prior=blm.Pooled() if layout == "pooled" else blm.Flat(), **given), given
    frame = pd.DataFrame(X).add_prefix("x")
    formula = "y ~ " + " + ".join(frame) + (" | g" if layout == "absorbed" else " + (1 | g)")
    frame = frame.assign(y=y, g=g, w=w)
    return blm.fit(formula, frame, weights="w"), {"X": frame}


def findings(post, *rows, **options):
    return {finding.kind: finding for finding in post.diagnose(*rows, **options)}


def test_sound_models_are_left_alone():
    cases = [(seed, layout) for layout in LAYOUTS for seed in range(4 if layout in SLOW else 18)]
    models = [sound_model(*case) for case in cases]
    assert sum(bool(post.diagnose(**given)) for post, given in models) < 0.02 * len(models)


def panel(fault, n=400):
    rng = np.random.default_rng(0)
    x, z, noise = rng.uniform(0, 3, n), rng.normal(size=n), rng.normal(size=n)
    g = np.arange(n) % 8
    match fault:
        case "curvature":
            noise += x**2
        case "spread":
            noise *= 0.2 + x
        case "serial":
            for t in range(1, n):
                noise[t] += 0.7 * noise[t - 1]
        case "groups":
            noise *= 1 + 2 * (g == 5)
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": x + z + noise})


@pytest.mark.parametrize("formula", ["y ~ z + x", "y ~ z + x | g", "y ~ z + x + (1 | g)"])
@pytest.mark.parametrize(
    ("fault", "words"), [("curvature", "I(x**2)"), ("spread", "'x'"), ("serial", "Durbin")]
)
def test_each_fault_is_told_from_the_others(formula, fault, words):
    frame = panel(fault)
    found = findings(blm.fit(formula, frame), frame)
    assert found.keys() - {"outliers", "calibration"} == {fault}
    assert words in found[fault]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: X * 1e-30 + 1e-24])
def test_a_curve_is_found_in_any_form_and_in_a_batch(form):
    frame = panel("curvature")
    X, Y = form(frame[["z", "x"]].to_numpy()), np.c_[panel(None).y, frame.y]
    (finding,) = blm.fit(X, Y).diagnose(X, Y)
    assert finding.kind == "curvature"
    assert re.match("In response 1: .* along 'x1'", finding)


def test_anscombes_second_set_is_curved_and_the_remedy_mends_it():
    y = [3.10, 4.74, 6.13, 7.26, 8.14, 8.77, 9.14, 9.26, 9.13, 8.74, 8.10]
    frame = pd.DataFrame({"x": np.arange(4, 15), "y": y})
    assert list(findings(blm.fit("y ~ x", frame), frame)) == ["curvature"]
    assert "curvature" not in findings(blm.fit("y ~ x + I(x**2)", frame), frame)


@pytest.mark.parametrize("bend", [np.square, lambda x: 3 * np.sin(4 * x), lambda x: 4.0 * (x > 1)])
def test_sorting_does_not_make_a_curve_serial(bend):
    frame = panel(None).sort_values("x").assign(y=lambda rows: rows.y + bend(rows.x))
    found = findings(blm.fit("y ~ z + x", frame), frame)
    assert "curvature" in found
    assert "serial" not in found


def test_sorting_by_the_response_is_not_serial():
    frame = panel(None).sort_values("y")
    assert blm.fit("y ~ z + x", frame).diagnose(frame) == []


def test_the_numbers_are_durbin_watsons_and_hc3s():
    frame = panel("serial")
    frame["y"] += frame.z**2 * np.random.default_rng(1).normal(size=400)
    X = np.c_[np.ones(400), frame.z, frame.x]
    influence = np.linalg.pinv(X)
    errors, leverage = frame.y - X @ influence @ frame.y, np.diag(X @ influence)
    sandwich = influence[1] ** 2 @ (errors / (1 - leverage)) ** 2
    ratio = np.sqrt(sandwich / (influence[1] @ influence[1] * (errors @ errors) / 397))
    found = findings(blm.fit("y ~ z + x", frame), frame)
    assert f"'z', which allows for unequal noise, is {ratio:.2f} times" in found["spread"]
    assert f"Watson {(np.diff(errors) ** 2).sum() / (errors @ errors):.2f}" in found["serial"]
    assert re.search(r"Sandwich\(lags=[3-9]\)", found["serial"])


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x + z + (1 | g)", {}), ("y ~ x + z", {"prior": blm.Pooled(), "groups": "g"})],
)
def test_groups_that_differ_in_noise_are_named(formula, options):
    frame = panel("groups")
    found = blm.fit(formula, frame, **options).diagnose(frame)
    assert any(one.kind == "spread" and "differ in noise: 5 scatters" in one for one in found)


@pytest.mark.parametrize(("n", "noise"), [(4, 1), (50, 0), (50, 1e-9)])
def test_too_little_noise_is_seen_without_rows(n, noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    y = X @ [1, 2] + noise * rng.normal(size=n)
    assert list(findings(blm.fit(X, y))) == ["few_noise_rows"]
    assert "few_noise_rows" in findings(blm.fit(X, y), X, y)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | g", "y ~ x + (1 | g)"])
def test_without_rows_it_says_what_it_could_not_check(formula):
    frame = panel(None)
    post = blm.fit(formula, frame)
    found = pickle.loads(pickle.dumps(post.diagnose()))
    assert found == []
    assert not found
    assert "Not checked: curvature" in repr(found)
    assert repr(post.diagnose(frame)) == "[]"


@pytest.mark.parametrize("formula", ["y ~ z + x", "y ~ z + x | g"])
@pytest.mark.parametrize(
    ("fault", "noise", "kinds"),
    [
        ("spread", blm.Sandwich(), []),
        ("serial", blm.Sandwich(), ["serial"]),
        ("serial", blm.Sandwich(lags=8), []),
        ("curvature", blm.Sandwich(lags=8), ["curvature"]),
    ],
)
def test_what_a_sandwich_allows_for_is_not_reported(formula, fault, noise, kinds):
    frame = panel(fault)
    post = blm.fit(formula, frame)
    post.solved.noise_model = noise
    assert list(findings(post, frame)) == kinds
