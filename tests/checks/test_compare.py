"""`compare`, against closed forms."""

import numpy as np
import pytest
from checked import rows
from numpy.testing import assert_allclose

import blm


def test_compare_gives_the_bayes_factor_of_the_g_prior():
    X, y, _ = rows()
    table = blm.compare(
        {"<b>": blm.fit(X[:, :0], y, blm.GPrior()), "one": blm.fit(X[:, 1], y, blm.GPrior())}
    )
    unexplained = 1 - np.corrcoef(X[:, 1], y)[0, 1] ** 2
    factor = 26 ** (23 / 2) * (1 + 25 * unexplained) ** -12
    frame = table.to_pandas()
    assert list(frame.index) == table.names == ["one", "<b>"]
    assert_allclose(frame["log_bayes_factor"], [0, -np.log(factor)])
    assert_allclose(frame["probability"], np.array([factor, 1]) / (1 + factor))
    assert "<b>" in str(table)
    assert "<b>" not in table._repr_html_()


def test_compare_wide_with_tall_and_batches():
    X, y, w = rows(12, 300)
    Y = np.c_[y + 1e9, y**2]
    posts = {p: blm.fit(X[:, :p], Y, blm.Ridge(), weights=w) for p in (2, 300)}
    assert_allclose(blm.compare(posts).log_evidence, [post.log_evidence for post in posts.values()])
    assert_allclose(blm.compare(posts).probability.sum(axis=0), 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": rows(seed=2)[1]}, "values of y differ"),
        ({"counts": 2}, "numbers of rows differ"),
        ({"weights": 2}, "weights differ"),
        ({"intercept": False}, "flat intercept"),
        ({"prior": blm.NormalInverseGamma(cov=1, include_intercept=True)}, "flat intercept"),
        ({"prior": blm.Flat()}, "slope's prior is flat"),
        ({"prior": blm.Gaussian(cov=1, noise_var=1)}, "improper prior on the noise"),
        ({"prior": blm.GPrior(nu=1, s=1)}, "improper prior on the noise"),
        ({"prior": blm.GPrior(nu=1)}, "noise differ"),
    ],
)
def test_compare_refuses(changes, message):
    X, y, _ = rows()
    arguments = {"X": X, "y": y, "prior": blm.Ridge()}
    with pytest.raises(ValueError, match=message):
        blm.compare({"a": blm.fit(**arguments), "b": blm.fit(**arguments | changes)})
