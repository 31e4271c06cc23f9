"""``lag`` in a formula, on a panel whose groups are interleaved."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import blm


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    ("term", "steps"), [("lag(y)", 1), ("lag(y, 2)", 2), ("lag(y.to_numpy())", 1)]
)
def test_a_lag_stays_within_its_group(convert, term, steps):
    y = np.random.default_rng(0).normal(size=(20, 3)).cumsum(axis=0)
    panel = pd.DataFrame({"y": y.ravel(), "firm": list("abc") * 20})
    post = blm.fit(f"y ~ {term}", convert(panel), groups="firm", missing="drop")
    expected = [np.polyfit(series[:-steps], series[steps:], 1)[::-1] for series in y.T]
    assert_allclose(post.coef.mean, expected)
