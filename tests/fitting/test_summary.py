"""Every kind of result prints a short, aligned table, and its HTML keeps names as text."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import blm

MARKUP = ["<b>bold</b>", r"$x$ & \y", "_hidden"]
RESULTS = {
    "flat": blm.fit,
    "ridge": lambda X, y: blm.fit(X, y, blm.Ridge()),
    "ard": lambda X, y: blm.fit(X, y, blm.ARD()),
    "by name": lambda X, y: blm.fit(X, y, blm.Gaussian(cov=dict.fromkeys(X, 1), noise_var=1)),
    "responses": lambda X, y: blm.fit(X, pd.DataFrame({"<i>": y, "-y": -y}), blm.GPrior("eb")),
    "groups": lambda X, y: blm.fit(X, y, blm.Ridge(1), groups=["<i>", "b"] * (len(y) // 2)),
    "sampled": lambda X, y: blm.sample(X, y, blm.BayesianLasso(), draws=20, chains=1, rng=0),
    "average": lambda X, y: blm.average_models(X, y, steps=100, chains=2, rng=0),
    "sensitivity": lambda X, y: blm.sensitivity(X, y, blm.Ridge(1), [10**-0.2, 1]),
}


@pytest.mark.filterwarnings("ignore::blm.ConvergenceWarning")
@pytest.mark.parametrize("p", [3, 300])
@pytest.mark.parametrize("kind", RESULTS)
def test_summary(kind, p):
    rng, names = np.random.default_rng(0), MARKUP + [f"x{j}" for j in range(3, p)]
    X = pd.DataFrame(rng.standard_normal((2 * p + 20, p)), columns=names)
    summary = RESULTS[kind](X, X[MARKUP[0]] + rng.standard_normal(len(X))).summary()
    heading, table = (part.splitlines() for part in str(summary).split("\n\n"))
    assert len(table) < 65
    assert "0.6309573" not in str(summary)
    assert len(set(map(len, table))) == 1
    assert max(map(len, heading + table)) <= 120

    page = ElementTree.fromstring(summary._repr_html_().replace("<br>", "<br/>"))
    assert not {"b", "i"} & {element.tag for element in page.iter()}
    assert set(MARKUP) <= {cell.text for cell in page.iter("th")}
    assert len(page.findall(".//tr")) == len(table) - 1


def test_a_heading_rounds_the_prior_and_its_repr_does_not():
    post = blm.fit([1, 2, 3, 4], [2, 1, 5, 4], blm.Ridge(1 / 3))
    assert str(post.summary()).splitlines()[0] == "Prior: Ridge(penalty=0.333333)"
    assert repr(post.prior) == f"Ridge(penalty={1 / 3})"


@pytest.mark.parametrize("p", [4, 300])
@pytest.mark.parametrize("responses", [1, 2])
def test_a_pruned_slope_is_shown_as_pruned(p, responses, intercept):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, p))
    Y = 5 * X[:, :responses] + rng.standard_normal((40, responses))
    post = blm.fit(X, Y.squeeze(), blm.ARD(), intercept=intercept)
    table = post.summary().to_pandas()
    pruned = post.coef.mean.ravel() == 0
    assert 0 < pruned.sum() < len(pruned)
    assert table["pruned"].tolist() == pruned.tolist()
    for column in ["std", "lower", "upper"]:
        assert table[column].isna().tolist() == pruned.tolist()
    rows = [line.split() for line in str(post.summary()).splitlines()]
    assert next(row for row in rows if "x3" in row[:2])[-4:] == ["0", "pruned", "pruned", "pruned"]
    assert "pruned" not in next(row for row in rows if "x0" in row[:2])
