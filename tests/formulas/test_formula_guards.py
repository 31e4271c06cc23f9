"""Formulas refuse what they would otherwise misread, and accept its honest look-alikes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import blm

i = np.arange(24)
D = pd.DataFrame({"x": i * 1.0, "z": np.cos(i), "w": i % 5, "y": 2 * i + np.sin(7 * i)})


def cap(v):
    return v.clip(upper=v.mean() + 3 * v.std())


def fold(v):
    v = v.copy()
    v.loc[v > 5] = 10 - v[v > 5]
    return v


@pytest.mark.parametrize("factor", ["cap(x)", "I(x.index)"])
def test_dependence_that_the_fitted_rows_hide_is_refused(factor):
    post = blm.fit(f"y ~ {factor}", D)
    for x in (100.0, [100.0] + [0.0] * 30):
        with pytest.raises(ValueError, match="depends on the other rows"):
            post.predict({"x": x})


@pytest.mark.parametrize("method", ["ffill", "interpolate"])
def test_filling_rare_gaps_is_refused_wherever_they_first_appear(method):
    whole = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 2)), columns=["q", "y"])
    gappy = whole.assign(q=whole.q.mask(whole.index % 280 == 101, 0))
    text = f"y ~ I(q.replace(0, np.nan).{method}())"
    for first, later in [(gappy, whole[:1]), (whole, gappy)]:
        post = blm.fit(text, first)
        with pytest.raises(ValueError, match="depends on the other rows"):
            post.predict(later)


@pytest.mark.parametrize("index", [i + 100, pd.date_range("2024-01-01", periods=24)])
def test_code_that_keeps_rows_apart_still_predicts(index):
    frame = D.set_axis(index)
    line = np.polyfit(fold(D.x), D.y, 1)
    post = blm.fit("y ~ fold(x)", frame)
    assert_allclose(post.predict(frame[3:9]).mean, np.polyval(line, fold(D.x[3:9])))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("((x > 5) + (z > 0)) & (w > 0)", ((D.x > 5) | (D.z > 0)) & (D.w > 0)),
        ("~((x > 5) + (z > 0))", (D.x <= 5) & (D.z <= 0)),
        ("((x > 5) + (z > 0)) ^ (w > 0)", ((D.x > 5) | (D.z > 0)) ^ (D.w > 0)),
        ("((x > 5) + (z > 0)) | ((x > 9) + (w > 3))", (D.x > 5) | (D.z > 0) | (D.w > 3)),
        ("(x > 5) + (z > 0) + (w.astype(int) & 2)", 1 * (D.x > 5) + (D.z > 0) + (D.w & 2)),
    ],
)
def test_logic_takes_a_sum_of_booleans_as_true_unless_it_is_zero(code, expected):
    post = blm.fit(f"y ~ I({code})", D)
    assert_allclose(post.coef.mean, np.polyfit(1.0 * expected, D.y, 1)[::-1])


@pytest.mark.parametrize("pattern", ["{} kg", "{}.5cm", "-{} °C", "{} m/s"])
@pytest.mark.parametrize("repeats", [1, 20])
def test_numbers_with_a_unit_are_refused(pattern, repeats):
    frame = pd.concat([D.assign(m=[pattern.format(k) for k in i])] * repeats, ignore_index=True)
    for arguments in [("y ~ m", frame), (frame[["m"]], frame.y)]:
        with pytest.raises(TypeError, match="strip the unit") as error:
            blm.fit(*arguments)
        assert repr(pattern.format(0)) in str(error.value)
    assert len(blm.fit("y ~ C(m)", frame, blm.Gaussian(cov=1.0, noise_var=1.0)).coef.mean) == 24


@pytest.mark.parametrize(
    "labels",
    [
        [f"{k} bedrooms" for k in range(2, 8)],
        ["1st", "2nd", "3rd", *(f"{k}th" for k in range(4, 21))],
        [f"Q{k}" for k in range(20)],
        [f"{k}{seat}" for k in range(10) for seat in "AB"],
    ],
)
def test_labels_that_hold_a_number_are_categories(labels):
    frame = pd.DataFrame({"m": labels * 4, "y": np.sin(np.arange(4 * len(labels)))})
    assert_allclose(blm.fit("y ~ 0 + m", frame).coef.mean, frame.groupby("m").y.mean())
