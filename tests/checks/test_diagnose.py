"""`diagnose` is silent on sound models, and names each fault."""

import pickle

import numpy as np
import pytest
from checked import (
    rows,
)

import blm
from blm.checks import diagnosis


def sound_model(seed):
    """A fit whose prior and likelihood suit its rows, and the arguments that diagnose takes."""
    rng = np.random.default_rng(seed)
    n, p = rng.choice([8, 15, 30, 100, 1000]), rng.choice([1, 2, 5, 10, 40, 300])
    intercept, sigma, rho = bool(rng.integers(2)), 10 ** rng.uniform(-2, 2), rng.uniform(0, 0.6)
    X = np.sqrt(1 - rho) * rng.normal(size=(n, p)) + np.sqrt(rho) * rng.normal(size=(n, 1))
    w = rng.uniform(0.5, 2, n) if rng.integers(2) else np.ones(n)
    priors = [
        blm.Ridge(),
        blm.Ridge(tune="evidence"),
        blm.Ridge(1.0),
        blm.Gaussian(cov=sigma**2, noise_var=sigma**2),
        blm.NormalInverseGamma(cov=1.0, nu=4, s=4 * sigma**2),
    ]
    if p <= 40:
        priors.append(blm.ARD())
    if n > p + 2:
        priors += [blm.Flat(), blm.Flat(), blm.GPrior(), blm.GPrior("hyper-g"), blm.GPrior("eb")]
    y = sigma * (3 * intercept + X @ rng.normal(size=p) + rng.normal(size=n) / np.sqrt(w))
    prior = priors[rng.integers(len(priors))]
    return blm.fit(X, y, prior, weights=w, intercept=intercept), {"X": X, "y": y, "weights": w}


def test_diagnose_is_silent_on_sound_models():
    alarms = [post.diagnose(**given) for post, given in map(sound_model, range(200))]
    assert sum(map(bool, alarms)) <= 2


def faulty_model(kind):
    X, y, _ = rows(400)
    rng, prior = np.random.default_rng(3), blm.Flat()
    match kind:
        case "scales":
            X[:, 3] *= 1e4
            prior = blm.NormalInverseGamma(cov=10.0)
        case "dominance":
            y, prior = rng.normal(size=400), blm.Ridge(1e4)
        case "conflict":
            prior = blm.NormalInverseGamma(mean=50, cov=1.0)
        case "collinearity":
            X[:, 3] = X[:, 2] + 0.01 * rng.normal(size=400)
        case "shrinkage":
            prior = blm.Ridge(100.0)
        case "outliers":
            y[17] += 8
        case "leverage":
            X[17, 3] = 100
        case "calibration":
            y = X[:, 0] + rng.choice([-1, 1], 400)
    return blm.fit(X, y, prior), X, y


@pytest.mark.parametrize(
    ("kind", "words", "others"),
    [
        ("scales", "'x3' varies", set()),
        ("dominance", "widen", set()),
        ("conflict", "prior's mean", {"shrinkage", "calibration"}),
        ("collinearity", "'x2'", set()),
        ("shrinkage", "'x1' went from", {"conflict", "calibration"}),
        ("outliers", "row 17", set()),
        ("leverage", "row 17", set()),
        ("calibration", "intervals", set()),
    ],
)
def test_diagnose_names_each_fault(kind, words, others):
    post, X, y = faulty_model(kind)
    found = {finding.kind: finding for finding in post.diagnose(X, y)}
    assert found.keys() - others == {kind}
    assert words in found[kind]
    copy = pickle.loads(pickle.dumps(found[kind]))
    assert (copy, copy.kind) == (found[kind], kind)


def test_diagnose_sees_a_wrong_noise_variance_without_rows():
    X, y, _ = rows(100)
    (finding,) = blm.fit(X, y, blm.Gaussian(cov=4, noise_var=0.01)).diagnose()
    assert finding.kind == "conflict"
    assert "noise_var" in finding


def test_diagnose_names_the_group_and_the_callers_row():
    X, y, _ = rows(100)
    y[41] += 30
    groups = np.array(["a", "b"] * 50)
    findings = blm.fit(X, y, groups=groups).diagnose(X, y, groups=groups)
    assert findings[0].startswith("In group 'b': Outlying y at row 41:")


@pytest.mark.parametrize("kind", ["stack", "responses"])
@pytest.mark.parametrize(
    "prior",
    [
        blm.Flat(),
        blm.Ridge(300.0, standardize=False),
        blm.Ridge(standardize=False),
        blm.GPrior(0.5),
        blm.Gaussian(cov=0.01, noise_var=1.0),
        blm.NormalInverseGamma(cov=1.0, nu=50.0, s=50.0),
    ],
    ids=repr,
)
def test_a_batch_has_the_findings_of_each_model_alone(prior, kind, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6, 60, 3))
    X[1, :, 1] = X[1, :, 0] + 1e-3 * X[1, :, 1]
    X[2] *= [1, 1e3, 1]
    X[3] *= 1e-3
    X = X if kind == "stack" else np.broadcast_to(X[1], X.shape)
    noise = rng.normal(size=(6, 60)) * np.array([1, 1, 1, 1, 30, 0])[:, None]
    y = X[..., 0] * np.array([0, 0, 5, 0, 0, 9])[:, None] + noise
    post = blm.fit(X, y, prior) if kind == "stack" else blm.fit(X[0], y.T, prior)
    found = post.diagnose()

    # A batch shares its chance of a false alarm among its models.
    monkeypatch.setattr(diagnosis, "CHANCE", diagnosis.CHANCE / len(y))
    alone = [
        (one.kind, f"{i}: {one}")
        for i in range(len(y))
        for one in blm.fit(X[i], y[i], prior).diagnose()
    ]
    assert alone
    assert [(one.kind, one.split(" ", 2)[2]) for one in found] == alone
