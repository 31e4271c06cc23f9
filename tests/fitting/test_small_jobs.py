"""The short ways that small plain inputs take, against the general way and against NumPy."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blm
from blm._backend.blas import dot

RNG = np.random.default_rng(0)
X, Y, WEIGHTS = RNG.normal(size=(40, 3)), RNG.normal(size=40), RNG.uniform(1, 2, 40)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize(
    "prior", [blm.Flat(), blm.GPrior(), blm.ARD(), blm.Gaussian(cov=2.0, noise_var=3.0)]
)
def test_loo_is_that_of_rows_with_unit_weights(prior, dtype, intercept):
    rows, y = (10 * X).astype(dtype), (10 * (Y + X[:, 0])).astype(dtype)
    post = blm.fit(rows, y, prior, intercept=intercept)
    short, general = post.loo(rows, y), post.loo(rows, y, weights=np.ones(40))
    assert type(short) is type(general)
    assert short.axes == general.axes
    for read in ("mean", "std", "noise_var"):
        assert_allclose(getattr(short, read), getattr(general, read), rtol=1e-12)


def test_loo_asks_for_counts_that_came_from_a_column():
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=Y, copies=1)
    with pytest.raises(ValueError, match="took its counts from the column 'copies'"):
        blm.fit(frame, "y", counts="copies").loo(X, Y)


@pytest.mark.parametrize("copy", [True, False])
def test_a_frame_is_read_afresh_after_it_is_changed_in_place(copy):
    frame = pd.DataFrame(dict(zip("abc", X.T.copy(), strict=True)), copy=copy)
    post = blm.fit(frame, Y)
    post.predict(frame)
    frame.loc[0, "b"] = 9.0
    frame.columns = list("cba")
    assert blm.fit(frame, Y).names == ["Intercept", "c", "b", "a"]
    expected = post.coef.mean[0] + frame.to_numpy()[:, ::-1] @ post.coef.mean[1:]
    assert_allclose(post.predict(frame).mean, expected)


def test_rows_of_no_weight_do_not_pass_for_distinct_ones():
    rows, y = np.vstack([X, *[X[:5]] * 20]), np.concatenate([Y, *[Y[:5]] * 20])
    weights = np.repeat([0.0, 1.0], [40, 100])
    for options in ({"weights": weights}, {"counts": weights}):
        assert_array_equal(blm.fit(rows, y, **options).stats.distinct_rows(), [5])


def test_copies_are_recognised_between_frames_whose_columns_differ_in_order():
    frame = pd.DataFrame(X[:5], columns=["c", "a", "b"])
    first = blm.fit(frame, Y[:5])
    assert_array_equal(first.update(frame[["a", "b", "c"]], Y[:5]).stats.distinct_rows(), [5])


def test_an_update_with_weights_is_the_fit_of_all_the_rows():
    post = blm.fit(X[:20], Y[:20]).update(X[20:], Y[20:], weights=WEIGHTS[20:])
    roots = np.sqrt(np.r_[np.ones(20), WEIGHTS[20:]])
    expected = np.linalg.lstsq(np.c_[np.ones(40), X] * roots[:, None], Y * roots)[0]
    assert_allclose(post.coef.mean, expected)


@pytest.mark.parametrize("kind", [np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_mixed_types_keep_their_digits(make, kind):
    columns = {"a": (2**30 + np.arange(40) ** 2).astype(kind), "b": X[:, 0].astype(np.float32)}
    rows = np.column_stack(list(columns.values())).astype(float)
    post, expected = blm.fit(make(columns), Y), blm.fit(rows, Y)
    assert_allclose(post.coef.mean, expected.coef.mean, rtol=1e-12)
    assert_allclose(post.predict(make(columns)).std, expected.predict(rows).std, rtol=1e-12)


@pytest.mark.parametrize("rows", [slice(None), slice(5, 900)])
@pytest.mark.parametrize("middle", [float, bool])
@pytest.mark.parametrize("response", [0, 7, 29])
def test_the_response_may_lie_anywhere_in_a_pandas_block(response, middle, rows):
    values = np.random.default_rng(1).integers(2, size=(1000, 30)).astype(float)
    columns = {f"v{j}": values[:, j].astype(middle if j == 15 else float) for j in range(30)}
    frame, values = pd.DataFrame(columns).iloc[rows], values[rows]
    design = np.c_[np.ones(len(values)), np.delete(values, response, 1)]
    expected = np.linalg.lstsq(design, values[:, response])[0]
    post = blm.fit(frame, f"v{response}")
    assert_allclose(post.coef.mean, expected, atol=1e-12)
    assert_allclose(post.predict(frame).mean, design @ expected)


def test_a_category_in_the_middle_of_a_block_is_refused():
    frame = pd.DataFrame(X, columns=list("abc"))
    frame["b"] = pd.Categorical(np.arange(40.0) % 3)
    with pytest.raises(TypeError, match="categorical"):
        blm.fit(frame, Y)


def test_pandas_is_read_without_its_private_method():
    class Public(pd.DataFrame):
        _get_column_array = None

        def __getitem__(self, label):
            return pd.DataFrame(self)[label]

    frame = Public({"a": X[:, 0], "b": np.arange(40), "c": X[:, 2]})
    assert_allclose(blm.fit(frame, Y).coef.mean, blm.fit(frame.to_numpy(), Y).coef.mean)


@pytest.mark.parametrize(
    ("first", "second"),
    [((4, 3), (3, 5)), ((2, 4, 3), (3, 1)), ((4, 3), (2, 3, 5)), ((1, 4, 3), (2, 3, 5))],
)
def test_tiny_products(first, second):
    a, b = RNG.normal(size=first)[..., ::-1], RNG.normal(size=second[::-1]).T
    assert_allclose(dot(a, b), a @ b, rtol=0, atol=1e-14, strict=True)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        dot(a * 1e200, b * 1e200)
